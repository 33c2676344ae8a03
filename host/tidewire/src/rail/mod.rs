//! The host's drivers, behind one statically dispatched type.

mod choice;
mod diagnosis;
mod environment;
mod info;
mod loopback;
mod pin;
mod queue;
mod rdma;
mod self_test;
mod settings;
mod tcp;
mod text;
mod wishes;

pub use info::{Driver, RailInfo, Route};
pub use settings::Setting;
#[doc(hidden)]
pub use text::parse_bytes;

/// What a machine has, and why a worker would or would not use it: see [`Builder::diagnose`](crate::Builder::diagnose).
pub mod devices {
    pub use super::diagnosis::Diagnosis;
    pub use tidewire_verbs::{
        Choice, Gid, GidKind, LinkLayer, Netdev, Objection, PortInfo, PortState, Rejection,
        Snapshot, locked_limit_bytes,
    };
}

pub(crate) use choice::open;
pub(crate) use environment::apply_environment;
pub(crate) use pin::{Pin, PinError, Terms};
pub(crate) use text::bare;
pub(crate) use wishes::Wishes;

use crate::memory::Bytes;
use queue::Queue;
use std::os::fd::BorrowedFd;
use tidewire_core::control::{LaneOutcome, LaneStep};
use tidewire_core::driver::{
    self, Abilities, Destination, Event, LaneId, Message, Poster, Reach, Received,
};
use tidewire_mlx5::Mlx5;
use tidewire_shm::Shm;
use tidewire_tcp::Tcp;
use tidewire_verbs::Verbs;

/// A tag of its own is cheaper to test than one that is folded into a driver's fields.
#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "there are few, and a box would cost a load")]
pub(crate) enum Rail {
    Mlx5(Mlx5),
    Verbs(Verbs),
    Shm(Shm),
    Tcp(Tcp<Bytes>),
    Loopback(loopback::Port),
}

/// Calls a method of the rail's driver. The direct path is tested first, and alone is inlined.
macro_rules! call {
    ($rail:expr, $method:ident($($argument:expr),*)) => {
        match $rail {
            Rail::Mlx5(rail) => driver::Driver::<Bytes>::$method(rail, $($argument),*),
            other => outlined(move || match other {
                Rail::Verbs(rail) => driver::Driver::<Bytes>::$method(rail, $($argument),*),
                Rail::Shm(rail) => driver::Driver::<Bytes>::$method(rail, $($argument),*),
                Rail::Tcp(rail) => driver::Driver::<Bytes>::$method(rail, $($argument),*),
                Rail::Loopback(rail) => driver::Driver::<Bytes>::$method(rail, $($argument),*),
                Rail::Mlx5(_) => unreachable!(),
            }),
        }
    };
}

#[cold]
#[inline(never)]
fn outlined<T>(call: impl FnOnce() -> T) -> T {
    call()
}

impl driver::Driver<Bytes> for Rail {
    type Queue<'a> = Queue<'a>;

    fn abilities(&self) -> Abilities {
        call!(self, abilities())
    }

    fn reach(&self) -> Reach {
        call!(self, reach())
    }

    fn queue(&mut self, lane: LaneId) -> Option<Queue<'_>> {
        Some(Queue(self, lane))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn lend_queue<P: Poster<Bytes>>(&mut self, lane: LaneId, poster: P) -> P::Output {
        queue::lend(self, lane, poster)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(&mut self) -> Option<Event> {
        match self {
            Self::Mlx5(rail) => driver::Driver::<Bytes>::poll(rail),
            // Taken apart and put together again, or the event above would go through memory too.
            other => match outlined(|| call!(other, poll()))? {
                Event::Finished { lane, count, value } => {
                    Some(Event::Finished { lane, count, value })
                }
                Event::Message { lane } => Some(Event::Message { lane }),
                Event::Failed { lane, finished, cause, vendor_code } => {
                    Some(Event::Failed { lane, finished, cause, vendor_code })
                }
            },
        }
    }

    fn message(&mut self, lane: LaneId) -> Message {
        call!(self, message(lane))
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, Bytes>) -> Received {
        call!(self, receive(lane, destination))
    }

    fn arm(&mut self) -> bool {
        call!(self, arm())
    }

    fn import(&mut self, lane: LaneId, key: u32, secret: u64) {
        call!(self, import(lane, key, secret));
    }

    fn forget_imports(&mut self, lane: LaneId) {
        call!(self, forget_imports(lane));
    }
}

impl Rail {
    pub const fn driver(&self) -> Driver {
        match self {
            Self::Mlx5(_) => Driver::Mlx5,
            Self::Verbs(_) => Driver::Verbs,
            Self::Shm(_) => Driver::Shm,
            Self::Tcp(_) => Driver::Tcp,
            Self::Loopback(_) => Driver::Loopback,
        }
    }

    /// What the driver has to add about a lane that has failed.
    pub fn take_error(&mut self) -> Option<String> {
        let Self::Tcp(rail) = self else { return None };
        rail.take_error().map(|error| error.to_string())
    }

    pub fn take_step(&mut self, lane: LaneId, step: &LaneStep) -> Result<LaneOutcome, String> {
        match self {
            Self::Mlx5(rail) => step.take(rail, lane).map_err(|error| error.to_string()),
            Self::Verbs(rail) => step.take(rail, lane).map_err(|error| error.to_string()),
            Self::Shm(rail) => step.take(rail, lane).map_err(|error| error.to_string()),
            Self::Tcp(rail) => step.take(rail, lane).map_err(|error| error.to_string()),
            Self::Loopback(rail) => step.take(rail, lane).map_err(|error| error.to_string()),
        }
    }

    /// Ends the rail's part in every connection, and takes no more.
    pub fn close_sockets(&mut self) {
        match self {
            Self::Shm(rail) => rail.close_sockets(),
            Self::Tcp(rail) => rail.close_sockets(),
            Self::Mlx5(_) | Self::Verbs(_) | Self::Loopback(_) => {}
        }
    }

    /// When one of these is readable, call [`service`](Self::service).
    pub fn wake_fds(&self) -> [Option<BorrowedFd<'_>>; 2] {
        match self {
            Self::Mlx5(rail) => rail.wake_fds().map(Some),
            Self::Verbs(rail) => rail.wake_fds().map(Some),
            Self::Shm(rail) => [Some(rail.wake_fd()), None],
            Self::Tcp(rail) => [Some(rail.wake_fd()), None],
            Self::Loopback(_) => [None; 2],
        }
    }

    /// Takes the device's wake-ups and asynchronous events.
    pub fn service(&mut self) {
        let (changes, device) = match self {
            Self::Mlx5(rail) => (rail.service(), rail.device()),
            Self::Verbs(rail) => (rail.service(), rail.device()),
            Self::Shm(rail) => return rail.service(),
            Self::Tcp(rail) => return rail.service(),
            Self::Loopback(_) => return,
        };
        for change in changes {
            tracing::warn!(device = device.name(), port = device.port(), "{change}");
        }
    }
}

//! The host's drivers, behind one statically dispatched type.

mod choice;
mod diagnosis;
mod info;
mod loopback;
#[expect(unsafe_code, reason = "it gives NICs and peers access to memory")]
mod pin;
mod queue;
mod rdma;

pub use diagnosis::Diagnosis;
pub use info::{RailInfo, Route};

pub(crate) use choice::open;
pub(crate) use pin::{Pin, PinError, PinParameters};
pub(crate) use rdma::{SelfTest, open_direct};

use crate::Driver;
use crate::memory::Bytes;
use queue::AnyQueue;
use std::os::fd::BorrowedFd;
use tidewire_core::control::{LaneOutcome, LaneStep};
use tidewire_core::driver::{
    self, Abilities, Destination, Event, LaneId, Message, Poster, Reach, Received,
};
use tidewire_mlx5::Mlx5;
use tidewire_shm::Shm;
use tidewire_tcp::Tcp;
use tidewire_verbs::Verbs;
use tidewire_verbs::rail::Steps;

/// The protocol's worker, over the host's rails and memory.
pub(crate) type Core = tidewire_core::Worker<'static, Rail, Bytes>;

/// One rail of any driver. It has a tag of its own, which is cheaper to test than one folded into a driver's fields.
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
    type Queue<'a> = AnyQueue<'a>;

    fn abilities(&self) -> Abilities {
        call!(self, abilities())
    }

    fn reach(&self) -> Reach {
        call!(self, reach())
    }

    fn is_up(&self) -> bool {
        call!(self, is_up())
    }

    fn queue(&mut self, lane: LaneId) -> Option<AnyQueue<'_>> {
        Some(AnyQueue(self, lane))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn lend_queue<P: Poster<Bytes>>(&mut self, lane: LaneId, poster: P) -> P::Output {
        queue::lend(self, lane, poster)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(&mut self) -> Option<Event> {
        match self {
            Self::Mlx5(rail) => driver::Driver::<Bytes>::poll(rail),
            other => Some(outlined(|| call!(other, poll()))?.unpacked()),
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

    fn wakes_for_room(&self) -> bool {
        call!(self, wakes_for_room())
    }

    fn import(&mut self, lane: LaneId, key: u32, secret: u64) {
        call!(self, import(lane, key, secret));
    }

    fn forget_imports(&mut self, lane: LaneId) {
        call!(self, forget_imports(lane));
    }

    fn release_payloads(&mut self, lane: LaneId, memory: &Bytes) -> bool {
        call!(self, release_payloads(lane, memory))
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

    /// Its driver, if that is tcp.
    pub const fn tcp(&mut self) -> Option<&mut Tcp<Bytes>> {
        if let Self::Tcp(rail) = self { Some(rail) } else { None }
    }

    /// Has the next poll begin with another of its completion queues, so that a busy one starves none.
    pub fn rotate_queues(&mut self) {
        if let Self::Mlx5(rail) = self {
            rail.rotate_queues();
        }
    }

    /// What the driver has to add about a lane that has failed.
    pub fn take_error(&mut self) -> Option<String> {
        self.tcp()?.take_error().map(|error| error.to_string())
    }

    /// Its driver, if the steps of its lanes are slow and can be done in parts.
    pub fn steps(&mut self) -> Option<&mut dyn Steps> {
        match self {
            Self::Mlx5(rail) => Some(rail),
            Self::Verbs(rail) => Some(rail),
            Self::Shm(_) | Self::Tcp(_) | Self::Loopback(_) => None,
        }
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

    /// Takes the device's wake-ups and asynchronous events. Returns whether its port has changed, and is usable.
    pub fn service(&mut self) -> bool {
        let (changes, device) = match self {
            Self::Mlx5(rail) => (rail.service(), rail.device()),
            Self::Verbs(rail) => (rail.service(), rail.device()),
            Self::Shm(rail) => {
                rail.service();
                return false;
            }
            Self::Tcp(rail) => {
                rail.service();
                return false;
            }
            Self::Loopback(_) => return false,
        };
        for change in &changes {
            tracing::warn!(device = device.name(), port = device.port(), "{change}");
        }
        !changes.is_empty() && driver::Driver::is_up(self)
    }
}

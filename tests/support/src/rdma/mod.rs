//! What the tests of the verbs driver and of the direct mlx5 driver share.

pub mod layout;
pub mod model_cases;
pub mod plain;
pub mod rail_cases;
pub mod shared_cases;

use crate::PATIENCE;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Once};
use std::time::Instant;
use tidewire_conformance::{HeapMemory, Posting, Rig, Side};
use tidewire_core::driver::{Driver, Event, LaneId, Payload, Setup, Span, Target, Work};
use tidewire_core::memory::Rights;
use tidewire_mlx5::Mlx5;
use tidewire_verbs::rail::Steps;
use tidewire_verbs::{Access, Device, Error, Options, PortChange, Registration, Verbs};

/// The surface that both drivers give the host.
pub trait Rail: Driver<HeapMemory> + Setup<Error = Error> + Steps + Sized {
    fn new(options: &Options) -> Result<Self, Error>;
    fn device(&self) -> &Arc<Device>;
    fn wake_fds(&self) -> [BorrowedFd<'_>; 2];
    fn service(&mut self) -> Vec<PortChange>;

    /// Waits for the next event.
    #[track_caller]
    fn next_event(&mut self) -> Event {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(event) = self.poll() {
                return event;
            }
            assert!(Instant::now() < deadline, "no event came");
            // An idle lane that shares its receive queue has nothing to flush when it fails.
            self.service();
            std::thread::yield_now();
        }
    }

    /// Posts one unit of work and starts it.
    #[track_caller]
    fn start(&mut self, lane: LaneId, work: Work<'_, HeapMemory>) {
        self.post(lane, work, false).unwrap();
        self.ring(lane);
    }
}

macro_rules! implement_rail {
    ($driver:ty) => {
        impl Rail for $driver {
            fn new(options: &Options) -> Result<Self, Error> {
                Self::new(options)
            }
            fn device(&self) -> &Arc<Device> {
                self.device()
            }
            fn wake_fds(&self) -> [BorrowedFd<'_>; 2] {
                self.wake_fds()
            }
            fn service(&mut self) -> Vec<PortChange> {
                self.service()
            }
        }
    };
}

implement_rail!(Verbs);
implement_rail!(Mlx5);

/// Makes a test of each generic case in `$module`, for `$driver`.
#[macro_export]
macro_rules! instantiate {
    ($module:ident, $driver:ty, $reason:literal, $($case:ident)*) => {$(
        #[test]
        #[ignore = $reason]
        fn $case() {
            $crate::rdma::$module::$case::<$driver>();
        }
    )*};
}

/// Two rails on the first device.
pub struct RailPair<Near, Far = Near> {
    pub near: Near,
    pub far: Far,
}

impl<Near: Rail, Far: Rail> RailPair<Near, Far> {
    /// Panics if there is no device.
    pub fn new(lanes_max: u16) -> Self {
        // An emulated guest on a busy machine can stall for longer than the default allows.
        let options = Options { lanes_max, timeout: Some(17), ..Options::default() };
        let near = Near::new(&options).unwrap_or_else(|error| panic!("{error}"));
        let far = Far::new(&options).unwrap_or_else(|error| panic!("{error}"));
        announce(near.device());
        Self { near, far }
    }

    pub fn for_suite() -> Self {
        Self::new(tidewire_conformance::LANES)
    }

    /// Opens and connects `lane` on both rails.
    pub fn join(&mut self, lane: LaneId) {
        let (near, far) = (self.near.open(lane).unwrap(), self.far.open(lane).unwrap());
        self.near.connect(lane, &far).unwrap();
        self.far.connect(lane, &near).unwrap();
    }
}

/// Says once what the tests really run on, where the harness doesn't hide it.
pub fn announce(device: &Device) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let is_provider = |file: &&str| file.contains("/libmlx5") || file.contains("/librxe");
        let provider = maps.split_whitespace().find(is_provider).unwrap_or("another provider");
        let (library, kind) =
            (tidewire_verbs::library_version().unwrap(), device.gid().unwrap().kind);
        let line = format!("on {device:?}, {kind:?}, through {library} and {provider}\n");
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    });
}

impl<Near: Rail, Far: Rail> Rig for RailPair<Near, Far> {
    type Near = Near;
    type Far = Far;
    type Guard = Registration;

    fn near(&mut self) -> &mut Near {
        &mut self.near
    }

    fn far(&mut self) -> &mut Far {
        &mut self.far
    }

    fn register(
        &mut self,
        side: Side,
        memory: &HeapMemory,
        rights: Rights,
    ) -> tidewire_conformance::Registration<Registration> {
        let device = if side == Side::Near { self.near.device() } else { self.far.device() };
        // SAFETY: the suite drops the guard before the memory, which is never lent out.
        let guard = unsafe {
            device.register(memory.as_ptr(), memory.length(), memory.as_ptr() as u64, rights)
        };
        let guard = guard.unwrap();
        tidewire_conformance::Registration { address: memory.address(), keys: guard.keys(), guard }
    }
}

/// A registered page with every right.
pub struct Page {
    registration: Registration,
    pub memory: HeapMemory,
}

impl Page {
    pub fn new(device: &Arc<Device>) -> Self {
        let memory = HeapMemory::new(4096);
        let relaxed = Access { is_relaxed: true, ..Rights::all().into() };
        // SAFETY: the registration is dropped first, and the memory is never lent out.
        let registration =
            unsafe { device.register(memory.as_ptr(), 4096, memory.as_ptr() as u64, relaxed) };
        Self { registration: registration.unwrap(), memory }
    }

    pub fn target(&self) -> Target {
        Target { address: self.memory.address(), key: self.registration.keys().remote }
    }

    /// A place under this page's key, but outside it.
    pub fn beyond(&self) -> Target {
        Target { address: self.memory.address() + 4096, ..self.target() }
    }

    /// Writes this page's first word to `to`.
    pub fn write(&self, to: Target) -> Work<'static, HeapMemory> {
        let key = self.registration.keys().local;
        Work::Write { from: Span { address: self.memory.address(), length: 8, key }, to }
    }
}

pub fn message(header: &[u8]) -> Work<'_, HeapMemory> {
    Work::Send { header, payload: Payload::Bytes(&[]) }
}

//! What a driver's author supplies.

use std::any::Any;
use std::time::Duration;

use tidewire_core::driver::{Driver, LaneAddress, LaneId, Setup};
use tidewire_core::memory::{Keys, Rights};

use crate::{HeapMemory, Posting};

/// The suite opens lanes with numbers below this on each rail.
pub const LANES: u16 = 4;

/// The secret of every region. The suite [imports](Driver::import) each with it, for all of the other
/// rail's lanes.
pub const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;

/// One of a rig's two rails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// The rail that posts most of the work.
    Near,
    /// Its peer.
    Far,
}

/// Memory as one rail knows it.
#[derive(Debug)]
pub struct Registration<Guard> {
    /// The address of its first byte in spans and targets.
    pub address: u64,
    /// Its keys.
    pub keys: Keys,
    /// Deregisters it when dropped, which happens before the rig or the memory is dropped.
    pub guard: Guard,
}

/// Two rails that can be paired, each with room for [`LANES`] lanes and none open.
pub trait Rig {
    /// The driver of the near rail.
    type Near: Driver<HeapMemory> + Setup;
    /// The driver of the far rail.
    type Far: Driver<HeapMemory> + Setup;
    /// See [`Registration::guard`].
    type Guard: 'static;

    /// The near rail.
    fn near(&mut self) -> &mut Self::Near;

    /// The far rail.
    fn far(&mut self) -> &mut Self::Far;

    /// Registers all of `memory` on one rail, strictly ordered, for any local use and for peers with
    /// `rights`.
    fn register(
        &mut self,
        side: Side,
        memory: &HeapMemory,
        rights: Rights,
    ) -> Registration<Self::Guard>;

    /// Called while the suite waits. A model of a device can run here, where its allocations are
    /// not counted.
    fn idle(&mut self) {
        std::thread::yield_now();
    }

    /// How many units the longest case posts. The default wraps 16-bit counters; a slow rig may
    /// choose fewer.
    fn long_run_units(&self) -> u32 {
        70_000
    }

    /// How long the suite waits without any event before it gives up.
    fn patience(&self) -> Duration {
        Duration::from_secs(120)
    }
}

/// A rail without its type, so that cases need not be generic.
pub(crate) trait AnyRail: Posting<HeapMemory> {
    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, String>;
    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), String>;
    fn close(&mut self, lane: LaneId);
}

impl<Rail: Driver<HeapMemory> + Setup> AnyRail for Rail {
    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, String> {
        Setup::open(self, lane).map_err(|error| error.to_string())
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), String> {
        Setup::connect(self, lane, peer).map_err(|error| error.to_string())
    }

    fn close(&mut self, lane: LaneId) {
        Setup::close(self, lane);
    }
}

/// A rig without its type.
pub(crate) trait AnyRig {
    fn rail(&mut self, side: Side) -> &mut dyn AnyRail;
    fn expose(&mut self, side: Side, memory: &HeapMemory, rights: Rights) -> AnyRegistration;
    fn pass_time(&mut self);
}

pub(crate) type AnyRegistration = Registration<Box<dyn Any>>;

impl<R: Rig> AnyRig for R {
    fn rail(&mut self, side: Side) -> &mut dyn AnyRail {
        match side {
            Side::Near => self.near(),
            Side::Far => self.far(),
        }
    }

    fn expose(&mut self, side: Side, memory: &HeapMemory, rights: Rights) -> AnyRegistration {
        let Registration { address, keys, guard } = self.register(side, memory, rights);
        Registration { address, keys, guard: Box::new(guard) }
    }

    fn pass_time(&mut self) {
        self.idle();
    }
}

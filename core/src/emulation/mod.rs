//! What a driver cannot do itself: software operations, staging and rendezvous.
//!
//! This side's pieces are posted in [`origin`], and the peer's are served in [`target`]. Memory whose copies end
//! late passes through [`stages`], which may be in [`shares`].

mod origin;
mod shares;
mod stages;
mod target;

pub(crate) use target::{Answers, Owed};

use crate::driver::Refusal;
use crate::endpoint::Parameters;
use crate::error::{Error, Object, require};
use crate::index::RegionIndex;
use crate::memory::{Fault, Memory};
use crate::region::{
    AtomicDomain, Bounce, BounceBuffer, BounceUse, Credential, HeldBuffers, Method,
    PART_OVERLAP_BYTES, Regions, Route, Traits,
};
use crate::staging::IfStaging;

/// One endpoint's part.
pub(crate) struct Emulated {
    held: HeldBuffers,
    /// The buffers that only its peer has keys to, for puts and for gets by rendezvous.
    rendezvous: [Bounce; 2],
    /// Whether it has imported a region that those would serve.
    has_unpinned_import: bool,
    /// The lanes that owe the peer something for its software work, or that have copies to attend to.
    owing: u64,
    /// The lanes whose oldest awaited piece has had its reply, and those where that has failed it.
    answered: u64,
    refused: u64,
    /// How often in a row the device has blamed the nested work of the peer's rendezvous.
    nested_faults: u16,
    /// The peer's region for which a share was last wanted.
    offered_for: IfStaging<Option<Credential>>,
}

impl Emulated {
    pub const NONE: Self = Self {
        held: HeldBuffers::NONE,
        rendezvous: [Bounce::NONE; 2],
        has_unpinned_import: false,
        owing: 0,
        answered: 0,
        refused: 0,
        nested_faults: 0,
        offered_for: IfStaging::new(None),
    };

    #[inline(always)]
    pub const fn is_owing(&self) -> bool {
        self.owing != 0
    }

    pub const fn owing(&self) -> u64 {
        self.owing
    }

    pub const fn has_rendezvous_buffers(&self) -> bool {
        self.rendezvous[0].buffer_bytes() > 0
    }

    pub const fn wants_rendezvous_buffers(&self, parameters: &Parameters) -> bool {
        let has_rendezvous = parameters.rendezvous_bytes > 0 && !parameters.native.is_empty();
        self.has_unpinned_import && has_rendezvous && !self.has_rendezvous_buffers()
    }

    pub const fn note_unpinned_import(&mut self) {
        self.has_unpinned_import = true;
    }

    /// Takes the buffers for rendezvous in place of those that it had, whose regions are free again.
    pub fn set_rendezvous_buffers<M>(&mut self, regions: &mut Regions<M>, sets: [Bounce; 2]) {
        let old = core::mem::replace(&mut self.rendezvous, sets);
        for (sets, is_held) in [(&old, false), (&self.rendezvous, true)] {
            for set in sets.iter().filter(|set| set.buffer_bytes() > 0) {
                regions.set_holds_buffers(set.region(), is_held);
            }
        }
    }

    /// How `length` bytes of a route travel. `bounce` is the worker's.
    #[inline]
    pub fn method<M>(
        &self,
        parameters: &Parameters,
        bounce: &Bounce,
        route: &Route<M>,
        length: u64,
    ) -> Result<Method, Error> {
        if route.is_native() {
            return Ok(Method::Native);
        }
        if route.has_parts() && route.has_keys() {
            return Ok(Method::Parted);
        }
        let in_software = require(
            parameters.window > 0,
            "one side takes no messages, so both regions need keys, and atomics a NIC's domain",
        )
        .map(|()| Method::Software);
        let import = route.import();
        let is_remote_nic_only = import.info.traits.contains(Traits::NIC_ONLY);
        let Some(local) = route.region() else {
            return match import.info.atomics {
                AtomicDomain::Cpu if is_remote_nic_only => Err(Error::NeedsNic(Object::Remote)),
                AtomicDomain::Cpu => in_software,
                _ if is_remote_nic_only && !import.is_native => {
                    Err(Error::NeedsNic(Object::Remote))
                }
                AtomicDomain::Rail(_) => Err(Error::AtomicDomain),
            };
        };
        let can_stage = || {
            bounce.buffer_bytes() > 0
                && (!route.has_parts() || bounce.buffer_bytes() <= PART_OVERLAP_BYTES)
                && route.regions().get(bounce.region()).is_keyed_on(import.rails)
        };
        let is_long = length > parameters.payload_bytes_max.into();
        match import.is_native {
            _ if local.info.traits.contains(Traits::NIC_ONLY) => {
                Err(Error::NeedsNic(Object::Region))
            }
            true if can_stage() => Ok(Method::Staged),
            _ if is_remote_nic_only => Err(Error::NeedsNic(Object::Remote)),
            false if is_long && self.has_rendezvous_buffers() => Ok(Method::Rendezvous),
            _ => in_software,
        }
    }
}

/// An endpoint's [`Emulated`] state, borrowed for one step with what it needs of the worker.
pub(crate) struct Emulation<'w, 'a> {
    pub state: &'w mut Emulated,
    /// The worker's buffers.
    pub bounce: &'w mut Bounce,
    /// What is owed on each of the worker's lanes.
    pub answers: &'w mut [Answers<'a>],
}

/// Its use of bounce buffers, its own and its worker's.
impl Emulation<'_, '_> {
    fn take_buffer(
        &mut self,
        purpose: BounceUse,
        waits: &mut u64,
    ) -> Result<BounceBuffer, Refusal> {
        let (set, held) = self.set_for(purpose);
        let buffer = set.take(purpose, held);
        *waits += u64::from(buffer.is_none());
        buffer.ok_or(Refusal::Full)
    }

    pub fn give_back(&mut self, buffer: BounceBuffer) {
        let (set, held) = self.set_for(buffer.purpose);
        set.give_back(buffer, held);
    }

    /// The region that holds a buffer, and where it starts there.
    fn locate(&self, buffer: BounceBuffer) -> (RegionIndex, u64) {
        let private = buffer.purpose.private_set().map(|set| &self.state.rendezvous[set]);
        let set = private.unwrap_or(self.bounce);
        (set.region(), set.offset(buffer))
    }

    /// Copies part of a region into a buffer.
    fn fill<M: Memory>(
        &self,
        regions: &Regions<M>,
        buffer: BounceBuffer,
        (memory, offset): (&M, u64),
        length: u32,
    ) -> Result<(), Fault> {
        let (region, start) = self.locate(buffer);
        memory.copy_to(offset, regions.get(region).memory(), start, length)
    }

    /// Copies a buffer into part of a region.
    fn empty<M: Memory>(
        &self,
        regions: &Regions<M>,
        buffer: BounceBuffer,
        (memory, offset): (&M, u64),
        length: u32,
    ) -> Result<(), Fault> {
        let (region, start) = self.locate(buffer);
        regions.get(region).memory().copy_to(start, memory, offset, length)
    }

    fn set_for(&mut self, purpose: BounceUse) -> (&mut Bounce, &mut HeldBuffers) {
        let private = purpose.private_set().map(|set| &mut self.state.rendezvous[set]);
        (private.unwrap_or(self.bounce), &mut self.state.held)
    }
}

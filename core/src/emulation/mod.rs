//! What a driver cannot do itself: software operations, staging and rendezvous.
//!
//! This side's pieces are posted in [`origin`], and the peer's are served in [`target`].

mod origin;
mod target;

pub(crate) use target::{Answers, Owed};

use crate::driver::Refusal;
use crate::endpoint::Terms;
use crate::error::{Error, Object};
use crate::index::RegionIndex;
use crate::memory::{Fault, Memory};
use crate::region::{
    AtomicDomain, Bounce, Buffer, Holdings, Method, Purpose, Regions, Route, Traits,
};

/// One endpoint's part.
pub(crate) struct Emulated {
    holdings: Holdings,
    /// The buffers that only its peer has keys to, for puts and for gets by rendezvous.
    rendezvous: [Bounce; 2],
    /// Whether it has imported a region that those would serve.
    has_unpinned_import: bool,
    /// The lanes that owe the peer something for its software work.
    owing: u64,
    /// The lanes whose oldest awaited piece has had its reply, and those where that has failed it.
    answered: u64,
    refused: u64,
    /// How often in a row the device has blamed the nested work of the peer's rendezvous.
    nested_faults: u16,
}

impl Emulated {
    pub const NONE: Self = Self {
        holdings: Holdings::NONE,
        rendezvous: [Bounce::NONE; 2],
        has_unpinned_import: false,
        owing: 0,
        answered: 0,
        refused: 0,
        nested_faults: 0,
    };

    #[inline(always)]
    pub const fn is_owing(&self) -> bool {
        self.owing != 0
    }

    pub const fn has_rendezvous_buffers(&self) -> bool {
        self.rendezvous[0].buffer_bytes() > 0
    }

    pub const fn wants_rendezvous_buffers(&self, terms: &Terms) -> bool {
        self.has_unpinned_import && terms.rendezvous_bytes > 0 && !self.has_rendezvous_buffers()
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
        terms: &Terms,
        bounce: &Bounce,
        route: &Route<M>,
        length: u64,
    ) -> Result<Method, Error> {
        if route.is_native() {
            return Ok(Method::Native);
        }
        let import = route.import();
        let is_remote_shut = import.info.traits.contains(Traits::NIC_ONLY);
        let Some(local) = route.region() else {
            return match import.info.atomics {
                AtomicDomain::Cpu if is_remote_shut => Err(Error::NeedsNic(Object::Remote)),
                AtomicDomain::Cpu => Ok(Method::Software),
                _ if is_remote_shut && !import.is_native => Err(Error::NeedsNic(Object::Remote)),
                AtomicDomain::Rail(_) => Err(Error::AtomicDomain),
            };
        };
        let can_stage = || {
            bounce.buffer_bytes() > 0
                && route.regions().get(bounce.region()).is_keyed_on(import.rails)
        };
        let is_long = length > terms.payload_bytes_max.into();
        match import.is_native {
            _ if local.info.traits.contains(Traits::NIC_ONLY) => {
                Err(Error::NeedsNic(Object::Region))
            }
            true if can_stage() => Ok(Method::Staged),
            _ if is_remote_shut => Err(Error::NeedsNic(Object::Remote)),
            false if is_long && self.has_rendezvous_buffers() => Ok(Method::Rendezvous),
            _ => Ok(Method::Software),
        }
    }
}

/// That part with what it needs for one step.
pub(crate) struct Emulation<'w, 'a> {
    pub state: &'w mut Emulated,
    /// The worker's buffers.
    pub bounce: &'w mut Bounce,
    /// What is owed on each of the worker's lanes.
    pub answers: &'w mut [Answers<'a>],
}

/// Its use of bounce buffers, its own and its worker's.
impl Emulation<'_, '_> {
    fn take_buffer(&mut self, purpose: Purpose, waits: &mut u64) -> Result<Buffer, Refusal> {
        let (set, holdings) = self.set_for(purpose);
        let buffer = set.take(purpose, holdings);
        *waits += u64::from(buffer.is_none());
        buffer.ok_or(Refusal::Full)
    }

    pub fn give_back(&mut self, buffer: Buffer) {
        let (set, holdings) = self.set_for(buffer.purpose);
        set.give_back(buffer, holdings);
    }

    /// The region that holds a buffer, and where it starts there.
    fn locate(&self, buffer: Buffer) -> (RegionIndex, u64) {
        let private = buffer.purpose.private_set().map(|set| &self.state.rendezvous[set]);
        let set = private.unwrap_or(self.bounce);
        (set.region(), set.offset(buffer))
    }

    /// Copies part of a region into a buffer.
    fn fill<M: Memory>(
        &self,
        regions: &Regions<M>,
        buffer: Buffer,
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
        buffer: Buffer,
        (memory, offset): (&M, u64),
        length: u32,
    ) -> Result<(), Fault> {
        let (region, start) = self.locate(buffer);
        regions.get(region).memory().copy_to(start, memory, offset, length)
    }

    fn set_for(&mut self, purpose: Purpose) -> (&mut Bounce, &mut Holdings) {
        let private = purpose.private_set().map(|set| &mut self.state.rendezvous[set]);
        (private.unwrap_or(self.bounce), &mut self.state.holdings)
    }
}

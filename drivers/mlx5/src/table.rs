//! The lanes of a rail, by lane number and by QP number (QPN).

use crate::lane::Lane;
use core::ops::DerefMut;
use tidewire_core::driver::LaneId;

/// The slot number that ends a chain. No table is long enough to have this slot.
const END: u16 = u16::MAX;

/// The storage for one lane.
#[derive(Debug)]
#[repr(align(64))]
pub struct Slot {
    lane: Option<Lane>,
    qpn: u32,
    /// The next lane in the same bucket.
    chain: u16,
}

static_assertions::const_assert!(size_of::<Slot>() <= 128);

impl Slot {
    /// A slot with no lane.
    pub const EMPTY: Self = Self { lane: None, qpn: 0, chain: END };
}

#[derive(Debug)]
pub struct LaneTable<T, const BUCKETS: usize> {
    slots: T,
    /// The first lane of each chain.
    buckets: [u16; BUCKETS],
}

impl<T: DerefMut<Target = [Slot]>, const BUCKETS: usize> LaneTable<T, BUCKETS> {
    /// An empty table in `slots`, of which there must be at most [`u16::MAX`].
    pub fn new(mut slots: T) -> Self {
        const { assert!(BUCKETS.is_power_of_two(), "the buckets must be a power of two") };
        slots.fill_with(|| Slot::EMPTY);
        Self { slots, buckets: [END; BUCKETS] }
    }

    #[inline(always)]
    pub fn get(&mut self, lane: LaneId) -> Option<&mut Lane> {
        self.slots.get_mut(lane.index())?.lane.as_mut()
    }

    /// The lane of the QP `qpn`, if it is the first of its chain.
    #[inline(always)]
    pub fn find_first(&mut self, qpn: u32) -> Option<(LaneId, &mut Lane)> {
        let id = LaneId(self.buckets[Self::bucket(qpn)]);
        let slot = self.slots.get_mut(id.index()).filter(|slot| slot.qpn == qpn)?;
        Some((id, slot.lane.as_mut()?))
    }

    pub fn find(&mut self, qpn: u32) -> Option<(LaneId, &mut Lane)> {
        let mut id = LaneId(self.buckets[Self::bucket(qpn)]);
        loop {
            let slot = self.slots.get(id.index())?;
            if slot.qpn == qpn {
                return Some((id, self.get(id)?));
            }
            id = LaneId(slot.chain);
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = Option<&mut Lane>> {
        self.slots.iter_mut().map(|slot| slot.lane.as_mut())
    }

    #[cfg(feature = "dv")]
    pub const fn slots(&mut self) -> &mut T {
        &mut self.slots
    }

    pub fn is_vacant(&self, lane: LaneId) -> bool {
        self.slots.get(lane.index()).is_some_and(|slot| slot.lane.is_none())
    }

    /// Adds a lane. Its slot must be vacant, and its QPN new to the table.
    pub fn insert(&mut self, id: LaneId, qpn: u32, lane: Lane) -> &mut Lane {
        let slot = &mut self.slots[id.index()];
        slot.qpn = qpn;
        slot.chain = core::mem::replace(&mut self.buckets[Self::bucket(qpn)], id.0);
        slot.lane.insert(lane)
    }

    pub fn remove(&mut self, id: LaneId) -> Option<(u32, Lane)> {
        let slot = self.slots.get_mut(id.index())?;
        let (lane, qpn, rest) = (slot.lane.take()?, slot.qpn, slot.chain);
        let mut link = &mut self.buckets[Self::bucket(qpn)];
        while *link != id.0 {
            let next = usize::from(*link);
            link = &mut self.slots[next].chain;
        }
        *link = rest;
        Some((qpn, lane))
    }

    /// Devices number their queue pairs in sequence, so the low bits are a good hash.
    #[inline(always)]
    fn bucket(qpn: u32) -> usize {
        qpn as usize % BUCKETS
    }
}

//! Registered buffers through which data passes for regions that the NIC cannot reach.
//!
//! The worker's own are shared by all endpoints, so no peer has a key to them. A peer that has been
//! given a key can keep it, so the buffers that it reads or writes in a rendezvous are its endpoint's.

use crate::collections::{count_ones, lowest_one};
use crate::index::RegionIndex;

/// What a buffer is taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BounceUse {
    /// This side's native work on a local region with no keys. It has the even ones of the worker's
    /// buffers, so that two workers whose own transfers have taken all can still serve each other's.
    Staging,
    /// A peer's rendezvous, which has the odd ones.
    Serving,
    /// This side's put by rendezvous, which the peer reads.
    Outgoing,
    /// This side's get by rendezvous, which the peer writes.
    Incoming,
}

impl BounceUse {
    /// Which of an endpoint's two sets of buffers serves it, if not the worker's.
    pub const fn private_set(self) -> Option<usize> {
        (self as usize).checked_sub(Self::Outgoing as usize)
    }
}

/// One buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BounceBuffer {
    pub purpose: BounceUse,
    number: u8,
}

/// How many buffers one endpoint holds for each purpose.
#[derive(Debug)]
pub(crate) struct HeldBuffers([u8; 4]);

impl HeldBuffers {
    pub const NONE: Self = Self([0; 4]);
}

/// A region cut into equal buffers.
#[derive(Debug)]
pub(crate) struct Bounce {
    region: RegionIndex,
    buffer_bytes: u32,
    free: u64,
}

impl Bounce {
    pub const NONE: Self = Self { region: RegionIndex(0), buffer_bytes: 0, free: 0 };
    pub const BUFFERS_MAX: u64 = u64::BITS as u64;

    pub const fn new(region: RegionIndex, buffer_bytes: u32, buffers: u64) -> Self {
        Self { region, buffer_bytes, free: u64::MAX >> (Self::BUFFERS_MAX - buffers) }
    }

    pub const fn region(&self) -> RegionIndex {
        self.region
    }

    /// The size of each buffer, or 0 if there are none.
    pub const fn buffer_bytes(&self) -> u32 {
        self.buffer_bytes
    }

    pub const fn offset(&self, buffer: BounceBuffer) -> u64 {
        buffer.number as u64 * self.buffer_bytes as u64
    }

    /// Takes a buffer. One of the worker's is taken only while the endpoint holds fewer than are
    /// free: one that stalls then leaves half of what it found for the others.
    pub const fn take(
        &mut self,
        purpose: BounceUse,
        held: &mut HeldBuffers,
    ) -> Option<BounceBuffer> {
        let held = &mut held.0[purpose as usize];
        let (free, kept) = match purpose.private_set() {
            None => (self.free & 0x5555_5555_5555_5555 << purpose as u32, *held),
            Some(_) => (self.free, 0),
        };
        if kept as u32 >= count_ones(free) {
            return None;
        }
        *held += 1;
        let number = lowest_one(free) as u8;
        self.free ^= 1 << number;
        Some(BounceBuffer { purpose, number })
    }

    pub const fn give_back(&mut self, buffer: BounceBuffer, held: &mut HeldBuffers) {
        debug_assert!(self.free >> buffer.number & 1 == 0, "the buffer is free already");
        self.free |= 1 << buffer.number;
        held.0[buffer.purpose as usize] -= 1;
    }

    pub const fn free(&self) -> u32 {
        count_ones(self.free)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(bounce: &mut Bounce, purpose: BounceUse) -> usize {
        let mut held = HeldBuffers::NONE;
        core::iter::from_fn(|| bounce.take(purpose, &mut held)).count()
    }

    #[test]
    fn each_greedy_endpoint_leaves_half_and_the_sides_do_not_compete() {
        let mut bounce = Bounce::new(RegionIndex(0), 64, 16);
        assert_eq!([(); 5].map(|()| take_all(&mut bounce, BounceUse::Staging)), [4, 2, 1, 1, 0]);
        assert_eq!(take_all(&mut bounce, BounceUse::Serving), 4);
    }

    #[test]
    fn an_endpoint_may_take_all_of_its_own() {
        assert_eq!(take_all(&mut Bounce::new(RegionIndex(0), 64, 5), BounceUse::Outgoing), 5);
    }

    #[test]
    fn every_one_of_the_most_buffers_can_be_taken() {
        let mut bounce = Bounce::new(RegionIndex(0), 64, Bounce::BUFFERS_MAX);
        while take_all(&mut bounce, BounceUse::Staging) + take_all(&mut bounce, BounceUse::Serving)
            > 0
        {}
        assert_eq!(bounce.free(), 0);
    }
}

//! Simulated memory, which knows whose bytes are whose.
//!
//! Every range is claimed for at most one operation that reads it and one that writes it, so each
//! access names its operation without any help from the core.

use std::ops::Range;

use tidewire_core::memory::Rights;

use super::{End, Tick, WorkId};
use crate::plan::AreaPlan;

/// The number of a region among those of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AreaId(pub(crate) usize);

impl AreaId {
    /// The address of its first byte, as rails name it.
    pub(crate) const fn address(self) -> u64 {
        (self.0 as u64 + 1) << 32
    }

    /// The area that would hold `address`, and the offset in it.
    pub(crate) const fn at(address: u64) -> (Self, u64) {
        (Self(((address >> 32) as usize).wrapping_sub(1)), address as u32 as u64)
    }
}

/// Who accesses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Actor {
    Cpu,
    Rail(u16),
}

/// The work that a range belongs to.
#[derive(Clone, Copy)]
pub(crate) struct User {
    pub work: WorkId,
    pub end: End,
    /// Where the range starts among the work's bytes.
    pub start: usize,
}

#[derive(Default)]
pub(crate) struct Claim {
    pub offset: u64,
    pub bytes: Vec<u8>,
    pub reader: Option<User>,
    pub writer: Option<User>,
    /// The block list whose ids it holds.
    pub ids_of: Option<WorkId>,
    /// Whether the CPU faults on it.
    pub faulty: bool,
    /// Whether anyone may use it for anything, as bounce buffers are used.
    pub scratch: bool,
}

impl Claim {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    /// Its part of a range that it overlaps, counted from its own start.
    pub fn part(&self, offset: u64, length: usize) -> Range<usize> {
        let end = self.end().min(offset + length as u64);
        offset.saturating_sub(self.offset) as usize..(end - self.offset) as usize
    }

    pub fn user(&self, right: Rights) -> Option<User> {
        if right == Rights::READ { self.reader } else { self.writer }
    }
}

/// A region's contents. It starts with the words for atomics.
pub(crate) struct Area {
    pub plan: AreaPlan,
    length: u64,
    pub words: [u64; Self::WORDS],
    pub revoked: Option<Tick>,
    /// In the order of their offsets. None is empty.
    claims: Vec<Claim>,
    /// Where the part that has been set aside ends.
    used: u64,
}

impl Area {
    pub const WORDS: usize = 2;

    /// Keeps ranges apart, so that an access that is a little off hits nothing.
    const GAP_BYTES: u64 = 3;

    pub fn new(plan: AreaPlan, length: u64) -> Self {
        let (words, used) = ([0; Self::WORDS], 8 * Self::WORDS as u64);
        Self { plan, length, words, revoked: None, claims: Vec::new(), used }
    }

    /// Sets a new range aside, and returns its offset. If it `adjoins`, no gap comes before it.
    pub fn reserve(&mut self, length: u64, adjoins: bool) -> u64 {
        let offset = self.used + if adjoins { 0 } else { Self::GAP_BYTES };
        self.used = offset + length;
        offset
    }

    /// Adds a claim on a range that has been set aside.
    pub fn add(&mut self, claim: Claim) {
        if !claim.bytes.is_empty() {
            let rank = self.claims.partition_point(|other| other.offset < claim.offset);
            self.claims.insert(rank, claim);
        }
    }

    /// Takes the area's ranges away from the work `first` and all later work.
    pub fn disown(&mut self, first: WorkId) {
        for claim in &mut self.claims {
            claim.reader.take_if(|user| user.work >= first);
            claim.writer.take_if(|user| user.work >= first);
            claim.ids_of.take_if(|work| *work >= first);
        }
    }

    pub(super) fn exposes(&self, offset: u64, length: usize, right: Rights) -> bool {
        let fits = offset.checked_add(length as u64).is_some_and(|end| end <= self.length);
        let is_aligned = right != Rights::ATOMIC || offset.is_multiple_of(8);
        fits && is_aligned && self.revoked.is_none() && self.plan.rights.contains(right)
    }

    /// The claims that a range overlaps, if it is not empty and they hold all of it.
    pub fn find(&mut self, offset: u64, length: usize) -> Option<&mut [Claim]> {
        let end = offset.checked_add(length as u64).filter(|_| length > 0)?;
        let first = self.claims.partition_point(|claim| claim.offset <= offset).checked_sub(1)?;
        let last = self.claims.partition_point(|claim| claim.offset < end);
        let claims = &mut self.claims[first..last];
        let is_gapless = claims.windows(2).all(|pair| pair[0].end() == pair[1].offset);
        (is_gapless && end <= claims[claims.len() - 1].end()).then_some(claims)
    }
}

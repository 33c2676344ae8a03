//! Sets of rails.

use crate::collections::{count_ones, ones};
use crate::config::RAILS_MAX;

/// Some of a worker's rails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RailSet(u32);

static_assertions::const_assert!(RAILS_MAX <= u32::BITS as usize);

impl RailSet {
    pub const EMPTY: Self = Self(0);

    pub fn of(rails: impl Iterator<Item = u16>) -> Self {
        Self(rails.fold(0, |set, rail| set | 1 << rail))
    }

    pub const fn bits(self) -> u32 {
        self.0
    }

    pub const fn insert(&mut self, rail: u16) {
        self.0 |= 1 << rail;
    }

    pub const fn remove(&mut self, rail: u16) {
        self.0 &= !(1 << rail);
    }

    #[inline(always)]
    pub fn contains(self, rail: u16) -> bool {
        self.0.checked_shr(rail.into()).is_some_and(|rest| rest & 1 != 0)
    }

    #[inline(always)]
    pub const fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    #[inline(always)]
    pub const fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline(always)]
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn len(self) -> usize {
        count_ones(self.0 as u64) as usize
    }

    /// How many of its rails come before `rail`.
    pub const fn rank(self, rail: u16) -> u8 {
        Self(self.0 & !(u32::MAX << rail)).len() as u8
    }

    /// Whether any of its rails comes before `rail`.
    pub const fn has_before(self, rail: u16) -> bool {
        self.0 & !(u32::MAX << rail) != 0
    }

    /// The first of its rails after `rail`, going round.
    pub fn after(self, rail: u16) -> Option<u16> {
        let later = ones(self.0.rotate_right(u32::from(rail) + 1).into()).next()?;
        Some((later as u16 + rail + 1) % u32::BITS as u16)
    }

    #[inline(always)]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = usize> {
        ones(self.0.into())
    }

    /// The number of rails up to the last of the set.
    pub fn extent(self) -> u16 {
        self.iter().last().map_or(0, |last| last as u16 + 1)
    }
}

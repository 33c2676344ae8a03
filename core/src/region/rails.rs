//! Sets of rails.

use crate::collections::ones;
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

    pub const fn insert(&mut self, rail: u16) {
        self.0 |= 1 << rail;
    }

    pub fn contains(self, rail: u16) -> bool {
        self.0.checked_shr(rail.into()).is_some_and(|rest| rest & 1 != 0)
    }

    #[inline(always)]
    pub const fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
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
    pub const fn extent(self) -> u16 {
        (u32::BITS - self.0.leading_zeros()) as u16
    }
}

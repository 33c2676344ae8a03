//! Checking the ranges of puts and gets between two regions.

use super::facts::end_within;
use super::place::{are_apart, overlaps};
use crate::driver::Transfer;
use crate::error::{Error, Object};

/// What the ranges of a route's transfers are checked against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(crate) struct Bounds {
    local_bytes: u64,
    remote_bytes: u64,
    /// How far the local region starts past the remote one, if they are the same memory.
    distance: u64,
}

impl Bounds {
    #[inline(always)]
    pub(super) const fn new(local_bytes: u64, remote_bytes: u64, distance: u64) -> Self {
        Self { local_bytes, remote_bytes, distance }
    }

    /// Whether [`check`](Self::check) would pass, unless the two ranges touch each other.
    #[inline(always)]
    pub const fn surely_allow(&self, ranges: &Transfer) -> bool {
        let Transfer { local_offset, remote_offset, length } = *ranges;
        end_within(Object::Region, self.local_bytes, local_offset, length).is_ok()
            && end_within(Object::Remote, self.remote_bytes, remote_offset, length).is_ok()
            && are_apart(self.distance(ranges), length)
    }

    /// For checking many transfers that are no longer than `longest`.
    #[inline(always)]
    pub fn for_many(&self, longest: u64) -> QuickBounds {
        let Self { local_bytes, remote_bytes, distance } = *self;
        let are_one = distance < remote_bytes || distance.wrapping_neg() < local_bytes;
        let length_end =
            if are_one { 0 } else { longest.min(local_bytes).min(remote_bytes).saturating_add(1) };
        QuickBounds { local_bytes, remote_bytes, length_end }
    }

    /// How many of the first transfers pass, and are no longer than `longest`, and their bytes. It stops once
    /// it has `bytes_max`.
    #[inline(always)]
    pub fn count_allowed(
        &self,
        transfers: &[Transfer],
        longest: u32,
        bytes_max: u64,
    ) -> (usize, u64) {
        let (quick, mut count, mut bytes) = (self.for_many(longest.into()), 0, 0);
        while let Some(&first) = transfers.get(count)
            && bytes < bytes_max
        {
            // Most have the length of the one before, so that only their offsets need a look.
            let mut alike = &transfers[count..];
            if first.length.saturating_mul(alike.len() as u64) > bytes_max - bytes {
                alike = &alike[..(bytes_max - bytes).div_ceil(first.length) as usize];
            }
            let passed = match quick.count_alike(first.length, alike) {
                0 if self.allow_rarely(&first, longest) => 1,
                0 => break,
                passed => passed,
            };
            (count, bytes) = (count + passed, bytes + passed as u64 * first.length);
        }
        (count, bytes)
    }

    #[cold]
    #[inline(always)]
    fn allow_rarely(&self, ranges: &Transfer, longest: u32) -> bool {
        ranges.length <= longest.into() && self.surely_allow(ranges)
    }

    #[inline(always)]
    pub fn check(&self, ranges: Transfer) -> Result<(), Error> {
        let Transfer { local_offset, remote_offset, length } = ranges;
        end_within(Object::Region, self.local_bytes, local_offset, length)?;
        end_within(Object::Remote, self.remote_bytes, remote_offset, length)?;
        if self.overlap(&ranges) { Err(Error::Overlap) } else { Ok(()) }
    }

    /// Whether a transfer would write bytes that it has yet to read.
    #[inline(always)]
    pub const fn overlap(&self, ranges: &Transfer) -> bool {
        overlaps(self.distance(ranges), ranges.length)
    }

    #[inline(always)]
    const fn distance(&self, ranges: &Transfer) -> u64 {
        self.distance.wrapping_add(ranges.local_offset).wrapping_sub(ranges.remote_offset)
    }
}

/// Bounds that take less to check, and allow nothing if the two regions share memory.
#[derive(Clone, Copy)]
pub(crate) struct QuickBounds {
    local_bytes: u64,
    remote_bytes: u64,
    length_end: u64,
}

impl QuickBounds {
    /// How many of the first transfers have this length, and are allowed.
    #[inline(always)]
    fn count_alike(&self, length: u64, transfers: &[Transfer]) -> usize {
        if length >= self.length_end {
            return 0;
        }
        let (local_max, remote_max) = (self.local_bytes - length, self.remote_bytes - length);
        let is_past = |it: &Transfer| {
            it.length != length || it.local_offset > local_max || it.remote_offset > remote_max
        };
        transfers.iter().position(is_past).unwrap_or(transfers.len())
    }

    #[inline(always)]
    pub const fn allow(&self, ranges: &Transfer) -> bool {
        ranges.length < self.length_end
            && ranges.local_offset <= self.local_bytes - ranges.length
            && ranges.remote_offset <= self.remote_bytes - ranges.length
    }
}

//! Where programs see a region, which tells whether two regions are the same memory.

use crate::collections::Handle;
use crate::id::WorkerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The address of its first byte in its owner's programs.
    pub address: u64,
    /// The address plus a random number for the address space. Equal bytes have equal positions, and all others are
    /// almost surely far apart.
    pub position: u64,
}

impl Place {
    pub(crate) const NONE: Self = Self { address: 0, position: 0 };

    /// The place of a region that shares its bytes with no other.
    pub(crate) const fn apart(owner: WorkerId, region: Handle, address: u64) -> Self {
        const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
        let space =
            (owner.0.wrapping_mul(SCATTER).rotate_left(32) ^ region.0).wrapping_mul(SCATTER);
        Self::within(space, address)
    }

    pub(crate) const fn within(space: u64, address: u64) -> Self {
        Self { address, position: space.wrapping_add(address) }
    }

    /// The place of the byte at `offset`.
    pub(crate) const fn at(self, offset: u64) -> Self {
        Self { address: self.address + offset, position: self.position.wrapping_add(offset) }
    }

    /// Whether the `length` bytes from here share any with the `other_length` from `other`.
    pub(crate) const fn meets(self, length: u64, other: Self, other_length: u64) -> bool {
        self.distance(0, other, 0) < other_length || other.distance(0, self, 0) < length
    }

    /// How far the byte at `offset` is past that of `other` at `at`, wrapping around.
    #[inline(always)]
    pub(crate) const fn distance(self, offset: u64, other: Self, at: u64) -> u64 {
        self.position.wrapping_add(offset).wrapping_sub(other.position).wrapping_sub(at)
    }
}

/// Whether two ranges of `length` bytes that start so far apart do not even touch, or are empty.
#[inline(always)]
pub(super) const fn are_apart(distance: u64, length: u64) -> bool {
    distance.wrapping_add(length) >= length.wrapping_mul(2)
}

/// Whether a copy between two ranges of `length` bytes that start so far apart would write bytes that
/// it has yet to read. One of a range onto itself changes nothing, and so would not.
#[inline(always)]
pub(super) const fn overlaps(distance: u64, length: u64) -> bool {
    if are_apart(distance, length) {
        return false;
    }
    rare!();
    distance != 0 && (distance as i64).unsigned_abs() < length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_overlap_if_they_differ_and_share_a_byte_wherever_the_space_lies() {
        for space in [0, u64::MAX - 12, 1 << 63] {
            let (one, other) = (Place::within(space, 5), Place::within(space, 9));
            for (offset, at, length) in (0..12 * 12 * 8).map(|n| (n % 12, n / 12 % 12, n / 144)) {
                let (first, second) = (5 + offset, 9 + at);
                let expected =
                    first != second && first < second + length && second < first + length;
                assert_eq!(overlaps(one.distance(offset, other, at), length), expected);
            }
        }
    }
}

//! Containers over storage that the caller owns.

mod list;
mod pool;
mod ring;
mod sequence;
mod table;

pub use list::{Linked, Links, List};
pub use pool::{Handle, Pool, Slot, SlotIndex};
pub use ring::Ring;
pub use sequence::Sequence;
pub use table::{Supply, Table};

/// The positions of the bits that are set in `mask`, from the lowest.
#[inline(always)]
pub fn ones(mut mask: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let position = (mask != 0).then(|| lowest_one(mask))?;
        mask &= mask - 1;
        Some(position)
    })
}

/// The position of the lowest bit that is set, in a mask that has any. Where the processor has no instruction for this or
/// for [`count_ones`], a build for size has one copy of each.
#[cfg_attr(for_speed, inline(always))]
#[cfg_attr(not(for_speed), inline(never))]
pub const fn lowest_one(mask: u64) -> usize {
    mask.trailing_zeros() as usize
}

/// The number of bits that are set.
#[cfg_attr(for_speed, inline(always))]
#[cfg_attr(not(for_speed), inline(never))]
pub const fn count_ones(mask: u64) -> u32 {
    mask.count_ones()
}

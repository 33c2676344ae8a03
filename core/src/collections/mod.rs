//! Containers over storage that the caller owns.

mod list;
mod pool;
mod ring;
mod sequence;

pub use list::{Linked, Links, List};
pub use pool::{Handle, Pool, Slot, SlotIndex};
pub use ring::Ring;
pub use sequence::Sequence;

/// The positions of the bits that are set in `mask`, from the lowest.
#[inline(always)]
pub fn ones(mut mask: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(position)
    })
}

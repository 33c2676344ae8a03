//! The allocator behind `cuMemAlloc` and `cuMemAllocAsync`, which packs small allocations.

use super::pages::fill_with_garbage;
use super::space::Space;
use super::{CAPACITY, GRANULARITY, Kind, Memory, Owner, Region};
use crate::nic;
use crate::status::*;

const ALIGNMENT: usize = 512;
const PACKED_BYTES_MAX: usize = GRANULARITY / 2;

/// Whole GPU pages, which last as long as an allocation in them.
pub struct Block {
    space: Space,
    backing: usize,
    owner: Owner,
    packed: bool,
}

impl Memory {
    /// Allocates device memory. If the owner has no context, the memory is a pool's.
    pub fn allocate(&mut self, owner: Owner, bytes: usize) -> Result<usize> {
        require(bytes <= CAPACITY, OUT_OF_MEMORY)?;
        let (start, backing) = match self.pack(owner, bytes) {
            Some(place) => place,
            None => self.start_block(owner, bytes)?,
        };
        let kind = if owner.context.is_some() { Kind::Device(None) } else { Kind::Pool };
        let region = Region::new(start, bytes, backing, owner, kind);
        if bytes <= PACKED_BYTES_MAX {
            // SAFETY: the bytes are in the store, and no other allocation has them.
            unsafe { fill_with_garbage(backing, bytes, region.id) };
        }
        Ok(self.insert(region))
    }

    fn pack(&mut self, owner: Owner, bytes: usize) -> Option<(usize, usize)> {
        let fits =
            |block: &&mut Block| block.packed && block.owner == owner && bytes <= PACKED_BYTES_MAX;
        self.blocks.values_mut().filter(fits).find_map(|block| {
            let start = block.space.take(bytes, ALIGNMENT).ok()?;
            Some((start, block.backing + (start - block.space.range.start)))
        })
    }

    fn start_block(&mut self, owner: Owner, first: usize) -> Result<(usize, usize)> {
        let bytes = first.next_multiple_of(GRANULARITY);
        let start = self.space.take(bytes, GRANULARITY)?;
        let backing =
            self.store.take(owner.gpu, bytes).inspect_err(|_| self.space.give_back(start))?;
        if owner.context.is_some() {
            // SAFETY: the store stays mapped.
            unsafe { nic::map(start, backing, bytes, owner.gpu) };
        }
        let mut space = Space::new(start..start + bytes);
        space.take(first, ALIGNMENT)?;
        self.blocks
            .insert(start, Block { space, backing, owner, packed: first <= PACKED_BYTES_MAX });
        Ok((start, backing))
    }

    pub(super) fn free_in_block(&mut self, address: usize) {
        let (&start, block) = self.blocks.range_mut(..=address).next_back().unwrap();
        block.space.give_back(address);
        if block.space.is_unused() {
            nic::unmap(start, block.owner.gpu);
            self.store.give_back(block.owner.gpu, block.backing, block.space.range.len());
            self.space.give_back(start);
            self.blocks.remove(&start);
        }
    }
}

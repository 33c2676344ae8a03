//! A block list, expanded as its slices are cut.

use super::task::{TaskChain, TaskSlot, TaskSlots};
use super::{BlockList, Blocks};
use crate::collections::{Slot, SlotIndex};
use crate::error::{Error, Object, require};
use crate::index::{RegionIndex, TaskIndex};
use crate::memory::{Fault, Memory};
use crate::region::{Extent, Regions};

const ID_BYTES: usize = size_of::<u32>();

/// Where one side's blocks are in each region.
#[derive(Clone, Copy, Debug)]
struct BlockLayout {
    stride_bytes: u64,
    /// The region that holds the ids, and where they start in it.
    ids: Option<(RegionIndex, u64)>,
    /// The greatest id when the ranges were checked. The application can change the ids afterwards.
    id_max: u32,
}

impl BlockLayout {
    const NONE: Self = Self { stride_bytes: 0, ids: None, id_max: 0 };

    fn new<M: Memory>(regions: &Regions<M>, blocks: Blocks, count: u32) -> Result<Self, Error> {
        let Blocks { stride_bytes, ids } = blocks;
        let Some(ids) = ids else {
            return Ok(Self { stride_bytes, ids: None, id_max: count.saturating_sub(1) });
        };
        let (region, end) = regions.check(ids)?;
        require(
            ids.length == u64::from(count) * ID_BYTES as u64,
            "a block list's range of ids has 4 bytes for each block",
        )?;
        let (mut buffer, mut id_max) = ([0; 64 * ID_BYTES], 0);
        for offset in (ids.offset..end).step_by(buffer.len()) {
            let part = &mut buffer[..(end - offset).min(64 * ID_BYTES as u64) as usize];
            let read = regions.get(region).memory().read(offset, part);
            require(read.is_ok(), "the CPU cannot read the block list's ids")?;
            id_max =
                part.as_chunks().0.iter().map(|&id| u32::from_ne_bytes(id)).fold(id_max, u32::max);
        }
        Ok(Self { stride_bytes, ids: Some((region, ids.offset)), id_max })
    }

    /// Where the list's block number `block` starts.
    #[inline(always)]
    fn offset<M: Memory>(&self, regions: &Regions<M>, block: u32) -> Result<u64, Fault> {
        let mut id = block.to_ne_bytes();
        if let Some((region, start)) = self.ids {
            regions
                .get(region)
                .memory()
                .read(start + u64::from(block) * ID_BYTES as u64, &mut id)?;
        }
        let id = Some(u32::from_ne_bytes(id)).filter(|&id| id <= self.id_max).ok_or(Fault)?;
        Ok(u64::from(id) * self.stride_bytes)
    }
}

/// A byte of a list: its pair of regions, its block, and its place in that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub pair: TaskIndex,
    block: u32,
    cut_bytes: u64,
}

impl Position {
    /// The first of a pair.
    pub const fn at(pair: TaskIndex) -> Self {
        Self { pair, block: 0, cut_bytes: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockPattern {
    /// For each pair of regions, an extent that starts at block 0 on both sides.
    pub(super) pairs: TaskChain,
    block_bytes: u64,
    count: u32,
    sides: [BlockLayout; 2],
    /// The next byte to cut.
    pub(super) next: Position,
}

impl BlockPattern {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self::of(0, 0, [BlockLayout::NONE; 2]))
    }

    const fn of(block_bytes: u64, count: u32, sides: [BlockLayout; 2]) -> Self {
        Self {
            pairs: TaskChain::EMPTY,
            block_bytes,
            count,
            sides,
            next: Position::at(TaskIndex(0)),
        }
    }

    /// Checks the list's ids. It has no pairs yet.
    pub fn new<M: Memory>(regions: &Regions<M>, list: &BlockList) -> Result<Self, Error> {
        let side = |blocks| BlockLayout::new(regions, blocks, list.count);
        Ok(Self::of(list.block_bytes, list.count, [side(list.local)?, side(list.remote)?]))
    }

    /// The bytes that it moves in each pair.
    pub const fn pair_bytes(&self) -> u64 {
        self.block_bytes.saturating_mul(self.count as u64)
    }

    /// How far its blocks reach from block 0, in the local or the remote region.
    pub fn reach_bytes(&self, object: Object) -> u64 {
        let side = &self.sides[usize::from(object == Object::Remote)];
        let last = side.stride_bytes.saturating_mul(side.id_max.into());
        if self.count == 0 { 0 } else { last.saturating_add(self.block_bytes) }
    }

    /// Whether any local block shares bytes with any remote one, if local block 0 lies `distance` bytes
    /// past the remote block 0. Within one pair of regions, a block that is copied onto itself is harmless.
    ///
    /// It marks a window of local ids in a bitmap, looks each remote block up there, and goes on to the
    /// next window that has any.
    pub fn overlaps<M: Memory>(
        &self,
        regions: &Regions<M>,
        distance: i64,
        is_one_pair: bool,
    ) -> bool {
        // Firmware has little stack.
        const WINDOW: i64 = if cfg!(target_os = "none") { 1 << 11 } else { 1 << 14 };
        let offset =
            |side: usize, block| self.sides[side].offset(regions, block).ok().map(|at| at as i64);
        let (stride, length) = (self.sides[0].stride_bytes.max(1) as i64, self.block_bytes as i64);
        let mut next = Some(0).filter(|_| length > 0);
        while let Some(first) = next.take() {
            let mut marks = [0_u64; WINDOW as usize / 64];
            for id in (0..self.count).filter_map(|block| Some(offset(0, block)? / stride)) {
                match id - first {
                    ..0 => {}
                    bit @ 0..WINDOW => marks[bit as usize / 64] |= 1 << (bit % 64),
                    _ => next = Some(next.map_or(id, |next| id.min(next))),
                }
            }
            let is_hit = |block| {
                let at = offset(1, block)?.saturating_sub(distance);
                let is_harmless = is_one_pair && offset(0, block)? == at;
                let least = at.saturating_sub(length).div_euclid(stride) + 1;
                let most = at.saturating_add(length - 1).div_euclid(stride);
                let mut bits =
                    least.max(first) - first..=most.saturating_sub(first).min(WINDOW - 1);
                Some(
                    !is_harmless && bits.any(|bit| marks[bit as usize / 64] >> (bit % 64) & 1 != 0),
                )
            };
            if (0..self.count).any(|block| is_hit(block) == Some(true)) {
                return true;
            }
        }
        false
    }

    pub fn id_regions(&self) -> impl Iterator<Item = RegionIndex> + use<> {
        self.sides.into_iter().filter_map(|side| Some(side.ids?.0))
    }

    /// The rest of the block at `position`, of a list that has bytes left there.
    #[inline(always)]
    pub(super) fn block<M: Memory>(
        &self,
        regions: &Regions<M>,
        jobs: &TaskSlots,
        position: Position,
    ) -> Result<Extent, Fault> {
        let ([local, remote], base) = (&self.sides, jobs[position.pair].extent);
        let block = Extent {
            local_offset: base.local_offset + local.offset(regions, position.block)?,
            remote_offset: base.remote_offset + remote.offset(regions, position.block)?,
            length: self.block_bytes,
            ..base
        };
        Ok(block.after(position.cut_bytes))
    }

    /// The position after `bytes` more of the block at `position` have been cut.
    #[inline(always)]
    pub(super) fn after(&self, jobs: &[TaskSlot], position: Position, bytes: u64) -> Position {
        let Position { pair, block, cut_bytes } = position;
        if cut_bytes + bytes < self.block_bytes {
            Position { pair, block, cut_bytes: cut_bytes + bytes }
        } else if block + 1 < self.count {
            Position { pair, block: block + 1, cut_bytes: 0 }
        } else {
            Position::at(jobs[pair.place()].next())
        }
    }

    /// Moves the next byte to cut on by so many.
    #[inline(never)]
    pub(super) fn advance(&mut self, jobs: &[TaskSlot], mut bytes: u64) {
        while bytes > 0 {
            let step = bytes.min(self.block_bytes - self.next.cut_bytes);
            (self.next, bytes) = (self.after(jobs, self.next, step), bytes - step);
        }
    }
}

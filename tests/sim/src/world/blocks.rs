//! Giving a block list blocks of memory that no other work uses.

use tidewire_core::{Blocks, Local, Remote, RemoteId};

use super::Region;
use super::spec::pattern;
use crate::history::{AreaId, Claim, End, History, Kind, Place, User, WorkId};

/// Where the blocks at one end of a [`BlockListSpec`] are.
#[derive(Clone, Debug)]
pub struct Layout {
    /// From one block to the next. Blocks do not overlap.
    pub stride_bytes: u64,
    /// The number of each block, all different. Without them, the blocks are 0, 1, 2 and so on.
    pub ids: Option<Vec<u32>>,
}

/// A block list to submit.
#[derive(Clone, Debug)]
pub struct BlockListSpec {
    /// Whether it puts or gets.
    pub kind: Kind,
    /// Its pairs of a local and a remote region, each counted among those of its node.
    pub pairs: Vec<(usize, usize)>,
    /// The length of each block.
    pub block_bytes: usize,
    /// The blocks in each pair.
    pub count: usize,
    /// The local blocks and the remote ones.
    pub layouts: [Layout; 2],
    /// The local region that holds the ids.
    pub ids_region: usize,
}

/// What a [`BlockList`](tidewire_core::BlockList) borrows.
pub(super) struct Placed {
    pub regions: Vec<(Local, Remote)>,
    pub blocks: [Blocks; 2],
}

impl BlockListSpec {
    /// Gives `work` its blocks, its ids and its bytes. `remotes` has the import of each pair.
    pub(super) fn place(
        &self,
        history: &mut History,
        work: WorkId,
        [own, peers]: [&[Region]; 2],
        remotes: &[RemoteId],
    ) -> Placed {
        let pair_bytes = self.count * self.block_bytes;
        history.works[work.0].bytes = pattern(work.0 as u64, self.pairs.len() * pair_bytes);
        let regions = self.pairs.iter().zip(remotes).enumerate().map(|(rank, (pair, remote))| {
            let (own, area) = (&own[pair.0], peers[pair.1].area);
            let user = |end| User { work, end, start: rank * pair_bytes };
            let (offset, length) = self.claim_blocks(history, own.area, user(End::Local));
            let (remote_offset, _) = self.claim_blocks(history, area, user(End::Remote));
            history.works[work.0].targets.push(area);
            (own.id.slice(offset, length), remote.at(remote_offset))
        });
        let regions = regions.collect();
        let blocks = [0, 1].map(|end| {
            let Layout { stride_bytes, ids } = &self.layouts[end];
            let ids = ids.as_ref().map(|ids| {
                let Region { area, id, .. } = own[self.ids_region];
                let bytes: Vec<_> = ids.iter().flat_map(|id| id.to_ne_bytes()).collect();
                let length = bytes.len() as u64;
                let offset = history.areas[area.0].reserve(length, false);
                let claim = Claim { offset, bytes, ids_of: Some(work), ..Claim::default() };
                history.areas[area.0].add(claim);
                history.works[work.0].ids[end] = Some(Place { area, offset });
                id.slice(offset, length)
            });
            Blocks { stride_bytes: *stride_bytes, ids }
        });
        Placed { regions, blocks }
    }

    /// Claims the blocks at one end of a pair, and returns the offset and length of their range.
    fn claim_blocks(&self, history: &mut History, area: AreaId, first: User) -> (u64, u64) {
        let Layout { stride_bytes, ids } = &self.layouts[first.end as usize];
        let offset_of =
            |rank: usize| stride_bytes * ids.as_ref().map_or(rank as u64, |ids| ids[rank].into());
        let ends = (0..self.count).map(|rank| offset_of(rank) + self.block_bytes as u64);
        let length = ends.max().unwrap_or(0);
        let base = history.areas[area.0].reserve(length, false);
        let is_source = (first.end == End::Local) == (self.kind == Kind::Put);
        for rank in 0..self.count {
            let user = User { start: first.start + rank * self.block_bytes, ..first };
            let mut claim = Claim { offset: base + offset_of(rank), ..Claim::default() };
            if is_source {
                claim.bytes = history[user.work].bytes[user.start..][..self.block_bytes].to_vec();
                claim.reader = Some(user);
            } else {
                (claim.bytes, claim.writer) = (vec![0; self.block_bytes], Some(user));
            }
            history.areas[area.0].add(claim);
        }
        (base, length)
    }
}

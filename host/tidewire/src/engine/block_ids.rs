//! Storage for the ids of block lists, which does not count against the application's regions.

use super::Engine;
use crate::memory::Bytes;
use crate::region::RegionOwner;
use crate::{Local, Pinning, Region, RegionOptions, Result, Rights};
use std::sync::Arc;

/// Many lists share a region of this size, which is freed when it is full and the last of them has been used.
const PAGE_BYTES: u64 = 4 << 20;

/// A copy of a list of block numbers, for [`Blocks::ids`](crate::Blocks::ids). It can serve many batches, and can be
/// dropped as soon as the last has been submitted.
#[derive(Clone, Debug)]
pub struct BlockIds {
    region: Arc<Region>,
    offset: u64,
    length: u64,
}

impl BlockIds {
    /// Where the numbers are.
    pub fn range(&self) -> Local {
        self.region.slice(self.offset, self.length)
    }
}

/// Block lists.
impl Engine {
    /// Copies block numbers to where its batches can read them.
    pub fn block_ids(&self, ids: &[u32]) -> Result<BlockIds> {
        self.check_process()?;
        let length = size_of_val(ids) as u64;
        let last = self.inner.last_ids.lock().take();
        let next = last.map(|last| BlockIds { offset: last.offset + last.length, length, ..last });
        let list = match next.filter(|next| next.offset + length <= next.region.length()) {
            Some(next) => next,
            None => {
                let bytes = Bytes::allocate(length.max(PAGE_BYTES) as usize)?;
                let options = RegionOptions::new(Rights::empty()).pinning(Pinning::Never);
                BlockIds {
                    region: Arc::new(self.register_with_all(&bytes, options, RegionOwner::Ids)?),
                    offset: 0,
                    length,
                }
            }
        };
        let _dropped_unlocked =
            (length < PAGE_BYTES).then(|| self.inner.last_ids.lock().replace(list.clone()));
        list.region.write(list.offset, bytemuck::cast_slice(ids)).map(|()| list)
    }
}

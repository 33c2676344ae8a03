//! The export of device memory as a dma-buf.

use std::os::fd::{AsRawFd, OwnedFd};

use super::pages::{memfd, page_size};
use super::{Kind, Memory};
use crate::nic;
use crate::settings::Gpu;
use crate::status::*;

impl Memory {
    /// Exports a range as a dma-buf. `gpu` is the GPU of the current context.
    pub fn export_dma_buf(&self, gpu: Gpu, start: usize, bytes: usize) -> Result<OwnedFd> {
        let page = page_size();
        let end = start.checked_add(bytes).ok_or(INVALID_VALUE)?;
        require(
            bytes > 0 && start.is_multiple_of(page) && end.is_multiple_of(page),
            INVALID_VALUE,
        )?;
        let parts = if self.reserved_range(start).is_some() {
            self.parts_of_chunks(gpu, start, end)?
        } else {
            vec![(self.backing_of_pages(gpu, start, end)?, bytes)]
        };
        let file = memfd(c"cuda-model-dma-buf")?;
        if nic::is_present() {
            // SAFETY: what `join` returns stays mapped.
            unsafe { nic::export(file.as_raw_fd(), self.store.join(&parts)?, bytes, gpu) };
        }
        Ok(file.into())
    }

    fn parts_of_chunks(&self, gpu: Gpu, start: usize, end: usize) -> Result<Vec<(usize, usize)>> {
        let chunks = self.cover(start, end - start)?;
        let properties = self.properties_of(chunks[0]);
        let parts = chunks.iter().map(|chunk| {
            require(
                chunk.is_rdma_capable() && self.properties_of(chunk) == properties,
                INVALID_VALUE,
            )?;
            require(chunk.gpu == gpu, INVALID_CONTEXT)?;
            let (from, to) = (start.max(chunk.start), end.min(chunk.end()));
            Ok((chunk.backing + (from - chunk.start), to - from))
        });
        parts.collect()
    }

    /// The backing of a range of pages. One allocation must reach into the first page and into the
    /// last.
    fn backing_of_pages(&self, gpu: Gpu, start: usize, end: usize) -> Result<usize> {
        let (_, region) =
            self.regions.range(..start + page_size()).next_back().ok_or(INVALID_VALUE)?;
        require(matches!(region.kind, Kind::Device(_)) && !region.is_being_freed, INVALID_VALUE)?;
        require(end <= region.end().next_multiple_of(page_size()), INVALID_VALUE)?;
        require(region.gpu == gpu, INVALID_CONTEXT)?;
        Ok(region.backing + start - region.start)
    }
}

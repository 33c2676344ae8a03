//! Where an end's regions are: on the host, or on a GPU.

use anyhow::{Context, Result};
use tidewire::{Pinning, Region, RegionOptions, Rights, Worker, cuda};

#[derive(Default)]
pub struct Memory {
    /// A region on the GPU, which the worker has before it connects, since that bears on the choice of rails.
    first: Option<Region>,
}

impl Memory {
    pub fn new(worker: &mut Worker, gpu: Option<u32>) -> Result<Self> {
        let first = gpu.map(|gpu| {
            cuda::allocate(gpu, 8)
                .and_then(|memory| worker.register_device(memory, Rights::empty()))
                .with_context(|| format!("cannot use the memory of GPU {gpu}"))
        });
        Ok(Self { first: first.transpose()? })
    }

    /// That of the fastest path. A GPU's memory that no NIC takes is staged, which [`line`](Self::line) tells.
    pub fn pinning(&self) -> Pinning {
        if self.first.as_ref().is_none_or(Region::is_pinned) {
            Pinning::Always
        } else {
            Pinning::Never
        }
    }

    /// A new region of zeros.
    pub fn allocate(
        &self,
        worker: &mut Worker,
        length: usize,
        options: RegionOptions,
    ) -> tidewire::Result<Region> {
        match self.first.as_ref().and_then(Region::gpu) {
            Some(gpu) => worker.register_device(cuda::allocate(gpu, length)?, options),
            None => worker.allocate(length, options),
        }
    }

    /// What to say of it on a link, unless it is the host's.
    pub fn line(&self, is_rdma: bool) -> Option<String> {
        let first = self.first.as_ref()?;
        let way = if is_rdma && first.is_pinned() { "the NIC reaches" } else { "is staged" };
        Some(format!("memory: GPU {} at this end, which {way}", first.gpu()?))
    }
}

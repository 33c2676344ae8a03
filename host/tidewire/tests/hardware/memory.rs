//! The kinds of memory that a NIC treats differently.

use memmap2::MmapRaw;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;
use tidewire::{DeviceMemory, Region, RegionOptions, RemoteId, Rights, Worker};
use tidewire_test_support::device_memory::Gpu;
use tidewire_test_support::workers::Pair;

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Host,
    DevicePointer,
    DmaBuf,
    DmaBufWithoutAddress,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Strict(Form),
    Relaxed(Form),
}

pub const HOST: Kind = Kind::Strict(Form::Host);

pub const KINDS: [Kind; 7] = [
    HOST,
    Kind::Relaxed(Form::Host),
    Kind::Strict(Form::DevicePointer),
    Kind::Relaxed(Form::DevicePointer),
    Kind::Strict(Form::DmaBuf),
    Kind::Relaxed(Form::DmaBuf),
    Kind::Relaxed(Form::DmaBufWithoutAddress),
];

pub const GPU_KINDS: &[Kind] = KINDS.split_at(2).1;

/// Bytes that can be registered in any form, and that the test reads behind the library's back.
/// As device memory, they are on a GPU of their own.
pub struct Memory {
    gpu: Arc<Gpu>,
    host_mapping: Arc<MmapRaw>,
}

impl Memory {
    pub fn holding(bytes: &[u8]) -> Self {
        let gpu = Gpu::holding(bytes);
        Self { host_mapping: Arc::new(MmapRaw::map_raw(&gpu.file).unwrap()), gpu }
    }

    pub fn register(&self, worker: &mut Worker, kind: Kind, rights: Rights) -> Region {
        let (Kind::Strict(form) | Kind::Relaxed(form)) = kind;
        let options = RegionOptions::new(rights).relaxed_ordering(matches!(kind, Kind::Relaxed(_)));
        let length = self.host_mapping.len();
        match form {
            Form::Host => {
                let start = NonNull::new(self.host_mapping.as_mut_ptr()).unwrap();
                let bytes = NonNull::slice_from_raw_parts(start, length);
                // SAFETY: the owner keeps the bytes mapped, and no reference to them is ever made.
                unsafe { worker.register(bytes, Arc::clone(&self.host_mapping), options) }
            }
            Form::DevicePointer => worker.register_device(self.gpu.pointer(), options),
            Form::DmaBuf => worker.register_device(self.gpu.dma_buf(), options),
            Form::DmaBufWithoutAddress => {
                let memory = DeviceMemory::dma_buf(self.gpu.file.as_fd(), 0, length as u64, None);
                worker.register_device(memory.unwrap(), options)
            }
        }
        .unwrap()
    }

    /// Registers it with the far worker, and imports it into the near one.
    pub fn expose(&self, pair: &mut Pair, kind: Kind, rights: Rights) -> (Region, RemoteId) {
        let region = self.register(&mut pair.far, kind, rights);
        let remote = pair.near.import(pair.endpoint, region.descriptor()).unwrap();
        (region, remote)
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.host_mapping.len()];
        self.gpu.file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }
}

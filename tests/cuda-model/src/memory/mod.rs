//! Every address that the driver knows, and what lies behind it.

mod blocks;
mod dma_buf;
mod ipc;
mod operand;
mod pages;
mod space;
mod store;
mod vmm;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::ipc::IpcHandle;
pub use self::operand::{CopyOperand, MemoryClass, Piece};
pub use self::pages::page_size;
use self::pages::{Mapping, fill_with_garbage, is_mapped};
pub use self::store::CAPACITY;
pub use self::vmm::{Location, Properties};
use crate::handle::{Handle, new_handle};
use crate::settings::{GPUS_MAX, Gpu, settings};
use crate::status::*;

/// The size of a GPU's page.
pub const GRANULARITY: usize = 2 << 20;

/// Values of `CUmemAccess_flags`.
pub const READ: u32 = 1;
pub const READ_WRITE: u32 = 3;

#[derive(Clone, Copy)]
pub enum Kind {
    /// From `cuMemAlloc`, with its IPC handle once it has one.
    Device(Option<IpcHandle>),
    Pool,
    Managed,
    Pinned,
    Registered {
        portable: bool,
        read_only: bool,
    },
    /// From `cuMemMap`, with the rights of each GPU.
    Chunk {
        handle: Handle,
        rdma: bool,
        rights: [u32; GPUS_MAX],
    },
    Imported {
        handle: IpcHandle,
        opened: u64,
    },
}

pub struct Region {
    pub start: usize,
    pub bytes: usize,
    pub id: Handle,
    pub gpu: Gpu,
    /// The context that owns it. Pool memory and chunks have none.
    pub context: Option<Handle>,
    pub kind: Kind,
    pub sync_memops: bool,
    /// `cuMemFreeAsync` has returned, and only earlier work may use it.
    pub is_being_freed: bool,
    /// Where the CPU finds its bytes.
    backing: usize,
    /// The backing, unless that is in the store or is the program's own.
    mapping: Option<Arc<Mapping>>,
}

impl Region {
    fn new(start: usize, bytes: usize, backing: usize, owner: Owner, kind: Kind) -> Self {
        let (Owner { gpu, context }, id) = (owner, new_handle());
        Self {
            start,
            bytes,
            id,
            gpu,
            context,
            kind,
            sync_memops: false,
            is_being_freed: false,
            backing,
            mapping: None,
        }
    }

    pub fn end(&self) -> usize {
        self.start + self.bytes
    }

    pub fn is_host(&self) -> bool {
        matches!(self.kind, Kind::Pinned | Kind::Registered { .. })
    }

    pub fn is_rdma_capable(&self) -> bool {
        settings().rdma && matches!(self.kind, Kind::Device(_) | Kind::Chunk { rdma: true, .. })
    }

    /// What a copy in a stream of this GPU may do to it.
    pub fn rights(&self, gpu: Gpu) -> u32 {
        match self.kind {
            Kind::Chunk { rights, .. } => rights[gpu],
            Kind::Pool if gpu != self.gpu => 0,
            Kind::Registered { read_only: true, .. } => READ,
            _ => READ_WRITE,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Owner {
    pub gpu: Gpu,
    pub context: Option<Handle>,
}

#[derive(Default)]
pub struct Memory {
    regions: BTreeMap<usize, Region>,
    blocks: BTreeMap<usize, blocks::Block>,
    reservations: BTreeMap<usize, vmm::Reservation>,
    physical: BTreeMap<Handle, vmm::Physical>,
    space: space::Space,
    store: store::Store,
}

impl Memory {
    pub fn find(&self, address: usize) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        (address < region.end() && !region.is_being_freed).then_some(region)
    }

    pub fn find_mut(&mut self, address: usize) -> Option<&mut Region> {
        let start = self.find(address)?.start;
        self.regions.get_mut(&start)
    }

    pub fn starting_at(&self, address: usize) -> Option<&Region> {
        self.find(address).filter(|region| region.start == address)
    }

    fn overlaps(&self, start: usize, end: usize) -> bool {
        self.regions.range(..end).next_back().is_some_and(|(_, region)| region.end() > start)
    }

    fn insert(&mut self, region: Region) -> usize {
        let start = region.start;
        self.regions.insert(start, region);
        start
    }

    /// Allocates memory that the CPU can touch: pinned or managed.
    pub fn allocate_on_host(&mut self, owner: Owner, bytes: usize, kind: Kind) -> Result<usize> {
        require(bytes <= CAPACITY, OUT_OF_MEMORY)?;
        let mapping = Mapping::anonymous(bytes)?;
        let region = Region::new(mapping.start, bytes, mapping.start, owner, kind);
        // SAFETY: the mapping is new.
        unsafe { fill_with_garbage(mapping.start, bytes, region.id) };
        Ok(self.insert(Region { mapping: Some(Arc::new(mapping)), ..region }))
    }

    pub fn register(&mut self, owner: Owner, start: usize, bytes: usize, kind: Kind) -> Result {
        let end = start.checked_add(bytes).ok_or(INVALID_VALUE)?;
        require(bytes > 0 && self.is_program_memory(start, bytes), INVALID_VALUE)?;
        require(!self.overlaps(start, end), HOST_MEMORY_ALREADY_REGISTERED)?;
        self.insert(Region::new(start, bytes, start, owner, kind));
        Ok(())
    }

    fn is_program_memory(&self, start: usize, bytes: usize) -> bool {
        let device = &self.space.range;
        (start >= device.end || start + bytes <= device.start) && is_mapped(start, bytes)
    }

    /// Frees a region, unless that has happened since the caller saw it.
    pub fn free(&mut self, start: usize, id: Handle) {
        if self.regions.get(&start).is_some_and(|region| region.id == id)
            && let Some(region) = self.regions.remove(&start)
        {
            match region.kind {
                Kind::Device(exported) => {
                    exported.inspect(|handle| self.revoke(handle));
                    self.free_in_block(start);
                }
                Kind::Pool => self.free_in_block(start),
                Kind::Chunk { handle, .. } => self.forget_chunk(handle),
                Kind::Imported { .. } => self.space.give_back(start - start % GRANULARITY),
                Kind::Managed | Kind::Pinned | Kind::Registered { .. } => {}
            }
        }
    }

    pub fn free_all(&mut self, context: Handle) {
        let owned = self.regions.values().filter(|region| region.context == Some(context));
        for (start, id) in owned.map(|region| (region.start, region.id)).collect::<Vec<_>>() {
            self.free(start, id);
        }
    }

    pub fn available(&self, gpu: Gpu) -> usize {
        CAPACITY - self.store.used[gpu]
    }

    /// The live pinned bytes, device bytes and open IPC handles.
    pub fn totals(&self) -> [u64; 3] {
        let (mut pinned, mut imports) = (0, 0);
        let mut device: usize = self.physical.values().map(|physical| physical.bytes).sum();
        for region in self.regions.values() {
            match region.kind {
                Kind::Pinned | Kind::Registered { .. } => pinned += region.bytes,
                Kind::Device(_) | Kind::Pool | Kind::Managed => device += region.bytes,
                Kind::Imported { opened, .. } => imports += opened,
                Kind::Chunk { .. } => {}
            }
        }
        [pinned as u64, device as u64, imports]
    }
}

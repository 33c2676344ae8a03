//! The memory of a GPU or another device, as the application describes it.

use super::CopyHooks;
use crate::gpu::{Allocation, Found, GpuRange, OwnedAllocation};
use crate::{Error, PciAddress, Refusal, Result};
use std::any::Any;
use std::fmt;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::NonNull;

/// Whose memory it is. The CUDA driver is asked only about pointers that are not said to be another device's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// An NVIDIA GPU's.
    Cuda,
    /// An AMD GPU's.
    Rocm,
    /// Any other device's.
    #[default]
    Other,
}

/// Memory that the CPU must not touch, for [`Worker::register_device`](crate::Worker::register_device).
#[must_use]
pub struct DeviceMemory {
    pub(super) placement: Placement,
    pub(super) length: u64,
    pub(super) hooks: Option<Box<dyn CopyHooks>>,
}

/// Where device memory is, and what keeps it there.
pub(crate) struct Placement {
    /// A dma-buf, and the offset in it.
    buffer: Option<(OwnedFd, u64)>,
    /// Where the device's own programs see it.
    pub address: Option<u64>,
    /// Whether a NIC may be given that address, if there is no dma-buf or the NIC refuses it.
    pub is_pointer: bool,
    pub kind: Option<DeviceKind>,
    pub locality: Option<PciAddress>,
    pub has_hooks: bool,
    /// What the CUDA driver knows of it. It is dropped before what frees the memory.
    pub cuda: Option<Allocation>,
    _owner: Option<Box<dyn Any + Send + Sync>>,
    /// Frees memory that Tidewire has allocated, whatever owner the application gives it.
    _allocation: Option<OwnedAllocation>,
}

impl DeviceMemory {
    /// The `length` bytes at a device pointer. CUDA memory needs nothing more: its driver is asked for the rest, and
    /// does the copies. A NIC reaches any other through the kernel's peer-memory driver for the device.
    ///
    /// # Safety
    ///
    /// As for [`Worker::register`](crate::Worker::register), with [`owner`](Self::owner), except
    /// that the CPU need not be able to access the memory.
    #[expect(unsafe_code, reason = "the caller vouches for the memory")]
    pub unsafe fn pointer(address: u64, length: u64) -> Self {
        Self::new(None, Some(address), length)
    }

    /// The `length` bytes at `offset` in a dma-buf. The descriptor is duplicated, so the caller may
    /// close its own.
    ///
    /// `address` is the device pointer of the first of those bytes, and must be as far into a page
    /// as `offset` is. Without it, look-up by address does not find the region.
    pub fn dma_buf(
        descriptor: BorrowedFd<'_>,
        offset: u64,
        length: u64,
        address: Option<u64>,
    ) -> Result<Self> {
        let page_bytes = rustix::param::page_size() as u64;
        if address.is_some_and(|address| address % page_bytes != offset % page_bytes) {
            let rule = "a dma-buf's address must be as far into a page as its offset is";
            return Err(Refusal::Invalid(rule).into());
        }
        if offset.checked_add(length).is_none() {
            return Err(Refusal::Invalid("the range runs past the end of any dma-buf").into());
        }
        let own = descriptor.try_clone_to_owned();
        let own = own.map_err(|cause| Error::system("duplicate a dma-buf's descriptor", cause))?;
        Ok(Self::new(Some((own, offset)), address, length))
    }

    fn new(buffer: Option<(OwnedFd, u64)>, address: Option<u64>, length: u64) -> Self {
        let (kind, is_pointer) = (None, buffer.is_none());
        let placement = Placement {
            buffer,
            address,
            is_pointer,
            kind,
            locality: None,
            has_hooks: false,
            cuda: None,
            _owner: None,
            _allocation: None,
        };
        Self { placement, length, hooks: None }
    }

    /// Says whose memory it is.
    pub fn kind(mut self, kind: DeviceKind) -> Self {
        self.placement.kind = Some(kind);
        self
    }

    /// Says where the device is, so that transfers prefer the rails nearest to it.
    pub fn locality(mut self, device: PciAddress) -> Self {
        self.placement.locality = Some(device);
        self
    }

    /// Gives the CPU a way to copy it, for whatever no NIC can do. The CUDA driver is then not asked about it.
    pub fn hooks(mut self, hooks: impl CopyHooks) -> Self {
        self.hooks = Some(Box::new(hooks));
        self.placement.has_hooks = true;
        self
    }

    /// Gives it something to drop when nothing uses the memory any more, such as what frees it.
    pub fn owner(mut self, owner: impl Any + Send + Sync) -> Self {
        self.placement._owner = Some(Box::new(owner));
        self
    }

    /// Has the CUDA driver fill in what it knows of a bare pointer. Returns where the CPU sees the memory, if it is
    /// the host's after all.
    pub(super) fn consult_cuda(&mut self) -> Result<Option<NonNull<u8>>> {
        let placement = &mut self.placement;
        let may_be_cuda = placement.kind.is_none_or(|kind| kind == DeviceKind::Cuda);
        if !may_be_cuda || !placement.is_pointer || placement.has_hooks {
            return Ok(None);
        }
        match Allocation::find(placement.start(), self.length)? {
            Some(Found::Host(start)) => return Ok(Some(start)),
            Some(Found::Device(allocation)) => {
                placement.locality = placement.locality.or_else(|| allocation.pci_address());
                self.hooks = Some(Box::new(allocation.range()));
                (placement.has_hooks, placement.cuda) = (true, Some(allocation));
            }
            None => {}
        }
        Ok(None)
    }
}

impl fmt::Debug for DeviceMemory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Placement { buffer, address, kind, locality, .. } = &self.placement;
        out.debug_struct("DeviceMemory")
            .field("dma_buf", buffer)
            .field("address", address)
            .field("length", &self.length)
            .field("kind", kind)
            .field("locality", locality)
            .finish_non_exhaustive()
    }
}

impl Placement {
    /// The address of its first byte, or else that byte's offset in the dma-buf.
    pub fn start(&self) -> u64 {
        self.address.or(self.buffer.as_ref().map(|&(_, offset)| offset)).unwrap_or(0)
    }

    /// A descriptor of its dma-buf, if it has one, and the offset there. Close it once a NIC has the memory.
    pub fn dma_buf(&self) -> io::Result<Option<(OwnedFd, u64)>> {
        match &self.buffer {
            Some((buffer, offset)) => Ok(Some((buffer.try_clone()?, *offset))),
            None => Ok(self.cuda.as_ref().and_then(Allocation::export)),
        }
    }

    /// Advice for the error when a NIC refuses this memory.
    pub fn remedy(&self) -> &'static str {
        match (&self.buffer, self.kind.unwrap_or_default()) {
            _ if self.cuda.is_some() => {
                "use NVIDIA's open kernel modules, which export dma-bufs, or load the module \
                 nvidia-peermem, and allocate it with cudaMalloc or as expandable segments"
            }
            (Some(_), _) => "register a device pointer, or give it copy hooks",
            (None, DeviceKind::Cuda) => {
                "load the module nvidia-peermem, register a dma-buf, or give it copy hooks"
            }
            (None, DeviceKind::Rocm) => {
                "use an amdgpu module with PeerDirect, register a dma-buf, or give it copy hooks"
            }
            (None, DeviceKind::Other) => {
                "load the device's peer-memory module, register a dma-buf, or give it copy hooks"
            }
        }
    }
}

/// New memory of zeros on the GPU with this ordinal, which is freed when nothing uses it any more.
pub fn allocate(gpu: u32, length: usize) -> Result<DeviceMemory> {
    let allocation = OwnedAllocation::new(gpu, length)?;
    let mut memory = DeviceMemory::new(None, Some(allocation.address()), length as u64);
    memory.placement._allocation = Some(allocation);
    Ok(memory.kind(DeviceKind::Cuda))
}

impl CopyHooks for GpuRange {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        Self::read(self, offset, into)
    }

    fn write(&self, offset: u64, from: &[u8]) -> io::Result<()> {
        Self::write(self, offset, from)
    }
}

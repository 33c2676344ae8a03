//! What the driver knows of a pointer, and the ways to its memory that need no stage.

use super::context::Gpu;
use super::driver::{self, check};
use crate::{Error, PciAddress, Result};
use cudarc::driver::sys::{self, CUpointer_attribute::*, CUresult};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

/// What a pointer leads to.
pub enum Found {
    /// Memory that the CPU can address: it is pinned on the host, or has no bytes.
    Host(NonNull<u8>),
    Device(Allocation),
}

/// A range of a GPU's memory. Dropping it waits for its copies.
pub struct Allocation {
    pub(super) range: GpuRange,
    /// Whether it migrates, so that no NIC may have it.
    pub is_managed: bool,
    /// The copies that have begun, and have not been seen to end.
    pub(super) under_way: Arc<AtomicUsize>,
}

/// The GPU, the address and the length of an [`Allocation`].
#[derive(Clone, Copy)]
pub struct GpuRange {
    pub(super) gpu: &'static Gpu,
    pub(super) address: u64,
    pub(super) length: u64,
}

/// Whether an address is one of a GPU's. It does not start the driver in a program that has not.
pub fn is_on_gpu(address: u64) -> bool {
    let is_device = |[kind, _, is_managed, ..]: [u64; 7]| {
        kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u64 || is_managed != 0
    };
    driver::is_in_use() && attributes(address).is_ok_and(is_device)
}

impl Allocation {
    /// Asks the driver about a range. The result is `None` in a program that does not use CUDA.
    pub fn find(address: u64, length: u64) -> Result<Option<Found>> {
        if !driver::is_in_use() {
            return Ok(None);
        }
        driver::start()?;
        if length == 0 {
            return Ok(Some(Found::Host(NonNull::dangling())));
        }
        let bad = |reason: String| Error::BadPointer { address, length, reason };
        let [kind, ordinal, is_managed, context, host_address, start, bytes] = attributes(address)?;
        if kind == 0 {
            return Err(bad(
                "the CUDA driver does not know that address, so it has been freed, or is \
                            host memory, or is of another kind of device, which must then be named"
                    .into(),
            ));
        }
        let past = |end: u64| {
            bad(format!("its allocation ends after the first {} of them", end - address))
        };
        if address + length > start + bytes {
            return Err(past(start + bytes));
        }
        if kind == sys::CUmemorytype::CU_MEMORYTYPE_HOST as u64 && is_managed == 0 {
            let start = NonNull::new(std::ptr::with_exposed_provenance_mut(host_address as usize));
            let start =
                start.ok_or_else(|| bad("it is host memory with no address there".into()))?;
            return Ok(Some(Found::Host(start)));
        }
        let gpu = Gpu::get(ordinal as u32)?;
        let _current = gpu.enter()?;
        // Memory with no context may be a reservation, of which only some chunks are mapped.
        let mut next = address;
        while context == 0 && is_managed == 0 && next < address + length {
            let (mut start, mut bytes) = (0, 0);
            // SAFETY: the call writes only `start` and `bytes`.
            unsafe { sys::cuMemGetAddressRange_v2(&raw mut start, &raw mut bytes, next) };
            next =
                Some(start + bytes as u64).filter(|&end| end > next).ok_or_else(|| past(next))?;
        }
        if let Err(error) = synchronise_memory_operations(address) {
            tracing::warn!(%error, "synchronise after a cudaMemcpy, before a NIC reads its bytes");
        }
        let (range, under_way) = (GpuRange { gpu, address, length }, Arc::default());
        Ok(Some(Found::Device(Self { range, is_managed: is_managed != 0, under_way })))
    }

    pub const fn ordinal(&self) -> u32 {
        self.range.gpu.ordinal
    }

    pub fn pci_address(&self) -> Option<PciAddress> {
        self.range.gpu.device.pci_address().ok()
    }

    pub const fn range(&self) -> GpuRange {
        self.range
    }

    /// A new dma-buf of its pages, and its offset there, if the driver can make one.
    pub fn export(&self) -> Option<(OwnedFd, u64)> {
        let GpuRange { gpu, address, length } = self.range;
        let _current = gpu.enter().ok().filter(|_| gpu.device.has_dma_buf())?;
        let page_bytes = rustix::param::page_size() as u64;
        let (offset, mut descriptor) = (address % page_bytes, -1);
        let bytes = (offset + length).next_multiple_of(page_bytes) as usize;
        let kind = sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        // SAFETY: the call writes only the descriptor, which is then a new one.
        unsafe {
            let out = (&raw mut descriptor).cast();
            let result = sys::cuMemGetHandleForAddressRange(out, address - offset, bytes, kind, 0);
            let exported = check("export a dma-buf", result);
            exported
                .inspect_err(|error| tracing::debug!(%error, "a NIC is given the pointer"))
                .ok()?;
            Some((OwnedFd::from_raw_fd(descriptor), offset))
        }
    }

    /// Waits until no copy that has begun touches it.
    pub fn settle(&self) {
        if self.under_way.load(Acquire) > 0 {
            for stream in [self.range.gpu.inbound, self.range.gpu.outbound] {
                // SAFETY: the stream is never destroyed. After an error, its work never runs.
                unsafe { sys::cuStreamSynchronize(stream) };
            }
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.settle();
    }
}

/// The attributes of a pointer, in the order of `names`. They are all 0 if the driver does not know the address.
fn attributes(address: u64) -> Result<[u64; 7]> {
    const _: () = assert!(cfg!(target_endian = "little"), "narrow values are read as wide ones");
    let mut names = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_HOST_POINTER,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let mut values = [0; 7];
    let mut pointers = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
    // SAFETY: there is a place for each name, and none of the values is wider.
    let result = unsafe {
        sys::cuPointerGetAttributes(7, names.as_mut_ptr(), pointers.as_mut_ptr(), address)
    };
    check("look up a pointer", result).map(|()| values)
}

/// Has the program's copies without `Async` land before they return, so that a NIC does not read too early. Mapped
/// chunks have no such flag of their own, so it is set for the current context, where the driver can do that.
fn synchronise_memory_operations(address: u64) -> Result<()> {
    let (on, mut flags) = (1_u32, 0);
    // SAFETY: the calls touch only `on` and `flags`, and the driver's version has been checked for `cuCtxSetFlags`.
    let result = unsafe {
        let attribute = CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        match sys::cuPointerSetAttribute((&raw const on).cast(), attribute, address) {
            CUresult::CUDA_ERROR_NOT_SUPPORTED if driver::version() < Some(12_010) => return Ok(()),
            CUresult::CUDA_ERROR_NOT_SUPPORTED => {
                check("read the context's flags", sys::cuCtxGetFlags(&raw mut flags))?;
                sys::cuCtxSetFlags(flags | sys::CUctx_flags::CU_CTX_SYNC_MEMOPS as u32)
            }
            result => result,
        }
    };
    check("set SYNC_MEMOPS", result)
}

/// Blocking copies, for the application's own reads and writes. They use the default stream, and so follow the work of
/// every blocking stream.
impl GpuRange {
    pub fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let (to, from) = (into.as_mut_ptr().cast(), self.address.wrapping_add(offset));
        // SAFETY: `copy` has checked the range, and the call returns when the slice is filled.
        self.copy(offset, into.len(), |bytes| unsafe { sys::cuMemcpyDtoH_v2(to, from, bytes) })
    }

    pub fn write(&self, offset: u64, from: &[u8]) -> io::Result<()> {
        let to = self.address.wrapping_add(offset);
        // SAFETY: `copy` has checked the range, and the first call returns when the slice has been read.
        self.copy(offset, from.len(), |bytes| unsafe {
            match sys::cuMemcpyHtoD_v2(to, from.as_ptr().cast(), bytes) {
                CUresult::CUDA_SUCCESS => sys::cuStreamSynchronize(null_mut()),
                result => result,
            }
        })
    }

    fn copy(
        &self,
        offset: u64,
        bytes: usize,
        call: impl FnOnce(usize) -> CUresult,
    ) -> io::Result<()> {
        if offset.checked_add(bytes as u64).is_none_or(|end| end > self.length) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        if bytes == 0 {
            return Ok(());
        }
        self.gpu.enter().and_then(|_current| check("copy", call(bytes))).map_err(io::Error::other)
    }
}

/// Memory of zeros that Tidewire has allocated on a GPU. Dropping it frees the memory.
pub struct OwnedAllocation {
    gpu: &'static Gpu,
    address: u64,
}

impl OwnedAllocation {
    pub fn new(ordinal: u32, length: usize) -> Result<Self> {
        let gpu = Gpu::get(ordinal)?;
        Ok(Self { gpu, address: gpu.allocate(length.max(1))? })
    }

    pub const fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for OwnedAllocation {
    fn drop(&mut self) {
        // SAFETY: whoever uses the address keeps this value until nothing uses the memory.
        unsafe { self.gpu.free(self.address) }
    }
}

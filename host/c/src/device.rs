//! Making regions of a GPU's or another device's memory.

use crate::arguments::{Growable, choose, optional_text, read_required};
use crate::code::tidewire_code_t;
use crate::engine::tidewire_engine_t;
use crate::error::{CallError, Result};
use crate::memory::{Hooks, add, tidewire_copy_hooks_t, tidewire_region_options_t};
use crate::region::tidewire_region_t;
use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use tidewire::{DeviceKind, DeviceMemory, Refusal};

/// The memory is an NVIDIA GPU's if the program uses CUDA, and else some other device's.
pub const TIDEWIRE_DEVICE_AUTO: u32 = 0;
/// It is an NVIDIA GPU's.
pub const TIDEWIRE_DEVICE_CUDA: u32 = 1;
/// It is an AMD GPU's.
pub const TIDEWIRE_DEVICE_ROCM: u32 = 2;
/// It is some other device's.
pub const TIDEWIRE_DEVICE_OTHER: u32 = 3;

/// Memory that the CPU must not touch.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_device_memory_t {
    /// The size of this struct.
    pub size: usize,
    /// The device pointer of its first byte. A dma-buf needs one only for look-up by address.
    pub address: u64,
    /// Its length.
    pub length: u64,
    /// One of `TIDEWIRE_DEVICE_`. The CUDA driver is asked only about a pointer that may be its own.
    pub kind: u32,
    /// The device's PCI address, such as `0000:3b:00.0`, so that the nearest rails are preferred.
    pub locality: *const c_char,
    /// A way for the CPU to copy it, for whatever no NIC can do. CUDA memory needs none.
    pub hooks: *const tidewire_copy_hooks_t,
}

// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_device_memory_t {}

/// # Safety
///
/// The pointers keep the crate's contract.
unsafe fn add_device(
    engine: tidewire_engine_t,
    memory: *const tidewire_device_memory_t,
    options: *const tidewire_region_options_t,
    region: Option<&mut MaybeUninit<tidewire_region_t>>,
    place: impl FnOnce(Option<u64>, u64) -> Result<DeviceMemory>,
) -> tidewire_code_t {
    let kinds = [None, Some(DeviceKind::Cuda), Some(DeviceKind::Rocm), Some(DeviceKind::Other)];
    // SAFETY: the caller's promise.
    unsafe {
        add(engine, options, region, |engine, owner, options| {
            let given = read_required(memory, "memory")?;
            let mut memory = place((given.address != 0).then_some(given.address), given.length)?
                .owner(Arc::clone(&owner));
            if let Some(kind) = choose(&kinds, given.kind, "kind")? {
                memory = memory.kind(kind);
            }
            if let Some(locality) = optional_text(given.locality, "locality")? {
                memory = memory.locality(locality.parse().map_err(tidewire::Error::from)?);
            }
            if !given.hooks.is_null() {
                memory = memory.hooks(Hooks::new(given.hooks, owner)?);
            }
            Ok(engine.register_device(memory, options)?)
        })
    }
}

/// Makes a region of the memory at a device pointer. CUDA memory needs only its address and length. A NIC
/// reaches any other through the kernel's peer-memory driver. It must last as for `tidewire_register`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_register_device(
    engine: tidewire_engine_t,
    memory: *const tidewire_device_memory_t,
    options: *const tidewire_region_options_t,
    region: Option<&mut MaybeUninit<tidewire_region_t>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract, and the promise above.
    unsafe {
        add_device(engine, memory, options, region, |address, length| {
            Ok(DeviceMemory::pointer(address.ok_or(CallError::Null("address"))?, length))
        })
    }
}

/// Makes a region of the memory at `offset` in a dma-buf. The caller may close its descriptor
/// afterwards. An address must be as far into a page as the offset is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_register_dma_buf(
    engine: tidewire_engine_t,
    dma_buf: c_int,
    offset: u64,
    memory: *const tidewire_device_memory_t,
    options: *const tidewire_region_options_t,
    region: Option<&mut MaybeUninit<tidewire_region_t>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract. The descriptor is only duplicated, which fails if it is not open.
    unsafe {
        add_device(engine, memory, options, region, |address, length| {
            if dma_buf < 0 {
                return Err(Refusal::Invalid("a dma-buf's descriptor cannot be negative").into());
            }
            Ok(DeviceMemory::dma_buf(BorrowedFd::borrow_raw(dma_buf), offset, length, address)?)
        })
    }
}

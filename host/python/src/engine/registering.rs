//! Makes regions of memory that Python, or its caller, owns.

use crate::convert::device::{Copiers, DeviceKeywords};
use crate::convert::keywords::RegionKeywords;
use crate::engine::EngineState;
use crate::engine::region::Region;
use crate::runtime::deferred::{ObjectGuard, release_owners};
use crate::runtime::errors::{InvalidError, OrRaise};
use pyo3::prelude::*;
use std::ops;
use std::ptr::NonNull;
use std::sync::Arc;
use tidewire::DeviceMemory;

pub enum Memory {
    Host(BufferAddress),
    /// On the host or on a CUDA GPU.
    Anywhere(BufferAddress),
    /// Device memory, with the address by which hooks know its first byte.
    Device(DeviceMemory, u64),
    /// Memory that only hooks reach, with its addresses as they know them.
    Hooked(Copiers, ops::Range<u64>),
}

#[derive(Clone, Copy)]
pub struct BufferAddress(pub NonNull<[u8]>);

// SAFETY: it is only an address.
unsafe impl Send for BufferAddress {}

impl BufferAddress {
    pub fn new(address: usize, length: usize) -> PyResult<Self> {
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(address));
        let fits = isize::try_from(length).is_ok() && address.checked_add(length).is_some();
        let start =
            start.filter(|_| fits).ok_or_else(|| no_such_range(address as u64, length as u64))?;
        Ok(Self(NonNull::slice_from_raw_parts(start, length)))
    }

    /// # Safety
    ///
    /// As for [`register`], which the result is for.
    pub unsafe fn on_device(self) -> Memory {
        let address = self.0.as_ptr().cast::<u8>().expose_provenance() as u64;
        // SAFETY: the caller's promise.
        Memory::Device(unsafe { DeviceMemory::pointer(address, self.0.len() as u64) }, address)
    }
}

pub fn no_such_range(address: u64, length: u64) -> PyErr {
    InvalidError::new_err(format!("there cannot be {length} bytes at address {address:#x}"))
}

/// # Safety
///
/// The memory must be readable until `owner` is dropped, and writable unless the options make it read-only.
pub unsafe fn register(
    py: Python<'_>,
    engine_state: &Arc<EngineState>,
    memory: Memory,
    (owner, tensor): (ObjectGuard, Option<&Bound<'_, PyAny>>),
    RegionKeywords { options, device }: RegionKeywords,
) -> PyResult<Region> {
    let engine = &engine_state.engine;
    // SAFETY: the caller's promise.
    let on_host = |range: BufferAddress, owner| unsafe { engine.register(range.0, owner, options) };
    let region = match memory {
        Memory::Host(_) | Memory::Anywhere(_) | Memory::Hooked(..) if device.is_given() => {
            drop(owner);
            Err(DeviceKeywords::misplaced())
        }
        Memory::Host(range) => py.detach(move || on_host(range, owner)).or_raise(),
        Memory::Anywhere(BufferAddress(range)) => {
            let (address, length) =
                (range.as_ptr().cast::<u8>().expose_provenance() as u64, range.len() as u64);
            // SAFETY: the caller's promise.
            py.detach(|| unsafe { engine.register_address(address, length, owner, options) })
                .or_raise()
        }
        Memory::Hooked(copiers, ops::Range { start, end }) => {
            let hooks = copiers.hooks(start, Some(owner));
            py.detach(|| engine.register_hooks(hooks, end - start, options)).or_raise()
        }
        Memory::Device(memory, start) => {
            let memory = device.apply(memory, start).owner(owner);
            py.detach(|| engine.register_device(memory, options)).or_raise()
        }
    };
    release_owners(py);
    Ok(Region::new(engine_state, region?, tensor))
}

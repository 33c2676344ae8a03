//! Makes regions of memory that Python, or its caller, owns.

use crate::device::{Copiers, DeviceWishes};
use crate::engine::Home;
use crate::errors::{InvalidError, OrRaise};
use crate::mail::{Owner, release_owners};
use crate::options::Wishes;
use crate::region::Region;
use pyo3::prelude::*;
use std::ops;
use std::ptr::NonNull;
use std::sync::Arc;
use tidewire::DeviceMemory;

pub enum Memory {
    Host(Range),
    /// With the address by which hooks know its first byte.
    Device(DeviceMemory, u64),
    /// Only hooks reach it.
    Hooked(Copiers, ops::Range<u64>),
}

#[derive(Clone, Copy)]
pub struct Range(pub NonNull<[u8]>);

// SAFETY: it is only an address.
unsafe impl Send for Range {}

impl Range {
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
/// The memory must be readable until `owner` is dropped, and writable unless it is wished read-only.
pub unsafe fn register(
    py: Python<'_>,
    home: &Arc<Home>,
    memory: Memory,
    owner: Owner,
    Wishes { options, device }: Wishes,
) -> PyResult<Region> {
    let engine = &home.engine;
    // SAFETY: the caller's promise.
    let on_host = |range: Range, owner| unsafe { engine.register(range.0, owner, options) };
    let region = match memory {
        Memory::Host(_) | Memory::Hooked(..) if device.is_given() => {
            drop(owner);
            Err(DeviceWishes::misplaced())
        }
        Memory::Host(range) => py.detach(move || on_host(range, owner)).or_raise(),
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
    Ok(Region::new(home, region?))
}

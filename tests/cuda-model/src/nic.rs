//! What the NIC model is told, if the process has it.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;

use crate::settings::{Gpu, settings};

type Map = unsafe extern "C" fn(u64, u64, usize, u32);
type Export = unsafe extern "C" fn(c_int, u64, usize, u32);

fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

fn map_symbol() -> Option<Map> {
    // SAFETY: the symbol has this type, and null is `None`.
    unsafe { transmute::<*mut c_void, Option<Map>>(symbol(c"nic_model_map_device_memory")) }
}

pub fn is_present() -> bool {
    map_symbol().is_some()
}

/// Lets the NIC register device addresses, as a peer-memory driver does. 0 bytes undoes it.
///
/// # Safety
///
/// The bytes at `backing` must stay mapped for good.
pub unsafe fn map(address: usize, backing: usize, bytes: usize, gpu: Gpu) {
    if let Some(map) = map_symbol().filter(|_| settings().peer_memory) {
        // SAFETY: the caller's promise.
        unsafe { map(address as u64, backing as u64, bytes, gpu as u32 + 1) };
    }
}

pub fn unmap(address: usize, gpu: Gpu) {
    // SAFETY: there are no bytes.
    unsafe { map(address, 0, 0, gpu) };
}

/// Says which bytes a dma-buf stands for.
///
/// # Safety
///
/// The bytes at `backing` must stay mapped for good.
pub unsafe fn export(descriptor: c_int, backing: usize, bytes: usize, gpu: Gpu) {
    let symbol = symbol(c"nic_model_export_dma_buf");
    // SAFETY: the symbol has this type, and null is `None`. The rest is the caller's promise.
    unsafe {
        if let Some(export) = transmute::<*mut c_void, Option<Export>>(symbol) {
            export(descriptor, backing as u64, bytes, gpu as u32 + 1);
        }
    }
}

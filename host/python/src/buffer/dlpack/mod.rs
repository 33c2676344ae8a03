//! DLPack capsules, of version 1 or from before there were versions.

mod export;
mod import;
pub mod pytorch;

pub use export::{Options, capsule, device};
pub use import::view;

use std::ffi::{CStr, c_void};

const LEGACY_NAME: &CStr = c"dltensor";
const VERSIONED_NAME: &CStr = c"dltensor_versioned";

const READ_ONLY: u64 = 1;
const COPIED: u64 = 2;

const CPU: i32 = 1;

const SIGNED: u8 = 0;
const UNSIGNED: u8 = 1;

const _: () = assert!(size_of::<isize>() == size_of::<i64>(), "shapes are read as `isize`");

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const isize,
    /// The strides, counted in items.
    strides: *const isize,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

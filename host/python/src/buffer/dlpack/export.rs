//! Shows a region as a tensor of bytes in one dimension.

use super::{
    COPIED, CPU, LEGACY_NAME, Legacy, READ_ONLY, Tensor, UNSIGNED, VERSIONED_NAME, Versioned,
};
use crate::buffer::export::host_start;
use crate::runtime::errors::{OrRaise, UnusableBufferError};
use crate::runtime::fork::ProcessLocal;
use crate::runtime::waiting::copying;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::any::Any;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

/// The keywords of `__dlpack__`.
pub struct Options<'py> {
    pub stream: Option<Bound<'py, PyAny>>,
    pub max_version: Option<(u32, u32)>,
    pub dl_device: Option<(i32, i32)>,
    pub copy: Option<bool>,
}

/// What a tensor points into, until its deleter is called.
struct Context {
    shape: isize,
    stride: isize,
    _owner: Box<dyn Any + Send>,
}

/// A tensor with its context and deleter, in one of DLPack's two layouts.
trait Managed: Sized {
    /// The name of a capsule that no consumer has taken.
    const NAME: &CStr;

    fn new(tensor: Tensor, context: *mut c_void, flags: u64) -> Self;
    fn context(&self) -> *mut c_void;
}

impl Managed for Legacy {
    const NAME: &CStr = LEGACY_NAME;

    fn new(tensor: Tensor, context: *mut c_void, _flags: u64) -> Self {
        Self { tensor, context, deleter: Some(delete) }
    }

    fn context(&self) -> *mut c_void {
        self.context
    }
}

impl Managed for Versioned {
    const NAME: &CStr = VERSIONED_NAME;

    fn new(tensor: Tensor, context: *mut c_void, flags: u64) -> Self {
        Self { major: 1, minor: 0, context, deleter: Some(delete), flags, tensor }
    }

    fn context(&self) -> *mut c_void {
        self.context
    }
}

/// The result of `__dlpack_device__`.
pub fn device(region: &tidewire::Region) -> PyResult<(i32, i32)> {
    host_start(region).map(|_| (CPU, 0))
}

/// The result of `__dlpack__`. Unless it is a copy, the tensor keeps `object` and the region's memory.
pub fn capsule<'py>(
    object: &Bound<'py, PyAny>,
    region: Arc<tidewire::Region>,
    Options { stream, max_version, dl_device, copy }: Options<'py>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let (py, start, length) = (object.py(), host_start(&region)?.as_ptr(), region.length());
    let refuse = |why: &'static str| Err(UnusableBufferError::new_err(why));
    if stream.is_some() {
        return refuse("the memory is the host's, so the stream must be None");
    } else if dl_device.is_some_and(|device| device != (CPU, 0)) {
        return refuse("the memory is the host's, and cannot be shown on another device");
    }
    let (start, flags, owner): (_, _, Box<dyn Any + Send>) = if copy == Some(true) {
        let mut bytes = copying(py, length, || region.to_vec()).or_raise()?;
        (bytes.as_mut_ptr(), COPIED, Box::new(bytes))
    } else {
        let flags = if region.is_read_only() { READ_ONLY } else { 0 };
        let memory = ProcessLocal::new(region.keep_memory());
        (start, flags, Box::new((memory, object.clone().unbind())))
    };
    // No memory on the host is longer than `isize::MAX`.
    let context = Context { shape: length as isize, stride: 1, _owner: owner };
    match max_version {
        Some((1.., _)) => wrap::<Versioned>(py, start, context, flags),
        _ if flags == READ_ONLY => refuse(
            "the region is read-only, which DLPack cannot say before version 1: pass \
             max_version=(1, 0) or copy=True",
        ),
        _ => wrap::<Legacy>(py, start, context, flags),
    }
}

fn wrap<M: Managed>(
    py: Python<'_>,
    data: *mut u8,
    context: Context,
    flags: u64,
) -> PyResult<Bound<'_, PyCapsule>> {
    let context = Box::into_raw(Box::new(context));
    // SAFETY: the context has just been allocated.
    let (shape, strides) = unsafe { (&raw const (*context).shape, &raw const (*context).stride) };
    let tensor = Tensor {
        data,
        device_type: CPU,
        device_id: 0,
        rank: 1,
        type_code: UNSIGNED,
        bits: 8,
        lanes: 1,
        shape,
        strides,
        byte_offset: 0,
    };
    let managed = NonNull::from(Box::leak(Box::new(M::new(tensor, context.cast(), flags))));
    // SAFETY: the name says what the pointer is. Either the capsule has it, or it is deleted here.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(py, managed.cast(), M::NAME, Some(destroy::<M>))
            .inspect_err(|_| delete(managed.as_ptr()))
    }
}

/// The tensor's deleter. A consumer may call it on any thread, and also after the interpreter has ended.
///
/// # Safety
///
/// [`wrap`] must have made the tensor, which is deleted once.
unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    Python::try_attach(|_| {
        // SAFETY: the caller's promise, and `wrap` has boxed both.
        drop(unsafe { Box::<Context>::from_raw(Box::from_raw(managed).context().cast()) });
    });
}

/// A consumer renames the capsule when it takes the tensor, and then calls the deleter itself.
///
/// # Safety
///
/// Only Python calls it, for a capsule from [`wrap`].
unsafe extern "C" fn destroy<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: under its first name the capsule still owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

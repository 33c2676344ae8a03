//! The memory of a Python object, through the buffer protocol, DLPack or the CUDA array interface.

use super::layout::{Item, View, axes};
use crate::runtime::errors::UnusableBufferError;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

impl View {
    /// `None` if the object speaks none of the protocols.
    pub fn try_of(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        // SAFETY: the object is alive, and the GIL is held.
        let is_buffer = unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0;
        match is_buffer.then(|| Self::of_buffer(object)) {
            Some(Ok(view)) => Ok(Some(view)),
            // Some classes have both, and only DLPack for their arrays on a GPU.
            Some(Err(error)) if object.hasattr("__dlpack__")? => {
                crate::buffer::dlpack::view(object).map(Some).map_err(|_| error)
            }
            Some(Err(error)) => Err(error),
            None if object.hasattr("__dlpack__")? => crate::buffer::dlpack::view(object).map(Some),
            None => crate::buffer::cuda_array::view(object),
        }
    }

    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::try_of(object)?.ok_or_else(|| {
            let class = object.get_type();
            PyTypeError::new_err(format!(
                "{class} has neither the buffer protocol nor DLPack, and is no CUDA array"
            ))
        })
    }

    fn of_buffer(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let export = Export::new(object, ffi::PyBUF_RECORDS_RO).or_else(|error| {
            // NumPy has no format for some types, such as bfloat16 and dates.
            let has_objects = object.getattr("dtype").and_then(|it| it.getattr("hasobject"));
            match has_objects.and_then(|it| it.is_truthy()) {
                Ok(false) => Export::new(object, ffi::PyBUF_STRIDES),
                _ => Err(error),
            }
        })?;
        let buffer = &*export.0;
        let format = format(buffer);
        if holds_objects(format) {
            return Err(UnusableBufferError::new_err("the buffer holds Python objects, not data"));
        }
        let item_bytes = buffer.itemsize as usize;
        // SAFETY: with strides asked for, there is a shape, and both have `ndim` entries.
        let axes = unsafe { axes(buffer.ndim, buffer.shape, buffer.strides, 1, item_bytes) };
        Ok(Self {
            start: buffer.buf.cast(),
            axes,
            item: item(format),
            item_bytes,
            is_read_only: buffer.readonly != 0,
            device: None,
            _export: Box::new(export),
        })
    }
}

/// Lends the bytes of a C-contiguous object on the host, to be copied out.
#[inline]
pub fn reading<T>(
    object: &Bound<'_, PyAny>,
    act: impl FnOnce(&[u8]) -> PyResult<T>,
) -> PyResult<T> {
    // SAFETY: they last for the call. As with a file's `write`, the caller leaves them alone meanwhile.
    lend(object, false, |bytes| act(unsafe { bytes.as_ref() }))
}

/// A copy of the bytes of a C-contiguous object, for a call that lets other threads run while it needs them.
pub fn copied(object: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    reading(object, |bytes| Ok(bytes.to_vec()))
}

/// Lends the bytes of a C-contiguous object on the host, to be filled.
#[inline]
pub fn writing<T>(
    object: &Bound<'_, PyAny>,
    act: impl FnOnce(&mut [u8]) -> PyResult<T>,
) -> PyResult<T> {
    // SAFETY: as in `reading`, as with `readinto`, and they can be written.
    lend(object, true, |mut bytes| act(unsafe { bytes.as_mut() }))
}

/// Lends an object's bytes. A plain array is lent without a [`View`], which would allocate.
#[inline]
fn lend<T>(
    object: &Bound<'_, PyAny>,
    is_written: bool,
    act: impl FnOnce(NonNull<[u8]>) -> PyResult<T>,
) -> PyResult<T> {
    let mut buffer = ffi::Py_buffer::new();
    let flags = if is_written { ffi::PyBUF_RECORDS } else { ffi::PyBUF_RECORDS_RO };
    // SAFETY: both pointers are valid, and the GIL is held.
    if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut buffer, flags) } != 0 {
        drop(PyErr::take(object.py()));
        return lend_view(object, is_written, act);
    }
    // SAFETY: the buffer was filled.
    let is_in_order = unsafe { ffi::PyBuffer_IsContiguous(&raw const buffer, b'C' as c_char) } != 0;
    let is_plain = is_in_order && !holds_objects(format(&buffer));
    let result = match NonNull::new(buffer.buf.cast()).filter(|_| is_plain) {
        Some(start) => act(NonNull::slice_from_raw_parts(start, buffer.len as usize)),
        None => lend_view(object, is_written, act),
    };
    // SAFETY: the buffer was filled, has not moved, and is released once.
    unsafe { ffi::PyBuffer_Release(&raw mut buffer) };
    result
}

#[cold]
fn lend_view<T>(
    object: &Bound<'_, PyAny>,
    is_written: bool,
    act: impl FnOnce(NonNull<[u8]>) -> PyResult<T>,
) -> PyResult<T> {
    let view = View::of(object)?;
    if view.device.is_some() {
        return Err(UnusableBufferError::new_err("the buffer is on a GPU: use one on the host"));
    } else if is_written && view.is_read_only {
        return Err(UnusableBufferError::new_err(
            "the buffer is read-only, so it cannot be filled",
        ));
    }
    act(view.contiguous()?)
}

fn format(buffer: &ffi::Py_buffer) -> &[u8] {
    // SAFETY: a format is a C string that lasts as long as the export.
    let format = NonNull::new(buffer.format).map(|it| unsafe { CStr::from_ptr(it.as_ptr()) });
    format.map_or(&[], CStr::to_bytes)
}

/// Whether a buffer's format has Python objects. The names of fields, which stand between colons, are skipped.
fn holds_objects(format: &[u8]) -> bool {
    format.split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O'))
}

fn item(format: &[u8]) -> Item {
    const OWN_ORDER: u8 = if cfg!(target_endian = "little") { b'<' } else { b'>' };
    match format {
        [code] | [b'@' | b'=' | OWN_ORDER, code] if b"bhilqn".contains(code) => Item::Signed,
        [code] | [b'@' | b'=' | OWN_ORDER, code] if b"BHILQN".contains(code) => Item::Unsigned,
        _ => Item::Other,
    }
}

/// While it lasts, the object neither moves nor frees its memory. It may point into itself.
struct Export(Box<ffi::Py_buffer>);

// SAFETY: it is not changed after it is made, and is released with the GIL.
unsafe impl Send for Export {}
// SAFETY: it is never changed after it is made.
unsafe impl Sync for Export {}

impl Export {
    fn new(object: &Bound<'_, PyAny>, flags: i32) -> PyResult<Self> {
        let mut buffer = Box::new(ffi::Py_buffer::new());
        // SAFETY: both pointers are valid, and the GIL is held.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut *buffer, flags) } {
            0 => Ok(Self(buffer)),
            _ => Err(PyErr::fetch(object.py())),
        }
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        // SAFETY: the buffer was filled, and is released once.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&raw mut *self.0) });
    }
}

//! Shows a region's memory through the buffer protocol.

use crate::runtime::errors::UnusableBufferError;
use crate::runtime::fork::ProcessLocal;
use pyo3::ffi;
use pyo3::prelude::*;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

/// The memory that a Python object has shown, which lasts as long as that object.
///
/// That a buffer was released does not mean that its memory is unused: `torch.frombuffer` releases
/// it at once, and keeps only the object and the address.
#[derive(Default)]
pub struct ExportedMemory(OnceLock<ProcessLocal<Box<dyn Send + Sync>>>);

impl ExportedMemory {
    /// The body of `__getbuffer__`.
    ///
    /// # Safety
    ///
    /// `view` must be one that Python has given to be filled. `self` must be a field of `object`,
    /// and be given the same region each time.
    pub unsafe fn fill(
        &self,
        object: &Bound<'_, PyAny>,
        region: PyResult<Arc<tidewire::Region>>,
        view: *mut ffi::Py_buffer,
        flags: i32,
    ) -> PyResult<()> {
        // SAFETY: the caller's promise. The view must have no object after an error.
        unsafe { (*view).obj = std::ptr::null_mut() };
        let region = region?;
        let start = host_start(&region)?.as_ptr().cast();
        let (length, is_read_only) = (region.length() as isize, region.is_read_only().into());
        // SAFETY: the view keeps the object, which from here on keeps the memory.
        if unsafe {
            ffi::PyBuffer_FillInfo(view, object.as_ptr(), start, length, is_read_only, flags)
        } != 0
        {
            return Err(PyErr::fetch(object.py()));
        }
        self.0.get_or_init(|| ProcessLocal::new(region.keep_memory()));
        Ok(())
    }
}

/// A region's first byte, if the CPU can address it.
pub fn host_start(region: &tidewire::Region) -> PyResult<NonNull<u8>> {
    let refusal = || UnusableBufferError::new_err("the region is on a device, or behind hooks");
    region.as_ptr().ok_or_else(refusal)
}

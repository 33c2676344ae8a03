//! Windows.

use crate::buffer::dlpack;
use crate::buffer::export::ExportedMemory;
use crate::buffer::layout::View;
use crate::buffer::view::{reading, writing};
use crate::rma::collective::Collective;
use crate::rma::group::Group;
use crate::runtime::deferred::ObjectGuard;
use crate::runtime::errors::{OrRaise, UnusableBufferError};
use crate::runtime::number::{self, fit};
use crate::runtime::waiting::{copying, duration};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::sync::Arc;
use tidewire::LockMode;

/// Memory on each rank of a group, which the others lock, read and write while its owner computes.
///
/// Making one is collective, and gives this rank `length` bytes of zeros. `numpy.frombuffer(window)`
/// or `from_dlpack` shows them. Offsets are in bytes, and buffers are C-contiguous.
///
/// Every call has ended when it returns, but a put is in the target's memory only after `flush` or
/// `unlock`. Work needs no lock. The end of a `with` block closes it, after an exception at once.
#[pyclass(frozen, module = "tidewire")]
pub struct Window {
    window: Collective<tidewire::Window>,
    exported: ExportedMemory,
}

impl Window {
    fn memory(&self, py: Python<'_>) -> PyResult<Arc<tidewire::Region>> {
        self.window.with(py, |window| Ok(Arc::clone(window.memory())))
    }

    /// A buffer can be a view of this rank's own bytes, but not of those that the call itself reaches.
    #[inline]
    fn keep_apart(
        &self,
        window: &tidewire::Window,
        buffer: &[u8],
        target: usize,
        offset: u64,
    ) -> PyResult<()> {
        let reached = window.memory().address().and_then(|start| start.checked_add(offset));
        let distance = reached.map(|start| start.abs_diff(buffer.as_ptr().addr() as u64));
        if target == self.window.rank()? && distance.is_some_and(|it| it < buffer.len() as u64) {
            return Err(UnusableBufferError::new_err(
                "the buffer overlaps the bytes of the window that it is copied to or from: use a copy of it",
            ));
        }
        Ok(())
    }
}

#[pymethods]
impl Window {
    #[new]
    #[pyo3(signature = (group, length, timeout=None))]
    fn new(
        group: &Group,
        #[pyo3(from_py_with = fit)] length: usize,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let window = tidewire::Window::new(group.get()?, length, duration(timeout)?);
        let window = Collective::new(group.get()?, window.or_raise()?);
        Ok(Self { window, exported: ExportedMemory::default() })
    }

    /// Collective: make a window of a writable, C-contiguous buffer on the host, and keep that alive.
    #[staticmethod]
    #[pyo3(signature = (group, buffer, timeout=None))]
    fn over(group: &Group, buffer: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<Self> {
        let (group, view, timeout) = (group.get()?, View::of(buffer)?, duration(timeout)?);
        if view.is_read_only || view.device.is_some() {
            return Err(UnusableBufferError::new_err("a window needs writable memory on the host"));
        }
        let memory = view.contiguous()?;
        // SAFETY: the view keeps the memory in place, and it can be written.
        let window =
            unsafe { tidewire::Window::over(group, memory, ObjectGuard::new(view), timeout) };
        Ok(Self {
            window: Collective::new(group, window.or_raise()?),
            exported: ExportedMemory::default(),
        })
    }

    /// Return how many bytes a rank has.
    fn length(&self, py: Python<'_>, #[pyo3(from_py_with = fit)] target: usize) -> PyResult<u64> {
        self.window.with(py, |window| window.length(target).or_raise())
    }

    /// Take a rank's lock. With a timeout of 0 it tries once, and after an error it holds nothing.
    #[pyo3(signature = (target, exclusive=false, timeout=None))]
    fn lock(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] target: usize,
        exclusive: bool,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let mode = if exclusive { LockMode::Exclusive } else { LockMode::Shared };
        self.window.with(py, |window| window.lock(target, mode, duration(timeout)?).or_raise())
    }

    /// Flush, and let a rank's lock go.
    fn unlock(&self, py: Python<'_>, #[pyo3(from_py_with = fit)] target: usize) -> PyResult<()> {
        self.window.with(py, |window| window.unlock(target).or_raise())
    }

    /// Take a rank's lock from the lost rank that a DeadHolderError names.
    fn evict(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] target: usize,
        #[pyo3(from_py_with = fit)] holder: usize,
    ) -> PyResult<()> {
        self.window.with(py, |window| window.evict(target, holder).or_raise())
    }

    /// Fill a buffer from a rank's bytes.
    #[pyo3(signature = (buffer, target, offset=0))]
    fn get(
        &self,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = fit)] target: usize,
        #[pyo3(from_py_with = fit)] offset: u64,
    ) -> PyResult<()> {
        let py = buffer.py();
        writing(buffer, |into| {
            let bytes = into.len() as u64;
            self.window.with(py, |it| {
                self.keep_apart(it, into, target, offset)?;
                copying(py, bytes, || it.get(target, offset, into)).or_raise()
            })
        })
    }

    /// Copy a buffer to a rank.
    #[pyo3(signature = (buffer, target, offset=0))]
    fn put(
        &self,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = fit)] target: usize,
        #[pyo3(from_py_with = fit)] offset: u64,
    ) -> PyResult<()> {
        let py = buffer.py();
        reading(buffer, |from| {
            let bytes = from.len() as u64;
            self.window.with(py, |it| {
                self.keep_apart(it, from, target, offset)?;
                copying(py, bytes, || it.put(target, offset, from)).or_raise()
            })
        })
    }

    /// Add to an aligned 64-bit word of a rank, modulo 2**64, and return its old value.
    ///
    /// The addend is from -2**63 to 2**64 - 1.
    fn fetch_add(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] target: usize,
        #[pyo3(from_py_with = fit)] offset: u64,
        #[pyo3(from_py_with = number::addend)] addend: u64,
    ) -> PyResult<u64> {
        self.window.with(py, |window| window.fetch_add(target, offset, addend).or_raise())
    }

    /// Replace an aligned 64-bit word of a rank if it is as expected, and return its old value.
    fn compare_swap(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] target: usize,
        #[pyo3(from_py_with = fit)] offset: u64,
        #[pyo3(from_py_with = fit)] expected: u64,
        #[pyo3(from_py_with = fit)] desired: u64,
    ) -> PyResult<u64> {
        self.window
            .with(py, |window| window.compare_swap(target, offset, expected, desired).or_raise())
    }

    /// Return when this rank's puts to a rank are in its memory.
    fn flush(&self, py: Python<'_>, #[pyo3(from_py_with = fit)] target: usize) -> PyResult<()> {
        self.window.with(py, |window| window.flush(target).or_raise())
    }

    /// Collective: unlock what it holds, wait for all ranks, and withdraw it. Views stay valid.
    #[pyo3(signature = (timeout=None))]
    fn close(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        self.window.close(py, timeout, |window| window.finish().or_raise())
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        kind: Option<Py<PyAny>>,
        _error: Py<PyAny>,
        _traceback: Py<PyAny>,
    ) -> PyResult<()> {
        if kind.is_none() { self.close(py, None) } else { self.window.take(py).map(drop) }
    }

    /// Return a DLPack capsule that shows its bytes as one dimension of `uint8`.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        this: &Bound<'py, Self>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let options = dlpack::Options { stream, max_version, dl_device, copy };
        dlpack::capsule(this.as_any(), this.get().memory(this.py())?, options)
    }

    /// Return DLPack's name for the CPU.
    fn __dlpack_device__(&self, py: Python<'_>) -> PyResult<(i32, i32)> {
        dlpack::device(&*self.memory(py)?)
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        #[pyo3(from_py_with = fit)] flags: i32,
    ) -> PyResult<()> {
        // SAFETY: Python gives a view to fill, and the object never gets another region.
        unsafe {
            this.get().exported.fill(this.as_any(), this.get().memory(this.py()), view, flags)
        }
    }
}

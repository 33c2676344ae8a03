//! Local regions.

use crate::buffer::dlpack;
use crate::buffer::export::ExportedMemory;
use crate::buffer::layout::View;
use crate::buffer::streams::{self, OnGpu};
use crate::engine::EngineState;
use crate::engine::descriptor::Descriptor;
use crate::engine::registering::BufferAddress;
use crate::runtime::deferred::{lock, release_owners};
use crate::runtime::errors::{OrRaise, StaleError, UnusableBufferError, exception, unless_gone};
use crate::runtime::fork::ProcessLocal;
use crate::runtime::number::fit;
use crate::runtime::waiting::copying;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule};
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};
use tidewire::{Error, Local, Object, Refusal};

/// Memory that an engine knows. Make one with `Engine.allocate` or `Engine.register`.
///
/// It has the buffer protocol and DLPack, so `memoryview` and the `frombuffer` and `from_dlpack` of
/// NumPy and PyTorch show it without a copy. Peers and transfers may change it at any time.
///
/// It lasts until it is closed, or until it, its views and its names are all gone. Its memory
/// outlives its views and the work that uses it. The end of a `with` block closes it.
#[pyclass(frozen, module = "tidewire")]
pub struct Region {
    held: ProcessLocal<Held>,
    all: Local,
    exported: ExportedMemory,
}

struct Held {
    region: Mutex<Option<Arc<tidewire::Region>>>,
    engine_state: Arc<EngineState>,
    /// What tells the region's stream, if it is on a GPU. It is taken out when the region is closed.
    on_gpu: Option<Mutex<Option<Arc<OnGpu>>>>,
}

impl Drop for Held {
    fn drop(&mut self) {
        let region = lock(&self.region).take();
        Python::try_attach(|py| region.map(|region| free(py, region)));
    }
}

/// Drops a region, without the GIL if it is large, since unpinning and unmapping take as long as a copy.
fn free(py: Python<'_>, region: Arc<tidewire::Region>) {
    copying(py, cost_bytes(&region, region.length()), || drop(region));
}

/// How many bytes a call on a region counts as when deciding to release the GIL. Any call may wait for a GPU.
fn cost_bytes(region: &tidewire::Region, bytes: u64) -> u64 {
    if region.gpu().is_some() { u64::MAX } else { bytes }
}

/// A range of a region, which without a length is the rest of it.
#[inline]
pub fn part(all: Local, offset: u64, length: Option<u64>) -> Local {
    Local { offset, length: length.unwrap_or(all.length.saturating_sub(offset)), ..all }
}

impl Region {
    /// Wraps a region. `tensor` is the object that it was made from, if any.
    pub fn new(
        engine_state: &Arc<EngineState>,
        region: tidewire::Region,
        tensor: Option<&Bound<'_, PyAny>>,
    ) -> Self {
        let all = region.all();
        let on_gpu = region.gpu().map(|gpu| {
            let on_gpu = Arc::new(OnGpu { gpu, tensor: tensor.map(|it| it.clone().unbind()) });
            lock(&engine_state.on_gpus).insert(all.region.slot(), Arc::downgrade(&on_gpu));
            Mutex::new(Some(on_gpu))
        });
        let held = Held {
            region: Mutex::new(Some(Arc::new(region))),
            engine_state: Arc::clone(engine_state),
            on_gpu,
        };
        Self { held: ProcessLocal::new(held), all, exported: ExportedMemory::default() }
    }

    pub fn open(&self) -> PyResult<Arc<tidewire::Region>> {
        let region = lock(&self.held.get()?.region).clone();
        region.ok_or_else(|| StaleError::new_err("the region is closed"))
    }

    /// All of it, for a transfer.
    pub fn all(&self) -> PyResult<Local> {
        self.open().map(|_| self.all)
    }

    /// What tells its stream, if it is on a GPU.
    #[inline]
    pub fn on_gpu(&self) -> Option<Arc<OnGpu>> {
        lock(self.held.here()?.on_gpu.as_ref()?).clone()
    }

    /// Gives up this handle's share of the region, and releases its owner if that was the last.
    pub fn release_handle(&self, py: Python<'_>) {
        let Some(Held { region, engine_state, on_gpu }) = self.held.here() else { return };
        let Some(region) = lock(region).take() else { return };
        drop(on_gpu.as_ref().and_then(|it| lock(it).take()));
        lock(&engine_state.names)
            .remove_all(&region)
            .iter()
            .for_each(|name| _ = engine_state.engine.unpublish(name));
        free(py, region);
        release_owners(py);
    }
}

#[pymethods]
impl Region {
    /// Its length in bytes.
    #[getter]
    fn length(&self) -> u64 {
        self.all.length
    }

    /// What a peer needs to reach it.
    #[getter]
    fn descriptor(&self) -> PyResult<Descriptor> {
        Ok(Descriptor(self.open()?.descriptor().clone()))
    }

    /// The address of its first byte, on the host or on its device. A dma-buf may have none.
    #[getter]
    fn address(&self) -> PyResult<Option<u64>> {
        Ok(self.open()?.address())
    }

    /// Whether a NIC reaches it directly.
    #[getter]
    fn is_pinned(&self) -> PyResult<bool> {
        Ok(self.open()?.is_pinned())
    }

    /// The ordinal of its CUDA GPU, or None.
    #[getter]
    fn gpu(&self) -> PyResult<Option<u32>> {
        Ok(self.open()?.gpu())
    }

    /// Return a copy of some bytes, or of all from the offset on.
    #[pyo3(signature = (offset=0, length=None))]
    fn read<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = fit)] offset: u64,
        #[pyo3(from_py_with = fit)] length: Option<u64>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let (region, region_bytes) = (self.open()?, self.all.length);
        let length = part(self.all, offset, length).length;
        if length > region_bytes {
            let object = Object::Region;
            return Err(exception(Refusal::OutOfBounds { object, offset, length, region_bytes }));
        }
        // SAFETY: without a source, this makes an object whose bytes are its caller's to fill.
        let (bytes, room) = unsafe {
            let object = ffi::PyBytes_FromStringAndSize(std::ptr::null(), length as isize);
            let bytes = Bound::from_owned_ptr_or_err(py, object)?.cast_into_unchecked();
            let start = ffi::PyBytes_AsString(object).cast::<MaybeUninit<u8>>();
            (bytes, std::slice::from_raw_parts_mut(start, length as usize))
        };
        let fill = || {
            room.fill(MaybeUninit::new(0));
            // SAFETY: every byte has just been written.
            region.read(offset, unsafe { &mut *(std::ptr::from_mut(room) as *mut [u8]) })
        };
        streams::follow(py, None, self.on_gpu().as_slice())?;
        copying(py, cost_bytes(&region, length), fill).or_raise().map(|()| bytes)
    }

    /// Copy the bytes of a C-contiguous buffer in.
    fn write(
        &self,
        #[pyo3(from_py_with = fit)] offset: u64,
        data: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let (region, view) = (self.open()?, View::of(data)?);
        if view.device.is_some() {
            return Err(UnusableBufferError::new_err("the data is on a GPU: copy it to the host"));
        }
        let (memory, is_constant) =
            (BufferAddress(view.contiguous()?), data.is_exact_instance_of::<PyBytes>());
        let bytes = cost_bytes(&region, memory.0.len() as u64);
        streams::follow(data.py(), None, self.on_gpu().as_slice())?;
        let write = move || {
            let (BufferAddress(memory), mut copy) = ({ memory }, Vec::<u8>::new());
            // SAFETY: the view keeps the host memory. Only `bytes` cannot change while it is borrowed,
            // and anything else may even be this region, so that is copied first.
            let bytes = unsafe {
                if is_constant {
                    memory.as_ref()
                } else {
                    copy.reserve_exact(memory.len());
                    memory
                        .cast::<u8>()
                        .as_ptr()
                        .copy_to_nonoverlapping(copy.as_mut_ptr(), memory.len());
                    copy.set_len(memory.len());
                    &copy
                }
            };
            region.write(offset, bytes)
        };
        copying(data.py(), bytes, write).or_raise()
    }

    /// Withdraw it from peers and release its buffer: now, or else once its work has ended.
    ///
    /// Views stay valid. Once it has been used as a buffer, this object keeps the memory too.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let (Some(held), Ok(region)) = (self.held.here(), self.open()) else { return Ok(()) };
        match py.detach(move || unless_gone(held.engine_state.engine.deregister(&region))) {
            Ok(()) | Err(Error::Refused(Refusal::Busy(_))) => self.release_handle(py),
            Err(error) => return Err(exception(error)),
        }
        Ok(())
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: Py<PyAny>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(&self) -> String {
        let state = if self.open().is_ok() { "" } else { ", closed" };
        format!("<tidewire.Region of {} bytes{state}>", self.all.length)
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
        dlpack::capsule(this.as_any(), this.get().open()?, options)
    }

    /// Return DLPack's name for the CPU.
    fn __dlpack_device__(&self) -> PyResult<(i32, i32)> {
        dlpack::device(&*self.open()?)
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        #[pyo3(from_py_with = fit)] flags: i32,
    ) -> PyResult<()> {
        // SAFETY: Python gives a view to fill, and the object never gets another region.
        unsafe { this.get().exported.fill(this.as_any(), this.get().open(), view, flags) }
    }
}

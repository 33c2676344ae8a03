//! Putting a transfer behind the work that is queued on a CUDA stream.

use crate::buffer::dlpack::pytorch;
use crate::runtime::errors::{InvalidError, OrRaise};
use crate::runtime::waiting::block;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyInt};
use std::sync::Arc;
use tidewire::cuda::StreamMark;

/// The number of the legacy default stream, to CUDA, DLPack and the array interface alike.
const LEGACY: usize = 1;
/// DLPack's number for no stream.
const NO_STREAM: i128 = -1;

/// A region on a GPU, and the tensor that knows on which stream it is being worked on.
pub struct OnGpu {
    pub gpu: u32,
    pub tensor: Option<Py<PyAny>>,
}

impl OnGpu {
    /// The stream that works on the tensor. It is asked for each time, since a framework's current stream changes.
    fn stream(&self, py: Python<'_>) -> PyResult<Option<usize>> {
        let Some(tensor) = self.tensor.as_ref().map(|it| it.bind(py)) else {
            return Ok(Some(LEGACY));
        };
        if let Some(stream) = pytorch::current_stream(tensor)? {
            return handle(&stream);
        }
        if let Some(interface) = tensor.getattr_opt("__cuda_array_interface__")?
            && interface.contains("stream")?
        {
            let stream = interface.get_item("stream")?;
            return if stream.is_none() { Ok(None) } else { handle(&stream) };
        }
        if tensor.hasattr("__dlpack__")? {
            // An exporter has the stream that it is given wait for its own.
            match tensor.call_method(
                "__dlpack__",
                (),
                Some(&[("stream", LEGACY)].into_py_dict(py)?),
            ) {
                Err(error) if !error.is_instance_of::<PyTypeError>(py) => return Err(error),
                _ => {}
            }
        }
        Ok(Some(LEGACY))
    }
}

/// Blocks until the work has ended that is now queued on the `named` stream, or else on those of the regions.
#[inline]
pub fn follow(
    py: Python<'_>,
    named: Option<&Bound<'_, PyAny>>,
    regions: &[Arc<OnGpu>],
) -> PyResult<()> {
    if named.is_none() && regions.is_empty() { Ok(()) } else { wait(py, named, regions) }
}

#[cold]
fn wait(py: Python<'_>, named: Option<&Bound<'_, PyAny>>, regions: &[Arc<OnGpu>]) -> PyResult<()> {
    let its_gpu = named.map_or(Ok(None), gpu_of)?;
    let (named, mut streams) = (named.map(handle).transpose()?, Vec::new());
    if regions.is_empty() {
        streams.extend(named.flatten().map(|stream| (its_gpu, stream)));
    }
    let mut regions = Vec::from_iter(regions);
    regions.sort_unstable_by_key(|region| Arc::as_ptr(region));
    regions.dedup_by_key(|region| Arc::as_ptr(region));
    for region in regions {
        let stream = named.map_or_else(|| region.stream(py), Ok)?;
        streams.extend(stream.map(|stream| (its_gpu.or(Some(region.gpu)), stream)));
    }
    streams.sort_unstable();
    streams.dedup();
    // SAFETY: a framework's stream is live, and a number is the caller's promise, as with `ctypes`.
    let mark = |&(gpu, stream): &(Option<u32>, usize)| unsafe { StreamMark::new(gpu, stream) };
    let marks = py.detach(|| streams.iter().map(mark).collect::<tidewire::Result<Vec<_>>>());
    marks.or_raise()?.iter().try_for_each(|mark| block(py, None, |turn| mark.wait(turn)))
}

/// The ordinal of a framework's stream. CuPy's default streams have -1, since they follow the current GPU.
fn gpu_of(stream: &Bound<'_, PyAny>) -> PyResult<Option<u32>> {
    let ordinal = stream.getattr_opt("device_index")?.or(stream.getattr_opt("device_id")?);
    Ok(ordinal.and_then(|ordinal| ordinal.extract().ok()))
}

/// The handle of a stream as a caller or a framework gives it.
fn handle(stream: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    let number = if stream.is_exact_instance_of::<PyInt>() {
        stream.clone()
    } else if let Some(protocol) = stream.getattr_opt("__cuda_stream__")? {
        protocol.call0()?.get_item(1)?
    } else {
        let number = stream.getattr_opt("cuda_stream")?.or(stream.getattr_opt("ptr")?);
        number.ok_or_else(|| {
            let class = stream.get_type();
            PyTypeError::new_err(format!(
                "a stream is one of PyTorch or CuPy, or its handle, and not {class}"
            ))
        })?
    };
    match number.extract::<i128>()? {
        NO_STREAM => Ok(None),
        number => usize::try_from(number).map(Some).map_err(|_| {
            InvalidError::new_err(format!("{number} is neither the handle of a stream nor -1"))
        }),
    }
}

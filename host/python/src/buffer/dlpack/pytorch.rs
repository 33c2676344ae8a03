//! What a PyTorch tensor has beside its memory, and DLPack cannot say.

use crate::runtime::errors::UnusableBufferError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The same memory without autograd, which keeps a parameter from being exported. Anything but a
/// PyTorch tensor is returned as it is.
pub fn detach<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if !is_tensor(object)? {
        return Ok(object.clone());
    }
    for (test, kind, remedy) in
        [("is_conj", "conjugated", "resolve_conj"), ("is_neg", "negated", "resolve_neg")]
    {
        if object.call_method0(test)?.is_truthy()? {
            return Err(UnusableBufferError::new_err(format!(
                "the tensor is a {kind} view, so its memory does not hold its values: use \
                 tensor.{remedy}()"
            )));
        }
    }
    object.call_method0("detach")
}

/// Whether it is a PyTorch tensor whose storage is empty. Sharded training frees the storage of
/// parameters, which keep their shapes and offsets.
pub fn is_freed(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(is_tensor(object)?
        && !object.call_method0("untyped_storage")?.call_method0("nbytes")?.is_truthy()?)
}

/// Runs `act` with a CUDA tensor's GPU as PyTorch's current one, since it exports no tensor of another.
pub fn on_its_device<T>(
    object: &Bound<'_, PyAny>,
    act: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    let Some(guard) = call_cuda(object, "device")? else { return act() };
    guard.call_method0("__enter__")?;
    let (result, none) = (act(), || object.py().None());
    guard.call_method1("__exit__", (none(), none(), none())).and(result)
}

/// PyTorch's current stream on the GPU of a CUDA tensor.
pub fn current_stream<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    call_cuda(object, "current_stream")
}

/// Calls a function of `torch.cuda` with the device of a CUDA tensor. For anything else it is `None`.
fn call_cuda<'py>(object: &Bound<'py, PyAny>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    if !is_tensor(object)? || !object.getattr("is_cuda")?.is_truthy()? {
        return Ok(None);
    }
    let cuda = object.py().import("torch")?.getattr("cuda")?;
    cuda.call_method1(name, (object.getattr("device")?,)).map(Some)
}

/// Whether the object is a PyTorch tensor. It never imports PyTorch.
fn is_tensor(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let modules = object.py().import("sys")?.getattr("modules")?.cast_into::<PyDict>()?;
    let class = modules.get_item("torch")?.and_then(|torch| torch.getattr("Tensor").ok());
    class.map_or(Ok(false), |class| object.is_instance(&class))
}

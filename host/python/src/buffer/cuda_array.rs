//! Reads an object's `__cuda_array_interface__`.

use crate::buffer::layout::{Item, View, axes};
use crate::runtime::errors::UnusableBufferError;
use pyo3::prelude::*;
use tidewire::DeviceKind;

/// Returns `None` if the object lacks the interface. The view keeps the object, which is all that keeps the memory.
pub fn view(object: &Bound<'_, PyAny>) -> PyResult<Option<View>> {
    let Some(interface) = object.getattr_opt("__cuda_array_interface__")? else { return Ok(None) };
    let refuse = |why: &str| UnusableBufferError::new_err(format!("the CUDA array {why}"));
    let entry = |name| interface.call_method1("get", (name,));
    let read = || {
        let (shape, strides): (Vec<isize>, Option<Vec<isize>>) =
            (entry("shape")?.extract()?, entry("strides")?.extract()?);
        let (data, kind): ((usize, bool), String) =
            (entry("data")?.extract()?, entry("typestr")?.extract()?);
        PyResult::Ok((shape, strides, data, kind))
    };
    let (shape, strides, (address, is_read_only), kind) =
        read().map_err(|error| refuse(&format!("has a malformed interface: {error}")))?;
    if !entry("mask")?.is_none() {
        return Err(refuse("has a mask, so its memory does not hold all of its values"));
    }
    // As in `<f4`, or `<M8[ns]`. Objects are no data, and the width of text counts characters.
    let width = kind.get(2..).and_then(|rest| rest.split('[').next()?.parse().ok());
    let item_bytes = width.filter(|_| !kind.contains(['O', 'U']));
    let item_bytes = item_bytes.ok_or_else(|| refuse(&format!("has items of type {kind:?}")))?;
    let has_all_strides = strides.as_ref().is_none_or(|it| it.len() == shape.len());
    if !has_all_strides || shape.iter().any(|&count| count < 0) {
        return Err(refuse(&format!("has the shape {shape:?} and the strides {strides:?}")));
    }
    let strides = strides.as_ref().map_or(std::ptr::null(), Vec::as_ptr);
    Ok(Some(View {
        start: std::ptr::with_exposed_provenance_mut(address),
        // SAFETY: there is a stride for each axis, or there are none.
        axes: unsafe { axes(shape.len() as i32, shape.as_ptr(), strides, 1, item_bytes) },
        item: Item::Other,
        item_bytes,
        is_read_only,
        device: Some(DeviceKind::Cuda),
        _export: Box::new(object.clone().unbind()),
    }))
}

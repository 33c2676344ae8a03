//! Reads a tensor's capsule.

use super::{
    COPIED, CPU, LEGACY_NAME, READ_ONLY, SIGNED, Tensor, UNSIGNED, VERSIONED_NAME, Versioned,
    pytorch,
};
use crate::buffer::layout::{Item, View, axes};
use crate::runtime::errors::UnusableBufferError;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use tidewire::DeviceKind;

/// The view keeps the capsule, unrenamed, so that its own destructor gives the tensor back.
pub fn view(object: &Bound<'_, PyAny>) -> PyResult<View> {
    let capsule = pytorch::on_its_device(object, || capsule_of(&pytorch::detach(object)?))?;
    let refuse = |why: String| Err(UnusableBufferError::new_err(why));

    let (tensor, flags) = if let Ok(found) = capsule.pointer_checked(Some(VERSIONED_NAME)) {
        let found = found.cast::<Versioned>().as_ptr();
        // SAFETY: every version begins with its number.
        match unsafe { (*found).major } {
            // SAFETY: this is the layout of version 1, and the capsule keeps it alive.
            1 => unsafe { (&(*found).tensor, (*found).flags) },
            major => {
                return refuse(format!("the tensor is of DLPack {major}, and only 1 is known"));
            }
        }
    } else {
        // SAFETY: a capsule of this name begins with a tensor, and keeps it alive.
        (unsafe { capsule.pointer_checked(Some(LEGACY_NAME))?.cast::<Tensor>().as_ref() }, 0)
    };

    let device = match tensor.device_type {
        // The CPU's memory, and that which CUDA and ROCm have pinned.
        CPU | 3 | 11 => None,
        // CUDA's device memory, and its managed memory.
        2 | 13 => Some(DeviceKind::Cuda),
        10 => Some(DeviceKind::Rocm),
        // oneAPI.
        14 => Some(DeviceKind::Other),
        other => return refuse(format!("DLPack device type {other} has no addresses to register")),
    };
    let bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
    if flags & COPIED != 0 {
        return refuse(
            "the tensor gave a copy of its memory, which it would not see change".into(),
        );
    } else if bits % 8 != 0 {
        return refuse(format!("the tensor's items have {bits} bits: view it as bytes"));
    }
    // SAFETY: DLPack gives `rank` of each, or no strides.
    let axes = unsafe { axes(tensor.rank, tensor.shape, tensor.strides, bits / 8, bits / 8) };
    let has_items = axes.iter().all(|axis| axis.count > 0);
    if has_items && (tensor.data.is_null() || pytorch::is_freed(object)?) {
        return refuse("the tensor has a shape, but no memory".into());
    }
    Ok(View {
        start: tensor.data.wrapping_add(tensor.byte_offset as usize),
        axes,
        item: match (tensor.type_code, tensor.lanes) {
            (SIGNED, 1) => Item::Signed,
            (UNSIGNED, 1) => Item::Unsigned,
            _ => Item::Other,
        },
        item_bytes: bits / 8,
        is_read_only: flags & READ_ONLY != 0,
        device,
        _export: Box::new(capsule.unbind()),
    })
}

fn capsule_of<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
    let py = object.py();
    let options = PyDict::new(py);
    options.set_item("max_version", (1, 0))?;
    options.set_item("copy", false)?;
    let capsule = match object.call_method("__dlpack__", (), Some(&options)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => object.call_method0("__dlpack__"),
        result => result,
    };
    match capsule {
        Err(error) if error.is_instance_of::<PyBufferError>(py) => {
            let why = format!("the tensor does not show its memory: {}", error.value(py));
            Err(UnusableBufferError::new_err(why))
        }
        capsule => Ok(capsule?.cast_into()?),
    }
}

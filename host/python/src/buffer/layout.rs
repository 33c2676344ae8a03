//! Where the items of a Python object lie, whichever protocol has told that.

use crate::runtime::errors::UnusableBufferError;
use pyo3::PyResult;
use std::ptr::NonNull;
use tidewire::DeviceKind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    /// An integer in this machine's byte order.
    Signed,
    Unsigned,
    Other,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub count: usize,
    pub stride_bytes: isize,
}

/// The memory of a Python object, which stays in place while this lasts. Drop it with the GIL.
pub struct View {
    /// The first item.
    pub start: *mut u8,
    pub axes: Vec<Axis>,
    pub item: Item,
    pub item_bytes: usize,
    pub is_read_only: bool,
    /// The kind of its device, unless it is host memory.
    pub device: Option<DeviceKind>,
    /// Keeps the memory in place.
    pub _export: Box<dyn Send + Sync>,
}

// SAFETY: `start` is only an address, which those who use it answer for.
unsafe impl Send for View {}
// SAFETY: a shared view gives only that address.
unsafe impl Sync for View {}

impl View {
    /// All of its bytes, if it is C-contiguous: only then are they its values in their logical order.
    pub fn contiguous(&self) -> PyResult<NonNull<[u8]>> {
        if self.axes.iter().any(|axis| axis.count == 0) {
            return Ok(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));
        }
        let mut axes = self.axes.iter().rev().filter(|axis| axis.count > 1);
        let length = axes.try_fold(self.item_bytes, |bytes, axis| {
            bytes.checked_mul(axis.count).filter(|_| axis.stride_bytes == bytes as isize)
        });
        let length = length.ok_or_else(|| {
            let (shape, strides): (Vec<_>, Vec<_>) =
                self.axes.iter().map(|axis| (axis.count, axis.stride_bytes)).unzip();
            UnusableBufferError::new_err(format!(
                "the buffer is not C-contiguous: its shape is {shape:?} and its strides are \
                 {strides:?} bytes. Use numpy.ascontiguousarray(array) or tensor.contiguous(), which \
                 make a copy, or the array that it is a view of"
            ))
        })?;
        let start = NonNull::new(self.start)
            .ok_or_else(|| UnusableBufferError::new_err("the buffer has no memory"))?;
        Ok(NonNull::slice_from_raw_parts(start, length))
    }
}

/// Reads a shape and its strides. Strides count `unit_bytes` each. Without any, the last axis is the densest.
///
/// # Safety
///
/// `shape`, and `strides` unless it is null, must have `rank` entries.
pub unsafe fn axes(
    rank: i32,
    shape: *const isize,
    strides: *const isize,
    unit_bytes: usize,
    item_bytes: usize,
) -> Vec<Axis> {
    let mut dense_bytes = item_bytes as isize;
    let axis = |index| {
        // SAFETY: the caller's promise.
        let (count, stride) =
            unsafe { (*shape.add(index), (!strides.is_null()).then(|| *strides.add(index))) };
        let stride_bytes = stride.map_or(dense_bytes, |it| it.saturating_mul(unit_bytes as isize));
        dense_bytes = dense_bytes.saturating_mul(count);
        Axis { count: count as usize, stride_bytes }
    };
    let mut axes: Vec<_> = (0..rank.max(0) as usize).rev().map(axis).collect();
    axes.reverse();
    axes
}

//! Arguments as they come from C.
//!
//! The pointer types have no constructor: a value is always the argument of an exported function,
//! whose caller promises that it is null or good for the use that `cuda.h` describes.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::driver::Driver;
use crate::handle::Handle;
use crate::memory::Owner;
use crate::settings::{Gpu, settings};
use crate::status::*;

/// Where a result goes.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn set(self, value: T) -> Result {
        self.make(|| Ok(value))
    }

    /// Stores what `make` returns. It is not called if the pointer is null.
    pub fn make(self, make: impl FnOnce() -> Result<T>) -> Result {
        require(!self.0.is_null(), INVALID_VALUE)?;
        let value = make()?;
        // SAFETY: the promise of the caller in C.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    pub fn set_if_wanted(self, value: T) {
        let _ = self.set(value);
    }
}

impl Out<c_void> {
    /// For a result whose type depends on another argument.
    pub fn of_type<T>(self) -> Out<T> {
        Out(self.0.cast())
    }
}

impl Out<u8> {
    /// Writes as much of a string as fits in `room` bytes, with its NUL.
    pub fn set_text(self, text: &str, room: c_int) -> Result {
        require(!self.0.is_null() && room > 0, INVALID_VALUE)?;
        let mut bytes = text.bytes().take(room as usize - 1).chain([0]).enumerate();
        bytes.try_for_each(|(index, byte)| Out(self.0.wrapping_add(index)).set(byte))
    }
}

/// A value, or an array of them, that the call reads.
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T> In<T> {
    pub fn get(&self) -> Result<T> {
        self.at(0)
    }

    /// The index must be below the count that came with the array.
    pub fn at(&self, index: usize) -> Result<T> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the promise of the caller in C.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }
}

impl In<c_char> {
    pub fn text(&self) -> Result<&str> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the promise of the caller in C.
        unsafe { CStr::from_ptr(self.0) }.to_str().or(Err(INVALID_VALUE))
    }
}

/// `CUdevice`, which is an ordinal.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Device(pub c_int);

impl Device {
    pub fn of(gpu: Gpu) -> Result<Self> {
        let ordinal = settings().visible.iter().position(|&it| it == gpu);
        Ok(Self(ordinal.ok_or(INVALID_DEVICE)? as c_int))
    }

    pub fn gpu(self) -> Result<Gpu> {
        settings().visible.get(self.0 as usize).copied().ok_or(INVALID_DEVICE)
    }
}

impl Driver {
    pub fn owner(&self, context: Handle) -> Owner {
        Owner { gpu: self.contexts.gpu(context), context: Some(context) }
    }

    /// The argument that most calls leave unsaid: the current context, with its GPU.
    pub fn caller(&mut self) -> Result<Owner> {
        let context = self.contexts.current()?;
        Ok(self.owner(context))
    }
}

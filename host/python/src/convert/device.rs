//! Device memory and copy hooks, as arguments describe them.

use crate::convert::keywords::choice;
use crate::runtime::deferred::ObjectGuard;
use crate::runtime::errors::{InvalidError, OrRaise, exception};
use crate::runtime::number::named;
use pyo3::prelude::*;
use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use tidewire::{CopyHooks, DeviceKind, DeviceMemory, PciAddress};

/// Copies from the second address to the first, and returns 0 on success.
type Copier = unsafe extern "C" fn(usize, usize, usize) -> c_int;

/// A pair of copy hooks, given as the addresses of C functions. Python functions cannot be hooks,
/// which run on progress threads with the engine locked.
#[derive(Clone, Copy)]
pub struct Copiers {
    read: Copier,
    write: Copier,
}

impl Copiers {
    pub fn new((read, write): (usize, usize)) -> PyResult<Self> {
        Ok(Self { read: function(read)?, write: function(write)? })
    }

    /// Hooks that know a region's first byte as `start`, and keep its owner alive.
    pub fn hooks(self, start: u64, owner: Option<ObjectGuard>) -> impl CopyHooks {
        Hooks { start, copiers: self, _owner: owner }
    }
}

#[derive(Clone, Copy, Default)]
pub struct DeviceKeywords {
    pub kind: Option<DeviceKind>,
    locality: Option<PciAddress>,
    hooks: Option<Copiers>,
}

impl DeviceKeywords {
    /// Takes a keyword if it describes device memory, and returns whether it does.
    pub fn set(&mut self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<bool> {
        use DeviceKind::{Cuda, Other, Rocm};
        match name {
            "kind" => {
                let all = [("cuda", Cuda), ("rocm", Rocm), ("other", Other)];
                self.kind = Some(choice(name, value.extract()?, &all)?);
            }
            "locality" => {
                self.locality = Some(value.extract::<&str>()?.parse().map_err(exception)?)
            }
            "hooks" => self.hooks = Some(Copiers::new(named(name, value)?)?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn is_given(&self) -> bool {
        self.kind.is_some() || self.locality.is_some() || self.hooks.is_some()
    }

    pub fn misplaced() -> PyErr {
        InvalidError::new_err(
            "kind, locality and hooks are for device memory, and this is the host's",
        )
    }

    /// Applies the keywords to device memory, whose first byte the hooks know as `start`.
    pub fn apply(self, mut memory: DeviceMemory, start: u64) -> DeviceMemory {
        if let Some(device) = self.locality {
            memory = memory.locality(device);
        }
        if let Some(copiers) = self.hooks {
            memory = memory.hooks(copiers.hooks(start, None));
        }
        self.kind.into_iter().fold(memory, DeviceMemory::kind)
    }
}

pub fn dma_buf(fd: i32, offset: u64, length: u64, address: Option<u64>) -> PyResult<DeviceMemory> {
    if fd < 0 {
        return Err(InvalidError::new_err(format!("{fd} is not a file descriptor")));
    }
    // SAFETY: it is only duplicated, which fails if it is not open.
    DeviceMemory::dma_buf(unsafe { BorrowedFd::borrow_raw(fd) }, offset, length, address).or_raise()
}

fn function(address: usize) -> PyResult<Copier> {
    let address = std::ptr::with_exposed_provenance::<()>(address);
    // SAFETY: the caller's promise that this is such a function, as with `ctypes`. Null is `None`.
    let function = unsafe { std::mem::transmute::<*const (), Option<Copier>>(address) };
    function.ok_or_else(|| InvalidError::new_err("a hook is the address of a C function, not 0"))
}

struct Hooks {
    start: u64,
    copiers: Copiers,
    _owner: Option<ObjectGuard>,
}

impl CopyHooks for Hooks {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let (to, from) = (into.as_mut_ptr().expose_provenance(), (self.start + offset) as usize);
        // SAFETY: the slice is writable, and the other range is within the caller's memory.
        outcome(unsafe { (self.copiers.read)(to, from, into.len()) })
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (to, from) = ((self.start + offset) as usize, bytes.as_ptr().expose_provenance());
        // SAFETY: the slice is readable, and the other range is within the caller's memory.
        outcome(unsafe { (self.copiers.write)(to, from, bytes.len()) })
    }
}

fn outcome(code: c_int) -> io::Result<()> {
    (code == 0).then_some(()).ok_or_else(|| io::Error::other(format!("its hook returned {code}")))
}

//! The system calls that memory is made of.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::{mem, ptr};

use libc::{MAP_ANONYMOUS, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_NONE};

use crate::status::*;

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

pub fn page_size() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn memfd(name: &CStr) -> Result<File> {
    // SAFETY: the name is a C string, and nothing else owns the new descriptor.
    unsafe {
        match libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) {
            -1 => Err(OPERATING_SYSTEM),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

/// Whether the process has pages at all of these addresses.
pub fn is_mapped(address: usize, bytes: usize) -> bool {
    let lead = address % page_size();
    let start = ptr::without_provenance_mut(address - lead);
    // SAFETY: with `MS_ASYNC`, Linux only checks the range.
    unsafe { libc::msync(start, lead + bytes, libc::MS_ASYNC) == 0 }
}

/// Fills the start of fresh memory with bytes that are not 0 and that vary with `seed`.
///
/// # Safety
///
/// The bytes must be writable, and no reference may lead to them.
pub unsafe fn fill_with_garbage(address: usize, bytes: usize, seed: u64) {
    const BYTES_MAX: usize = 256 << 20;
    let value = 0x80 | (seed >> 4) as u8;
    // SAFETY: the caller's promise.
    unsafe {
        ptr::with_exposed_provenance_mut::<u8>(address).write_bytes(value, bytes.min(BYTES_MAX))
    };
}

pub struct Mapping {
    pub start: usize,
    pub bytes: usize,
}

impl Mapping {
    pub fn inaccessible(bytes: usize) -> Result<Self> {
        Self::new(bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
    }

    pub fn anonymous(bytes: usize) -> Result<Self> {
        Self::new(bytes, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    }

    pub fn of_file(file: &File, offset: usize, bytes: usize) -> Result<Self> {
        Self::new(bytes, READ_WRITE, MAP_SHARED | MAP_NORESERVE, file.as_raw_fd(), offset)
    }

    /// Parts of a file side by side, each an offset and a length.
    pub fn of_parts(file: &File, parts: &[(usize, usize)]) -> Result<Self> {
        let whole = Self::inaccessible(parts.iter().map(|part| part.1).sum())?;
        let (mut at, flags) = (whole.start, MAP_SHARED | libc::MAP_FIXED);
        for &(offset, bytes) in parts {
            let place = ptr::with_exposed_provenance_mut(at);
            // SAFETY: it replaces only pages of `whole`, which nothing uses yet.
            let part = unsafe {
                libc::mmap(place, bytes, READ_WRITE, flags, file.as_raw_fd(), offset as _)
            };
            require(part == place, OUT_OF_MEMORY)?;
            at += bytes;
        }
        Ok(whole)
    }

    /// The largest mapping of up to 1 TiB that the process may have.
    pub fn largest(map: impl Fn(usize) -> Result<Self>) -> Option<Self> {
        (26..=40).rev().find_map(|power| map(1 << power).ok())
    }

    fn new(bytes: usize, access: c_int, flags: c_int, file: c_int, offset: usize) -> Result<Self> {
        // SAFETY: the mapping is new.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, file, offset as _) };
        require(start != libc::MAP_FAILED, OUT_OF_MEMORY)?;
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(start, bytes, libc::MADV_DONTDUMP) };
        Ok(Self { start: start.expose_provenance(), bytes })
    }

    /// Keeps it mapped for good, and returns its start.
    pub fn leak(self) -> usize {
        mem::ManuallyDrop::new(self).start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.start), self.bytes) };
    }
}

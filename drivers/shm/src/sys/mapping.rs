//! Sealed memfds, mapped by their maker and by its peers.

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

/// How many mappings this driver has made. The kernel limits those of a process, not of a rail.
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);
/// Half of the kernel's default `vm.max_map_count`.
pub(crate) const MAPPINGS_MAX: usize = 32 << 10;

/// What peers may do with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    Read,
    Write,
}

/// A mapping of a sealed file, so that no access to it can fault. It is unmapped when dropped.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping belongs to the process, and this type makes no access to it.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives only a raw pointer.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Makes a file of zeros, and maps it for writing. No later mapping gets more than `grant`.
    pub fn create(name: &str, length: usize, grant: Grant) -> Result<(Self, OwnedFd)> {
        let file_bytes = length.max(1) as u64;
        // The kernel would answer with `SIGXFSZ`, which ends the process.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| file_bytes > limit) {
            return Err(Errno::FBIG);
        }
        // `vm.memfd_noexec` may demand this flag, which kernels before 6.3 refuse.
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = match fs::memfd_create(name, flags | MemfdFlags::NOEXEC_SEAL) {
            Err(Errno::INVAL) => fs::memfd_create(name, flags),
            made => made,
        }?;
        fs::ftruncate(&file, file_bytes)?;
        let mapping = Self::map(file.as_fd(), length, Grant::Write)?;
        let mut seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        seals.set(SealFlags::FUTURE_WRITE, grant == Grant::Read);
        fs::fcntl_add_seals(&file, seals)?;
        Ok((mapping, file))
    }

    /// Maps a file from a peer. One that is short, can shrink, or has huge pages (which can run
    /// out) would raise `SIGBUS`, and is refused.
    pub fn adopt(file: BorrowedFd, length: usize, grant: Grant) -> Result<Self> {
        let is_sound = fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            && fs::fstatfs(file)?.f_type as u64 == libc::TMPFS_MAGIC as u64
            && usize::try_from(fs::fstat(file)?.st_size).is_ok_and(|size| size >= length.max(1));
        if is_sound { Self::map(file, length, grant) } else { Err(Errno::INVAL) }
    }

    fn map(file: BorrowedFd, length: usize, grant: Grant) -> Result<Self> {
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, grant == Grant::Write);
        // SAFETY: the kernel picks a free place.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), length.max(1), protection, MapFlags::SHARED, file, 0)
        }?;
        let start = NonNull::new(start.cast()).ok_or(Errno::NOMEM)?;
        MAPPINGS.fetch_add(1, Relaxed);
        Ok(Self { start, length })
    }

    /// How many mappings this driver has in the process.
    pub fn count() -> usize {
        MAPPINGS.load(Relaxed)
    }

    #[inline(always)]
    pub const fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    pub const fn length(&self) -> usize {
        self.length
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own, and nothing borrows it any more.
        _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.length.max(1)) };
        MAPPINGS.fetch_sub(1, Relaxed);
    }
}

/// The layout of a file that rails share.
///
/// # Safety
///
/// The type must consist of atomics and padding, so that it holds any bytes and they may change at
/// any time. If its grant is [`Grant::Read`], a peer's copy must get nothing but relaxed loads.
pub(crate) unsafe trait Layout: Sync {
    const NAME: &str;
    const GRANT: Grant;
}

/// A mapped `T`: this rail's own, or a peer's.
pub(crate) struct Mapped<T>(Mapping, PhantomData<T>);

impl<T: Layout> Mapped<T> {
    pub fn create() -> Result<(Self, OwnedFd)> {
        let (mapping, file) = Mapping::create(T::NAME, size_of::<T>(), T::GRANT)?;
        Ok((Self(mapping, PhantomData), file))
    }

    pub fn adopt(file: OwnedFd) -> Result<Self> {
        Ok(Self(Mapping::adopt(file.as_fd(), size_of::<T>(), T::GRANT)?, PhantomData))
    }
}

impl<T: Layout> Deref for Mapped<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the mapping is as long as a `T` and starts on a page, and any bytes are a `T`.
        unsafe { self.0.start.cast().as_ref() }
    }
}

/// A word with a cache line to itself, and with the line that processors fetch along with it.
#[repr(C, align(128))]
pub(crate) struct PaddedWord(pub AtomicU64);

/// An acquiring load that Rust allows on read-only memory.
#[inline(always)]
pub fn acquire(word: &AtomicU64) -> u64 {
    let value = word.load(Relaxed);
    fence(Acquire);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_could_fault_is_refused() {
        let (_, sealed) = Mapping::create("test", 4096, Grant::Write).unwrap();
        assert!(Mapping::adopt(sealed.as_fd(), 4096, Grant::Write).is_ok());
        assert!(Mapping::adopt(sealed.as_fd(), 4097, Grant::Write).is_err());
        assert_eq!(fs::ftruncate(&sealed, 0), Err(Errno::PERM));

        let unsealed = fs::memfd_create("test", MemfdFlags::CLOEXEC).unwrap();
        fs::ftruncate(&unsealed, 4096).unwrap();
        assert!(Mapping::adopt(unsealed.as_fd(), 4096, Grant::Read).is_err());
        let (pipe, _) = std::io::pipe().unwrap();
        assert!(Mapping::adopt(pipe.as_fd(), 1, Grant::Read).is_err());
    }
}

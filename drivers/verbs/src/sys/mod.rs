//! The C libraries: the bindings of libibverbs, its loading and the ownership of its objects, and
//! the calls to libc that have no safe wrapper.

mod bindings;
mod fork;
pub(crate) mod ifaddrs;

pub use bindings::*;

use crate::Error;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{fmt, io, mem};
use tidewire_core::driver::Cause;

const LIBRARY: &str = "libibverbs.so.1";

/// The library, which is loaded on first use and never unloaded.
pub fn library() -> Result<&'static Ibverbs, Error> {
    static LOADED: OnceLock<Result<Ibverbs, String>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| {
        // SAFETY: this name stands for the interface that the bindings were generated from.
        unsafe { Ibverbs::new(LIBRARY) }.inspect(|_| fork::protect()).map_err(explain)
    });
    loaded.as_ref().map_err(|reason| Error::Library { name: LIBRARY, reason: reason.clone() })
}

/// The type of `ibv_reg_dmabuf_mr`: a domain, an offset, a length, an address, a descriptor and flags.
pub type RegisterDmaBuf =
    unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;

/// `ibv_reg_dmabuf_mr`, which libraries before rdma-core 34 lack.
pub fn register_dma_buf() -> Option<RegisterDmaBuf> {
    library().ok()?;
    // SAFETY: the function has this type, and `library` keeps it loaded.
    unsafe { function(c"ibv_reg_dmabuf_mr") }
}

/// A function that the bindings lack.
///
/// # Safety
///
/// `F` must be its type, and the library must be loaded for as long as the result is used.
unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe { Some(*libloading::Library::new(LIBRARY).ok()?.get(name.to_bytes_with_nul()).ok()?) }
}

/// The loader's own words for why a library could not be used.
pub fn explain(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// The file that libibverbs was really loaded from, whose name ends in the rdma-core version.
pub fn library_version() -> Result<String, Error> {
    Ok(file_of(library()?.ibv_open_device as *const c_void))
}

/// The shared library that holds `symbol`, with links resolved.
pub fn file_of(symbol: *const c_void) -> String {
    let symbol = std::ptr::without_provenance(symbol.addr());
    // SAFETY: `dladdr` only compares the address. A name that it returns is a C string.
    let path = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(symbol, &mut info) == 0 || info.dli_fname.is_null() {
            return "an unknown file".into();
        }
        Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()))
    };
    path.canonicalize().as_deref().unwrap_or(path).display().to_string()
}

/// The outcome of a call that returns 0, an error number of either sign, or -1 with `errno` set.
pub fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        number => Err(io::Error::from_raw_os_error(number.saturating_abs())),
    }
}

/// Why work that completed with this status failed.
#[cold]
pub fn cause_of(status: ibv_wc_status) -> Cause {
    match status {
        IBV_WC_LOC_LEN_ERR => Cause::LocalLength,
        IBV_WC_LOC_QP_OP_ERR | IBV_WC_MW_BIND_ERR => Cause::LocalOperation,
        IBV_WC_LOC_PROT_ERR | IBV_WC_LOC_ACCESS_ERR => Cause::LocalAccess,
        IBV_WC_WR_FLUSH_ERR => Cause::Stopped,
        IBV_WC_BAD_RESP_ERR | IBV_WC_REM_ABORT_ERR => Cause::BadResponse,
        IBV_WC_REM_INV_REQ_ERR => Cause::RemoteRequest,
        IBV_WC_REM_ACCESS_ERR => Cause::RemoteAccess,
        IBV_WC_REM_OP_ERR => Cause::RemoteOperation,
        IBV_WC_RETRY_EXC_ERR | IBV_WC_RESP_TIMEOUT_ERR => Cause::RetriesExceeded,
        IBV_WC_RNR_RETRY_EXC_ERR => Cause::ReceiverNotReady,
        _ => Cause::Device,
    }
}

/// The NUMA node on which the calling thread runs now.
pub fn thread_numa_node() -> Option<u16> {
    let (mut cpu, mut node) = (0_u32, 0_u32);
    // SAFETY: it writes only the two numbers, and ignores its third argument.
    let status = unsafe { libc::syscall(libc::SYS_getcpu, &raw mut cpu, &raw mut node, 0_usize) };
    node.try_into().ok().filter(|_| status == 0)
}

/// An object of the library, destroyed on drop.
///
/// Whatever holds one declares it before the objects that it depends on, which fixes the order of
/// teardown.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs' objects belong to no thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: a shared reference gives only a raw pointer.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a constructor has just returned, or reads `errno` if that is null.
    ///
    /// # Safety
    ///
    /// It must be sound to pass `object` to `destroy`, on any thread, when this value goes.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        Ok(Self { object: NonNull::new(object).ok_or_else(io::Error::last_os_error)?, destroy })
    }

    /// The object, valid for as long as this value.
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// Destroys the object, and tells whether that worked. If not, the device may still use it.
    pub fn destroy(self) -> io::Result<()> {
        let this = mem::ManuallyDrop::new(self);
        // SAFETY: promised to `new`, and `drop` will not run.
        check(unsafe { (this.destroy)(this.as_ptr()) })
    }
}

impl<T> fmt::Debug for Owned<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(out)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

//! Loading the driver's library, and its results as errors.

use crate::{Error, Result};
use cudarc::driver::sys::{self, CUresult};
use std::ffi::c_int;
use std::sync::OnceLock;

/// The oldest CUDA version that has every function which is called without a check. A missing function would be a
/// panic.
const VERSION_MIN: c_int = 11_040;

/// The driver's version, as in 12080 for CUDA 12.8, unless the machine lacks its library.
pub fn version() -> Option<c_int> {
    static VERSION: OnceLock<Option<c_int>> = OnceLock::new();
    *VERSION.get_or_init(|| {
        let mut version = 0;
        // SAFETY: the library is NVIDIA's, which is safe to load, and every version has this function.
        let has_driver = unsafe {
            sys::is_culib_present() && sys::cuDriverGetVersion(&raw mut version).result().is_ok()
        };
        has_driver.then_some(version)
    })
}

/// Whether the program has initialised the driver, without which it has no CUDA memory.
pub fn is_in_use() -> bool {
    // SAFETY: the library is there, every version has this function, and it writes only the count.
    version().is_some() && unsafe { sys::cuDeviceGetCount(&mut 0) }.result().is_ok()
}

/// Initialises the driver, and returns how many GPUs it has. A machine without one has none.
pub fn start() -> Result<u32> {
    let Some(version) = version() else { return Ok(0) };
    if version < VERSION_MIN {
        let [found, wanted] =
            [version, VERSION_MIN].map(|it| format!("{}.{}", it / 1000, it % 1000 / 10));
        return Err(Error::Driver(format!(
            "the NVIDIA driver is too old: it supports CUDA {found}, and Tidewire needs {wanted} (driver 470) or later"
        )));
    }
    let mut count = 0;
    // SAFETY: neither call touches anything but the count.
    unsafe {
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => return Ok(0),
            result => check("initialise the driver", result)?,
        }
        check("count the GPUs", sys::cuDeviceGetCount(&raw mut count))?;
    }
    Ok(count as u32)
}

/// Says what could not be done, unless `result` is success.
pub fn check(action: &str, result: CUresult) -> Result<()> {
    // The result is compared by number, since a newer driver has results that the bindings lack.
    let (code, mut name) = (result as u32, std::ptr::null());
    if code == 0 {
        return Ok(());
    }
    // SAFETY: the call writes only the pointer, which is then null or that of a constant C string.
    let name = unsafe {
        sys::cuGetErrorName(result, &raw mut name);
        (!name.is_null()).then(|| std::ffi::CStr::from_ptr(name).to_string_lossy())
    };
    Err(Error::Driver(format!("CUDA cannot {action}: {} ({code})", name.unwrap_or_default())))
}

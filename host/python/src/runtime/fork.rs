//! What a forked child inherits is its parent's: its locks may be held, its threads are gone, and
//! its sockets and rings are still in use. So the child neither uses nor drops it.

use crate::runtime::errors::ForkedError;
use pyo3::PyResult;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// How many forks lie between the import and this process.
static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn watch() -> io::Result<()> {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        crate::runtime::deferred::abandon();
    }
    // SAFETY: the handler only stores to atomics, and Python never unloads an extension.
    match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// A value that only the process that made it can reach or drop.
pub struct ProcessLocal<T> {
    value: ManuallyDrop<T>,
    forks: u32,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), forks: FORKS.load(Relaxed) }
    }

    pub fn get(&self) -> PyResult<&T> {
        self.here().ok_or_else(|| {
            ForkedError::new_err(
                "this belongs to an engine of the parent process: make a new engine after a fork",
            )
        })
    }

    /// The value, unless this is a forked child.
    pub fn here(&self) -> Option<&T> {
        (self.forks == FORKS.load(Relaxed)).then_some(&self.value)
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.here().is_some() {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

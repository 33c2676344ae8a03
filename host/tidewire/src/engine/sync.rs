//! What a station takes from the system, and `tests/loom` replaces: its lock and atomics, and the bell
//! of its thread.

use super::station::Bell;
use crate::fork::Birthplace;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

pub use super::lock::{Mutex, MutexGuard};
pub use std::sync::atomic::{AtomicU32, AtomicU64};
pub use std::thread::yield_now;

/// How long the machine may lie unattended after a caller has stopped driving it.
const DOZE: Duration = Duration::from_micros(250);

pub struct EventBell {
    rings: File,
    /// Readable while the worker has input.
    worker: OwnedFd,
    birthplace: Birthplace,
}

impl EventBell {
    pub fn new(worker: OwnedFd, birthplace: Birthplace) -> io::Result<Self> {
        // SAFETY: this touches no memory.
        match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            rings => Ok(Self { rings: unsafe { File::from_raw_fd(rings) }, worker, birthplace }),
        }
    }

    /// A negative `other` is none. A signal ends the sleep as well as anything.
    fn sleep(&self, other: RawFd, timeout: Duration) {
        let mut fds = [self.rings.as_raw_fd(), other].map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        let timeout =
            libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
        // SAFETY: the array has two entries, and it and the timeout outlive the call.
        unsafe { libc::ppoll(fds.as_mut_ptr(), 2, &raw const timeout, std::ptr::null()) };
        if fds[0].revents != 0 {
            _ = (&self.rings).read(&mut [0; 8]);
        }
    }
}

impl Bell for EventBell {
    fn ring(&self) {
        // It can only fail if the bell is already ringing.
        _ = (&self.rings).write(&1_u64.to_ne_bytes());
    }

    fn wait(&self, timeout: Duration) {
        self.sleep(self.worker.as_raw_fd(), timeout);
    }

    fn doze(&self) {
        self.sleep(-1, DOZE);
    }

    #[inline]
    fn is_inherited(&self) -> bool {
        !self.birthplace.is_here()
    }
}

//! The lock of a station, and the bell of its thread.

use super::station::Bell;
use crate::fork::Birthplace;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

pub use std::sync::MutexGuard;
pub use std::thread::yield_now;

/// How often a progress thread makes way for callers before it takes its own turn.
const YIELDS_MAX: u32 = 8;
/// How long the machine may lie unattended after a caller has stopped driving it.
const DOZE: Duration = Duration::from_micros(250);

/// A lock that a busy progress thread cannot keep from callers by taking it again at once.
pub struct Mutex<T> {
    inner: std::sync::Mutex<T>,
    /// Only a hint.
    queued: AtomicU32,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self { inner: std::sync::Mutex::new(value), queued: AtomicU32::new(0) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        match self.inner.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                self.queued.fetch_add(1, Relaxed);
                let guard = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
                self.queued.fetch_sub(1, Relaxed);
                guard
            }
        }
    }

    /// Lets those who already wait go first.
    pub fn lock_last(&self) -> MutexGuard<'_, T> {
        (0..YIELDS_MAX).take_while(|_| self.queued.load(Relaxed) > 0).for_each(|_| yield_now());
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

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

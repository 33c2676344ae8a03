//! What a shared worker takes from the system, and `tests/loom` replaces: its lock, its atomics and its wake-ups.

use super::interface::{Sleeper, Wakeup};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;
use tidewire_fork::OwningProcess;

pub use super::lock::{Mutex, MutexGuard};
/// Allocates zeros, whose pages take no memory until they are written.
pub use bytemuck::zeroed_slice_box as zeros;
pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicU32, AtomicU64};

/// How long the worker may lie unattended after a caller has stopped driving it.
const STANDBY: Duration = Duration::from_micros(250);
/// The end of a standby may take the caller's core, so standbys grow to this many times [`STANDBY`] while callers go
/// on driving.
const STANDBY_FACTOR_MAX: u32 = 8;

pub struct EventFdWakeup {
    /// An eventfd for each kind of [`Sleeper`].
    wakeups: [File; 2],
    /// Readable while the worker has input.
    worker: OwnedFd,
    process: OwningProcess,
}

impl EventFdWakeup {
    pub fn new(worker: OwnedFd, process: OwningProcess) -> io::Result<Self> {
        let open = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map(File::from);
        Ok(Self { wakeups: [open()?, open()?], worker, process })
    }

    /// Sleeps until the sleeper is woken, a signal comes or, if it `watches_worker`, the worker has input. Returns
    /// whether the sleeper was woken.
    fn sleep(&self, sleeper: Sleeper, watches_worker: bool, timeout: Duration) -> bool {
        let mut event = &self.wakeups[sleeper as usize];
        let mut fds = [PollFd::new(event, PollFlags::IN), PollFd::new(&self.worker, PollFlags::IN)];
        _ = poll(&mut fds[..1 + usize::from(watches_worker)], timeout.try_into().ok().as_ref());
        !fds[0].revents().is_empty() && event.read(&mut [0; 8]).is_ok()
    }
}

impl Wakeup for EventFdWakeup {
    fn wake(&self, sleeper: Sleeper) {
        // The write can fail only if the eventfd is readable already.
        _ = (&self.wakeups[sleeper as usize]).write(&1_u64.to_ne_bytes());
    }

    fn wait(&self, sleeper: Sleeper, timeout: Duration) {
        self.sleep(sleeper, true, timeout);
    }

    fn stand_by(&self, streak: u32) -> bool {
        self.sleep(
            Sleeper::ProgressThread,
            false,
            STANDBY * (streak / 4).clamp(1, STANDBY_FACTOR_MAX),
        )
    }

    #[inline]
    fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }
}

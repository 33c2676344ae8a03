//! Reading a payload straight from its sender's memory, with `process_vm_readv`.
//!
//! The sender must be able to stop that at any time, whatever the receiver does, since it may reuse the
//! memory after a close or a deregistration. So a payload names a *guard*: a page of the sender's, at a
//! random address. One system call, which stops at its first fault, makes these copies in order:
//!
//! 1. The guard's word, which is its own address, to a mark that the sender can see.
//! 2. That word again.
//! 3. The payload.
//! 4. A word of the sender's that is always 0, to the mark.
//!
//! The sender unmaps the guard and then looks at the mark. If that is not set, a call has either ended or
//! will fail before the payload. If it is, the call is in the kernel, where no signal stops a process, so
//! the wait for its end is short even if the receiver is frozen.
//!
//! The guard also protects against a process id that has been reused: another process has no such page.

use crate::sys::copy::WORD_BYTES;
use crate::sys::mapping::acquire;
use libc::iovec;
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};
use std::time::{Duration, Instant};

/// How long a sender waits for a pull to end. The mark may stay set for good, if the receiver's
/// process is stopped just as its call has failed at the second step.
const PULL_TIMEOUT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_micros(20);

/// The page without which a peer reads none of this side's payloads.
pub(crate) struct GuardPage(NonNull<u64>);

// SAFETY: the page belongs to the process, and only `new` touches it.
unsafe impl Send for GuardPage {}

impl GuardPage {
    pub fn new() -> Option<Self> {
        // The hint lies between a quarter and a half of the stack's address. Mappings grow down
        // from near the stack and the heap lies above the half, so that range is unused.
        let quarter = ptr::from_ref(&std::hint::black_box(0_u8)).addr() / 4;
        let random = usize::from_ne_bytes(super::random().ok()?);
        let hint = ptr::without_provenance_mut((quarter + random % quarter) & !0xffff);
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the address is only a hint, so the kernel picks a free place.
        let page = unsafe { mm::mmap_anonymous(hint, WORD_BYTES, protection, MapFlags::PRIVATE) };
        let guard = Self(NonNull::new(page.ok()?.cast())?);
        // SAFETY: the page has just been mapped for writing.
        unsafe { guard.0.write(guard.address()) };
        Some(guard)
    }

    fn address(&self) -> u64 {
        self.0.addr().get() as u64
    }

    /// The addresses that a peer needs to pull `cells` for as long as this guard page lasts.
    pub fn source(&self, cells: &[AtomicU8]) -> PullSource {
        static ZERO: u64 = 0;
        let [address, zero] =
            [cells.as_ptr().expose_provenance(), (&raw const ZERO).expose_provenance()];
        PullSource { address: address as u64, guard: self.address(), zero: zero as u64 }
    }

    /// Unmaps the page, so that no further pull can begin, and waits for a pull that is under way
    /// while `lives` says that the peer's process does. Returns whether the peer's `mark` then
    /// shows that no pull is under way.
    pub fn remove(self, mark: &AtomicU64, lives: impl Fn() -> bool) -> bool {
        let (address, started) = (self.address(), Instant::now());
        drop(self);
        fence(SeqCst);
        while acquire(mark) == address {
            if !lives() || started.elapsed() > PULL_TIMEOUT {
                return false;
            }
            std::thread::sleep(PAUSE);
        }
        true
    }
}

impl Drop for GuardPage {
    fn drop(&mut self) {
        // SAFETY: the page is this value's own, and nothing refers to it.
        _ = unsafe { mm::munmap(self.0.as_ptr().cast(), WORD_BYTES) };
    }
}

/// Where a payload is in its sender's address space.
#[derive(Clone, Copy)]
pub(crate) struct PullSource {
    pub address: u64,
    pub guard: u64,
    pub zero: u64,
}

/// Why a payload was not read.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum PullError {
    /// The sender has removed the guard.
    Recalled,
    /// The kernel forbids it, or cannot reach that kind of memory.
    Refused,
}

/// A process whose memory this one may read.
#[derive(Clone, Copy)]
pub(crate) struct Process(libc::pid_t);

impl Process {
    /// The process with this id, if this one may read its memory. The kernel checks the permission
    /// before the address, so a read of address 0 tests the permission.
    pub fn if_readable(id: libc::pid_t) -> Option<Self> {
        let (process, byte) = (Self(id), [AtomicU8::new(0)]);
        (process.read([&byte], [0]) == Err(Errno::FAULT)).then_some(process)
    }

    /// Fills `into` from `source`, whose addresses are not trusted.
    pub fn pull(
        self,
        source: PullSource,
        into: &[AtomicU8],
        mark: &AtomicU64,
    ) -> Result<(), PullError> {
        let (PullSource { address, guard, zero }, seen) = (source, AtomicU64::new(0));
        fence(Release);
        let read = self.read(
            [bytes_of(mark), bytes_of(&seen), into, bytes_of(mark)],
            [guard, guard, address, zero],
        );
        fence(Acquire);
        mark.store(0, Release);
        match read {
            Err(Errno::FAULT) | Ok(..=WORD_BYTES) => Err(PullError::Recalled),
            Ok(bytes) if bytes == 3 * WORD_BYTES + into.len() && seen.load(Relaxed) == guard => {
                Ok(())
            }
            _ => Err(PullError::Refused),
        }
    }

    /// Fills each slice of `into` from the matching address in `from`, and returns how many bytes
    /// were copied.
    fn read<const N: usize>(self, into: [&[AtomicU8]; N], from: [u64; N]) -> Result<usize, Errno> {
        let local =
            into.map(|it| iovec { iov_base: it.as_ptr().cast_mut().cast(), iov_len: it.len() });
        let remote: [_; N] = std::array::from_fn(|at| iovec {
            iov_base: ptr::without_provenance_mut(from[at] as usize),
            ..local[at]
        });
        // SAFETY: the kernel writes only the local parts, which are atomics.
        let read = unsafe {
            libc::process_vm_readv(self.0, local.as_ptr(), N as _, remote.as_ptr(), N as _, 0)
        };
        let errno = |_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
        usize::try_from(read).map_err(errno)
    }
}

fn bytes_of(word: &AtomicU64) -> &[AtomicU8] {
    // SAFETY: the word has that many bytes, and only the kernel accesses them as bytes.
    unsafe { std::slice::from_raw_parts(word.as_ptr().cast(), WORD_BYTES) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::AtomicBool;

    fn cells(length: usize, byte: u8) -> Vec<AtomicU8> {
        (0..length).map(|_| AtomicU8::new(byte)).collect()
    }

    fn this_process() -> Option<Process> {
        let process = Process::if_readable(std::process::id() as _);
        process.or_else(|| (println!("SKIPPED: process_vm_readv is forbidden here"), None).1)
    }

    #[test]
    fn nothing_is_read_without_the_guard_or_from_a_process_that_lacks_it() {
        let Some(process) = this_process() else { return };
        let (guard, from, mark) = (GuardPage::new().unwrap(), cells(9, 1), AtomicU64::new(0));
        let (source, into) = (guard.source(&from), cells(9, 0));
        assert_eq!(
            process.pull(PullSource { address: 0, ..source }, &into, &mark),
            Err(PullError::Refused)
        );
        assert_eq!(process.pull(source, &into, &mark), Ok(()));
        assert_eq!((into[8].swap(0, Relaxed), mark.load(Relaxed)), (1, 0));

        // This process stands for one that has been given the id of a sender that has died.
        let mut other = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        assert!(Process(other.id() as _).pull(source, &into, &mark).is_err());
        other.kill().and_then(|()| other.wait()).unwrap();

        assert!(guard.remove(&mark, || true));
        assert_eq!(process.pull(source, &into, &mark), Err(PullError::Recalled));
        assert_eq!(into[8].load(Relaxed), 0);
    }

    #[test]
    fn a_source_can_be_used_again_as_soon_as_its_guard_is_removed() {
        let Some(process) = this_process() else { return };
        let (from, into, mark) = (cells(4 << 20, 1), cells(4 << 20, 1), AtomicU64::new(0));
        let last = from.len() - 1;
        for _ in 0..50 {
            let (guard, has_begun) = (GuardPage::new().unwrap(), AtomicBool::new(false));
            let source = guard.source(&from);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while process.pull(source, &into, &mark).is_ok() {
                        has_begun.store(true, Relaxed);
                    }
                });
                while !has_begun.load(Relaxed) {
                    std::thread::sleep(PAUSE);
                }
                assert!(guard.remove(&mark, || true));
                from[last].store(2, Relaxed);
            });
            assert_eq!((from[last].swap(1, Relaxed), into[last].load(Relaxed)), (2, 1));
        }
    }
}

//! What a forked child inherits is still its parent's.
//!
//! The two share sockets, epoll sets, mapped rings and the device's objects, so whatever the child
//! tidied up would end the parent's connections. And a socket that the child kept open would hide
//! the parent's death from its peers, and hold on to its port.

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use tidewire_core::collections::ones;

const BITS: usize = u64::BITS as usize;
/// The kernel's default `fs.nr_open`. A child keeps the sockets with higher numbers.
const DESCRIPTORS_MAX: usize = 1 << 20;

/// How many forks lie between the first worker and this process.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// A bit for each [`Uninherited`] socket. A lock might be held by a thread that the child lacks.
static SOCKETS: [AtomicU64; DESCRIPTORS_MAX / BITS] = [const { AtomicU64::new(0) }; _];
/// How many of those words have been used.
static WORDS: AtomicUsize = AtomicUsize::new(0);

/// The process in which something was made. It is cheaper to test than a process id.
#[derive(Clone, Copy)]
pub(crate) struct Birthplace(u32);

impl Birthplace {
    pub const ADVICE: &str = "this was made by the parent process: make a new one after a fork";

    pub fn here() -> io::Result<Self> {
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        // Threads that race here each add the handler, which does no harm.
        if !IS_WATCHING.load(SeqCst) {
            // SAFETY: the handler uses only atomics and calls that are async-signal-safe.
            match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
                0 => IS_WATCHING.store(true, SeqCst),
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        Ok(Self(FORKS.load(Relaxed)))
    }

    #[inline]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A socket that a forked child does not keep open, as `O_CLOEXEC` is for `exec`.
pub(crate) struct Uninherited<T: AsRawFd>(T);

impl<T: AsRawFd> Uninherited<T> {
    pub fn new(socket: T) -> Self {
        let number = socket.as_raw_fd() as usize;
        if let Some(word) = SOCKETS.get(number / BITS) {
            WORDS.fetch_max(number / BITS + 1, SeqCst);
            word.fetch_or(1 << (number % BITS), SeqCst);
        }
        Self(socket)
    }
}

impl<T: AsRawFd> Drop for Uninherited<T> {
    /// This comes before the socket is closed, and its number can be another's.
    fn drop(&mut self) {
        let number = self.0.as_raw_fd() as usize;
        if let Some(word) = SOCKETS.get(number / BITS) {
            word.fetch_and(!(1 << (number % BITS)), SeqCst);
        }
    }
}

impl<T: AsRawFd> Deref for Uninherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> DerefMut for Uninherited<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// Puts a socket that leads nowhere in the place of each, since their owners still close them.
extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    // SAFETY: this touches no memory.
    let dead = unsafe { libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0) };
    if dead < 0 {
        return;
    }
    for (index, word) in SOCKETS.iter().enumerate().take(WORDS.load(SeqCst)) {
        for bit in ones(word.swap(0, SeqCst)) {
            // SAFETY: the number is that of a socket of ours, and stays open for its owner.
            unsafe { libc::dup3(dead, (index * BITS + bit) as RawFd, libc::O_CLOEXEC) };
        }
    }
    // SAFETY: it was opened above, and nothing else knows it.
    unsafe { libc::close(dead) };
}

//! What a forked child inherits is still its parent's.
//!
//! The two share sockets, epoll sets, mapped rings and the device's objects, so whatever the child
//! tidied up would end the parent's connections. A socket that the child kept open would hide the
//! parent's death from its peers, and hold on to its port.

use crate::descriptors;
use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tidewire_core::collections::ones;

const BITS: usize = u64::BITS as usize;
/// Room for 65,536 descriptors, so that a lane that is made in the middle of work allocates nothing.
const WORDS_MIN: usize = 1024;

/// How many forks lie between the first worker and this process.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// Held while a socket is opened or closed, and during a fork. So a child finds each socket listed, and
/// no number listed that has since become another file's.
static SOCKETS: Mutex<Sockets> = Mutex::new(Sockets(Vec::new()));

thread_local! {
    /// The lock on [`SOCKETS`], while this thread forks. It has no destructor, so a thread can fork
    /// even as it exits.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Sockets>>>> = const { Cell::new(None) };
}

/// The process in which something was made. It is cheaper to test than a process id.
#[derive(Clone, Copy)]
pub struct OwningProcess(u32);

impl OwningProcess {
    /// The message for a child that uses an object of its parent's.
    pub const ADVICE: &str = "this was made by the parent process: make a new one after a fork";

    /// This process.
    pub fn current() -> io::Result<Self> {
        watch_forks().map(|()| Self(FORKS.load(Relaxed)))
    }

    /// Whether the caller is the owning process, and not a child of it.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A socket that a forked child does not keep open, as `O_CLOEXEC` is for `exec`.
///
/// In the child its descriptor leads to a placeholder, so that using or dropping it there reaches
/// neither the parent's socket nor a file that the child has opened since.
pub struct Uninherited<T: AsFd>(ManuallyDrop<T>);

impl<T: AsFd> Uninherited<T> {
    /// Takes the socket that `create` makes. Forks and other sockets wait meanwhile, so `create` must
    /// not block, and must not open or drop another of these.
    pub fn open<E>(create: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        Self::open_with(|| Ok((create()?, ()))).map(|(socket, ())| socket)
    }

    /// Like [`open`](Self::open), for a call that returns more than the socket, as `accept` does.
    pub fn open_with<U, E>(create: impl FnOnce() -> Result<(T, U), E>) -> Result<(Self, U), E> {
        // This fails only for lack of memory, and then so does the worker's `OwningProcess`.
        _ = watch_forks();
        let mut sockets = lock();
        let (socket, more) = create()?;
        sockets.insert(socket.as_fd());
        descriptors::note_opened(socket.as_fd());
        Ok((Self(ManuallyDrop::new(socket)), more))
    }

    /// The same socket as a bare descriptor.
    pub fn into_fd(self) -> Uninherited<OwnedFd>
    where
        T: Into<OwnedFd>,
    {
        // SAFETY: the socket is not used again, since the value that had it is never dropped.
        let socket = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) };
        Uninherited(ManuallyDrop::new(socket.into()))
    }
}

impl<T: AsFd> Drop for Uninherited<T> {
    fn drop(&mut self) {
        let mut sockets = lock();
        sockets.remove(self.0.as_fd());
        // SAFETY: the socket is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

impl<T: AsFd> AsFd for Uninherited<T> {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<T: AsFd> Deref for Uninherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The socket must not be swapped for another.
impl<T: AsFd> DerefMut for Uninherited<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// A bit for each [`Uninherited`] socket.
struct Sockets(Vec<u64>);

impl Sockets {
    fn insert(&mut self, socket: BorrowedFd) {
        let number = socket.as_raw_fd() as usize;
        self.0.resize(self.0.len().max(number / BITS + 1).max(WORDS_MIN), 0);
        self.0[number / BITS] |= 1 << (number % BITS);
    }

    fn remove(&mut self, socket: BorrowedFd) {
        let number = socket.as_raw_fd() as usize;
        if let Some(word) = self.0.get_mut(number / BITS) {
            *word &= !(1 << (number % BITS));
        }
    }

    fn take_all(&mut self) -> impl Iterator<Item = RawFd> {
        self.0.iter_mut().enumerate().flat_map(|(index, word)| {
            ones(std::mem::take(word)).map(move |bit| (index * BITS + bit) as RawFd)
        })
    }
}

fn lock() -> MutexGuard<'static, Sockets> {
    SOCKETS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Installs the fork handlers. Threads that race here each add them, so they are written to act
/// only once in a fork. A `Once` would stay locked for ever in a child that was forked meanwhile.
fn watch_forks() -> io::Result<()> {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(SeqCst) {
        // SAFETY: the child's handler uses only atomics and calls that are async-signal-safe.
        match unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) } {
            0 => IS_WATCHING.store(true, SeqCst),
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
    Ok(())
}

extern "C" fn before_fork() {
    HELD.set(HELD.take().or_else(|| Some(ManuallyDrop::new(lock()))));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    if let Some(mut sockets) = HELD.take().map(ManuallyDrop::into_inner) {
        FORKS.fetch_add(1, Relaxed);
        replace(sockets.take_all());
    }
}

/// Closes each socket by putting a placeholder at its number, which its owner may still close.
fn replace(mut sockets: impl Iterator<Item = RawFd>) {
    let Some(first) = sockets.next() else { return };
    // SAFETY: these calls touch no memory. The child has no other thread, so nothing takes a number
    // meanwhile, and each socket's number is open again at the end.
    unsafe {
        // Closing first leaves room for the placeholder, even in a process at its limit of
        // descriptors.
        libc::close(first);
        let placeholder = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        if placeholder != first {
            libc::dup3(placeholder, first, libc::O_CLOEXEC);
            libc::close(placeholder);
        }
        sockets.for_each(|socket| _ = libc::dup3(first, socket, libc::O_CLOEXEC));
    }
}

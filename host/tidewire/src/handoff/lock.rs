//! The lock of a shared worker.
//!
//! The standard mutex tracks panics, which triples the cost of taking and releasing it. A shared worker tracks them
//! itself.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and a thread may sleep until it is free.
const CONTENDED: u32 = 2;

/// How often a thread looks at a held lock before it sleeps.
const SPINS_MAX: u32 = 100;
/// This bit of `admissions` is set while a thread sleeps until the next admission.
const AWAITED: u32 = 1;

/// A futex lock that a busy progress thread cannot keep from callers by taking it again at once.
pub struct Mutex<T> {
    word: AtomicU32,
    /// How many threads wait for it.
    queued: AtomicU32,
    /// Twice the number of times that a waiting thread has got the lock, plus [`AWAITED`].
    admissions: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}
// A shared worker is stopped after a panic, so nothing sees a step that is half done.
impl<T> std::panic::RefUnwindSafe for Mutex<T> {}

pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    /// A guard is shared between threads only if the value can be.
    lends: PhantomData<&'a mut T>,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self {
            word: AtomicU32::new(FREE),
            queued: AtomicU32::new(0),
            admissions: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        if !self.try_take() {
            self.queue();
        }
        MutexGuard { mutex: self, lends: PhantomData }
    }

    /// Locks, but first lets in one of the threads that already wait.
    #[inline]
    pub fn lock_last(&self) -> MutexGuard<'_, T> {
        if self.queued.load(Relaxed) > 0 {
            self.await_admission();
        }
        self.lock()
    }

    /// Waits until a queued thread has got the lock. Any thread that is queued after `admissions` was read changes
    /// that word once it has the lock, so this wait ends.
    #[cold]
    fn await_admission(&self) {
        let seen = self.admissions.load(SeqCst) | AWAITED;
        if self.queued.load(SeqCst) == 0 {
            return;
        }
        let is_same = |_: &u32| self.admissions.load(Relaxed) | AWAITED == seen;
        (0..SPINS_MAX).take_while(is_same).for_each(|_| std::hint::spin_loop());
        _ = self.admissions.compare_exchange(seen & !AWAITED, seen, SeqCst, Relaxed);
        if is_same(&0) {
            futex(&self.admissions, libc::FUTEX_WAIT, seen);
        }
    }

    #[inline(always)]
    fn try_take(&self) -> bool {
        self.word.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[cold]
    #[inline(never)]
    fn queue(&self) {
        self.queued.fetch_add(1, Relaxed);
        self.spin();
        if !self.try_take() {
            while self.word.swap(CONTENDED, Acquire) != FREE {
                futex(&self.word, libc::FUTEX_WAIT, CONTENDED);
                self.spin();
            }
        }
        self.queued.fetch_sub(1, SeqCst);
        let next = (self.admissions.load(Relaxed) & !AWAITED).wrapping_add(2);
        if self.admissions.swap(next, SeqCst) & AWAITED != 0 {
            futex(&self.admissions, libc::FUTEX_WAKE, i32::MAX as u32);
        }
    }

    /// Spins briefly while the lock is held and no thread sleeps on it.
    fn spin(&self) {
        let is_held = |_: &u32| self.word.load(Relaxed) == HELD;
        (0..SPINS_MAX).take_while(is_held).for_each(|_| std::hint::spin_loop());
    }
}

/// Waits on a futex or wakes its sleepers. A wait may end for any reason.
#[cold]
#[inline(never)]
fn futex(word: &AtomicU32, operation: i32, value: u32) {
    let (operation, no_timeout) =
        (operation | libc::FUTEX_PRIVATE_FLAG, std::ptr::null::<libc::timespec>());
    // SAFETY: the kernel only reads the word, which outlives the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, no_timeout) };
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is borrowed mutably.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.mutex.word.swap(FREE, Release) == CONTENDED {
            futex(&self.mutex.word, libc::FUTEX_WAKE, 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_take_turns_also_when_they_must_sleep() {
        let count = Mutex::new(0);
        let add = || {
            for round in 0..2000 {
                let mut count = if round % 2 == 0 { count.lock() } else { count.lock_last() };
                let before = *count;
                if round % 100 == 0 {
                    std::thread::sleep(std::time::Duration::from_micros(100));
                }
                *count = before + 1;
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(add)));
        assert_eq!(*count.lock(), 8000);
    }
}

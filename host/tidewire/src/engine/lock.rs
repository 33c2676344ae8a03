//! The lock of a station.
//!
//! The standard one tracks panics, which triples what it costs to take and release. A station does that
//! for itself.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and a thread may sleep until it is free.
const CONTENDED: u32 = 2;

/// How often a thread looks at a held lock before it sleeps.
const SPINS_MAX: u32 = 100;
/// How often a progress thread makes way for callers before it takes its own turn.
const YIELDS_MAX: u32 = 8;

/// A futex lock that a busy progress thread cannot keep from callers by taking it again at once.
pub struct Mutex<T> {
    word: AtomicU32,
    /// How many callers wait for it. This is only a hint.
    queued: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}
// A station stops a machine that has panicked, so nothing sees a step that is half done.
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

    /// Lets those who already wait go first.
    pub fn lock_last(&self) -> MutexGuard<'_, T> {
        let is_wanted = |_: &u32| self.queued.load(Relaxed) > 0;
        (0..YIELDS_MAX).take_while(is_wanted).for_each(|_| std::thread::yield_now());
        self.lock()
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
                self.futex(libc::FUTEX_WAIT, CONTENDED);
                self.spin();
            }
        }
        self.queued.fetch_sub(1, Relaxed);
    }

    /// Waits briefly for a holder behind which nobody sleeps.
    fn spin(&self) {
        let is_held = |_: &u32| self.word.load(Relaxed) == HELD;
        (0..SPINS_MAX).take_while(is_held).for_each(|_| std::hint::spin_loop());
    }

    /// A wait may end for any reason, since its caller looks at the word again.
    #[cold]
    #[inline(never)]
    fn futex(&self, operation: i32, value: u32) {
        let (operation, no_timeout) =
            (operation | libc::FUTEX_PRIVATE_FLAG, std::ptr::null::<libc::timespec>());
        // SAFETY: the kernel only reads the word, which outlives the call.
        unsafe { libc::syscall(libc::SYS_futex, self.word.as_ptr(), operation, value, no_timeout) };
    }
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
            self.mutex.futex(libc::FUTEX_WAKE, 1);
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

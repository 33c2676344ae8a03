//! Keeping the application's signals away from Tidewire's threads, which inherit their maker's mask.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

/// Blocks this thread's signals until it is dropped, except those of faults and of profilers.
pub struct SignalsBlocked(libc::sigset_t);

impl SignalsBlocked {
    /// Blocks the calling thread's signals.
    #[expect(clippy::new_without_default, reason = "it changes the thread")]
    pub fn new() -> Self {
        let [mut blocked, mut before] = [MaybeUninit::zeroed(); 2];
        // SAFETY: both sets are there to be written, and zeros are a valid one.
        unsafe {
            libc::sigfillset(blocked.as_mut_ptr());
            for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGPROF] {
                libc::sigdelset(blocked.as_mut_ptr(), signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: the call only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_blocked(signal: i32) -> bool {
        // SAFETY: the set is initialised.
        unsafe { libc::sigismember(&SignalsBlocked::new().0, signal) == 1 }
    }

    #[test]
    fn a_new_thread_takes_only_faults_and_its_maker_gets_its_signals_back() {
        let blocked = SignalsBlocked::new();
        let thread = std::thread::spawn(|| [libc::SIGINT, libc::SIGSEGV].map(is_blocked));
        drop(blocked);
        assert_eq!((thread.join().unwrap(), is_blocked(libc::SIGINT)), ([true, false], false));
    }
}

//! Waiting for other ranks, in short turns that an embedder can wrap and interrupt.

use super::error::{GroupError, Result};
use crate::{Error, SpinWait};
use std::time::{Duration, Instant};

/// Is given each turn of a wait to run, and returns whether the wait may go on.
pub type WaitHook = fn(turn: &mut (dyn FnMut() + Send)) -> bool;

/// The longest turn.
const TURN: Duration = Duration::from_millis(100);
/// An answer that is under way is waited for this long past a timeout, so that a timeout of 0 still
/// makes one attempt.
const GRACE: Duration = Duration::from_secs(2);
/// A wait that polls spins briefly if that pays. Then it sleeps for an eighth of its age, within limits.
const SLEEP_MIN: Duration = Duration::from_micros(10);
const SLEEP_MAX: Duration = Duration::from_millis(1);
/// How often a wait looks whether the ranks that it waits for are alive.
const INQUIRY_INTERVAL: Duration = Duration::from_millis(10);

/// What follows a pause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AfterPause {
    Retry,
    /// Look for lost ranks first.
    Inquire,
    GiveUp,
}

/// The time that one call may take. It reads no clock until the call has to wait.
pub(crate) struct Deadline {
    pub timeout: Duration,
    hook: Option<WaitHook>,
    started: Option<Instant>,
    inquired: Duration,
    spin: SpinWait,
}

impl Deadline {
    #[inline]
    pub const fn new(timeout: Duration, hook: Option<WaitHook>) -> Self {
        Self { timeout, hook, started: None, inquired: Duration::ZERO, spin: SpinWait::new() }
    }

    pub fn left(&mut self) -> Duration {
        self.timeout.saturating_sub(self.waited())
    }

    pub fn left_with_grace(&mut self) -> Duration {
        self.timeout.saturating_add(GRACE).saturating_sub(self.waited())
    }

    /// Calls `wait` for at most one turn. Returns `None` if that turn has run out.
    pub fn turn<T: Send>(
        &mut self,
        left: Duration,
        wait: impl Fn(Duration) -> crate::Result<T> + Sync,
    ) -> Result<Option<crate::Result<T>>> {
        let mut result = None;
        self.run(&mut || result = Some(wait(left.min(TURN))))?;
        Ok(result.filter(|result| !matches!(result, Err(Error::TimedOut(_)))))
    }

    /// Calls `wait` in turns until it has an answer, or the grace is over too.
    pub fn answer<T: Send>(
        &mut self,
        wait: impl Fn(Duration) -> crate::Result<T> + Sync,
    ) -> Result<Option<crate::Result<T>>> {
        loop {
            let left = self.left_with_grace();
            let answer = self.turn(left, &wait)?;
            if answer.is_some() || left <= TURN {
                return Ok(answer);
            }
        }
    }

    /// Lets others run between two looks at something that wakes nobody.
    pub fn pause(&mut self) -> Result<AfterPause> {
        let waited = self.waited();
        if waited >= self.timeout {
            return Ok(AfterPause::GiveUp);
        }
        let spins = self.spin.spins(waited);
        self.run(&mut || match spins {
            true => std::hint::spin_loop(),
            false => std::thread::sleep((waited / 8).clamp(SLEEP_MIN, SLEEP_MAX)),
        })?;
        if waited - self.inquired < INQUIRY_INTERVAL {
            return Ok(AfterPause::Retry);
        }
        self.inquired = waited;
        Ok(AfterPause::Inquire)
    }

    /// Runs one turn, through the hook if there is one. After an interruption only the grace is left, for cleaning
    /// up.
    pub fn run(&mut self, turn: &mut (dyn FnMut() + Send)) -> Result<()> {
        match self.hook {
            None => turn(),
            Some(hook) if hook(turn) => {}
            Some(_) => {
                self.timeout = self.timeout.min(self.waited());
                return Err(GroupError::Interrupted);
            }
        }
        Ok(())
    }

    fn waited(&mut self) -> Duration {
        self.started.get_or_insert_with(Instant::now).elapsed()
    }
}

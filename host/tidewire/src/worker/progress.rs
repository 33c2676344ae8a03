//! Making progress: when the clock and the sockets are looked at, and how a wait spins and sleeps.

use super::Worker;
use crate::base::Spinner;
use crate::{EndpointId, Error, RequestId, Result};
use std::time::{Duration, Instant};
use tidewire_core::Progress;
use tidewire_fork::OwningProcess;

/// `progress` reads the clock when it is idle or has batches, and else after this many calls.
pub(super) const BUSY_TURNS_MAX: u32 = 256;
/// `progress` looks at the sockets this often.
const UPKEEP_INTERVAL_US: u64 = 250;
/// The longest sleep of a worker whose driver cannot wake it.
const NAP: Duration = Duration::from_millis(1);

/// Making progress.
impl Worker {
    /// Does a bounded amount of work, and returns whether there was any.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn progress(&mut self) -> bool {
        if self.registry.has_dropped() {
            return self.progress_and_reap();
        }
        let progress = self.core.progress();
        if !progress.idle && !progress.chores && !progress.notifications {
            self.busy_turns_left -= 1;
            if self.busy_turns_left > 0 {
                return true;
            }
        }
        self.progress_slow_path(progress)
    }

    /// Makes progress, and sleeps for up to `timeout` if there is none to make. A peer's access to a
    /// pinned region does not wake it; a completion, notification or connection does.
    pub fn sleep(&mut self, timeout: Duration) {
        if self.progress() {
            return;
        }
        let timeout = if self.core.arm() { timeout } else { timeout.min(NAP) };
        // Until it has looked at every endpoint with waiting work, the core is not idle.
        let progress = self.core.progress();
        self.upkeep(if progress.idle && !progress.chores { timeout } else { Duration::ZERO });
    }

    /// Makes progress until a request has ended, and takes its completion. On success that has an
    /// atomic's old value, and 0 for anything else.
    pub fn wait(&mut self, request: RequestId, timeout: Duration) -> Result<u64> {
        Ok(self.wait_until(timeout, |worker| worker.completion_of(request))?.result?)
    }

    /// Makes progress until an endpoint is connected, or cannot be. Its events are left to be taken.
    pub fn wait_connected(&mut self, endpoint: EndpointId, timeout: Duration) -> Result<()> {
        self.wait_until(timeout, |worker| worker.connected(endpoint))
    }

    /// Makes progress until `check` gives a value or an error. It spins briefly if that pays, and then sleeps
    /// until the worker has something to do, so `check` should ask the worker, not look at memory.
    pub fn wait_until<T>(
        &mut self,
        timeout: Duration,
        mut check: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        if let Some(value) = check(self)? {
            return Ok(value);
        }
        Spinner::with_own(|spinner| {
            let mut started = None;
            spinner.begin_wait();
            loop {
                let moved = self.progress();
                if moved {
                    spinner.note_work(Instant::now);
                }
                if let Some(value) = check(self)? {
                    return Ok(value);
                }
                let now = Instant::now();
                match now - *started.get_or_insert(now) {
                    waited if waited >= timeout => return Err(Error::TimedOut(timeout)),
                    _ if moved => {}
                    _ if spinner.spins(now) => std::hint::spin_loop(),
                    waited => self.sleep(timeout - waited),
                }
            }
        })
    }

    /// Makes progress while dropped regions are still registered. It deregisters them before the turn, so that no
    /// peer is served from one that no work uses, and again after it, so that each is gone before the end of its
    /// last work can be seen.
    #[cold]
    #[inline(never)]
    fn progress_and_reap(&mut self) -> bool {
        self.reap();
        let progress = self.core.progress();
        self.reap();
        self.progress_slow_path(progress)
    }

    /// Deregisters the dropped regions that no work uses.
    pub(crate) fn reap(&mut self) {
        assert!(self.process.is_current(), "{}", OwningProcess::ADVICE);
        self.registry.reap(&mut self.core);
    }

    /// The slow side of [`progress`](Self::progress).
    #[inline(never)]
    fn progress_slow_path(&mut self, progress: Progress) -> bool {
        let is_due =
            self.update_clock() - self.last_upkeep_us >= UPKEEP_INTERVAL_US || progress.chores;
        let moved =
            if is_due { self.upkeep(Duration::ZERO) } else { self.unread.collect(&mut self.core) };
        moved | !progress.idle
    }

    pub(crate) fn update_clock(&mut self) -> u64 {
        let now_us = self.control.now_us();
        self.core.set_time(now_us);
        self.pace_clock();
        now_us
    }

    /// Has the clock read at every turn while deadlines, speeds and timings depend on it.
    pub(crate) fn pace_clock(&mut self) {
        self.busy_turns_left = if self.core.has_pending_tasks() { 1 } else { BUSY_TURNS_MAX };
    }

    pub(crate) fn upkeep(&mut self, max_wait: Duration) -> bool {
        self.reap();
        // The senders of notifications that are taken here are owed credit, which the next progress sends, so the
        // turn must not sleep.
        let has_taken = self.unread.collect(&mut self.core);
        let moved =
            self.control.turn(&mut self.core, if has_taken { Duration::ZERO } else { max_wait });
        self.journal.collect(&mut self.core);
        self.last_upkeep_us = self.update_clock();
        self.forget_ended();
        let moved = moved | has_taken | self.unread.collect(&mut self.core);
        // Work may have ended with its endpoint, or at its deadline.
        self.reap();
        moved
    }
}

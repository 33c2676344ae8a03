//! The handoff between callers and one progress thread: who sleeps, who wakes whom, and the end.
//!
//! One lock guards a worker and all who wait for it. The lock is never held while sleeping, nor while a waker runs
//! or is dropped, since that may drop a handle. Starting work takes the lock once. A wait takes it only to drive the
//! worker, since [`WorkIds`] tells of a success without it.

use super::interface::{Closed, DrivenWorker, Outcome, Sleeper, Turn, Waiter, Wakeup};
use super::state::{Deferred, LockedState, Topic};
use super::sync::{Mutex, MutexGuard, spin_loop};
use super::work_ids::{WorkId, WorkIds};
use std::mem::replace;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::Waker;
use std::time::Duration;

/// A worker behind a lock, with the work ids of its handles and the wake-ups of its sleepers.
pub struct SharedWorker<M: DrivenWorker, B: Wakeup> {
    state: Mutex<LockedState<M>>,
    work_ids: WorkIds,
    wakeup: B,
    /// Hints for a progress thread that stands by: a count that rises as each turn of a waiting caller begins and
    /// ends, and whether a caller leads.
    waiters_turns: AtomicU32,
    is_led: AtomicBool,
}

/// The most workers that are ever locked together.
pub const WORKERS_MAX: usize = 16;
/// Callers that take this many turns during one standby need no help from the progress thread.
const BUSY_TURNS: u32 = 16;
const INHERITED: &str = "the engine is the parent process's: make a new one after a fork";

impl<M: DrivenWorker, B: Wakeup> SharedWorker<M, B> {
    pub fn new(worker: M, wakeup: B, work_ids_max: usize) -> Self {
        let state = Mutex::new(LockedState::new(worker));
        Self {
            state,
            work_ids: WorkIds::new(work_ids_max),
            wakeup,
            waiters_turns: AtomicU32::new(0),
            is_led: AtomicBool::new(false),
        }
    }

    /// Runs the progress thread, until [`stop`](Self::stop). `stays_awake` is told whether a turn found work, and
    /// says whether to look again without sleeping.
    pub fn serve(&self, mut stays_awake: impl FnMut(bool) -> bool) {
        let mut standbys = 0;
        loop {
            let turn = self.run_locked(self.state.lock_last(), |state| {
                (!state.is_stopped()).then(|| state.serve(&self.work_ids, &mut stays_awake))
            });
            match turn {
                None => return,
                Some(None) => {
                    self.stand_by(&mut standbys);
                    continue;
                }
                Some(Some(Turn::Moved)) => {}
                Some(Some(Turn::Idle)) => spin_loop(),
                Some(Some(Turn::Armed(timeout))) => {
                    self.wakeup.wait(Sleeper::ProgressThread, timeout)
                }
            }
            standbys = 0;
        }
    }

    /// Stands by for as long as callers keep driving the worker, so as not to take the lock from them.
    fn stand_by(&self, streak: &mut u32) {
        let mut before = self.waiters_turns.load(Relaxed);
        while !self.wakeup.stand_by(*streak) {
            *streak = streak.saturating_add(1);
            let turns = self.waiters_turns.load(Relaxed);
            // Callers whose turns are long take few of them, but then one is usually under way, and the count is
            // odd.
            let enough = if turns % 2 == 1 { 2 } else { 2 * BUSY_TURNS };
            if !self.is_led.load(Relaxed)
                && turns.wrapping_sub(replace(&mut before, turns)) < enough
            {
                return;
            }
        }
    }

    /// Lets a caller that waits drive the worker in the progress thread's place, unless another does.
    pub fn lead(&self) -> Option<Leadership<'_, M, B>> {
        self.locked_if_ours(LockedState::lead)?.then(|| {
            self.is_led.store(true, Relaxed);
            Leadership(self)
        })
    }

    /// Ends all work and wakes all waiters, before it returns. From then on no work is taken.
    pub fn stop(&self) {
        self.locked_if_ours(|state| {
            if !state.is_stopped() {
                state.worker.stop();
                state.collect(&self.work_ids);
                state.give_up();
            }
        });
    }

    /// Fails in a forked child. There, calls that can fail do so, those that only let go do nothing, and the others
    /// panic.
    #[inline]
    pub fn check_process(&self) -> Result<(), Closed> {
        if self.wakeup.is_inherited() { Err(Closed::Inherited) } else { Ok(()) }
    }

    /// Looks at the worker, without giving it anything to do.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut M) -> T) -> T {
        let found = self.locked_if_ours(|state| look(&mut state.worker));
        found.expect(INHERITED)
    }

    /// Like [`inspect`](Self::inspect), for several workers at one moment.
    pub fn inspect_all<T>(workers: &[Arc<Self>], look: impl FnOnce(Vec<&mut M>) -> T) -> T {
        Self::all_locked(workers, |states| {
            look(states.iter_mut().flatten().map(|state| &mut state.worker).collect())
        })
    }

    /// Takes what the worker has to report, so that it is [told](DrivenWorker::note_end) of all work
    /// that has failed.
    pub fn collect(&self) {
        self.locked_if_ours(|state| state.collect(&self.work_ids));
    }

    /// Gives the worker something to do.
    #[inline]
    pub fn update<T>(&self, act: impl FnOnce(&mut M) -> T) -> Result<T, Closed> {
        self.try_locked(|state| state.update().map(act))
    }

    /// Like [`update`](Self::update), for a caller that comes again and again and must not keep the lock from
    /// others.
    pub fn update_fairly<T>(&self, act: impl FnOnce(&mut M) -> T) -> Result<T, Closed> {
        self.check_process()?;
        self.run_locked(self.state.lock_last(), |state| state.update().map(act))
    }

    /// Starts work, whose work id lasts until [`release`](Self::release).
    pub fn start<E: From<Closed>>(
        &self,
        tag: M::Tag,
        submit: impl FnOnce(&mut M) -> Result<M::Key, E>,
    ) -> Result<WorkId, E> {
        self.try_locked(|state| state.start(&self.work_ids, tag, submit))
    }

    /// Like [`start`](Self::start), for work that may succeed as it is submitted. Such work must leave the
    /// worker armed, and the progress thread sleeps on.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn perform<E: From<Closed>>(
        &self,
        tag: M::Tag,
        submit: impl FnOnce(&mut M) -> Result<M::Key, E>,
    ) -> Result<WorkId, E> {
        self.check_process()?;
        // Each way out lets go of the lock for itself, so a success is not stored as if it were an error.
        let mut call = LockedCall { shared: self, state: Some(self.state.lock()) };
        let (state, work_ids) = (call.state(), &self.work_ids);
        if let Err(closed) = state.check_room(work_ids) {
            return Err(call.refuse(closed).into());
        }
        let work_id = match submit(&mut state.worker) {
            Ok(key) => state.issue(work_ids, key, tag),
            Err(error) => return Err(call.refuse(error)),
        };
        match state.worker.ended_request() {
            Some((key, outcome)) => state.end_at_once(work_ids, work_id, key, outcome),
            None => state.note_new_work(),
        }
        call.leave();
        Ok(work_id)
    }

    /// Starts work on each of the workers, or on none unless each passes `check`.
    pub fn start_all<E: From<Closed>>(
        workers: &[Arc<Self>],
        tag: M::Tag,
        check: impl Fn(&mut M) -> Result<(), E>,
        submit: impl Fn(&mut M) -> Result<M::Key, E>,
    ) -> Result<[Option<WorkId>; WORKERS_MAX], E> {
        workers.iter().try_for_each(|shared| shared.check_process())?;
        Self::all_locked(workers, |states| {
            for (shared, state) in workers.iter().zip(states.iter_mut().flatten()) {
                state.check_room(&shared.work_ids)?;
                check(&mut state.worker)?;
            }
            let mut work_ids = [None; WORKERS_MAX];
            for (at, state) in states.iter_mut().flatten().enumerate() {
                work_ids[at] = Some(state.start(&workers[at].work_ids, tag, &submit)?);
            }
            Ok(work_ids)
        })
    }

    /// Like [`inspect`](Self::inspect), with the key of a work id's work, unless that is a request that
    /// has succeeded.
    pub fn inspect_work<T>(&self, work_id: WorkId, look: impl FnOnce(&mut M, M::Key) -> T) -> T {
        let found = self.locked_if_ours(|state| {
            let key = state.key(&self.work_ids, work_id);
            look(&mut state.worker, key)
        });
        found.expect(INHERITED)
    }

    /// Calls `act` if the work is still under way.
    pub fn if_pending<T>(
        &self,
        work_id: WorkId,
        act: impl FnOnce(&mut M, M::Key) -> T,
    ) -> Option<T> {
        self.locked_if_ours(|state| {
            let is_pending = state.outcome(&self.work_ids, work_id).is_none();
            let key = is_pending.then(|| state.key(&self.work_ids, work_id))?;
            state.update().ok().map(|worker| act(worker, key))
        })?
    }

    /// Gives a work id back without the lock, if its request has succeeded. Returns whether it did.
    #[inline(always)]
    pub fn try_release(&self, work_id: WorkId) -> bool {
        self.work_ids.give_back_if_succeeded(work_id)
    }

    /// Gives a work id back. If its work is still under way, `abandon` is called, and the work is
    /// freed when it has ended.
    pub fn release(&self, work_id: WorkId, abandon: impl FnOnce(&mut M, M::Key)) {
        let _dropped_unlocked =
            self.locked_if_ours(|state| state.release(&self.work_ids, work_id, abandon));
    }

    /// What a piece of work gave, if it is known to have succeeded. This takes no lock.
    #[inline]
    pub fn success(&self, work_id: WorkId) -> Option<u64> {
        self.check_process().ok().and_then(|()| self.work_ids.success(work_id))
    }

    /// Like [`success`](Self::success), for a caller that will wait. If there is none yet, it drives the
    /// worker once and looks again.
    #[inline(always)]
    pub fn drive_to_success(&self, work_id: WorkId) -> Option<u64> {
        self.check_process().ok()?;
        if let Some(value) = self.work_ids.success(work_id) {
            return Some(value);
        }
        self.drive();
        self.work_ids.success(work_id)
    }

    /// Drives the worker once. The code is long, so it is inlined only where it has one caller.
    #[inline]
    fn drive(&self) {
        self.run_locked(
            self.state.lock(),
            #[inline(always)]
            |state| state.drive_for_caller(&self.work_ids),
        );
    }

    /// How a piece of work has ended. If it has not, the waiter is woken when it does.
    pub fn outcome(&self, work_id: WorkId, waiter: Waiter) -> Result<Option<Outcome<M>>, Closed> {
        self.watch(
            waiter,
            |state| state.outcome(&self.work_ids, work_id),
            |state| state.await_work(&self.work_ids, work_id, waiter),
        )
    }

    /// What `check` finds. If that is nothing, the waiter is woken when there is `news`.
    pub fn find<T>(
        &self,
        news: u8,
        waiter: Waiter,
        mut check: impl FnMut(&mut M) -> Option<T>,
    ) -> Result<Option<T>, Closed> {
        self.watch(
            waiter,
            // Taking something may leave work, such as returning credit.
            |state| check(&mut state.worker).inspect(|_| state.wake_sleeper()),
            |state| state.add_watcher(Topic::News(news), waiter),
        )
    }

    /// Like [`find`](Self::find), for a step that gives the worker work, and so is not taken after a stop.
    pub fn offer<T>(
        &self,
        news: u8,
        waiter: Waiter,
        mut step: impl FnMut(&mut M) -> Option<T>,
    ) -> Result<Option<T>, Closed> {
        self.watch(
            waiter,
            |state| {
                state.wake_sleeper();
                (!state.is_stopped()).then(|| step(&mut state.worker))?
            },
            |state| state.add_watcher(Topic::News(news), waiter),
        )
    }

    pub fn forget(&self, waiter: u64) {
        let _dropped_unlocked = self.locked_if_ours(|state| state.remove_watcher(waiter));
    }

    /// See [`LockedState::watch`]. `enlist` returns the waker that the waiter's replaces.
    fn watch<T>(
        &self,
        waiter: Waiter,
        check: impl FnMut(&mut LockedState<M>) -> Option<T>,
        enlist: impl FnOnce(&mut LockedState<M>) -> Option<Waker>,
    ) -> Result<Option<T>, Closed> {
        self.check_process()?;
        let mut _dropped_unlocked = None;
        // A waiter that asks again and again must not keep the lock from others.
        let asks_again = matches!(waiter, Waiter::Spinning | Waiter::Leader { .. });
        let state = if asks_again { self.state.lock_last() } else { self.state.lock() };
        self.run_locked(state, |state| {
            let turns = self.waiters_turns.load(Relaxed);
            self.waiters_turns.store(turns.wrapping_add(1), Relaxed);
            let found = state
                .watch(&self.work_ids, waiter, check, |state| _dropped_unlocked = enlist(state));
            self.waiters_turns.store(turns.wrapping_add(2), Relaxed);
            found
        })
    }

    #[inline(always)]
    fn try_locked<T, E: From<Closed>>(
        &self,
        act: impl FnOnce(&mut LockedState<M>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.check_process()?;
        self.run_locked(self.state.lock(), act)
    }

    fn locked_if_ours<T>(&self, act: impl FnOnce(&mut LockedState<M>) -> T) -> Option<T> {
        self.check_process().ok().map(|()| self.run_locked(self.state.lock(), act))
    }

    /// Runs `act` with all of the workers locked. That cannot deadlock: nothing else holds two locks, and the order
    /// is fixed.
    fn all_locked<T>(
        workers: &[Arc<Self>],
        act: impl FnOnce(&mut [Option<MutexGuard<LockedState<M>>>]) -> T,
    ) -> T {
        let lock = |at| workers.get(at).map(|shared: &Arc<Self>| shared.state.lock());
        let result = act(&mut std::array::from_fn::<_, WORKERS_MAX, _>(lock));
        // The wake-ups and drops that `act` has deferred are done now, when no other lock is held.
        workers.iter().for_each(|shared| shared.inspect(|_| ()));
        result
    }

    #[inline(always)]
    fn run_locked<T>(
        &self,
        state: MutexGuard<LockedState<M>>,
        act: impl FnOnce(&mut LockedState<M>) -> T,
    ) -> T {
        let mut call = LockedCall { shared: self, state: Some(state) };
        let result = act(call.state());
        call.leave();
        result
    }

    /// Unlocks, and does the wake-ups and drops that had to wait until the lock is free.
    #[cold]
    #[inline(never)]
    fn unlock_and_do_deferred<'a>(&'a self, mut state: MutexGuard<'a, LockedState<M>>) {
        loop {
            let Deferred { wakeups, wakers, deferred_drops } = state.take_deferred();
            let is_more_due = state.has_deferred();
            drop(state);
            wakeups.into_iter().flatten().for_each(|sleeper| self.wakeup.wake(sleeper));
            wakers.into_iter().flatten().for_each(Waker::wake);
            drop(deferred_drops);
            if !is_more_due {
                return;
            }
            state = self.state.lock();
        }
    }

    #[cold]
    #[inline(never)]
    fn poison<'a>(&'a self, mut state: MutexGuard<'a, LockedState<M>>) {
        state.worker.poison();
        state.give_up();
        self.unlock_and_do_deferred(state);
    }
}

/// The right to ask as [`Waiter::Leader`]. The progress thread stands by until it is dropped.
pub struct Leadership<'a, M: DrivenWorker, B: Wakeup>(&'a SharedWorker<M, B>);

impl<M: DrivenWorker, B: Wakeup> Leadership<'_, M, B> {
    /// Sleeps after a turn that has armed the worker, until that has an event or is touched.
    pub fn sleep(&self, timeout: Duration) {
        self.0.wakeup.wait(Sleeper::Leader, timeout);
    }
}

impl<M: DrivenWorker, B: Wakeup> Drop for Leadership<'_, M, B> {
    fn drop(&mut self) {
        self.0.is_led.store(false, Relaxed);
        self.0.locked_if_ours(LockedState::resign);
    }
}

/// Holds the lock during a call. If it still does when it is dropped, the call has panicked.
struct LockedCall<'a, M: DrivenWorker, B: Wakeup> {
    shared: &'a SharedWorker<M, B>,
    state: Option<MutexGuard<'a, LockedState<M>>>,
}

impl<M: DrivenWorker, B: Wakeup> LockedCall<'_, M, B> {
    #[inline(always)]
    fn state(&mut self) -> &mut LockedState<M> {
        self.state.as_mut().expect("it is there until the call ends")
    }

    #[inline(always)]
    fn leave(mut self) {
        match self.state.take() {
            Some(state) if state.has_deferred() => {
                self.shared.unlock_and_do_deferred(state);
            }
            _ => {}
        }
    }

    /// Leaves after a submit has failed. That may be for lack of room, which progress makes.
    #[cold]
    #[inline(never)]
    fn refuse<E>(mut self, error: E) -> E {
        self.state().note_new_work();
        self.leave();
        error
    }
}

impl<M: DrivenWorker, B: Wakeup> Drop for LockedCall<'_, M, B> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            self.shared.poison(state);
        }
    }
}

//! All that a shared worker's lock guards: the worker, its work, and those who wait or sleep.

use super::interface::{Closed, DrivenWorker, Outcome, Sleeper, Turn, Waiter};
use super::work_ids::{FreeList, WorkId, WorkIds};
use std::mem::take;
use std::task::Waker;

/// Room for this many waiters, besides the futures of the work, is allocated at the start.
const WATCHERS: usize = 64;
const SLOTS_PER_STEP: usize = 1024;
const WAKERS_PER_UNLOCK: usize = 16;
/// A caller that alternates with the progress thread for this many turns is polling, so the progress thread stands
/// by.
const SHARED_TURNS_MAX: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Work(WorkId),
    News(u8),
}

/// One of the worker's slots.
struct WorkerSlot<M: DrivenWorker> {
    work_id: WorkId,
    state: SlotState,
    /// The work that had the slot last.
    work: Option<(M::Key, M::Tag)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SlotState {
    #[default]
    Vacant,
    /// Its work is under way, and nobody sleeps until it ends.
    Pending,
    /// Its work is under way, and the work's future or a watcher may sleep until it ends.
    Awaited,
    /// The work's handle is gone, and it is freed when it ends.
    Abandoned,
}

/// The state of a work id that is kept under the lock. A success that nobody sleeps for never touches it.
struct WorkRecord<M: DrivenWorker> {
    /// The work and its outcome, once it has ended, unless that is a success which [`WorkIds`] has published.
    ended: Option<(M::Key, Outcome<M>)>,
    /// The waker of its one future, while it is awaited.
    owner: Option<Waker>,
}

/// What must wait until the lock is free.
pub struct Deferred<M: DrivenWorker> {
    pub wakeups: [Option<Sleeper>; 2],
    pub wakers: [Option<Waker>; WAKERS_PER_UNLOCK],
    pub deferred_drops: M::DeferredDrops,
}

pub struct LockedState<M: DrivenWorker> {
    pub worker: M,
    /// `slots` and `records` grow to the highest slot and work id that have been used.
    slots: Vec<WorkerSlot<M>>,
    records: Vec<WorkRecord<M>>,
    free_list: FreeList,
    watchers: Vec<(u64, Topic, Waker)>,
    /// The wakers to call once the lock is free.
    due: Vec<Waker>,
    /// The thread that sleeps on the armed worker. It must be woken if any other thread touches the worker.
    sleeper: Option<Sleeper>,
    /// Whether the progress thread leaves the worker to callers who drive it. It will look again soon.
    is_standing_by: bool,
    has_leader: bool,
    /// The sleepers to wake once the lock is free.
    wakeups: [Option<Sleeper>; 2],
    /// Whether `wakeups` or `due` may have anything.
    has_deferred: bool,
    /// Whether a caller has given the worker work since the progress thread's last turn.
    has_new_work: bool,
    /// Whether a caller has driven the worker since the progress thread's last turn.
    is_driven: bool,
    /// How many of the progress thread's turns in a row have each followed a caller's.
    shared_turns: u8,
    is_stopped: bool,
}

/// Driving and sleeping.
impl<M: DrivenWorker> LockedState<M> {
    pub fn new(worker: M) -> Self {
        Self {
            slots: Vec::new(),
            records: Vec::new(),
            worker,
            free_list: FreeList::EMPTY,
            watchers: Vec::with_capacity(WATCHERS),
            due: Vec::with_capacity(WATCHERS),
            sleeper: None,
            is_standing_by: false,
            has_leader: false,
            wakeups: [None; 2],
            has_deferred: false,
            has_new_work: false,
            is_driven: false,
            shared_turns: 0,
            is_stopped: false,
        }
    }

    #[inline(always)]
    pub const fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Takes one turn of the progress thread. Returns `None` if that thread should stand by, since callers drive the
    /// worker.
    pub fn serve(
        &mut self,
        work_ids: &WorkIds,
        mut stays_awake: impl FnMut(bool) -> bool,
    ) -> Option<Turn> {
        self.sleeper.take_if(|sleeper| *sleeper == Sleeper::ProgressThread);
        let moved = !self.has_leader && self.drive_out_of_line(work_ids);
        let was_driven = take(&mut self.is_driven);
        self.shared_turns = if was_driven && moved { self.shared_turns + 1 } else { 0 };
        let is_spare = was_driven && (!moved || self.shared_turns == SHARED_TURNS_MAX);
        self.shared_turns %= SHARED_TURNS_MAX;
        self.is_standing_by = self.has_leader || is_spare;
        let stays_awake = stays_awake(moved | self.is_standing_by | take(&mut self.has_new_work));
        (!self.is_standing_by)
            .then(|| self.end_turn(work_ids, Sleeper::ProgressThread, moved, !stays_awake))
    }

    fn end_turn(&mut self, work_ids: &WorkIds, who: Sleeper, moved: bool, may_sleep: bool) -> Turn {
        if moved || !may_sleep {
            return if moved { Turn::Moved } else { Turn::Idle };
        }
        let timeout = self.worker.arm();
        self.collect(work_ids);
        self.sleeper = timeout.and(Some(who));
        timeout.map_or(Turn::Moved, Turn::Armed)
    }

    /// Makes the caller the leader, unless there is one.
    pub fn lead(&mut self) -> bool {
        let is_first = !std::mem::replace(&mut self.has_leader, true);
        if is_first {
            self.wake_sleeper();
        }
        is_first
    }

    /// Ends the leader's term. The progress thread needs no wake-up: it has only stood by since the leader came.
    pub fn resign(&mut self) {
        (self.has_leader, self.sleeper, self.is_driven) = (false, None, true);
    }

    /// Drives the worker once for a caller that will wait.
    #[inline(always)]
    pub fn drive_for_caller(&mut self, work_ids: &WorkIds) {
        if !self.is_stopped {
            self.is_driven = true;
            self.wake_sleeper();
            self.drive(work_ids);
        }
    }

    /// Drives the worker once, unless `check` finds something first. If it still finds nothing, a waiter
    /// that will be woken is left to `enlist`.
    pub fn watch<T>(
        &mut self,
        work_ids: &WorkIds,
        waiter: Waiter,
        mut check: impl FnMut(&mut Self) -> Option<T>,
        enlist: impl FnOnce(&mut Self),
    ) -> Result<Option<T>, Closed> {
        if let Waiter::Leader { .. } = waiter {
            self.sleeper = None;
        }
        if let Some(found) = check(self) {
            return Ok(Some(found));
        }
        if self.is_stopped {
            return Err(Closed::Stopped);
        }
        self.wake_sleeper();
        let moved = self.drive_out_of_line(work_ids);
        let found = check(self);
        match waiter {
            Waiter::Spinning => self.is_driven = true,
            Waiter::Leader { may_sleep, turn } if found.is_none() => {
                turn.set(self.end_turn(work_ids, Sleeper::Leader, moved, may_sleep));
                // Arming is a turn too.
                return Ok(may_sleep.then(|| check(self)).flatten());
            }
            Waiter::Owner(_) | Waiter::Other(..) if found.is_none() => {
                enlist(self);
                self.is_driven = false;
                if !self.has_leader {
                    self.end_standby();
                }
            }
            _ => {}
        }
        Ok(found)
    }

    /// Makes progress, and returns whether there was any.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn drive(&mut self, work_ids: &WorkIds) -> bool {
        let moved = self.worker.progress();
        self.collect(work_ids);
        moved
    }

    /// The worker's progress is long, so all callers but [`Self::drive_for_caller`] share this copy.
    #[inline(never)]
    fn drive_out_of_line(&mut self, work_ids: &WorkIds) -> bool {
        self.drive(work_ids)
    }

    /// Wakes the thread that sleeps on the worker, since a caller is about to touch the worker and may disarm it.
    #[inline(always)]
    pub fn wake_sleeper(&mut self) {
        if let Some(sleeper) = self.sleeper {
            self.sleeper = None;
            self.wake(sleeper);
        }
    }

    fn end_standby(&mut self) {
        if take(&mut self.is_standing_by) {
            self.wake(Sleeper::ProgressThread);
        }
    }

    #[inline]
    const fn wake(&mut self, sleeper: Sleeper) {
        (self.wakeups[sleeper as usize], self.has_deferred) = (Some(sleeper), true);
    }

    #[inline(always)]
    pub fn has_deferred(&self) -> bool {
        self.has_deferred || self.worker.has_deferred_drops()
    }

    /// Takes what must be done once the lock is free. If there are many wakers, some are left for the next call.
    pub fn take_deferred(&mut self) -> Deferred<M> {
        let wakers = [(); WAKERS_PER_UNLOCK].map(|()| self.due.pop());
        self.has_deferred = !self.due.is_empty();
        Deferred {
            wakeups: take(&mut self.wakeups),
            wakers,
            deferred_drops: self.worker.take_deferred_drops(),
        }
    }
}

/// Work, and those who wait for it.
impl<M: DrivenWorker> LockedState<M> {
    #[inline(always)]
    pub fn update(&mut self) -> Result<&mut M, Closed> {
        if self.is_stopped {
            return Err(Closed::Stopped);
        }
        self.note_new_work();
        Ok(&mut self.worker)
    }

    #[inline(always)]
    pub fn note_new_work(&mut self) {
        self.has_new_work = true;
        self.wake_sleeper();
    }

    /// Gives a work id back, or has that done when its work has ended. Returns its owner's waker.
    pub fn release(
        &mut self,
        work_ids: &WorkIds,
        work_id: WorkId,
        abandon: impl FnOnce(&mut M, M::Key),
    ) -> Option<Waker> {
        if self.outcome(work_ids, work_id).is_some() {
            self.free(work_ids, work_id);
            return None;
        }
        let key = self.key(work_ids, work_id);
        _ = self.update().map(|worker| abandon(worker, key));
        self.slot(key).state = SlotState::Abandoned;
        self.records[work_id.index()].owner.take()
    }

    pub fn start<E: From<Closed>>(
        &mut self,
        work_ids: &WorkIds,
        tag: M::Tag,
        submit: impl FnOnce(&mut M) -> Result<M::Key, E>,
    ) -> Result<WorkId, E> {
        self.check_room(work_ids)?;
        let key = submit(self.update()?)?;
        Ok(self.issue(work_ids, key, tag))
    }

    /// Gives a work id to work that has just been submitted, after [`check_room`](Self::check_room).
    #[inline(always)]
    pub fn issue(&mut self, work_ids: &WorkIds, key: M::Key, tag: M::Tag) -> WorkId {
        let index = self.worker.slot(key);
        let work_id = work_ids.take(&mut self.free_list, index);
        let slot = match self.slots.get_mut(index) {
            Some(slot) => slot,
            None => self.add_slots(index),
        };
        debug_assert!(slot.state == SlotState::Vacant, "two pieces of work have one slot");
        *slot = WorkerSlot { work_id, state: SlotState::Pending, work: Some((key, tag)) };
        work_id
    }

    #[cold]
    #[inline(never)]
    fn add_slots(&mut self, index: usize) -> &mut WorkerSlot<M> {
        let vacant = || WorkerSlot { work_id: WorkId::NONE, state: SlotState::Vacant, work: None };
        self.slots.resize_with((index + 1).next_multiple_of(SLOTS_PER_STEP), vacant);
        &mut self.slots[index]
    }

    /// Refills the free list, and returns whether it now has a work id.
    #[cold]
    #[inline(never)]
    fn refill(&mut self, work_ids: &WorkIds) -> bool {
        work_ids.refill(&mut self.free_list);
        self.records.resize_with(self.free_list.used(), || WorkRecord { ended: None, owner: None });
        self.due.reserve((self.records.len() + WATCHERS).saturating_sub(self.due.len()));
        !self.free_list.is_empty()
    }

    /// Ends a request that was found ended right after the work of `work_id` was submitted. Most likely it is that
    /// very work.
    #[inline(never)]
    pub fn end_at_once(
        &mut self,
        work_ids: &WorkIds,
        work_id: WorkId,
        key: M::Key,
        outcome: Outcome<M>,
    ) {
        self.end_request(work_ids, key, outcome);
        if work_ids.success(work_id).is_none() {
            self.note_new_work();
        }
    }

    #[inline(always)]
    pub fn check_room(&mut self, work_ids: &WorkIds) -> Result<(), Closed> {
        if self.is_stopped {
            return Err(Closed::Stopped);
        }
        if !self.free_list.is_empty() || self.refill(work_ids) { Ok(()) } else { Err(Closed::Full) }
    }

    #[inline(always)]
    fn slot(&mut self, key: M::Key) -> &mut WorkerSlot<M> {
        &mut self.slots[self.worker.slot(key)]
    }

    /// The key of work that is under way, or that has left something to free.
    pub fn key(&self, work_ids: &WorkIds, work_id: WorkId) -> M::Key {
        match self.records[work_id.index()].ended {
            Some((key, _)) => key,
            None => self.slots[work_ids.slot(work_id)].work.expect("the work id has been issued").0,
        }
    }

    #[inline(always)]
    pub fn outcome(&self, work_ids: &WorkIds, work_id: WorkId) -> Option<Outcome<M>> {
        work_ids.success(work_id).map(Ok).or_else(|| Some(self.records[work_id.index()].ended?.1))
    }

    /// Frees work that has ended, and its work id.
    fn free(&mut self, work_ids: &WorkIds, work_id: WorkId) {
        if let Some((key, _)) = self.records[work_id.index()].ended.take() {
            self.worker.free(key);
        }
        work_ids.give_back(work_id);
    }

    /// Has the waiter woken when work that is under way ends. Returns the waker that this one replaces.
    pub fn await_work(
        &mut self,
        work_ids: &WorkIds,
        work_id: WorkId,
        waiter: Waiter,
    ) -> Option<Waker> {
        self.slots[work_ids.slot(work_id)].state = SlotState::Awaited;
        match waiter {
            Waiter::Owner(waker) => self.records[work_id.index()].owner.replace(waker.clone()),
            _ => self.add_watcher(Topic::Work(work_id), waiter),
        }
    }

    /// Has a waiter woken when there is news of a topic. Returns the waker that the waiter had before.
    pub fn add_watcher(&mut self, topic: Topic, waiter: Waiter) -> Option<Waker> {
        let Waiter::Other(id, waker) = waiter else { return None };
        let replaced = self.remove_watcher(id);
        self.watchers.push((id, topic, waker.clone()));
        replaced
    }

    pub fn remove_watcher(&mut self, id: u64) -> Option<Waker> {
        let index = self.watchers.iter().position(|(other, ..)| *other == id)?;
        Some(self.watchers.swap_remove(index).2)
    }

    /// Takes what the worker has to report, and finds who waits for it.
    #[inline(always)]
    pub fn collect(&mut self, work_ids: &WorkIds) {
        while let Some((key, outcome)) = self.worker.ended_request() {
            self.end_request(work_ids, key, outcome);
        }
        while let Some((key, outcome)) = self.worker.ended_batch() {
            self.end(work_ids, key, outcome);
        }
        if !self.watchers.is_empty() {
            self.wake_for_news();
        }
    }

    #[inline(always)]
    fn end_request(&mut self, work_ids: &WorkIds, key: M::Key, outcome: Outcome<M>) {
        let slot = self.slot(key);
        match outcome {
            Ok(value) if slot.state == SlotState::Pending => {
                slot.state = SlotState::Vacant;
                work_ids.publish_success(slot.work_id, value);
            }
            Ok(value) => self.end_watched(work_ids, key, value),
            Err(failure) => self.end_failed(work_ids, key, failure),
        }
    }

    /// Ends a request that has succeeded, and was awaited or abandoned.
    #[inline(never)]
    fn end_watched(&mut self, work_ids: &WorkIds, key: M::Key, value: u64) {
        let WorkerSlot { work_id, state: state @ SlotState::Awaited, .. } = self.slot(key) else {
            return self.end(work_ids, key, Ok(value));
        };
        *state = SlotState::Vacant;
        let work_id = *work_id;
        work_ids.publish_success(work_id, value);
        self.wake_waiters(work_id);
    }

    #[cold]
    #[inline(never)]
    fn end_failed(&mut self, work_ids: &WorkIds, key: M::Key, failure: M::Failure) {
        self.end(work_ids, key, Err(failure));
    }

    /// Ends work that leaves something to free.
    #[inline(never)]
    fn end(&mut self, work_ids: &WorkIds, key: M::Key, outcome: Outcome<M>) {
        let slot = self.slot(key);
        let (work_id, state) = (slot.work_id, take(&mut slot.state));
        assert!(state != SlotState::Vacant, "work has ended that the shared worker did not start");
        if let Some((_, tag)) = slot.work {
            self.worker.note_end(key, tag, outcome);
        }
        self.records[work_id.index()].ended = Some((key, outcome));
        match state {
            SlotState::Abandoned => self.free(work_ids, work_id),
            _ => self.wake_waiters(work_id),
        }
    }

    #[inline(never)]
    fn wake_waiters(&mut self, work_id: WorkId) {
        self.due.extend(self.records[work_id.index()].owner.take());
        self.wake_watchers(|topic| topic == Topic::Work(work_id));
    }

    #[inline(never)]
    fn wake_for_news(&mut self) {
        let bits = |topic| if let Topic::News(bits) = topic { bits } else { 0 };
        let wanted = self.watchers.iter().fold(0, |wanted, (_, topic, _)| wanted | bits(*topic));
        if wanted != 0 {
            let news = self.worker.news(wanted);
            self.wake_watchers(|topic| bits(topic) & news != 0);
        }
    }

    /// Has the watchers of some topics woken once the lock is free, with all others that are due.
    fn wake_watchers(&mut self, is_due: impl Fn(Topic) -> bool) {
        let called = self.watchers.extract_if(.., |(_, topic, _)| is_due(*topic));
        self.due.extend(called.map(|(.., waker)| waker));
        self.has_deferred |= !self.due.is_empty();
    }

    pub fn give_up(&mut self) {
        self.is_stopped = true;
        self.wake_sleeper();
        self.end_standby();
        self.due.extend(self.records.iter_mut().filter_map(|record| record.owner.take()));
        self.wake_watchers(|_| true);
    }
}

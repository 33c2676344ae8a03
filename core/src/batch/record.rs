//! The record of one batch, from its submission until it is freed.

use super::schedule::PendingLoad;
use super::task::{State, TaskChain, TaskSlots};
use super::{BatchOptions, Priority, Status, Timings};
use crate::collections::{Linked, Links, Slot};
use crate::endpoint::Text;
use crate::error::Failure;
use crate::index::{EndpointIndex, TaskIndex};
use crate::request::{Probes, Stamp};
use core::cell::Cell;

/// A batch is sealed at least this often, so that its first tasks need not wait for its last.
const UNSEALED_BYTES_MAX: u64 = 4 << 20;

/// Where a batch is, which is also which list it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BatchState {
    /// Its anchor has not been admitted.
    Parked,
    /// It has slices to come, in the queue of its priority.
    Queued,
    /// All of its slices are posted, and it waits for them and for their seal.
    Draining,
    /// Its tasks have completed, and it is in the queue for sending a notification.
    Announcing,
    /// Its anchor has become the request of its notification.
    Notifying,
    /// It is in the worker's queue of ended batches.
    Ended,
    /// The application has taken it from there.
    Reported,
}

/// A place among a batch's tasks: a task's number, and its slot unless that is past the last.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub job: TaskIndex,
    pub number: u32,
}

/// Probes behind all tasks that had been cut when it began. When it ends, their writes are visible.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seal {
    pub tasks: u32,
    pub probes: Probes,
    pub units: u16,
    /// If not, the batch is in its schedule's queue of seals.
    pub is_posted: bool,
}

/// Tasks are cut in order.
#[derive(Debug)]
pub(crate) struct Batch {
    links: [Links; 3],
    endpoint: EndpointIndex,
    stage: BatchState,
    pub(super) stamp: Stamp,
    pub(super) priority: Priority,
    pub(super) merges: bool,
    /// The lane in whose queue it is, unless that is the one of all lanes.
    pub(super) home: Option<u8>,
    pub(super) jobs: TaskChain,
    /// The tasks that have not ended.
    open_jobs: u32,

    /// The task that the next slice is cut from, and how many of its bytes are cut.
    pub(super) next: Mark,
    pub(super) cut_bytes: u64,
    /// The first task that no ended seal has covered.
    pub(super) unsealed: Mark,
    /// Whether a dirty task has been cut since the last seal began, and the bytes since then.
    pub(super) owes_seal: bool,
    pub(super) unsealed_bytes: u64,
    pub(super) seal: Option<Seal>,
    /// The lanes that its slices were cut for.
    pub(super) lanes: u64,
    /// How many lanes its endpoint had retired when it was admitted.
    pub(super) retirements: u32,
    /// The task that the application asked for last.
    bookmark: Mark,

    /// The text of its notification, until its endpoint has taken it.
    pub(super) note: Option<Text>,
    /// What it counts for in its endpoint's schedule.
    pub(super) load: PendingLoad,
    /// Whether its deadline has passed. It may then have another, for its puts.
    pub(super) is_overdue: bool,
    pub(super) arrived_bytes: u64,
    pub(super) failure: Option<Failure>,
    /// Whether the application has been shown how it has ended, or has acknowledged that.
    pub(super) is_seen: Cell<bool>,
    /// How it fails if a cancel or a deadline costs it its notification.
    pub(super) stop: Option<Failure>,
    pub(super) deadline_us: Option<u64>,
    pub(super) submitted_us: u64,
    pub(super) timings: Timings,
}

impl Batch {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self::new(EndpointIndex(0), &BatchOptions::new(), TaskChain::EMPTY, 0))
    }

    pub(super) const fn new(
        endpoint: EndpointIndex,
        options: &BatchOptions,
        jobs: TaskChain,
        now_us: u64,
    ) -> Self {
        let first = Mark { job: jobs.first, number: 0 };
        Self {
            links: [Links::NONE; 3],
            endpoint,
            stage: BatchState::Parked,
            stamp: Stamp::NONE,
            priority: options.priority,
            merges: options.merges,
            home: None,
            jobs,
            open_jobs: jobs.count,
            next: first,
            cut_bytes: 0,
            unsealed: first,
            owes_seal: false,
            unsealed_bytes: 0,
            seal: None,
            lanes: 0,
            retirements: 0,
            bookmark: first,
            note: None,
            load: PendingLoad::NONE,
            is_overdue: false,
            arrived_bytes: 0,
            failure: None,
            is_seen: Cell::new(false),
            stop: None,
            deadline_us: None,
            submitted_us: now_us,
            timings: Timings { queued_us: None, total_us: None },
        }
    }

    pub const fn endpoint(&self) -> EndpointIndex {
        self.endpoint
    }

    pub const fn timings(&self) -> Timings {
        self.timings
    }

    pub const fn has_ended(&self) -> bool {
        matches!(self.stage, BatchState::Ended | BatchState::Reported)
    }

    /// For showing to the application.
    #[inline]
    pub fn status(&self) -> Status {
        self.is_seen.set(self.has_ended());
        let result = self.has_ended().then(|| self.failure.map_or(Ok(()), Err));
        Status { result, bytes: self.arrived_bytes }
    }

    pub(super) const fn stage(&self) -> BatchState {
        self.stage
    }

    pub(super) fn enter(&mut self, stage: BatchState) {
        debug_assert!(stage > self.stage, "a batch only moves on");
        self.stage = stage;
    }

    pub(super) const fn has_open_jobs(&self) -> bool {
        self.open_jobs > 0
    }

    /// Notes that `count` tasks have ended, with this failure if they have one.
    #[inline(always)]
    pub(super) fn note_ended(&mut self, count: u32, failure: Option<Failure>) {
        self.open_jobs -= count;
        if failure.is_some() {
            // The application knows of its cancel, which must not hide a failure that it does not.
            let first = self.failure.filter(|&first| first != Failure::Cancelled);
            self.failure = Failure::graver(first, failure);
        }
    }

    /// The task that the next slice is cut from, if any is left.
    #[inline(always)]
    pub(super) const fn next_job(&self) -> Option<TaskIndex> {
        if self.next.number < self.jobs.count { Some(self.next.job) } else { None }
    }

    /// Moves on from the task that slices were being cut from, and cuts no more of it.
    pub(super) fn pass(&mut self, jobs: &mut TaskSlots) {
        let job = &mut jobs[self.next.job];
        job.end_cutting();
        self.owes_seal |= job.state.contains(State::DIRTY);
        (self.next, self.cut_bytes) = (Mark { job: job.next(), number: self.next.number + 1 }, 0);
    }

    /// Begins a seal if one is due, and none is under way. Returns whether it has.
    pub(super) fn begin_seal(&mut self) -> bool {
        let is_due = self.owes_seal
            && self.seal.is_none()
            && (self.next_job().is_none() || self.unsealed_bytes >= UNSEALED_BYTES_MAX);
        if is_due {
            let tasks = self.next.number;
            self.seal = Some(Seal { tasks, probes: Probes::NONE, units: 0, is_posted: false });
            (self.owes_seal, self.unsealed_bytes) = (false, 0);
        }
        is_due
    }

    /// Somebody waits for one of its tasks to end, so the next seal comes at once.
    pub(super) const fn hurry(&mut self) {
        self.unsealed_bytes = UNSEALED_BYTES_MAX;
    }

    /// The slot of a task, found from the nearest of both ends and the one found last.
    pub(super) fn find(&mut self, jobs: &TaskSlots, number: usize) -> Option<TaskIndex> {
        let number = u32::try_from(number).ok().filter(|&number| number < self.jobs.count)?;
        let first = Mark { job: self.jobs.first, number: 0 };
        let last = Mark { job: self.jobs.last, number: self.jobs.count - 1 };
        let starts = [self.bookmark, first, last].into_iter();
        let start = starts.min_by_key(|mark| mark.number.abs_diff(number))?;
        let job = (start.number..number).fold(start.job, |job, _| jobs[job].next());
        let job = (number..start.number).fold(job, |job, _| jobs[job].previous());
        self.bookmark = Mark { job, number };
        Some(job)
    }
}

/// Kind 0 is the list of its [`BatchState`], kind 1 that of deadlines, and kind 2 that of seals to post.
impl<const KIND: usize> Linked<KIND> for Batch {
    #[inline(always)]
    fn links(&mut self) -> &mut Links {
        &mut self.links[KIND]
    }
}

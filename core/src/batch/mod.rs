//! Batches: the admission queue, and the slices that are cut from it.
//!
//! A batch stands in its endpoint's order as one request, its *anchor*, so fences and flushes treat
//! all of its tasks as they treat an operation. Once that is admitted, tasks are cut into *slices*
//! just as the lanes can take them. A slice is one piece, so it is either posted or not, its bytes
//! arrive or fail together, and its unit is its only record.

mod admission;
mod blocks;
mod cancel;
mod cutter;
mod deadline;
mod dispatch;
mod ending;
mod options;
mod record;
mod schedule;
mod spread;
mod task;

pub use options::{BatchOptions, BlockList, Blocks, Priority, Status, Task, Timings};

pub(crate) use blocks::BlockPattern;
pub(crate) use record::Batch;
pub(crate) use schedule::{BatchQueues, Schedule};
pub(crate) use task::TaskSlot;

use crate::HAS_BATCHES;
use crate::collections::{List, Pool, Slot, SlotIndex, Table};
use crate::config::Limits;
use crate::counters::Peaks;
use crate::error::{Error, Failure, Object};
use crate::id::BatchId;
use crate::index::{BatchIndex, EndpointIndex, PatternIndex, RegionIndex, RemoteIndex, TaskIndex};
use crate::region::RouteKey;
use record::BatchState;
use task::{State, TaskChain, TaskSlots};

/// The storage of a worker's batches.
pub(crate) struct BatchStorage<'a> {
    pub batches: Table<'a, Slot<Batch>>,
    pub jobs: Table<'a, TaskSlot>,
    pub patterns: Table<'a, Slot<BlockPattern>>,
    /// One for each of the worker's lanes.
    pub turns: Table<'a, BatchQueues>,
    pub region_uses: Table<'a, u32>,
    pub remote_uses: Table<'a, u32>,
}

/// All batches of a worker.
pub(crate) struct Batches<'a> {
    pool: Pool<'a, Batch, BatchIndex>,
    jobs: TaskSlots<'a>,
    patterns: Pool<'a, BlockPattern, PatternIndex>,
    turns: Table<'a, BatchQueues>,
    uses: Uses<'a>,
    /// The most pending batches of one endpoint, and the most tasks that those have.
    batches_max: u32,
    tasks_max: u32,
    /// The bytes of the tasks that have not ended.
    pending_bytes: u64,
    /// The slices that are under way, and the most that may be.
    slices: u32,
    slices_max: u32,
    /// The pending batches that have a deadline, earliest first.
    deadlines: List<BatchIndex, 1>,
    /// The batches that have ended, until the application is told.
    ended: List<BatchIndex>,
    peaks: Peaks,
}

/// The worker's batches together with one endpoint's schedule, borrowed for one step.
pub(crate) struct Scheduler<'w, 'a> {
    pub batches: &'w mut Batches<'a>,
    pub schedule: &'w mut Schedule,
}

/// How many pending tasks use each local and each remote region.
struct Uses<'a> {
    regions: Table<'a, u32>,
    remotes: Table<'a, u32>,
}

impl Uses<'_> {
    #[inline(always)]
    fn add(&mut self, path: RouteKey, count: u32) {
        self.regions[path.local.place()] += count;
        self.remotes[path.remote.place()] += count;
    }

    #[inline(always)]
    fn remove(&mut self, path: RouteKey, count: u32) {
        self.regions[path.local.place()] -= count;
        self.remotes[path.remote.place()] -= count;
    }
}

impl<'a> Batches<'a> {
    pub fn new(storage: BatchStorage<'a>, generation: u64, limits: &Limits) -> Self {
        Self {
            pool: Pool::on(storage.batches, generation),
            jobs: TaskSlots::new(storage.jobs),
            patterns: Pool::on(storage.patterns, generation),
            turns: storage.turns,
            uses: Uses { regions: storage.region_uses, remotes: storage.remote_uses },
            pending_bytes: 0,
            slices: 0,
            slices_max: limits.slices as u32,
            batches_max: limits.batches as u32,
            tasks_max: limits.tasks as u32,
            deadlines: List::EMPTY,
            ended: List::EMPTY,
            peaks: Peaks::default(),
        }
    }

    /// These lengthen its tables for a worker with so many lanes, regions or remote regions, and return whether they have.
    pub fn fit_lanes(&mut self, lanes: usize) -> bool {
        !HAS_BATCHES || self.turns.grow_to(lanes)
    }

    pub fn fit_regions(&mut self, regions: usize) -> bool {
        !HAS_BATCHES || self.uses.regions.grow_to(regions)
    }

    pub fn fit_remotes(&mut self, remotes: usize) -> bool {
        !HAS_BATCHES || self.uses.remotes.grow_to(remotes)
    }

    #[inline]
    pub fn find(&self, batch: BatchId) -> Result<BatchIndex, Error> {
        self.pool.find(batch.0).ok_or(Error::Stale(Object::Batch))
    }

    #[inline]
    pub fn get(&self, batch: BatchIndex) -> &Batch {
        &self.pool[batch]
    }

    /// A task of a batch, counted from 0, and its status.
    pub fn find_task(
        &mut self,
        batch: BatchIndex,
        task: usize,
    ) -> Result<(TaskIndex, Status), Error> {
        let job = self.pool[batch].find(&self.jobs, task);
        let job = job.ok_or(Error::Invalid("the batch has no task with this number"))?;
        Ok((job, self.jobs[job].status()))
    }

    /// Takes the batch that ended first, of those that have not been taken or freed.
    #[inline]
    pub fn take_ended(&mut self) -> Option<BatchId> {
        let index = self.ended.pop(&mut self.pool)?;
        self.pool[index].enter(BatchState::Reported);
        Some(BatchId(self.pool.handle(index)))
    }

    /// Frees the slots of a batch that has ended.
    pub fn free(&mut self, index: BatchIndex) -> Result<(), Error> {
        match self.pool[index].stage() {
            BatchState::Ended => self.ended.remove(&mut self.pool, index),
            BatchState::Reported => {}
            _ => return Err(Error::Busy(Object::Batch)),
        }
        self.jobs.release(self.pool[index].jobs);
        self.pool.release(index);
        Ok(())
    }

    pub fn uses_region(&self, region: RegionIndex) -> bool {
        HAS_BATCHES && self.uses.regions[region.place()] > 0
    }

    pub fn uses_remote(&self, remote: RemoteIndex) -> bool {
        HAS_BATCHES && self.uses.remotes[remote.place()] > 0
    }

    #[inline]
    pub const fn pending_bytes(&self) -> u64 {
        self.pending_bytes
    }

    /// The free slots for batches, block lists and tasks, and the slices that may yet begin.
    pub fn vacancy(&self) -> [u32; 4] {
        [self.pool.room(), self.patterns.room(), self.jobs.room(), self.slices_max - self.slices]
    }

    /// What it holds now, where [`peaks`](Self::peaks) has the most.
    pub fn load(&self) -> Peaks {
        let (batches, tasks) = (self.pool.len(), self.jobs.len());
        Peaks { requests: 0, batches, tasks, slices: self.slices, task_bytes: self.pending_bytes }
    }

    pub const fn peaks(&self) -> Peaks {
        self.peaks
    }

    /// The earliest deadline, and its batch.
    #[inline]
    pub fn next_deadline(&self) -> Option<(u64, BatchIndex)> {
        let batch = self.deadlines.first().filter(|_| HAS_BATCHES)?;
        Some((self.pool[batch].deadline_us?, batch))
    }

    /// Marks an endpoint's batches that have ended as seen. Returns whether any was not, and had a
    /// failure that was no cancel.
    pub fn acknowledge_ended(&self, endpoint: EndpointIndex) -> bool {
        let is_news = |batch: &&Batch| {
            batch.endpoint() == endpoint
                && batch.has_ended()
                && !batch.is_seen.replace(true)
                && batch.failure.is_some_and(|failure| failure != Failure::Cancelled)
        };
        HAS_BATCHES && self.pool.used().filter(is_news).count() > 0
    }

    fn watch_deadline(&mut self, batch: BatchIndex, deadline_us: u64) {
        self.pool[batch].deadline_us = Some(deadline_us);
        self.deadlines.insert(&mut self.pool, batch, |other| other.deadline_us > Some(deadline_us));
    }

    fn forget_deadline(&mut self, batch: BatchIndex) {
        if self.pool[batch].deadline_us.take().is_some() {
            self.deadlines.remove(&mut self.pool, batch);
        }
    }

    /// Gives back all that a task holds but its slot, which keeps its status.
    #[inline(always)]
    fn let_go(&mut self, index: TaskIndex) {
        let job = &mut self.jobs[index];
        self.pending_bytes -= job.extent.length;
        match job.pattern.take() {
            None => self.uses.remove(job.extent.path, 1),
            Some(pattern) => self.let_go_of_blocks(pattern),
        }
    }

    #[inline(never)]
    fn let_go_of_blocks(&mut self, index: PatternIndex) {
        let pairs: TaskChain = self.patterns[index].pairs;
        self.jobs.iter(pairs).for_each(|pair| self.uses.remove(self.jobs[pair].extent.path, 1));
        self.jobs.release(pairs);
        self.patterns[index].id_regions().for_each(|ids| self.uses.regions[ids.place()] -= 1);
        self.patterns.release(index);
    }

    /// Ends a task if it has nothing left to wait for.
    #[inline(always)]
    fn end_job_if_due(&mut self, index: TaskIndex) {
        if self.jobs[index].is_due() {
            self.end_job(index);
        }
    }

    #[inline]
    fn end_job(&mut self, index: TaskIndex) {
        let job = &mut self.jobs[index];
        job.state |= State::ENDED;
        self.pool[job.batch].note_ended(1, job.failure);
        self.let_go(index);
    }
}

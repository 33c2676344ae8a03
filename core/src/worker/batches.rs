//! The calls on batches, and cancelling.

use super::{Worker, admission};
use crate::batch::{BatchOptions, Status, Task, Timings};
use crate::driver::Driver;
use crate::error::{Error, Failure, Object};
use crate::id::{BatchId, EndpointId, RequestId};
use crate::memory::Memory;
use crate::protocol::{Peer, cancel};
use crate::request::{Kind, Place};
use crate::transfer::Stage;

/// Batches and cancelling.
impl<'a, D: Driver<M>, M: Memory> Worker<'a, D, M> {
    /// Takes on all of `tasks`, or none. [`Error::Full`] means that they may fit later, and
    /// [`Error::NeverFits`] that they will not. Their local ranges must be left alone until they end.
    ///
    /// Tasks take effect in any order, and all are behind the endpoint's earlier fences and before
    /// its later ones. When a task has ended, in any way but [`Failure::Indeterminate`], nothing of it
    /// lands any more, and when it has completed, its bytes are in the target's memory.
    pub fn submit_batch(
        &mut self,
        endpoint: EndpointId,
        tasks: &[Task],
        options: &BatchOptions,
    ) -> Result<BatchId, Error> {
        let index = self.tables.find_open(endpoint)?;
        admission::submit(&mut self.tables, index, tasks, options)
    }

    /// How far a batch has come.
    pub fn batch_status(&self, batch: BatchId) -> Result<Status, Error> {
        Ok(self.tables.shared.transfers.batches[self.find_batch(batch)?].status())
    }

    /// How long a batch has waited and taken.
    pub fn batch_timings(&self, batch: BatchId) -> Result<Timings, Error> {
        Ok(self.tables.shared.transfers.batches[self.find_batch(batch)?].timings)
    }

    /// How far a task has come, counted from 0. Finding it takes as many steps as it is away from
    /// the nearest of the first, the last, and the one asked for before.
    pub fn task_status(&mut self, batch: BatchId, task: usize) -> Result<Status, Error> {
        let job = self.find_task(self.find_batch(batch)?, task)?;
        Ok(self.tables.shared.transfers.jobs[job].status())
    }

    /// Takes the batch that ended first, of those that have not been taken or freed.
    pub fn ended_batch(&mut self) -> Option<BatchId> {
        let transfers = &mut self.tables.shared.transfers;
        let index = transfers.ended.pop(&mut transfers.batches)?;
        transfers.batches[index].stage = Stage::Reported;
        Some(BatchId(transfers.batches.handle(index)))
    }

    /// Frees the slots of a batch that has ended. Its handle is stale from now on.
    pub fn free_batch(&mut self, batch: BatchId) -> Result<(), Error> {
        let index = self.find_batch(batch)?;
        let transfers = &mut self.tables.shared.transfers;
        match transfers.batches[index].stage {
            Stage::Ended => transfers.ended.remove(&mut transfers.batches, index),
            Stage::Reported => {}
            _ => return Err(Error::Busy(Object::Batch)),
        }
        transfers.free_jobs(transfers.batches[index].jobs);
        transfers.batches.release(index);
        Ok(())
    }

    /// Drops what is not posted of an operation or a notification. It ends when the rest has
    /// drained, as [`Failure::Cancelled`] unless all of it was done. A flush is not changed.
    pub fn cancel(&mut self, request: RequestId) -> Result<(), Error> {
        let pool = &self.tables.requests.pool;
        let (index, request) = pool.look_up(request.0).ok_or(Error::Stale(Object::Request))?;
        let is_flush_all = request.place != Place::Logged && request.kind == Kind::FlushAll;
        if request.place == Place::Ended || is_flush_all {
            return Ok(());
        }
        self.cancel_on(request.endpoint, |peer| cancel::request(peer, index))
    }

    /// Drops what is not posted of a task, also for the tasks that share such a slice. It ends when
    /// the rest has drained, as [`Failure::Cancelled`] unless all of its bytes arrive.
    pub fn cancel_task(&mut self, batch: BatchId, task: usize) -> Result<(), Error> {
        let index = self.find_batch(batch)?;
        let job = self.find_task(index, task)?;
        if self.tables.shared.transfers.jobs[job].status().result.is_some() {
            return Ok(());
        }
        self.cancel_in(index, |peer| cancel::task(peer, index, job))
    }

    /// Cancels every task of a batch, and its notification.
    pub fn cancel_batch(&mut self, batch: BatchId) -> Result<(), Error> {
        let index = self.find_batch(batch)?;
        self.cancel_in(index, |peer| cancel::batch(peer, index, Failure::Cancelled))
    }

    /// Tells the worker the time, and stops the batches whose deadline it is past.
    /// [`chore`](Self::chore) does the same. Timeouts count from the last time that was given, and
    /// the speeds of lanes and [`Timings`] are as fine as these calls are frequent.
    pub fn set_time(&mut self, now_us: u64) {
        let tables = &mut self.tables;
        tables.shared.now_us = tables.shared.now_us.max(now_us);
        while let Some((_, index)) =
            tables.shared.transfers.next_deadline().filter(|&(at_us, _)| at_us <= now_us)
        {
            let endpoint = tables.shared.transfers.batches[index].endpoint;
            tables.with_peer(endpoint.into(), |peer| cancel::batch(peer, index, Failure::TimedOut));
        }
    }

    /// Whether any batch has tasks with bytes that have not ended.
    pub const fn has_pending_tasks(&self) -> bool {
        self.tables.shared.transfers.pending_bytes > 0
    }

    fn find_batch(&self, batch: BatchId) -> Result<u32, Error> {
        self.tables.shared.transfers.batches.find(batch.0).ok_or(Error::Stale(Object::Batch))
    }

    fn find_task(&mut self, batch: u32, task: usize) -> Result<u32, Error> {
        let transfers = &mut self.tables.shared.transfers;
        let job = transfers.batches[batch].find(&mut transfers.jobs, task);
        job.ok_or(Error::Invalid("the batch has no task with this number"))
    }

    fn cancel_in(
        &mut self,
        batch: u32,
        step: impl FnOnce(&mut Peer<'_, 'a, D, M>),
    ) -> Result<(), Error> {
        let batch = &self.tables.shared.transfers.batches[batch];
        if batch.has_ended() { Ok(()) } else { self.cancel_on(batch.endpoint, step) }
    }

    fn cancel_on(
        &mut self,
        endpoint: u16,
        step: impl FnOnce(&mut Peer<'_, 'a, D, M>),
    ) -> Result<(), Error> {
        self.tables.with_peer(endpoint.into(), |peer| cancel::check(peer).map(|()| step(peer)))
    }
}

//! The calls on batches, and cancelling.

use super::Worker;
use super::tables::Step;
use crate::batch::{BatchOptions, Status, Task, Timings};
use crate::driver::Driver;
use crate::error::{Error, Failure};
use crate::id::{BatchId, EndpointId, RequestId};
use crate::index::{BatchIndex, EndpointIndex};
use crate::memory::Memory;
use crate::request::Body;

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
        let batch = self.tables.step(index, |Step { peer, emulation, batches }| {
            batches.submit(peer, emulation, tasks, options)
        })?;
        self.tables.serve(index);
        Ok(batch)
    }

    /// How far a batch has come.
    pub fn batch_status(&self, batch: BatchId) -> Result<Status, Error> {
        Ok(self.tables.batches.get(self.tables.batches.find(batch)?).status())
    }

    /// How long a batch has waited and taken.
    pub fn batch_timings(&self, batch: BatchId) -> Result<Timings, Error> {
        Ok(self.tables.batches.get(self.tables.batches.find(batch)?).timings())
    }

    /// How far a task has come, counted from 0. Finding it takes as many steps as it is away from
    /// the nearest of the first, the last, and the one asked for before.
    pub fn task_status(&mut self, batch: BatchId, task: usize) -> Result<Status, Error> {
        let batches = &mut self.tables.batches;
        Ok(batches.find_task(batches.find(batch)?, task)?.1)
    }

    /// Takes the batch that ended first, of those that have not been taken or freed.
    pub fn ended_batch(&mut self) -> Option<BatchId> {
        self.tables.batches.take_ended()
    }

    /// Frees the slots of a batch that has ended. Its handle is stale from now on.
    pub fn free_batch(&mut self, batch: BatchId) -> Result<(), Error> {
        self.tables.batches.free(self.tables.batches.find(batch)?)
    }

    /// Drops what is not posted of an operation or a notification. It ends when the rest has
    /// drained, as [`Failure::Cancelled`] unless all of it was done. A flush is not changed.
    pub fn cancel(&mut self, request: RequestId) -> Result<(), Error> {
        let index = self.tables.requests.find(request)?;
        let request = &self.tables.requests[index];
        if !request.is_pending() || matches!(request.body(), Body::FlushAll(_)) {
            return Ok(());
        }
        self.cancel_on(request.endpoint(), |step| step.peer.cancel(index))
    }

    /// Drops what is not posted of a task, also for the tasks that share a lost slice. It ends when
    /// the rest has drained, as [`Failure::Cancelled`] unless all of its bytes arrive.
    pub fn cancel_task(&mut self, batch: BatchId, task: usize) -> Result<(), Error> {
        let index = self.tables.batches.find(batch)?;
        let (job, status) = self.tables.batches.find_task(index, task)?;
        if status.result.is_some() {
            return Ok(());
        }
        self.cancel_in(index, |step| step.batches.cancel_task(&mut step.peer, index, job))
    }

    /// Cancels every task of a batch, and its notification.
    pub fn cancel_batch(&mut self, batch: BatchId) -> Result<(), Error> {
        let index = self.tables.batches.find(batch)?;
        self.cancel_in(index, |step| step.batches.cancel(&mut step.peer, index, Failure::Cancelled))
    }

    /// Treats a batch as if its deadline came now. Unlike a cancel, that needs no answer from the peer.
    pub fn expire_batch(&mut self, batch: BatchId) -> Result<(), Error> {
        let index = self.tables.batches.find(batch)?;
        self.cancel_in(index, |step| step.batches.expire_now(&mut step.peer, index))
    }

    /// Tells the worker the time, and stops the batches whose deadline it is past.
    /// [`chore`](Self::chore) does the same. Timeouts count from the last time that was given, and
    /// the speeds of lanes and [`Timings`] are as fine as these calls are frequent.
    pub fn set_time(&mut self, now_us: u64) {
        let tables = &mut self.tables;
        tables.shared.now_us = tables.shared.now_us.max(now_us);
        while let Some((_, index)) =
            tables.batches.next_deadline().filter(|&(at_us, _)| at_us <= now_us)
        {
            tables.step(tables.batches.get(index).endpoint(), |step| {
                step.batches.pass_deadline(&mut step.peer, index);
                step.drop_cancelled();
            });
        }
    }

    /// Whether any batch has tasks with bytes that have not ended.
    pub const fn has_pending_tasks(&self) -> bool {
        self.tables.batches.pending_bytes() > 0
    }

    fn cancel_in(
        &mut self,
        batch: BatchIndex,
        cancel: impl FnOnce(&mut Step<'_, 'a, D, M>),
    ) -> Result<(), Error> {
        let batch = self.tables.batches.get(batch);
        if batch.has_ended() { Ok(()) } else { self.cancel_on(batch.endpoint(), cancel) }
    }

    fn cancel_on(
        &mut self,
        endpoint: EndpointIndex,
        cancel: impl FnOnce(&mut Step<'_, 'a, D, M>),
    ) -> Result<(), Error> {
        self.tables.step(endpoint, |step| {
            step.peer.check_cancelling()?;
            cancel(step);
            step.drop_cancelled();
            Ok(())
        })
    }
}

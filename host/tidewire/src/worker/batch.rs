//! Batches of tasks on a [`Worker`], cancelling, and counters.

use crate::{
    BatchId, BatchOptions, EndpointCounters, EndpointId, Peaks, RailCounters, RequestId, Result,
    Status, Task, Timings, Worker,
};

/// Batches and cancelling.
impl Worker {
    /// Takes on all of `tasks`, or none. An error that [is full](crate::Error::is_full) means that
    /// they may fit later, and [`Refusal::NeverFits`](crate::Refusal::NeverFits) that they will not.
    ///
    /// Tasks take effect in any order, and all are behind the endpoint's earlier fences and before
    /// its later ones. When a task has ended, in any way but
    /// [`Indeterminate`](crate::Failure::Indeterminate), its memory at both ends may be used again.
    /// When it has completed, its bytes are in the target's memory.
    pub fn submit_batch(
        &mut self,
        endpoint: EndpointId,
        tasks: &[Task],
        options: &BatchOptions,
    ) -> Result<BatchId> {
        self.update_clock();
        let batch = self.core.submit_batch(endpoint, tasks, options)?;
        self.pace_clock();
        Ok(batch)
    }

    /// How far a batch has come.
    pub fn batch_status(&self, batch: BatchId) -> Result<Status> {
        Ok(self.core.batch_status(batch)?)
    }

    /// How long a batch has waited and taken.
    pub fn batch_timings(&self, batch: BatchId) -> Result<Timings> {
        Ok(self.core.batch_timings(batch)?)
    }

    /// How far a task has come, counted from 0. Finding it takes as many steps as it is away from
    /// the nearest of the first, the last, and the one asked for before.
    pub fn task_status(&mut self, batch: BatchId, task: usize) -> Result<Status> {
        Ok(self.core.task_status(batch, task)?)
    }

    /// Takes the batch that ended first, of those that have not been taken or freed.
    pub fn ended_batch(&mut self) -> Option<BatchId> {
        self.core.ended_batch()
    }

    /// Frees the slots of a batch that has ended. It is refused while the batch is pending.
    pub fn free_batch(&mut self, batch: BatchId) -> Result<()> {
        Ok(self.core.free_batch(batch)?)
    }

    /// Drops what is not posted of an operation or a notification. It ends when the rest has
    /// drained, as [`Cancelled`](crate::Failure::Cancelled) unless all of it was done.
    pub fn cancel(&mut self, request: RequestId) -> Result<()> {
        Ok(self.core.cancel(request)?)
    }

    /// Drops what is not posted of a task, also for the tasks that share such a slice. It ends when
    /// the rest has drained, as [`Cancelled`](crate::Failure::Cancelled) unless all of its bytes arrive.
    pub fn cancel_task(&mut self, batch: BatchId, task: usize) -> Result<()> {
        Ok(self.core.cancel_task(batch, task)?)
    }

    /// Cancels every task of a batch, and its notification.
    pub fn cancel_batch(&mut self, batch: BatchId) -> Result<()> {
        Ok(self.core.cancel_batch(batch)?)
    }

    /// Treats a batch as if its [timeout](BatchOptions::timeout) ran out now. Unlike a cancel, that ends it on time even
    /// if the peer is frozen.
    pub fn expire_batch(&mut self, batch: BatchId) -> Result<()> {
        self.update_clock();
        self.core.expire_batch(batch)?;
        self.pace_clock();
        Ok(())
    }
}

/// Counters. Reading them allocates nothing.
impl Worker {
    /// The counters of an endpoint.
    pub fn endpoint_counters(&self, endpoint: EndpointId) -> Result<EndpointCounters> {
        Ok(self.core.endpoint_counters(endpoint)?)
    }

    /// The counters of one of the [`rails`](Self::rails).
    pub fn rail_counters(&self, rail: usize) -> Result<RailCounters> {
        Ok(self.core.rail_counters(rail)?)
    }

    /// The most that the worker's pools have held.
    pub fn peaks(&self) -> Peaks {
        self.core.peaks()
    }
}

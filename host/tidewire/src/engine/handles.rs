//! Work that is under way on an engine. Each handle is a future, and can be waited on as well.

use super::THREADS_MAX;
use super::shard::{Shard, SharedWorker, WorkerWork};
use super::wait::{block, ready};
use crate::handoff::WorkId;
use crate::handoff::{Closed, Outcome, Waiter};
use crate::{BatchId, Error, Failure, Result, Status, Timings, Worker};
use std::fmt;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// Holds a work id until it is dropped. It is two words long, so that it moves in registers.
pub(super) struct WorkGuard {
    /// `drop` moves this field out, which keeps `drop` short enough to be inlined.
    shared: ManuallyDrop<Arc<SharedWorker>>,
    work_id: WorkId,
}

impl WorkGuard {
    #[inline]
    pub fn new(shared: &Arc<SharedWorker>, work_id: WorkId) -> Self {
        Self { shared: ManuallyDrop::new(Arc::clone(shared)), work_id }
    }

    /// The work's result, if it has ended. A failure does not count as seen by the application.
    fn peek(&self, waiter: Waiter) -> Result<Option<Result<u64>>> {
        Ok(self.ask(waiter)?.map(|outcome| Ok(outcome?)))
    }

    #[inline]
    fn outcome(&self, waiter: Waiter) -> Result<Option<u64>> {
        self.ask(waiter)?.transpose().map_err(|failure| self.show(failure))
    }

    #[inline]
    fn ask(&self, waiter: Waiter) -> Result<Option<Outcome<Shard>>, Closed> {
        match self.shared.success(self.work_id) {
            Some(value) => Ok(Some(Ok(value))),
            None => self.shared.outcome(self.work_id, waiter),
        }
    }

    /// Turns the work's failure into an error for the application, and notes that it has been seen.
    #[cold]
    fn show(&self, failure: Failure) -> Error {
        self.shared.inspect_work(self.work_id, Shard::note_seen);
        failure.into()
    }

    #[inline(never)]
    fn wait(&self, timeout: Duration) -> Result<u64> {
        block(std::slice::from_ref(&*self.shared), timeout, |waiter| self.outcome(waiter))
    }

    #[inline]
    fn poll(&self, context: &Context) -> Poll<Result<u64>> {
        ready(self.outcome(Waiter::Owner(context.waker())))
    }

    fn cancel(&self) -> Result<()> {
        self.shared.if_pending(self.work_id, Shard::cancel).unwrap_or(Ok(()))
    }

    fn detach(mut self) {
        let work_id = std::mem::replace(&mut self.work_id, WorkId::NONE);
        if !self.shared.try_release(work_id) {
            self.shared.release(work_id, |_, _| ());
        }
    }

    #[cold]
    #[inline(never)]
    fn cancel_and_release(shared: Arc<SharedWorker>, work_id: WorkId) {
        if work_id != WorkId::NONE {
            // Work that cannot be cancelled runs to its end, which is just as safe.
            shared.release(work_id, |shard, work| _ = shard.cancel(work));
        }
    }
}

#[expect(unsafe_code, reason = "moving a field out keeps the drop short enough to inline")]
impl Drop for WorkGuard {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let shared = unsafe { ManuallyDrop::take(&mut self.shared) };
        if !shared.try_release(self.work_id) {
            Self::cancel_and_release(shared, self.work_id);
        }
    }
}

impl fmt::Debug for WorkGuard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.work_id.fmt(out)
    }
}

/// An operation, notification or flush. On success it gives an atomic's old value, and else 0.
///
/// Dropping it cancels it. What was posted drains, its regions stay registered until then, and its
/// slot returns. To know when the local range may be used again, [`cancel`](Self::cancel) and wait.
#[derive(Debug)]
#[must_use = "dropping it cancels it"]
pub struct Request(pub(super) WorkGuard);

impl Request {
    /// Like [`result`](Self::result), but leaves a failure for a [close](crate::Peer::close) to report.
    pub fn peek(&self) -> Option<Result<u64>> {
        self.0.peek(Waiter::Nobody).unwrap_or_else(|error| Some(Err(error)))
    }

    /// How it has ended, if it has. This never changes afterwards.
    #[inline]
    pub fn result(&self) -> Option<Result<u64>> {
        self.0.outcome(Waiter::Nobody).transpose()
    }

    /// Blocks until it has ended. After [`Error::TimedOut`] it goes on, and can be waited on again.
    #[inline(always)]
    pub fn wait(&self, timeout: Duration) -> Result<u64> {
        self.0.shared.drive_to_success(self.0.work_id).map_or_else(|| self.0.wait(timeout), Ok)
    }

    /// As [`Worker::cancel`](crate::Worker::cancel). Once it has ended, this does nothing.
    pub fn cancel(&self) -> Result<()> {
        self.0.cancel()
    }

    /// Lets it run to its end unwatched. The next flush reports a failure, or else the close.
    pub fn detach(self) {
        self.0.detach();
    }
}

impl Future for Request {
    type Output = Result<u64>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<u64>> {
        self.0.poll(context)
    }
}

/// A batch of tasks. On success it gives their bytes. Await `&mut batch` to keep its statuses.
///
/// Dropping it cancels it, and frees it once it has drained. To know when its memory may be used
/// again, [`cancel`](Self::cancel) and wait.
///
/// ```
/// use tidewire::{BatchOptions, Priority, Rights, Task};
///
/// # let timeout = std::time::Duration::from_secs(60);
/// # let (server, engine) = (tidewire::Engine::new()?, tidewire::Engine::new()?);
/// # let cache = server.allocate(8192, Rights::WRITE)?;
/// # server.publish("cache", &cache)?;
/// # let address = server.address();
/// # let peer = engine.connect(address)?;
/// # let remote = peer.import_published("cache", timeout)?;
/// let local = engine.allocate(200, Rights::empty())?;
/// let tasks = [
///     Task::Put(local.slice(0, 50), remote.at(4096)),
///     Task::Put(local.slice(50, 150), remote.at(0)),
/// ];
/// let batch = peer.submit_batch(&tasks, &BatchOptions::new().priority(Priority::High))?;
/// assert_eq!(batch.wait(timeout)?, 200);
/// assert_eq!(batch.task_status(1)?.result, Some(Ok(())));
/// # Ok::<(), tidewire::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it cancels it"]
pub struct Batch(pub(super) WorkGuard);

impl Batch {
    /// As [`Request::peek`].
    pub fn peek(&self) -> Option<Result<u64>> {
        self.0.peek(Waiter::Nobody).unwrap_or_else(|error| Some(Err(error)))
    }

    /// How far it has come.
    pub fn status(&self) -> Result<Status> {
        // This drives the worker, for a caller that polls.
        self.0.ask(Waiter::Nobody)?;
        self.show(|worker, id| worker.batch_status(id))
    }

    /// How far a task has come, counted from 0.
    pub fn task_status(&self, task: usize) -> Result<Status> {
        self.show(|worker, id| worker.task_status(id, task))
    }

    /// How long it has waited and taken.
    pub fn timings(&self) -> Result<Timings> {
        self.inspect(|shard, id| shard.worker.batch_timings(id))
    }

    /// Blocks until it has ended. After [`Error::TimedOut`] it goes on, and can be waited on again.
    pub fn wait(&self, timeout: Duration) -> Result<u64> {
        self.0.wait(timeout)
    }

    /// As [`Worker::cancel_batch`](crate::Worker::cancel_batch). Once it has ended, this does nothing.
    pub fn cancel(&self) -> Result<()> {
        self.0.cancel()
    }

    /// As [`Worker::expire_batch`](crate::Worker::expire_batch). Once it has ended, this does nothing.
    pub fn expire(&self) -> Result<()> {
        let WorkGuard { shared, work_id } = &self.0;
        shared.if_pending(*work_id, |shard, work| shard.expire(Self::id(work))).unwrap_or(Ok(()))
    }

    /// As [`Worker::cancel_task`](crate::Worker::cancel_task).
    pub fn cancel_task(&self, task: usize) -> Result<()> {
        let WorkGuard { shared, work_id } = &self.0;
        let cancelled = shared
            .if_pending(*work_id, |shard, work| shard.worker.cancel_task(Self::id(work), task));
        cancelled.unwrap_or_else(|| self.task_status(task).map(drop))
    }

    /// Lets it run to its end unwatched. The next flush reports a failure, or else the close.
    pub fn detach(self) {
        self.0.detach();
    }

    fn id(work: WorkerWork) -> BatchId {
        let WorkerWork::Batch(id) = work else { unreachable!("a batch's work id is for a batch") };
        id
    }

    /// Gets a status for the application. A failure in that status counts as seen.
    fn show(&self, look: impl Fn(&mut Worker, BatchId) -> Result<Status>) -> Result<Status> {
        let status = self.inspect(|shard, id| look(&mut shard.worker, id))?;
        if let Some(Err(_)) = status.result {
            _ = self.0.outcome(Waiter::Nobody);
        }
        Ok(status)
    }

    fn inspect<T>(&self, look: impl FnOnce(&mut Shard, BatchId) -> T) -> T {
        self.0.shared.inspect_work(self.0.work_id, |shard, work| look(shard, Self::id(work)))
    }
}

impl Future for Batch {
    type Output = Result<u64>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<u64>> {
        self.0.poll(context)
    }
}

/// A flush of every peer of an engine. It ends when all have, with the first failure.
#[derive(Debug)]
#[must_use = "it tells nothing unless it is waited for"]
pub struct FlushAll(pub(super) [Option<WorkGuard>; THREADS_MAX]);

impl FlushAll {
    /// As [`Request::peek`].
    pub fn peek(&self) -> Option<Result<()>> {
        let mut result = Ok(());
        for handle in self.0.iter().flatten() {
            let part = handle.peek(Waiter::Nobody).unwrap_or_else(|error| Some(Err(error)))?;
            result = result.and(part.map(drop));
        }
        Some(result)
    }

    /// Blocks until it has ended. After [`Error::TimedOut`] it goes on, and can be waited on again.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        for handle in self.0.iter().flatten() {
            let left = timeout.saturating_sub(started.elapsed());
            let workers = std::slice::from_ref(&*handle.shared);
            if let Err(Error::TimedOut(_)) = block(workers, left, |waiter| handle.peek(waiter)) {
                return Err(Error::TimedOut(timeout));
            }
        }
        self.show()
    }

    /// The result of a flush that has ended on every thread. Only now are its failures seen.
    fn show(&self) -> Result<()> {
        let mut result = Ok(());
        for handle in self.0.iter().flatten() {
            result = result.and(handle.outcome(Waiter::Nobody).map(drop));
        }
        result
    }
}

impl Future for FlushAll {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        for handle in self.0.iter().flatten() {
            _ = std::task::ready!(ready(handle.peek(Waiter::Owner(context.waker()))));
        }
        Poll::Ready(self.show())
    }
}

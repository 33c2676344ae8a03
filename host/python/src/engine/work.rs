//! Work that any number of threads and coroutines can wait for, though its future has one waker.

use crate::runtime::deferred::lock;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use tidewire::{Batch, Error, Failure, FlushAll, Object, Refusal, Request, Result};

/// A blocking wait drives the engine itself for this long, and has the handle to itself meanwhile.
const DRIVE: Duration = Duration::from_micros(200);

pub enum WorkHandle {
    Request(Request),
    Batch(Batch),
    FlushAll(Box<FlushAll>),
    /// The handle has been dropped, so that its slots are free.
    Ended(Result<u64, Failure>),
}

impl WorkHandle {
    fn wait(&mut self, timeout: Duration) -> Result<u64> {
        let result = match self {
            Self::Request(request) => request.wait(timeout),
            Self::Batch(batch) => return batch.wait(timeout),
            Self::FlushAll(flush) => flush.wait(timeout).map(|()| 0),
            Self::Ended(result) => return Ok((*result)?),
        };
        self.settle(result)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<u64>> {
        let polled = match self {
            Self::Request(request) => Pin::new(request).poll(context),
            Self::Batch(batch) => return Pin::new(batch).poll(context),
            Self::FlushAll(flush) => Pin::new(&mut **flush).poll(context).map_ok(|()| 0),
            Self::Ended(result) => return Poll::Ready(result.map_err(Error::from)),
        };
        polled.map(|result| self.settle(result))
    }

    fn peek(&self) -> Option<Result<u64>> {
        match self {
            Self::Request(request) => request.peek(),
            Self::Batch(batch) => batch.peek(),
            Self::FlushAll(flush) => flush.peek().map(|result| result.map(|()| 0)),
            Self::Ended(result) => Some(result.map_err(Error::from)),
        }
    }

    /// Keeps a result that is final in place of the handle.
    fn settle(&mut self, result: Result<u64>) -> Result<u64> {
        match result {
            Ok(value) => *self = Self::Ended(Ok(value)),
            Err(Error::Failed(failure)) => *self = Self::Ended(Err(failure)),
            Err(_) => {}
        }
        result
    }
}

/// Dropping it lets the work run on.
pub struct PendingWork {
    handle: Mutex<WorkHandle>,
    waiters: Arc<Waiters>,
}

impl PendingWork {
    pub fn new(handle: WorkHandle) -> Self {
        Self { handle: Mutex::new(handle), waiters: Arc::default() }
    }

    pub fn result(&self) -> Option<Result<u64>> {
        match lock(&self.handle).wait(Duration::ZERO) {
            Err(Error::TimedOut(_)) => None,
            result => Some(result),
        }
    }

    /// Whether it has ended. Asking does not count as seeing a failure, so a close still raises one.
    pub fn is_done(&self) -> bool {
        let result = lock(&self.handle).peek();
        // Taking the result frees the slot.
        result.is_some_and(|result| result.is_err() || self.result().is_some())
    }

    pub fn wait(&self, timeout: Duration) -> Result<u64> {
        let started = Instant::now();
        match lock(&self.handle).wait(timeout.min(DRIVE)) {
            Err(Error::TimedOut(_)) => {}
            result => return result,
        }
        let (entry, waker) = (WaiterEntry::new(self), Arc::new(Unparker(thread::current())).into());
        loop {
            if let Poll::Ready(result) = entry.poll(&waker) {
                return result;
            }
            let left = timeout.checked_sub(started.elapsed());
            thread::park_timeout(left.ok_or(Error::TimedOut(timeout))?);
        }
    }

    pub async fn ended(&self) -> Result<u64> {
        let entry = WaiterEntry::new(self);
        std::future::poll_fn(|context| entry.poll(context.waker())).await
    }

    pub fn cancel(&self) -> Result<()> {
        match &*lock(&self.handle) {
            WorkHandle::Request(request) => request.cancel(),
            WorkHandle::Batch(batch) => batch.cancel(),
            WorkHandle::FlushAll(_) | WorkHandle::Ended(_) => Ok(()),
        }
    }

    pub fn with_batch<T>(&self, look: impl FnOnce(&Batch) -> Result<T>) -> Result<T> {
        match &*lock(&self.handle) {
            WorkHandle::Batch(batch) => look(batch),
            _ => Err(Refusal::Stale(Object::Batch).into()),
        }
    }

    pub fn free_batch(&self) -> Result<()> {
        let mut handle = lock(&self.handle);
        let result = handle.peek().ok_or(Refusal::Busy(Object::Batch))?;
        _ = handle.settle(result);
        Ok(())
    }
}

impl Drop for PendingWork {
    fn drop(&mut self) {
        match std::mem::replace(&mut *lock(&self.handle), WorkHandle::Ended(Ok(0))) {
            WorkHandle::Request(request) => request.detach(),
            WorkHandle::Batch(batch) => batch.detach(),
            WorkHandle::FlushAll(_) | WorkHandle::Ended(_) => {}
        }
    }
}

/// The one waker that the engine knows, which wakes all who wait.
#[derive(Default)]
struct Waiters(Mutex<Vec<(u64, Waker)>>);

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        let waiters = std::mem::take(&mut *lock(&self.0));
        waiters.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

/// One waiter's place among the [`Waiters`], which it gives up when it is dropped.
struct WaiterEntry<'a> {
    work: &'a PendingWork,
    id: u64,
}

impl<'a> WaiterEntry<'a> {
    fn new(work: &'a PendingWork) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { work, id: NEXT_ID.fetch_add(1, Relaxed) }
    }

    fn poll(&self, waker: &Waker) -> Poll<Result<u64>> {
        self.leave();
        lock(&self.work.waiters.0).push((self.id, waker.clone()));
        let all = Waker::from(Arc::clone(&self.work.waiters));
        lock(&self.work.handle).poll(&mut Context::from_waker(&all))
    }

    fn leave(&self) {
        lock(&self.work.waiters.0).retain(|(id, _)| *id != self.id);
    }
}

impl Drop for WaiterEntry<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

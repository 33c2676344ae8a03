//! Turns a question to some workers into a blocking call or a future.

use super::shard::{Shard, SharedWorker};
use crate::base::Spinner;
use crate::handoff::EventFdWakeup;
use crate::handoff::Leadership;
use crate::handoff::{Turn, Waiter};
use crate::{Error, Result};
use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A blocking wait hands its worker back to the progress thread once nothing has moved for this long.
const LEAD_IDLE_MAX: Duration = Duration::from_millis(1);
/// A blocking wait leads for at most this long, so that a long wait does not keep short ones from leading.
const LEAD_MAX: Duration = Duration::from_millis(10);

/// A waiter's id with the workers that it asks. Dropping it removes the waiter from all of them.
struct WaiterEntry<'a> {
    workers: &'a [Arc<SharedWorker>],
    id: u64,
}

impl<'a> WaiterEntry<'a> {
    fn new(workers: &'a [Arc<SharedWorker>]) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { workers, id: NEXT_ID.fetch_add(1, Relaxed) }
    }
}

impl Drop for WaiterEntry<'_> {
    fn drop(&mut self) {
        self.workers.iter().for_each(|shared| shared.forget(self.id));
    }
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn unparker() -> Waker {
    Arc::new(Unparker(thread::current())).into()
}

thread_local! {
    static UNPARKER: Waker = unparker();
}

pub(super) fn block<T>(
    workers: &[Arc<SharedWorker>],
    timeout: Duration,
    mut ask: impl FnMut(Waiter) -> Result<Option<T>>,
) -> Result<T> {
    if let Some(found) = ask(Waiter::Spinning)? {
        return Ok(found);
    }
    if timeout.is_zero() {
        return Err(Error::TimedOut(timeout));
    }
    let started = Instant::now();
    let found = Spinner::with_own(|spinner| {
        spinner.begin_wait();
        let lead = if let [shared] = workers { shared.lead() } else { None };
        let found = match lead {
            Some(lead) => drive(&lead, spinner, started + timeout.min(LEAD_MAX), &mut ask),
            None => spin(spinner, started + timeout.min(LEAD_MAX), &mut ask),
        };
        found.inspect(|found| _ = found.as_ref().map(|_| spinner.note_work(Instant::now)))
    });
    if let Some(found) = found? {
        return Ok(found);
    }
    let waker = UNPARKER.try_with(Waker::clone).unwrap_or_else(|_| unparker());
    let entry = WaiterEntry::new(workers);
    loop {
        if let Some(found) = ask(Waiter::Other(entry.id, &waker))? {
            return Ok(found);
        }
        let left = timeout.checked_sub(started.elapsed());
        thread::park_timeout(left.ok_or(Error::TimedOut(timeout))?);
    }
}

/// Takes the progress thread's place, so that the worker's next event wakes this thread and no other.
fn drive<T>(
    lead: &Leadership<Shard, EventFdWakeup>,
    spinner: &mut Spinner,
    end: Instant,
    ask: &mut impl FnMut(Waiter) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let (turn, mut idle_since) = (Cell::new(Turn::Idle), None);
    loop {
        let now = Instant::now();
        let has_moved = turn.get() == Turn::Moved;
        if has_moved {
            spinner.note_work(|| now);
            idle_since = None;
        }
        let left = end.min(*idle_since.get_or_insert(now) + LEAD_IDLE_MAX) - now;
        if left.is_zero() {
            return Ok(None);
        }
        let may_sleep = !has_moved && !spinner.spins(now);
        if let Some(found) = ask(Waiter::Leader { may_sleep, turn: &turn })? {
            return Ok(Some(found));
        }
        if let Turn::Armed(timeout) = turn.get() {
            lead.sleep(timeout.min(left));
        }
    }
}

fn spin<T>(
    spinner: &mut Spinner,
    end: Instant,
    ask: &mut impl FnMut(Waiter) -> Result<Option<T>>,
) -> Result<Option<T>> {
    while let now = Instant::now()
        && now < end
        && spinner.spins(now)
    {
        if let Some(found) = ask(Waiter::Spinning)? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

pub(super) async fn until<T>(
    workers: &[Arc<SharedWorker>],
    mut ask: impl FnMut(Waiter) -> Result<Option<T>>,
) -> Result<T> {
    let entry = WaiterEntry::new(workers);
    poll_fn(|context| ready(ask(Waiter::Other(entry.id, context.waker())))).await
}

pub(super) fn ready<T>(found: Result<Option<T>>) -> Poll<Result<T>> {
    found.transpose().map_or(Poll::Pending, Poll::Ready)
}

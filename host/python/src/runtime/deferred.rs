//! What any thread leaves for a thread that has the GIL: log records, and owners to release. The *delivery thread*,
//! in `_delivery.py`, takes both as they come.

use crate::runtime::logs::Record;
use pyo3::prelude::*;
use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// Records beyond these are counted and dropped, as while another thread keeps the GIL.
const RECORDS_MAX: usize = 4096;

/// This process's queue, which is never freed.
static QUEUE: AtomicPtr<DeferredQueue> = AtomicPtr::new(null_mut());

#[derive(Default)]
struct DeferredQueue {
    deferred: Mutex<Deferred>,
    arrival: Condvar,
}

#[derive(Default)]
struct Deferred {
    records: Vec<Record>,
    records_lost: u64,
    owners: VecDeque<Box<dyn Send + Sync>>,
    is_stopped: bool,
}

/// Locks past a panic, which Python has been told of as an exception.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn queue() -> &'static DeferredQueue {
    if QUEUE.load(Acquire).is_null() {
        // The loser of a race leaks an empty queue.
        _ = QUEUE.compare_exchange(null_mut(), Box::into_raw(Box::default()), AcqRel, Acquire);
    }
    // SAFETY: it comes from a box that is never freed. Only a fork clears it, when no other thread is left.
    unsafe { &*QUEUE.load(Acquire) }
}

fn push(add: impl FnOnce(&mut Deferred)) {
    add(&mut lock(&queue().deferred));
    queue().arrival.notify_all();
}

/// Gives a forked child a queue of its own, since a thread that is gone may hold the old one's lock.
pub fn abandon() {
    QUEUE.store(null_mut(), Release);
}

pub fn push_record(record: Record) {
    push(|deferred| match deferred.records.len() {
        RECORDS_MAX => deferred.records_lost += 1,
        _ => deferred.records.push(record),
    });
}

/// Holds Python objects for a region. Any thread may drop it, and they are then released with the
/// GIL, or never if the interpreter has ended.
pub struct ObjectGuard(Option<Box<dyn Send + Sync>>);

impl ObjectGuard {
    pub fn new(objects: impl Send + Sync + 'static) -> Self {
        Self(Some(Box::new(objects)))
    }
}

impl Drop for ObjectGuard {
    fn drop(&mut self) {
        push(|deferred| deferred.owners.extend(self.0.take()));
    }
}

/// Releases what dropped [`ObjectGuard`]s held. That can run any Python code, so it takes one at a time.
pub fn release_owners(_: Python<'_>) {
    std::iter::from_fn(|| lock(&queue().deferred).owners.pop_front()).for_each(drop);
}

/// Release the owners that are due. Return the log records, and how many were lost.
#[pyfunction]
pub fn take_deferred(py: Python<'_>) -> (Vec<Record>, u64) {
    release_owners(py);
    let mut deferred = lock(&queue().deferred);
    (std::mem::take(&mut deferred.records), std::mem::take(&mut deferred.records_lost))
}

/// Block until something has been deferred. Return False once delivery has been stopped.
#[pyfunction]
pub fn wait_for_deferred(py: Python<'_>) -> bool {
    py.detach(|| {
        let is_quiet = |deferred: &mut Deferred| {
            deferred.records.is_empty() && deferred.owners.is_empty() && !deferred.is_stopped
        };
        let deferred = queue().arrival.wait_while(lock(&queue().deferred), is_quiet);
        !deferred.unwrap_or_else(PoisonError::into_inner).is_stopped
    })
}

/// End every `wait_for_deferred`, now and later.
#[pyfunction]
pub fn stop_delivery() {
    push(|deferred| deferred.is_stopped = true);
}

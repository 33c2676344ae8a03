//! The part of a station that needs no lock: which tickets are free, and whose work has succeeded
//! and holds nothing more.
//!
//! So the holder of a ticket can read a success and give the ticket back while another thread has the
//! machine. `tests/loom` compiles this file too.

use super::sync::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The right to ask after a piece of work, until it is given back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(u32);

impl Ticket {
    /// What a holder keeps in place of one that it has given back.
    pub const NONE: Self = Self(u32::MAX);

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

struct Entry {
    has_succeeded: AtomicBool,
    /// What the work gave, once it has succeeded.
    value: AtomicU64,
    /// While it is free, the next that is.
    next_free: AtomicU32,
}

/// The free tickets are a stack, which ends with an index that is out of bounds. Any thread may push, but
/// only the holder of the station's lock pops, so an entry cannot leave and return during a pop.
pub struct Tickets {
    entries: Box<[Entry]>,
    first_free: AtomicU32,
}

impl Tickets {
    pub fn new(count: usize) -> Self {
        let entry = |next| Entry {
            has_succeeded: AtomicBool::new(false),
            value: AtomicU64::new(0),
            next_free: AtomicU32::new(next),
        };
        Self { entries: (1..).take(count).map(entry).collect(), first_free: AtomicU32::new(0) }
    }

    /// Whether one is free. That stays true until the lock is let go, or one is taken.
    #[inline]
    pub fn has_free(&self) -> bool {
        (self.first_free.load(Relaxed) as usize) < self.entries.len()
    }

    /// Takes a free one, under the station's lock.
    #[inline]
    pub fn take(&self) -> Ticket {
        self.try_take().unwrap_or_else(|| retry(|| self.try_take()))
    }

    #[inline(always)]
    fn try_take(&self) -> Option<Ticket> {
        let first = self.first_free.load(Acquire);
        let entry = &self.entries[first as usize];
        self.first_free
            .compare_exchange(first, entry.next_free.load(Relaxed), Relaxed, Relaxed)
            .ok()?;
        entry.has_succeeded.store(false, Relaxed);
        Some(Ticket(first))
    }

    pub fn give_back(&self, ticket: Ticket) {
        retry(|| self.try_push(ticket, &self.entries[ticket.index()]));
    }

    /// Returns whether it did. It may not if another thread takes or returns one at the same moment.
    #[inline(always)]
    pub fn give_back_if_succeeded(&self, ticket: Ticket) -> bool {
        let entry =
            self.entries.get(ticket.index()).filter(|entry| entry.has_succeeded.load(Acquire));
        entry.and_then(|entry| self.try_push(ticket, entry)).is_some()
    }

    #[inline(always)]
    fn try_push(&self, ticket: Ticket, entry: &Entry) -> Option<()> {
        let first = self.first_free.load(Relaxed);
        entry.next_free.store(first, Relaxed);
        self.first_free.compare_exchange(first, ticket.0, Release, Relaxed).ok().map(drop)
    }

    /// After this the ticket may be given back at any moment.
    #[inline]
    pub fn publish_success(&self, ticket: Ticket, value: u64) {
        let entry = &self.entries[ticket.index()];
        entry.value.store(value, Relaxed);
        entry.has_succeeded.store(true, Release);
    }

    /// What the work gave, if it has succeeded. The caller then sees all that it has done to memory.
    #[inline]
    pub fn success(&self, ticket: Ticket) -> Option<u64> {
        let entry = &self.entries[ticket.index()];
        entry.has_succeeded.load(Acquire).then(|| entry.value.load(Relaxed))
    }
}

/// Each attempt that fails has lost to one of another thread's that did not.
#[cold]
#[inline(never)]
fn retry<T>(attempt: impl Fn() -> Option<T>) -> T {
    loop {
        if let Some(done) = attempt() {
            return done;
        }
    }
}

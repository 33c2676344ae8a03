//! The part of a station that needs no lock: which tickets are free, and whose work has succeeded
//! and holds nothing more.
//!
//! So the holder of a ticket can read a success and give the ticket back while another thread has the
//! machine. `tests/loom` compiles this file too.

use super::sync::{AtomicU32, AtomicU64};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The right to ask after a piece of work, until it is given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u32);

impl Ticket {
    /// What a holder keeps in place of one that it has given back.
    pub const NONE: Self = Self(u32::MAX);

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A ticket's word is one of these two once its work has succeeded, with the value 0 or with another.
const SUCCEEDED: u32 = u32::MAX;
const SUCCEEDED_WITH_VALUE: u32 = u32::MAX - 1;
/// Before that, it is the slot of the work. While the ticket is free, it is the next that is, or this.
const END: u32 = u32::MAX - 2;

/// Tickets come into use this many at a time, so that a light load keeps few of them in the cache.
const GROUP: u32 = 64;

/// Any thread may push a ticket on the stack of returned ones. The holder of the station's lock takes the
/// whole stack when its [`Stock`] has run out.
pub struct Tickets {
    words: Box<[AtomicU32]>,
    values: Box<[AtomicU64]>,
    first_returned: AtomicU32,
}

/// The free tickets that are under the station's lock.
pub struct Stock {
    first: u32,
    /// This one and those after it have never been used.
    unused: u32,
}

impl Stock {
    pub const EMPTY: Self = Self { first: END, unused: 0 };
}

impl Tickets {
    pub fn new(count: usize) -> Self {
        let is_last = |next: u32| next.is_multiple_of(GROUP) || next as usize == count;
        let word = |next| AtomicU32::new(if is_last(next) { END } else { next });
        Self {
            words: (1..).take(count).map(word).collect(),
            values: (0..count).map(|_| AtomicU64::new(0)).collect(),
            first_returned: AtomicU32::new(END),
        }
    }

    /// Whether one is free. It is then in the stock.
    #[inline(always)]
    pub fn has_free(&self, stock: &mut Stock) -> bool {
        stock.first != END || self.restock(stock)
    }

    #[cold]
    #[inline(never)]
    fn restock(&self, stock: &mut Stock) -> bool {
        stock.first = self.first_returned.swap(END, Acquire);
        if stock.first == END && (stock.unused as usize) < self.words.len() {
            (stock.first, stock.unused) = (stock.unused, stock.unused + GROUP);
        }
        stock.first != END
    }

    /// Takes the one that [`has_free`](Self::has_free) has found, for the work in a slot.
    #[inline(always)]
    pub fn take(&self, stock: &mut Stock, slot: usize) -> Ticket {
        let ticket = Ticket(stock.first);
        let word = &self.words[ticket.index()];
        stock.first = word.load(Relaxed);
        word.store(slot as u32, Relaxed);
        ticket
    }

    /// The slot of work that is under way, for the holder of the station's lock.
    pub fn slot(&self, ticket: Ticket) -> usize {
        self.words[ticket.index()].load(Relaxed) as usize
    }

    pub fn give_back(&self, ticket: Ticket) {
        // Each attempt that fails has lost to one of another thread's that did not.
        while !self.try_push(ticket, &self.words[ticket.index()]) {}
    }

    /// Returns whether it did. It may not if another thread restocks or returns one at the same moment.
    #[inline(always)]
    pub fn give_back_if_succeeded(&self, ticket: Ticket) -> bool {
        let Some(word) = self.words.get(ticket.index()) else { return false };
        let before = word.load(Acquire);
        if before < SUCCEEDED_WITH_VALUE {
            return false;
        }
        let is_back = self.try_push(ticket, word);
        if !is_back {
            word.store(before, Relaxed);
        }
        is_back
    }

    #[inline(always)]
    fn try_push(&self, ticket: Ticket, word: &AtomicU32) -> bool {
        let first = self.first_returned.load(Relaxed);
        word.store(first, Relaxed);
        self.first_returned.compare_exchange(first, ticket.0, Release, Relaxed).is_ok()
    }

    /// After this the ticket may be given back at any moment.
    #[inline(always)]
    pub fn publish_success(&self, ticket: Ticket, value: u64) {
        if value == 0 {
            return self.words[ticket.index()].store(SUCCEEDED, Release);
        }
        self.values[ticket.index()].store(value, Relaxed);
        self.words[ticket.index()].store(SUCCEEDED_WITH_VALUE, Release);
    }

    /// What the work gave, if it has succeeded. The caller then sees all that it has done to memory.
    #[inline(always)]
    pub fn success(&self, ticket: Ticket) -> Option<u64> {
        let word = self.words[ticket.index()].load(Acquire);
        if word == SUCCEEDED {
            return Some(0);
        }
        (word > END).then(|| self.values[ticket.index()].load(Relaxed))
    }
}

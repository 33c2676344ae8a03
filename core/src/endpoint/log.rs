//! The fast path's unfinished work on an endpoint's first lane.
//!
//! The log holds each operation as it was submitted, and nothing else knows of it. Most finish there.
//! Before any step of the general path, the rest are *spilled*: made into the requests that they
//! would have been. So the log's units are always the newest of their lane.

use crate::collections::{Ring, Sequence};
use crate::counters::Traffic;
use crate::operation::Operation;

/// A doorbell is rung for at most this many units, so that the NIC starts on a long burst early.
const UNRUNG_MAX: u32 = 64;

/// One unit of work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    /// `None` for a flush.
    pub operation: Option<Operation>,
    pub epoch: Sequence,
    /// The slot that waits for its completion, or [`SILENT`](Self::SILENT).
    pub request: u32,
}

impl Entry {
    /// Names no slot. One is only promised, in case the entry is spilled.
    pub const SILENT: u32 = u32::MAX;
    pub const NONE: Self = Self { operation: None, epoch: Sequence(0), request: Self::SILENT };

    #[inline(always)]
    pub const fn is_signalled(&self) -> bool {
        self.request != Self::SILENT
    }
}

pub(crate) struct Log<'a> {
    pub entries: Ring<'a, Entry>,
    /// How many of them get a completion.
    pub signalled: u32,
    /// That of the fast path, which its lane does not count.
    pub traffic: Traffic,
    /// Whether `progress` has been asked to ring the doorbell.
    is_unrung: bool,
    /// The silent units that may come before the doorbell needs a thought.
    patience: u32,
}

impl<'a> Log<'a> {
    pub const fn new(entries: &'a mut [Entry]) -> Self {
        let entries = Ring::new(entries, Sequence(0));
        Self { entries, signalled: 0, traffic: Traffic::NONE, is_unrung: false, patience: 1 }
    }

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        !crate::HAS_FAST_PATH || self.entries.is_empty()
    }

    pub fn operations(&self) -> impl Iterator<Item = Operation> {
        self.entries.iter().filter_map(|entry| entry.operation)
    }

    /// Counts a unit that was left for a later doorbell. Returns whether to [`defer`](Self::defer).
    #[inline(always)]
    pub const fn count_unrung(&mut self) -> bool {
        self.patience -= 1;
        self.patience == 0
    }

    /// Returns whether the doorbell can wait for `progress`. If not, ring it now.
    pub fn defer(&mut self) -> bool {
        let is_first = !core::mem::replace(&mut self.is_unrung, true);
        self.patience = UNRUNG_MAX - u32::from(is_first);
        is_first
    }

    /// Returns whether the doorbell has been left to the caller.
    #[inline(always)]
    pub const fn take_unrung(&mut self) -> bool {
        self.patience = 1;
        core::mem::replace(&mut self.is_unrung, false)
    }
}

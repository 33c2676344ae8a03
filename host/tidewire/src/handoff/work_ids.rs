//! The part of a shared worker that needs no lock: which work ids are free, and whose work has succeeded and holds
//! nothing more.
//!
//! So the holder of a work id can read a success and give the id back while another thread has the lock.

use super::sync::{AtomicU32, AtomicU64, zeros};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Names a piece of work from its start until its handle gives the id back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkId(u32);

impl WorkId {
    /// What a holder keeps in place of one that it has given back.
    pub const NONE: Self = Self(u32::MAX);

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A work id's word is one of these two once its work has succeeded, with the value 0 or with another.
const SUCCEEDED: u32 = u32::MAX;
const SUCCEEDED_WITH_VALUE: u32 = u32::MAX - 1;
/// Ends a list of free ids. While an id is free, its word is the next free id or this. While its work is under way,
/// the word is the work's slot.
const END: u32 = u32::MAX - 2;

/// Work ids come into use this many at a time, so that a light load keeps few of them in the cache.
const GROUP: u32 = 64;

/// Any thread may push a work id on the stack of returned ones. The holder of the shared worker's lock takes the
/// whole stack when its [`FreeList`] has run out.
pub struct WorkIds {
    words: Box<[AtomicU32]>,
    values: Box<[AtomicU64]>,
    first_returned: AtomicU32,
}

/// The free work ids that are under the shared worker's lock.
pub struct FreeList {
    first: u32,
    /// This id and all above it have never been used.
    unused: u32,
}

impl FreeList {
    pub const EMPTY: Self = Self { first: END, unused: 0 };

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.first == END
    }

    /// How many work ids have ever come into use.
    pub const fn used(&self) -> usize {
        self.unused as usize
    }
}

impl WorkIds {
    pub fn new(count: usize) -> Self {
        Self { words: zeros(count), values: zeros(count), first_returned: AtomicU32::new(END) }
    }

    /// Fills a free list that has run out, unless every work id is in use.
    pub fn refill(&self, free_list: &mut FreeList) {
        free_list.first = self.first_returned.swap(END, Acquire);
        let end = (free_list.unused + GROUP).min(self.words.len() as u32);
        if free_list.first == END {
            for work_id in (std::mem::replace(&mut free_list.unused, end)..end).rev() {
                self.words[work_id as usize]
                    .store(std::mem::replace(&mut free_list.first, work_id), Relaxed);
            }
        }
    }

    /// Takes an id from a free list that is not empty, for the work in a slot.
    #[inline(always)]
    pub fn take(&self, free_list: &mut FreeList, slot: usize) -> WorkId {
        let work_id = WorkId(free_list.first);
        let word = &self.words[work_id.index()];
        free_list.first = word.load(Relaxed);
        word.store(slot as u32, Relaxed);
        work_id
    }

    /// The slot of work that is under way, for the holder of the shared worker's lock.
    pub fn slot(&self, work_id: WorkId) -> usize {
        self.words[work_id.index()].load(Relaxed) as usize
    }

    pub fn give_back(&self, work_id: WorkId) {
        // Each attempt that fails has lost to one of another thread's that did not.
        while !self.try_push(work_id, &self.words[work_id.index()]) {}
    }

    /// Gives an id back if its work has succeeded, and returns whether it did. It may fail to if another thread
    /// refills the free list or returns an id at the same moment.
    #[inline(always)]
    pub fn give_back_if_succeeded(&self, work_id: WorkId) -> bool {
        let Some(word) = self.words.get(work_id.index()) else { return false };
        let before = word.load(Acquire);
        if before < SUCCEEDED_WITH_VALUE {
            return false;
        }
        let is_back = self.try_push(work_id, word);
        if !is_back {
            word.store(before, Relaxed);
        }
        is_back
    }

    #[inline(always)]
    fn try_push(&self, work_id: WorkId, word: &AtomicU32) -> bool {
        let first = self.first_returned.load(Relaxed);
        word.store(first, Relaxed);
        self.first_returned.compare_exchange(first, work_id.0, Release, Relaxed).is_ok()
    }

    /// Publishes the success of a piece of work. Its holder may then give the id back at any moment.
    #[inline(always)]
    pub fn publish_success(&self, work_id: WorkId, value: u64) {
        if value == 0 {
            return self.words[work_id.index()].store(SUCCEEDED, Release);
        }
        self.values[work_id.index()].store(value, Relaxed);
        self.words[work_id.index()].store(SUCCEEDED_WITH_VALUE, Release);
    }

    /// What the work gave, if it has succeeded. The caller then sees all that it has done to memory.
    #[inline(always)]
    pub fn success(&self, work_id: WorkId) -> Option<u64> {
        let word = self.words[work_id.index()].load(Acquire);
        if word == SUCCEEDED {
            return Some(0);
        }
        (word > END).then(|| self.values[work_id.index()].load(Relaxed))
    }
}

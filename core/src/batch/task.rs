//! The records of tasks.

use super::Status;
use crate::collections::{SlotIndex, Table};
use crate::error::Failure;
use crate::index::{BatchIndex, PatternIndex, TaskIndex};
use crate::region::Extent;
use core::ops::{Index, IndexMut};

flags! {
    pub(super) struct State: u8 {
        /// No more slices will be cut from it.
        const CUT = 1;
        /// It has had a slice that takes a probe to know that it has landed, and no seal has ended since.
        const DIRTY = 1 << 1;
        const ENDED = 1 << 2;
        /// It begins a slice: it has bytes, and the route of the task before it, which it does not follow in
        /// both memories. Anything that happens to it clears this.
        const APART = 1 << 3;
    }
}

/// A task, or one pair of regions of a block list.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct TaskSlot {
    /// Of a block list's own, only the length counts.
    pub(super) extent: Extent,
    pub(super) arrived_bytes: u64,
    /// Where its blocks are, if it is a block list.
    pub(super) pattern: Option<PatternIndex>,
    /// The units of its slices that have not ended.
    pub(super) units: u16,
    pub(super) state: State,
    pub(super) failure: Option<Failure>,
    /// How it fails if a cancel or a deadline costs it any bytes.
    pub(super) stop: Option<Failure>,
    pub(super) batch: BatchIndex,
    previous: TaskIndex,
    next: TaskIndex,
}

static_assertions::assert_eq_size!(TaskSlot, [u8; 64]);

impl TaskSlot {
    pub const NONE: Self = Self::new(Extent::NONE, BatchIndex(0));

    #[inline(always)]
    pub(super) const fn apart(extent: Extent, batch: BatchIndex) -> Self {
        Self { state: State::APART, ..Self::new(extent, batch) }
    }

    #[inline(always)]
    pub(super) const fn new(extent: Extent, batch: BatchIndex) -> Self {
        Self {
            extent,
            arrived_bytes: 0,
            pattern: None,
            units: 0,
            state: State::empty(),
            failure: None,
            stop: None,
            batch,
            previous: TaskIndex(0),
            next: TaskIndex(0),
        }
    }

    /// The next slot in this slot's chain. It means nothing for the last.
    #[inline(always)]
    pub(super) const fn next(&self) -> TaskIndex {
        self.next
    }

    pub(super) const fn previous(&self) -> TaskIndex {
        self.previous
    }

    /// Notes that no more slices will be cut from it.
    #[inline(always)]
    pub(super) fn end_cutting(&mut self) {
        self.state = self.state.difference(State::APART) | State::CUT;
    }

    /// Whether slices are still to be cut from it.
    #[inline(always)]
    pub(super) const fn wants_slices(&self) -> bool {
        self.failure.is_none() && self.extent.length > 0
    }

    /// Whether it has nothing left to wait for, and has not ended.
    #[inline(always)]
    pub(super) fn is_due(&self) -> bool {
        self.state == State::CUT && self.units == 0
    }

    /// Whether it is no block list, has not failed, and has no slice under way.
    #[inline(always)]
    pub(super) const fn is_plain_and_drained(&self) -> bool {
        self.pattern.is_none() && self.failure.is_none() && self.units == 0
    }

    pub(super) fn status(&self) -> Status {
        let result = self.state.contains(State::ENDED).then(|| self.failure.map_or(Ok(()), Err));
        Status { result, bytes: self.arrived_bytes }
    }
}

/// A number of task slots that are linked in a row.
#[derive(Clone, Copy, Debug)]
pub(super) struct TaskChain {
    pub first: TaskIndex,
    pub last: TaskIndex,
    pub count: u32,
}

impl TaskChain {
    pub const EMPTY: Self = Self { first: TaskIndex(0), last: TaskIndex(0), count: 0 };
}

/// The slots of tasks. Nothing outside the core names one, so they need no handles, and a whole chain
/// is freed in one step.
pub(super) struct TaskSlots<'a> {
    slots: Table<'a, TaskSlot>,
    first_free: TaskIndex,
    free: u32,
}

impl<'a> TaskSlots<'a> {
    pub fn new(slots: Table<'a, TaskSlot>) -> Self {
        let mut jobs = Self { slots, first_free: TaskIndex(0), free: 0 };
        jobs.adopt(0);
        jobs
    }

    /// Frees the new slots from `first` on. The last free one leads there already.
    fn adopt(&mut self, first: usize) {
        let slots = (first as u32 + 1..).zip(&mut self.slots[first..]);
        slots.for_each(|(next, slot)| slot.next = TaskIndex(next));
        self.free += (self.slots.len() - first) as u32;
    }

    /// Grows, if it must, until so many slots are free. Returns whether they are.
    pub fn make_room(&mut self, count: u32) -> bool {
        let before = self.slots.len();
        if let Some(more @ 1..) = count.checked_sub(self.free)
            && self.slots.grow_to(self.slots.next_length(more as usize))
        {
            self.adopt(before);
        }
        self.free >= count
    }

    /// The number of slots in use.
    pub fn len(&self) -> u32 {
        self.slots.len() as u32 - self.free
    }

    /// How many more slots may be taken.
    pub fn room(&self) -> u32 {
        self.slots.length_max() as u32 - self.len()
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[TaskSlot] {
        &self.slots
    }

    #[inline(always)]
    pub fn slots(&mut self) -> &mut [TaskSlot] {
        &mut self.slots
    }

    /// Stores jobs for which there is room at the back of a chain. Free slots are linked already.
    #[inline(always)]
    pub fn extend(&mut self, chain: &mut TaskChain, jobs: impl Iterator<Item = TaskSlot>) {
        let (slots, mut previous, mut index, mut count) =
            (&mut *self.slots, chain.last, self.first_free, 0);
        if chain.count == 0 {
            chain.first = index;
        } else {
            slots[previous.place()].next = index;
        }
        for job in jobs {
            let slot = &mut slots[index.place()];
            let next = slot.next;
            *slot = TaskSlot { previous, next, ..job };
            (previous, index, count) = (index, next, count + 1);
        }
        (chain.last, chain.count) = (previous, chain.count + count);
        (self.first_free, self.free) = (index, self.free - count);
    }

    pub fn release(&mut self, chain: TaskChain) {
        if chain.count > 0 {
            self[chain.last].next = core::mem::replace(&mut self.first_free, chain.first);
            self.free += chain.count;
        }
    }

    pub fn iter(&self, chain: TaskChain) -> impl Iterator<Item = TaskIndex> {
        self.row(chain.first, chain.count)
    }

    /// The `count` slots of a chain that begin at `first`.
    pub fn row(&self, mut first: TaskIndex, count: u32) -> impl Iterator<Item = TaskIndex> {
        (0..count).map(move |_| {
            let next = self[first].next;
            core::mem::replace(&mut first, next)
        })
    }
}

impl Index<TaskIndex> for TaskSlots<'_> {
    type Output = TaskSlot;

    #[inline(always)]
    fn index(&self, index: TaskIndex) -> &TaskSlot {
        &self.slots[index.place()]
    }
}

impl IndexMut<TaskIndex> for TaskSlots<'_> {
    #[inline(always)]
    fn index_mut(&mut self, index: TaskIndex) -> &mut TaskSlot {
        &mut self.slots[index.place()]
    }
}

//! Whose turn it is among an endpoint's batches.

use super::{Batch, Priority};
use crate::HAS_BATCHES;
use crate::collections::{List, Pool, Sequence};
use crate::index::BatchIndex;

/// What a slice counts for besides its bytes, so that short ones are not free.
const SLICE_COST_BYTES: u64 = 512;

/// The admitted batches that have something to cut for the same lanes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchQueues {
    /// By priority, oldest first.
    queues: [List<BatchIndex>; 3],
    /// What each priority has had, weighted, beyond the one that has had least.
    leads: [u64; 3],
    /// When it is next due on its endpoint's [clock](Schedule::clock). Queues may share a lane.
    pub(super) due: u64,
}

impl BatchQueues {
    pub const EMPTY: Self = Self { queues: [List::EMPTY; 3], leads: [0; 3], due: 0 };

    pub(super) fn is_empty(&self) -> bool {
        self.queues.iter().all(List::is_empty)
    }

    pub(super) fn add(&mut self, batches: &mut Pool<Batch, BatchIndex>, batch: BatchIndex) {
        let (priority, serial) = (batches[batch].priority, batches[batch].stamp.serial);
        self.queues[priority as usize]
            .insert(batches, batch, |it| serial.is_before(it.stamp.serial));
    }

    pub(super) fn remove(&mut self, batches: &mut Pool<Batch, BatchIndex>, batch: BatchIndex) {
        self.queues[batches[batch].priority as usize].remove(batches, batch);
    }

    /// The batch at the front of each queue, most urgent first.
    pub(super) fn fronts(&self) -> impl Iterator<Item = BatchIndex> {
        self.queues.iter().filter_map(List::first)
    }

    /// The batch whose turn it is.
    pub(super) fn next(&self) -> Option<BatchIndex> {
        let fronts = self.queues.iter().zip(self.leads);
        let fronts = fronts.filter_map(|(queue, lead)| Some((queue.first()?, lead)));
        fronts.min_by_key(|&(_, lead)| lead).map(|(batch, _)| batch)
    }

    /// Counts the slices of the batch whose turn it was.
    pub(super) fn charge(&mut self, priority: Priority, bytes: u64, clock: &mut u64) {
        let least = self.leads[priority as usize];
        self.leads = self.leads.map(|lead| lead.saturating_sub(least));
        self.leads[priority as usize] = (bytes + SLICE_COST_BYTES) << (2 * priority as u32);
        *clock = self.due.max(*clock);
        self.due = *clock + self.leads[priority as usize];
    }
}

/// What some pending batches hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct PendingLoad {
    pub batches: u32,
    pub tasks: u32,
    pub lists: u32,
    pub note_bytes: u32,
}

impl PendingLoad {
    pub const NONE: Self = Self { batches: 0, tasks: 0, lists: 0, note_bytes: 0 };

    pub const fn add(&mut self, other: Self) {
        self.batches += other.batches;
        self.tasks += other.tasks;
        self.lists += other.lists;
        self.note_bytes += other.note_bytes;
    }

    pub const fn remove(&mut self, other: Self) {
        self.batches -= other.batches;
        self.tasks -= other.tasks;
        self.lists -= other.lists;
        self.note_bytes -= other.note_bytes;
    }
}

/// One endpoint's part.
#[derive(Debug)]
pub(crate) struct Schedule {
    /// The batches whose next slice any lane may take. Each other one is in the turns of the first lane
    /// that suits it, so that a full rail holds up no other.
    pub(super) turns: BatchQueues,
    /// The lanes that have such batches, and how many batches have something to cut in all.
    pub(super) backlogged: u64,
    pub(super) queued: u32,
    /// Counts weighted bytes, by which its queues take turns.
    pub(super) clock: u64,
    /// The batches whose seal has probes to post.
    pub(super) sealing: List<BatchIndex, 2>,
    /// The batches that wait to send their notification.
    pub(super) announcing: List<BatchIndex>,
    /// The notifications of batches that have not been numbered: of this epoch, and of earlier ones.
    notes_epoch: Sequence,
    notes: u32,
    earlier_notes: u32,
    pub(super) load: PendingLoad,
    /// Its slices that are under way.
    pub(super) slices: u32,
    /// Whether batches go before the next operation. They take turns.
    pub has_turn: bool,
}

impl Schedule {
    pub const EMPTY: Self = Self {
        turns: BatchQueues::EMPTY,
        backlogged: 0,
        queued: 0,
        clock: 0,
        sealing: List::EMPTY,
        announcing: List::EMPTY,
        notes_epoch: Sequence(0),
        notes: 0,
        earlier_notes: 0,
        load: PendingLoad::NONE,
        slices: 0,
        has_turn: false,
    };

    /// Whether it has nothing to post.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        !HAS_BATCHES || self.queued == 0 && self.sealing.is_empty() && self.announcing.is_empty()
    }

    /// Counts a batch's notification of the current epoch.
    pub(super) fn add_note(&mut self, epoch: Sequence) {
        if epoch != self.notes_epoch {
            self.earlier_notes += core::mem::take(&mut self.notes);
        }
        (self.notes_epoch, self.notes) = (epoch, self.notes + 1);
    }

    pub(super) fn remove_note(&mut self, epoch: Sequence) {
        *if epoch == self.notes_epoch { &mut self.notes } else { &mut self.earlier_notes } -= 1;
    }

    /// Whether a notification of the current epoch may take its number now. Numbers are sent in
    /// order, so one that a fence holds behind a batch must not get its number before the batch's.
    pub fn lets_notify(&self, epoch: Sequence) -> bool {
        let is_fenced = self.earlier_notes > 0 || self.notes > 0 && epoch != self.notes_epoch;
        !HAS_BATCHES || !is_fenced && self.announcing.is_empty()
    }
}

//! Whose turn it is among an endpoint's batches.

use super::Batch;
use crate::HAS_BATCHES;
use crate::batch::Priority;
use crate::collections::{List, Pool, Sequence};

/// What a slice counts for besides its bytes, so that short ones are not free.
const SLICE_COST_BYTES: u64 = 512;

#[derive(Debug)]
pub(crate) struct Schedule {
    /// The admitted batches with something to cut, by priority, oldest first.
    queues: [List; 3],
    /// What each priority has had, weighted, beyond the one that has had least.
    leads: [u64; 3],
    /// Those that wait to send their notification.
    pub announcing: List,
    /// The notifications of batches that have not been numbered: of this epoch, and of earlier ones.
    notes_epoch: Sequence,
    notes: u32,
    earlier_notes: u32,
    /// The slice slots that it holds.
    pub slices: u32,
    /// Whether a batch goes before the next operation. They take turns.
    pub has_turn: bool,
}

impl Schedule {
    pub const EMPTY: Self = Self {
        queues: [List::EMPTY; 3],
        leads: [0; 3],
        announcing: List::EMPTY,
        notes_epoch: Sequence(0),
        notes: 0,
        earlier_notes: 0,
        slices: 0,
        has_turn: false,
    };

    #[inline]
    pub fn is_empty(&self) -> bool {
        !HAS_BATCHES || self.queues.iter().all(List::is_empty) && self.announcing.is_empty()
    }

    pub fn add(&mut self, batches: &mut Pool<Batch>, batch: u32) {
        self.queues[batches[batch].priority as usize].push(batches, batch);
    }

    pub fn remove(&mut self, batches: &mut Pool<Batch>, batch: u32) {
        self.queues[batches[batch].priority as usize].remove(batches, batch);
    }

    /// The batch at the front of each queue, most urgent first. Only these are partly cut.
    pub fn fronts(&self) -> impl Iterator<Item = u32> {
        self.queues.iter().filter_map(List::first)
    }

    /// Whether only one priority has batches to cut.
    pub fn is_uncontested(&self) -> bool {
        self.fronts().nth(1).is_none()
    }

    /// The batch whose turn it is.
    pub fn next(&self) -> Option<u32> {
        let fronts = self.queues.iter().zip(self.leads);
        let fronts = fronts.filter_map(|(queue, lead)| Some((queue.first()?, lead)));
        fronts.min_by_key(|&(_, lead)| lead).map(|(batch, _)| batch)
    }

    /// Counts a slice of the batch whose turn it was.
    pub fn charge(&mut self, priority: Priority, bytes: u64) {
        let least = self.leads[priority as usize];
        self.leads = self.leads.map(|lead| lead.saturating_sub(least));
        self.leads[priority as usize] = (bytes + SLICE_COST_BYTES) << (2 * priority as u32);
    }

    /// Counts a batch's notification of the current epoch.
    pub fn add_note(&mut self, epoch: Sequence) {
        if epoch != self.notes_epoch {
            self.earlier_notes += core::mem::take(&mut self.notes);
        }
        (self.notes_epoch, self.notes) = (epoch, self.notes + 1);
    }

    pub fn remove_note(&mut self, epoch: Sequence) {
        *if epoch == self.notes_epoch { &mut self.notes } else { &mut self.earlier_notes } -= 1;
    }

    /// Whether a notification of the current epoch may take its number now. Numbers are sent in
    /// order, so one that a fence holds behind a batch must not get its number before the batch's.
    pub fn lets_notify(&self, epoch: Sequence) -> bool {
        let is_fenced = self.earlier_notes > 0 || self.notes > 0 && epoch != self.notes_epoch;
        !is_fenced && self.announcing.is_empty()
    }
}

//! Cancelling tasks: what is not posted is dropped, what is posted drains, and nothing
//! is tried again.

use super::Scheduler;
use super::task::State;
use crate::collections::SlotIndex;
use crate::endpoint::Peer;
use crate::error::Failure;
use crate::index::{BatchIndex, RequestIndex, TaskIndex};
use crate::lane::{Owner, Unit};

impl Scheduler<'_, '_> {
    /// Stops one task of a pending batch.
    pub fn cancel_task<D, M>(&mut self, peer: &mut Peer<D, M>, batch: BatchIndex, job: TaskIndex) {
        peer.note_cancel(RequestIndex(batch.number()));
        self.stop_job(peer, job, Failure::Cancelled);
        self.review(peer, batch);
    }

    /// Stops every task of a pending batch, and its notification.
    pub fn cancel<D, M>(&mut self, peer: &mut Peer<D, M>, index: BatchIndex, how: Failure) {
        let batch = &mut self.batches.pool[index];
        if batch.stop.is_some() {
            return;
        }
        batch.stop = Some(how);
        peer.note_cancel(RequestIndex(index.number()));
        let mut job = batch.jobs.first;
        for _ in 0..batch.jobs.count {
            self.stop_job(peer, job, how);
            job = self.batches.jobs[job].next();
        }
        self.review(peer, index);
    }

    fn stop_job<D, M>(&mut self, peer: &mut Peer<D, M>, index: TaskIndex, how: Failure) {
        let job = &mut self.batches.jobs[index];
        if job.state.contains(State::ENDED) || job.stop.is_some() {
            return;
        }
        job.stop = Some(how);
        peer.endpoint.note_cancellation();
        if job.state.contains(State::DIRTY) {
            self.batches.pool[job.batch].hurry();
        }
        if !job.state.contains(State::CUT) {
            job.failure.get_or_insert(how);
            job.end_cutting();
            self.batches.end_job_if_due(index);
        }
    }

    /// How a slice fails in place of being tried again. It is stopped with any task that shares it.
    pub fn stop_of(&self, unit: &Unit) -> Option<Failure> {
        let (Owner::Tasks(tasks), true) = (unit.owner, unit.is_piece()) else { return None };
        self.batches
            .jobs
            .row(tasks.first(), tasks.count())
            .find_map(|job| self.batches.jobs[job].stop)
    }
}

//! How tasks and batches move on and end.
//!
//! A task ends when no more slices will be cut from it, those that it had have ended, and a seal has
//! covered what they wrote. A batch ends with its anchor, after its last task and its notification.
//! Only then does a failure count for fences and flushes, which all wait for the anchor.

use super::record::{BatchState, Mark};
use super::task::{State, TaskSlot};
use super::{Batches, Scheduler, spread};
use crate::collections::SlotIndex;
use crate::endpoint::Peer;
use crate::error::Failure;
use crate::index::{BatchIndex, RequestIndex, TaskIndex};
use crate::lane::{Owner, Role, Tasks, Unit};
use crate::request::Flags;

/// Slices.
impl Scheduler<'_, '_> {
    /// Ends up to `count` of a lane's oldest units, for as long as they are native slices of one batch.
    /// Returns how many those are.
    #[inline(never)]
    pub fn finish_slices<D, M>(
        &mut self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        count: u32,
    ) -> u32 {
        let lane = &mut peer.lanes[ordinal];
        let units = lane.posted.oldest(count);
        let Some(&Unit { owner: Owner::Tasks(tasks), stamp, .. }) = units.first() else {
            return 0;
        };
        let (index, mut rest, mut bytes) =
            (self.batches.jobs[tasks.first()].batch, units.iter(), 0);
        let is_own =
            |unit: &Unit| matches!(unit.role, Role::Native) && unit.stamp.serial == stamp.serial;
        while let Some(unit @ &Unit { owner: Owner::Tasks(tasks), .. }) = rest.as_slice().first()
            && is_own(unit)
        {
            self.batches.release(tasks, unit, unit.length.into());
            rest.next();
            bytes += u64::from(unit.length);
        }
        let count = (units.len() - rest.len()) as u32;
        if count > 0 {
            if peer.endpoint.has_retried_unit() {
                peer.endpoint.reset_retries(&units[..count as usize]);
            }
            lane.posted.finish(count);
            lane.state.clear_failures();
            spread::discharge(peer, ordinal, bytes);
            self.note_slices_ended(peer, index, count, bytes);
        }
        count
    }

    /// Gives back the quota of a unit that has left the lane's ring or is lost there, if it is a slice.
    pub fn discharge<D, M>(peer: &mut Peer<D, M>, ordinal: usize, unit: &Unit) {
        if matches!(unit.owner, Owner::Tasks(..)) && unit.is_piece() {
            spread::discharge(peer, ordinal, unit.length.into());
        }
    }

    /// Fails the tasks of a unit that has not been ended, if it has any.
    pub fn fail_owner(&mut self, unit: &Unit, failure: Failure) {
        if let Owner::Tasks(tasks) = unit.owner {
            self.batches.for_each_task(unit, |job| {
                job.failure = Failure::graver(job.failure, Some(failure))
            });
            self.batches.pool[self.batches.jobs[tasks.first()].batch].hurry();
        }
    }

    /// Forgets a unit that is in no ring any more. If its owner is a batch's, that may end.
    pub fn end_unit<D, M>(&mut self, peer: &mut Peer<D, M>, unit: &Unit, has_arrived: bool) {
        match unit.owner {
            Owner::Tasks(tasks) => {
                let is_slice = unit.is_piece();
                let bytes = if is_slice && has_arrived { unit.length.into() } else { 0 };
                self.batches.release(tasks, unit, bytes);
                self.note_slices_ended(
                    peer,
                    self.batches.jobs[tasks.first()].batch,
                    is_slice.into(),
                    bytes,
                );
            }
            Owner::Seal(index) => {
                let Some(seal) = &mut self.batches.pool[index].seal else { return };
                seal.units -= 1;
                // A seal that is lost goes behind the slices that are posted again.
                if !has_arrived && core::mem::take(&mut seal.is_posted) {
                    self.schedule.sealing.push(&mut self.batches.pool, index);
                }
                self.end_seal_if_due(peer, index);
            }
            _ => {}
        }
    }

    fn note_slices_ended<D, M>(
        &mut self,
        peer: &mut Peer<D, M>,
        index: BatchIndex,
        count: u32,
        bytes: u64,
    ) {
        self.batches.slices -= count;
        self.schedule.slices -= count;
        self.batches.pool[index].arrived_bytes += bytes;
        self.review(peer, index);
    }

    pub(super) fn end_seal_if_due<D, M>(&mut self, peer: &mut Peer<D, M>, index: BatchIndex) {
        let seal = self.batches.pool[index].seal.take_if(|seal| seal.is_posted && seal.units == 0);
        if let Some(seal) = seal {
            self.batches.end_seal(index, seal.tasks);
            self.review(peer, index);
        }
    }
}

impl Batches<'_> {
    pub(super) fn for_each_task(&mut self, unit: &Unit, mut change: impl FnMut(&mut TaskSlot)) {
        let Owner::Tasks(tasks) = unit.owner else { return };
        let mut index = tasks.first();
        for _ in 0..tasks.count() {
            change(&mut self.jobs[index]);
            index = self.jobs[index].next();
        }
    }

    /// A unit of these tasks has ended, and `bytes` of it have arrived: all or none.
    #[inline(always)]
    fn release(&mut self, tasks: Tasks, unit: &Unit, bytes: u64) {
        let first = tasks.first();
        if tasks.count() > 1 {
            return self.release_merged(first, tasks.count(), unit.local_offset, bytes);
        }
        let job = &mut self.jobs[first];
        (job.arrived_bytes, job.units) = (job.arrived_bytes + bytes, job.units - 1);
        if job.is_due() {
            self.end_job(first);
        }
    }

    #[inline(never)]
    fn release_merged(&mut self, mut index: TaskIndex, tasks: u32, start: u64, bytes: u64) {
        for _ in 0..tasks {
            let job = &mut self.jobs[index];
            let (from, to) = (job.extent.local_offset, job.extent.local_offset + job.extent.length);
            job.arrived_bytes += to.min(start + bytes).saturating_sub(from.max(start));
            job.units -= 1;
            let next = job.next();
            self.end_job_if_due(core::mem::replace(&mut index, next));
        }
    }

    /// A seal behind so many of a batch's tasks has ended.
    #[inline(never)]
    fn end_seal(&mut self, batch: BatchIndex, tasks: u32) {
        let mut next = self.pool[batch].unsealed;
        while next.number < tasks {
            let (path, mut count, mut bytes) = (self.jobs[next.job].extent.path, 0, 0);
            // Plain tasks of one route in a row are let go together.
            let (jobs, mut index) = (self.jobs.slots(), next.job);
            while count < tasks - next.number
                && let job = &mut jobs[index.place()]
                && job.state == State::CUT | State::DIRTY
                && job.extent.path == path
                && job.is_plain_and_drained()
            {
                job.state = State::CUT | State::ENDED;
                (index, count, bytes) = (job.next(), count + 1, bytes + job.extent.length);
            }
            if count > 0 {
                self.uses.remove(path, count);
                self.pending_bytes -= bytes;
                self.pool[batch].note_ended(count, None);
            } else {
                self.jobs[next.job].state.remove(State::DIRTY);
                (index, count) = (self.jobs[next.job].next(), 1);
                self.end_job_if_due(next.job);
            }
            next = Mark { job: index, number: next.number + count };
        }
        self.pool[batch].unsealed = next;
    }
}

/// Batches.
impl Scheduler<'_, '_> {
    /// Moves a batch past the tasks that want no slices, and on through its stages.
    pub(super) fn review<D, M>(&mut self, peer: &mut Peer<D, M>, index: BatchIndex) {
        while self.batches.pool[index].stage() == BatchState::Queued {
            let batch = &mut self.batches.pool[index];
            match batch.next_job() {
                Some(job) if self.batches.jobs[job].wants_slices() => break,
                Some(job) => {
                    batch.pass(&mut self.batches.jobs);
                    self.batches.end_job_if_due(job);
                }
                None => {
                    batch.enter(BatchState::Draining);
                    self.unqueue(peer.lanes, index);
                }
            }
        }
        if self.batches.pool[index].begin_seal() {
            self.schedule.sealing.push(&mut self.batches.pool, index);
        }
        if !self.batches.pool[index].has_open_jobs() {
            self.move_on(peer, index);
        }
    }

    /// Takes the next step of a batch whose tasks have all ended.
    fn move_on<D, M>(&mut self, peer: &mut Peer<D, M>, index: BatchIndex) {
        let (batch, anchor) = (&mut self.batches.pool[index], RequestIndex(index.number()));
        let is_unstarted = match batch.stage() {
            BatchState::Parked => true,
            BatchState::Notifying => !peer.request(anchor).flags().contains(Flags::POSTED),
            _ => batch.note.is_some(),
        };
        match (batch.failure.or(batch.stop.filter(|_| is_unstarted)), batch.stage()) {
            (Some(failure), _) => peer.fail_and_break(anchor, failure),
            (None, BatchState::Draining) if batch.note.is_some() => {
                batch.enter(BatchState::Announcing);
                self.schedule.announcing.push(&mut self.batches.pool, index);
            }
            (None, BatchState::Draining) => peer.leave_queue(anchor),
            (None, _) => {}
        }
        self.collect(peer);
    }

    /// Ends the batches whose anchors have ended.
    #[inline(always)]
    pub fn collect<D, M>(&mut self, peer: &mut Peer<D, M>) {
        while crate::HAS_BATCHES
            && let Some(anchor) = peer.take_ended_anchor()
        {
            self.end(peer, anchor);
        }
    }

    /// If a fence broke or the endpoint ended, the batch still has tasks, but no slices.
    #[inline(never)]
    fn end<D, M>(&mut self, peer: &mut Peer<D, M>, anchor: RequestIndex) {
        let (index, failure) = (BatchIndex::new(anchor.number()), peer.request(anchor).failure());
        // What is dirty has been cut off from its proof.
        let doubt = failure.filter(|&it| it == Failure::Revoked).unwrap_or(Failure::Indeterminate);
        let mut at = self.batches.pool[index].jobs.first;
        while self.batches.pool[index].has_open_jobs() {
            let job = &mut self.batches.jobs[at];
            let next = job.next();
            if !job.state.contains(State::ENDED) {
                debug_assert_eq!(job.units, 0);
                let doubt = job.state.contains(State::DIRTY).then_some(doubt);
                (job.failure, job.state) =
                    (Failure::graver(job.failure.or(failure), doubt), State::CUT);
                self.batches.end_job(at);
            }
            at = next;
        }

        match self.batches.pool[index].stage() {
            BatchState::Queued => self.unqueue(peer.lanes, index),
            BatchState::Announcing => {
                self.schedule.announcing.remove(&mut self.batches.pool, index)
            }
            _ => {}
        }
        if self.batches.pool[index].seal.take().is_some() {
            self.schedule.sealing.remove(&mut self.batches.pool, index);
        }
        let batch = &mut self.batches.pool[index];
        self.schedule.load.remove(batch.load);
        if let Some(text) = batch.note.take() {
            peer.shared.texts.free(text);
            self.schedule.remove_note(batch.stamp.epoch);
        }
        batch.enter(BatchState::Ended);
        batch.failure = batch.failure.or(failure);
        batch.timings.total_us = Some(peer.shared.now_us - batch.submitted_us);
        self.batches.forget_deadline(index);
        self.batches.ended.push(&mut self.batches.pool, index);
    }
}

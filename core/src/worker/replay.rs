//! Emptying a closed lane, and posting its lost pieces again from its own rings.
//!
//! A [`FailureAnalysis`] decides whether each unit fails. This file hands those failures to the units' owners.

use super::tables::Step;
use crate::HAS_BATCHES;
use crate::batch::Scheduler;
use crate::driver::{Driver, Refusal};
use crate::endpoint::{FailureAnalysis, Shared, UpkeepAction};
use crate::error::{Failure, Reason};
use crate::lane::{Owner, Role, Unit, Units};
use crate::memory::Memory;
use crate::region::Route;

impl<'a, D: Driver<M>, M: Memory> Step<'_, 'a, D, M> {
    /// Acts on a change of a lane's state. If both sides have now closed it, this keeps what is safe to post again, and
    /// fails the rest.
    pub fn follow_state(&mut self, ordinal: usize) {
        if self.peer.follow_state(ordinal) {
            self.peer.note_retirement(ordinal);
            self.clear(ordinal, None);
            self.drop_lost(None);
            self.peer.renew_lane(ordinal);
        }
    }

    /// See [`Peer::next_action`](crate::endpoint::Peer::next_action). A spare lane that is no longer needed goes first.
    pub fn next_action(&mut self, now_us: u64) -> Option<UpkeepAction> {
        if let Some(ordinal) = self.peer.close_spare() {
            self.clear(ordinal, None);
            self.peer.release_spare(ordinal);
        }
        self.peer.next_action(now_us)
    }

    /// This side has closed all lanes for good. Ends all work, and returns the next action.
    pub fn abandon(&mut self, reason: Reason) -> UpkeepAction {
        let was_delivered = self.peer.is_delivered();
        let is_unflushed = self.peer.begin_abandoning();
        (0..self.peer.lanes.len()).for_each(|ordinal| self.clear(ordinal, Some(reason)));
        self.drop_lost(Some(reason));
        self.peer.abandon_requests(reason, is_unflushed);
        self.batches.collect(&mut self.peer);
        let has_unseen = self.batches.batches.acknowledge_ended(self.peer.endpoint.index());
        self.peer.leave(reason, was_delivered, has_unseen)
    }

    /// One of the endpoint's rings, of which each lane has two.
    fn ring(&mut self, number: usize) -> &mut Units<'a> {
        let [awaited, posted] = self.peer.lanes[number / 2].rings();
        if number.is_multiple_of(2) { awaited } else { posted }
    }

    fn failure_of(&self, analysis: &FailureAnalysis, unit: &Unit) -> Option<Failure> {
        let stop = || HAS_BATCHES.then(|| self.batches.stop_of(unit)).flatten();
        self.peer.failure_of(analysis, unit).or_else(stop)
    }

    /// Leaves nothing in flight on a closed lane.
    #[inline(never)]
    fn clear(&mut self, ordinal: usize, end: Option<Reason>) {
        let analysis = self.peer.analyse(ordinal, end);
        for ring in [2 * ordinal, 2 * ordinal + 1] {
            while let Some(&unit) = self.ring(ring).get(0) {
                if D::carries_messages()
                    && let Some(buffer) = unit.buffer()
                {
                    self.emulation.give_back(buffer);
                }
                self.unstage(&unit);
                if HAS_BATCHES {
                    Scheduler::discharge(&mut self.peer, ordinal, &unit);
                }
                let failure = self.failure_of(&analysis, &unit);
                let is_seal = matches!((unit.owner, unit.role), (Owner::Seal(_), Role::Marker));
                let is_retried =
                    failure.is_none() && (unit.is_piece() || is_seal || self.peer.repeat(&unit));
                if is_retried && end.is_none() {
                    self.peer.shared.counters.replays += 1;
                    self.peer.lanes[ordinal].traffic.retries += 1;
                }
                if is_retried && unit.is_piece() {
                    self.ring(ring).lose();
                } else {
                    self.ring(ring).finish(1);
                    self.drop_unit(&unit, failure);
                }
            }
        }
        if D::carries_messages() {
            self.emulation.clear::<M>(&mut self.peer.lanes[ordinal], ordinal);
        }
        self.peer.lanes[ordinal].reset();
    }

    fn drop_unit(&mut self, unit: &Unit, failure: Option<Failure>) {
        if let Some(failure) = failure {
            self.fail_owner(unit, failure);
        }
        self.end_unit(unit, false);
    }

    /// Drops the lost units whose owners have failed or been cancelled since, or all of them if the
    /// endpoint ends. Returns whether there were any.
    #[inline(never)]
    pub fn drop_lost(&mut self, end: Option<Reason>) -> bool {
        let (analysis, mut moved, mut has_any) =
            (FailureAnalysis::of_lost_units(end), false, false);
        for ring in 0..2 * self.peer.lanes.len() {
            let mut place = 0;
            while let Some(unit) = self.ring(ring).lost(place) {
                let Some(failure) = self.failure_of(&analysis, &unit) else {
                    (place, has_any) = (place + 1, true);
                    continue;
                };
                self.ring(ring).forget(place);
                self.drop_unit(&unit, Some(failure));
                moved = true;
            }
        }
        self.peer.endpoint.set_has_lost_units(has_any);
        if end.is_none() {
            self.peer.break_fences();
        }
        moved
    }

    /// Drops the lost units of cancelled work. A cancel must not cost a look at all that is queued, so this does
    /// nothing unless there are lost units.
    pub fn drop_cancelled(&mut self) {
        if self.peer.endpoint.has_lost_units() {
            self.drop_lost(None);
        }
    }

    /// Posts lost units again, for as long as lanes take them. Returns whether anything moved.
    #[cold]
    #[inline(never)]
    pub fn replay(&mut self) -> bool {
        let (mut moved, mut left) = (self.drop_lost(None), self.peer.shared.budget.extras);
        let (mut has_failed, mut has_any) = (false, false);
        for ring in (0..2 * self.peer.lanes.len()).rev() {
            while left > 0
                && let Some(unit) = self.ring(ring).lost(0)
            {
                let lanes = self.lanes_for(&unit, ring / 2);
                self.ring(ring).forget(0);
                match self.post_again(&unit, lanes) {
                    Ok(()) => {}
                    Err(Refusal::Fault) => {
                        self.drop_unit(&unit, Some(Failure::LocalMemory));
                        has_failed = true;
                    }
                    Err(Refusal::Full) => {
                        self.ring(ring).restore(unit);
                        break;
                    }
                }
                (moved, left) = (true, left - 1);
            }
            has_any |= self.ring(ring).lost(0).is_some();
        }
        self.peer.endpoint.set_has_lost_units(has_any);
        moved | (has_failed && self.drop_lost(None))
    }

    /// The lanes that may take a unit which is lost on lane `own`.
    fn lanes_for(&mut self, unit: &Unit, own: usize) -> u64 {
        let Some(path) = unit.path else { return 0 };
        let mut lanes = self.peer.suited_lanes(self.peer.endpoint.live(), path);
        // A probe of a device must not take the room that the unit leaves in its ring.
        let Shared { rails, regions, remotes, .. } = &mut *self.peer.shared;
        let route = Route::of(regions, remotes, path);
        if lanes >> own & 1 != 0
            && route.writes_device()
            && self.peer.lanes[own].make_room_for_device(rails, regions, remotes, path).is_err()
        {
            lanes &= !(1 << own);
        }
        match unit.owner {
            Owner::Tasks(..) if HAS_BATCHES => Scheduler::lanes_for_replay(&self.peer, lanes, unit),
            _ => lanes,
        }
    }

    fn post_again(&mut self, unit: &Unit, lanes: u64) -> Result<(), Refusal> {
        let piece = unit.extent().ok_or(Refusal::Fault)?;
        let ordinal = self.post_piece(&piece, (unit.stamp, unit.owner), lanes, true)?;
        // It has counted as one unit all along.
        let more = piece.path.method.units() - 1;
        match unit.owner {
            Owner::Request(index) => self.peer.hold(index, more),
            Owner::Tasks(..) if HAS_BATCHES => {
                self.batches.note_replay(&mut self.peer, ordinal, unit, more)
            }
            _ => {}
        }
        Ok(())
    }
}

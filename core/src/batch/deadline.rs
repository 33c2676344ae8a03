//! Ending a batch at its deadline, whatever the peer does.
//!
//! A deadline cancels. A NIC drains native work also for a frozen peer, but software work waits for the peer's core.
//! So such pieces *expire*: their tasks end, and their units stay in the lane's ring with no owner and no region, to
//! take the peer's answers when they come.

use super::Scheduler;
use crate::driver::Driver;
use crate::endpoint::Peer;
use crate::error::Failure;
use crate::index::BatchIndex;
use crate::lane::{Owner, Role, Unit};
use crate::memory::Memory;
use crate::region::OperationKind;
use crate::staging::staging;

/// A put that expires is in doubt, so a peer that is only slow has this long to answer first.
const GRACE_US: u64 = 100_000;

impl Scheduler<'_, '_> {
    /// Brings the deadline of a pending batch forward, unless that has come already.
    pub fn expire_now<M: Memory>(&mut self, peer: &mut Peer<impl Driver<M>, M>, index: BatchIndex) {
        if !self.batches.pool[index].is_overdue {
            self.pass_deadline(peer, index);
        }
    }

    /// The deadline of a pending batch has come.
    pub fn pass_deadline<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        index: BatchIndex,
    ) {
        self.batches.forget_deadline(index);
        let was_overdue = core::mem::replace(&mut self.batches.pool[index].is_overdue, true);
        self.cancel(peer, index, Failure::TimedOut);
        let mut has_puts = false;
        for ordinal in 0..peer.lanes.len() {
            let expires_puts = was_overdue && self.release_sources(peer, ordinal, index);
            // The asks go first, so that a task ends with the unit that fails it.
            for ring in [1, 0] {
                for place in 0..peer.lanes[ordinal].rings()[ring].len() {
                    let unit = peer.lanes[ordinal].rings()[ring].get(place).copied();
                    let Some(unit) = unit.filter(|unit| self.is_software_of(unit, index)) else {
                        continue;
                    };
                    // A put that has not been sent is in no doubt, but its copy must have stopped reading.
                    let load = unit.stage().filter(|_| matches!(unit.role, Role::Loading(_)));
                    let is_put = load.is_none()
                        && unit.path.is_some_and(|path| path.kind == OperationKind::Put);
                    if is_put && !expires_puts
                        || load.is_some_and(|stage| staging::<M>().poll(stage).is_pending())
                    {
                        has_puts = true;
                        continue;
                    }
                    if let Some(ask) = unit.unsent_ask() {
                        self.expire(peer, ordinal, &ask, false);
                    }
                    let owner = if matches!(unit.role, Role::Ask) {
                        Owner::Nobody
                    } else {
                        Owner::Expired { is_put }
                    };
                    peer.lanes[ordinal].rings()[ring]
                        .set(place, Unit { owner, path: None, ..unit });
                    self.expire(peer, ordinal, &unit, is_put);
                }
            }
        }
        if has_puts {
            self.batches.watch_deadline(index, peer.shared.now_us.saturating_add(GRACE_US));
        }
    }

    fn is_software_of(&self, unit: &Unit, index: BatchIndex) -> bool {
        (matches!(unit.role, Role::Software(_) | Role::Ask)
            || crate::HAS_STAGING && matches!(unit.role, Role::Loading(_) | Role::Through(_)))
            && matches!(unit.owner, Owner::Tasks(tasks) if self.batches.jobs[tasks.first()].batch == index)
    }

    /// Returns whether a lane's driver has stopped reading the sources of a batch's software puts.
    fn release_sources<M>(
        &self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        index: BatchIndex,
    ) -> bool {
        let (lane, shared) = (&peer.lanes[ordinal], &mut *peer.shared);
        let units = lane.awaited.iter().filter(|unit| self.is_software_of(unit, index));
        let mut puts =
            units.filter_map(|unit| unit.path).filter(|path| path.kind == OperationKind::Put);
        let rail = &mut shared.rails[usize::from(lane.rail())];
        puts.all(|path| rail.release_payloads(lane.id(), shared.regions.get(path.local).memory()))
    }

    /// Takes a unit from its tasks.
    fn expire<D, M>(&mut self, peer: &mut Peer<D, M>, ordinal: usize, unit: &Unit, is_put: bool) {
        if unit.is_piece() {
            let stop = self.stop_of(unit).unwrap_or(Failure::TimedOut);
            self.fail_owner(unit, if is_put { Failure::Indeterminate } else { stop });
            if is_put {
                peer.note_expired_put();
            }
        }
        Self::discharge(peer, ordinal, unit);
        peer.end_unit(unit);
        self.end_unit(peer, unit, false);
    }
}

//! Moving on the units that wait for copies to or from [staged](crate::staging) memory.

use super::Worker;
use super::tables::Step;
use crate::batch::Scheduler;
use crate::collections::ones;
use crate::config::TURN_BYTES;
use crate::driver::{Driver, Refusal};
use crate::error::Failure;
use crate::id::EndpointId;
use crate::lane::{Role, Sharing, Unit};
use crate::memory::Memory;
use crate::staging::staging;
use core::task::Poll;

/// How an endpoint's pieces of staged memory have travelled on its present lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StagingUse {
    /// Both sides have a share open.
    pub has_share: bool,
    /// One of the two sides could not make or open a share.
    pub was_refused: bool,
    /// Some have passed through this side's host memory.
    pub has_used_host: bool,
}

impl<D: Driver<M>, M: Memory> Worker<'_, D, M> {
    /// How an endpoint's pieces of staged memory have travelled.
    pub fn staging_use(&self, endpoint: EndpointId) -> StagingUse {
        if !crate::HAS_STAGING {
            return StagingUse::default();
        }
        let lanes = self.tables.find(endpoint).map_or(0..0, |it| self.tables.endpoint(it).lanes());
        let all = || self.tables.lanes[lanes.clone()].iter().map(|lane| lane.copies.get());
        let mut shares = all().flat_map(|copies| [copies.ours, copies.theirs]);
        StagingUse {
            has_share: shares.clone().any(|it| matches!(it, Sharing::Open(_))),
            was_refused: shares.any(|it| it == Sharing::Refused),
            has_used_host: all().any(|copies| copies.has_used_host),
        }
    }
}

impl<D: Driver<M>, M: Memory> Step<'_, '_, D, M> {
    /// Returns whether anything moved or is under way, since no event tells of a copy's end.
    #[inline(never)]
    pub fn serve_copies(&mut self) -> bool {
        let mut moved = false;
        for ordinal in ones(self.emulation.state.owing()) {
            let lane = &mut self.peer.lanes[ordinal];
            if !lane.copies.get().needs_service() {
                continue;
            }
            // This comes first, so that the steps below see the end of every copy that it does not count.
            if lane.copies.get().is_copying {
                let is_pending = |unit: &Unit| {
                    matches!(unit.role, Role::Loading(stage) | Role::Landing(stage)
                        if staging::<M>().poll(stage).is_pending())
                };
                lane.copies.get_mut().is_copying = self.emulation.poll_answers::<M>(lane)
                    || lane.awaited.iter().chain(lane.posted.iter()).any(is_pending);
                moved = true;
            }
            self.end_answered(ordinal);
            self.end_held(ordinal);
            if self.peer.endpoint.live() >> ordinal & 1 != 0 {
                moved |= self.emulation.tell_of_shares(&mut self.peer, ordinal)
                    | self.send_loaded(ordinal);
            }
        }
        moved
    }

    fn send_loaded(&mut self, ordinal: usize) -> bool {
        let (mut moved, mut bytes) = (false, 0);
        while bytes < TURN_BYTES
            && let Some((unit, stage)) = self.peer.lanes[ordinal].first_loading()
            && let Poll::Ready(loaded) = staging::<M>().poll(stage)
        {
            let send = |_| self.emulation.send_loaded(&mut self.peer, ordinal, (unit, stage));
            match loaded.map_err(Refusal::from).and_then(send) {
                Ok(()) => bytes += u64::from(unit.length),
                Err(Refusal::Full) => break,
                // Or it has expired, and has no owner to fail.
                Err(Refusal::Fault) => {
                    self.peer.lanes[ordinal].end_loading(None);
                    self.unstage(&unit);
                    self.fail_copy(&unit);
                    Scheduler::discharge(&mut self.peer, ordinal, &unit);
                    self.end_unit(&unit, false);
                }
            }
            moved = true;
        }
        moved
    }

    /// Frees a unit's stage, if it has one. A piece that has not been sent also counts for the ask that it never got.
    #[inline(always)]
    pub fn unstage(&mut self, unit: &Unit) {
        if let Some(stage) = unit.stage() {
            staging::<M>().give_back(stage);
            if let Some(ask) = unit.unsent_ask() {
                self.end_unit(&ask, false);
            }
        }
    }

    fn fail_copy(&mut self, unit: &Unit) {
        if unit.path.is_some() {
            self.fail_owner(unit, Failure::LocalMemory);
            self.peer.break_fences();
        }
    }

    /// What a unit becomes that the peer or the driver is done with.
    fn land(&mut self, ordinal: usize, unit: Unit, has_succeeded: bool) -> Unit {
        if has_succeeded {
            match self.emulation.begin_landing(&mut self.peer, ordinal, &unit) {
                Ok(role) => return Unit { role, ..unit },
                Err(_) => self.fail_copy(&unit),
            }
        }
        unit.buffer().inspect(|&buffer| self.emulation.give_back(buffer));
        self.unstage(&unit);
        Unit { role: Role::Failed, ..unit }
    }

    /// Whether a unit that has been through [`land`](Self::land) has succeeded, once that is known. It then has no stage.
    fn outcome(&mut self, unit: &Unit) -> Option<bool> {
        let has_landed = match unit.stage().map(|stage| staging::<M>().poll(stage)) {
            Some(Poll::Pending) => return None,
            Some(Poll::Ready(Err(_))) => {
                self.fail_copy(unit);
                false
            }
            _ => unit.role != Role::Failed,
        };
        self.unstage(unit);
        Some(has_landed)
    }

    /// The peer has completed a unit on a lane that uses stages.
    #[cold]
    #[inline(never)]
    pub fn hold_answered(&mut self, ordinal: usize, unit: Unit, has_succeeded: bool) {
        let unit = self.land(ordinal, unit, has_succeeded);
        let lane = &mut self.peer.lanes[ordinal];
        lane.awaited.set(lane.copies.get().answered.into(), unit);
        lane.copies.get_mut().answered += 1;
        self.end_answered(ordinal);
    }

    fn end_answered(&mut self, ordinal: usize) {
        while self.peer.lanes[ordinal].copies.get().answered > 0
            && let Some(&unit) = self.peer.lanes[ordinal].awaited.get(0)
            && let Some(has_succeeded) = self.outcome(&unit)
        {
            let lane = &mut self.peer.lanes[ordinal];
            lane.awaited.finish(1);
            lane.copies.get_mut().answered -= 1;
            lane.copies.get_mut().is_used &= lane.is_busy();
            self.finish_unit(ordinal, &unit, has_succeeded);
        }
    }

    /// The driver has finished `count` more units on such a lane.
    #[cold]
    #[inline(never)]
    pub fn hold_finished(&mut self, ordinal: usize, count: u32) {
        let lane = &self.peer.lanes[ordinal];
        let (first, posted) = (u32::from(lane.copies.get().held), lane.posted.len());
        for place in first..posted.min(first + count) {
            let Some(&unit) = self.peer.lanes[ordinal].posted.get(place) else { break };
            if matches!(unit.role, Role::Staged(_)) {
                let unit = self.land(ordinal, unit, true);
                self.peer.lanes[ordinal].posted.set(place, unit);
            }
            self.peer.lanes[ordinal].copies.get_mut().held += 1;
        }
        self.end_held(ordinal);
    }

    fn end_held(&mut self, ordinal: usize) {
        while self.peer.lanes[ordinal].copies.get().held > 0
            && let Some(&unit) = self.peer.lanes[ordinal].posted.get(0)
            && let Some(has_succeeded) = self.outcome(&unit)
        {
            self.peer.lanes[ordinal].copies.get_mut().held -= 1;
            if matches!(unit.role, Role::Landing(_) | Role::Failed) {
                self.peer.lanes[ordinal].posted.finish(1);
                self.finish_unit(ordinal, &unit, has_succeeded);
            } else {
                self.end_units(ordinal, 1);
            }
            let lane = &mut self.peer.lanes[ordinal];
            lane.copies.get_mut().is_used &= lane.is_busy();
        }
    }
}

//! Posting the work that has waited.

use super::tables::{EndpointEntry, Step, Tables};
use crate::budget::{Budget, STEP_BYTES};
use crate::driver::{Driver, Refusal};
use crate::endpoint::{Admission, loss};
use crate::error::Failure;
use crate::index::{EndpointIndex, RequestIndex};
use crate::lane::{Lane, Owner};
use crate::memory::Memory;
use crate::region::{Extent, Method};
use crate::request::{Body, Flags, Stamp};
use crate::{HAS_BATCHES, HAS_STAGING};

/// The pieces that a ready queue posts before the next has its turn. Beside batches, that is one.
const PIECES_PER_QUEUE: u32 = 32;

impl EndpointEntry<'_> {
    /// Whether `progress` has anything to do for it besides polling and ringing.
    #[inline]
    pub fn needs_service(&self) -> bool {
        self.endpoint.needs_service()
            || self.has_other_work()
                && (self.endpoint.session().has_lanes() || HAS_STAGING && self.emulated.is_owing())
    }

    /// Whether nothing but the peer's answer can give it anything to do.
    pub fn waits_for_peer(&self) -> bool {
        self.endpoint.waits_for_peer() && !self.has_other_work()
    }

    #[inline(always)]
    const fn has_other_work(&self) -> bool {
        self.emulated.is_owing() || !self.schedule.is_empty()
    }
}

impl<D: Driver<M>, M: Memory> Tables<'_, D, M> {
    /// Does a bounded part of what waits on an endpoint. Returns whether anything moved, or may move in
    /// the next turn without any event.
    #[inline(never)]
    pub fn serve(&mut self, index: EndpointIndex) -> bool {
        if self.busy.has(&self.connections[index]) {
            self.busy.remove(&mut self.connections, index);
        }
        self.deferred.take_if(|deferred| *deferred == index);
        let moved = self.step(index, |step| step.serve());
        moved
            || self.busy.has(&self.connections[index]) && {
                let lanes = self.endpoint(index).lanes();
                let wakes =
                    |lane: &Lane| self.shared.rails[usize::from(lane.rail())].wakes_for_room();
                let waits = |lane: &Lane| lane.waits_for_room() && !wakes(lane);
                self.lanes[lanes].iter().any(|lane| waits(lane) || lane.is_preparing_share())
            }
    }
}

impl<D: Driver<M>, M: Memory> Step<'_, '_, D, M> {
    /// The peer's work comes first.
    #[inline(always)]
    fn serve(&mut self) -> bool {
        if !self.peer.endpoint.session().has_lanes() {
            return HAS_STAGING && self.serve_copies();
        }
        self.peer.lanes.iter_mut().for_each(Lane::forget_refusal);
        let moved = self.peer.prove_lanes()
            | (D::carries_messages() && self.post_messages())
            | self.post_work();
        if self.peer.endpoint.has_work() {
            self.peer.shared.slotless_work.advance();
        }
        moved | self.peer.ring_lanes() | self.peer.end_if_settled()
    }

    /// Posts the answers, notifications and credit that no request will.
    #[inline(always)]
    fn post_messages(&mut self) -> bool {
        let has_answered = self.emulation.state.is_owing()
            && (HAS_STAGING && self.serve_copies()) | self.emulation.serve(&mut self.peer);
        has_answered | self.peer.post_notifications()
    }

    /// What was lost goes first, and probes next, so that later work cannot keep the lanes from them.
    #[inline(always)]
    fn post_work(&mut self) -> bool {
        let mut moved = self.peer.endpoint.has_lost_units() && self.replay();
        if self.peer.endpoint.has_lost_units() {
            return moved;
        }
        let (mut admitted, mut posted, steps_max) = (0, 0, self.peer.shared.budget.steps);
        while posted < steps_max {
            let before = admitted + posted;
            while admitted < steps_max && self.admit() {
                admitted += 1;
            }
            posted += u32::from(self.peer.post_flush());
            if !self.batches.schedule.is_empty() {
                posted += self.post_beside_batches();
            } else if !self.peer.ready_queues().is_empty() {
                posted += self.post_requests(PIECES_PER_QUEUE.min(steps_max));
            }
            if admitted + posted == before {
                return moved | self.peer.probe_for_fence();
            }
            moved = true;
            if !self.peer.endpoint.needs_service() && self.batches.schedule.is_empty() {
                break;
            }
        }
        self.peer.shared.is_turn_spent |= posted >= steps_max;
        moved
    }

    #[cfg_attr(for_speed, inline)]
    #[cfg_attr(not(for_speed), inline(never))]
    fn admit(&mut self) -> bool {
        match self.peer.admit() {
            Some(Admission::Batch(anchor)) if HAS_BATCHES => {
                self.batches.begin(&mut self.peer, anchor)
            }
            Some(_) => {}
            None => return false,
        }
        true
    }

    /// Batches and operations take turns. Returns the steps that it has taken.
    #[inline(never)]
    fn post_beside_batches(&mut self) -> u32 {
        let endings = u32::from(self.batches.post_endings(&mut self.peer));
        let has_turn = self.batches.schedule.has_turn;
        for is_for_batches in [has_turn, !has_turn] {
            let steps = match is_for_batches {
                true => {
                    let bytes = self.batches.post_slices(&mut self.peer, &mut self.emulation);
                    bytes.map_or(0, |bytes| self.steps_for(bytes))
                }
                false if !self.peer.ready_queues().is_empty() => self.post_requests(1),
                false => 0,
            };
            if steps > 0 {
                self.batches.schedule.has_turn = !is_for_batches;
                return endings + steps;
            }
        }
        endings
    }

    /// What posting so many bytes counts for. A NIC takes any length in the same time.
    #[inline(always)]
    fn steps_for(&self, bytes: u64) -> u32 {
        let is_copied = !self.peer.endpoint.parameters().is_rdma;
        1 + if is_copied { (bytes / STEP_BYTES).min(Budget::FULL.steps.into()) as u32 } else { 0 }
    }

    /// Takes about `steps_max` steps for each ready queue, in its order. Returns how many it has taken.
    /// Queues may share a lane, so the one with the oldest request goes first.
    #[cfg_attr(for_speed, inline)]
    #[cfg_attr(not(for_speed), inline(never))]
    fn post_requests(&mut self, steps_max: u32) -> u32 {
        let (mut steps, mut queues) = (0, self.peer.ready_queues());
        while let Some(stage) = self.peer.take_oldest(&mut queues) {
            let end = steps + steps_max;
            while steps < end
                && let Some(index) = self.peer.first_in(stage)
            {
                steps += match self.post_request(index) {
                    Ok(bytes) => self.steps_for(bytes),
                    Err(Refusal::Full) => break,
                    Err(Refusal::Fault) => {
                        self.peer.fail_and_break(index, Failure::LocalMemory);
                        1
                    }
                };
            }
        }
        steps
    }

    /// Posts what comes next of a ready request, and returns its bytes.
    #[cfg_attr(for_speed, inline(never))]
    #[cfg_attr(not(for_speed), inline(always))]
    fn post_request(&mut self, index: RequestIndex) -> Result<u64, Refusal> {
        let request = self.peer.request(index);
        let (stamp, flags) = (request.stamp(), request.flags());
        let mut piece = match request.body() {
            Body::Operation(extent) => extent,
            Body::Notify(number) if D::carries_messages() => {
                return self.peer.post_notification(index, number).map(|()| 0);
            }
            Body::DeviceGet(path, probes) => {
                return self.peer.post_behind_get(index, path, probes).map(|()| 0);
            }
            _ => unreachable!("nothing else is ever ready"),
        };
        let bytes_left = piece.bytes();
        let Some((lanes, fills_device)) = self.cut(index, &mut piece) else { return Ok(0) };
        let is_long = flags.contains(Flags::POSTED) || piece.bytes() < bytes_left;
        let is_whole = !is_long
            && !flags.contains(Flags::SILENT)
            && piece.path.method == Method::Native
            && !fills_device;
        let owner = if is_whole { Owner::Operation(index) } else { Owner::Request(index) };
        self.post_piece(&piece, (stamp, owner), lanes, is_long)?;
        self.peer.note_posted(index, &piece, fills_device);
        Ok(piece.bytes())
    }

    /// Shortens what is left of an operation to its next piece. Returns the lanes that may take that, and whether it
    /// fills a device's memory, unless no lane ever will. Then the request has failed.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn cut(&mut self, index: RequestIndex, piece: &mut Extent) -> Option<(u64, bool)> {
        let (path, live) = (piece.path, self.peer.endpoint.live());
        let route = self.peer.shared.route(path);
        let is_plain = route.is_plain();
        let fills_device = !is_plain && route.fills_device();
        (*piece, _) = piece.split(self.emulation.piece_bytes(&self.peer, path.method).into());
        let lanes = if is_plain { live } else { self.peer.choose_lanes(path) };
        if lanes == 0 && self.peer.is_out_of_reach(path) {
            let is_posted = self.peer.request(index).flags().contains(Flags::POSTED);
            self.peer.fail_and_break(index, loss(Some(path), is_posted));
            return None;
        }
        Some((self.peer.lanes_with_quota(lanes, piece.bytes()), fills_device))
    }

    /// Posts a piece on the first of some live lanes that takes it, and returns that.
    #[inline(always)]
    pub fn post_piece(
        &mut self,
        piece: &Extent,
        owner: (Stamp, Owner),
        mut lanes: u64,
        is_striped: bool,
    ) -> Result<usize, Refusal> {
        while let Some(ordinal) = self.peer.next_lane(lanes, is_striped) {
            match self.emulation.post(&mut self.peer, ordinal, piece, owner) {
                Err(Refusal::Full) => lanes &= !(1 << ordinal),
                result => return result.map(|()| ordinal),
            }
        }
        Err(Refusal::Full)
    }
}

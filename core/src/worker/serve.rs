//! Posting the work that has waited.

use super::tables::{Connection, Step, Tables};
use crate::HAS_BATCHES;
use crate::driver::{Driver, Refusal};
use crate::endpoint::Admission;
use crate::error::Failure;
use crate::index::{EndpointIndex, RequestIndex};
use crate::lane::{Lane, Owner};
use crate::memory::Memory;
use crate::region::{Extent, Method};
use crate::request::{Body, Flags, Stamp};

/// About the most requests that one endpoint admits in a turn, and the most pieces that it posts.
const STEPS_PER_TURN: u32 = 128;
/// The pieces that a ready queue posts before the next has its turn. Beside batches, that is one.
const PIECES_PER_QUEUE: u32 = 32;

impl Connection<'_> {
    /// Whether `progress` has anything to do for it besides polling and ringing.
    #[inline]
    pub fn needs_service(&self) -> bool {
        self.endpoint.needs_service()
            || self.endpoint.session().has_lanes() && self.has_other_work()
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
                self.lanes[lanes].iter().any(Lane::is_balking)
            }
    }
}

impl<D: Driver<M>, M: Memory> Step<'_, '_, D, M> {
    /// The peer's work comes first.
    #[inline(always)]
    fn serve(&mut self) -> bool {
        let Self { peer, emulation, .. } = self;
        if !peer.endpoint.session().has_lanes() {
            return false;
        }
        peer.lanes.iter_mut().for_each(Lane::forget_balk);
        let moved = peer.prove_lanes()
            | (emulation.state.is_owing() && emulation.serve(peer))
            | peer.post_mail()
            | self.post_work();
        if self.peer.endpoint.has_work() {
            self.peer.shared.beginnings.advance();
        }
        moved | self.peer.ring_lanes() | self.peer.end_if_settled()
    }

    /// What was lost goes first, and probes next, so that later work cannot keep the lanes from them.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn post_work(&mut self) -> bool {
        let mut moved = self.peer.endpoint.has_lost_units() && self.replay();
        if self.peer.endpoint.has_lost_units() {
            return moved;
        }
        let (mut admitted, mut posted) = (0, 0);
        while posted < STEPS_PER_TURN {
            let before = admitted + posted;
            while admitted < STEPS_PER_TURN && self.admit() {
                admitted += 1;
            }
            posted += u32::from(self.peer.post_flush());
            if !self.batches.schedule.is_empty() {
                posted += self.post_beside_batches();
            } else if !self.peer.ready_queues().is_empty() {
                posted += self.post_requests(PIECES_PER_QUEUE);
            }
            if admitted + posted == before {
                return moved | self.peer.probe_for_fence();
            }
            moved = true;
            if !self.peer.endpoint.needs_service() && self.batches.schedule.is_empty() {
                break;
            }
        }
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
                true => self.batches.post_slices(&mut self.peer, &mut self.emulation).into(),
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

    /// Takes up to `steps_max` steps for each ready queue, in its order. Returns how many it has taken.
    /// Queues may share a lane, so the one with the oldest request goes first.
    #[cfg_attr(for_speed, inline)]
    #[cfg_attr(not(for_speed), inline(never))]
    fn post_requests(&mut self, steps_max: u32) -> u32 {
        let (mut steps, mut queues) = (0, self.peer.ready_queues());
        while let Some(stage) = self.peer.take_oldest(&mut queues) {
            for _ in 0..steps_max {
                let Some(index) = self.peer.first_in(stage) else { break };
                match self.post_request(index) {
                    Ok(()) => {}
                    Err(Refusal::Full) => break,
                    Err(Refusal::Fault) => self.peer.fail_and_break(index, Failure::LocalMemory),
                }
                steps += 1;
            }
        }
        steps
    }

    /// Posts what comes next of a ready request.
    #[inline(never)]
    fn post_request(&mut self, index: RequestIndex) -> Result<(), Refusal> {
        let request = self.peer.request(index);
        let (stamp, flags) = (request.stamp(), request.flags());
        let extent = match request.body() {
            Body::Operation(extent) => extent,
            Body::Notify(number) => return self.peer.post_notification(index, number),
            Body::DeviceGet(path, probes) => return self.peer.post_behind_get(index, path, probes),
            _ => unreachable!("nothing else is ever ready"),
        };
        let (route, live) = (self.peer.shared.route(extent.path), self.peer.endpoint.live());
        let is_plain = route.is_plain();
        let fills_device = !is_plain && route.fills_device();
        if self.peer.is_out_of_reach(extent.path) {
            self.peer.fail_and_break(index, Failure::Disconnected);
            return Ok(());
        }
        let (piece, rest) =
            extent.split(self.emulation.piece_bytes(&self.peer, extent.path.method).into());
        let lanes = if is_plain { live } else { self.peer.suited_lanes(live, piece.path) };
        let is_long = flags.contains(Flags::POSTED) || rest.is_some();
        let is_whole = !is_long
            && !flags.contains(Flags::SILENT)
            && piece.path.method == Method::Native
            && !fills_device;
        let owner = if is_whole { Owner::Operation(index) } else { Owner::Request(index) };
        self.post_piece(&piece, (stamp, owner), lanes, is_long)?;
        self.peer.note_posted(index, &piece, rest, fills_device);
        Ok(())
    }

    /// Posts a piece on the first of some live lanes that takes it, and returns that.
    #[inline]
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

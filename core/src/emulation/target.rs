//! The target's side of software operations and rendezvous.
//!
//! Each piece waits in its lane's queue until it has been answered, in order. The target holds no
//! region meanwhile: it looks the region up again at every step, and so never touches one that has
//! been deregistered.

mod stages;

use super::Emulation;
use crate::collections::{Handle, Ring, Sequence, ones};
use crate::config::TURN_BYTES;
use crate::driver::{Cause, Destination, Driver, Mode, Payload, Received, Refusal, Target, Work};
use crate::endpoint::{Incoming, Peer, ProtocolViolation, ensure};
use crate::error::Reason;
use crate::lane::{Lane, Owner, Role, Unit};
use crate::memory::{Atomic, Memory, Rights};
use crate::region::{BounceBuffer, BounceUse, Regions};
use crate::staging::{IfStaging, is_staged, with_bytes};
use crate::wire::{
    AccessedRange, CompletionFlags, CompletionHeader, Direction, Header, ReplyStatus,
};
use stages::StageUse;

/// What remains to be done for a piece of the peer's software work.
#[derive(Clone, Copy, Debug)]
enum NextStep {
    /// Start the nested read or write of a rendezvous, with the origin's buffer at `Target`.
    Move(AccessedRange, Direction, Target),
    /// Wait for the nested read or write to finish.
    Moving(AccessedRange, Direction, BounceBuffer),
    /// Send the reply to a get.
    Data(AccessedRange),
    /// Send a reply with no payload.
    Reply { request: Handle, status: ReplyStatus, bytes: u32, value: u64 },
    /// Send the completion header.
    Acknowledge,
}

impl NextStep {
    fn reply(access: AccessedRange, result: Result<u64, ReplyStatus>) -> Self {
        let (status, bytes, value) = match result {
            Ok(value) => (ReplyStatus::Done, access.length, value),
            Err(status) => (status, 0, 0),
        };
        Self::Reply { request: access.request, status, bytes, value }
    }
}

/// A piece of the peer's software work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owed {
    next_step: NextStep,
    is_rendezvous: bool,
    stage_use: IfStaging<StageUse>,
}

impl Owed {
    pub const NONE: Self =
        Self { next_step: NextStep::Acknowledge, is_rendezvous: false, stage_use: StageUse::NONE };
}

/// The peer's software work on one lane that has not been acknowledged.
pub(crate) struct Answers<'a>(Ring<'a, Owed>);

impl<'a> Answers<'a> {
    pub const fn new(owed: &'a mut [Owed], start: Sequence) -> Self {
        Self(Ring::new(owed, start))
    }

    /// Replaces what is left to do for a piece, and frees the stage that its last step has used.
    fn set_next_step<M: Memory>(&mut self, number: Sequence, next_step: NextStep) {
        if let Some(owed) = self.0.get(number) {
            owed.unstage::<M>();
            owed.next_step = next_step;
        }
    }
}

#[inline]
fn exposed<'r, M>(regions: &'r Regions<M>, access: AccessedRange, right: Rights) -> Option<&'r M> {
    regions.exposed(access.region, access.offset, access.length, right)
}

/// Taking the peer's asks.
impl<'a> Emulation<'_, 'a> {
    #[inline(always)]
    fn answers_on(&mut self, lane: &Lane) -> &mut Answers<'a> {
        &mut self.answers[lane.id().index()]
    }

    /// Takes a message that asks for a piece or a probe.
    #[inline]
    pub fn take_ask<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        incoming: &mut Incoming,
        header: Header,
    ) -> Result<(), ProtocolViolation> {
        let (parameters, owed) =
            (peer.endpoint.parameters(), self.answers_on(&peer.lanes[incoming.ordinal]));
        ensure(owed.0.len() < parameters.peer_window.into())?;
        if crate::HAS_STAGING && Self::needs_stage(peer, incoming.ordinal, &header) {
            return self.take_staged_ask(peer, incoming, header);
        }
        let next_step = match header {
            Header::Put(access) => match take_put(peer, incoming, access)? {
                Some(next_step) => next_step,
                None => return Ok(()),
            },
            Header::Get(access) => ensure(access.length <= parameters.peer_payload_bytes_max)
                .map(|()| NextStep::Data(access))?,
            Header::Atomic(access, atomic) => apply(&peer.shared.regions, access, atomic),
            Header::Rendezvous(access, direction, far) => {
                ensure((1..=parameters.rendezvous_bytes).contains(&access.length))?;
                peer.shared.slotless_work.advance();
                NextStep::Move(access, direction, far)
            }
            _ => NextStep::Acknowledge,
        };
        if let NextStep::Reply { status: ReplyStatus::Done, bytes, .. } = next_step {
            peer.lanes[incoming.ordinal].traffic.count_served(bytes);
        }
        owed.0.push(Owed {
            next_step,
            is_rendezvous: matches!(next_step, NextStep::Move(..)),
            ..Owed::NONE
        });
        self.state.owing |= 1 << incoming.ordinal;
        Ok(())
    }

    /// A number that changes with each piece that is acknowledged on these lanes.
    pub fn answers_given(&self, lanes: &[Lane]) -> u32 {
        lanes.iter().fold(0, |sum, lane| self.answers[lane.id().index()].0.head().plus(sum).0)
    }

    /// Forgets what is owed and answered on a closed lane.
    pub fn clear<M: Memory>(&mut self, lane: &mut Lane, ordinal: usize) {
        while let Some(mut owed) = self.answers_on(lane).0.pop() {
            owed.unstage::<M>();
            if let NextStep::Moving(_, _, buffer) = owed.next_step {
                self.give_back(buffer);
            }
        }
        if crate::HAS_STAGING {
            Self::forget_copies::<M>(lane);
        }
        self.state.owing &= !(1 << ordinal);
        self.forget_reply(ordinal);
    }
}

/// Stores a put's bytes. Returns what is left to do, once all of them have come.
#[inline]
fn take_put<M: Memory>(
    peer: &mut Peer<impl Driver<M>, M>,
    incoming: &mut Incoming,
    access: AccessedRange,
) -> Result<Option<NextStep>, ProtocolViolation> {
    ensure(incoming.payload_bytes == access.length)?;
    let memory = exposed(&peer.shared.regions, access, Rights::WRITE);
    let destination = memory.map_or(Destination::Discard, |memory| Destination::Region {
        memory,
        offset: access.offset,
    });
    Ok(match incoming.store(peer.shared.rails, destination) {
        Received::Partial => None,
        Received::Whole if memory.is_some() => {
            peer.lanes[incoming.ordinal].traffic.count_served(access.length);
            Some(NextStep::Acknowledge)
        }
        Received::Whole => Some(NextStep::reply(access, Err(ReplyStatus::Refused))),
        Received::Fault => Some(NextStep::reply(access, Err(ReplyStatus::Fault))),
    })
}

fn apply<M: Memory>(regions: &Regions<M>, access: AccessedRange, atomic: Atomic) -> NextStep {
    let memory = exposed(regions, access, Rights::ATOMIC).ok_or(ReplyStatus::Refused);
    let result =
        memory.and_then(|memory| memory.apply(access.offset, atomic).or(Err(ReplyStatus::Fault)));
    NextStep::reply(access, result)
}

/// Serving them.
impl Emulation<'_, '_> {
    /// Starts the nested work and sends the answers that can go. Returns whether anything moved.
    #[inline(never)]
    pub fn serve<M: Memory>(&mut self, peer: &mut Peer<impl Driver<M>, M>) -> bool {
        let (mut moved, mut bytes) = (false, 0);
        for ordinal in ones(self.state.owing & peer.endpoint.working()) {
            let mut left = peer.shared.budget.extras;
            while left > 0
                && let Some(sent) = self.answer(peer, ordinal)
            {
                (moved, bytes, left) = (true, bytes + u64::from(sent), left - 1);
                // Every lane has answered before the turn ends, so a busy one starves no other.
                if bytes > TURN_BYTES {
                    peer.shared.is_turn_spent = true;
                    break;
                }
            }
            let (at, mut left) = (peer.lanes[ordinal].id().index(), peer.shared.budget.extras);
            for number in self.answers[at].0.numbers() {
                let Some(&mut Owed {
                    next_step: NextStep::Move(access, direction, far),
                    stage_use,
                    ..
                }) = self.answers[at].0.get(number)
                else {
                    continue;
                };
                let nested = (access, direction, far);
                let Some(next_step) = self.start_nested(peer, ordinal, number, nested, stage_use)
                else {
                    break;
                };
                self.answers[at].set_next_step::<M>(number, next_step);
                (moved, left) = (true, left - 1);
                if left == 0 {
                    break;
                }
            }
            if self.answers[at].0.is_empty() && !peer.lanes[ordinal].copies.get().needs_service() {
                self.state.owing &= !(1 << ordinal);
            }
        }
        moved
    }

    /// Sends the next message for the lane's oldest piece, if that can be done now, and returns the length
    /// of its payload. One completion header serves all the pieces in a row that need nothing else.
    fn answer<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
    ) -> Option<u32> {
        let (lane, rails) = (&mut peer.lanes[ordinal], &mut *peer.shared.rails);
        let answers = self.answers_on(lane);
        let (number, owed) = (answers.0.head(), answers.0.iter().next()?);
        let bytes = if let NextStep::Data(access) = owed.next_step { access.length } else { 0 };
        let next = match owed.next_step {
            _ if matches!(owed.stage_use.get(), StageUse::Copying(_)) => return None,
            NextStep::Data(access) if owed.stage_use.get().stage().is_some() => {
                let (request, status) = (access.request, ReplyStatus::Done);
                let header = Header::Reply { request, status, bytes, value: 0 };
                with_bytes::<M, _>(owed.stage_use.get().stage()?, |bytes| {
                    lane.send(rails, &header, Payload::Bytes(bytes), Mode::empty(), &Unit::UNOWNED)
                })
                .ok()?;
                lane.traffic.count_served(bytes);
                NextStep::Acknowledge
            }
            NextStep::Move(..) | NextStep::Moving(..) => return None,
            NextStep::Data(access) => match exposed(&peer.shared.regions, access, Rights::READ) {
                None => NextStep::reply(access, Err(ReplyStatus::Refused)),
                Some(memory) => {
                    let AccessedRange { request, offset, length, .. } = access;
                    let header = Header::Reply {
                        request,
                        status: ReplyStatus::Done,
                        bytes: length,
                        value: 0,
                    };
                    let payload = Payload::Region { memory, offset, length };
                    match lane.send(rails, &header, payload, Mode::empty(), &Unit::UNOWNED) {
                        Ok(()) => {
                            lane.traffic.count_served(length);
                            NextStep::Acknowledge
                        }
                        Err(Refusal::Fault) => NextStep::reply(access, Err(ReplyStatus::Fault)),
                        Err(Refusal::Full) => return None,
                    }
                }
            },
            NextStep::Reply { request, status, bytes, value } => {
                lane.say(rails, Header::Reply { request, status, bytes, value }).ok()?;
                NextStep::Acknowledge
            }
            NextStep::Acknowledge => {
                let mut flags = CompletionFlags::empty();
                flags.set(CompletionFlags::RENDEZVOUS, owed.is_rendezvous);
                let header = CompletionHeader { endpoint: peer.endpoint.peer_endpoint(), flags };
                let is_plain = |owed: &Owed| {
                    matches!(owed.next_step, NextStep::Acknowledge) && !owed.is_rendezvous
                };
                let count = match peer.endpoint.parameters().version {
                    2.. => answers.0.iter().take_while(is_plain).count().max(1) as u16,
                    _ => 1,
                };
                lane.say(rails, Header::Completion(header, count)).ok()?;
                answers.0.discard(0, count.into());
                return Some(0);
            }
        };
        answers.set_next_step::<M>(number, next);
        Some(bytes)
    }

    /// Posts the read or write between the two bounce buffers. Returns what is then left to do, or
    /// `None` if it must wait.
    #[inline(never)]
    fn start_nested<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        number: Sequence,
        (access, direction, far): (AccessedRange, Direction, Target),
        stage_use: IfStaging<StageUse>,
    ) -> Option<NextStep> {
        if matches!(stage_use.get(), StageUse::Copying(_)) {
            return None;
        }
        let (lane, shared) = (&mut peer.lanes[ordinal], &mut *peer.shared);
        let right = if direction == Direction::Put { Rights::WRITE } else { Rights::READ };
        let Some(memory) = exposed(&shared.regions, access, right) else {
            return Some(NextStep::reply(access, Err(ReplyStatus::Refused)));
        };
        if lane.posted.is_full() {
            return None;
        }
        let buffer =
            self.take_buffer(BounceUse::Serving, &mut shared.counters.bounce_waits).ok()?;
        let (region, offset) = self.locate(buffer);
        let near = shared.regions.span(region, lane.rail(), offset, access.length);
        let work = match direction {
            Direction::Get => match stage_use.get().stage() {
                Some(stage) => self.fill_from_stage(&shared.regions, buffer, stage),
                None => self.fill(&shared.regions, buffer, (memory, access.offset), access.length),
            }
            .map(|()| Work::Write { from: near, to: far }),
            Direction::Put => Ok(Work::Read { from: far, to: near }),
        };
        let unit = Unit { owner: Owner::Peer(number), role: Role::Native, ..Unit::UNOWNED };
        match work.map_err(Refusal::from).and_then(|work| lane.post_one(shared.rails, work, &unit))
        {
            Ok(()) => Some(NextStep::Moving(access, direction, buffer)),
            Err(refusal) => {
                self.give_back(buffer);
                (refusal == Refusal::Fault)
                    .then(|| NextStep::reply(access, Err(ReplyStatus::Fault)))
            }
        }
    }

    /// The nested work has finished. A put's bytes go to their place; a get's are at the origin, and
    /// the reply, which follows them on the lane, makes them visible there.
    pub fn finish_nested<D, M: Memory>(
        &mut self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        number: Sequence,
    ) {
        let (lane, regions) = (&mut peer.lanes[ordinal], &peer.shared.regions);
        let Some(&mut Owed { next_step: NextStep::Moving(access, direction, buffer), .. }) =
            self.answers_on(lane).0.get(number)
        else {
            return debug_assert!(false, "nested work belongs to a piece that is moving");
        };
        let result = match (direction, exposed(regions, access, Rights::WRITE)) {
            (Direction::Get, _) => Ok(()),
            (Direction::Put, None) => Err(ReplyStatus::Refused),
            (Direction::Put, Some(memory)) if is_staged(memory) => {
                let landing = self.land_nested(peer, ordinal, (access, buffer));
                self.answers_on(&peer.lanes[ordinal])
                    .0
                    .get(number)
                    .into_iter()
                    .for_each(|it| *it = landing);
                self.state.nested_faults = 0;
                return self.give_back(buffer);
            }
            (Direction::Put, Some(memory)) => self
                .empty(regions, buffer, (memory, access.offset), access.length)
                .or(Err(ReplyStatus::Fault)),
        };
        if result.is_ok() {
            lane.traffic.count_served(access.length);
        }
        self.give_back(buffer);
        self.state.nested_faults = 0;
        self.answers_on(lane)
            .set_next_step::<M>(number, NextStep::reply(access, result.map(|()| 0)));
    }

    /// Ends the endpoint if a lane has failed because a bounce buffer is out of reach, since the peer
    /// would ask for its rendezvous again for ever.
    pub fn note_failure<M>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        cause: Cause,
    ) {
        let oldest = peer.lanes[ordinal].posted.get(0);
        if cause.blames_work() && oldest.is_some_and(|unit| matches!(unit.owner, Owner::Peer(_))) {
            self.state.nested_faults = self.state.nested_faults.saturating_add(1);
            if cause.is_refusal() || u32::from(self.state.nested_faults) > peer.retries_max() {
                peer.end(Reason::Protocol);
            }
        }
    }
}

//! The peer's pieces on [staged](crate::staging) memory. Each copy begins as its ask arrives, and its task waits for it.

use super::{NextStep, Owed, exposed};
use crate::driver::{Destination, Driver, Received};
use crate::emulation::Emulation;
use crate::endpoint::{Incoming, Peer, ProtocolViolation, ensure};
use crate::lane::{Copies, Lane, Sharing};
use crate::memory::{Fault, Memory, Rights};
use crate::region::BounceBuffer;
use crate::staging::{IfStaging, Stage, is_staged, staging, with_bytes};
use crate::wire::{AccessedRange, Direction, Header, ReplyStatus, ShareHeader};
use core::task::Poll;

/// The stage of a piece of the peer's.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum StageUse {
    #[default]
    None,
    Copying(Stage),
    /// It has the bytes of a get.
    Loaded(Stage),
}

impl StageUse {
    pub const NONE: IfStaging<Self> = IfStaging::new(Self::None);

    pub const fn stage(self) -> Option<Stage> {
        if let Self::Copying(stage) | Self::Loaded(stage) = self { Some(stage) } else { None }
    }
}

impl Owed {
    /// A piece that goes on with `next_step` once the copy of its `stage` has ended.
    fn after(
        stage: Result<Stage, ReplyStatus>,
        access: AccessedRange,
        next_step: NextStep,
        is_rendezvous: bool,
    ) -> Self {
        let (next_step, stage_use) = match stage {
            Ok(stage) => (next_step, StageUse::Copying(stage)),
            Err(status) => (NextStep::reply(access, Err(status)), StageUse::None),
        };
        Self { next_step, is_rendezvous, stage_use: IfStaging::new(stage_use) }
    }

    /// Frees its stage, if it has one.
    #[inline(always)]
    pub(super) fn unstage<M: Memory>(&mut self) {
        if let Some(stage) = self.stage_use.get().stage() {
            staging::<M>().give_back(stage);
            self.stage_use = StageUse::NONE;
        }
    }

    /// Takes in the end of its copy. Returns whether that is still under way.
    fn poll<M: Memory>(&mut self) -> bool {
        let StageUse::Copying(stage) = self.stage_use.get() else { return false };
        let Poll::Ready(result) = staging::<M>().poll(stage) else { return true };
        match (&mut self.next_step, result) {
            (NextStep::Reply { value, .. }, Ok(old)) => *value = old,
            (NextStep::Reply { status, bytes, .. }, Err(_)) => {
                (*status, *bytes) = (ReplyStatus::Fault, 0)
            }
            (&mut (NextStep::Data(access) | NextStep::Move(access, ..)), Err(_)) => {
                self.next_step = NextStep::reply(access, Err(ReplyStatus::Fault));
            }
            _ => {
                self.stage_use = IfStaging::new(StageUse::Loaded(stage));
                return false;
            }
        }
        self.unstage::<M>();
        false
    }
}

const fn fault(_: Fault) -> ReplyStatus {
    ReplyStatus::Fault
}

/// The part of a region that an ask needs a stage for at once, if the region is staged, and the right that it takes.
const fn reach(header: &Header) -> Option<(AccessedRange, Rights)> {
    Some(match *header {
        Header::Put(access) => (access, Rights::WRITE),
        Header::Get(access) | Header::Rendezvous(access, Direction::Get, _) => {
            (access, Rights::READ)
        }
        Header::Atomic(access, _) => (access, Rights::ATOMIC),
        Header::Share(ShareHeader::Move(access, Direction::Put, _)) => (access, Rights::WRITE),
        Header::Share(ShareHeader::Move(access, Direction::Get, _)) => (access, Rights::READ),
        _ => return None,
    })
}

impl Emulation<'_, '_> {
    /// Whether an ask is one for [`take_staged_ask`](Self::take_staged_ask).
    #[inline]
    pub(super) fn needs_stage<D, M: Memory>(
        peer: &Peer<D, M>,
        ordinal: usize,
        header: &Header,
    ) -> bool {
        let regions = &peer.shared.regions;
        matches!(header, Header::Share(_))
            || regions.has_had_staged()
                && reach(header).is_some_and(|(access, right)| {
                    peer.lanes[ordinal].copies.get().arriving.is_some()
                        || exposed(regions, access, right).is_some_and(is_staged)
                })
    }

    #[cold]
    #[inline(never)]
    pub(super) fn take_staged_ask<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        incoming: &mut Incoming,
        header: Header,
    ) -> Result<(), ProtocolViolation> {
        let ((access, right), ordinal) =
            (reach(&header).ok_or(ProtocolViolation)?, incoming.ordinal);
        let (parameters, done) = (*peer.endpoint.parameters(), NextStep::reply(access, Ok(0)));
        let copies = peer.lanes[ordinal].copies.get();
        ensure(copies.arriving.is_none() || matches!(header, Header::Put(_)))?;
        let (stage, next_step) = match header {
            Header::Put(_) => {
                ensure(incoming.payload_bytes == access.length)?;
                ensure(access.length <= parameters.peer_payload_bytes_max)?;
                let Some(stage) = Self::receive_in_stage(peer, incoming) else { return Ok(()) };
                (stage, done)
            }
            Header::Get(_) => {
                ensure(access.length <= parameters.peer_payload_bytes_max)?;
                (Self::take_stage(peer, ordinal, access.length), NextStep::Data(access))
            }
            Header::Rendezvous(_, direction, far) => {
                ensure((1..=parameters.rendezvous_bytes).contains(&access.length))?;
                (
                    Self::take_stage(peer, ordinal, access.length),
                    NextStep::Move(access, direction, far),
                )
            }
            Header::Atomic(_, atomic) => {
                let memory =
                    exposed(&peer.shared.regions, access, right).ok_or(ProtocolViolation)?;
                (staging::<M>().apply(memory, access.offset, atomic), done)
            }
            Header::Share(ShareHeader::Move(_, _, offset)) => {
                let Sharing::Open(share) = copies.theirs else { return Err(ProtocolViolation) };
                (staging::<M>().take_peers(share, offset, access.length), done)
            }
            _ => return Err(ProtocolViolation),
        };
        let stage = stage.map_err(fault).and_then(|stage| {
            match exposed(&peer.shared.regions, access, right).filter(|it| is_staged(*it)) {
                Some(_) if right == Rights::ATOMIC => {}
                Some(memory) if right == Rights::READ => {
                    staging::<M>().load(stage, memory, access.offset)
                }
                Some(memory) => staging::<M>().store(stage, memory, access.offset),
                None => {
                    staging::<M>().give_back(stage);
                    return Err(ReplyStatus::Refused);
                }
            }
            Ok(stage)
        });
        if stage.is_ok() && matches!(next_step, NextStep::Reply { .. }) {
            peer.lanes[ordinal].traffic.count_served(access.length);
        }
        let owed = Owed::after(stage, access, next_step, matches!(next_step, NextStep::Move(..)));
        self.answers_on(&peer.lanes[ordinal]).0.push(owed);
        peer.shared.slotless_work.advance();
        self.note_copy(peer, ordinal);
        Ok(())
    }

    /// Takes what has come of a put's payload. Returns its stage, once that is all.
    fn receive_in_stage<M: Memory>(
        peer: &mut Peer<impl Driver<M>, M>,
        incoming: &mut Incoming,
    ) -> Option<Result<Stage, Fault>> {
        let (ordinal, length) = (incoming.ordinal, incoming.payload_bytes);
        let begun = peer.lanes[ordinal].copies.get_mut().arriving.take();
        let stage = begun.unwrap_or_else(|| Self::take_stage(peer, ordinal, length));
        let mut store =
            |destination: Destination<M>| incoming.store(peer.shared.rails, destination);
        let received = match stage {
            Ok(stage) => with_bytes::<M, _>(stage, |bytes| store(Destination::Bytes(bytes))),
            Err(_) => store(Destination::Discard),
        };
        match received {
            Received::Whole => Some(stage),
            Received::Partial => {
                peer.lanes[ordinal].copies.get_mut().arriving = Some(stage);
                None
            }
            Received::Fault => {
                _ = stage.map(|stage| staging::<M>().give_back(stage));
                Some(Err(Fault))
            }
        }
    }

    /// Begins to copy the bytes of a put by rendezvous from their bounce buffer to a staged region that allows it.
    #[cold]
    pub(super) fn land_nested<D, M: Memory>(
        &mut self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        (access, buffer): (AccessedRange, BounceBuffer),
    ) -> Owed {
        let stage = self.empty_to_stage(peer, ordinal, buffer, access.length).map_err(fault);
        if let (Ok(stage), Some(memory)) =
            (stage, exposed(&peer.shared.regions, access, Rights::WRITE))
        {
            staging::<M>().store(stage, memory, access.offset);
            peer.lanes[ordinal].traffic.count_served(access.length);
            self.note_copy(peer, ordinal);
        }
        Owed::after(stage, access, NextStep::reply(access, Ok(0)), true)
    }

    /// Takes in the ends of the copies for a lane's oldest answers. Returns whether any is still under way.
    pub fn poll_answers<M: Memory>(&mut self, lane: &Lane) -> bool {
        let answers = &mut self.answers_on(lane).0;
        answers.numbers().any(|number| answers.get(number).is_some_and(Owed::poll::<M>))
    }

    /// Frees what a closed lane holds besides the stages of its units and answers.
    pub(super) fn forget_copies<M: Memory>(lane: &mut Lane) {
        let copies = core::mem::replace(lane.copies.get_mut(), Copies::NONE);
        debug_assert!(!copies.is_copying && copies.answered == 0 && copies.held == 0);
        if let Some(Ok(stage)) = copies.arriving {
            staging::<M>().give_back(stage);
        }
        let shares = [copies.ours, copies.theirs].into_iter().filter_map(Sharing::share);
        shares.for_each(|share| staging::<M>().unshare(share));
    }
}

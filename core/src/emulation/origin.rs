//! This side's pieces that take more than the driver.
//!
//! A staged piece is native work on a bounce buffer. A software or rendezvous piece is asked for in a
//! message, and waits in its lane's second ring for a completion header. A lane has at most a window
//! of those, which is also the room that the peer keeps for answering.

use super::Emulation;
use crate::collections::Handle;
use crate::driver::{Destination, Driver, Payload, Received, Refusal, Work};
use crate::endpoint::{Incoming, Peer, ProtocolViolation, Shared, ensure};
use crate::error::Failure;
use crate::lane::{LaneBurst, Owner, Role, Unit};
use crate::memory::{Fault, Memory};
use crate::region::{
    Binding, BounceBuffer, BounceUse, Extent, Method, OperationKind, PART_OVERLAP_BYTES, Route,
};
use crate::request::Stamp;
use crate::staging::{is_staged as has_stages, staging, with_bytes};
use crate::wire::{
    AccessedRange, CompletionFlags, CompletionHeader, Direction, Header, ReplyStatus,
};

impl Emulation<'_, '_> {
    /// The longest piece that travels by `method`.
    #[inline]
    pub fn piece_bytes<D, M>(&self, peer: &Peer<D, M>, method: Method) -> u32 {
        let (native, parameters) = (peer.endpoint.piece_bytes(), peer.endpoint.parameters());
        match method {
            Method::Native => native,
            Method::Parted => native.min(PART_OVERLAP_BYTES),
            Method::Staged => native.min(self.bounce.buffer_bytes()),
            Method::Software => native.min(parameters.payload_bytes_max),
            Method::Rendezvous => parameters.rendezvous_bytes,
        }
    }

    /// Posts a piece of admitted work on a live lane, by its method.
    #[inline(always)]
    pub fn post<D: Driver<M>, M: Memory>(
        &mut self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        piece: &Extent,
        owner: (Stamp, Owner),
    ) -> Result<(), Refusal> {
        match piece.path.method {
            Method::Native => post_native(peer, ordinal, piece, owner),
            Method::Parted if crate::HAS_GROWTH => {
                let Shared { rails, regions, remotes, .. } = &mut *peer.shared;
                let route = Route::of(regions, remotes, piece.path);
                peer.lanes[ordinal].post_parted(rails, route, piece, owner)
            }
            _ if D::carries_messages() => self.post_emulated(peer, ordinal, piece, owner),
            _ => unreachable!("no other method is chosen without messages"),
        }
    }

    #[inline(never)]
    fn post_emulated<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        piece: &Extent,
        (stamp, owner): (Stamp, Owner),
    ) -> Result<(), Refusal> {
        let method = piece.path.method;
        let (is_put, is_staged) = (piece.path.kind == OperationKind::Put, method == Method::Staged);
        if peer.shared.regions.has_had_staged()
            && !piece.path.kind.is_atomic()
            && has_stages(peer.shared.regions.get(piece.path.local).memory())
        {
            peer.lanes[ordinal].copies.get_mut().is_used = true;
            if is_put || method == Method::Software {
                self.post_through_stage(peer, ordinal, piece, (stamp, owner))?;
                count_piece(peer, ordinal, piece);
                return Ok(());
            }
        }
        let lane = &peer.lanes[ordinal];
        if lane.posted.is_full()
            || !is_staged && !lane.has_room_to_ask(peer.endpoint.parameters().window)
        {
            return Err(Refusal::Full);
        }
        let mut take = |purpose| self.take_buffer(purpose, &mut peer.shared.counters.bounce_waits);
        let role = match method {
            Method::Native | Method::Parted => unreachable!("the driver does all of it"),
            Method::Staged => Role::Staged(take(BounceUse::Staging)?),
            Method::Software => Role::Software(None),
            Method::Rendezvous => Role::Software(Some(take(if is_put {
                BounceUse::Outgoing
            } else {
                BounceUse::Incoming
            })?)),
        };
        let unit = &Unit::piece(owner, role, stamp, piece);
        let posted = self.load(peer, unit).map_err(Refusal::from).and_then(|()| match role {
            Role::Staged(buffer) => self.post_staged(peer, ordinal, piece, buffer, unit),
            _ => self.ask(peer, ordinal, piece, unit),
        });
        posted.inspect_err(|_| _ = unit.buffer().map(|buffer| self.give_back(buffer)))?;

        count_piece(peer, ordinal, piece);
        let lane = &mut peer.lanes[ordinal];
        if is_staged && lane.is_doorbell_due(0, piece.bytes()) {
            lane.ring(peer.shared.rails);
        }
        Ok(())
    }

    /// Fills the bounce buffer of a piece of a put, if it has one.
    #[inline]
    fn load<D, M: Memory>(&self, peer: &Peer<D, M>, unit: &Unit) -> Result<(), Fault> {
        let (Some(buffer), Some(path)) = (unit.buffer(), unit.path) else { return Ok(()) };
        let regions = &peer.shared.regions;
        let source = (regions.get(path.local).memory(), unit.local_offset);
        if path.kind == OperationKind::Put {
            self.fill(regions, buffer, source, unit.length)
        } else {
            Ok(())
        }
    }

    pub(super) fn post_staged<M>(
        &self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        piece: &Extent,
        buffer: BounceBuffer,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        let (lane, Shared { rails, regions, remotes, .. }) =
            (&mut peer.lanes[ordinal], &mut *peer.shared);
        let (route, (region, offset)) =
            (Route::of(regions, remotes, piece.path), self.locate(buffer));
        let near = regions.span(region, lane.rail(), offset, unit.length);
        let far = route.target_in_part(lane.column(), piece.remote_offset);
        if piece.path.kind == OperationKind::Get {
            return lane.post_one(rails, Work::Read { from: far, to: near }, unit);
        }
        let writes_device = route.writes_device() && unit.length > 0;
        if writes_device {
            lane.make_room_for_device(rails, regions, remotes, piece.path)?;
        }
        lane.post_one(rails, Work::Write { from: near, to: far }, unit)?;
        lane.note_write();
        if writes_device {
            lane.note_device_writes(regions, remotes, 1);
        }
        Ok(())
    }

    /// What a lane's next ask says of its piece.
    #[inline(always)]
    pub(super) fn access<D, M>(peer: &Peer<D, M>, ordinal: usize, piece: &Extent) -> AccessedRange {
        AccessedRange {
            request: Handle(peer.lanes[ordinal].next_ask().0.into()),
            region: peer.shared.remotes.get(piece.path.remote).region,
            offset: piece.remote_offset,
            length: piece.bytes() as u32,
        }
    }

    #[inline]
    fn ask<M: Memory>(
        &self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        piece: &Extent,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        let access = Self::access(peer, ordinal, piece);
        let (lane, Shared { rails, regions, .. }) = (&mut peer.lanes[ordinal], &mut *peer.shared);
        let mut payload = Payload::Bytes(&[]);
        let header = match (piece.path.kind, unit.buffer()) {
            (kind, Some(buffer)) => {
                let direction =
                    if kind == OperationKind::Put { Direction::Put } else { Direction::Get };
                let (region, offset) = self.locate(buffer);
                Header::Rendezvous(access, direction, regions.target(region, lane.rail(), offset))
            }
            (OperationKind::Put, None) => {
                let memory = regions.get(piece.path.local).memory();
                payload =
                    Payload::Region { memory, offset: piece.local_offset, length: unit.length };
                Header::Put(access)
            }
            (OperationKind::Get, None) => Header::Get(access),
            (_, None) => Header::Atomic(access, piece.update()),
        };
        lane.ask(rails, peer.endpoint.parameters().window, &header, payload, unit)
    }

    /// Takes back the bounce buffer of a piece that has finished. A get's bytes go to their place first,
    /// if they `are_wanted`.
    pub fn unload<D, M: Memory>(
        &mut self,
        peer: &Peer<D, M>,
        unit: &Unit,
        are_wanted: bool,
    ) -> Result<(), Fault> {
        let Some(buffer) = unit.buffer() else { return Ok(()) };
        let (regions, mut result) = (&peer.shared.regions, Ok(()));
        if let Some(path) = unit.path.filter(|path| path.kind == OperationKind::Get && are_wanted) {
            let place = (regions.get(path.local).memory(), unit.local_offset);
            result = self.empty(regions, buffer, place, unit.length);
        }
        self.give_back(buffer);
        result
    }

    /// Takes the result of the lane's oldest awaited piece. Returns that unit and its failure, if it has
    /// failed.
    pub fn take_reply<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        incoming: &mut Incoming,
        (handle, status, bytes, value): (Handle, ReplyStatus, u32, u64),
    ) -> Result<Option<(Unit, Failure)>, ProtocolViolation> {
        let (lane, bit) = (&peer.lanes[incoming.ordinal], 1 << incoming.ordinal);
        let (place, unit) = lane.unanswered().ok_or(ProtocolViolation)?;
        ensure(handle.0 == lane.awaited.head().plus(place).0.into())?;
        if crate::HAS_BATCHES && matches!(unit.owner, Owner::Expired { .. }) {
            return Ok(None);
        }
        let path = unit.path.ok_or(ProtocolViolation)?;
        let is_shared = unit.stage().is_some_and(|it| staging::<M>().shared_offset(it).is_some());
        let has_data = status == ReplyStatus::Done
            && path.kind == OperationKind::Get
            && unit.buffer().is_none()
            && !is_shared;
        ensure(self.state.answered & bit == 0)?;
        ensure(status != ReplyStatus::Done || bytes == unit.length)?;
        ensure(incoming.payload_bytes == if has_data { unit.length } else { 0 })?;

        let destination = if has_data {
            let memory = peer.shared.regions.get(path.local).memory();
            Destination::Region { memory, offset: unit.local_offset }
        } else {
            Destination::Discard
        };
        let received = match unit.stage().filter(|_| has_data) {
            Some(stage) => with_bytes::<M, _>(stage, |bytes| {
                incoming.store(peer.shared.rails, Destination::Bytes(bytes))
            }),
            None => incoming.store(peer.shared.rails, destination),
        };
        let failure = match (received, status) {
            (Received::Partial, _) => return Ok(None),
            (Received::Fault, _) => Some(Failure::LocalMemory),
            (_, ReplyStatus::Refused) => Some(Failure::WrongKey),
            (_, ReplyStatus::Fault) => Some(Failure::RemoteMemory),
            (_, ReplyStatus::Done) => None,
        };
        self.state.answered |= bit;
        self.state.refused |= if failure.is_some() { bit } else { 0 };
        peer.note_fetched(&unit, value);
        Ok(failure.map(|failure| (unit, failure)))
    }

    /// Returns the lane's oldest unanswered unit, which the peer has completed, and whether it has succeeded.
    #[inline]
    pub fn take_completion<D, M>(
        &mut self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        header: CompletionHeader,
    ) -> Result<(Unit, bool), ProtocolViolation> {
        let ((_, unit), bit) =
            (peer.lanes[ordinal].unanswered().ok_or(ProtocolViolation)?, 1 << ordinal);
        let needs_reply =
            unit.path.is_some_and(|it| it.kind != OperationKind::Put || unit.buffer().is_some());
        ensure(header.endpoint == peer.endpoint.id().0.0)?;
        ensure(header.flags.contains(CompletionFlags::RENDEZVOUS) == unit.buffer().is_some())?;
        ensure(self.state.answered & bit != 0 || !needs_reply)?;
        let has_succeeded = self.state.refused & bit == 0;
        self.forget_reply(ordinal);
        Ok((unit, has_succeeded))
    }

    #[inline(always)]
    pub(super) const fn forget_reply(&mut self, ordinal: usize) {
        self.state.answered &= !(1 << ordinal);
        self.state.refused &= !(1 << ordinal);
    }
}

#[inline(always)]
fn count_piece<D, M>(peer: &mut Peer<D, M>, ordinal: usize, piece: &Extent) {
    let counters = &mut peer.shared.counters;
    match piece.path.method {
        Method::Staged => counters.staged_pieces += 1,
        Method::Rendezvous => counters.rendezvous_pieces += 1,
        _ => counters.software_pieces += 1,
    }
    peer.lanes[ordinal].traffic.count(1, piece.bytes());
}

/// A burst of one, for work that has waited or was lost.
#[inline(never)]
fn post_native<M>(
    peer: &mut Peer<impl Driver<M>, M>,
    ordinal: usize,
    piece: &Extent,
    owner: (Stamp, Owner),
) -> Result<(), Refusal> {
    let binding = &mut { Binding::NONE };
    let (burst, rails) = peer.burst_on(ordinal, piece.path, owner.0, binding)?;
    // It may have been cut before the endpoint got a second lane, and shorter pieces.
    let binding = &Binding { piece_bytes: u32::MAX, ..*burst.binding };
    LaneBurst { binding, ..burst }.post(rails, piece.ranges(), false, owner)
}

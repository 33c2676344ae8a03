//! This side's pieces that take more than the driver.
//!
//! A staged piece is native work on a bounce buffer. A software or rendezvous piece is asked for in a
//! message, and waits in its lane's second ring for a completion header. A lane has at most a window
//! of those, which is also the room that the peer keeps for answering.

use super::Emulation;
use crate::collections::Handle;
use crate::driver::{Destination, Driver, Payload, Received, Refusal, Work};
use crate::endpoint::{Incoming, Peer, Shared, Violation, ensure};
use crate::error::Failure;
use crate::lane::{Owner, Role, Unit};
use crate::memory::{Fault, Memory};
use crate::region::{Buffer, Extent, Kind, Method, Purpose, Route, Way};
use crate::request::Stamp;
use crate::wire::{Access, CompletionFlags, CompletionHeader, Direction, Header, Status};

impl Emulation<'_, '_> {
    /// The longest piece that travels by `method`.
    #[inline]
    pub fn piece_bytes<D, M>(&self, peer: &Peer<D, M>, method: Method) -> u32 {
        let (native, terms) = (peer.endpoint.piece_bytes(), peer.endpoint.terms());
        match method {
            Method::Native => native,
            Method::Staged => native.min(self.bounce.buffer_bytes()),
            Method::Software => native.min(terms.payload_bytes_max),
            Method::Rendezvous => terms.rendezvous_bytes,
        }
    }

    /// Posts a piece of admitted work on a live lane, by its method.
    #[inline(always)]
    pub fn post<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        piece: &Extent,
        owner: (Stamp, Owner),
    ) -> Result<(), Refusal> {
        match piece.path.method {
            Method::Native => post_native(peer, ordinal, piece, owner),
            _ => self.post_emulated(peer, ordinal, piece, owner),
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
        let (lane, method) = (&peer.lanes[ordinal], piece.path.method);
        let (is_put, is_staged) = (piece.path.kind == Kind::Put, method == Method::Staged);
        if lane.posted.is_full()
            || !is_staged && !lane.has_room_to_ask(peer.endpoint.terms().window)
        {
            return Err(Refusal::Full);
        }
        let mut take = |purpose| self.take_buffer(purpose, &mut peer.shared.counters.bounce_waits);
        let role = match method {
            Method::Native => unreachable!("the driver does all of it"),
            Method::Staged => Role::Staged(take(Purpose::Staging)?),
            Method::Software => Role::Software(None),
            Method::Rendezvous => Role::Software(Some(take(if is_put {
                Purpose::Outgoing
            } else {
                Purpose::Incoming
            })?)),
        };
        let unit = &Unit::piece(owner, role, stamp, piece);
        let posted = self.load(peer, unit).map_err(Refusal::from).and_then(|()| match role {
            Role::Staged(buffer) => self.post_staged(peer, ordinal, piece, buffer, unit),
            _ => self.ask(peer, ordinal, piece, unit),
        });
        posted.inspect_err(|_| _ = unit.buffer().map(|buffer| self.give_back(buffer)))?;

        let (lane, counters) = (&mut peer.lanes[ordinal], &mut peer.shared.counters);
        match method {
            Method::Staged => counters.staged_pieces += 1,
            Method::Rendezvous => counters.rendezvous_pieces += 1,
            _ => counters.software_pieces += 1,
        }
        lane.traffic.count(1, piece.bytes());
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
        if path.kind == Kind::Put {
            self.fill(regions, buffer, source, unit.length)
        } else {
            Ok(())
        }
    }

    fn post_staged<M>(
        &self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        piece: &Extent,
        buffer: Buffer,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        let (lane, Shared { rails, regions, remotes, .. }) =
            (&mut peer.lanes[ordinal], &mut *peer.shared);
        let (route, (region, offset)) =
            (Route::of(regions, remotes, piece.path), self.locate(buffer));
        let near = regions.span(region, lane.rail(), offset, unit.length);
        let far = route.target(lane.rail(), piece.remote_offset);
        if piece.path.kind == Kind::Get {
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

    #[inline]
    fn ask<M: Memory>(
        &self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        piece: &Extent,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        let (lane, Shared { rails, regions, remotes, .. }) =
            (&mut peer.lanes[ordinal], &mut *peer.shared);
        let access = Access {
            request: Handle(lane.awaited.tail().0.into()),
            region: remotes.get(piece.path.remote).region,
            offset: piece.remote_offset,
            length: unit.length,
        };
        let mut payload = Payload::Bytes(&[]);
        let header = match (piece.path.kind, unit.buffer()) {
            (kind, Some(buffer)) => {
                let direction = if kind == Kind::Put { Direction::Put } else { Direction::Get };
                let (region, offset) = self.locate(buffer);
                Header::Rendezvous(access, direction, regions.target(region, lane.rail(), offset))
            }
            (Kind::Put, None) => {
                let memory = regions.get(piece.path.local).memory();
                payload =
                    Payload::Region { memory, offset: piece.local_offset, length: unit.length };
                Header::Put(access)
            }
            (Kind::Get, None) => Header::Get(access),
            (_, None) => Header::Atomic(access, piece.update()),
        };
        lane.ask(rails, peer.endpoint.terms().window, &header, payload, unit)
    }

    /// Takes back the bounce buffer of a piece that has finished. A get's bytes go to their place first,
    /// if they `are_wanted`.
    pub fn unload<D, M: Memory>(
        &mut self,
        peer: &Peer<D, M>,
        unit: &Unit,
        are_wanted: bool,
    ) -> Result<(), Fault> {
        let (Some(buffer), Some(path)) = (unit.buffer(), unit.path) else { return Ok(()) };
        let (regions, mut result) = (&peer.shared.regions, Ok(()));
        if path.kind == Kind::Get && are_wanted {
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
        (handle, status, bytes, value): (Handle, Status, u32, u64),
    ) -> Result<Option<(Unit, Failure)>, Violation> {
        let (awaited, bit) = (&peer.lanes[incoming.ordinal].awaited, 1 << incoming.ordinal);
        let unit = *awaited.get(0).ok_or(Violation)?;
        let path = unit.path.filter(|_| handle.0 == awaited.head().0.into()).ok_or(Violation)?;
        let has_data = status == Status::Done && path.kind == Kind::Get && unit.buffer().is_none();
        ensure(self.state.answered & bit == 0)?;
        ensure(status != Status::Done || bytes == unit.length)?;
        ensure(incoming.payload_bytes == if has_data { unit.length } else { 0 })?;

        let destination = if has_data {
            let memory = peer.shared.regions.get(path.local).memory();
            Destination::Region { memory, offset: unit.local_offset }
        } else {
            Destination::Discard
        };
        let failure = match (incoming.store(peer.shared.rails, destination), status) {
            (Received::Partial, _) => return Ok(None),
            (Received::Fault, _) => Some(Failure::LocalMemory),
            (_, Status::Refused) => Some(Failure::WrongKey),
            (_, Status::Fault) => Some(Failure::RemoteMemory),
            (_, Status::Done) => None,
        };
        self.state.answered |= bit;
        self.state.refused |= if failure.is_some() { bit } else { 0 };
        peer.note_fetched(&unit, value);
        Ok(failure.map(|failure| (unit, failure)))
    }

    /// Takes the lane's oldest awaited unit out of its ring. Returns it, and whether it has succeeded.
    #[inline]
    pub fn take_completion<D, M>(
        &mut self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        header: CompletionHeader,
    ) -> Result<(Unit, bool), Violation> {
        let (awaited, bit) = (&mut peer.lanes[ordinal].awaited, 1 << ordinal);
        let unit = *awaited.get(0).ok_or(Violation)?;
        let needs_reply =
            unit.buffer().is_some() || unit.path.is_some_and(|it| it.kind != Kind::Put);
        ensure(header.endpoint == peer.endpoint.id().0.0)?;
        ensure(header.flags.contains(CompletionFlags::RENDEZVOUS) == unit.buffer().is_some())?;
        ensure(self.state.answered & bit != 0 || !needs_reply)?;
        awaited.finish(1);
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

/// A burst of one, for work that has waited or was lost.
#[inline(never)]
fn post_native<M>(
    peer: &mut Peer<impl Driver<M>, M>,
    ordinal: usize,
    piece: &Extent,
    owner: (Stamp, Owner),
) -> Result<(), Refusal> {
    let way = &mut { Way::NONE };
    let (burst, rails) = peer.burst_on(ordinal, piece.path, owner.0, way)?;
    burst.post(rails, piece.ranges(), false, owner)
}

//! This side's pieces of [staged](crate::staging) memory.
//!
//! A put waits in its lane's second ring while its stage is loaded, and is then sent by its method. A get's bytes
//! come into a stage, and it ends when they have landed.

use super::Emulation;
use crate::driver::{Driver, Mode, Payload, Refusal};
use crate::endpoint::Peer;
use crate::lane::{Owner, Role, Unit};
use crate::memory::{Fault, Memory};
use crate::region::{BounceBuffer, BounceUse, Extent, Method, OperationKind, Regions};
use crate::request::Stamp;
use crate::staging::{Stage, is_staged, staging, with_bytes};
use crate::wire::{Direction, Header, ShareHeader};

impl Emulation<'_, '_> {
    /// Has a lane served until a copy that has just begun has ended.
    pub(super) fn note_copy<D, M>(&mut self, peer: &mut Peer<D, M>, ordinal: usize) {
        peer.lanes[ordinal].copies.get_mut().is_copying = true;
        self.state.owing |= 1 << ordinal;
    }

    /// A stage in host memory, for a piece on a lane.
    pub(super) fn take_stage<D, M: Memory>(
        peer: &mut Peer<D, M>,
        ordinal: usize,
        length: u32,
    ) -> Result<Stage, Fault> {
        peer.lanes[ordinal].copies.get_mut().has_used_host = true;
        staging::<M>().take(length)
    }

    /// Takes on a piece that needs its stage from the start: a put, or a get in messages.
    #[cold]
    #[inline(never)]
    pub(super) fn post_through_stage<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        piece: &Extent,
        (stamp, owner): (Stamp, Owner),
    ) -> Result<(), Refusal> {
        let (lane, window) = (&peer.lanes[ordinal], peer.endpoint.parameters().window);
        let (is_put, length) = (piece.path.kind == OperationKind::Put, piece.bytes() as u32);
        let has_room = match is_put {
            true => !lane.awaited.is_full() && !lane.copies.get().is_yielding,
            false => lane.has_room_to_ask(window),
        };
        if !has_room {
            return Err(Refusal::Full);
        }
        let staging = staging::<M>();
        let stage = match self.share_for(peer, ordinal, piece)? {
            Some(share) => staging.take_shared(share, length)?.ok_or(Refusal::Full)?,
            None => Self::take_stage(peer, ordinal, length)?,
        };
        if is_put {
            let memory = peer.shared.regions.get(piece.path.local).memory();
            staging.load(stage, memory, piece.local_offset);
            peer.lanes[ordinal].push_loading(Unit::piece(
                owner,
                Role::Loading(stage),
                stamp,
                piece,
            ));
            self.note_copy(peer, ordinal);
            return Ok(());
        }
        let access = Self::access(peer, ordinal, piece);
        let header = staging.shared_offset(stage).map_or(Header::Get(access), |offset| {
            Header::Share(ShareHeader::Move(access, Direction::Get, offset))
        });
        let unit = Unit::piece(owner, Role::Through(stage), stamp, piece);
        let asked =
            peer.lanes[ordinal].ask(peer.shared.rails, window, &header, Payload::Bytes(&[]), &unit);
        asked.inspect_err(|_| staging.give_back(stage))
    }

    /// Sends a live lane's oldest loading unit, whose stage is full. After a refusal it is still there.
    pub fn send_loaded<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        (unit, stage): (Unit, Stage),
    ) -> Result<(), Refusal> {
        let (piece, staging) = (unit.extent().ok_or(Refusal::Fault)?, staging::<M>());
        let (lane, is_asked) = (&peer.lanes[ordinal], piece.path.method != Method::Staged);
        if lane.posted.is_full()
            || is_asked && lane.asked() >= peer.endpoint.parameters().window.into()
        {
            return Err(Refusal::Full);
        }
        let (access, ask) = (Self::access(peer, ordinal, &piece), Unit { role: Role::Ask, ..unit });
        let send = |peer: &mut Peer<_, M>, header, bytes: &[u8]| {
            let (lane, payload) = (&mut peer.lanes[ordinal], Payload::Bytes(bytes));
            lane.send(peer.shared.rails, &header, payload, Mode::empty(), &ask)
        };
        let role = match (piece.path.method, staging.shared_offset(stage)) {
            (Method::Software, Some(offset)) => {
                send(peer, Header::Share(ShareHeader::Move(access, Direction::Put, offset)), &[])?;
                Role::Through(stage)
            }
            (Method::Software, None) => {
                with_bytes::<M, _>(stage, |bytes| send(peer, Header::Put(access), bytes))?;
                Role::Software(None)
            }
            (method, _) => {
                let is_native = method == Method::Staged;
                let purpose = if is_native { BounceUse::Staging } else { BounceUse::Outgoing };
                let buffer = self.take_buffer(purpose, &mut peer.shared.counters.bounce_waits)?;
                let role =
                    if is_native { Role::Staged(buffer) } else { Role::Software(Some(buffer)) };
                let filled = self
                    .fill_from_stage(&peer.shared.regions, buffer, stage)
                    .map_err(Refusal::from);
                let sent = filled.and_then(|()| {
                    if is_native {
                        let unit = Unit { role, ..unit };
                        return self.post_staged(peer, ordinal, &piece, buffer, &unit);
                    }
                    let ((region, start), rail) = (self.locate(buffer), peer.lanes[ordinal].rail());
                    let near = peer.shared.regions.target(region, rail, start);
                    send(peer, Header::Rendezvous(access, Direction::Put, near), &[])
                });
                sent.inspect_err(|_| self.give_back(buffer)).map(|()| role)?
            }
        };
        if role != Role::Through(stage) {
            staging.give_back(stage);
        }
        peer.lanes[ordinal].end_loading(is_asked.then_some(Unit { role, ..unit }));
        Ok(())
    }

    /// The peer or the driver is done with a unit. If it is a get into staged memory, this begins its copy. Returns
    /// its new role.
    pub fn begin_landing<D, M: Memory>(
        &mut self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        unit: &Unit,
    ) -> Result<Role, Fault> {
        let Some(path) = unit.path.filter(|path| path.kind == OperationKind::Get) else {
            return Ok(unit.role);
        };
        let stage = match (unit.stage(), unit.buffer()) {
            (Some(stage), _) => stage,
            (_, Some(buffer)) if is_staged(peer.shared.regions.get(path.local).memory()) => {
                let stage = self.empty_to_stage(peer, ordinal, buffer, unit.length)?;
                self.give_back(buffer);
                stage
            }
            _ => return Ok(unit.role),
        };
        staging::<M>().store(
            stage,
            peer.shared.regions.get(path.local).memory(),
            unit.local_offset,
        );
        self.note_copy(peer, ordinal);
        Ok(Role::Landing(stage))
    }

    pub(super) fn fill_from_stage<M: Memory>(
        &self,
        regions: &Regions<M>,
        buffer: BounceBuffer,
        stage: Stage,
    ) -> Result<(), Fault> {
        let (region, start) = self.locate(buffer);
        with_bytes::<M, _>(stage, |bytes| regions.get(region).memory().write(start, bytes))
    }

    /// A new stage with the first `length` bytes of a bounce buffer.
    pub(super) fn empty_to_stage<D, M: Memory>(
        &self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        buffer: BounceBuffer,
        length: u32,
    ) -> Result<Stage, Fault> {
        let (stage, (region, start)) =
            (Self::take_stage(peer, ordinal, length)?, self.locate(buffer));
        let memory = peer.shared.regions.get(region).memory();
        let read = with_bytes::<M, _>(stage, |bytes| memory.read(start, bytes));
        read.map(|()| stage).inspect_err(|_| staging::<M>().give_back(stage))
    }
}

//! Posting the units that are no part of a [burst](super::LaneBurst): messages, probes, and staged or parted pieces.

use super::{Lane, Owner, Role, Unit};
use crate::driver::{
    Driver, HEADER_BYTES_MAX, Mode, Payload, Posted, Poster, Queue, Refusal, Work,
};
use crate::region::{Extent, OperationKind, Regions, Remotes, Route, RouteKey};
use crate::request::Stamp;
use crate::wire::Header;

/// In a build for size, this is the one copy of a driver's `post` for work that carries no bytes of its own. The other
/// two kinds take much more stack, and have their own copies.
#[cfg_attr(for_speed, inline(always))]
#[cfg_attr(not(for_speed), inline(never))]
pub(super) fn post_on<M>(
    queue: &mut impl Queue<M>,
    work: Work<'_, M>,
    mode: Mode,
) -> Result<Posted, Refusal> {
    assert!(!matches!(work, Work::WriteInline { .. } | Work::Send { .. }));
    queue.post(work, mode)
}

struct Post<'w, M, const IS_MESSAGE: bool>(Work<'w, M>, Mode);

impl<M, const IS_MESSAGE: bool> Poster<M> for Post<'_, M, IS_MESSAGE> {
    type Output = Result<Posted, Refusal>;

    #[inline(always)]
    fn post_to(self, queue: &mut impl Queue<M>) -> Self::Output {
        if IS_MESSAGE { queue.post(self.0, self.1) } else { post_on(queue, self.0, self.1) }
    }

    #[inline(always)]
    fn refuse(self) -> Self::Output {
        Err(Refusal::Full)
    }
}

struct Doorbell;

impl<M> Poster<M> for Doorbell {
    type Output = ();

    #[inline(always)]
    fn post_to(self, queue: &mut impl Queue<M>) {
        queue.ring();
    }

    #[inline(always)]
    fn refuse(self) {}
}

impl Lane<'_> {
    /// Hands a unit to the driver, and records it unless it has finished at once.
    #[inline(always)]
    fn post<M, const IS_MESSAGE: bool>(
        &mut self,
        rails: &mut [impl Driver<M>],
        work: Post<'_, M, IS_MESSAGE>,
        unit: &Unit,
    ) -> Result<Posted, Refusal> {
        if self.posted.is_full() {
            return Err(Refusal::Full);
        }
        match rails[usize::from(self.rail)].lend_queue(self.id, work) {
            Ok(Posted::Pending) => {
                self.posted.push(*unit);
                self.unrung += 1;
                Ok(Posted::Pending)
            }
            Ok(finished) => Ok(finished),
            Err(refusal) => Err(self.note_refusal(refusal)),
        }
    }

    #[cold]
    #[inline(always)]
    pub(super) const fn note_refusal(&mut self, refusal: Refusal) -> Refusal {
        self.waits_for_room = self.posted.is_empty();
        refusal
    }

    /// Posts one unit that is no part of a burst.
    #[cfg_attr(for_speed, inline(never))]
    #[cfg_attr(not(for_speed), inline(always))]
    pub fn post_one<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        work: Work<'_, M>,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        self.post_plain(rails, work, Mode::empty(), unit).map(drop)
    }

    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn post_plain<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        work: Work<'_, M>,
        mode: Mode,
        unit: &Unit,
    ) -> Result<Posted, Refusal> {
        self.post(rails, Post::<_, false>(work, mode), unit)
    }

    /// Posts a piece with the keys of the parts that it begins in.
    #[cold]
    #[inline(never)]
    pub fn post_parted<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        route: Route<M>,
        piece: &Extent,
        (stamp, owner): (Stamp, Owner),
    ) -> Result<(), Refusal> {
        let (regions, remotes) = route.tables();
        let near = || route.span_in_part(self.rail, piece.local_offset, piece.length as u32);
        let far = route.target_in_part(self.column, piece.remote_offset);
        let work = match piece.path.kind {
            OperationKind::Put => Work::Write { from: near(), to: far },
            OperationKind::Get => Work::Read { from: far, to: near() },
            OperationKind::FetchAdd | OperationKind::CompareSwap => {
                Work::Atomic { at: far, atomic: piece.update() }
            }
        };
        if route.writes_device() {
            self.make_room_for_device(rails, regions, remotes, piece.path)?;
        }
        self.post_one(rails, work, &Unit::piece(owner, Role::Native, stamp, piece))?;
        self.traffic.count(1, piece.bytes());
        self.is_dirty |= piece.path.kind != OperationKind::Get;
        if route.writes_device() {
            self.note_device_writes(regions, remotes, 1);
        }
        if self.is_doorbell_due(0, piece.bytes()) {
            self.ring(rails);
        }
        Ok(())
    }

    pub fn send<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        header: &Header,
        payload: Payload<'_, M>,
        mode: Mode,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        let mut buffer = [0; HEADER_BYTES_MAX];
        let work = Work::Send { header: header.encode(&mut buffer), payload };
        self.post(rails, Post::<_, true>(work, mode), unit).map(drop)
    }

    /// Posts a message that has no payload and no owner.
    pub fn say<M>(&mut self, rails: &mut [impl Driver<M>], header: Header) -> Result<(), Refusal> {
        self.send(rails, &header, Payload::Bytes(&[]), Mode::empty(), &Unit::UNOWNED)
    }

    /// Asks the peer's core for a piece or a probe. That makes two units: the message, and the answer.
    /// The peer keeps room for answering a `window` of them.
    #[inline(always)]
    pub fn ask<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        window: u16,
        header: &Header,
        payload: Payload<'_, M>,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        if !self.has_room_to_ask(window) {
            return Err(Refusal::Full);
        }
        self.send(rails, header, payload, Mode::empty(), &Unit { role: Role::Ask, ..*unit })?;
        self.awaited.push(*unit);
        if self.copies.get().loading > 0 {
            self.pass_loading();
        }
        Ok(())
    }

    /// The bytes of the operations' pieces that are under way.
    #[inline(never)]
    pub fn operation_bytes(&self) -> u64 {
        let is_counted = |unit: &&Unit| unit.is_piece() && !matches!(unit.owner, Owner::Tasks(_));
        let units = self.posted.iter().chain(self.awaited.iter());
        units.filter(is_counted).map(|unit| u64::from(unit.length)).sum()
    }

    #[inline(always)]
    pub fn has_room_to_ask(&self, window: u16) -> bool {
        !self.posted.is_full() && !self.awaited.is_full() && self.asked() < window.into()
    }

    /// Proves that its writes have landed. A probe reads host memory, so each region of device memory
    /// that it has written is read just before.
    pub fn probe<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        unit: &Unit,
    ) -> Result<Posted, Refusal> {
        while !self.device_writes.is_empty() {
            self.probe_device(rails)?;
        }
        let mode = if self.copies.get().held == 0 { Mode::MAY_FINISH } else { Mode::empty() };
        let posted = self.post_plain(rails, Work::Probe, mode, unit)?;
        self.is_dirty = false;
        Ok(posted)
    }

    /// Has the peer's core acknowledge nothing, which it does after all that came before on the lane.
    /// Where the driver has no probes, that `is_proof` of its writes.
    pub fn probe_in_software<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        window: u16,
        is_proof: bool,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        self.ask(rails, window, &Header::Probe, Payload::Bytes(&[]), unit)?;
        self.is_dirty &= !is_proof;
        Ok(())
    }

    /// Posts the probe of a lane on probation, which is all that the driver then has. It gets no record,
    /// since lost units may fill the ring.
    #[cold]
    pub fn probe_path<M>(&mut self, rails: &mut [impl Driver<M>]) -> Result<(), Refusal> {
        let rail = &mut rails[usize::from(self.rail)];
        let answer = rail.lend_queue(self.id, Post::<_, false>(Work::Probe, Mode::empty()));
        self.unrung += u32::from(answer.is_ok());
        self.ring(rails);
        answer.map(drop).map_err(|refusal| self.note_refusal(refusal))
    }

    /// Makes room for noting the device that a route writes, by reading another one early.
    #[cold]
    #[inline(never)]
    pub fn make_room_for_device<'a, M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        regions: &Regions<'a, M>,
        remotes: &Remotes<'a>,
        path: RouteKey,
    ) -> Result<(), Refusal> {
        let byte = Route::of(regions, remotes, path).device_byte(self.rail, self.column, 0, 0);
        let has_room = self.device_writes.has_room_for(byte);
        if has_room { Ok(()) } else { self.probe_device(rails) }
    }

    #[cold]
    #[inline(never)]
    fn probe_device<M>(&mut self, rails: &mut [impl Driver<M>]) -> Result<(), Refusal> {
        let Some(byte) = self.device_writes.newest() else { return Ok(()) };
        self.post_one(rails, Work::DeviceProbe(byte), &Unit::UNOWNED).or(Err(Refusal::Full))?;
        self.device_writes.forget_newest();
        Ok(())
    }

    /// Notes the device that its newest `count` units write, which are of one route. There is room for that.
    #[cold]
    #[inline(never)]
    pub fn note_device_writes<'a, M>(
        &mut self,
        regions: &Regions<'a, M>,
        remotes: &Remotes<'a>,
        count: u32,
    ) {
        let places = (0..self.posted.len()).rev().take(count as usize);
        let mut pieces = places.filter_map(|place| self.posted.get(place)?.extent());
        if let Some(last) = pieces.find(|piece| piece.bytes() > 0) {
            let route = Route::of(regions, remotes, last.path);
            self.device_writes.note(route.device_byte(
                self.rail,
                self.column,
                last.local_offset,
                last.remote_offset,
            ));
            self.is_dirty = true;
        }
    }

    /// Starts what has been posted. Returns whether that may have been anything.
    #[cfg_attr(for_speed, inline(always))]
    pub fn ring<M>(&mut self, rails: &mut [impl Driver<M>]) -> bool {
        let is_unrung = core::mem::take(&mut self.unrung) > 0;
        if is_unrung {
            rails[usize::from(self.rail)].lend_queue(self.id, Doorbell);
        }
        is_unrung
    }
}

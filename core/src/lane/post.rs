//! Handing units to the driver.

use super::{Lane, Role, Unit};
use crate::driver::{Driver, HEADER_BYTES_MAX, Mode, Payload, Posted, Queue, Refusal, Work};
use crate::region::Route;
use crate::wire::Header;

impl Lane<'_> {
    /// The driver's send queue.
    #[inline(always)]
    pub(super) fn queue<'r, D: Driver<M>, M>(
        &mut self,
        rails: &'r mut [D],
    ) -> Result<D::Queue<'r>, Refusal> {
        match rails[usize::from(self.rail)].queue(self.id) {
            Some(queue) => Ok(queue),
            None => Err(self.balk(Refusal::Full)),
        }
    }

    /// Hands a unit to the driver, and records it unless it has finished at once. All work comes here.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    pub(super) fn post<M>(
        &mut self,
        queue: &mut impl Queue<M>,
        work: Work<'_, M>,
        mode: Mode,
        unit: &Unit,
    ) -> Result<Posted, Refusal> {
        if self.posted.is_full() {
            rare!();
            return Err(Refusal::Full);
        }
        let mode = if self.posted.is_vacant() { mode } else { mode.difference(Mode::MAY_FINISH) };
        match queue.post(work, mode) {
            Ok(Posted::Pending) => {
                self.posted.push(*unit);
                self.is_unrung = true;
                Ok(Posted::Pending)
            }
            Ok(finished) => {
                debug_assert!(mode.contains(Mode::MAY_FINISH));
                Ok(finished)
            }
            Err(refusal) => Err(self.balk(refusal)),
        }
    }

    #[cold]
    #[inline(always)]
    const fn balk(&mut self, refusal: Refusal) -> Refusal {
        self.is_balking = self.posted.is_empty();
        refusal
    }

    /// Posts one unit that is no part of a burst.
    #[inline(never)]
    pub fn post_one<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        work: Work<'_, M>,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        let mut queue = self.queue(rails)?;
        self.post(&mut queue, work, Mode::empty(), unit).map(drop)
    }

    pub fn send<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        header: Header,
        payload: Payload<'_, M>,
        mode: Mode,
        unit: &Unit,
    ) -> Result<(), Refusal> {
        let (mut queue, mut buffer) = (self.queue(rails)?, [0; HEADER_BYTES_MAX]);
        let work = Work::Send { header: header.encode(&mut buffer), payload };
        self.post(&mut queue, work, mode, unit).map(drop)
    }

    /// Posts a message that has no payload and no owner.
    pub fn say<M>(&mut self, rails: &mut [impl Driver<M>], header: Header) -> Result<(), Refusal> {
        self.send(rails, header, Payload::Bytes(&[]), Mode::empty(), &Unit::UNOWNED)
    }

    /// Asks the peer's core for a piece or a probe. That makes two units: the message, and the answer.
    /// The peer keeps room for answering a `window` of them.
    #[cfg_attr(for_speed, inline(always))]
    pub fn ask<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        window: u16,
        (header, payload): (Header, Payload<'_, M>),
        unit: &Unit,
    ) -> Result<(), Refusal> {
        if !self.has_room_to_ask(window) {
            return Err(Refusal::Full);
        }
        self.send(rails, header, payload, Mode::empty(), &Unit { role: Role::Ask, ..*unit })?;
        self.awaited.push(*unit);
        Ok(())
    }

    #[inline(always)]
    pub fn has_room_to_ask(&self, window: u16) -> bool {
        !self.posted.is_full() && !self.awaited.is_full() && self.awaited.len() < window.into()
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
        let mut queue = self.queue(rails)?;
        let posted = self.post(&mut queue, Work::Probe, Mode::MAY_FINISH, unit)?;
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
        self.ask(rails, window, (Header::Probe, Payload::Bytes(&[])), unit)?;
        self.is_dirty &= !is_proof;
        Ok(())
    }

    /// Posts the probe of a lane on probation, which is all that the driver then has. It gets no record,
    /// since lost units may fill the ring.
    #[cold]
    pub fn probe_link<M>(&mut self, rails: &mut [impl Driver<M>]) -> Result<(), Refusal> {
        let mut queue = self.queue(rails)?;
        queue.post(Work::Probe, Mode::empty())?;
        queue.ring();
        Ok(())
    }

    /// Makes room for noting the device that a route writes, by reading another one early.
    #[cold]
    pub fn make_room_for_device<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        route: Route<M>,
    ) -> Result<(), Refusal> {
        let has_room = self.device_writes.has_room_for(route.device_byte(self.rail, 0, 0));
        if has_room { Ok(()) } else { self.probe_device(rails) }
    }

    #[cold]
    fn probe_device<M>(&mut self, rails: &mut [impl Driver<M>]) -> Result<(), Refusal> {
        let Some(byte) = self.device_writes.newest() else { return Ok(()) };
        self.post_one(rails, Work::DeviceProbe(byte), &Unit::UNOWNED).or(Err(Refusal::Full))?;
        self.device_writes.forget_newest();
        Ok(())
    }

    /// Notes the device that a piece has written at these offsets, for which there is room.
    #[cold]
    pub fn note_device_write<M>(&mut self, route: Route<M>, local_offset: u64, remote_offset: u64) {
        self.device_writes.note(route.device_byte(self.rail, local_offset, remote_offset));
    }

    /// Starts what has been posted. Returns whether that was anything.
    #[inline]
    pub fn ring<M>(&mut self, rails: &mut [impl Driver<M>]) -> bool {
        let is_unrung = core::mem::take(&mut self.is_unrung);
        if is_unrung && let Some(mut queue) = rails[usize::from(self.rail)].queue(self.id) {
            queue.ring();
        }
        is_unrung
    }
}

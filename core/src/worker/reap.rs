//! Taking the drivers' events: units that have finished, messages, and lanes that have failed.

use super::tables::{Step, Tables};
use crate::batch::Scheduler;
use crate::budget::STEP_BYTES;
use crate::driver::{Cause, Destination, Driver, Event, LaneId};
use crate::emulation::Emulation;
use crate::endpoint::{Incoming, ProtocolViolation, ensure};
use crate::error::{Failure, Reason};
use crate::lane::{Owner, Role, Unit};
use crate::memory::Memory;
use crate::wire::{Header, ShareHeader};
use crate::{HAS_BATCHES, HAS_STAGING};

/// What a turn of polling found.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Polled {
    Nothing,
    /// Events, and then every rail was dry.
    All,
    /// As many as a turn allows.
    Some,
}

impl<D: Driver<M>, M: Memory> Tables<'_, D, M> {
    #[inline(always)]
    pub fn poll(&mut self, events_max: u32) -> Polled {
        let polled = self.poll_rail(self.first_rail, events_max);
        if self.other_rails.is_empty() { polled } else { self.poll_other_rails(polled) }
    }

    #[inline(never)]
    fn poll_other_rails(&mut self, polled: Polled) -> Polled {
        let events_max = self.shared.budget.events;
        self.other_rails
            .iter()
            .fold(polled, |polled, rail| polled.max(self.poll_rail(rail, events_max)))
    }

    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn poll_rail(&mut self, rail: usize, events_max: u32) -> Polled {
        let (mut polled, mut left) = (Polled::Nothing, events_max);
        while left > 0 {
            let Some(driver) = self.shared.rails.get_mut(rail) else { return polled };
            match driver.poll() {
                None => return polled,
                Some(Event::Finished { lane, count, value }) => self.reap(lane, count, value),
                Some(Event::Message { lane }) => {
                    left -= (self.receive(rail, lane) / STEP_BYTES as u32).min(left - 1);
                }
                Some(Event::Failed { lane, finished, cause, vendor_code }) => {
                    self.fail_lane(lane, finished, cause, vendor_code);
                }
            }
            (polled, left) = (Polled::All, left - 1);
        }
        Polled::Some
    }

    /// Ends a lane's oldest `count` units. `value` is what the last has found, if it is an atomic. A
    /// driver that counts more than was posted is not believed.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn reap(&mut self, id: LaneId, count: u16, value: u64) {
        let Some(lane) = self.lanes.get_mut(id.index()) else { return };
        let Some(owner) = lane.owner() else { return };
        let (endpoint, mut count) = (&mut self.connections[owner].endpoint, u32::from(count));
        if value != 0
            && let Some(&last) =
                lane.posted.get((count + u32::from(lane.copies.get().held)).wrapping_sub(1))
        {
            last.note_fetched(&mut self.requests, value);
        }
        // Operations come first since they are the commonest, and need nothing of a whole step.
        while count <= lane.posted.len() {
            match endpoint.finish_operations(lane, &mut self.requests, count) {
                ended if ended == count => return,
                0 => break,
                ended => count -= ended,
            }
        }
        self.reap_rest(id, count);
    }

    #[cold]
    #[inline(never)]
    fn reap_rest(&mut self, id: LaneId, count: u32) {
        if let Some((index, ordinal)) = self.locate(id) {
            self.step(index, |step| step.finish_units(ordinal, count));
        }
    }

    /// Returns the length of the payload.
    #[cold]
    #[inline(never)]
    fn receive(&mut self, rail: usize, lane: LaneId) -> u32 {
        let Some((index, ordinal)) = self.locate(lane).filter(|_| D::carries_messages()) else {
            self.shared.rails[rail].receive(lane, Destination::Discard);
            return 0;
        };
        let payload_bytes = self.step(index, |step| step.receive(ordinal));
        if HAS_BATCHES && self.shared.config.joins_notifications && self.unread.len() > 0 {
            // Only a turn that serves an endpoint tells of notifications.
            self.defer(index);
        }
        payload_bytes
    }

    #[cold]
    #[inline(never)]
    fn fail_lane(&mut self, lane: LaneId, finished: u16, cause: Cause, vendor_code: u8) {
        self.reap_rest(lane, finished.into());
        let Some((index, ordinal)) = self.locate(lane) else { return };
        self.step_and_wake(index, |Step { peer, emulation, .. }| {
            peer.fail_lane(ordinal, cause, vendor_code);
            if D::carries_messages() {
                emulation.note_failure(peer, ordinal, cause);
            }
        });
    }
}

impl<D: Driver<M>, M: Memory> Step<'_, '_, D, M> {
    /// Hands each of a lane's oldest `count` units to its owner.
    #[inline(always)]
    fn finish_units(&mut self, ordinal: usize, count: u32) {
        if self.peer.lanes[ordinal].copies.get().is_used {
            return self.hold_finished(ordinal, count);
        }
        self.end_units(ordinal, count);
    }

    #[inline(always)]
    pub fn end_units(&mut self, ordinal: usize, count: u32) {
        let mut left = count.min(self.peer.lanes[ordinal].posted.len());
        if left < count {
            // The probe of a lane on probation has no record.
            self.peer.prove(ordinal);
        }
        while left > 0
            && let Some(&unit) = self.peer.lanes[ordinal].posted.get(0)
        {
            left -= match (unit.owner, unit.role) {
                (Owner::Silent | Owner::Operation(_), _) => {
                    self.peer.finish_operations(ordinal, left)
                }
                (Owner::Tasks(..), Role::Native) if HAS_BATCHES => {
                    self.batches.finish_slices(&mut self.peer, ordinal, left)
                }
                _ => {
                    self.peer.lanes[ordinal].posted.finish(1);
                    self.finish_unit(ordinal, &unit, true);
                    1
                }
            };
        }
    }

    /// Ends any other unit, which has left its ring. Its reply may have failed it.
    #[inline]
    pub fn finish_unit(&mut self, ordinal: usize, unit: &Unit, mut has_succeeded: bool) {
        let state = &mut self.peer.lanes[ordinal].state;
        match (unit.owner, unit.role) {
            (Owner::Nobody, _) | (_, Role::Ask) => state.note_finish(),
            (_, Role::Marker) => self.peer.note_answer(ordinal),
            (Owner::Peer(number), _) if D::carries_messages() => {
                state.clear_failures();
                self.emulation.finish_nested(&mut self.peer, ordinal, number);
            }
            _ => {
                state.clear_failures();
                if D::carries_messages()
                    && self.emulation.unload(&self.peer, unit, has_succeeded).is_err()
                {
                    has_succeeded = false;
                    self.fail_owner(unit, Failure::LocalMemory);
                    self.peer.break_fences();
                }
                if HAS_BATCHES {
                    Scheduler::discharge(&mut self.peer, ordinal, unit);
                }
            }
        }
        self.end_unit(unit, has_succeeded);
    }

    /// Fails the owner of a unit that has not been ended. Break the fences afterwards.
    pub fn fail_owner(&mut self, unit: &Unit, failure: Failure) {
        self.peer.fail_owner(unit, failure);
        if HAS_BATCHES {
            self.batches.fail_owner(unit, failure);
        }
    }

    /// Tells its owner that a unit is in no ring any more.
    #[inline]
    pub fn end_unit(&mut self, unit: &Unit, has_arrived: bool) {
        self.peer.end_unit(unit);
        if HAS_BATCHES && matches!(unit.owner, Owner::Tasks(..) | Owner::Seal(_)) {
            self.batches.end_unit(&mut self.peer, unit, has_arrived);
        }
    }

    /// Takes the message that waits on a lane, and returns the length of its payload. One that the protocol
    /// forbids ends the endpoint.
    #[inline]
    fn receive(&mut self, ordinal: usize) -> u32 {
        let lane = &self.peer.lanes[ordinal];
        let message = self.peer.shared.rails[usize::from(lane.rail())].message(lane.id());
        let mut incoming = Incoming::new(lane, ordinal, message.payload_bytes);
        let header = Header::decode(&message.header).ok_or(ProtocolViolation);
        if header.and_then(|header| self.take(&mut incoming, header)).is_err() {
            self.peer.end(Reason::Protocol);
        }
        incoming.discard(self.peer.shared.rails);
        message.payload_bytes
    }

    #[inline]
    fn take(&mut self, incoming: &mut Incoming, header: Header) -> Result<(), ProtocolViolation> {
        let Self { peer, emulation, .. } = self;
        let has_payload = matches!(
            header,
            Header::Put(_) | Header::Reply { .. } | Header::Fragment(_) | Header::Part { .. }
        ) || HAS_STAGING
            && matches!(header, Header::Share(ShareHeader::Offer(_)));
        ensure(has_payload || incoming.payload_bytes == 0)?;
        match header {
            Header::Put(_)
            | Header::Get(_)
            | Header::Atomic(..)
            | Header::Rendezvous(..)
            | Header::Probe
            | Header::Share(ShareHeader::Move(..)) => emulation.take_ask(peer, incoming, header),
            Header::Share(ShareHeader::Offer(region)) => {
                ensure(HAS_STAGING).and_then(|()| emulation.take_offer(peer, incoming, region))
            }
            Header::Share(ShareHeader::Opened(is_open)) => ensure(HAS_STAGING)
                .and_then(|()| Emulation::take_opened(peer, incoming.ordinal, is_open)),
            Header::Reply { request, status, bytes, value } => {
                if let Some((unit, failure)) =
                    emulation.take_reply(peer, incoming, (request, status, bytes, value))?
                {
                    self.fail_owner(&unit, failure);
                    self.peer.break_fences();
                }
                Ok(())
            }
            Header::Completion(header, count) => (0..count).try_for_each(|_| {
                let (unit, has_succeeded) =
                    self.emulation.take_completion(&mut self.peer, incoming.ordinal, header)?;
                let lane = &mut self.peer.lanes[incoming.ordinal];
                if lane.copies.get().is_used {
                    self.hold_answered(incoming.ordinal, unit, has_succeeded);
                } else {
                    lane.awaited.finish(1);
                    self.finish_unit(incoming.ordinal, &unit, has_succeeded);
                }
                Ok(())
            }),
            Header::Fragment(number) => peer.take_fragment(incoming, number, false),
            Header::VoidFragment(number) => peer.take_fragment(incoming, number, true),
            Header::Part { number, offset, total_bytes } => ensure(HAS_BATCHES)
                .and_then(|()| peer.take_part(incoming, number, offset, total_bytes)),
            Header::Credit(read) => peer.endpoint.take_credit(read),
        }
    }
}

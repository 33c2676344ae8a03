//! Sending and receiving notifications.

use super::fragments::{Arrival, FragmentPlace};
use super::{Endpoint, Incoming, Peer, ProtocolViolation, Session, Text, ensure};
use crate::HAS_BATCHES;
use crate::collections::{Sequence, ones};
use crate::driver::{Destination, Driver, Mode, Payload, Received, Refusal};
use crate::error::{Error, Resource};
use crate::id::RequestId;
use crate::index::RequestIndex;
use crate::lane::{Class, Hazard, Owner, Unit};
use crate::operation::{LONG_NOTIFICATION_BYTES_MAX, NOTIFICATION_BYTES_MAX};
use crate::request::{Body, Flags, Reserve, Stamp};
use crate::wire::Header;

/// A notification that goes into the outbox fragment by fragment, as there is credit. Only its last fragment is posted by
/// its request, since the others have no effect without that.
pub(super) struct Outgoing {
    request: RequestIndex,
    rest: Text,
    /// Whether it has passed its fence.
    is_admitted: bool,
}

impl Endpoint<'_> {
    /// Refuses a notification that the endpoint can never carry.
    pub fn check_notification(&self, bytes: &[u8]) -> Result<(), Error> {
        let may_be_long = HAS_BATCHES && self.parameters.peer_joins_parts;
        if bytes.len()
            > if may_be_long { LONG_NOTIFICATION_BYTES_MAX } else { NOTIFICATION_BYTES_MAX }
        {
            return Err(Error::NotificationTooLong { length: bytes.len() });
        }
        (self.parameters.fragments > 0).then_some(()).ok_or(Error::NoNotifications)
    }

    #[inline(always)]
    pub(super) fn has_outgoing(&self) -> bool {
        HAS_BATCHES && self.outgoing.is_some()
    }

    /// The request of that has passed its fence.
    pub(super) fn admit_outgoing(&mut self) {
        self.outgoing.iter_mut().for_each(|outgoing| outgoing.is_admitted = true);
    }

    #[inline(always)]
    pub(super) fn has_part_to_write(&self) -> bool {
        HAS_BATCHES
            && self.outgoing.as_ref().is_some_and(|outgoing| outgoing.is_admitted)
            && self.outbox.has_credit()
            && self.outbox.is_all_posted()
    }

    /// Whether the application can take a fragment. The peer may be connected first, and its notifications
    /// wait until they can be answered.
    #[inline]
    pub fn has_notification(&self) -> bool {
        self.inbox.has_unread() && self.session != Session::Joining && !self.inbox.is_paused
    }

    pub fn has_unread(&self) -> bool {
        self.inbox.has_unread()
    }

    pub const fn await_credit(&mut self) {
        self.watchdog.awaits_credit = true;
    }

    pub const fn set_paused(&mut self, is_paused: bool) {
        self.inbox.is_paused = is_paused;
    }

    /// The offset of the oldest in its notification, and the length of that.
    pub fn next_part(&self) -> (usize, usize) {
        let FragmentPlace { offset, total_bytes } = self.inbox.next_place();
        (offset as usize, total_bytes as usize)
    }

    /// Marks the oldest as read, and returns its number.
    pub fn take_notification(&mut self) -> Sequence {
        self.inbox.take()
    }

    /// The text of one that was taken, until the next arrives.
    pub fn notification(&self, number: Sequence) -> &[u8] {
        self.inbox.text(number)
    }

    /// The number of the next to arrive.
    pub const fn next_notification(&self) -> Sequence {
        self.inbox.expected()
    }

    /// Takes the peer's word that it has read all before `read`.
    pub fn take_credit(&mut self, read: Sequence) -> Result<(), ProtocolViolation> {
        if self.may_leave_spare() {
            self.call_for_action();
        }
        ensure(self.outbox.take_credit(read))
    }
}

impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    /// Takes on a notification that has been checked.
    pub fn notify(&mut self, bytes: &[u8]) -> Result<RequestId, Error> {
        const FULL: Error = Error::Full(Resource::Notifications);
        let request = self.requests.make_room(Reserve::Operation, self.endpoint.held())?;
        if self.endpoint.has_outgoing() {
            return Err(FULL);
        }
        if !HAS_BATCHES || bytes.len() <= NOTIFICATION_BYTES_MAX {
            let number =
                self.endpoint.outbox.write(bytes, FragmentPlace::whole(bytes.len() as u32));
            return Ok(self.enqueue(Body::Notify(number.ok_or(FULL)?), Flags::empty()));
        }
        self.shared.texts.make_room(bytes)?;
        let id = self.enqueue(Body::Parts, Flags::empty());
        if self.requests[request].is_pending() {
            let rest = self.shared.texts.store(bytes);
            self.endpoint.outgoing = Some(Outgoing { request, rest, is_admitted: false });
        }
        Ok(id)
    }

    /// Makes the anchor of a batch its notification, and takes the text of that, if it is next. Returns whether it is.
    pub fn announce(&mut self, anchor: RequestIndex, text: &mut Option<Text>) -> bool {
        let Some(rest) = text.take_if(|_| self.endpoint.outgoing.is_none()) else { return false };
        self.requests[anchor].advance(0, Body::Parts);
        self.endpoint.outgoing = Some(Outgoing { request: anchor, rest, is_admitted: true });
        self.write_parts();
        true
    }

    /// Moves fragments of the outgoing notification into the outbox, as credit allows. Returns whether it has moved
    /// any.
    #[inline(never)]
    fn write_parts(&mut self) -> bool {
        let mut moved = false;
        while self.endpoint.has_part_to_write()
            && let Some(Outgoing { request, rest, is_admitted }) = self.endpoint.outgoing.take()
        {
            let (texts, outbox) = (&mut self.shared.texts, &mut self.endpoint.outbox);
            let place = FragmentPlace { offset: rest.offset(), total_bytes: rest.total_bytes() };
            let number = outbox.write(texts.first(&rest), place).expect("there is credit");
            if let Some(rest) = texts.skip(rest) {
                outbox.release_all();
                self.endpoint.outgoing = Some(Outgoing { request, rest, is_admitted });
            } else {
                self.requests[request].advance(0, Body::Notify(number));
                self.requeue(request);
            }
            moved = true;
        }
        moved
    }

    /// Posts the notification of a request, behind all fragments with lower numbers.
    pub fn post_notification(
        &mut self,
        index: RequestIndex,
        number: Sequence,
    ) -> Result<(), Refusal> {
        // A request that is tried again may find that its first try has arrived.
        if !self.endpoint.outbox.is_read(number) {
            while let Some(due) = self.endpoint.outbox.due() {
                self.post_fragment(due, &Unit::UNOWNED)?;
            }
            let stamp = self.requests[index].stamp();
            self.post_fragment(number, &Unit::marker(Owner::Request(index), stamp))?;
            self.requests[index].hold(1);
            self.requests[index].mark(Flags::POSTED);
        }
        self.leave_queue(index);
        Ok(())
    }

    /// Posts the fragments and the credit that no request will. Returns whether anything moved.
    #[cfg_attr(for_speed, inline)]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn post_notifications(&mut self) -> bool {
        let Endpoint { outbox, inbox, .. } = &*self.endpoint;
        let has_any =
            outbox.due().is_some() || inbox.credit_owed().is_some() || outbox.has_unread();
        (has_any || self.endpoint.has_outgoing()) && self.post_due_notifications()
    }

    #[inline(never)]
    fn post_due_notifications(&mut self) -> bool {
        let mut moved = self.endpoint.has_outgoing() && self.write_parts();
        while let Some(due) = self.endpoint.outbox.due()
            && self.post_fragment(due, &Unit::UNOWNED).is_ok()
        {
            moved = true;
        }
        if let Some(read) = self.endpoint.inbox.credit_owed()
            && let Ok(ordinal) = self.notification_lane()
            && self.lanes[ordinal].say(self.shared.rails, Header::Credit(read)).is_ok()
        {
            self.endpoint.inbox.set_credit_owed(false);
            moved = true;
        }
        let Endpoint { session, outbox, notification_lane, .. } = &*self.endpoint;
        let is_failing = |ordinal: u8| self.lanes[usize::from(ordinal)].state.keeps_losing_work();
        let is_in_doubt = *session == Session::Closing || notification_lane.is_some_and(is_failing);
        let is_due = is_in_doubt && outbox.due().is_none() && outbox.needs_receipt();
        moved | (is_due && self.ask_for_receipt().is_ok())
    }

    /// Has the peer's core answer a probe that follows the fragments. A close waits for that, and it clears
    /// a lane that keeps losing them.
    fn ask_for_receipt(&mut self) -> Result<(), Refusal> {
        let (ordinal, window) = (self.notification_lane()?, self.endpoint.parameters.window);
        let marker = Unit::marker(Owner::Fence, Stamp::NONE);
        self.lanes[ordinal].probe_in_software(self.shared.rails, window, false, &marker)?;
        self.endpoint.visibility.begin_fence_probe();
        self.endpoint.outbox.mark_receipt_asked();
        Ok(())
    }

    fn post_fragment(&mut self, number: Sequence, unit: &Unit) -> Result<(), Refusal> {
        let ordinal = self.notification_lane()?;
        let is_fenced = unit.owner != Owner::Nobody
            && self.endpoint.hazard(&mut self.lanes[ordinal], Class::WRITE, unit.stamp.epoch)
                != Hazard::None;
        let mode = if is_fenced { Mode::FENCED } else { Mode::empty() };
        let (lane, fragment) = (&mut self.lanes[ordinal], self.endpoint.outbox.fragment(number));
        let (text, FragmentPlace { offset, total_bytes }) = (fragment.text(), fragment.place);
        let header = match text {
            None => Header::VoidFragment(number),
            Some(text) if !HAS_BATCHES || text.len() == total_bytes as usize => {
                Header::Fragment(number)
            }
            Some(_) => Header::Part { number, offset, total_bytes },
        };
        lane.send(
            self.shared.rails,
            &header,
            Payload::Bytes(text.unwrap_or_default()),
            mode,
            unit,
        )?;
        lane.note_write();
        self.endpoint.outbox.mark_sent(number);
        Ok(())
    }

    /// The lane that carries the endpoint's fragments, if it is live.
    fn notification_lane(&mut self) -> Result<usize, Refusal> {
        let Endpoint { notification_lane, live, .. } = &mut *self.endpoint;
        *notification_lane =
            notification_lane.or_else(|| ones(*live).next().map(|ordinal| ordinal as u8));
        notification_lane
            .filter(|ordinal| *live >> ordinal & 1 != 0)
            .map(usize::from)
            .ok_or(Refusal::Full)
    }

    /// Takes a fragment that holds a part of a notification.
    pub fn take_part(
        &mut self,
        incoming: &mut Incoming,
        number: Sequence,
        offset: u32,
        total_bytes: u32,
    ) -> Result<(), ProtocolViolation> {
        let end = u64::from(offset) + u64::from(incoming.payload_bytes);
        ensure(self.shared.config.joins_notifications && end <= total_bytes.into())?;
        ensure(total_bytes as usize <= LONG_NOTIFICATION_BYTES_MAX)?;
        self.file(incoming, number, Some(FragmentPlace { offset, total_bytes }))
    }

    pub fn take_fragment(
        &mut self,
        incoming: &mut Incoming,
        number: Sequence,
        is_void: bool,
    ) -> Result<(), ProtocolViolation> {
        self.file(
            incoming,
            number,
            (!is_void).then_some(FragmentPlace::whole(incoming.payload_bytes)),
        )
    }

    /// A fragment that was withdrawn has no `place`.
    fn file(
        &mut self,
        incoming: &mut Incoming,
        number: Sequence,
        place: Option<FragmentPlace>,
    ) -> Result<(), ProtocolViolation> {
        let inbox = &mut self.endpoint.inbox;
        match inbox.arrival(number) {
            Arrival::Forbidden => return Err(ProtocolViolation),
            Arrival::Duplicate => {
                let received = incoming.store(self.shared.rails, Destination::Discard);
                self.shared.counters.duplicates += u64::from(received != Received::Partial);
            }
            Arrival::Next => {
                let room = inbox.room(incoming.payload_bytes).ok_or(ProtocolViolation)?;
                let received = incoming.store(self.shared.rails, Destination::Bytes(room));
                ensure(received != Received::Fault)?;
                if received == Received::Whole {
                    let length = place.and(Some(incoming.payload_bytes as u16));
                    inbox.file(length, place.unwrap_or(FragmentPlace::whole(0)));
                }
            }
        }
        Ok(())
    }
}

impl<D, M> Peer<'_, '_, D, M> {
    /// Gives up the notification whose parts are being written. The peer drops those that it has when the next
    /// one begins, or the endpoint ends.
    pub(super) fn drop_outgoing(&mut self) {
        if let Some(Outgoing { rest, .. }) = self.endpoint.outgoing.take().filter(|_| HAS_BATCHES) {
            self.shared.texts.free(rest);
        }
    }
}

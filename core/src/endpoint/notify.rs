//! Sending and receiving notifications.

use super::mailbox::Arrival;
use super::{Endpoint, Incoming, Peer, Session, Violation, ensure};
use crate::collections::Sequence;
use crate::driver::{Destination, Driver, Mode, Payload, Received, Refusal};
use crate::error::Error;
use crate::index::RequestIndex;
use crate::lane::{Class, Hazard, Owner, Unit};
use crate::operation::NOTIFICATION_BYTES_MAX;
use crate::request::{Body, Flags, Stamp};
use crate::wire::Header;

impl Endpoint<'_> {
    /// Refuses a notification that the endpoint can never carry.
    pub fn check_notification(&self, bytes: &[u8]) -> Result<(), Error> {
        if bytes.len() > NOTIFICATION_BYTES_MAX {
            return Err(Error::NotificationTooLong { length: bytes.len() });
        }
        (self.terms.letters > 0).then_some(()).ok_or(Error::NoNotifications)
    }

    /// Stores a notification that has been checked, and returns its request's body, if there is credit.
    pub fn write_notification(&mut self, bytes: &[u8]) -> Option<Body> {
        self.outbox.write(bytes).map(Body::Notify)
    }

    /// Whether the application can take one. The peer may be connected first, and its notifications
    /// wait until they can be answered.
    #[inline]
    pub fn has_notification(&self) -> bool {
        self.inbox.has_unread() && self.session != Session::Joining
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
    pub const fn take_credit(&mut self, read: Sequence) -> Result<(), Violation> {
        ensure(self.outbox.take_credit(read))
    }
}

impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    /// Makes the anchor of a batch its notification, if there is credit and all before that have been
    /// posted.
    pub fn announce(&mut self, anchor: RequestIndex, text: &[u8]) -> bool {
        let is_next = self.endpoint.outbox.is_all_posted();
        let Some(body) = is_next.then(|| self.endpoint.write_notification(text)).flatten() else {
            return false;
        };
        self.requests[anchor].advance(0, body);
        self.requeue(anchor);
        true
    }

    /// Posts the notification of a request, behind all letters with lower numbers.
    pub fn post_notification(
        &mut self,
        index: RequestIndex,
        number: Sequence,
    ) -> Result<(), Refusal> {
        // A request that is tried again may find that its first try has arrived.
        if !self.endpoint.outbox.is_read(number) {
            while let Some(due) = self.endpoint.outbox.due() {
                self.post_letter(due, &Unit::UNOWNED)?;
            }
            let stamp = self.requests[index].stamp();
            self.post_letter(number, &Unit::marker(Owner::Request(index), stamp))?;
            self.requests[index].hold(1);
            self.requests[index].mark(Flags::POSTED);
        }
        self.leave_queue(index);
        Ok(())
    }

    /// Posts the letters and the credit that no request will. Returns whether anything moved.
    #[cfg_attr(for_speed, inline)]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn post_mail(&mut self) -> bool {
        let Endpoint { outbox, inbox, .. } = &*self.endpoint;
        let has_any =
            outbox.due().is_some() || inbox.credit_owed().is_some() || outbox.has_unread();
        has_any && self.post_due_mail()
    }

    #[inline(never)]
    fn post_due_mail(&mut self) -> bool {
        let mut moved = false;
        while let Some(due) = self.endpoint.outbox.due()
            && self.post_letter(due, &Unit::UNOWNED).is_ok()
        {
            moved = true;
        }
        if let Some(read) = self.endpoint.inbox.credit_owed()
            && let Ok(ordinal) = self.letter_lane()
            && self.lanes[ordinal].say(self.shared.rails, Header::Credit(read)).is_ok()
        {
            self.endpoint.inbox.set_credit_owed(false);
            moved = true;
        }
        let Endpoint { session, outbox, letter_lane, .. } = &*self.endpoint;
        let is_failing = |ordinal: u8| self.lanes[usize::from(ordinal)].link.keeps_losing_work();
        let is_in_doubt = *session == Session::Closing || letter_lane.is_some_and(is_failing);
        let is_due = is_in_doubt && outbox.due().is_none() && outbox.needs_receipt();
        moved | (is_due && self.ask_for_receipt().is_ok())
    }

    /// Has the peer's core answer a probe that follows the letters. A close waits for that, and it clears
    /// a lane that keeps losing them.
    fn ask_for_receipt(&mut self) -> Result<(), Refusal> {
        let (ordinal, window) = (self.letter_lane()?, self.endpoint.terms.window);
        let marker = Unit::marker(Owner::Fence, Stamp::NONE);
        self.lanes[ordinal].probe_in_software(self.shared.rails, window, false, &marker)?;
        self.endpoint.proofs.begin_fence_probe();
        self.endpoint.outbox.mark_receipt_asked();
        Ok(())
    }

    fn post_letter(&mut self, number: Sequence, unit: &Unit) -> Result<(), Refusal> {
        let ordinal = self.letter_lane()?;
        let is_fenced = unit.owner != Owner::Nobody
            && self.endpoint.hazard(&mut self.lanes[ordinal], Class::WRITE, unit.stamp.epoch)
                != Hazard::None;
        let mode = if is_fenced { Mode::FENCED } else { Mode::empty() };
        let (lane, text) = (&mut self.lanes[ordinal], self.endpoint.outbox.letter(number).text());
        let header =
            if text.is_some() { Header::Letter(number) } else { Header::VoidLetter(number) };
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

    /// The lane that carries the endpoint's letters, if it is live.
    fn letter_lane(&mut self) -> Result<usize, Refusal> {
        let Endpoint { letter_lane, live, .. } = &mut *self.endpoint;
        *letter_lane = letter_lane.or((*live != 0).then_some(live.trailing_zeros() as u8));
        letter_lane
            .filter(|ordinal| *live >> ordinal & 1 != 0)
            .map(usize::from)
            .ok_or(Refusal::Full)
    }

    pub fn take_letter(
        &mut self,
        incoming: &mut Incoming,
        number: Sequence,
        is_void: bool,
    ) -> Result<(), Violation> {
        let inbox = &mut self.endpoint.inbox;
        match inbox.arrival(number) {
            Arrival::Forbidden => return Err(Violation),
            Arrival::Duplicate => {
                let received = incoming.store(self.shared.rails, Destination::Discard);
                self.shared.counters.duplicates += u64::from(received != Received::Partial);
            }
            Arrival::Next => {
                let room = inbox.room(incoming.payload_bytes).ok_or(Violation)?;
                let received = incoming.store(self.shared.rails, Destination::Bytes(room));
                ensure(received != Received::Fault)?;
                if received == Received::Whole {
                    inbox.file((!is_void).then_some(incoming.payload_bytes as u16));
                }
            }
        }
        Ok(())
    }
}

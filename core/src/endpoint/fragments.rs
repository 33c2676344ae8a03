//! An endpoint's notifications, which are called *fragments* here: numbered, and limited by credit.
//!
//! A fragment stays in its sender's outbox until the peer's embedder has taken it. That is also when
//! its place in the peer's inbox is free, so one number is both acknowledgement and credit, and
//! whatever a failed lane may have lost can be sent again.

use crate::collections::Sequence;
use crate::error::Failure;
use crate::operation::NOTIFICATION_BYTES_MAX;

/// The storage of one fragment.
pub(crate) struct Fragment {
    /// `None` for a fragment that was withdrawn. It is still sent, to keep the numbers dense.
    length: Option<u16>,
    pub place: FragmentPlace,
    bytes: [u8; NOTIFICATION_BYTES_MAX],
}

/// Where a fragment's text lies in its notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FragmentPlace {
    pub offset: u32,
    pub total_bytes: u32,
}

impl FragmentPlace {
    /// The place of a fragment that is all of its notification.
    pub const fn whole(total_bytes: u32) -> Self {
        Self { offset: 0, total_bytes }
    }
}

impl Fragment {
    pub const VOID: Self =
        Self { length: None, place: FragmentPlace::whole(0), bytes: [0; NOTIFICATION_BYTES_MAX] };

    /// Whether it ends a notification.
    fn is_last(&self) -> bool {
        self.length.is_some_and(|it| self.place.offset + u32::from(it) == self.place.total_bytes)
    }

    pub fn text(&self) -> Option<&[u8]> {
        self.length.map(|length| &self.bytes[..length.into()])
    }
}

/// The place of a fragment among a power of two of them.
const fn place(fragments: &[Fragment], number: Sequence) -> usize {
    number.0 as usize & (fragments.len() - 1)
}

/// In order: `read`, then `sent` and `released`, then `written`.
pub(crate) struct NotificationOutbox<'a> {
    fragments: &'a mut [Fragment],
    credit: u16,
    /// The first fragment that the peer has not read.
    read: Sequence,
    /// The next to post.
    sent: Sequence,
    /// The first that has never been posted. It may be behind a fence.
    released: Sequence,
    /// The next to write.
    written: Sequence,
    /// Whether the peer has been asked to answer when it has filed all that was posted.
    is_receipt_asked: bool,
    /// The first that the peer lacked when it said goodbye.
    unfiled: Option<Sequence>,
}

impl<'a> NotificationOutbox<'a> {
    pub const fn new(fragments: &'a mut [Fragment]) -> Self {
        let zero = Sequence(0);
        Self {
            fragments,
            credit: 0,
            read: zero,
            sent: zero,
            released: zero,
            written: zero,
            is_receipt_asked: false,
            unfiled: None,
        }
    }

    pub const fn capacity(&self) -> u16 {
        self.fragments.len() as u16
    }

    pub const fn start(&mut self, first: Sequence, credit: u16) {
        (self.read, self.sent, self.released, self.written) = (first, first, first, first);
        (self.credit, self.is_receipt_asked) = (credit, false);
    }

    /// Stores a fragment that is not too long, and returns its number, if there is credit.
    pub fn write(&mut self, text: &[u8], within: FragmentPlace) -> Option<Sequence> {
        if !self.has_credit() {
            return None;
        }
        let fragment = &mut self.fragments[place(self.fragments, self.written)];
        fragment.bytes[..text.len()].copy_from_slice(text);
        (fragment.length, fragment.place) = (Some(text.len() as u16), within);
        Some(self.written.advance())
    }

    pub fn has_credit(&self) -> bool {
        self.written.since(self.read) < self.credit.into()
    }

    /// Makes all that is written due, with no request to post it.
    pub const fn release_all(&mut self) {
        self.released = self.written;
    }

    pub fn is_all_posted(&self) -> bool {
        self.released == self.written
    }

    pub fn withdraw(&mut self, number: Sequence) {
        if !self.is_read(number) {
            self.fragments[place(self.fragments, number)].length = None;
        }
    }

    pub const fn first_unread(&self) -> Sequence {
        self.read
    }

    pub const fn is_read(&self, number: Sequence) -> bool {
        number.is_before(self.read)
    }

    pub const fn fragment(&self, number: Sequence) -> &Fragment {
        &self.fragments[place(self.fragments, number)]
    }

    /// The next fragment to post, if no request will: it is due again, or has been withdrawn.
    #[inline]
    pub fn due(&self) -> Option<Sequence> {
        let is_withdrawn =
            || self.sent != self.written && self.fragment(self.sent).length.is_none();
        (self.sent != self.released || is_withdrawn()).then_some(self.sent)
    }

    /// Whether any that has been posted is not known to have been read.
    pub fn has_unread(&self) -> bool {
        self.read != self.released
    }

    /// Whether fragments may be at the peer's rail and no further, where closing would drop them.
    pub fn needs_receipt(&self) -> bool {
        self.has_unread() && !self.is_receipt_asked
    }

    pub const fn mark_receipt_asked(&mut self) {
        self.is_receipt_asked = true;
    }

    pub const fn mark_sent(&mut self, number: Sequence) {
        self.is_receipt_asked = false;
        if number.0 == self.sent.0 {
            self.sent.advance();
        }
        if number.0 == self.released.0 {
            self.released.advance();
        }
    }

    pub const fn take_last_receipt(&mut self, unfiled: Sequence) {
        self.unfiled = Some(unfiled);
    }

    /// What has become of the fragments that were posted and not withdrawn, now that the endpoint ends,
    /// unless all are known to have arrived.
    pub fn loss(&self) -> Option<Failure> {
        let posted = (0..self.released.since(self.read)).map(|count| self.read.plus(count));
        let mut missing =
            posted.filter(|number| self.unfiled.is_none_or(|it| !number.is_before(it)));
        let failure = self.unfiled.map_or(Failure::Indeterminate, |_| Failure::Disconnected);
        missing.any(|number| self.fragment(number).is_last()).then_some(failure)
    }

    /// Makes every fragment that the peer has not read due again.
    pub const fn rewind(&mut self) {
        self.sent = self.read;
    }

    /// Takes the peer's word that it has read all before `read`. Returns whether that can be so.
    pub const fn take_credit(&mut self, read: Sequence) -> bool {
        if self.is_read(read) {
            return true;
        }
        if read.since(self.read) > self.released.since(self.read) {
            return false;
        }
        self.read = read;
        if self.sent.is_before(read) {
            self.sent = read;
        }
        true
    }
}

/// What an inbox makes of an arriving fragment's number.
pub(crate) enum Arrival {
    Next,
    Duplicate,
    /// It is out of order, or beyond the sender's credit.
    Forbidden,
}

pub(crate) struct NotificationInbox<'a> {
    fragments: &'a mut [Fragment],
    credit: u16,
    /// The first fragment that the application has not read.
    read: Sequence,
    /// The next to arrive.
    expected: Sequence,
    is_credit_owed: bool,
    /// Whether the application takes none for now.
    pub is_paused: bool,
}

impl<'a> NotificationInbox<'a> {
    pub const fn new(fragments: &'a mut [Fragment]) -> Self {
        let (read, expected) = (Sequence(0), Sequence(0));
        Self { fragments, credit: 0, read, expected, is_credit_owed: false, is_paused: false }
    }

    pub const fn start(&mut self, first: Sequence, credit: u16) {
        (self.read, self.expected, self.credit, self.is_credit_owed) =
            (first, first, credit, false);
        self.is_paused = false;
    }

    pub const fn expected(&self) -> Sequence {
        self.expected
    }

    pub fn arrival(&self, number: Sequence) -> Arrival {
        if number.is_before(self.expected) {
            Arrival::Duplicate
        } else if number == self.expected && number.since(self.read) < self.credit.into() {
            Arrival::Next
        } else {
            Arrival::Forbidden
        }
    }

    /// Where the text of the [`Arrival::Next`] fragment goes.
    pub fn room(&mut self, length: u32) -> Option<&mut [u8]> {
        self.fragments[place(self.fragments, self.expected)].bytes.get_mut(..length as usize)
    }

    /// Files that fragment, whose text is in place. `None` if it was withdrawn.
    pub fn file(&mut self, length: Option<u16>, within: FragmentPlace) {
        let fragment = &mut self.fragments[place(self.fragments, self.expected)];
        (fragment.length, fragment.place) = (length, within);
        self.expected.advance();
        self.skip_withdrawn();
    }

    #[inline]
    pub fn has_unread(&self) -> bool {
        self.read != self.expected
    }

    /// The place of the oldest fragment that is unread.
    pub fn next_place(&self) -> FragmentPlace {
        self.fragments[place(self.fragments, self.read)].place
    }

    /// Marks the oldest fragment as read, and returns its number.
    pub fn take(&mut self) -> Sequence {
        debug_assert!(self.has_unread());
        let number = self.read.advance();
        self.is_credit_owed = true;
        self.skip_withdrawn();
        number
    }

    /// The text of a fragment that was taken, until the next one arrives.
    pub fn text(&self, number: Sequence) -> &[u8] {
        self.fragments[place(self.fragments, number)].text().unwrap_or_default()
    }

    #[inline]
    pub fn credit_owed(&self) -> Option<Sequence> {
        self.is_credit_owed.then_some(self.read)
    }

    pub const fn set_credit_owed(&mut self, is_owed: bool) {
        self.is_credit_owed = is_owed;
    }

    fn skip_withdrawn(&mut self) {
        while self.has_unread() && self.fragments[place(self.fragments, self.read)].length.is_none()
        {
            self.read.advance();
            self.is_credit_owed = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fragment_is_lost_unless_it_was_read_withdrawn_or_counted_in_the_goodbye() {
        let mut fragments = [Fragment::VOID; 4];
        let mut outbox = NotificationOutbox::new(&mut fragments);
        outbox.start(Sequence(u32::MAX), 4);
        let [_, second, third] = [(); 3].map(|()| {
            outbox
                .write(b"text", FragmentPlace::whole(4))
                .inspect(|&number| outbox.mark_sent(number))
                .unwrap()
        });
        assert!(outbox.take_credit(second));
        assert_eq!(outbox.loss(), Some(Failure::Indeterminate));
        outbox.take_last_receipt(third.next());
        assert_eq!(outbox.loss(), None);
        outbox.take_last_receipt(third);
        assert_eq!(outbox.loss(), Some(Failure::Disconnected));
        outbox.withdraw(third);
        assert_eq!(outbox.loss(), None);
    }
}

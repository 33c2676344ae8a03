//! An endpoint's notifications, which are called *letters* here: numbered, and limited by credit.
//!
//! A letter stays in its sender's outbox until the peer's application has read it. That is also when
//! its place in the peer's inbox is free, so one number is both acknowledgement and credit, and
//! whatever a failed lane may have lost can be sent again.

use crate::collections::Sequence;
use crate::error::Failure;
use crate::operation::NOTIFICATION_BYTES_MAX;

/// The storage of one letter.
pub(crate) struct Letter {
    /// `None` for a letter that was withdrawn. It is still sent, to keep the numbers dense.
    length: Option<u16>,
    bytes: [u8; NOTIFICATION_BYTES_MAX],
}

impl Letter {
    pub const VOID: Self = Self { length: None, bytes: [0; NOTIFICATION_BYTES_MAX] };

    /// Stores a text that is not too long.
    pub fn fill(&mut self, text: &[u8]) {
        self.bytes[..text.len()].copy_from_slice(text);
        self.length = Some(text.len() as u16);
    }

    pub fn text(&self) -> Option<&[u8]> {
        self.length.map(|length| &self.bytes[..length.into()])
    }
}

/// The place of a letter among a power of two of them.
const fn place(letters: &[Letter], number: Sequence) -> usize {
    number.0 as usize & (letters.len() - 1)
}

/// In order: `read`, then `sent` and `released`, then `written`.
pub(crate) struct Outbox<'a> {
    letters: &'a mut [Letter],
    credit: u16,
    /// The first letter that the peer has not read.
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

impl<'a> Outbox<'a> {
    pub const fn new(letters: &'a mut [Letter]) -> Self {
        let zero = Sequence(0);
        Self {
            letters,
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
        self.letters.len() as u16
    }

    pub const fn start(&mut self, first: Sequence, credit: u16) {
        (self.read, self.sent, self.released, self.written) = (first, first, first, first);
        (self.credit, self.is_receipt_asked) = (credit, false);
    }

    /// Stores a letter that is not too long, and returns its number, if there is credit.
    pub fn write(&mut self, text: &[u8]) -> Option<Sequence> {
        if self.written.since(self.read) >= self.credit.into() {
            return None;
        }
        self.letters[place(self.letters, self.written)].fill(text);
        Some(self.written.advance())
    }

    pub fn is_all_posted(&self) -> bool {
        self.released == self.written
    }

    pub fn withdraw(&mut self, number: Sequence) {
        if !self.is_read(number) {
            self.letters[place(self.letters, number)].length = None;
        }
    }

    pub const fn first_unread(&self) -> Sequence {
        self.read
    }

    pub const fn is_read(&self, number: Sequence) -> bool {
        number.is_before(self.read)
    }

    pub const fn letter(&self, number: Sequence) -> &Letter {
        &self.letters[place(self.letters, number)]
    }

    /// The next letter to post, if no request will: it is due again, or has been withdrawn.
    #[inline]
    pub fn due(&self) -> Option<Sequence> {
        let is_withdrawn = || self.sent != self.written && self.letter(self.sent).length.is_none();
        (self.sent != self.released || is_withdrawn()).then_some(self.sent)
    }

    /// Whether any that has been posted is not known to have been read.
    pub fn has_unread(&self) -> bool {
        self.read != self.released
    }

    /// Whether letters may be at the peer's rail and no further, where closing would drop them.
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

    /// What has become of the letters that were posted and not withdrawn, now that the endpoint ends,
    /// unless all are known to have arrived.
    pub fn loss(&self) -> Option<Failure> {
        let posted = (0..self.released.since(self.read)).map(|count| self.read.plus(count));
        let mut missing =
            posted.filter(|number| self.unfiled.is_none_or(|it| !number.is_before(it)));
        let failure = self.unfiled.map_or(Failure::Indeterminate, |_| Failure::Disconnected);
        missing.any(|number| self.letter(number).length.is_some()).then_some(failure)
    }

    /// Makes every letter that the peer has not read due again.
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

/// What an inbox makes of an arriving letter's number.
pub(crate) enum Arrival {
    Next,
    Duplicate,
    /// It is out of order, or beyond the sender's credit.
    Forbidden,
}

pub(crate) struct Inbox<'a> {
    letters: &'a mut [Letter],
    credit: u16,
    /// The first letter that the application has not read.
    read: Sequence,
    /// The next to arrive.
    expected: Sequence,
    is_credit_owed: bool,
}

impl<'a> Inbox<'a> {
    pub const fn new(letters: &'a mut [Letter]) -> Self {
        Self { letters, credit: 0, read: Sequence(0), expected: Sequence(0), is_credit_owed: false }
    }

    pub const fn start(&mut self, first: Sequence, credit: u16) {
        (self.read, self.expected, self.credit, self.is_credit_owed) =
            (first, first, credit, false);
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

    /// Where the text of the [`Arrival::Next`] letter goes.
    pub fn room(&mut self, length: u32) -> Option<&mut [u8]> {
        self.letters[place(self.letters, self.expected)].bytes.get_mut(..length as usize)
    }

    /// Files that letter, whose text is in place. `None` if it was withdrawn.
    pub fn file(&mut self, length: Option<u16>) {
        self.letters[place(self.letters, self.expected)].length = length;
        self.expected.advance();
        self.skip_withdrawn();
    }

    #[inline]
    pub fn has_unread(&self) -> bool {
        self.read != self.expected
    }

    /// Marks the oldest letter as read, and returns its number.
    pub fn take(&mut self) -> Sequence {
        debug_assert!(self.has_unread());
        let number = self.read.advance();
        self.is_credit_owed = true;
        self.skip_withdrawn();
        number
    }

    /// The text of a letter that was taken, until the next one arrives.
    pub fn text(&self, number: Sequence) -> &[u8] {
        self.letters[place(self.letters, number)].text().unwrap_or_default()
    }

    #[inline]
    pub fn credit_owed(&self) -> Option<Sequence> {
        self.is_credit_owed.then_some(self.read)
    }

    pub const fn set_credit_owed(&mut self, is_owed: bool) {
        self.is_credit_owed = is_owed;
    }

    fn skip_withdrawn(&mut self) {
        while self.has_unread() && self.letters[place(self.letters, self.read)].length.is_none() {
            self.read.advance();
            self.is_credit_owed = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_letter_is_lost_unless_it_was_read_withdrawn_or_counted_in_the_goodbye() {
        let mut letters = [Letter::VOID; 4];
        let mut outbox = Outbox::new(&mut letters);
        outbox.start(Sequence(u32::MAX), 4);
        let [_, second, third] = [(); 3]
            .map(|()| outbox.write(b"text").inspect(|&number| outbox.mark_sent(number)).unwrap());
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

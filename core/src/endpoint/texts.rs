//! The texts of notifications that an outbox has not taken yet: those of batches, and long ones.

use crate::collections::{Pool, Slot};
use crate::error::{Error, Resource};
use crate::operation::NOTIFICATION_BYTES_MAX;

/// As much of a text as one fragment carries.
pub(crate) struct TextPage {
    bytes: [u8; NOTIFICATION_BYTES_MAX],
    next: u32,
}

impl TextPage {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self { bytes: [0; NOTIFICATION_BYTES_MAX], next: 0 })
    }
}

/// What is left of a text. It holds at least one page.
#[derive(Debug)]
pub(crate) struct Text {
    page: u32,
    offset: u32,
    total_bytes: u32,
}

impl Text {
    pub const fn total_bytes(&self) -> u32 {
        self.total_bytes
    }

    /// Where its first page lies in the whole.
    pub const fn offset(&self) -> u32 {
        self.offset
    }
}

pub(crate) struct Texts<'a>(pub Pool<'a, TextPage>);

impl Texts<'_> {
    pub fn make_room(&mut self, text: &[u8]) -> Result<(), Error> {
        let pages = text.len().div_ceil(NOTIFICATION_BYTES_MAX).max(1) as u32;
        if pages > self.0.capacity_max() {
            return Err(Error::NotificationTooLong { length: text.len() });
        }
        let lack = Resource::Notifications.or_memory(self.0.room() / pages);
        self.0.make_room(pages, |_| true).then_some(()).ok_or(lack)
    }

    /// Copies a text for which there is room.
    pub fn store(&mut self, text: &[u8]) -> Text {
        let first = self.0.next_index();
        for part in text.chunks(NOTIFICATION_BYTES_MAX).chain(text.is_empty().then_some(text)) {
            let index = self.0.next_index();
            self.0.claim().expect("there is room").1.bytes[..part.len()].copy_from_slice(part);
            self.0[index].next = self.0.next_index();
        }
        Text { page: first, offset: 0, total_bytes: text.len() as u32 }
    }

    /// The bytes on its first page.
    pub fn first(&self, text: &Text) -> &[u8] {
        let left = (text.total_bytes - text.offset) as usize;
        &self.0[text.page].bytes[..left.min(NOTIFICATION_BYTES_MAX)]
    }

    /// Frees the first page of a text, and returns the rest, if there is any.
    pub fn skip(&mut self, text: Text) -> Option<Text> {
        self.0.release(text.page);
        let offset = text.offset + NOTIFICATION_BYTES_MAX as u32;
        (offset < text.total_bytes).then(|| Text { page: self.0[text.page].next, offset, ..text })
    }

    pub fn free(&mut self, mut text: Text) {
        while let Some(rest) = self.skip(text) {
            text = rest;
        }
    }
}

//! The events that the application has not taken.

use crate::collections::Table;
use crate::operation::Event;

/// A worker whose application takes no events must go on serving, so the oldest make way, and are
/// counted.
pub(crate) struct EventQueue<'a> {
    /// A ring.
    events: Table<'a, Event>,
    oldest: usize,
    len: usize,
    missed: u32,
}

impl<'a> EventQueue<'a> {
    pub const fn new(events: Table<'a, Event>) -> Self {
        Self { events, oldest: 0, len: 0, missed: 0 }
    }

    /// Returns whether it has room for so many.
    pub fn grow_to(&mut self, length: usize) -> bool {
        self.events.rotate_left(core::mem::take(&mut self.oldest));
        self.events.grow_to(length)
    }

    pub fn push(&mut self, event: Event) {
        if self.len == self.events.len() {
            self.take_oldest();
            self.missed = self.missed.saturating_add(1);
        }
        let place = (self.oldest + self.len) % self.events.len();
        (self.events[place], self.len) = (event, self.len + 1);
    }

    fn take_oldest(&mut self) -> Option<Event> {
        self.len = self.len.checked_sub(1)?;
        let event = self.events[self.oldest];
        self.oldest = (self.oldest + 1) % self.events.len();
        Some(event)
    }

    pub fn pop(&mut self) -> Option<Event> {
        match core::mem::take(&mut self.missed) {
            0 => self.take_oldest(),
            count => Some(Event::Missed { count }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{EndpointId, WorkerId, collections::Handle};

    #[test]
    fn an_overflow_drops_the_oldest_and_says_so() {
        let event =
            |peer| Event::Connected { endpoint: EndpointId(Handle(0)), worker: WorkerId(peer) };
        let mut storage = [event(0); 2];
        let mut events = EventQueue::new(Table::fixed(&mut storage));
        (1..=5).map(event).for_each(|event| events.push(event));
        assert!(core::iter::from_fn(|| events.pop()).eq([
            Event::Missed { count: 3 },
            event(4),
            event(5)
        ]));
    }
}

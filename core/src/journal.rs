//! The events that the application has not taken.

use crate::collections::{Ring, Sequence};
use crate::operation::Event;

/// A worker whose application takes no events must go on serving, so the oldest make way, and are
/// counted.
pub(crate) struct Journal<'a> {
    events: Ring<'a, Event>,
    missed: u32,
}

impl<'a> Journal<'a> {
    pub fn new(events: &'a mut [Event]) -> Self {
        let length = 1 << events.len().ilog2();
        Self { events: Ring::new(&mut events[..length], Sequence(0)), missed: 0 }
    }

    pub fn push(&mut self, event: Event) {
        if self.events.is_full() {
            self.events.pop();
            self.missed = self.missed.saturating_add(1);
        }
        self.events.push(event);
    }

    pub fn pop(&mut self) -> Option<Event> {
        match core::mem::take(&mut self.missed) {
            0 => self.events.pop(),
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
        let mut storage = [event(0); 3];
        let mut journal = Journal::new(&mut storage);
        (1..=5).map(event).for_each(|event| journal.push(event));
        assert!(core::iter::from_fn(|| journal.pop()).eq([
            Event::Missed { count: 3 },
            event(4),
            event(5)
        ]));
    }
}

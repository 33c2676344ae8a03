//! The log of one open lane, against which its events are checked.

use std::collections::VecDeque;

use tidewire_core::driver::{Cause, Message, Received};

/// A message that has been dealt with.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub message: Message,
    /// The payload, if it was received into bytes.
    pub payload: Vec<u8>,
    pub received: Received,
}

#[derive(Debug, Default)]
pub(crate) struct LaneLog {
    posted: u64,
    finished: u64,
    /// For each unfinished atomic, the value of `finished` once it has finished.
    atomics: VecDeque<u64>,
    values: Vec<u64>,
    failure: Option<Cause>,
    sent: usize,
    partial: Option<Delivery>,
    deliveries: Vec<Delivery>,
}

impl LaneLog {
    pub fn finished(&self) -> u64 {
        self.finished
    }

    pub fn unfinished(&self) -> u64 {
        self.posted - self.finished
    }

    /// The results of the finished atomics.
    pub fn values(&self) -> &[u64] {
        &self.values
    }

    pub fn failure(&self) -> Option<Cause> {
        self.failure
    }

    /// How many messages were posted.
    pub fn sent(&self) -> usize {
        self.sent
    }

    pub fn deliveries(&self) -> &[Delivery] {
        &self.deliveries
    }

    pub fn note_post(&mut self, atomic: bool, message: bool) {
        self.posted += 1;
        self.sent += usize::from(message);
        if atomic {
            self.atomics.push_back(self.posted);
        }
    }

    pub fn note_finished(&mut self, count: u16, value: u64) {
        assert!(count > 0, "an event counted no work");
        self.count(count);
        if let Some(&atomic) = self.atomics.front().filter(|&&atomic| atomic <= self.finished) {
            assert_eq!(atomic, self.finished, "an atomic was not the last of its count");
            self.values.push(value);
            self.atomics.pop_front();
        }
    }

    pub fn note_failed(&mut self, finished: u16, cause: Cause) {
        self.count(finished);
        let lost = self.atomics.front().is_some_and(|&atomic| atomic <= self.finished);
        assert!(!lost, "a failure counted an atomic as finished, and its value is lost");
        assert!(!cause.blames_work() || self.unfinished() > 0, "{cause:?} has no work to blame");
        self.failure = Some(cause);
    }

    /// Receives `message` with `receive`, which gets the same buffer until the message is gone.
    pub fn deliver(&mut self, message: Message, receive: impl FnOnce(&mut [u8]) -> Received) {
        let mut delivery = self.partial.take().unwrap_or_else(|| Delivery {
            message: message.clone(),
            payload: vec![0; message.payload_bytes as usize],
            received: Received::Partial,
        });
        assert_eq!(delivery.message, message, "another message came before the rest of the first");
        delivery.received = receive(&mut delivery.payload);
        match delivery.received {
            Received::Partial => self.partial = Some(delivery),
            Received::Whole | Received::Fault => self.deliveries.push(delivery),
        }
    }

    fn count(&mut self, count: u16) {
        let unfinished = self.unfinished();
        assert!(u64::from(count) <= unfinished, "an event counted {count} of {unfinished} units");
        self.finished += u64::from(count);
    }
}

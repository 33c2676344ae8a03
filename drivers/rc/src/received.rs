//! The message that a rail has announced and the core has not yet taken.

use tidewire_core::driver::{Destination, Event, LaneId, Message, Received, frame};
use tidewire_core::memory::Memory;

/// A private copy of one frame. The device cannot change it between the core's check of the header
/// and its use of the payload, and the receive buffer can be posted again at once.
#[derive(Debug)]
pub struct ReceivedFrame {
    lane: Option<LaneId>,
    length: usize,
    bytes: [u8; frame::BYTES],
}

impl ReceivedFrame {
    /// The value that holds no message.
    pub const EMPTY: Self = Self { lane: None, length: 0, bytes: [0; frame::BYTES] };

    /// Implements [`Driver::message`](tidewire_core::driver::Driver::message).
    pub fn message(&self, lane: LaneId) -> Message {
        self.frame(lane).map(frame::message).unwrap_or_default()
    }

    /// Implements [`Driver::receive`](tidewire_core::driver::Driver::receive).
    pub fn receive<M: Memory>(&mut self, lane: LaneId, to: Destination<'_, M>) -> Received {
        let Some(bytes) = self.frame(lane) else { return Received::Fault };
        let outcome = to.store(frame::split(bytes).1);
        self.lane = None;
        outcome
    }

    /// Drops the message if it came on `lane`.
    pub fn forget(&mut self, lane: LaneId) {
        self.lane.take_if(|holder| *holder == lane);
    }

    /// Checks the length that a CQE gives for a message. An impossible one makes an empty message.
    #[inline(always)]
    pub fn checked_length(length: u32) -> usize {
        if length <= frame::BYTES as u32 { length as usize } else { 0 }
    }

    /// Copies a message of a [checked](Self::checked_length) length, and returns the event that
    /// announces it. `load` gives the word at an offset in the receive buffer, which is aligned and
    /// below [`frame::BYTES`].
    #[inline(always)]
    pub fn fill(&mut self, lane: LaneId, length: usize, load: impl Fn(usize) -> u64) -> Event {
        const WORD_BYTES: usize = size_of::<u64>();
        (self.lane, self.length) = (Some(lane), length);
        let (words, _) = self.bytes.as_chunks_mut::<WORD_BYTES>();
        for (index, word) in words.iter_mut().take(length.div_ceil(WORD_BYTES)).enumerate() {
            *word = load(index * WORD_BYTES).to_ne_bytes();
        }
        Event::Message { lane }
    }

    fn frame(&self, lane: LaneId) -> Option<&[u8]> {
        self.bytes.get(..self.length).filter(|_| self.lane == Some(lane))
    }
}

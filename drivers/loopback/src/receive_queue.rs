//! The messages that have arrived on a lane, and have yet to be received.

use heapless::Deque;
use tidewire_core::driver::{Destination, Message, Received, frame};
use tidewire_core::memory::Memory;

use crate::chance::FaultInjector;
use crate::unit::Frame;
use crate::{Mishap, Profile};

pub(crate) struct ReceiveQueue {
    frames: Deque<Frame, { Profile::RECEIVE_DEPTH_MAX }>,
    depth: u16,
    /// How much of the oldest payload has been received.
    received_bytes: usize,
}

impl ReceiveQueue {
    pub const fn new(depth: u16) -> Self {
        Self { frames: Deque::new(), depth, received_bytes: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.frames.len() < self.depth.into()
    }

    /// Adds a frame for which there [is room](Self::has_room).
    pub fn push(&mut self, frame: Frame) {
        let pushed = self.frames.push_back(frame);
        debug_assert!(pushed.is_ok());
    }

    pub fn message(&self) -> Message {
        self.frames.front().map(|frame| frame::message(frame)).unwrap_or_default()
    }

    pub fn receive<M: Memory>(
        &mut self,
        into: Destination<'_, M>,
        injector: &mut FaultInjector,
    ) -> Received {
        let Some(frame) = self.frames.front() else { return Received::Fault };
        let (payload, start) = (frame::split(frame).1, self.received_bytes);
        let end = start
            + injector.shorten(Mishap::PartialMessage, (payload.len() - start) as u32) as usize;
        let part = match into {
            Destination::Bytes(bytes) if bytes.len() == payload.len() => {
                Some(Destination::Bytes(&mut bytes[start..end]))
            }
            Destination::Bytes(_) => None,
            Destination::Region { memory, offset } => {
                Some(Destination::Region { memory, offset: offset.saturating_add(start as u64) })
            }
            Destination::Discard => Some(Destination::Discard),
        };
        let received = part.map_or(Received::Fault, |part| part.store(&payload[start..end]));
        if received == Received::Whole && end < payload.len() {
            self.received_bytes = end;
            return Received::Partial;
        }
        self.received_bytes = 0;
        self.frames.pop_front();
        received
    }
}

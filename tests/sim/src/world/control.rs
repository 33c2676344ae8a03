//! Control channels: reliable, in order, and as slow as the scheduler likes.

use std::collections::VecDeque;

use crate::history::SideId;

/// What a side can receive on its control channel.
#[derive(Debug)]
pub enum ControlInput {
    /// A message from its peer.
    Message(Vec<u8>),
    /// The channel is gone.
    Lost,
}

#[derive(Default)]
struct ControlQueue {
    input: VecDeque<ControlInput>,
    is_shut: bool,
}

/// What is on its way to each side.
#[derive(Default)]
pub struct Channels {
    queues: Vec<ControlQueue>,
}

impl Channels {
    pub(super) fn open(&mut self) {
        self.queues.extend([ControlQueue::default(), ControlQueue::default()]);
    }

    /// Sends to `side`. Nothing follows [`ControlInput::Lost`].
    pub fn send(&mut self, side: SideId, input: ControlInput) {
        let queue = &mut self.queues[side.0];
        if !queue.is_shut {
            queue.is_shut = matches!(input, ControlInput::Lost);
            queue.input.push_back(input);
        }
    }

    /// Takes the oldest input for `side`.
    pub fn take(&mut self, side: SideId) -> Option<ControlInput> {
        self.queues[side.0].input.pop_front()
    }

    /// The input for `side`, oldest first, for a test to tamper with.
    pub fn intercept(&mut self, side: SideId) -> &mut VecDeque<ControlInput> {
        &mut self.queues[side.0].input
    }

    /// Loses all that is on its way, in both directions.
    pub(super) fn cut(&mut self, side: SideId) {
        for side in [side, side.peer()] {
            self.queues[side.0] = ControlQueue::default();
            self.send(side, ControlInput::Lost);
        }
    }

    /// The sides that have input waiting.
    pub fn waiting(&self) -> Vec<SideId> {
        let sides = 0..self.queues.len();
        sides.filter(|&side| !self.queues[side].input.is_empty()).map(SideId).collect()
    }
}

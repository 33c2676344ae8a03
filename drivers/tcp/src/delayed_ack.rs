//! Delaying an acknowledgement so that it shares a packet with the answer. A wrong guess costs
//! time, and nothing else.

use tidewire_core::driver::LaneId;

/// Detects ping-pong traffic: a payload arrives, a message without payload acknowledges it, and the
/// application answers before it polls again. The acknowledgement can then wait for the answer,
/// which halves the packets.
#[derive(Default)]
pub(crate) struct DelayedAck {
    /// The lane of the last message, if that had a payload, and how often it has been rung since.
    last_message: Option<(LaneId, u8)>,
    /// The lane on which the last acknowledgement was followed by an answer.
    ping_pong_lane: Option<LaneId>,
}

impl DelayedAck {
    pub fn note_message(&mut self, lane: LaneId, has_payload: bool) {
        self.last_message = has_payload.then_some((lane, 0));
    }

    /// Notes a doorbell, and returns whether another is likely to follow at once.
    pub fn note_ring(&mut self, lane: LaneId) -> bool {
        let Some((_, rings)) =
            self.last_message.as_mut().filter(|(last_message, _)| *last_message == lane)
        else {
            return false;
        };
        *rings = rings.saturating_add(1);
        *rings == 1 && self.ping_pong_lane == Some(lane)
    }

    /// Notes a poll. Returns the lane that has sent an acknowledgement but no answer.
    pub fn note_poll(&mut self) -> Option<LaneId> {
        let (lane, rings) = self.last_message.take_if(|(_, rings)| *rings > 0)?;
        self.ping_pong_lane = (rings > 1).then_some(lane);
        (rings == 1).then_some(lane)
    }

    /// Notes a new round of reading. A message that has not been acknowledged by now is not part of
    /// a ping-pong.
    pub const fn note_round(&mut self) {
        self.last_message = None;
    }
}

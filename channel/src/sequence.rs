//! The numbers of a channel's messages, by which a receiver takes each once although it may come on several
//! connections.

use crate::Malformed;
use crate::frame::{Frame, Message};
use core::cmp::Ordering;

/// How many messages have gone each way.
#[derive(Debug, Default)]
pub struct Sequence {
    sent: u64,
    acknowledged: u64,
    received: u64,
}

impl Sequence {
    /// The counts of a new channel.
    pub const fn new() -> Self {
        Self { sent: 0, acknowledged: 0, received: 0 }
    }

    /// Gives the next outgoing message its number.
    pub const fn number<'a>(&mut self, message: Message<'a>) -> Frame<'a> {
        self.sent += 1;
        Frame::Message(self.sent - 1, message)
    }

    /// How many of the newest outgoing messages have no receipt yet.
    pub const fn unacknowledged(&self) -> u64 {
        self.sent - self.acknowledged
    }

    /// How many messages have come, which is what a receipt says.
    pub const fn received(&self) -> u64 {
        self.received
    }

    /// Takes a frame that has come after the handshake, and returns its message if that is new.
    pub fn take<'a>(&mut self, frame: Frame<'a>) -> Result<Option<Message<'a>>, Malformed> {
        match frame {
            Frame::Receipt(count) if count <= self.sent => {
                self.acknowledged = self.acknowledged.max(count);
                Ok(None)
            }
            // No connection skips a message that has no receipt, so there is never a gap.
            Frame::Message(number, message) => match number.cmp(&self.received) {
                Ordering::Less => Ok(None),
                Ordering::Equal => {
                    self.received += 1;
                    Ok(Some(message))
                }
                Ordering::Greater => Err(Malformed),
            },
            _ => Err(Malformed),
        }
    }
}

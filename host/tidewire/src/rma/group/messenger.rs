//! Messages of any length between ranks, carried in notifications.

use super::error::{GroupError, Result};
use super::node::blame;
use super::packing::{Packer, Unpacker};
use super::waiting::{AfterPause, Deadline};
use crate::{EndpointId, Engine, OwnedNotification, Peer};
use std::collections::HashMap;
use std::time::Duration;

/// Messages are cut into notifications of this size, so that receiving one allocates nothing.
const PIECE_BYTES: usize = 1024;

/// A notification begins with these flags, which say where in its message it stands.
const FIRST: u8 = 1;
const LAST: u8 = 2;

/// Names one collective call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub group: u64,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum GatherMessage {
    /// A rank's part, for the first rank.
    Part {
        rank: usize,
        size: usize,
        bytes: Vec<u8>,
    },
    /// The sender's deadline has passed, and it asks which ranks are missing.
    DeadlinePassed,
    /// The part of every rank. This and the variants after it are the first rank's answers.
    Parts(Vec<Vec<u8>>),
    Absent(Vec<usize>),
    Lost(usize),
    Refusal(String),
}

impl GatherMessage {
    pub fn encode(&self, call: Call) -> Vec<u8> {
        let head = |kind| Packer::default().number(call.group).number(call.number).number(kind);
        let packed = match self {
            Self::Part { rank, size, bytes } => head(1).count(*rank).count(*size).bytes(bytes),
            Self::DeadlinePassed => head(2),
            Self::Parts(parts) => parts.iter().fold(head(3), Packer::bytes),
            Self::Absent(ranks) => ranks.iter().copied().fold(head(4), Packer::count),
            Self::Lost(rank) => head(5).count(*rank),
            Self::Refusal(reason) => head(6).bytes(reason),
        };
        packed.0
    }

    fn decode(bytes: &[u8]) -> Option<(Call, Self)> {
        let mut it = Unpacker::new(bytes);
        let call = Call { group: it.number()?, number: it.number()? };
        let message = match it.number()? {
            1 => Self::Part { rank: it.count()?, size: it.count()?, bytes: it.bytes()?.into() },
            2 => Self::DeadlinePassed,
            3 => Self::Parts(it.all(|it| it.bytes().map(Vec::from))?),
            4 => Self::Absent(it.all(Unpacker::count)?),
            5 => Self::Lost(it.count()?),
            6 => Self::Refusal(it.text()?),
            _ => return None,
        };
        Some((call, message))
    }
}

#[derive(Default)]
pub(super) struct Messenger {
    /// How many calls each group has begun.
    calls: HashMap<u64, u64>,
    unfinished: HashMap<EndpointId, Vec<u8>>,
    /// The whole messages that have come, perhaps for a later call or for another group.
    messages: Vec<(Call, Peer, GatherMessage)>,
}

impl Messenger {
    /// Begins a group's next call, and forgets what came too late for its earlier ones.
    pub fn begin(&mut self, group: u64) -> Call {
        let number = *self.calls.entry(group).and_modify(|calls| *calls += 1).or_default();
        self.messages.retain(|(call, ..)| call.group != group || call.number >= number);
        Call { group, number }
    }

    /// Takes the messages that have come for a call.
    pub fn take(&mut self, engine: &Engine, call: Call) -> Vec<(Peer, GatherMessage)> {
        self.collect(engine);
        let messages = self.messages.extract_if(.., |(of, ..)| *of == call);
        messages.map(|(_, from, message)| (from, message)).collect()
    }

    /// Sleeps until something comes, for at most one turn.
    pub fn wait(&mut self, engine: &Engine, left: Duration, deadline: &mut Deadline) -> Result<()> {
        // The notification is stored within the turn, so that an interruption does not lose it.
        let messenger = std::sync::Mutex::new(self);
        let append =
            |notification| messenger.lock().expect("it is locked once").append(&notification);
        let appended = deadline.turn(left, |turn| engine.wait_notification(turn).map(append))?;
        Ok(appended.unwrap_or(Ok(()))?)
    }

    /// Hands an encoded message to the engine. It waits only while the receiver has no room.
    pub fn send(
        &mut self,
        engine: &Engine,
        (rank, peer): (usize, &Peer),
        message: &[u8],
        deadline: &mut Deadline,
    ) -> Result<()> {
        let pieces = message.chunks(PIECE_BYTES - 1);
        let last = pieces.len() - 1;
        for (index, piece) in pieces.enumerate() {
            let flags = (u8::from(index == 0) * FIRST) | (u8::from(index == last) * LAST);
            let notification = [&[flags], piece].concat();
            loop {
                match peer.notify(&notification) {
                    Ok(request) => break request.detach(),
                    // The receiver may be waiting for room here.
                    Err(error) if error.is_full() => self.collect(engine),
                    Err(error) => return Err(blame(rank, error)),
                }
                if deadline.pause()? == AfterPause::GiveUp {
                    return Err(GroupError::Unanswered { rank });
                }
            }
        }
        Ok(())
    }

    fn collect(&mut self, engine: &Engine) {
        while let Some(notification) = engine.notification() {
            self.append(&notification);
        }
    }

    fn append(&mut self, notification: &OwnedNotification) {
        let (from, Some((flags, piece))) =
            (notification.peer(), notification.bytes().split_first())
        else {
            return;
        };
        let begun = self.unfinished.remove(&from.id()).filter(|_| flags & FIRST == 0);
        let mut bytes = begun.unwrap_or_default();
        bytes.extend(piece);
        if flags & LAST == 0 {
            self.unfinished.insert(from.id(), bytes);
        } else if let Some((call, message)) = GatherMessage::decode(&bytes) {
            self.messages.push((call, from.clone(), message));
        } else {
            tracing::warn!("a peer that is no rank of the group has sent a notification");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_keep_their_layout_and_damaged_ones_cause_no_panic() {
        let (call, mut random) = (Call { group: 7, number: 9 }, fastrand::Rng::with_seed(1));
        assert_eq!([FIRST, LAST], [1, 2]);
        for (message, body) in [
            (
                GatherMessage::Part { rank: 1, size: 2, bytes: b"part".into() },
                &b"\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0part"[..],
            ),
            (GatherMessage::DeadlinePassed, b"\x02\0\0\0\0\0\0\0"),
            (
                GatherMessage::Parts(vec![b"one".into(), Vec::new()]),
                b"\x03\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0one\0\0\0\0\0\0\0\0",
            ),
            (
                GatherMessage::Absent(vec![3, 5]),
                b"\x04\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0",
            ),
            (GatherMessage::Lost(4), b"\x05\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0"),
            (GatherMessage::Refusal("no".into()), b"\x06\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0no"),
        ] {
            let bytes = [b"\x07\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0", body].concat();
            assert_eq!(message.encode(call), bytes);
            assert_eq!(GatherMessage::decode(&bytes), Some((call, message.clone())));
            assert_eq!(GatherMessage::decode(&bytes[..bytes.len() - 1]), None);
            for _ in 0..200 {
                let mut damaged = bytes.clone();
                damaged[random.usize(..bytes.len())] ^= random.u8(1..);
                assert_ne!(GatherMessage::decode(&damaged), Some((call, message.clone())));
            }
        }
    }
}

//! Letters of any length between ranks, carried in notifications.

use super::error::{GroupError, Result};
use super::node::blame;
use super::packing::{Packer, Unpacker};
use super::waiting::{Next, Patience};
use crate::{EndpointId, Engine, NOTIFICATION_BYTES_MAX, OwnedNotification, Peer};
use std::collections::HashMap;
use std::time::Duration;

/// A notification begins with these flags, which say where in its letter it stands.
const FIRST: u8 = 1;
const LAST: u8 = 2;

/// Names one collective call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub group: u64,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Letter {
    /// A rank's part, for the first rank.
    Part {
        rank: usize,
        size: usize,
        bytes: Vec<u8>,
    },
    /// The sender's time is up, and it asks who is missing.
    Impatience,
    /// The first rank's answers.
    Parts(Vec<Vec<u8>>),
    Absent(Vec<usize>),
    Lost(usize),
    Refusal(String),
}

impl Letter {
    pub fn encode(&self, call: Call) -> Vec<u8> {
        let head = |kind| Packer::default().number(call.group).number(call.number).number(kind);
        let packed = match self {
            Self::Part { rank, size, bytes } => head(1).count(*rank).count(*size).bytes(bytes),
            Self::Impatience => head(2),
            Self::Parts(parts) => parts.iter().fold(head(3), Packer::bytes),
            Self::Absent(ranks) => ranks.iter().copied().fold(head(4), Packer::count),
            Self::Lost(rank) => head(5).count(*rank),
            Self::Refusal(reason) => head(6).bytes(reason),
        };
        packed.0
    }

    fn decode(bytes: &[u8]) -> Option<(Call, Self)> {
        let mut it = Unpacker(bytes);
        let call = Call { group: it.number()?, number: it.number()? };
        let letter = match it.number()? {
            1 => Self::Part { rank: it.count()?, size: it.count()?, bytes: it.bytes()?.into() },
            2 => Self::Impatience,
            3 => Self::Parts(it.all(|it| it.bytes().map(Vec::from))?),
            4 => Self::Absent(it.all(Unpacker::count)?),
            5 => Self::Lost(it.count()?),
            6 => Self::Refusal(it.text()?),
            _ => return None,
        };
        Some((call, letter))
    }
}

#[derive(Default)]
pub(super) struct Post {
    /// How many calls each group has begun.
    calls: HashMap<u64, u64>,
    unfinished: HashMap<EndpointId, Vec<u8>>,
    /// Those that have come, perhaps for a later call or another group.
    letters: Vec<(Call, Peer, Letter)>,
}

impl Post {
    /// Begins a group's next call, and forgets what came too late for its earlier ones.
    pub fn begin(&mut self, group: u64) -> Call {
        let number = *self.calls.entry(group).and_modify(|calls| *calls += 1).or_default();
        self.letters.retain(|(call, ..)| call.group != group || call.number >= number);
        Call { group, number }
    }

    /// Takes the letters that have come for a call.
    pub fn take(&mut self, engine: &Engine, call: Call) -> Vec<(Peer, Letter)> {
        self.collect(engine);
        let letters = self.letters.extract_if(.., |(of, ..)| *of == call);
        letters.map(|(_, from, letter)| (from, letter)).collect()
    }

    /// Sleeps until something comes, for at most one turn.
    pub fn wait(&mut self, engine: &Engine, left: Duration, patience: &mut Patience) -> Result<()> {
        // It is filed within the turn, so that an interruption does not lose it.
        let post = std::sync::Mutex::new(self);
        let file = |notice| post.lock().expect("it is locked once").file(&notice);
        let filed = patience.turn(left, |turn| engine.wait_notification(turn).map(file))?;
        Ok(filed.unwrap_or(Ok(()))?)
    }

    /// Hands an encoded letter to the engine. It waits only while the receiver has no room.
    pub fn send(
        &mut self,
        engine: &Engine,
        (rank, peer): (usize, &Peer),
        letter: &[u8],
        patience: &mut Patience,
    ) -> Result<()> {
        let pieces = letter.chunks(NOTIFICATION_BYTES_MAX - 1);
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
                if patience.pause()? == Next::GiveUp {
                    return Err(GroupError::Unanswered { rank });
                }
            }
        }
        Ok(())
    }

    fn collect(&mut self, engine: &Engine) {
        while let Some(notice) = engine.notification() {
            self.file(&notice);
        }
    }

    fn file(&mut self, notice: &OwnedNotification) {
        let (from, Some((flags, piece))) = (notice.peer(), notice.bytes().split_first()) else {
            return;
        };
        let begun = self.unfinished.remove(&from.id()).filter(|_| flags & FIRST == 0);
        let mut bytes = begun.unwrap_or_default();
        bytes.extend(piece);
        if flags & LAST == 0 {
            self.unfinished.insert(from.id(), bytes);
        } else if let Some((call, letter)) = Letter::decode(&bytes) {
            self.letters.push((call, from.clone(), letter));
        } else {
            tracing::warn!("a peer that is no rank of the group has sent a notification");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_keep_their_layout_and_damaged_ones_cause_no_panic() {
        let (call, mut random) = (Call { group: 7, number: 9 }, fastrand::Rng::with_seed(1));
        assert_eq!([FIRST, LAST], [1, 2]);
        for (letter, body) in [
            (
                Letter::Part { rank: 1, size: 2, bytes: b"part".into() },
                &b"\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0part"[..],
            ),
            (Letter::Impatience, b"\x02\0\0\0\0\0\0\0"),
            (
                Letter::Parts(vec![b"one".into(), Vec::new()]),
                b"\x03\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0one\0\0\0\0\0\0\0\0",
            ),
            (Letter::Absent(vec![3, 5]), b"\x04\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0"),
            (Letter::Lost(4), b"\x05\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0"),
            (Letter::Refusal("no".into()), b"\x06\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0no"),
        ] {
            let bytes = [b"\x07\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0", body].concat();
            assert_eq!(letter.encode(call), bytes);
            assert_eq!(Letter::decode(&bytes), Some((call, letter.clone())));
            assert_eq!(Letter::decode(&bytes[..bytes.len() - 1]), None);
            for _ in 0..200 {
                let mut damaged = bytes.clone();
                damaged[random.usize(..bytes.len())] ^= random.u8(1..);
                assert_ne!(Letter::decode(&damaged), Some((call, letter.clone())));
            }
        }
    }
}

//! Makes one stream of messages out of several paths: each is numbered, sent on all, and kept until
//! the peer has it, so that a path that joins later can begin with what may be missing.

use super::path::malformed;
use std::io;
use tidewire_channel::frame::{Frame, LENGTH_BYTES, Message};
use tidewire_channel::sequence::Sequence;

/// A peer that leaves this much without a receipt has stopped reading.
const KEPT_BYTES_MAX: usize = 256 << 10;

/// Room for the pings that go out while work is slow, so that those allocate nothing.
const ROOM_BYTES: usize = 512;

pub(super) struct SendLog {
    /// The frames of the messages that have no receipt, in a row.
    kept: Vec<u8>,
    sequence: Sequence,
}

impl Default for SendLog {
    fn default() -> Self {
        Self { kept: Vec::with_capacity(ROOM_BYTES), sequence: Sequence::new() }
    }
}

impl SendLog {
    /// Numbers and keeps a message, and returns its frame.
    pub fn push(&mut self, message: Message) -> io::Result<&[u8]> {
        let start = self.kept.len();
        if start > KEPT_BYTES_MAX {
            return Err(io::Error::other(tidewire_channel::Error::Stalled));
        }
        self.sequence.number(message).encode(&mut |bytes| self.kept.extend(bytes));
        Ok(&self.kept[start..])
    }

    pub fn kept(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.kept[..];
        std::iter::from_fn(move || {
            let length = u16::from_le_bytes(*rest.first_chunk()?);
            rest.split_off(..LENGTH_BYTES + usize::from(length))
        })
    }

    pub const fn received(&self) -> u64 {
        self.sequence.received()
    }

    /// Takes a frame from any path, and returns its message if that is news.
    pub fn take<'a>(&mut self, frame: Frame<'a>) -> io::Result<Option<Message<'a>>> {
        let kept_frames = self.sequence.unacknowledged();
        let message = self.sequence.take(frame).map_err(|_| malformed())?;
        let arrived = kept_frames - self.sequence.unacknowledged();
        let arrived_bytes: usize = self.kept().take(arrived as usize).map(<[u8]>::len).sum();
        self.kept.drain(..arrived_bytes);
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    #[test]
    fn messages_arrive_once_and_in_order_however_paths_lag_and_are_replaced() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut sender, mut receiver) = (SendLog::default(), SendLog::default());
            let mut paths: [VecDeque<Vec<u8>>; 3] = Default::default();
            let (mut sent, mut arrived) = (0_u8, Vec::<u8>::new());
            while arrived.len() < 100 {
                let path = rng.usize(..paths.len());
                match rng.u8(..10) {
                    0..3 if sent < 100 => {
                        let frame = sender.push(Message::Core(&[sent])).unwrap();
                        paths.iter_mut().for_each(|path| path.push_back(frame.into()));
                        sent += 1;
                    }
                    3 => paths[path] = sender.kept().map(Vec::from).collect(),
                    4 => _ = sender.take(Frame::Receipt(rng.u64(..=receiver.received()))).unwrap(),
                    _ => {
                        let Some(bytes) = paths[path].pop_front() else { continue };
                        let frame = Frame::decode(&bytes[LENGTH_BYTES..]).unwrap();
                        if let Some(Message::Core(bytes)) = receiver.take(frame).unwrap() {
                            arrived.extend(bytes);
                        }
                    }
                }
            }
            assert_eq!(arrived, Vec::from_iter(0..100_u8), "seed {seed}");
            sender.take(Frame::Receipt(100)).unwrap();
            assert_eq!((sender.kept.len(), sender.sequence.unacknowledged()), (0, 0));
        }
    }

    #[test]
    fn a_gap_a_receipt_for_too_much_and_a_full_log_are_errors() {
        let mut log = SendLog::default();
        assert!(log.take(Frame::Message(1, Message::Unknown)).is_err());
        assert!(log.take(Frame::Receipt(1)).is_err());
        let taken = (0..1000).take_while(|_| log.push(Message::Core(&[0; 1012])).is_ok()).count();
        assert_eq!(taken, 257);
    }
}

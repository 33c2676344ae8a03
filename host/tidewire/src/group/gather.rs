//! One all-gather. The first rank takes every part, and tells the others how it has gone, so all of
//! them learn who is missing.

use super::Group;
use super::error::{GroupError, Result};
use super::post::{Call, Letter, Post};
use super::waiting::Patience;
use crate::Peer;
use std::time::Duration;

/// How long the first rank tries to get its answer to those who wait for it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Gather<'a> {
    pub group: &'a Group,
    pub post: &'a mut Post,
    pub call: Call,
    pub patience: Patience,
    /// Where an absent rank has not arrived.
    pub place: &'a str,
}

/// A rank's part, and the peer that it came from unless it is the first rank's own.
type Seat = Option<(Option<Peer>, Vec<u8>)>;

impl Gather<'_> {
    pub fn run(mut self, part: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (rank, size) = (self.group.rank, self.group.size());
        let answer = if rank == 0 { self.lead(part) } else { self.follow(part) };
        match answer {
            Ok(Letter::Parts(parts)) if parts.len() == size && parts[rank] == part => Ok(parts),
            Ok(Letter::Absent(ranks)) => Err(self.absent(ranks)),
            Ok(Letter::Lost(rank)) => Err(GroupError::lost(rank)),
            Ok(Letter::Refusal(reason)) => Err(GroupError::Invalid(reason)),
            Ok(_) => Err(GroupError::garbled(self.group.name(0))),
            Err(GroupError::Unanswered { rank }) => Err(self.absent(vec![rank])),
            Err(error) => Err(error),
        }
    }

    fn absent(&self, ranks: Vec<usize>) -> GroupError {
        GroupError::Absent { ranks, place: self.place.into() }
    }

    fn follow(&mut self, part: &[u8]) -> Result<Letter> {
        let (Group { node, rank, .. }, first) = (self.group, self.group.name(0));
        let to = (first, node.reach(first, &mut self.patience)?);
        let part = Letter::Part { rank: *rank, size: self.group.size(), bytes: part.into() };
        let mut sending = node.patience(self.patience.left_with_grace());
        self.post.send(&node.engine, to, &part.encode(self.call), &mut sending)?;
        let mut impatience = Some(Letter::Impatience);
        loop {
            // Asked first, since it may answer and end at once.
            let (is_lost, left) = (node.is_lost(first), self.patience.left_with_grace());
            match self.post.take(&node.engine, self.call).pop() {
                Some((_, answer)) => return Ok(answer),
                None if is_lost => return Err(GroupError::lost(first)),
                None if left.is_zero() => return Err(GroupError::Unanswered { rank: first }),
                None => {}
            }
            if let Some(letter) = impatience.take_if(|_| self.patience.left().is_zero()) {
                self.try_send(to, &letter);
            }
            self.post.wait(&node.engine, left, &mut self.patience)?;
        }
    }

    fn lead(&mut self, part: &[u8]) -> Result<Letter> {
        let (group, node) = (self.group, &self.group.node);
        let mut seats: Vec<Seat> = vec![None; group.size()];
        seats[0] = Some((None, part.into()));
        let missing = |seats: &[Seat]| -> Vec<_> {
            (0..seats.len())
                .filter(|&rank| seats[rank].is_none())
                .map(|it| group.name(it))
                .collect()
        };
        let answer = loop {
            let is_anyone_impatient = self.admit(&mut seats)?;
            let (missing, left) = (missing(&seats), self.patience.left());
            if missing.is_empty() {
                let parts = seats.iter_mut().flatten().map(|(_, part)| std::mem::take(part));
                break Letter::Parts(parts.collect());
            } else if let Some(&rank) = missing.iter().find(|&&rank| node.is_lost(rank)) {
                break Letter::Lost(rank);
            } else if is_anyone_impatient || left.is_zero() {
                break Letter::Absent(missing);
            }
            self.post.wait(&node.engine, left, &mut self.patience)?;
        };
        self.announce(&seats, &answer).map(|()| answer)
    }

    /// Seats those who have come, and returns whether one of them will wait no longer.
    fn admit(&mut self, seats: &mut [Seat]) -> Result<bool> {
        let mut is_anyone_impatient = false;
        for (from, letter) in self.post.take(&self.group.node.engine, self.call) {
            let Letter::Part { rank, size, bytes } = letter else {
                let mut seated = seats.iter().flatten().filter_map(|(peer, _)| peer.as_ref());
                is_anyone_impatient |= seated.any(|peer| *peer == from);
                continue;
            };
            let ranks = seats.len();
            let is_there = |peer: &Option<Peer>| peer.as_ref().is_none_or(|it| it.info().is_ok());
            let reason = match seats.get_mut(rank).filter(|_| size == ranks) {
                None => format!("this is rank {rank} of {size}, but the group has {ranks} ranks"),
                Some(Some((peer, _))) if is_there(peer) => {
                    format!("another process has joined the group as rank {rank}")
                }
                Some(seat) => {
                    *seat = Some((Some(from), bytes));
                    continue;
                }
            };
            tracing::warn!(reason, "a process was turned away from the group");
            self.try_send((rank, &from), &Letter::Refusal(reason));
            self.flush([&from])?;
        }
        Ok(is_anyone_impatient)
    }

    fn announce(&mut self, seats: &[Seat], answer: &Letter) -> Result<()> {
        let (group, node) = (self.group, &self.group.node);
        let (letter, mut patience) = (answer.encode(self.call), node.patience(ANSWER_TIMEOUT));
        let mut late = Vec::new();
        for (rank, seat) in seats.iter().enumerate().skip(1) {
            let rank = group.name(rank);
            if let Some((Some(peer), _)) = seat {
                let sent = self.post.send(&node.engine, (rank, peer), &letter, &mut patience);
                if let Err(GroupError::Interrupted) = sent {
                    return sent;
                }
            } else if node.dial(rank).is_ok() {
                late.push(rank);
            }
        }
        self.leave_word(&late, answer)?;
        self.flush(seats.iter().flatten().filter_map(|(peer, _)| peer.as_ref()))
    }

    /// Lets late ranks find the answer when they come. They may have been dialled only now, and share
    /// one grace for connecting. One that cannot be told ends its own wait.
    fn leave_word(&mut self, late: &[usize], answer: &Letter) -> Result<()> {
        let node = &self.group.node;
        let mut grace = node.patience(Duration::ZERO);
        for &rank in late {
            match node.reach(rank, &mut grace) {
                Ok(peer) => self.try_send((rank, peer), answer),
                Err(GroupError::Interrupted) => return Err(GroupError::Interrupted),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Waits until the peers have their letters, since this process may end next.
    fn flush<'p>(&self, peers: impl IntoIterator<Item = &'p Peer>) -> Result<()> {
        let flushes: Vec<_> = peers.into_iter().filter_map(|peer| peer.flush().ok()).collect();
        let mut patience = self.group.node.patience(ANSWER_TIMEOUT);
        flushes.iter().try_for_each(|flush| patience.answer(|turn| flush.wait(turn)).map(drop))
    }

    fn try_send(&mut self, to: (usize, &Peer), letter: &Letter) {
        let (node, letter) = (&self.group.node, letter.encode(self.call));
        _ = self.post.send(&node.engine, to, &letter, &mut node.patience(Duration::ZERO));
    }
}

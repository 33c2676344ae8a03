//! One all-gather. The first rank takes every part, and tells the others how it has gone, so all of
//! them learn who is missing.

use super::Group;
use super::error::{GroupError, Result};
use super::messenger::{Call, GatherMessage, Messenger};
use super::waiting::Deadline;
use crate::Peer;
use std::time::Duration;

/// How long the first rank tries to get its answer to those who wait for it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Gather<'a> {
    pub group: &'a Group,
    pub messenger: &'a mut Messenger,
    pub call: Call,
    pub deadline: Deadline,
    /// Where the ranks are waited for, in the words of an error.
    pub place: &'a str,
}

/// A rank's part, and the peer that it came from unless it is the first rank's own.
type Arrival = Option<(Option<Peer>, Vec<u8>)>;

impl Gather<'_> {
    pub fn run(mut self, part: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (rank, size) = (self.group.rank, self.group.size());
        let answer = if rank == 0 { self.lead(part) } else { self.follow(part) };
        match answer {
            Ok(GatherMessage::Parts(parts)) if parts.len() == size && parts[rank] == part => {
                Ok(parts)
            }
            Ok(GatherMessage::Absent(ranks)) => Err(self.absent(ranks)),
            Ok(GatherMessage::Lost(rank)) => Err(GroupError::lost(rank)),
            Ok(GatherMessage::Refusal(reason)) => Err(GroupError::Invalid(reason)),
            Ok(_) => Err(GroupError::garbled(self.group.name(0))),
            Err(GroupError::Unanswered { rank }) => Err(self.absent(vec![rank])),
            Err(error) => Err(error),
        }
    }

    fn absent(&self, ranks: Vec<usize>) -> GroupError {
        GroupError::Absent { ranks, place: self.place.into() }
    }

    fn follow(&mut self, part: &[u8]) -> Result<GatherMessage> {
        let (Group { node, rank, .. }, first) = (self.group, self.group.name(0));
        let to = (first, node.reach(first, &mut self.deadline)?);
        let part = GatherMessage::Part { rank: *rank, size: self.group.size(), bytes: part.into() };
        let mut sending = node.deadline(self.deadline.left_with_grace());
        self.messenger.send(&node.engine, to, &part.encode(self.call), &mut sending)?;
        let mut deadline_passed = Some(GatherMessage::DeadlinePassed);
        loop {
            // The loss is looked for before the messages, since the first rank may answer and end at once.
            let (is_lost, left) = (node.is_lost(first), self.deadline.left_with_grace());
            match self.messenger.take(&node.engine, self.call).pop() {
                Some((_, answer)) => return Ok(answer),
                None if is_lost => return Err(GroupError::lost(first)),
                None if left.is_zero() => return Err(GroupError::Unanswered { rank: first }),
                None => {}
            }
            if let Some(message) = deadline_passed.take_if(|_| self.deadline.left().is_zero()) {
                self.try_send(to, &message);
            }
            self.messenger.wait(&node.engine, left, &mut self.deadline)?;
        }
    }

    fn lead(&mut self, part: &[u8]) -> Result<GatherMessage> {
        let (group, node) = (self.group, &self.group.node);
        let mut arrivals: Vec<Arrival> = vec![None; group.size()];
        arrivals[0] = Some((None, part.into()));
        let missing = |arrivals: &[Arrival]| -> Vec<_> {
            (0..arrivals.len())
                .filter(|&rank| arrivals[rank].is_none())
                .map(|it| group.name(it))
                .collect()
        };
        let answer = loop {
            let has_any_timed_out = self.admit(&mut arrivals)?;
            let (missing, left) = (missing(&arrivals), self.deadline.left());
            if missing.is_empty() {
                let parts = arrivals.iter_mut().flatten().map(|(_, part)| std::mem::take(part));
                break GatherMessage::Parts(parts.collect());
            } else if let Some(&rank) = missing.iter().find(|&&rank| node.is_lost(rank)) {
                break GatherMessage::Lost(rank);
            } else if has_any_timed_out || left.is_zero() {
                break GatherMessage::Absent(missing);
            }
            self.messenger.wait(&node.engine, left, &mut self.deadline)?;
        };
        self.announce(&arrivals, &answer).map(|()| answer)
    }

    /// Records the parts that have come, and returns whether the deadline of one of their senders has passed.
    fn admit(&mut self, arrivals: &mut [Arrival]) -> Result<bool> {
        let mut has_any_timed_out = false;
        for (from, message) in self.messenger.take(&self.group.node.engine, self.call) {
            let GatherMessage::Part { rank, size, bytes } = message else {
                let mut arrived = arrivals.iter().flatten().filter_map(|(peer, _)| peer.as_ref());
                has_any_timed_out |= arrived.any(|peer| *peer == from);
                continue;
            };
            let ranks = arrivals.len();
            let is_there = |peer: &Option<Peer>| peer.as_ref().is_none_or(|it| !it.has_ended());
            let reason = match arrivals.get_mut(rank).filter(|_| size == ranks) {
                None => format!("this is rank {rank} of {size}, but the group has {ranks} ranks"),
                Some(Some((peer, _))) if is_there(peer) => {
                    format!("another process has joined the group as rank {rank}")
                }
                Some(arrival) => {
                    *arrival = Some((Some(from), bytes));
                    continue;
                }
            };
            tracing::warn!(reason, "a process was turned away from the group");
            self.try_send((rank, &from), &GatherMessage::Refusal(reason));
            self.flush([&from])?;
        }
        Ok(has_any_timed_out)
    }

    fn announce(&mut self, arrivals: &[Arrival], answer: &GatherMessage) -> Result<()> {
        let (group, node) = (self.group, &self.group.node);
        let (message, mut deadline) = (answer.encode(self.call), node.deadline(ANSWER_TIMEOUT));
        let mut late = Vec::new();
        for (rank, arrival) in arrivals.iter().enumerate().skip(1) {
            let rank = group.name(rank);
            if let Some((Some(peer), _)) = arrival {
                let sent = self.messenger.send(&node.engine, (rank, peer), &message, &mut deadline);
                if let Err(GroupError::Interrupted) = sent {
                    return sent;
                }
            } else if node.dial(rank).is_ok() {
                late.push(rank);
            }
        }
        self.tell_late_ranks(&late, answer)?;
        self.flush(arrivals.iter().flatten().filter_map(|(peer, _)| peer.as_ref()))
    }

    /// Sends the answer to the ranks that have not arrived, so that they find it when they do. They may have been
    /// dialled only now, and share one grace period for connecting. A rank that cannot be told runs into its own
    /// timeout.
    fn tell_late_ranks(&mut self, late: &[usize], answer: &GatherMessage) -> Result<()> {
        let node = &self.group.node;
        let mut grace = node.deadline(Duration::ZERO);
        for &rank in late {
            match node.reach(rank, &mut grace) {
                Ok(peer) => self.try_send((rank, peer), answer),
                Err(GroupError::Interrupted) => return Err(GroupError::Interrupted),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Waits until the peers have their messages, since this process may end next.
    fn flush<'p>(&self, peers: impl IntoIterator<Item = &'p Peer>) -> Result<()> {
        let flushes: Vec<_> = peers.into_iter().filter_map(|peer| peer.flush().ok()).collect();
        let mut deadline = self.group.node.deadline(ANSWER_TIMEOUT);
        flushes.iter().try_for_each(|flush| deadline.answer(|turn| flush.wait(turn)).map(drop))
    }

    fn try_send(&mut self, to: (usize, &Peer), message: &GatherMessage) {
        let (node, message) = (&self.group.node, message.encode(self.call));
        _ = self.messenger.send(&node.engine, to, &message, &mut node.deadline(Duration::ZERO));
    }
}

//! Readers that accept a write id together or not at all.
//!
//! In each round every member writes its vote into every member's table, and watches its own. A
//! table has two rows, since nobody gets more than one round ahead of another.

use super::slots::WRITE_ID_MAX;
use crate::Region;
use crate::group::{GroupError, Next, Patience, Result};
use crate::window::{Exposure, Words};

/// A ballot has its round above its vote, which is an id plus one, or 0 for none.
const ROUND: u64 = (WRITE_ID_MAX + 1) * 2;

fn ballot(round: u64, id: Option<u64>) -> u64 {
    round.wrapping_mul(ROUND) + id.map_or(0, |id| id + 1)
}

pub(super) const fn table_bytes(members: usize) -> u64 {
    2 * 8 * members as u64
}

pub(super) struct Team {
    /// Their ranks, and the offsets of their tables.
    members: Vec<(usize, u64)>,
    seat: usize,
    round: u64,
    /// This member's ballots of the last two rounds.
    ballots: [u64; 2],
    votes: Vec<u64>,
}

impl Team {
    pub fn new(members: Vec<(usize, u64)>, seat: usize) -> Self {
        Self { votes: vec![0; members.len()], members, seat, round: 1, ballots: [0; 2] }
    }

    /// Returns whether all members have this id. After an error, the same call goes on with the round.
    pub fn agree(
        &mut self,
        (exposure, memory): (&mut Exposure, &Region),
        field: &str,
        id: Option<u64>,
        patience: &mut Patience,
    ) -> Result<bool> {
        let (row, round) = (self.round as usize % 2, self.round.wrapping_mul(ROUND));
        let (ballot, first) = (ballot(self.round, id), row * self.members.len());
        for &(rank, table) in &self.members {
            let mut words = exposure.words(rank, table, patience);
            while let Err(error) = words.swap(first + self.seat, self.ballots[row], ballot) {
                if !error.is_doubt() || words.patience.pause()? == Next::GiveUp {
                    return Err(error);
                }
            }
        }

        let (group, table) = (&exposure.group, self.members[self.seat].1);
        let vote = |seat: usize| {
            let mut word = [0; 8];
            memory.read(table + 8 * (first + seat) as u64, &mut word).ok()?;
            Some(u64::from_ne_bytes(word).wrapping_sub(round)).filter(|&vote| vote < ROUND)
        };
        for seat in 0..self.members.len() {
            self.votes[seat] = loop {
                if let Some(vote) = vote(seat) {
                    break vote;
                }
                let next = patience.pause()?;
                let late = (seat..self.members.len()).filter(|&seat| vote(seat).is_none());
                let rank = |seat: usize| self.members[seat].0;
                // It may have voted just before it ended.
                let is_lost = |&seat: &usize| group.is_lost(rank(seat)) && vote(seat).is_none();
                if let Some(seat) = late.clone().filter(|_| next != Next::Retry).find(is_lost) {
                    return Err(GroupError::lost(group.name(rank(seat))));
                } else if next == Next::GiveUp && late.clone().next().is_some() {
                    let ranks = late.map(|seat| group.name(rank(seat))).collect();
                    let place = format!("at a read of the field {field:?}");
                    return Err(GroupError::Absent { ranks, place });
                }
            };
        }
        (self.ballots[row], self.round) = (ballot, self.round + 1);
        Ok(self.votes.iter().min() == self.votes.iter().max())
    }

    /// For each member, whether another had a higher id in the last round.
    pub fn lags(&self) -> impl Iterator<Item = bool> {
        let highest = self.votes.iter().max();
        self.votes.iter().map(move |vote| Some(vote) < highest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ballot_keeps_its_layout() {
        assert_eq!([ballot(1, None), ballot(3, Some(0xabc))], [1 << 49, 0x0006_0000_0000_0abd]);
    }
}

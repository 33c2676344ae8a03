//! Readers that accept a write id together or not at all.
//!
//! In each round every member writes its vote into every member's table, and watches its own. A
//! table has two rows, since nobody gets more than one round ahead of another.

use super::slots::WRITE_ID_MAX;
use crate::Region;
use crate::rma::group::{AfterPause, Deadline, GroupError, Result};
use crate::rma::window::{GroupRegion, Words};

/// A ballot has its round above its vote, which is an id plus one, or 0 for none.
const ROUND: u64 = (WRITE_ID_MAX + 1) * 2;

fn ballot(round: u64, id: Option<u64>) -> u64 {
    round.wrapping_mul(ROUND) + id.map_or(0, |id| id + 1)
}

pub(super) const fn table_bytes(members: usize) -> u64 {
    2 * 8 * members as u64
}

pub(super) struct Team {
    /// The rank of each member, and the offset of its table.
    members: Vec<(usize, u64)>,
    position: usize,
    round: u64,
    /// This member's ballots of the last two rounds.
    ballots: [u64; 2],
    votes: Vec<u64>,
}

impl Team {
    pub fn new(members: Vec<(usize, u64)>, position: usize) -> Self {
        Self { votes: vec![0; members.len()], members, position, round: 1, ballots: [0; 2] }
    }

    /// Returns whether all members have this id. After an error, the same call goes on with the round.
    pub fn agree(
        &mut self,
        (region, memory): (&mut GroupRegion, &Region),
        field: &str,
        id: Option<u64>,
        deadline: &mut Deadline,
    ) -> Result<bool> {
        let (row, round) = (self.round as usize % 2, self.round.wrapping_mul(ROUND));
        let (ballot, first) = (ballot(self.round, id), row * self.members.len());
        for &(rank, table) in &self.members {
            let mut words = region.words(rank, table, deadline);
            while let Err(error) = words.swap(first + self.position, self.ballots[row], ballot) {
                if !error.is_doubt() || words.deadline.pause()? == AfterPause::GiveUp {
                    return Err(error);
                }
            }
        }

        let (group, table) = (&region.group, self.members[self.position].1);
        let vote = |position: usize| {
            let mut word = [0; 8];
            memory.read(table + 8 * (first + position) as u64, &mut word).ok()?;
            Some(u64::from_ne_bytes(word).wrapping_sub(round)).filter(|&vote| vote < ROUND)
        };
        for position in 0..self.members.len() {
            self.votes[position] = loop {
                if let Some(vote) = vote(position) {
                    break vote;
                }
                let next = deadline.pause()?;
                let late =
                    (position..self.members.len()).filter(|&position| vote(position).is_none());
                let rank = |position: usize| self.members[position].0;
                // It may have voted just before it ended.
                let is_lost =
                    |&position: &usize| group.is_lost(rank(position)) && vote(position).is_none();
                if let Some(position) =
                    late.clone().filter(|_| next != AfterPause::Retry).find(is_lost)
                {
                    return Err(GroupError::lost(group.name(rank(position))));
                } else if next == AfterPause::GiveUp && late.clone().next().is_some() {
                    let ranks = late.map(|position| group.name(rank(position))).collect();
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

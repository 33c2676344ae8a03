//! Whether a read is accepted, and the account of all reads of a field.

use std::fmt;

/// What a reader does when its sources have different write ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// It rejects the read.
    #[default]
    Strict,
    /// It takes the mix, under the lowest id.
    Relaxed,
}

/// How a read has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// All sources have the same id, and it is new.
    NewAccepted,
    /// The sources of a relaxed field differ, and the lowest id is new.
    AcceptedMixed,
    /// The id is not above the last one that was accepted.
    NotNew,
    /// This reader's sources differ.
    RejectedIncoherent,
    /// This reader's sources agree, but another reader of its team has another id.
    RejectedCrossReader,
}

impl Outcome {
    /// All five.
    pub const ALL: [Self; 5] = [
        Self::NewAccepted,
        Self::AcceptedMixed,
        Self::NotNew,
        Self::RejectedIncoherent,
        Self::RejectedCrossReader,
    ];

    /// Its name in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::NewAccepted => "new_accepted",
            Self::AcceptedMixed => "accepted_mixed",
            Self::NotNew => "not_new",
            Self::RejectedIncoherent => "rejected_incoherent",
            Self::RejectedCrossReader => "rejected_cross_reader",
        }
    }

    /// Whether the read has filled the caller's buffer.
    pub const fn is_accepted(self) -> bool {
        matches!(self, Self::NewAccepted | Self::AcceptedMixed)
    }
}

/// The write ids that a reader has found at its sources.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub lowest: u64,
    pub highest: u64,
}

impl Sample {
    /// The id under which it could be accepted.
    pub fn id(self, policy: Policy) -> Option<u64> {
        (policy == Policy::Relaxed || self.lowest == self.highest).then_some(self.lowest)
    }

    pub fn judge(self, policy: Policy, accepted_id: u64, is_agreed: bool) -> Outcome {
        match (self.id(policy), is_agreed, self.lowest != self.highest) {
            (None, ..) | (_, false, true) => Outcome::RejectedIncoherent,
            (_, false, false) => Outcome::RejectedCrossReader,
            (Some(id), ..) if id <= accepted_id => Outcome::NotNew,
            (_, true, true) => Outcome::AcceptedMixed,
            (_, true, false) => Outcome::NewAccepted,
        }
    }
}

/// How one rank's reads of a field have ended, and who was behind. A read that fails is not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics {
    pub(super) counts: [u64; Outcome::ALL.len()],
    /// How often each source and each member of the team has lagged, by the rank that it joined with.
    pub(super) writers: Vec<(usize, u64)>,
    pub(super) readers: Vec<(usize, u64)>,
}

impl Diagnostics {
    /// How many reads have had this outcome.
    pub const fn count(&self, outcome: Outcome) -> u64 {
        self.counts[outcome as usize]
    }

    /// How many reads have been counted.
    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The fraction of reads that were rejected or mixed.
    pub fn miss_rate(&self) -> f64 {
        let hits = self.count(Outcome::NewAccepted) + self.count(Outcome::NotNew);
        (self.total() - hits) as f64 / self.total().max(1) as f64
    }

    /// The sources that had a lower id than another source, each with how often, the worst first.
    pub fn lagging_writers(&self) -> Vec<(usize, u64)> {
        worst_first(&self.writers)
    }

    /// The readers of the team, this one included, that had a lower id than another or none, each with how often,
    /// the worst first.
    pub fn lagging_readers(&self) -> Vec<(usize, u64)> {
        worst_first(&self.readers)
    }
}

fn worst_first(lags: &[(usize, u64)]) -> Vec<(usize, u64)> {
    let mut lags: Vec<_> = lags.iter().copied().filter(|&(_, count)| count > 0).collect();
    lags.sort_by_key(|&(rank, count)| (std::cmp::Reverse(count), rank));
    lags
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} reads", self.total())?;
        for outcome in Outcome::ALL {
            write!(out, ", {} {}", outcome.name(), self.count(outcome))?;
        }
        write!(out, ", miss rate {:.3}", self.miss_rate())?;
        for (role, lags) in [("writer", self.lagging_writers()), ("reader", self.lagging_readers())]
        {
            for (rank, count) in lags {
                write!(out, "; {role} {rank} lagged in {count}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::Policy::*;
    use super::*;

    #[test]
    fn the_outcome_follows_from_agreement_age_and_mixing() {
        for (policy, [lowest, highest], accepted_id, is_agreed, outcome) in [
            (Strict, [4, 5], 0, false, RejectedIncoherent),
            (Relaxed, [4, 5], 0, false, RejectedIncoherent),
            (Strict, [7, 7], 0, false, RejectedCrossReader),
            (Relaxed, [7, 7], 7, false, RejectedCrossReader),
            (Strict, [6, 6], 5, true, NewAccepted),
            (Relaxed, [6, 6], 5, true, NewAccepted),
            (Relaxed, [5, 7], 0, true, AcceptedMixed),
            (Strict, [4, 5], 0, true, RejectedIncoherent),
            (Strict, [4, 5], 4, true, RejectedIncoherent),
            (Strict, [6, 6], 6, true, NotNew),
            (Strict, [0, 0], 0, true, NotNew),
            (Relaxed, [5, 7], 5, true, NotNew),
        ] {
            let sample = Sample { lowest, highest };
            assert_eq!(sample.judge(policy, accepted_id, is_agreed), outcome, "{sample:?}");
        }
    }

    #[test]
    fn misses_are_both_rejections_and_mixed_reads() {
        let (writers, readers) = (vec![(1, 2), (2, 0), (3, 12)], vec![(9, 12)]);
        let diagnostics = Diagnostics { counts: [100, 2, 74, 12, 12], writers, readers };
        assert_eq!((diagnostics.total(), diagnostics.miss_rate()), (200, 0.13));
        assert_eq!(
            diagnostics.to_string(),
            "200 reads, new_accepted 100, accepted_mixed 2, not_new 74, rejected_incoherent 12, \
             rejected_cross_reader 12, miss rate 0.130; writer 3 lagged in 12; writer 1 lagged in 2; \
             reader 9 lagged in 12"
        );
        assert_eq!(Diagnostics::default().miss_rate(), 0.0);
    }
}

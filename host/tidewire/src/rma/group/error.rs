//! What can go wrong between the ranks of a group.

use crate::{Error, Failure, Refusal};
use std::time::Duration;

pub(crate) type Result<T> = std::result::Result<T, GroupError>;

/// The most ranks that a message lists.
const LISTED_MAX: usize = 16;

/// Why a call of a [`Group`](crate::Group), a [`Window`](crate::Window) or [`Fields`](crate::Fields)
/// failed. Ranks have the numbers that they joined with, also in a group that was split off.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    /// The engine has refused or failed the work.
    #[error(transparent)]
    Engine(#[from] Error),
    /// An argument or a variable has a value that it cannot have, or the call is out of turn.
    #[error("{0}")]
    Invalid(String),
    /// The declarations of a field cannot be served.
    #[error("the field {field:?} cannot be served: {reason}")]
    Layout {
        /// Its name.
        field: String,
        /// What is wrong.
        reason: String,
    },
    /// A step that all ranks take together has failed on another one.
    #[error("rank {rank} has failed: {cause}")]
    Elsewhere {
        /// The rank.
        rank: usize,
        /// Its error.
        cause: String,
    },
    /// The wait for other ranks has run out.
    #[error("{} did not arrive in time {place}", list(ranks))]
    Absent {
        /// The ranks that are missing.
        ranks: Vec<usize>,
        /// Where they were waited for.
        place: String,
    },
    /// The wait for an operation has run out. It takes effect if the rank comes back in time.
    #[error("rank {rank} does not answer: it is stopped, or its link is down")]
    Unanswered {
        /// The target of the operation.
        rank: usize,
    },
    /// A rank has ended, or can no longer be reached.
    #[error("rank {rank} is lost: {cause}")]
    Lost {
        /// The rank.
        rank: usize,
        /// How that was seen.
        cause: String,
    },
    /// The wait for a lock has run out, and has left nothing behind.
    #[error("the lock of rank {target} was not free within {timeout:?}{}", blame(ranks))]
    LockTimedOut {
        /// The rank whose lock it is.
        target: usize,
        /// The ranks that held the lock, or else those whose turn came first.
        ranks: Vec<usize>,
        /// How long the wait was.
        timeout: Duration,
    },
    /// A lock is held by a rank that is lost. [`Window::evict`](crate::Window::evict) frees it.
    #[error(
        "rank {holder} is lost, and holds the lock of rank {target}: what it put may be incomplete, and evicting it frees the lock"
    )]
    DeadHolder {
        /// The rank whose lock it is.
        target: usize,
        /// The lost rank that holds the lock.
        holder: usize,
    },
    /// The [hook](crate::GroupBuilder::around_waits) has ended a wait.
    #[error("the wait was interrupted")]
    Interrupted,
}

impl GroupError {
    pub(crate) fn lost(rank: usize) -> Self {
        Self::Lost { rank, cause: "its process has ended, or it cannot be reached".into() }
    }

    pub(crate) fn garbled(rank: usize) -> Self {
        Self::Invalid(format!(
            "what rank {rank} has sent does not belong to this call: all ranks must make the same collective calls in the same order"
        ))
    }

    /// Whether a lane has failed under the work, so that it can be tried again once its effect is known.
    pub(crate) const fn is_doubt(&self) -> bool {
        matches!(self, Self::Engine(Error::Failed(Failure::Indeterminate | Failure::FenceBroken)))
    }
}

impl From<Refusal> for GroupError {
    fn from(refusal: Refusal) -> Self {
        Self::Engine(refusal.into())
    }
}

fn list(ranks: &[usize]) -> String {
    let listed: Vec<_> = ranks.iter().take(LISTED_MAX).map(usize::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", listed[0]),
        ..=LISTED_MAX => format!("ranks {}", listed.join(", ")),
        count => format!("ranks {} and {} more", listed.join(", "), count - LISTED_MAX),
    }
}

fn blame(ranks: &[usize]) -> String {
    if ranks.is_empty() { String::new() } else { format!(", because of {}", list(ranks)) }
}

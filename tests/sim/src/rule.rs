//! The rules that a run must keep.

use std::fmt;

/// What a run can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Every accepted request ends exactly once, and all that it held returns.
    Once,
    /// Nothing touches the memory of work that is over.
    Quiet,
    /// Work behind a fence takes effect after the work before it.
    Order,
    /// Work behind a failure takes no effect, and only such work ends as `FenceBroken`.
    NoFlagWithoutData,
    /// What a flush or a close has covered is in memory.
    Visible,
    /// Atomics and notifications happen at most once, and notifications in order.
    NeverTwice,
    /// Atomics go through their region's domain.
    Atomic,
    /// Nothing panics, and no memory is accessed that no operation named.
    Contained,
    /// Work delivers the right bytes and values.
    Data,
    /// A status is true, and a fault explains each failure.
    Honest,
    /// A cancel or a deadline drops what is not posted, and nothing else.
    Cancel,
    /// Nothing of a peer's reaches memory once its endpoint is reported disconnected.
    Revoked,
    /// Deadlines are kept, and work for a peer that has stopped ends within the timeout.
    Timely,
    /// A worker that says it is idle has nothing to do, and one that has nothing to do says so.
    Idle,
}

/// A broken rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// Who broke it, and at which ticks of the trace.
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {}", self.rule, self.what)
    }
}

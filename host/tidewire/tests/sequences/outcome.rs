//! How calls and work end, in words that all three APIs share.

bitflags::bitflags! {
    /// One outcome, or the set of those that the model allows.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Outcome: u32 {
        const OK = 1 << 0;
        const PENDING = 1 << 1;

        const FULL = 1 << 2;
        const STALE = 1 << 3;
        const BUSY = 1 << 4;
        const NOT_CONNECTED = 1 << 5;
        const OUT_OF_BOUNDS = 1 << 6;
        const MISSING_RIGHT = 1 << 7;
        const FOREIGN_DESCRIPTOR = 1 << 8;
        const SHUT_DOWN = 1 << 9;
        const STILL_MAPPED = 1 << 10;

        const CANCELLED = 1 << 11;
        const WRONG_KEY = 1 << 12;
        const FENCE_BROKEN = 1 << 13;
        const INDETERMINATE = 1 << 14;
        const DISCONNECTED = 1 << 15;
        const REVOKED = 1 << 16;
        const DEVICE = 1 << 17;
    }
}

impl Outcome {
    /// The failures of work that may have taken effect in whole.
    pub const IN_DOUBT: Self = Self::INDETERMINATE.union(Self::REVOKED);

    /// The refusals of a call on an endpoint that is closing or has ended.
    pub const GONE: Self = Self::NOT_CONNECTED.union(Self::STALE).union(Self::DISCONNECTED);

    /// This set if the condition holds, and else the empty one.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}

/// What a player has answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub outcome: Outcome,
    pub values: Vec<u64>,
}

impl Reply {
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let outcome = Outcome::from_name(words.next()?)?;
        Some(Self { outcome, values: words.map(|word| word.parse().ok()).collect::<Option<_>>()? })
    }
}

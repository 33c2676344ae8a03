//! What posting to a remote region on one lane takes, worked out ahead.

use crate::driver::{LaneId, Target};

/// Where the pieces of a burst go. Each import keeps the binding for its endpoint's first lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    /// The first byte of the remote region, and its key on that lane.
    pub address: u64,
    pub key: u32,
    /// Writes that are shorter than this may be inline.
    pub inline_end: u32,
    /// The longest piece.
    pub piece_bytes: u32,
    pub lane: LaneId,
    pub rail: u16,
}

impl Binding {
    /// A binding on which nothing can be posted.
    pub const NONE: Self =
        Self { address: 0, key: 0, inline_end: 0, piece_bytes: 0, lane: LaneId(u16::MAX), rail: 0 };

    #[inline(always)]
    pub const fn target(&self, offset: u64) -> Target {
        Target { address: self.address + offset, key: self.key }
    }
}

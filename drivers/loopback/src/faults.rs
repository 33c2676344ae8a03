//! What may go wrong, and how often.

/// One way in which the network can delay, reorder or break work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// A post is refused although the lane has room.
    RefusedPost,
    /// Work waits another turn before its local bytes are fetched and it takes effect.
    DelayedEffect,
    /// Only the first part of a write or read takes effect in one step.
    SplitTransfer,
    /// Work that has taken effect waits another turn for its acknowledgement.
    DelayedAcknowledgement,
    /// A poll overlooks a lane's event.
    DelayedEvent,
    /// An event counts only some of a ring's work, where one event would count it all.
    SplitEvent,
    /// Work takes effect before an earlier read or atomic of its lane.
    Overtaking,
    /// Work takes effect before an earlier write or message of its lane, because a region is relaxed
    /// or the profile promises no such order.
    Reordering,
    /// A short write is acknowledged, but held back from the target's memory. A later read, probe,
    /// atomic or message on the lane lands it, and so does closing the target's end. A
    /// [device's](crate::Network::set_device) memory holds back the responses to reads as well.
    LateVisibility,
    /// A write that is held back, or a late packet, waits another turn.
    Lingering,
    /// Only part of a payload is received.
    PartialMessage,
    /// A lane with unacknowledged work breaks.
    LaneFailure,
    /// When a lane breaks or closes, its next write, atomic or message is on the wire already, and
    /// may arrive at any time until the target closes its end. Of a long write only the start is.
    LatePacket,
}

impl Mishap {
    /// Every mishap.
    pub const ALL: [Self; 13] = [
        Self::RefusedPost,
        Self::DelayedEffect,
        Self::SplitTransfer,
        Self::DelayedAcknowledgement,
        Self::DelayedEvent,
        Self::SplitEvent,
        Self::Overtaking,
        Self::Reordering,
        Self::LateVisibility,
        Self::Lingering,
        Self::PartialMessage,
        Self::LaneFailure,
        Self::LatePacket,
    ];
}

/// How often each [`Mishap`] takes an opportunity, per thousand.
///
/// Each poll of any port gives each active lane a turn. A delay or a refusal with a rate of 1000
/// lasts until the faults are changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    per_mille: [u16; Mishap::ALL.len()],
}

impl Faults {
    /// A perfect network.
    pub const NONE: Self = Self { per_mille: [0; Mishap::ALL.len()] };

    /// Every mishap but [`Mishap::LaneFailure`], and often.
    pub const NON_FATAL: Self = Self::NONE
        .with(Mishap::RefusedPost, 100)
        .with(Mishap::DelayedEffect, 500)
        .with(Mishap::SplitTransfer, 200)
        .with(Mishap::DelayedAcknowledgement, 500)
        .with(Mishap::DelayedEvent, 300)
        .with(Mishap::SplitEvent, 300)
        .with(Mishap::Overtaking, 500)
        .with(Mishap::Reordering, 500)
        .with(Mishap::LateVisibility, 600)
        .with(Mishap::Lingering, 950)
        .with(Mishap::PartialMessage, 300)
        .with(Mishap::LatePacket, 700);

    /// Every mishap.
    pub const ALL: Self = Self::NON_FATAL.with(Mishap::LaneFailure, 5);

    /// These faults, with another rate for `mishap`.
    #[must_use]
    pub const fn with(mut self, mishap: Mishap, per_mille: u16) -> Self {
        self.per_mille[mishap as usize] = per_mille;
        self
    }

    /// The rate of `mishap`.
    #[inline]
    pub const fn per_mille(&self, mishap: Mishap) -> u16 {
        self.per_mille[mishap as usize]
    }
}

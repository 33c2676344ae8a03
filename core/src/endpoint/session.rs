//! The life of an endpoint.

use crate::error::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Session {
    /// This side calls, and must greet.
    Calling,
    /// It has, and awaits the answer.
    Called,
    /// The peer calls, and has not greeted yet.
    Listening,
    /// It has, and must be answered.
    Answering,
    /// The lanes are being set up.
    Joining,
    Open,
    /// It takes no new work, and ends when all that it has is visible.
    Closing,
    /// Its lanes are being closed.
    Ending(Reason),
    /// They are, its requests have ended, and the peer has been told.
    Leaving(Reason),
    /// It remains only for its unread notifications.
    Gone,
}

impl Session {
    /// Whether it has begun to end.
    pub const fn is_over(self) -> bool {
        matches!(self, Self::Ending(_) | Self::Leaving(_) | Self::Gone)
    }

    /// Whether both greetings have been sent, and it has not begun to end.
    pub const fn has_lanes(self) -> bool {
        matches!(self, Self::Joining | Self::Open | Self::Closing)
    }

    /// Whether it may stay in this state only for a limited time.
    pub const fn is_timed(self) -> bool {
        matches!(self, Self::Called | Self::Listening)
    }
}

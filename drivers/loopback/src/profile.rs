//! What kind of device a port plays.

use tidewire_core::driver::{Abilities, Fabric, Native, Ordered, PAYLOAD_BYTES_MIN};

use crate::Error;

/// The abilities and limits of a port. Start from a constant, and change what matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// See [`Abilities::fabric`]. Ports on different networks should differ in it.
    pub fabric: Fabric,
    /// The work that the port takes besides messages.
    pub native: Native,
    /// The orders that its lanes keep. Under [`Faults`](crate::Faults) they break all the others.
    pub ordered: Ordered,
    /// The longest inline write, up to [`INLINE_BYTES_MAX`](Self::INLINE_BYTES_MAX).
    pub inline_bytes_max: u32,
    /// The longest write or read.
    pub transfer_bytes_max: u32,
    /// The unread messages that a lane holds, from 8 to [`RECEIVE_DEPTH_MAX`](Self::RECEIVE_DEPTH_MAX).
    /// A rail with native transfers may also have 0, and take no messages.
    pub receive_depth: u16,
    /// The unreported work that a lane holds, from 1 to [`LANE_DEPTH_MAX`](Self::LANE_DEPTH_MAX).
    /// At most 8 of those units are messages that have yet to reach the peer.
    pub lane_depth: u16,
    /// Whether work that [may finish](tidewire_core::driver::Mode::MAY_FINISH) as it is posted does, at any pace.
    pub is_instant: bool,
}

impl Profile {
    /// The largest `inline_bytes_max`, and the longest write that can land late.
    pub const INLINE_BYTES_MAX: usize = 256;
    /// The largest `receive_depth`.
    pub const RECEIVE_DEPTH_MAX: usize = 32;
    /// The largest `lane_depth`.
    pub const LANE_DEPTH_MAX: usize = 64;

    /// Like an RC queue pair that takes packets in sequence: every kind of work, every order, and the largest limits.
    pub const RC: Self = Self {
        fabric: Fabric::local(0),
        native: Native::all(),
        ordered: Ordered::all(),
        inline_bytes_max: Self::INLINE_BYTES_MAX as u32,
        transfer_bytes_max: 1 << 30,
        receive_depth: Self::RECEIVE_DEPTH_MAX as u16,
        lane_depth: Self::LANE_DEPTH_MAX as u16,
        is_instant: false,
    };

    /// Like [`RC`](Self::RC) under adaptive routing: reads pass reads, and writes that are not fenced
    /// pass writes.
    pub const OUT_OF_ORDER: Self = Self {
        ordered: Ordered::all()
            .difference(Ordered::WRITE_AFTER_WRITE.union(Ordered::READ_AFTER_READ)),
        ..Self::RC
    };

    /// Like [`RC`](Self::RC), without atomics.
    pub const NO_ATOMICS: Self = Self { native: Native::TRANSFERS, ..Self::RC };

    /// Like shared memory: work on an idle lane is done at once.
    pub const INSTANT: Self = Self { is_instant: true, ..Self::RC };

    /// Like a socket: nothing but messages.
    pub const MESSAGES_ONLY: Self = Self {
        native: Native::empty(),
        ordered: Ordered::empty(),
        inline_bytes_max: 0,
        transfer_bytes_max: 0,
        ..Self::RC
    };

    /// What a port with this profile states.
    pub const fn abilities(&self) -> Abilities {
        Abilities {
            fabric: self.fabric,
            native: self.native,
            ordered: self.ordered,
            inline_bytes_max: self.inline_bytes_max,
            transfer_bytes_max: self.transfer_bytes_max,
            payload_bytes_max: PAYLOAD_BYTES_MIN as u32,
            receive_depth: self.receive_depth,
        }
    }

    /// The orders that a fenced unit keeps, as does any behind work that has reached the peer.
    pub(crate) fn ordered_when_fenced(&self) -> Ordered {
        match self.ordered.contains(Ordered::FENCED_WRITE_AFTER_WRITE) {
            true => self.ordered | Ordered::WRITE_AFTER_WRITE,
            false => self.ordered,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let within = |field, value, min, max: usize| match max as u32 {
            max if (min..=max).contains(&value) => Ok(()),
            max => Err(Error::Profile { field, value, min, max }),
        };
        within("inline_bytes_max", self.inline_bytes_max, 0, Self::INLINE_BYTES_MAX)?;
        if self.receive_depth > 0 || !self.native.contains(Native::TRANSFERS) {
            within("receive_depth", self.receive_depth.into(), 8, Self::RECEIVE_DEPTH_MAX)?;
        }
        within("lane_depth", self.lane_depth.into(), 1, Self::LANE_DEPTH_MAX)
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self::RC
    }
}

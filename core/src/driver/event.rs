//! What a driver reports.

use super::{HEADER_BYTES_MAX, LaneId};
use crate::memory::Memory;

/// Something that happened on a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Event {
    /// The lane's oldest work has finished.
    Finished {
        /// The lane.
        lane: LaneId,
        /// How many units, none of which an earlier event counted.
        count: u16,
        /// If the last of them is an atomic, the word's old value. Otherwise anything.
        value: u64,
    },
    /// The lane is broken. It raises no event after this one, and must be closed.
    Failed {
        /// The lane.
        lane: LaneId,
        /// How many more of its oldest units are known to have finished. None is an atomic.
        finished: u16,
        /// What went wrong. If the cause [blames work](Cause::blames_work), that is the next unit.
        cause: Cause,
        /// The device's own code for it, or 0.
        vendor_code: u8,
    },
    /// A message waits on the lane.
    Message {
        /// The lane.
        lane: LaneId,
    },
}

/// Why a lane broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// The peer refused the key, the range or the right. No later work on the lane took effect.
    #[error("the peer refused the key, range or right")]
    RemoteAccess,
    /// The peer found the request invalid.
    #[error("the peer found the request invalid")]
    RemoteRequest,
    /// The peer could not carry out a valid request.
    #[error("the peer could not carry out the request")]
    RemoteOperation,
    /// The local device refused the key or the range.
    #[error("the local device refused the key or range")]
    LocalAccess,
    /// The local device found the length wrong.
    #[error("the local device refused the length")]
    LocalLength,
    /// The local device found the work malformed.
    #[error("the local device found the work malformed")]
    LocalOperation,
    /// The peer did not answer.
    #[error("the peer did not answer: check the link, the GID and the route")]
    RetriesExceeded,
    /// The peer had no room for a message.
    #[error("the peer had no room for a message")]
    ReceiverNotReady,
    /// The peer sent something unexpected.
    #[error("the peer sent something unexpected")]
    BadResponse,
    /// The lane was stopped from outside, or by a fault in the peer's work.
    #[error("the lane was stopped")]
    Stopped,
    /// The device or its port failed.
    #[error("the device or its port failed")]
    Device,
}

impl Cause {
    /// Whether posting the work again would fail again. The core has checked its local key and range,
    /// and Soft-RoCE blames those for a link that is down, even after the work has gone out once.
    pub(crate) const fn is_refusal(self) -> bool {
        self.blames_work() && !matches!(self, Self::LocalAccess | Self::LocalOperation)
    }

    /// Whether the device holds one unit of work to be at fault.
    pub const fn blames_work(self) -> bool {
        use Cause::*;
        matches!(
            self,
            RemoteAccess
                | RemoteRequest
                | RemoteOperation
                | LocalAccess
                | LocalLength
                | LocalOperation
        )
    }
}

/// The first step of receiving: a message's header, and the length of what follows.
///
/// A message that the driver cannot make sense of has an empty header.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The header, as the peer posted it.
    pub header: heapless::Vec<u8, HEADER_BYTES_MAX>,
    /// The length of the payload.
    pub payload_bytes: u32,
}

/// The second step of receiving: where the core, having checked the header, wants the payload.
#[derive(Debug)]
pub enum Destination<'a, M> {
    /// Nowhere.
    Discard,
    /// In the core's own storage.
    Bytes(&'a mut [u8]),
    /// In a region.
    Region {
        /// The region.
        memory: &'a M,
        /// Where the payload starts in it.
        offset: u64,
    },
}

impl<M: Memory> Destination<'_, M> {
    /// Stores a whole payload, for drivers that hold messages in buffers of their own.
    pub fn store(self, payload: &[u8]) -> Received {
        match self {
            Self::Discard => Received::Whole,
            Self::Bytes(bytes) if bytes.len() == payload.len() => {
                bytes.copy_from_slice(payload);
                Received::Whole
            }
            Self::Region { memory, offset } if memory.write(offset, payload).is_ok() => {
                Received::Whole
            }
            _ => Received::Fault,
        }
    }
}

/// How receiving a payload went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Received {
    /// It is stored, and the message is gone.
    Whole,
    /// The rest is still on its way. The driver announces the same message again when there is
    /// more, and goes on where it left off. It keeps no hold on the destination meanwhile. A
    /// message with no payload is never partial.
    Partial,
    /// It could not be stored, and the message is gone.
    Fault,
}

impl Event {
    /// Returns an equal event, taken apart and put together again. Without this, an event that a call has returned
    /// forces those that are made inline beside it through memory too.
    #[doc(hidden)]
    #[inline(always)]
    #[must_use]
    pub const fn unpacked(self) -> Self {
        match self {
            Self::Finished { lane, count, value } => Self::Finished { lane, count, value },
            Self::Message { lane } => Self::Message { lane },
            Self::Failed { lane, finished, cause, vendor_code } => {
                Self::Failed { lane, finished, cause, vendor_code }
            }
        }
    }
}

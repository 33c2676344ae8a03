//! What an application asks of a worker, and what it is told.

use crate::driver::{Cause, Transfer};
use crate::error::{Failure, Reason};
use crate::id::{EndpointId, RegionId, RemoteId, RequestId, WorkerId};
use crate::memory::Atomic;

/// The longest notification that travels whole, in bytes.
pub const NOTIFICATION_BYTES_MAX: usize = 1024;
/// The longest one that travels in parts, to a peer that [joins](crate::Config::joins_notifications) them. Sending it
/// takes the feature `batches`, and room for its text: 1 KiB for each batch slot, unless the tables grow.
pub const LONG_NOTIFICATION_BYTES_MAX: usize = 1 << 20;

/// A range of a local region. It is checked when it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Local {
    /// The region.
    pub region: RegionId,
    /// Where the range starts in it.
    pub offset: u64,
    /// The number of bytes.
    pub length: u64,
}

/// A place in a peer's region. It is checked when it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Remote {
    /// The region.
    pub region: RemoteId,
    /// The place in it.
    pub offset: u64,
}

impl RegionId {
    /// The `length` bytes at `offset`.
    #[inline(always)]
    pub const fn slice(self, offset: u64, length: u64) -> Local {
        Local { region: self, offset, length }
    }
}

impl RemoteId {
    /// The place at `offset`.
    #[inline(always)]
    pub const fn at(self, offset: u64) -> Remote {
        Remote { region: self, offset }
    }
}

impl Transfer {
    /// The ranges of a put or a get, without their regions.
    #[inline(always)]
    pub const fn between(local: Local, remote: Remote) -> Self {
        Self { local_offset: local.offset, remote_offset: remote.offset, length: local.length }
    }
}

/// A one-sided operation. It runs on the endpoint on which its remote region was imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Operation {
    /// Copies the local range to the peer.
    Put(Local, Remote),
    /// Fills the local range from the peer.
    Get(Local, Remote),
    /// Updates a 64-bit word at the peer. The completion has its old value.
    Atomic(Remote, Atomic),
}

impl Operation {
    /// The place at the peer on which it works.
    pub const fn remote(self) -> Remote {
        let (Self::Put(_, remote) | Self::Get(_, remote) | Self::Atomic(remote, _)) = self;
        remote
    }
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Completion {
    /// The request. Its handle is stale from now on.
    pub request: RequestId,
    /// On success, an atomic's old value, and 0 for anything else.
    pub result: Result<u64, Failure>,
}

/// A peer's notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Notification<'a> {
    /// The endpoint on which it came.
    pub endpoint: EndpointId,
    /// What it says.
    pub bytes: &'a [u8],
}

/// Some or all of a peer's notification.
///
/// An endpoint's parts come in order. One at offset 0 begins a notification. If the one before is not whole by then,
/// or by the endpoint's end, it has failed or was cancelled, and must be dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct NotificationPart<'a> {
    /// The endpoint on which it came.
    pub endpoint: EndpointId,
    /// Where it lies in the notification.
    pub offset: usize,
    /// The length of the whole notification.
    pub total_bytes: usize,
    /// What it says.
    pub bytes: &'a [u8],
}

/// News of peers and lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// An endpoint is ready for work, whichever side called.
    Connected {
        /// The endpoint.
        endpoint: EndpointId,
        /// The worker at its other end.
        worker: WorkerId,
    },
    /// An endpoint has ended, or could not be connected. All of its requests have ended, and its
    /// handle and remote regions are stale. Notifications that came before can still be read.
    Disconnected {
        /// The endpoint.
        endpoint: EndpointId,
        /// Why.
        reason: Reason,
    },
    /// An endpoint is about to end with a failure that no completion tells of: that of a silent
    /// operation with no flush after it, of a notification that the peer may lack, or of a close that got
    /// no proof of its writes.
    WorkLost {
        /// The endpoint.
        endpoint: EndpointId,
        /// The first such failure.
        failure: Failure,
    },
    /// A lane broke, and is being replaced.
    LaneFailed {
        /// Its endpoint.
        endpoint: EndpointId,
        /// Its local rail.
        rail: u16,
        /// Why.
        cause: Cause,
        /// The device's own code for it, or 0.
        vendor_code: u8,
    },
    /// An endpoint's work takes other rails from now on.
    Rerouted {
        /// The endpoint.
        endpoint: EndpointId,
    },
    /// Events were not taken in time, and the oldest were dropped.
    Missed {
        /// How many.
        count: u32,
    },
}

/// What is known of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct EndpointInfo {
    /// Whether it takes work.
    pub connected: bool,
    /// The agreed protocol version, or 0 before there is one.
    pub version: u8,
    /// The number of the lanes that its work may take.
    pub lanes: u16,
    /// How many of them carry work now.
    pub lanes_live: u16,
    /// The local rail of its first lane.
    pub rail: u16,
    /// The local rails of all its lanes, with bit 0 for rail 0.
    pub rails: u32,
    /// Whether it is on another fabric because no RDMA lane has come up yet.
    pub awaits_rdma: bool,
    /// Why the probe of a new lane has last failed, if one has.
    pub probe_failure: Option<Cause>,
    /// Whether any of this side's work for it has not ended.
    pub has_work: bool,
    /// Why it ends, once it has begun to.
    pub ending: Option<Reason>,
    /// How many pings the peer has answered.
    pub pongs: u64,
    /// Whether it has imported a region that it reaches in messages, for want of
    /// [rendezvous buffers](crate::Worker::set_rendezvous_buffers).
    pub wants_rendezvous_buffers: bool,
}

//! Three kinds of bad news: a call was refused, a request failed, a connection ended.

use crate::driver::Cause;
use crate::memory::Rights;

/// Why a call was refused. A refused call has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// Back-pressure: there is no room now.
    #[error("{0}")]
    Full(Resource),
    /// The batch needs more of something than the worker has in all.
    #[error("the batch can never fit: it needs {needed} {}, and {} is {limit}", resource.unit(), resource.limit())]
    NeverFits {
        /// What it needs too much of.
        resource: Resource,
        /// How much.
        needed: u64,
        /// How much there is.
        limit: u64,
    },
    /// The endpoint's driver does not allow cancelling, and so no deadlines either.
    #[error("the endpoint's driver does not allow work to be cancelled")]
    Unsupported,
    /// The handle's object is gone, or belongs to another worker.
    #[error("the {0} handle is stale: its object is gone, or belongs to another worker")]
    Stale(Object),
    /// The range does not lie within the region.
    #[error("{length} bytes at offset {offset} do not fit the {object} of {region_bytes} bytes")]
    OutOfBounds {
        /// The local or the remote region.
        object: Object,
        /// Where the range starts.
        offset: u64,
        /// Its length.
        length: u64,
        /// The region's length.
        region_bytes: u64,
    },
    /// The region's owner did not grant this right.
    #[error("the remote region was registered without {0:?}")]
    MissingRight(Rights),
    /// The local region is [`READ_ONLY`](crate::Traits::READ_ONLY).
    #[error("the region is read-only: no get, write or peer can change it")]
    ReadOnly,
    /// The two ranges of a transfer are in the same memory, and share bytes without being equal.
    #[error(
        "the local and the remote range overlap in the same memory: copy through another buffer"
    )]
    Overlap,
    /// Atomics work on words whose address is a multiple of 8.
    #[error("the word at offset {offset} is not aligned to 8 bytes, as an atomic needs")]
    Misaligned {
        /// The word's offset in the region.
        offset: u64,
    },
    /// The endpoint has no lane to the device that does this region's atomics.
    #[error("the region's atomics go through a device that this endpoint does not reach")]
    AtomicDomain,
    /// The region is [`NIC_ONLY`](crate::Traits::NIC_ONLY), and the CPU would have to copy it.
    #[error(
        "the {0} is device memory, which needs a NIC or copy hooks: give it hooks, or pin both regions and connect again if the endpoint is older than it"
    )]
    NeedsNic(Object),
    /// The notification is longer than the peer takes.
    #[error("a notification holds at most 1 MiB, or 1,024 bytes to or from firmware, not {length}")]
    NotificationTooLong {
        /// Its length.
        length: usize,
    },
    /// One of the two workers was built with no room for notifications.
    #[error("this worker or its peer has no room for notifications")]
    NoNotifications,
    /// The endpoint is not connected yet, or is closing.
    #[error("the endpoint is not connected: it is still connecting, or closing")]
    NotConnected,
    /// Requests or tasks that have not ended use the object.
    #[error("the {0} is in use: wait for its work to end")]
    Busy(Object),
    /// The bytes are not a descriptor.
    #[error(
        "these bytes are not a region descriptor: they are cut short, damaged or of a later format"
    )]
    BadDescriptor,
    /// The descriptor comes from a worker other than the endpoint's peer.
    #[error(
        "the descriptor is not from this endpoint's peer, or is from before the peer restarted"
    )]
    ForeignDescriptor,
    /// An argument or a setting is outside its range.
    #[error("{0}")]
    Invalid(&'static str),
}

/// Refuses an argument or a setting that breaks `rule`.
pub(crate) const fn require(condition: bool, rule: &'static str) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::Invalid(rule)) }
}

/// What a worker can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Resource {
    /// Request slots.
    #[error(
        "every request slot is in use: make progress and take completions, or raise the limit `requests`"
    )]
    Requests,
    /// The peer's room for notifications from this endpoint.
    #[error("the peer has no room for another notification: make progress until it has read one")]
    Notifications,
    /// Endpoint slots.
    #[error("every endpoint slot is in use: close one, or raise the limit `endpoints`")]
    Endpoints,
    /// Lane slots.
    #[error("every lane is in use: close an endpoint, or raise the limit `lanes`")]
    Lanes,
    /// Region slots.
    #[error("every region slot is in use: deregister one, or raise the limit `regions`")]
    Regions,
    /// Slots for peers' regions.
    #[error("every slot for a remote region is in use: release one, or raise the limit `remotes`")]
    Remotes,
    /// Batch slots.
    #[error(
        "every batch slot is in use: let a batch end and free it, or raise the limit `batches`"
    )]
    Batches,
    /// Task slots.
    #[error("too few task slots are free: let a batch end and free it, or raise the limit `tasks`")]
    Tasks,
    /// Slots for block lists.
    #[error("too many block lists are pending: make progress until one has ended")]
    BlockLists,
    /// The bytes that pending tasks may have.
    #[error(
        "too many bytes are pending in tasks: make progress until some have ended, or raise `task_bytes_max`"
    )]
    TaskBytes,
    /// The memory that a table needs to grow.
    #[error("the system has no memory left for more of the worker's tables")]
    Memory,
}

impl Resource {
    /// This one if its table has no `room` left, and else the memory for that.
    pub(crate) const fn or_memory(self, room: u32) -> Error {
        Error::Full(if crate::HAS_GROWTH && room > 0 { Self::Memory } else { self })
    }

    const fn limit(self) -> &'static str {
        match self {
            Self::TaskBytes => "`task_bytes_max`",
            Self::Tasks => "the limit `tasks`",
            _ => "the limit",
        }
    }

    const fn unit(self) -> &'static str {
        match self {
            Self::TaskBytes => "bytes",
            Self::Tasks => "task slots",
            Self::BlockLists => "block lists",
            Self::Batches => "batch slots",
            _ => "slots",
        }
    }
}

/// What a handle names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Object {
    /// A request, until its completion is taken.
    #[error("request")]
    Request,
    /// A batch, until it is freed.
    #[error("batch")]
    Batch,
    /// An endpoint, until it has closed.
    #[error("endpoint")]
    Endpoint,
    /// A region, until it is deregistered.
    #[error("local region")]
    Region,
    /// A peer's region, until it is released or its endpoint has closed.
    #[error("remote region")]
    Remote,
}

/// Why a request or a task ended without success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Failure {
    /// The peer does not know the key, or it does not cover the range or the right.
    #[error("the peer refused the region's key: it was deregistered, or the descriptor is wrong")]
    WrongKey,
    /// The CPU could not copy to or from the local region, or a block id has changed to one that is
    /// out of range.
    #[error("the local region could not be accessed")]
    LocalMemory,
    /// The peer's CPU could not copy to or from its region.
    #[error("the peer could not access its region")]
    RemoteMemory,
    /// A device refused the work for another reason, or its lanes kept failing under it.
    #[error("{0}")]
    Device(Cause),
    /// It took no effect, because it was behind a fence and work before that fence failed.
    #[error("work before a fence failed, so this was not done: acknowledge the endpoint to go on")]
    FenceBroken,
    /// It may or may not have taken effect, and could not safely be tried again.
    #[error("the lane or the peer was lost, and the operation may or may not have taken effect")]
    Indeterminate,
    /// The endpoint or the only rail that could serve it was lost. An operation has changed nothing at
    /// the peer, and a task only the bytes that it counts. A get may have filled part of its buffer.
    #[error("the peer could no longer be reached")]
    Disconnected,
    /// It was cancelled, and may have been done in part.
    #[error("it was cancelled")]
    Cancelled,
    /// Its deadline passed, and it may have been done in part.
    #[error("its deadline passed")]
    TimedOut,
    /// The peer revoked this side's access. It may have been done in part, and no more of it lands.
    #[error("the peer revoked this side's access to its memory: connect again to get it back")]
    Revoked,
}

impl Failure {
    /// The first failure stands, unless the second leaves in doubt whether memory is quiet.
    #[inline(always)]
    pub(crate) fn graver(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        second.filter(|&second| second == Self::Indeterminate).or(first).or(second)
    }

    /// The first failure stands, unless it is a cancel, of which the application knows.
    pub(crate) fn first_loss(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        first.filter(|&first| first != Self::Cancelled).or(second).or(first)
    }
}

/// Why an endpoint ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reason {
    /// This side closed it, after all of its work had ended and was visible.
    #[error("it was closed")]
    Closed,
    /// This side closed it, and work that it had accepted has failed without the application's having
    /// seen or acknowledged that.
    #[error("it was closed, but some of its work has not taken effect")]
    Incomplete,
    /// This side closed it by force.
    #[error("it was closed by force")]
    Aborted,
    /// This side revoked the peer's access.
    #[error("this side revoked the peer's access")]
    Revoked,
    /// The peer revoked this side's access.
    #[error("the peer revoked this side's access")]
    PeerRevoked,
    /// The peer closed it.
    #[error("the peer closed the connection")]
    PeerClosed,
    /// The control channel could not be made, or broke.
    #[error("the control channel to the peer is gone: the peer has exited, or cannot be reached")]
    ControlLost,
    /// The peer did not answer in time.
    #[error("the peer did not answer in time: it is gone, or makes no progress")]
    TimedOut,
    /// Another worker answered at the address.
    #[error(
        "another worker answered at this address: the peer has restarted, so get its new address"
    )]
    WrongPeer,
    /// The two sides have no protocol version in common.
    #[error("the two sides have no protocol version in common")]
    NoCommonVersion,
    /// No rail of one side can reach a rail of the other.
    #[error("the two sides have no fabric in common: check the driver and link layer of each")]
    NoCommonFabric,
    /// The peer has no lane to spare.
    #[error("the peer has no lane to spare")]
    NoRoom,
    /// No lane could be set up, or every lane kept failing.
    #[error("no lane to the peer works: check the links, GIDs, routes and firewalls of both sides")]
    NoLane,
    /// One side sent something that the protocol forbids.
    #[error("one side broke the protocol")]
    Protocol,
}

//! What an application says of a batch, and what it is told.

use crate::error::Failure;
use crate::operation::{Local, Remote};

/// One transfer of a batch, with a status and a cancel of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Task<'a> {
    /// Copies the local range to the peer.
    Put(Local, Remote),
    /// Fills the local range from the peer.
    Get(Local, Remote),
    /// Copies each local block to its remote one.
    PutBlocks(&'a BlockList<'a>),
    /// Fills each local block from its remote one.
    GetBlocks(&'a BlockList<'a>),
}

/// The same blocks in each of many pairs of regions, such as the layers of a paged cache.
///
/// It takes a task slot, and one more for each pair, however many blocks there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct BlockList<'a> {
    /// For each pair, the local range that holds its blocks, and where the remote block 0 starts.
    pub regions: &'a [(Local, Remote)],
    /// The length of each block.
    pub block_bytes: u64,
    /// How many blocks are moved in each pair.
    pub count: u32,
    /// Which local blocks.
    pub local: Blocks,
    /// Which remote blocks.
    pub remote: Blocks,
}

/// Where the blocks of one side of a [`BlockList`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Blocks {
    /// Block number `n` starts at `n` times this.
    pub stride_bytes: u64,
    /// A local range with the number of each block as a native-endian `u32`, which is read as the
    /// task goes. Without it, the blocks are 0, 1, 2 and so on.
    pub ids: Option<Local>,
}

/// How large a share of an endpoint's lanes a batch gets while others wait. Each priority gets four
/// times the bytes of the next, so none starves. Batches of one priority run in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Priority {
    /// For what somebody waits on.
    High,
    /// The default.
    #[default]
    Normal,
    /// For work in the background.
    Low,
}

/// How a batch is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub struct BatchOptions<'a> {
    pub(super) priority: Priority,
    pub(super) timeout_us: Option<u64>,
    pub(super) notification: Option<&'a [u8]>,
    pub(super) merges: bool,
}

impl<'a> BatchOptions<'a> {
    /// Normal priority, no deadline, no notification, and merging.
    pub const fn new() -> Self {
        Self { priority: Priority::Normal, timeout_us: None, notification: None, merges: true }
    }

    /// Sets its priority.
    pub const fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Cancels it this long after its submission. What that stops ends as [`Failure::TimedOut`].
    pub fn timeout(self, timeout: core::time::Duration) -> Self {
        Self { timeout_us: Some(timeout.as_micros().try_into().unwrap_or(u64::MAX)), ..self }
    }

    /// Sends a copy of these bytes to the peer's application, if and when every task has completed
    /// and is visible. The batch ends after that.
    pub const fn notification(self, bytes: &'a [u8]) -> Self {
        Self { notification: Some(bytes), ..self }
    }

    /// Sets whether tasks or blocks that follow each other in both memories may share a slice.
    pub const fn merging(self, merges: bool) -> Self {
        Self { merges, ..self }
    }
}

impl Default for BatchOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// How far a task or a batch has come. Once it has ended, this never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Status {
    /// How it ended, or `None` while it is pending. A batch has the failure of the first task that
    /// ended with one, or [`Failure::Indeterminate`] if any did. It has [`Failure::Cancelled`] only if
    /// no task has another.
    pub result: Option<Result<(), Failure>>,
    /// The bytes that are known to have arrived. They need not be a prefix. While a put, or a get
    /// into device memory, is pending or in doubt, they have reached a NIC and may not be seen yet.
    pub bytes: u64,
}

/// When things happened to a batch, by the time that the worker had last been told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Timings {
    /// From its submission to its first slice, if it has had one.
    pub queued_us: Option<u64>,
    /// From its submission to its end, if it has ended.
    pub total_us: Option<u64>,
}

//! What a worker counts. Reading any of it allocates nothing and changes nothing.

/// What has gone over some lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
// Side by side, the two that each post adds to would be added as a vector, which takes longer.
#[repr(C)]
pub struct Traffic {
    /// This side's puts, gets and atomics that were posted. Each slice and each retry counts.
    pub operations: u64,
    /// Pieces of work that were queued again after their lane was lost.
    pub retries: u64,
    /// The bytes of the operations.
    pub bytes: u64,
    /// Lanes that were replaced after a fault of the transport.
    pub failovers: u64,
    /// The pieces of peers' puts, gets and atomics that this side's CPU has served. It does not see those that a
    /// NIC or a mapping serves.
    pub served_operations: u64,
    /// Their bytes.
    pub served_bytes: u64,
}

impl Traffic {
    pub(crate) const NONE: Self = Self {
        operations: 0,
        bytes: 0,
        retries: 0,
        failovers: 0,
        served_operations: 0,
        served_bytes: 0,
    };

    #[inline(always)]
    pub(crate) const fn count(&mut self, operations: u64, bytes: u64) {
        self.operations = self.operations.wrapping_add(operations);
        self.bytes = self.bytes.wrapping_add(bytes);
    }

    pub(crate) const fn count_served(&mut self, bytes: u32) {
        self.served_operations = self.served_operations.wrapping_add(1);
        self.served_bytes = self.served_bytes.wrapping_add(bytes as u64);
    }

    /// The sums of two.
    #[must_use]
    pub const fn plus(self, other: Self) -> Self {
        Self {
            operations: self.operations.wrapping_add(other.operations),
            bytes: self.bytes.wrapping_add(other.bytes),
            retries: self.retries + other.retries,
            failovers: self.failovers + other.failovers,
            served_operations: self.served_operations.wrapping_add(other.served_operations),
            served_bytes: self.served_bytes.wrapping_add(other.served_bytes),
        }
    }
}

/// The counters of one endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct EndpointCounters {
    /// The traffic of the endpoint's lanes.
    pub traffic: Traffic,
    /// Operations and tasks that a cancel or a deadline found pending.
    pub cancellations: u64,
    /// Requests and batches that waited behind a fence.
    pub fence_waits: u64,
    /// The most slices that it has had under way at once.
    pub slices_peak: u32,
}

impl EndpointCounters {
    pub(crate) const NONE: Self =
        Self { traffic: Traffic::NONE, cancellations: 0, fence_waits: 0, slices_peak: 0 };
}

/// The counters of one rail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct RailCounters {
    /// The traffic of the rail's lanes, past and present.
    pub traffic: Traffic,
    /// The bytes of the slices that are posted on it, which count against its quota.
    pub posted_bytes: u64,
    /// The most bytes of slices that have been posted on the rail at once.
    pub posted_bytes_peak: u64,
    /// The lanes that it has now.
    pub lanes: u16,
}

impl RailCounters {
    pub(crate) const NONE: Self =
        Self { traffic: Traffic::NONE, posted_bytes: 0, posted_bytes_peak: 0, lanes: 0 };

    pub(crate) fn charge(&mut self, bytes: u64) {
        self.posted_bytes += bytes;
        self.posted_bytes_peak = self.posted_bytes_peak.max(self.posted_bytes);
    }
}

/// The most that a worker's pools have held at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Peaks {
    /// Request slots.
    pub requests: u32,
    /// Batch slots.
    pub batches: u32,
    /// Task slots.
    pub tasks: u32,
    /// Slices under way.
    pub slices: u32,
    /// The bytes of pending tasks.
    pub task_bytes: u64,
}

/// How often a worker's work has had to wait, or to take a slower method, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Counters {
    /// Requests that waited behind a fence.
    pub parked: u64,
    /// Lanes that were flushed for a fence or a close.
    pub fence_probes: u64,
    /// Pieces of operations that went as messages.
    pub software_pieces: u64,
    /// Pieces that went natively through a local bounce buffer.
    pub staged_pieces: u64,
    /// Pieces that went by rendezvous.
    pub rendezvous_pieces: u64,
    /// Times that a piece had to wait for a bounce buffer.
    pub bounce_waits: u64,
    /// Lane generations that both sides have retired.
    pub lanes_retired: u64,
    /// Pieces that were queued again after their lane was retired.
    pub replays: u64,
    /// Notifications that arrived again, and were dropped.
    pub duplicates: u64,
}

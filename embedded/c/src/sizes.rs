//! The sizes from which the header's macros compute an engine's storage.
//!
//! They are the same on every processor, and are those of a 64-bit one, rounded up. Each build of the archive checks them
//! against the Rust types.

use crate::code::CallError;
use tidewire_core::Limits;

/// The alignment of an engine's storage.
pub const TW_STORAGE_ALIGN: usize = 64;
/// The storage that every engine takes.
pub const TW_ENGINE_BYTES: usize = 5632;
/// The storage for each request.
pub const TW_REQUEST_BYTES: usize = 64;
/// The storage for each endpoint, with the buffers of its control channel.
pub const TW_ENDPOINT_BYTES: usize = 7552;
/// The storage for each unread notification of an endpoint, in both directions.
pub const TW_NOTIFICATION_SLOT_BYTES: usize = 2080;
/// The storage for each lane.
pub const TW_LANE_BYTES: usize = 1088;
/// What a lane that is a stream takes besides.
pub const TW_STREAM_LANE_BYTES: usize = 2368;
/// What a lane on mlx5 rings takes besides.
pub const TW_MLX5_LANE_BYTES: usize = 128;
/// The storage for each unit of a lane's depth.
pub const TW_UNIT_BYTES: usize = 48;
/// The storage for each piece of a lane's window.
pub const TW_PIECE_BYTES: usize = 128;
/// The storage for each region, with one of a peer's and one name.
pub const TW_REGION_BYTES: usize = 288;

/// The default of `lane_depth`.
pub const TW_DEFAULT_LANE_DEPTH: u32 = 16;
/// The default of `window`.
pub const TW_DEFAULT_WINDOW: u32 = 2;
/// The default of `notifications`.
pub const TW_DEFAULT_NOTIFICATIONS: u32 = 1;

/// The sizes of an engine's tables. A full table refuses a call with `TW_ERROR_FULL`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_limits_t {
    /// Operations that are pending or whose completion has not been taken, and 2 for flushes.
    pub requests: u32,
    /// Peers, with those that are connecting or closing.
    pub endpoints: u32,
    /// Lanes of all endpoints together. An endpoint that this engine calls has one.
    pub lanes: u32,
    /// Local regions. There is room for as many regions of peers, and for as many names.
    pub regions: u32,
    /// Unfinished units of work on a lane: a power of two up to 512, and at least 8 on mlx5 rings.
    pub lane_depth: u32,
    /// Pieces of software operations under way on a lane: a power of two up to 256.
    pub window: u32,
    /// Unread notifications from a peer: a power of two up to 1,024.
    pub notifications: u32,
}

impl tw_limits_t {
    pub(crate) fn checked(&self) -> Result<Limits, CallError> {
        let or = |value: u32, default| if value == 0 { default } else { value } as usize;
        let mut limits = Limits::DEFAULT;
        (limits.requests, limits.endpoints) = (self.requests as usize, self.endpoints as usize);
        (limits.lanes, limits.regions) = (self.lanes as usize, self.regions as usize);
        limits.remotes = limits.regions;
        limits.lane_depth = or(self.lane_depth, TW_DEFAULT_LANE_DEPTH);
        limits.window = or(self.window, TW_DEFAULT_WINDOW);
        limits.notifications = or(self.notifications, TW_DEFAULT_NOTIFICATIONS);
        (limits.batches, limits.tasks, limits.slices) = (0, 0, 0);
        limits.check()?;
        Ok(limits)
    }
}

/// What the header's macros give, for limits that have been checked. It cannot overflow.
pub(crate) fn storage_bytes(limits: &Limits, rail_lane_bytes: usize) -> u64 {
    let lane = TW_LANE_BYTES
        + rail_lane_bytes
        + limits.lane_depth * TW_UNIT_BYTES
        + limits.window * TW_PIECE_BYTES;
    let endpoint = TW_ENDPOINT_BYTES + limits.notifications * TW_NOTIFICATION_SLOT_BYTES;
    let tables = [
        (1, TW_ENGINE_BYTES),
        (limits.requests, TW_REQUEST_BYTES),
        (limits.regions, TW_REGION_BYTES),
        (limits.endpoints, endpoint),
        (limits.lanes, lane),
    ];
    tables.iter().map(|&(count, bytes)| count as u64 * bytes as u64).sum()
}

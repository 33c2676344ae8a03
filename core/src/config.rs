//! How a worker behaves, and how much it can hold.

use crate::HAS_BATCHES;
use crate::collections::Pool;
use crate::error::{Error, require};
use crate::id::WorkerId;

/// The most rails that a worker can have.
pub const RAILS_MAX: usize = 32;
/// The most lanes that an endpoint can have. A lane's *ordinal* is its place among them, and sets
/// of lanes are masks of ordinals.
pub const LANES_PER_ENDPOINT_MAX: u16 = u64::BITS as u16;
/// The oldest protocol version that is served.
pub const VERSION_MIN: u8 = 1;
/// The newest protocol version. It adds rendezvous, and the completion header's flags.
pub const VERSION_MAX: u8 = 2;
/// About the most that one turn of progress has the CPU copy, for each of receiving, answering and posting.
pub const TURN_BYTES: u64 = 1 << 20;
/// A lane that is paired anew goes through so many of a side's rails, or all that are paired. Imports keep the keys of each.
pub(crate) const RAIL_CHOICES_MAX: usize = 8;
/// The request slots that are kept for flushes.
pub(crate) const FLUSH_SLOTS: u32 = 2;

/// A worker's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Config {
    /// The worker's id, which is not 0. Its counters start at the low 32 bits, and the generations
    /// of its handles at the low 44.
    pub id: WorkerId,
    /// A second id by which callers may ask for it, so that several workers can share an address.
    pub alias: Option<WorkerId>,
    /// The newest protocol version to speak. Cap it for a rolling upgrade.
    pub version_max: u8,
    /// The lanes to open on each pair of rails when this worker calls, up to 64 in all.
    pub lanes_per_rail: u16,
    /// The longest slice of a task, and of an operation on an endpoint with several lanes.
    pub slice_bytes_max: u32,
    /// The quota of each rail: the most bytes of slices that are posted on it, beyond what each lane is
    /// sure of, which is one slice or an eighth of this. A lane takes at most half of what it finds, and batches of normal and low priority
    /// see only a half and a quarter of the quota. Long operations have as many again on each lane.
    pub rail_bytes_max: u64,
    /// The most bytes that pending tasks may have in all.
    pub task_bytes_max: u64,
    /// Within this time all work ends for a peer that is gone, or to which no lane works. A peer may
    /// take as long over a handshake or over replacing a lane, and may stall a close for as long.
    pub timeout_us: u64,
    /// Whether a lane that fails is replaced, and its work tried again. If not, the endpoint ends.
    pub failover: bool,
    /// How often the same work is tried again, for each of its endpoint's lanes.
    pub retries_max: u8,
    /// Whether peers may send long notifications, whose [parts](crate::Worker::notification_part) the embedder joins.
    pub joins_notifications: bool,
    /// Whether a peer to which no RDMA lane comes up gets a lane on another fabric, until one does.
    pub falls_back: bool,
    /// Whether device memory may be registered after peers have connected, so that they get lanes near every device.
    pub expects_devices: bool,
}

impl Config {
    /// The default settings.
    pub const fn new(id: WorkerId) -> Self {
        Self {
            id,
            alias: None,
            version_max: VERSION_MAX,
            lanes_per_rail: 1,
            slice_bytes_max: 256 << 10,
            rail_bytes_max: 16 << 20,
            task_bytes_max: 1 << 40,
            timeout_us: 10_000_000,
            failover: true,
            retries_max: 4,
            joins_notifications: false,
            falls_back: true,
            expects_devices: false,
        }
    }

    /// The longest piece of an operation on an endpoint with one lane. The quota holds several, so that
    /// the lane never drains between them.
    pub(crate) fn piece_bytes_max(&self) -> u32 {
        u32::try_from(self.rail_bytes_max / 4).unwrap_or(u32::MAX).max(self.slice_bytes_max)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        require(self.id.0 != 0, "a worker's id is not 0")?;
        require(
            (VERSION_MIN..=VERSION_MAX).contains(&self.version_max),
            "the protocol version is 1 or 2",
        )?;
        require(
            (1..=LANES_PER_ENDPOINT_MAX).contains(&self.lanes_per_rail),
            "a rail has 1 to 64 lanes to a peer",
        )?;
        require(self.slice_bytes_max > 0, "a slice has at least 1 byte")?;
        require(
            self.task_bytes_max < u64::MAX,
            "the bytes of pending tasks have a limit below 2^64 - 1",
        )?;
        require(self.timeout_us > 0, "the timeout is at least 1 microsecond")
    }
}

/// The sizes of a worker's tables.
///
/// Tables that [grow](crate::Arena::supply) take their room as it is needed. The pending work of one endpoint then
/// does not count against another's `requests`, `batches` and `tasks`, so a peer that stalls takes nothing from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Limits {
    /// Request slots, of which 2 are kept for flushes: at least 3, and at most 1,048,575 together
    /// with `batches`.
    pub requests: usize,
    /// Peers: 1 to 65,535.
    pub endpoints: usize,
    /// Lanes of all endpoints together: 1 to 65,535.
    pub lanes: usize,
    /// Local regions: at most 65,535.
    pub regions: usize,
    /// Peers' regions: at most 1,048,575.
    pub remotes: usize,
    /// Unfinished units of work on each lane: a power of two, at most 512.
    pub lane_depth: usize,
    /// Unacknowledged software pieces on each lane, each way: a power of two, at most 256.
    pub window: usize,
    /// Unread notifications on each endpoint, each way: 0, or a power of two up to 1,024.
    pub notifications: usize,
    /// Batches that have not been freed, and pending block lists: at most 65,535.
    pub batches: usize,
    /// Their tasks: at most 1,048,575.
    pub tasks: usize,
    /// Slices that are under way, of which an endpoint takes at most half of those that it finds
    /// free. At least 1, if there are batches, and at most 2³⁰.
    pub slices: usize,
}

impl Limits {
    /// Sizes that suit a host, whose tables grow.
    pub const DEFAULT: Self = Self {
        requests: 4096,
        endpoints: 4096,
        lanes: 65_535,
        regions: 65_000,
        remotes: 1_048_575,
        lane_depth: 128,
        window: 256,
        notifications: 8,
        batches: 4096,
        tasks: 1_048_575,
        slices: 1 << 30,
    };

    /// Each batch has a request slot of its own.
    pub(crate) const fn request_slots(&self) -> usize {
        self.requests.saturating_add(self.batches)
    }

    /// Says which limit is out of range, if any is.
    pub fn check(&self) -> Result<(), Error> {
        let (slots_max, short_max) = (Pool::<()>::SLOTS_MAX, usize::from(u16::MAX));
        let is_power = |count: usize, max| count.is_power_of_two() && count <= max;
        require(
            self.requests > FLUSH_SLOTS as usize && self.request_slots() <= slots_max,
            "a worker has at least 3 requests, and at most 1,048,575 requests and batches",
        )?;
        require(self.batches <= short_max, "a worker has at most 65,535 batches")?;
        require(
            HAS_BATCHES || self.batches | self.slices == 0,
            "batches and slices need the feature `batches` of tidewire-core",
        )?;
        require(self.tasks <= slots_max, "a worker has at most 1,048,575 tasks")?;
        require(self.slices <= 1 << 30, "a worker has at most 2^30 slices")?;
        require(
            self.batches == 0 || self.slices > 0,
            "a worker with batches has at least 1 slice",
        )?;
        require((1..=short_max).contains(&self.endpoints), "a worker has 1 to 65,535 endpoints")?;
        require((1..=short_max).contains(&self.lanes), "a worker has 1 to 65,535 lanes")?;
        require(self.regions <= short_max, "a worker has at most 65,535 regions")?;
        require(self.remotes <= slots_max, "a worker has at most 1,048,575 remote regions")?;
        require(is_power(self.lane_depth, 512), "a lane's depth is a power of two, at most 512")?;
        require(is_power(self.window, 256), "the software window is a power of two, at most 256")?;
        require(
            is_power(self.notifications.max(1), 1024),
            "the room for notifications is 0, or a power of two up to 1,024",
        )
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

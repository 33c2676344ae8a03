//! The device's limits, and the choices that the environment makes.

use std::fmt::Display;
use std::num::{NonZeroU64, NonZeroUsize};
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use crate::report::fatal;

pub const QUEUE_ENTRIES_MAX: u32 = 1 << 15;
pub const SHARED_RECEIVE_QUEUES_MAX: u32 = 1 << 23;
pub const SHARED_RECEIVE_SEGMENTS_MAX: u32 = 31;
pub const SEND_ENTRY_BYTES_MAX: u16 = 1024;
pub const RECEIVE_ENTRY_BYTES_MAX: u16 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkLayer {
    InfiniBand,
    Roce,
}

/// Which RoCE interfaces share an IP subnet.
#[derive(Clone, Copy)]
pub enum Subnets {
    One,
    PerPlane,
    PerNic,
}

/// A command that can be made to fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusable {
    Open,
    /// The creation of an RC queue pair, as on a device without RC.
    ReliableTransport,
    CreateQueuePair,
    RegisterRegion,
    /// The registration of a dma-buf, as on a device without them.
    DmaBuf,
    CreateCompletionQueue,
    SharedReceiveQueue,
    /// A registration without relaxed ordering.
    StrictOrder,
    /// A registration of a device pointer, as without a peer-memory module.
    PeerMemory,
}

impl Refusable {
    const EXPECTED: &str = "a list of open, rc, create_qp, reg_mr, dma_buf, create_cq, srq, \
        strict_order or peer_memory, with commas";

    fn parse(name: &str) -> Option<Self> {
        match name {
            "open" => Some(Self::Open),
            "rc" => Some(Self::ReliableTransport),
            "create_qp" => Some(Self::CreateQueuePair),
            "reg_mr" => Some(Self::RegisterRegion),
            "dma_buf" => Some(Self::DmaBuf),
            "create_cq" => Some(Self::CreateCompletionQueue),
            "srq" => Some(Self::SharedReceiveQueue),
            "strict_order" => Some(Self::StrictOrder),
            "peer_memory" => Some(Self::PeerMemory),
            _ => None,
        }
    }

    pub fn is_refused_by(self, device: usize) -> bool {
        settings().refused.contains(&self) && device < settings().refusing_devices
    }
}

/// What each device reports and enforces.
pub struct Limits {
    pub region_bytes: u64,
    /// Whether a longer region is cut short instead of refused.
    pub truncates_regions: bool,
    pub regions: u32,
    /// One less than a power of two, since libmlx5 rounds each request up to that.
    pub completion_entries: u32,
    pub queue_pairs: u32,
    pub work_requests: u32,
    pub srq_entries: u32,
    /// READs and atomics that a queue pair may have outstanding, in either direction.
    pub read_depth: u8,
}

impl Limits {
    fn from_environment() -> Self {
        let lowered = |name, default: u32| at_most(name, default).unwrap_or(default);
        Self {
            region_bytes: number("NIC_MODEL_MR_BYTES_MAX").unwrap_or(u64::MAX),
            truncates_regions: switch("NIC_MODEL_MR_TRUNCATES").unwrap_or(false),
            regions: lowered("NIC_MODEL_MR_MAX", 1 << 24),
            completion_entries: (1 << (lowered("NIC_MODEL_CQE_MAX", (1 << 22) - 1) + 1).ilog2())
                - 1,
            queue_pairs: lowered("NIC_MODEL_QP_MAX", 1 << 18),
            work_requests: lowered("NIC_MODEL_QP_WR_MAX", QUEUE_ENTRIES_MAX),
            srq_entries: lowered("NIC_MODEL_SRQ_WR_MAX", QUEUE_ENTRIES_MAX - 1),
            read_depth: at_most("NIC_MODEL_RD_ATOMIC_MAX", 128).unwrap_or(16),
        }
    }
}

pub struct Settings {
    pub devices: usize,
    pub link: LinkLayer,
    pub gigabits_per_second: u64,
    /// The round trip on the virtual clock, without the time that packets take to send.
    pub round_trip: Duration,
    /// Whether the order of the names differs from the order on PCI.
    pub shuffles_names: bool,
    pub planes: usize,
    pub subnets: Subnets,
    /// How long the kernel waits for a neighbour that does not answer.
    pub resolution_timeout: Duration,
    /// How long a transition from INIT to RTR takes.
    pub transition_delay: Duration,
    /// Whether a request that nobody answers is sent again until its retries have run out.
    pub retry_timers: bool,
    pub blueflame: bool,
    pub message_bytes_max: u32,
    pub limits: Limits,
    /// `RLIMIT_MEMLOCK`.
    pub locked_bytes_max: u64,
    refused: Vec<Refusable>,
    /// Only the devices below this number refuse the commands in `refused`.
    refusing_devices: usize,
    /// Whether inline data is damaged on queue pairs that have scatter-to-CQE off.
    pub damages_direct: bool,
    /// One in this many WRITEs and READs has a byte changed.
    pub damage_one_in: Option<NonZeroU64>,
    /// The device that loses each request once.
    pub lossy_device: Option<usize>,
    /// How long it takes to send one again.
    pub resend_delay: Duration,
    pub reuses_keys: bool,
    /// Whether the packets of WRITEs and of READ responses are placed out of order.
    pub out_of_order: bool,
    /// Whether a region that asks for relaxed ordering gets it.
    pub relaxed_ordering: bool,
    /// How long writes to a GPU or to relaxed memory stay on PCIe, if nothing pushes them.
    pub write_delay: Duration,
    pub seed: u64,
    pub trace: bool,
}

/// The settings, as the environment had them when they were first needed.
pub fn settings() -> &'static Settings {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
        devices: variable("NIC_MODEL_DEVICES", "a number from 0 to 99", |text| {
            text.parse().ok().filter(|&count| count < 100)
        })
        .unwrap_or(1),
        link: variable("NIC_MODEL_LINK", "infiniband or roce", |text| match text {
            "infiniband" | "ib" => Some(LinkLayer::InfiniBand),
            "roce" => Some(LinkLayer::Roce),
            _ => None,
        })
        .unwrap_or(LinkLayer::InfiniBand),
        gigabits_per_second: variable("NIC_MODEL_GBPS", "100, 200 or 400", |text| {
            text.parse().ok().filter(|rate| matches!(rate, 100 | 200 | 400))
        })
        .unwrap_or(100),
        round_trip: Duration::from_nanos(number("NIC_MODEL_ROUND_TRIP_NS").unwrap_or(5000)),
        shuffles_names: variable("NIC_MODEL_NAMES", "ordered or shuffled", |text| match text {
            "ordered" => Some(false),
            "shuffled" => Some(true),
            _ => None,
        })
        .unwrap_or(false),
        planes: number("NIC_MODEL_PLANES").map_or(1, NonZeroUsize::get),
        subnets: variable("NIC_MODEL_SUBNETS", "one, rail or nic", |text| match text {
            "one" => Some(Subnets::One),
            "rail" => Some(Subnets::PerPlane),
            "nic" => Some(Subnets::PerNic),
            _ => None,
        })
        .unwrap_or(Subnets::One),
        resolution_timeout: Duration::from_millis(number("NIC_MODEL_RESOLVE_MS").unwrap_or(1000)),
        transition_delay: Duration::from_millis(number("NIC_MODEL_RTR_MS").unwrap_or(0)),
        retry_timers: switch("NIC_MODEL_RETRY_TIMERS").unwrap_or(false),
        blueflame: switch("NIC_MODEL_BLUEFLAME").unwrap_or(true),
        message_bytes_max: at_most("NIC_MODEL_MESSAGE_BYTES_MAX", 1 << 31).unwrap_or(1 << 30),
        limits: Limits::from_environment(),
        locked_bytes_max: number("NIC_MODEL_LOCKED_BYTES_MAX").unwrap_or(u64::MAX),
        refused: variable("NIC_MODEL_REFUSE", Refusable::EXPECTED, |text| {
            text.split(',').map(Refusable::parse).collect()
        })
        .unwrap_or_default(),
        refusing_devices: number("NIC_MODEL_REFUSING_DEVICES").unwrap_or(usize::MAX),
        damages_direct: switch("NIC_MODEL_DAMAGE_DIRECT").unwrap_or(false),
        lossy_device: number("NIC_MODEL_LOSSY_DEVICE"),
        resend_delay: Duration::from_millis(number("NIC_MODEL_RESEND_MS").unwrap_or(1)),
        damage_one_in: number("NIC_MODEL_DAMAGE_ONE_IN").and_then(NonZeroU64::new),
        reuses_keys: switch("NIC_MODEL_REUSE_KEYS").unwrap_or(true),
        out_of_order: switch("NIC_MODEL_OUT_OF_ORDER").unwrap_or(true),
        relaxed_ordering: switch("NIC_MODEL_RELAXED_ORDERING").unwrap_or(true),
        write_delay: Duration::from_millis(number("NIC_MODEL_WRITE_DELAY_MS").unwrap_or(50)),
        seed: number("NIC_MODEL_SEED").unwrap_or(0),
        trace: switch("NIC_MODEL_TRACE").unwrap_or(false),
    });
    &SETTINGS
}

fn number<T: FromStr>(name: &str) -> Option<T> {
    variable(name, "a number", |text| text.parse().ok())
}

fn at_most<T: FromStr + PartialOrd + Display>(name: &str, most: T) -> Option<T> {
    variable(name, &format!("at most {most}"), |text| text.parse().ok().filter(|it| *it <= most))
}

fn switch(name: &str) -> Option<bool> {
    variable(name, "0 or 1", |text| match text {
        "0" => Some(false),
        "1" => Some(true),
        _ => None,
    })
}

/// Reads an environment variable. A misspelt value is fatal: ignored, it would let a test pass
/// without testing its subject.
fn variable<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    parse(&text).or_else(|| fatal(format_args!("{name} is '{text}': give {expected}")))
}

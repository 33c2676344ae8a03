//! What Tidewire's drivers for reliably connected (RC) queue pairs have in common, whoever writes
//! the rings. It needs neither `std` nor a heap.
//!
//! **This crate is a part of `tidewire`, and promises no API of its own,** beyond the types that
//! `tidewire` and `tidewire-mlx5` export.
//!
//! | Module | Job |
//! | --- | --- |
//! | `ledger` | The [`Ledger`] keeps a completion queue (CQ) from overrunning, and decides when and why a lane is reported as failed. Each lane has an [`Account`] with it |
//! | `buffer` | A [`LaneBuffer`] is the memory region (MR) that a lane needs for itself. All unsafe code is here |
//! | `received` | A [`ReceivedFrame`] holds a message until the core has taken it |
//! | `probe` | [`ProbeWords`] are what a peer has set aside for a lane's probes |
//!
//! [`abilities`] states what such a rail can do.

#![no_std]
#![deny(unsafe_code)]

#[allow(unsafe_code, reason = "the device writes its memory at any time")]
mod buffer;
mod ledger;
mod probe;
mod received;

pub use buffer::{LaneBuffer, MessageRoom, Outgoing};
pub use ledger::{Account, LaneFailure, Ledger};
pub use probe::ProbeWords;
pub use received::ReceivedFrame;

use tidewire_core::driver::{Abilities, Fabric, Native, Ordered, PAYLOAD_BYTES_MIN};

/// How many receive buffers a lane keeps posted by default, or brings to a shared receive queue.
pub const RECEIVE_DEPTH: u16 = 32;
/// The most unfinished work that a lane can be given room for.
pub const LANE_DEPTH_MAX: u16 = 4096;
/// The longest inline data: with the segments of a write, it fills a 256-byte BlueFlame buffer.
pub const INLINE_BYTES_MAX: u32 = 220;
/// The longest write or read. Devices give the top bit of a length other meanings.
pub const TRANSFER_BYTES_MAX: u32 = 1 << 30;

/// What a device can do, as far as that differs between devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// InfiniBand or RoCE.
    pub fabric: Fabric,
    /// Whether the device has 64-bit atomics on words in the host's byte order.
    pub atomics: bool,
    /// The longest inline data that its queue pairs take.
    pub inline_bytes_max: u32,
    /// The longest message that its port takes.
    pub transfer_bytes_max: u32,
}

/// The abilities of RC queue pairs on a device with these limits.
///
/// A read or an atomic follows all earlier writes, and the fence bit waits for reads and atomics.
/// Nothing else is promised: under adaptive routing, a device may place writes and the responses to
/// reads as they arrive, unasked. A driver adds the orders that it knows of or can ask for.
pub fn abilities(limits: Limits) -> Abilities {
    Abilities {
        fabric: limits.fabric,
        native: if limits.atomics { Native::all() } else { Native::TRANSFERS },
        ordered: Ordered::READ_AFTER_WRITE | Ordered::ATOMIC_AFTER_WRITE | Ordered::FENCE_BIT,
        inline_bytes_max: limits.inline_bytes_max.min(INLINE_BYTES_MAX),
        transfer_bytes_max: limits.transfer_bytes_max.min(TRANSFER_BYTES_MAX),
        payload_bytes_max: PAYLOAD_BYTES_MIN as u32,
        receive_depth: RECEIVE_DEPTH,
    }
}

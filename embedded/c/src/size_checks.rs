//! Fails the build of the archive if a size in the header is smaller than the Rust types need on its target.
//!
//! Other builds are not checked, since the rest of the workspace turns on features that make the types larger.

use crate::engine::tw_engine_t;
use crate::mlx5::tw_mlx5_t;
use crate::platform::{PlatformStream, tw_platform_t};
use crate::rail::Rail;
use crate::sizes::*;
use tidewire_embedded::mlx5::Slot;
use tidewire_embedded::{StaticStorage, StreamLane};

/// The tables for so many requests, endpoints, lanes and regions, with this depth, window and room for notifications.
macro_rules! tables {
    ($($size:literal)*; $($per_item:literal)*) => {
        size_of::<StaticStorage<PlatformStream, $($size,)* 1, $($per_item),*>>()
    };
}

/// The sizes are taken of 64 items at a time, so that padding does not count.
macro_rules! check {
    ($constant:ident >= ($more:expr, $fewer:expr) / 64) => {
        check!($constant >= ($more - $fewer).div_ceil(64));
    };
    ($constant:ident >= $bytes:expr) => {
        // A failure shows as a difference in the lengths of two arrays, which is the number of bytes that are missing.
        const _: [(); 0] = [(); usize::saturating_sub($bytes, $constant)];
    };
}

const EMPTY: usize = tables!(0 0 0 0; 0 0 0);
/// Each of fewer than 40 tables may need padding to 16 bytes, and the rail and its slots to 64.
const PADDING_BYTES: usize = 40 * 15 + 2 * 63;

check!(
    TW_ENGINE_BYTES
        >= EMPTY + size_of::<(tw_engine_t, Rail, tw_platform_t, tw_mlx5_t)>() + PADDING_BYTES
);
check!(TW_REQUEST_BYTES >= (tables!(64 0 0 0; 0 0 0), EMPTY) / 64);
check!(TW_ENDPOINT_BYTES >= (tables!(0 64 0 0; 0 0 0), EMPTY) / 64);
check!(TW_NOTIFICATION_SLOT_BYTES >= (tables!(0 64 0 0; 0 0 1), tables!(0 64 0 0; 0 0 0)) / 64);
check!(TW_LANE_BYTES >= (tables!(0 0 64 0; 0 0 0), EMPTY) / 64);
check!(TW_UNIT_BYTES >= (tables!(0 0 64 0; 1 0 0), tables!(0 0 64 0; 0 0 0)) / 64);
check!(TW_PIECE_BYTES >= (tables!(0 0 64 0; 0 1 0), tables!(0 0 64 0; 0 0 0)) / 64);
check!(TW_REGION_BYTES >= (tables!(0 0 0 64; 0 0 0), EMPTY) / 64);
check!(TW_STREAM_LANE_BYTES >= size_of::<StreamLane<PlatformStream>>());
check!(TW_MLX5_LANE_BYTES >= size_of::<Slot>());

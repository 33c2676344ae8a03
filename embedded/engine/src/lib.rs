//! Tidewire for firmware. An [`Engine`] is the core's worker with its control channels and its main loop, so it can
//! call a host or be called by one. It needs no `std`, heap, 64-bit atomics or `unsafe`. `docs/firmware.md` is its manual.
//!
//! The embedder supplies three things:
//!
//! - A [`Board`] has the clock and random bytes, and makes the byte [`Stream`]s that lead to peers.
//! - A [`StaticStorage`] holds all tables and buffers.
//! - A [`Rail`] moves the data. [`Streams`] uses further byte streams, and meets a host's tcp driver. The mlx5
//!   [`Rings`](mlx5::Rings) meet a host's RDMA drivers, on a board that makes [`QueuePairs`].
//!
//! Connections, names and waiting are calls of the engine. Puts, gets, atomics, fences, flushes and notifications are
//! calls of its [`worker`](Engine::worker). Nothing moves unless [`Engine::progress`] or a call that waits is running.

#![no_std]
#![forbid(unsafe_code)]

mod accept_queue;
mod board;
mod connection;
mod engine;
mod error;
mod lanes;
mod names;
mod rail;
mod ram;
mod storage;
mod wait;

pub use board::Board;
pub use engine::{Engine, Settings};
pub use error::{Cause, Error, LaneError};
pub use rail::{QueuePair, QueuePairs, Rail, Step};
pub use ram::{Bytes, Ram};
pub use storage::{StaticStorage, Storage};
pub use tidewire_channel::{self as channel, Closed, Stream};
pub use tidewire_core::memory::{Atomic, Keys, Memory, Rights};
pub use tidewire_core::{
    self as core, EndpointId, Event, Operation, RegionId, RemoteId, RequestId,
};
pub use tidewire_mlx5 as mlx5;
pub use tidewire_stream::{Lane as StreamLane, Streams};

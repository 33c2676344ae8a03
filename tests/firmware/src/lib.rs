//! What firmware supplies to Tidewire: room for the engine, and the queues of an mlx5 device.
//!
//! `example` runs transfers on it and checks them. `footprint` and `footprint_puts` are the images whose size is measured.

#![no_std]

mod engine;
mod queues;

pub use engine::{Engine, Home, LANES};
pub use queues::{LaneQueues, Mlx5, OneSidedMlx5, Queues, Rail, RailHome};
pub use tidewire_embedded::{Bytes, Ram};

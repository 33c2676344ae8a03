//! What firmware supplies to Tidewire: memory, room for the engine, and the queues of an mlx5 device.
//!
//! Two programs are built on it. `example` runs transfers and checks them, and `footprint` is what
//! gets measured.

#![no_std]

mod engine;
#[cfg(target_arch = "riscv64")]
mod millicode;
mod queues;
mod ram;

pub use engine::{Engine, Home, LANES};
pub use queues::{LaneQueues, Mlx5, Queues, RailHome};
pub use ram::{Bytes, Ram};

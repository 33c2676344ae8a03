//! Tidewire's direct driver for mlx5 devices (ConnectX-4 and later, BlueField): it writes work
//! queue entries (WQEs) and reads completion queue entries (CQEs) itself.
//!
//! It is verified against the vendor's library and a model of the device. It has not run on a NIC.
//!
//! # On Linux
//!
//! With the `dv` feature, which is on by default, `Mlx5` is a rail with the same surface as
//! `tidewire_verbs::Verbs`, and the lanes of the two can be connected to each other. libmlx5 is
//! loaded at run time, and only sets things up.
//!
//! # In firmware
//!
//! Without that feature the crate needs no `std`, heap or atomics. Whoever creates the device's
//! queues describes their memory, and gets the core's `Driver`:
//!
//! 1. Supply a [`Platform`], for doorbells, barriers and arming. [`Mmio`] is one.
//! 2. Make a [`CompletionRing`], and from it and a table of [`Slot`]s the [`Rings`].
//! 3. For each lane, [`attach`](Rings::attach) a [`SendRing`], a [`ReceiveRing`] and a
//!    [`LaneBuffer`]. [`connect`](Rings::connect) it once its queue pair is ready to send, and
//!    [`detach`](Rings::detach) it once that has been destroyed or reset.
//!
//! Queue pairs must be reliably connected, with scatter-to-CQE and WQE signatures off, and the
//! completion queue must have compression off. Work names memory by whatever addresses and keys the
//! device knows it by.
//!
//! Nothing that the device writes is believed: no CQE can cause a panic or an access out of bounds.
//! One that makes no sense fails its lane, or is dropped if it names none.
//!
//! # Modules
//!
//! Each uses only those above it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `wqe`, `cqe` | The formats of WQEs and CQEs |
//! | `barrier`, `platform` | Barriers, doorbells and arming |
//! | `queues` | The rings in memory: send queue (SQ), receive queue (RQ), shared receive queue (SRQ) and completion queue (CQ) |
//! | `lane`, `table` | One queue pair (QP), on which work becomes WQEs and CQEs become events, and the table of them |
//! | `rings` | The core's `Driver`, over rings that somebody else has created |
//! | `dv` | Creating the rings on Linux, through libmlx5 |

#![cfg_attr(not(any(feature = "dv", test)), no_std)]
#![deny(unsafe_code)]

#[allow(unsafe_code, reason = "barriers are inline assembly")]
pub mod barrier;
mod cqe;
#[cfg(feature = "dv")]
#[doc(hidden)]
#[allow(unsafe_code, reason = "it calls libmlx5")]
pub mod dv;
mod lane;
mod misfit;
#[allow(unsafe_code, reason = "it writes to device registers")]
mod platform;
#[allow(unsafe_code, reason = "the device shares their memory")]
mod queues;
#[allow(unsafe_code, reason = "it steps through the CQ by pointer")]
mod rings;
mod table;
mod wqe;

#[cfg(feature = "dv")]
#[doc(hidden)]
pub use dv::Mlx5;
pub use misfit::Misfit;
pub use platform::{Mmio, Platform};
pub use queues::cq::{CompletionLayout, CompletionRing};
pub use queues::rq::{ReceiveLayout, ReceiveRing};
pub use queues::sq::{SendLayout, SendRing};
pub use rings::{OneSidedRings, Rings, SendQueue};
pub use table::Slot;
pub use tidewire_rc::{LaneBuffer, Ledger, Limits, MessageRoom, ProbeWords};
pub use wqe::Block;

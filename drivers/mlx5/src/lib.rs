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

#![cfg_attr(not(any(feature = "dv", test)), no_std)]

pub mod barrier;
mod completion;
mod cqe;
#[cfg(feature = "dv")]
#[doc(hidden)]
pub mod dv;
mod lane;
mod platform;
mod receive;
mod rings;
mod send;
mod table;
mod wqe;

pub use completion::{CompletionLayout, CompletionRing};
#[cfg(feature = "dv")]
#[doc(hidden)]
pub use dv::Mlx5;
pub use platform::{Mmio, Platform};
pub use receive::{ReceiveLayout, ReceiveRing};
pub use rings::{Rings, SendQueue};
pub use send::{SendLayout, SendRing};
pub use table::Slot;
pub use tidewire_rc::{LaneBuffer, Ledger, Limits, ProbeWords};
pub use wqe::Block;

/// Why rings could not be put together: the rule that their description breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misfit(pub &'static str);

impl Misfit {
    fn unless(holds: bool, rule: &'static str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self(rule)) }
    }
}

impl core::fmt::Display for Misfit {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        out.write_str(self.0)
    }
}

impl core::error::Error for Misfit {}

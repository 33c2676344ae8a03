//! The core of Tidewire: one-sided put, get and atomics over several rails, with fences that never
//! block. It has no heap, no I/O, no clock and no `unsafe`, so it runs in firmware as it does on a host.
//!
//! A [`Worker`] is the whole engine. Its tables are the caller's [`Storage`], and it meets the world
//! at three seams:
//!
//! - [`driver`]: one *rail*, a local device port, moves work over *lanes*, each an ordered queue to
//!   a peer.
//! - [`memory`]: the bytes of a *region* are reached through a trait.
//! - [`control`]: slow work is asked for as chores, and reported back later.
//!
//! Inside, `endpoint`, `lane`, `request`, `region`, `remote`, `bounce` and `transfer` hold the state,
//! each part with its own invariants; `protocol` has the steps that change it; `wire` has the formats; and
//! `worker` joins them.
//!
//! Firmware that is short of room can turn off two default features: `batches`, and `fast-path`,
//! without which every operation takes the general path. `defmt` implements its `Format`.

#![no_std]
#![forbid(unsafe_code)]

#[macro_use]
mod macros;

/// The features that firmware may do without. They are constants, not conditions on items, so that
/// every build compiles the same code, and the optimiser drops what cannot be reached.
const HAS_BATCHES: bool = cfg!(feature = "batches");
const HAS_FAST_PATH: bool = cfg!(feature = "fast-path");
const HAS_RUNS: bool = HAS_BATCHES && HAS_FAST_PATH;

pub mod control;
pub mod driver;
pub mod memory;

mod batch;
mod bounce;
#[doc(hidden)]
pub mod collections;
mod config;
mod counters;
mod endpoint;
mod error;
mod id;
mod journal;
mod lane;
mod operation;
mod protocol;
mod region;
mod remote;
mod request;
mod roster;
mod storage;
mod transfer;
mod wire;
mod worker;

pub use batch::{BatchOptions, BlockList, Blocks, Priority, Status, Task, Timings};
pub use config::{Config, Limits, RAILS_MAX};
pub use counters::{Counters, EndpointCounters, Peaks, RailCounters, Traffic};
pub use endpoint::LANES_PER_ENDPOINT_MAX;
pub use error::{Error, Failure, Object, Reason, Resource};
pub use id::{BatchId, EndpointId, RegionId, RemoteId, RequestId, WorkerId};
pub use operation::{
    Completion, EndpointInfo, Event, Local, NOTIFICATION_BYTES_MAX, Notification, Operation, Remote,
};
pub use region::{AtomicDomain, RegionInfo, Traits};
pub use storage::{Arena, StaticStorage, Storage};
pub use wire::{VERSION_MAX, VERSION_MIN};
pub use worker::{Progress, Vacancy, Worker, descriptor_bytes};

#[cfg(doctest)]
#[doc = include_str!("../../docs/firmware.md")]
struct FirmwareManual;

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
//! Inside, each folder is one concern, and uses only those above it in this list:
//!
//! | Folder | Concern |
//! | --- | --- |
//! | `region` | Local and remote memory, and the *route* between two regions, which checks each claim |
//! | `wire` | The formats |
//! | `request` | The slots of requests, and the queue of completions |
//! | `lane` | A lane's ring of *units*, the *burst* that posts them, and the state of its connection |
//! | `endpoint` | One peer's order, queues, flushes, notifications and session |
//! | `emulation` | What a driver cannot do itself: software operations, staging and rendezvous |
//! | `batch` | Tasks, block lists and their schedule |
//! | `worker` | The public calls, and the wiring between the others |
//!
//! Work passes through these in a few forms. An *operation* is what the application submits. One that cannot be posted
//! at once becomes a *request* in its endpoint's queues, and is cut into *pieces*. Whatever a driver has been given is a
//! *unit* in its lane's ring, until it finishes. A notification travels as one or more *fragments*.
//!
//! Firmware that is short of room can turn off the default features `batches`, `growth`, `rerouting` and `staging`.
//! `defmt` implements its `Format`.

#![no_std]
#![forbid(unsafe_code)]

#[macro_use]
mod macros;

/// A constant, not a condition on items, so that every build compiles the same code, and the
/// optimiser drops what cannot be reached.
const HAS_BATCHES: bool = cfg!(feature = "batches");
const HAS_GROWTH: bool = cfg!(feature = "growth");
const HAS_REROUTING: bool = cfg!(feature = "rerouting");
const HAS_STAGING: bool = cfg!(feature = "staging");

pub mod control;
pub mod driver;
pub mod memory;
pub mod staging;

mod batch;
mod budget;
#[doc(hidden)]
pub mod collections;
mod config;
mod counters;
mod emulation;
mod endpoint;
mod error;
mod events;
mod id;
mod index;
mod lane;
mod operation;
mod region;
mod request;
mod wire;
mod worker;

pub use batch::{BatchOptions, BlockList, Blocks, Priority, Status, Task, Timings};
pub use collections::Supply;
pub use config::{
    Config, LANES_PER_ENDPOINT_MAX, Limits, RAILS_MAX, TURN_BYTES, VERSION_MAX, VERSION_MIN,
};
pub use counters::{Counters, EndpointCounters, Peaks, RailCounters, Traffic};
pub use driver::Transfer;
pub use error::{Error, Failure, Object, Reason, Resource};
pub use id::{BatchId, EndpointId, RegionId, RemoteId, RequestId, WorkerId};
pub use operation::{
    Completion, EndpointInfo, Event, LONG_NOTIFICATION_BYTES_MAX, Local, NOTIFICATION_BYTES_MAX,
    Notification, NotificationPart, Operation, Remote,
};
pub use region::{AtomicDomain, PART_OVERLAP_BYTES, PARTS_MAX, RegionInfo, Traits};
#[doc(hidden)]
pub use wire::Reader;
pub use worker::{
    Arena, Burst, Flow, LastUse, Progress, Shortfall, StagingUse, StaticStorage, Storage, Vacancy,
    Worker, descriptor_bytes,
};

#[cfg(doctest)]
#[doc = include_str!("../../docs/firmware.md")]
struct FirmwareManual;

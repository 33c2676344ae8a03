//! One-sided RDMA transfers: put, get, atomics and notifications, with fences that never block.
//!
//! A [`Worker`] belongs to one thread, and moves work only while that thread calls it. It makes
//! [`Region`]s of memory known, connects to other workers by their [`Address`], and reaches their
//! regions through [`Descriptor`]s. Addresses and descriptors have a text form, and travel over
//! anything.
//!
//! ```
//! use std::time::Duration;
//! use tidewire::{Rights, Worker};
//!
//! let timeout = Duration::from_secs(10);
//! let mut worker = Worker::new()?;
//! let (source, target) = (worker.allocate(5, Rights::empty())?, worker.allocate(5, Rights::WRITE)?);
//! source.write(0, b"hello")?;
//!
//! // A worker can be its own peer. Another would be sent the address and the descriptor.
//! let endpoint = worker.connect(worker.address())?;
//! worker.wait_connected(endpoint, timeout)?;
//! let remote = worker.import(endpoint, target.descriptor())?;
//!
//! worker.submit_silent(tidewire::Operation::Put(source.all(), remote.at(0)))?;
//! let flush = worker.flush(endpoint)?;
//! worker.wait(flush, timeout)?;
//! assert_eq!(target.to_vec()?, b"hello");
//! # Ok::<(), tidewire::Error>(())
//! ```
//!
//! An [`Engine`] does the same for programs with threads or futures, and makes progress by itself.
//! The ranks of a job form a [`Group`] of those, and share [`Window`]s and [`Fields`].
//!
//! The protocol is all in `tidewire-core`. This crate gives it memory, drivers and a control channel.

mod address;
mod atlas;
mod batch;
mod builder;
mod control;
mod descriptor;
mod engine;
mod error;
mod field;
mod fork;
mod group;
mod journal;
mod memory;
mod owned;
#[cfg(doctest)]
mod ownership;
mod rail;
mod region;
mod registry;
mod window;
mod worker;

pub use address::Address;
pub use batch::*;
pub use builder::Builder;
#[doc(hidden)]
pub use control::fuzz_control;
pub use control::{Answer, Lookup, NAME_BYTES_MAX};
pub use descriptor::Descriptor;
pub use engine::{Batch, Engine, FlushAll, OwnedNotification, Peer, Request, THREADS_MAX};
pub use error::{Error, Result};
pub use field::{Diagnostics, Field, Fields, Outcome, Policy, Reading, WRITE_ID_MAX};
pub use group::{
    Group, GroupBuilder, GroupError, RANKS_MAX, Segment, WaitHook, apportion, overlap, partition,
};
pub use memory::{CopyHooks, DeviceKind, DeviceMemory, PciAddress};
pub use rail::*;
pub use region::{Atomics, Pinning, Region, RegionOptions};
pub use tidewire_core::driver::Cause;
pub use tidewire_core::memory::{Atomic, Rights};
pub use tidewire_core::{
    Completion, Counters, EndpointId, EndpointInfo, Error as Refusal, Event, Failure, Limits,
    Local, NOTIFICATION_BYTES_MAX, Notification, Object, Operation, Reason, Remote, RemoteId,
    RequestId, Resource, WorkerId,
};
pub use window::{LockMode, Window};
pub use worker::Worker;

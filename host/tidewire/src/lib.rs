//! One-sided RDMA transfers: put, get, atomics and notifications, with fences that never block.
//!
//! An [`Engine`] makes [`Region`]s of memory known, connects to others by their [`Address`], and
//! reaches their regions by name or through [`Descriptor`]s. Addresses and descriptors have a text
//! form, and travel over anything. Each [`Peer`] takes the work for one connection.
//!
//! ```
//! use std::time::Duration;
//! use tidewire::{Engine, Rights};
//!
//! let timeout = Duration::from_secs(10);
//! let (server, client) = (Engine::new()?, Engine::new()?); // usually in two processes
//! let inbox = server.allocate(5, Rights::WRITE)?;
//! server.publish("inbox", &inbox)?;
//!
//! let source = client.allocate(5, Rights::empty())?;
//! source.write(0, b"hello")?;
//! let peer = client.connect(server.address())?;
//! let remote = peer.import_published("inbox", timeout)?;
//! peer.put(source.all(), remote.at(0))?.detach();
//! peer.flush()?.wait(timeout)?;
//! assert_eq!(inbox.to_vec()?, b"hello");
//! # Ok::<(), tidewire::Error>(())
//! ```
//!
//! An engine makes progress by itself. A [`Worker`] has the same calls for one thread, and moves work
//! only while that thread calls it. The ranks of a job form a [`Group`] of engines, and share
//! [`Window`]s and [`Fields`].
//!
//! The protocol is all in `tidewire-core`. This crate gives it memory, drivers and a control channel.

mod address;
mod atlas;
mod batch;
mod bounce;
mod builder;
mod control;
mod descriptor;
mod engine;
mod error;
mod field;
mod group;
mod history;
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

use tidewire_fork as fork;

pub use address::Address;
#[doc(hidden)]
pub use address::quote;
pub use batch::*;
pub use builder::Builder;
#[doc(hidden)]
pub use control::fuzz_control;
pub use control::{Answer, Lookup, NAME_BYTES_MAX};
pub use descriptor::Descriptor;
pub use engine::{
    Batch, Engine, FlushAll, OwnedNotification, Peer, PeerFlow, Request, THREADS_MAX,
};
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
    Completion, Counters, EndpointId, EndpointInfo, Error as Refusal, Event, Failure, Flow, Limits,
    Local, NOTIFICATION_BYTES_MAX, Notification, Object, Operation, Reason, Remote, RemoteId,
    RequestId, Resource, Shortfall, Transfer, WorkerId,
};
pub use window::{LockMode, Window};
pub use worker::{Burst, Worker};

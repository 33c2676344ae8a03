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
//! # A tour of the source
//!
//! The protocol is all in `tidewire-core`. This crate gives it memory, drivers, a control channel and threads. Each
//! folder is one concern, and uses only those above it in this table.
//!
//! | Folder | Concern |
//! | --- | --- |
//! | `base` | Errors, addresses and descriptors, and small tools: look-up by address, spinning and PCIe distance |
//! | `config` | Every setting: the builder, and the table from which variables, flags, C and Python take theirs |
//! | `gpu` | The CUDA driver: what a pointer leads to, streams, and staged copies |
//! | `memory` | The bytes behind a region: on the host, on a device, or behind copy hooks |
//! | `rail` | The drivers behind one type, and the choice of a worker's rails |
//! | `region` | Registering and pinning memory, bounce buffers, and deregistering what is dropped |
//! | `net` | The one listener, control channels, published names, and the slow steps of setting up lanes |
//! | `worker` | The core joined to all of the above, for one thread |
//! | `handoff` | How callers and a progress thread share a worker: the lock, sleeping and waking |
//! | `engine` | Workers with progress threads, their peers and handles, and metrics |
//! | `rma` | Groups, windows and fields, on the public API alone |
//!
//! `unsafe` is denied, except in the modules and functions that state a reason for it.

#![deny(unsafe_code)]

mod base;
mod config;
mod engine;
#[expect(unsafe_code, reason = "it calls the CUDA driver")]
mod gpu;
mod handoff;
mod memory;
mod net;
#[cfg(doctest)]
mod ownership;
mod rail;
mod region;
mod rma;
mod worker;

#[doc(hidden)]
pub use base::quote;
pub use base::{Address, Descriptor, Error, Result, SpinWait};
pub use config::{Builder, Driver, Setting};
#[doc(hidden)]
pub use config::{parse_bytes, parse_socket, parse_time};
pub use engine::{
    Batch, BlockIds, Engine, FlushAll, OwnedNotification, Peer, PeerFlow, Request, THREADS_MAX,
};
pub use memory::{Atomics, CopyHooks, DeviceKind, DeviceMemory, Pinning, RegionOptions};
#[doc(hidden)]
pub use net::fuzz_control;
pub use net::{Answer, Lookup};
pub use rail::{RailInfo, Route};
pub use region::Region;
pub use rma::{
    Diagnostics, Field, Fields, Group, GroupBuilder, GroupError, LockMode, Outcome, Policy,
    RANKS_MAX, Reading, Segment, WRITE_ID_MAX, WaitHook, Window, apportion, overlap, partition,
};
pub use tidewire_channel::names::NAME_BYTES_MAX;
pub use tidewire_core::driver::Cause;
pub use tidewire_core::memory::{Atomic, Rights};
pub use tidewire_core::{
    BatchId, BatchOptions, BlockList, Blocks, Completion, Counters, EndpointCounters, EndpointId,
    EndpointInfo, Error as Refusal, Event, Failure, Flow, Limits, Local, Object, Operation, Peaks,
    Priority, RailCounters, Reason, Remote, RemoteId, RequestId, Resource, Shortfall, Status, Task,
    Timings, Traffic, Transfer, WorkerId,
};
pub use tidewire_verbs::{BadPciAddress, PciAddress};
pub use worker::{Burst, NOTIFICATION_BYTES_MAX, Notification, Worker};

/// NVIDIA GPUs, through the driver's library, which is loaded when it is first needed.
///
/// Registering a [device pointer](DeviceMemory::pointer) needs nothing from here. This module lists the GPUs, allocates
/// memory on them for programs that have no CUDA bindings of their own, and waits for streams.
pub mod cuda {
    pub use crate::gpu::{GpuInfo, Registration, StreamMark, gpus};
    pub use crate::memory::allocate_on_gpu as allocate;
}

/// What a machine has, and why a worker would or would not use it: see [`Builder::diagnose`].
pub mod devices {
    pub use crate::rail::Diagnosis;
    pub use tidewire_verbs::{
        Choice, Gid, GidKind, LanePath, LinkLayer, Netdev, Objection, PortInfo, PortState,
        Rejection, Snapshot, locked_limit_bytes, port_counters,
    };
}

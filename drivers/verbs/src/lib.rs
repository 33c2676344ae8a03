//! Tidewire's driver for reliably connected queue pairs on InfiniBand and RoCE, through libibverbs.
//!
//! **This crate is a part of `tidewire`, and promises no API of its own,** beyond the types that
//! `tidewire` and `tidewire-mlx5` export.
//!
//! The library (rdma-core 32 or later) is loaded at run time, so building needs no RDMA package and
//! a program starts without one.
//!
//! - A [`Snapshot`] has the ports of this machine or of a copy of its sysfs, and [`select`] chooses
//!   among them by a [`Policy`].
//! - [`Verbs`] is one rail, made from [`Options`]. It implements the core's `Driver` and `Setup`.
//! - Its [`Device`] registers memory. Work names registered memory by its virtual addresses.
//! - [`rail`] and [`sys`] are for drivers that work a device's rings themselves, and leave the rest
//!   to this crate.
//!
//! # Sleeping
//!
//! Call `arm`, poll once more, wait until one of [`Verbs::wake_fds`] is readable, and call
//! [`Verbs::service`]. A rail that never sleeps must still be serviced now and then, since some
//! failures are reported in no other way.
//!
//! ```no_run
//! use tidewire_core::driver::{LaneId, Setup};
//! use tidewire_core::memory::Rights;
//! use tidewire_verbs::{Options, Verbs};
//!
//! let mut rail = Verbs::new(&Options { device: "mlx5_0".into(), ..Options::default() })?;
//! let memory = Vec::leak(vec![0; 4096]).as_mut_ptr();
//! // SAFETY: the memory is never freed, and no reference to it is left.
//! let region = unsafe { rail.device().register(memory, 4096, memory as u64, Rights::WRITE)? };
//!
//! let address = rail.open(LaneId(0))?;
//! # let exchange = |address, _| address;
//! let peer = exchange(address, region.keys().remote);
//! rail.connect(LaneId(0), &peer)?;
//! # Ok::<(), tidewire_verbs::Error>(())
//! ```

mod address;
mod chain;
mod completion;
mod context;
mod device;
mod driver;
mod error;
mod events;
mod filter;
mod interfaces;
mod lane;
mod options;
mod pinned;
mod port;
mod queue_pair;
#[doc(hidden)]
pub mod rail;
mod select;
mod snapshot;
mod standing;
#[doc(hidden)]
pub mod sys;
mod sysfs;

pub use device::{Access, Device, Registration};
pub use driver::{SendQueue, Verbs};
pub use error::Error;
pub use events::PortChange;
pub use filter::DeviceFilter;
pub use options::Options;
pub use pinned::locked_limit_bytes;
pub use port::{Gid, GidKind, LinkLayer, Netdev, PortInfo, PortState};
pub use select::{Choice, Objection, Policy, Rejection, Selection, select};
pub use snapshot::{Snapshot, thread_numa_node};
pub use sys::library_version;
pub use sysfs::root as sysfs_root;

//! Tidewire's driver for reliably connected queue pairs on InfiniBand and RoCE, through libibverbs.
//!
//! **This crate is a part of `tidewire`, and promises no API of its own,** beyond the types that
//! `tidewire` and `tidewire-mlx5` export.
//!
//! The library (rdma-core 32 or later) is loaded at run time, so building needs no RDMA package and
//! a program starts without one.
//!
//! - A [`Snapshot`] has the ports of this machine or of a copy of its sysfs, and [`select()`] chooses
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
//!
//! # Modules
//!
//! Each uses only those above it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `error`, `options`, `filter`, `pci`, `port`, `interfaces`, `lane_paths` | Plain data: errors, settings, device lists, PCI addresses, ports, GIDs and network interfaces |
//! | `sys` | The bindings of libibverbs, its loading, and the calls to libc |
//! | `sysfs` | Reading sysfs, and writing copies of it |
//! | `context` | Finding, opening and querying devices |
//! | `snapshot`, `select` | Every port of a machine, and the choice among them |
//! | `objects` | Owners of the verbs objects: PD, MR, CQ, SRQ and QP |
//! | `rail` | Opening, connecting and closing lanes, and following the port's changes |
//! | `driver` | The data path: posting work requests and polling CQs |

#![deny(unsafe_code)]

#[allow(unsafe_code, reason = "it opens and queries devices")]
mod context;
#[allow(unsafe_code, reason = "it posts and polls through raw pointers")]
mod driver;
mod error;
mod filter;
mod interfaces;
mod lane_paths;
#[allow(unsafe_code, reason = "it owns the objects of libibverbs")]
mod objects;
mod options;
mod pci;
mod port;
#[doc(hidden)]
#[allow(unsafe_code, reason = "it lends a lane's QP and buffer to a data path")]
pub mod rail;
mod select;
mod snapshot;
#[doc(hidden)]
#[allow(unsafe_code, reason = "it calls libibverbs and libc")]
pub mod sys;
mod sysfs;

pub use driver::{SendQueue, Verbs};
pub use error::{Error, locked_limit_bytes};
pub use filter::DeviceFilter;
pub use lane_paths::LanePath;
pub use objects::device::{Access, Device, Registration};
pub use objects::events::PortChange;
pub use options::Options;
pub use pci::{BadPciAddress, PciAddress};
pub use port::{Gid, LinkLayer, Netdev, PortInfo, PortState};
pub use select::{Choice, Objection, Policy, Rejection, Selection, Waiting, select};
pub use snapshot::Snapshot;
pub use sys::{library_version, thread_numa_node};
pub use sysfs::{port_counters, root as sysfs_root};
pub use tidewire_channel::lane::gid::GidKind;

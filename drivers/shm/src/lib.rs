//! Tidewire's driver for processes on one machine. It needs Linux 5.1.
//!
//! **This crate is a part of `tidewire`, and promises no API of its own,** beyond the types that
//! `tidewire` and `tidewire-mlx5` export.
//!
//! [`Pages`] are a sealed memfd. Once they are [shared](Shm::share), a peer that imports them and
//! shows their secret is handed the descriptor, by a thread of the owner's rail. From then on a put, a
//! get or an atomic is a load or a store by the peer, which needs nothing of the owner. Other
//! memory can be [registered](Shm::register) for the local side of such work, and is reached by peers
//! through messages. With [`Shm::lend_payloads`], the receiver of a long one copies it straight from the
//! sender's memory where the kernel allows that, unless two copies prove faster. Nothing has a name in any file system.
//!
//! ```
//! use tidewire_conformance::HeapMemory;
//! use tidewire_core::driver::{Driver, LaneId, Mode, Posted, Queue, Setup, Target, Work};
//! use tidewire_core::memory::{Atomic, Rights};
//! use tidewire_shm::{Options, Pages, Shm};
//!
//! let (mut near, mut far) = (Shm::new(Options::default())?, Shm::new(Options::default())?);
//! let lane = LaneId(0);
//! let (near_address, far_address) = (near.open(lane)?, far.open(lane)?);
//! near.connect(lane, &far_address)?;
//! far.connect(lane, &near_address)?;
//!
//! let (pages, address, secret) = (Pages::new(8, Rights::ATOMIC)?, 0x1000, 0x5ec2e7);
//! // SAFETY: `far` posts no work.
//! let registration = unsafe { far.share(&pages, address, secret) }?;
//! let at = Target { address, key: registration.key() };
//! Driver::<HeapMemory>::import(&mut near, lane, at.key, secret);
//! for old in [0, 5] {
//!     // The lane has no room for the work until the region's file has come.
//!     let posted = std::iter::repeat_with(|| {
//!         let add: Work<HeapMemory> = Work::Atomic { at, atomic: Atomic::FetchAdd(5) };
//!         Driver::<HeapMemory>::queue(&mut near, lane)?.post(add, Mode::MAY_FINISH).ok()
//!     });
//!     assert_eq!(posted.flatten().next(), Some(Posted::Finished(old)));
//! }
//! # Ok::<(), tidewire_shm::Error>(())
//! ```
//!
//! # What two rails share
//!
//! | Memory | One for each | Written by | Holds |
//! | --- | --- | --- | --- |
//! | Directory | Rail | Its owner | The live keys, and whether the owner sleeps |
//! | Ready bitmap | Rail | All peers | The lanes that have messages, so that a poll skips the others |
//! | Outbox | End of a lane | Its owner | Messages, and whether that end is closed |
//!
//! Each end of a lane also dials the other's abstract socket. It sends descriptors and wake-ups
//! there, is asked for regions from there, and learns from the socket's end that the peer has died.
//!
//! # Modules
//!
//! Each uses only those above it, and `error`.
//!
//! | Module | Job |
//! | --- | --- |
//! | `sys` | System calls, and accesses to memory that other processes write |
//! | `shared` | The layouts of the directory, the ready bitmap and the outbox |
//! | `address`, `file_request` | The formats of a lane's address, and of requests for a region's file |
//! | `pages`, `responder`, `exports` | A rail's own regions, and the thread that hands them to peers |
//! | `imports` | The secrets of the peers' regions |
//! | `lane` | One end of a lane: connecting it, its work and its messages |
//! | `finished`, `rail`, `driver` | Unreported work, the rail's set-up, and the core's `Driver` |
//!
//! # Limits
//!
//! - A mapping cannot be taken back. Work that is under way when a key is withdrawn or the owner
//!   closes the lane may still land, and a peer that ignores the directory keeps its access. That
//!   is why [`Pages`] serve one region, and are never used for another.
//! - The kernel enforces two grades of rights: read-only, and everything.
//! - Peers have the same user, and the same user and network namespaces.
//! - A lane takes two file descriptors, and [`Pages`] with rights take one.
//! - The first work on a region waits until the owner's thread has answered, which it cannot while its
//!   process is stopped. That is so again after a lane has been replaced.
//! - A rail that has both a shared region and a peer has that thread, which takes two more descriptors.

#![cfg(target_os = "linux")]
#![deny(unsafe_code)]

mod address;
mod driver;
mod error;
#[allow(unsafe_code, reason = "its table is allocated as zeros")]
mod exports;
mod file_request;
mod finished;
#[cfg(test)]
#[allow(unsafe_code, reason = "it overwrites shared files")]
mod hostile;
mod imports;
#[allow(unsafe_code, reason = "its work copies between mapped regions")]
mod lane;
mod pages;
#[allow(unsafe_code, reason = "its callers answer for the memory that they register")]
mod rail;
mod responder;
#[allow(unsafe_code, reason = "its layouts promise to hold any bytes")]
mod shared;
#[allow(unsafe_code, reason = "it makes system calls and copies raw memory")]
mod sys;

pub use driver::SendQueue;
pub use error::Error;
pub use exports::Registration;
pub use lane::connected::Pulls;
pub use pages::Pages;
pub use rail::{Options, Shm};
pub use sys::copy::copy_bytes;
pub use sys::mapping::acquire;

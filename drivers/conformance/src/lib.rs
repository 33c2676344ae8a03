//! The test suite that every Tidewire driver must pass.
//!
//! It uses nothing but the driver seam, [`tidewire_core::driver`]. To run it, implement [`Rig`],
//! which supplies two rails and registers memory with them, and name the rig in a test file:
//!
//! ```ignore
//! use tidewire_conformance::{CountingAllocator, suite};
//!
//! #[global_allocator]
//! static ALLOCATOR: CountingAllocator = CountingAllocator;
//!
//! suite!(model, MyRig::on_model());
//! suite!(#[ignore = "needs an RDMA device"] device, MyRig::on_device());
//! ```
//!
//! Each [`suite!`] is a module with one test for each of the [`CASES`], and each test gets a rig of
//! its own. Work goes from the near rail to the far one, so a pair of different drivers should run
//! the suite both ways round. [`Apart`] moves a rig's far rail into another process.
//!
//! Besides what its name says, every case checks every event against what was posted: counts add
//! up, each atomic and the last work of each ring have an event of their own, and lanes that have
//! failed or are closed stay silent. A case that needs an ability which the rails don't state prints
//! `SKIPPED` and the reason. No case asserts how long anything takes.
//!
//! [`HeapMemory`], [`Posting`] and [`CountingAllocator`] also serve tests outside the suite.
//!
//! # Modules
//!
//! | Module | Job |
//! | --- | --- |
//! | `rig` | What a driver's author supplies |
//! | `cases` | The tests, in a file for each subject |
//! | `harness`, `lane_log`, `region`, `traffic`, `skipped` | What the cases are written with |
//! | `apart`, `rpc`, `far_memory` | Running the far rail in another process |
//! | `memory`, `posting`, `allocator` | The helpers that other tests use too |

#![deny(unsafe_code)]

#[allow(unsafe_code, reason = "a global allocator is an unsafe trait")]
mod allocator;
mod apart;
mod cases;
mod far_memory;
mod harness;
mod lane_log;
#[allow(unsafe_code, reason = "it lends its words as bytes")]
mod memory;
mod posting;
mod region;
mod rig;
mod rpc;
mod skipped;
mod traffic;

pub use allocator::{CountingAllocator, allocations_during};
pub use apart::Apart;
pub use cases::{CASES, run, test};
pub use memory::HeapMemory;
pub use posting::Posting;
pub use rig::{LANES, Registration, Rig, SECRET, Side};
pub use skipped::Skipped;

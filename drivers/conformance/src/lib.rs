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

mod allocator;
mod apart;
mod bench;
mod cases;
mod ledger;
mod memory;
mod posting;
mod region;
mod rig;
mod traffic;

pub use allocator::{CountingAllocator, allocations_during};
pub use apart::Apart;
pub use cases::{CASES, Skipped, run, test};
pub use memory::HeapMemory;
pub use posting::Posting;
pub use rig::{LANES, Registration, Rig, SECRET, Side};

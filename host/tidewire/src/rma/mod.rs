//! Remote memory access between the ranks of a job, as MPI has it: `group`, then `window`, then `field`, each built on
//! those before it.
//!
//! This folder uses only the crate's public API. `tests/rma_alone` proves that by compiling it as a crate of its own.

mod field;
mod group;
mod window;

pub use field::{Diagnostics, Field, Fields, Outcome, Policy, Reading, WRITE_ID_MAX};
pub use group::{
    Group, GroupBuilder, GroupError, RANKS_MAX, Segment, WaitHook, apportion, overlap, partition,
};
pub use window::{LockMode, Window};

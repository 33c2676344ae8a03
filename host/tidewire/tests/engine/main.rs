//! The engine, as programs with threads and futures use it.
//!
//! `TIDEWIRE_TEST_DRIVER` and `TIDEWIRE_TEST_DEVICES` work as in the `host` tests.

mod allocations;
mod cancelling;
mod closing;
mod flows;
mod overlaps;
#[expect(dead_code, reason = "the host tests use the rest")]
#[path = "../host/pair.rs"]
mod pair;
mod refusals;
mod rig;
mod threads;
mod withdrawal;
mod work;

#[global_allocator]
static ALLOCATOR: tidewire_conformance::CountingAllocator = tidewire_conformance::CountingAllocator;

//! The engine, as programs with threads and futures use it.
//!
//! `TIDEWIRE_TEST_DRIVER` and `TIDEWIRE_TEST_DEVICES` work as in the `host` tests.

mod allocations;
mod cancelling;
mod closing;
mod flows;
#[cfg(feature = "metrics")]
mod metrics;
mod notifications;
mod offers;
mod overlaps;
mod peers;
mod refusals;
mod room;
mod threads;
mod withdrawal;
mod work;

#[global_allocator]
static ALLOCATOR: tidewire_conformance::CountingAllocator = tidewire_conformance::CountingAllocator;

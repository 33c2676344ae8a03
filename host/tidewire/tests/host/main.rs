//! The host library, as applications use it.
//!
//! The tests run on loopback unless `TIDEWIRE_TEST_DRIVER` names another driver, or `auto`.
//! `TIDEWIRE_TEST_DEVICES` lists the rails, separated by commas. With `TIDEWIRE_TEST_PEER`, an
//! `IP:PORT` at which another machine runs `watcher::serve_another_machine`, the ordering tests talk
//! to that.

mod allocations;
mod batches;
mod blocks;
mod cancelling;
mod connections;
mod errors;
mod failover;
mod operations;
mod ordering;
mod origin;
mod regions;
mod turns;
mod unpinned;
mod watcher;

#[global_allocator]
static ALLOCATOR: tidewire_conformance::CountingAllocator = tidewire_conformance::CountingAllocator;

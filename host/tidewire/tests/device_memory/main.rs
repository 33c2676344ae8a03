//! Device memory and look-up by address.
//!
//! `tests/tiers/mlx5` runs all of this on the NIC model, with `TIDEWIRE_TEST_DRIVER` naming each RDMA
//! driver in turn. Without the model there is no NIC, and device memory has copy hooks.

mod addresses;
mod cancelling;
mod conformance;
mod fences;
mod refusals;
mod routes;
mod transfers;

#[global_allocator]
static ALLOCATOR: tidewire_conformance::CountingAllocator = tidewire_conformance::CountingAllocator;

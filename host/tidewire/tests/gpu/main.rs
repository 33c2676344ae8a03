//! CUDA memory. `tests/tiers/gpu` runs this on the stand-in for the driver and on a real GPU, one test at a time.
//!
//! `TIDEWIRE_TEST_DRIVER` names the one driver to use, and else they are shm and tcp.

mod cuda;
mod memory;
mod neighbours;
mod pending;
mod pointers;
mod transfers;

#[global_allocator]
static ALLOCATOR: tidewire_conformance::CountingAllocator = tidewire_conformance::CountingAllocator;

//! Groups, windows and fields. Ranks are threads with engines of their own, or else processes.
//!
//! Even ranks have shm and a second driver, and odd ones only the second, so every even rank is reached
//! in two ways at once. `TIDEWIRE_TEST_DRIVER` names the second, which by default is tcp.

mod deaths;
mod fields;
mod groups;
mod guests;
mod locks;
mod rig;
mod work;

#[global_allocator]
static ALLOCATOR: tidewire_conformance::CountingAllocator = tidewire_conformance::CountingAllocator;

//! What the conformance suite leaves out: sockets, strangers, formats, and whole workers.

mod formats;
mod hostile;
mod isolated;
mod properties;
mod rails;
mod solo;
mod streams;
mod team;
mod workers;

#[global_allocator]
static ALLOCATOR: tidewire_conformance::CountingAllocator = tidewire_conformance::CountingAllocator;

//! The conformance suite, and what it leaves out: sockets, strangers, formats, and whole workers.

mod conformance;
mod formats;
mod hostile;
mod isolated;
mod listening;
mod rails;
mod solo;
mod streams;
mod team;
mod workers;

#[global_allocator]
static ALLOCATOR: tidewire_conformance::CountingAllocator = tidewire_conformance::CountingAllocator;

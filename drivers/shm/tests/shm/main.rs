//! What the conformance suite leaves out: other processes, strangers, sleep, scale, and the core.

mod imports;
mod loans;
mod mixed;
mod processes;
mod rails;
mod sleep;
mod strangers;
mod support;

#[global_allocator]
static ALLOCATOR: tidewire_conformance::CountingAllocator = tidewire_conformance::CountingAllocator;

//! The driver that `docs/drivers.md` walks through, under the suite.

mod pipes;

use pipes::Pipes;
use std::sync::Arc;
use tidewire_conformance::{CountingAllocator, HeapMemory, LANES, Registration, Rig, Side, suite};
use tidewire_core::memory::{Keys, Rights};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

struct TwoRails([Pipes; 2]);

impl Rig for TwoRails {
    type Near = Pipes;
    type Far = Pipes;
    type Guard = ();

    fn near(&mut self) -> &mut Pipes {
        &mut self.0[0]
    }

    fn far(&mut self) -> &mut Pipes {
        &mut self.0[1]
    }

    /// With no native work, there is nothing to register.
    fn register(&mut self, _: Side, memory: &HeapMemory, _: Rights) -> Registration<()> {
        Registration { address: memory.address(), keys: Keys::default(), guard: () }
    }
}

fn rig() -> TwoRails {
    let directory = Arc::default();
    TwoRails([(); 2].map(|()| Pipes::new(Arc::clone(&directory), LANES)))
}

suite!(conformance, rig());

//! Regions on the host or the GPU.

use tidewire::{Engine, Pinning, Region, RegionOptions, RemoteId, Rights};
use tidewire_test_support::engines::EnginePair;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Host,
    Gpu,
    /// No NIC is given it, so it is staged on every driver.
    Staged,
}

pub fn region(engine: &Engine, memory: Memory, bytes: &[u8]) -> Region {
    let pinning = if memory == Memory::Staged { Pinning::Never } else { Pinning::Auto };
    let options = RegionOptions::new(Rights::all()).pinning(pinning).revocable();
    let region = match memory {
        Memory::Host => engine.allocate(bytes.len(), Rights::all()),
        _ => engine.register_device(tidewire::cuda::allocate(0, bytes.len()).unwrap(), options),
    };
    region.inspect(|region| region.write(0, bytes).unwrap()).unwrap()
}

/// A region of the far engine, and the near one's import of it.
pub fn expose(pair: &EnginePair, memory: Memory, bytes: &[u8]) -> (Region, RemoteId) {
    let target = region(&pair.far, memory, bytes);
    let remote = pair.peer.import(target.descriptor()).unwrap();
    (target, remote)
}

//! Registered memory, and the checks that a NIC makes on it.

use tidewire_core::driver::{Span, Target};
use tidewire_core::memory::{Keys, Rights};

use crate::slab::{Slab, SlabKey};
use crate::{Error, PortId};

/// The bit that tells an rkey from an lkey, so that mixing the two up fails.
const RKEY_BIT: u32 = 1 << 31;
/// The bit that keeps a key from being 0. The rest of a key is its slot, so a freed key comes again
/// at once, as on a NIC.
const NONZERO_BIT: u32 = 1 << 16;

/// The path from a port to some memory: the number of a device, or `None` for the host's. Work
/// pushes only the earlier writes on its own path.
pub(crate) type MemoryPath = Option<u32>;

pub(crate) struct Region<M> {
    pub port: PortId,
    pub memory: M,
    pub address: u64,
    pub length: u64,
    pub rights: Rights,
    pub relaxed: bool,
    pub path: MemoryPath,
}

/// A range that has passed the checks.
pub(crate) struct CheckedRange<'a, M> {
    pub memory: &'a M,
    pub offset: u64,
    pub relaxed: bool,
    pub path: MemoryPath,
}

pub(crate) struct Regions<M, const CAPACITY: usize>(Slab<Region<M>, CAPACITY>);

impl<M, const CAPACITY: usize> Regions<M, CAPACITY> {
    pub const fn new() -> Self {
        Self(Slab::new())
    }

    pub fn insert(&mut self, region: Region<M>) -> Result<Keys, Error> {
        let local = lkey_of(self.0.insert("regions", region)?);
        Ok(Keys { local, remote: local | RKEY_BIT })
    }

    pub fn remove(&mut self, port: PortId, keys: Keys) -> Option<M> {
        let (handle, _) = self.find(port, keys.local)?;
        self.0.remove(handle).map(|region| region.memory)
    }

    pub fn get_mut(&mut self, port: PortId, keys: Keys) -> Option<&mut Region<M>> {
        let (handle, _) = self.find(port, keys.local)?;
        self.0.get_mut(handle)
    }

    pub fn remove_all(&mut self, port: PortId) {
        self.0.retain(|region| region.port != port);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Checks a range that `port` names in its own work.
    pub fn local(&self, port: PortId, span: Span) -> Option<CheckedRange<'_, M>> {
        self.find(port, span.key)?.1.place(span.address, span.length)
    }

    /// Checks a range that a peer names in work which arrives at `port`.
    pub fn remote(
        &self,
        port: PortId,
        target: Target,
        length: u32,
        right: Rights,
    ) -> Option<CheckedRange<'_, M>> {
        let (_, region) = self.find(port, target.key ^ RKEY_BIT)?;
        region.place(target.address, length).filter(|_| region.rights.contains(right))
    }

    fn find(&self, port: PortId, key: u32) -> Option<(SlabKey, &Region<M>)> {
        self.0.at(key as u16).filter(|&(at, region)| lkey_of(at) == key && region.port == port)
    }
}

impl<M> Region<M> {
    fn place(&self, address: u64, length: u32) -> Option<CheckedRange<'_, M>> {
        let offset = address.checked_sub(self.address)?;
        let fits = offset.checked_add(length.into())? <= self.length;
        let (relaxed, path) = (self.relaxed || self.path.is_some(), self.path);
        fits.then_some(CheckedRange { memory: &self.memory, offset, relaxed, path })
    }
}

#[inline]
fn lkey_of(handle: SlabKey) -> u32 {
    NONZERO_BIT | u32::from(handle.index)
}

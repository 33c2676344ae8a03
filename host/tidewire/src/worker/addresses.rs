//! Look-up by address, for callers that hold pointers and no handles.

use super::Worker;
use crate::base::AddressMap;
use crate::{EndpointId, Local, Object, Remote, RemoteId, Result, Rights};
use std::ops::Range;
use tidewire_core::RegionInfo;

/// Look-up by address. It takes logarithmic time and allocates nothing. Where regions overlap, it
/// picks one that holds the whole range; a range is never pieced together from several.
impl Worker {
    /// The `length` bytes at `address`, in one of this worker's regions.
    pub fn local_at(&mut self, address: u64, length: u64) -> Result<Local> {
        self.registry.local_at(address, length)
    }

    /// The place of the `length` bytes at the peer's `address`, in a region with `rights` that has
    /// been [imported](Self::import) on this endpoint.
    pub fn remote_at(
        &self,
        endpoint: EndpointId,
        address: u64,
        length: u64,
        rights: Rights,
    ) -> Result<Remote> {
        self.endpoint_info(endpoint)?;
        let none = AddressMap::default();
        let imports = self.imports.get(&endpoint).unwrap_or(&none);
        let (remote, offset) = imports.find(Object::Remote, address, length, rights)?;
        Ok(remote.at(offset))
    }

    /// The addresses that an imported region has at its owner.
    pub fn remote_range(&self, remote: RemoteId) -> Result<Range<u64>> {
        let (_, info) = self.remote_info(remote)?;
        Ok(info.address..info.address + info.length)
    }

    /// The endpoint of an imported region, and its facts with the address that it has at its owner.
    pub(super) fn remote_info(&self, remote: RemoteId) -> Result<(EndpointId, RegionInfo)> {
        let (endpoint, info) = self.core.remote_info(remote)?;
        Ok((endpoint, RegionInfo { address: self.core.remote_address(remote)?, ..info }))
    }

    pub(super) fn note_import(&mut self, remote: RemoteId) -> Result<RemoteId> {
        let (endpoint, info) = self.remote_info(remote)?;
        self.imports.entry(endpoint).or_default().insert(remote, &info);
        Ok(remote)
    }
}

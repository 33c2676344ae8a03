//! Regions on their way between workers: described by one, imported by the other.

use super::Worker;
use super::tables::{Step, Tables};
use crate::HAS_GROWTH;
use crate::collections::ones;
use crate::driver::Driver;
use crate::endpoint::Shared;
use crate::error::{Error, require};
use crate::id::{EndpointId, RegionId, RemoteId};
use crate::index::{EndpointIndex, RemoteIndex};
use crate::memory::{Keys, Memory, RailKeys};
use crate::region::{Import, Place, RailSet, RegionInfo, RemoteKeys, Rkey, Traits, is_cut_into};
use crate::wire::{Descriptor, PartKeys};

/// Memory on rails of different drivers.
impl<D: Driver<M>, M: Memory> Worker<'_, D, M> {
    /// Like [`register`](Self::register), for a region that the rails reach in different ways.
    /// `keys` has an entry for each rail. Where a rail lacks a key, the bytes pass through bounce
    /// buffers or messages.
    ///
    /// [Bounce buffers](Self::set_bounce) need a local key on each rail that does native transfers.
    pub fn register_with(
        &mut self,
        memory: M,
        info: RegionInfo,
        keys: &[RailKeys],
        secret: u64,
    ) -> Result<RegionId, Error> {
        self.tables.make_room_for_region()?;
        let shared = &mut self.tables.shared;
        require(keys.len() == shared.rails.len(), "a region has an entry for every rail")?;
        shared.regions.insert_with(memory, info, keys.iter().copied(), secret)
    }

    /// Names the rails that are farther from a region than others are. Its transfers use them only
    /// while no nearer lane works, and so do those of peers that get its descriptor afterwards.
    /// Name those that have refused a device's memory too: they are passed over, and never used.
    pub fn set_far_rails(&mut self, region: RegionId, rails: &[u16]) -> Result<(), Error> {
        let shared = &mut self.tables.shared;
        let index = shared.regions.find(region)?;
        let exists = |&rail: &u16| usize::from(rail) < shared.rails.len();
        require(rails.iter().all(exists), "the worker has no such rail")?;
        shared.regions.set_far(index, RailSet::of(rails.iter().copied()));
        Ok(())
    }

    /// Says that programs see a region at `address` in the address space `space`, which is a random
    /// number that all workers in that space share. A transfer between two of its regions is then
    /// refused if the ranges overlap. Without this, only a region and itself are known to.
    ///
    /// Call it before the region is described.
    pub fn set_place(&mut self, region: RegionId, space: u64, address: u64) -> Result<(), Error> {
        let regions = &mut self.tables.shared.regions;
        let index = regions.find(region)?;
        let fits = address.checked_add(regions.get(index).info.length).is_some();
        require(fits, "the region runs past the end of the address space")?;
        regions.set_place(index, Place::within(space, address));
        Ok(())
    }

    /// Gives device memory that peers may not read a key on each rail with which they can read its
    /// first byte, and no more. Only a read proves that their writes have reached the device.
    pub fn set_probe_keys(&mut self, region: RegionId, keys: &[u32]) -> Result<(), Error> {
        let shared = &mut self.tables.shared;
        let index = shared.regions.find(region)?;
        require(keys.len() == shared.rails.len(), "a region has an entry for every rail")?;
        shared.regions.set_probe_keys(index, keys);
        Ok(())
    }

    /// Says that a region is longer than its devices register at once, and has been registered in up to
    /// [`PARTS_MAX`](crate::PARTS_MAX) parts. Part `n` begins at `n × stride_bytes`, with the address that those bytes have
    /// in the region, and ends [`PART_OVERLAP_BYTES`](crate::PART_OVERLAP_BYTES) into the next or with the region. The
    /// region's own keys are those of the first, and `keys` has a row for each other, with an entry for each rail.
    ///
    /// Call it before the region is used or described. It needs tables that grow.
    pub fn set_parts(
        &mut self,
        region: RegionId,
        stride_bytes: u64,
        keys: &[Keys],
    ) -> Result<(), Error> {
        let Shared { regions, rails, .. } = &mut self.tables.shared;
        let (index, region) = regions.look_up(region)?;
        let fits = keys.len().is_multiple_of(rails.len())
            && is_cut_into(region.info.length, stride_bytes, keys.len() / rails.len());
        require(fits && !region.parts.is_some(), "a region's parts are set once, and cover it")?;
        regions.set_parts(index, stride_bytes, keys)
    }

    /// The most bytes that a region's descriptor has.
    pub fn descriptor_bytes(&self, region: RegionId) -> Result<usize, Error> {
        let Shared { regions, rails, .. } = &self.tables.shared;
        let count = regions.parts.keys(regions.look_up(region)?.1.parts).count();
        Ok(Descriptor::length(rails.len()) + PartKeys::length(rails.len(), count))
    }

    /// The address at which its owner's programs [see](Self::set_place) an imported region.
    pub fn remote_address(&self, remote: RemoteId) -> Result<u64, Error> {
        Ok(self.tables.shared.remotes.look_up(remote)?.1.place.address)
    }

    /// The endpoint of an imported region, and what its descriptor said.
    pub fn remote_info(&self, remote: RemoteId) -> Result<(EndpointId, RegionInfo), Error> {
        let (_, import) = self.tables.shared.remotes.look_up(remote)?;
        Ok((EndpointId(self.tables.connections.handle(import.endpoint)), import.info))
    }

    /// Whether either side of an endpoint had device memory when they greeted each other, so that
    /// they chose a NIC's fabric before any other.
    pub fn prefers_nic(&self, endpoint: EndpointId) -> bool {
        let index = self.tables.find(endpoint);
        index.is_ok_and(|index| self.tables.endpoint(index).parameters().prefers_nic == Some(true))
    }
}

pub(super) fn describe<'b, D, M>(
    tables: &Tables<D, M>,
    region: RegionId,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let (regions, owner) = (&tables.shared.regions, tables.shared.config.id);
    let index = regions.find(region)?;
    let descriptor = Descriptor {
        owner,
        region: regions.credential(index),
        info: regions.get(index).info,
        place: regions.get(index).place,
        rkeys: regions.rkeys(index),
    };
    let (rails, chain) = (descriptor.rkeys.len(), regions.get(index).parts);
    let whole = match regions.parts.stride_bytes(chain) {
        None => descriptor.encode(buffer),
        Some(stride_bytes) => descriptor.encode(buffer).map(drop).and_then(|()| {
            PartKeys::append(buffer, rails, stride_bytes, regions.parts.keys(chain))
        }),
    };
    whole.ok_or(Error::Invalid("the buffer is too short for the descriptor"))
}

pub(super) fn import<M>(
    tables: &mut Tables<impl Driver<M>, M>,
    index: EndpointIndex,
    bytes: &[u8],
) -> Result<RemoteId, Error> {
    let Descriptor { owner, region, info, place, rkeys } =
        Descriptor::decode(bytes).ok_or(Error::BadDescriptor)?;
    if owner != tables.endpoint(index).peer() {
        return Err(Error::ForeignDescriptor);
    }
    tables.make_room_for_import()?;
    tables.step(index, |Step { peer, emulation, .. }| {
        let peer_rails = peer.endpoint.peer_rails();
        let rkey = |rail: usize| rkeys.clone().nth(rail).unwrap_or((Rkey::None, 0));
        let mut import = Import::new(info, place, region, index);
        // Without room for the keys of parts, the region is reached as if it had none.
        let has_keys = HAS_GROWTH || !PartKeys::follow(bytes);
        for rail in peer_rails.iter().filter(|_| has_keys) {
            let set = match rkey(rail).0 {
                Rkey::None => continue,
                Rkey::Device(_) => &mut { RailSet::EMPTY },
                Rkey::FarDevice(_) => &mut import.far,
                Rkey::Mapped(_) => &mut import.mapped,
            };
            set.insert(rail as u16);
            import.keyed.insert(rail as u16);
        }
        // Only a NIC's writes are relaxed.
        if !import.mapped.is_empty() {
            import.info.traits.remove(Traits::RELAXED);
        }
        if info.traits.contains(Traits::DEVICE) && !import.keyed.is_empty() {
            import.far = import.far.union(peer_rails.without(import.keyed));
        }
        if HAS_GROWTH && PartKeys::follow(bytes) {
            let parts = PartKeys::decode(bytes, rkeys.len())
                .filter(|parts| is_cut_into(info.length, parts.stride_bytes, parts.count))
                .ok_or(Error::BadDescriptor)?;
            let fill = |part, row: &mut [Keys]| {
                let columns = row.iter_mut().zip(peer_rails.iter());
                columns.for_each(|(keys, rail)| keys.remote = parts.key(part, rail));
            };
            import.parts =
                peer.shared.remotes.parts.store(parts.stride_bytes, parts.count, fill)?;
        }
        let keys = peer_rails.iter().map(rkey);
        let keys = keys.map(|(rkey, probe)| RemoteKeys { work: rkey.key().unwrap_or(0), probe });
        // The region's keys serve once the work has left the spare lane.
        let awaits_rdma = peer.endpoint.is_on_spare() && !import.keyed.is_empty();
        let remote = peer.shared.remotes.insert(&mut peer.endpoint.imports, import, keys);
        if !peer.fit_import(RemoteIndex(remote.0.index())) && !awaits_rdma {
            emulation.state.note_unpinned_import();
        }
        for lane in ones(peer.all_lanes()).map(|ordinal| &peer.lanes[ordinal]) {
            if let (Rkey::Mapped(key), _) = rkey(lane.peer_rail().into()) {
                peer.shared.rails[usize::from(lane.rail())].import(lane.id(), key, region.secret);
            }
        }
        Ok(remote)
    })
}

//! Regions on their way between workers: described by one, imported by the other.

use super::Worker;
use super::tables::{Step, Tables};
use crate::driver::{Driver, Native, Target};
use crate::error::{Error, require};
use crate::id::{EndpointId, RegionId, RemoteId};
use crate::index::EndpointIndex;
use crate::lane::Lane;
use crate::memory::{Memory, RailKeys};
use crate::region::{AtomicDomain, Entrance, Import, Place, RailSet, RegionInfo, RemoteKeys};
use crate::wire::Descriptor;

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
        let shared = &mut self.tables.shared;
        require(keys.len() == shared.rails.len(), "a region has an entry for every rail")?;
        shared.regions.insert_with(memory, info, keys.iter().copied(), secret)
    }

    /// Names the rails that are farther from a region than others are. Its transfers use them only
    /// while no nearer lane works, and so do those of peers that get its descriptor afterwards.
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
        index.is_ok_and(|index| self.tables.endpoint(index).terms().prefers_nic == Some(true))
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
        region: regions.ticket(index),
        info: regions.get(index).info,
        place: regions.get(index).place,
        entrances: regions.entrances(index),
    };
    descriptor.encode(buffer).ok_or(Error::Invalid("the buffer is too short for the descriptor"))
}

pub(super) fn import<M>(
    tables: &mut Tables<impl Driver<M>, M>,
    index: EndpointIndex,
    bytes: &[u8],
) -> Result<RemoteId, Error> {
    let Descriptor { owner, region, info, place, entrances } =
        Descriptor::decode(bytes).ok_or(Error::BadDescriptor)?;
    tables.step(index, |Step { peer, emulation, .. }| {
        if owner != peer.endpoint.peer() {
            return Err(Error::ForeignDescriptor);
        }
        let native = peer.endpoint.terms().native;
        let entrance = |lane: &Lane| {
            entrances.clone().nth(lane.peer_rail().into()).unwrap_or((Entrance::Shut, 0))
        };
        let mut import = Import::new(info, place, region, index);
        import.is_native = native.contains(Native::TRANSFERS);
        for (ordinal, lane) in peer.lanes.iter().enumerate() {
            import.rails.insert(lane.rail());
            let domain = match entrance(lane).0 {
                Entrance::Shut => {
                    import.is_native = false;
                    continue;
                }
                Entrance::Device(_) => AtomicDomain::Rail(lane.peer_rail()),
                Entrance::FarDevice(_) => {
                    import.far.insert(lane.rail());
                    AtomicDomain::Rail(lane.peer_rail())
                }
                Entrance::Mapped(_) => AtomicDomain::Cpu,
            };
            let is_in_domain = native.contains(Native::ATOMICS) && info.atomics == domain;
            import.atomic_lanes |= u64::from(is_in_domain) << ordinal;
        }
        import.has_atomics_everywhere = import.atomic_lanes == peer.all_lanes();
        if let Some(lane) = peer.lanes.first()
            && let Some(key) = entrance(lane).0.key()
        {
            import.way = lane.way(Target { address: info.address, key });
        }
        let is_native = import.is_native;
        let keys = peer.lanes.iter().filter_map(|lane| {
            let (entrance, probe) = entrance(lane);
            Some((lane.rail(), RemoteKeys { work: entrance.key()?, probe }))
        });
        let remote = peer.shared.remotes.insert(import, keys)?;
        if !is_native {
            emulation.state.note_unpinned_import();
        }
        for lane in &*peer.lanes {
            if let (Entrance::Mapped(key), _) = entrance(lane) {
                peer.shared.rails[usize::from(lane.rail())].import(lane.id(), key, region.secret);
            }
        }
        Ok(remote)
    })
}

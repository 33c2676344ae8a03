//! Regions on their way between workers: described by one, imported by the other.

use super::Worker;
use super::tables::Tables;
use crate::config::require;
use crate::driver::{Driver, Native};
use crate::error::Error;
use crate::id::{EndpointId, RegionId, RemoteId};
use crate::lane::Lane;
use crate::memory::{Memory, RailKeys};
use crate::region::{AtomicDomain, Entrance, RailSet, RegionInfo};
use crate::remote::Import;
use crate::wire::Descriptor;

/// Memory on rails of different drivers.
impl<D: Driver<M>, M: Memory> Worker<'_, D, M> {
    /// Like [`register`](Self::register), for a region that the rails reach in different ways.
    /// `keys` has an entry for each rail. Where a rail lacks a key, the bytes pass through bounce
    /// buffers or messages.
    ///
    /// Choose `secret` at random for each region. The descriptor carries it, and software
    /// operations and rendezvous that do not present it are refused.
    ///
    /// [Bounce buffers](Self::set_bounce) need at least a local key on each rail that does native
    /// transfers. Where they have no more than that, this worker sends messages in place of rendezvous.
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

    /// The endpoint of an imported region, and what its descriptor said.
    pub fn remote_info(&self, remote: RemoteId) -> Result<(EndpointId, RegionInfo), Error> {
        let Tables { shared, endpoints, .. } = &self.tables;
        let import = shared.remotes.get(shared.remotes.find(remote)?);
        Ok((EndpointId(endpoints.handle(import.endpoint.into())), import.info))
    }

    /// Whether either side of an endpoint had device memory when they greeted each other, so that
    /// they chose a NIC's fabric before any other.
    pub fn prefers_nic(&self, endpoint: EndpointId) -> bool {
        let index = self.tables.find(endpoint);
        index.is_ok_and(|index| self.tables.endpoints[index].terms.prefers_nic == Some(true))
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
        entrances: regions.entrances(index),
    };
    descriptor.encode(buffer).ok_or(Error::Invalid("the buffer is too short for the descriptor"))
}

pub(super) fn import<D, M>(
    tables: &mut Tables<D, M>,
    index: u32,
    bytes: &[u8],
) -> Result<RemoteId, Error> {
    let Descriptor { owner, region, info, entrances } =
        Descriptor::decode(bytes).ok_or(Error::BadDescriptor)?;
    tables.with_peer(index, |peer| {
        if owner != peer.endpoint.peer {
            return Err(Error::ForeignDescriptor);
        }
        let native = peer.endpoint.terms.native;
        let entrance =
            |lane: &Lane| entrances.clone().nth(lane.peer_rail.into()).unwrap_or(Entrance::Shut);
        let mut import = Import::new(info, region, index as u16);
        import.is_native = native.contains(Native::TRANSFERS);
        for (ordinal, lane) in peer.lanes.iter().enumerate().rev() {
            import.rails.insert(lane.rail);
            let (key, domain) = match entrance(lane) {
                Entrance::Shut => {
                    import.is_native = false;
                    continue;
                }
                Entrance::Device(key) => (key, AtomicDomain::Rail(lane.peer_rail)),
                Entrance::FarDevice(key) => {
                    import.far.insert(lane.rail);
                    (key, AtomicDomain::Rail(lane.peer_rail))
                }
                Entrance::Mapped(key) => (key, AtomicDomain::Cpu),
            };
            let is_in_domain = native.contains(Native::ATOMICS) && info.atomics == domain;
            import.atomic_lanes |= u64::from(is_in_domain) << ordinal;
            import.first_key = key;
        }
        let keys = peer.lanes.iter().filter_map(|lane| Some((lane.rail, entrance(lane).key()?)));
        peer.shared.remotes.insert(import.with_express_rights(), keys)
    })
}

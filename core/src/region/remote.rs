//! Peers' regions, imported from their descriptors.

use super::facts::{RegionInfo, Ticket};
use super::place::Place;
use super::rails::RailSet;
use super::way::Way;
use crate::collections::{Handle, Pool, Slot, SlotIndex};
use crate::error::{Error, Object, Resource};
use crate::id::RemoteId;
use crate::index::{EndpointIndex, RemoteIndex};

/// A peer's region, with what has been worked out about reaching it from one endpoint.
pub(crate) struct Import {
    pub info: RegionInfo,
    pub place: Place,
    /// What software operations on it present.
    pub region: Ticket,
    pub endpoint: EndpointIndex,
    /// The local rails of the endpoint's lanes.
    pub rails: RailSet,
    /// Those of them that face a rail which the region avoids.
    pub far: RailSet,
    /// Whether every lane can write and read it natively.
    pub is_native: bool,
    /// The lanes that can do its atomics natively, as a mask of their ordinals.
    pub atomic_lanes: u64,
    /// Whether those are all lanes.
    pub has_atomics_everywhere: bool,
    /// That to it on the endpoint's first lane. There is none unless it is native and not relaxed, and no rail is far.
    pub way: Way,
}

impl Import {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self::new(
            RegionInfo::NONE,
            Place::NONE,
            Ticket { handle: Handle(0), secret: 0 },
            EndpointIndex(0),
        ))
    }

    /// A region that no lane reaches yet.
    pub const fn new(
        info: RegionInfo,
        place: Place,
        region: Ticket,
        endpoint: EndpointIndex,
    ) -> Self {
        Self {
            info,
            place,
            region,
            endpoint,
            rails: RailSet::EMPTY,
            far: RailSet::EMPTY,
            is_native: false,
            atomic_lanes: 0,
            has_atomics_everywhere: false,
            way: Way::NONE,
        }
    }
}

/// A region's keys on the peer's rail that faces a local one.
#[derive(Clone, Copy)]
pub(crate) struct RemoteKeys {
    pub work: u32,
    /// For reading its first byte, if it [has such a key](RegionInfo::has_probe_keys).
    pub probe: u32,
}

impl RemoteKeys {
    pub const NONE: Self = Self { work: 0, probe: 0 };
}

/// The table of imported regions.
pub(crate) struct Remotes<'a> {
    pool: Pool<'a, Import, RemoteIndex>,
    /// A row for each slot. It has a column for each local rail.
    keys: &'a mut [RemoteKeys],
    rails: usize,
}

impl<'a> Remotes<'a> {
    pub const fn new(
        pool: Pool<'a, Import, RemoteIndex>,
        keys: &'a mut [RemoteKeys],
        rails: usize,
    ) -> Self {
        Self { pool, keys, rails }
    }

    /// `keys` yields a local rail and the keys to use on it.
    pub fn insert(
        &mut self,
        import: Import,
        keys: impl Iterator<Item = (u16, RemoteKeys)>,
    ) -> Result<RemoteId, Error> {
        let row = self.pool.next_index().place() * self.rails;
        let (handle, slot) = self.pool.claim().ok_or(Error::Full(Resource::Remotes))?;
        let is_plain = import.is_native && import.far.is_empty() && !import.info.is_relaxed();
        *slot = Import { way: if is_plain { import.way } else { Way::NONE }, ..import };
        for (rail, key) in keys {
            self.keys[row + usize::from(rail)] = key;
        }
        Ok(RemoteId(handle))
    }

    /// Frees an import that no request uses.
    pub fn remove(&mut self, index: RemoteIndex) {
        self.pool.release(index);
    }

    /// Frees the imports of an endpoint whose requests have all ended.
    pub fn remove_all(&mut self, endpoint: EndpointIndex) {
        for index in self.pool.indices() {
            if self.pool.is_used(index) && self.pool[index].endpoint == endpoint {
                self.pool.release(index);
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, index: RemoteIndex) -> &Import {
        &self.pool[index]
    }

    /// The keys to use on a local rail.
    #[inline(always)]
    pub fn keys(&self, index: RemoteIndex, rail: u16) -> RemoteKeys {
        self.keys[index.place() * self.rails + usize::from(rail)]
    }

    #[inline(always)]
    pub fn look_up(&self, id: RemoteId) -> Result<(RemoteIndex, &Import), Error> {
        let Some(found) = self.pool.look_up(id.0) else {
            rare!();
            return Err(Error::Stale(Object::Remote));
        };
        Ok(found)
    }
}

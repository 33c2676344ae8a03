//! Peers' regions, imported from their descriptors.

use crate::collections::{Handle, Pool, Slot};
use crate::driver::Target;
use crate::error::{Error, Object, Resource};
use crate::id::RemoteId;
use crate::memory::Rights;
use crate::operation::Remote;
use crate::region::{RailSet, RegionInfo, Ticket, Traits};

/// A peer's region, with what has been worked out about reaching it from one endpoint.
pub(crate) struct Import {
    pub info: RegionInfo,
    /// What software operations on it present.
    pub region: Ticket,
    pub endpoint: u16,
    /// The local rails of the endpoint's lanes.
    pub rails: RailSet,
    /// Those of them that face a rail which the region avoids.
    pub far: RailSet,
    /// Whether every lane can write and read it natively.
    pub is_native: bool,
    /// The lanes that can do its atomics natively, as a mask of their ordinals.
    pub atomic_lanes: u64,
    /// The operations that the fast path may do on it.
    pub express: Rights,
    /// Its key for the endpoint's first lane.
    pub first_key: u32,
}

impl Import {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self::new(RegionInfo::NONE, Ticket { handle: Handle(0), secret: 0 }, 0))
    }

    /// A region that no lane reaches yet.
    pub const fn new(info: RegionInfo, region: Ticket, endpoint: u16) -> Self {
        Self {
            info,
            region,
            endpoint,
            rails: RailSet::EMPTY,
            far: RailSet::EMPTY,
            is_native: false,
            atomic_lanes: 0,
            express: Rights::empty(),
            first_key: 0,
        }
    }

    /// Opens the fast path to what the first lane can do natively and in order.
    pub fn with_express_rights(self) -> Self {
        let mut express = if self.is_native && self.far == RailSet::EMPTY {
            self.info.rights
        } else {
            self.info.rights & Rights::ATOMIC
        };
        express.remove(if self.atomic_lanes & 1 == 0 { Rights::ATOMIC } else { Rights::empty() });
        express.remove(if self.info.traits.contains(Traits::RELAXED) {
            Rights::WRITE
        } else {
            Rights::empty()
        });
        Self { express, ..self }
    }
}

/// The table of imported regions.
pub(crate) struct Remotes<'a> {
    pool: Pool<'a, Import>,
    /// A row for each slot. Its column for a local rail has the key on the peer's rail facing it.
    keys: &'a mut [u32],
    rails: usize,
}

impl<'a> Remotes<'a> {
    pub const fn new(pool: Pool<'a, Import>, keys: &'a mut [u32], rails: usize) -> Self {
        Self { pool, keys, rails }
    }

    /// `keys` yields a local rail and the key to use on it.
    pub fn insert(
        &mut self,
        import: Import,
        keys: impl Iterator<Item = (u16, u32)>,
    ) -> Result<RemoteId, Error> {
        let row = self.pool.next_index() as usize * self.rails;
        let (handle, slot) = self.pool.claim().ok_or(Error::Full(Resource::Remotes))?;
        *slot = import;
        for (rail, key) in keys {
            self.keys[row + usize::from(rail)] = key;
        }
        Ok(RemoteId(handle))
    }

    /// Frees an import that no request uses.
    pub fn remove(&mut self, index: u32) {
        self.pool.release(index);
    }

    /// Frees the imports of an endpoint whose requests have all ended.
    pub fn remove_all(&mut self, endpoint: u16) {
        for index in 0..self.pool.capacity() {
            if self.pool.is_used(index) && self.pool[index].endpoint == endpoint {
                self.pool.release(index);
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> &Import {
        &self.pool[index]
    }

    /// Checks the application's range and right, and returns the import and where the range ends.
    #[inline(always)]
    pub fn check(&self, remote: Remote, length: u64, right: Rights) -> Result<(u32, u64), Error> {
        let index = self.find(remote.region)?;
        let info = &self.pool[index].info;
        if !info.rights.contains(right) {
            return Err(Error::MissingRight(right));
        }
        Ok((index, info.end_of(Object::Remote, remote.offset, length)?))
    }

    /// A checked place as work on `rail` names it.
    #[inline(always)]
    pub fn target(&self, index: u32, rail: u16, offset: u64) -> Target {
        let key = self.keys[index as usize * self.rails + usize::from(rail)];
        Target { address: self.pool[index].info.address + offset, key }
    }

    #[inline(always)]
    pub fn look_up(&self, id: RemoteId) -> Option<(u32, &Import)> {
        self.pool.look_up(id.0)
    }

    pub fn find(&self, id: RemoteId) -> Result<u32, Error> {
        self.pool.find(id.0).ok_or(Error::Stale(Object::Remote))
    }
}

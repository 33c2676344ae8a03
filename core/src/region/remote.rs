//! Peers' regions, imported from their descriptors.

use super::binding::Binding;
use super::facts::{Credential, RegionInfo};
use super::parts::{PartChain, Parts};
use super::place::Place;
use super::rails::RailSet;
use crate::collections::{Handle, Linked, Links, List, Pool, Slot, SlotIndex, Table};
use crate::error::{Error, Object, Resource};
use crate::id::RemoteId;
use crate::index::{EndpointIndex, RemoteIndex};

/// A peer's region, with what has been worked out about reaching it from one endpoint.
pub(crate) struct Import {
    pub info: RegionInfo,
    pub place: Place,
    /// What software operations on it present.
    pub region: Credential,
    pub endpoint: EndpointIndex,
    /// The peer's rails that have a key for it, those of them where that is a mapping's, and those that it avoids.
    pub keyed: RailSet,
    pub mapped: RailSet,
    pub far: RailSet,
    pub parts: PartChain,
    /// The fields from here on follow from the endpoint's lanes. These are the local rails of those that have a key.
    pub rails: RailSet,
    /// Whether it can be written and read natively: on every lane, or for a device's memory on some.
    pub is_native: bool,
    /// The lanes that can do its atomics natively, as a mask of their ordinals.
    pub atomic_lanes: u64,
    /// Whether those are all lanes.
    pub has_atomics_everywhere: bool,
    /// The binding to this region on the endpoint's first lane. There is none unless the region is native and not
    /// relaxed, and has no parts and no far rail.
    pub binding: Binding,
    /// Among its endpoint's.
    pub links: Links,
}

impl Linked<0> for Import {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl Import {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self::new(
            RegionInfo::NONE,
            Place::NONE,
            Credential { handle: Handle(0), secret: 0 },
            EndpointIndex(0),
        ))
    }

    /// A region that no lane reaches yet.
    pub const fn new(
        info: RegionInfo,
        place: Place,
        region: Credential,
        endpoint: EndpointIndex,
    ) -> Self {
        Self {
            info,
            place,
            region,
            endpoint,
            keyed: RailSet::EMPTY,
            mapped: RailSet::EMPTY,
            far: RailSet::EMPTY,
            parts: PartChain::NONE,
            rails: RailSet::EMPTY,
            is_native: false,
            atomic_lanes: 0,
            has_atomics_everywhere: false,
            binding: Binding::NONE,
            links: Links::NONE,
        }
    }
}

/// A region's keys on one of the peer's rails.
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
    /// A row for each slot. Each endpoint gives the columns to those of its peer's rails that its lanes may face.
    keys: Table<'a, RemoteKeys>,
    columns: usize,
    pub parts: Parts<'a>,
}

impl<'a> Remotes<'a> {
    pub const fn new(
        pool: Pool<'a, Import, RemoteIndex>,
        keys: Table<'a, RemoteKeys>,
        columns: usize,
        parts: Parts<'a>,
    ) -> Self {
        Self { pool, keys, columns, parts }
    }

    pub const fn columns(&self) -> usize {
        self.columns
    }

    /// Makes room for one more. `prepare` is as for [`Pool::make_room`].
    #[inline(always)]
    pub fn make_room(&mut self, prepare: impl FnOnce(usize) -> bool) -> Result<(), Error> {
        let prepare = |slots| self.keys.grow_to(slots * self.columns) && prepare(slots);
        let has_room = self.pool.make_room(1, prepare);
        has_room.then_some(()).ok_or(Resource::Remotes.or_memory(self.pool.room()))
    }

    /// Adds one for which there is room to its endpoint's `imports`. `keys` yields those of each column.
    pub fn insert(
        &mut self,
        imports: &mut List<RemoteIndex>,
        import: Import,
        keys: impl Iterator<Item = RemoteKeys>,
    ) -> RemoteId {
        let index = self.pool.next_index();
        let row = index.place() * self.columns;
        let (handle, slot) = self.pool.claim().expect("there is room");
        *slot = import;
        for (column, key) in keys.enumerate() {
            self.keys[row + column] = key;
        }
        imports.push(&mut self.pool, index);
        RemoteId(handle)
    }

    /// Frees an import that no request uses.
    pub fn remove(&mut self, imports: &mut List<RemoteIndex>, index: RemoteIndex) {
        imports.remove(&mut self.pool, index);
        self.parts.free(self.pool[index].parts);
        self.pool.release(index);
    }

    /// Frees the imports of an endpoint whose requests have all ended.
    pub fn remove_all(&mut self, imports: &mut List<RemoteIndex>) {
        while let Some(index) = imports.pop(&mut self.pool) {
            self.parts.free(self.pool[index].parts);
            self.pool.release(index);
        }
    }

    #[inline(always)]
    pub fn get(&self, index: RemoteIndex) -> &Import {
        &self.pool[index]
    }

    /// An import to change, with its row of keys.
    pub fn get_mut(&mut self, index: RemoteIndex) -> (&mut Import, &[RemoteKeys]) {
        (&mut self.pool[index], &self.keys[index.place() * self.columns..])
    }

    pub fn after(
        &mut self,
        imports: &List<RemoteIndex>,
        index: RemoteIndex,
    ) -> Option<RemoteIndex> {
        imports.after(&mut self.pool, index)
    }

    #[inline(always)]
    pub fn keys(&self, index: RemoteIndex, column: u8) -> RemoteKeys {
        self.keys[index.place() * self.columns + usize::from(column)]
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

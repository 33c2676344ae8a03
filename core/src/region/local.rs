//! Local memory that the worker knows.

use super::facts::{AtomicDomain, Credential, RegionInfo, Rkey, Traits};
use super::parts::{PartChain, Parts};
use super::place::Place;
use super::rails::RailSet;
use crate::collections::{Pool, Slot, SlotIndex, Table};
use crate::driver::{Span, Target};
use crate::error::{Error, Object, Resource, require};
use crate::id::{RegionId, WorkerId};
use crate::index::RegionIndex;
use crate::memory::{Keys, RailKeys, Rights};
use crate::operation::Local;
use crate::staging::IfStaging;

/// A region's keys on one rail.
#[derive(Clone, Copy)]
pub(crate) struct KeyEntry {
    keys: Keys,
    /// The key with which peers read its first byte after writing it.
    probe: u32,
}

impl KeyEntry {
    pub const NONE: Self = Self { keys: Keys { local: 0, remote: 0 }, probe: 0 };
}

/// The rails on which a region has a local key, a remote key too, and a mapping's keys.
struct KeyedRails {
    local: RailSet,
    remote: RailSet,
    mapped: RailSet,
}

impl KeyedRails {
    const NONE: Self =
        Self { local: RailSet::EMPTY, remote: RailSet::EMPTY, mapped: RailSet::EMPTY };

    /// Notes how a rail reaches the region, and returns its entry in the table of keys.
    fn add(&mut self, rail: u16, keys: RailKeys) -> Keys {
        let entry = match keys {
            RailKeys::None => return Keys::default(),
            RailKeys::Local(local) => Keys { local, remote: 0 },
            RailKeys::Device(entry) | RailKeys::Mapped(entry) => {
                self.remote.insert(rail);
                entry
            }
        };
        self.local.insert(rail);
        if matches!(keys, RailKeys::Mapped(_)) {
            self.mapped.insert(rail);
        }
        entry
    }
}

/// A region's memory, by whether the CPU may copy short writes from it into a rail's work.
enum CpuAccess<M> {
    /// It may. Such work needs no local key, so it suits every rail.
    Inline(M),
    /// It may not: this is a device's memory, or no rail has a key for it.
    Apart(M),
    /// The slot is free.
    Nobody,
}

pub(crate) struct Region<M> {
    pub info: RegionInfo,
    pub place: Place,
    access: CpuAccess<M>,

    /// The rails with a local key, those of them with a remote key, and those where that is a mapping's.
    local: RailSet,
    remote: RailSet,
    mapped: RailSet,
    /// The rails that its transfers avoid while others work, and always if it has no key there.
    pub far: RailSet,
    /// The rails with a local key, unless it avoids any or has parts.
    plain: RailSet,
    pub parts: PartChain,
    /// Whether it has been cut into bounce buffers that are in service.
    pub holds_buffers: bool,
    secret: u64,
}

impl<M> Region<M> {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self {
            info: RegionInfo::NONE,
            place: Place::NONE,
            access: CpuAccess::Nobody,

            local: RailSet::EMPTY,
            remote: RailSet::EMPTY,
            mapped: RailSet::EMPTY,
            far: RailSet::EMPTY,
            plain: RailSet::EMPTY,
            parts: PartChain::NONE,
            holds_buffers: false,
            secret: 0,
        })
    }

    pub fn has_key(&self, rail: u16) -> bool {
        self.local.contains(rail)
    }

    /// Whether a get may fill it.
    #[inline(always)]
    pub const fn is_writable(&self) -> bool {
        !self.info.traits.contains(Traits::READ_ONLY)
    }

    /// Whether native work on each of `rails` can name it.
    #[inline(always)]
    pub const fn is_keyed_on(&self, rails: RailSet) -> bool {
        self.local.covers(rails)
    }

    /// Whether native work on some of `rails` can name the region, and the region avoids the others.
    #[inline(always)]
    pub const fn has_keys_among(&self, rails: RailSet) -> bool {
        self.local.union(self.far).covers(rails) && self.local.meets(rails)
    }

    /// Whether native work on all of `rails` can name the region, with one key each, and it avoids no rail.
    #[inline(always)]
    pub const fn is_plain_on(&self, rails: RailSet) -> bool {
        self.plain.covers(rails)
    }

    /// Whether peers' native work that arrives on each of `rails` can name it.
    pub const fn is_open_on(&self, rails: RailSet) -> bool {
        self.remote.covers(rails)
    }

    /// The memory, if short writes from it may be inline.
    #[inline(always)]
    pub const fn inline_source(&self) -> Option<&M> {
        if let CpuAccess::Inline(memory) = &self.access { Some(memory) } else { None }
    }

    /// Whether it is a device's memory that a NIC reaches.
    fn wants_nic(&self) -> bool {
        self.info.traits.contains(Traits::DEVICE) && self.remote != self.mapped
    }

    /// Whether it is a device's memory that a NIC reaches, and that peers on this machine reach well without one.
    fn is_staged_beside_nic(&self) -> bool {
        crate::HAS_STAGING && self.wants_nic() && self.info.traits.contains(Traits::STAGED)
    }

    pub fn memory(&self) -> &M {
        let (CpuAccess::Inline(memory) | CpuAccess::Apart(memory)) = &self.access else {
            unreachable!("the slot is in use")
        };
        memory
    }

    fn take_memory(&mut self) -> Option<M> {
        match core::mem::replace(&mut self.access, CpuAccess::Nobody) {
            CpuAccess::Inline(memory) | CpuAccess::Apart(memory) => Some(memory),
            CpuAccess::Nobody => None,
        }
    }
}

/// The table of local regions. It owns each one's memory for as long as requests use it.
pub(crate) struct Regions<'a, M> {
    pool: Pool<'a, Region<M>, RegionIndex>,
    /// A row for each slot, with a column for each rail.
    keys: Table<'a, KeyEntry>,
    pub parts: Parts<'a>,
    rails: usize,
    owner: WorkerId,
    /// How many are a device's memory that a NIC reaches.
    on_devices: u16,
    /// How many of the regions on devices are staged, and whether any region has ever been.
    staged: IfStaging<(u16, bool)>,
}

impl<'a, M> Regions<'a, M> {
    pub const fn new(
        pool: Pool<'a, Region<M>, RegionIndex>,
        keys: Table<'a, KeyEntry>,
        parts: Parts<'a>,
        rails: usize,
        owner: WorkerId,
    ) -> Self {
        Self { pool, keys, parts, rails, owner, on_devices: 0, staged: IfStaging::new((0, false)) }
    }

    /// Makes room for one more. `prepare` is as for [`Pool::make_room`].
    #[inline(always)]
    pub fn make_room(&mut self, prepare: impl FnOnce(usize) -> bool) -> Result<(), Error> {
        let prepare = |slots| self.keys.grow_to(slots * self.rails) && prepare(slots);
        let has_room = self.pool.make_room(1, prepare);
        has_room.then_some(()).ok_or(Resource::Regions.or_memory(self.pool.room()))
    }

    pub const fn has_device_memory(&self) -> bool {
        self.on_devices > 0
    }

    /// Whether some of that is not staged, so that peers on this machine need a NIC too.
    pub fn has_unstaged_device_memory(&self) -> bool {
        self.on_devices > self.staged.get().0
    }

    #[inline(always)]
    pub fn has_had_staged(&self) -> bool {
        self.staged.get().1
    }

    pub fn set_far(&mut self, index: RegionIndex, far: RailSet) {
        let region = &mut self.pool[index];
        let is_plain = far.is_empty() && !region.parts.is_some();
        (region.far, region.plain) = (far, if is_plain { region.local } else { RailSet::EMPTY });
    }

    /// Takes a row of keys, one for each rail, for each part after the first of a region that has had none.
    pub fn set_parts(
        &mut self,
        index: RegionIndex,
        stride_bytes: u64,
        keys: &[Keys],
    ) -> Result<(), Error> {
        let rails = self.rails;
        let fill =
            |part, row: &mut [Keys]| row[..rails].copy_from_slice(&keys[part * rails..][..rails]);
        let chain = self.parts.store(stride_bytes, keys.len() / rails, fill)?;
        (self.pool[index].parts, self.pool[index].plain) = (chain, RailSet::EMPTY);
        Ok(())
    }

    pub fn set_holds_buffers(&mut self, index: RegionIndex, holds_buffers: bool) {
        self.pool[index].holds_buffers = holds_buffers;
    }

    pub fn set_place(&mut self, index: RegionIndex, place: Place) {
        self.pool[index].place = place;
    }

    /// Takes a key for each rail.
    pub fn set_probe_keys(&mut self, index: RegionIndex, keys: &[u32]) {
        let row = self.keys.iter_mut().skip(index.place() * self.rails);
        row.zip(keys).for_each(|(entry, &key)| entry.probe = key);
    }

    /// Takes a region that has a device's keys on every rail or on none.
    pub fn insert(
        &mut self,
        memory: M,
        info: RegionInfo,
        keys: &[Keys],
        secret: u64,
    ) -> Result<RegionId, Error> {
        require(
            keys.is_empty() || keys.len() == self.rails,
            "a region has keys for every rail, or for none",
        )?;
        let keys = keys.iter().copied().map(RailKeys::Device);
        self.insert_with(memory, info, keys, secret)
    }

    /// There is room. `keys` yields at most one item for each rail.
    pub fn insert_with(
        &mut self,
        memory: M,
        info: RegionInfo,
        keys: impl Iterator<Item = RailKeys>,
        secret: u64,
    ) -> Result<RegionId, Error> {
        let mut rails = KeyedRails::NONE;
        let row = self.pool.next_index().place() * self.rails;
        // The row is that of the next free slot, so it does no harm if the region is refused.
        let entries = self.keys.get_mut(row..).unwrap_or_default();
        for (rail, (entry, keys)) in entries.iter_mut().zip(keys).enumerate() {
            let keys = rails.add(rail as u16, keys);
            *entry = KeyEntry { keys, probe: keys.remote };
        }
        self.claim(memory, info, rails, secret)
    }

    fn claim(
        &mut self,
        memory: M,
        info: RegionInfo,
        KeyedRails { local, remote, mapped }: KeyedRails,
        secret: u64,
    ) -> Result<RegionId, Error> {
        if info.traits.contains(Traits::READ_ONLY) && !Rights::READ.contains(info.rights) {
            return Err(Error::ReadOnly);
        }
        require(secret != 0, "a region's secret is a random number, and not 0")?;
        require(
            info.address.checked_add(info.length).is_some(),
            "the region runs past the end of the address space",
        )?;
        if let AtomicDomain::Rail(rail) = info.atomics {
            require(
                remote.contains(rail),
                "the region has no key on the rail that is to do its atomics",
            )?;
            require(!mapped.contains(rail), "a mapping's atomics belong to the CPU's domain")?;
        }

        let (handle, region) = self.pool.claim().expect("there is room");
        let has_keys = local != RailSet::EMPTY;
        let is_inline = has_keys && !info.traits.contains(Traits::DEVICE);
        let access = if is_inline { CpuAccess::Inline(memory) } else { CpuAccess::Apart(memory) };
        let place = Place::apart(self.owner, handle, info.address);
        *region = Region {
            info,
            place,
            access,
            local,
            remote,
            mapped,
            far: RailSet::EMPTY,
            plain: local,
            parts: PartChain::NONE,
            holds_buffers: false,
            secret,
        };
        self.on_devices += u16::from(region.wants_nic());
        if crate::HAS_STAGING && info.traits.contains(Traits::STAGED) {
            let count = self.staged.get().0 + u16::from(region.is_staged_beside_nic());
            self.staged = IfStaging::new((count, true));
        }
        Ok(RegionId(handle))
    }

    /// Frees a region that no request uses.
    pub fn remove(&mut self, index: RegionIndex) -> M {
        self.on_devices -= u16::from(self.get(index).wants_nic());
        if self.get(index).is_staged_beside_nic() {
            self.staged.get_mut().0 -= 1;
        }
        self.parts.free(self.pool[index].parts);
        self.pool.release(index);
        self.pool[index].take_memory().expect("the slot was in use")
    }

    #[inline(always)]
    pub fn look_up(&self, id: RegionId) -> Result<(RegionIndex, &Region<M>), Error> {
        let Some(found) = self.pool.look_up(id.0) else {
            rare!();
            return Err(Error::Stale(Object::Region));
        };
        Ok(found)
    }

    pub fn find(&self, id: RegionId) -> Result<RegionIndex, Error> {
        Ok(self.look_up(id)?.0)
    }

    #[inline(always)]
    pub fn get(&self, index: RegionIndex) -> &Region<M> {
        &self.pool[index]
    }

    /// Checks the application's range, and returns its region and where it ends.
    pub fn check(&self, local: Local) -> Result<(RegionIndex, u64), Error> {
        let index = self.find(local.region)?;
        Ok((index, self.get(index).info.end_of(Object::Region, local.offset, local.length)?))
    }

    /// The memory that a peer asks for, if the peer knows its secret and it is exposed with this right.
    pub fn exposed(
        &self,
        credential: Credential,
        offset: u64,
        length: u32,
        right: Rights,
    ) -> Option<&M> {
        let (_, region) = self.pool.look_up(credential.handle)?;
        let info = &region.info;
        info.end_of(Object::Region, offset, length.into()).ok()?;
        let is_allowed = right != Rights::ATOMIC
            || info.atomics == AtomicDomain::Cpu && length == 8 && info.is_aligned(offset);
        let is_entitled = credential.secret == region.secret && info.rights.contains(right);
        (is_entitled && is_allowed).then(|| region.memory())
    }

    /// A region's key for work that is posted on `rail`.
    #[inline(always)]
    pub fn local_key(&self, index: RegionIndex, rail: u16) -> u32 {
        self.entry(index, rail).keys.local
    }

    /// A checked range as work on `rail` names it.
    pub fn span(&self, index: RegionIndex, rail: u16, offset: u64, length: u32) -> Span {
        Span {
            address: self.get(index).info.address + offset,
            length,
            key: self.local_key(index, rail),
        }
    }

    /// A checked place as a peer's work that arrives on `rail` names it.
    pub fn target(&self, index: RegionIndex, rail: u16, offset: u64) -> Target {
        Target {
            address: self.get(index).info.address + offset,
            key: self.entry(index, rail).keys.remote,
        }
    }

    pub fn credential(&self, index: RegionIndex) -> Credential {
        Credential { handle: self.pool.handle(index), secret: self.get(index).secret }
    }

    /// The region's rkey and probe key on each rail, up to the last that has an rkey.
    pub fn rkeys(&self, index: RegionIndex) -> impl ExactSizeIterator<Item = (Rkey, u32)> {
        let &Region { remote, mapped, far, .. } = self.get(index);
        (0..remote.extent()).map(move |rail| {
            let KeyEntry { keys, probe } = self.entry(index, rail);
            let rkey = match keys.remote {
                key if mapped.contains(rail) => Rkey::Mapped(key),
                _ if !remote.contains(rail) => Rkey::None,
                key if far.contains(rail) => Rkey::FarDevice(key),
                key => Rkey::Device(key),
            };
            (rkey, probe)
        })
    }

    #[inline(always)]
    fn entry(&self, index: RegionIndex, rail: u16) -> KeyEntry {
        self.keys[index.place() * self.rails + usize::from(rail)]
    }
}

impl<M> Drop for Regions<'_, M> {
    /// The storage outlives the worker, and may never be dropped itself.
    fn drop(&mut self) {
        for index in self.pool.indices() {
            self.pool[index].take_memory();
        }
    }
}

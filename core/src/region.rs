//! Local memory that the worker knows.

use crate::collections::{Handle, Pool, Slot, ones};
use crate::config::{RAILS_MAX, require};
use crate::driver::{Span, Target};
use crate::error::{Error, Object, Resource};
use crate::id::RegionId;
use crate::memory::{Keys, RailKeys, Rights};
use crate::operation::Local;
use crate::wire::Access;

flags! {
    /// What sets a region apart from plain host memory.
    pub struct Traits: u8 {
        /// It is a device's memory, which the CPU does not read when a NIC can.
        const DEVICE = 1;
        /// A NIC's writes to it may land in any order.
        const RELAXED = 1 << 1;
        /// Its owner's CPU cannot copy it at all, so work that needs that is refused. Set `DEVICE` too.
        const NIC_ONLY = 1 << 2;
        /// Its address means nothing to applications, so look-up by address passes it over.
        const UNPLACED = 1 << 3;
        /// Nothing may write it, so a get into it is refused, and so is any right but `READ`.
        const READ_ONLY = 1 << 4;
    }
}

/// Who carries out a region's atomics. They are atomic only against others in the same domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum AtomicDomain {
    /// The CPU: the owner's as its worker makes progress, and those of peers that
    /// [map](RailKeys::Mapped) the memory. Grant no device the right to do atomics.
    Cpu,
    /// The device of this rail of the owner. Grant no other rail the right.
    Rail(u16),
}

/// Where a region is, and what it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RegionInfo {
    /// The address of its first byte, as NICs name it.
    pub address: u64,
    /// Its length in bytes.
    pub length: u64,
    /// What peers may do to it.
    pub rights: Rights,
    /// What kind of memory it is.
    pub traits: Traits,
    /// Who does its atomics.
    pub atomics: AtomicDomain,
}

impl RegionInfo {
    pub(crate) const NONE: Self = Self {
        address: 0,
        length: 0,
        rights: Rights::empty(),
        traits: Traits::empty(),
        atomics: AtomicDomain::Cpu,
    };

    /// The end of a range, if it lies within the region. This is where claimed ranges become
    /// checked ones.
    #[inline(always)]
    pub(crate) fn end_of(&self, object: Object, offset: u64, length: u64) -> Result<u64, Error> {
        let end = offset.checked_add(length).filter(|&end| end <= self.length);
        end.ok_or(Error::OutOfBounds { object, offset, length, region_bytes: self.length })
    }

    /// Whether the word at `offset`, which is in bounds, can take an atomic.
    #[inline(always)]
    pub(crate) const fn is_aligned(&self, offset: u64) -> bool {
        (self.address + offset).is_multiple_of(8)
    }
}

/// What a peer presents to have the owner's CPU reach a region. It comes from the descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The owner's handle for the region, which can be guessed.
    pub handle: Handle,
    /// The region's secret, which cannot.
    pub secret: u64,
}

/// The way in which peers' native work reaches a region on one of its owner's rails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entrance {
    /// There is none. Unknown kinds read as this.
    Shut,
    /// A device, with this key.
    Device(u32),
    /// The same, but another of the owner's devices is nearer to the memory.
    FarDevice(u32),
    /// A mapping, with this key.
    Mapped(u32),
}

impl Entrance {
    pub const fn key(self) -> Option<u32> {
        match self {
            Self::Shut => None,
            Self::Device(key) | Self::FarDevice(key) | Self::Mapped(key) => Some(key),
        }
    }
}

/// Some of a worker's rails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RailSet(u32);

static_assertions::const_assert!(RAILS_MAX <= u32::BITS as usize);

impl RailSet {
    pub const EMPTY: Self = Self(0);

    pub fn of(rails: impl Iterator<Item = u16>) -> Self {
        Self(rails.fold(0, |set, rail| set | 1 << rail))
    }

    pub const fn insert(&mut self, rail: u16) {
        self.0 |= 1 << rail;
    }

    pub fn contains(self, rail: u16) -> bool {
        self.0.checked_shr(rail.into()).is_some_and(|rest| rest & 1 != 0)
    }

    #[inline(always)]
    pub const fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        ones(self.0.into())
    }

    /// The number of rails up to the last of the set.
    const fn extent(self) -> u16 {
        (u32::BITS - self.0.leading_zeros()) as u16
    }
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
enum Reach<M> {
    /// It may. Such work needs no local key, so it suits every rail.
    Inline(M),
    /// It may not: this is a device's memory, or no rail has a key for it.
    Apart(M),
    /// The slot is free.
    Nobody,
}

pub(crate) struct Region<M> {
    pub info: RegionInfo,
    reach: Reach<M>,

    /// The rails with a local key, those of them with a remote key, and those where that is a mapping's.
    local: RailSet,
    remote: RailSet,
    mapped: RailSet,
    /// The rails that its transfers avoid while others work.
    pub far: RailSet,
    secret: u64,
}

impl<M> Region<M> {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self {
            info: RegionInfo::NONE,
            reach: Reach::Nobody,

            local: RailSet::EMPTY,
            remote: RailSet::EMPTY,
            mapped: RailSet::EMPTY,
            far: RailSet::EMPTY,
            secret: 0,
        })
    }

    /// Whether the fast path, which knows only an endpoint's first lane, may name it on `rails`.
    #[inline(always)]
    pub fn is_near_and_keyed_on(&self, rails: RailSet) -> bool {
        self.local.covers(rails) && self.far == RailSet::EMPTY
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

    /// Whether peers' native work that arrives on each of `rails` can name it.
    pub const fn is_open_on(&self, rails: RailSet) -> bool {
        self.remote.covers(rails)
    }

    /// The memory, if short writes from it may be inline.
    #[inline(always)]
    pub const fn inline_source(&self) -> Option<&M> {
        if let Reach::Inline(memory) = &self.reach { Some(memory) } else { None }
    }

    /// Whether it is a device's memory that a NIC reaches.
    fn wants_nic(&self) -> bool {
        self.info.traits.contains(Traits::DEVICE) && self.remote != self.mapped
    }

    pub fn memory(&self) -> &M {
        let (Reach::Inline(memory) | Reach::Apart(memory)) = &self.reach else {
            unreachable!("the slot is in use")
        };
        memory
    }

    fn take_memory(&mut self) -> Option<M> {
        match core::mem::replace(&mut self.reach, Reach::Nobody) {
            Reach::Inline(memory) | Reach::Apart(memory) => Some(memory),
            Reach::Nobody => None,
        }
    }
}

/// The table of local regions. It owns each one's memory for as long as requests use it.
pub(crate) struct Regions<'a, M> {
    pool: Pool<'a, Region<M>>,
    /// A row for each slot, with a column for each rail.
    keys: &'a mut [Keys],
    rails: usize,
    /// How many are a device's memory that a NIC reaches.
    on_devices: u16,
}

impl<'a, M> Regions<'a, M> {
    pub const fn new(pool: Pool<'a, Region<M>>, keys: &'a mut [Keys], rails: usize) -> Self {
        Self { pool, keys, rails, on_devices: 0 }
    }

    pub const fn has_device_memory(&self) -> bool {
        self.on_devices > 0
    }

    pub fn set_far(&mut self, index: u16, far: RailSet) {
        self.pool[index.into()].far = far;
    }

    /// Takes a region that has a device's keys on every rail or on none, and no secret.
    pub fn insert(
        &mut self,
        memory: M,
        info: RegionInfo,
        keys: &[Keys],
    ) -> Result<RegionId, Error> {
        require(
            keys.is_empty() || keys.len() == self.rails,
            "a region has keys for every rail, or for none",
        )?;
        let keys = keys.iter().copied().map(RailKeys::Device);
        self.insert_with(memory, info, keys, 0)
    }

    /// `keys` yields at most one item for each rail.
    pub fn insert_with(
        &mut self,
        memory: M,
        info: RegionInfo,
        keys: impl Iterator<Item = RailKeys>,
        secret: u64,
    ) -> Result<RegionId, Error> {
        let mut rails = KeyedRails::NONE;
        let row = self.pool.next_index() as usize * self.rails;
        // The row is that of the next free slot, so it does no harm if the region is refused.
        let entries = self.keys.get_mut(row..).unwrap_or_default();
        for (rail, (entry, keys)) in entries.iter_mut().zip(keys).enumerate() {
            *entry = rails.add(rail as u16, keys);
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
        if self.pool.free() == 0 {
            return Err(Error::Full(Resource::Regions));
        }
        if info.traits.contains(Traits::READ_ONLY) && !Rights::READ.contains(info.rights) {
            return Err(Error::ReadOnly);
        }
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
        let reach = if is_inline { Reach::Inline(memory) } else { Reach::Apart(memory) };
        *region = Region { info, reach, local, remote, mapped, far: RailSet::EMPTY, secret };
        self.on_devices += u16::from(region.wants_nic());
        Ok(RegionId(handle))
    }

    /// Frees a region that no request uses.
    pub fn remove(&mut self, index: u16) -> M {
        self.on_devices -= u16::from(self.get(index).wants_nic());
        self.pool.release(index.into());
        self.pool[index.into()].take_memory().expect("the slot was in use")
    }

    #[inline(always)]
    pub fn look_up(&self, id: RegionId) -> Option<(u16, &Region<M>)> {
        self.pool.look_up(id.0).map(|(index, region)| (index as u16, region))
    }

    #[inline(always)]
    pub fn find(&self, id: RegionId) -> Result<u16, Error> {
        self.pool.find(id.0).map(|index| index as u16).ok_or(Error::Stale(Object::Region))
    }

    #[inline(always)]
    pub fn get(&self, index: u16) -> &Region<M> {
        &self.pool[index.into()]
    }

    /// Checks the application's range, and returns its region and where it ends.
    #[inline(always)]
    pub fn check(&self, local: Local) -> Result<(u16, u64), Error> {
        let index = self.find(local.region)?;
        Ok((index, self.get(index).info.end_of(Object::Region, local.offset, local.length)?))
    }

    /// The memory that a peer asks for, if the peer knows its secret and it is exposed with this right.
    pub fn exposed(&self, access: Access, right: Rights) -> Option<&M> {
        let region = &self.pool[self.pool.find(access.region.handle)?];
        let info = &region.info;
        info.end_of(Object::Region, access.offset, access.length.into()).ok()?;
        let is_allowed = right != Rights::ATOMIC
            || info.atomics == AtomicDomain::Cpu
                && access.length == 8
                && info.is_aligned(access.offset);
        let is_entitled = access.region.secret == region.secret && info.rights.contains(right);
        (is_entitled && is_allowed).then(|| region.memory())
    }

    /// A checked range as work on `rail` names it.
    #[inline(always)]
    pub fn span(&self, index: u16, rail: u16, offset: u64, length: u32) -> Span {
        Span {
            address: self.get(index).info.address + offset,
            length,
            key: self.keys(index, rail).local,
        }
    }

    /// A checked place as a peer's work that arrives on `rail` names it.
    pub fn target(&self, index: u16, rail: u16, offset: u64) -> Target {
        Target {
            address: self.get(index).info.address + offset,
            key: self.keys(index, rail).remote,
        }
    }

    pub fn ticket(&self, index: u16) -> Ticket {
        Ticket { handle: self.pool.handle(index.into()), secret: self.get(index).secret }
    }

    /// The region's entrance on each rail, up to the last that has one.
    pub fn entrances(&self, index: u16) -> impl ExactSizeIterator<Item = Entrance> {
        let &Region { remote, mapped, far, .. } = self.get(index);
        (0..remote.extent()).map(move |rail| match self.keys(index, rail).remote {
            key if mapped.contains(rail) => Entrance::Mapped(key),
            _ if !remote.contains(rail) => Entrance::Shut,
            key if far.contains(rail) => Entrance::FarDevice(key),
            key => Entrance::Device(key),
        })
    }

    #[inline(always)]
    fn keys(&self, index: u16, rail: u16) -> Keys {
        self.keys[usize::from(index) * self.rails + usize::from(rail)]
    }
}

impl<M> Drop for Regions<'_, M> {
    /// The storage outlives the worker, and may never be dropped itself.
    fn drop(&mut self) {
        for index in 0..self.pool.capacity() {
            self.pool[index].take_memory();
        }
    }
}

//! Finding the region that holds a range of addresses. Regions may overlap.

use crate::{Error, Object, Refusal, RemoteId, Result, Rights};
use std::collections::BTreeMap;
use std::ops::Range;
use tidewire_core::{RegionId, RegionInfo, Traits};

/// The id by which an [`AddressMap`] knows a region.
pub(crate) trait MappedId: Copy + PartialEq {
    /// A number that no other region in the map has.
    fn number(self) -> u64;
}

impl MappedId for RegionId {
    fn number(self) -> u64 {
        self.to_bits()
    }
}

impl MappedId for RemoteId {
    fn number(self) -> u64 {
        self.to_bits()
    }
}

/// Finds the region that holds a range, in logarithmic time and without allocating.
pub(crate) struct AddressMap<Id> {
    /// The regions are grouped by their rights, with a group for each combination that has occurred.
    groups: Vec<RightsGroup<Id>>,
}

struct RightsGroup<Id> {
    rights: Rights,
    entries: BTreeMap<Key, MapEntry<Id>>,
}

/// A region's start, and the number of its id, which tells apart regions with the same start.
type Key = (u64, u64);

struct MapEntry<Id> {
    own: Extent<Id>,
    /// The region that ends last, among this entry's and those of the entries before it.
    furthest: Extent<Id>,
}

#[derive(Clone, Copy, PartialEq)]
struct Extent<Id> {
    id: Id,
    start: u64,
    end: u64,
}

impl<Id> Default for AddressMap<Id> {
    fn default() -> Self {
        Self { groups: Vec::new() }
    }
}

impl<Id: MappedId> AddressMap<Id> {
    /// Adds a region, unless it has no address by which it could be found.
    pub fn insert(&mut self, id: Id, info: &RegionInfo) {
        if !info.traits.contains(Traits::UNPLACED) {
            self.insert_range(id, info.address..info.address + info.length, info.rights);
        }
    }

    pub fn insert_range(&mut self, id: Id, Range { start, end }: Range<u64>, rights: Rights) {
        let known = self.groups.iter().position(|group| group.rights == rights);
        let group = known.unwrap_or_else(|| {
            self.groups.push(RightsGroup { rights, entries: BTreeMap::new() });
            self.groups.len() - 1
        });
        let group = &mut self.groups[group];
        let own = Extent { id, start, end };
        let key = (own.start, id.number());
        group.entries.insert(key, MapEntry { own, furthest: own });
        group.update_furthest(key);
    }

    /// Forgets the region that starts at `address`, if it is here.
    pub fn remove(&mut self, id: Id, address: u64) {
        let key = (address, id.number());
        for group in &mut self.groups {
            if group.entries.remove(&key).is_some() {
                group.update_furthest(key);
            }
        }
    }

    /// A region that holds all of a range and has `rights`, and the range's offset in it.
    pub fn find(
        &self,
        object: Object,
        address: u64,
        length: u64,
        rights: Rights,
    ) -> Result<(Id, u64)> {
        let furthest = |rights| {
            let groups = self.groups.iter().filter(|group| group.rights.contains(rights));
            let lasts = groups.filter_map(|group| group.furthest((address, u64::MAX)));
            lasts.max_by_key(|extent| extent.end)
        };
        let room = |extent: &Extent<Id>| extent.end.checked_sub(address);
        if let Some(extent) = furthest(rights).filter(|extent| room(extent) >= Some(length)) {
            return Ok((extent.id, address - extent.start));
        }
        Err(match furthest(Rights::empty()).as_ref().and_then(room) {
            Some(room) if room >= length => Refusal::MissingRight(rights).into(),
            room => Error::NoRegion { object, address, length, held_bytes: room.unwrap_or(0) },
        })
    }
}

impl<Id: Copy + PartialEq> RightsGroup<Id> {
    /// The region that ends last, among the entries up to `key`.
    fn furthest(&self, key: Key) -> Option<Extent<Id>> {
        self.entries.range(..=key).next_back().map(|(_, entry)| entry.furthest)
    }

    /// Brings `furthest` up to date after a change at `first`.
    fn update_furthest(&mut self, first: Key) {
        let mut before = self.entries.range(..first).next_back().map(|(_, entry)| entry.furthest);
        for (step, (_, entry)) in self.entries.range_mut(first..).enumerate() {
            let furthest = before.filter(|before| before.end > entry.own.end).unwrap_or(entry.own);
            if step > 0 && furthest == entry.furthest {
                return;
            }
            (entry.furthest, before) = (furthest, Some(furthest));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidewire_core::AtomicDomain;

    impl MappedId for u32 {
        fn number(self) -> u64 {
            self.into()
        }
    }

    #[test]
    fn it_agrees_with_a_search_of_every_region() {
        let mut rng = fastrand::Rng::with_seed(7);
        let choices = [Rights::empty(), Rights::READ, Rights::WRITE, Rights::READ | Rights::WRITE];
        let (mut address_map, mut all) = (AddressMap::default(), Vec::<(u32, RegionInfo)>::new());
        let mut outcomes = [0; 3];
        for id in 0..20_000 {
            if rng.usize(..24) < all.len() {
                let (id, info) = all.swap_remove(rng.usize(..all.len()));
                address_map.remove(id, info.address);
            } else {
                let (address, length, rights) =
                    (rng.u64(..60), rng.u64(..30), choices[rng.usize(..4)]);
                let (traits, atomics) = (Traits::empty(), AtomicDomain::Cpu);
                all.push((id, RegionInfo { address, length, rights, traits, atomics }));
                address_map.insert(id, &all[all.len() - 1].1);
            }
            let (address, length, rights) = (rng.u64(..90), rng.u64(..12), choices[rng.usize(..4)]);
            let holders = all.iter().filter(|(_, info)| {
                info.address <= address && address + length <= info.address + info.length
            });
            let mut fit = holders.clone().filter(|(_, info)| info.rights.contains(rights));
            let (outcome, is_right) =
                match address_map.find(Object::Remote, address, length, rights) {
                    Ok(found) => (0, fit.any(|(id, info)| found == (*id, address - info.address))),
                    Err(Error::NoRegion { .. }) => (1, holders.count() == 0),
                    Err(_) => (2, holders.count() > 0 && fit.count() == 0),
                };
            assert!(is_right, "{length} bytes at {address} with {rights:?} in {all:?}");
            outcomes[outcome] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
    }
}

//! Regions by their addresses. They may overlap.

use crate::{Error, Object, Refusal, Result, Rights};
use std::collections::BTreeMap;
use tidewire_core::{RegionInfo, Traits};

/// Finds the region that holds a range, in logarithmic time and without allocating.
pub(crate) struct Atlas<Id> {
    /// One for each combination of rights that a region has had.
    shelves: Vec<Shelf<Id>>,
}

struct Shelf<Id> {
    rights: Rights,
    entries: BTreeMap<Key, Entry<Id>>,
}

/// A region's start, and a number that tells apart those with the same.
type Key = (u64, u64);

struct Entry<Id> {
    own: Extent<Id>,
    /// Whichever ends last, of this one and those before it.
    furthest: Extent<Id>,
}

#[derive(Clone, Copy, PartialEq)]
struct Extent<Id> {
    id: Id,
    start: u64,
    end: u64,
}

impl<Id> Default for Atlas<Id> {
    fn default() -> Self {
        Self { shelves: Vec::new() }
    }
}

impl<Id: Copy + PartialEq> Atlas<Id> {
    /// Takes a region, unless its address means nothing.
    pub fn insert(&mut self, id: Id, info: &RegionInfo) {
        if info.traits.contains(Traits::UNPLACED) {
            return;
        }
        let known = self.shelves.iter().position(|shelf| shelf.rights == info.rights);
        let shelf = known.unwrap_or_else(|| {
            self.shelves.push(Shelf { rights: info.rights, entries: BTreeMap::new() });
            self.shelves.len() - 1
        });
        let shelf = &mut self.shelves[shelf];
        let own = Extent { id, start: info.address, end: info.address + info.length };
        let alike = shelf.entries.range((own.start, 0)..=(own.start, u64::MAX)).next_back();
        let key = (own.start, alike.map_or(0, |((_, number), _)| number + 1));
        shelf.entries.insert(key, Entry { own, furthest: own });
        shelf.mend(key);
    }

    /// Forgets the region that starts at `address`, if it is here.
    pub fn remove(&mut self, id: Id, address: u64) {
        for shelf in &mut self.shelves {
            let mut alike = shelf.entries.range((address, 0)..=(address, u64::MAX));
            if let Some((&key, _)) = alike.find(|(_, entry)| entry.own.id == id) {
                shelf.entries.remove(&key);
                shelf.mend(key);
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
            let shelves = self.shelves.iter().filter(|shelf| shelf.rights.contains(rights));
            let lasts = shelves.filter_map(|shelf| shelf.furthest((address, u64::MAX)));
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

impl<Id: Copy + PartialEq> Shelf<Id> {
    /// Whichever ends last of those up to `key`.
    fn furthest(&self, key: Key) -> Option<Extent<Id>> {
        self.entries.range(..=key).next_back().map(|(_, entry)| entry.furthest)
    }

    /// Brings `furthest` up to date after a change at `first`.
    fn mend(&mut self, first: Key) {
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

    #[test]
    fn it_agrees_with_a_search_of_every_region() {
        let mut dice = fastrand::Rng::with_seed(7);
        let choices = [Rights::empty(), Rights::READ, Rights::WRITE, Rights::READ | Rights::WRITE];
        let (mut atlas, mut all) = (Atlas::default(), Vec::<(u32, RegionInfo)>::new());
        let mut outcomes = [0; 3];
        for id in 0..20_000 {
            if dice.usize(..24) < all.len() {
                let (id, info) = all.swap_remove(dice.usize(..all.len()));
                atlas.remove(id, info.address);
            } else {
                let (address, length, rights) =
                    (dice.u64(..60), dice.u64(..30), choices[dice.usize(..4)]);
                let (traits, atomics) = (Traits::empty(), AtomicDomain::Cpu);
                all.push((id, RegionInfo { address, length, rights, traits, atomics }));
                atlas.insert(id, &all[all.len() - 1].1);
            }
            let (address, length, rights) =
                (dice.u64(..90), dice.u64(..12), choices[dice.usize(..4)]);
            let holders = all.iter().filter(|(_, info)| {
                info.address <= address && address + length <= info.address + info.length
            });
            let mut fit = holders.clone().filter(|(_, info)| info.rights.contains(rights));
            let (outcome, is_right) = match atlas.find(Object::Remote, address, length, rights) {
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

//! A table whose storage is touched only as it fills, and whose stale handles name nothing.

use crate::Error;

/// A place in a [`Slab`], and which of its successive occupants is meant. The first is number 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SlabKey {
    pub index: u16,
    pub generation: u32,
}

struct SlabEntry<T> {
    generation: u32,
    value: Option<T>,
}

impl<T> SlabEntry<T> {
    fn occupant(&mut self, handle: SlabKey) -> Option<&mut T> {
        self.value.as_mut().filter(|_| self.generation == handle.generation)
    }
}

pub(crate) struct Slab<T, const CAPACITY: usize> {
    entries: heapless::Vec<SlabEntry<T>, CAPACITY>,
}

impl<T, const CAPACITY: usize> Slab<T, CAPACITY> {
    pub const fn new() -> Self {
        const { assert!(CAPACITY <= u16::MAX as usize, "a table holds at most 65,535 entries") };
        Self { entries: heapless::Vec::new() }
    }

    /// Stores `value`, which is one of `what`.
    pub fn insert(&mut self, what: &'static str, value: T) -> Result<SlabKey, Error> {
        let vacant = self.entries.iter().position(|entry| entry.value.is_none());
        let index = vacant.unwrap_or(self.entries.len());
        if vacant.is_none() && self.entries.push(SlabEntry { generation: 0, value: None }).is_err()
        {
            return Err(Error::Full { what, capacity: CAPACITY });
        }
        let entry = &mut self.entries[index];
        entry.generation = entry.generation.wrapping_add(1);
        entry.value = Some(value);
        Ok(SlabKey { index: index as u16, generation: entry.generation })
    }

    pub fn remove(&mut self, handle: SlabKey) -> Option<T> {
        self.get_mut(handle)?;
        self.entries[usize::from(handle.index)].value.take()
    }

    /// Forgets every value, and every generation.
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for entry in &mut self.entries {
            entry.value.take_if(|value| !keep(value));
        }
    }

    /// Whatever is at `index` now.
    pub fn at(&self, index: u16) -> Option<(SlabKey, &T)> {
        let SlabEntry { generation, value } = self.entries.get(usize::from(index))?;
        Some((SlabKey { index, generation: *generation }, value.as_ref()?))
    }

    pub fn get(&self, handle: SlabKey) -> Option<&T> {
        self.at(handle.index).filter(|&(found, _)| found == handle).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, handle: SlabKey) -> Option<&mut T> {
        self.entries.get_mut(usize::from(handle.index))?.occupant(handle)
    }

    /// One value, and a different one if that exists too.
    pub fn pair_mut(
        &mut self,
        first: SlabKey,
        second: Option<SlabKey>,
    ) -> Option<(&mut T, Option<&mut T>)> {
        let Some(second) = second.filter(|&second| self.get(second).is_some()) else {
            return Some((self.get_mut(first)?, None));
        };
        let indices = [first.index, second.index].map(usize::from);
        let [one, other] = self.entries.get_disjoint_mut(indices).ok()?;
        Some((one.occupant(first)?, other.occupant(second)))
    }
}

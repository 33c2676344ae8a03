//! An engine's handles of one kind, by the ids that the engine itself has for their objects.

use crate::error::{Fault, Result};
use crate::table::{Object, Table};
use std::sync::{PoisonError, RwLock};
use tidewire::{EndpointId, RemoteId};
use tidewire_core::RegionId;

/// One of the engine's ids: its slot in its worker, and all of it as a number.
#[derive(Clone, Copy)]
pub(crate) struct Id {
    slot: usize,
    bits: u64,
}

macro_rules! ids {
    ($($name:ident),*) => {$(
        impl From<$name> for Id {
            fn from(id: $name) -> Self {
                Self { slot: id.slot(), bits: id.to_bits() }
            }
        }
    )*};
}

ids!(EndpointId, RegionId, RemoteId);

/// Ids as numbers, each with its handle. There are several since each thread of an engine has the same
/// slots, and since a handle may outlast its object.
type Listings = Vec<(u64, u64)>;

/// A handle that has been freed is passed over, and goes when its slot gets another.
pub(crate) struct Directory<T: 'static> {
    table: &'static Table<T>,
    slots: RwLock<Vec<Listings>>,
}

impl<T: Object> Directory<T> {
    pub const fn new(table: &'static Table<T>) -> Self {
        Self { table, slots: RwLock::new(Vec::new()) }
    }

    pub fn find(&self, id: impl Into<Id>) -> Result<u64> {
        let (id, slots) = (id.into(), self.slots.read().unwrap_or_else(PoisonError::into_inner));
        let handle = slots.get(id.slot).and_then(|listings| self.search(listings, id));
        handle.ok_or(Fault::Stale(T::KIND))
    }

    /// Lists the handle that `make` gives, unless the id has one already. Returns the one that it has.
    pub fn enter(&self, id: impl Into<Id>, make: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let id = id.into();
        let mut slots = self.slots.write().unwrap_or_else(PoisonError::into_inner);
        if slots.len() <= id.slot {
            slots.resize_with(id.slot + 1, Vec::new);
        }
        let listings = &mut slots[id.slot];
        if let Some(handle) = self.search(listings, id) {
            return Ok(handle);
        }
        let handle = make()?;
        listings.retain(|&(_, handle)| self.table.has(handle));
        listings.push((id.bits, handle));
        Ok(handle)
    }

    fn search(&self, listings: &Listings, id: Id) -> Option<u64> {
        let &(_, handle) = listings.iter().rfind(|&&(bits, _)| bits == id.bits)?;
        self.table.has(handle).then_some(handle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_share_a_slot_keep_their_handles_until_those_are_freed() {
        static TABLE: Table<u64> = Table::new();
        let (directory, id) = (Directory::new(&TABLE), |bits| Id { slot: 3, bits });
        let enter = |bits| directory.enter(id(bits), || TABLE.insert(0, bits)).unwrap();
        let [first, second] = [1, 2].map(enter);
        assert_eq!(enter(1), first);
        TABLE.take(first).unwrap();
        assert_eq!([1, 2, 3].map(|bits| directory.find(id(bits)).ok()), [None, Some(second), None]);
        assert_ne!(enter(1), first);
        assert_eq!(directory.slots.read().unwrap()[3].len(), 2);
    }
}

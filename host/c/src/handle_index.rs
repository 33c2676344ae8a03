//! An engine's handles of one kind, by the ids that the engine itself has for their objects.

use crate::error::{CallError, Result};
use crate::table::{HandleObject, Table};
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

/// The ids that share a slot, each with its handle. There are several since each thread of an engine has the same
/// slots, and since a handle may outlast its object.
type Entries = Vec<(u64, u64)>;

/// Finds handles by ids. A handle that has been freed is passed over, and its entry goes when its slot gets another.
pub(crate) struct HandleIndex<T: 'static> {
    table: &'static Table<T>,
    slots: RwLock<Vec<Entries>>,
}

impl<T: HandleObject> HandleIndex<T> {
    pub const fn new(table: &'static Table<T>) -> Self {
        Self { table, slots: RwLock::new(Vec::new()) }
    }

    pub fn find(&self, id: impl Into<Id>) -> Result<u64> {
        let (id, slots) = (id.into(), self.slots.read().unwrap_or_else(PoisonError::into_inner));
        let handle = slots.get(id.slot).and_then(|entries| self.search(entries, id));
        handle.ok_or(CallError::Stale(T::KIND))
    }

    /// Lists the handle that `make` gives, unless the id has one already. Returns the one that it has.
    pub fn enter(&self, id: impl Into<Id>, make: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let id = id.into();
        let mut slots = self.slots.write().unwrap_or_else(PoisonError::into_inner);
        if slots.len() <= id.slot {
            slots.resize_with(id.slot + 1, Vec::new);
        }
        let entries = &mut slots[id.slot];
        if let Some(handle) = self.search(entries, id) {
            return Ok(handle);
        }
        let handle = make()?;
        entries.retain(|&(_, handle)| self.table.has(handle));
        entries.push((id.bits, handle));
        Ok(handle)
    }

    fn search(&self, entries: &Entries, id: Id) -> Option<u64> {
        let &(_, handle) = entries.iter().rfind(|&&(bits, _)| bits == id.bits)?;
        self.table.has(handle).then_some(handle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_share_a_slot_keep_their_handles_until_those_are_freed() {
        static TABLE: Table<u64> = Table::new();
        let (handle_index, id) = (HandleIndex::new(&TABLE), |bits| Id { slot: 3, bits });
        let enter = |bits| handle_index.enter(id(bits), || TABLE.insert(0, bits)).unwrap();
        let [first, second] = [1, 2].map(enter);
        assert_eq!(enter(1), first);
        TABLE.take(first).unwrap();
        assert_eq!(
            [1, 2, 3].map(|bits| handle_index.find(id(bits)).ok()),
            [None, Some(second), None]
        );
        assert_ne!(enter(1), first);
        assert_eq!(handle_index.slots.read().unwrap()[3].len(), 2);
    }
}

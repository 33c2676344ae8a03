//! Handles that can be checked. Each has a slot's index in its low 24 bits, then its kind in 3, and
//! in the other 37 a generation that rises when the slot is freed.
//!
//! Slots never move and are never deallocated, so any number can be checked, and without a lock.

use crate::error::{CallError, Result};
use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use std::cell::UnsafeCell;
use std::fmt;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Mutex, PoisonError};

const INDEX_BITS: u32 = 24;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;
const GENERATION_STEP: u64 = 1 << (INDEX_BITS + 3);

/// Slots are allocated this many at a time, as zeros that take no memory until they are used.
const CHUNK_SLOTS: usize = 1 << 14;
const CHUNKS: usize = (1 << INDEX_BITS) / CHUNK_SLOTS;

/// A slot's state is its handle, plus one for each call that holds the object, plus this once the handle
/// has been freed. Linux has fewer threads than this, and a table has fewer slots, so a state of zero is
/// valid only for the null handle.
const FREED: u64 = 1 << (INDEX_BITS - 1);

/// The kind of a handle's object. No kind is 0, so no handle is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum HandleKind {
    Engine = 1,
    Region,
    Peer,
    Remote,
    Request,
    Batch,
    Flow,
}

impl fmt::Display for HandleKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Engine => "engine",
            Self::Region => "region",
            Self::Peer => "peer",
            Self::Remote => "remote",
            Self::Request => "request",
            Self::Batch => "batch",
            Self::Flow => "flow",
        })
    }
}

/// A handle that is not valid. It is smaller than a [`CallError`], so checks return it in registers.
#[derive(Debug)]
pub(crate) struct BadHandle {
    kind: HandleKind,
    is_null: bool,
}

impl From<BadHandle> for CallError {
    fn from(BadHandle { kind, is_null }: BadHandle) -> Self {
        if is_null { Self::NullHandle(kind) } else { Self::Stale(kind) }
    }
}

/// What a handle stands for.
pub(crate) trait HandleObject: Send + Sync {
    const KIND: HandleKind;

    /// The engine's id for the object, if the engine's calls take it by that id.
    fn alias(&self) -> Option<u64> {
        None
    }
}

/// The objects of one kind. It allocates only to grow, and drops no object while it is locked.
pub(crate) struct Table<T> {
    chunks: [AtomicPtr<[HandleSlot<T>; CHUNK_SLOTS]>; CHUNKS],
    /// The top of a stack of free slots: the handle that it will get, or 0. A slot that leaves and returns
    /// during a pop has a new generation, so the pop notices.
    first_free: AtomicU64,
    /// How many slots have ever been used.
    length: Mutex<u64>,
}

/// Zeros are a slot that has never been used.
struct HandleSlot<T> {
    state: AtomicU64,
    /// The handle of the object's owner. Freeing that handle frees this one too.
    owner: AtomicU64,
    alias: AtomicU64,
    /// While it is free, what `first_free` was before.
    next_free: AtomicU64,
    /// The object is there, and shared, while the handle is valid or a call holds it. Whoever ends that has it
    /// alone, until the slot is back on the stack.
    object: UnsafeCell<MaybeUninit<T>>,
}

/// Keeps an object alive for a call, even if its handle is freed meanwhile.
pub(crate) struct Held<'a, T: HandleObject> {
    pub owner: u64,
    pub handle: u64,
    slot: &'a HandleSlot<T>,
    table: &'a Table<T>,
}

impl<T: HandleObject> Table<T> {
    pub const fn new() -> Self {
        Self {
            chunks: [const { AtomicPtr::new(null_mut()) }; CHUNKS],
            first_free: AtomicU64::new(0),
            length: Mutex::new(0),
        }
    }

    pub fn insert(&self, owner: u64, object: T) -> Result<u64> {
        self.insert_with(owner, || object)
    }

    /// Makes the object in its slot, which spares a large one a copy.
    #[inline(always)]
    pub fn insert_with(&self, owner: u64, make: impl FnOnce() -> T) -> Result<u64> {
        let (id, slot) = match self.pop_free() {
            Some(free) => free,
            None => self.grow().ok_or(CallError::NoHandle(T::KIND))?,
        };
        // SAFETY: this thread has taken the slot, which has no object.
        let object = unsafe { &mut *slot.object.get() }.write(make());
        slot.owner.store(owner, Release);
        if let Some(alias) = object.alias() {
            slot.alias.store(alias, Release);
        }
        slot.state.store(id, Release);
        Ok(id)
    }

    #[inline(always)]
    pub fn get(&self, id: u64) -> Result<Held<'_, T>, BadHandle> {
        let slot = self.find(id)?;
        // Most often no other call holds it.
        if slot.state.compare_exchange(id, id.wrapping_add(1), Acquire, Relaxed).is_err()
            && !slot.hold_beside_others(id)
        {
            return Err(refusal::<T>(id));
        }
        Ok(Held { owner: slot.owner.load(Relaxed), handle: id, slot, table: self })
    }

    /// An object's alias and its owner. This writes nothing, so threads that share the handle do not contend.
    #[inline(always)]
    pub fn alias(&self, id: u64) -> Result<(u64, u64), BadHandle> {
        let slot = self.find(id)?;
        let found = (slot.alias.load(Acquire), slot.owner.load(Acquire));
        // If either is that of a later object, this sees that the handle has been freed.
        is_valid(id, slot.state.load(Relaxed)).then_some(found).ok_or_else(|| refusal::<T>(id))
    }

    /// Whether a handle is valid.
    pub fn has(&self, id: u64) -> bool {
        self.slot(id).is_some_and(|slot| is_valid(id, slot.state.load(Relaxed)))
    }

    /// Frees a handle, and shows its object to `end`. That is dropped when no call holds it.
    #[inline(never)]
    pub fn remove(&self, id: u64, end: impl FnOnce(&T)) -> Result<(), BadHandle> {
        let held = self.get(id)?;
        let free = |state| is_valid(id, state).then(|| state.wrapping_add(FREED));
        held.slot.state.fetch_update(Relaxed, Relaxed, free).map_err(|_| refusal::<T>(id))?;
        end(&held);
        Ok(())
    }

    /// Frees a handle and gives its object, unless a call holds that.
    pub fn take(&self, id: u64) -> Result<T> {
        let slot = self.find(id)?;
        match slot.seize(id) {
            Ok(()) => {
                // SAFETY: this thread has the object alone, and leaves the slot without one.
                let object = unsafe { slot.object.get().read().assume_init() };
                self.push_free(id, slot);
                Ok(object)
            }
            Err(state) if is_valid(id, state) => Err(CallError::Held(T::KIND)),
            Err(_) => Err(refusal::<T>(id).into()),
        }
    }

    /// Frees a handle. If a call holds its object, which so is not dropped yet, `interrupt` gets it.
    #[inline(always)]
    pub fn free(&self, id: u64, interrupt: impl FnOnce(&T)) -> Result<(), BadHandle> {
        let slot = self.find(id)?;
        if slot.seize(id).is_err() {
            return self.remove(id, interrupt);
        }
        // SAFETY: the handle was valid and no call held the object, so this thread has it alone.
        unsafe { self.vacate(id, slot) };
        Ok(())
    }

    /// Removes all that belong to `owner`, and shows each to `end` with its handle.
    pub fn remove_owned(&self, owner: u64, end: impl Fn(u64, &T)) {
        let length = *self.length.lock().unwrap_or_else(PoisonError::into_inner);
        for (index, slot) in (0..length).filter_map(|index| Some((index, self.slot(index)?))) {
            let id = slot.state.load(Acquire).wrapping_sub(index) & !INDEX_MASK | index;
            if slot.owner.load(Acquire) == owner {
                // The slot may be free, or another thread may be first.
                _ = self.remove(id, |object| end(id, object));
            }
        }
    }

    /// The slot at a handle's index, in whatever state.
    #[inline(always)]
    fn slot(&self, id: u64) -> Option<&HandleSlot<T>> {
        let index = (id & INDEX_MASK) as usize;
        // SAFETY: a chunk is valid as zeros, and is never deallocated.
        let chunk = unsafe { self.chunks[index / CHUNK_SLOTS].load(Acquire).as_ref() };
        Some(&chunk?[index % CHUNK_SLOTS])
    }

    #[inline(always)]
    fn find(&self, id: u64) -> Result<&HandleSlot<T>, BadHandle> {
        self.slot(id).ok_or_else(|| refusal::<T>(id))
    }

    #[inline(always)]
    fn pop_free(&self) -> Option<(u64, &HandleSlot<T>)> {
        loop {
            let id = Some(self.first_free.load(Acquire)).filter(|&id| id != 0)?;
            let slot = self.slot(id)?;
            let next = slot.next_free.load(Relaxed);
            if self.first_free.compare_exchange_weak(id, next, Acquire, Relaxed).is_ok() {
                return Some((id, slot));
            }
        }
    }

    /// A slot that has had every generation is not used again, so no handle ever comes back.
    #[inline(always)]
    fn push_free(&self, id: u64, slot: &HandleSlot<T>) {
        if let Some(next_id) = id.checked_add(GENERATION_STEP) {
            _ = self.first_free.fetch_update(Release, Relaxed, |first| {
                slot.next_free.store(first, Relaxed);
                Some(next_id)
            });
        }
    }

    /// Takes a slot that has never been used.
    #[cold]
    #[inline(never)]
    fn grow(&self) -> Option<(u64, &HandleSlot<T>)> {
        let mut length = self.length.lock().unwrap_or_else(PoisonError::into_inner);
        let index = Some(*length).filter(|&index| index < FREED)?;
        let chunk = &self.chunks[index as usize / CHUNK_SLOTS];
        if chunk.load(Relaxed).is_null() {
            let layout = Layout::new::<[HandleSlot<T>; CHUNK_SLOTS]>();
            // SAFETY: the layout has a size.
            let zeros = unsafe { alloc_zeroed(layout) }.cast::<[HandleSlot<T>; CHUNK_SLOTS]>();
            // SAFETY: zeros are valid slots.
            let slots = unsafe { zeros.as_ref() }.unwrap_or_else(|| handle_alloc_error(layout));
            // The null handle leads to the first slot of all.
            slots[0].state.store(index + FREED, Relaxed);
            chunk.store(zeros, Release);
        }
        *length += 1;
        Some(((T::KIND as u64) << INDEX_BITS | index, self.slot(index)?))
    }

    /// Drops a slot's object, and frees the slot.
    ///
    /// # Safety
    ///
    /// The caller has the object alone, and does not use it again.
    #[inline(always)]
    unsafe fn vacate(&self, id: u64, slot: &HandleSlot<T>) {
        // SAFETY: the caller's promise.
        unsafe { (*slot.object.get()).assume_init_drop() };
        self.push_free(id, slot);
    }
}

impl<T> HandleSlot<T> {
    /// Holds an object that other calls hold too. Returns whether the handle was valid.
    #[cold]
    #[inline(always)]
    fn hold_beside_others(&self, id: u64) -> bool {
        let hold = |state| is_valid(id, state).then(|| state.wrapping_add(1));
        self.state.fetch_update(Acquire, Relaxed, hold).is_ok()
    }

    /// Frees the handle if it is valid and no call holds the object. Otherwise it gives the state.
    #[inline(always)]
    fn seize(&self, id: u64) -> std::result::Result<(), u64> {
        self.state.compare_exchange(id, id.wrapping_add(FREED), Acquire, Relaxed).map(drop)
    }
}

const fn is_valid(id: u64, state: u64) -> bool {
    state.wrapping_sub(id) < FREED
}

const fn refusal<T: HandleObject>(id: u64) -> BadHandle {
    BadHandle { kind: T::KIND, is_null: id == 0 }
}

impl<T: HandleObject> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the object is there and shared while this holds it.
        unsafe { (*self.slot.object.get()).assume_init_ref() }
    }
}

impl<T: HandleObject> Drop for Held<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        let Self { handle, slot, table, .. } = *self;
        if slot.state.fetch_sub(1, AcqRel).wrapping_sub(handle) == FREED + 1 {
            // SAFETY: the handle has been freed, and this was the last call that held the object.
            out_of_line(move || unsafe { table.vacate(handle, slot) });
        }
    }
}

#[cold]
#[inline(never)]
fn out_of_line(act: impl FnOnce()) {
    act();
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;

    impl HandleObject for Arc<()> {
        const KIND: HandleKind = HandleKind::Request;
    }

    impl HandleObject for u64 {
        const KIND: HandleKind = HandleKind::Remote;

        fn alias(&self) -> Option<u64> {
            Some(*self)
        }
    }

    #[test]
    fn an_object_outlives_its_handle_while_a_call_holds_it() {
        let (table, object) = (Table::new(), Arc::new(()));
        let id = table.insert(0, Arc::clone(&object)).unwrap();
        let held = table.get(id).unwrap();
        assert!(matches!(table.take(id), Err(CallError::Held(_))));
        table.remove(id, |_| ()).unwrap();
        assert_ne!(table.insert(0, Arc::new(())).unwrap(), id);
        assert!(table.get(id).is_err());
        assert!(Arc::ptr_eq(&held, &object));
        drop(held);
        assert_eq!(Arc::strong_count(&object), 1);
    }

    #[test]
    fn no_number_but_its_handle_reaches_a_slot_in_any_state() {
        let table = Table::new();
        let ids = [7, 8, 9].map(|object| table.insert(0, object).unwrap());
        let held = [ids[0], ids[1]].map(|id| table.get(id).unwrap());
        [ids[0], ids[2]].into_iter().for_each(|id| table.free(id, |_| ()).unwrap());
        for high in [0, 1, 3, 4, 5, 12, u64::MAX >> INDEX_BITS] {
            for low in (0..5).chain(FREED - 1..FREED + 5).chain([INDEX_MASK]) {
                let id = high << INDEX_BITS | low;
                assert_eq!(
                    (table.get(id).is_ok(), table.alias(id).is_ok()),
                    (id == ids[1], id == ids[1])
                );
                assert!(table.take(id).is_err());
            }
        }
        assert_eq!(held.map(|held| *held), [7, 8]);
    }

    #[test]
    fn a_slot_ends_with_its_last_generation() {
        let table = Table::new();
        let first = table.insert(0, 7).unwrap();
        let last = first | !(GENERATION_STEP - 1);
        table.slot(first).unwrap().state.store(last, Relaxed);
        table.take(last).unwrap();
        assert_eq!(table.insert(0, 8).unwrap() & INDEX_MASK, 1);
        assert!(table.get(last).is_err());
    }

    #[test]
    fn handles_and_aliases_stay_right_across_chunks_and_go_with_their_owner() {
        let table = Table::new();
        let ids =
            Vec::from_iter((0..CHUNK_SLOTS as u64 + 2).map(|at| table.insert(at % 2, at).unwrap()));
        table.remove_owned(1, |id, &at| assert_eq!(id, ids[at as usize]));
        for (at, &id) in (0..).zip(&ids) {
            assert_eq!(table.alias(id).ok(), (at % 2 == 0).then_some((at, 0)));
            assert_eq!(table.has(id), at % 2 == 0);
        }
    }

    #[test]
    fn of_threads_that_use_and_free_the_same_handles_one_frees_each() {
        let (table, object) = (Table::new(), Arc::new(()));
        let (newest, freed) = (AtomicU64::new(0), AtomicU64::new(0));
        let free = |id| freed.fetch_add(table.free(id, |_| ()).is_ok().into(), Relaxed);
        let work = || {
            for _ in 0..20_000 {
                let own = table.insert(0, Arc::clone(&object)).unwrap();
                let other = newest.swap(own, AcqRel);
                let held = table.get(other);
                free(other);
                free(own);
                assert!(held.is_err() || held.is_ok_and(|held| Arc::ptr_eq(&held, &object)));
                assert!(table.get(own).is_err());
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        assert_eq!((freed.into_inner(), Arc::strong_count(&object)), (80_000, 1));
    }
}

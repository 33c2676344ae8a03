//! A set of slots, named by handles that go stale.

use super::Table;
use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

const INDEX_BITS: u32 = 20;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;

/// A slot's index in the low 20 bits, and in the other 44 a generation that rises when it is freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Handle(pub u64);

impl Handle {
    #[inline(always)]
    pub(crate) const fn index(self) -> u32 {
        (self.0 & INDEX_MASK) as u32
    }
}

/// One place in a [`Pool`].
#[derive(Debug)]
pub struct Slot<T> {
    /// In use, the slot's handle. Free, the handle that the next free slot will get, which has
    /// another index, so that no handle matches.
    handle: Handle,
    value: T,
}

impl<T> Slot<T> {
    /// A free slot that holds `value` meanwhile.
    pub const fn new(value: T) -> Self {
        Self { handle: Handle(0), value }
    }
}

/// Names a slot of one kind of [`Pool`].
pub trait SlotIndex: Copy + Eq {
    /// The index of the slot with this number.
    fn new(number: u32) -> Self;

    /// The slot's number.
    fn number(self) -> u32;

    /// The slot's number as an index into a table beside the pool.
    #[inline(always)]
    fn place(self) -> usize {
        self.number() as usize
    }
}

impl SlotIndex for u32 {
    #[inline(always)]
    fn new(number: u32) -> Self {
        number
    }

    #[inline(always)]
    fn number(self) -> u32 {
        self
    }
}

/// Hands out slots and takes them back in constant time. A slot keeps its value while it is free.
pub struct Pool<'a, T, I = u32> {
    slots: Table<'a, Slot<T>>,
    /// The generation of each slot's first handle.
    generation: u64,
    /// The handle that the first free slot will get.
    first_free: Handle,
    free: u32,
    index: PhantomData<I>,
}

impl<'a, T, I: SlotIndex> Pool<'a, T, I> {
    /// The most slots that a pool can have.
    pub const SLOTS_MAX: usize = INDEX_MASK as usize;

    /// A pool with every slot free. Pools with different `generation`s refuse each other's handles.
    pub fn new(slots: &'a mut [Slot<T>], generation: u64) -> Self {
        Self::on(Table::fixed(slots), generation)
    }

    /// Like [`new`](Self::new), on a table that may grow.
    pub fn on(slots: Table<'a, Slot<T>>, generation: u64) -> Self {
        assert!(slots.length_max() <= Self::SLOTS_MAX);
        let first_free = Handle(generation << INDEX_BITS);
        let mut pool = Self { slots, generation, first_free, free: 0, index: PhantomData };
        pool.adopt(0);
        pool
    }

    /// Frees the new slots from `first` on. The last free one leads there already.
    fn adopt(&mut self, first: usize) {
        for (next, slot) in (first as u64 + 1..).zip(&mut self.slots[first..]) {
            slot.handle = Handle(self.generation << INDEX_BITS | next);
        }
        self.free += (self.slots.len() - first) as u32;
    }

    /// Grows, if it must, until so many slots are free. First `prepare` is told how many it will have, to lengthen the
    /// tables beside it. Returns whether they are free.
    #[inline(always)]
    pub fn make_room(&mut self, count: u32, prepare: impl FnOnce(usize) -> bool) -> bool {
        if crate::HAS_GROWTH && self.free < count && count <= self.room() {
            let before = self.slots.len();
            let length = self.slots.next_length((count - self.free) as usize);
            if prepare(length) && self.slots.grow_to(length) {
                self.adopt(before);
            }
        }
        self.free >= count
    }

    /// The number of slots that it has so far.
    #[inline(always)]
    pub fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    /// The most slots that the pool may grow to.
    #[inline(always)]
    pub const fn capacity_max(&self) -> u32 {
        self.slots.length_max() as u32
    }

    /// The number of slots in use.
    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.capacity() - self.free
    }

    /// Whether no slot is in use.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many more slots may be in use, with those by which the pool may grow.
    #[inline(always)]
    pub fn room(&self) -> u32 {
        self.capacity_max() - self.len()
    }

    /// Every slot, in use or not.
    pub fn indices(&self) -> impl Iterator<Item = I> + use<T, I> {
        (0..self.capacity()).map(I::new)
    }

    /// The number of free slots.
    #[inline(always)]
    pub const fn free(&self) -> u32 {
        self.free
    }

    /// The slot that [`claim`](Self::claim) would take next.
    #[inline(always)]
    pub fn next_index(&self) -> I {
        I::new(self.first_free.index())
    }

    /// A value that changes whenever a slot is taken or freed: for good, if it was read while no
    /// slot that is in use will be freed.
    pub const fn stamp(&self) -> Handle {
        self.first_free
    }

    /// Takes a slot, with whatever value it held last.
    #[inline(always)]
    pub fn claim(&mut self) -> Option<(Handle, &mut T)> {
        let handle = self.first_free;
        let slot = self.slots.get_mut(handle.index() as usize)?;
        (self.first_free, slot.handle) = (slot.handle, handle);
        self.free -= 1;
        Some((handle, &mut slot.value))
    }

    /// A copy that a loop can keep in registers. If slots are taken from that, [follow](Self::follow) it.
    #[inline(always)]
    pub(crate) fn view(&mut self) -> Pool<'_, T, I> {
        let Self { generation, first_free, free, index, .. } = *self;
        Pool { slots: Table::fixed(&mut self.slots), generation, first_free, free, index }
    }

    /// Notes that so many slots have been taken from a view, which then had this [stamp](Self::stamp).
    #[inline(always)]
    pub(crate) const fn follow(&mut self, count: u32, stamp: Handle) {
        (self.first_free, self.free) = (stamp, self.free - count);
    }

    /// Frees a slot that is in use. Its handle is stale from now on.
    #[inline(always)]
    pub fn release(&mut self, index: I) {
        let slot = &mut self.slots[index.place()];
        debug_assert_eq!(slot.handle.index(), index.number(), "the slot is free already");
        let next_generation = Handle(slot.handle.0.wrapping_add(1 << INDEX_BITS));
        (slot.handle, self.first_free) = (self.first_free, next_generation);
        self.free += 1;
    }

    /// The slot that `handle` names, unless it is stale.
    #[inline(always)]
    pub fn find(&self, handle: Handle) -> Option<I> {
        Some(self.look_up(handle)?.0)
    }

    /// The slot that `handle` names and its value, unless the handle is stale.
    #[inline(always)]
    pub fn look_up(&self, handle: Handle) -> Option<(I, &T)> {
        let slot = self.slots.get(handle.index() as usize)?;
        if slot.handle == handle { Some((I::new(handle.index()), &slot.value)) } else { None }
    }

    /// The value in the slot with this number, if there is such a slot.
    #[inline(always)]
    pub(super) fn numbered(&mut self, number: u32) -> Option<&mut T> {
        Some(&mut self.slots.get_mut(number as usize)?.value)
    }

    /// The values in the slots that are in use.
    pub fn used(&self) -> impl Iterator<Item = &T> {
        let used = self.indices().filter(|&index| self.is_used(index));
        used.take(self.len() as usize).map(|index| &self[index])
    }

    /// The handle of a slot that is in use.
    #[inline(always)]
    pub fn handle(&self, index: I) -> Handle {
        self.slots[index.place()].handle
    }

    /// Whether there is such a slot, and it is in use.
    pub fn is_used(&self, index: I) -> bool {
        self.slots.get(index.place()).is_some_and(|slot| slot.handle.index() == index.number())
    }
}

impl<T, I: SlotIndex> Index<I> for Pool<'_, T, I> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: I) -> &T {
        &self.slots[index.place()].value
    }
}

impl<T, I: SlotIndex> IndexMut<I> for Pool<'_, T, I> {
    #[inline(always)]
    fn index_mut(&mut self, index: I) -> &mut T {
        &mut self.slots[index.place()].value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_pool_refuses_until_a_slot_returns() {
        let mut slots = [const { Slot::new(()) }; 2];
        let mut pool: Pool<_> = Pool::new(&mut slots, 0);
        assert!(pool.claim().is_some() && pool.claim().is_some());
        assert!(pool.claim().is_none());
        pool.release(0);
        assert_eq!((pool.free(), pool.claim().unwrap().0.index()), (1, 0));
        assert!(pool.claim().is_none());
    }

    #[test]
    fn a_stale_or_guessed_handle_names_nothing_even_as_generations_wrap() {
        let mut slots = [Slot::new(())];
        let mut pool: Pool<_> = Pool::new(&mut slots, u64::MAX);
        let first = pool.claim().unwrap().0;
        pool.release(0);
        let guess = Handle(first.0.wrapping_add(1 << INDEX_BITS));
        assert_eq!((pool.find(first), pool.find(guess)), (None, None));
        assert_eq!(pool.claim().unwrap().0, guess);
        assert_eq!((pool.find(first), pool.find(guess)), (None, Some(0)));
        assert_eq!(pool.find(Handle(u64::MAX)), None);
    }
}

//! The slots of the requests that batches make. Slot `n` here is slot `n` of the request pool.

use crate::HAS_BATCHES;

/// What a request does for its batch.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cargo {
    /// It moves `length` bytes of `count` tasks in a row. The first of them has `first_bytes` of
    /// those, and the others theirs from their start.
    Bytes { first: u32, count: u32, first_bytes: u32, length: u32 },
    /// It is a seal behind so many tasks.
    Seal { tasks: u32 },
    /// It is the notification.
    Note,
    /// It is free, and this is the next slot that is.
    Free { next: u32 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice {
    pub batch: u32,
    pub cargo: Cargo,
    /// The lane that it is posted on, whose load and rail's quota it counts against.
    pub lane: Option<u8>,
}

impl Slice {
    pub const FREE: Self = Self { batch: 0, cargo: Cargo::Free { next: 0 }, lane: None };

    pub const fn length(&self) -> u32 {
        if let Cargo::Bytes { length, .. } = self.cargo { length } else { 0 }
    }
}

pub(crate) struct Slices<'a> {
    slots: &'a mut [Slice],
    first_free: u32,
    free: u32,
}

impl<'a> Slices<'a> {
    pub fn new(slots: &'a mut [Slice]) -> Self {
        for (next, slot) in (1..).zip(&mut *slots) {
            slot.cargo = Cargo::Free { next };
        }
        Self { first_free: 0, free: slots.len() as u32, slots }
    }

    #[inline(always)]
    pub const fn capacity(&self) -> u32 {
        if HAS_BATCHES { self.slots.len() as u32 } else { 0 }
    }

    pub const fn free(&self) -> u32 {
        self.free
    }

    /// The slice that a request is, if it is one.
    #[inline(always)]
    pub fn get(&mut self, request: u32) -> Option<&mut Slice> {
        self.slots.get_mut(request as usize).filter(|_| HAS_BATCHES)
    }

    /// Takes a slot, of which one is free.
    #[inline(always)]
    pub fn take(&mut self, slice: Slice) -> u32 {
        let index = self.first_free;
        let slot = &mut self.slots[index as usize];
        let Cargo::Free { next } = slot.cargo else { unreachable!("the slot is free") };
        (*slot, self.first_free) = (slice, next);
        self.free -= 1;
        index
    }

    /// Counts free slots as taken, without taking any.
    pub const fn promise(&mut self, count: u32) {
        self.free -= count;
    }

    /// Counts slots that were promised as free again.
    pub const fn redeem(&mut self, count: u32) {
        self.free += count;
    }

    /// Frees a slot, and returns what it held.
    #[inline(always)]
    pub fn give_back(&mut self, index: u32) -> Slice {
        let next = core::mem::replace(&mut self.first_free, index);
        self.free += 1;
        let slot = &mut self.slots[index as usize];
        Slice { cargo: core::mem::replace(&mut slot.cargo, Cargo::Free { next }), ..*slot }
    }
}

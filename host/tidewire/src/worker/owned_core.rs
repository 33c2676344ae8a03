//! The core, together with the heap memory that it borrows.

use crate::Result;
use crate::rail::{Core, Rail};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use tidewire_core::{Arena, Config, Limits, Storage, Supply};

/// Owns a [`Core`] and its tables. The `'static` in that type is true only within this value, so
/// never move the core out of it, or swap it with another's.
pub(crate) struct OwnedCore {
    /// Always initialised. Without `MaybeUninit`, its references would have to outlast any call that drops this
    /// value.
    core: MaybeUninit<Core>,
    heap: Heap,
}

// SAFETY: the heap holds only the core's tables and rails, and the core, which borrows all of them
// mutably, is `Send`.
unsafe impl Send for OwnedCore where Core: Send {}

impl OwnedCore {
    pub fn new(config: Config, limits: Limits, rails: Vec<Rail>) -> Result<Self> {
        let mut heap = Heap(Vec::new());
        let rails = heap.lend(rails);
        let storage = Storage::new(limits, rails.len(), &mut heap)?;
        Ok(Self { core: MaybeUninit::new(Core::new(config, rails, storage)?), heap })
    }

    /// Leaks the rails and the tables, which a forked child must not tear down.
    pub fn abandon(&mut self) {
        self.heap.0.clear();
    }
}

impl Drop for OwnedCore {
    fn drop(&mut self) {
        // SAFETY: `new` put it there, and nothing uses it after this.
        unsafe { self.core.assume_init_drop() }
    }
}

impl Deref for OwnedCore {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        // SAFETY: `new` put it there.
        unsafe { self.core.assume_init_ref() }
    }
}

impl DerefMut for OwnedCore {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Core {
        // SAFETY: `new` put it there.
        unsafe { self.core.assume_init_mut() }
    }
}

/// Slices that are lent as `'static`, each with the call that frees it. They go in the order in
/// which they came, so the rails stop first.
struct Heap(Vec<Box<dyn FnOnce()>>);

impl Heap {
    fn lend<T: 'static>(&mut self, items: Vec<T>) -> &'static mut [T] {
        let slice = Box::into_raw(items.into_boxed_slice());
        // SAFETY: this runs once, when the heap is dropped. The borrower is gone by then: `OwnedCore`
        // and its constructor both drop the heap last. No table looks into another as it is dropped.
        self.0.push(Box::new(move || drop(unsafe { Box::from_raw(slice) })));
        // SAFETY: the slice is allocated, and this is the only reference to it.
        unsafe { &mut *slice }
    }
}

impl Arena<'static> for Heap {
    fn slice<T: 'static>(&mut self, length: usize, fill: fn() -> T) -> &'static mut [T] {
        self.lend(std::iter::repeat_with(fill).take(length).collect())
    }

    fn supply<T: 'static>(
        &mut self,
        fill: fn() -> T,
    ) -> Option<&'static mut dyn Supply<'static, T>> {
        Some(&mut self.lend(vec![GrowingTable { table: Vec::new(), slices: Vec::new(), fill }])[0])
    }
}

/// Owns the items of a table that grows, and lends them to the core.
struct GrowingTable<T> {
    table: Vec<T>,
    slices: Vec<Vec<T>>,
    fill: fn() -> T,
}

// SAFETY: it touches the items only for the table that has them as `&mut [T]`, which can be sent or shared only if
// they can, and as its `OwnedCore` is dropped.
unsafe impl<T> Send for GrowingTable<T> {}
// SAFETY: a shared reference to it gives access to nothing.
unsafe impl<T> Sync for GrowingTable<T> {}

impl<T: 'static> GrowingTable<T> {
    /// Lengthens `items` and lends them. They are left as they were if there is no memory for `length` of them.
    fn extend(items: &mut Vec<T>, length: usize, fill: fn() -> T) -> &'static mut [T] {
        let more = length.saturating_sub(items.len());
        if items.try_reserve(more).is_ok() {
            items.extend(std::iter::repeat_with(fill).take(more));
        }
        // SAFETY: the vector outlasts the core, and is used again only once this slice has been given up.
        unsafe { std::slice::from_raw_parts_mut(items.as_mut_ptr(), items.len()) }
    }
}

impl<T: 'static> Supply<'static, T> for GrowingTable<T> {
    fn lengthen(&mut self, items: &mut &'static mut [T], length: usize) {
        *items = &mut [];
        *items = Self::extend(&mut self.table, length, self.fill);
    }

    fn slice(&mut self, length: usize) -> Option<&'static mut [T]> {
        self.slices.try_reserve(1).ok()?;
        self.slices.push(Vec::new());
        let slice = Self::extend(self.slices.last_mut()?, length, self.fill);
        (slice.len() == length).then_some(slice)
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|free| free());
    }
}

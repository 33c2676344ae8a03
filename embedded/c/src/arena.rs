//! Cutting the caller's storage into tables.

use core::alloc::Layout;
use core::mem::MaybeUninit;
use tidewire_core::Arena;

/// Gives out the storage from its front. Once that has run out it gives empty slices, and says so.
pub(crate) struct Bump {
    free: &'static mut [MaybeUninit<u8>],
    has_run_out: bool,
}

impl Bump {
    pub const fn new(storage: &'static mut [MaybeUninit<u8>]) -> Self {
        Self { free: storage, has_run_out: false }
    }

    pub const fn has_run_out(&self) -> bool {
        self.has_run_out
    }

    /// Room for one value.
    pub fn place<T>(&mut self) -> Option<&'static mut MaybeUninit<T>> {
        self.places(1).first_mut()
    }

    fn places<T>(&mut self, length: usize) -> &'static mut [MaybeUninit<T>] {
        match self.take(Layout::array::<T>(length).ok()) {
            // SAFETY: the bytes have the size and alignment of the array, and have left `free` for good.
            Some(bytes) => unsafe {
                core::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), length)
            },
            None => &mut [],
        }
    }

    #[inline(never)]
    fn take(&mut self, layout: Option<Layout>) -> Option<&'static mut [MaybeUninit<u8>]> {
        let bytes = layout.and_then(|layout| {
            let padding = self.free.as_ptr().addr().wrapping_neg() % layout.align();
            self.free.split_off_mut(..padding)?;
            self.free.split_off_mut(..layout.size())
        });
        self.has_run_out |= bytes.is_none();
        bytes
    }
}

/// As a function of its own, this lets the compiler make a large item in its place and not on the stack.
#[inline(never)]
fn fill_in<T>(place: &mut MaybeUninit<T>, fill: fn() -> T) {
    place.write(fill());
}

impl Arena<'static> for Bump {
    fn slice<T: 'static>(&mut self, length: usize, fill: fn() -> T) -> &'static mut [T] {
        let places = self.places::<T>(length);
        places.iter_mut().for_each(|place| fill_in(place, fill));
        // SAFETY: every item has just been written.
        unsafe { &mut *(core::ptr::from_mut(places) as *mut [T]) }
    }
}

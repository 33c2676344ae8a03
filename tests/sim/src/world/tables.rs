//! A worker's tables, in the arena of a run.

use bumpalo::Bump;
use tidewire_core::{Arena, Supply};

pub(super) struct Tables<'a> {
    pub arena: &'a Bump,
    pub grow: bool,
}

impl<'a> Arena<'a> for Tables<'a> {
    fn slice<T: 'a>(&mut self, length: usize, fill: fn() -> T) -> &'a mut [T] {
        self.arena.alloc_slice_fill_with(length, |_| fill())
    }

    fn supply<T: 'a>(&mut self, fill: fn() -> T) -> Option<&'a mut dyn Supply<'a, T>> {
        self.grow.then(|| self.arena.alloc(Moving { arena: self.arena, fill }) as _)
    }
}

/// Moves its table each time that it grows.
struct Moving<'a, T> {
    arena: &'a Bump,
    fill: fn() -> T,
}

// SAFETY: only a worker has one, whose rails borrow the same run and so keep it on one thread.
unsafe impl<T> Send for Moving<'_, T> {}
// SAFETY: a shared reference allows no access.
unsafe impl<T> Sync for Moving<'_, T> {}

impl<'a, T: 'a> Supply<'a, T> for Moving<'a, T> {
    fn lengthen(&mut self, items: &mut &'a mut [T], length: usize) {
        let longer = self.arena.alloc_slice_fill_with(length, |_| (self.fill)());
        longer[..items.len()].swap_with_slice(items);
        *items = longer;
    }

    fn slice(&mut self, length: usize) -> Option<&'a mut [T]> {
        Some(self.arena.alloc_slice_fill_with(length, |_| (self.fill)()))
    }
}

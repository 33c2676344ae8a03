//! A slice that the caller lends, and may lengthen when it is full.

use core::ops::{Deref, DerefMut};

/// A full table grows by at least this many items.
const STEP: usize = 64;

/// More room for one of a worker's tables. The worker asks for it only when the table is fuller than it has ever been.
pub trait Supply<'a, T>: Send + Sync {
    /// Replaces `items`, which is empty or what this call gave last, by a slice of `length` items that begins with
    /// the same ones. The others are made by `fill`. Leaves it alone if there is no memory.
    fn lengthen(&mut self, items: &mut &'a mut [T], length: usize);

    /// A separate slice of such items, if there is memory.
    fn slice(&mut self, length: usize) -> Option<&'a mut [T]>;
}

/// The items that are there so far.
pub struct Table<'a, T> {
    items: &'a mut [T],
    /// With the most items that it may have.
    #[cfg(feature = "growth")]
    supply: Option<(&'a mut dyn Supply<'a, T>, usize)>,
}

impl<'a, T> Table<'a, T> {
    /// A table that never grows.
    #[inline(always)]
    pub const fn fixed(items: &'a mut [T]) -> Self {
        Self {
            items,
            #[cfg(feature = "growth")]
            supply: None,
        }
    }

    /// An empty table, which grows to at most `length_max` items.
    pub fn growing(supply: &'a mut dyn Supply<'a, T>, length_max: usize) -> Self {
        #[cfg(not(feature = "growth"))]
        let _ = (supply, length_max);
        Self {
            items: &mut [],
            #[cfg(feature = "growth")]
            supply: Some((supply, length_max)),
        }
    }

    /// The most items that it may have.
    #[inline(always)]
    pub const fn length_max(&self) -> usize {
        #[cfg(feature = "growth")]
        if let Some((_, length_max)) = self.supply {
            return length_max;
        }
        self.items.len()
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut &'a mut [T], Option<&mut dyn Supply<'a, T>>) {
        #[cfg(feature = "growth")]
        if let Some((supply, _)) = &mut self.supply {
            return (&mut self.items, Some(&mut **supply));
        }
        (&mut self.items, None)
    }

    /// Makes it `length` items long, unless it is longer. Returns whether it is long enough.
    #[inline]
    pub fn grow_to(&mut self, length: usize) -> bool {
        let is_due = (self.len() + 1..=self.length_max()).contains(&length);
        if let (items, Some(supply)) = self.parts()
            && is_due
        {
            supply.lengthen(items, length);
        }
        self.len() >= length
    }

    /// The length to which it should grow for so many more items. That is too long if they do not fit.
    pub fn next_length(&self, more: usize) -> usize {
        (self.len() + STEP).min(self.length_max()).max(self.len() + more)
    }

    /// Takes `length` items out of it for good.
    #[inline]
    pub fn cut(&mut self, length: usize) -> Option<&'a mut [T]> {
        match self.parts() {
            (_, Some(supply)) => supply.slice(length),
            (items, None) => items.split_off_mut(..length),
        }
    }
}

impl<T> Deref for Table<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.items
    }
}

impl<T> DerefMut for Table<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        self.items
    }
}

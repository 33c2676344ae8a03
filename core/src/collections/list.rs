//! Queues that are threaded through the slots of a pool.

use super::Pool;

const NONE: u32 = u32::MAX;

/// A slot's neighbours in a [`List`].
#[derive(Clone, Copy, Debug)]
pub struct Links {
    /// Not kept up for the first slot of a list, which saves a store on every pop.
    previous: u32,
    next: u32,
}

impl Links {
    /// The links of a slot that is in no list.
    pub const NONE: Self = Self { previous: NONE, next: NONE };

    /// The slot behind this one, or an index that no pool has, in a list that has lost none at its back.
    #[inline(always)]
    pub const fn next(self) -> u32 {
        self.next
    }
}

/// A value that can be in one list of each `KIND` at a time.
pub trait Linked<const KIND: usize> {
    /// Its links for that kind.
    fn links(&mut self) -> &mut Links;
}

/// A doubly linked queue of slots.
#[derive(Clone, Copy, Debug)]
pub struct List<const KIND: usize = 0> {
    first: u32,
    last: u32,
}

impl<const KIND: usize> List<KIND> {
    /// A list with nothing in it.
    pub const EMPTY: Self = Self { first: NONE, last: NONE };

    /// Whether there is nothing in it.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.first == NONE
    }

    /// The slot at the front.
    #[inline(always)]
    pub const fn first(&self) -> Option<u32> {
        if self.is_empty() { None } else { Some(self.first) }
    }

    /// The slot at the back.
    pub const fn last(&self) -> Option<u32> {
        if self.is_empty() { None } else { Some(self.last) }
    }

    /// The slot in front of `index`, which is in this list.
    pub fn before(&self, pool: &mut Pool<impl Linked<KIND>>, index: u32) -> Option<u32> {
        (index != self.first).then(|| pool[index].links().previous)
    }

    /// The slot behind `index`, which is in this list.
    pub fn after(&self, pool: &mut Pool<impl Linked<KIND>>, index: u32) -> Option<u32> {
        (index != self.last).then(|| pool[index].links().next)
    }

    /// Adds a slot at the back.
    #[inline(always)]
    pub fn push(&mut self, pool: &mut Pool<impl Linked<KIND>>, index: u32) {
        self.push_with(pool, index, |_| ());
    }

    /// The same, and lets `change` have the slot while it is at hand.
    #[inline(always)]
    pub fn push_with<T: Linked<KIND>>(
        &mut self,
        pool: &mut Pool<T>,
        index: u32,
        change: impl FnOnce(&mut T),
    ) {
        let (value, last) = (&mut pool[index], self.last);
        change(value);
        *value.links() = Links { previous: last, next: NONE };
        if self.is_empty() {
            self.first = index;
        } else {
            pool[last].links().next = index;
        }
        self.last = index;
    }

    /// Adds slots at the back, and lets `change` have each. Every slot is visited once.
    #[inline(always)]
    pub fn extend<T: Linked<KIND>>(
        &mut self,
        pool: &mut Pool<T>,
        mut indices: impl Iterator<Item = u32>,
        change: impl Fn(&mut T),
    ) {
        let Some(first) = indices.next() else { return };
        self.push(pool, first);
        let (mut previous, mut index) = (pool[first].links().previous, first);
        let mut link = |index: u32, links| {
            let value = &mut pool[index];
            change(value);
            *value.links() = links;
        };
        for next in indices {
            link(index, Links { previous, next });
            (previous, index) = (index, next);
        }
        link(index, Links { previous, next: NONE });
        self.last = index;
    }

    /// Adds a slot in front of `next`, which is in this list.
    pub fn insert(&mut self, pool: &mut Pool<impl Linked<KIND>>, index: u32, next: u32) {
        let previous = core::mem::replace(&mut pool[next].links().previous, index);
        *pool[index].links() = Links { previous, next };
        if next == self.first {
            self.first = index;
        } else {
            pool[previous].links().next = index;
        }
    }

    /// Takes the slot at the front.
    #[inline(always)]
    pub fn pop(&mut self, pool: &mut Pool<impl Linked<KIND>>) -> Option<u32> {
        let first = self.first;
        self.first = pool.get_mut(first)?.links().next;
        Some(first)
    }

    /// Takes out a slot that is in this list.
    #[inline]
    pub fn remove(&mut self, pool: &mut Pool<impl Linked<KIND>>, index: u32) {
        let Links { previous, next } = *pool[index].links();
        if index == self.first {
            self.first = next;
            return;
        }
        pool[previous].links().next = next;
        if index == self.last {
            self.last = previous;
        } else {
            pool[next].links().previous = previous;
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::{super::Slot, *};
    use std::vec::Vec;

    impl Linked<0> for Links {
        fn links(&mut self) -> &mut Links {
            self
        }
    }

    #[test]
    fn a_list_behaves_like_a_vector() {
        let mut slots = [const { Slot::new(Links::NONE) }; 6];
        let mut pool = Pool::new(&mut slots, 0);
        let (mut list, mut model): (List, Vec<u32>) = (List::EMPTY, Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (index, place) = (random.u32(..6), random.usize(..8));
            match model.iter().position(|&other| other == index) {
                Some(_) if place < 3 => assert_eq!(list.pop(&mut pool), Some(model.remove(0))),
                Some(position) => list.remove(&mut pool, model.remove(position)),
                None if place < model.len() => {
                    list.insert(&mut pool, index, model[place]);
                    model.insert(place, index);
                }
                None => {
                    list.push(&mut pool, index);
                    model.push(index);
                }
            }
            let walked = core::iter::successors(list.first(), |&at| list.after(&mut pool, at));
            assert_eq!(walked.take(7).collect::<Vec<_>>(), model);
        }
    }
}

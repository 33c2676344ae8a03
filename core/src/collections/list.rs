//! Queues that are threaded through the slots of a pool.

use super::{Pool, SlotIndex};
use core::marker::PhantomData;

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
}

/// A value that can be in one list of each `KIND` at a time.
pub trait Linked<const KIND: usize> {
    /// The value's links for lists of this kind.
    fn links(&mut self) -> &mut Links;
}

/// A doubly linked queue of slots.
#[derive(Clone, Copy, Debug)]
pub struct List<I, const KIND: usize = 0> {
    first: u32,
    last: u32,
    index: PhantomData<I>,
}

impl<I: SlotIndex, const KIND: usize> List<I, KIND> {
    /// A list with nothing in it.
    pub const EMPTY: Self = Self { first: NONE, last: NONE, index: PhantomData };

    /// Whether there is nothing in it.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.first == NONE
    }

    /// The slot at the front.
    #[inline(always)]
    pub fn first(&self) -> Option<I> {
        if self.is_empty() { None } else { Some(I::new(self.first)) }
    }

    /// The slot behind `index`, which is in this list.
    pub fn after(&self, pool: &mut Pool<impl Linked<KIND>, I>, index: I) -> Option<I> {
        (index.number() != self.last).then(|| I::new(pool[index].links().next))
    }

    /// Adds a slot at the back.
    #[inline(always)]
    pub fn push(&mut self, pool: &mut Pool<impl Linked<KIND>, I>, index: I) {
        self.extend(pool, index, core::iter::empty(), |_| {});
    }

    /// Adds slots at the back, and lets `change` have each. It finds each slot only once.
    #[inline(always)]
    pub fn extend<T: Linked<KIND>>(
        &mut self,
        pool: &mut Pool<T, I>,
        first: I,
        mut rest: impl Iterator<Item = I>,
        change: impl Fn(&mut T),
    ) {
        let (mut pool, mut previous, mut index) = (pool.view(), self.last, first);
        if self.is_empty() {
            self.first = first.number();
        } else {
            pool[I::new(previous)].links().next = first.number();
        }
        loop {
            let slot = &mut pool[index];
            change(slot);
            let Some(next) = rest.next() else {
                *slot.links() = Links { previous, next: NONE };
                break;
            };
            *slot.links() = Links { previous, next: next.number() };
            (previous, index) = (index.number(), next);
        }
        self.last = index.number();
    }

    /// Adds a slot in front of all that `is_later` holds for, in a list that has those at its back.
    /// Most slots come last, so the search begins there.
    #[inline]
    pub fn insert<T: Linked<KIND>>(
        &mut self,
        pool: &mut Pool<T, I>,
        index: I,
        is_later: impl Fn(&T) -> bool,
    ) {
        let (mut next, mut previous) = (NONE, if self.is_empty() { NONE } else { self.last });
        while let Some(other) = pool.numbered(previous).filter(|other| is_later(other)) {
            let before = if previous == self.first { NONE } else { other.links().previous };
            (next, previous) = (previous, before);
        }
        *pool[index].links() = Links { previous, next };
        *pool.numbered(previous).map_or(&mut self.first, |it| &mut it.links().next) =
            index.number();
        *pool.numbered(next).map_or(&mut self.last, |it| &mut it.links().previous) = index.number();
    }

    /// Takes the slot at the front.
    #[inline(always)]
    pub fn pop(&mut self, pool: &mut Pool<impl Linked<KIND>, I>) -> Option<I> {
        let first = self.first;
        self.first = pool.numbered(first)?.links().next;
        Some(I::new(first))
    }

    /// Takes out a slot that is in this list.
    #[inline]
    pub fn remove(&mut self, pool: &mut Pool<impl Linked<KIND>, I>, index: I) {
        let Links { previous, next } = *pool[index].links();
        if index.number() == self.first {
            self.first = next;
            return;
        }
        pool[I::new(previous)].links().next = next;
        if index.number() == self.last {
            self.last = previous;
        } else {
            pool[I::new(next)].links().previous = previous;
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::{super::Slot, *};
    use std::vec::Vec;

    /// A slot that knows its own number.
    impl Linked<0> for (u32, Links) {
        fn links(&mut self) -> &mut Links {
            &mut self.1
        }
    }

    #[test]
    fn a_list_behaves_like_a_vector() {
        let mut slots = [0, 1, 2, 3, 4, 5].map(|number| Slot::new((number, Links::NONE)));
        let mut pool = Pool::new(&mut slots, 0);
        let (mut list, mut model): (List<u32>, Vec<u32>) = (List::EMPTY, Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (index, place) = (random.u32(..6), random.usize(..8));
            match model.iter().position(|&other| other == index) {
                Some(_) if place < 3 => assert_eq!(list.pop(&mut pool), Some(model.remove(0))),
                Some(position) => list.remove(&mut pool, model.remove(position)),
                None if place <= model.len() => {
                    list.insert(&mut pool, index, |(other, _)| model[place..].contains(other));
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

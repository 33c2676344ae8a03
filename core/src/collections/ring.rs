//! A first-in, first-out queue over a borrowed slice.

use super::Sequence;

/// A queue whose items are numbered as they enter.
#[derive(Debug)]
pub struct Ring<'a, T> {
    items: &'a mut [T],
    mask: u32,
    head: Sequence,
    tail: Sequence,
}

impl<'a, T: Copy> Ring<'a, T> {
    /// An empty queue whose first item will be number `start`. The slice's length is 0 or a power
    /// of two.
    pub const fn new(items: &'a mut [T], start: Sequence) -> Self {
        assert!(items.is_empty() || items.len().is_power_of_two());
        Self { mask: items.len().saturating_sub(1) as u32, items, head: start, tail: start }
    }

    /// How many items it can hold.
    pub const fn capacity(&self) -> u32 {
        self.items.len() as u32
    }

    /// How many it holds.
    #[inline(always)]
    pub const fn len(&self) -> u32 {
        self.tail.since(self.head)
    }

    /// Whether it holds none.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it has no room.
    #[inline(always)]
    pub const fn is_full(&self) -> bool {
        self.len() as usize >= self.items.len()
    }

    /// The number of the oldest item.
    #[inline(always)]
    pub const fn head(&self) -> Sequence {
        self.head
    }

    /// The number that the next item will get.
    #[inline(always)]
    pub const fn tail(&self) -> Sequence {
        self.tail
    }

    /// Adds an item to a queue that has room.
    #[inline(always)]
    pub fn push(&mut self, item: T) {
        debug_assert!(!self.is_full());
        let place = self.place(self.tail);
        self.tail.advance();
        self.items[place] = item;
    }

    /// The place of the next item, in a queue that has room. [`commit`](Self::commit) adds what is
    /// written there.
    #[inline(always)]
    pub fn vacant(&mut self) -> Option<&mut T> {
        self.items.get_mut(self.place(self.tail))
    }

    /// Adds the item that has been written to the [`vacant`](Self::vacant) place.
    #[inline(always)]
    pub fn commit(&mut self) {
        debug_assert!(!self.is_full());
        self.tail.advance();
    }

    /// Takes the oldest item.
    pub fn pop(&mut self) -> Option<T> {
        let oldest = *self.at(0).filter(|_| !self.is_empty())?;
        self.head.advance();
        Some(oldest)
    }

    /// The item that is so far behind the oldest, in a queue that has as many.
    #[inline(always)]
    pub fn at(&self, steps: u32) -> Option<&T> {
        self.items.get(self.place(self.head.plus(steps)))
    }

    /// The oldest `count` items of a queue that has as many, in two parts.
    #[inline(always)]
    pub fn oldest(&self, count: u32) -> [&[T]; 2] {
        let (back, front) = self.items.split_at(self.place(self.head));
        let front = &front[..front.len().min(count as usize)];
        [front, &back[..count as usize - front.len()]]
    }

    /// Drops those.
    #[inline(always)]
    pub const fn discard(&mut self, count: u32) {
        debug_assert!(count <= self.len());
        self.head = self.head.plus(count);
    }

    /// Numbers an empty queue as if `count` items had passed through it.
    #[inline(always)]
    pub const fn pass_over(&mut self, count: u32) {
        debug_assert!(self.is_empty());
        self.head = self.head.plus(count);
        self.tail = self.head;
    }

    /// Takes back the newest item.
    pub fn pop_newest(&mut self) -> Option<T> {
        let newest = self.numbers().next_back()?;
        self.tail = newest;
        Some(self.items[self.place(newest)])
    }

    /// The item with this number, if it is in the queue.
    #[inline(always)]
    pub fn get(&mut self, number: Sequence) -> Option<&mut T> {
        let place = self.place(number);
        if number.since(self.head) < self.len() { self.items.get_mut(place) } else { None }
    }

    /// The numbers of the items, oldest first.
    pub fn numbers(&self) -> impl DoubleEndedIterator<Item = Sequence> + use<T> {
        let head = self.head;
        (0..self.len()).map(move |step| head.plus(step))
    }

    /// The items, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = T> {
        self.numbers().map(|number| self.items[self.place(number)])
    }

    #[inline(always)]
    const fn place(&self, number: Sequence) -> usize {
        (number.0 & self.mask) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_keep_their_order_and_numbers_across_the_wrap() {
        let mut items = [0; 2];
        let mut ring = Ring::new(&mut items, Sequence(u32::MAX));
        ring.push(7);
        ring.push(8);
        assert!(ring.is_full() && ring.iter().eq([7, 8]));
        assert_eq!(ring.get(Sequence(0)), Some(&mut 8));
        assert_eq!(ring.get(Sequence(1)), None);
        assert_eq!([ring.pop(), ring.pop(), ring.pop()], [Some(7), Some(8), None]);
    }
}

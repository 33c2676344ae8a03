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
    #[inline(always)]
    pub const fn capacity(&self) -> u32 {
        self.items.len() as u32
    }

    /// How many it holds.
    #[inline(always)]
    pub const fn len(&self) -> u32 {
        self.tail.since(self.head)
    }

    /// Whether the queue holds no item.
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

    /// The places for the next items, as far as they lie in a row, and up to `count`. An empty queue skips
    /// numbers so that all of its places do.
    #[inline(always)]
    pub fn room(&mut self, count: u32) -> &mut [T] {
        if self.is_empty() {
            self.tail = self.tail.plus(self.tail.0.wrapping_neg() & self.mask);
            self.head = self.tail;
        }
        let (place, free) = (self.place(self.tail), self.items.len() - self.len() as usize);
        let rest = &mut self.items[place..];
        let length = rest.len().min(free).min(count as usize);
        &mut rest[..length]
    }

    /// Adds so many items that have been written there.
    #[inline(always)]
    pub const fn commit(&mut self, count: u32) {
        self.tail = self.tail.plus(count);
        debug_assert!(self.len() <= self.capacity());
    }

    /// Adds an item in front of the oldest, in a queue that has room.
    pub fn push_front(&mut self, item: T) {
        debug_assert!(!self.is_full());
        self.head = self.head.plus(u32::MAX);
        self.items[self.place(self.head)] = item;
    }

    /// Drops the newest item of a queue that has any.
    pub const fn drop_newest(&mut self) {
        debug_assert!(!self.is_empty());
        self.tail = self.tail.plus(u32::MAX);
    }

    /// Takes the oldest item.
    pub fn pop(&mut self) -> Option<T> {
        let oldest = *self.get(self.head)?;
        self.head.advance();
        Some(oldest)
    }

    /// Up to `count` items that it holds from number `first`, as far as they lie in a row.
    #[inline(always)]
    pub fn run(&self, first: Sequence, count: u32) -> &[T] {
        debug_assert!(count <= self.tail.since(first));
        let rest = &self.items[self.place(first)..];
        &rest[..rest.len().min(count as usize)]
    }

    /// Drops the `count` items that follow the oldest `kept`.
    #[inline(always)]
    pub fn discard(&mut self, kept: u32, count: u32) {
        debug_assert!(kept + count <= self.len());
        if kept > 0 {
            self.move_up(kept, count);
        }
        self.head = self.head.plus(count);
    }

    #[cold]
    #[inline(never)]
    fn move_up(&mut self, kept: u32, count: u32) {
        for number in (0..kept).rev().map(|step| self.head.plus(step)) {
            // A plain assignment would link `memmove`, which is long.
            let places = [self.place(number), self.place(number.plus(count))];
            if let Ok([from, to]) = self.items.get_disjoint_mut(places) {
                core::mem::swap(from, to);
            }
        }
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

    #[test]
    fn an_empty_queue_has_all_of_its_room_in_a_row() {
        let mut items = [0; 8];
        let mut ring = Ring::new(&mut items, Sequence(u32::MAX));
        ring.room(9).copy_from_slice(&[1, 2, 3, 4, 5, 6, 7, 8]);
        ring.commit(7);
        assert_eq!((ring.pop(), ring.room(9).len()), (Some(1), 1));
        assert!(ring.iter().eq(2..=7));
    }

    #[test]
    fn items_that_are_kept_move_up_over_those_that_are_dropped() {
        let mut items = [0; 8];
        let mut ring = Ring::new(&mut items, Sequence(u32::MAX - 1));
        (2..=7).for_each(|item| ring.push(item));
        ring.discard(3, 2);
        ring.push_front(1);
        assert!(ring.iter().eq([1, 2, 3, 4, 7]));
        assert_eq!(ring.get(Sequence(3)), Some(&mut 7));
    }
}

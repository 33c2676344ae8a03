//! A ring of units: the only record of work in flight, and of work that was lost with its lane.

use super::unit::Unit;
use crate::collections::{Ring, Sequence};

/// Units finish in the order in which they enter. Those of a retired generation that are to be posted
/// again stay at the front until they are, so a replay needs no other storage.
pub(crate) struct Units<'a> {
    ring: Ring<'a, Unit>,
    /// How many of the oldest are lost.
    lost: u32,
}

/// The units in flight.
impl<'a> Units<'a> {
    pub const fn new(units: &'a mut [Unit], start: Sequence) -> Self {
        Self { ring: Ring::new(units, start), lost: 0 }
    }

    pub const fn capacity(&self) -> u32 {
        self.ring.capacity()
    }

    #[inline(always)]
    pub const fn len(&self) -> u32 {
        self.ring.len() - self.lost
    }

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub const fn is_full(&self) -> bool {
        self.ring.is_full()
    }

    /// The number of the oldest.
    #[inline(always)]
    pub const fn head(&self) -> Sequence {
        self.ring.head().plus(self.lost)
    }

    /// The number that the next will get.
    #[inline(always)]
    pub const fn tail(&self) -> Sequence {
        self.ring.tail()
    }

    /// Whether any unit before number `end` is in flight.
    #[inline(always)]
    pub const fn has_before(&self, end: Sequence) -> bool {
        end.since(self.head()).wrapping_sub(1) < self.len()
    }

    /// The oldest `count` of as many or more, as far as they lie in a row.
    #[inline(always)]
    pub fn oldest(&self, count: u32) -> &[Unit] {
        self.ring.run(self.head(), count)
    }

    /// The unit that has `place` others in front of it.
    #[inline]
    pub fn get(&self, place: u32) -> Option<&Unit> {
        if place < self.len() { self.ring.run(self.head().plus(place), 1).first() } else { None }
    }

    /// Has the unit at `place` change places with the one in front of it.
    pub(super) fn swap_back(&mut self, place: u32) {
        if let (Some(&later), Some(&earlier)) = (self.get(place), self.get(place.wrapping_sub(1))) {
            self.set(place, earlier);
            self.set(place - 1, later);
        }
    }

    /// Takes the unit at `place` out. The units in front of it keep their numbers.
    pub(super) fn remove(&mut self, place: u32) {
        (place + 1..self.len()).for_each(|place| self.swap_back(place));
        self.ring.drop_newest();
    }

    /// Replaces the unit at `place`.
    pub fn set(&mut self, place: u32, unit: Unit) {
        let number = self.head().plus(place);
        self.ring.get(number).into_iter().for_each(|old| *old = unit);
    }

    pub fn newest(&self) -> Option<&Unit> {
        self.get(self.len().wrapping_sub(1))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Unit> {
        (0..).map_while(|place| self.get(place))
    }

    #[inline(always)]
    pub(super) fn push(&mut self, unit: Unit) {
        self.ring.push(unit);
    }

    /// See [`Ring::room`].
    #[inline(always)]
    pub(super) fn room(&mut self, count: u32) -> &mut [Unit] {
        self.ring.room(count)
    }

    #[inline(always)]
    pub(super) const fn commit(&mut self, count: u32) {
        self.ring.commit(count);
    }

    /// Drops the oldest `count`.
    #[inline(always)]
    pub fn finish(&mut self, count: u32) {
        self.ring.discard(self.lost, count);
    }
}

/// The units that are lost.
impl Units<'_> {
    /// Keeps the oldest unit of a closed lane for a replay.
    pub fn lose(&mut self) {
        debug_assert!(!self.is_empty());
        self.lost += 1;
    }

    /// The lost unit that has so many in front of it.
    pub fn lost(&self, place: u32) -> Option<Unit> {
        (place < self.lost).then(|| self.ring.run(self.ring.head().plus(place), 1)[0])
    }

    /// Takes out the lost unit at `place`, which makes room for posting it on this lane.
    pub fn forget(&mut self, place: u32) {
        debug_assert!(place < self.lost);
        self.ring.discard(place, 1);
        self.lost -= 1;
    }

    /// Puts back the oldest, which was taken out and then not posted.
    pub fn restore(&mut self, unit: Unit) {
        self.ring.push_front(unit);
        self.lost += 1;
    }

    /// All units, lost or in flight.
    pub fn all(&self) -> impl Iterator<Item = Unit> {
        self.ring.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_units_outlast_those_that_are_posted_and_finish_behind_them() {
        let unit = |length| Unit { length, ..Unit::UNOWNED };
        let mut storage = [Unit::UNOWNED; 4];
        let mut units = Units::new(&mut storage, Sequence(u32::MAX));
        (1..=4).for_each(|length| units.push(unit(length)));
        units.lose();
        units.finish(1);
        (0..2).for_each(|_| units.lose());
        for length in 5..20 {
            let number = units.tail();
            units.push(unit(length));
            assert!(
                units.is_full() && units.has_before(number.next()) && !units.has_before(number)
            );
            assert_eq!((units.head(), units.get(0).unwrap().length), (number, length));
            units.finish(1);
        }
        units.forget(1);
        let oldest = units.lost(0).unwrap();
        units.forget(0);
        units.restore(oldest);
        assert!(units.is_empty() && units.all().map(|unit| unit.length).eq([1, 4]));
    }

    #[test]
    fn a_number_beyond_the_tail_is_so_old_that_nothing_before_it_is_in_flight() {
        let mut storage = [Unit::UNOWNED; 2];
        let mut units = Units::new(&mut storage, Sequence(u32::MAX));
        units.push(Unit::UNOWNED);
        assert!(units.has_before(units.tail()) && !units.has_before(units.tail().next()));
    }
}

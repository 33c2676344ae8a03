//! Which work of an endpoint may start: the rules of fences.
//!
//! Fences cut an endpoint's work into *epochs*. Work is *admitted* to the lanes when all work of
//! earlier epochs is visible, or when it can *ride*: follow that work on the endpoint's one lane,
//! which then keeps the order. Otherwise it is parked.

use crate::collections::Sequence;
use crate::request::{Flags, Stamp};

#[derive(Debug)]
pub(super) struct Order {
    /// The stamp of the next work.
    next: Stamp,
    /// Whether any work has been taken on in that epoch.
    is_joined: bool,
    /// The epoch of the last work that was admitted.
    admitted: Sequence,
    /// The earliest epoch with a failure that the application has not acknowledged.
    broken: Option<Sequence>,
    /// Admitted requests and silent units that have not ended.
    active: u32,
    /// How much of the admitted work no lane keeps in order: batches, and long, software, staged or rendezvous work.
    /// Nothing rides while there is any. A request counts from its admission to its end, so there is no moment, between
    /// retries or during nested work, at which a fence could miss it.
    unordered: u32,
    /// How many admitted notifications ride. If the lane is lost, such a notification cannot be sent again, and the
    /// peer may have dropped it unread, so nothing rides behind its next fence.
    fragments: u32,
    /// Whether work before the admitted epoch may not be visible yet.
    is_riding: bool,
    /// Whether a write to relaxed memory, here or at the peer, may not be visible yet.
    has_relaxed: bool,
}

impl Order {
    pub const fn new(start: Sequence) -> Self {
        Self {
            next: Stamp { serial: start, epoch: start },
            is_joined: true,
            admitted: start,
            broken: None,
            active: 0,
            unordered: 0,
            fragments: 0,
            is_riding: false,
            has_relaxed: false,
        }
    }

    /// Fences with nothing between them are one, so live epochs are never far apart.
    #[inline(always)]
    pub const fn fence(&mut self) {
        self.next.epoch = self.next.epoch.plus(self.is_joined as u32);
        self.is_joined = false;
    }

    /// The epoch that the next work joins.
    #[inline(always)]
    pub const fn current(&self) -> Sequence {
        self.next.epoch
    }

    /// The epoch of the last work that was taken on.
    pub const fn latest(&self) -> Sequence {
        self.next.epoch.plus(if self.is_joined { 0 } else { u32::MAX })
    }

    /// The stamp of new work.
    #[inline(always)]
    pub const fn take_stamp(&mut self) -> Stamp {
        self.take_stamps(1)
    }

    /// The first of so many.
    #[inline(always)]
    pub const fn take_stamps(&mut self, count: u32) -> Stamp {
        let stamp = self.next;
        self.next.serial = stamp.serial.plus(count);
        stamp
    }

    /// Takes on work in the current epoch.
    #[inline(always)]
    pub const fn join(&mut self) {
        self.is_joined = true;
    }

    /// Whether all work before the last fence is visible, and is known to be.
    #[inline(always)]
    pub const fn is_clear(&self) -> bool {
        self.next.epoch.0 == self.admitted.0 && !self.is_riding
    }

    /// Whether work of `epoch`, with nothing parked before it, may start now. `is_complete` says that
    /// every finished write is visible.
    #[inline(always)]
    pub fn clears(
        &mut self,
        epoch: Sequence,
        can_ride: impl FnOnce() -> bool,
        is_complete: impl FnOnce() -> bool,
    ) -> bool {
        if epoch.0 == self.admitted.0 && !self.is_riding {
            return true;
        }
        if self.active == 0 && is_complete() {
            (self.is_riding, self.has_relaxed, self.admitted) = (false, false, epoch);
            return true;
        }
        can_ride() && self.rides(epoch)
    }

    /// Whether work of `epoch` that its lane would keep in order may start now, behind a fence that is not clear.
    #[inline(always)]
    pub const fn rides(&mut self, epoch: Sequence) -> bool {
        if self.unordered > 0
            || self.has_relaxed
            || self.fragments > 0 && epoch.0 != self.admitted.0
        {
            rare!();
            return false;
        }
        (self.is_riding, self.admitted) = (true, epoch);
        true
    }

    /// Notes that work which has cleared its fence writes relaxed memory, or reaches a device's.
    #[inline(always)]
    pub const fn note_relaxed(&mut self) {
        self.has_relaxed = true;
    }

    /// Counts native work as admitted.
    #[inline(always)]
    pub const fn enter_native(&mut self, count: u32) {
        self.active += count;
    }

    /// Counts other work as admitted. Its request keeps the flags until it [leaves](Self::leave).
    #[must_use]
    pub const fn enter_unordered(&mut self) -> Flags {
        (self.active, self.unordered) = (self.active + 1, self.unordered + 1);
        Flags::UNORDERED
    }

    /// Counts a notification as admitted. Its request keeps the flags until it [leaves](Self::leave).
    #[must_use]
    pub const fn enter_fragment(&mut self) -> Flags {
        let rides = self.is_riding && self.active > 0;
        (self.active, self.fragments) = (self.active + 1, self.fragments + rides as u32);
        if rides { Flags::RIDING_FRAGMENT } else { Flags::empty() }
    }

    /// Counts an admitted request as ended.
    #[inline(always)]
    pub const fn leave(&mut self, flags: Flags) {
        self.active -= 1;
        self.unordered -= flags.contains(Flags::UNORDERED) as u32;
        self.fragments -= flags.contains(Flags::RIDING_FRAGMENT) as u32;
    }

    #[inline(always)]
    pub const fn leave_native(&mut self, count: u32) {
        self.active -= count;
    }

    #[inline(always)]
    pub const fn is_riding(&self) -> bool {
        self.is_riding
    }

    /// Whether all admitted work is native, and none is a batch.
    pub const fn is_native(&self) -> bool {
        self.unordered == 0
    }

    pub const fn active(&self) -> u32 {
        self.active
    }

    #[inline(always)]
    pub const fn is_idle(&self) -> bool {
        self.active == 0
    }

    /// Notes a failure in `epoch`, which breaks every later one. Returns whether that is news.
    pub fn note_failure(&mut self, epoch: Sequence) -> bool {
        let is_news = self.broken.is_none_or(|broken| epoch.is_before(broken));
        if is_news {
            self.broken = Some(epoch);
        }
        is_news
    }

    #[inline]
    pub fn is_broken(&self, epoch: Sequence) -> bool {
        self.broken.is_some_and(|broken| broken.is_before(epoch))
    }

    /// Whether no fence would be broken.
    #[inline(always)]
    pub const fn is_whole(&self) -> bool {
        self.broken.is_none()
    }

    pub const fn acknowledge(&mut self) {
        self.broken = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_native_again_once_the_last_that_no_lane_keeps_in_order_has_left() {
        let mut order = Order::new(Sequence(0));
        order.enter_native(1);
        assert!(order.is_native());
        let flags = order.enter_unordered();
        assert!(!order.is_native());
        order.leave(flags);
        assert!(order.is_native() && !order.is_idle());
    }
}

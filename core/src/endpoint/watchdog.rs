//! Telling a peer that is gone from one that is slow or has nothing to say.
//!
//! A peer need not make progress for its pinned memory to be reached, so silence alone means
//! nothing. It is asked for a sign of life only when work for it has stalled. The worker's own
//! *ticks* measure that, so time in which this side made no progress does not count against it.

use crate::error::Reason;

/// The ticks in a timeout.
pub(crate) const TICKS: u64 = 16;
/// One tick may pass before a stall is seen, and one is left for closing the lanes.
const TIMEOUT_TICKS: u8 = TICKS as u8 - 2;

#[derive(Debug)]
pub(crate) struct Watchdog {
    /// Changes whenever work finishes: that which needs the peer's core, while there is any.
    mark: u32,
    silent_ticks: u8,
    /// The ticks in a row at which the endpoint was stuck in a way that no sign of life could help.
    stuck_ticks: u8,
    /// The ticks in a row at which the peer's core has owed answers and given none, whatever it has said to pings.
    unanswered_ticks: u8,
    /// Whether a ping is to be sent. At most one is unanswered, so a pong answers the last.
    owes_ping: bool,
    awaits_pong: bool,
    owes_pong: bool,
    /// Whether a sender has said, since the last tick, that it waits until the peer has room for a notification.
    pub awaits_credit: bool,
    /// The pings that have been answered.
    pongs: u64,
}

impl Watchdog {
    pub const NEW: Self = Self {
        mark: 0,
        silent_ticks: 0,
        stuck_ticks: 0,
        unanswered_ticks: 0,
        owes_ping: false,
        awaits_pong: false,
        owes_pong: false,
        awaits_credit: false,
        pongs: 0,
    };

    /// The peer's core has said something.
    pub const fn hear(&mut self) {
        self.silent_ticks = 0;
    }

    pub const fn hear_ping(&mut self) {
        self.owes_pong = true;
    }

    pub fn hear_pong(&mut self) {
        self.pongs += u64::from(core::mem::take(&mut self.awaits_pong));
    }

    pub const fn pongs(&self) -> u64 {
        self.pongs
    }

    /// Has a ping sent, and returns what [`pongs`](Self::pongs) is once that has been answered.
    pub const fn ping(&mut self) -> u64 {
        self.owes_ping = true;
        self.pongs + 1 + self.awaits_pong as u64
    }

    pub fn take_ping(&mut self) -> bool {
        let is_due = !self.awaits_pong && core::mem::take(&mut self.owes_ping);
        self.awaits_pong |= is_due;
        is_due
    }

    pub fn take_pong(&mut self) -> bool {
        core::mem::take(&mut self.owes_pong)
    }

    /// A tick at which the endpoint has no work.
    pub const fn rest(&mut self) {
        (self.silent_ticks, self.stuck_ticks, self.unanswered_ticks) = (0, 0, 0);
    }

    /// Whether software work has stood still for a timeout.
    pub const fn is_unanswered(&self) -> bool {
        self.unanswered_ticks >= TIMEOUT_TICKS
    }

    /// Call this before each [`tick`](Self::tick), with its mark, and with whether software work is under way.
    pub const fn note_answers(&mut self, mark: u32, awaits_any: bool) {
        let is_still = awaits_any && mark == self.mark;
        self.unanswered_ticks = if is_still { self.unanswered_ticks.saturating_add(1) } else { 0 };
    }

    /// A tick at which it has. `is_laneless` says that every lane keeps failing, and `is_held` that a
    /// close waits for nothing but the peer's application. Returns why the endpoint must end, if it must.
    pub fn tick(&mut self, mark: u32, is_laneless: bool, is_held: bool) -> Option<Reason> {
        let has_moved = core::mem::replace(&mut self.mark, mark) != mark;
        let is_stuck = is_laneless || is_held && !has_moved;
        self.silent_ticks = if has_moved { 0 } else { self.silent_ticks + 1 };
        self.stuck_ticks = if is_stuck { self.stuck_ticks + 1 } else { 0 };
        self.owes_ping |= self.silent_ticks == 1;
        let is_silent = self.silent_ticks >= TIMEOUT_TICKS;
        let reason = if is_laneless && !is_silent { Reason::NoLane } else { Reason::TimedOut };
        (is_silent || self.stuck_ticks >= TIMEOUT_TICKS).then_some(reason)
    }
}

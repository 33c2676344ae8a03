//! Work that is done and not yet reported. Consecutive units on one lane make one event.

use std::collections::VecDeque;
use tidewire_core::driver::{Event, LaneId};

const UNITS_MAX: u16 = 4096;
const SEALED: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct FinishedRun {
    lane: LaneId,
    count: u16,
    value: u64,
}

pub(crate) struct FinishedWork {
    newest: FinishedRun,
    /// The lane whose units join the newest run, or [`SEALED`] if that ends with an atomic.
    growing: u32,
    older: VecDeque<FinishedRun>,
    units: u16,
    /// How many of the newest run's last units are messages that may not have arrived, because the
    /// peer may have closed its end first.
    unconfirmed: u16,
}

impl FinishedWork {
    pub fn new() -> Self {
        let newest = FinishedRun { lane: LaneId(0), count: 0, value: 0 };
        Self {
            newest,
            growing: SEALED,
            older: VecDeque::with_capacity(UNITS_MAX.into()),
            units: 0,
            unconfirmed: 0,
        }
    }

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.units == 0
    }

    #[inline(always)]
    pub const fn is_full(&self) -> bool {
        self.units == UNITS_MAX
    }

    #[inline(always)]
    pub fn room(&self) -> usize {
        (UNITS_MAX - self.units).into()
    }

    /// Counts finished units, for which there must be room. `value` is the old value if the last is
    /// an atomic.
    #[inline(always)]
    pub fn count(&mut self, lane: LaneId, units: u16, value: Option<u64>) {
        if self.growing != lane.0.into() {
            if self.newest.count > 0 {
                self.older.push_back(self.newest);
            }
            (self.newest.lane, self.newest.count, self.growing) = (lane, 0, lane.0.into());
        }
        self.newest.count += units;
        self.units += units;
        if let Some(value) = value {
            (self.newest.value, self.growing) = (value, SEALED);
        }
    }

    /// Counts a message. It must be [confirmed](Self::confirm) before any other lane or kind of
    /// work is counted, or an event is taken. That lets many messages share one memory fence.
    #[inline(always)]
    pub fn count_message(&mut self, lane: LaneId) {
        self.count(lane, 1, None);
        self.unconfirmed += 1;
    }

    #[inline(always)]
    pub const fn unconfirmed_lane(&self) -> Option<LaneId> {
        if self.unconfirmed > 0 { Some(self.newest.lane) } else { None }
    }

    /// Settles the unconfirmed messages. If they have not arrived, they are not reported as
    /// finished.
    pub fn confirm(&mut self, have_arrived: bool) {
        let count = std::mem::take(&mut self.unconfirmed);
        if !have_arrived {
            self.newest.count -= count;
            self.units -= count;
        }
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<Event> {
        if self.units == 0 {
            return None;
        }
        let FinishedRun { lane, count, value } = self.older.pop_front().unwrap_or_else(|| {
            FinishedRun { count: std::mem::take(&mut self.newest.count), ..self.newest }
        });
        self.units -= count;
        Some(Event::Finished { lane, count, value })
    }

    pub fn forget(&mut self, lane: LaneId) {
        self.older.retain(|run| run.lane != lane);
        if self.newest.lane == lane {
            (self.newest.count, self.unconfirmed) = (0, 0);
        }
        self.units = self.older.iter().chain([&self.newest]).map(|run| run.count).sum();
    }
}

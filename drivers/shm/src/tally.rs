//! Work that is done and not yet reported. A run of units on one lane makes one event.

use std::collections::VecDeque;
use tidewire_core::driver::{Event, LaneId};

const UNITS_MAX: u16 = 4096;
const SEALED: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Run {
    lane: LaneId,
    count: u16,
    value: u64,
}

pub(crate) struct Tally {
    newest: Run,
    /// The lane whose units join the newest run, or [`SEALED`] if that ends with an atomic.
    growing: u32,
    older: VecDeque<Run>,
    units: u16,
}

impl Tally {
    pub fn new() -> Self {
        let newest = Run { lane: LaneId(0), count: 0, value: 0 };
        Self { newest, growing: SEALED, older: VecDeque::with_capacity(UNITS_MAX.into()), units: 0 }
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

    /// Counts units for which there is room. `value` is what the last found, if it is an atomic.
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

    #[inline(always)]
    pub fn take(&mut self) -> Option<Event> {
        if self.units == 0 {
            return None;
        }
        let Run { lane, count, value } = self.older.pop_front().unwrap_or_else(|| Run {
            count: std::mem::take(&mut self.newest.count),
            ..self.newest
        });
        self.units -= count;
        Some(Event::Finished { lane, count, value })
    }

    pub fn forget(&mut self, lane: LaneId) {
        self.older.retain(|run| run.lane != lane);
        if self.newest.lane == lane {
            self.newest.count = 0;
        }
        self.units = self.older.iter().chain([&self.newest]).map(|run| run.count).sum();
    }
}

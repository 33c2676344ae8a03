//! How loaded a lane is with slices, and how fast it has been.
//!
//! The worker is told the time only now and then, so speed is taken over stretches of some
//! milliseconds in which the lane had slices.

/// The busy time over which one sample is taken.
const SAMPLE_US: u64 = 2_000;
/// A speed is forgotten after this long without work, so that a lane that was slow is tried again.
const MEMORY_US: u64 = 1_000_000;

#[derive(Debug)]
pub(crate) struct LoadMeter {
    /// The bytes of its unfinished slices.
    load_bytes: u64,
    /// When a slice last ended, or the lane last got one while it had none.
    since_us: u64,
    busy_us: u64,
    moved_bytes: u64,
    /// Microseconds for each 16 MiB, or 0 before the first sample.
    pace: u32,
}

impl LoadMeter {
    pub const NEW: Self = Self { load_bytes: 0, since_us: 0, busy_us: 0, moved_bytes: 0, pace: 0 };

    pub const fn load_bytes(&self) -> u64 {
        self.load_bytes
    }

    /// How long it takes over a byte, in a unit that is the same for all lanes.
    pub fn pace(&self, now_us: u64) -> Option<u32> {
        (self.pace > 0 && !self.has_forgotten(now_us)).then_some(self.pace)
    }

    pub fn load(&mut self, bytes: u64, now_us: u64) {
        if self.has_forgotten(now_us) {
            *self = Self::NEW;
        }
        if self.load_bytes == 0 {
            self.since_us = now_us;
        }
        self.load_bytes += bytes;
    }

    pub fn unload(&mut self, bytes: u64, now_us: u64) {
        self.load_bytes -= bytes;
        self.moved_bytes += bytes;
        self.busy_us += now_us.saturating_sub(core::mem::replace(&mut self.since_us, now_us));
        if self.busy_us >= SAMPLE_US {
            let sample = self.busy_us.saturating_mul(1 << 24) / self.moved_bytes.max(1);
            // One stall of the caller's must not count for more than a slow stretch.
            let pace = match u64::from(self.pace) {
                0 => sample,
                pace => (3 * pace + sample.min(8 * pace)) / 4,
            };
            (self.pace, self.busy_us, self.moved_bytes) =
                (pace.clamp(1, u32::MAX.into()) as u32, 0, 0);
        }
    }

    const fn has_forgotten(&self, now_us: u64) -> bool {
        self.load_bytes == 0 && now_us.saturating_sub(self.since_us) > MEMORY_US
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_does_not_count_and_a_long_rest_forgets() {
        let mut meter = LoadMeter::NEW;
        for start_us in [0, 50_000] {
            assert_eq!(meter.pace(start_us), None);
            meter.load(8 << 20, start_us);
            meter.unload(8 << 20, start_us + 1_000);
        }
        assert_eq!(meter.pace(60_000), Some(2_000));
        assert_eq!(meter.pace(2_000_000), None);
    }
}

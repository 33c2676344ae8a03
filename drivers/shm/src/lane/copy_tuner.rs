//! Choosing the fastest method of copying long payloads, by measuring each.
//!
//! A pull saves the sender's copy, but the kernel pins every page for it. Streaming saves reading a destination that no
//! cache holds, but evicts one that a cache does hold. Which is fastest depends on the size of the pages, on the caches
//! and on the work. So the receiver tries each.

use std::time::Duration;

/// Shorter payloads are always copied plainly.
pub(crate) const TUNED_BYTES_MIN: usize = 2 << 10;
/// Each method is measured for twice what an outbox holds, since the sender is that far ahead.
const TRIAL_BYTES: u64 = 8 << 20;
/// The measurements begin again after this many bytes.
const PERIOD_BYTES: u64 = 1 << 30;
/// Payloads are timed in samples of this many bytes.
const SAMPLE_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyMethod {
    /// Read the sender's region, if the payload is lent.
    Pull,
    /// Copy from the sender's outbox.
    Copy,
    /// Copy from the sender's outbox, with stores that bypass the caches.
    Stream,
}

/// The methods in the order in which they are measured. A plain copy comes before streaming has
/// emptied the caches.
const METHODS: [CopyMethod; 3] = [CopyMethod::Pull, CopyMethod::Copy, CopyMethod::Stream];

#[derive(Clone, Copy)]
struct CopyTimings {
    sample_bytes: u64,
    sample_time: Duration,
    /// The least time that a MiB has taken. Taking the least leaves out page faults and preemption.
    ns_per_mib: u64,
}

pub(crate) struct CopyTuner {
    /// The bytes of the long payloads since the period began.
    bytes: u64,
    records: [CopyTimings; METHODS.len()],
}

impl CopyTuner {
    pub const NEW: Self = Self {
        bytes: 0,
        records: [CopyTimings {
            sample_bytes: 0,
            sample_time: Duration::ZERO,
            ns_per_mib: u64::MAX,
        }; _],
    };

    /// Whether payloads are to be timed.
    pub const fn is_running(&self) -> bool {
        self.bytes < TRIAL_BYTES * METHODS.len() as u64
    }

    /// Notes a payload, and how long it has taken if it was timed.
    pub fn note(&mut self, method: CopyMethod, bytes: u64, time: Option<Duration>) {
        if let Some(time) = time {
            let CopyTimings { sample_bytes, sample_time, ns_per_mib } =
                &mut self.records[method as usize];
            (*sample_bytes, *sample_time) = (*sample_bytes + bytes, *sample_time + time);
            if *sample_bytes >= SAMPLE_BYTES {
                let nanoseconds = std::mem::take(sample_time).as_nanos() as u64;
                *ns_per_mib = (*ns_per_mib)
                    .min(nanoseconds.saturating_mul(1 << 20) / std::mem::take(sample_bytes));
            }
        }
        self.bytes += bytes;
        if self.bytes >= PERIOD_BYTES {
            *self = Self::NEW;
        }
    }

    /// Whether the sender should copy the payloads that it could lend.
    pub fn wants_copies(&self) -> bool {
        self.best_of(&METHODS) != CopyMethod::Pull
    }

    /// How to take a payload from the outbox.
    pub fn method_of_copying(&self) -> CopyMethod {
        self.best_of(&METHODS[1..])
    }

    /// The one of `methods` that is being measured, or else the fastest.
    fn best_of(&self, methods: &[CopyMethod]) -> CopyMethod {
        let on_trial = METHODS
            .get((self.bytes / TRIAL_BYTES) as usize)
            .filter(|method| methods.contains(method));
        let fastest =
            || methods.iter().min_by_key(|&&method| self.records[method as usize].ns_per_mib);
        *on_trial.or_else(fastest).expect("there are ways")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The methods that a receiver uses in one period, given the microseconds that a MiB takes in
    /// each.
    fn methods_used(tuner: &mut CopyTuner, bytes: u64, us_per_mib: [u64; 3]) -> Vec<CopyMethod> {
        let mut taken = Vec::new();
        for number in 0..PERIOD_BYTES / bytes {
            let is_pulled = bytes >= 32 << 10 && !tuner.wants_copies();
            let method = if is_pulled { CopyMethod::Pull } else { tuner.method_of_copying() };
            // Now and then the thread loses its core.
            let delay = if number % 500 == 3 { 4_000_000 } else { 0 };
            let time = Duration::from_nanos(
                us_per_mib[method as usize] * 1000 * bytes / (1 << 20) + delay,
            );
            tuner.note(method, bytes, tuner.is_running().then_some(time));
            taken.push(method);
        }
        taken.dedup();
        taken
    }

    #[test]
    fn each_period_tries_every_method_and_keeps_the_fastest() {
        use CopyMethod::*;
        let tuner = &mut { CopyTuner::NEW };
        assert_eq!(methods_used(tuner, 64 << 10, [50, 60, 70]), [Pull, Copy, Stream, Pull]);
        assert_eq!(methods_used(tuner, 64 << 10, [70, 50, 60]), [Pull, Copy, Stream, Copy]);
        assert_eq!(methods_used(tuner, 64 << 10, [70, 60, 50]), [Pull, Copy, Stream]);
        assert_eq!(methods_used(tuner, 4 << 10, [10, 50, 60]), [Copy, Stream, Copy]);
    }
}

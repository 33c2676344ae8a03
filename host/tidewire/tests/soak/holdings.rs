//! What this process holds.

use std::time::{Duration, Instant};
use std::{fmt, fs, thread};
use tidewire_test_support::process::{mappings, open_files};

/// The allocator keeps a varying part of what was freed.
const RESIDENT_SLACK_KIB: usize = 2048;
/// Other threads free what a cycle has left, and have this long for it.
const SETTLING: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub struct Holdings {
    resident_kib: usize,
    descriptors: usize,
    mappings: usize,
    threads: usize,
}

impl Holdings {
    fn now() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let field = |name| {
            let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            value.split_whitespace().next().unwrap().parse().unwrap()
        };
        Self {
            resident_kib: field("VmRSS:"),
            descriptors: open_files().len(),
            mappings: mappings(""),
            threads: field("Threads:"),
        }
    }

    /// Waits until they have stopped changing.
    pub fn at_rest() -> Self {
        loop {
            let before = Self::now();
            thread::sleep(Duration::from_millis(300));
            if Self::now() == before {
                return before;
            }
        }
    }

    /// Panics unless they soon are no more than `warm`.
    pub fn back_within(warm: Self) -> Self {
        let started = Instant::now();
        loop {
            let now = Self::now();
            if now.resident_kib <= warm.resident_kib + RESIDENT_SLACK_KIB
                && now.descriptors <= warm.descriptors
                && now.mappings <= warm.mappings
                && now.threads <= warm.threads
            {
                return now;
            }
            assert!(started.elapsed() < SETTLING, "it has grown from {warm} to {now}");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl fmt::Display for Holdings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resident_kib, descriptors, mappings, threads } = self;
        write!(
            out,
            "{resident_kib} KiB resident, {descriptors} descriptors, {mappings} mappings, {threads} threads"
        )
    }
}

//! What this process holds.

use std::time::{Duration, Instant};
use std::{fmt, fs, thread};
use tidewire_test_support::process::{mappings, open_files};

/// The allocator keeps a varying part of what was freed.
const PRIVATE_SLACK_KIB: usize = 2048;
/// Other threads free what a cycle has left, and have this long for it.
const SETTLING: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub struct Holdings {
    /// Private memory that is resident.
    private_kib: usize,
    /// Shared memory that is mapped. It counts in full, since a lane's ring becomes resident only as
    /// bursts reach further into it.
    shared_kib: usize,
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
            private_kib: field("RssAnon:"),
            shared_kib: shared_bytes() >> 10,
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
            if now.private_kib <= warm.private_kib + PRIVATE_SLACK_KIB
                && now.shared_kib <= warm.shared_kib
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

fn shared_bytes() -> usize {
    let length = |line: &str| {
        let (range, permissions) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let address = |hex| usize::from_str_radix(hex, 16).unwrap();
        permissions[3..].starts_with('s').then(|| address(end) - address(start))
    };
    fs::read_to_string("/proc/self/maps").unwrap().lines().filter_map(length).sum()
}

impl fmt::Display for Holdings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { private_kib, shared_kib, descriptors, mappings, threads } = self;
        write!(
            out,
            "{private_kib} KiB private, {shared_kib} KiB shared, {descriptors} descriptors, \
             {mappings} mappings, {threads} threads"
        )
    }
}

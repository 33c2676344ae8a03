//! What this process holds.

use std::time::{Duration, Instant};
use std::{fmt, fs, thread};
use tidewire_test_support::process::{mappings, open_files, status_field};

/// Tables keep the room that their largest burst has needed.
const HEAP_SLACK_KIB: usize = 256;
/// The engine keeps a text that says why a killed peer has ended, for as long as it remembers the peer.
const BYTES_PER_KILLED_PEER: usize = 384;
/// The allocator keeps a varying part of what was freed.
const PRIVATE_SLACK_KIB: usize = 4096;
/// Other threads free what a cycle has left, and have this long for it.
const SETTLING: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub struct Holdings {
    /// What is allocated and not freed.
    heap_kib: usize,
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
        // SAFETY: it takes nothing, and reads the allocator's counts under its locks.
        let heap = unsafe { libc::mallinfo() };
        Self {
            heap_kib: usize::try_from(heap.uordblks + heap.hblkhd).unwrap() >> 10,
            private_kib: status_field("RssAnon:"),
            shared_kib: shared_bytes() >> 10,
            descriptors: open_files().len(),
            mappings: mappings(""),
            threads: status_field("Threads:"),
        }
    }

    /// Waits until they have stopped changing. The heap is left out, since measuring changes it.
    pub fn at_rest() -> Self {
        let started = Instant::now();
        loop {
            let before = Self::now();
            thread::sleep(Duration::from_millis(300));
            let now = Self::now();
            if before == (Self { heap_kib: before.heap_kib, ..now }) {
                return now;
            }
            assert!(started.elapsed() < SETTLING, "it still changes, from {before} to {now}");
        }
    }

    /// Panics unless they soon are no more than `warm`, with so many `killed` peers remembered.
    pub fn back_within(warm: Self, killed: usize) -> Self {
        let texts_kib = (killed * BYTES_PER_KILLED_PEER) >> 10;
        let started = Instant::now();
        loop {
            let now = Self::now();
            if now.heap_kib <= warm.heap_kib + texts_kib + HEAP_SLACK_KIB
                && now.private_kib <= warm.private_kib + texts_kib + PRIVATE_SLACK_KIB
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
        let Self { heap_kib, private_kib, shared_kib, descriptors, mappings, threads } = self;
        write!(
            out,
            "{heap_kib} KiB of heap, {private_kib} KiB private, {shared_kib} KiB shared, \
             {descriptors} descriptors, {mappings} mappings, {threads} threads"
        )
    }
}

//! The bitmap in which peers mark the lanes of a rail that need to be polled.
//!
//! Any peer can write any bit, so a bit is only a hint. The rail also scans its lanes in turn,
//! which finds the messages of a lane whose bit another peer has wiped.

use crate::sys::mapping::{Grant, Layout};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use tidewire_core::collections::ones;
use tidewire_core::driver::LaneId;

const BITS: usize = u64::BITS as usize;

/// One bit for each lane, and a summary word, which shares a cache line with the first 448 lanes.
#[repr(C)]
pub(crate) struct ReadyBitmap {
    /// Bit `n` stands for the words whose number is `n` modulo 64.
    summary: AtomicU64,
    words: [AtomicU64; (1 << u16::BITS) / BITS],
}

// SAFETY: it consists of atomics.
unsafe impl Layout for ReadyBitmap {
    const NAME: &str = "tidewire-ready";
    const GRANT: Grant = Grant::Write;
}

impl ReadyBitmap {
    pub fn mark(&self, lane: LaneId) {
        let word = lane.index() / BITS;
        self.words[word].fetch_or(1 << (lane.index() % BITS), Release);
        self.summary.fetch_or(1 << (word % BITS), Release);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.summary.load(Relaxed) == 0
    }

    /// Clears the marks of a rail that has `lanes` lanes, and visits each lane that was marked. A
    /// peer can set any bit, so `visit` may be given numbers beyond `lanes`.
    pub fn take(&self, lanes: usize, mut visit: impl FnMut(LaneId)) {
        for first in ones(self.summary.swap(0, Acquire)) {
            for word in (first..lanes.div_ceil(BITS)).step_by(BITS) {
                let marks = ones(self.words[word].swap(0, Acquire));
                marks.for_each(|bit| visit(LaneId((word * BITS + bit) as u16)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::mapping::Mapped;

    #[test]
    fn each_lane_that_was_marked_is_visited_once() {
        let ((ready, _), mut visited) = (Mapped::<ReadyBitmap>::create().unwrap(), Vec::new());
        let lanes = [0, 63, 64, 4095, 4096, u16::MAX];
        lanes.repeat(2).into_iter().for_each(|lane| ready.mark(LaneId(lane)));
        ready.take(1 << 16, |lane| visited.push(lane.0));
        visited.sort_unstable();
        assert_eq!(visited, lanes);
        assert!(ready.is_empty());
    }

    #[test]
    fn the_bitmap_keeps_its_layout() {
        let (ready, _) = Mapped::<ReadyBitmap>::create().unwrap();
        ready.mark(LaneId(65 * 64 + 3));
        assert_eq!([&ready.summary, &ready.words[65]].map(|word| word.load(Relaxed)), [2, 8]);
        assert_eq!([std::mem::offset_of!(ReadyBitmap, words), size_of::<ReadyBitmap>()], [8, 8200]);
    }
}

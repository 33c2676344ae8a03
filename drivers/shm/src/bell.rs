//! The lanes of a rail that have news, as its peers mark them.
//!
//! Any peer can write any bit, so a bit is only a hint to look at a lane, and the rail's patrol
//! finds the news of a lane whose bit was wiped.

use crate::mapping::{Grant, Layout};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use tidewire_core::collections::ones;
use tidewire_core::driver::LaneId;

const BITS: usize = u64::BITS as usize;

/// The summary shares a cache line with the first 448 lanes.
#[repr(C)]
pub(crate) struct Bell {
    /// Bit `n` stands for the words whose number is `n` modulo 64.
    summary: AtomicU64,
    words: [AtomicU64; (1 << u16::BITS) / BITS],
}

// SAFETY: it consists of atomics.
unsafe impl Layout for Bell {
    const NAME: &str = "tidewire-bell";
    const GRANT: Grant = Grant::Write;
}

impl Bell {
    pub fn ring(&self, lane: LaneId) {
        let word = lane.index() / BITS;
        self.words[word].fetch_or(1 << (lane.index() % BITS), Release);
        self.summary.fetch_or(1 << (word % BITS), Release);
    }

    #[inline(always)]
    pub fn is_silent(&self) -> bool {
        self.summary.load(Relaxed) == 0
    }

    /// Clears the marks of a rail with `lanes` lanes, and visits each. Some may be beyond those.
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
    use crate::mapping::Mapped;

    #[test]
    fn each_lane_that_was_marked_is_visited_once() {
        let ((bell, _), mut visited) = (Mapped::<Bell>::create().unwrap(), Vec::new());
        let lanes = [0, 63, 64, 4095, 4096, u16::MAX];
        lanes.repeat(2).into_iter().for_each(|lane| bell.ring(LaneId(lane)));
        bell.take(1 << 16, |lane| visited.push(lane.0));
        visited.sort_unstable();
        assert_eq!(visited, lanes);
        assert!(bell.is_silent());
    }

    #[test]
    fn a_bell_keeps_its_layout() {
        let (bell, _) = Mapped::<Bell>::create().unwrap();
        bell.ring(LaneId(65 * 64 + 3));
        assert_eq!([&bell.summary, &bell.words[65]].map(|word| word.load(Relaxed)), [2, 8]);
        assert_eq!([std::mem::offset_of!(Bell, words), size_of::<Bell>()], [8, 8200]);
    }
}

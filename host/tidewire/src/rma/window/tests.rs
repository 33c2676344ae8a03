//! The lock, in seeded interleavings.

use super::Words;
use super::lock::{Lock, LockMode, LockWords};
use super::model::{Rank, interleave};
use crate::Atomic;
use crate::rma::group::{AfterPause, GroupError, Result};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// They span three words.
const RANKS: [usize; 4] = [0, 20, 21, 44];
const SIZE: usize = 45;
const WORDS: usize = Lock::words(SIZE);
const MODES: [LockMode; 2] = [LockMode::Shared, LockMode::Exclusive];

struct Contender<'a, 'b> {
    rank: &'a mut Rank<'b>,
    pauses_left: u32,
    pause_steps: u32,
    /// The rank dies in place of this atomic.
    atomics_left: u32,
}

impl<'a, 'b> Contender<'a, 'b> {
    fn new(rank: &'a mut Rank<'b>) -> (Lock, Self) {
        let lock = Lock::new(rank.number, SIZE);
        (lock, Self { rank, pauses_left: u32::MAX, pause_steps: 0, atomics_left: u32::MAX })
    }

    /// Stays for a few steps, and checks that nobody is there who must not be.
    fn visit(&mut self, mode: LockMode, inside: &AtomicUsize) {
        let weight = if mode == LockMode::Exclusive { SIZE } else { 1 };
        let before = inside.fetch_add(weight, Relaxed);
        assert!(before + weight <= SIZE, "{mode:?} beside {before}");
        (0..3).for_each(|_| drop(self.rank.step()));
        inside.fetch_sub(weight, Relaxed);
    }

    fn any_mode(&mut self) -> LockMode {
        MODES[self.rank.world().random.usize(..2)]
    }
}

impl Words for Contender<'_, '_> {
    fn apply(&mut self, word: usize, atomic: Atomic) -> Result<u64> {
        self.atomics_left = self.atomics_left.checked_sub(1).ok_or(GroupError::lost(0))?;
        self.rank.apply(word, atomic)
    }
}

impl LockWords for Contender<'_, '_> {
    fn pause(&mut self) -> Result<AfterPause> {
        (0..self.pause_steps).for_each(|_| drop(self.rank.step()));
        self.pauses_left = self.pauses_left.saturating_sub(1);
        Ok(match self.pauses_left {
            0 => AfterPause::GiveUp,
            left if left % 8 == 0 => AfterPause::Inquire,
            _ => AfterPause::Retry,
        })
    }

    fn is_lost(&self, rank: usize) -> bool {
        !self.rank.step().is_running[rank]
    }

    fn timed_out(&self, ranks: Vec<usize>) -> GroupError {
        GroupError::LockTimedOut { target: 0, ranks, timeout: Duration::ZERO }
    }

    fn dead_holder(&self, holder: usize) -> GroupError {
        GroupError::DeadHolder { target: 0, holder }
    }
}

fn is_free(words: &[u64]) -> bool {
    words[0] & 1 == 0 && words[1..].iter().all(|&word| word == 0)
}

#[test]
fn a_shared_lock_and_its_unlock_are_one_atomic_each() {
    interleave(0, WORDS, &[44], |rank| {
        let (mut lock, mut it) = Contender::new(rank);
        it.atomics_left = 2;
        lock.acquire(&mut it, LockMode::Shared).and_then(|()| lock.release(&mut it)).unwrap();
        assert_eq!(it.atomics_left, 0);
    });
}

#[test]
fn holders_exclude_each_other_and_timeouts_and_failed_lanes_leave_nothing() {
    let (held, refused) = (AtomicUsize::new(0), AtomicUsize::new(0));
    for seed in 0..40 {
        let inside = AtomicUsize::new(0);
        let words = interleave(seed, WORDS, &RANKS, |rank| {
            rank.world().fault_odds = (seed % 2 == 0).then_some(30);
            let (mut lock, mut it) = Contender::new(rank);
            for _ in 0..6 {
                let (mode, pauses) = (it.any_mode(), it.rank.world().random.u32(..20));
                it.pauses_left = pauses;
                if lock.acquire(&mut it, mode).is_ok() {
                    held.fetch_add(1, Relaxed);
                    it.visit(mode, &inside);
                    _ = lock.release(&mut it);
                } else {
                    refused.fetch_add(1, Relaxed);
                }
            }
        });
        assert!(is_free(&words), "seed {seed}: {words:x?}");
    }
    assert!(held.into_inner() > 100 && refused.into_inner() > 100);
}

#[test]
fn a_slow_rank_gets_the_lock_among_ranks_that_never_pause() {
    for seed in 0..12 {
        let (own, others) = (MODES[seed % 2], MODES[seed / 2 % 2]);
        let (inside, passes) = (AtomicUsize::new(0), AtomicUsize::new(0));
        interleave(seed as u64, WORDS, &RANKS, |rank| {
            let (mut lock, mut it) = Contender::new(rank);
            while it.rank.number != 21 && it.rank.step().is_running[21] {
                lock.acquire(&mut it, others).unwrap();
                passes.fetch_add(1, Relaxed);
                it.visit(others, &inside);
                lock.release(&mut it).unwrap();
            }
            it.pause_steps = 100;
            for _ in 0..if it.rank.number == 21 { 3 } else { 0 } {
                it.pause().unwrap();
                let before = passes.load(Relaxed);
                it.pauses_left = 8;
                lock.acquire(&mut it, own).unwrap();
                let passed = passes.load(Relaxed) - before;
                assert!(others == LockMode::Shared || passed < 8, "it was passed {passed} times");
                it.visit(own, &inside);
                lock.release(&mut it).unwrap();
            }
        });
    }
}

#[test]
fn a_rank_that_dies_at_any_step_is_passed_over_or_reported_and_evicted() {
    let evictions = AtomicUsize::new(0);
    for seed in 0..60 {
        let inside = AtomicUsize::new(0);
        interleave(seed, WORDS, &RANKS, |rank| {
            let (mut lock, mut it) = Contender::new(rank);
            it.atomics_left = if it.rank.number == 20 { seed as u32 } else { u32::MAX };
            for _ in 0..4 {
                let mode = it.any_mode();
                while let Err(error) = lock.acquire(&mut it, mode) {
                    match error {
                        GroupError::DeadHolder { holder: 20, .. } => {
                            lock.evict(&mut it, 20).unwrap()
                        }
                        _ => return assert_eq!(it.rank.number, 20, "{error}"),
                    }
                    evictions.fetch_add(1, Relaxed);
                }
                it.visit(mode, &inside);
                _ = lock.release(&mut it);
            }
        });
    }
    assert!(evictions.into_inner() > 5);
}

#[test]
fn the_words_keep_their_layout() {
    let held = |mode| {
        interleave(0, WORDS, &[23], |rank| {
            let (mut lock, mut words) = Contender::new(rank);
            lock.acquire(&mut words, mode).unwrap();
        })
    };
    assert_eq!(held(LockMode::Shared), [0, 0, 4, 0]);
    assert_eq!(held(LockMode::Exclusive), [47, 1 << 63, 1 << 63, 1 << 63]);
}

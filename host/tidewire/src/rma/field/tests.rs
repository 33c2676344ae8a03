//! The slots, in seeded interleavings.

use super::slots::{SLOTS_MAX, Slots, WORDS, pin, slots_for, unpin};
use crate::rma::window::model::{Rank, interleave};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A slot has this many words, which all hold its write id.
const LENGTH: usize = 3;
const ALL_WORDS: usize = WORDS + SLOTS_MAX * LENGTH;

fn publish(rank: &mut Rank, slots: &mut Slots, forgets: bool) {
    let draft = slots.draft(rank, None, || forgets).unwrap();
    for word in 0..LENGTH {
        rank.step().words[WORDS + draft.version.slot() * LENGTH + word] = draft.version.id();
    }
    slots.commit(rank, draft).unwrap();
}

/// Reads slowly, and returns whether the read has counted. If so, it must be whole.
fn read(rank: &mut Rank) -> bool {
    let version = pin(rank).unwrap();
    let copy: [_; LENGTH] = std::array::from_fn(|word| {
        (0..10).for_each(|_| drop(rank.step()));
        rank.step().words[WORDS + version.slot() * LENGTH + word]
    });
    let is_whole = unpin(rank, version).unwrap();
    assert!(!is_whole || copy == [version.id(); LENGTH], "{copy:?} is torn");
    is_whole
}

/// Three readers make five whole reads each beside a writer that never pauses. Returns how many
/// others they have needed.
fn overtaken_reads(slots: usize, forgets: bool) -> usize {
    let overtaken = AtomicUsize::new(0);
    for seed in 0..10 {
        interleave(seed, ALL_WORDS, &[0, 1, 2, 3], |rank| {
            let mut slots = Slots::new(slots);
            while rank.number == 0 && rank.step().is_running[1..].contains(&true) {
                let forgets = forgets && rank.world().random.u8(..8) == 0;
                publish(rank, &mut slots, forgets);
            }
            for _ in 0..if rank.number == 0 { 0 } else { 5 } {
                while !read(rank) {
                    overtaken.fetch_add(1, Relaxed);
                }
            }
        });
    }
    overtaken.into_inner()
}

#[test]
fn with_a_slot_for_each_reader_none_is_overtaken() {
    assert_eq!(overtaken_reads(slots_for(3), false), 0);
}

#[test]
fn with_too_few_slots_readers_find_out_and_still_get_through() {
    assert!(overtaken_reads(3, false) > 0 && overtaken_reads(3, true) > 0);
}

#[test]
fn the_slot_of_a_dead_reader_returns_and_counts_wrap() {
    interleave(0, ALL_WORDS, &[0], |rank| {
        let mut slots = Slots::new(slots_for(1));
        let mut outlasts_the_writer = |rank: &mut Rank, forgets| {
            let version = pin(rank).unwrap();
            (0..3).for_each(|_| publish(rank, &mut slots, forgets));
            unpin(rank, version).unwrap()
        };
        pin(rank).unwrap();
        assert!(outlasts_the_writer(rank, false));
        assert!(!outlasts_the_writer(rank, false));
        assert!(outlasts_the_writer(rank, true));
        assert!((0..5000).all(|_| outlasts_the_writer(rank, false)));
    });
}

#[test]
fn the_words_keep_their_layout() {
    let words = interleave(0, WORDS, &[0], |rank| {
        let mut slots = Slots::new(3);
        let draft = slots.draft(rank, Some(0xabc), || false).unwrap();
        slots.commit(rank, draft).unwrap();
        let [version, _] = [(); 2].map(|()| pin(rank).unwrap());
        assert!((version.id(), version.slot()) == (0xabc, 1) && unpin(rank, version).unwrap());
    });
    assert_eq!(words[..4], [0x0020_0000_0000_abc1, 0, 0x0010_0000_0000_abc1, 0]);
}

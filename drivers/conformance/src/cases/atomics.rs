//! Atomics and their values.

use tidewire_core::driver::{Native, Work};
use tidewire_core::memory::Atomic;

use super::Outcome;
use crate::harness::{Harness, SPARE_LANE};

/// Every byte differs, so that a swap of byte order shows.
const START: u64 = 0x0102_0304_0506_07f8;

/// Applies the atomics one at a time to a word between guard bytes.
fn apply_each(harness: &mut Harness, atomics: &[Atomic]) -> Outcome {
    harness.require(Native::ATOMICS)?;
    let (end, remote) = (harness.connect_pair(0), harness.remote(64));
    let mut word = START;
    remote.set_word(24, word);
    for &atomic in atomics {
        harness.post(end, Work::Atomic { at: remote.at(24), atomic });
        harness.flush(end);
        assert_eq!(harness.log(end).values().last(), Some(&word), "the value of {atomic:?}");
        word = atomic.applied_to(word);
        remote.assert_only(24, &word.to_ne_bytes());
    }
    Ok(())
}

pub fn fetch_add_returns_the_old_value_and_wraps(harness: &mut Harness) -> Outcome {
    apply_each(harness, &[1, 0, 0xff, 1 << 32, u64::MAX, !START, 5].map(Atomic::FetchAdd))
}

pub fn compare_swap_replaces_only_the_expected_value(harness: &mut Harness) -> Outcome {
    let swaps = [(START.swap_bytes(), 1), (START ^ 1 << 63, 2), (START, !START), (!START, 0)];
    apply_each(harness, &swaps.map(|(expected, desired)| Atomic::CompareSwap { expected, desired }))
}

pub fn each_atomic_of_a_chain_reports_its_own_value(harness: &mut Harness) -> Outcome {
    const WORDS: u32 = 300;
    harness.require(Native::ATOMICS)?;
    let (end, remote) = (harness.connect_pair(0), harness.remote(WORDS * 8).filled(1));
    let values: Vec<_> = (0..WORDS).map(|index| remote.word(index * 8)).collect();
    for index in 0..WORDS {
        harness.post(end, remote.add(index * 8, 1));
        if index % 3 == 0 && harness.has(Native::TRANSFERS) {
            harness.post(end, Work::Probe);
        }
    }
    harness.finish(end);
    assert_eq!(harness.log(end).values(), values);
    Ok(())
}

pub fn atomics_from_several_lanes_lose_no_update(harness: &mut Harness) -> Outcome {
    harness.require(Native::ATOMICS)?;
    let remote = harness.remote(8);
    let ends: Vec<_> = (0..SPARE_LANE).map(|number| harness.connect_pair(number)).collect();
    for end in ends.repeat(50) {
        harness.post(end, remote.add(0, 1));
        harness.ring(end);
    }
    let mut values = Vec::new();
    for &end in &ends {
        harness.flush(end);
        values.extend_from_slice(harness.log(end).values());
    }
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(0..ends.len() as u64 * 50));
    assert_eq!(remote.word(0), values.len() as u64);
    Ok(())
}

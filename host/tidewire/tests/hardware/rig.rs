//! Runs a case in many settings, and names all those in which it fails.

use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tidewire_test_support::nic_model::has_nic;
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::Pair;

/// Tasks are cut into slices of this length, so that a short one uses every lane.
const SLICE_BYTES: u32 = 8192;

/// Another test's work on the same NIC would take the freed keys, and push the held writes.
pub fn take_nic() -> MutexGuard<'static, ()> {
    static NIC: Mutex<()> = Mutex::new(());
    assert!(has_nic(), "run this under tests/lib/with-nic-model");
    NIC.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asserts that `holds` is true of each setting, with one lane on each rail and with two.
pub fn assert_for_all<S: Copy + Debug>(settings: &[S], holds: impl Fn(&mut Pair, S) -> bool) {
    let _turn = take_nic();
    let mut failed = Vec::new();
    for lanes in [1, 2] {
        let near = builder().lanes_per_rail(lanes).slice_bytes_max(SLICE_BYTES);
        let mut pair = Pair::of(near, builder());
        let wrong = settings.iter().filter(|&&setting| !holds(&mut pair, setting));
        failed.extend(wrong.map(|setting| format!("lanes_per_rail({lanes}), {setting:?}")));
    }
    let count = 2 * settings.len();
    assert!(failed.is_empty(), "wrong in {} of {count}:\n{}", failed.len(), failed.join("\n"));
}

/// Every pair of a value from `first` and one from `second`.
pub fn product<A: Copy, B: Copy>(first: &[A], second: &[B]) -> Vec<(A, B)> {
    first.iter().flat_map(|&left| second.iter().map(move |&right| (left, right))).collect()
}

pub fn await_notification(pair: &mut Pair) {
    pair.until(|_, far| far.notification().map(drop));
}

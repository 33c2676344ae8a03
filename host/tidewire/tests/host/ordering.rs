//! Fences, as the CPU of a peer in another thread or on another machine sees them.

use crate::origin::{DATA_BYTES, Origin, ROUNDS};
use crate::watcher::{LATE_WORDS, with_watcher, word};
use tidewire::{Address, Builder, Driver, Operation, Pinning};
use tidewire_test_support::settings::{builder, driver, is_skipped_on};

/// Runs the rounds undisturbed, and returns the origin for a look at how it did them.
fn assert_order(builder: Builder, watcher: Address, near: Pinning, far: Pinning) -> Origin {
    let mut origin = Origin::new(builder, watcher, near, far);
    assert_eq!(origin.flag_rounds(Origin::add_flag, |_, _| ()), 0, "{near:?} to {far:?}");
    origin
}

#[test]
fn the_watcher_notices_a_flag_that_has_no_data() {
    with_watcher(2, |watcher| {
        let mut origin = Origin::new(builder(), watcher, Pinning::Always, Pinning::Always);
        origin.worker.submit_silent(origin.add_flag()).unwrap();
        origin.await_check(1);
        assert_eq!(word(&origin.scratch, LATE_WORDS), DATA_BYTES / 8);
    });
}

#[test]
fn a_flag_follows_its_data_on_one_lane_and_across_several() {
    with_watcher(2, |watcher| {
        for lanes in [1, 3] {
            let mut origin = Origin::new(
                builder().lanes_per_rail(lanes),
                watcher,
                Pinning::Always,
                Pinning::Always,
            );
            assert_eq!(origin.lanes(), lanes * origin.worker.rails().len() as u16);
            assert_eq!(origin.flag_rounds(Origin::put_flag, |_, _| ()), 0);
            // Only native work rides behind a fence, and verbs keep writes in order only on Soft-RoCE.
            let device = origin.worker.rails()[0].device.as_deref().unwrap_or_default();
            let keeps_order = match driver() {
                Some(Driver::Verbs) => device.starts_with("rxe"),
                driver => driver != Some(Driver::Tcp),
            };
            let rides = origin.lanes() == 1 && keeps_order;
            assert_eq!(origin.worker.counters().parked, if rides { 0 } else { ROUNDS });
            assert_order(
                builder().lanes_per_rail(lanes),
                watcher,
                Pinning::Always,
                Pinning::Always,
            );
        }
    });
}

#[test]
fn a_flag_follows_staged_data_and_rendezvous() {
    if is_skipped_on(&[Driver::Shm, Driver::Tcp], "it neither stages nor has a rendezvous") {
        return;
    }
    with_watcher(2, |watcher| {
        assert!(
            assert_order(builder(), watcher, Pinning::Never, Pinning::Always)
                .worker
                .counters()
                .staged_pieces
                > 0
        );
        for near in [Pinning::Always, Pinning::Never] {
            assert!(
                assert_order(builder(), watcher, near, Pinning::Never)
                    .worker
                    .counters()
                    .rendezvous_pieces
                    > 0
            );
        }
    });
}

#[test]
fn a_flag_follows_software_puts_to_a_version_1_peer() {
    with_watcher(1, |watcher| {
        let Origin { worker, endpoint, .. } =
            assert_order(builder(), watcher, Pinning::Always, Pinning::Never);
        assert_eq!(
            (worker.endpoint_info(endpoint).unwrap().version, worker.counters().rendezvous_pieces),
            (1, 0)
        );
    });
}

#[test]
fn parked_work_survives_the_replacement_of_a_lane() {
    with_watcher(2, |watcher| {
        for far in [Pinning::Always, Pinning::Never] {
            let mut origin =
                Origin::new(builder().lanes_per_rail(2), watcher, Pinning::Always, far);
            let late_words = origin.flag_rounds(Origin::put_flag, |origin, round| {
                let lane = round as u16 % origin.lanes();
                origin.worker.replace_lane(origin.endpoint, lane).unwrap();
            });
            assert_eq!(late_words, 0);
            assert_eq!(origin.worker.counters().parked, ROUNDS, "each flag was parked");
            assert!(origin.worker.counters().lanes_retired > 0);
        }
    });
}

#[test]
fn a_put_behind_a_fence_neither_overtakes_a_get_nor_sends_stale_bytes() {
    with_watcher(2, |watcher| {
        for lanes in [1, 2] {
            let mut origin = Origin::new(
                builder().lanes_per_rail(lanes),
                watcher,
                Pinning::Always,
                Pinning::Always,
            );
            let (endpoint, data) = (origin.endpoint, origin.data);
            let [x, y, z] =
                [0, 8, 16].map(|offset| (origin.source.slice(offset, 8), data.at(offset)));
            for round in 1..=ROUNDS {
                origin.fill(round);
                // X has the last round's number. Fetch it, overwrite it, and copy what came to Y.
                let script = [
                    Operation::Get(x.0, x.1),
                    Operation::Get(z.0, z.1),
                    Operation::Put(y.0, x.1),
                    Operation::Put(x.0, y.1),
                ];
                for (step, operation) in script.into_iter().enumerate() {
                    if step <= 1 {
                        origin.worker.fence(endpoint).unwrap();
                    }
                    origin.worker.submit_silent(operation).unwrap();
                }
                origin.worker.fence(endpoint).unwrap();
                let fetch = origin.worker.get(origin.scratch.slice(0, 16), data.at(0));
                origin.wait(fetch);
                let seen =
                    [word(&origin.source, 0), word(&origin.scratch, 0), word(&origin.scratch, 8)];
                assert_eq!(seen, [round - 1, round, round - 1]);
            }
        }
    });
}

#[test]
fn a_flag_follows_a_batch_however_its_bytes_travel() {
    with_watcher(2, |watcher| {
        use Pinning::{Always, Never};
        for (lanes, near, far) in
            [(1, Always, Always), (2, Always, Always), (2, Never, Always), (2, Always, Never)]
        {
            let mut origin = Origin::new(builder().lanes_per_rail(lanes), watcher, near, far);
            (1..=4).for_each(|round| origin.batch_round(round, || ()));
        }
    });
}

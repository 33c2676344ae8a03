//! The memory that a worker with many peers locks.

use crate::proof::{each_driver, prove};
use tidewire_test_support::nic_model::{self, on_model};
use tidewire_test_support::workers::Pair;

const EIGHT: &str = "NIC_MODEL_DEVICES=8";
const KIB: u64 = 1 << 10;

/// Holds a worker to a line that ends at 200 MiB for 1,000 peers.
fn assert_within_budget(peers: u64) {
    let mut files = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls only write and read `files`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut files);
        files.rlim_cur = files.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &files);
    }
    for builder in each_driver() {
        let mut pair = Pair::of(builder.clone(), builder);
        pair.await_lanes(8);
        for _ in 1..peers {
            pair.endpoint = pair.near.connect(pair.far.address()).unwrap();
            pair.await_lanes(8);
        }
        // The two workers are alike, and each has an end of every lane.
        let locked = nic_model::locked_bytes() / 2;
        println!("{}: {} KiB for {peers} peers", pair.near.rails()[0].driver, locked / KIB);
        assert!(locked <= 200 * KIB * KIB - (1000 - peers) * 8 * 22 * KIB, "{} KiB", locked / KIB);
        prove(&mut pair);
    }
    assert_eq!(nic_model::locked_bytes(), 0);
}

#[test]
#[ignore = "needs the NIC model"]
fn forty_peers_on_eight_rails_lock_their_share_of_200_mebibytes() {
    on_model(EIGHT, || assert_within_budget(40));
}

#[test]
#[ignore = "needs the NIC model, and is slow"]
fn a_thousand_peers_on_eight_rails_lock_at_most_200_mebibytes() {
    on_model(EIGHT, || assert_within_budget(1000));
}

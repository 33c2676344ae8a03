//! Long work is cut up, so that other work has its turns.

use tidewire::{
    BatchOptions, Driver, Operation, Pinning, Priority, Region, RegionOptions, RemoteId, Rights,
    Task,
};
use tidewire_test_support::pattern;
use tidewire_test_support::settings::{builder, is_skipped_on};
use tidewire_test_support::workers::Pair;

const MIB: u64 = 1 << 20;
const LONG: u64 = 24 * MIB;

/// Calls `check` with a put and a get of a long region, mapped or pinned, and not.
fn for_each_long_transfer(check: impl Fn(&mut Pair, Operation, (&Region, RemoteId))) {
    let mut pair = Pair::of(builder().rail_bytes_max(2 * MIB), builder());
    let local = pair.local(&pattern(1, LONG as usize));
    for pinning in [Pinning::Auto, Pinning::Never] {
        let (_target, remote) =
            pair.expose(LONG as usize, RegionOptions::new(Rights::all()).pinning(pinning));
        pair.run(|near| near.get(local.slice(0, 0), remote.at(0))).unwrap();
        for kind in [Operation::Put, Operation::Get] {
            check(&mut pair, kind(local.slice(8, LONG - 8), remote.at(8)), (&local, remote));
        }
    }
}

fn posted_bytes(pair: &Pair) -> u64 {
    pair.near.endpoint_counters(pair.endpoint).unwrap().traffic.bytes
}

#[test]
fn an_urgent_batch_and_a_short_put_pass_a_long_transfer_unless_a_fence_is_between() {
    for_each_long_transfer(|pair, long, (local, remote)| {
        for is_fenced in [false, true] {
            let (before, long) = (posted_bytes(pair), pair.near.submit(long).unwrap());
            // It gets as far ahead as it may.
            (0..100).for_each(|_| {
                _ = (posted_bytes(pair) - before < 2 * MIB).then(|| pair.near.progress())
            });
            is_fenced.then(|| pair.near.fence(pair.endpoint).unwrap());
            let (from, to) = (local.slice(0, 8), remote.at(0));
            let batch =
                pair.submit(&[Task::Put(from, to)], BatchOptions::new().priority(Priority::High));
            pair.run(|near| near.put(from, to)).unwrap();
            assert_eq!(pair.finish(batch), (Ok(()), 8));
            assert_eq!(posted_bytes(pair) - before >= LONG, is_fenced);
            pair.wait(long).unwrap();
        }
    });
}

#[test]
fn a_long_transfer_has_no_more_than_its_quota_under_way() {
    let mut pair = Pair::of(builder().rail_bytes_max(2 * MIB), builder());
    let local = pair.local(&pattern(1, LONG as usize));
    let (_target, remote) =
        pair.expose(LONG as usize, RegionOptions::new(Rights::READ).pinning(Pinning::Never));
    let get = pair.near.get(local.all(), remote.at(0)).unwrap();
    (0..1000).for_each(|_| _ = pair.near.progress());
    let lanes = u64::from(pair.near.endpoint_info(pair.endpoint).unwrap().lanes);
    assert!((1..=lanes * 2 * MIB).contains(&posted_bytes(&pair)), "{}", posted_bytes(&pair));
    pair.wait(get).unwrap();
}

#[test]
fn one_call_copies_little_of_a_long_transfer() {
    if is_skipped_on(&[Driver::Mlx5, Driver::Verbs], "the NIC copies the bytes") {
        return;
    }
    for_each_long_transfer(|pair, long, _| {
        let mut before = posted_bytes(pair);
        let long = pair.near.submit(long).unwrap();
        while pair.near.completion_of(long).unwrap().is_none() {
            let step = posted_bytes(pair) - std::mem::replace(&mut before, posted_bytes(pair));
            assert!(step <= 3 * MIB / 2, "{step}");
            pair.far.progress();
            pair.near.progress();
        }
    });
}

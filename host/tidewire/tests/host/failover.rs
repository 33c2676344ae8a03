//! Lanes, links and peers that are lost in the middle of work.

use crate::origin::Origin;
use crate::watcher::with_watcher;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use tidewire::{BatchOptions, Event, Failure, Pinning, Reason, RegionOptions, Rights, Task};
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::{Pair, drive};
use tidewire_test_support::{PATIENCE, pattern};

#[test]
fn a_batch_is_whole_although_its_lanes_are_replaced_under_it() {
    let mut pair = Pair::of(
        builder().lanes_per_rail(2).slice_bytes_max(4096).rail_bytes_max(1 << 16),
        builder(),
    );
    let sent = pattern(1, 1 << 20);
    let (source, (target, remote)) = (pair.local(&sent), pair.expose(sent.len(), Rights::WRITE));
    let batch = pair.submit(&[Task::Put(source.all(), remote.at(0))], BatchOptions::new());
    for lane in [0, 1] {
        pair.near.replace_lane(pair.endpoint, lane).unwrap();
        pair.until(|near, _| (near.counters().lanes_retired > lane.into()).then_some(()));
    }
    assert_eq!(pair.finish(batch), (Ok(()), 1 << 20));
    assert!(target.to_vec().unwrap() == sent);
    assert_eq!(pair.near.rail_counters(0).unwrap().posted_bytes, 0);
}

#[test]
fn all_work_for_a_peer_that_has_gone_silent_ends() {
    let mut pair = Pair::of(builder().timeout(Duration::from_secs(3)), builder());
    let unpinned = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
    let (local, (_target, remote)) = (pair.local(&[7; 8]), pair.expose(8, unpinned));
    // On tcp it takes both sides to finish setting a lane up.
    pair.run(|near| near.get(local.all(), remote.at(0))).unwrap();
    let tasks = [Task::Put(local.all(), remote.at(0)), Task::Get(local.all(), remote.at(0))];
    let batch = pair.submit(&tasks, BatchOptions::new());

    let event = pair.near.wait_until(PATIENCE, |near| Ok(near.event())).unwrap();
    assert_eq!(event, Event::Disconnected { endpoint: pair.endpoint, reason: Reason::TimedOut });
    let statuses = [0, 1].map(|task| pair.task(batch, task));
    assert_eq!(
        statuses,
        [Failure::Indeterminate, Failure::Disconnected].map(|failure| Some((Err(failure), 0)))
    );
    drive([&mut pair.far], |[far]| {
        far.event().filter(|event| matches!(event, Event::Disconnected { .. }))
    });
}

#[test]
#[ignore = "takes the links eth0 and eth1 of a guest down, and needs TIDEWIRE_TEST_PEER"]
fn every_byte_arrives_in_order_while_each_link_in_turn_goes_down_and_comes_back() {
    assert!(Path::new("/command1").exists(), "this is no guest of tests/lib/guest");
    assert!(std::env::var_os("TIDEWIRE_TEST_PEER").is_some(), "this is for a pair of guests");
    let set = |link, state| {
        assert!(Command::new("ip").args(["link", "set", link, state]).status().unwrap().success())
    };
    with_watcher(2, |watcher| {
        let mut origin = Origin::new(builder(), watcher, Pinning::Always, Pinning::Always);
        let mut rounds = 1..;
        let traffic = |origin: &Origin, rail| origin.worker.rail_counters(rail).unwrap().traffic;
        for (rail, link) in ["eth0", "eth1"].into_iter().enumerate() {
            origin.batch_round(rounds.next().unwrap(), || set(link, "down"));
            while origin.worker.endpoint_info(origin.endpoint).unwrap().lanes_live == 2 {
                origin.batch_round(rounds.next().unwrap(), || ());
            }
            let before = traffic(&origin, rail);
            rounds.by_ref().take(5).for_each(|round| origin.batch_round(round, || ()));
            assert_eq!(traffic(&origin, rail).bytes, before.bytes, "{link} is paused");

            set(link, "up");
            let started = Instant::now();
            while traffic(&origin, rail).bytes < before.bytes + (1 << 20) {
                assert!(started.elapsed() < PATIENCE, "{link} does not return to use");
                origin.batch_round(rounds.next().unwrap(), || ());
            }
            println!("{link} is back by round {}: {:?}", rounds.start, traffic(&origin, rail));
            assert!(traffic(&origin, rail).failovers > 0);
        }
    });
}

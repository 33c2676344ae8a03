//! The core's operations over the driver.

use tidewire_conformance::{CountingAllocator, allocations_during};
use tidewire_core::memory::{Atomic, Memory};
use tidewire_core::{Failure, Operation};

use crate::rails::{MEBIBYTE, Pages, noise, until};
use crate::team::Team;

/// Each side puts its source to the other and gets the other's, `rounds` times over and all at
/// once. Returns how often that allocated.
fn flood(team: &mut Team, is_direct: bool, rounds: usize, meanwhile: fn(&mut Team)) -> u64 {
    const BYTES: usize = 3 * MEBIBYTE + 5;
    let bytes = [0, 1].map(|side| noise(side, BYTES));
    let blank = || [(); 2].map(|()| Pages::blank(BYTES, is_direct));
    let memories = [[0, 1].map(|side| Pages::new(&bytes[side], is_direct)), blank(), blank()];
    let [source, put, got] =
        memories.each_ref().map(|pair| [0, 1].map(|side| team.share(side, &pair[side])));
    let ((), allocations) = allocations_during(|| {
        for (own, other) in (0..2 * rounds).map(|turn| (turn % 2, 1 - turn % 2)) {
            for operation in [
                Operation::Put(source[own].0.slice(0, BYTES as u64), put[other].1.at(0)),
                Operation::Get(got[own].0.slice(0, BYTES as u64), source[other].1.at(0)),
            ] {
                team.workers[own].submit_silent(operation).unwrap();
            }
        }
        meanwhile(team);
        team.flush();
    });
    for [first, second] in &memories[1..] {
        assert!(first.heap.to_vec() == bytes[1] && second.heap.to_vec() == bytes[0]);
    }
    allocations
}

#[test]
fn workers_that_flood_each_other_finish_and_never_allocate() {
    assert!(CountingAllocator::is_installed());
    for (lanes, is_direct, rounds) in [(1, true, 32), (4, true, 32), (1, false, 2)] {
        assert_eq!(flood(&mut Team::new(lanes), is_direct, rounds, |_| {}), 0);
    }
}

#[test]
fn a_lane_that_is_replaced_in_a_flood_loses_nothing() {
    let mut team = Team::new(2);
    flood(&mut team, true, 16, |team| {
        (0..3).for_each(|_| team.turn());
        while !team.workers[0].progress().idle {}
        team.workers[0].replace_lane(team.endpoints[0], 0).unwrap();
    });
    assert!(team.workers[0].counters().replays > 0);
}

#[test]
fn small_operations_and_notifications_keep_their_fences() {
    let mut team = Team::new(2);
    let (source, target) = (Pages::new(&noise(1, 8000), true), Pages::new(&[0; 8008], true));
    let ((local, _), (_, remote)) = (team.share(0, &source), team.share(1, &target));
    let (worker, endpoint) = (&mut team.workers[0], team.endpoints[0]);
    for offset in (0..8000).step_by(8) {
        worker.submit_silent(Operation::Put(local.slice(offset, 8), remote.at(offset))).unwrap();
        worker.submit_silent(Operation::Atomic(remote.at(8000), Atomic::FetchAdd(1))).unwrap();
    }
    worker.fence(endpoint).unwrap();
    worker.notify(endpoint, b"done").unwrap();
    until("the notification", || {
        team.turn();
        team.workers[1].notification().is_some_and(|notification| notification.bytes == b"done")
    });
    assert!(target.heap.to_vec() == [noise(1, 8000), 1000_u64.to_ne_bytes().into()].concat());
}

#[test]
fn a_region_that_goes_while_its_replies_wait_is_read_no_more() {
    const BYTES: usize = 48 * MEBIBYTE;
    let mut team = Team::new(1);
    let [source, copy] = [(); 2].map(|()| Pages::blank(BYTES, true));
    let mark = |value: u8| {
        (4095..BYTES).step_by(4096).for_each(|at| source.write(at as u64, &[value]).unwrap());
    };
    mark(1);
    let ((local, _), (region, remote)) = (team.share(0, &copy), team.share(1, &source));
    team.flush();
    let get = Operation::Get(local.slice(0, BYTES as u64), remote.at(0));
    let get = team.workers[0].submit(get).unwrap();
    while !team.workers[0].progress().idle {}
    until("replies to wait", || {
        team.workers[1].progress();
        source.clones() > 1
    });

    let memory = team.workers[1].deregister(region).unwrap();
    team.workers[1].rails()[0].withdraw(&{ memory });
    assert_eq!(source.clones(), 0);
    mark(2);
    assert_eq!(team.wait(0, get), Err(Failure::WrongKey));
    let marks: Vec<_> = (4095..BYTES as u64).step_by(4096).map(|at| copy.byte(at)).collect();
    assert!(marks.contains(&1) && !marks.contains(&2));
    assert_eq!(team.workers[0].counters().lanes_retired, 0);
}

//! Operations that succeed.

use tidewire::{Driver, NOTIFICATION_BYTES_MAX, Operation, RegionOptions, Rights};
use tidewire_test_support::settings::{builder, driver};
use tidewire_test_support::workers::Pair;
use tidewire_test_support::{PATIENCE, pattern};

/// Puts and gets back `length` bytes at odd offsets, and checks every byte of both regions.
pub fn round_trip(pair: &mut Pair, length: usize, near: RegionOptions, far: RegionOptions) {
    let sent = pattern(length as u64, length);
    let local = pair.near.allocate(2 * length + 4, near).unwrap();
    let (target, remote) = pair.expose(length + 8, far);
    local.write(1, &sent).unwrap();

    pair.run(|near| near.put(local.slice(1, length as u64), remote.at(3))).unwrap();
    pair.flush().unwrap();
    assert!(target.to_vec().unwrap() == [&[0; 3], &sent[..], &[0; 5]].concat(), "put of {length}");

    pair.run(|near| near.get(local.slice(length as u64 + 3, length as u64), remote.at(3))).unwrap();
    assert!(
        local.to_vec().unwrap() == [&[0], &sent[..], &[0; 2], &sent, &[0]].concat(),
        "get of {length}"
    );
}

#[test]
fn every_byte_arrives_and_comes_back_at_any_length() {
    let mut pair = Pair::new();
    for length in [0, 1, 7, 8, 9, 28, 29, 220, 221, 257, 4096, 65_537, 4 << 20] {
        round_trip(&mut pair, length, Rights::empty().into(), Rights::all().into());
    }
}

#[test]
fn a_transfer_above_the_largest_message_is_cut_up() {
    // Soft-RoCE's limit is 8 MiB, and the NIC model's is set lower still.
    round_trip(&mut Pair::new(), (9 << 20) + 1, Rights::empty().into(), Rights::all().into());
}

#[test]
fn a_long_transfer_is_striped_over_64_lanes() {
    let mut pair = Pair::of(builder().lanes_per_rail(64).slice_bytes_max(4096), builder());
    assert_eq!(pair.near.endpoint_info(pair.endpoint).unwrap().lanes_live, 64);
    let (local, (_target, remote)) =
        (pair.local(&pattern(1, 64 * 4096)), pair.expose(64 * 4096, Rights::WRITE));
    let endpoint = pair.endpoint;
    let mut probes_of_a_round = || {
        pair.run(|near| near.flush(endpoint)).unwrap();
        let before = pair.near.counters().fence_probes;
        pair.near.submit_silent(Operation::Put(local.all(), remote.at(0))).unwrap();
        pair.near.fence(pair.endpoint).unwrap();
        pair.run(|near| near.put(local.slice(0, 8), remote.at(0))).unwrap();
        pair.near.counters().fence_probes - before
    };
    // Every lane is dirty, except where an acknowledgement says that the bytes are in memory.
    let dirty_lanes = if driver() == Some(Driver::Tcp) { 0 } else { 64 };
    // On shm a lane takes part once it has been handed the region's file.
    let started = std::time::Instant::now();
    while probes_of_a_round() != dirty_lanes {
        assert!(driver() == Some(Driver::Shm) && started.elapsed() < PATIENCE);
    }
    round_trip(&mut pair, 1 << 20, Rights::empty().into(), Rights::all().into());
}

#[test]
fn empty_regions_take_empty_operations() {
    let mut pair = Pair::new();
    let (local, (_target, remote)) = (pair.local(&[]), pair.expose(0, Rights::all()));
    assert_eq!(pair.run(|near| near.put(local.all(), remote.at(0))), Ok(0));
    assert_eq!(pair.run(|near| near.get(local.all(), remote.at(0))), Ok(0));
}

#[test]
fn atomics_return_the_old_value_in_either_domain() {
    let mut pair = Pair::new();
    for options in [
        RegionOptions::new(Rights::ATOMIC),
        RegionOptions::new(Rights::ATOMIC).atomics(tidewire::Atomics::Cpu),
    ] {
        let (target, remote) = pair.expose(16, options);
        target.write(8, &u64::MAX.to_ne_bytes()).unwrap();
        assert_eq!(pair.run(|near| near.fetch_add(remote.at(8), 0x0102_0304_0506)), Ok(u64::MAX));
        assert_eq!(pair.run(|near| near.compare_swap(remote.at(8), 1, 2)), Ok(0x0102_0304_0505));
        assert_eq!(
            pair.run(|near| near.compare_swap(remote.at(8), 0x0102_0304_0505, 9)),
            Ok(0x0102_0304_0505)
        );
        pair.flush().unwrap();
        assert_eq!(target.to_vec().unwrap(), [0_u64, 9].map(u64::to_ne_bytes).concat());
    }
    let in_software = match driver() {
        Some(Driver::Shm) => 0,
        Some(Driver::Tcp) => 6,
        _ => 3,
    };
    assert_eq!(pair.near.counters().software_pieces, in_software);
}

#[test]
fn silent_operations_give_no_completions_and_a_flush_covers_them() {
    let mut pair = Pair::new();
    let sent = pattern(2, 8000);
    let (local, (target, remote)) = (pair.local(&sent), pair.expose(8000, Rights::WRITE));
    for offset in (0..8000).step_by(8) {
        pair.near.submit_silent(Operation::Put(local.slice(offset, 8), remote.at(offset))).unwrap();
    }
    pair.run(|near| near.flush_all()).unwrap();
    assert!(target.to_vec().unwrap() == sent);
    assert_eq!(pair.near.completion(), None);
}

#[test]
fn notifications_arrive_once_and_in_order_with_their_sender() {
    let mut pair = Pair::new();
    let (endpoint, sender) = (pair.endpoint, pair.far_endpoint);
    let text = |number: usize| pattern(number as u64, number * 41 % (NOTIFICATION_BYTES_MAX + 1));
    let (mut sent, mut received) = (0, 0);
    pair.until(|near, far| {
        while sent < 100 && near.notify(endpoint, &text(sent)).is_ok() {
            sent += 1;
        }
        if let Some(note) = far.notification() {
            assert_eq!((note.endpoint, note.bytes), (sender, &text(received)[..]));
            received += 1;
        }
        (received == 100).then_some(())
    });
    let longest = pattern(3, NOTIFICATION_BYTES_MAX);
    pair.until(|near, _| near.notify(endpoint, &longest).ok());
    assert_eq!(pair.until(|_, far| far.notification().map(|note| note.bytes.to_vec())), longest);
}

#[test]
fn unread_notifications_hold_up_nothing_else() {
    let mut pair = Pair::new();
    let (local, (target, remote)) = (pair.local(b"moves on"), pair.expose(8, Rights::WRITE));
    let accepted = std::iter::from_fn(|| pair.near.notify(pair.endpoint, b"unread").ok()).count();
    assert_eq!(accepted, tidewire::Limits::DEFAULT.notifications);
    pair.near.fence(pair.endpoint).unwrap();
    pair.near.put(local.all(), remote.at(0)).unwrap();
    if driver() == Some(Driver::Tcp) {
        pair.flush().unwrap();
    } else {
        // The far worker is not even called.
        let flush = pair.near.flush(pair.endpoint).unwrap();
        pair.near.wait(flush, tidewire_test_support::PATIENCE).unwrap();
    }
    assert_eq!(target.to_vec().unwrap(), b"moves on");
}

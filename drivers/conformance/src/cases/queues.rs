//! Counting, room and cost.

use tidewire_core::driver::{Native, PAYLOAD_BYTES_MIN, Payload, Refusal, Work};

use super::{Outcome, Skipped};
use crate::harness::Harness;
use crate::traffic::Traffic;
use crate::{CountingAllocator, Side};

/// More than any lane is expected to hold.
const FLOOD_UNITS: u32 = 1 << 17;

/// Posts `units` units, ringing after chains of the given lengths in turn.
fn post_chains(harness: &mut Harness, units: u32, chains: &[u32]) {
    let end = harness.connect_pair(0);
    let mut traffic = Traffic::new(harness, end, units);
    let mut left = units;
    for &chain in chains.iter().cycle() {
        traffic.post(harness, chain.min(left));
        left -= chain.min(left);
        harness.ring(end);
        if left == 0 {
            break;
        }
    }
    harness.finish(end);
    assert_eq!(harness.log(end).finished(), u64::from(units));
    traffic.verify(harness);
    harness.settle();
}

pub fn every_unit_of_a_chain_is_counted_once(harness: &mut Harness) -> Outcome {
    post_chains(harness, 1500, &[1, 1, 2, 3, 15, 16, 17, 63, 64, 65, 1000]);
    Ok(())
}

pub fn counts_stay_right_when_rings_and_counters_wrap(harness: &mut Harness) -> Outcome {
    post_chains(harness, harness.long_run_units(), &[1, 7, 31, 300]);
    Ok(())
}

pub fn a_ring_with_nothing_posted_does_nothing(harness: &mut Harness) -> Outcome {
    let end = harness.connect_pair(0);
    let mut traffic = Traffic::new(harness, end, 1);
    harness.ring(end);
    traffic.post(harness, 1);
    harness.ring(end);
    harness.finish(end);
    harness.ring(end);
    harness.settle();
    assert_eq!(harness.log(end).finished(), 1);
    traffic.verify(harness);
    Ok(())
}

/// Posts without ringing or polling, until the lane has refused many times running.
fn fill(harness: &mut Harness, traffic: &mut Traffic) -> Outcome {
    let mut refusals = 0;
    let full = (0..FLOOD_UNITS).any(|_| {
        let answer = traffic.try_post(harness);
        assert_ne!(answer, Err(Refusal::Fault));
        refusals = if answer.is_ok() { 0 } else { refusals + 1 };
        refusals == 16
    });
    Skipped::unless(full, format_args!("a lane holds more than {FLOOD_UNITS} units"))
}

pub fn a_full_lane_refuses_work_and_loses_none(harness: &mut Harness) -> Outcome {
    let end = harness.connect_pair(0);
    let mut traffic = Traffic::new(harness, end, FLOOD_UNITS + 10);
    fill(harness, &mut traffic)?;
    harness.finish(end);
    traffic.post(harness, 10);
    traffic.verify(harness);
    Ok(())
}

pub fn a_full_lane_leaves_room_on_the_others(harness: &mut Harness) -> Outcome {
    let (full, other) = (harness.connect_pair(0), harness.connect_pair(1));
    let mut traffic = Traffic::new(harness, full, FLOOD_UNITS);
    fill(harness, &mut traffic)?;
    Traffic::prove(harness, other);
    traffic.verify(harness);
    Ok(())
}

pub fn arming_loses_no_event(harness: &mut Harness) -> Outcome {
    let end = harness.connect_pair(0);
    let mut traffic = Traffic::new(harness, end, 20);
    for side in [Side::Near, Side::Far].repeat(10) {
        harness.rail(side).arm();
        traffic.post(harness, 1);
        harness.ring(end);
        harness.rail(side).arm();
        harness.finish(end);
    }
    traffic.verify(harness);
    Ok(())
}

pub fn the_data_path_does_not_allocate(harness: &mut Harness) -> Outcome {
    assert!(CountingAllocator::is_installed(), "make CountingAllocator the #[global_allocator]");
    let (end, local, remote) = (harness.connect_pair(0), harness.local(64), harness.remote(64));
    let inline_bytes = harness.abilities().inline_bytes_max.min(8);
    for _ in 0..200 {
        if harness.has(Native::TRANSFERS) {
            harness.post(end, local.write(0, 8, remote.at(0)));
            harness.post(end, local.write_inline(0, inline_bytes, remote.at(8)));
            harness.post(end, local.read(16, 8, remote.at(16)));
            harness.post(end, Work::Probe);
        }
        if harness.has(Native::ATOMICS) {
            harness.post(end, remote.add(24, 1));
        }
        harness.send(end, b"bytes", Payload::Bytes(&[1; PAYLOAD_BYTES_MIN]));
        harness.send(
            end,
            b"region",
            Payload::Region { memory: &local.memory, offset: 0, length: 8 },
        );
    }
    harness.finish(end);
    harness.deliveries(end, 400);
    assert_eq!(harness.allocations(), 0);
    Ok(())
}

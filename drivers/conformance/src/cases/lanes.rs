//! Opening, connecting and closing.

use tidewire_core::driver::{Destination, LANE_ADDRESS_BYTES_MAX, LaneId, Native, Payload, Work};

use super::Outcome;
use crate::harness::{Harness, LaneEnd, SPARE_LANE};
use crate::region::pattern;
use crate::traffic::Traffic;
use crate::{LANES, Side};

pub fn lanes_carry_work_both_ways_side_by_side(harness: &mut Harness) -> Outcome {
    let links: Vec<_> = (0..SPARE_LANE).map(|number| harness.connect_pair(number)).collect();
    let ends = links.into_iter().flat_map(|end| [end, end.peer()]);
    let mut flows: Vec<_> = ends.map(|end| (end, Traffic::new(harness, end, 200))).collect();
    for _ in 0..20 {
        for (units, (end, traffic)) in (1..).zip(&mut flows) {
            traffic.post(harness, units);
            harness.ring(*end);
        }
    }
    for (_, traffic) in flows {
        traffic.verify(harness);
    }
    Ok(())
}

pub fn closing_a_busy_lane_spares_the_others(harness: &mut Harness) -> Outcome {
    let ends = [harness.connect_pair(0), harness.connect_pair(1)];
    let mut flows = ends.map(|end| Traffic::new(harness, end, 8));
    for _ in 0..8 {
        for (end, traffic) in ends.into_iter().zip(&mut flows) {
            traffic.post(harness, 1);
            harness.ring(end);
        }
    }
    harness.close_pair(ends[0]);
    flows[1].verify(harness);
    Ok(())
}

pub fn a_reopened_lane_raises_no_stale_event(harness: &mut Harness) -> Outcome {
    for round in 0..8 {
        let end = harness.connect_pair(0);
        for end in [end, end.peer()] {
            for _ in 0..3 {
                harness.send(end, b"stale", Payload::Bytes(&[1; 100]));
                harness.ring(end);
            }
            harness.send(end, b"never rung", Payload::Bytes(&[]));
        }
        // Leave events behind at different stages: let the device run, but don't poll.
        for _ in 0..round * 20 {
            harness.pass_time();
        }
        harness.close_pair(end);

        harness.connect_pair(0);
        harness.settle();
        for end in [end, end.peer()] {
            assert!(harness.log(end).deliveries().is_empty(), "a stale message arrived");
        }
        Traffic::prove(harness, end);
        Traffic::prove(harness, end.peer());
        harness.close_pair(end);
    }
    Ok(())
}

pub fn a_closed_lane_touches_no_memory(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let length = harness.abilities().transfer_bytes_max.min(64 << 10);
    let (source, copy) = (harness.local(length).filled(1), harness.local(length));
    let (target, original) = (harness.remote(length), harness.remote(length).filled(2));
    for (closed, watched) in
        [(LaneEnd::near(0), &copy), (LaneEnd::near(0).peer(), &target)].repeat(4)
    {
        let end = harness.connect_pair(0);
        for length in [8, length, 8, length] {
            harness.post(end, source.write(0, length, target.at(0)));
            harness.post(end, copy.read(0, length, original.at(0)));
        }
        harness.ring(end);
        harness.close(closed);
        watched.clear();
        harness.settle();
        watched.assert_untouched();
        harness.close(closed.peer());
    }
    Ok(())
}

pub fn a_garbage_address_does_no_harm(harness: &mut Harness) -> Outcome {
    let end = LaneEnd::near(0);
    let real = harness.open(end.peer());
    harness.close(end.peer());
    // Nothing here reads as another well-formed address, which could be somebody else's host.
    let short = (0..real.len()).flat_map(|length| [vec![0xff; length], pattern(1, length as u32)]);
    let long =
        [0, 1, LANE_ADDRESS_BYTES_MAX].map(|excess| [&real[..], &vec![0xff; excess]].concat());
    for garbage in short.step_by(3).chain(long) {
        harness.open(end);
        // A driver need not notice before the lane is used.
        let _ = harness.rail(Side::Near).connect(end.lane(), &garbage);
        harness.close(end);
    }
    harness.connect_pair(0);
    Traffic::prove(harness, end);
    Ok(())
}

pub fn calls_on_a_lane_that_is_not_open_do_nothing(harness: &mut Harness) -> Outcome {
    let (end, closed) = (harness.connect_pair(0), harness.connect_pair(1));
    harness.close_pair(closed);
    let address = harness.open(closed.peer());
    let rail = harness.rail(Side::Near);
    for lane in [closed.lane(), LaneId(2), LaneId(LANES), LaneId(u16::MAX)] {
        let work = Work::Send { header: b"nowhere", payload: Payload::Bytes(&[]) };
        assert!(rail.post(lane, work, false).is_err(), "{lane:?} took work");
        rail.ring(lane);
        assert!(rail.message(lane).header.is_empty());
        rail.receive(lane, Destination::Discard);
        assert!(rail.connect(lane, &address).is_err(), "{lane:?} was connected");
        rail.close(lane);
    }
    // A driver may or may not have room for this number.
    let _ = rail.open(LaneId(u16::MAX));
    rail.close(LaneId(u16::MAX));
    harness.settle();
    Traffic::prove(harness, end);
    Ok(())
}

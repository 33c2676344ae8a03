//! What a driver states, and what it refuses.

use tidewire_core::driver::{HEADER_BYTES_MAX, Native, PAYLOAD_BYTES_MIN, Payload, Refusal, Work};

use super::Outcome;
use crate::harness::{Harness, LaneEnd};
use crate::region::Unit;
use crate::traffic::Traffic;
use crate::{HeapMemory, Side};

pub fn abilities_meet_the_minimum_and_never_change(harness: &mut Harness) -> Outcome {
    let remote_call =
        |harness: &mut Harness| [Side::Near, Side::Far].map(|side| harness.rail(side).abilities());
    let stated = remote_call(harness);
    assert_eq!(stated[0].fabric, stated[1].fabric, "the rig's rails cannot be paired");
    for abilities in stated {
        assert!(abilities.payload_bytes_max as usize >= PAYLOAD_BYTES_MIN);
        assert!(abilities.receive_depth >= 8);
        assert!(abilities.transfer_bytes_max > 0 || !abilities.native.contains(Native::TRANSFERS));
    }
    let end = harness.connect_pair(0);
    Traffic::prove(harness, end);
    assert_eq!(remote_call(harness), stated);
    Ok(())
}

#[track_caller]
fn assert_refused(harness: &mut Harness, end: LaneEnd, work: Unit<'_>) {
    assert_eq!(harness.offer(end, &work, false), Err(Refusal::Fault), "{work:?}");
}

/// Shows that the refusals so far have left nothing on the lane.
fn assert_unharmed(harness: &mut Harness, end: LaneEnd) {
    harness.ring(end);
    harness.settle();
    assert!(harness.log(end.peer()).deliveries().is_empty(), "a refused message arrived");
    Traffic::prove(harness, end);
}

pub fn work_beyond_the_abilities_is_refused(harness: &mut Harness) -> Outcome {
    let stated = harness.rail(Side::Near).abilities();
    let room = stated.inline_bytes_max.min(1 << 20) + 8;
    let (end, local, remote) =
        (harness.connect_pair(0), harness.local(room).filled(1), harness.remote(room));
    let mut beyond =
        vec![Work::Send { header: &[1; HEADER_BYTES_MAX + 1], payload: Payload::Bytes(&[]) }];
    let payloads = HeapMemory::new(stated.payload_bytes_max.min(1 << 24) as usize + 1);
    beyond.extend(stated.payload_bytes_max.checked_add(1).map(|length| Work::Send {
        header: b"too long",
        payload: Payload::Region { memory: &payloads, offset: 0, length },
    }));
    let (inline, transfer) = if stated.native.contains(Native::TRANSFERS) {
        (stated.inline_bytes_max.checked_add(1), stated.transfer_bytes_max.checked_add(1))
    } else {
        beyond.push(Work::Probe);
        (Some(8), Some(8))
    };
    beyond.extend(inline.map(|length| local.write_inline(0, length, remote.at(0))));
    beyond.extend(transfer.map(|length| local.write(0, length, remote.at(0))));
    beyond.extend(transfer.map(|length| local.read(0, length, remote.at(0))));
    if !stated.native.contains(Native::ATOMICS) {
        beyond.push(remote.add(0, 1));
    }
    for work in beyond {
        assert_refused(harness, end, work);
    }
    assert_unharmed(harness, end);
    remote.assert_untouched();
    Ok(())
}

pub fn work_whose_memory_cannot_be_read_is_refused(harness: &mut Harness) -> Outcome {
    let (end, local, remote) =
        (harness.connect_pair(0), harness.local(64).filled(1), harness.remote(64));
    let payload = Payload::Region { memory: &local.memory, offset: 60, length: 8 };
    assert_refused(harness, end, Work::Send { header: b"unreadable", payload });
    assert_refused(harness, end, local.write_inline(60, 8, remote.at(0)));
    assert_unharmed(harness, end);
    remote.assert_untouched();
    Ok(())
}

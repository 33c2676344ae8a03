//! Work that breaks its lane.
//!
//! On a NIC a remote error breaks the peer's lane too, so each attempt has a new pair of lanes.

use tidewire_core::driver::{Cause, Native, Payload, Span, Target, Work};
use tidewire_core::memory::{Atomic, Rights};

use super::Outcome;
use crate::Side;
use crate::harness::Harness;
use crate::region::Unit;
use crate::traffic::Traffic;

const BYTES: u32 = 256;
/// Changes both the index and the tag of a NIC's key.
const KEY_DAMAGE: u32 = 0x0055_5555;
const ACCESS: &[Cause] = &[Cause::RemoteAccess];
/// Some devices call a forbidden or misaligned atomic an invalid request.
const ACCESS_OR_REQUEST: &[Cause] = &[Cause::RemoteAccess, Cause::RemoteRequest];

/// The longest work that these cases use: too long for a device to carry in its descriptors.
fn length(harness: &mut Harness) -> u32 {
    harness.abilities().transfer_bytes_max.min(BYTES)
}

/// Posts `culprit` amid good work, and checks the cause, the count and the silence that follows.
fn assert_breaks(harness: &mut Harness, culprit: Unit<'_>, causes: &[Cause]) {
    let (local, before, after) = (harness.local(8).filled(1), harness.remote(8), harness.remote(8));
    let (end, transfers) = (harness.connect_pair(0), harness.has(Native::TRANSFERS));
    let earlier = if transfers { 3 } else { 0 };
    for _ in 0..earlier {
        harness.post(end, local.write(0, 8, before.at(0)));
    }
    if causes == [Cause::LocalAccess] {
        // A device that finds a local fault need not wait for earlier acknowledgements.
        harness.finish(end);
    }
    harness.post(end, culprit);
    if transfers {
        harness.post(end, local.write(0, 8, after.at(0)));
    }
    harness.post(end, Work::Send { header: b"later", payload: Payload::Bytes(&[]) });

    let cause = harness.failure(end);
    assert!(causes.contains(&cause), "the cause is {cause:?}, not one of {causes:?}");
    assert_eq!(harness.log(end).finished(), earlier, "the wrong unit is blamed");
    harness.settle();
    if cause == Cause::RemoteAccess {
        after.assert_untouched();
        assert!(harness.log(end.peer()).deliveries().is_empty(), "a later message arrived");
    }
    harness.close_pair(end);
    if transfers {
        assert_eq!(before.word(0), local.word(0), "a finished write was lost");
    }
}

/// Shows that no kind of work reaches the `length` bytes at `target`.
fn assert_unreachable(harness: &mut Harness, target: Target, length: u32) {
    let (source, copy) = (harness.local(BYTES).filled(2), harness.local(BYTES));
    assert_breaks(harness, source.write(0, length, target), ACCESS);
    if length <= harness.abilities().inline_bytes_max {
        assert_breaks(harness, source.write_inline(0, length, target), ACCESS);
    }
    assert_breaks(harness, copy.read(0, length, target), ACCESS);
    copy.assert_untouched();
    if harness.has(Native::ATOMICS) && target.address.is_multiple_of(8) {
        let atomic = Atomic::FetchAdd(1);
        assert_breaks(harness, Work::Atomic { at: target, atomic }, ACCESS);
    }
}

pub fn a_wrong_remote_key_breaks_the_lane(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let remote = harness.remote(BYTES);
    assert_unreachable(harness, Target { key: remote.keys.remote ^ KEY_DAMAGE, ..remote.at(0) }, 8);
    remote.assert_untouched();
    Ok(())
}

pub fn a_deregistered_key_breaks_the_lane(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let remote = harness.remote(BYTES);
    harness.deregister(&remote);
    assert_unreachable(harness, remote.at(0), 8);
    remote.assert_untouched();
    Ok(())
}

pub fn a_range_out_of_bounds_breaks_the_lane(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let remote = harness.remote(BYTES);
    let start = remote.address;
    for address in [start + u64::from(BYTES), start + u64::from(BYTES) - 7, start.wrapping_sub(1)] {
        assert_unreachable(harness, Target { address, ..remote.at(0) }, 8);
    }
    remote.assert_untouched();
    Ok(())
}

pub fn a_write_without_the_right_breaks_the_lane(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let rights = harness.usable_rights() - Rights::WRITE;
    let (local, remote) = (harness.local(8).filled(3), harness.region(Side::Far, 8, rights));
    assert_breaks(harness, local.write(0, 8, remote.at(0)), ACCESS);
    remote.assert_untouched();
    Ok(())
}

pub fn a_read_without_the_right_breaks_the_lane(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let rights = harness.usable_rights() - Rights::READ;
    let (local, remote) = (harness.local(8), harness.region(Side::Far, 8, rights).filled(4));
    assert_breaks(harness, local.read(0, 8, remote.at(0)), ACCESS);
    local.assert_untouched();
    Ok(())
}

pub fn an_atomic_without_the_right_breaks_the_lane(harness: &mut Harness) -> Outcome {
    harness.require(Native::ATOMICS)?;
    let remote = harness.region(Side::Far, 8, Rights::READ | Rights::WRITE);
    assert_breaks(harness, remote.add(0, 1), ACCESS_OR_REQUEST);
    remote.assert_untouched();
    Ok(())
}

pub fn a_misaligned_atomic_breaks_the_lane(harness: &mut Harness) -> Outcome {
    harness.require(Native::ATOMICS)?;
    let remote = harness.remote(BYTES);
    assert_breaks(harness, remote.add(4, 1), ACCESS_OR_REQUEST);
    remote.assert_untouched();
    Ok(())
}

pub fn a_bad_local_key_or_range_breaks_the_lane(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let (source, copy, length) =
        (harness.local(BYTES).filled(5), harness.local(BYTES), length(harness));
    let (target, original) = (harness.remote(BYTES), harness.remote(BYTES).filled(6));
    let spoilers: [fn(Span) -> Span; 2] = [
        |span| Span { key: span.key ^ KEY_DAMAGE, ..span },
        |span| Span { address: span.address + u64::from(BYTES), ..span },
    ];
    for spoil in spoilers {
        let write = Work::Write { from: spoil(source.span(0, length)), to: target.at(0) };
        assert_breaks(harness, write, &[Cause::LocalAccess]);
        let read = Work::Read { from: original.at(0), to: spoil(copy.span(0, length)) };
        assert_breaks(harness, read, &[Cause::LocalAccess]);
    }
    target.assert_untouched();
    copy.assert_untouched();
    Ok(())
}

pub fn an_atomic_before_a_failure_keeps_its_value(harness: &mut Harness) -> Outcome {
    harness.require(Native::ATOMICS)?;
    let (end, remote) = (harness.connect_pair(0), harness.remote(8).filled(7));
    let before = remote.word(0);
    harness.post(end, remote.add(0, 1));
    harness.post(end, remote.add(8, 1));
    assert_eq!(harness.failure(end), Cause::RemoteAccess);
    assert_eq!(harness.log(end).values(), [before]);
    Ok(())
}

pub fn a_closed_peer_breaks_the_lane_which_then_stays_silent(harness: &mut Harness) -> Outcome {
    let (end, other) = (harness.connect_pair(0), harness.connect_pair(1));
    let (local, remote) = (harness.local(8).filled(8), harness.remote(8));
    Traffic::prove(harness, end);
    harness.close(end.peer());
    let work = if harness.has(Native::TRANSFERS) {
        local.write(0, 8, remote.at(0))
    } else {
        Work::Send { header: b"unheard", payload: Payload::Bytes(&[]) }
    };
    // The lane may break before it takes the work, and may take work once it is broken.
    let _ = harness.offer(end, &work, false);
    let cause = harness.failure(end);
    assert!(!cause.blames_work(), "{cause:?} blames work that is sound");
    let _ = harness.offer(end, &work, false);
    harness.ring(end);
    harness.settle();
    remote.assert_untouched();
    Traffic::prove(harness, other);
    Ok(())
}

//! Writes, reads and probes.

use tidewire_core::driver::{Mode, Native, Posted, Work};

use super::{Outcome, Skipped};
use crate::harness::Harness;
use crate::region::{Region, Unit};

/// Lengths around the sizes of words, descriptors, packets and pages.
const LENGTHS: [u32; 22] =
    [1, 2, 3, 7, 8, 9, 12, 13, 31, 32, 33, 63, 64, 65, 255, 256, 257, 1023, 1025, 4096, 4097, 9001];
/// Pairs of source and target offsets, which leave guard bytes before them.
const OFFSETS: [(u32, u32); 4] = [(64, 64), (65, 72), (72, 67), (4093, 4091)];
const REGION_BYTES: u32 = 16 << 10;

/// Moves each length between each pair of offsets, and checks all of the target.
fn sweep<'a>(
    harness: &mut Harness,
    (source, target): (&'a Region, &'a Region),
    lengths: impl Iterator<Item = u32>,
    work: impl Fn(u32, u32, u32) -> Unit<'a>,
) {
    let end = harness.connect_pair(0);
    for length in lengths {
        for (from, to) in OFFSETS {
            harness.post(end, work(from, to, length));
            harness.flush(end);
            target.assert_only(to, &source.bytes(from, length));
            target.clear();
        }
    }
}

fn lengths_up_to(limit: u32) -> impl Iterator<Item = u32> {
    LENGTHS.into_iter().filter(move |&length| length <= limit)
}

pub fn a_write_moves_its_bytes_and_no_others(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let (local, remote) = (harness.local(REGION_BYTES).filled(1), harness.remote(REGION_BYTES));
    let lengths = lengths_up_to(harness.abilities().transfer_bytes_max);
    sweep(harness, (&local, &remote), lengths, |from, to, length| {
        local.write(from, length, remote.at(to))
    });
    Ok(())
}

pub fn an_inline_write_moves_its_bytes_and_no_others(harness: &mut Harness) -> Outcome {
    let limit = inline_limit(harness)?;
    let (local, remote) = (harness.local(REGION_BYTES).filled(2), harness.remote(REGION_BYTES));
    sweep(harness, (&local, &remote), lengths_up_to(limit).chain([limit]), |from, to, length| {
        local.write_inline(from, length, remote.at(to))
    });
    Ok(())
}

pub fn a_read_moves_its_bytes_and_no_others(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let (local, remote) = (harness.local(REGION_BYTES), harness.remote(REGION_BYTES).filled(3));
    let lengths = lengths_up_to(harness.abilities().transfer_bytes_max);
    sweep(harness, (&remote, &local), lengths, |from, to, length| {
        local.read(to, length, remote.at(from))
    });
    Ok(())
}

fn inline_limit(harness: &mut Harness) -> Result<u32, Skipped> {
    harness.require(Native::TRANSFERS)?;
    let limit = harness.abilities().inline_bytes_max.min(REGION_BYTES / 2);
    Skipped::unless(limit > 0, format_args!("the rail has no inline writes"))?;
    Ok(limit)
}

pub fn an_inline_write_is_copied_during_the_call(harness: &mut Harness) -> Outcome {
    let limit = inline_limit(harness)?;
    // Enough writes, of changing lengths, to wrap a ring in the middle of one.
    let lengths: Vec<_> = (0..600).map(|round| 1 + round * 37 % limit.min(512)).collect();
    let (end, local, remote) =
        (harness.connect_pair(0), harness.local(512), harness.remote(lengths.iter().sum()));
    let (mut local, mut expected) = (local, Vec::new());
    for (seed, length) in (0..).zip(lengths) {
        local = local.filled(seed);
        harness.post(end, local.write_inline(0, length, remote.at(expected.len() as u32)));
        expected.extend(local.bytes(0, length));
    }
    local.clear();
    harness.flush(end);
    remote.assert_only(0, &expected);
    Ok(())
}

pub fn four_mebibytes_are_written_and_read_back(harness: &mut Harness) -> Outcome {
    const BYTES: u32 = 4 << 20;
    harness.require(Native::TRANSFERS)?;
    let (source, copy) = (harness.local(BYTES).filled(4), harness.local(BYTES));
    let (end, remote, expected) =
        (harness.connect_pair(0), harness.remote(BYTES), source.memory.to_vec());
    let limit = harness.abilities().transfer_bytes_max;
    let parts = (0..BYTES).step_by(limit as usize).map(|at| (at, limit.min(BYTES - at)));
    for (offset, length) in parts.clone() {
        harness.post(end, source.write(offset, length, remote.at(offset)));
    }
    harness.flush(end);
    remote.assert_only(0, &expected);
    for (offset, length) in parts {
        harness.post(end, copy.read(offset, length, remote.at(offset)));
    }
    harness.finish(end);
    copy.assert_only(0, &expected);
    Ok(())
}

pub fn work_of_zero_length_finishes_and_moves_nothing(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let (end, source, copy) =
        (harness.connect_pair(0), harness.local(64).filled(5), harness.local(64));
    let (target, original) = (harness.remote(64), harness.remote(64).filled(6));
    for offset in [0, 63] {
        harness.post(end, source.write(offset, 0, target.at(offset)));
        harness.post(end, source.write_inline(offset, 0, target.at(offset)));
        harness.post(end, copy.read(offset, 0, original.at(offset)));
    }
    harness.flush(end);
    target.assert_untouched();
    copy.assert_untouched();
    Ok(())
}

pub fn a_finished_write_no_longer_needs_its_source(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let (end, local, remote) = (harness.connect_pair(0), harness.local(8), harness.remote(8));
    for round in 1..50 {
        local.set_word(0, round);
        harness.post(end, local.write(0, 8, remote.at(0)));
        harness.finish(end);
        local.clear();
        harness.flush(end);
        assert_eq!(remote.word(0), round);
    }
    Ok(())
}

pub fn a_probe_makes_earlier_writes_visible(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let end = harness.connect_pair(0);
    // A probe needs no region of the suite's.
    harness.flush(end);
    let (local, remote) = (harness.local(256).filled(7), harness.remote(256));
    for _ in 0..50 {
        for offset in (0..256).step_by(8) {
            harness.post(end, local.write(offset, 8, remote.at(offset)));
        }
        harness.post(end, Work::Probe);
        harness.finish(end);
        remote.assert_only(0, &local.memory.to_vec());
        remote.clear();
    }
    Ok(())
}

pub fn work_that_finishes_at_once_is_done_and_raises_no_event(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS | Native::ATOMICS)?;
    let (end, remote) = (harness.connect_pair(0), harness.remote(64));
    let (source, copy) = (harness.local(24).filled(1), harness.local(24));
    // A driver may have no room until earlier work has made it map the region.
    harness.post(end, remote.add(0, 0));
    harness.finish(end);

    let rail = harness.rail(end.side());
    let mut post = |work| rail.post_as(end.lane(), work, Mode::MAY_FINISH);
    let is_instant = post(source.write(0, 24, remote.at(8))) == Ok(Posted::Finished(0));
    Skipped::unless(is_instant, format_args!("the rail finishes no work at once"))?;
    assert_eq!(post(copy.read(0, 24, remote.at(8))), Ok(Posted::Finished(0)));
    assert_eq!(post(remote.add(8, 0)), Ok(Posted::Finished(source.word(0))));
    assert_eq!(post(Work::Probe), Ok(Posted::Finished(0)));
    remote.assert_only(8, &source.bytes(0, 24));
    copy.assert_only(0, &source.bytes(0, 24));
    harness.settle();
    assert_eq!((harness.log(end).finished(), harness.log(end).failure()), (1, None));
    Ok(())
}

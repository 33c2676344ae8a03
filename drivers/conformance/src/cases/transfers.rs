//! Writes, reads and probes.

use tidewire_core::driver::{Mode, Native, Posted, Work};

use super::{Outcome, Skipped};
use crate::bench::Bench;
use crate::region::{Region, Unit};

/// Lengths around the sizes of words, descriptors, packets and pages.
const LENGTHS: [u32; 22] =
    [1, 2, 3, 7, 8, 9, 12, 13, 31, 32, 33, 63, 64, 65, 255, 256, 257, 1023, 1025, 4096, 4097, 9001];
/// Pairs of source and target offsets, which leave guard bytes before them.
const OFFSETS: [(u32, u32); 4] = [(64, 64), (65, 72), (72, 67), (4093, 4091)];
const REGION_BYTES: u32 = 16 << 10;

/// Moves each length between each pair of offsets, and checks all of the target.
fn sweep<'a>(
    bench: &mut Bench,
    (source, target): (&'a Region, &'a Region),
    lengths: impl Iterator<Item = u32>,
    work: impl Fn(u32, u32, u32) -> Unit<'a>,
) {
    let end = bench.link(0);
    for length in lengths {
        for (from, to) in OFFSETS {
            bench.post(end, work(from, to, length));
            bench.flush(end);
            target.assert_only(to, &source.bytes(from, length));
            target.clear();
        }
    }
}

fn lengths_up_to(limit: u32) -> impl Iterator<Item = u32> {
    LENGTHS.into_iter().filter(move |&length| length <= limit)
}

pub fn a_write_moves_its_bytes_and_no_others(bench: &mut Bench) -> Outcome {
    bench.require(Native::TRANSFERS)?;
    let (local, remote) = (bench.local(REGION_BYTES).filled(1), bench.remote(REGION_BYTES));
    let lengths = lengths_up_to(bench.abilities().transfer_bytes_max);
    sweep(bench, (&local, &remote), lengths, |from, to, length| {
        local.write(from, length, remote.at(to))
    });
    Ok(())
}

pub fn an_inline_write_moves_its_bytes_and_no_others(bench: &mut Bench) -> Outcome {
    let limit = inline_limit(bench)?;
    let (local, remote) = (bench.local(REGION_BYTES).filled(2), bench.remote(REGION_BYTES));
    sweep(bench, (&local, &remote), lengths_up_to(limit).chain([limit]), |from, to, length| {
        local.write_inline(from, length, remote.at(to))
    });
    Ok(())
}

pub fn a_read_moves_its_bytes_and_no_others(bench: &mut Bench) -> Outcome {
    bench.require(Native::TRANSFERS)?;
    let (local, remote) = (bench.local(REGION_BYTES), bench.remote(REGION_BYTES).filled(3));
    let lengths = lengths_up_to(bench.abilities().transfer_bytes_max);
    sweep(bench, (&remote, &local), lengths, |from, to, length| {
        local.read(to, length, remote.at(from))
    });
    Ok(())
}

fn inline_limit(bench: &mut Bench) -> Result<u32, Skipped> {
    bench.require(Native::TRANSFERS)?;
    let limit = bench.abilities().inline_bytes_max.min(REGION_BYTES / 2);
    Skipped::unless(limit > 0, format_args!("the rail has no inline writes"))?;
    Ok(limit)
}

pub fn an_inline_write_is_copied_during_the_call(bench: &mut Bench) -> Outcome {
    let limit = inline_limit(bench)?;
    // Enough writes, of changing lengths, to wrap a ring in the middle of one.
    let lengths: Vec<_> = (0..600).map(|round| 1 + round * 37 % limit.min(512)).collect();
    let (end, local, remote) =
        (bench.link(0), bench.local(512), bench.remote(lengths.iter().sum()));
    let (mut local, mut expected) = (local, Vec::new());
    for (seed, length) in (0..).zip(lengths) {
        local = local.filled(seed);
        bench.post(end, local.write_inline(0, length, remote.at(expected.len() as u32)));
        expected.extend(local.bytes(0, length));
    }
    local.clear();
    bench.flush(end);
    remote.assert_only(0, &expected);
    Ok(())
}

pub fn four_mebibytes_are_written_and_read_back(bench: &mut Bench) -> Outcome {
    const BYTES: u32 = 4 << 20;
    bench.require(Native::TRANSFERS)?;
    let (source, copy) = (bench.local(BYTES).filled(4), bench.local(BYTES));
    let (end, remote, expected) = (bench.link(0), bench.remote(BYTES), source.memory.to_vec());
    let limit = bench.abilities().transfer_bytes_max;
    let parts = (0..BYTES).step_by(limit as usize).map(|at| (at, limit.min(BYTES - at)));
    for (offset, length) in parts.clone() {
        bench.post(end, source.write(offset, length, remote.at(offset)));
    }
    bench.flush(end);
    remote.assert_only(0, &expected);
    for (offset, length) in parts {
        bench.post(end, copy.read(offset, length, remote.at(offset)));
    }
    bench.finish(end);
    copy.assert_only(0, &expected);
    Ok(())
}

pub fn work_of_zero_length_finishes_and_moves_nothing(bench: &mut Bench) -> Outcome {
    bench.require(Native::TRANSFERS)?;
    let (end, source, copy) = (bench.link(0), bench.local(64).filled(5), bench.local(64));
    let (target, original) = (bench.remote(64), bench.remote(64).filled(6));
    for offset in [0, 63] {
        bench.post(end, source.write(offset, 0, target.at(offset)));
        bench.post(end, source.write_inline(offset, 0, target.at(offset)));
        bench.post(end, copy.read(offset, 0, original.at(offset)));
    }
    bench.flush(end);
    target.assert_untouched();
    copy.assert_untouched();
    Ok(())
}

pub fn a_finished_write_no_longer_needs_its_source(bench: &mut Bench) -> Outcome {
    bench.require(Native::TRANSFERS)?;
    let (end, local, remote) = (bench.link(0), bench.local(8), bench.remote(8));
    for round in 1..50 {
        local.set_word(0, round);
        bench.post(end, local.write(0, 8, remote.at(0)));
        bench.finish(end);
        local.clear();
        bench.flush(end);
        assert_eq!(remote.word(0), round);
    }
    Ok(())
}

pub fn a_probe_makes_earlier_writes_visible(bench: &mut Bench) -> Outcome {
    bench.require(Native::TRANSFERS)?;
    let end = bench.link(0);
    // A probe needs no region of the suite's.
    bench.flush(end);
    let (local, remote) = (bench.local(256).filled(7), bench.remote(256));
    for _ in 0..50 {
        for offset in (0..256).step_by(8) {
            bench.post(end, local.write(offset, 8, remote.at(offset)));
        }
        bench.post(end, Work::Probe);
        bench.finish(end);
        remote.assert_only(0, &local.memory.to_vec());
        remote.clear();
    }
    Ok(())
}

pub fn work_that_finishes_at_once_is_done_and_raises_no_event(bench: &mut Bench) -> Outcome {
    bench.require(Native::TRANSFERS | Native::ATOMICS)?;
    let (end, remote) = (bench.link(0), bench.remote(64));
    let (source, copy) = (bench.local(24).filled(1), bench.local(24));
    // A driver may have no room until posted work has shown it the way.
    bench.post(end, remote.add(0, 0));
    bench.finish(end);

    let rail = bench.rail(end.side());
    let mut post = |work| rail.post_as(end.lane(), work, Mode::MAY_FINISH);
    let is_instant = post(source.write(0, 24, remote.at(8))) == Ok(Posted::Finished(0));
    Skipped::unless(is_instant, format_args!("the rail finishes no work at once"))?;
    assert_eq!(post(copy.read(0, 24, remote.at(8))), Ok(Posted::Finished(0)));
    assert_eq!(post(remote.add(8, 0)), Ok(Posted::Finished(source.word(0))));
    assert_eq!(post(Work::Probe), Ok(Posted::Finished(0)));
    remote.assert_only(8, &source.bytes(0, 24));
    copy.assert_only(0, &source.bytes(0, 24));
    bench.settle();
    assert_eq!((bench.ledger(end).finished(), bench.ledger(end).failure()), (1, None));
    Ok(())
}

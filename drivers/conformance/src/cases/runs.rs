//! Runs of writes and reads, for which a driver may have a loop of its own.

use tidewire_core::driver::{Mode, Native, Posted, Run, Target, Transfer};

use super::{Outcome, Skipped};
use crate::HeapMemory;
use crate::harness::Harness;
use crate::region::Region;

/// Each list of lengths is repeated to make a run: alike ones, mixed ones, and some around the longest
/// inline write of most rails.
const LENGTHS: [&[u64]; 5] = [&[8], &[100], &[8, 8, 8, 0, 1, 8, 300], &[28, 29, 64, 65], &[7]];
/// More than most lanes hold.
const UNITS: usize = 1500;
const REGION_BYTES: u32 = 256 << 10;

/// Transfers that lie end to end in both regions, from different offsets.
fn end_to_end(lengths: &[u64], [local, remote]: [u64; 2]) -> Vec<Transfer> {
    let place = |at: &mut u64, &length| {
        let transfer = Transfer { local_offset: local + *at, remote_offset: remote + *at, length };
        *at += length;
        Some(transfer)
    };
    lengths.iter().cycle().take(UNITS).scan(0, place).collect()
}

fn writes<'a>(
    (local, remote): (&'a Region, &Region),
    inline_bytes: Option<u32>,
    transfers: &'a [Transfer],
) -> Run<'a, HeapMemory> {
    Run {
        is_write: true,
        local: Target { address: local.address, key: local.keys.local },
        remote: remote.at(0),
        inline: inline_bytes.map(|bytes| (&local.memory, bytes.saturating_add(1))),
        transfers,
    }
}

fn bytes_of(transfers: &[Transfer]) -> u32 {
    transfers.iter().map(|transfer| transfer.length as u32).sum()
}

pub fn a_run_of_writes_moves_its_bytes_and_no_others(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let (local, remote) = (harness.local(REGION_BYTES).filled(1), harness.remote(REGION_BYTES));
    let (end, inline_bytes) = (harness.connect_pair(0), harness.abilities().inline_bytes_max);
    for transfers in LENGTHS.map(|lengths| end_to_end(lengths, [64, 72])) {
        for inline_bytes in [None, Some(inline_bytes)] {
            for mode in [Mode::empty(), Mode::MAY_FINISH] {
                let run = writes((&local, &remote), inline_bytes, &transfers);
                assert_eq!(harness.post_run(end, &run, mode), UNITS);
                harness.flush(end);
                remote.assert_only(72, &local.bytes(64, bytes_of(&transfers)));
                remote.clear();
            }
        }
    }
    Ok(())
}

pub fn a_run_of_reads_moves_its_bytes_and_no_others(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let (local, remote) = (harness.local(REGION_BYTES), harness.remote(REGION_BYTES).filled(2));
    let end = harness.connect_pair(0);
    for transfers in LENGTHS.map(|lengths| end_to_end(lengths, [65, 128])) {
        for mode in [Mode::empty(), Mode::MAY_FINISH] {
            let run = Run { is_write: false, ..writes((&local, &remote), None, &transfers) };
            assert_eq!(harness.post_run(end, &run, mode), UNITS);
            harness.finish(end);
            local.assert_only(65, &remote.bytes(128, bytes_of(&transfers)));
            local.clear();
        }
    }
    Ok(())
}

pub fn a_run_stops_at_a_unit_that_is_refused(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let inline_bytes = harness.abilities().inline_bytes_max;
    Skipped::unless(inline_bytes >= 8, format_args!("the rail has no inline words"))?;
    let (end, local, remote) =
        (harness.connect_pair(0), harness.local(64).filled(3), harness.remote(64));
    let mut transfers = end_to_end(&[8], [0, 0]);
    transfers.truncate(8);
    // The local memory of this transfer cannot be read.
    transfers[5].local_offset = 60;
    let run = writes((&local, &remote), Some(inline_bytes), &transfers);
    assert_eq!(harness.post_run(end, &run, Mode::empty()), 5);
    harness.flush(end);
    remote.assert_only(0, &local.bytes(0, 40));
    Ok(())
}

pub fn no_work_finishes_at_once_behind_work_that_is_pending(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let (end, local, remote) =
        (harness.connect_pair(0), harness.local(64).filled(4), harness.remote(64));
    let transfers = &end_to_end(&[8], [8, 8])[..6];
    // The first round lets a driver map the region.
    for _ in 0..2 {
        harness.post(end, local.write(0, 8, remote.at(0)));
        harness.post_run(end, &writes((&local, &remote), None, transfers), Mode::MAY_FINISH);
        harness.flush(end);
    }
    harness.post(end, local.write(0, 8, remote.at(0)));
    let last = local.write(56, 8, remote.at(56));
    let posted = harness.rail(end.side()).post_as(end.lane(), last, Mode::MAY_FINISH);
    assert_eq!(posted, Ok(Posted::Pending));
    Ok(())
}

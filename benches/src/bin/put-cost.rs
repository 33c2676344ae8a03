//! Makes 8-byte puts for callgrind to count, and prints how many.
//!
//! `put-cost DRIVER CASE BATCH` posts `BATCH` puts, lets the NIC run, and takes the completions,
//! again and again. Only `measured_rounds` is counted, less the model's step within it.
//! The case `two-lanes` is `fenced` on an endpoint with two lanes.

use std::error::Error;
use tidewire::{RequestId, Transfer, Worker};
use tidewire_benches::Rig;

const PUTS: u64 = 25_600;
const USAGE: &str = "usage: put-cost DRIVER single|fenced|list|silent|two-lanes BATCH";

/// Lets the NIC carry out so many `units`, and takes the completions up to that of `last`.
#[inline(always)]
fn finish(rig: &mut Rig, units: u64, last: RequestId) -> Option<()> {
    assert!(
        rig.run_nic().is_none_or(|done| done == units),
        "each put was posted at once, with no other work"
    );
    loop {
        let has_moved = rig.worker.progress();
        while let Some(done) = rig.worker.completion() {
            done.result.ok()?;
            if done.request == last {
                return Some(());
            }
        }
        has_moved.then_some(())?;
    }
}

/// Each put has its own doorbell, and perhaps a fence before it.
#[inline(never)]
fn measured_rounds<const IS_FENCED: bool>(rig: &mut Rig, batch: u64) -> Option<()> {
    let source = rig.source.slice(0, 8);
    for _ in 0..PUTS / batch {
        let mut last = None;
        for word in 0..batch {
            if IS_FENCED {
                rig.worker.fence(rig.endpoint).ok()?;
            }
            last = Some(rig.worker.put(source, rig.remote.at(8 * word)).ok()?);
        }
        finish(rig, batch, last?)?;
    }
    Some(())
}

/// Each round lists its transfers anew, and hands them over in one call.
#[inline(never)]
fn measured_rounds_of_lists<const IS_SILENT: bool>(rig: &mut Rig, batch: u64) -> Option<()> {
    let flow = rig.worker.put_flow(&rig.source, rig.remote).ok()?;
    let mut transfers = vec![Transfer { length: 8, ..Transfer::default() }; batch as usize];
    let mut requests = vec![RequestId::NONE; batch as usize];
    for _ in 0..PUTS / batch {
        (0..).zip(&mut transfers).for_each(|(word, transfer)| transfer.remote_offset = 8 * word);
        if IS_SILENT {
            rig.worker.burst(&flow).ok()?.submit_all_silent(&transfers).ok()?;
            let flush = rig.worker.flush(rig.endpoint).ok()?;
            finish(rig, batch + 1, flush)?;
        } else {
            rig.worker.burst(&flow).ok()?.submit_all(&transfers, &mut requests).ok()?;
            finish(rig, batch, *requests.last()?)?;
        }
    }
    Some(())
}

/// Each put may wait for the one before, so the NIC runs until all have ended.
#[inline(never)]
fn measured_rounds_on_two_lanes(rig: &mut Rig, batch: u64) -> Option<()> {
    let source = rig.source.slice(0, 8);
    for _ in 0..PUTS / batch {
        for word in 0..batch {
            rig.worker.fence(rig.endpoint).ok()?;
            rig.worker.put(source, rig.remote.at(8 * word)).ok()?;
        }
        let mut pending = batch;
        while pending > 0 {
            let has_run = rig.run_nic() != Some(0);
            (rig.worker.progress() || has_run).then_some(())?;
            while let Some(done) = rig.worker.completion() {
                done.result.ok()?;
                pending -= 1;
            }
        }
    }
    Some(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [driver, case, batch] =
        <[String; 3]>::try_from(std::env::args().skip(1).collect::<Vec<_>>()).or(Err(USAGE))?;
    let lanes = if case == "two-lanes" { 2 } else { 1 };
    let builder = Worker::builder().drivers([driver.parse()?]).lanes_per_rail(lanes);
    let (rig, batch) = (&mut Rig::with(builder, 0)?, batch.parse()?);
    assert_eq!(rig.worker.endpoint_info(rig.endpoint)?.lanes, lanes);
    let succeeded = match case.as_str() {
        "single" => measured_rounds::<false>(rig, batch),
        "fenced" => measured_rounds::<true>(rig, batch),
        "list" => measured_rounds_of_lists::<false>(rig, batch),
        "silent" => measured_rounds_of_lists::<true>(rig, batch),
        "two-lanes" => measured_rounds_on_two_lanes(rig, batch),
        _ => return Err(USAGE.into()),
    };
    succeeded.ok_or("a put was refused, failed, or did not end")?;
    assert!(rig.has_arrived(batch)?);
    println!("{}", PUTS / batch * batch);
    Ok(())
}

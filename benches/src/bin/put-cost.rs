//! Makes 8-byte puts for callgrind to count, and prints how many.
//!
//! `put-cost DRIVER CASE BATCH` posts `BATCH` puts, lets the NIC run, and takes the completions,
//! again and again. Only `measured_rounds` is counted, less the model's step within it.
//! The case `two-lanes` is `fenced` on an endpoint with two lanes.

use std::error::Error;
use tidewire::{Local, Operation, Worker};
use tidewire_benches::Rig;

const PUTS: u64 = 25_600;
const USAGE: &str = "usage: put-cost DRIVER signalled|fenced|silent|two-lanes BATCH";

/// One round. Each signalled put has its own doorbell; silent ones are followed by a flush.
#[inline(always)]
fn round<const IS_SILENT: bool, const IS_FENCED: bool>(
    rig: &mut Rig,
    source: Local,
    batch: u64,
) -> Option<()> {
    let mut last = None;
    for word in 0..batch {
        let put = Operation::Put(source, rig.remote.at(8 * word));
        if IS_FENCED {
            rig.worker.fence(rig.endpoint).ok()?;
        }
        if IS_SILENT {
            rig.worker.submit_silent(put).ok()?;
        } else {
            last = Some(rig.worker.submit(put).ok()?);
        }
    }
    if IS_SILENT {
        last = Some(rig.worker.flush(rig.endpoint).ok()?);
    }
    assert!(
        rig.run_nic().is_none_or(|units| units == batch + u64::from(IS_SILENT)),
        "each put was posted at once, with no other work"
    );

    loop {
        let has_moved = rig.worker.progress();
        while let Some(done) = rig.worker.completion() {
            done.result.ok()?;
            if Some(done.request) == last {
                return Some(());
            }
        }
        has_moved.then_some(())?;
    }
}

#[inline(never)]
fn measured_rounds<const IS_SILENT: bool, const IS_FENCED: bool>(
    rig: &mut Rig,
    batch: u64,
) -> Option<()> {
    let source = rig.source.slice(0, 8);
    (0..PUTS / batch).try_for_each(|_| round::<IS_SILENT, IS_FENCED>(rig, source, batch))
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
        "signalled" => measured_rounds::<false, false>(rig, batch),
        "fenced" => measured_rounds::<false, true>(rig, batch),
        "silent" => measured_rounds::<true, false>(rig, batch),
        "two-lanes" => measured_rounds_on_two_lanes(rig, batch),
        _ => return Err(USAGE.into()),
    };
    succeeded.ok_or("a put was refused, failed, or did not end")?;
    assert!(rig.has_arrived(batch)?);
    println!("{}", PUTS / batch * batch);
    Ok(())
}

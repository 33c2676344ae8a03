//! The trial that a device must pass before its direct path is chosen unasked.

use crate::rail::open_direct;
use crate::{Builder, Error, Limits, Pinning, RegionOptions, Result, Rights, Worker};
use std::time::Duration;
use tidewire_verbs::Options;

const TIMEOUT: Duration = Duration::from_secs(2);
const BYTES: u64 = 4096;

/// Connects a small worker to itself through the device, and checks each kind of work.
pub(super) fn run(options: &Options) -> Result<()> {
    let mut limits = Limits::DEFAULT;
    (
        limits.requests,
        limits.endpoints,
        limits.lanes,
        limits.regions,
        limits.remotes,
        limits.lane_depth,
    ) = (8, 2, 2, 1, 1, 8);
    (limits.batches, limits.tasks, limits.slices) = (0, 0, 0);
    let rail =
        open_direct(&Options { lanes_max: 2, lane_depth: 8, ..options.clone() }, "on trial")?;
    let mut worker = Builder::plain().limits(limits).bounce_buffer_bytes(0).build_on(vec![rail])?;
    match exercise(&mut worker) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Error::Driver("its self-test moved the wrong bytes".into())),
        Err(error) => Err(Error::Driver(format!("its self-test failed: {error}"))),
    }
}

fn exercise(worker: &mut Worker) -> Result<bool> {
    let region = worker
        .allocate(3 * BYTES as usize, RegionOptions::new(Rights::all()).pinning(Pinning::Always))?;
    let endpoint = worker.connect(worker.address())?;
    worker.wait_connected(endpoint, TIMEOUT)?;
    let remote = worker.import(endpoint, region.descriptor())?;

    // Inline in one block, inline in several, and by address.
    for length in [8, 100, BYTES] {
        let sent: Vec<u8> = (0..length).map(|at| (at * 7 + length) as u8).collect();
        region.write(0, &sent)?;
        let put = worker.put(region.slice(0, length), remote.at(BYTES))?;
        worker.fence(endpoint)?;
        let get = worker.get(region.slice(2 * BYTES, length), remote.at(BYTES))?;
        worker.wait(put, TIMEOUT)?;
        worker.wait(get, TIMEOUT)?;
        if !region.to_vec()?[2 * BYTES as usize..].starts_with(&sent) {
            return Ok(false);
        }
    }

    region.write(0, &1_u64.to_ne_bytes())?;
    let add = worker.fetch_add(remote.at(0), 0x100)?;
    worker.fence(endpoint)?;
    let swap = worker.compare_swap(remote.at(0), 0x101, 2)?;
    let found = [worker.wait(add, TIMEOUT)?, worker.wait(swap, TIMEOUT)?];

    worker.notify(endpoint, b"self-test")?;
    let is_intact = worker.wait_until(TIMEOUT, |worker| {
        Ok(worker.notification().map(|note| note.bytes == b"self-test"))
    })?;
    Ok(is_intact && found == [1, 0x101] && region.to_vec()?.starts_with(&2_u64.to_ne_bytes()))
}

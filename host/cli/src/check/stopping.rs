//! The checks that bytes stop arriving. Each returns what it has done.

use super::server::{CheckRequest, FLAG, LENGTH, PASSWORD};
use super::trial::{Trial, require};
use crate::ends::PATIENCE;
use crate::pattern::pattern;
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use tidewire::{BatchOptions, Driver, EndpointId, Event, Failure, RemoteId, Task};
use tracing::subscriber::NoSubscriber;

/// How long puts may go on succeeding once the server has been asked to revoke them.
const REVOKING_MAX: Duration = if cfg!(test) { Duration::from_secs(3) } else { PATIENCE };

pub fn cancellation(trial: &mut Trial) -> Result<String> {
    // There are more tasks than can be posted at once, so some are sure to be dropped.
    const BLOCK: u64 = 256;
    let (sent, endpoint) = (trial.fill_here(1)?, trial.link.endpoint);
    let task =
        |index| Task::Put(trial.local.slice(index * BLOCK, BLOCK), trial.remote.at(index * BLOCK));
    let tasks: Vec<_> = (0..FLAG / BLOCK).map(task).collect();
    let worker = &mut trial.link.worker;
    let batch = worker.submit_batch(endpoint, &tasks, &BatchOptions::new().merging(false))?;
    worker.fence(endpoint)?;
    let flag = worker.put(trial.local.slice(FLAG, 8), trial.remote.at(FLAG))?;
    worker.cancel_batch(batch)?;
    let result = trial.wait_batch(batch)?;

    let worker = &mut trial.link.worker;
    let flag = worker.wait_until(PATIENCE, |worker| worker.completion_of(flag))?.result;
    let statuses: Result<Vec<_>, _> =
        (0..tasks.len()).map(|task| worker.task_status(batch, task)).collect();
    worker.free_batch(batch)?;
    worker.acknowledge(endpoint)?;
    trial.link.flush()?;
    require!(result == Err(Failure::Cancelled), "a cancelled batch ended as {result:?}");
    require!(flag == Err(Failure::FenceBroken), "a put behind it and a fence ended as {flag:?}");

    // The bytes that a task counts need not be a prefix, so they are read back and counted.
    trial.local.write(0, &vec![0; LENGTH as usize])?;
    trial.transfer(Task::Get(trial.local.all(), trial.remote.at(0)), BatchOptions::new())?;
    let (landed, statuses) = (trial.local.to_vec()?, statuses?);
    let counts = statuses.iter().map(|status| status.bytes).chain([0]);
    let blocks = landed.chunks(BLOCK as usize).zip(sent.chunks(BLOCK as usize));
    for (index, ((landed, sent), bytes)) in blocks.zip(counts).enumerate() {
        let changed = landed.iter().filter(|&&byte| byte != 0).count() as u64;
        let right = landed.iter().zip(sent).filter(|(left, right)| left == right).count() as u64;
        require!(
            (changed, right) == (bytes, bytes),
            "block {index} should have {bytes} new bytes, but has {changed}, of which {right} are right"
        );
    }
    let reused = trial.fill_there(2)?;
    trial.expect_to_stay(&reused, "after a cancelled batch had ended")?;
    let dropped = statuses.iter().filter(|status| status.result != Some(Ok(()))).count();
    Ok(format!("{dropped} of {} tasks dropped, the others whole, and no late write", tasks.len()))
}

pub fn revocation(trial: &mut Trial) -> Result<String> {
    const PUTS: usize = 8;
    let (guest, remote) = connect_and_write(trial, 1, "before the revocation")?;
    // The guest's lanes are meant to fail, so warnings of that would mislead.
    let quiet = tracing::subscriber::set_default(NoSubscriber::new());
    trial.link.send(&CheckRequest::Revoke(2))?;
    let (worker, started) = (&mut trial.link.worker, Instant::now());
    let (mut pending, mut is_stopped) = (VecDeque::new(), false);
    loop {
        while !is_stopped && pending.len() < PUTS && started.elapsed() < REVOKING_MAX {
            match worker.put(trial.local.slice(0, LENGTH / 8), remote.at(0)) {
                Ok(put) => pending.push_back(put),
                Err(_) => is_stopped = true,
            }
        }
        let Some(put) = pending.pop_front() else { break };
        is_stopped |=
            worker.wait_until(PATIENCE, |worker| worker.completion_of(put))?.result.is_err();
    }
    trial.link.receive::<()>()?;
    trial.expect_to_stay(&pattern(2, LENGTH), "after the peer had revoked this side")?;
    require!(is_stopped, "puts still succeed after the peer has revoked this side");
    let reason = trial.link.worker.wait_until(PATIENCE, |worker| match worker.event() {
        Some(Event::Disconnected { endpoint, reason }) if endpoint == guest => Ok(Some(reason)),
        _ => Ok(None),
    });
    let reason = reason.context("the revoked endpoint does not end")?;
    drop(quiet);

    let (guest, _) = connect_and_write(trial, 3, "after connecting again")?;
    trial.link.worker.close(guest)?;
    let instead = match trial.link.driver {
        Driver::Shm => "a mapping cannot be taken back: used a revocable region instead; ",
        _ => "",
    };
    Ok(format!(
        "{instead}a stream of puts ended as {reason:?}, none landed later, and a new connection works"
    ))
}

/// Makes a further endpoint, so that the dialogue outlives its revocation, and shows that it works.
fn connect_and_write(trial: &mut Trial, seed: u64, moment: &str) -> Result<(EndpointId, RemoteId)> {
    let (sent, link) = (trial.fill_here(seed)?, &mut *trial.link);
    let guest = link.worker.connect(link.address)?;
    link.worker.wait_connected(guest, PATIENCE)?;
    link.ask::<()>(&CheckRequest::Admit)?;
    let remote = link.worker.import(guest, &trial.descriptor)?;
    let put = link.worker.put(trial.local.all(), remote.at(0))?;
    for request in [put, link.worker.flush(guest)?, link.worker.notify(guest, PASSWORD)?] {
        link.worker.wait(request, PATIENCE)?;
    }
    link.receive::<()>()?;
    trial.expect_there(&sent, moment).map(|()| (guest, remote))
}

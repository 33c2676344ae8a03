//! The checks that bytes arrive, whole and in order. Each returns what it has done.

use super::server::{CheckRequest, FLAG, LENGTH, NOTES};
use super::trial::{Trial, require};
use crate::ends::{Link, PATIENCE};
use crate::pattern::{pattern, shuffled};
use anyhow::Result;
use std::ops::Range;
use tidewire::{BatchOptions, BlockList, Blocks, Operation, Rights, Task};

/// The longest notification that every peer takes, firmware included.
const NOTIFICATION_BYTES_MAX: usize = 1024;
/// Lengths around the limits of inline data, packets, bounce buffers and slices.
const LENGTHS: [u64; 18] =
    [0, 1, 3, 8, 31, 32, 33, 64, 65, 220, 257, 1023, 1025, 4096, 4097, 65_537, 262_144, 600_001];

fn range(offset: u64, length: u64) -> Range<usize> {
    offset as usize..(offset + length) as usize
}

pub fn integrity(trial: &mut Trial) -> Result<String> {
    there_and_back(trial)?;
    Ok(format!(
        "puts and gets of {} lengths, up to {} bytes, at odd offsets",
        LENGTHS.len(),
        LENGTHS[17]
    ))
}

/// Puts each length and then gets it, with gaps between them that must stay as they are.
fn there_and_back(trial: &mut Trial) -> Result<()> {
    let place = |next: &mut u64, length: u64| {
        let here = std::mem::replace(next, *next + length + 13);
        Some((here, LENGTH - here - length, length))
    };
    let places: Vec<_> = LENGTHS.into_iter().scan(1, place).collect();
    let (mut ours, mut theirs) = (trial.fill_here(1)?, trial.fill_there(2)?);
    for &(here, there, length) in &places {
        let put = Operation::Put(trial.local.slice(here, length), trial.remote.at(there));
        trial.link.worker.submit_silent(put)?;
        theirs[range(there, length)].copy_from_slice(&ours[range(here, length)]);
    }
    trial.link.flush()?;
    trial.expect_there(&theirs, "after puts")?;

    let theirs = trial.fill_there(3)?;
    for &(here, there, length) in &places {
        let get = trial.link.worker.get(trial.local.slice(here, length), trial.remote.at(there))?;
        trial.link.worker.wait(get, PATIENCE)?;
        ours[range(here, length)].copy_from_slice(&theirs[range(there, length)]);
    }
    trial.expect_here(&ours, "after gets")
}

pub fn atomics(trial: &mut Trial) -> Result<String> {
    const ADDS: u64 = 200;
    // No two of its bytes are alike, so that a NIC that swaps them is found out.
    const STEP: u64 = 0x0001_0203_0405_0607;
    let (worker, word) = (&mut trial.link.worker, trial.remote.at(64));
    let adds: Result<Vec<_>, _> = (0..ADDS).map(|_| worker.fetch_add(word, STEP)).collect();
    let olds: Result<Vec<_>, _> = adds?.into_iter().map(|add| worker.wait(add, PATIENCE)).collect();
    let mut olds = olds?;
    olds.sort_unstable();
    let is_exact = olds.into_iter().eq((0..ADDS).map(|number| number * STEP));
    require!(is_exact, "a fetch-add was lost, was repeated or returned a wrong value");

    let sum = ADDS * STEP;
    for (expected, desired, held) in [(0, 1, sum), (sum, !sum, sum), (sum, 2, !sum)] {
        let swap = worker.compare_swap(word, expected, desired)?;
        let old = worker.wait(swap, PATIENCE)?;
        require!(old == held, "a compare-swap found {old:#x} in a word that held {held:#x}");
    }
    trial.link.flush()?;
    let mut theirs = vec![0; LENGTH as usize];
    theirs[range(word.offset, 8)].copy_from_slice(&(!sum).to_ne_bytes());
    trial.expect_there(&theirs, "after atomics")?;
    let doer =
        if trial.link.driver.is_rdma() && trial.local.is_pinned() { "device" } else { "CPU" };
    Ok(format!("{ADDS} fetch-adds at once and 3 compare-swaps, done by the {doer}"))
}

pub fn fence_order(trial: &mut Trial) -> Result<String> {
    const ROUNDS: u64 = 8;
    let (endpoint, remote, half) = (trial.link.endpoint, trial.remote, LENGTH / 2);
    for round in 1..=ROUNDS {
        let mut sent = trial.fill_here(round)?;
        sent[range(FLAG, 8)].copy_from_slice(&round.to_le_bytes());
        trial.local.write(FLAG, &round.to_le_bytes())?;
        trial.link.send(&CheckRequest::Watch(round))?;
        let worker = &mut trial.link.worker;
        worker.submit_silent(Operation::Put(trial.local.slice(0, FLAG), remote.at(0)))?;
        worker.fence(endpoint)?;
        worker.submit_silent(Operation::Put(trial.local.slice(FLAG, 8), remote.at(FLAG)))?;
        trial.link.flush()?;
        trial.expect_digest(&sent, "when the flag behind a fence arrived")?;
    }

    let mut theirs = trial.fill_there(0)?;
    let (worker, relay) = (&mut trial.link.worker, trial.local.slice(0, half));
    worker.submit_silent(Operation::Get(relay, remote.at(0)))?;
    worker.fence(endpoint)?;
    worker.submit_silent(Operation::Put(relay, remote.at(half)))?;
    worker.fence(endpoint)?;
    theirs.copy_within(range(0, half), half as usize);
    trial.expect_there(&theirs, "after a get, a put and a notification with fences between")?;
    trial.link.flush()?;
    Ok(format!("{ROUNDS} flags behind 1 MiB each, a put behind a get, a notification behind a put"))
}

pub fn rendezvous(trial: &mut Trial) -> Result<String> {
    let before = trial.link.worker.counters().rendezvous_pieces;
    there_and_back(trial)?;
    let (pieces, driver) =
        (trial.link.worker.counters().rendezvous_pieces - before, trial.link.driver);
    Ok(match pieces {
        1.. => {
            format!("puts and gets between unpinned regions, with {pieces} pieces by rendezvous")
        }
        0 if driver.is_rdma() => {
            "one side has no bounce buffers: used unpinned regions in messages instead".into()
        }
        0 => format!(
            "{driver} has no rendezvous: used unpinned regions on the software path instead"
        ),
    })
}

pub fn notifications(trial: &mut Trial) -> Result<String> {
    let note = |number| pattern(number, number * NOTIFICATION_BYTES_MAX as u64 / (NOTES - 1));
    let (sent, link) = (Vec::from_iter((0..NOTES).map(note)), &mut *trial.link);
    link.send(&CheckRequest::Echo)?;
    let requests: Result<Vec<_>, _> = sent.iter().map(|note| link.post(note, PATIENCE)).collect();
    requests?.into_iter().try_for_each(|request| link.worker.wait(request, PATIENCE).map(drop))?;
    let echoed: Result<Vec<_>> = sent.iter().map(|_| link.receive_bytes()).collect();
    let right = echoed?.iter().zip(&sent).take_while(|(back, out)| back == out).count();
    link.receive::<()>()?;
    require!(right == sent.len(), "notification {right} came back changed or out of order");

    let (bytes, ask) = (trial.fill_here(1)?, Link::encode(&CheckRequest::Digest)?);
    let put = Task::Put(trial.local.all(), trial.remote.at(0));
    trial.transfer(put, BatchOptions::new().notification(&ask))?;
    trial.expect_digest(&bytes, "when a batch's notification arrived")?;
    Ok(format!(
        "{NOTES} each way, of 0 to {NOTIFICATION_BYTES_MAX} bytes, and one that ends a batch"
    ))
}

pub fn block_list(trial: &mut Trial) -> Result<String> {
    const LAYERS: u64 = 4;
    const LAYER: u64 = LENGTH / LAYERS;
    const STRIDE: u64 = 1024;
    const BLOCK: u64 = 1000;
    const COUNT: u32 = 150;
    let [own_ids, their_ids] =
        [1, 2].map(|seed| shuffled(seed, (LAYER / STRIDE) as u32)[..COUNT as usize].to_vec());
    let id_bytes: Vec<_> =
        own_ids.iter().chain(&their_ids).flat_map(|id| id.to_ne_bytes()).collect();
    let ids = trial.link.worker.allocate(id_bytes.len(), Rights::empty())?;
    ids.write(0, &id_bytes)?;
    let starts = || (0..LAYERS).map(|layer| layer * LAYER);
    let regions: Vec<_> =
        starts().map(|at| (trial.local.slice(at, LAYER), trial.remote.at(at))).collect();
    let half = ids.length() / 2;
    let [local, remote] =
        [0, half].map(|at| Blocks { stride_bytes: STRIDE, ids: Some(ids.slice(at, half)) });
    let list = BlockList { regions: &regions, block_bytes: BLOCK, count: COUNT, local, remote };
    let blocks = |ids: &[u32]| -> Vec<_> {
        let layer = |at| ids.iter().map(move |&id| range(at + u64::from(id) * STRIDE, BLOCK));
        starts().flat_map(layer).collect()
    };
    let pairs = || blocks(&own_ids).into_iter().zip(blocks(&their_ids));

    let (mut ours, mut theirs) = (trial.fill_here(1)?, trial.fill_there(2)?);
    trial.transfer(Task::PutBlocks(&list), BatchOptions::new())?;
    pairs().for_each(|(here, there)| theirs[there].copy_from_slice(&ours[here]));
    trial.expect_there(&theirs, "after a list of puts")?;

    let theirs = trial.fill_there(3)?;
    trial.transfer(Task::GetBlocks(&list), BatchOptions::new())?;
    pairs().for_each(|(here, there)| ours[here].copy_from_slice(&theirs[there]));
    trial.expect_here(&ours, "after a list of gets")?;
    Ok(format!("{COUNT} scattered blocks in each of {LAYERS} ranges, put and got as one task"))
}

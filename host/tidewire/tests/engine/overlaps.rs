//! Batches within one region: they give the result of `memmove`, or are refused.

use std::ops::Range;
use tidewire::{BatchOptions, BlockList, Blocks, Error, Refusal, Rights, Task};
use tidewire_test_support::engines::dial;
use tidewire_test_support::engines::engine;
use tidewire_test_support::{PATIENCE, pattern};

fn meet(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

#[test]
fn a_block_list_is_refused_just_if_it_writes_what_it_reads() {
    const BYTES: usize = 1 << 19;
    let (engine, mut rng) = (engine(1), fastrand::Rng::with_seed(16));
    let peer = dial(&engine, engine.address());
    let region = engine.allocate(BYTES, Rights::all()).unwrap();
    let remote = peer.import(region.descriptor()).unwrap();
    let tables = [(); 2].map(|()| engine.allocate(16, Rights::empty()).unwrap());
    let mut outcomes = [0; 2];
    for _ in 0..2000 {
        let (block_bytes, count) = (rng.usize(1..5), rng.usize(1..=4));
        let strides = [(); 2].map(|()| rng.choice([0, 3, 8, 8, 8]).unwrap());
        // Some ids lie around the ends of the windows in which the search goes.
        let ids = [(); 2]
            .map(|()| Vec::from_iter((0..count).map(|_| rng.u32(..3) * 16_380 + rng.u32(..8))));
        let starts =
            Vec::from_iter((0..rng.usize(1..4)).map(|_| [(); 2].map(|()| 4 * rng.usize(..8))));
        let moves = Vec::from_iter(starts.iter().flat_map(|starts| {
            (0..count).map(|block| {
                let start = |side: usize| starts[side] + ids[side][block] as usize * strides[side];
                [0, 1].map(|side| start(side)..start(side) + block_bytes)
            })
        }));
        let is_overlap = moves.iter().enumerate().any(|(write, [own, to])| {
            let is_harmless = |read: usize| own == to && read / count == write / count;
            moves.iter().enumerate().any(|(read, [from, _])| meet(from, to) && !is_harmless(read))
        });

        let [local, far] = [0, 1].map(|side| {
            let bytes = Vec::from_iter(ids[side].iter().flat_map(|id| id.to_ne_bytes()));
            tables[side].write(0, &bytes).unwrap();
            let ids = Some(tables[side].slice(0, bytes.len() as u64));
            Blocks { stride_bytes: strides[side] as u64, ids }
        });
        let regions = Vec::from_iter(starts.iter().map(|&[from, to]| {
            (region.slice(from as u64, (BYTES - from) as u64), remote.at(to as u64))
        }));
        let (block_bytes, count) = (block_bytes as u64, count as u32);
        let list = BlockList { regions: &regions, block_bytes, count, local, remote: far };
        match peer.submit_batch(&[Task::PutBlocks(&list)], &BatchOptions::new()) {
            Ok(batch) => assert!(batch.wait(PATIENCE).is_ok() && !is_overlap, "{moves:?}"),
            Err(error) => {
                assert!(matches!(error, Error::Refused(Refusal::Overlap)), "{error}");
                assert!(is_overlap, "{moves:?}");
            }
        }
        outcomes[usize::from(is_overlap)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 300), "{outcomes:?}");
}

#[test]
fn tasks_are_not_merged_into_a_transfer_that_overlaps_itself() {
    const BLOCK: u64 = 1024;
    let engine = engine(1);
    let peer = dial(&engine, engine.address());
    let region = engine.allocate(3 * BLOCK as usize, Rights::all()).unwrap();
    region.write(0, &pattern(1, 2 * BLOCK as usize)).unwrap();
    let remote = peer.import(region.descriptor()).unwrap();
    let tasks =
        [0, BLOCK].map(|from| Task::Put(region.slice(from, BLOCK), remote.at(from + BLOCK)));
    let before = peer.counters().unwrap().traffic.operations;
    peer.submit_batch(&tasks, &BatchOptions::new()).unwrap().wait(PATIENCE).unwrap();
    assert_eq!(peer.counters().unwrap().traffic.operations - before, 2);
}

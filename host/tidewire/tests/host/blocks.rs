//! Block lists, as a paged cache uses them.

use tidewire::{BatchOptions, BlockList, Blocks, Error, Failure, Refusal, Region, Rights, Task};
use tidewire_test_support::pattern;
use tidewire_test_support::workers::Pair;

const BLOCK: usize = 16;

fn id_table(pair: &mut Pair, ids: &[u32]) -> Region {
    pair.local(&ids.iter().flat_map(|id| id.to_ne_bytes()).collect::<Vec<_>>())
}

fn indexed(ids: &Region) -> Blocks {
    Blocks { stride_bytes: BLOCK as u64, ids: Some(ids.all()) }
}

fn block(bytes: &[u8], id: u32) -> &[u8] {
    &bytes[id as usize * BLOCK..][..BLOCK]
}

#[test]
fn a_whole_cache_of_scattered_blocks_is_one_task_that_can_be_cancelled_midway() {
    const LAYERS: usize = 160;
    const COUNT: usize = 2048;
    let mut pair = Pair::new();
    let [near_ids, far_ids] = [1, 2].map(|seed| {
        let mut ids: Vec<u32> = (0..COUNT as u32).map(|id| 2 * id).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut ids);
        ids
    });
    let tables = [&near_ids, &far_ids].map(|ids| id_table(&mut pair, ids));
    let layers: Vec<_> = (0..LAYERS as u64)
        .map(|layer| {
            (
                pair.local(&pattern(layer, 2 * COUNT * BLOCK)),
                pair.expose(2 * COUNT * BLOCK, Rights::WRITE),
            )
        })
        .collect();
    let regions: Vec<_> = layers.iter().map(|(near, (_, far))| (near.all(), far.at(0))).collect();
    let (local, remote) = (indexed(&tables[0]), indexed(&tables[1]));
    let list = BlockList {
        regions: &regions,
        block_bytes: BLOCK as u64,
        count: COUNT as u32,
        local,
        remote,
    };
    let arrived_bytes = || {
        let arrived = layers.iter().map(|(near, (far, _))| {
            let (near, far) = (near.to_vec().unwrap(), far.to_vec().unwrap());
            assert!(far_ids.iter().all(|&id| block(&far, id + 1) == [0; BLOCK]));
            near_ids
                .iter()
                .zip(&far_ids)
                .filter(|&(&from, &to)| block(&near, from) == block(&far, to))
                .count()
        });
        (arrived.sum::<usize>() * BLOCK) as u64
    };
    let total_bytes = (LAYERS * COUNT * BLOCK) as u64;

    let stopped = pair.submit(&[Task::PutBlocks(&list)], BatchOptions::new());
    pair.until(|near, _| {
        (near.batch_status(stopped).unwrap().bytes > total_bytes / 8).then_some(())
    });
    pair.near.cancel_task(stopped, 0).unwrap();
    let (result, bytes) = pair.finish(stopped);
    assert_eq!((result, arrived_bytes()), (Err(Failure::Cancelled), bytes));
    assert!(bytes < total_bytes / 4);
    pair.near.free_batch(stopped).unwrap();

    let whole = pair.submit(&[Task::PutBlocks(&list)], BatchOptions::new());
    assert_eq!((pair.finish(whole), arrived_bytes()), ((Ok(()), total_bytes), total_bytes));
    assert_eq!(pair.near.peaks().tasks as usize, 1 + LAYERS);
}

#[test]
fn neighbouring_blocks_merge_and_strides_gather() {
    let mut pair = Pair::new();
    let (held, ids) = (pattern(1, 16 * BLOCK), id_table(&mut pair, &[4, 5, 6, 9, 10, 0]));
    let (sink, (target, remote)) =
        (pair.local(&[0; 6 * BLOCK]), pair.expose(held.len(), Rights::READ));
    target.write(0, &held).unwrap();
    let strided = |blocks: u64| Blocks { stride_bytes: blocks * BLOCK as u64, ids: None };

    for (blocks, expected, transfers) in
        [(indexed(&ids), [4, 5, 6, 9, 10, 0], 3), (strided(3), [0, 3, 6, 9, 12, 15], 3 + 6)]
    {
        let regions = &[(sink.all(), remote.at(0))];
        let list = BlockList {
            regions,
            block_bytes: BLOCK as u64,
            count: 6,
            local: strided(1),
            remote: blocks,
        };
        let batch = pair.submit(&[Task::GetBlocks(&list)], BatchOptions::new());
        assert_eq!(pair.finish(batch), (Ok(()), 6 * BLOCK as u64));
        assert_eq!(sink.to_vec().unwrap(), expected.map(|id| block(&held, id)).concat());
        assert_eq!(
            pair.near.endpoint_counters(pair.endpoint).unwrap().traffic.operations,
            transfers
        );
    }
}

#[test]
fn a_block_beyond_either_region_is_refused_before_any_moves() {
    let mut pair = Pair::new();
    let (inside, outside) = (id_table(&mut pair, &[0, 3]), id_table(&mut pair, &[0, 4]));
    let (source, (target, remote)) =
        (pair.local(&[7; 4 * BLOCK]), pair.expose(4 * BLOCK, Rights::WRITE));
    for (near, far) in [(&inside, &outside), (&outside, &inside)] {
        let (regions, block_bytes) = (&[(source.all(), remote.at(0))], BLOCK as u64);
        let list = BlockList {
            regions,
            block_bytes,
            count: 2,
            local: indexed(near),
            remote: indexed(far),
        };
        let refused =
            pair.near.submit_batch(pair.endpoint, &[Task::PutBlocks(&list)], &BatchOptions::new());
        assert!(
            matches!(refused, Err(Error::Refused(Refusal::OutOfBounds { offset: 64, .. }))),
            "{refused:?}"
        );
    }
    assert_eq!((pair.flush(), target.to_vec().unwrap()), (Ok(()), vec![0; 4 * BLOCK]));
    pair.near.deregister(&inside).unwrap();
}

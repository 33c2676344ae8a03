//! What an engine takes with no setting, and how it waits for room.

use std::time::Duration;
use tidewire::{BatchOptions, BlockList, Blocks, Driver, Error, Limits, Rights, Task};
use tidewire_test_support::engines::{Stalled, connect, engine};
use tidewire_test_support::settings::{builder, driver};
use tidewire_test_support::workers::serve;
use tidewire_test_support::{PATIENCE, pattern};

#[test]
fn a_batch_takes_a_million_ranges_and_one_past_the_limit_names_it() {
    const COUNT: u64 = 1_000_000;
    let (near, far) = (engine(1), engine(1));
    let (peer, _) = connect(&near, &far);
    let [local, target] =
        [&near, &far].map(|engine| engine.allocate(COUNT as usize, Rights::WRITE).unwrap());
    let (remote, mut sent) =
        (peer.import(target.descriptor()).unwrap(), pattern(1, COUNT as usize));
    local.write(0, &sent).unwrap();
    // The ranges of each hundred merge, which keeps the test quick.
    let put = |at: u64| {
        Task::Put(
            local.slice(at % COUNT, 1),
            remote.at((((at / 100) ^ 1) * 100 + at % 100) % COUNT),
        )
    };
    let tasks = Vec::from_iter((0..=Limits::DEFAULT.tasks as u64).map(put));
    let refusal = peer.submit_batch(&tasks, &BatchOptions::new()).unwrap_err().to_string();
    assert!(refusal.contains("the limit `tasks` is 1048575"), "{refusal}");
    let batch = peer.submit_batch(&tasks[..COUNT as usize], &BatchOptions::new()).unwrap();
    assert_eq!(batch.wait(PATIENCE).unwrap(), COUNT);
    sent.chunks_mut(200).for_each(|pair| pair.rotate_left(100));
    assert!(target.to_vec().unwrap() == sent);
}

#[test]
fn block_ids_take_none_of_the_applications_regions() {
    let (near, far) =
        (builder().set("limits", "regions=1").unwrap().build_engine(2).unwrap(), engine(1));
    let [local, target] = [&near, &far].map(|engine| engine.allocate(1000, Rights::WRITE).unwrap());
    let mut sent = pattern(1, 1000);
    local.write(0, &sent).unwrap();
    let peers = [(); 2].map(|()| connect(&near, &far).0);
    let regions = peers
        .each_ref()
        .map(|peer| [(local.all(), peer.import(target.descriptor()).unwrap().at(0))]);
    let submit = |block: u32| {
        let ids = [block, 999 - block].map(|id| near.block_ids(&[id]).unwrap());
        let [local, remote] =
            ids.each_ref().map(|ids| Blocks { stride_bytes: 1, ids: Some(ids.range()) });
        let side = block as usize % 2;
        let list = BlockList { regions: &regions[side], block_bytes: 1, count: 1, local, remote };
        peers[side].submit_batch(&[Task::PutBlocks(&list)], &BatchOptions::new()).unwrap()
    };
    Vec::from_iter((0..1000).map(submit))
        .iter()
        .for_each(|batch| assert_eq!(batch.wait(PATIENCE).unwrap(), 1));
    sent.reverse();
    assert!(target.to_vec().unwrap() == sent);
    assert!(near.allocate(1, Rights::empty()).unwrap_err().to_string().contains("`regions`"));
}

#[test]
fn a_call_waits_for_the_room_that_earlier_work_makes() {
    let Stalled { engine: _engine, peer, mut far, local, target: _target, remote } =
        Stalled::new(builder().set("limits", "requests=10").unwrap());
    let get = |timeout| peer.with_room(timeout, |peer| peer.get(local.all(), remote.at(0)));
    let pending = Vec::from_iter(std::iter::from_fn(|| peer.get(local.all(), remote.at(0)).ok()));
    assert!(matches!(get(Duration::from_millis(20)), Err(Error::TimedOut(_))));
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| get(PATIENCE)?.wait(PATIENCE));
        serve(&mut far, || waiter.is_finished().then_some(()));
        waiter.join().unwrap().unwrap();
    });
    assert_eq!(pending.len(), 8);
}

#[test]
fn a_call_does_not_wait_for_room_that_only_its_caller_can_make() {
    let (near, far) =
        (builder().set("limits", "batches=1").unwrap().build_engine(1).unwrap(), engine(1));
    let (peer, _) = connect(&near, &far);
    let mut held = Vec::new();
    let refusal = loop {
        match peer.with_room(PATIENCE, |peer| peer.submit_batch(&[], &BatchOptions::new())) {
            Ok(batch) => held.push(batch),
            Err(refusal) => break refusal,
        }
    };
    assert!(refusal.is_full() && refusal.to_string().contains("`batches`"), "{refusal}");
}

/// That is more than one completion queue of a NIC serves.
#[test]
fn six_hundred_peers_all_work() {
    let (near, far) = (engine(1), engine(2));
    let count = if driver() == Some(Driver::Loopback) { 100 } else { 600 };
    let (local, target) =
        (near.allocate(8, Rights::empty()).unwrap(), far.allocate(count, Rights::WRITE).unwrap());
    local.write(0, &[1]).unwrap();
    let peers = Vec::from_iter((0..count).map(|_| connect(&near, &far).0));
    for (at, peer) in (0..).zip(&peers) {
        let remote = peer.import(target.descriptor()).unwrap();
        peer.put(local.slice(0, 1), remote.at(at)).unwrap().detach();
        peer.fence().unwrap();
        peer.notify(b"done").unwrap().detach();
    }
    (0..count).for_each(|_| _ = far.wait_notification(PATIENCE).unwrap());
    assert!(target.to_vec().unwrap() == vec![1; count]);
    near.close().unwrap();
}

#[test]
fn a_stalled_peer_takes_neither_the_flushes_of_all_nor_the_block_lists() {
    let Stalled { engine: near, peer, far: _far, local, target: _target, remote } =
        Stalled::new(builder().set("limits", "requests=10").unwrap());
    let _pending = Vec::from_iter(std::iter::from_fn(|| peer.get(local.all(), remote.at(0)).ok()));
    let _flush = peer.flush().unwrap();
    let _flushes = [(); 3].map(|()| near.flush_all().unwrap());

    let submit = |peer: &tidewire::Peer, remote: tidewire::RemoteId| {
        let (regions, blocks) =
            ([(local.all(), remote.at(0))], Blocks { stride_bytes: 1, ids: None });
        let list = BlockList {
            regions: &regions,
            block_bytes: 1,
            count: 1,
            local: blocks,
            remote: blocks,
        };
        peer.submit_batch(&[Task::PutBlocks(&list); 1000], &BatchOptions::new())
    };
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| submit(&peer, remote).ok())).len(), 16);
    let healthy = engine(1);
    let (peer, target) = (connect(&near, &healthy).0, healthy.allocate(1, Rights::WRITE).unwrap());
    let batch = submit(&peer, peer.import(target.descriptor()).unwrap()).unwrap();
    assert_eq!(batch.wait(PATIENCE).unwrap(), 1000);
}

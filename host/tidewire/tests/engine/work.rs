//! Each kind of work and of news, by blocking and by futures.

use std::time::Duration;
use tidewire::{
    Answer, BatchOptions, BlockList, Blocks, Error, Event, Failure, Object, Operation, Pinning,
    Reason, Refusal, RegionOptions, Rights, Task,
};
use tidewire_test_support::engines::{Stalled, connect, engine, run};
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::serve;
use tidewire_test_support::{PATIENCE, pattern};

#[test]
fn every_kind_of_work_runs_between_every_pair_of_threads() {
    let (near, far) = (engine(2), engine(3));
    for pinning in [Pinning::Always, Pinning::Never] {
        let options = RegionOptions::new(Rights::all()).pinning(pinning);
        let (local, target) =
            (near.allocate(8192, options).unwrap(), far.allocate(8192, options).unwrap());
        far.publish("target", &target).unwrap();
        for round in 0..6 {
            let ((peer, far_peer), sent) = (connect(&near, &far), pattern(round, 4096));
            let remote = peer.import_published("target", PATIENCE).unwrap();
            local.write(0, &sent).unwrap();
            peer.submit_silent(Operation::Put(local.slice(0, 4096), remote.at(8))).unwrap();
            peer.fence().unwrap();
            peer.notify(&sent[..9]).unwrap().detach();
            let notice = far.wait_notification(PATIENCE).unwrap();
            assert_eq!((notice.peer(), notice.bytes()), (&far_peer, &sent[..9]));
            assert!(target.to_vec().unwrap()[8..4104] == sent);

            run(peer.get(local.slice(4096, 4096), remote.at(8)).unwrap()).unwrap();
            assert!(local.to_vec().unwrap()[4096..] == sent);
            assert_eq!(peer.fetch_add(remote.at(0), 5).unwrap().wait(PATIENCE).unwrap(), round);
            assert_eq!(
                run(peer.compare_swap(remote.at(0), round + 5, round + 1).unwrap()).unwrap(),
                round + 5
            );
            peer.flush().unwrap().wait(PATIENCE).unwrap();
            far_peer.flush().unwrap().wait(PATIENCE).unwrap();
            peer.release(remote).unwrap();
        }
        near.flush_all().unwrap().wait(PATIENCE).unwrap();
        run(near.flush_all().unwrap()).unwrap();
    }
    let is_used = near.peaks().chain(far.peaks()).map(|peaks| peaks.requests > 0);
    assert_eq!(Vec::from_iter(is_used), [true; 5], "every thread has had its share");
    assert!(near.rail_counters(0).all(|rail| rail.unwrap().traffic != Default::default()));
}

#[test]
fn batches_and_block_lists_run_on_every_thread() {
    let (near, far) = (engine(2), engine(1));
    let (local, ids) =
        (near.allocate(64, Rights::empty()).unwrap(), near.allocate(8, Rights::empty()).unwrap());
    ids.write(0, [1_u32, 0].map(u32::to_ne_bytes).as_flattened()).unwrap();
    for round in 0..2 {
        let ((peer, _), sent) = (connect(&near, &far), pattern(round, 64));
        let target = far.allocate(64, Rights::all()).unwrap();
        let remote = peer.import(target.descriptor()).unwrap();
        local.write(0, &sent).unwrap();
        let regions = [16, 32, 48].map(|offset| (local.slice(offset, 16), remote.at(offset)));
        let (straight, swapped) = (
            Blocks { stride_bytes: 8, ids: None },
            Blocks { stride_bytes: 8, ids: Some(ids.all()) },
        );
        let first = BlockList {
            regions: &regions[..2],
            block_bytes: 8,
            count: 2,
            local: swapped,
            remote: straight,
        };
        let second = BlockList { regions: &regions[2..], local: straight, ..first };
        let tasks = [
            Task::PutBlocks(&first),
            Task::Put(local.slice(0, 16), remote.at(0)),
            Task::PutBlocks(&second),
        ];
        let mut batch =
            peer.submit_batch(&tasks, &BatchOptions::new().notification(b"done")).unwrap();

        assert_eq!(run(far.next_notification()).unwrap().bytes(), b"done");
        let expected = [0, 1, 3, 2, 5, 4, 6, 7].map(|block| &sent[8 * block..][..8]).concat();
        assert_eq!(target.to_vec().unwrap(), expected);
        assert_eq!((run(&mut batch).unwrap(), batch.wait(PATIENCE).unwrap()), (64, 64));
        assert_eq!([0, 1, 2].map(|task| batch.task_status(task).unwrap().bytes), [32, 16, 16]);
        assert!(batch.timings().unwrap().total_us.is_some() && batch.cancel_task(3).is_err());
    }
}

#[test]
fn connections_and_look_ups_are_futures_too() {
    let (near, far) = (engine(1), engine(2));
    let region = far.allocate(8, Rights::READ).unwrap();
    far.publish("name", &region).unwrap();
    run(async {
        let peer = near.connect(far.address()).unwrap();
        peer.connected().await.unwrap();
        let endpoint = peer.id();
        assert!(
            matches!(near.next_event().await, Ok(Event::Connected { endpoint: it, .. }) if it == endpoint)
        );
        assert_eq!(peer.look_up("name").await.unwrap(), Answer::Found(region.descriptor().clone()));
        assert!(far.unpublish("name"));
        assert_eq!(peer.look_up("name").await.unwrap(), Answer::Missing);
        peer.close().unwrap();
        peer.closed().await.unwrap();
        assert_eq!(near.event(), Some(Event::Disconnected { endpoint, reason: Reason::Closed }));
        assert!(near.peer(endpoint).unwrap().has_ended());

        far.shutdown();
        let error = near.connect(far.address()).unwrap().connected().await.unwrap_err();
        assert!(error.to_string().contains("nothing listens there"), "{error}");
    });
}

#[test]
fn a_wait_that_runs_out_leaves_the_work_going() {
    let Stalled { engine, peer, mut far, local, target, remote } = Stalled::new(builder());
    let put = peer.put(local.all(), remote.at(0)).unwrap();
    for timeout in [0, 100, 5000].map(Duration::from_micros) {
        assert!(matches!(put.wait(timeout), Err(Error::TimedOut(it)) if it == timeout));
        assert!(matches!(engine.wait_notification(timeout), Err(Error::TimedOut(_))));
    }
    assert_eq!(serve(&mut far, || put.result()).unwrap(), 0);
    assert_eq!(target.to_vec().unwrap(), [1; 64]);
}

#[test]
fn a_sleeping_engine_keeps_a_deadline() {
    let rig = Stalled::new(builder());
    let _stuck = rig.peer.put(rig.local.all(), rig.remote.at(0)).unwrap();
    rig.peer.fence().unwrap();
    let options = BatchOptions::new().timeout(Duration::from_millis(30));
    let batch = rig.peer.submit_batch(&[Task::Put(rig.local.all(), rig.remote.at(0))], &options);
    assert!(matches!(run(batch.unwrap()), Err(Error::Failed(Failure::TimedOut))));
}

#[test]
fn a_region_is_withdrawn_from_every_thread_and_is_of_no_use_to_another_engine() {
    let (near, far) = (engine(2), engine(2));
    let (local, target) =
        (near.allocate(8, Rights::empty()).unwrap(), far.allocate(8, Rights::all()).unwrap());
    let peers = [(); 2].map(|()| connect(&near, &far).0);
    let remotes = peers.each_ref().map(|peer| peer.import(target.descriptor()).unwrap());
    let is_stale = |error| matches!(error, Error::Refused(Refusal::Stale(Object::Region)));
    assert!(
        is_stale(near.deregister(&target).unwrap_err())
            && is_stale(near.publish("it", &target).unwrap_err())
    );
    assert!(matches!(
        peers[0].import(local.descriptor()),
        Err(Error::Refused(Refusal::ForeignDescriptor))
    ));

    far.deregister(&target).unwrap();
    for (peer, remote) in peers.iter().zip(remotes) {
        assert!(is_stale(peer.put(target.all(), remote.at(0)).unwrap_err()));
        let result = peer.get(local.all(), remote.at(0)).unwrap().wait(PATIENCE);
        assert!(matches!(result, Err(Error::Failed(Failure::WrongKey))), "{result:?}");
    }
}

#[test]
fn an_engine_has_1_to_16_threads() {
    for threads in [0, 17] {
        assert!(builder().build_engine(threads).unwrap_err().to_string().contains("1 to 16"));
    }
}

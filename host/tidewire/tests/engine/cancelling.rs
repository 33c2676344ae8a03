//! Cancelling, dropping and shutting down.

use std::io;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Barrier, Mutex};
use std::task::{Context, Wake, Waker};
use tidewire::{BatchOptions, CopyHooks, Engine, Error, Failure, Limits, Request, Rights, Task};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::{Stalled, connect, engine, run};
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::serve;

fn is_shut_down<T>(result: Result<T, Error>) -> bool {
    matches!(result, Err(Error::ShutDown))
}

#[test]
fn dropped_handles_cancel_their_work_and_return_their_slots() {
    let mut limits = Limits::DEFAULT;
    (limits.requests, limits.batches) = (6, 2);
    let Stalled { engine: _engine, peer, mut far, local, target, remote } =
        Stalled::new(builder().limits(limits));
    for _ in 0..20 {
        // This one is posted, and must drain. The others are parked behind it.
        let posted = serve(&mut far, || peer.put(local.slice(0, 8), remote.at(0)).ok());
        peer.fence().unwrap();
        let mut parked = peer.put(local.all(), remote.at(0)).unwrap();
        assert!(Pin::new(&mut parked).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let batch =
            peer.submit_batch(&[Task::Put(local.all(), remote.at(0))], &BatchOptions::new());
        drop((parked, batch.unwrap(), posted));

        let flush = peer.flush().unwrap();
        let result = serve(&mut far, || flush.result());
        assert!(matches!(result, Err(Error::Failed(Failure::Cancelled))), "{result:?}");
        assert_eq!(target.to_vec().unwrap()[8..], [0; 56]);
        peer.acknowledge().unwrap();
    }
}

#[test]
fn handles_that_are_kept_take_no_room_from_new_work() {
    let mut limits = Limits::DEFAULT;
    (limits.requests, limits.batches) = (6, 2);
    let (near, far) = (builder().limits(limits).build_engine(1).unwrap(), engine(1));
    let (peer, _) = connect(&near, &far);
    let flush = || peer.flush().inspect(|flush| _ = flush.wait(PATIENCE).unwrap());
    let kept: Vec<_> = (0..1000).map(|_| flush().unwrap()).collect();
    assert!(kept.iter().all(|flush| flush.result().is_some()));
}

#[test]
fn a_handle_that_is_kept_has_its_own_result_after_later_work_has_used_the_workers_slot() {
    let (near, far) = (engine(1), engine(1));
    let ((peer, _), word) = (connect(&near, &far), far.allocate(8, Rights::ATOMIC).unwrap());
    let word = peer.import(word.descriptor()).unwrap().at(0);
    let add = || peer.fetch_add(word, 1).inspect(|add| _ = add.wait(PATIENCE).unwrap()).unwrap();
    let kept = [(); 10].map(|()| (add(), add()).0);
    assert!(kept.iter().all(|add| add.cancel().is_ok()));
    assert!(kept.iter().map(|add| add.result().unwrap().unwrap()).eq((0..20).step_by(2)));
}

#[test]
fn a_cancel_from_another_thread_wakes_every_waiter_and_can_be_repeated() {
    let Stalled { engine: _engine, peer, mut far, local, target, remote } = Stalled::new(builder());
    let stuck = peer.put(local.slice(0, 8), remote.at(0)).unwrap();
    peer.fence().unwrap();
    let tasks = [8, 32].map(|offset| Task::Put(local.slice(0, 8), remote.at(offset)));
    let batch = peer.submit_batch(&tasks, &BatchOptions::new()).unwrap();
    let parked = peer.put(local.slice(0, 8), remote.at(48)).unwrap();
    std::thread::scope(|scope| {
        let waiters = [(); 3].map(|()| scope.spawn(|| parked.wait(PATIENCE)));
        std::thread::sleep(std::time::Duration::from_millis(20));
        (0..2).for_each(|_| parked.cancel().and(batch.cancel_task(1)).unwrap());
        for waiter in waiters {
            assert!(matches!(waiter.join().unwrap(), Err(Error::Failed(Failure::Cancelled))));
        }
    });
    let status =
        serve(&mut far, || Some(batch.status().unwrap()).filter(|status| status.result.is_some()));
    assert_eq!((status.result, status.bytes), (Some(Err(Failure::Cancelled)), 8));
    assert_eq!(target.to_vec().unwrap(), [&[1; 16][..], &[0; 48]].concat());
    stuck.cancel().and(batch.cancel()).unwrap();
    assert_eq!(stuck.wait(PATIENCE).unwrap(), 0);
}

#[test]
fn memory_outlives_its_dropped_region_and_request_until_the_work_has_drained() {
    struct Owner(Box<[u8]>, Sender<Vec<u8>>, tidewire::Peer);
    impl Drop for Owner {
        fn drop(&mut self) {
            // This would deadlock under the engine's lock.
            _ = self.2.info();
            _ = self.1.send(self.0.to_vec());
        }
    }

    let mut rig = Stalled::new(builder());
    rig.target.write(0, &[7; 64]).unwrap();
    let (sender, freed) = channel();
    let mut owner = Box::new(Owner(vec![0; 64].into(), sender, rig.peer.clone()));
    // SAFETY: the owner keeps the bytes, and looks at them only as it is dropped.
    let region =
        unsafe { rig.engine.register(NonNull::from(&mut *owner.0), owner, Rights::empty()) }
            .unwrap();
    rig.peer.get(region.all(), rig.remote.at(0)).unwrap().detach();
    drop(region);
    // Registering frees what can be freed.
    rig.engine.allocate(8, Rights::empty()).unwrap();
    assert!(freed.try_recv().is_err());
    assert_eq!(serve(&mut rig.far, || freed.try_recv().ok()), [7; 64]);
}

#[test]
fn a_shutdown_ends_all_work_and_wakes_all_waiters_while_others_cancel() {
    for _ in 0..10 {
        let Stalled { engine, peer, local, remote, far: _far, target: _target } =
            Stalled::new(builder());
        let [waited, awaited] = [(); 2].map(|()| peer.get(local.all(), remote.at(0)).unwrap());
        let batch = peer
            .submit_batch(&[Task::Get(local.all(), remote.at(0))], &BatchOptions::new())
            .unwrap();
        let (start, has_failed) =
            (Barrier::new(3), |result| matches!(result, Err(Error::Failed(_))));
        std::thread::scope(|scope| {
            scope.spawn(|| assert!(has_failed(waited.wait(PATIENCE))));
            scope.spawn(|| assert!(has_failed(run(awaited))));
            scope.spawn(|| assert!(has_failed(batch.wait(PATIENCE))));
            scope.spawn(|| assert!(is_shut_down(engine.wait_notification(PATIENCE))));
            scope.spawn(|| assert!(is_shut_down(run(engine.next_notification()))));
            scope.spawn(|| {
                start.wait();
                (0..50).for_each(|_| {
                    waited.cancel().and(batch.cancel()).and(batch.cancel_task(0)).unwrap()
                });
            });
            for _ in 0..2 {
                scope.spawn(|| {
                    start.wait();
                    engine.shutdown();
                    assert!(batch.task_status(0).unwrap().result.is_some());
                });
            }
        });
        assert!(is_shut_down(peer.flush()) && is_shut_down(engine.allocate(8, Rights::READ)));
        engine.deregister(&local).unwrap();
        drop(engine);
        waited.cancel().and(batch.cancel()).unwrap();
        assert!(has_failed(waited.wait(PATIENCE)));
    }
}

#[test]
fn a_waker_may_drop_handles_and_the_engine_itself() {
    struct Task(Mutex<Option<(Request, Engine)>>, Sender<()>);
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            drop(self.0.lock().unwrap().take());
            _ = self.1.send(());
        }
    }

    let Stalled { engine, peer, mut far, local, remote, target: _target } = Stalled::new(builder());
    let (sender, woken) = channel();
    let task = Arc::new(Task(Mutex::new(None), sender));
    let mut put = peer.put(local.all(), remote.at(0)).unwrap();
    let waker = Waker::from(Arc::clone(&task));
    assert!(Pin::new(&mut put).poll(&mut Context::from_waker(&waker)).is_pending());
    *task.0.lock().unwrap() = Some((put, engine));
    serve(&mut far, || woken.try_recv().ok());
    assert!(is_shut_down(peer.flush()));
}

#[test]
fn a_panic_on_the_progress_thread_leaves_no_waiter_hanging() {
    struct Broken;
    impl CopyHooks for Broken {
        fn read(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
            Ok(())
        }

        fn write(&self, _: u64, _: &[u8]) -> io::Result<()> {
            panic!("this hook is broken on purpose");
        }
    }

    let Stalled { engine, peer, mut far, remote, target: _target, .. } = Stalled::new(builder());
    let region = engine.register_hooks(Broken, 8, Rights::empty()).unwrap();
    let mut get = peer.get(region.all(), remote.at(0)).unwrap();
    assert!(Pin::new(&mut get).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    // A fence makes no progress, so the hook runs on the engine's own thread.
    serve(&mut far, || peer.fence().err());
    assert!(is_shut_down(get.wait(PATIENCE)) && is_shut_down(engine.wait_notification(PATIENCE)));
}

#[test]
fn a_get_that_is_expired_ends_without_its_peer() {
    let Stalled { peer, local, remote, far: _silent, engine: _engine, target: _target } =
        Stalled::new(builder());
    let batch =
        peer.submit_batch(&[Task::Get(local.all(), remote.at(0))], &BatchOptions::new()).unwrap();
    batch.expire().unwrap();
    assert!(matches!(batch.wait(PATIENCE), Err(Error::Failed(Failure::TimedOut))));
    batch.expire().unwrap();
    assert_eq!(local.to_vec().unwrap(), [1; 64]);
}

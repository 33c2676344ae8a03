//! A close fails for work that has not taken effect, unless the program knows of that.

use tidewire::{
    BatchOptions, Engine, Error, Event, Failure, Operation, Peer, Reason, Region, RemoteId, Rights,
    Task,
};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::{Stalled, connect, engine, run};
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::serve;

/// A peer whose region has been withdrawn, so that work on it fails.
struct Refusing {
    near: Engine,
    far: Engine,
    peer: Peer,
    local: Region,
    remote: RemoteId,
}

impl Refusing {
    fn new() -> Self {
        let (near, far) = (engine(2), engine(1));
        let (peer, _) = connect(&near, &far);
        let target = far.allocate(8, Rights::WRITE).unwrap();
        let remote = peer.import(target.descriptor()).unwrap();
        far.deregister(&target).unwrap();
        Self { local: near.allocate(8, Rights::empty()).unwrap(), near, far, peer, remote }
    }

    fn put(&self) -> tidewire::Request {
        self.peer.put(self.local.all(), self.remote.at(0)).unwrap()
    }

    fn batch(&self) -> tidewire::Batch {
        let tasks = [Task::Put(self.local.all(), self.remote.at(0))];
        self.peer.submit_batch(&tasks, &BatchOptions::new()).unwrap()
    }

    fn put_silently(&self) {
        self.peer.submit_silent(Operation::Put(self.local.all(), self.remote.at(0))).unwrap();
    }

    fn close(&self) -> Option<Failure> {
        failure(self.peer.close().and_then(|()| self.peer.wait_closed(PATIENCE)))
    }
}

fn failure(closed: tidewire::Result<()>) -> Option<Failure> {
    closed.err().map(|error| match error {
        Error::Incomplete { failure, .. } => failure,
        other => panic!("{other}"),
    })
}

fn until_ended<T>(mut peek: impl FnMut() -> Option<T>) {
    while peek().is_none() {
        std::thread::yield_now();
    }
}

#[test]
fn a_close_fails_once_for_work_that_nobody_has_watched() {
    let ways: [fn(&Refusing); 6] = [
        |rig| {
            rig.put_silently();
            drop(rig.near.flush_all().unwrap());
        },
        |rig| {
            rig.put_silently();
            let flush = rig.near.flush_all().unwrap();
            until_ended(|| flush.peek());
        },
        |rig| rig.put().detach(),
        |rig| rig.batch().detach(),
        Refusing::put_silently,
        |rig| {
            rig.put_silently();
            rig.peer.flush().unwrap().detach();
        },
    ];
    for (number, start) in ways.into_iter().enumerate() {
        let rig = Refusing::new();
        start(&rig);
        assert_eq!(rig.close(), Some(Failure::WrongKey), "way {number}");
        run(rig.peer.closed()).unwrap();
        let last = std::iter::from_fn(|| rig.near.event()).last();
        assert!(matches!(last, Some(Event::Disconnected { .. })), "{last:?}");
    }
}

#[test]
fn a_handle_that_has_not_shown_its_failure_does_not_excuse_it() {
    let rig = Refusing::new();
    let put = rig.put();
    until_ended(|| put.peek());
    rig.peer.close().unwrap();
    let reason = loop {
        if let Event::Disconnected { reason, .. } = rig.near.wait_event(PATIENCE).unwrap() {
            break reason;
        }
    };
    assert_eq!(reason, Reason::Incomplete);
    assert_eq!(failure(rig.peer.wait_closed(PATIENCE)), Some(Failure::WrongKey));
}

#[test]
fn a_failure_that_was_seen_or_acknowledged_is_not_raised_again() {
    let ways: [fn(&Refusing); 6] = [
        |rig| _ = rig.put().wait(PATIENCE).unwrap_err(),
        |rig| _ = rig.batch().wait(PATIENCE).unwrap_err(),
        |rig| {
            rig.put().detach();
            rig.peer.flush().unwrap().wait(PATIENCE).unwrap_err();
        },
        |rig| {
            rig.put_silently();
            rig.peer.flush().unwrap().wait(PATIENCE).unwrap_err();
        },
        |rig| {
            rig.put().detach();
            rig.near.flush_all().unwrap().wait(PATIENCE).unwrap_err();
        },
        |rig| {
            let put = rig.put();
            until_ended(|| put.peek());
            rig.peer.acknowledge().unwrap();
            rig.peer.flush().unwrap().wait(PATIENCE).unwrap();
        },
    ];
    for (number, see) in ways.into_iter().enumerate() {
        let rig = Refusing::new();
        see(&rig);
        assert_eq!(rig.close(), None, "way {number}");
    }
}

#[test]
fn a_close_tells_of_work_that_was_lost_with_an_endpoint_which_has_ended_already() {
    let rig = Refusing::new();
    let put = rig.put();
    until_ended(|| put.peek());
    drop(put);
    rig.far.shutdown();
    rig.peer.wait_closed(PATIENCE).unwrap();
    assert_eq!(failure(rig.peer.close()), Some(Failure::WrongKey));
}

#[test]
fn a_cancel_that_is_acknowledged_while_it_drains_fails_no_fence_flush_or_close() {
    let Stalled { engine: _engine, peer, mut far, local, target, remote } = Stalled::new(
        builder()
            .slice_bytes_max(1)
            .limits(tidewire_test_support::settings::limits(|it| it.slices = 2)),
    );
    let tasks = [Task::Put(local.slice(0, 32), remote.at(0))];
    let batch = peer.submit_batch(&tasks, &BatchOptions::new()).unwrap();
    batch.cancel().unwrap();
    assert!(batch.peek().is_none());
    peer.acknowledge().unwrap();
    peer.fence().unwrap();
    let flag = peer.put(local.slice(0, 1), remote.at(63)).unwrap();
    let flush = peer.flush().unwrap();
    serve(&mut far, || flush.result()).unwrap();
    assert_eq!([batch.peek(), flag.peek()].map(|it| Some(it?.is_ok())), [Some(false), Some(true)]);
    assert_eq!(target.to_vec().unwrap()[63], 1);
    peer.close().unwrap();
    peer.wait_closed(PATIENCE).unwrap();
}

#[test]
fn closing_an_engine_delivers_the_work_of_every_peer_or_says_that_it_has_not() {
    const BYTES: usize = 4 << 20;
    let (near, far) = (engine(2), engine(1));
    let (local, target) = (
        near.allocate(BYTES, Rights::empty()).unwrap(),
        far.allocate(2 * BYTES, Rights::WRITE).unwrap(),
    );
    local.write(0, &vec![1; BYTES]).unwrap();
    for offset in [0, BYTES as u64] {
        let (peer, _) = connect(&near, &far);
        peer.put(local.all(), peer.import(target.descriptor()).unwrap().at(offset))
            .unwrap()
            .detach();
    }
    near.close().unwrap();
    assert!(target.to_vec().unwrap() == vec![1; 2 * BYTES]);

    let rig = Refusing::new();
    rig.put().detach();
    assert_eq!(failure(rig.near.close()), Some(Failure::WrongKey));
    assert!(matches!(rig.peer.flush(), Err(Error::ShutDown)));
}

#[test]
fn a_flush_does_not_speak_for_what_has_failed_after_it() {
    let rig = Refusing::new();
    rig.put().detach();
    let flush = rig.peer.flush().unwrap();
    until_ended(|| flush.peek());
    let later = rig.put();
    until_ended(|| later.peek());
    drop(later);
    assert!(matches!(flush.wait(PATIENCE), Err(Error::Failed(Failure::WrongKey))));
    assert_eq!(rig.close(), Some(Failure::WrongKey));
}

#[test]
fn an_abort_or_an_acknowledgement_after_the_end_gives_the_work_up() {
    let ways: [fn(&Refusing); 2] = [
        |rig| {
            rig.peer.abort().unwrap();
            rig.peer.wait_closed(PATIENCE).unwrap();
        },
        |rig| {
            rig.far.shutdown();
            rig.peer.wait_closed(PATIENCE).unwrap();
            rig.peer.acknowledge().unwrap();
        },
    ];
    for give_up in ways {
        let rig = Refusing::new();
        let put = rig.put();
        until_ended(|| put.peek());
        give_up(&rig);
        assert_eq!(failure(rig.near.close()), None);
    }
}

//! Processes that are killed in the middle of work, and those that take their place.

use crate::origin::Origin;
use std::net::SocketAddr;
use tidewire::Failure::{Disconnected, FenceBroken, Indeterminate};
use tidewire::{Address, Error, Event, Reason, Refusal, Task};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::process::{
    Other, eventually, is_alone, mappings, open_files, other_plays,
};
use tidewire_test_support::settings::{drivers, on};
use tidewire_test_support::target::{KINDS, REGION_BYTES, region, serve, serve_with};

fn holdings() -> (usize, usize) {
    (open_files().len(), mappings("memfd:"))
}

#[test]
fn all_work_for_a_killed_target_ends_and_nothing_of_it_is_kept() {
    other_plays(serve);
    if !is_alone(&[]) {
        return;
    }
    for driver in drivers() {
        let mut target = Other::start(driver);
        let mut origin = Origin::new(on(driver).lanes_per_rail(2), target.line.hear(), KINDS[0]);
        origin.worker.close(origin.endpoint).unwrap();
        assert_eq!(origin.ending(), Reason::Closed);
        drop(target);
        let before = holdings();
        for kind in KINDS {
            let mut target = Other::start(driver);
            origin.reconnect(target.line.hear(), kind);
            let tasks = [origin.put_all(), Task::Get(origin.local.all(), origin.remote.at(0))];
            let batches = tasks.map(|task| origin.flood(task));
            origin.worker.fence(origin.endpoint).unwrap();
            let flag = origin.worker.fetch_add(origin.remote.at(0), 1).unwrap();
            let flush = origin.worker.flush(origin.endpoint).unwrap();
            origin.await_bytes(batches[0], REGION_BYTES);
            assert!(holdings().0 > before.0);
            drop(target);

            assert_eq!(origin.ending(), Reason::ControlLost, "on {driver}, {kind}");
            for batch in batches {
                let result = origin.worker.batch_status(batch).unwrap().result;
                assert!(matches!(result, Some(Err(Disconnected | Indeterminate))), "{result:?}");
                origin.worker.free_batch(batch).unwrap();
            }
            assert!(matches!(origin.wait(flag), Err(FenceBroken | Disconnected)));
            assert!(origin.wait(flush).is_err());
            assert_eq!(holdings(), before, "on {driver}, {kind}");
        }
        origin.worker.deregister(&origin.local).unwrap();
    }
}

#[test]
fn the_target_of_a_killed_origin_ends_its_own_work_and_keeps_nothing() {
    other_plays(|driver, line| {
        let (address, kind) = (line.hear(), line.hear::<String>());
        let mut origin = Origin::new(on(driver).lanes_per_rail(2), address, &kind);
        let batch = origin.flood(origin.put_all());
        origin.await_bytes(batch, REGION_BYTES);
        line.say("under way");
        _ = origin.finish(batch);
    });
    if !is_alone(&[]) {
        return;
    }
    for driver in drivers() {
        let engine = on(driver).build_engine(1).unwrap();
        let regions = KINDS.map(|kind| region(&engine, kind, REGION_BYTES));
        let before = holdings();
        for kind in KINDS {
            let mut origin = Other::start(driver);
            origin.line.say(format!("{}\n{kind}", engine.address()));
            origin.line.pause();
            let Ok(Event::Connected { endpoint, .. }) = engine.wait_event(PATIENCE) else {
                panic!("the origin has not connected");
            };
            origin.freeze();
            let note = engine.peer(endpoint).unwrap().notify(b"unread").unwrap();
            drop(origin);

            let ending = std::iter::repeat_with(|| engine.wait_event(PATIENCE).unwrap())
                .find(|event| !matches!(event, Event::LaneFailed { .. }));
            assert_eq!(ending, Some(Event::Disconnected { endpoint, reason: Reason::ControlLost }));
            let ended = note.wait(std::time::Duration::ZERO);
            assert!(matches!(ended, Ok(_) | Err(Error::Failed(_))), "{ended:?}");
            eventually(|| holdings() == before);
        }
        regions.iter().for_each(|region| engine.deregister(region).unwrap());
    }
}

#[test]
fn a_peer_that_restarts_on_the_same_port_is_not_taken_for_the_old_one() {
    other_plays(|driver, line| serve_with(on(driver).listen(line.hear::<SocketAddr>()), line));
    for driver in drivers() {
        let start = |socket: SocketAddr| {
            let mut target = Other::start(driver);
            target.line.say(socket);
            (target.line.hear::<Address>(), target)
        };
        // No other test takes a port of this address meanwhile.
        let (old, target) = start(([127, 0, 0, 77], 0).into());
        let mut origin = Origin::new(on(driver), old, KINDS[0]);
        let stale = origin.worker.wait_published(origin.endpoint, KINDS[0], PATIENCE).unwrap();
        assert_eq!(origin.add(0, 1), Ok(0));
        drop(target);

        // The origin has not noticed yet.
        let (new, _target) = start(old.socket());
        assert!(new != old && new.socket() == old.socket());
        let _unnoticed = origin.worker.fetch_add(origin.remote.at(0), 1).unwrap();
        assert_eq!(origin.ending(), Reason::ControlLost);
        let endpoint = origin.worker.connect(old).unwrap();
        let error = origin.worker.wait_connected(endpoint, PATIENCE).unwrap_err();
        assert!(matches!(error, Error::Connect { reason: Reason::WrongPeer, .. }), "{error}");

        origin.reconnect(new, KINDS[0]);
        let import = origin.worker.import(origin.endpoint, &stale);
        assert!(matches!(import, Err(Error::Refused(Refusal::ForeignDescriptor))));
        assert_eq!(origin.add(0, 1), Ok(0));
    }
}

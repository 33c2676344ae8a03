//! Peers whose processes are stopped.

use std::time::Duration;
use tidewire::{BatchOptions, Engine, Error, Failure, Peer, Reason, RemoteId, Task};
use tidewire_test_support::process::{Other, other_plays};
use tidewire_test_support::settings::{drivers, on};
use tidewire_test_support::target::{REGION_BYTES, region_of, serve};
use tidewire_test_support::{PATIENCE, pattern};

/// Longer than any wait of these tests, so that no work ends by the engine's own timeout.
const NEVER: Duration = Duration::from_secs(86_400);

/// A peer, and a region that only its process can serve.
fn reach(engine: &Engine, address: &str) -> (Peer, RemoteId) {
    let peer = engine.connect(address.parse().unwrap()).unwrap();
    let remote = peer.import_published("revocable", PATIENCE).unwrap();
    (peer, remote)
}

#[test]
fn frozen_peers_with_all_the_work_that_they_take_hold_up_no_other() {
    other_plays(serve);
    for driver in drivers() {
        let [mut healthy, mut frozen] = [(); 2].map(|()| Other::start(driver));
        let builder = on(driver).timeout(NEVER).set("limits", "requests=300").unwrap();
        let engine = builder.build_engine(1).unwrap();
        let (local, address) =
            (region_of(&engine, "own", REGION_BYTES), frozen.line.hear::<String>());
        let stuck = Vec::from_iter((0..40).map(|_| reach(&engine, &address)));
        let (peer, remote) = reach(&engine, &healthy.line.hear::<String>());
        frozen.freeze();
        for (peer, remote) in &stuck {
            let tasks =
                [Task::Put(local.all(), remote.at(0)), Task::Get(local.all(), remote.at(0))];
            peer.submit_batch(&tasks, &BatchOptions::new().notification(&[0; 5000]))
                .unwrap()
                .detach();
            while peer.get(local.slice(0, 8), remote.at(0)).map(tidewire::Request::detach).is_ok() {
            }
        }
        let task = Task::Put(local.all(), remote.at(0));
        let batch = peer.submit_batch(&[task], &BatchOptions::new().notification(b"done")).unwrap();
        assert_eq!(batch.wait(PATIENCE).unwrap(), REGION_BYTES);
        peer.get(local.slice(0, 8), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
        peer.flush().unwrap().wait(PATIENCE).unwrap();
    }
}

#[test]
fn a_deadline_ends_the_work_and_nothing_touches_its_memory_once_the_peer_resumes() {
    other_plays(serve);
    for driver in drivers() {
        let mut target = Other::start(driver);
        let engine = on(driver).timeout(NEVER).build_engine(1).unwrap();
        let (peer, remote) = reach(&engine, &target.line.hear::<String>());
        let [local, check] = [(); 2].map(|()| region_of(&engine, "own", REGION_BYTES));
        let (reused, options) = (
            pattern(1, REGION_BYTES as usize),
            BatchOptions::new().timeout(Duration::from_millis(100)),
        );
        for (task, failure) in [
            (Task::Get(local.all(), remote.at(0)), Failure::TimedOut),
            (Task::Put(local.all(), remote.at(0)), Failure::Indeterminate),
        ] {
            local.write(0, &vec![0; reused.len()]).unwrap();
            target.freeze();
            let result = peer.submit_batch(&[task], &options).unwrap().wait(PATIENCE);
            assert!(matches!(result, Err(Error::Failed(found)) if found == failure), "{result:?}");
            local.write(0, &reused).unwrap();
            target.thaw();
            peer.acknowledge().unwrap();
            peer.flush().unwrap().wait(PATIENCE).unwrap();
            peer.get(check.all(), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
            assert!(
                local.to_vec().unwrap() == reused
                    && check.to_vec().unwrap() == vec![0; reused.len()]
            );
        }
    }
}

#[test]
fn a_sender_that_waits_for_a_frozen_reader_is_told_at_the_timeout() {
    other_plays(serve);
    for driver in drivers() {
        let mut target = Other::start(driver);
        let engine = on(driver).timeout(Duration::from_secs(3)).build_engine(1).unwrap();
        let (peer, _) = reach(&engine, &target.line.hear::<String>());
        target.freeze();
        let error = (0..100).find_map(|_| {
            peer.with_room(PATIENCE, |peer| peer.notify(b"beat"))
                .map(tidewire::Request::detach)
                .err()
        });
        assert!(
            matches!(error, Some(Error::Disconnected { reason: Reason::TimedOut, .. })),
            "{error:?}"
        );
    }
}

//! What an engine tells of its peers, living and dead.

use tidewire::{
    BatchOptions, Error, Event, Operation, Pinning, Reason, Refusal, RegionOptions, Rights, Task,
};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::{connect, engine};
use tidewire_test_support::settings::builder;

#[test]
fn both_sides_list_their_peers_and_the_one_that_serves_counts_what_its_cpu_has() {
    // With no bounce buffers, the owner's CPU serves an unpinned region on every driver.
    let [near, far] =
        [1, 2].map(|threads| builder().bounce_buffer_bytes(0).build_engine(threads).unwrap());
    let [(peer, served), (other, idle)] = [(); 2].map(|()| connect(&near, &far));
    assert_eq!(near.peers(), [peer.clone(), other]);
    assert!(far.peers().len() == 2 && [&served, &idle].iter().all(|it| far.peers().contains(it)));

    let options = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
    let [local, target] = [&near, &far].map(|engine| engine.allocate(100_000, options).unwrap());
    let remote = peer.import(target.descriptor()).unwrap();
    peer.get(local.all(), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
    peer.put(local.slice(0, 23), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
    let bytes = [&served, &idle, &peer].map(|it| it.counters().unwrap().traffic.served_bytes);
    assert_eq!(bytes, [100_023, 0, 0]);
}

#[test]
fn work_on_a_dead_peer_names_the_reason_and_its_facts_stay() {
    let (near, far) = (engine(1), engine(1));
    let (peer, _) = connect(&near, &far);
    let (local, target) =
        (near.allocate(8, Rights::empty()).unwrap(), far.allocate(8, Rights::all()).unwrap());
    let remote = peer.import(target.descriptor()).unwrap();
    let flow = peer.put_flow(&local, remote).unwrap();
    peer.put(local.all(), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
    let (before, driver) = (peer.info().unwrap(), peer.route().unwrap().driver);
    far.close().unwrap();
    peer.wait_closed(PATIENCE).unwrap();

    let put = Operation::Put(local.all(), remote.at(0));
    for refused in [
        peer.submit(put).map(drop),
        peer.submit_silent(put),
        peer.get(local.all(), remote.at(0)).map(drop),
        peer.fetch_add(remote.at(0), 1).map(drop),
        peer.submit_batch(&[Task::Put(local.all(), remote.at(0))], &BatchOptions::new()).map(drop),
        peer.with_room(PATIENCE, |peer| peer.notify(b"late")).map(drop),
        peer.fence(),
        peer.flush().map(drop),
        peer.import(target.descriptor()).map(drop),
        peer.put_flow(&local, remote).map(drop),
        flow.submit(&[Default::default()], PATIENCE),
    ] {
        assert!(
            matches!(refused, Err(Error::Disconnected { reason: Reason::PeerClosed, .. })),
            "{refused:?}"
        );
    }
    let after = near.peer(peer.id()).unwrap().info().unwrap();
    assert_eq!(
        (after.connected, after.ending, after.lanes_live),
        (false, Some(Reason::PeerClosed), 0)
    );
    assert_eq!(
        (after.rails, after.version, peer.route().unwrap().driver),
        (before.rails, before.version, driver)
    );
    assert_eq!((peer.counters().unwrap().traffic.bytes, near.peers()), (8, vec![]));
}

#[test]
fn an_orderly_close_is_no_lane_failure_and_leaves_the_closer_a_stale_peer() {
    let (near, far) = (engine(1), engine(1));
    for _ in 0..30 {
        let (peer, _) = connect(&near, &far);
        peer.close().unwrap();
        let event = far.wait_event(PATIENCE).unwrap();
        assert!(
            matches!(event, Event::Disconnected { reason: Reason::PeerClosed, .. }),
            "{event:?}"
        );
        peer.wait_closed(PATIENCE).unwrap();
        assert!(matches!(peer.flush(), Err(Error::Refused(Refusal::Stale(_)))));
    }
}

//! Shutting a frozen peer out, and seeing that it is frozen.

use crate::origin::{Origin, against_each_target};
use std::time::Duration;
use tidewire::{
    BatchOptions, Builder, Driver, Engine, Error, Event, Failure, Peer, Reason, Region, Task,
};
use tidewire_test_support::process::{Line, Other, eventually, other_plays};
use tidewire_test_support::settings::{drivers, on};
use tidewire_test_support::target::{REGION_BYTES, region, serve};
use tidewire_test_support::{PATIENCE, pattern};

const INK: u8 = 0x5a;

/// Writes until it is revoked, and when it is told to, connects and writes again.
fn write_until_revoked(builder: Builder, line: &mut Line) {
    let (address, kind) = (line.hear(), line.hear::<String>());
    let mut origin = Origin::new(builder.lanes_per_rail(2), address, &kind);
    origin.local.write(0, &vec![INK; REGION_BYTES as usize]).unwrap();
    let batch = origin.flood(origin.put_all());
    assert_eq!(origin.finish(batch).0, Err(Failure::Revoked));
    assert_eq!(origin.ending(), Reason::PeerRevoked);
    line.say("revoked");

    line.pause();
    origin.reconnect(address, &kind);
    origin.store(b"again").unwrap();
    line.say("written");
}

/// A region, and a peer that has been stopped in the middle of its writes to it.
fn frozen_writer(engine: &Engine, driver: Driver, kind: &str) -> (Region, Peer, Other) {
    let (data, mut writer) = (region(engine, kind, REGION_BYTES), Other::start(driver));
    writer.line.say(format!("{}\n{kind}", engine.address()));
    let event = engine.wait_event(PATIENCE).unwrap();
    let Event::Connected { endpoint, .. } = event else { panic!("{event:?}") };
    let mut byte = [0];
    eventually(|| data.read(REGION_BYTES / 8, &mut byte).is_ok() && byte == [INK]);
    writer.freeze();
    (data, engine.peer(endpoint).unwrap(), writer)
}

#[test]
fn not_one_byte_changes_after_a_frozen_writer_is_revoked() {
    other_plays(|driver, line| write_until_revoked(on(driver), line));
    let refill = pattern(1, REGION_BYTES as usize);
    for driver in drivers() {
        for kind in ["revocable", "own"] {
            let engine = on(driver).build_engine(1).unwrap();
            let (data, peer, mut writer) = frozen_writer(&engine, driver, kind);
            peer.revoke().unwrap();
            data.write(0, &refill).unwrap();
            writer.thaw();
            assert_eq!(writer.line.hear::<String>(), "revoked");
            assert!(data.to_vec().unwrap() == refill, "on {driver}, {kind}");

            writer.line.say("connect again");
            assert_eq!(writer.line.hear::<String>(), "written");
            assert!(data.to_vec().unwrap() == [b"again", &refill[5..]].concat());
        }
    }
}

#[test]
fn a_writer_that_was_frozen_for_longer_than_its_timeout_still_learns_that_it_was_revoked() {
    let timeout = Duration::from_secs(4);
    other_plays(|driver, line| write_until_revoked(on(driver).timeout(timeout), line));
    let revoked = drivers().into_iter().map(|driver| {
        let engine = on(driver).build_engine(1).unwrap();
        let (_data, peer, writer) = frozen_writer(&engine, driver, "revocable");
        peer.revoke().unwrap();
        (engine, writer)
    });
    let revoked: Vec<_> = revoked.collect();
    std::thread::sleep(timeout);
    for (_engine, mut writer) in revoked {
        writer.thaw();
        assert_eq!(writer.line.hear::<String>(), "revoked");
    }
}

#[test]
fn revoking_a_peer_that_maps_a_region_says_so_and_still_ends_its_work() {
    other_plays(|driver, line| write_until_revoked(on(driver), line));
    let engine = on(Driver::Shm).build_engine(1).unwrap();
    let (_data, peer, mut writer) = frozen_writer(&engine, Driver::Shm, "allocated");
    let outcome = peer.revoke();
    assert!(matches!(outcome, Err(Error::StillMapped { regions: 1, .. })), "{outcome:?}");
    assert!(peer.has_ended());
    writer.thaw();
    assert_eq!(writer.line.hear::<String>(), "revoked");
}

#[test]
fn a_mapped_region_counts_against_a_revocation_until_it_is_dropped() {
    let engine = on(Driver::Shm).build_engine(1).unwrap();
    let region = engine.allocate(8, tidewire::Rights::WRITE).unwrap();
    engine.deregister(&region).unwrap();
    let revoke = || {
        let peer = engine.connect(engine.address()).unwrap();
        peer.wait_connected(Duration::from_secs(60)).unwrap();
        peer.revoke()
    };
    assert!(matches!(revoke(), Err(Error::StillMapped { regions: 1, .. })));
    drop(region);
    revoke().unwrap();
}

#[test]
fn a_ping_tells_a_live_peer_from_a_frozen_and_a_dead_one() {
    other_plays(serve);
    for driver in drivers() {
        let mut target = Other::start(driver);
        let Origin { mut worker, endpoint, .. } =
            Origin::new(on(driver), target.line.hear(), "allocated");
        assert!(worker.ping(endpoint, PATIENCE).unwrap() > Duration::ZERO);
        for _ in 0..2 {
            target.freeze();
            let frozen = worker.ping(endpoint, Duration::from_millis(20));
            assert!(matches!(frozen, Err(Error::TimedOut(_))), "{frozen:?}");
            target.thaw();
            worker.ping(endpoint, PATIENCE).unwrap();
        }
        drop(target);
        let dead = worker.ping(endpoint, PATIENCE);
        assert!(
            matches!(dead, Err(Error::Connect { reason: Reason::ControlLost, .. })),
            "{dead:?}"
        );
    }
}

#[test]
fn the_timings_of_a_batch_include_its_wait_behind_a_fence() {
    against_each_target(
        |builder| builder,
        |origin, _, _, _| {
            let task = Task::Put(origin.local.slice(0, 8), origin.remote.at(0));
            let _long = origin.submit(&[origin.put_all(); 8], BatchOptions::new());
            origin.worker.fence(origin.endpoint).unwrap();
            let batch = origin.submit(&[task], BatchOptions::new());
            let timings = origin.worker.batch_timings(batch).unwrap();
            assert_eq!((timings.queued_us, timings.total_us), (None, None));

            std::thread::sleep(Duration::from_millis(20));
            assert_eq!(origin.finish(batch), (Ok(()), 8));
            let timings = origin.worker.batch_timings(batch).unwrap();
            let (queued_us, total_us) = (timings.queued_us.unwrap(), timings.total_us.unwrap());
            assert!((20_000..=total_us).contains(&queued_us), "{timings:?}");
        },
    );
}

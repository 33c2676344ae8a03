//! What a peer can do to a region of another process, and what it cannot.

use crate::origin::{Origin, against_each_target};
use std::io::Write;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;
use tidewire::{Address, Driver, Error, Failure, Refusal, Rights};
use tidewire_test_support::process::{Other, other_plays};
use tidewire_test_support::settings::{drivers, on};
use tidewire_test_support::target::{REGION_BYTES, region};
use tidewire_test_support::{PATIENCE, pattern};

/// Fields of a descriptor.
const RIGHTS: usize = 35;
const SECRET: Range<usize> = 39..47;

fn descriptor(origin: &mut Origin, name: &str) -> Vec<u8> {
    origin.worker.wait_published(origin.endpoint, name, PATIENCE).unwrap().as_bytes().into()
}

fn switch_to(origin: &mut Origin, descriptor: &[u8]) {
    origin.remote = origin.worker.import(origin.endpoint, &descriptor.into()).unwrap();
}

#[test]
fn every_kind_of_region_takes_puts_gets_and_atomics() {
    for lanes in [1, 3] {
        against_each_target(
            |builder| builder.lanes_per_rail(lanes),
            |origin, _, driver, _| {
                assert_eq!(origin.worker.route(origin.endpoint).unwrap().driver, driver);
                assert_eq!([origin.add(8, 5), origin.add(8, 0)], [Ok(0), Ok(5)]);
                for (expected, old) in [(4, 5), (5, 5), (5, 9)] {
                    let swap = origin.worker.compare_swap(origin.remote.at(8), expected, 9);
                    assert_eq!(origin.wait(swap.unwrap()), Ok(old));
                }
                for length in [0, 1, 7, 1024, 2049, 65_537, 1 << 20] {
                    let sent = pattern(length, length as usize);
                    origin.store(&sent).unwrap();
                    assert!(origin.fetch(length).unwrap() == sent, "{length} bytes");
                }
            },
        );
    }
}

#[test]
fn a_mapped_region_needs_nothing_of_its_owner_and_the_others_wait_for_it() {
    against_each_target(
        |builder| builder,
        |origin, target, driver, kind| {
            assert_eq!(origin.add(0, 1), Ok(0));
            target.freeze();
            let add = origin.worker.fetch_add(origin.remote.at(0), 1).unwrap();
            if driver.is_rdma() || (driver, kind) == (Driver::Shm, "allocated") {
                return assert_eq!(origin.wait(add), Ok(1));
            }
            let early = origin.worker.wait(add, Duration::from_millis(20));
            assert!(matches!(early, Err(Error::TimedOut(_))), "{early:?}");
            target.thaw();
            assert_eq!(origin.wait(add), Ok(1));
        },
    );
}

#[test]
fn a_read_only_region_is_not_changed_even_by_a_descriptor_that_says_otherwise() {
    other_plays(|driver, line| {
        let engine = on(driver).build_engine(1).unwrap();
        let sealed = engine.allocate(8, Rights::READ).unwrap();
        sealed.write(0, b"constant").unwrap();
        engine.publish("sealed", &sealed).unwrap();
        line.say(engine.address());
        line.pause();
    });
    for driver in drivers() {
        let mut target = Other::start(driver);
        let mut origin = Origin::new(on(driver), target.line.hear(), "sealed");
        let put = origin.worker.put(origin.local.slice(0, 8), origin.remote.at(0));
        assert!(matches!(put, Err(Error::Refused(Refusal::MissingRight(Rights::WRITE)))));

        let mut altered = descriptor(&mut origin, "sealed");
        assert_eq!(altered[RIGHTS], Rights::READ.bits());
        altered[RIGHTS] = Rights::all().bits();
        switch_to(&mut origin, &altered);
        assert_eq!(origin.store(b"variable"), Err(Failure::WrongKey), "on {driver}");
        assert_eq!(origin.add(0, 1), Err(Failure::WrongKey), "on {driver}");
        assert_eq!(origin.fetch(8).unwrap(), b"constant");
    }
}

#[test]
fn on_tcp_a_key_that_is_nearly_right_or_has_died_is_refused() {
    other_plays(|driver, line| {
        let engine = on(driver).build_engine(1).unwrap();
        let first = region(&engine, "allocated", REGION_BYTES);
        line.say(engine.address());
        line.pause();
        engine.deregister(&first).unwrap();
        drop(first);
        let _successor = region(&engine, "allocated", REGION_BYTES);
        line.say("replaced");
        line.pause();
    });
    let mut target = Other::start(Driver::Tcp);
    let mut origin = Origin::new(on(Driver::Tcp), target.line.hear(), "allocated");
    let assert_refused = |origin: &mut Origin, descriptor: &[u8]| {
        switch_to(origin, descriptor);
        for length in [8, 100_000] {
            assert_eq!(origin.store(&vec![1; length]), Err(Failure::WrongKey));
            assert_eq!(origin.fetch(length as u64), Err(Failure::WrongKey));
        }
        assert_eq!(origin.add(0, 1), Err(Failure::WrongKey));
    };
    let first = descriptor(&mut origin, "allocated");
    for at in SECRET {
        let mut guess = first.clone();
        guess[at] ^= 1;
        assert_refused(&mut origin, &guess);
    }
    switch_to(&mut origin, &first);
    assert!(origin.fetch(100_000).unwrap() == [0; 100_000]);

    target.line.say("replace it");
    target.line.pause();
    assert_refused(&mut origin, &first);
    let second = descriptor(&mut origin, "allocated");
    assert_ne!(first[SECRET], second[SECRET]);
    switch_to(&mut origin, &second);
    assert!(origin.fetch(100_000).unwrap() == [0; 100_000]);
}

#[test]
fn another_user_gets_in_with_the_address_and_not_with_the_port() {
    other_plays(|driver, line| {
        // SAFETY: this touches no memory.
        assert_eq!(unsafe { libc::setuid(65_534) }, 0);
        let engine = on(driver).build_engine(1).unwrap();
        let peer = engine.connect(line.hear::<SocketAddr>().into()).unwrap();
        let error = peer.import_published("allocated", PATIENCE).unwrap_err();
        assert!(matches!(error, Error::Token { .. }), "{error}");
        line.say("refused");
        let mut origin = Origin::new(on(driver), line.hear::<Address>(), "allocated");
        line.say(origin.add(0, 1).unwrap());
    });
    // SAFETY: this touches no memory.
    if unsafe { libc::geteuid() } != 0 {
        let note = "SKIPPED: only root can start a process of another user\n";
        return std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    let owner = on(Driver::Tcp).build_engine(2).unwrap();
    let target = region(&owner, "allocated", 8);
    let mut other = Other::start(Driver::Tcp);
    other.line.say(owner.address().to_string().split('/').nth(2).unwrap());
    assert_eq!((&*other.line.hear::<String>(), owner.event()), ("refused", None));
    other.line.say(owner.address());
    assert_eq!(other.line.hear::<u64>(), 0);
    assert_eq!(target.to_vec().unwrap(), 1_u64.to_ne_bytes());
}

/// For how long all threads of a process have run.
fn cpu_time(process: &Other) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the calls write only `clock` and `time`.
    unsafe {
        assert_eq!(libc::clock_getcpuclockid(process.id() as i32, &mut clock), 0);
        assert_eq!(libc::clock_gettime(clock, &mut time), 0);
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn an_idle_engine_sleeps_until_a_peer_needs_it() {
    other_plays(tidewire_test_support::target::serve);
    for driver in drivers() {
        let mut target = Other::start(driver);
        let mut origin = Origin::new(on(driver), target.line.hear(), "revocable");
        for round in 0..2 {
            assert_eq!(origin.add(0, 1), Ok(round));
            std::thread::sleep(Duration::from_millis(100));
            let before = cpu_time(&target);
            std::thread::sleep(Duration::from_secs(1));
            let used = cpu_time(&target) - before;
            println!("an idle engine on {driver} has used {used:?} of CPU in a second");
            assert!(used < Duration::from_millis(20));
        }
        assert_eq!(origin.add(0, 1), Ok(2));
    }
}

//! Children that are forked without `exec`, and the sockets that they and a shutdown leave open.

use crate::origin::Origin;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tidewire::{Address, CopyHooks, Driver, Engine, Error, Group, Peer, Reason, Refusal, Rights};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::dial;
use tidewire_test_support::process::{
    Other, eventually, is_alone, open_files, other_plays, set_limit,
};
use tidewire_test_support::settings::{drivers, on};
use tidewire_test_support::target::{KINDS, REGION_BYTES, region};

/// Lets a child play `part` with its copy of a value, and gives the parent's back with the child's id.
fn fork<T>(value: T, part: impl FnOnce(T)) -> (T, libc::pid_t) {
    // SAFETY: no other test runs in this process, and the C library's own locks survive a fork.
    match unsafe { libc::fork() } {
        0 => {
            let has_failed = catch_unwind(AssertUnwindSafe(|| part(value))).is_err();
            // SAFETY: this touches no memory.
            unsafe { libc::_exit(has_failed.into()) }
        }
        child => (value, child),
    }
}

fn in_child<T>(value: T, part: impl FnOnce(T)) -> T {
    let ((value, child), mut status) = (fork(value, part), 0);
    // SAFETY: the kernel writes only `status`.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    value
}

fn sockets() -> Vec<String> {
    open_files().into_iter().filter(|file| file.starts_with("socket:")).collect()
}

/// An engine that has a socket of every kind, as a caller and as a callee.
fn busy_engine(driver: Driver) -> (Engine, [Peer; 2]) {
    let engine = on(driver).lanes_per_rail(2).build_engine(2).unwrap();
    let _target = region(&engine, KINDS[0], 8);
    let peers = [(); 2].map(|()| {
        let peer = engine.connect(engine.address()).unwrap();
        let remote = peer.import_published(KINDS[0], PATIENCE).unwrap();
        peer.fetch_add(remote.at(0), 1).unwrap().wait(PATIENCE).unwrap();
        peer
    });
    (engine, peers)
}

#[test]
fn a_shutdown_closes_every_socket_while_handles_live() {
    if !is_alone(&[]) {
        return;
    }
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    for driver in drivers() {
        let before = sockets();
        let (engine, peers) = busy_engine(driver);
        let _unanswered = engine.connect(mute.local_addr().unwrap().into()).unwrap();
        let stranger = TcpStream::connect(engine.address().socket()).unwrap();
        // The listener takes callers in turn, so it has the stranger by then.
        engine.connect(engine.address()).unwrap().wait_connected(PATIENCE).unwrap();
        peers[0].replace_lane(0).unwrap();
        engine.shutdown();
        drop(stranger);
        assert_eq!(sockets(), before, "on {driver}");

        let group = Group::builder().engine(on(driver)).join_as(0, 1).unwrap();
        group.route(0).unwrap();
        group.leave();
        assert_eq!(sockets(), before, "a group on {driver}");
    }
}

#[test]
fn an_engine_that_a_hook_has_wrecked_closes_every_socket() {
    struct Broken;
    impl CopyHooks for Broken {
        fn read(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
            panic!("this hook is broken on purpose");
        }

        fn write(&self, _: u64, _: &[u8]) -> io::Result<()> {
            panic!("this hook is broken on purpose");
        }
    }
    if !is_alone(&[]) {
        return;
    }
    for driver in drivers() {
        let before = sockets();
        let (engine, [peer, _]) = busy_engine(driver);
        let hooked = engine.register_hooks(Broken, 8, Rights::ATOMIC).unwrap();
        let remote = peer.import(hooked.descriptor()).unwrap();
        let add = || peer.fetch_add(remote.at(0), 1)?.wait(PATIENCE);
        assert!(!matches!(catch_unwind(AssertUnwindSafe(add)), Ok(Ok(_))));
        engine.shutdown();
        assert_eq!(sockets(), before, "on {driver}");
    }
}

#[test]
fn a_child_has_no_socket_of_its_parent_even_at_its_limit_of_descriptors() {
    if !is_alone(&[]) {
        return;
    }
    for driver in drivers() {
        let before = sockets();
        let (_engine, peers) = busy_engine(driver);
        let limit = set_limit(libc::RLIMIT_NOFILE, 256);
        let hoard = Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
        drop(in_child(hoard, |hoard| {
            drop(hoard);
            assert_eq!(sockets(), before, "on {driver}");
        }));
        set_limit(libc::RLIMIT_NOFILE, limit);
        peers.iter().for_each(|peer| _ = peer.ping(PATIENCE).unwrap());
    }
}

#[test]
fn a_child_has_no_socket_that_another_thread_was_opening_or_closing() {
    if !is_alone(&[]) {
        return;
    }
    let (before, is_done) = (sockets(), AtomicBool::new(false));
    let engines = Vec::from_iter(drivers().into_iter().map(|it| on(it).build_engine(1).unwrap()));
    let meeting = TcpListener::bind("127.0.0.79:0").unwrap().local_addr().unwrap().to_string();
    let join = |rank| Group::builder().meeting(&meeting).timeout(PATIENCE).join_as(rank, 2);
    std::thread::scope(|scope| {
        let host = scope.spawn(|| join(0).unwrap());
        eventually(|| TcpStream::connect(&meeting).is_ok());
        scope.spawn(|| {
            for engine in engines.iter().cycle().take_while(|_| !is_done.load(Relaxed)) {
                let peer = engine.connect(engine.address()).unwrap();
                peer.wait_connected(PATIENCE).and_then(|()| peer.abort()).unwrap();
            }
        });
        let forks = || (0..100).for_each(|_| in_child((), |()| assert_eq!(sockets(), before)));
        let outcome = catch_unwind(AssertUnwindSafe(forks));
        is_done.store(true, Relaxed);
        let _groups = (join(1).unwrap(), host.join().unwrap());
        outcome.unwrap();
    });
}

#[test]
fn a_child_that_drops_what_it_inherited_closes_none_of_its_own_files() {
    if !is_alone(&[]) {
        return;
    }
    for driver in drivers() {
        let mut worker = on(driver).build().unwrap();
        let endpoint = worker.connect(worker.address()).unwrap();
        worker.wait_connected(endpoint, PATIENCE).unwrap();
        in_child(worker, |worker| {
            let _own = [(); 64].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let before = sockets();
            drop(worker);
            assert_eq!(sockets(), before, "on {driver}");
            in_child((), |()| assert_eq!(sockets(), before, "in a grandchild on {driver}"));
        });
    }
}

#[test]
fn a_child_that_drops_what_it_inherited_leaves_the_parent_connected() {
    if !is_alone(&[]) {
        return;
    }
    for driver in drivers() {
        let engine = on(driver).build_engine(2).unwrap();
        let target = region(&engine, KINDS[0], REGION_BYTES);
        let origin = Origin::new(on(driver), engine.address(), KINDS[0]);
        let flush = engine.flush_all().unwrap();
        let (mut origin, flush, _target, _engine) = in_child((origin, flush, target, engine), drop);

        assert_eq!([origin.add(0, 1), origin.add(0, 1)], [Ok(0), Ok(1)], "on {driver}");
        origin.worker.ping(origin.endpoint, PATIENCE).unwrap();
        assert_eq!(origin.worker.counters().lanes_retired, 0, "on {driver}");
        drop(flush);
    }
}

#[test]
fn a_child_is_refused_what_it_inherited_and_reaches_its_parent_with_a_worker_of_its_own() {
    if !is_alone(&[]) {
        return;
    }
    for driver in drivers() {
        let engine = on(driver).build_engine(1).unwrap();
        let target = region(&engine, KINDS[0], 8);
        let peer = dial(&engine, engine.address());
        let remote = peer.import(target.descriptor()).unwrap();
        let flow = peer.put_flow(&target, remote).unwrap();
        in_child(on(driver).build().unwrap(), |mut worker| {
            for error in [
                engine.allocate(1, Rights::READ).err(),
                engine.deregister(&target).err(),
                peer.get_flow(&target, remote).err(),
                flow.submit(&[], PATIENCE).err(),
                flow.try_submit(&[]).err(),
            ] {
                let Some(Error::Refused(Refusal::Invalid(text))) = error else {
                    panic!("{error:?}")
                };
                assert!(text.contains("after a fork"));
            }
            assert!(catch_unwind(AssertUnwindSafe(|| worker.sleep(PATIENCE))).is_err());
            assert_eq!(Origin::new(on(driver), engine.address(), KINDS[0]).add(0, 7), Ok(0));
        });
        assert_eq!(target.to_vec().unwrap(), 7_u64.to_ne_bytes());
    }
}

#[test]
fn a_child_that_outlives_its_parent_hides_no_death_and_holds_no_port() {
    other_plays(|driver, line| {
        // No other test takes a port of this address meanwhile.
        let engine = on(driver).listen(([127, 0, 0, 78], 0)).build_engine(1).unwrap();
        let _target = region(&engine, KINDS[0], REGION_BYTES);
        line.say(engine.address());
        line.pause();
        fork(line, |line| {
            line.say("forked");
            line.pause();
            line.say("alive");
        });
        std::thread::sleep(PATIENCE);
    });
    for driver in drivers() {
        let mut parent = Other::start(driver);
        let address: Address = parent.line.hear();
        let mut origin = Origin::new(on(driver), address, KINDS[0]);
        parent.line.say("fork");
        assert_eq!(parent.line.hear::<String>(), "forked");
        parent.kill();

        assert_eq!(origin.ending(), Reason::ControlLost, "on {driver}");
        on(driver).listen(address.socket()).build().unwrap();
        parent.line.say("are you there?");
        assert_eq!(parent.line.hear::<String>(), "alive");
    }
}

#[test]
fn a_program_that_is_started_inherits_no_descriptor() {
    if !is_alone(&[]) {
        return;
    }
    let inherited = || Command::new("ls").arg("/proc/self/fd").output().unwrap().stdout;
    let before = inherited();
    for driver in drivers() {
        let engine = on(driver).build_engine(2).unwrap();
        let _target = region(&engine, KINDS[0], REGION_BYTES);
        let mut origin = Origin::new(on(driver), engine.address(), KINDS[0]);
        assert_eq!(origin.add(0, 1), Ok(0));
        assert_eq!(inherited(), before, "on {driver}");
    }
}

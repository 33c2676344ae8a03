//! Much work at once, and many peers.

use crate::origin::Origin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use tidewire::{Address, Descriptor, Driver, Engine, Event, Peer, Rights};
use tidewire_test_support::process::{Line, Other, is_alone, open_files, other_plays, set_limit};
use tidewire_test_support::settings::{drivers, limits, on};
use tidewire_test_support::target::{KINDS, region};
use tidewire_test_support::{PATIENCE, pattern};

const FLOOD_BYTES: u64 = 8 << 20;
const PEERS: u64 = 256;

fn next_peer(engine: &Engine) -> Peer {
    let event = engine.wait_event(PATIENCE).unwrap();
    let Event::Connected { endpoint, .. } = event else { panic!("{event:?}") };
    engine.peer(endpoint).unwrap()
}

/// One of two sides that each keep far more puts and gets going than any socket or ring holds. A
/// region is its side's bytes, then room for the other's puts, then room for its own gets.
fn flood(engine: &Engine, peer: &Peer, side: u64, line: &mut Line) {
    let [ours, theirs] = [side, 1 - side].map(|seed| pattern(seed, FLOOD_BYTES as usize));
    for kind in KINDS {
        let local = region(engine, kind, 3 * FLOOD_BYTES);
        local.write(0, &ours).unwrap();
        line.say(local.descriptor());
        let remote = peer.import(&line.hear()).unwrap();
        let requests = [(); 6].map(|()| {
            let put = peer.put(local.slice(0, FLOOD_BYTES), remote.at(FLOOD_BYTES));
            [put, peer.get(local.slice(2 * FLOOD_BYTES, FLOOD_BYTES), remote.at(0))]
        });
        for request in requests.into_iter().flatten().chain([peer.flush()]) {
            request.unwrap().wait(PATIENCE).unwrap();
        }
        line.say("done");
        line.pause();
        assert!(local.to_vec().unwrap() == [&ours[..], &theirs, &theirs].concat(), "{kind}");
    }
    line.say("checked");
    assert_eq!(line.hear::<String>(), "checked");
}

#[test]
fn two_peers_that_flood_each_other_both_finish() {
    other_plays(|driver, line| {
        let engine = on(driver).build_engine(1).unwrap();
        line.say(engine.address());
        flood(&engine, &next_peer(&engine), 1, line);
    });
    for driver in drivers() {
        let (engine, mut other) = (on(driver).build_engine(1).unwrap(), Other::start(driver));
        engine.connect(other.line.hear()).unwrap();
        flood(&engine, &next_peer(&engine), 0, &mut other.line);
    }
}

/// Adds 1 again and again until `is_over`, and returns how often. It calls `going` on the way.
fn count(driver: Driver, owner: Address, going: impl FnOnce(), is_over: &AtomicBool) -> u64 {
    let (mut origin, mut added) = (Origin::new(on(driver), owner, "counter"), 0);
    let mut going = Some(going);
    while !is_over.load(Relaxed) {
        let adds = [(); 32].map(|()| origin.worker.fetch_add(origin.remote.at(0), 1).unwrap());
        let mut olds = adds.map(|add| origin.wait(add).unwrap());
        olds.sort_unstable();
        assert!(olds.windows(2).all(|pair| pair[0] < pair[1]));
        added += 32;
        going.take_if(|_| added >= 5000).into_iter().for_each(|going| going());
        thread::yield_now();
    }
    added
}

/// Peers on shm and tcp are in processes of their own, and the one on `inner` is in this one.
fn add_to_one_counter(inner: Driver) {
    let is_over = &AtomicBool::new(false);
    other_plays(|driver, line| {
        let (owner, (going, has_gone)) = (line.hear(), std::sync::mpsc::channel());
        thread::scope(|scope| {
            let adder =
                scope.spawn(move || count(driver, owner, move || going.send(()).unwrap(), is_over));
            has_gone.recv().unwrap();
            line.say("going");
            line.pause();
            is_over.store(true, Relaxed);
            line.say(adder.join().unwrap());
        });
    });
    let drivers = [Driver::Shm, Driver::Tcp, inner];
    let engine = on(inner).drivers(drivers).build_engine(2).unwrap();
    let counter = engine.allocate(8, Rights::ATOMIC).unwrap();
    engine.publish("counter", &counter).unwrap();
    let mut others = [Driver::Shm, Driver::Tcp].map(|driver| {
        let mut other = Other::start(driver);
        other.line.say(engine.address());
        assert_eq!(next_peer(&engine).route().unwrap().driver, driver);
        other
    });
    others.iter_mut().for_each(|other| other.line.pause());
    let going = || {
        assert_eq!(next_peer(&engine).route().unwrap().driver, inner);
        is_over.store(true, Relaxed);
    };
    let ours = count(inner, engine.address(), going, is_over);
    let theirs = others.map(|mut other| {
        other.line.say("stop");
        other.line.hear::<u64>()
    });
    println!("{theirs:?} on shm and tcp, and {ours} on {inner}");
    assert_eq!(counter.to_vec().unwrap(), (ours + theirs[0] + theirs[1]).to_ne_bytes());
}

#[test]
fn peers_on_shm_tcp_and_loopback_lose_no_update_of_one_counter() {
    add_to_one_counter(Driver::Loopback);
}

#[test]
#[ignore = "needs the NIC model"]
fn peers_on_shm_tcp_and_mlx5_lose_no_update_of_one_counter() {
    add_to_one_counter(Driver::Mlx5);
}

/// Connects many workers, and has each mark its own word and count itself.
fn be_a_crowd(driver: Driver, line: &mut Line) {
    let (owner, board): (Address, Descriptor) = (line.hear(), line.hear());
    let small = limits(|limits| {
        (limits.requests, limits.endpoints, limits.lanes, limits.regions) = (8, 1, 1, 4);
        (limits.remotes, limits.batches, limits.tasks, limits.slices) = (1, 0, 0, 0);
    });
    let builder = on(driver).limits(small).bounce_buffer_bytes(0);
    let mut crowd: Vec<_> = (0..PEERS).map(|_| builder.clone().build().unwrap()).collect();
    let endpoints: Vec<_> = crowd.iter_mut().map(|worker| worker.connect(owner).unwrap()).collect();
    tidewire_test_support::process::eventually(|| {
        crowd.iter_mut().for_each(|worker| worker.sleep(std::time::Duration::ZERO));
        let mut all = crowd.iter().zip(&endpoints);
        all.all(|(worker, &endpoint)| worker.endpoint_info(endpoint).unwrap().connected)
    });
    let work = crowd.iter_mut().zip(endpoints).zip(1..).map(|((worker, endpoint), number)| {
        let remote = worker.import(endpoint, &board).unwrap();
        let mark = worker.fetch_add(remote.at(8 * number), number).unwrap();
        [mark, worker.fetch_add(remote.at(0), 1).unwrap(), worker.notify(endpoint, b"hi").unwrap()]
    });
    for (requests, worker) in work.collect::<Vec<_>>().into_iter().zip(&mut crowd) {
        requests.into_iter().for_each(|request| _ = worker.wait(request, PATIENCE).unwrap());
    }
    line.say("done");
    line.pause();
}

#[test]
fn one_engine_serves_256_peers() {
    other_plays(be_a_crowd);
    if !is_alone(&[]) {
        return;
    }
    set_limit(libc::RLIMIT_NOFILE, 4096);
    for driver in drivers() {
        let (engine, mut crowd) = (on(driver).build_engine(1).unwrap(), Other::start(driver));
        let board = region(&engine, "allocated", 8 * (PEERS + 1));
        crowd.line.say(format!("{}\n{}", engine.address(), board.descriptor()));
        assert_eq!(crowd.line.hear::<String>(), "done");
        let expected: Vec<_> =
            [PEERS].into_iter().chain(1..=PEERS).flat_map(u64::to_ne_bytes).collect();
        assert!(board.to_vec().unwrap() == expected);
        let mut greeters = Vec::new();
        for _ in 0..PEERS {
            let peer = engine.wait_notification(PATIENCE).unwrap().peer().clone();
            assert!(peer.route().unwrap().driver == driver && !greeters.contains(&peer));
            greeters.push(peer);
        }
        eprintln!("{PEERS} peers on {driver} take {} file descriptors", open_files().len());
    }
}

//! Which drivers a worker starts, and which one each peer gets.

use crate::origin::{Origin, reach};
use tidewire::Driver::{Mlx5, Shm, Tcp};
use tidewire::{Address, Builder, Driver, Error, Reason, Worker};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::dial;
use tidewire_test_support::process::{
    Other, is_alone, mappings, open_files, other_plays, set_limit,
};
use tidewire_test_support::settings::on;
use tidewire_test_support::target::serve;

fn rails(worker: &Worker) -> Vec<Driver> {
    worker.rails().iter().map(|rail| rail.driver).collect()
}

/// The drivers of a worker, its sockets, and whether it has shared memory and libibverbs.
fn traces(builder: Builder) -> (Vec<Driver>, usize, bool, bool) {
    let sockets = || open_files().iter().filter(|file| file.starts_with("socket:")).count();
    let (before, worker) = (sockets(), builder.build().unwrap());
    (rails(&worker), sockets() - before, mappings("memfd:") > 0, mappings("libibverbs") > 0)
}

#[test]
fn one_engine_holds_peers_on_different_drivers_and_says_why() {
    other_plays(serve);
    let engine = on(Shm).drivers([Tcp, Shm]).build_engine(1).unwrap();
    let peers = [(Shm, "first choice"), (Tcp, "the peer has no shm")].map(|(driver, reason)| {
        let mut target = Other::start(driver);
        let peer = dial(&engine, target.line.hear());
        let route = peer.route().unwrap();
        assert!(route.driver == driver && route.reason.contains(reason), "{route}");
        (peer, target)
    });
    let local = engine.allocate(100_000, tidewire::Rights::empty()).unwrap();
    for (byte, (peer, _)) in (1..).zip(&peers) {
        let remote = peer.import_published("allocated", PATIENCE).unwrap();
        local.write(0, &[byte; 50_000]).unwrap();
        let _put = peer.put(local.slice(0, 50_000), remote.at(0)).unwrap();
        peer.fence().unwrap();
        peer.get(local.slice(50_000, 50_000), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
        assert!(local.to_vec().unwrap() == [byte; 100_000]);
    }
}

#[test]
fn an_excluded_driver_leaves_no_trace() {
    if is_alone(&["TIDEWIRE_DRIVERS=tcp"]) {
        // The one socket is the listener. A driver has none until it has a lane.
        assert_eq!(traces(Worker::builder()), (vec![Tcp], 1, false, false));
        assert_eq!(traces(Worker::builder().driver(Shm)), (vec![Shm], 1, true, false));
        assert_eq!(traces(Worker::builder().drivers([Tcp, Shm])), (vec![Shm, Tcp], 1, true, false));
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn libibverbs_is_loaded_only_if_an_rdma_driver_is_allowed() {
    if is_alone(&[]) {
        assert!(!traces(Worker::builder().drivers([Shm, Tcp])).3);
        let (drivers, _, _, has_verbs) = traces(Worker::builder());
        assert_eq!((drivers, has_verbs), (vec![Shm, Mlx5, Tcp], true));
    }
}

#[test]
fn a_driver_that_does_not_start_leaves_the_others_working() {
    other_plays(|_, line| {
        tidewire_test_support::target::serve_with(on(Shm).drivers([Shm, Tcp]), line)
    });
    if !is_alone(&[]) {
        return;
    }
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    // Shared memory counts as a file.
    let old = set_limit(libc::RLIMIT_FSIZE, 0);
    let (both, alone) = (on(Shm).drivers([Shm, Tcp]).build(), on(Shm).build());
    set_limit(libc::RLIMIT_FSIZE, old);
    let message = alone.unwrap_err().to_string();
    assert!(message.contains("shm does not start") && message.contains("too large"), "{message}");

    let (mut worker, mut target) = (both.unwrap(), Other::start(Shm));
    assert_eq!(rails(&worker), [Tcp]);
    let (_, remote) = reach(&mut worker, target.line.hear(), "allocated");
    let add = worker.fetch_add(remote.at(0), 1).unwrap();
    assert_eq!(worker.wait(add, PATIENCE).unwrap(), 0);
}

#[test]
fn an_error_names_the_address_the_step_and_the_likely_cause() {
    other_plays(serve);
    let mut target = Other::start(Shm);
    let address: Address = target.line.hear();
    let fails = |builder: Builder, expected: Reason, words: &[&str]| {
        let mut worker = builder.build().unwrap();
        let endpoint = worker.connect(address).unwrap();
        let error = worker.wait_connected(endpoint, PATIENCE).unwrap_err();
        let message = error.to_string();
        println!("{message}");
        assert!(matches!(error, Error::Connect { reason, .. } if reason == expected), "{message}");
        assert!(message.contains(&address.socket().to_string()), "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    };
    fails(on(Tcp), Reason::NoCommonFabric, &["no fabric in common", "while choosing a driver"]);
    assert_eq!(Origin::new(on(Shm), address, "allocated").add(0, 1), Ok(0));
    target.freeze();
    let hasty = on(Shm).timeout(std::time::Duration::from_millis(100));
    fails(hasty, Reason::TimedOut, &["in the handshake", "makes no progress"]);
    drop(target);
    fails(on(Shm), Reason::ControlLost, &["while making the TCP connection", "nothing listens"]);
}

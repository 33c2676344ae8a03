//! Many callers, many peers, and engines that have gone to sleep.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use tidewire::{
    Batch, Engine, FlushAll, OwnedNotification, Peer, Pinning, RegionOptions, Request, Rights,
};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::dial;
use tidewire_test_support::engines::{connect, engine, run};
use tidewire_test_support::settings::builder;

#[test]
fn handles_and_futures_can_cross_threads() {
    fn is_shareable<T: Send + Sync + Unpin + 'static>() {}
    fn send<T: Send>(future: T) -> T {
        future
    }
    is_shareable::<(Engine, Peer, Request, Batch, FlushAll, OwnedNotification)>();
    let engine = engine(1);
    let peer = engine.connect(engine.address()).unwrap();
    run(send(async {
        peer.connected().await?;
        peer.notify(b"to myself")?.await?;
        engine.next_notification().await.map(|notice| assert_eq!(notice.bytes(), b"to myself"))
    }))
    .unwrap();
}

/// On a NIC, the last step may be a completion, with no message on the control channel behind it.
#[test]
fn a_future_is_woken_by_whichever_step_completes_its_connection() {
    let engine = engine(1);
    for _ in 0..300 {
        let peer = engine.connect(engine.address()).unwrap();
        run(peer.connected()).unwrap();
        peer.close().unwrap();
        run(peer.closed()).unwrap();
    }
}

#[test]
fn callers_that_share_peers_lose_no_update_and_get_their_own_results() {
    let (near, far) = (engine(2), engine(2));
    for pinning in [Pinning::Always, Pinning::Never] {
        let counter = far.allocate(8, RegionOptions::new(Rights::ATOMIC).pinning(pinning)).unwrap();
        let peers = [(); 2].map(|()| connect(&near, &far).0);
        let remotes = peers.each_ref().map(|peer| peer.import(counter.descriptor()).unwrap());
        let add = |caller: usize| {
            let request = peers[caller % 2].fetch_add(remotes[caller % 2].at(0), 1).unwrap();
            if caller < 3 { request.wait(PATIENCE) } else { run(request) }.unwrap()
        };
        let seen: HashSet<u64> = std::thread::scope(|scope| {
            let callers = [0, 1, 2, 3, 4, 5]
                .map(|caller| scope.spawn(move || [(); 100].map(|()| add(caller))));
            callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
        });
        assert_eq!(seen, (0..600).collect());
    }
}

#[test]
fn more_futures_than_are_woken_at_a_time_all_end() {
    use std::task::{Context, Wake, Waker};
    struct Counter(std::sync::mpsc::Sender<()>);
    impl Wake for Counter {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }

    let (rig, (sender, woken)) =
        (tidewire_test_support::engines::Stalled::new(builder()), std::sync::mpsc::channel());
    let waker = Waker::from(std::sync::Arc::new(Counter(sender)));
    let mut gets = [(); 100].map(|()| rig.peer.get(rig.local.all(), rig.remote.at(0)).unwrap());
    for get in &mut gets {
        assert!(std::pin::Pin::new(get).poll(&mut Context::from_waker(&waker)).is_pending());
    }
    rig.peer.abort().unwrap();
    gets.iter().for_each(|_| woken.recv_timeout(PATIENCE).unwrap());
    assert!(gets.iter().all(|get| matches!(get.result(), Some(Err(_)))));
}

#[test]
fn each_notification_goes_to_one_of_several_readers() {
    let (near, far) = (engine(1), engine(2));
    let peers = [(); 2].map(|()| connect(&near, &far).0);
    let mut read: Vec<u8> = std::thread::scope(|scope| {
        let blocking =
            scope.spawn(|| [(); 50].map(|()| far.wait_notification(PATIENCE).unwrap().bytes()[0]));
        let awaiting =
            scope.spawn(|| [(); 50].map(|()| run(far.next_notification()).unwrap().bytes()[0]));
        for number in 0..100 {
            loop {
                match peers[usize::from(number % 2)].notify(&[number]) {
                    Err(error) if error.is_full() => std::thread::yield_now(),
                    notify => break notify.unwrap().detach(),
                }
            }
        }
        [blocking, awaiting].into_iter().flat_map(|reader| reader.join().unwrap()).collect()
    });
    read.sort_unstable();
    assert_eq!(read, Vec::from_iter(0..100));
}

#[test]
fn sleeping_engines_serve_without_any_call() {
    let (near, far) = (engine(1), engine(1));
    let options = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
    let (counter, (peer, _)) = (far.allocate(8, options).unwrap(), connect(&near, &far));
    let remote = peer.import(counter.descriptor()).unwrap();
    for count in 0..20 {
        std::thread::sleep(Duration::from_micros(150 * count));
        assert_eq!(run(peer.fetch_add(remote.at(0), 1).unwrap()).unwrap(), count);
    }
}

#[test]
fn an_engine_serves_256_peers_and_further_paths_find_their_thread() {
    let (near, far) = (engine(1), engine(3));
    let counter = far.allocate(8, Rights::ATOMIC).unwrap();
    let peers: Vec<_> = (0..256).map(|_| near.connect(far.address()).unwrap()).collect();
    for (count, peer) in (0..).zip(&peers) {
        peer.wait_connected(PATIENCE).unwrap();
        let remote = peer.import(counter.descriptor()).unwrap();
        assert_eq!(peer.fetch_add(remote.at(0), 1).unwrap().wait(PATIENCE).unwrap(), count);
    }
    drop((peers, near, far));

    // The same socket again, as an address that looks different.
    let again = (std::net::Ipv4Addr::LOCALHOST.to_ipv6_mapped(), 0);
    let far = builder().alternative(again).token("token").build_engine(3).unwrap();
    let near = builder().token("token").build_engine(1).unwrap();
    let first = format!("[{}]:{}", again.0, far.address().socket().port()).parse().unwrap();
    if std::net::TcpStream::connect::<std::net::SocketAddr>(first).is_err() {
        return eprintln!("SKIPPED: further paths, since there are no IPv6 sockets");
    }
    for _ in 0..3 {
        let (peer, started) = (near.connect(first.into()).unwrap(), Instant::now());
        while peer.control_paths().unwrap() < 2 {
            assert!(started.elapsed() < PATIENCE);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Prints what an idle engine costs, how long it takes to wake, and how long a waited put takes.
#[test]
#[ignore = "a measurement: run it alone"]
fn measure_idling_and_waiting() {
    // Only the progress thread's time: the NIC model has a thread of its own.
    let cpu = || -> Duration {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        tasks
            .filter(|task| read(task.join("comm")) == "tidewire-0\n")
            .map(|task| read(task.join("schedstat")).split(' ').next().unwrap().parse().unwrap())
            .map(Duration::from_nanos)
            .sum()
    };
    let engine = engine(1);
    let (region, peer) =
        (engine.allocate(16, Rights::all()).unwrap(), engine.connect(engine.address()).unwrap());
    peer.wait_connected(PATIENCE).unwrap();
    let remote = peer.import(region.descriptor()).unwrap();
    let mut times = [(); 20_000].map(|()| {
        let started = Instant::now();
        peer.put(region.slice(0, 8), remote.at(8)).unwrap().wait(PATIENCE).unwrap();
        started.elapsed()
    });
    times.sort_unstable();
    println!("put and wait: median {:?}, 99th percentile {:?}", times[10_000], times[19_800]);

    let other = tidewire_test_support::engines::engine(1);
    let sender = dial(&other, engine.address());
    let mut times = [(); 21].map(|()| {
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| engine.wait_notification(PATIENCE).map(|_| Instant::now()));
            std::thread::sleep(Duration::from_millis(100));
            let started = Instant::now();
            sender.notify(b"wake up").unwrap().detach();
            reader.join().unwrap().unwrap() - started
        })
    });
    times.sort_unstable();
    println!("a notification between sleeping engines: median {:?}", times[10]);
    drop(other);

    let (before, span) = (cpu(), Duration::from_secs(5));
    assert!(engine.wait_notification(span).is_err());
    println!("idle: {:.4}% of a core", 100.0 * (cpu() - before).div_duration_f64(span));
}

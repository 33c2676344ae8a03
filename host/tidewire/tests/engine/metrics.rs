//! An engine's metrics as text. The tests of the Python package give them to Prometheus.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use tidewire::{BatchOptions, Rights, Task};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::{Stalled, connect, engine};
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::serve;

/// The sum of a metric's series that have this in their labels.
fn sum(text: &str, name: &str, label: &str) -> f64 {
    let series = text.lines().filter_map(|line| line.strip_prefix(&format!("tidewire_{name}{{")));
    series
        .filter(|line| line.contains(label))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

#[test]
fn work_is_counted_by_driver_over_all_threads() {
    let (near, far) = (engine(2), engine(1));
    let [local, target] = [&near, &far].map(|engine| engine.allocate(100, Rights::WRITE).unwrap());
    let peers = [(); 2].map(|()| connect(&near, &far).0);
    for peer in &peers {
        let task = Task::Put(local.all(), peer.import(target.descriptor()).unwrap().at(0));
        peer.submit_batch(&[task], &BatchOptions::new()).unwrap().wait(PATIENCE).unwrap();
    }
    let (text, driver) =
        (near.metrics(), format!("driver=\"{}\"", peers[0].route().unwrap().driver));
    let sums = ["posted_bytes_total", "peers", "batch_duration_seconds_count", "failures_total"];
    assert_eq!(sums.map(|name| sum(&text, name, &driver)), [200.0, 2.0, 2.0, 0.0], "{text}");
    assert_eq!(sum(&text, "batch_duration_seconds_bucket", "le=\"+Inf\""), 2.0);
    assert!(text.ends_with("# EOF\n"));
}

#[test]
fn queues_have_their_depths_and_failures_their_causes() {
    let Stalled { engine, peer, mut far, local, target, remote } = Stalled::new(builder());
    let get = peer.get(local.all(), remote.at(0)).unwrap();
    assert_eq!(sum(&engine.metrics(), "queue_depth", "\"requests\""), 1.0);
    far.deregister(&target).unwrap();
    serve(&mut far, || get.result()).unwrap_err();
    assert_eq!(sum(&engine.metrics(), "failures_total", "cause=\"WrongKey\""), 1.0);
}

#[test]
fn the_engines_of_a_process_share_one_server_and_a_taken_port_is_an_error() {
    let taken = TcpListener::bind("127.0.0.77:0").unwrap();
    let address = taken.local_addr().unwrap();
    let build = || builder().metrics(address).build_engine(1);
    assert!(build().unwrap_err().to_string().contains(&format!("serve metrics on {address}")));
    drop(taken);
    let engines_served = || {
        let (mut stream, mut text) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut text).unwrap();
        text.matches("tidewire_pending_task_bytes{").count()
    };
    let [first, _second] = [(); 2].map(|()| build().unwrap());
    assert_eq!(engines_served(), 2);
    drop(first);
    assert_eq!(engines_served(), 1);
}

//! Tests that need a process, or a network, to themselves. Each runs again as a child for that.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use tidewire_core::driver::{Cause, Destination, Driver, Event, LaneId, Payload, Setup};

use crate::rails::{LANE, MEBIBYTE, Pages, Rail, STRANGER, noise, until};
use crate::streams::{clog, pair};

const CHILD: &str = "TIDEWIRE_TCP_TEST_CHILD";
const UNSHARE: [&str; 3] = ["unshare", "--map-root-user", "--net"];
/// The private network has no route to this.
const UNREACHABLE: &str = "198.51.100.1:7";

/// Returns `true` in the child. The parent runs that under `wrapper`, and checks that it passes.
fn is_child(wrapper: &[&str]) -> bool {
    if std::env::var_os(CHILD).is_some() {
        return true;
    }
    let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let mut child = Command::new("env");
    child.args(wrapper).arg(program).args(["--exact", thread.name().unwrap()]).env(CHILD, "1");
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
    false
}

/// Returns `true` in a child whose network has nothing but its own loopback device.
fn has_own_network() -> bool {
    let trial = Command::new("env").args(UNSHARE).args(["ip", "link", "set", "lo", "up"]).output();
    if std::env::var_os(CHILD).is_none() && !trial.is_ok_and(|trial| trial.status.success()) {
        let name = std::thread::current().name().unwrap().to_owned();
        _ = writeln!(std::io::stderr(), "SKIPPED {name}: it needs user namespaces, unshare and ip");
        return false;
    }
    let is_child = is_child(&UNSHARE);
    if is_child {
        ip("link set lo up");
    }
    is_child
}

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

fn resident_kibibytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Sleeps a little, for waits that take seconds.
fn nap() {
    std::thread::sleep(Duration::from_millis(5));
}

#[test]
fn a_lane_keeps_one_descriptor_until_it_is_closed() {
    if !is_child(&[]) {
        return;
    }
    let (mut client, mut server) = (Rail::new(), Rail::new());
    let (before, lanes) = (descriptors(), (0..32).map(LaneId));
    lanes.clone().for_each(|lane| client.link(&mut server, lane));
    lanes.clone().for_each(|lane| client.prove(&mut server, lane));
    assert_eq!(descriptors(), before + 2 * 32);
    for lane in lanes {
        client.tcp.close(lane);
        server.tcp.close(lane);
    }
    assert_eq!(descriptors(), before);
}

#[test]
fn a_dial_that_fails_names_the_address_and_the_likely_cause() {
    if !has_own_network() {
        return;
    }
    let gone = Rail::new().tcp.address();
    for (listener, cause) in
        [(UNREACHABLE.parse().unwrap(), "the route and firewalls"), (gone, "the peer has ended")]
    {
        let mut rail = Rail::new();
        rail.open(LANE);
        let refused = rail.connect(LANE, STRANGER, Some(listener));
        let text = refused.map_or_else(|error| error.to_string(), |()| rail.failure(LANE).1);
        let start = format!("could not dial a tcp lane to {listener}");
        assert!(text.starts_with(&start) && text.ends_with(cause), "{text}");
    }
}

#[test]
fn a_cut_link_breaks_busy_and_idle_lanes_which_work_again_once_it_is_back() {
    if !has_own_network() {
        return;
    }
    let (mut near, mut far) = (Rail::with_timeout(2000), Rail::new());
    let lanes @ [busy, _] = [0, 1].map(LaneId);
    for lane in lanes {
        near.link(&mut far, lane);
        near.prove(&mut far, lane);
    }
    // Once the kernel has acknowledged all of that, only keep-alive can break the idle lane.
    std::thread::sleep(Duration::from_millis(300));
    ip("link set lo down");
    near.send(busy, Payload::Bytes(b"late")).unwrap();
    until("two failures", || {
        nap();
        near.poll().failures.len() == 2
    });
    near.failures.sort_by_key(|(lane, _)| lane.0);
    assert_eq!(near.failures, lanes.map(|lane| (lane, Cause::RetriesExceeded)));
    assert!(near.tcp.take_error().unwrap().to_string().contains("the link"));

    ip("link set lo up");
    lanes.iter().for_each(|&lane| far.send(lane, Payload::Bytes(b"anybody?")).unwrap());
    until("the resets", || far.poll().failures.len() == 2);
    assert!(far.failures.iter().all(|&(_, cause)| cause == Cause::Stopped));
    assert_eq!(far.messages, []);
    near.tcp.close(busy);
    far.tcp.close(busy);
    near.link(&mut far, busy);
    near.prove(&mut far, busy);
}

#[test]
fn an_idle_lane_holds_little_memory_even_after_it_was_full() {
    if !is_child(&[]) {
        return;
    }
    let ((mut near, mut far), source) = (pair(), Pages::new(&noise(1, MEBIBYTE), false));
    let empty = resident_kibibytes();
    for lane in (1..=128).map(LaneId) {
        near.link(&mut far, lane);
        near.prove(&mut far, lane);
    }
    let idle = resident_kibibytes();
    assert!(idle - empty <= 256 * 20, "256 lanes take {} KiB", idle - empty);

    clog(&mut near, &source);
    let full = resident_kibibytes();
    assert!((idle + 1024..idle + 2300).contains(&full), "from {idle} to {full} KiB");
    until("the pages to go", || {
        while let Some(event) = far.tcp.poll() {
            if let Event::Message { lane } = event {
                far.tcp.receive(lane, Destination::Discard);
            }
        }
        near.poll();
        resident_kibibytes() < idle + 256
    });
}

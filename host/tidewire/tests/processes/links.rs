//! Two network namespaces, and a link between them.

use crate::origin::Origin;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;
use tidewire::{Address, BatchOptions, Builder, Driver, Failure, Group, Reason};
use tidewire_test_support::process::{Line, Other, eventually, is_alone, other_plays};
use tidewire_test_support::settings::on;
use tidewire_test_support::target::{REGION_BYTES, serve_with};
use tidewire_test_support::{PATIENCE, pattern};

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

/// Brings this namespace's end of the link up, and gives settings that listen there.
fn settle(link: &str, host: u8) -> Builder {
    ip("link set lo up");
    ip(&format!("address add 192.0.2.{host}/24 dev {link}"));
    ip(&format!("link set {link} up"));
    on(Driver::Tcp).drivers([Driver::Shm, Driver::Tcp]).listen(([192, 0, 2, host], 0))
}

/// Settings for this side, and a target at the link's other end. `None` says that the test has been
/// run in a namespace, and has passed.
fn linked(far: impl FnOnce(Builder) -> Builder) -> Option<(Builder, Address, Other)> {
    other_plays(|_, line| {
        line.say("in a namespace");
        line.pause();
        serve_with(far(settle("far", 2)), line);
    });
    let (builder, mut target) = link_to_other()?;
    Some((builder, target.line.hear(), target))
}

fn link_to_other() -> Option<(Builder, Other)> {
    if !is_alone(&["unshare", "--map-root-user", "--net"]) {
        return None;
    }
    let mut target = Other::under(&["unshare", "--net"], Driver::Tcp);
    target.line.pause();
    ip(&format!("link add near type veth peer name far netns {}", target.id()));
    let builder = settle("near", 1);
    target.line.say("linked");
    Some((builder, target))
}

fn idle(origin: &mut Origin, time: Duration) {
    origin.worker.wait_until(time, |_| Ok(None::<()>)).unwrap_err();
}

#[test]
#[ignore = "needs user namespaces, unshare and ip"]
fn work_outlasts_a_short_cut_and_ends_in_a_long_one() {
    let Some((builder, address, _target)) = linked(|builder| builder) else { return };
    let builder = builder.lanes_per_rail(2);

    let mut origin = Origin::new(builder.clone(), address, "allocated");
    let route = origin.worker.route(origin.endpoint).unwrap();
    assert!(route.driver == Driver::Tcp && route.reason.contains("namespaces"), "{route}");
    let sent = pattern(1, REGION_BYTES as usize);
    origin.local.write(0, &sent).unwrap();
    let batch = origin.submit(&[origin.put_all(); 32], BatchOptions::new());
    origin.await_bytes(batch, 1);
    ip("link set near down");
    idle(&mut origin, Duration::from_secs(1));
    assert_eq!(origin.worker.batch_status(batch).unwrap().result, None);
    ip("link set near up");
    assert_eq!(origin.finish(batch), (Ok(()), 32 * REGION_BYTES));
    assert!(origin.fetch(REGION_BYTES).unwrap() == sent);

    let mut origin = Origin::new(builder.timeout(Duration::from_secs(4)), address, "revocable");
    let batch = origin.flood(origin.put_all());
    origin.await_bytes(batch, 1);
    ip("link set near down");
    let (result, reason) = (origin.finish(batch).0, origin.ending());
    assert!(matches!(result, Err(Failure::Indeterminate | Failure::Disconnected)), "{result:?}");
    assert!(matches!(reason, Reason::TimedOut | Reason::ControlLost), "{reason:?}");
    ip("link set near up");
    origin.reconnect(address, "allocated");
    assert!(origin.fetch(REGION_BYTES).unwrap() == sent);
}

#[test]
#[ignore = "needs user namespaces, unshare and ip"]
fn lanes_go_where_the_peer_was_called_although_it_names_another_address() {
    let everywhere = |builder: Builder| builder.listen(([0; 4], 0)).advertise([198, 51, 100, 2]);
    let Some((_, named, _target)) = linked(everywhere) else { return };
    let called = SocketAddr::from(([192, 0, 2, 2], named.socket().port()));
    // This side listens on loopback, so the peer cannot dial it.
    let mut origin = Origin::new(on(Driver::Tcp), named.via(called), "allocated");
    assert_eq!([origin.add(0, 1), origin.add(0, 1)], [Ok(0), Ok(1)]);
}

/// The lower port of each connection in this namespace. A caller's own is from 32768 up.
fn ports_called() -> Vec<u16> {
    let listing = Command::new("ss").args(["-Htn", "state", "established"]).output().unwrap();
    let port = |field: &str| field.rsplit_once(':')?.1.parse::<u16>().ok();
    let lines = str::from_utf8(&listing.stdout).unwrap().lines();
    let mut ports: Vec<_> =
        lines.map(|line| line.split_whitespace().filter_map(port).min().unwrap()).collect();
    ports.sort_unstable();
    ports
}

#[test]
#[ignore = "needs user namespaces, unshare and ip"]
fn control_paths_and_lanes_share_one_port() {
    let Some((builder, address, _target)) =
        linked(|builder| builder.listen(([192, 0, 2, 2], 7000)))
    else {
        return;
    };
    let mut origin = Origin::new(builder.lanes_per_rail(3), address, "allocated");
    assert_eq!(origin.add(0, 1), Ok(0));
    assert_eq!(ports_called(), [7000; 4]);
}

#[test]
#[ignore = "needs user namespaces, unshare and ip"]
fn an_engine_on_all_addresses_names_that_of_the_default_route_and_no_bridge() {
    if !is_alone(&["unshare", "--map-root-user", "--net"]) {
        return;
    }
    let named = |listen| {
        on(Driver::Tcp)
            .set("listen", listen)
            .unwrap()
            .build()
            .unwrap()
            .address()
            .socket()
            .ip()
            .to_string()
    };
    ip("link set lo up");
    assert_eq!(named("0.0.0.0"), "127.0.0.1");
    for (link, address) in
        [("docker0", "198.51.100.1/25"), ("eth0", "198.51.100.129/25"), ("bond0", "192.0.2.1/24")]
    {
        ip(&format!("link add {link} type veth peer name {link}p"));
        ip(&format!("address add {address} dev {link}"));
        [link, &format!("{link}p")].iter().for_each(|end| ip(&format!("link set {end} up")));
    }
    eventually(|| named("0.0.0.0") == "198.51.100.129");
    ip("route add default via 192.0.2.2");
    assert_eq!([named("0.0.0.0"), named("::")], ["192.0.2.1"; 2]);
}

#[test]
#[ignore = "needs user namespaces, unshare and ip"]
fn a_link_that_drops_long_packets_ends_the_work_although_the_peer_answers_pings() {
    let Some((builder, address, _target)) = linked(|builder| builder) else { return };
    let mut origin = Origin::new(builder.timeout(Duration::from_secs(2)), address, "revocable");
    assert_eq!(origin.add(0, 1), Ok(0));
    // A token bucket drops every packet that is longer than the bucket.
    let mut tc = Command::new("tc");
    assert!(
        tc.args(
            "qdisc add dev near root tbf rate 1gbit burst 1000 limit 100000 mtu 1000".split(' ')
        )
        .status()
        .unwrap()
        .success()
    );
    let batch = origin.submit(&[origin.put_all()], BatchOptions::new());
    assert!(origin.finish(batch).0.is_err());
    assert_eq!(origin.ending(), Reason::NoLane);
    assert_eq!(origin.worker.counters().lanes_retired, 0, "it has waited for a second timeout");
}

#[test]
#[ignore = "needs user namespaces, unshare and ip"]
fn a_group_with_an_all_gather_needs_no_setting_across_machines() {
    let join = |line: &mut Line, is_first: bool| {
        let group = Group::builder().join_by(|own| {
            line.say(hex::encode(own));
            let other = hex::decode(line.hear::<String>()).unwrap();
            Ok(if is_first { vec![own.into(), other] } else { vec![other, own.into()] })
        });
        let group = group.unwrap();
        assert_eq!(group.all_gather(&[group.rank() as u8], PATIENCE).unwrap(), [[0], [1]]);
        group
    };
    other_plays(|_, line| {
        line.say("in a namespace");
        line.pause();
        _ = settle("far", 2);
        line.say("linked");
        let _group = join(line, false);
        line.pause();
    });
    let Some((_, mut other)) = link_to_other() else { return };
    other.line.pause();
    assert_eq!(join(&mut other.line, true).route(1).unwrap().driver, Driver::Tcp);
}

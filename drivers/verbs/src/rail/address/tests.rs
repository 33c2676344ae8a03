use super::*;
use crate::GidKind::{self, *};
use crate::Netdev;
use crate::port::{mapped, mapping_bits};
use tidewire_core::driver::Target;

/// The address of a lane whose port has these sources, best first. Subnets are /24 and /64.
fn lane(sources: &[(GidKind, &str)]) -> Address {
    let gid = |&(kind, address): &(GidKind, &str)| {
        let address = address.parse().unwrap();
        let prefix_bits = Some(if mapping_bits(address) == 0 { 64 } else { 120 });
        let netdev = Some(Netdev { name: "eth0".into(), is_down: false, prefix_bits });
        Gid { index: 0, address: mapped(address), kind, netdev }
    };
    Address {
        needs_global_route: false,
        requester_depth: 16,
        responder_depth: 8,
        mtu_bytes: 4096,
        lid: 7,
        queue_pair: 0x1234,
        first_packet: 0xabcdef,
        probe: Target { address: 1 << 40, key: 9 },
        sink_key: None,
        offers: offers(&sources.iter().map(gid).collect::<Vec<_>>()),
    }
}

/// What two lanes agree on, having checked that both see it alike.
fn agreed(near: &[(GidKind, &str)], far: &[(GidKind, &str)]) -> Option<String> {
    let (near, far) = (lane(near), lane(far));
    let there = near.path_to(&far).map(|path| (path.kind, path.source, path.destination));
    let back = far.path_to(&near).map(|path| (path.kind, path.destination, path.source));
    assert_eq!(there, back, "{near:?} and {far:?}");
    there.map(|(kind, from, to)| format!("{kind} {} {}", from.to_canonical(), to.to_canonical()))
}

#[test]
fn an_address_keeps_its_layout() {
    let sources = [(RoceV2, "192.0.2.1"), (RoceV1, "192.0.2.1"), (InfiniBand, "fe80::1")];
    let address = Address { needs_global_route: true, ..lane(&sources) };
    let bytes = b"RC\x01\x02\x01\x10\x08\0\x10\x07\0\x34\x12\0\0\xef\xcd\xab\0\
        \0\0\0\0\0\x01\0\0\x09\0\0\0\
        \x06\x78\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x01\
        \x01\x40\xfe\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\x01";
    assert_eq!(address.encode(), bytes[..]);
    assert_eq!(Address::decode(bytes).unwrap(), address);

    let address = Address { sink_key: Some(5), ..address };
    let bytes = [&bytes[..], &[5, 0, 0, 0]].concat();
    assert_eq!(address.encode(), bytes[..]);
    assert_eq!(Address::decode(&bytes).unwrap(), address);
}

#[test]
fn an_address_survives_the_wire_and_may_grow() {
    let address = lane(&[(RoceV2, "10.0.0.1"), (RoceV2, "fe80::1"), (RoceV1, "10.0.0.1")]);
    let mut bytes = address.encode();
    assert_eq!(bytes.len(), 31 + 2 * 18);
    bytes.push(0xff).unwrap();
    assert_eq!(Address::decode(&bytes).unwrap(), address);
}

#[test]
fn truncated_and_damaged_addresses_are_refused() {
    let bytes = lane(&[(InfiniBand, "fe80::1")]).encode();
    assert!((0..bytes.len()).all(|length| Address::decode(&bytes[..length]).is_err()));
    let damages =
        [(0, 0), (2, 2), (3, 0), (3, 2), (5, 0), (7, 1), (14, 1), (18, 1), (32, 129), (33, 0xff)];
    for (at, value) in damages {
        let mut damaged = bytes.clone();
        damaged[at] = value;
        assert!(Address::decode(&damaged).is_err(), "byte {at}");
    }
}

#[test]
fn both_ends_agree_on_the_smaller_mtu_and_depths() {
    let here = lane(&[(InfiniBand, "fe80::1")]);
    let peer = Address { mtu_bytes: 1024, requester_depth: 32, responder_depth: 4, ..here.clone() };
    let terms = |path: QpSettings| (path.mtu_bytes, path.requester_depth, path.responder_depth);
    assert_eq!(terms(here.path_to(&peer).unwrap()), (1024, 4, 8));
    assert_eq!(terms(peer.path_to(&here).unwrap()), (1024, 8, 4));
}

#[test]
fn infiniband_takes_a_global_route_only_to_another_subnet() {
    let is_global = |peer| {
        lane(&[(InfiniBand, "fe80::1")]).path_to(&lane(&[(InfiniBand, peer)])).unwrap().global_route
    };
    assert_eq!(["fe80::2", "fec0::2"].map(is_global), [false, true]);
}

#[test]
fn a_peer_with_only_roce_v1_gets_roce_v1() {
    let both =
        [(RoceV2, "10.0.0.1"), (RoceV2, "fe80::1"), (RoceV1, "10.0.0.1"), (RoceV1, "fe80::1")];
    let old = [(RoceV1, "10.0.0.2"), (RoceV1, "fe80::2")];
    assert_eq!(agreed(&both, &old).unwrap(), "RoCE v1 10.0.0.1 10.0.0.2");
    assert_eq!(agreed(&both, &old[1..]).unwrap(), "RoCE v1 fe80::1 fe80::2");
}

#[test]
fn the_family_and_the_subnet_are_those_that_both_have() {
    let near =
        [(RoceV2, "10.0.0.1"), (RoceV2, "10.0.1.1"), (RoceV2, "fd00::1"), (RoceV2, "fe80::1")];
    let with = |far| agreed(&near, &[(RoceV2, far), (RoceV2, "fe80::2")]).unwrap();
    assert_eq!(with("10.0.1.2"), "RoCE v2 10.0.1.1 10.0.1.2");
    assert_eq!(with("10.9.9.2"), "RoCE v2 10.0.0.1 10.9.9.2");
    assert_eq!(with("fd77::2"), "RoCE v2 fd00::1 fd77::2");
    assert_eq!(with("169.254.0.2"), "RoCE v2 fe80::1 fe80::2");
}

#[test]
fn unlike_gids_are_refused_with_what_each_side_has() {
    let error = path(&lane(&[(RoceV2, "10.0.0.1")]), &lane(&[(RoceV2, "fd00::2")])).unwrap_err();
    assert!(error.to_string().contains("has RoCE v2 10.0.0.1, and the peer RoCE v2 fd00::2"));
    assert_eq!(
        agreed(&[(RoceV1, "fe80::1")], &[(RoceV2, "fe80::2"), (InfiniBand, "fe80::3")]),
        None
    );
}

#[test]
fn many_addresses_of_one_sort_crowd_out_no_other_sort() {
    let many: Vec<_> = (0..9).map(|subnet| format!("10.0.{subnet}.1")).collect();
    let all = many.iter().map(String::as_str).chain(["fd00::1", "fe80::1"]);
    let near: Vec<_> = all.map(|address| (RoceV2, address)).collect();
    assert_eq!(lane(&near).encode().len(), 31 + 5 * 18);
    assert_eq!(agreed(&near, &[(RoceV2, "fe80::2")]).unwrap(), "RoCE v2 fe80::1 fe80::2");
}

#[test]
fn both_sides_find_the_same_path_for_any_tables() {
    let pool = [
        "10.0.0.1",
        "10.0.0.2",
        "10.0.1.1",
        "10.0.2.1",
        "fd00::1",
        "fd00::2",
        "fe80::1",
        "169.254.0.1",
    ];
    let mut random = fastrand::Rng::with_seed(6);
    let mut table = || -> Vec<_> {
        let length = random.usize(1..9);
        (0..length)
            .map(|_| ([RoceV1, RoceV2][random.usize(..2)], pool[random.usize(..8)]))
            .collect()
    };
    let found = (0..5000).filter_map(|_| agreed(&table(), &table())).count();
    assert!((1..5000).contains(&found), "{found}");
}

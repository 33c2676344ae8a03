//! Machines that users have reported, and others of their kinds.

use crate::machine::Machine;

#[test]
fn another_namespaces_gid_loses() {
    let machine = Machine::new("mlx5_1 1 3 v2 192.0.2.250 -; mlx5_1 1 7 v2 192.0.2.252 eth1");
    assert_eq!(machine.rails(), "mlx5_1:1/7");
    assert_eq!(Machine::new("a 1 1 v2 10.0.0.1 -; a 1 2 v1 fe80::1 eth1").rails(), "a:1/2");
}

#[test]
fn a_gid_of_another_pods_interface_of_the_same_name_loses() {
    let machine = Machine::new("mlx5_0 1 5 v2 10.0.0.11 net1; mlx5_0 1 9 v2 10.0.0.12 net1");
    machine.write("class/net/net1/tidewire_addresses", "10.0.0.12/24");
    assert_eq!(machine.rails(), "mlx5_0:1/9");
}

#[test]
fn a_device_that_is_not_the_containers_own_is_rejected_whichever_is_listed_first() {
    for foreign in ["mlx5_0", "mlx5_2"] {
        let rows = format!("{foreign} 1 3 v2 192.0.2.9 -; mlx5_1 1 7 v2 192.0.2.10 eth1");
        let outcome = Machine::new(&rows).ask(&[]);
        assert_eq!(outcome.rails(), "mlx5_1:1/7");
        outcome.assert_rejects(foreign, "in this network namespace");
    }
}

#[test]
fn a_pinned_index_0_wins_with_a_warning_though_it_has_no_netdev() {
    let outcome = Machine::new("mlx5_8 1 0 v2 fe80::1 -").ask(&["TIDEWIRE_GID_INDEX=0"]);
    assert_eq!(outcome.rails(), "mlx5_8:1/0");
    outcome.assert_says("the pinned GID has no network interface");
}

#[test]
fn routable_addresses_beat_link_local_ones_in_private_space_and_in_ipv6() {
    for address in ["10.0.0.101", "fd00::101", "2001:db8::1", "2001:db8:0:7::"] {
        let rows = format!(
            "rdma0 1 0 v2 fe80::1 eth0; rdma0 1 1 v2 {address} eth0; rdma0 1 2 v2 169.254.0.1 eth0"
        );
        let outcome = Machine::new(&rows).ask(&[]);
        assert_eq!((&*outcome.rails(), &*outcome.errors), ("rdma0:1/1", ""), "{address}");
    }
}

#[test]
fn an_empty_or_unreadable_slot_does_not_end_the_scan() {
    let rows = "mlx5_0 1 4 v1 fe80::1 net1; mlx5_0 1 5 v2 fe80::1 net1; \
        mlx5_0 1 6 v1 10.0.0.12 net1; mlx5_0 1 7 v2 10.0.0.12 net1";
    let machine = Machine::new(rows).with("mlx5_0/ports/1/gids/1", "Invalid argument");
    machine.remove("class/infiniband/mlx5_0/ports/1/gids/2");
    assert_eq!(machine.rails(), "mlx5_0:1/7");
    assert_eq!(Machine::new("a 1 0 v2 fe80::1 net1; a 1 255 v2 10.0.0.1 net1").rails(), "a:1/255");
}

#[test]
fn a_port_with_only_a_link_local_gid_is_usable_with_a_warning() {
    for address in ["fe80::1", "169.254.3.4"] {
        let outcome = Machine::new(&format!("rdma_en3 1 0 v2 {address} en3")).ask(&[]);
        assert_eq!(outcome.rails(), "rdma_en3:1/0");
        outcome.assert_says("no routable address");
    }
}

#[test]
fn efa_and_iwarp_are_skipped_with_the_reason() {
    let machine = Machine::new("rdmap16s27 1 0 ib fe80::1 -; cxgb4_0 1 0 v1 10.0.0.1 eth0")
        .with("rdmap16s27/ports/1/link_layer", "Unknown")
        .with("rdmap16s27/ports/1/lid", "0x0")
        .with("cxgb4_0/node_type", "4: RNIC");
    let outcome = machine.ask(&[]);
    assert_eq!(outcome.rails(), "");
    outcome.assert_rejects("rdmap16s27", "(RC) queue pairs");
    outcome.assert_rejects("cxgb4_0", "iWARP");
    assert_eq!(machine.ask(&["--device", "cxgb4_0"]).rails(), "cxgb4_0:1/0");
}

#[test]
fn a_pinned_index_that_does_not_exist_is_an_error_that_lists_those_that_do() {
    let outcome = Machine::new("erdma_0 1 0 v2 10.0.0.1 eth0").ask(&["--gid-index", "1"]);
    assert_eq!(outcome.status, Some(1));
    outcome.assert_says("no GID at index 1, and the indices that exist are [0]");
}

#[test]
fn native_infiniband_needs_no_netdev_but_a_subnet_manager() {
    let machine =
        Machine::new("mlx4_2 1 0 ib fe80::2 -; mlx4_2 1 1 ib fe80:: -; mlx4_2 2 0 ib fe80::3 -");
    let outcome = machine.with("mlx4_2/ports/2/state", "2: INIT").ask(&[]);
    assert_eq!((&*outcome.rails(), &*outcome.errors), ("mlx4_2:1/0", ""));
    assert!(outcome.json()["rejected"][0]["remedy"].as_str().unwrap().contains("subnet manager"));
}

#[test]
fn in_a_bond_the_member_with_the_address_comes_first_and_a_dead_one_is_rejected() {
    let rows = "mlx5_0 1 1 v2 fe80::1 eth0; mlx5_1 1 1 v2 fe80::2 bond0; mlx5_1 1 3 v2 10.0.0.1 bond0; \
        mlx5_2 1 3 v2 10.0.0.1 bond0; mlx5_3 1 0 v2 :: -";
    let outcome = Machine::new(rows).with("mlx5_2/ports/1/state", "1: DOWN").ask(&[]);
    assert_eq!(outcome.rails(), "mlx5_1:1/3 mlx5_0:1/1");
    outcome.assert_rejects("mlx5_2", "down");
    outcome.assert_rejects("mlx5_3", "empty");
}

#[test]
fn an_address_on_a_vlan_that_is_down_loses() {
    let machine = Machine::new("a 1 3 v2 10.0.0.1 eth0.5; a 1 5 v2 10.0.1.1 eth0.6");
    let down = ["down", "lowerlayerdown", "notpresent", "dormant", "testing"];
    for (states, rails) in [(&down[..], "a:1/5"), (&["up", "unknown"], "a:1/3")] {
        for state in states {
            machine.write("class/net/eth0.5/operstate", state);
            assert_eq!(machine.rails(), rails, "{state}");
        }
    }
}

#[test]
fn ports_are_ranked_by_speed_then_numa_node_then_as_people_count() {
    let names = [("m_0", 25, 1), ("m_1", 400, 0), ("m_10", 400, 1), ("m_2", 400, 1)];
    let rows: String =
        names.iter().map(|(name, ..)| format!("{name} 1 3 v2 10.0.0.1 eth0;")).collect();
    let machine = names.iter().fold(Machine::new(&rows), |machine, (name, gbit, node)| {
        machine
            .with(&format!("{name}/ports/1/rate"), &format!("{gbit} Gb/sec (4X NDR)"))
            .with(&format!("{name}/device/numa_node"), &node.to_string())
    });
    assert_eq!(machine.rails(), "m_1:1/3 m_2:1/3 m_10:1/3 m_0:1/3");
    assert_eq!(machine.ask(&["--numa-node", "1"]).rails(), "m_2:1/3 m_10:1/3 m_1:1/3 m_0:1/3");
    let capped = machine.ask(&["--numa-node", "1", "--rails-max", "1"]);
    assert_eq!(capped.rails(), "m_2:1/3");
    capped.assert_rejects("m_10", "limit");
}

#[test]
fn missing_files_are_tolerated() {
    let port = "class/infiniband/a/ports/1";
    for file in
        ["state", "link_layer", "lid", "gid_attrs/types"].map(|file| format!("{port}/{file}"))
    {
        let machine = Machine::new("a 1 1 v2 fe80::1 eth0; a 1 3 v2 10.0.0.1 eth0");
        machine.remove(&file);
        machine.remove("class/net");
        assert_eq!(machine.rails(), "a:1/3", "{file}");
    }
    let outcome = Machine::new("b 1 0 ib fe80::1 -").with("a/node_type", "1: CA").ask(&[]);
    assert_eq!(outcome.rails(), "b:1/0");
    outcome.assert_rejects("a", "no port");
}

#[test]
fn a_copy_survives_windows() {
    let utf16: String = "RoCE v2\r".chars().flat_map(|letter| [letter, '\0']).collect();
    let machine = Machine::new("a 1 2 v1 10.0.0.1 eth0; a 1 3 v2 10.0.0.1 eth0")
        .with("a/ports/1/gid_attrs/types/3", &utf16)
        .with("a/ports/1/gids/3", "\u{feff}0000:0000:0000:0000:0000:FFFF:0A00:0001\r")
        .with("Thumbs.db", "");
    let outcome = machine.ask(&[]);
    assert_eq!((&*outcome.rails(), &outcome.json()["rejected"]), ("a:1/3", &serde_json::json!([])));
}

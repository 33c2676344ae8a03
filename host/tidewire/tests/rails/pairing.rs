//! Which rails face which, where they cannot all reach each other.

use crate::rig::{Ends, lacking};
use tidewire_test_support::nic_model::{on_model, set_link, set_plane};
use tidewire_test_support::workers::Pair;

const FABRICS: [&str; 3] = [
    "NIC_MODEL_LINK=infiniband",
    "NIC_MODEL_LINK=roce NIC_MODEL_SUBNETS=rail",
    "NIC_MODEL_LINK=roce NIC_MODEL_SUBNETS=nic",
];

/// Retries take their real time, so only a lane's own probe finds a wrong pair soon.
fn on_each_fabric(variables: &str, test: impl Fn()) {
    for fabric in FABRICS {
        on_model(
            &format!("{fabric} NIC_MODEL_RETRY_TIMERS=1 NIC_MODEL_RESOLVE_MS=50 {variables}"),
            &test,
        );
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn a_port_that_either_side_lacks_shifts_no_pair() {
    on_each_fabric("NIC_MODEL_DEVICES=8 NIC_MODEL_PLANES=8", || {
        for (near, far, used) in [
            (vec![], vec![0, 1, 2, 3], vec![4, 5, 6, 7]),
            (vec![0], vec![], vec![1, 2, 3, 4, 5, 6, 7]),
            (vec![2], vec![5], vec![0, 1, 3, 4, 6, 7]),
        ] {
            let is_even = near.len() == far.len();
            let mut pair = Pair::of(lacking(near), lacking(far));
            pair.await_lanes(used.len() as u16);
            assert_eq!(Ends::new(&mut pair).transfer(&mut pair, 1), used);
            // Only two ports that are left over are ever paired in vain.
            assert!(is_even || pair.near.counters().lanes_retired == 0);
            assert_eq!(pair.near.event(), None);
        }
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn rails_that_are_cabled_crosswise_find_each_other_and_serve_earlier_imports() {
    for fabric in [FABRICS[0], FABRICS[2], "NIC_MODEL_LINK=roce NIC_MODEL_SUBNETS=one"] {
        let variables = format!(
            "{fabric} NIC_MODEL_DEVICES=8 NIC_MODEL_RETRY_TIMERS=1 NIC_MODEL_RESOLVE_MS=300"
        );
        on_model(&variables, || {
            (0..)
                .zip([0, 1, 2, 3, 0, 3, 1, 2])
                .for_each(|(device, plane)| set_plane(device, plane));
            let mut pair = Pair::of(lacking(4..8), lacking(0..4));
            let ends = Ends::new(&mut pair);
            assert!(ends.transfer(&mut pair, 1).contains(&0));
            pair.await_lanes(4);
            assert_eq!(ends.transfer(&mut pair, 2), [0, 1, 2, 3]);
        });
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn a_lone_port_finds_its_plane_among_the_peers_whichever_side_calls() {
    on_model("NIC_MODEL_DEVICES=5 NIC_MODEL_PLANES=5", || {
        set_plane(4, 2);
        for (near, far, used) in [(0..4, 4..5, 4), (4..5, 0..4, 2)] {
            let mut pair = Pair::of(lacking(near), lacking(far));
            assert_eq!(Ends::new(&mut pair).transfer(&mut pair, 1), [used]);
        }
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_port_that_comes_up_late_serves_the_peers_and_regions_that_exist() {
    on_each_fabric("NIC_MODEL_DEVICES=2 NIC_MODEL_PLANES=2", || {
        set_link(1, false);
        let mut pair = Pair::of(lacking([]), lacking([]));
        let ends = Ends::new(&mut pair);
        assert_eq!(ends.transfer(&mut pair, 1), [0]);
        assert_eq!(pair.near.endpoint_info(pair.endpoint).unwrap().lanes, 1);
        set_link(1, true);
        pair.await_lanes(2);
        assert_eq!(ends.transfer(&mut pair, 2), [0, 1]);
        assert_eq!(pair.near.counters().lanes_retired, 0);
    });
}

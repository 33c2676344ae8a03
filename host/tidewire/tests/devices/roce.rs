//! What two workers agree on, and how they follow changes.

use crate::proof::{outlast, prove};
use tidewire::{Builder, Driver, Worker};
use tidewire_test_support::nic_model::{self, on_model, readdress, set_gid, source};
use tidewire_test_support::workers::Pair;

const TWO: &str = "NIC_MODEL_LINK=roce NIC_MODEL_DEVICES=2";
const FOUR: &str = "NIC_MODEL_LINK=roce NIC_MODEL_DEVICES=4";

fn on(devices: &str) -> Builder {
    Worker::builder().driver(Driver::Mlx5).device(devices)
}

fn across() -> Pair {
    let mut pair = Pair::of(on("mlx5_0"), on("mlx5_1").driver(Driver::Verbs));
    prove(&mut pair);
    pair
}

#[test]
#[ignore = "needs the NIC model"]
fn two_pods_each_choose_their_own_index_and_connect() {
    on_model(TWO, || {
        for (device, index, address) in [(0, 5, "192.0.2.1"), (1, 7, "192.0.2.2")] {
            // The first slots have the addresses of another namespace, which has an `ethN` too.
            (0..4).for_each(|slot| {
                set_gid(device, slot, Some((2, &format!("192.0.2.2{device}{slot}"))))
            });
            set_gid(device, index, Some((2, address)));
        }
        let _pair = across();
        assert_eq!([0, 1].map(source), [Some(5), Some(7)]);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_peer_with_only_roce_v1_is_reached_with_v1() {
    on_model(TWO, || {
        [1, 3].into_iter().for_each(|index| set_gid(1, index, None));
        let _pair = across();
        assert_eq!([0, 1].map(source), [Some(2), Some(2)]);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_pin_on_one_side_is_followed_and_unlike_pins_are_explained() {
    on_model(TWO, || {
        let error =
            Pair::try_of(on("mlx5_0").gid_index(3), on("mlx5_1").gid_index(0)).err().unwrap();
        let both = "has RoCE v2 192.0.2.1, and the peer RoCE v1 fe80::200:ff:fe00:2";
        assert!(error.to_string().contains(both), "{error}");

        let mut pair = Pair::of(on("mlx5_0"), on("mlx5_1").gid_index(0));
        prove(&mut pair);
        assert_eq!([0, 1].map(source), [Some(0), Some(0)]);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn rails_are_paired_by_subnet_whatever_their_order() {
    on_model(FOUR, || {
        let addresses = ["192.0.2.1", "198.51.100.1", "203.0.113.2", "192.0.2.2"];
        (0..).zip(addresses).for_each(|(device, address)| readdress(device, address));
        let mut pair = Pair::of(on("mlx5_1,mlx5_0"), on("mlx5_3,mlx5_2"));
        prove(&mut pair);
        assert_eq!([0, 1, 2, 3].map(source), [Some(3), None, None, Some(3)]);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn by_default_every_port_is_a_rail_and_those_near_the_memory_get_the_lanes() {
    on_model(FOUR, || {
        for device in 0..4 {
            nic_model::describe(
                &format!("class/infiniband/mlx5_{device}/device/numa_node"),
                &format!("{}", device / 2),
            );
        }
        let builder = Worker::builder().driver(Driver::Mlx5).numa_node(1);
        let mut pair = Pair::of(builder.clone(), builder);
        prove(&mut pair);
        let rails = pair.near.rails().iter().filter_map(|rail| rail.device.as_deref());
        assert!(rails.eq(["mlx5_2:1", "mlx5_3:1", "mlx5_0:1", "mlx5_1:1"]));
        assert_eq!([0, 1, 2, 3].map(source), [None, None, Some(3), Some(3)]);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn lanes_follow_an_address_that_goes_and_comes_back_at_another_index() {
    on_model(TWO, || {
        let mut pair = across();
        for (device, address) in [(0, "192.0.2.1"), (1, "192.0.2.2")] {
            outlast(&mut pair, || {
                [2, 3].into_iter().for_each(|index| set_gid(device, index, None))
            });
            prove(&mut pair);
            assert_eq!([0, 1].map(source), [Some(1), Some(1)], "link-local is what both have");
            outlast(&mut pair, || set_gid(device, 9, Some((2, address))));
            prove(&mut pair);
            assert_eq!(source(device), Some(9));
        }
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_change_that_brings_nothing_better_interrupts_no_lane() {
    on_model(TWO, || {
        let mut pair = across();
        set_gid(0, 0, None);
        set_gid(0, 8, Some((2, "192.0.2.99")));
        nic_model::set_link(0, false);
        nic_model::set_link(0, true);
        pair.near.sleep(std::time::Duration::from_millis(1));
        prove(&mut pair);
        assert_eq!(pair.near.counters().lanes_retired, 0);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn an_endpoint_outlasts_a_spell_with_no_gid_at_all() {
    on_model(TWO, || {
        let mut pair = across();
        outlast(&mut pair, || (0..4).for_each(|index| set_gid(0, index, None)));
        let retired = pair.near.counters().lanes_retired;
        pair.until(|near, _| (near.counters().lanes_retired > retired + 5).then_some(()));
        set_gid(0, 6, Some((2, "192.0.2.1")));
        prove(&mut pair);
        assert_eq!(source(0), Some(6));
    });
}

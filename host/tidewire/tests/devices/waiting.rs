//! Ports that are not usable when a worker is built, and where each port is.

use crate::proof::{apart, prove_with};
use tidewire::{Atomics, Builder, Driver, RegionOptions, Rights, Worker};
use tidewire_core::driver::Reach;
use tidewire_test_support::nic_model::{self, on_model};
use tidewire_test_support::workers::Pair;
use tidewire_verbs::{Policy, Snapshot, select};

/// Each rail's driver and device, and whether it says that it waits.
fn rails(builder: Builder) -> Vec<String> {
    let worker = builder.build().unwrap();
    let describe = |rail: &tidewire::RailInfo| {
        let waits = if rail.reason.contains(" waits, since ") { " waits" } else { "" };
        format!("{} {}{waits}", rail.driver, rail.device.as_deref().unwrap_or("-"))
    };
    worker.rails().iter().map(describe).collect()
}

#[test]
#[ignore = "needs the NIC model"]
fn a_port_that_is_down_waits_behind_those_that_work_with_the_driver_that_they_vouch_for() {
    on_model("NIC_MODEL_DEVICES=2", || {
        nic_model::set_link(0, false);
        assert_eq!(rails(apart()), ["mlx5 mlx5_1:1", "mlx5 mlx5_0:1 waits", "tcp -"]);
        assert_eq!(rails(apart().rails_max(1)), ["mlx5 mlx5_1:1", "tcp -"]);
        assert_eq!(rails(apart().device("^mlx5_0")), ["mlx5 mlx5_1:1", "tcp -"]);
        assert!(apart().diagnose().unwrap().rejected[0].waits);

        nic_model::set_link(1, false);
        assert_eq!(rails(apart()), ["verbs mlx5_0:1 waits", "verbs mlx5_1:1 waits", "tcp -"]);
        assert_eq!(rails(apart().drivers([Driver::Mlx5, Driver::Tcp]))[0], "mlx5 mlx5_0:1 waits");
        for named in [apart().device("mlx5_0"), apart().driver(Driver::Mlx5)] {
            assert!(named.build().unwrap_err().to_string().contains("the port is down"));
        }
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_port_that_is_down_and_cannot_make_queue_pairs_is_rejected() {
    on_model("NIC_MODEL_DEVICES=2 NIC_MODEL_REFUSE=rc NIC_MODEL_REFUSING_DEVICES=1", || {
        nic_model::set_link(0, false);
        assert_eq!(rails(apart()), ["mlx5 mlx5_1:1", "tcp -"]);
        let rejected = &apart().diagnose().unwrap().rejected[0];
        assert!(!rejected.waits && rejected.reason.contains("cannot create"), "{rejected}");
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_roce_rail_is_up_once_it_has_both_a_link_and_a_gid() {
    use tidewire_conformance::HeapMemory;
    use tidewire_core::driver::{Driver, LaneId, Setup};
    use tidewire_verbs::{Options, Verbs};

    on_model("NIC_MODEL_LINK=roce", || {
        nic_model::set_link(0, false);
        (0..4).for_each(|index| nic_model::set_gid(0, index, None));
        let mut rail = Verbs::new(&Options { waits: true, ..Options::default() }).unwrap();
        let state = |rail: &mut Verbs| {
            rail.service();
            let opened = rail.open(LaneId(0)).is_ok();
            rail.close(LaneId(0));
            assert_eq!(Driver::<HeapMemory>::is_up(rail), opened);
            (opened, Driver::<HeapMemory>::abilities(rail), Driver::<HeapMemory>::reach(rail))
        };
        let (is_up, abilities, reach) = state(&mut rail);
        assert!(!is_up);
        nic_model::set_link(0, true);
        assert_eq!(state(&mut rail), (false, abilities, reach));
        nic_model::set_gid(0, 3, Some((2, "192.0.2.1")));
        assert_eq!(state(&mut rail), (true, abilities, reach));
        let fresh = Verbs::new(&Options::default()).unwrap();
        assert_eq!(Driver::<HeapMemory>::abilities(&fresh), abilities);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_rail_that_has_waited_carries_work_once_its_port_is_up() {
    on_model("NIC_MODEL_DEVICES=2", || {
        nic_model::set_link(0, false);
        let builder = Worker::builder().driver(Driver::Mlx5);
        let mut pair = Pair::of(builder.clone(), builder);
        nic_model::set_link(0, true);
        pair.await_lanes(2);
        nic_model::set_link(1, false);
        // The NIC that would do the atomics is the one that has gone.
        prove_with(&mut pair, RegionOptions::new(Rights::all()).atomics(Atomics::Cpu));
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn places_follow_the_bus_whatever_the_names_the_links_and_the_list_and_a_copy_keeps_them() {
    on_model("NIC_MODEL_DEVICES=8 NIC_MODEL_NAMES=shuffled", || {
        let reaches = |snapshot: &Snapshot, devices| {
            let devices = tidewire_verbs::DeviceFilter::parse(devices).unwrap();
            let selection = select(snapshot, &Policy { devices, ..Policy::default() });
            let up = selection.choices.iter().map(|it| (&it.port, selection.reach(it)));
            let all = up.chain(selection.waiting.iter().map(|it| (&it.port, it.reach)));
            let mut all: Vec<_> = all.map(|(port, reach)| (port.device.clone(), reach)).collect();
            all.sort_by_key(|(_, reach)| reach.place);
            all
        };
        let mut whole = reaches(&Snapshot::live(), "all");
        for (place, number) in [1, 3, 5, 7, 6, 4, 2, 0].into_iter().enumerate() {
            let (name, Reach { place: found, slot, .. }) = &whole[place];
            assert_eq!((name, usize::from(*found)), (&format!("mlx5_{number}"), place));
            assert!(*slot != 0 && whole[..place].iter().all(|(_, other)| other.slot != *slot));
        }

        nic_model::set_link(3, false);
        whole[1].1.cost = Reach::DOWN;
        let live = Snapshot::live();
        assert_eq!(reaches(&live, "^mlx5_1"), whole[1..]);
        let copy = std::path::Path::new(&std::env::var_os("SYSFS_PATH").unwrap()).join("copy");
        live.save(&copy).unwrap();
        assert_eq!(reaches(&Snapshot::read(&copy).unwrap(), "all"), whole);
    });
}

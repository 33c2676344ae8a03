//! What a worker does on a real fabric's device when it has no settings.

use crate::proof::each_driver;
use tidewire::{Builder, Driver, RegionOptions, Rights, Worker};
use tidewire_test_support::nic_model::{self, on_model};
use tidewire_test_support::workers::Pair;

/// Where a descriptor has its traits.
const TRAITS_AT: usize = 36;

#[test]
#[ignore = "needs the NIC model"]
fn a_queue_pair_retries_for_seconds_and_takes_its_ports_traffic_class() {
    for (variables, class) in [
        ("NIC_MODEL_LINK=roce NIC_MODEL_TRAFFIC_CLASS=160", 160),
        ("NIC_MODEL_LINK=roce NIC_MODEL_TRAFFIC_CLASS=160 TIDEWIRE_TRAFFIC_CLASS=0", 0),
        ("NIC_MODEL_LINK=roce", 0),
    ] {
        on_model(variables, || {
            for builder in each_driver() {
                let _pair = Pair::of(builder.clone(), builder);
                let [_, traffic_class, _, _, timeout, retries, _] =
                    nic_model::connection(0).unwrap();
                assert_eq!([traffic_class, timeout, retries], [class, 17, 7]);
            }
        });
    }
}

/// Whether peers are told that a region is relaxed.
fn is_relaxed(builder: Builder, bytes: usize, option: Option<bool>) -> bool {
    let options = RegionOptions::new(Rights::all());
    let options = option.map_or(options, |is_relaxed| options.relaxed_ordering(is_relaxed));
    let mut worker = builder.driver(Driver::Mlx5).build().unwrap();
    let region = worker.allocate(bytes, options).unwrap();
    region.descriptor().as_bytes()[TRAITS_AT] & 2 != 0
}

#[test]
#[ignore = "needs the NIC model"]
fn host_memory_is_relaxed_if_it_is_long_and_several_ports_work_unless_somebody_says_otherwise() {
    on_model("NIC_MODEL_DEVICES=2", || {
        let (long, set) =
            (4 << 20, |text| Worker::builder().set("relaxed_ordering", text).unwrap());
        assert!(is_relaxed(set("auto"), long, None));
        assert!(!is_relaxed(set("auto"), long - 1, None));
        assert!(!is_relaxed(set("off"), long, None));
        assert!(is_relaxed(set("off"), 8, Some(true)));
        assert!(!is_relaxed(set("on"), long, Some(false)));
        nic_model::set_link(1, false);
        assert!(!is_relaxed(set("auto"), long, None));
        assert!(is_relaxed(set("on"), 8, None));
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn one_device_that_refuses_strict_order_makes_every_region_relaxed() {
    let variables =
        "NIC_MODEL_DEVICES=2 NIC_MODEL_REFUSE=strict_order NIC_MODEL_REFUSING_DEVICES=1";
    on_model(variables, || {
        assert!(is_relaxed(Worker::builder().relaxed_ordering(false), 8, Some(false)));
        assert!(!is_relaxed(Worker::builder().device("mlx5_1"), 8, None));
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_send_queue_reports_long_writes_one_by_one_and_so_is_refilled_before_it_drains() {
    on_model("NIC_MODEL_MESSAGE_BYTES_MAX=65536", || {
        for builder in each_driver() {
            let mut pair = Pair::of(builder.clone(), builder);
            let source = pair.near.allocate(32 << 20, Rights::empty()).unwrap();
            let target = pair.far.allocate(32 << 20, Rights::all()).unwrap();
            let remote = pair.near.import(pair.endpoint, target.descriptor()).unwrap();
            let before = nic_model::writes_and_signals();
            let put = pair.near.put(source.all(), remote.at(0)).unwrap();
            pair.wait(put).unwrap();
            let after = nic_model::writes_and_signals();
            let [writes, signals] = [0, 1].map(|at| after[at] - before[at]);
            assert!(writes == 512 && signals >= writes, "{signals} signals for {writes} writes");
        }
    });
}

//! Devices with low limits, or without a feature.

use crate::proof::{each_driver, prove, prove_with};
use tidewire::{Pinning, RegionOptions, Rights};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::nic_model::on_model;
use tidewire_test_support::workers::Pair;

/// Each driver carries native work and a rendezvous on a dozen lanes.
fn assert_works(variables: &str) {
    on_model(variables, || {
        for builder in each_driver() {
            let mut pair = Pair::of(builder.clone().lanes_per_rail(12), builder);
            pair.await_lanes(12);
            prove(&mut pair);
            prove_with(&mut pair, RegionOptions::new(Rights::all()).pinning(Pinning::Never));
            assert_eq!(pair.near.counters().lanes_retired, 0);
        }
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_small_completion_queue_serves_fewer_lanes_and_the_rail_has_more_of_them() {
    assert_works("NIC_MODEL_CQE_MAX=63");
    assert_works("NIC_MODEL_CQE_MAX=255 NIC_MODEL_REFUSE=srq");
}

#[test]
#[ignore = "needs the NIC model"]
fn short_work_queues_and_low_read_depths_are_kept_to() {
    assert_works("NIC_MODEL_QP_WR_MAX=8 NIC_MODEL_SRQ_WR_MAX=70 NIC_MODEL_RD_ATOMIC_MAX=1");
    assert_works("NIC_MODEL_QP_WR_MAX=50 NIC_MODEL_SRQ_WR_MAX=15 NIC_MODEL_RD_ATOMIC_MAX=3");
}

#[test]
#[ignore = "needs the NIC model"]
fn a_device_without_shared_receive_queues_works() {
    assert_works("NIC_MODEL_REFUSE=srq");
}

#[test]
#[ignore = "needs the NIC model"]
fn a_device_that_refuses_strict_order_works() {
    assert_works("NIC_MODEL_REFUSE=strict_order");
}

#[test]
#[ignore = "needs the NIC model"]
fn a_limit_that_stops_a_rail_is_named() {
    for (variables, words) in [
        ("NIC_MODEL_CQE_MAX=31", "its max_cqe is 31"),
        ("NIC_MODEL_QP_WR_MAX=4", "its max_qp_wr is 4"),
        ("NIC_MODEL_MR_MAX=2", "max_mr of 2"),
    ] {
        on_model(variables, || {
            for builder in each_driver() {
                let error = builder.build().unwrap_err().to_string();
                assert!(error.contains(words), "{error}");
            }
        });
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn a_peer_beyond_max_qp_fails_with_that_name_and_the_others_work_on() {
    on_model("NIC_MODEL_QP_MAX=2", || {
        for builder in each_driver() {
            let builder = builder.timeout(std::time::Duration::from_secs(2));
            let mut pair = Pair::of(builder.clone(), builder);
            let extra = pair.near.connect(pair.far.address()).unwrap();
            pair.until(|near, _| near.endpoint_info(extra).is_err().then_some(()));
            let error = pair.near.wait_connected(extra, PATIENCE).unwrap_err();
            assert!(error.to_string().contains("max_qp of 2"), "{error}");
            prove(&mut pair);
        }
    });
}

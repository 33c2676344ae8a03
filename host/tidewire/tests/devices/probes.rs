//! Devices that are listed, and do not work.

use crate::proof::{apart, prove};
use tidewire::{Driver, Worker};
use tidewire_test_support::nic_model::{self, on_model};
use tidewire_test_support::workers::Pair;

fn works() -> Pair {
    let mut pair = Pair::of(apart(), apart());
    let is_rdma = pair.near.route(pair.endpoint).unwrap().driver.is_rdma();
    assert_eq!(is_rdma, !devices(&pair.near).is_empty());
    prove(&mut pair);
    pair
}

fn devices(worker: &Worker) -> Vec<&str> {
    worker.rails().iter().filter_map(|rail| rail.device.as_deref()).collect()
}

#[test]
#[ignore = "needs the NIC model"]
fn a_device_without_rc_queue_pairs_is_skipped_with_the_reason_and_the_next_is_used() {
    on_model("NIC_MODEL_DEVICES=2 NIC_MODEL_REFUSE=rc NIC_MODEL_REFUSING_DEVICES=1", || {
        assert_eq!(devices(&works().near), ["mlx5_1:1"]);
        let rejected = Worker::builder().diagnose().unwrap().rejected;
        assert_eq!((rejected.len(), &*rejected[0].device), (1, "mlx5_0"));
        assert!(rejected[0].reason.contains("Operation not supported"), "{rejected:?}");
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn devices_work_while_libibverbs_keeps_pinned_pages_from_children() {
    on_model("RDMAV_FORK_SAFE=1", || assert_eq!(devices(&works().near), ["mlx5_0:1"]));
}

#[test]
#[ignore = "needs the NIC model"]
fn with_no_queue_pair_to_be_had_a_worker_starts_on_the_other_drivers_and_says_why() {
    for variables in ["NIC_MODEL_REFUSE=create_qp", "NIC_MODEL_REFUSE=rc"] {
        on_model(variables, || {
            let pair = works();
            let rails = pair.near.rails();
            assert!(devices(&pair.near).is_empty());
            let why = "mlx5_0:1: cannot create an RC queue pair";
            assert!(rails.iter().any(|rail| rail.reason.contains(why)), "{rails:?}");
            let demanded = Worker::builder().device("mlx5_0").build().unwrap_err().to_string();
            assert!(demanded.contains(why), "{demanded}");
        });
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn a_failed_self_test_leads_to_verbs_and_is_reported() {
    on_model("NIC_MODEL_DAMAGE_DIRECT=1", || {
        let pair = works();
        let rail = pair.near.rails().iter().find(|rail| rail.device.is_some()).unwrap();
        assert_eq!(rail.driver, Driver::Verbs);
        assert_eq!(rail.reason, "no direct path: its self-test moved the wrong bytes");
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_low_locked_memory_limit_is_named_with_its_value_the_need_and_the_remedy() {
    for variables in ["NIC_MODEL_REFUSE=create_cq", "NIC_MODEL_REFUSE=reg_mr"] {
        on_model(variables, || {
            let limit = libc::rlimit { rlim_cur: 64 << 10, rlim_max: 64 << 10 };
            // SAFETY: it only reads `limit`.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
            let error = Worker::builder().driver(Driver::Verbs).build().unwrap_err().to_string();
            for part in
                ["(RLIMIT_MEMLOCK) is 65536 bytes", "more bytes of locked memory", "ulimit -l"]
            {
                assert!(error.contains(part), "{error}");
            }
        });
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn eight_functions_that_cannot_be_opened_leave_the_ninth_which_needs_no_netdev() {
    on_model("NIC_MODEL_DEVICES=9 NIC_MODEL_REFUSE=open NIC_MODEL_REFUSING_DEVICES=8", || {
        assert_eq!(devices(&works().near), ["mlx5_8:1"]);
        let diagnosis = Worker::builder().diagnose().unwrap();
        assert_eq!(diagnosis.chosen[0].gid().netdev, None);
        let closed =
            diagnosis.rejected.iter().filter(|port| port.reason.starts_with("cannot open"));
        assert_eq!(closed.count(), 8);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_saved_copy_leads_to_the_same_choice_even_where_a_probe_failed() {
    let variables =
        "NIC_MODEL_LINK=roce NIC_MODEL_DEVICES=4 NIC_MODEL_REFUSE=rc NIC_MODEL_REFUSING_DEVICES=1";
    on_model(variables, || {
        nic_model::set_link(1, false);
        nic_model::describe("class/infiniband/mlx5_2/device/numa_node", "999");
        let copy = std::path::Path::new(&std::env::var_os("SYSFS_PATH").unwrap()).join("copy");
        assert_eq!(
            crate::guest::choice_here_and_in(&copy),
            [("mlx5_3".into(), 3), ("mlx5_2".into(), 3)]
        );
    });
}

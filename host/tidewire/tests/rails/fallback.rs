//! Peers to which no RDMA lane comes up.

use crate::rig::{Ends, driver, lacking};
use std::time::{Duration, Instant};
use tidewire::{Driver, Event, Reason};
use tidewire_test_support::nic_model::{on_model, set_link, set_plane};
use tidewire_test_support::workers::{Pair, drive};

/// Works on tcp, has `mend` let RDMA work, and works on that with what it had.
fn assert_moves_to_rdma(mut pair: Pair, why: &str, mend: impl FnOnce()) {
    let (endpoint, far_endpoint) = (pair.endpoint, pair.far_endpoint);
    let route = pair.near.route(endpoint).unwrap();
    assert!(route.driver == Driver::Tcp && route.reason.contains(why), "{route}");
    let ends = Ends::new(&mut pair);
    assert_eq!(ends.transfer(&mut pair, 1), [0; 0]);
    mend();
    for number in 0_u32.. {
        pair.run(|near| near.notify(endpoint, &number.to_ne_bytes())).unwrap();
        let read = pair.until(|_, far| Some(far.notification()?.bytes.to_vec()));
        assert_eq!(read, number.to_ne_bytes());
        if driver(&pair).is_rdma() && pair.far.route(far_endpoint).unwrap().driver.is_rdma() {
            break;
        }
        // A side moves only in a pause of its work.
        let started = Instant::now();
        pair.until(|_, _| (started.elapsed() > Duration::from_millis(20)).then_some(()));
    }
    assert_eq!(ends.transfer(&mut pair, 2), [0]);
    let tcp = pair.near.rails().len() - 1;
    pair.until(|near, _| (near.rail_counters(tcp).unwrap().lanes == 0).then_some(()));
    assert_eq!([pair.near.event(), pair.far.event()], [None; 2]);
}

#[test]
#[ignore = "needs the NIC model"]
fn a_peer_on_another_plane_gets_tcp_until_it_can_be_reached() {
    for (fabric, why) in [
        // Either side's probe may be the first to fail.
        ("NIC_MODEL_LINK=infiniband NIC_MODEL_RETRY_TIMERS=1", "probe failed"),
        ("NIC_MODEL_LINK=roce NIC_MODEL_RESOLVE_MS=50", "could not be connected"),
    ] {
        on_model(&format!("{fabric} NIC_MODEL_DEVICES=2 NIC_MODEL_PLANES=2"), || {
            assert_moves_to_rdma(Pair::of(lacking([1]), lacking([0])), why, || set_plane(1, 0));
        });
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn a_worker_that_began_with_no_port_up_moves_its_peers_to_rdma() {
    for link in ["infiniband", "roce"] {
        on_model(&format!("NIC_MODEL_LINK={link}"), || {
            set_link(0, false);
            assert_moves_to_rdma(Pair::of(lacking([]), lacking([])), "a port is down", || {
                set_link(0, true)
            });
        });
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn a_named_device_or_driver_never_falls_back() {
    on_model("NIC_MODEL_DEVICES=2 NIC_MODEL_PLANES=2", || {
        for near in [lacking([]).device("mlx5_0"), lacking([1]).driver(Driver::Mlx5)] {
            let (mut near, mut far) = (near.build().unwrap(), lacking([0]).build().unwrap());
            let endpoint = near.connect(far.address()).unwrap();
            let event = drive([&mut near, &mut far], |[near, _]| near.event());
            assert_eq!(event, Event::Disconnected { endpoint, reason: Reason::NoLane });
        }
    });
}

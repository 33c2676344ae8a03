//! What the driver promises beyond the driver seam, on the first RDMA device.

use tidewire_core::memory::Rights;
use tidewire_verbs::{Options, Policy, PortState, Snapshot, Verbs, select};

tidewire_test_support::rail_cases!(Verbs);

#[test]
#[ignore = "needs an RDMA device"]
fn the_snapshot_shows_the_port_and_the_gid_that_a_default_rail_takes() {
    let (snapshot, rail) = (Snapshot::live(), Verbs::new(&Options::default()).unwrap());
    let ports = &snapshot.ports;
    assert_eq!(&ports[0], rail.device().port_info());
    assert_eq!((ports[0].port, ports[0].state, &ports[0].problem), (1, PortState::Active, &None));
    assert_eq!(
        select(&snapshot, &Policy::default()).choices[0].gid(),
        rail.device().gid().unwrap()
    );
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_empty_region_can_be_registered() {
    let rail = Verbs::new(&Options::default()).unwrap();
    // SAFETY: there is no memory.
    let empty = unsafe { rail.device().register(std::ptr::dangling_mut(), 0, 0, Rights::all()) };
    assert!(empty.unwrap().deregister().is_ok());
}

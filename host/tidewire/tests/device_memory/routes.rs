//! The fabric and the rails that device memory takes.

use crate::refusals::assert_needs_nic;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};
use tidewire::{BatchOptions, Builder, Driver, EndpointId, Object, Rights, Task, Worker};
use tidewire_test_support::device_memory::{DevicePair, Gpu, OnGpu};
use tidewire_test_support::nic_model::{on_model, set_link};
use tidewire_test_support::settings::{builder, driver};
use tidewire_test_support::workers::drive;
use tidewire_test_support::{PATIENCE, pattern};

fn with_shm() -> Builder {
    builder().drivers([Driver::Shm, driver().unwrap(), Driver::Tcp])
}

fn connected(pair: &mut DevicePair, endpoint: EndpointId) -> tidewire::Route {
    pair.until(|near, _| near.endpoint_info(endpoint).unwrap().connected.then_some(()));
    pair.near.route(endpoint).unwrap()
}

fn connect_again(pair: &mut DevicePair) -> tidewire::Route {
    pair.endpoint = pair.near.connect(pair.far.address()).unwrap();
    connected(pair, pair.endpoint)
}

#[test]
#[ignore = "needs the NIC model"]
fn a_peer_on_this_machine_comes_through_the_nic_while_there_is_device_memory() {
    let mut pair = DevicePair::of(with_shm(), with_shm());
    assert_eq!(pair.near.route(pair.endpoint).unwrap().driver, Driver::Shm);
    let source = pair.near.allocate(8, Rights::empty()).unwrap();
    source.write(0, &[7; 8]).unwrap();
    let (target, remote) = pair.expose_as(Gpu::pointer, 8, Rights::all());
    assert_needs_nic(pair.near.get(source.all(), remote.at(0)), Object::Remote);
    assert_needs_nic(pair.near.fetch_add(remote.at(0), 1), Object::Remote);
    let refused = pair.near.put(source.all(), remote.at(0)).unwrap_err();
    assert!(refused.to_string().contains("connect again"), "{refused}");

    let route = connect_again(&mut pair);
    assert!(route.driver.is_rdma() && route.reason.contains("device memory"), "{route}");
    let remote = pair.near.import(pair.endpoint, target.descriptor()).unwrap();
    pair.run(|near| near.put(source.all(), remote.at(0))).unwrap();
    assert_eq!((pair.flush(), target.to_vec().unwrap()), (Ok(()), vec![7; 8]));
    assert_eq!(pair.run(|near| near.fetch_add(remote.at(0), 1)), Ok(u64::from_ne_bytes([7; 8])));

    pair.far.deregister(&target).unwrap();
    assert_eq!(connect_again(&mut pair).driver, Driver::Shm);
    let _callers = OnGpu::new(&mut pair.near, &[0], Gpu::dma_buf, Rights::empty());
    assert!(connect_again(&mut pair).driver.is_rdma());
}

#[test]
#[ignore = "needs the NIC model"]
fn memory_that_is_registered_during_a_handshake_leaves_both_sides_agreed() {
    let mut pair = DevicePair::of(with_shm(), with_shm());
    let endpoint = pair.near.connect(pair.far.address()).unwrap();
    // The caller has made its greeting, and has no answer yet.
    pair.near.progress();
    let _late = OnGpu::new(&mut pair.near, &[0], Gpu::pointer, Rights::empty());
    assert_eq!(connected(&mut pair, endpoint).driver, Driver::Shm);
}

#[test]
#[ignore = "needs the NIC model"]
fn a_peer_without_a_nic_still_connects_and_is_told_what_it_lacks() {
    let mut far = with_shm().build().unwrap();
    let target = OnGpu::new(&mut far, &[0], Gpu::pointer, Rights::WRITE);
    for driver in [Driver::Shm, Driver::Tcp] {
        let mut near = Worker::builder().driver(driver).timeout(PATIENCE).build().unwrap();
        let endpoint = near.connect(far.address()).unwrap();
        drive([&mut near, &mut far], |[near, _]| near.event());
        let remote = near.import(endpoint, target.descriptor()).unwrap();
        let source = near.allocate(1, Rights::empty()).unwrap();
        assert_needs_nic(near.put(source.all(), remote.at(0)), Object::Remote);
    }
}

/// Puts each of the model's two NICs under a switch of its own, with a GPU at `0000:N3:00.0`.
fn plant_tree() {
    let root = PathBuf::from(env::var_os("SYSFS_PATH").unwrap());
    fs::create_dir_all(root.join("bus/pci/devices")).unwrap();
    for nic in 0..2 {
        let switch = root.join(format!("devices/pci0000:00/0000:00:0{nic}.0/0000:{nic}1:00.0"));
        let (gpu, link) =
            (format!("0000:{nic}3:00.0"), root.join(format!("class/infiniband/mlx5_{nic}/device")));
        fs::create_dir_all(switch.join(&gpu)).unwrap();
        fs::rename(&link, switch.join("nic")).unwrap();
        std::os::unix::fs::symlink(switch.join("nic"), link).unwrap();
        std::os::unix::fs::symlink(switch.join(&gpu), root.join("bus/pci/devices").join(gpu))
            .unwrap();
    }
}

/// Moves a short put, a long get and a batch, and returns which of the near side's rails had a part.
fn rails_used(pair: &mut DevicePair, [near, far]: [&str; 2]) -> [bool; 2] {
    let at = |place: &str, gpu: &Arc<Gpu>| {
        place.parse().into_iter().fold(gpu.pointer(), |it, place| it.locality(place))
    };
    let sent = pattern(1, 1 << 18);
    let source = OnGpu::new(&mut pair.near, &sent, |gpu| at(near, gpu), Rights::empty());
    let strict = tidewire::RegionOptions::new(Rights::all()).relaxed_ordering(false);
    let target = OnGpu::new(&mut pair.far, &[0; 1 << 18], |gpu| at(far, gpu), strict);
    let remote = pair.near.import(pair.endpoint, target.descriptor()).unwrap();
    let bytes =
        |pair: &DevicePair| [0, 1].map(|rail| pair.near.rail_counters(rail).unwrap().traffic.bytes);
    let before = bytes(pair);
    pair.run(|near| near.put(source.slice(0, 8), remote.at(0))).unwrap();
    let batch = pair.submit(&[Task::Put(source.all(), remote.at(0))], BatchOptions::new());
    assert_eq!(pair.finish(batch).0, Ok(()));
    source.write(0, &[0; 1 << 18]).unwrap();
    pair.run(|near| near.get(source.all(), remote.at(0))).unwrap();
    assert!(source.to_vec().unwrap() == sent);
    [0, 1].map(|rail| bytes(pair)[rail] > before[rail])
}

#[test]
#[ignore = "needs the NIC model"]
fn transfers_take_the_rail_nearest_to_either_end_and_another_when_that_fails() {
    on_model("NIC_MODEL_DEVICES=2 TIDEWIRE_TEST_DEVICES=mlx5_0,mlx5_1", || {
        plant_tree();
        let mut pair =
            DevicePair::of(builder().slice_bytes_max(4096).rail_bytes_max(65_536), builder());
        for (places, rails) in [
            (["", ""], [true, true]),
            (["ff:00.0", ""], [true, true]),
            (["03:00.0", ""], [true, false]),
            (["13:00.0", ""], [false, true]),
            (["", "13:00.0"], [false, true]),
            (["13:00.0", "03:00.0"], [false, true]),
        ] {
            assert_eq!(rails_used(&mut pair, places), rails, "{places:?}");
        }
        set_link(1, false);
        assert!(rails_used(&mut pair, ["13:00.0"; 2])[0]);
    });
}

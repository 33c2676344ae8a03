//! Lanes whose set-up takes long.

use crate::proof::prove;
use std::{fs, mem};
use tidewire::{Builder, Driver, Worker};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::nic_model::on_model;
use tidewire_test_support::workers::Pair;

/// A connect from `mlx5_0` to `mlx5_1` waits for an hour.
const APART: &str =
    "NIC_MODEL_LINK=roce NIC_MODEL_DEVICES=2 NIC_MODEL_PLANES=2 NIC_MODEL_RESOLVE_MS=3600000";

fn on(device: &str) -> Builder {
    Worker::builder().driver(Driver::Mlx5).device(device).timeout(10 * PATIENCE)
}

fn step_threads() -> usize {
    let names = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = names.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.trim() == "tidewire-lanes").count()
}

/// A working pair, whose near worker also has so many lanes to a peer that never answers.
fn beside_stuck_connects(lanes: u16) -> Pair {
    let mut pair = Pair::of(on("mlx5_0"), on("mlx5_0"));
    pair.until(|_, _| (step_threads() == 0).then_some(()));
    let mut stranger = on("mlx5_1").lanes_per_rail(lanes).build().unwrap();
    stranger.connect(pair.near.address()).unwrap();
    // Each worker has two threads at most for opening, so the rest are connecting.
    pair.until(|_, _| {
        stranger.progress();
        (step_threads() >= 4 + usize::from(lanes.min(8))).then_some(())
    });
    // Dropping a worker waits for its steps.
    mem::forget(stranger);
    pair
}

#[test]
#[ignore = "needs the NIC model"]
fn a_peer_connects_while_the_connects_of_another_wait_for_a_neighbour() {
    on_model(APART, || {
        let mut pair = beside_stuck_connects(6);
        pair.endpoint = pair.near.connect(pair.far.address()).unwrap();
        pair.await_lanes(1);
        prove(&mut pair);
        mem::forget(pair);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_lane_closes_however_many_connects_wait_and_they_take_a_bounded_number_of_threads() {
    on_model(APART, || {
        let mut pair = beside_stuck_connects(48);
        prove(&mut pair);
        pair.near.revoke(pair.endpoint).unwrap();
        pair.until(|_, _| (step_threads() <= 2 * 8).then_some(()));
        mem::forget(pair);
    });
}

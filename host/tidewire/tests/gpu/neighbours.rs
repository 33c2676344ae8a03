//! Another process on this machine.

use crate::cuda::{self, is_model};
use crate::memory::expose;
use crate::memory::{Memory, region};
use std::time::Duration;
use tidewire::{BatchOptions, Driver, Engine, Error, Peer, RemoteId, Rights, Task};
use tidewire_test_support::engines::dial;
use tidewire_test_support::engines::{EnginePair, engine_on};
use tidewire_test_support::process::{Other, eventually, is_alone, other_plays};
use tidewire_test_support::{PATIENCE, pattern};

/// More than a share holds.
const LENGTH: usize = 12 << 20;

/// Publishes a region on its last GPU, and says whether that holds each seed's pattern.
fn serve() {
    other_plays(|driver, line| {
        let (engine, last) =
            (engine_on(driver), tidewire::cuda::gpus(&[]).unwrap().len() as u32 - 1);
        let on_gpu = tidewire::cuda::allocate(last, LENGTH).unwrap();
        let on_gpu = engine.register_device(on_gpu, Rights::all()).unwrap();
        engine.publish("gpu", &on_gpu).unwrap();
        line.say(engine.address());
        loop {
            let seed = line.hear();
            line.say(on_gpu.to_vec().unwrap() == pattern(seed, LENGTH));
        }
    });
}

fn meet(engine: &Engine, other: &mut Other) -> (Peer, RemoteId) {
    let peer = engine.connect(other.line.hear()).unwrap();
    let remote = peer.import_published("gpu", PATIENCE).unwrap();
    (peer, remote)
}

/// Sends a pattern and fetches it again. Returns the stand-in's counts from before and after, and the route.
fn there_and_back(variables: &[&str]) -> (Option<[cuda::Counters; 2]>, String) {
    let (engine, mut other) = (engine_on(Driver::Shm), Other::under(variables, Driver::Shm));
    let [local, back] = [1, 2].map(|seed| region(&engine, Memory::Gpu, &pattern(seed, LENGTH)));
    let (peer, remote) = meet(&engine, &mut other);
    let before = is_model().then(cuda::counters);
    peer.put(local.all(), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
    let task = |at| Task::Get(back.slice(at, 1 << 15), remote.at(at));
    let tasks = Vec::from_iter((0..LENGTH as u64).step_by(1 << 15).map(task));
    peer.submit_batch(&tasks, &BatchOptions::new().merging(false)).unwrap().wait(PATIENCE).unwrap();
    let counters = before.map(|before| [before, cuda::counters()]);
    other.line.say(1);
    assert!(other.line.hear::<bool>() && back.to_vec().unwrap() == pattern(1, LENGTH));
    (counters, peer.route().unwrap().reason)
}

#[test]
#[ignore = "needs a GPU"]
fn two_gpus_exchange_bytes_that_never_cross_to_the_host() {
    serve();
    if !is_alone(&[]) {
        return;
    }
    let (counters, route) = there_and_back(&["CUDA_MODEL_GPUS=2"]);
    assert!(route.ends_with("GPU memory goes through CUDA IPC"), "{route}");
    if let Some([before, after]) = counters {
        assert_eq!(
            (after.bytes_to_host, after.bytes_to_device),
            (before.bytes_to_host, before.bytes_to_device)
        );
        assert_eq!(after.bytes_between_devices - before.bytes_between_devices, 2 * LENGTH as u64);
        eventually(|| cuda::counters().device_bytes == 0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn where_either_side_refuses_ipc_they_go_through_pinned_buffers() {
    serve();
    if !is_model()
        || !["CUDA_MODEL_REFUSE=", "CUDA_MODEL_REFUSE=ipc"].iter().any(|it| is_alone(&[it]))
    {
        return;
    }
    for theirs in ["CUDA_MODEL_REFUSE=ipc", "CUDA_MODEL_REFUSE=peer_access"] {
        let (counters, route) = there_and_back(&["CUDA_MODEL_GPUS=2", theirs]);
        assert!(route.ends_with("pinned buffers, since CUDA IPC is refused"), "{route}");
        let [before, after] = counters.unwrap();
        assert_eq!(after.bytes_to_host - before.bytes_to_host, LENGTH as u64);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_share_serves_every_gpu_of_its_process_and_is_made_again_for_a_new_lane() {
    serve();
    if !is_alone(&["CUDA_MODEL_GPUS=3"]) {
        return;
    }
    let (engine, mut other) = (engine_on(Driver::Shm), Other::start(Driver::Shm));
    let (peer, remote) = meet(&engine, &mut other);
    for (seed, gpu) in (0..6).zip(tidewire::cuda::gpus(&[]).unwrap().iter().cycle()) {
        let local = tidewire::cuda::allocate(gpu.ordinal, LENGTH).unwrap();
        let local = engine.register_device(local, Rights::empty()).unwrap();
        local.write(0, &pattern(seed, LENGTH)).unwrap();
        let put = peer.put(local.all(), remote.at(0)).unwrap();
        if seed >= 3 {
            peer.replace_lane(0).unwrap();
        }
        put.wait(PATIENCE).unwrap();
        other.line.say(seed);
        assert!(other.line.hear::<bool>());
        assert!(seed >= 3 || peer.route().unwrap().reason.ends_with("CUDA IPC"));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_frozen_peer_holds_up_no_other_and_no_deadline() {
    serve();
    for (driver, is_warm) in [(Driver::Shm, false), (Driver::Shm, true), (Driver::Tcp, true)] {
        let (pair, mut other) = (EnginePair::on(driver), Other::start(driver));
        let (local, (frozen, remote)) =
            (region(&pair.near, Memory::Gpu, &pattern(1, LENGTH)), meet(&pair.near, &mut other));
        if is_warm {
            frozen.put(local.slice(0, 8), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
        }
        other.freeze();
        let (back, half) =
            (region(&pair.near, Memory::Gpu, &pattern(2, LENGTH)), LENGTH as u64 / 2);
        let options = BatchOptions::new().timeout(Duration::from_millis(300));
        let batches = [
            Task::Put(local.slice(0, half), remote.at(0)),
            Task::Get(back.slice(half, half), remote.at(half)),
        ]
        .map(|task| frozen.submit_batch(&[task], &options).unwrap());
        let (target, to) = expose(&pair, Memory::Gpu, &pattern(3, LENGTH));
        pair.peer.put(local.all(), to.at(0)).unwrap().wait(PATIENCE).unwrap();
        assert!(target.to_vec().unwrap() == pattern(1, LENGTH));
        for batch in batches {
            assert!(matches!(batch.wait(Duration::from_secs(10)), Err(Error::Failed(_))));
        }

        other.thaw();
        frozen.acknowledge().unwrap();
        frozen.fence().unwrap();
        frozen.put(local.all(), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
        other.line.say(1);
        assert!(other.line.hear::<bool>() && back.to_vec().unwrap() == pattern(2, LENGTH));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_memory_leaves_a_neighbour_on_shm_whatever_nics_there_are() {
    let [near, far] = [(); 2].map(|()| Engine::new().unwrap());
    let [local, target] = [(&near, 1), (&far, 2)]
        .map(|(engine, seed)| region(engine, Memory::Gpu, &pattern(seed, 5000)));
    let peer = dial(&near, far.address());
    let remote = peer.import(target.descriptor()).unwrap();
    peer.put(local.all(), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
    assert_eq!(
        (peer.route().unwrap().driver, target.to_vec().unwrap()),
        (Driver::Shm, pattern(1, 5000))
    );
}

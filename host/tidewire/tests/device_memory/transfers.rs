//! Bytes that reach device memory, and leave it.

use std::os::fd::AsFd;
use std::sync::Arc;
use tidewire::{
    BatchOptions, BlockList, Blocks, DeviceMemory, Driver, Pinning, RegionOptions, Rights, Task,
    Worker,
};
use tidewire_test_support::device_memory::{DevicePair, Form, Gpu, OnGpu};
use tidewire_test_support::engines::dial;
use tidewire_test_support::settings::builder;
use tidewire_test_support::{PATIENCE, pattern};

/// Puts and gets at odd offsets, and does both kinds of atomic.
fn assert_round_trips(pair: &mut DevicePair, form: Form) {
    for length in [0, 1, 7, 8, 9, 28, 32, 33, 64, 220, 4096, 65_537, 1 << 20] {
        let (sent, bytes) = (pattern(length as u64, length), length as u64);
        let held = [&[0], &sent[..], &vec![0; length + 2]].concat();
        let local = OnGpu::new(&mut pair.near, &held, form, Rights::empty());
        let (target, remote) = pair.expose_as(form, length + 8, Rights::all());
        pair.run(|near| near.put(local.slice(1, bytes), remote.at(3))).unwrap();
        pair.flush().unwrap();
        assert!(target.to_vec().unwrap() == [&[0; 3], &sent[..], &[0; 5]].concat(), "{length}");
        pair.run(|near| near.get(local.slice(bytes + 2, bytes), remote.at(3))).unwrap();
        assert!(
            local.to_vec().unwrap() == [&[0], &sent[..], &[0], &sent, &[0]].concat(),
            "{length}"
        );
    }
    let (counter, remote) = pair.expose_as(form, 16, Rights::ATOMIC);
    assert_eq!(pair.run(|near| near.fetch_add(remote.at(8), 5)), Ok(0));
    assert_eq!(pair.run(|near| near.compare_swap(remote.at(8), 5, 9)), Ok(5));
    assert_eq!((pair.flush(), counter.word(8)), (Ok(()), 9));
}

#[test]
#[ignore = "needs the NIC model"]
fn a_nic_moves_every_length_between_device_pointers_and_between_dma_bufs() {
    let mut pair = DevicePair::of(builder(), builder());
    for form in [Gpu::pointer, Gpu::dma_buf] {
        assert_round_trips(&mut pair, form);
    }
    let counters = pair.near.counters();
    assert_eq!(
        [counters.staged_pieces, counters.software_pieces, counters.rendezvous_pieces],
        [0; 3]
    );
}

#[test]
fn copy_hooks_move_every_length_where_there_is_no_nic() {
    for driver in [Driver::Loopback, Driver::Shm, Driver::Tcp] {
        let only = || Worker::builder().driver(driver).timeout(PATIENCE);
        assert_round_trips(&mut DevicePair::of(only(), only()), Gpu::hooked);
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn part_of_a_dma_buf_outlives_its_descriptor_and_takes_bytes_from_unpinned_memory() {
    let mut pair = DevicePair::of(builder(), builder());
    let part = |gpu: &Arc<Gpu>| {
        DeviceMemory::dma_buf(gpu.file.try_clone().unwrap().as_fd(), 5000, 100, None).unwrap()
    };
    let (target, remote) = pair.expose_as(part, 8192, Rights::WRITE);
    let source = pair.near.allocate(100, RegionOptions::default().pinning(Pinning::Never)).unwrap();
    source.write(0, &[7; 100]).unwrap();
    pair.run(|near| near.put(source.all(), remote.at(0))).unwrap();
    pair.flush().unwrap();
    assert!(target.to_vec().unwrap() == [&[0; 5000][..], &[7; 100], &[0; 3092]].concat());
    assert_eq!(target.address(), None);
    assert!(pair.near.remote_at(pair.endpoint, 5000, 1, Rights::WRITE).is_err());
}

#[test]
fn a_block_list_gathers_from_device_memory_into_device_memory() {
    let mut pair = DevicePair::of(builder(), builder());
    let (held, sink) = (pattern(1, 64 * 48), pair.local(&[0; 64 * 16]));
    let (source, remote) = pair.expose(held.len(), Rights::READ);
    source.write(0, &held).unwrap();
    let [local, far] = [16, 48].map(|stride_bytes| Blocks { stride_bytes, ids: None });
    let regions = &[(sink.all(), remote.at(0))];
    let list = BlockList { regions, block_bytes: 16, count: 64, local, remote: far };
    let batch = pair.submit(&[Task::GetBlocks(&list)], BatchOptions::new());
    assert_eq!(pair.finish(batch), (Ok(()), 64 * 16));
    assert!(sink.to_vec().unwrap().chunks(16).eq(held.chunks(16).step_by(3)));
}

#[test]
#[ignore = "needs the NIC model"]
fn every_thread_of_an_engine_reaches_device_memory_by_its_address() {
    let [near, far] = [2, 2].map(|threads| builder().build_engine(threads).unwrap());
    let (source, target) = (Gpu::holding(&[7, 8]), Gpu::holding(&[0; 2]));
    let kept = near.register_device(source.pointer(), Rights::empty()).unwrap();
    let exposed = far.register_device(target.dma_buf(), Rights::WRITE).unwrap();
    for offset in 0..2 {
        let peer = dial(&near, far.address());
        peer.import(exposed.descriptor()).unwrap();
        let from = near.local_at(source.address() + offset, 1).unwrap();
        let to = peer.remote_at(target.address() + offset, 1, Rights::WRITE).unwrap();
        peer.put(from, to).unwrap().wait(PATIENCE).unwrap();
        peer.flush().unwrap().wait(PATIENCE).unwrap();
    }
    let mut landed = [0; 2];
    std::os::unix::fs::FileExt::read_exact_at(&target.file, &mut landed, 0).unwrap();
    assert_eq!(landed, [7, 8]);
    drop((kept, near));
    assert_eq!(Arc::strong_count(&source), 1, "its owner has been dropped");
}

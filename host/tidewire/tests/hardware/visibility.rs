//! Only a read of a GPU's own memory, through the same NIC, pushes writes into that GPU.

use crate::memory::{GPU_KINDS, HOST, Kind, Memory};
use crate::rig::{assert_for_all, await_notification, product};
use tidewire::{
    Atomic, BatchOptions, BlockList, Blocks, Local, Operation, Pinning, RegionOptions, RemoteId,
    Rights, Task,
};
use tidewire_test_support::pattern;
use tidewire_test_support::workers::Pair;

/// The bytes that are to go to one GPU.
type Transfer = (Local, RemoteId);

#[derive(Clone, Copy, Debug)]
enum Load {
    /// A few bytes, which go inline.
    Word,
    /// Enough for a slice on every lane.
    Slices,
    /// The same from unpinned memory, through bounce buffers.
    Staged,
    /// Slices for each of two GPUs.
    TwoGpus,
}

/// `send` moves the bytes, and returns at a moment from which they must be in the GPUs.
fn assert_visible_after(send: impl Fn(&mut Pair, Kind, &[Transfer])) {
    let regions = product(GPU_KINDS, &[Rights::READ | Rights::WRITE, Rights::WRITE]);
    let loads = [Load::Word, Load::Slices, Load::Staged, Load::TwoGpus];
    assert_for_all(&product(&regions, &loads), |pair, ((kind, rights), load)| {
        let (length, pinning, count) = match load {
            Load::Word => (8, Pinning::Always, 1),
            Load::Slices => (40_000, Pinning::Always, 1),
            Load::Staged => (40_000, Pinning::Never, 1),
            Load::TwoGpus => (40_000, Pinning::Always, 2),
        };
        let data = pattern(1, length);
        let source = pair.near.allocate(length, RegionOptions::default().pinning(pinning)).unwrap();
        source.write(0, &data).unwrap();
        let gpus: Vec<_> = (0..count).map(|_| Memory::holding(&vec![0; length])).collect();
        let exposed: Vec<_> = gpus.iter().map(|gpu| gpu.expose(pair, kind, rights)).collect();
        let transfers: Vec<_> = exposed.iter().map(|&(_, remote)| (source.all(), remote)).collect();

        send(pair, kind, &transfers);
        let is_visible = gpus.iter().all(|gpu| gpu.to_vec() == data);
        pair.flush().unwrap();
        is_visible
    });
}

fn put_silently(pair: &mut Pair, transfers: &[Transfer]) {
    for &(local, remote) in transfers {
        pair.near.submit_silent(Operation::Put(local, remote.at(0))).unwrap();
    }
}

fn tasks(transfers: &[Transfer]) -> Vec<Task<'static>> {
    transfers.iter().map(|&(local, remote)| Task::Put(local, remote.at(0))).collect()
}

/// Sets a word of this kind of memory behind a fence, and returns when its owner has seen that.
fn raise_flag(pair: &mut Pair, kind: Kind, operation: fn(Local, RemoteId) -> Operation) {
    let (one, flag) = (pair.local(&1_u64.to_ne_bytes()), Memory::holding(&[0; 8]));
    let (_region, remote) = flag.expose(pair, kind, Rights::all());
    pair.near.fence(pair.endpoint).unwrap();
    let request = pair.near.submit(operation(one.all(), remote)).unwrap();
    pair.until(|_, _| (flag.to_vec() == 1_u64.to_ne_bytes()).then_some(()));
    pair.wait(request).unwrap();
}

#[test]
#[ignore = "needs the NIC model"]
fn a_gpu_has_the_bytes_after_a_flush() {
    assert_visible_after(|pair, _, transfers| {
        put_silently(pair, transfers);
        pair.flush().unwrap();
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_gpu_has_the_bytes_after_a_flush_of_puts_that_had_completed() {
    assert_visible_after(|pair, _, transfers| {
        for &(local, remote) in transfers {
            pair.run(|near| near.put(local, remote.at(0))).unwrap();
        }
        pair.flush().unwrap();
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_gpu_has_the_bytes_after_a_flush_that_follows_a_get_from_host_memory() {
    assert_visible_after(|pair, _, transfers| {
        let (sink, (_region, remote)) = (pair.local(&[0; 8]), pair.expose(8, Rights::READ));
        put_silently(pair, transfers);
        pair.run(|near| near.get(sink.all(), remote.at(0))).unwrap();
        pair.flush().unwrap();
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_gpu_has_the_bytes_before_a_flag_in_host_memory() {
    assert_visible_after(|pair, _, transfers| {
        put_silently(pair, transfers);
        raise_flag(pair, HOST, |one, remote| Operation::Put(one, remote.at(0)));
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_gpu_has_the_bytes_before_a_counter_on_another_gpu() {
    assert_visible_after(|pair, kind, transfers| {
        put_silently(pair, transfers);
        raise_flag(pair, kind, |_, remote| Operation::Atomic(remote.at(0), Atomic::FetchAdd(1)));
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_gpu_has_the_bytes_before_a_notification_behind_a_fence() {
    assert_visible_after(|pair, _, transfers| {
        put_silently(pair, transfers);
        pair.near.fence(pair.endpoint).unwrap();
        pair.near.notify(pair.endpoint, b"sent").unwrap();
        await_notification(pair);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_gpu_has_the_bytes_before_the_notification_of_their_batch() {
    assert_visible_after(|pair, _, transfers| {
        pair.submit(&tasks(transfers), BatchOptions::new().notification(b"sent"));
        await_notification(pair);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_gpu_has_the_bytes_when_their_task_ends() {
    assert_visible_after(|pair, _, transfers| {
        let batch = pair.submit(&tasks(transfers), BatchOptions::new());
        for task in 0..transfers.len() {
            pair.until(|near, _| near.task_status(batch, task).unwrap().result).unwrap();
        }
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_gpu_has_the_bytes_when_their_block_list_ends() {
    assert_visible_after(|pair, _, transfers| {
        let regions: Vec<_> =
            transfers.iter().map(|&(local, remote)| (local, remote.at(0))).collect();
        let block_bytes = transfers[0].0.length / 8;
        let blocks = Blocks { stride_bytes: block_bytes, ids: None };
        let list =
            BlockList { regions: &regions, block_bytes, count: 8, local: blocks, remote: blocks };
        let batch = pair.submit(&[Task::PutBlocks(&list)], BatchOptions::new().merging(false));
        pair.finish(batch).0.unwrap();
    });
}

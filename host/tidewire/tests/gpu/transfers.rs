//! Bytes arrive, between any two kinds of memory.

use crate::cuda;
use crate::memory::Memory::{Gpu, Host, Staged};
use crate::memory::expose;
use crate::memory::region;
use tidewire::{BatchOptions, Driver, Operation, Pinning, RegionOptions, Rights, Task};
use tidewire_test_support::engines::{EnginePair, engine_on};
use tidewire_test_support::process::is_alone;
use tidewire_test_support::settings::{drivers, on};
use tidewire_test_support::{PATIENCE, pattern};

const LENGTH: usize = 3 << 20;

#[test]
#[ignore = "needs a GPU"]
fn puts_gets_and_batches_work_between_every_two_kinds_of_memory() {
    let kinds =
        [(Gpu, Gpu), (Gpu, Host), (Host, Gpu), (Staged, Gpu), (Gpu, Staged), (Staged, Staged)];
    for (pair, (here, there)) in
        EnginePair::each().flat_map(|it| std::iter::repeat(std::rc::Rc::new(it)).zip(kinds))
    {
        let (mut ours, mut theirs) = (pattern(1, LENGTH), pattern(2, LENGTH));
        let (local, (target, remote)) =
            (region(&pair.near, here, &ours), expose(&pair, there, &theirs));
        for (at, length) in [(0, 0), (3, 1), (8, 8), (21, 1025), (4097, (1 << 20) + 13)] {
            pair.peer
                .put(local.slice(at as u64, length as u64), remote.at(at as u64 + 5))
                .unwrap()
                .detach();
            pair.peer.fence().unwrap();
            theirs[at + 5..][..length].copy_from_slice(&ours[at..][..length]);
        }
        let get = pair.peer.get(local.slice(1 << 20, 2 << 20), remote.at(1)).unwrap();
        ours[1 << 20..].copy_from_slice(&theirs[1..][..2 << 20]);
        get.wait(PATIENCE).unwrap();
        assert!(local.to_vec().unwrap() == ours, "{here:?} from {there:?}");

        let blocks = (0..600).map(|block| (block * 4096, (599 - block) * 4096));
        let task = |(at, to): (usize, usize)| {
            Task::Put(local.slice(at as u64, 4000), remote.at(to as u64))
        };
        let tasks = Vec::from_iter(blocks.clone().map(task));
        pair.peer.submit_batch(&tasks, &BatchOptions::new()).unwrap().wait(PATIENCE).unwrap();
        blocks.for_each(|(at, to)| theirs[to..][..4000].copy_from_slice(&ours[at..][..4000]));
        assert!(target.to_vec().unwrap() == theirs, "{here:?} to {there:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn atomics_of_peers_on_several_threads_are_each_applied_once() {
    const ADDS: u64 = 300;
    for driver in drivers() {
        let (owner, near) = (on(driver).build_engine(2).unwrap(), engine_on(driver));
        let word = region(&owner, Staged, &[0; 16]);
        let peers = [(); 2].map(|()| near.connect(owner.address()).unwrap());
        let words = peers.each_ref().map(|peer| {
            peer.wait_connected(PATIENCE).unwrap();
            peer.import(word.descriptor()).unwrap().at(8)
        });
        let add = |number: u64| {
            peers[number as usize % 2].fetch_add(words[number as usize % 2], 1).unwrap()
        };
        let adds = Vec::from_iter((0..ADDS).map(add));
        let mut olds = Vec::from_iter(adds.iter().map(|add| add.wait(PATIENCE).unwrap()));
        olds.sort_unstable();
        assert!(olds.into_iter().eq(0..ADDS));
        for (expected, old) in [(0, ADDS), (ADDS, ADDS), (ADDS, 7)] {
            assert_eq!(
                peers[0].compare_swap(words[0], expected, 7).unwrap().wait(PATIENCE).unwrap(),
                old
            );
        }
        assert_eq!(word.to_vec().unwrap(), [[0; 8], 7_u64.to_ne_bytes()].concat());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn work_outlasts_lanes_that_are_replaced_while_it_is_copied() {
    for (pair, there) in
        drivers().into_iter().flat_map(|it| [Host, Staged].map(|kind| (EnginePair::on(it), kind)))
    {
        let (local, back) =
            (region(&pair.near, Staged, &[0; LENGTH]), region(&pair.near, Staged, &[0; LENGTH]));
        let (_target, remote) = expose(&pair, there, &[0; LENGTH]);
        for round in 0..8 {
            let sent = pattern(round, LENGTH);
            local.write(0, &sent).unwrap();
            let task = |at| Task::Put(local.slice(at, 1 << 15), remote.at(at));
            let tasks = Vec::from_iter((0..LENGTH as u64).step_by(1 << 15).map(task));
            let puts = pair.peer.submit_batch(&tasks, &BatchOptions::new().merging(false)).unwrap();
            pair.peer.fence().unwrap();
            let get = pair.peer.get(back.all(), remote.at(0)).unwrap();
            if round % 2 == 1 {
                puts.wait(PATIENCE).unwrap();
            }
            std::thread::sleep(std::time::Duration::from_micros(500 * round));
            pair.peer.replace_lane(0).unwrap();
            get.wait(PATIENCE).unwrap();
            assert!(back.to_vec().unwrap() == sent, "round {round} with {there:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn without_pinned_memory_the_bytes_still_arrive() {
    if cuda::is_model() && is_alone(&["CUDA_MODEL_REFUSE=host_alloc"]) {
        let (pair, sent) = (EnginePair::on(Driver::Tcp), pattern(1, LENGTH));
        let (local, (target, remote)) =
            (region(&pair.near, Gpu, &sent), expose(&pair, Gpu, &[0; LENGTH]));
        pair.peer.put(local.all(), remote.at(0)).unwrap().wait(PATIENCE).unwrap();
        assert!(target.to_vec().unwrap() == sent);
        let old = pair.peer.fetch_add(remote.at(0), 1).unwrap().wait(PATIENCE).unwrap();
        assert_eq!((&old.to_ne_bytes()[..], cuda::counters().pinned_bytes), (&sent[..8], 0));
        assert_eq!(target.to_vec().unwrap()[..8], (old + 1).to_ne_bytes());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_steady_stream_allocates_nothing_and_waits_for_no_copy() {
    for driver in drivers() {
        let mut worker = on(driver).build().unwrap();
        let options = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
        let [local, target] = [(); 2].map(|()| {
            worker.register_device(tidewire::cuda::allocate(0, 1 << 16).unwrap(), options).unwrap()
        });
        let endpoint = worker.connect(worker.address()).unwrap();
        worker.wait_connected(endpoint, PATIENCE).unwrap();
        let remote = worker.import(endpoint, target.descriptor()).unwrap();
        let mut round = || {
            let add = Operation::Atomic(remote.at(0), tidewire::Atomic::FetchAdd(1));
            for work in [
                Operation::Put(local.all(), remote.at(0)),
                Operation::Get(local.all(), remote.at(0)),
                add,
            ] {
                let request = worker.submit(work).unwrap();
                worker.wait(request, PATIENCE).unwrap();
            }
        };
        (0..5).for_each(|_| round());
        let before = cuda::is_model().then(cuda::counters);
        assert_eq!(tidewire_conformance::allocations_during(|| (0..20).for_each(|_| round())).1, 0);
        if let Some((before, after)) = before.map(|before| (before, cuda::counters())) {
            assert_eq!(
                (after.waits, after.pageable_copies),
                (before.waits, before.pageable_copies)
            );
            assert!(after.bytes_to_device - before.bytes_to_device >= 40 << 16);
        }
    }
}

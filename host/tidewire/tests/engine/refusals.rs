//! A call does what it says, or is refused and changes nothing.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use tidewire::{
    BatchOptions, BlockList, Blocks, Error, Failure, Object, Operation, Peer, Pinning, Refusal,
    RegionOptions, Rights, Task, Transfer,
};
use tidewire_test_support::engines::{connect, engine};
use tidewire_test_support::settings::{builder, limits};
use tidewire_test_support::workers::serve;
use tidewire_test_support::{PATIENCE, pattern};

pub fn refusal<T: std::fmt::Debug>(result: tidewire::Result<T>) -> Refusal {
    let Err(Error::Refused(refusal)) = result else { panic!("{result:?}") };
    refusal
}

#[test]
fn a_region_of_one_peer_is_refused_on_another() {
    let (near, far) = (engine(1), engine(1));
    let [(one, _), (other, _)] = [(); 2].map(|()| connect(&near, &far));
    let (local, target) =
        (near.allocate(8, Rights::empty()).unwrap(), far.allocate(8, Rights::all()).unwrap());
    let remote = other.import(target.descriptor()).unwrap();
    let (from, to) = (local.all(), remote.at(0));
    let refusals = [
        refusal(one.put(from, to)),
        refusal(one.get(from, to)),
        refusal(one.fetch_add(to, 1)),
        refusal(one.submit_silent(Operation::Put(from, to))),
        refusal(one.submit_batch(&[Task::Put(from, to)], &BatchOptions::new())),
        refusal(one.put_flow(&local, remote)),
        refusal(one.release(remote)),
    ];
    assert!(refusals.iter().all(|it| matches!(it, Refusal::Invalid(_))), "{refusals:?}");
    assert_eq!(other.fetch_add(to, 1).unwrap().wait(PATIENCE).unwrap(), 0);
}

#[test]
fn ids_of_regions_that_are_gone_are_refused_when_others_have_their_slots() {
    let (near, far) = (engine(2), engine(1));
    let target = far.allocate(8, Rights::all()).unwrap();
    // Peers take turns at the threads, so each has two.
    let peers = [(); 4].map(|()| connect(&near, &far).0);
    let mut gone = Vec::new();
    for (round, peer) in (0_u64..).zip(&peers) {
        let local = near.allocate(8, Rights::empty()).unwrap();
        local.write(0, &round.to_ne_bytes()).unwrap();
        let (from, to) = (local.all(), peer.import(target.descriptor()).unwrap().at(0));
        for &(old_peer, old_from, old_to) in &gone {
            assert_eq!(refusal(peer.put(old_from, to)), Refusal::Stale(Object::Region));
            assert_eq!(refusal(peer.put(from, old_to)), Refusal::Stale(Object::Remote));
            assert!(Peer::put(old_peer, from, to).is_err());
        }
        peer.put(from, to).unwrap().detach();
        peer.flush().unwrap().wait(PATIENCE).unwrap();
        assert_eq!(target.to_vec().unwrap(), round.to_ne_bytes());
        peer.release(to.region).unwrap();
        near.deregister(&local).unwrap();
        gone.push((peer, from, to));
    }
}

#[test]
fn a_deregistration_or_a_flush_that_one_thread_refuses_changes_nothing_on_the_other() {
    for busy in [0, 1] {
        let near = builder().limits(limits(|limits| limits.requests = 4)).build_engine(2).unwrap();
        let mut fars = [(); 2].map(|()| builder().build().unwrap());
        let unpinned = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
        let local = near.allocate(8, unpinned).unwrap();
        let targets = fars.each_mut().map(|far| far.allocate(8, unpinned).unwrap());
        let peers = fars.each_mut().map(|far| {
            let peer = near.connect(far.address()).unwrap();
            serve(far, || peer.info().unwrap().connected.then_some(()));
            peer
        });
        let remotes = [0, 1].map(|at| peers[at].import(targets[at].descriptor()).unwrap());
        let put = peers[busy].put(local.all(), remotes[busy].at(0)).unwrap();
        let flushes = Vec::from_iter(std::iter::from_fn(|| near.flush_all().ok()));

        let (idle, far) = (&peers[1 - busy], &mut fars[1 - busy]);
        let gone = far.allocate(8, unpinned).unwrap();
        far.deregister(&gone).unwrap();
        let failed = idle.put(local.all(), idle.import(gone.descriptor()).unwrap().at(0)).unwrap();
        serve(far, || failed.result()).unwrap_err();
        assert!(matches!(refusal(near.deregister(&local)), Refusal::Busy(_)));
        assert!(near.flush_all().unwrap_err().is_full());

        let flush = idle.flush().unwrap();
        assert!(matches!(serve(far, || flush.result()), Err(Error::Failed(Failure::WrongKey))));
        serve(&mut fars[busy], || put.result()).unwrap();
        drop((put, flushes));
        for ((peer, remote), far) in peers.iter().zip(remotes).zip(&mut fars) {
            let put = peer.put(local.all(), remote.at(0)).unwrap();
            serve(far, || put.result()).unwrap();
        }
    }
}

#[test]
fn ranges_that_overlap_in_one_memory_are_refused_whoever_has_registered_it() {
    const BYTES: usize = 4096;
    let memory: Arc<[AtomicU8]> = pattern(1, BYTES).into_iter().map(AtomicU8::new).collect();
    let (near, other) = (engine(2), engine(1));
    let register = |engine: &tidewire::Engine, skipped: usize| {
        let part = NonNull::from(&memory[skipped..]);
        let part = NonNull::slice_from_raw_parts(part.cast(), part.len());
        // SAFETY: the bytes are atomics, and the owner keeps them.
        unsafe { engine.register(part, Arc::clone(&memory), Rights::all()) }.unwrap()
    };
    let local = register(&near, 0);
    for (far, skipped) in [(&other, 0), (&other, 100), (&near, 100)] {
        let (peer, target) = (near.connect(far.address()).unwrap(), register(far, skipped));
        peer.wait_connected(PATIENCE).unwrap();
        let remote = peer.import(target.descriptor()).unwrap();
        let at = |offset: u64| remote.at(offset - skipped as u64);
        for (length, to) in [(8, 1001), (8, 993), (500, 1499), (500, 501)] {
            let (from, to) = (local.slice(1000, length), at(to));
            let tasks = [Task::Put(local.slice(0, 8), at(3000)), Task::Put(from, to)];
            let burst = [(0, at(3000), 8), (1000, to, length)].map(|(local_offset, to, length)| {
                Transfer { local_offset, remote_offset: to.offset, length }
            });
            let flow = peer.put_flow(&local, remote).unwrap();
            assert_eq!(refusal(flow.try_submit(&burst)), Refusal::Overlap);
            assert_eq!(refusal(peer.put(from, to)), Refusal::Overlap);
            assert_eq!(refusal(peer.get(from, to)), Refusal::Overlap);
            assert_eq!(refusal(peer.submit_batch(&tasks, &BatchOptions::new())), Refusal::Overlap);
        }
        let before = local.to_vec().unwrap();
        for to in [1000, 500, 1500] {
            peer.put(local.slice(1000, 500), at(to)).unwrap().wait(PATIENCE).unwrap();
            let same = Transfer { local_offset: 1000, remote_offset: at(to).offset, length: 500 };
            peer.put_flow(&local, remote).unwrap().submit(&[same], PATIENCE).unwrap();
        }
        peer.flush().unwrap().wait(PATIENCE).unwrap();
        assert_eq!(local.to_vec().unwrap()[500..2000], before[1000..1500].repeat(3));

        // The even blocks may go to the odd ones, but none to the place of the next.
        let blocks = |to| {
            let (regions, every_other) =
                ([(local.slice(1000, 400), at(to))], Blocks { stride_bytes: 20, ids: None });
            let list = BlockList {
                regions: &regions,
                block_bytes: 10,
                count: 20,
                local: every_other,
                remote: every_other,
            };
            peer.submit_batch(&[Task::PutBlocks(&list)], &BatchOptions::new())
        };
        assert_eq!([1020, 1005].map(|to| refusal(blocks(to))), [Refusal::Overlap; 2]);
        assert_eq!(blocks(1010).unwrap().wait(PATIENCE).unwrap(), 200);
    }
}

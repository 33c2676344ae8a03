//! In a steady state nothing allocates, on any thread that a call runs on.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::Duration;
use tidewire::{BatchOptions, BlockList, Blocks, Pinning, RegionOptions, Rights, Task, Transfer};
use tidewire_conformance::{CountingAllocator, allocations_during};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::{connect, engine};

/// The count is this thread's. Its waits and polls run the same code as the progress thread.
#[test]
fn submitting_polling_waiting_cancelling_and_dropping_allocate_nothing() {
    assert!(CountingAllocator::is_installed());
    let (near, far) = (engine(2), engine(1));
    let options = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
    let (local, target) = (near.allocate(64, options).unwrap(), far.allocate(64, options).unwrap());
    for (peer, _) in [(); 2].map(|()| connect(&near, &far)) {
        let remote = peer.import(target.descriptor()).unwrap();
        let (pairs, blocks) =
            ([(local.all(), remote.at(0))], Blocks { stride_bytes: 16, ids: None });
        let list =
            BlockList { regions: &pairs, block_bytes: 8, count: 4, local: blocks, remote: blocks };
        let tasks = [Task::Get(local.slice(8, 8), remote.at(8)), Task::PutBlocks(&list)];
        let flow = peer.put_flow(&local, remote).unwrap();
        let burst = [Transfer { length: 8, ..Transfer::default() }; 4];
        let mut context = Context::from_waker(Waker::noop());
        let mut round = || {
            let mut put = peer.put(local.all(), remote.at(0)).unwrap();
            _ = (Pin::new(&mut put).poll(&mut context), put.result());
            put.wait(PATIENCE).unwrap();
            flow.submit(&burst, PATIENCE).unwrap();
            assert_eq!(flow.try_submit(&burst).unwrap(), 4);
            let batch =
                peer.submit_batch(&tasks, &BatchOptions::new().notification(b"done")).unwrap();
            assert_eq!(
                (batch.wait(PATIENCE).unwrap(), batch.task_status(1).unwrap().bytes),
                (40, 32)
            );
            far.wait_notification(PATIENCE).unwrap();
            assert!(pin!(far.next_notification()).poll(&mut context).is_pending());
            assert!(far.wait_notification(Duration::from_micros(300)).is_err());

            let get = peer.get(local.all(), remote.at(0)).unwrap();
            peer.fence().unwrap();
            drop(peer.submit_batch(&tasks, &BatchOptions::new()).unwrap());
            get.cancel().unwrap();
            drop(get);
            _ = near.flush_all().unwrap().wait(PATIENCE);
            peer.acknowledge().unwrap();
            assert!(peer.counters().is_ok() && near.counters().count() == 2);
        };
        round();
        assert_eq!(allocations_during(|| (0..100).for_each(|_| round())).1, 0);
    }
}

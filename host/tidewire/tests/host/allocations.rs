//! The data path never allocates.

use std::time::Duration;
use tidewire::{BatchOptions, Operation, Pinning, RegionOptions, Rights, Task};
use tidewire_conformance::{CountingAllocator, allocations_during};
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::Pair;

#[test]
fn no_kind_of_work_allocates_at_either_end() {
    assert!(CountingAllocator::is_installed());
    for (lanes, pinning) in [(1, Pinning::Always), (2, Pinning::Always), (2, Pinning::Never)] {
        let mut pair = Pair::of(builder().lanes_per_rail(lanes).slice_bytes_max(4096), builder());
        let options = RegionOptions::new(Rights::all()).pinning(pinning);
        let (local, (_target, remote)) =
            (pair.near.allocate(16_384, options).unwrap(), pair.expose(16_384, options));
        let endpoint = pair.endpoint;
        let mut work = |rounds| {
            for _ in 0..rounds {
                for length in [8, 10_000] {
                    pair.near
                        .submit_silent(Operation::Put(local.slice(0, length), remote.at(8)))
                        .unwrap();
                    pair.near.fence(endpoint).unwrap();
                    pair.run(|near| near.get(local.slice(0, length), remote.at(8))).unwrap();
                }
                pair.run(|near| near.fetch_add(remote.at(0), 1)).unwrap();
                pair.run(|near| near.compare_swap(remote.at(0), 1, 2)).unwrap();
                let notify = pair.until(|near, _| near.notify(endpoint, &[0; 1024]).ok());
                pair.wait(notify).unwrap();
                pair.until(|_, far| far.notification().map(drop));
                let notify = pair.until(|near, _| near.notify(endpoint, &[0; 5000]).ok());
                pair.wait(notify).unwrap();
                pair.until(|_, far| far.notification().map(drop));
                pair.flush().unwrap();

                let tasks = [
                    Task::Put(local.slice(0, 10_000), remote.at(0)),
                    Task::Get(local.slice(10_000, 8), remote.at(10_000)),
                ];
                let options = BatchOptions::new().timeout(Duration::from_secs(1000));
                let batches = [options.notification(b"done"), options]
                    .map(|options| pair.submit(&tasks, options));
                pair.near.cancel_task(batches[1], 0).unwrap();
                pair.near.cancel_batch(batches[1]).unwrap();
                for batch in batches {
                    _ = (pair.finish(batch), pair.task(batch, 1), pair.near.ended_batch());
                    pair.near.free_batch(batch).unwrap();
                }
                pair.until(|_, far| far.notification().map(drop));
                _ = pair.flush();
                pair.near.acknowledge(endpoint).unwrap();
                let counters = pair.near.endpoint_counters(endpoint).unwrap();
                assert!(
                    counters.traffic.bytes >= pair.near.rail_counters(0).unwrap().traffic.bytes
                );
                assert_eq!(pair.near.peaks().batches, 2);
                assert!(pair.near.put(local.slice(1, 16_384), remote.at(0)).is_err());
            }
        };
        // The first rounds let the tables grow. The others are enough for the workers to look at their sockets too.
        work(2);
        let ((), allocations) = allocations_during(|| work(100));
        assert_eq!(allocations, 0, "with {lanes} lanes and {pinning:?}");
    }
}

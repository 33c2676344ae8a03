//! Cancels and deadlines, with the target in another process.

use crate::origin::against_each_target;
use std::time::Duration;
use tidewire::{BatchOptions, Builder, Failure, Task};
use tidewire_test_support::pattern;
use tidewire_test_support::settings::limits;
use tidewire_test_support::target::REGION_BYTES;

const BLOCK: u64 = 4096;

/// With room for one unit of work on one lane, what is posted is known exactly.
fn narrow(builder: Builder) -> Builder {
    builder.limits(limits(|limits| (limits.lane_depth, limits.lanes, limits.window) = (1, 1, 1)))
}

#[test]
fn the_last_of_sixteen_tasks_is_cancelled_with_its_target_untouched() {
    against_each_target(narrow, |origin, _, _, _| {
        let block = |at| Task::Put(origin.local.slice(at, BLOCK), origin.remote.at(at));
        let tasks: Vec<_> = (0..16).map(|index| block(index * BLOCK)).collect();
        for round in 0..3 {
            let mut sent = pattern(round, 16 * BLOCK as usize);
            origin.local.write(0, &sent).unwrap();
            let batch = origin.submit(&tasks, BatchOptions::new().merging(false));
            origin.worker.cancel_task(batch, 15).unwrap();
            assert_eq!(origin.finish(batch), (Err(Failure::Cancelled), 15 * BLOCK));
            sent[15 * BLOCK as usize..].fill(0);
            assert!(origin.fetch(16 * BLOCK).unwrap() == sent);
        }
    });
}

#[test]
fn a_task_that_is_fully_posted_completes() {
    against_each_target(narrow, |origin, _, _, _| {
        // On shm, the first work on a region is not posted before the region's file has come.
        origin.fetch(1).unwrap();
        origin.local.write(0, &[7; 100]).unwrap();
        let task = Task::Put(origin.local.slice(0, 100), origin.remote.at(0));
        let batch = origin.submit(&[task], BatchOptions::new());
        origin.worker.cancel_batch(batch).unwrap();
        assert_eq!((origin.finish(batch), origin.fetch(100)), ((Ok(()), 100), Ok(vec![7; 100])));
    });
}

#[test]
fn a_cancelled_operation_breaks_the_fence_behind_it_until_it_is_acknowledged() {
    against_each_target(narrow, |origin, _, _, _| {
        origin.local.write(0, &[7]).unwrap();
        let (byte, remote) = (origin.local.slice(0, 1), origin.remote);
        // On shm, a put would be done at once and leave the lane free.
        let posted = origin.worker.notify(origin.endpoint, b"").unwrap();
        let waiting = origin.worker.put(byte, remote.at(1)).unwrap();
        origin.worker.fence(origin.endpoint).unwrap();
        let flag = origin.worker.put(byte, remote.at(2)).unwrap();
        [posted, waiting].into_iter().for_each(|request| origin.worker.cancel(request).unwrap());
        let results = [posted, waiting, flag].map(|request| origin.wait(request));
        assert_eq!(results, [Ok(0), Err(Failure::Cancelled), Err(Failure::FenceBroken)]);
        assert_eq!(origin.flush(), Err(Failure::Cancelled));
        origin.worker.acknowledge(origin.endpoint).unwrap();
        assert_eq!(origin.fetch(3), Ok(vec![0; 3]));
    });
}

#[test]
fn a_cancelled_or_late_batch_counts_what_has_landed_and_nothing_lands_after_its_end() {
    let settings = |builder: Builder| builder.slice_bytes_max(4096).rail_bytes_max(1 << 16);
    against_each_target(settings, |origin, _, _, _| {
        for (byte, failure) in [(1, Failure::Cancelled), (2, Failure::TimedOut)] {
            origin.local.write(0, &vec![byte; REGION_BYTES as usize]).unwrap();
            let (options, timeout) = (BatchOptions::new(), Duration::from_millis(1));
            let is_late = failure == Failure::TimedOut;
            let options = if is_late { options.timeout(timeout) } else { options };
            let batch = origin.submit(&[origin.put_all()], options);
            if is_late {
                std::thread::sleep(2 * timeout);
            } else {
                origin.await_bytes(batch, 1);
                origin.worker.cancel_batch(batch).unwrap();
            }
            let (result, bytes) = origin.finish(batch);
            assert_eq!(result, Err(failure));

            // Fetching overwrites the source, so a late put would carry other bytes.
            let arrived = origin.fetch(REGION_BYTES).unwrap();
            let count = |byte| arrived.iter().filter(|&&found| found == byte).count() as u64;
            assert_eq!((count(byte), count(0xee)), (bytes, 0));
        }
    });
}

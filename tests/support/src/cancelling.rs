//! Cancels and deadlines. With room for one unit of work on one lane, what is posted is known exactly.

use crate::pattern;
use crate::settings::{builder, driver, limits};
use crate::workers::{Contents, PairWith, Placement, drive};
use std::time::Duration;
use tidewire::{
    BatchOptions, Builder, Driver, Failure, Pinning, RegionOptions, RemoteId, Rights, Task,
};

/// Makes a test of each case in this module, for regions with a [`Placement`].
#[macro_export]
macro_rules! cancelling_cases {
    ($placement:ty) => {
        $crate::cancelling_cases!($placement:
            the_last_of_sixteen_tasks_is_cancelled_with_its_target_untouched
            a_task_is_pending_until_its_posted_slice_has_drained_and_then_never_changes
            a_task_that_is_fully_posted_completes
            a_cancelled_operation_breaks_the_fence_behind_it_until_it_is_acknowledged
            a_deadline_stops_a_rendezvous_and_nothing_lands_after_it_has_ended
        );
    };
    ($placement:ty: $($case:ident)*) => {$(
        #[test]
        fn $case() {
            $crate::cancelling::$case::<$placement>();
        }
    )*};
}

const BLOCK: u64 = 4096;

fn narrow() -> Builder {
    builder().limits(limits(|limits| (limits.lane_depth, limits.lanes) = (1, 1)))
}

/// Has later work on a region posted at once. On shm, the first waits for the region's file.
fn warm_up(pair: &mut PairWith<impl Placement>, remote: RemoteId) {
    let zero = pair.local(&[0]);
    pair.run(|near| near.put(zero.region().all(), remote.at(0))).unwrap();
    pair.flush().unwrap();
}

pub fn the_last_of_sixteen_tasks_is_cancelled_with_its_target_untouched<P: Placement>() {
    let mut pair = PairWith::<P>::of(narrow(), builder());
    let source = pair.local(&[0; 16 * BLOCK as usize]);
    let (target, remote) = pair.expose(16 * BLOCK as usize, Rights::WRITE);
    let tasks: Vec<_> = (0..16)
        .map(|at| Task::Put(source.region().slice(at * BLOCK, BLOCK), remote.at(at * BLOCK)))
        .collect();
    for round in 0..100 {
        let mut sent = pattern(round, 16 * BLOCK as usize);
        source.fill(&sent);
        let batch = pair.submit(&tasks, BatchOptions::new().merging(false));
        pair.near.cancel_task(batch, 15).unwrap();
        assert_eq!(pair.finish(batch), (Err(Failure::Cancelled), 15 * BLOCK));
        assert!((0..15).all(|task| pair.task(batch, task) == Some((Ok(()), BLOCK))));
        assert_eq!(pair.task(batch, 15), Some((Err(Failure::Cancelled), 0)));
        sent[15 * BLOCK as usize..].fill(0);
        assert!(target.contents() == sent);
        pair.near.free_batch(batch).unwrap();
    }
    assert_eq!(pair.near.endpoint_counters(pair.endpoint).unwrap().cancellations, 100);
}

pub fn a_task_is_pending_until_its_posted_slice_has_drained_and_then_never_changes<P: Placement>() {
    let mut pair = PairWith::<P>::of(narrow().slice_bytes_max(8192), builder());
    let (source, (target, remote)) = (pair.local(&[7; 12_288]), pair.expose(12_288, Rights::WRITE));
    warm_up(&mut pair, remote);
    let batch = pair.submit(&[Task::Put(source.region().all(), remote.at(0))], BatchOptions::new());
    pair.near.cancel_task(batch, 0).unwrap();
    assert_eq!(pair.task(batch, 0), None);
    assert_eq!(pair.finish(batch), (Err(Failure::Cancelled), 8192));
    for _ in 0..10 {
        pair.near.cancel_task(batch, 0).unwrap();
        pair.near.cancel_batch(batch).unwrap();
        pair.near.progress();
        assert_eq!(pair.task(batch, 0), Some((Err(Failure::Cancelled), 8192)));
    }
    assert_eq!(target.contents(), [&[7; 8192][..], &[0; 4096]].concat());
}

pub fn a_task_that_is_fully_posted_completes<P: Placement>() {
    let mut pair = PairWith::<P>::of(narrow(), builder());
    let (source, (target, remote)) = (pair.local(&[7; 100]), pair.expose(100, Rights::WRITE));
    warm_up(&mut pair, remote);
    let batch = pair.submit(&[Task::Put(source.region().all(), remote.at(0))], BatchOptions::new());
    pair.near.cancel_batch(batch).unwrap();
    assert_eq!((pair.finish(batch), target.contents()), ((Ok(()), 100), vec![7; 100]));
}

pub fn a_cancelled_operation_breaks_the_fence_behind_it_until_it_is_acknowledged<P: Placement>() {
    let mut pair = PairWith::<P>::of(narrow(), builder());
    let (source, (target, remote)) = (pair.local(&[7]), pair.expose(3, Rights::WRITE));
    // On shm, a put could be done at once and leave the lane free.
    let posted = pair.near.notify(pair.endpoint, b"").unwrap();
    let waiting = pair.near.put(source.region().all(), remote.at(1)).unwrap();
    pair.near.fence(pair.endpoint).unwrap();
    let flag = pair.near.put(source.region().all(), remote.at(2)).unwrap();
    for request in [posted, waiting, waiting] {
        pair.near.cancel(request).unwrap();
    }
    let results = [posted, waiting, flag].map(|request| pair.wait(request));
    assert_eq!(results, [Ok(0), Err(Failure::Cancelled), Err(Failure::FenceBroken)]);
    assert_eq!((pair.flush(), target.contents()), (Err(Failure::Cancelled), vec![0; 3]));
    pair.near.acknowledge(pair.endpoint).unwrap();
    assert_eq!(pair.run(|near| near.put(source.region().all(), remote.at(2))), Ok(0));
}

pub fn a_deadline_stops_a_rendezvous_and_nothing_lands_after_it_has_ended<P: Placement>() {
    // Shm and tcp have no rendezvous, and would send all of it at once but for a quota.
    let near = match driver() {
        Some(Driver::Shm | Driver::Tcp) => builder().rail_bytes_max(4096),
        _ => builder().bounce_buffer_bytes(4096),
    };
    let mut pair = PairWith::<P>::of(near, builder());
    let unpinned = RegionOptions::new(Rights::WRITE).pinning(Pinning::Never);
    let (source, (target, remote)) = (pair.local(&[7; 1 << 20]), pair.expose(1 << 20, unpinned));
    let tasks = [
        Task::Put(source.region().all(), remote.at(0)),
        Task::Put(source.region().slice(0, 1), remote.at(0)),
    ];
    let started = std::time::Instant::now();
    let batch = pair.submit(&tasks, BatchOptions::new().timeout(Duration::from_millis(1)));
    // The peer makes no progress meanwhile, so the first task cannot end before its grace has run out.
    _ = drive([&mut pair.near], |[near]| near.task_status(batch, 1).unwrap().result);
    assert_eq!(pair.task(batch, 1), Some((Err(Failure::TimedOut), 0)));

    let (result, bytes) = pair.finish(batch);
    if result == Err(Failure::Indeterminate) {
        // This thread has lost its core for all of the grace.
        return assert!(started.elapsed() >= Duration::from_millis(100));
    }
    let landed = || target.contents().iter().filter(|&&byte| byte == 7).count() as u64;
    assert_eq!((result, landed()), (Err(Failure::TimedOut), bytes));
    assert_eq!((pair.flush(), landed()), (Err(Failure::TimedOut), bytes));
}

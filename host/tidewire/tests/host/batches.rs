//! Batches: their bytes, their statuses, their notification, and what is refused.

use tidewire::{
    BatchOptions, Error, Failure, Object, Pinning, Priority, Refusal, RegionOptions, Resource,
    Rights, Task,
};
use tidewire_test_support::pattern;
use tidewire_test_support::settings::{builder, limits};
use tidewire_test_support::workers::Pair;

#[test]
fn every_task_moves_its_own_bytes_and_counts_them() {
    for (lanes, pinning) in [(1, Pinning::Always), (3, Pinning::Always), (2, Pinning::Never)] {
        let mut pair = Pair::of(builder().lanes_per_rail(lanes).slice_bytes_max(8192), builder());
        let (sent, fetched) = (pattern(1, 40_000), pattern(2, 40_000));
        let (source, sink) = (pair.local(&sent), pair.local(&[0; 40_000]));
        let (target, remote) =
            pair.expose(80_000, RegionOptions::new(Rights::all()).pinning(pinning));
        target.write(40_000, &fetched).unwrap();

        let parts = [(0, 1), (1, 0), (1, 29_999), (39_000, 1000), (30_000, 9000)];
        let puts = parts.map(|(at, length)| Task::Put(source.slice(at, length), remote.at(at)));
        let gets =
            parts.map(|(at, length)| Task::Get(sink.slice(at, length), remote.at(40_000 + at)));
        let batch = pair.submit(&[puts, gets].concat(), BatchOptions::new());
        assert!(matches!(
            pair.near.free_batch(batch),
            Err(Error::Refused(Refusal::Busy(Object::Batch)))
        ));
        assert!(matches!(pair.near.deregister(&sink), Err(Error::Refused(Refusal::Busy(_)))));

        assert_eq!(pair.finish(batch), (Ok(()), 80_000));
        for task in [0, 9, 4, 5, 3, 1, 2, 8, 6, 7] {
            assert_eq!(pair.task(batch, task), Some((Ok(()), parts[task % 5].1)));
        }
        assert!(target.to_vec().unwrap().starts_with(&sent) && sink.to_vec().unwrap() == fetched);
        assert_eq!([(); 2].map(|()| pair.near.ended_batch()), [Some(batch), None]);
        assert!(pair.near.task_status(batch, 10).is_err());
        pair.near.free_batch(batch).unwrap();
        assert!(matches!(
            pair.near.batch_status(batch),
            Err(Error::Refused(Refusal::Stale(Object::Batch)))
        ));
        pair.near.deregister(&sink).unwrap();
    }
}

#[test]
fn neighbours_share_a_transfer_unless_merging_is_off() {
    let mut pair = Pair::new();
    let (source, (_target, remote)) = (pair.local(&[7; 1600]), pair.expose(1600, Rights::WRITE));
    let tasks: Vec<_> =
        (0..16).map(|at| Task::Put(source.slice(at * 100, 100), remote.at(at * 100))).collect();
    let posted = [true, false].map(|merges| {
        let batch = pair.submit(&tasks, BatchOptions::new().merging(merges));
        assert_eq!(
            (pair.finish(batch), pair.task(batch, 7)),
            ((Ok(()), 1600), Some((Ok(()), 100)))
        );
        pair.near.endpoint_counters(pair.endpoint).unwrap().traffic.operations
    });
    assert_eq!(posted, [1, 1 + 16]);
}

#[test]
fn the_notification_comes_after_the_data_and_only_if_every_task_completed() {
    let mut pair = Pair::of(builder().lanes_per_rail(2).slice_bytes_max(4096), builder());
    let sent = pattern(3, 64 << 10);
    let (source, (target, remote)) = (pair.local(&sent), pair.expose(sent.len(), Rights::WRITE));
    let (gone, stale) = pair.expose(8, Rights::WRITE);
    pair.far.deregister(&gone).unwrap();

    let tasks =
        [Task::Put(source.slice(0, 8), stale.at(0)), Task::Put(source.slice(0, 8), remote.at(0))];
    let failing = pair.submit(&tasks, BatchOptions::new().notification(b"never"));
    assert_eq!(pair.finish(failing), (Err(Failure::WrongKey), 8));
    assert_eq!(pair.task(failing, 1), Some((Ok(()), 8)), "the endpoint works again");

    pair.submit(
        &[Task::Put(source.all(), remote.at(0))],
        BatchOptions::new().notification(b"data"),
    );
    assert_eq!(pair.until(|_, far| far.notification().map(|note| note.bytes.to_vec())), b"data");
    assert!(target.to_vec().unwrap() == sent);
}

#[test]
fn a_submit_is_taken_whole_or_not_at_all_and_never_is_not_later() {
    let small = builder().limits(limits(|limits| limits.tasks = 4)).task_bytes_max(100);
    let mut pair = Pair::of(small, builder());
    let (source, (target, remote)) = (pair.local(&[1; 128]), pair.expose(128, Rights::WRITE));
    let put = |at, length| Task::Put(source.slice(0, length), remote.at(at));
    let refusal = |pair: &mut Pair, tasks: &[Task]| match pair.near.submit_batch(
        pair.endpoint,
        tasks,
        &BatchOptions::new(),
    ) {
        Err(Error::Refused(refusal)) => refusal,
        other => panic!("{other:?}"),
    };
    let never = |resource, needed, limit| Refusal::NeverFits { resource, needed, limit };
    assert_eq!(refusal(&mut pair, &[put(0, 1); 5]), never(Resource::Tasks, 5, 4));
    assert_eq!(refusal(&mut pair, &[put(0, 101)]), never(Resource::TaskBytes, 101, 100));
    assert!(matches!(refusal(&mut pair, &[put(0, 1), put(127, 2)]), Refusal::OutOfBounds { .. }));
    pair.flush().unwrap();
    assert_eq!(target.to_vec().unwrap(), [0; 128]);

    let first = pair.submit(&[put(0, 30); 3], BatchOptions::new());
    assert_eq!(refusal(&mut pair, &[put(0, 1); 2]), Refusal::Full(Resource::Tasks));
    assert_eq!(refusal(&mut pair, &[put(0, 11)]), Refusal::Full(Resource::TaskBytes));
    assert_eq!(pair.finish(first), (Ok(()), 90));
    pair.near.free_batch(first).unwrap();
    let second = pair.submit(&[put(0, 25); 4], BatchOptions::new());
    assert_eq!(pair.finish(second), (Ok(()), 100));
}

#[test]
fn an_urgent_batch_passes_a_long_one_but_not_a_fence() {
    let narrow = builder().limits(limits(|limits| limits.lane_depth = 2)).slice_bytes_max(1024);
    let mut pair = Pair::of(narrow, builder());
    let (source, (_target, remote)) =
        (pair.local(&[1; 1 << 16]), pair.expose(1 << 16, Rights::WRITE));
    for is_fenced in [false, true] {
        let long = pair.submit(
            &[Task::Put(source.all(), remote.at(0))],
            BatchOptions::new().priority(Priority::Low),
        );
        if is_fenced {
            pair.near.fence(pair.endpoint).unwrap();
        }
        let urgent = BatchOptions::new().priority(Priority::High);
        let short = pair.submit(&[Task::Put(source.slice(0, 2048), remote.at(0))], urgent);
        let ended = [(); 2].map(|()| pair.until(|near, _| near.ended_batch()));
        assert_eq!(ended, if is_fenced { [long, short] } else { [short, long] });
    }
}

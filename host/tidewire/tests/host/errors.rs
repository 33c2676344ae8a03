//! Each mistake has an error of its own, and loses nothing.

use tidewire::{
    Descriptor, Error, Failure, Limits, Object, Operation, Pinning, Refusal, RegionOptions,
    Resource, Rights,
};
use tidewire_test_support::pattern;
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::Pair;

#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: tidewire::Result<T>) -> Refusal {
    match result {
        Err(Error::Refused(refusal)) => refusal,
        other => panic!("not refused: {other:?}"),
    }
}

#[test]
fn a_bad_range_right_or_alignment_is_refused_and_changes_nothing() {
    let mut pair = Pair::new();
    let (local, (target, remote)) =
        (pair.local(&[7; 32]), pair.expose(16, Rights::WRITE | Rights::ATOMIC));
    let (_sealed, sealed) = pair.expose(16, Rights::READ);
    let near = &mut pair.near;
    let bounds = |object, offset, length, region_bytes| Refusal::OutOfBounds {
        object,
        offset,
        length,
        region_bytes,
    };

    assert_eq!(
        refusal(near.put(local.slice(30, 3), remote.at(0))),
        bounds(Object::Region, 30, 3, 32)
    );
    assert_eq!(
        refusal(near.put(local.slice(0, 17), remote.at(0))),
        bounds(Object::Remote, 0, 17, 16)
    );
    assert_eq!(
        refusal(near.put(local.slice(0, 8), remote.at(u64::MAX))),
        bounds(Object::Remote, u64::MAX, 8, 16)
    );
    assert_eq!(refusal(near.fetch_add(remote.at(16), 1)), bounds(Object::Remote, 16, 8, 16));
    assert_eq!(refusal(local.write(32, &[1])), bounds(Object::Region, 32, 1, 32));
    assert_eq!(
        refusal(near.get(local.slice(0, 8), remote.at(0))),
        Refusal::MissingRight(Rights::READ)
    );
    assert_eq!(
        refusal(near.put(local.slice(0, 8), sealed.at(0))),
        Refusal::MissingRight(Rights::WRITE)
    );
    assert_eq!(
        refusal(near.compare_swap(sealed.at(0), 0, 1)),
        Refusal::MissingRight(Rights::ATOMIC)
    );
    assert_eq!(refusal(near.fetch_add(remote.at(4), 1)), Refusal::Misaligned { offset: 4 });
    assert_eq!(
        refusal(near.notify(pair.endpoint, &vec![0; (1 << 20) + 1])),
        Refusal::NotificationTooLong { length: (1 << 20) + 1 }
    );

    assert_eq!(pair.flush(), Ok(()));
    assert_eq!((target.to_vec().unwrap(), pair.near.completion()), (vec![0; 16], None));
}

#[test]
fn stale_handles_and_other_workers_handles_are_refused() {
    let mut pair = Pair::new();
    // A put to memory that shm maps may end as it is submitted. This one needs the peer to make progress.
    let unpinned = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
    let (local, (target, remote)) = (pair.local(&[7; 8]), pair.expose(8, unpinned));
    let first = pair.near.put(local.all(), remote.at(0)).unwrap();
    assert_eq!(refusal(pair.near.deregister(&local)), Refusal::Busy(Object::Region));
    assert_eq!(refusal(pair.near.release(remote)), Refusal::Busy(Object::Remote));
    pair.wait(first).unwrap();

    // The second request has the first one's slot.
    let second = pair.near.put(local.all(), remote.at(0)).unwrap();
    assert_eq!(refusal(pair.near.completion_of(first)), Refusal::Stale(Object::Request));
    pair.wait(second).unwrap();

    assert_eq!(refusal(pair.near.put(target.all(), remote.at(0))), Refusal::Stale(Object::Region));
    assert_eq!(refusal(pair.near.flush(pair.far_endpoint)), Refusal::Stale(Object::Endpoint));
    pair.near.release(remote).unwrap();
    assert_eq!(refusal(pair.near.put(local.all(), remote.at(0))), Refusal::Stale(Object::Remote));
    pair.near.deregister(&local).unwrap();
    assert_eq!(refusal(pair.near.deregister(&local)), Refusal::Stale(Object::Region));
}

#[test]
fn a_full_pool_is_back_pressure_and_can_still_be_flushed() {
    let mut limits = Limits::DEFAULT;
    limits.requests = 6;
    let mut pair = Pair::of(builder().limits(limits), builder());
    let sent = pattern(1, 5);
    let (local, (target, remote)) = (pair.local(&sent), pair.expose(5, Rights::WRITE));
    let put = |offset| Operation::Put(local.slice(offset, 1), remote.at(offset));
    let requests = [0, 1, 2, 3].map(|offset| pair.near.submit(put(offset)).unwrap());
    assert_eq!(refusal(pair.near.submit(put(4))), Refusal::Full(Resource::Requests));
    assert!(pair.near.notify(pair.endpoint, b"").unwrap_err().is_full());

    pair.flush().unwrap();
    assert_eq!(target.to_vec().unwrap(), [&sent[..4], &[0]].concat());
    assert_eq!(requests.map(|_| pair.near.completion().unwrap().request), requests);
    assert_eq!(pair.run(|near| near.submit(put(4))), Ok(0));
}

#[test]
fn a_wrong_key_fails_its_operation_alone_and_the_endpoint_goes_on() {
    for pinning in [Pinning::Always, Pinning::Never] {
        let mut pair = Pair::new();
        let (local, (target, remote)) = (pair.local(b"abcdefgh"), pair.expose(8, Rights::WRITE));
        let (withdrawn, stale) = pair.expose(8, RegionOptions::new(Rights::WRITE).pinning(pinning));
        pair.far.deregister(&withdrawn).unwrap();

        let places = [(0, remote), (2, stale), (4, remote)];
        let requests = places.map(|(offset, region)| {
            pair.near.put(local.slice(offset, 2), region.at(offset)).unwrap()
        });
        assert_eq!(
            requests.map(|request| pair.wait(request)),
            [Ok(0), Err(Failure::WrongKey), Ok(0)]
        );
        assert_eq!([pair.flush(), pair.flush()], [Err(Failure::WrongKey), Ok(())]);
        assert_eq!(target.to_vec().unwrap(), b"ab\0\0ef\0\0");
        assert_eq!(withdrawn.to_vec().unwrap(), [0; 8]);
    }
}

#[test]
fn no_flag_follows_data_that_failed_until_that_is_acknowledged() {
    for lanes in [1, 2] {
        let mut pair = Pair::of(builder().lanes_per_rail(lanes), builder());
        let (local, (flag, remote)) = (pair.local(&[1; 8]), pair.expose(8, Rights::WRITE));
        let (data, stale) = pair.expose(8, Rights::WRITE);
        pair.far.deregister(&data).unwrap();

        pair.near.submit_silent(Operation::Put(local.all(), stale.at(0))).unwrap();
        pair.near.fence(pair.endpoint).unwrap();
        for _ in 0..2 {
            assert_eq!(
                pair.run(|near| near.put(local.all(), remote.at(0))),
                Err(Failure::FenceBroken)
            );
        }
        assert_eq!((pair.flush(), flag.to_vec().unwrap()), (Err(Failure::WrongKey), vec![0; 8]));

        pair.near.acknowledge(pair.endpoint).unwrap();
        pair.near.submit_silent(Operation::Put(local.all(), remote.at(0))).unwrap();
        assert_eq!((pair.flush(), flag.to_vec().unwrap()), (Ok(()), vec![1; 8]));
    }
}

#[test]
fn a_descriptor_that_is_cut_short_or_from_another_worker_is_refused() {
    let mut pair = Pair::new();
    let (own, (target, _)) = (pair.local(&[0]), pair.expose(8, Rights::READ));
    let bytes = target.descriptor().as_bytes();
    for length in 0..bytes.len() {
        assert_eq!(
            refusal(pair.near.import(pair.endpoint, &bytes[..length].into())),
            Refusal::BadDescriptor
        );
    }
    assert_eq!(
        refusal(pair.near.import(pair.endpoint, own.descriptor())),
        Refusal::ForeignDescriptor
    );
    let pasted: Descriptor = format!(" {}\r\n", target.descriptor()).parse().unwrap();
    assert!(pair.near.import(pair.endpoint, &pasted).is_ok());
}

#[test]
fn bad_settings_are_named() {
    let mut limits = Limits::DEFAULT;
    limits.lane_depth = 100;
    let builders = [
        (builder().limits(limits), "depth is a power of two"),
        (builder().lanes_per_rail(65), "1 to 64 lanes"),
        (builder().version_max(0), "version is 1 or 2"),
        (tidewire::Worker::builder().device("mlx5_0:x"), "name:port"),
    ];
    for (builder, expected) in builders {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

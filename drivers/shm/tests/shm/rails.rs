//! Rails in one process.

use crate::processes::alone;
use crate::support::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::atomic::Ordering::Relaxed;
use tidewire_conformance::allocations_during;
use tidewire_core::driver::{Cause, Event, LaneId, Payload, Refusal, Setup, Target, Work};
use tidewire_core::memory::{RailKeys, Rights};
use tidewire_shm::{Error, Options, Shm};

#[test]
fn messages_that_were_finished_arrive_though_their_sender_has_closed() {
    let (mut near, mut far) = pair();
    send(&mut near, b"last words");
    drop(near);
    far.service();
    assert_eq!(receive(&mut far), b"last words");
    assert_eq!(driver(&mut far).poll(), None, "an orderly close is no failure");
}

#[test]
fn messages_whose_receiver_closes_before_their_doorbell_are_not_finished() {
    for is_rung in [false, true] {
        let (mut near, mut far) = pair();
        let message = || Work::Send { header: b"test", payload: Payload::Bytes(b"") };
        driver(&mut near).post_and_ring(LANE, message(), false).unwrap();
        (0..2).for_each(|_| driver(&mut near).post(LANE, message(), false).unwrap());
        far.close(LANE);
        if is_rung {
            driver(&mut near).ring(LANE);
        }
        let events = Vec::from_iter(std::iter::from_fn(|| driver(&mut near).poll()));
        assert!(
            matches!(
                events[..],
                [Event::Finished { count: 1, .. }, Event::Failed { finished: 0, .. }]
            ),
            "{events:?}"
        );
    }
}

#[test]
fn a_full_ring_refuses_messages_and_no_payload_overwrites_another() {
    let (mut near, mut far) = pair();
    let depth = driver(&mut near).abilities().receive_depth as u8;
    let payload = |number: u8| vec![number; [3, 200, 64 << 10][usize::from(number) % 3]];
    (0..depth).for_each(|number| send(&mut near, &payload(number)));
    for number in 0..3 * depth {
        assert_eq!(post_message(&mut near, LANE, b""), Err(Refusal::Full));
        assert!(receive(&mut far) == payload(number));
        send(&mut near, &payload(number + depth));
    }
}

#[test]
fn a_rail_reaches_itself() {
    let mut rail = rail();
    let region = Region::new(&rail, Rights::all());
    let addresses = [LANE, LaneId(1)].map(|lane| rail.open(lane).unwrap());
    rail.connect(LANE, &addresses[1]).unwrap();
    rail.connect(LaneId(1), &addresses[0]).unwrap();
    assert_eq!(import_and_add(&mut rail, region.at()), Ok(0));
    assert_eq!(region.word().load(Relaxed), 1);
}

#[test]
fn mapping_a_region_on_the_data_path_does_not_allocate() {
    let (mut near, far) = pair();
    let region = Region::new(&far, Rights::all());
    import(&mut near, region.at());
    assert_eq!(allocations_during(|| add(&mut near, region.at())), (Ok(0), 0));
}

#[test]
fn a_key_is_refused_once_deregistered_though_its_region_was_mapped_and_its_slot_is_in_use() {
    let mut options = Options::default();
    options.regions = 1;
    let (mut near, mut far) = (rail(), Shm::new(options).unwrap());
    link((&mut near, LANE), &mut far);
    let old = Region::new(&far, Rights::all());
    assert_eq!(import_and_add(&mut near, old.at()), Ok(0));
    // SAFETY: the rail posts no work.
    assert!(matches!(unsafe { far.share(&old.pages, 0, 0) }, Err(Error::RegionsFull(1))));

    let (stale, Region { registration, pages: _kept }) = (old.at(), old);
    drop(registration);
    let new = Region::new(&far, Rights::all());
    assert_eq!(perform(&mut near, addition(stale)), Err(Cause::RemoteAccess));
    assert_eq!(new.word().load(Relaxed), 0);
}

#[test]
fn a_region_without_rights_has_only_a_local_key() {
    let (mut near, far) = pair();
    let region = Region::new(&far, Rights::empty());
    assert_eq!(region.registration.keys(), RailKeys::Local(region.at().key));
    assert_eq!(import_and_add(&mut near, region.at()), Err(Cause::RemoteAccess));
}

#[test]
fn the_key_zero_is_refused() {
    let (mut near, _far) = pair();
    let at = Target { address: 0, key: 0 };
    assert_eq!(import_and_add(&mut near, at), Err(Cause::RemoteAccess));
}

fn limit_open_files(current: Option<u64>) {
    setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) }).unwrap();
}

#[test]
fn one_rail_serves_256_peers() {
    alone(|| {
        limit_open_files(getrlimit(Resource::Nofile).maximum);
        let (mut hub, mut options) = (rail(), Options::default());
        (options.lanes, options.regions) = (1, 1);
        let early: Vec<_> = (0..40).map(|_| Region::new(&hub, Rights::all())).collect();
        let mut peers: Vec<_> = (0..256).map(|_| Shm::new(options).unwrap()).collect();
        (0..).zip(&mut peers).for_each(|(lane, peer)| link((&mut hub, LaneId(lane)), peer));
        hub.service();
        let late = Region::new(&hub, Rights::all());
        for (number, peer) in (0..=u8::MAX).zip(&mut peers) {
            for region in [&early[39], &late] {
                assert_eq!(import_and_add(peer, region.at()), Ok(number.into()));
            }
            send(peer, &[number]);
        }
        let mut heard = Vec::new();
        while let Some(Event::Message { lane }) = driver(&mut hub).poll() {
            assert_eq!(take_message(&mut hub, lane), [lane.0 as u8]);
            heard.push(lane.0);
        }
        heard.sort_unstable();
        assert!(heard.into_iter().eq(0..256));
    });
}

#[test]
fn options_out_of_range_are_refused() {
    for (lanes, regions) in [(0, 1), (1, 0), (65_537, 1), (1, usize::MAX)] {
        let mut options = Options::default();
        (options.lanes, options.regions) = (lanes, regions);
        assert!(matches!(Shm::new(options), Err(Error::Option { .. })));
    }
}

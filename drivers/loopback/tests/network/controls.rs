//! Stalls, failures, keys and counters on a perfect network.

use tidewire_conformance::Posting;
use tidewire_core::driver::{
    Cause, Destination, Driver, Event, Fabric, LaneId, Setup, Target, Work,
};
use tidewire_core::memory::Rights;
use tidewire_loopback::{Error, Kind, Mishap, Port, Profile};

use crate::pair::{LANE, Pair, Tiny, finished, link, message, word};

fn failed(cause: Cause) -> Option<Event> {
    Some(Event::Failed { lane: LANE, finished: 0, cause, vendor_code: 0 })
}

#[test]
fn a_ring_carries_work_out_at_once_and_is_counted() {
    let mut pair = Pair::perfect();
    pair.near.post(LANE, pair.read(5, 5), true).unwrap();
    pair.start([pair.write(0, 0), pair.write(1, 1)]);
    pair.near.ring(LANE);
    assert_eq!(word(&pair.remote, 1), 2);
    assert_eq!(pair.near.poll(), Some(finished(3)));
    let counters = pair.network().counters();
    assert_eq!((counters.posted(Kind::Write), counters.posts()), (2, 3));
    assert_eq!((counters.fenced_posts(), counters.rings()), (1, 1));
    assert_eq!(Mishap::ALL.map(|mishap| counters.happened(mishap)), [0; 13]);
    assert!(!pair.near.arm());
}

#[test]
fn a_stall_at_either_end_holds_work_until_it_is_released() {
    let stalls: [fn(&Pair, bool); 3] = [
        |pair, stalled| pair.network().set_lane_stalled(pair.near.id(), LANE, stalled),
        |pair, stalled| pair.network().set_lane_stalled(pair.far.id(), LANE, stalled),
        |pair, stalled| pair.network().set_port_stalled(pair.far.id(), stalled),
    ];
    for set_stalled in stalls {
        let mut pair = Pair::perfect();
        set_stalled(&pair, true);
        pair.start([pair.write(0, 0)]);
        assert_eq!((pair.near.poll(), word(&pair.remote, 0)), (None, 0));
        assert!(!pair.network().is_quiescent());
        set_stalled(&pair, false);
        pair.network().advance();
        assert_eq!(word(&pair.remote, 0), 1);
        assert_eq!(pair.near.poll(), Some(finished(1)));
    }
}

#[test]
fn a_port_has_an_event_until_it_is_polled_unless_it_is_stalled() {
    let mut pair = Pair::perfect();
    pair.start([pair.write(0, 0)]);
    let (near, far) = (pair.near.id(), pair.far.id());
    assert_eq!([near, far].map(|port| pair.network().has_event(port)), [true, false]);
    pair.network().set_port_stalled(near, true);
    assert!(!pair.network().has_event(near));
    pair.network().set_port_stalled(near, false);
    assert_eq!(pair.near.poll(), Some(finished(1)));
    assert!(!pair.network().has_event(near));
}

#[test]
fn a_port_that_is_down_breaks_its_lanes_and_opens_none() {
    let mut pair = Pair::perfect();
    pair.network().set_port_down(pair.far.id(), true);
    pair.start([pair.write(0, 0)]);
    assert_eq!(pair.far.poll(), failed(Cause::Device));
    assert_eq!(pair.near.poll(), failed(Cause::RetriesExceeded));
    pair.near.close(LANE);
    pair.far.close(LANE);
    assert_eq!(pair.far.open(LANE), Err(Error::PortDown));

    pair.network().set_port_down(pair.far.id(), false);
    link(&mut pair.near, &mut pair.far);
    pair.start([pair.write(0, 0)]);
    assert_eq!(pair.near.poll(), Some(finished(1)));
}

#[test]
fn a_message_that_finds_no_room_holds_up_its_lane() {
    let mut pair = Pair::perfect();
    for _ in 0..=Profile::RC.receive_depth {
        pair.start([message()]);
    }
    pair.start([pair.write(0, 0)]);
    assert_eq!(pair.far.poll(), Some(Event::Message { lane: LANE }));
    assert_eq!(word(&pair.remote, 0), 0);
    pair.far.receive(LANE, Destination::Discard);
    pair.network().advance();
    assert_eq!(word(&pair.remote, 0), 1);
}

#[test]
fn a_key_is_good_only_for_its_own_port_use_and_addresses() {
    let bad_keys: [fn(&Pair) -> u32; 4] = [
        |_| 0,
        |pair| pair.local_keys.remote,
        |pair| pair.remote_keys.local,
        |pair| {
            let (port, mut network) = (pair.far.id(), pair.network());
            let memory = network.deregister(port, pair.remote_keys).unwrap();
            let keys = network.register(port, memory, 1 << 30, 8, Rights::all(), false).unwrap();
            assert_eq!(keys, pair.remote_keys, "a freed key comes again at once");
            pair.remote_keys.remote
        },
    ];
    for bad_key in bad_keys {
        let mut pair = Pair::perfect();
        let to = Target { address: 0, key: bad_key(&pair) };
        pair.start([Work::Write { from: pair.span(0), to }]);
        assert_eq!(pair.near.poll(), failed(Cause::RemoteAccess));
        assert_eq!(pair.far.poll(), failed(Cause::Stopped));
    }
}

#[test]
fn dropping_a_port_frees_its_lanes_and_regions() {
    let pair = Pair::perfect();
    let (work, port, keys) = (pair.write(0, 0), pair.far.id(), pair.remote_keys);
    let Pair { mut near, far, .. } = pair;
    assert_eq!(near.open(LaneId(0)), Err(Error::Full { what: "lanes", capacity: 2 }));
    drop(far);
    assert!(near.open(LaneId(0)).is_ok());
    assert!(near.share().borrow_mut().deregister(port, keys).is_none());
    near.post(LANE, work, false).unwrap();
    near.ring(LANE);
    assert_eq!(near.poll(), failed(Cause::RetriesExceeded));
}

#[test]
fn mistakes_in_setting_up_are_named() {
    let network = std::cell::RefCell::new(Tiny::new());
    let deep = Port::new(&network, Profile { lane_depth: 65, ..Profile::RC });
    assert_eq!(
        deep.err(),
        Some(Error::Profile { field: "lane_depth", value: 65, min: 1, max: 64 })
    );
    let elsewhere = Profile { fabric: Fabric::ROCE, ..Profile::RC };
    let [mut port, mut stranger] =
        [Profile::RC, elsewhere].map(|profile| Port::new(&network, profile).unwrap());
    for address in [port.open(LANE), stranger.open(LANE)] {
        assert_eq!(port.connect(LANE, &address.unwrap()), Err(Error::BadAddress));
    }
    assert_eq!(port.open(LANE), Err(Error::AlreadyOpen(LANE)));
}

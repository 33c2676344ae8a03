//! What both drivers promise beyond the driver seam, on any device.

use super::{Page, Rail, RailPair, message};
use crate::PATIENCE;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use tidewire_conformance::Posting;
use tidewire_core::driver::{Cause, Destination, Event, LaneId, Received, Refusal, Target, Work};
use tidewire_verbs::{Error, Options};

#[macro_export]
macro_rules! rail_cases {
    ($driver:ty) => {
        $crate::instantiate!(rail_cases, $driver, "needs an RDMA device",
            each_arming_raises_one_wake_up
            calls_out_of_order_are_refused_and_change_nothing
            a_wrong_device_port_or_gid_is_named
            the_probe_word_cannot_be_written
            many_full_lanes_failing_at_once_do_not_overrun_the_completion_queue
        );
    };
}

const LANE: LaneId = LaneId(0);

pub fn becomes_readable(fd: BorrowedFd<'_>, within: Duration) -> bool {
    let mut request = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: it writes only the one request.
    unsafe { libc::poll(&mut request, 1, within.as_millis() as _) == 1 }
}

pub fn each_arming_raises_one_wake_up<R: Rail>() {
    let mut pair = RailPair::<R>::new(1);
    pair.join(LANE);
    // More rounds than an mlx5 device has sequence numbers for arming.
    for round in 0..10 {
        assert!(pair.far.arm() && pair.far.poll().is_none());
        assert!(!becomes_readable(pair.far.wake_fds()[0], Duration::ZERO), "round {round}");
        pair.near.start(LANE, message(&[round]));
        assert!(becomes_readable(pair.far.wake_fds()[0], PATIENCE), "round {round}");
        assert_eq!(pair.far.service(), []);
        assert_eq!(pair.far.poll(), Some(Event::Message { lane: LANE }));
        assert_eq!(pair.far.message(LANE).header, [round]);
        assert_eq!(pair.far.receive(LANE, Destination::Discard), Received::Whole);
        assert!(matches!(pair.near.next_event(), Event::Finished { count: 1, .. }));
    }
}

pub fn calls_out_of_order_are_refused_and_change_nothing<R: Rail>() {
    let RailPair { mut near, mut far } = RailPair::<R>::new(2);
    let is_lane_error = |result: Result<(), Error>| matches!(result, Err(Error::Lane { .. }));
    let peer = far.open(LANE).unwrap();
    for lane in [LaneId(2), LaneId(u16::MAX)] {
        assert!(is_lane_error(near.open(lane).map(drop)));
        assert!(is_lane_error(near.connect(lane, &peer)));
        assert!(near.message(lane).header.is_empty());
        assert_eq!(near.receive(lane, Destination::Discard), Received::Fault);
        near.ring(lane);
        near.close(lane);
    }
    let own = near.open(LANE).unwrap();
    assert!(is_lane_error(near.open(LANE).map(drop)));
    assert_eq!(near.post(LANE, Work::Probe, false), Err(Refusal::Full));
    assert!(matches!(near.connect(LANE, &peer[1..]), Err(Error::Address { .. })));
    near.connect(LANE, &peer).unwrap();
    assert!(is_lane_error(near.connect(LANE, &peer)));
    far.connect(LANE, &own).unwrap();
    near.start(LANE, Work::Probe);
    assert!(matches!(near.next_event(), Event::Finished { count: 1, .. }));
}

pub fn a_wrong_device_port_or_gid_is_named<R: Rail>() {
    let pair = RailPair::<R>::new(1);
    let complaint = |options| R::new(&options).err().expect("it opened").to_string();
    let text = complaint(Options { device: "absent0".into(), ..Options::default() });
    assert!(text.contains("absent0") && text.contains(pair.near.device().name()), "{text}");
    let text = complaint(Options { port: 99, ..Options::default() });
    assert!(text.contains("port is 99"), "{text}");
    let text = complaint(Options { gid_index: Some(200), ..Options::default() });
    assert!(text.contains("index 200, and the indices that exist are [0"), "{text}");
}

pub fn the_probe_word_cannot_be_written<R: Rail>() {
    let RailPair { mut near, mut far } = RailPair::<R>::new(1);
    let (own, peer) = (near.open(LANE).unwrap(), far.open(LANE).unwrap());
    near.connect(LANE, &peer).unwrap();
    far.connect(LANE, &own).unwrap();
    let address = u64::from_le_bytes(peer[19..27].try_into().unwrap());
    let key = u32::from_le_bytes(peer[27..31].try_into().unwrap());
    let page = Page::new(near.device());
    let Work::Write { from: landing, to: probe } = page.write(Target { address, key }) else {
        unreachable!()
    };
    near.start(LANE, Work::Read { from: probe, to: landing });
    assert!(matches!(near.next_event(), Event::Finished { .. }));
    near.start(LANE, page.write(probe));
    assert!(matches!(near.next_event(), Event::Failed { cause: Cause::RemoteAccess, .. }));
}

pub fn many_full_lanes_failing_at_once_do_not_overrun_the_completion_queue<R: Rail>() {
    const LANES: u16 = 100;
    let lanes = || (0..LANES).map(LaneId);
    let mut pair = RailPair::<R>::new(LANES);
    let (source, target) = (Page::new(pair.near.device()), Page::new(pair.far.device()));
    let mut totals = Vec::new();
    // The first round leaves all of its entries in the queue for `close` to remove.
    for reads_the_failures in [false, true, true] {
        lanes().for_each(|lane| pair.join(lane));
        let mut fill = |lane| {
            let post = |_: &_| pair.near.post(lane, source.write(target.beyond()), false).is_ok();
            (0..).take_while(post).count()
        };
        let taken: Vec<_> = lanes().map(&mut fill).collect();
        assert_eq!((taken[0], taken[taken.len() - 1]), (128, 8), "the budget must run out");
        totals.push(taken.iter().sum::<usize>());
        lanes().for_each(|lane| pair.near.ring(lane));
        // When the far lanes have all stopped, so have the near ones, or they are about to.
        assert_each_fails_once(&mut pair.far, LANES, Cause::Stopped);
        if reads_the_failures {
            assert_each_fails_once(&mut pair.near, LANES, Cause::RemoteAccess);
        }
        assert_eq!(pair.near.service(), []);
        for lane in lanes() {
            pair.near.close(lane);
            pair.far.close(lane);
        }
        assert_eq!((pair.near.poll(), pair.far.poll()), (None, None));
    }
    assert_eq!(totals, [totals[0]; 3], "closing a lane must return all that it borrowed");
}

fn assert_each_fails_once(rail: &mut impl Rail, lanes: u16, expected: Cause) {
    let failed = |_| match rail.next_event() {
        Event::Failed { lane, finished: 0, cause, .. } if cause == expected => lane.0,
        other => panic!("{other:?} is not the failure that was due, {expected:?}"),
    };
    let mut failed: Vec<_> = (0..lanes).map(failed).collect();
    failed.sort_unstable();
    assert!(failed.into_iter().eq(0..lanes));
}

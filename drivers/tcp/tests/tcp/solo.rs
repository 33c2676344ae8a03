//! A lane that has had all the input for long, and that epoll no longer watches.

use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tidewire_core::driver::{Cause, Driver, LaneId, Payload, Setup};

use crate::rails::{LANE, MEBIBYTE, Pages, Rail, noise, until};
use crate::streams::{clog, pair};

const OTHER: LaneId = LaneId(1);

fn watched(rail: &Rail) -> usize {
    let path = format!("/proc/self/fdinfo/{}", rail.tcp.wake_fd().as_raw_fd());
    std::fs::read_to_string(path).unwrap().matches("tfd:").count()
}

/// Two rails with two lanes. The first reads [`LANE`] unwatched.
fn solo() -> (Rail, Rail) {
    let (mut near, mut far) = pair();
    near.link(&mut far, OTHER);
    near.prove(&mut far, OTHER);
    let all = watched(&near);
    until("the solo", || {
        near.prove(&mut far, LANE);
        watched(&near) == all - 1
    });
    (near, far)
}

#[test]
fn it_wakes_a_rail_that_has_gone_to_sleep() {
    let (mut near, mut far) = solo();
    until("calm", || near.poll().tcp.arm());
    far.send(LANE, Payload::Bytes(b"wake up")).unwrap();
    let (fd, patience) = (near.tcp.wake_fd(), Duration::from_secs(120).try_into().unwrap());
    assert_eq!(poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&patience)), Ok(1));
}

#[test]
fn it_is_still_heard_when_another_lane_has_spoken() {
    let (mut near, mut far) = solo();
    [OTHER, LANE].into_iter().for_each(|lane| near.prove(&mut far, lane));
}

#[test]
fn it_takes_a_long_payload() {
    let ((mut near, mut far), bytes) = (solo(), noise(1, MEBIBYTE));
    far.send(LANE, Pages::new(&bytes, true).all()).unwrap();
    until("the payload", || far.poll().messages.len() + near.poll().messages.len() == 1);
    assert!(near.messages[0].2 == bytes);
}

#[test]
fn it_sends_on_when_there_is_room_again() {
    let (mut near, mut far) = solo();
    let count = clog(&mut near, &Pages::blank(MEBIBYTE, true));
    until("the payloads", || near.poll().messages.len() + far.poll().messages.len() == count);
}

#[test]
fn it_fails_when_its_peer_closes_and_its_number_serves_again() {
    let (mut near, mut far) = solo();
    far.tcp.close(LANE);
    assert_eq!(near.failure(LANE).0, Cause::Stopped);
    near.tcp.close(LANE);
    near.link(&mut far, LANE);
    near.prove(&mut far, LANE);
}

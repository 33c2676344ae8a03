//! Sound lanes: cut-up streams, long payloads, back-pressure and wake-ups.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use tidewire_conformance::Posting;
use tidewire_core::driver::{
    Destination, Driver, Event, LaneId, Payload, Received, Refusal, Setup, Work,
};
use tidewire_core::memory::Memory;

use crate::rails::{LANE, MEBIBYTE, Pages, Rail, frame, noise, until};

pub fn pair() -> (Rail, Rail) {
    let (mut near, mut far) = (Rail::new(), Rail::new());
    near.link(&mut far, LANE);
    near.prove(&mut far, LANE);
    (near, far)
}

/// Sends all of `source` again and again to a peer that does not read. Returns how often.
pub fn clog(rail: &mut Rail, source: &Pages) -> usize {
    let mut answers = (0..1000).map(|_| rail.poll().send(LANE, source.all()));
    answers.position(|answer| answer == Err(Refusal::Full)).expect("a lane holds only so much")
}

#[test]
fn frames_arrive_whole_however_the_stream_is_cut() {
    for seed in 0..12 {
        let (mut rng, mut rail) = (fastrand::Rng::with_seed(seed), Rail::new());
        rail.sink = Pages::blank(1 << 17, seed % 2 == 0);
        let mut peer = rail.puppet(LANE);
        let message = |number| {
            let longest = *rng.choice(&[0, 8, 1030, 5000, 100_000]).unwrap();
            let payload = noise(number, rng.usize(longest * 9 / 10..=longest));
            (LANE, noise(!number, rng.usize(..64)), payload)
        };
        let messages: Vec<_> = (0..40).map(message).collect();
        let stream: Vec<_> =
            messages.iter().flat_map(|(_, head, body)| frame(head, body)).collect();
        let mut rest = &stream[..];
        until("the messages", || {
            let longest = 1 << rng.usize(..=seed as usize + 9);
            rest = &rest[peer.write(&rest[..rest.len().min(longest)]).unwrap_or(0)..];
            rail.poll().messages.len() == messages.len()
        });
        assert!(rail.messages == messages, "seed {seed}");
    }
}

#[test]
fn a_short_payload_is_stored_in_one_piece() {
    let mut rail = Rail::new();
    let mut peer = rail.puppet(LANE);
    for byte in frame(b"flag", &[1; 8]) {
        assert_eq!(rail.poll().sink.copied_bytes(), 0);
        peer.write_all(&[byte]).unwrap();
    }
    until("the message", || rail.poll().messages.len() == 1);
    assert_eq!(rail.sink.copied_bytes(), 8);
}

#[test]
fn long_payloads_are_not_copied() {
    let ((mut near, mut far), bytes) = (pair(), noise(1, MEBIBYTE));
    let source = Pages::new(&bytes, true);
    for count in 1..=4 {
        near.send(LANE, source.all()).unwrap();
        until("a payload", || {
            near.poll().failures.is_empty() && far.poll().messages.len() == count
        });
    }
    assert!(far.messages.iter().all(|(_, _, payload)| *payload == bytes));
    assert_eq!(source.copied_bytes(), 0);
    assert!(far.sink.copied_bytes() <= (64 << 10) + 3 * 256, "{}", far.sink.copied_bytes());
}

#[test]
fn a_long_payload_that_memory_refuses_is_gone_and_spares_the_next() {
    for is_direct in [true, false] {
        let ((mut near, mut far), short) = (pair(), Pages::blank(200_000, is_direct));
        let beyond = Payload::Region { memory: &short, offset: 1, length: 200_000 };
        assert_eq!(near.send(LANE, beyond), Err(Refusal::Fault));
        near.send(LANE, Payload::Bytes(&vec![1; 400_000])).unwrap();
        let mut received = Received::Partial;
        until("the end of the payload", || {
            near.poll();
            if far.tcp.poll() == Some(Event::Message { lane: LANE }) {
                received = far.tcp.receive(LANE, Destination::Region { memory: &short, offset: 0 });
            }
            received != Received::Partial
        });
        assert_eq!(received, Received::Fault);
        near.prove(&mut far, LANE);
    }
}

#[test]
fn a_withdrawn_region_is_let_go_and_what_was_posted_arrives_unchanged() {
    let ((mut near, mut far), bytes) = (pair(), noise(2, 300_001));
    let source = Pages::new(&bytes, true);
    let sent = clog(&mut near, &source);
    near.tcp.withdraw(&Pages::new(&bytes, true));
    assert!(source.clones() > 1, "payloads wait in the region");

    near.tcp.withdraw(&source);
    assert_eq!(source.clones(), 0);
    source.write(0, &vec![0; bytes.len()]).unwrap();
    until("the payloads", || near.poll().failures.is_empty() && far.poll().messages.len() == sent);
    assert!(far.messages.iter().all(|(_, _, payload)| *payload == bytes));
    near.prove(&mut far, LANE);
}

#[test]
fn a_peer_that_does_not_read_holds_up_its_own_lane_alone() {
    let (mut rail, mut friend) = (Rail::new(), Rail::new());
    let _idler = rail.puppet(LANE);
    clog(&mut rail, &Pages::new(&noise(3, MEBIBYTE), false));
    rail.link(&mut friend, LaneId(1));
    rail.prove(&mut friend, LaneId(1));
}

#[test]
fn what_the_kernel_holds_of_a_closed_lane_is_never_sent() {
    let (mut rail, source) = (Rail::new(), Pages::blank(MEBIBYTE, true));
    let mut peer = rail.puppet(LANE);
    clog(&mut rail, &source);
    rail.tcp.close(LANE);
    assert_eq!(source.clones(), 0);
    peer.set_nonblocking(false).unwrap();
    assert_eq!(peer.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn nothing_is_sent_before_the_ring_and_then_all_of_it_at_once() {
    let mut rail = Rail::new();
    let mut peer = rail.puppet(LANE);
    for _ in 0..100 {
        let work = Work::Send { header: b"small", payload: Payload::Bytes(&[1; 8]) };
        rail.tcp.post(LANE, work, false).unwrap();
    }
    assert!(peer.read(&mut [0]).is_err());
    rail.tcp.ring(LANE);
    assert_eq!(rail.tcp.poll(), Some(Event::Finished { lane: LANE, count: 100, value: 0 }));
}

#[test]
fn three_hundred_lanes_work_and_a_busy_one_starves_no_other() {
    let (mut near, mut far) = pair();
    let lanes = (1..=300).map(LaneId);
    lanes.clone().for_each(|lane| near.link(&mut far, lane));
    lanes.clone().for_each(|lane| near.prove(&mut far, lane));
    (0..20).for_each(|_| near.prove(&mut far, LANE));
    lanes.for_each(|lane| near.send(lane, Payload::Bytes(b"")).unwrap());
    until("the quiet lanes", || {
        _ = near.poll().send(LANE, Payload::Bytes(b""));
        far.poll().messages.retain(|&(lane, ..)| lane != LANE);
        far.messages.len() == 300
    });
}

#[test]
fn an_acknowledgement_that_waits_for_an_answer_arrives_though_nobody_polls() {
    let (mut near, mut far) = pair();
    for answers in [2, 2, 1] {
        near.send(LANE, Payload::Bytes(b"serve")).unwrap();
        until("the service", || far.poll().messages.pop().is_some());
        (0..answers).for_each(|_| far.send(LANE, Payload::Bytes(b"")).unwrap());
        near.messages.clear();
        until("the answers", || near.poll().messages.len() == answers);
    }
}

#[test]
fn peers_that_sleep_on_edges_are_woken_for_connections_input_and_room() {
    const COUNT: usize = 24;
    let run = |mut rail: Rail| {
        let (source, edges) =
            (Pages::new(&noise(4, MEBIBYTE), true), epoll::create(CreateFlags::CLOEXEC).unwrap());
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&edges, rail.tcp.wake_fd(), EventData::new_u64(0), flags).unwrap();
        let (mut sent, patience) = (0, Duration::from_secs(120).try_into().unwrap());
        while rail.finished < COUNT || rail.messages.len() < COUNT {
            while sent < COUNT && rail.send(LANE, source.all()).is_ok() {
                sent += 1;
            }
            let (before, is_armed) = ((rail.finished, rail.messages.len()), rail.tcp.arm());
            assert_eq!(rail.poll().failures, []);
            if is_armed && before == (rail.finished, rail.messages.len()) {
                let mut room = [std::mem::MaybeUninit::uninit()];
                let woken = epoll::wait(&edges, &mut room, Some(&patience));
                assert!(!matches!(woken, Ok(([], _))), "no wake-up came");
            }
        }
        rail
    };
    let (mut near, mut far) = (Rail::new(), Rail::new());
    near.link(&mut far, LANE);
    std::thread::scope(|scope| {
        [near, far].map(|rail| scope.spawn(move || run(rail))).map(|side| side.join().unwrap())
    });
}

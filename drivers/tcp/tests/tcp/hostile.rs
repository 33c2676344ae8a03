//! Strangers, peers that break the format, and connections that cannot be made.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use tidewire_channel::Denial;
use tidewire_channel::frame::Frame;
use tidewire_channel::lane::tcp::Ticket;
use tidewire_core::driver::{Cause, LaneId, Payload, Setup};
use tidewire_tcp::Tcp;

use crate::rails::{LANE, Pages, Rail, STRANGER, frame, is_cut, until};

const OTHER: LaneId = LaneId(1);

/// A rail with a sound lane to a friend.
fn befriended() -> (Rail, Rail) {
    let (mut rail, mut friend) = (Rail::new(), Rail::new());
    rail.link(&mut friend, OTHER);
    rail.prove(&mut friend, OTHER);
    (rail, friend)
}

#[track_caller]
fn assert_turned_away(rail: &mut Rail, stranger: &TcpStream) {
    until("a hang-up", || {
        rail.poll();
        is_cut(stranger)
    });
}

/// Has a lane dial whoever has `listener`.
fn dial(rail: &mut Rail, listener: &TcpListener) -> TcpStream {
    rail.open(LANE);
    rail.connect(LANE, STRANGER, listener.local_addr().ok()).unwrap();
    listener.accept().unwrap().0
}

#[test]
fn whoever_lacks_the_secret_is_turned_away_and_the_lane_still_connects() {
    let (mut rail, mut friend) = befriended();
    let own = rail.open(LANE);
    for wrong in [
        Ticket { secret: own.secret ^ 1 << 127, ..own },
        Ticket { lane: OTHER, ..own },
        Ticket { lane: LaneId(u16::MAX), ..own },
    ] {
        let stranger = rail.call(&wrong.encode());
        assert_turned_away(&mut rail, &stranger);
    }
    let theirs = friend.open(LANE);
    friend.connect(LANE, own, Some(rail.tcp.address())).unwrap();
    // It is admitted before the lane knows whom to answer.
    rail.poll().connect(LANE, theirs, None).unwrap();
    for lane in [LANE, OTHER] {
        rail.prove(&mut friend, lane);
    }
    assert_eq!(rail.failures, []);
}

#[test]
fn a_secret_opens_one_connection_of_one_generation() {
    let mut rail = Rail::new();
    let hello = rail.expect(LANE).encode();
    let first = rail.call(&hello);
    until("an answer", || rail.poll().failures.is_empty() && first.peek(&mut [0]).is_ok());
    let second = rail.call(&hello);
    assert_turned_away(&mut rail, &second);

    rail.tcp.close(LANE);
    rail.expect(LANE);
    let late = rail.call(&hello);
    assert_turned_away(&mut rail, &late);
}

#[test]
fn a_malformed_or_cut_off_frame_breaks_its_lane_alone() {
    let (mut rail, mut friend) = befriended();
    let long = frame(b"long", &[1; 5000]);
    for (bytes, cause) in [
        (&[64, 0, 0, 0][..], Cause::BadResponse),
        (&[0, 0xff, 0xff, 0xff], Cause::BadResponse),
        (&long[..2], Cause::Stopped),
        (&long[..3000], Cause::Stopped),
    ] {
        let mut peer = rail.puppet(LANE);
        peer.write_all(&[&frame(b"sound", b""), bytes].concat()).unwrap();
        peer.shutdown(Shutdown::Write).unwrap();
        let (found, text) = rail.failure(LANE);
        assert_eq!(found, cause);
        assert!(text.starts_with("could not receive on the tcp lane from 127.0.0.1:"), "{text}");
        assert_eq!(rail.messages, [(LANE, b"sound".into(), vec![])]);
        rail.tcp.close(LANE);
        rail.prove(&mut friend, OTHER);
    }
}

#[test]
fn a_listener_that_answers_without_the_secret_gets_no_frame() {
    let (mut rail, listener) = (Rail::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut impostor = dial(&mut rail, &listener);
    rail.send(LANE, Payload::Bytes(b"private")).unwrap();
    impostor.write_all(&STRANGER.encode()).unwrap();
    let (cause, text) = rail.failure(LANE);
    assert_eq!((cause, rail.finished), (Cause::BadResponse, 0));
    assert!(text.contains("is not the peer"), "{text}");
}

#[test]
fn a_lane_that_a_full_accept_queue_has_sent_away_dials_again() {
    let (mut rail, listener) = (Rail::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut denial = Vec::new();
    Frame::Denial(Denial::TryAgain).encode(&mut |bytes| denial.extend(bytes));
    dial(&mut rail, &listener).write_all(&denial).unwrap();
    listener.set_nonblocking(true).unwrap();
    let (mut second, mut ticket) = (None, [0; Ticket::BYTES]);
    until("a second call with the ticket", || {
        rail.poll();
        assert_eq!(rail.failures, []);
        second = second.take().or_else(|| Some(listener.accept().ok()?.0));
        second.as_ref().is_some_and(|it| it.set_nonblocking(true).and(it.peek(&mut [0])).is_ok())
    });
    second.unwrap().read_exact(&mut ticket).unwrap();
    assert_eq!(ticket, STRANGER.encode());
}

#[test]
fn work_waits_for_a_silent_listener_no_longer_than_the_timeout() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut rail = Rail::with_timeout(40);
    let _mute = dial(&mut rail, &listener);
    rail.send(LANE, Payload::Bytes(b"")).unwrap();
    let (cause, text) = rail.failure(LANE);
    assert_eq!(cause, Cause::RetriesExceeded);
    let start = format!("could not get a tcp lane's hello from {}", listener.local_addr().unwrap());
    assert!(text.starts_with(&start) && text.contains("makes no progress"), "{text}");
}

#[test]
fn a_peer_that_stops_reading_is_timed_out() {
    let mut rail = Rail::with_timeout(500);
    let (_idler, source) = (rail.puppet(LANE), Pages::blank(1 << 20, true));
    until("a failure", || {
        std::thread::sleep(Duration::from_millis(5));
        _ = rail.send(LANE, source.all());
        !rail.poll().failures.is_empty()
    });
    assert_eq!((rail.failure(LANE).0, source.clones()), (Cause::RetriesExceeded, 0));
}

#[test]
fn bad_settings_and_addresses_are_refused_by_name() {
    let mut rail = Rail::new();
    assert!(Tcp::<Pages>::new(Duration::ZERO).unwrap_err().to_string().contains("from 1 ms"));

    let own = rail.open(LANE).encode();
    for address in [&own[..], &own[1..]] {
        let text = rail.tcp.connect(LANE, address).unwrap_err().to_string();
        assert!(text.contains("not another tcp lane's address"), "{text}");
    }
    assert_eq!(rail.tcp.open(LANE).unwrap_err().to_string(), "tcp lane 0 is open already");
}

//! Callers that are no peers, or bad ones, and very many good ones.

use crate::by_hand::{Client, framed};
use std::io::{ErrorKind, Read, Write};
use std::time::Duration;
use tidewire::{Event, Limits, Rights};
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::{Pair, drive};
use tidewire_test_support::{PATIENCE, pattern};

const NOT_UNDERSTOOD: [u8; 2] = [5, 7];
const TRY_AGAIN: [u8; 2] = [5, 6];

/// Whether the worker serves a new peer.
fn assert_serves(pair: &mut Pair) {
    pair.near.connect(pair.far.address()).unwrap();
    let events = [pair.until(|near, _| near.event()), pair.until(|_, far| far.event())];
    assert!(matches!(events, [Event::Connected { .. }, Event::Connected { .. }]), "{events:?}");
    assert_eq!((pair.flush(), pair.far.event()), (Ok(()), None));
}

#[test]
fn garbage_absurd_lengths_and_frames_out_of_turn_are_refused_at_once() {
    let mut pair = Pair::new();
    for garbage in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0, 0],
        vec![0xff, 0xff],
        vec![129, 0],
        framed(&[b"\x01TWC3", &[0; 33]]),
        framed(&[b"\x01TWC2"]),
        framed(&[&[3], &[0; 40]]),
        framed(&[&[7], &[0; 8], b"\x03name"]),
        pattern(1, 5000),
    ] {
        let mut stray = Client::of(&pair.far);
        stray.stream.write_all(&garbage).unwrap();
        assert_eq!(stray.receive(&mut pair.far).unwrap(), NOT_UNDERSTOOD);
        assert_eq!(stray.receive(&mut pair.far), None);
    }
    assert_serves(&mut pair);
}

#[test]
fn silent_clients_and_truncated_frames_time_out() {
    let mut worker = builder().timeout(Duration::from_millis(20)).build().unwrap();
    for start in [&b""[..], b"\x26", b"\x26\0\x01TWC2"] {
        let mut stray = Client::of(&worker);
        stray.stream.write_all(start).unwrap();
        assert_eq!(stray.receive(&mut worker).unwrap(), TRY_AGAIN);
        assert_eq!(stray.receive(&mut worker), None);
    }
}

#[test]
fn hundreds_of_silent_clients_hold_few_descriptors_and_no_endpoint() {
    let _turn = MANY_DESCRIPTORS.lock();
    let mut limits = Limits::DEFAULT;
    limits.endpoints = 2;
    let mut pair = Pair::of(builder(), builder().limits(limits));
    let mut silent: Vec<_> = (0..400).map(|_| Client::of(&pair.far)).collect();
    assert_serves(&mut pair);
    silent.retain_mut(|client| client.stream.read(&mut [0; 4]).is_err());
    assert!(silent.len() <= 128, "{} are still held", silent.len());
}

#[test]
fn a_slow_caller_that_was_sent_away_comes_back() {
    let _turn = MANY_DESCRIPTORS.lock();
    let [mut near, mut far] = [(); 2].map(|()| builder().build().unwrap());
    near.connect(far.address()).unwrap();
    let mut crowd: Vec<_> = (0..129).map(|_| Client::of(&far)).collect();
    assert_eq!(crowd[0].receive(&mut far).unwrap(), TRY_AGAIN);
    let event = drive([&mut near, &mut far], |[near, _]| near.event());
    assert!(matches!(event, Event::Connected { .. }), "{event:?}");
}

#[test]
fn a_peer_that_asks_and_never_reads_is_cut_off() {
    // With receipts that it has no right to give, it fills the path's buffer and not the log.
    for gives_receipts in [false, true] {
        let mut pair = Pair::new();
        let region = pair.far.allocate(8, Rights::READ).unwrap();
        pair.far.publish("name", &region).unwrap();
        let mut client = Client::of(&pair.far);
        assert!(client.shake_hands(&mut pair.far, b""));
        let (mut unsent, mut asked) = (Vec::new(), 0_u64);
        let error = pair.until(|_, _| {
            if unsent.is_empty() {
                // The worker has read, and answered, all but what the sockets hold.
                if gives_receipts {
                    unsent = framed(&[&[6], &asked.saturating_sub(128).to_le_bytes()]);
                }
                for number in asked..asked + 32 {
                    unsent.extend(framed(&[&[7], &number.to_le_bytes(), b"\x03name"]));
                }
                asked += 32;
            }
            match client.stream.write(&unsent) {
                Ok(written) => _ = unsent.drain(..written),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Some(error.kind()),
            }
            assert!(asked < 2_000_000, "the worker keeps answers without bound");
            None
        });
        assert!(matches!(error, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe), "{error}");
        assert!(asked > 1000, "it was cut off for something else");
        assert_serves(&mut pair);
    }
}

#[test]
fn a_peer_that_breaks_the_framing_after_its_handshake_is_cut_off() {
    let mut pair = Pair::new();
    for garbage in [
        vec![0x01, 0x10],
        framed(&[&[7], &5_u64.to_le_bytes(), &[1]]),
        framed(&[&[6], &5_u64.to_le_bytes()]),
        framed(&[&[7], &[0; 8], b"\x04an answer to no question"]),
        framed(&[&[7], &[0; 8], &[2, 200]]),
        framed(&[&[2], &[0; 16]]),
    ] {
        let mut client = Client::of(&pair.far);
        assert!(client.shake_hands(&mut pair.far, b""));
        client.stream.write_all(&garbage).unwrap();
        assert_eq!(client.receive(&mut pair.far), None);
    }
    assert_serves(&mut pair);
}

#[test]
fn a_worker_serves_as_many_peers_as_its_limit_and_tells_the_next_that_it_is_full() {
    let _turn = MANY_DESCRIPTORS.lock();
    let mut limits = Limits::DEFAULT;
    limits.endpoints = 256;
    let (mut near, mut far) =
        (builder().build().unwrap(), builder().limits(limits).build().unwrap());
    let counter = far.allocate(8, Rights::ATOMIC).unwrap();
    let endpoints: Vec<_> = (0..256).map(|_| near.connect(far.address()).unwrap()).collect();
    for _ in &endpoints {
        let event = drive([&mut near, &mut far], |[near, _]| near.event());
        assert!(matches!(event, Event::Connected { .. }), "{event:?}");
    }
    for (count, &endpoint) in (0..).zip(&endpoints) {
        let remote = near.import(endpoint, counter.descriptor()).unwrap();
        near.fetch_add(remote.at(0), 1).unwrap();
        assert_eq!(drive([&mut near, &mut far], |[near, _]| near.completion()).result, Ok(count));
    }

    let last = near.connect(far.address()).unwrap();
    drive([&mut near, &mut far], |[near, _]| near.event());
    let error = near.wait_connected(last, PATIENCE).unwrap_err().to_string();
    assert!(error.contains("no endpoint to spare: raise its limit `endpoints`"), "{error}");
}

/// Tests that hold hundreds take turns, to stay under a limit of 1,024.
static MANY_DESCRIPTORS: std::sync::Mutex<()> = std::sync::Mutex::new(());

//! Endpoints that begin, fail to, and end.

use crate::errors::refusal;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use tidewire::{
    Address, Driver, Error, Event, Failure, Limits, Object, Operation, Pinning, Reason, Refusal,
    RegionOptions, Rights, Worker,
};
use tidewire_test_support::settings::{builder, is_skipped_on};
use tidewire_test_support::workers::{Pair, drive};
use tidewire_test_support::{PATIENCE, pattern};

/// Why a worker cannot connect to `address` while `far` makes progress.
fn failure(near: &mut Worker, far: &mut Worker, address: Address) -> (Reason, String) {
    let endpoint = near.connect(address).unwrap();
    let event = drive([near, far], |[near, _]| near.event());
    let error = near.wait_connected(endpoint, PATIENCE).unwrap_err();
    let Error::Connect { reason, .. } = error else { panic!("{error}") };
    assert_eq!(event, Event::Disconnected { endpoint, reason });
    (reason, error.to_string())
}

fn ending(worker: &mut Worker) -> Option<Reason> {
    std::iter::from_fn(|| worker.event()).find_map(|event| match event {
        Event::Disconnected { reason, .. } => Some(reason),
        _ => None,
    })
}

#[test]
fn a_failed_connection_names_the_address_and_the_cause() {
    let (mut near, mut far) = (builder().build().unwrap(), builder().build().unwrap());
    let gone = builder().build().unwrap().address();
    let (reason, message) = failure(&mut near, &mut far, gone);
    assert_eq!(reason, Reason::ControlLost);
    assert!(
        message.contains(&gone.socket().to_string()) && message.contains("refused"),
        "{message}"
    );

    let restarted = format!("{}/0123456789abcdef", far.address().socket()).parse().unwrap();
    assert_eq!(failure(&mut near, &mut far, restarted).0, Reason::WrongPeer);
    assert_eq!(far.event(), None, "the far application never knew of it");
}

#[test]
fn a_peer_that_never_answers_times_out() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut near = builder().timeout(Duration::from_millis(20)).build().unwrap();
    let endpoint = near.connect(mute.local_addr().unwrap().into()).unwrap();
    assert_eq!(refusal(near.flush(endpoint)), Refusal::NotConnected);
    let error = near.wait_connected(endpoint, PATIENCE).unwrap_err();
    assert!(matches!(error, Error::Connect { reason: Reason::TimedOut, .. }), "{error}");
}

#[test]
fn strays_are_turned_away_while_peers_are_served() {
    let mut pair = Pair::new();
    let socket = pair.far.address().socket();
    let _strays =
        [&b"GET / HTTP/1.1\r\n\r\n"[..], b"\x03\x00abc", b"\x00\x00", b"\x40", &pattern(1, 5000)]
            .map(|garbage| {
                let mut stream = TcpStream::connect(socket).unwrap();
                stream.write_all(garbage).unwrap();
                stream
            });
    let second = pair.near.connect(pair.far.address()).unwrap();
    assert!(
        matches!(pair.until(|near, _| near.event()), Event::Connected { endpoint, .. } if endpoint == second)
    );
    assert!(matches!(pair.until(|_, far| far.event()), Event::Connected { .. }));
    assert_eq!(pair.far.event(), None);
}

#[test]
fn a_graceful_close_finishes_its_work_first() {
    let mut pair = Pair::of(builder().lanes_per_rail(2), builder());
    let sent = pattern(1, 1 << 20);
    let (local, (target, remote)) = (pair.local(&sent), pair.expose(sent.len(), Rights::WRITE));
    pair.near.submit_silent(Operation::Put(local.all(), remote.at(0))).unwrap();
    pair.near.fence(pair.endpoint).unwrap();
    let last = pair.near.notify(pair.endpoint, b"last words").unwrap();
    pair.near.close(pair.endpoint).unwrap();
    assert_eq!(refusal(pair.near.put(local.all(), remote.at(0))), Refusal::NotConnected);

    assert_eq!(pair.until(|near, _| ending(near)), Reason::Closed);
    assert_eq!(pair.until(|_, far| ending(far)), Reason::PeerClosed);
    assert_eq!(pair.wait(last), Ok(0));
    assert!(target.to_vec().unwrap() == sent);
    assert_eq!(pair.far.notification().unwrap().bytes, b"last words");
    assert_eq!(refusal(pair.near.put(local.all(), remote.at(0))), Refusal::Stale(Object::Remote));
}

#[test]
fn work_ends_with_a_status_when_either_side_goes() {
    for is_aborted in [true, false] {
        let mut pair = Pair::new();
        let (local, (_target, remote)) = (
            pair.local(&[1; 8]),
            pair.expose(8, RegionOptions::new(Rights::all()).pinning(Pinning::Never)),
        );
        let Pair { mut near, far, endpoint, .. } = pair;
        // The far worker makes no progress, so the get cannot end.
        let get = near.get(local.all(), remote.at(0)).unwrap();
        near.fence(endpoint).unwrap();
        let put = near.put(local.all(), remote.at(0)).unwrap();
        let far = if is_aborted {
            near.abort(endpoint).map(|()| far).ok()
        } else {
            drop(far);
            None
        };

        let reason = drive([&mut near], |[near]| ending(near));
        assert_eq!(reason, if far.is_some() { Reason::Aborted } else { Reason::PeerClosed });
        let results =
            [get, put].map(|request| near.completion_of(request).unwrap().unwrap().result);
        assert_eq!(results, [Err(Failure::Disconnected), Err(Failure::FenceBroken)]);
        near.deregister(&local).unwrap();
    }
}

#[test]
fn an_address_serves_again_and_again_with_few_slots() {
    let mut limits = Limits::DEFAULT;
    (limits.endpoints, limits.lanes) = (2, 1);
    let mut pair = Pair::of(builder().limits(limits), builder().limits(limits));
    let mut other = builder().build().unwrap();
    let address = pair.far.address();
    assert_eq!(failure(&mut other, &mut pair.far, address).0, Reason::NoRoom);

    for _ in 0..10 {
        pair.near.close(pair.endpoint).unwrap();
        pair.until(|near, _| ending(near));
        pair.until(|_, far| ending(far));
        pair.endpoint = pair.near.connect(address).unwrap();
        assert!(matches!(pair.until(|near, _| near.event()), Event::Connected { .. }));
        let (_target, remote) = pair.expose(8, Rights::ATOMIC);
        assert_eq!(pair.run(|near| near.fetch_add(remote.at(0), 1)), Ok(0));
    }
}

#[test]
fn a_sleeping_worker_is_woken_by_a_notification() {
    let Pair { mut near, mut far, endpoint, .. } = Pair::new();
    let sleeper = std::thread::spawn(move || {
        // A wake-up that is lost leaves this asleep for good, and the wait below runs out.
        while far.notification().is_none() {
            far.sleep(Duration::MAX);
        }
    });
    std::thread::sleep(Duration::from_millis(50));
    near.notify(endpoint, b"wake up").unwrap();
    assert_eq!(drive([&mut near], |[near]| ending(near)), Reason::PeerClosed);
    sleeper.join().unwrap();
}

#[test]
fn a_notification_that_outruns_the_handshake_waits_until_it_can_be_answered() {
    if is_skipped_on(&[Driver::Tcp], "a lane carries nothing until both sides have made progress") {
        return;
    }
    let mut workers = [(); 2].map(|()| builder().build().unwrap());
    let address = workers[1].address();
    workers[0].connect(address).unwrap();
    // One side is always connected a message ahead of the other.
    let (first, endpoint) = (0..2)
        .cycle()
        .take(1_000_000)
        .find_map(|side| {
            workers[side].sleep(Duration::ZERO);
            let Some(Event::Connected { endpoint, .. }) = workers[side].event() else {
                return None;
            };
            Some((side, endpoint))
        })
        .unwrap();
    let notify = workers[first].notify(endpoint, b"early").unwrap();
    workers[first].wait(notify, PATIENCE).unwrap();

    let second = &mut workers[1 - first];
    let from = drive([second], |[second]| second.notification().map(|note| note.endpoint));
    assert!(second.notify(from, b"answer").is_ok());
}

#[test]
fn events_that_are_not_taken_make_way_and_are_counted() {
    let mut limits = Limits::DEFAULT;
    limits.endpoints = 2;
    let mut near = builder().limits(limits).build().unwrap();
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let endings = [(); 70].map(|()| {
        let endpoint = near.connect(mute.local_addr().unwrap().into()).unwrap();
        near.abort(endpoint).unwrap();
        near.wait_connected(endpoint, PATIENCE).unwrap_err();
        Event::Disconnected { endpoint, reason: Reason::Aborted }
    });
    assert_eq!(near.event(), Some(Event::Missed { count: 6 }));
    assert!(std::iter::from_fn(|| near.event()).eq(endings.into_iter().skip(6)));
}

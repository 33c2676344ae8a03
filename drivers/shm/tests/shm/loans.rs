//! Long payloads, which the receiver pulls from the sender's memory, and the room for those that it does not.

use crate::support::{LANE, driver, is_readable, link, rail, receive};
use std::collections::VecDeque;
use std::time::Duration;
use tidewire_conformance::HeapMemory;
use tidewire_core::driver::{Destination, Event, Payload, Received, Refusal, Setup, Work};
use tidewire_core::memory::Memory;
use tidewire_shm::{Pulls, Shm};
use tidewire_test_support::seccomp::forbid_pulls;

const LONG: usize = 100_000;

fn lending_pair() -> (Shm, Shm) {
    let (mut near, mut far) = (rail(), rail());
    // SAFETY: each test makes its memory before its rails, or withdraws it.
    unsafe { [&mut near, &mut far].into_iter().for_each(|rail| rail.lend_payloads()) };
    link((&mut near, LANE), &mut far);
    near.service();
    (near, far)
}

fn filled(length: usize, byte: u8) -> HeapMemory {
    let memory = HeapMemory::new(length);
    memory.write(0, &vec![byte; length]).unwrap();
    memory
}

fn post(rail: &mut Shm, memory: &HeapMemory, offset: u64, length: usize) -> Result<(), Refusal> {
    let payload = Payload::Region { memory, offset, length: length as u32 };
    let posted = driver(rail).post_and_ring(LANE, Work::Send { header: b"test", payload }, false);
    while driver(rail).poll().is_some() {}
    posted
}

/// Sends ones, calls `meanwhile`, and makes the source twos. Returns what arrives.
fn send_and_overwrite(length: usize, meanwhile: impl FnOnce(&mut Shm, &HeapMemory)) -> Vec<u8> {
    let source = filled(length, 1);
    let (mut near, mut far) = lending_pair();
    post(&mut near, &source, 0, length).unwrap();
    meanwhile(&mut near, &source);
    source.write(0, &vec![2; length]).unwrap();
    receive(&mut far)
}

#[test]
fn a_long_payload_is_read_from_its_region_as_it_is_received_and_a_short_one_as_it_is_sent() {
    assert!(send_and_overwrite(LONG, |_, _| ()) == [2; LONG]);
    assert!(send_and_overwrite(6144, |_, _| ()) == [1; 6144]);
}

#[test]
fn nothing_is_read_from_a_region_after_it_is_withdrawn_or_its_lane_is_closed() {
    assert!(send_and_overwrite(LONG, |near, source| near.withdraw(source)) == [1; LONG]);
    assert!(send_and_overwrite(LONG, |near, _| near.close(LANE)) == [1; LONG]);
    assert!(send_and_overwrite(LONG, |near, _| near.withdraw(&filled(8, 0))) == [2; LONG]);
}

#[test]
fn a_receiver_that_could_pull_tries_the_ring_too() {
    let (mut near, mut far) = lending_pair();
    let is_pulled = |_: &u32| {
        let source = filled(512 << 10, 1);
        post(&mut near, &source, 0, 512 << 10).unwrap();
        source.write(0, &[2]).unwrap();
        receive(&mut far)[0] == 2
    };
    assert!((0..32).filter(is_pulled).eq(0..16));
}

#[test]
fn where_pulling_is_forbidden_payloads_go_through_the_ring() {
    assert_eq!(lending_pair().0.pulls(LANE), Some(Pulls { by_peer: true, from_peer: true }));
    forbid_pulls();
    assert_eq!(lending_pair().0.pulls(LANE), Some(Pulls { by_peer: false, from_peer: false }));
    assert!(send_and_overwrite(LONG, |_, _| ()) == [1; LONG]);
}

#[test]
fn a_payload_whose_pull_is_refused_comes_through_the_ring_and_the_lane_goes_on() {
    let source = filled(LONG, 1);
    let (mut near, mut far) = lending_pair();
    (0..2).for_each(|_| post(&mut near, &source, 0, LONG).unwrap());
    forbid_pulls();
    assert!(driver(&mut near).arm());
    assert_eq!(driver(&mut far).poll(), Some(Event::Message { lane: LANE }));
    assert_eq!(
        driver(&mut far).receive(LANE, Destination::Bytes(&mut [0; LONG])),
        Received::Partial
    );
    assert_eq!(driver(&mut far).poll(), None);

    assert!(is_readable(&near, Duration::ZERO));
    assert_eq!(driver(&mut near).poll(), None);
    post(&mut near, &source, 0, LONG).unwrap();
    assert!((0..3).all(|_| receive(&mut far) == [1; LONG]));
    assert_eq!(near.pulls(LANE), Some(Pulls { by_peer: false, from_peer: true }));
}

#[test]
fn a_sender_that_sleeps_for_want_of_room_is_woken_when_half_is_free() {
    for length in [8, 6144, LONG] {
        let source = filled(length, 1);
        let (mut near, mut far) = lending_pair();
        let sent = std::iter::from_fn(|| post(&mut near, &source, 0, length).ok()).count();
        assert!(driver(&mut near).arm());
        let taken = (1..=sent).find(|_| {
            receive(&mut far);
            driver(&mut far).poll();
            is_readable(&near, Duration::ZERO)
        });
        assert_eq!(taken, Some(sent.div_ceil(2)), "with {length} bytes");
    }
}

#[test]
fn payloads_of_any_lengths_arrive_whole_and_in_order_between_withdrawals() {
    let (mut rng, mut bytes) = (fastrand::Rng::with_seed(1), vec![0; 1 << 20]);
    rng.fill(&mut bytes);
    let source = HeapMemory::new(bytes.len());
    source.write(0, &bytes).unwrap();
    let (mut near, mut far) = lending_pair();
    let (mut expected, mut refusals) = (VecDeque::new(), 0);
    for step in 0..3000 {
        let (offset, length) = (rng.usize(..1 << 19), rng.usize(..=1 << 19) >> rng.u32(..16));
        match (rng.u8(..100), step / 500 % 2) {
            (0, _) => near.withdraw(&source),
            (..30, _) | (..85, 0) => match post(&mut near, &source, offset as u64, length) {
                Ok(()) => expected.push_back(&bytes[offset..][..length]),
                Err(_) => refusals += 1,
            },
            _ => {
                assert!(expected.pop_front().is_none_or(|it| receive(&mut far) == it), "at {step}")
            }
        }
    }
    assert!(refusals > 0, "the ring was never full");
}

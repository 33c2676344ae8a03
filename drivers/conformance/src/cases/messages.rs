//! Sending, and the two steps of receiving.

use tidewire_core::driver::{HEADER_BYTES_MAX, Native, Payload, Received};

use super::Outcome;
use crate::Side;
use crate::harness::{Harness, LaneEnd, Sink};
use crate::lane_log::Delivery;
use crate::region::pattern;

/// Sends one message, and waits for it.
fn exchange<'a>(
    harness: &'a mut Harness,
    end: LaneEnd,
    header: &[u8],
    payload: &[u8],
) -> &'a Delivery {
    harness.send(end, header, Payload::Bytes(payload));
    harness.deliveries(end, harness.log(end).sent()).last().unwrap()
}

/// Sends a message for each pair of header and payload lengths.
fn send_all(harness: &mut Harness, end: LaneEnd, lengths: &[(u32, u32)]) {
    for (seed, &(header, payload)) in (0..).zip(lengths) {
        harness.send(end, &pattern(seed, header), Payload::Bytes(&pattern(!seed, payload)));
    }
}

/// Waits for the messages of [`send_all`], and checks them.
fn assert_all_arrive(harness: &mut Harness, end: LaneEnd, lengths: &[(u32, u32)]) {
    let deliveries = harness.deliveries(end, lengths.len());
    assert_eq!(deliveries.len(), lengths.len());
    for ((seed, &(header, payload)), delivery) in (0..).zip(lengths).zip(deliveries) {
        assert_eq!(delivery.received, Received::Whole);
        assert_eq!(delivery.message.header[..], pattern(seed, header), "header {seed}");
        assert!(delivery.payload == pattern(!seed, payload), "payload {seed} of {payload} bytes");
    }
}

pub fn messages_of_every_size_arrive_whole_and_in_order(harness: &mut Harness) -> Outcome {
    let (header_max, payload_max) =
        (HEADER_BYTES_MAX as u32, harness.abilities().payload_bytes_max);
    let sizes = (0..=1024).map(|payload| (payload % (header_max + 1), payload));
    let longest = payload_max.min(1 << 20);
    let lengths: Vec<_> = sizes.chain([(header_max, 0), (header_max, longest)]).collect();
    let end = harness.connect_pair(0);
    send_all(harness, end, &lengths);
    harness.finish(end);
    assert_all_arrive(harness, end, &lengths);
    Ok(())
}

pub fn a_payload_goes_from_region_to_region(harness: &mut Harness) -> Outcome {
    let (end, local, remote) =
        (harness.connect_pair(0), harness.local(2048).filled(1), harness.remote(2048));
    harness.receive_into(Sink::Region(remote.memory.clone(), 67));
    for length in [0, 1, 8, 100, 1024] {
        harness.send(end, b"region", Payload::Region { memory: &local.memory, offset: 5, length });
        let delivery = harness.deliveries(end, harness.log(end).sent()).last().unwrap();
        assert_eq!((delivery.received, delivery.message.payload_bytes), (Received::Whole, length));
        remote.assert_only(67, &local.bytes(5, length));
        remote.clear();
    }
    Ok(())
}

/// Shows that a message which goes to `sink` is gone, and leaves the next one intact.
fn lose_one(harness: &mut Harness, sink: Sink, expected: Received) {
    let end = harness.connect_pair(0);
    harness.receive_into(sink);
    // More than the receive depth, since each must also free its buffer.
    for _ in 0..=harness.abilities().receive_depth {
        assert_eq!(exchange(harness, end, b"lost", &[1; 900]).received, expected);
    }
    harness.receive_into(Sink::Bytes);
    let next = exchange(harness, end, b"kept", b"payload");
    assert_eq!((&next.message.header[..], &next.payload[..]), (&b"kept"[..], &b"payload"[..]));
}

pub fn a_discarded_message_is_gone(harness: &mut Harness) -> Outcome {
    lose_one(harness, Sink::Discard, Received::Whole);
    Ok(())
}

pub fn a_message_that_memory_refuses_is_gone(harness: &mut Harness) -> Outcome {
    let too_short = harness.remote(899);
    lose_one(harness, Sink::Region(too_short.memory, 0), Received::Fault);
    Ok(())
}

pub fn unread_messages_do_not_hold_up_a_write(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let (end, local, remote) =
        (harness.connect_pair(0), harness.local(8).filled(1), harness.remote(8));
    let lengths = vec![(HEADER_BYTES_MAX as u32, 1024); harness.abilities().receive_depth.into()];
    harness.poll_only(&[Side::Near]);
    send_all(harness, end, &lengths);
    harness.post(end, local.write(0, 8, remote.at(0)));
    harness.flush(end);
    assert_eq!(remote.word(0), local.word(0));
    harness.poll_only(&[Side::Near, Side::Far]);
    assert_all_arrive(harness, end, &lengths);
    Ok(())
}

pub fn messages_cross_in_both_directions(harness: &mut Harness) -> Outcome {
    let (near, lengths) = (harness.connect_pair(0), [(9, 300); 100]);
    for end in [near, near.peer()] {
        send_all(harness, end, &lengths);
    }
    for end in [near, near.peer()] {
        assert_all_arrive(harness, end, &lengths);
    }
    Ok(())
}

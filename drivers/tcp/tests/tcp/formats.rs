//! The formats, byte for byte, and their parsers.

use tidewire_channel::Malformed;
use tidewire_channel::lane::tcp::{Front, Ticket};
use tidewire_core::driver::LaneId;

use crate::rails::frame;
use tidewire_test_support::fuzzing::tcp_wire::check;

const TICKET: Ticket = Ticket {
    worker_index: 3,
    lane: LaneId(0x0102),
    secret: u128::from_le_bytes(*b"0123456789abcdef"),
};

#[test]
fn the_formats_are_pinned() {
    let bytes = b"TWTCP\x02\x03\x02\x010123456789abcdef";
    assert_eq!(&TICKET.encode(), bytes);
    assert_eq!(Ticket::decode(&[&bytes[..], b"later"].concat()), Ok(Some(TICKET)));
    let front = Front::decode(b"\x04\x01\x02\x03head").unwrap().unwrap();
    assert_eq!((front.header, front.payload_bytes), (&b"head"[..], 0x03_0201));
    assert_eq!(frame(b"head", &[7; 0x03_0201])[..9], *b"\x04\x01\x02\x03head\x07");
}

#[test]
fn lengths_are_refused_just_past_their_limits() {
    assert_eq!(Front::decode(&[63, 0, 0, 0x10]), Ok(None));
    assert_eq!(Front::decode(&[64, 0, 0, 0]), Err(Malformed));
    assert_eq!(Front::decode(&[0, 1, 0, 0x10]), Err(Malformed));
}

#[test]
fn a_secret_is_not_printed() {
    assert!(!format!("{:?}", Ticket { secret: 987_654_321, ..TICKET }).contains("987"));
}

#[test]
fn damaged_input_is_refused_or_means_what_it_says() {
    let mut rng = fastrand::Rng::with_seed(1);
    let samples = [TICKET.encode().to_vec(), frame(&[9; 63], b"body")];
    let mut parsed = [0; 2];
    for round in 0..10_000 {
        let mut bytes = samples[round % 2].clone();
        for _ in 0..rng.usize(..3) {
            let place = rng.usize(..bytes.len());
            bytes[place] = rng.u8(..);
        }
        if rng.bool() {
            bytes.resize(rng.usize(..100), rng.u8(..));
        }
        parsed[round % 2] += usize::from(check(&bytes)[round % 2]);
    }
    assert!(parsed.iter().all(|count| (1000..4500).contains(count)), "{parsed:?} of 5000 each");
}

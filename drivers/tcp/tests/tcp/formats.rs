//! The formats, byte for byte, and their parsers.

use tidewire_core::driver::LaneId;
use tidewire_tcp::wire::{Address, Front, Malformed, Ticket};

use crate::properties::check;
use crate::rails::frame;

const TICKET: Ticket =
    Ticket { lane: LaneId(0x0102), secret: u128::from_le_bytes(*b"0123456789abcdef") };

fn at(socket: &str, secret: u128) -> Address {
    Address { socket: socket.parse().unwrap(), ticket: Ticket { secret, ..TICKET } }
}

#[test]
fn the_formats_are_pinned() {
    assert_eq!(&TICKET.hello(), b"TWTCP\x01\x02\x010123456789abcdef");
    assert_eq!(Ticket::from_hello(b"TWTCP\x01\x02\x010123456789abcdef"), Ok(Some(TICKET)));
    let front = Front::decode(b"\x04\x01\x02\x03head").unwrap().unwrap();
    assert_eq!((front.header, front.payload_bytes), (&b"head"[..], 0x03_0201));
    assert_eq!(frame(b"head", &[7; 0x03_0201])[..9], *b"\x04\x01\x02\x03head\x07");
    for (socket, ip) in [
        ("192.0.2.1:4660", b"\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x01"),
        ("[2001:db8::5]:4660", b"\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x05"),
    ] {
        let bytes = [b"\x01", &ip[..], b"\x34\x12\x02\x010123456789abcdef"].concat();
        assert_eq!(at(socket, TICKET.secret).encode()[..], bytes);
        assert_eq!(Address::decode(&bytes), Ok(at(socket, TICKET.secret)));
        assert_eq!(Address::decode(&[&bytes[..], b"later"].concat()), Address::decode(&bytes));
    }
}

#[test]
fn lengths_are_refused_just_past_their_limits() {
    assert_eq!(Front::decode(&[63, 0, 0, 0x10]), Ok(None));
    assert_eq!(Front::decode(&[64, 0, 0, 0]), Err(Malformed));
    assert_eq!(Front::decode(&[0, 1, 0, 0x10]), Err(Malformed));
}

#[test]
fn an_address_that_names_no_listener_is_refused() {
    for socket in ["0.0.0.0:1", "[::]:1", "224.0.0.1:1", "[ff02::1]:1", "127.0.0.1:0"] {
        assert_eq!(Address::decode(&at(socket, 1).encode()), Err(Malformed), "{socket}");
    }
}

#[test]
fn one_side_leads_and_nobody_dials_loopback_from_a_routable_address() {
    let (own, routable) = ("127.0.0.1:1", "192.0.2.1:1");
    for (leader, follower, both_dial) in [
        (at(own, 2), at("[::1]:1", 1), false),
        (at(routable, 1), at(own, 2), false),
        (at(routable, 2), at(routable, 1), true),
    ] {
        assert!(leader.leads(&follower) && !follower.leads(&leader));
        assert_eq!((follower.dials(&leader), leader.dials(&follower)), (true, both_dial));
    }
}

#[test]
fn a_secret_is_not_printed() {
    assert!(!format!("{:?}", at("127.0.0.1:1", 987_654_321)).contains("987"));
}

#[test]
fn damaged_input_is_refused_or_means_what_it_says() {
    let mut dice = fastrand::Rng::with_seed(1);
    let samples =
        [at("192.0.2.1:1", 5).encode().to_vec(), TICKET.hello().to_vec(), frame(&[9; 63], b"body")];
    let mut parsed = [0; 3];
    for round in 0..15_000 {
        let mut bytes = samples[round % 3].clone();
        for _ in 0..dice.usize(..3) {
            let place = dice.usize(..bytes.len());
            bytes[place] = dice.u8(..);
        }
        if dice.bool() {
            bytes.resize(dice.usize(..100), dice.u8(..));
        }
        parsed[round % 3] += usize::from(check(&bytes)[round % 3]);
    }
    assert!(parsed.iter().all(|count| (1000..4500).contains(count)), "{parsed:?} of 5000 each");
}

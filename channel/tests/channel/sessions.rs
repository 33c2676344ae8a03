//! Both roles of a channel, over streams that move a few bytes at a time.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use tidewire_channel::access::Access;
use tidewire_channel::address::Address;
use tidewire_channel::frame::{Frame, Message, Proof};
use tidewire_channel::lane::tcp::Ticket;
use tidewire_channel::{Closed, Denial, Error, Incoming, Intent, Session, Stream};
use tidewire_core::WorkerId;
use tidewire_core::driver::LaneId;

const TIMEOUT_US: u64 = 1000;

/// One end of a pair of pipes, each of which holds `capacity` bytes.
struct End {
    incoming: Rc<RefCell<VecDeque<u8>>>,
    outgoing: Rc<RefCell<VecDeque<u8>>>,
    capacity: usize,
}

fn pipes(capacity: usize) -> [End; 2] {
    let [there, back] = <[Rc<_>; 2]>::default();
    let near = End { incoming: Rc::clone(&back), outgoing: Rc::clone(&there), capacity };
    [near, End { incoming: there, outgoing: back, capacity }]
}

impl Stream for End {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        Ok(std::io::Read::read(&mut *self.incoming.borrow_mut(), into).unwrap())
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, Closed> {
        let mut pipe = self.outgoing.borrow_mut();
        let count = from.len().min(self.capacity - pipe.len());
        pipe.extend(&from[..count]);
        Ok(count)
    }
}

impl End {
    fn send(&mut self, frame: Frame) {
        frame.encode(&mut |bytes| assert_eq!(self.write(bytes), Ok(bytes.len())));
    }
}

struct Side {
    session: Session,
    stream: End,
}

impl Side {
    /// Returns the body of a message, if one has come.
    fn turn(&mut self) -> Result<Option<Vec<u8>>, Error> {
        self.session.flush(&mut self.stream, 0, TIMEOUT_US)?;
        Ok(self.session.receive(&mut self.stream)?.0.map(|message| match message {
            Message::Core(body) => body.to_vec(),
            other => panic!("{other:?}"),
        }))
    }
}

fn worker(token: &str) -> Access<&str> {
    Access { worker: WorkerId(7), secret: [9; 16], token, is_open_to_all: false }
}

fn address() -> Address {
    worker("").address(([192, 0, 2, 1], 7471).into())
}

fn dial(token: &str, address: &Address, stream: End) -> Side {
    let mut session = Session::new();
    session.dial(worker(token).credentials(address), [1; 16]);
    Side { session, stream }
}

/// Runs a handshake to its end, as the caller sees it.
fn connect(
    token: &str,
    address: Address,
    callee: &Access<&str>,
    capacity: usize,
) -> Result<[Side; 2], Error> {
    let [near, mut far] = pipes(capacity);
    let (mut caller, mut incoming) = (dial(token, &address, near), Incoming::new([2; 16]));
    for _ in 0..1000 {
        caller.turn()?;
        let Ok(Some(Intent::Channel(proof))) = incoming.advance(&mut far) else { continue };
        match callee.demand(proof.claim()).and_then(|key| proof.verify(key)) {
            Err(denial) => incoming.deny(denial),
            Ok(agreement) => {
                let mut callee = Side { session: Session::new(), stream: far };
                callee.session.welcome(&agreement);
                for _ in 0..100 {
                    assert_eq!((callee.turn()?, caller.turn()?), (None, None));
                }
                assert!(caller.session.is_open());
                return Ok([caller, callee]);
            }
        }
    }
    panic!("the handshake did not end");
}

#[test]
fn both_sides_send_as_fast_as_they_may_and_all_arrives_in_order() {
    for capacity in [1, 7, 4096] {
        let mut sides = connect("token", address(), &worker("token"), capacity).unwrap();
        let body = |number: usize| vec![number as u8; [0, 1, 1024, 300][number % 4]];
        let (mut sent, mut arrived) = ([0; 2], [0; 2]);
        for _ in 0..20_000 {
            for (index, side) in sides.iter_mut().enumerate() {
                while sent[index] < 20 && side.session.has_room() {
                    side.session.send(Message::Core(&body(sent[index]))).unwrap();
                    sent[index] += 1;
                }
                if let Some(message) = side.turn().unwrap() {
                    assert_eq!(message, body(arrived[index]));
                    arrived[index] += 1;
                }
            }
        }
        assert_eq!(arrived, [20; 2], "through pipes of {capacity} bytes");
    }
}

#[test]
fn a_caller_is_told_why_it_is_denied() {
    let (whole, bare) = (address(), Address::from(address().socket));
    for (token, address, callee, denial) in [
        ("", whole, "token", Denial::TokenMissing),
        ("token", whole, "", Denial::TokenUnexpected),
        ("other", whole, "token", Denial::WrongProof),
        ("", bare, "", Denial::SecretMissing),
        ("", Address { secret: Some([8; 16]), ..whole }, "", Denial::WrongSecret),
        ("", Address { worker: Some(WorkerId(8)), ..whole }, "", Denial::OtherWorker),
    ] {
        assert_eq!(connect(token, address, &worker(callee), 1).err(), Some(Error::Denied(denial)));
    }
    assert!(connect("token", bare, &worker("token"), 1).is_ok());
    assert!(connect("", bare, &Access { is_open_to_all: true, ..worker("") }, 1).is_ok());
}

#[test]
fn a_listener_without_the_key_gets_no_message() {
    let [near, mut far] = pipes(4096);
    let mut caller = dial("", &address(), near);
    caller.session.send(Message::Core(b"for the real peer")).unwrap();
    far.send(Frame::Challenge([2; 16]));
    far.send(Frame::Welcome(Proof { channel: 1, tag: [3; 32] }));
    assert_eq!([caller.turn(), caller.turn()], [Ok(None), Err(Error::Impostor)]);
    // The hello and the proof.
    assert_eq!(far.incoming.borrow().len(), 40 + 43);
}

#[test]
fn a_long_frame_before_the_welcome_and_a_gap_after_it_are_malformed() {
    let [near, mut far] = pipes(4096);
    far.write(&129_u16.to_le_bytes()).unwrap();
    assert_eq!(dial("", &address(), near).turn(), Err(Error::Malformed));

    let [mut caller, mut callee] = connect("", address(), &worker(""), 4096).unwrap();
    callee.stream.send(Frame::Message(1, Message::Core(b"early")));
    assert_eq!(caller.turn(), Err(Error::Malformed));
}

#[test]
fn a_receipt_follows_a_message() {
    let [mut caller, mut callee] = connect("", address(), &worker(""), 4096).unwrap();
    callee.stream.send(Frame::Message(0, Message::Core(b"hi")));
    assert_eq!([caller.turn(), caller.turn()], [Ok(Some(b"hi".to_vec())), Ok(None)]);
    assert_eq!(*callee.stream.incoming.borrow(), b"\x09\0\x06\x01\0\0\0\0\0\0\0");
}

#[test]
fn a_peer_that_stops_reading_is_given_up_after_the_timeout() {
    let [Side { mut session, mut stream }, _] = connect("", address(), &worker(""), 8).unwrap();
    session.send(Message::Core(&[0; 1024])).unwrap();
    assert_eq!(session.send(Message::Core(&[0; 1024])), Err(Error::Stalled));
    let results = [0, 1, TIMEOUT_US, TIMEOUT_US + 1]
        .map(|now_us| session.flush(&mut stream, now_us, TIMEOUT_US));
    assert_eq!(results, [Ok(()), Ok(()), Ok(()), Err(Error::Stalled)]);
}

#[test]
fn a_listener_tells_a_lane_from_a_channel_and_from_another_protocol() {
    let ticket = Ticket { worker_index: 0, lane: LaneId(3), secret: 5 };
    let [mut near, mut far] = pipes(4096);
    near.write(&[&ticket.encode()[..], b"rest"].concat()).unwrap();
    let request = Incoming::new([2; 16]).advance(&mut far);
    assert!(matches!(request, Ok(Some(Intent::Lane(found))) if found == ticket));
    assert_eq!(*far.incoming.borrow(), b"rest");

    for text in [&b"GET / HTTP/1.1\r\n"[..], b"TWTCP\x01 of an earlier release"] {
        let [mut near, mut far] = pipes(4096);
        near.write(text).unwrap();
        let error = Incoming::new([2; 16]).advance(&mut far).unwrap_err();
        assert_eq!(error, Error::Denied(Denial::NotUnderstood));
        assert_eq!(*near.incoming.borrow(), b"\x02\0\x05\x07");
    }
}

//! Frames, byte for byte.

use tidewire_channel::Denial;
use tidewire_channel::frame::*;

const NONCE: Nonce = *b"sixteen of nonce";
const PROOF: Proof =
    Proof { channel: u64::from_le_bytes(*b"channel."), tag: *b"a tag of thirty-two bytes in all" };

pub fn golden() -> [(Frame<'static>, &'static [u8]); 10] {
    let offer = Offer { address: ([192, 0, 2, 1], 0x0708).into(), is_named: true };
    let offers = Offers::new(Box::leak(Box::new([offer.encode()]))).unwrap();
    assert!(offers.iter().eq([offer]));
    let worker = u64::from_le_bytes(*b"worker..");
    let claim = Claim { has_token: false, has_secret: true, worker, channel: PROOF.channel };
    [
        (
            Frame::Hello(Hello { claim, nonce: NONCE }),
            b"\x26\0\x01TWC2\x02worker..channel.sixteen of nonce",
        ),
        (Frame::Challenge(NONCE), b"\x11\0\x02sixteen of nonce"),
        (Frame::Proof(PROOF), b"\x29\0\x03channel.a tag of thirty-two bytes in all"),
        (Frame::Welcome(PROOF), b"\x29\0\x04channel.a tag of thirty-two bytes in all"),
        (Frame::Denial(Denial::WrongProof), b"\x02\0\x05\x03"),
        (Frame::Receipt(0x0102), b"\x09\0\x06\x02\x01\0\0\0\0\0\0"),
        (Frame::Message(9, Message::Core(b"hi")), b"\x0c\0\x07\x09\0\0\0\0\0\0\0\x01hi"),
        (
            Frame::Message(0, Message::Offers(offers)),
            b"\x1e\0\x07\0\0\0\0\0\0\0\0\x02\x01\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x01\x08\x07\x01",
        ),
        (Frame::Message(1, Message::Question(b"kv")), b"\x0c\0\x07\x01\0\0\0\0\0\0\0\x03kv"),
        (Frame::Message(2, Message::Answer(b"")), b"\x0a\0\x07\x02\0\0\0\0\0\0\0\x04"),
    ]
}

#[test]
fn frames_keep_their_layout() {
    for (frame, bytes) in golden() {
        let mut encoded = Vec::<u8>::new();
        frame.encode(&mut |bytes| encoded.extend(bytes));
        assert_eq!(encoded, bytes, "{frame:?}");
        assert_eq!(Frame::decode(&bytes[LENGTH_BYTES..]), Some(frame));
    }
    for code in 1..=10 {
        assert!(matches!(Frame::decode(&[5, code]), Some(Frame::Denial(it)) if it as u8 == code));
    }
}

#[test]
fn a_frame_that_is_cut_short_is_refused() {
    for (frame, bytes) in golden() {
        let body = &bytes[LENGTH_BYTES..];
        let free = match frame {
            Frame::Message(_, Message::Core(free) | Message::Question(free)) => free.len(),
            _ => 0,
        };
        assert!((0..body.len() - free).all(|length| Frame::decode(&body[..length]).is_none()));
    }
}

#[test]
fn further_bytes_and_unknown_topics_are_passed_over() {
    for (frame, bytes) in golden().into_iter().take(6) {
        assert_eq!(Frame::decode(&[&bytes[LENGTH_BYTES..], b"later"].concat()), Some(frame));
    }
    let later = Frame::decode(b"\x07\x09\0\0\0\0\0\0\0\x05later");
    assert_eq!(later, Some(Frame::Message(9, Message::Unknown)));
}

//! The control channel's parsers, for fuzz targets.

use super::path::FrameBuffer;
use super::send_log::SendLog;
use crate::Address;
use tidewire_channel::access::Credentials;
use tidewire_channel::frame::{Claim, Frame, LENGTH_BYTES, Message};
use tidewire_channel::key::Key;
use tidewire_channel::lane::rc;
use tidewire_channel::names::{Question, unbundle};
use tidewire_channel::{Closed, Incoming, Intent, Session, Stream};

/// Reads `bytes` as what comes on a path, before and after its handshake, on a host and in firmware, and as a descriptor,
/// a question and both kinds of address. Returns the number of frames, and panics if anything does not read back as written.
pub fn fuzz_control(bytes: &[u8]) -> usize {
    assert!(unbundle(bytes).map(<[u8]>::len).sum::<usize>() <= bytes.len());
    if let Some(Ok(question)) = Question::decode(bytes).map(|question| question.encode()) {
        assert!(bytes.starts_with(&question));
    }
    if let Ok(address) = rc::Address::decode(bytes) {
        _ = address.path_to(&address);
        assert_eq!(rc::Address::decode(&address.encode()), Ok(address));
    }
    fuzz_firmware(bytes);
    if let Ok(Ok(address)) = str::from_utf8(bytes).map(str::parse::<Address>) {
        assert_eq!(address.to_string().parse::<Address>().ok(), Some(address));
    }

    let [early, late] = [false, true].map(|is_trusted| {
        let (mut stream, mut incoming, mut log) = (bytes, FrameBuffer::new(), SendLog::default());
        if is_trusted {
            incoming.trust();
        }
        let mut frames = 0;
        while let Ok(Some(frame)) = incoming.read(&mut stream) {
            let mut again = Vec::new();
            frame.encode(&mut |bytes| again.extend(bytes));
            assert_eq!(Frame::decode(&again[LENGTH_BYTES..]).as_ref(), Some(&frame));
            if let Ok(Some(message)) = log.take(frame) {
                _ = log.push(message);
            }
            frames += 1;
        }
        frames
    });
    assert!(early <= late);
    late
}

/// A stream that gives these bytes and then ends, and that takes all that is written.
struct Replay<'a>(&'a [u8]);

impl Stream for Replay<'_> {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        std::io::Read::read(&mut self.0, into).ok().filter(|&count| count > 0).ok_or(Closed)
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, Closed> {
        Ok(from.len())
    }
}

/// Gives `bytes` to a listener, to a dialler, and to an open session that sends every message back.
fn fuzz_firmware(bytes: &[u8]) {
    let key = Key::new(&[], &[]);
    if let Ok(Some(Intent::Channel(proof))) = Incoming::new([0; _]).advance(&mut Replay(bytes)) {
        _ = proof.verify(key.clone());
    }
    let credentials = Credentials { claim: Claim::default(), key };
    let mut sessions = [Session::new(), Session::new()];
    sessions[0].dial(credentials, [0; _]);
    for mut session in sessions {
        let stream = &mut Replay(bytes);
        while let Ok((message, _)) = session.receive(stream) {
            if let Some(Message::Core(body) | Message::Question(body)) = message {
                let body = body.to_vec();
                _ = session.send(Message::Answer(&body));
            }
            assert_eq!(session.flush(stream, 0, 1), Ok(()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidewire_channel::Denial;
    use tidewire_channel::frame::{Hello, Offer, Offers, Proof};

    /// A frame of each kind and topic.
    fn samples() -> [Vec<u8>; 10] {
        let offers = [Offer { address: ([192, 0, 2, 1], 7).into(), is_named: true }.encode()];
        let proof = Proof { channel: 1, tag: [2; _] };
        [
            Frame::Hello(Hello { claim: Claim::default(), nonce: [3; _] }),
            Frame::Challenge([4; _]),
            Frame::Proof(proof),
            Frame::Welcome(proof),
            Frame::Denial(Denial::WrongProof),
            Frame::Receipt(1),
            Frame::Message(9, Message::Core(b"hi")),
            Frame::Message(0, Message::Offers(Offers::new(&offers).unwrap())),
            Frame::Message(1, Message::Question(b"kv")),
            Frame::Message(2, Message::Answer(b"")),
        ]
        .map(|frame| {
            let mut encoded = Vec::new();
            frame.encode(&mut |bytes| encoded.extend(bytes));
            encoded
        })
    }

    #[test]
    fn damaged_streams_are_read_up_to_the_damage_without_a_panic() {
        let frames = samples();
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let chosen = [(); 8].map(|()| &frames[rng.usize(..frames.len())][..]);
            let mut stream = chosen.concat();
            assert_eq!(fuzz_control(&stream), chosen.len());

            let intact = rng.usize(..chosen.len());
            let start = chosen[..intact].concat().len();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(start..stream.len());
                stream[at] = rng.u8(..);
            }
            stream.truncate(rng.usize(start..=stream.len()));
            assert!(fuzz_control(&stream) >= intact, "seed {seed}");
        }
    }
}

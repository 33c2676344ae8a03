//! A client that speaks the framing as the manual describes it, with none of the library's code.

use hmac::{Hmac, Mac};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use tidewire::{Address, Worker};
use tidewire_test_support::workers::drive;

/// The flags of a hello.
pub const HAS_TOKEN: u8 = 1;
pub const HAS_SECRET: u8 = 2;

pub struct Client {
    pub stream: TcpStream,
    arrived: Vec<u8>,
}

pub fn framed(parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&(body.len() as u16).to_le_bytes()[..], &body].concat()
}

pub fn secret(address: Address) -> Vec<u8> {
    hex::decode(address.to_string().split('/').nth(4).unwrap()).unwrap()
}

impl Client {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nonblocking(true).unwrap();
        Self { stream, arrived: Vec::new() }
    }

    pub fn of(worker: &Worker) -> Self {
        Self::new(TcpStream::connect(worker.address().socket()).unwrap())
    }

    pub fn send(&mut self, parts: &[&[u8]]) {
        self.stream.write_all(&framed(parts)).unwrap();
    }

    /// The next frame, or `None` when the worker has hung up.
    pub fn receive(&mut self, worker: &mut Worker) -> Option<Vec<u8>> {
        drive([worker], |_| {
            if let Some((&length, rest)) = self.arrived.split_first_chunk()
                && rest.len() >= u16::from_le_bytes(length).into()
            {
                let frame = self.arrived.drain(..2 + usize::from(u16::from_le_bytes(length)));
                return Some(Some(frame.skip(2).collect()));
            }
            let mut buffer = [0; 4096];
            match self.stream.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return Some(None),
                Ok(read) => self.arrived.extend(&buffer[..read]),
            }
            None
        })
    }

    /// Asks for a new channel with the worker's whole address, and returns whether it is welcome.
    pub fn shake_hands(&mut self, worker: &mut Worker, token: &[u8]) -> bool {
        let key = [&secret(worker.address()), token].concat();
        let flags = if token.is_empty() { HAS_SECRET } else { HAS_SECRET | HAS_TOKEN };
        self.prove(worker, flags, 0, &key).is_ok()
    }

    /// Asks for a channel, or for a new one with 0. Checks the welcome, or returns the denial's code.
    pub fn prove(
        &mut self,
        worker: &mut Worker,
        flags: u8,
        channel: u64,
        key: &[u8],
    ) -> Result<(), u8> {
        let (any_worker, wanted, nonce, own) =
            ([0; 8], channel.to_le_bytes(), [7; 16], 1_u64.to_le_bytes());
        self.send(&[b"\x01TWC2", &[flags], &any_worker, &wanted, &nonce]);
        let challenge = self.receive(worker).unwrap();
        let tag = |purpose: u8, channel: &[u8]| {
            let text = [&[purpose][..], &wanted, &nonce, &challenge[1..], channel].concat();
            Hmac::<sha2::Sha256>::new_from_slice(key)
                .unwrap()
                .chain_update(text)
                .finalize()
                .into_bytes()
        };
        self.send(&[&[3], &own, &tag(1, &own)]);
        let reply = self.receive(worker).unwrap();
        if let [5, denial] = reply[..] {
            return Err(denial);
        }
        assert!(reply[0] == 4 && reply[9..] == tag(2, &reply[1..9])[..], "{reply:?}");
        Ok(())
    }
}

//! The four frames with which a connection begins: hello, challenge, proof and welcome.
//!
//! The dialler proves itself first, so that a listener gives a stranger nothing to test guesses of the token against.

use crate::access::Credentials;
use crate::frame::{Claim, Frame, Hello, Nonce, Proof};
use crate::key::{Key, TagPurpose, Transcript};
use crate::{Denial, Error, Malformed};

/// What one side does after a frame of the handshake.
#[derive(Debug)]
pub enum Reaction<T> {
    /// It sends this frame, and waits for the next.
    Send(Frame<'static>),
    /// It has heard all that it has to.
    Done(T),
}

/// The side that has made the connection.
#[derive(Debug)]
pub struct Dialler {
    hello: Hello,
    key: Key,
    challenge: Option<Nonce>,
}

impl Dialler {
    /// Begins a handshake, and gives the frame to send first. `nonce` must be random.
    pub fn new(Credentials { claim, key }: Credentials, nonce: Nonce) -> (Self, Frame<'static>) {
        let hello = Hello { claim, nonce };
        (Self { hello, key, challenge: None }, Frame::Hello(hello))
    }

    /// Takes the listener's next frame. `channel` is this side's number for the channel, which is not 0.
    pub fn receive(&mut self, frame: &Frame, channel: u64) -> Result<Reaction<Agreement>, Error> {
        let (hello, key) = (self.hello, &self.key);
        match (frame, self.challenge) {
            (&Frame::Challenge(challenge), None) => {
                self.challenge = Some(challenge);
                let proof = key.prove(TagPurpose::Proof, &Transcript { hello, challenge }, channel);
                Ok(Reaction::Send(Frame::Proof(proof)))
            }
            (Frame::Welcome(proof), Some(challenge)) => {
                let transcript = Transcript { hello, challenge };
                if !key.accepts(TagPurpose::Welcome, &transcript, proof) {
                    return Err(Error::Impostor);
                }
                let (key, peer_channel) = (key.clone(), proof.channel);
                Ok(Reaction::Done(Agreement { transcript, key, peer_channel, is_caller: true }))
            }
            (&Frame::Denial(denial), _) => Err(Error::Denied(denial)),
            _ => Err(Error::Malformed),
        }
    }
}

/// The side that has taken the connection.
#[derive(Debug)]
pub struct Listener {
    challenge: Nonce,
    hello: Option<Hello>,
}

impl Listener {
    /// Waits for a hello. `challenge` must be random.
    pub const fn new(challenge: Nonce) -> Self {
        Self { challenge, hello: None }
    }

    /// Takes the dialler's next frame. Answer a malformed one with [`Denial::NotUnderstood`].
    pub fn receive(&mut self, frame: &Frame) -> Result<Reaction<Unverified>, Malformed> {
        let challenge = self.challenge;
        match (frame, self.hello) {
            (&Frame::Hello(hello), None) => {
                self.hello = Some(hello);
                Ok(Reaction::Send(Frame::Challenge(challenge)))
            }
            (&Frame::Proof(proof), Some(hello)) => Ok(Reaction::Done(Unverified {
                transcript: Transcript { hello, challenge },
                proof,
            })),
            _ => Err(Malformed),
        }
    }
}

/// A dialler's claim and its proof, which has not been checked.
#[derive(Debug)]
pub struct Unverified {
    transcript: Transcript,
    proof: Proof,
}

impl Unverified {
    /// What the dialler wants. It decides which key it must prove.
    pub const fn claim(&self) -> &Claim {
        &self.transcript.hello.claim
    }

    /// Checks the proof against the key that [the access rules](crate::access::Access::demand) ask for, or against
    /// the [inward key](Agreement::join_keys) of the channel that the dialler wants to join.
    pub fn verify(&self, key: Key) -> Result<Agreement, Denial> {
        let (transcript, peer_channel) = (self.transcript, self.proof.channel);
        match key.accepts(TagPurpose::Proof, &transcript, &self.proof) {
            true => Ok(Agreement { transcript, key, peer_channel, is_caller: false }),
            false if self.claim().has_secret && !self.claim().has_token => Err(Denial::WrongSecret),
            false => Err(Denial::WrongProof),
        }
    }
}

/// What a handshake has settled, once the other side's proof has been checked.
#[derive(Debug)]
pub struct Agreement {
    transcript: Transcript,
    key: Key,
    peer_channel: u64,
    is_caller: bool,
}

impl Agreement {
    /// The listener's last frame. `channel` is its number for the channel, which is not 0.
    pub fn welcome(&self, channel: u64) -> Frame<'static> {
        Frame::Welcome(self.key.prove(TagPurpose::Welcome, &self.transcript, channel))
    }

    /// For a channel's first connection: what this side dials further ones with, and the key that the peer's must prove.
    pub fn join_keys(&self) -> (Credentials, Key) {
        let [callee, caller] = [TagPurpose::JoinCallee, TagPurpose::JoinCaller]
            .map(|purpose| self.key.derive(purpose, &self.transcript));
        let (key, inward) = if self.is_caller { (callee, caller) } else { (caller, callee) };
        (
            Credentials { claim: Claim { channel: self.peer_channel, ..Claim::default() }, key },
            inward,
        )
    }
}

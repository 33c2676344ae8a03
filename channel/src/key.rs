//! Proofs that both ends of a connection hold one key: HMAC-SHA-256 over fresh nonces of both.

use crate::frame::{Hello, Nonce, Proof};
use core::fmt;
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};

/// The size of a block of SHA-256.
const BLOCK_BYTES: usize = 64;

/// The key of a connection. It is never sent or shown.
///
/// HMAC begins by hashing a key that is longer than a block, and pads any key to a block with zeros. This is that
/// block, so a token of any length takes a fixed size.
#[derive(Clone)]
pub struct Key([u8; BLOCK_BYTES]);

/// What a tag is for. No tag can stand in for one with another purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagPurpose {
    /// The dialler's proof.
    Proof = 1,
    /// The listener's proof.
    Welcome,
    /// The key with which later connections join the channel at the side that was called.
    JoinCallee,
    /// The key with which they join it at the side that called.
    JoinCaller,
}

/// What both ends have said before they prove anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transcript {
    /// The dialler's first frame.
    pub hello: Hello,
    /// The listener's nonce.
    pub challenge: Nonce,
}

impl Key {
    /// The key that is an address's secret followed by a token. Either may be empty.
    pub fn new(secret: &[u8], token: &[u8]) -> Self {
        let mut block = [0; BLOCK_BYTES];
        if secret.len() + token.len() > BLOCK_BYTES {
            let digest = Sha256::new().chain_update(secret).chain_update(token).finalize();
            block[..digest.len()].copy_from_slice(&digest);
        } else {
            block.iter_mut().zip(secret.iter().chain(token)).for_each(|(to, from)| *to = *from);
        }
        Self(block)
    }

    /// Makes a proof. `channel` is this side's number for the channel.
    pub fn prove(&self, purpose: TagPurpose, transcript: &Transcript, channel: u64) -> Proof {
        Proof {
            channel,
            tag: self.mac(purpose, transcript, channel).finalize().into_bytes().into(),
        }
    }

    /// Checks a proof, in constant time.
    pub fn accepts(&self, purpose: TagPurpose, transcript: &Transcript, proof: &Proof) -> bool {
        self.mac(purpose, transcript, proof.channel).verify(&proof.tag.into()).is_ok()
    }

    /// A further key, which both ends of the connection can compute.
    pub fn derive(&self, purpose: TagPurpose, transcript: &Transcript) -> Self {
        Self::new(&self.prove(purpose, transcript, 0).tag, &[])
    }

    fn mac(&self, purpose: TagPurpose, transcript: &Transcript, channel: u64) -> Hmac<Sha256> {
        let Transcript { hello, challenge } = transcript;
        let mut mac = <Hmac<Sha256> as Mac>::new((&self.0).into());
        let [joined, own] = [hello.claim.channel, channel].map(u64::to_le_bytes);
        for field in [&[purpose as u8][..], &joined, &hello.nonce, challenge, &own] {
            mac.update(field);
        }
        mac
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Key").finish_non_exhaustive()
    }
}

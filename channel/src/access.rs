//! Who gets in: which key the first connection of a channel must prove.

use crate::Denial;
use crate::address::{Address, Secret};
use crate::frame::Claim;
use crate::key::Key;
use tidewire_core::WorkerId;

/// What a dialler says of itself, and the key with which it proves that.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// What goes into its hello.
    pub claim: Claim,
    /// What it proves.
    pub key: Key,
}

/// A worker's identity and its rules for callers. `T` holds the bytes of the token.
#[derive(Clone)]
pub struct Access<T> {
    /// The id in the worker's address.
    pub worker: WorkerId,
    /// The secret in its address, which must be random.
    pub secret: Secret,
    /// What both sides must have besides. An empty token is none.
    pub token: T,
    /// Whether a caller without a token may do without the secret too.
    pub is_open_to_all: bool,
}

impl<T: AsRef<[u8]>> Access<T> {
    /// The worker's whole address, if its listener is at `socket`.
    pub const fn address(&self, socket: core::net::SocketAddr) -> Address {
        Address { socket, worker: Some(self.worker), secret: Some(self.secret) }
    }

    /// Whether a caller can get in with no more of the address than `IP:PORT`.
    pub fn takes_bare_addresses(&self) -> bool {
        self.is_open_to_all || self.has_token()
    }

    /// What this worker calls another with.
    pub fn credentials(&self, callee: &Address) -> Credentials {
        let claim = Claim {
            has_token: self.has_token(),
            has_secret: callee.secret.is_some(),
            worker: callee.worker.map_or(0, |id| id.0),
            channel: 0,
        };
        Credentials { claim, key: self.key(callee.secret.as_ref()) }
    }

    /// The key that a caller must prove for a new channel, or why no proof can let it in.
    pub fn demand(&self, claim: &Claim) -> Result<Key, Denial> {
        match (claim.has_token, self.has_token()) {
            (false, true) => Err(Denial::TokenMissing),
            (true, false) => Err(Denial::TokenUnexpected),
            _ if claim.worker != 0 && claim.worker != self.worker.0 => Err(Denial::OtherWorker),
            _ if !claim.has_secret && !self.takes_bare_addresses() => Err(Denial::SecretMissing),
            _ => Ok(self.key(claim.has_secret.then_some(&self.secret))),
        }
    }

    fn has_token(&self) -> bool {
        !self.token.as_ref().is_empty()
    }

    fn key(&self, secret: Option<&Secret>) -> Key {
        Key::new(secret.map_or(&[], |secret| secret), self.token.as_ref())
    }
}

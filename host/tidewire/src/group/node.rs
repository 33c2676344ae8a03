//! A rank's engine, and its connections to the others.

use super::error::{GroupError, Result};
use super::post::Post;
use super::waiting::{Patience, WaitHook};
use crate::{Address, Engine, Error, Failure, Object, Peer, Refusal};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

/// What a group shares with those that are split off it.
pub(crate) struct Node {
    pub engine: Engine,
    pub(super) post: Mutex<Post>,
    /// Each rank is dialled when it is first needed. At a meeting only the first has an address.
    peers: Vec<(Address, OnceLock<Peer>)>,
    hook: Option<WaitHook>,
}

impl Node {
    pub(super) fn new(engine: Engine, addresses: Vec<Address>, hook: Option<WaitHook>) -> Self {
        let peers = addresses.into_iter().map(|address| (address, OnceLock::new())).collect();
        Self { engine, post: Mutex::default(), peers, hook }
    }

    #[inline]
    pub const fn patience(&self, timeout: Duration) -> Patience {
        Patience::new(timeout, self.hook)
    }

    /// The peer of a rank, once it is connected.
    pub fn reach(&self, rank: usize, patience: &mut Patience) -> Result<&Peer> {
        let peer = self.dial(rank)?;
        if !peer.info().is_ok_and(|info| info.connected) {
            let connected = patience.answer(|turn| peer.wait_connected(turn))?;
            connected.ok_or(GroupError::Unanswered { rank })?.map_err(|it| blame(rank, it))?;
        }
        Ok(peer)
    }

    /// Whether the connection to a rank has ended, or could not be made. It does not wait.
    pub fn is_lost(&self, rank: usize) -> bool {
        self.dial(rank).is_ok_and(|peer| peer.info().is_err())
    }

    pub fn dial(&self, rank: usize) -> Result<&Peer> {
        let (address, peer) = self.peers.get(rank).ok_or(Refusal::NotConnected)?;
        if let Some(peer) = peer.get() {
            return Ok(peer);
        }
        if let Err(second) = peer.set(self.engine.connect(*address)?) {
            _ = second.abort();
        }
        Ok(peer.wait())
    }
}

/// Names the rank, if the error says that it is gone.
#[cold]
pub(crate) fn blame(rank: usize, error: Error) -> GroupError {
    match error {
        Error::Connect { .. } => GroupError::Lost { rank, cause: error.to_string() },
        Error::Failed(Failure::WrongKey) => {
            GroupError::Lost { rank, cause: "it has dropped its window or its fields".into() }
        }
        Error::Failed(Failure::Disconnected | Failure::Revoked)
        | Error::Refused(
            Refusal::NotConnected | Refusal::Stale(Object::Endpoint | Object::Remote),
        ) => GroupError::lost(rank),
        _ => error.into(),
    }
}

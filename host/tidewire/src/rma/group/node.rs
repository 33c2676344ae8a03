//! A rank's engine, and its connections to the others.

use super::error::{GroupError, Result};
use super::messenger::Messenger;
use super::waiting::{Deadline, WaitHook};
use crate::{Address, Engine, Error, Failure, Object, Peer, Refusal};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

/// The engine and the connections that a group shares with the groups that are split off it.
pub(crate) struct GroupEngine {
    pub engine: Engine,
    pub(super) messenger: Mutex<Messenger>,
    /// The address of each rank, and its peer once it has been needed. At a meeting only the first rank has an
    /// address.
    peers: Vec<(Address, OnceLock<Peer>)>,
    hook: Option<WaitHook>,
}

impl GroupEngine {
    pub(super) fn new(engine: Engine, addresses: Vec<Address>, hook: Option<WaitHook>) -> Self {
        let peers = addresses.into_iter().map(|address| (address, OnceLock::new())).collect();
        Self { engine, messenger: Mutex::default(), peers, hook }
    }

    #[inline]
    pub const fn deadline(&self, timeout: Duration) -> Deadline {
        Deadline::new(timeout, self.hook)
    }

    /// The peer of a rank, once it is connected.
    pub fn reach(&self, rank: usize, deadline: &mut Deadline) -> Result<&Peer> {
        let peer = self.dial(rank)?;
        if !peer.info().is_ok_and(|info| info.connected) {
            let connected = deadline.answer(|turn| peer.wait_connected(turn))?;
            connected.ok_or(GroupError::Unanswered { rank })?.map_err(|it| blame(rank, it))?;
        }
        Ok(peer)
    }

    /// Whether the connection to a rank has ended, or could not be made. It does not wait.
    pub fn is_lost(&self, rank: usize) -> bool {
        self.dial(rank).is_ok_and(Peer::has_ended)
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
        Error::Connect { .. } | Error::Disconnected { .. } => {
            GroupError::Lost { rank, cause: error.to_string() }
        }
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

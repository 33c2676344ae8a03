//! The agents whose metadata has been loaded, and the connection to each.

use crate::error::{BackendError, Lost, Result};
use crate::lock;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tidewire::{Address, Batch, BatchOptions, Engine, Error, Failure, Peer, Priority, Task};

/// How long a call waits for a connection that replaces a lost one. The attempt goes on after the wait, and may
/// serve a later call.
const REDIAL_WAIT_MAX: Duration = Duration::from_millis(250);

/// One connection to an agent.
#[derive(Clone)]
pub struct AgentConnection {
    pub agent: Arc<str>,
    pub address: Address,
    pub peer: Peer,
}

impl AgentConnection {
    /// Sends a notification that passes the transfers. As a batch it queues, so a frozen peer holds up no caller.
    pub fn notify(&self, bytes: &[u8]) -> Result<()> {
        let options = BatchOptions::new().priority(Priority::High).notification(bytes);
        self.submit(&[], &options).map(Batch::detach)
    }

    pub fn submit(&self, tasks: &[Task], options: &BatchOptions) -> Result<Batch> {
        let batch = self.peer.with_room(Duration::MAX, |peer| peer.submit_batch(tasks, options));
        batch.map_err(|error| self.blame(error))
    }

    /// Reports the agent as lost, if that is the cause.
    pub fn blame(&self, error: Error) -> BackendError {
        let is_lost = matches!(
            error,
            Error::Disconnected { .. } | Error::Failed(Failure::Disconnected | Failure::Revoked)
        ) || self.peer.info().ok().is_none_or(|info| info.ending.is_some());
        if is_lost { self.lost(&error) } else { error.into() }
    }

    fn lost(&self, cause: &Error) -> BackendError {
        Lost { agent: self.agent.to_string(), cause: cause.to_string() }.into()
    }
}

pub struct Connections {
    engine: Engine,
    own_name: Vec<u8>,
    by_name: Mutex<HashMap<Vec<u8>, AgentConnection>>,
}

impl Connections {
    pub fn new(engine: Engine, own_name: &[u8]) -> Self {
        Self { engine, own_name: own_name.into(), by_name: Mutex::default() }
    }

    /// Connects to an agent, in place of any that had its name. It waits, so that no transfer has to.
    pub fn add(&self, agent: &[u8], address: Address) -> Result<()> {
        let connection = self.dial(agent, address)?;
        connection.peer.wait_connected(Duration::MAX)?;
        if let Some(old) = lock(&self.by_name).insert(agent.into(), connection) {
            _ = old.peer.close();
        }
        Ok(())
    }

    /// Closes the connection to an agent. The work and the notifications that are under way go on to their end.
    pub fn remove(&self, agent: &[u8]) {
        if let Some(connection) = lock(&self.by_name).remove(agent) {
            _ = connection.peer.close();
        }
    }

    /// A connection that works. It dials this agent itself when that is first needed, and any agent that was lost: NIXL 1.5
    /// keeps such an agent's metadata, so its programs would never reach one that was only frozen or cut off.
    pub fn get(&self, agent: &[u8]) -> Result<AgentConnection> {
        let is_own = agent == self.own_name;
        let mut max_wait = if is_own { Duration::MAX } else { Duration::ZERO };
        let mut connections = lock(&self.by_name);
        let connection = match connections.get(agent) {
            Some(connection) if !connection.peer.has_ended() => connection.clone(),
            None if !is_own => {
                return Err(BackendError::NoAgent(String::from_utf8_lossy(agent).into()));
            }
            old => {
                let connection =
                    self.dial(agent, old.map_or(self.engine.address(), |it| it.address))?;
                connections.insert(agent.into(), connection.clone());
                max_wait = max_wait.max(REDIAL_WAIT_MAX);
                connection
            }
        };
        drop(connections);
        connection.peer.wait_connected(max_wait).map_err(|cause| connection.lost(&cause))?;
        Ok(connection)
    }

    /// Succeeds if work can go to an agent.
    pub fn check(&self, agent: &[u8]) -> Result<()> {
        if agent == self.own_name { Ok(()) } else { self.get(agent).map(drop) }
    }

    fn dial(&self, agent: &[u8], address: Address) -> Result<AgentConnection> {
        let peer = self.engine.connect(address)?;
        Ok(AgentConnection { agent: String::from_utf8_lossy(agent).into(), address, peer })
    }
}

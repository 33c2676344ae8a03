//! Reading an engine's notifications.

use super::shard::{NOTIFICATION, Shard, SharedWorker};
use super::wait::{block, until};
use super::{Engine, Peer};
use crate::handoff::Waiter;
use crate::{Error, Result};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A notification of up to this many bytes is owned without an allocation.
const SHORT_BYTES_MAX: usize = 1024;

/// A peer's notification, copied out of an engine.
pub struct OwnedNotification {
    from: Peer,
    length: usize,
    short: [u8; SHORT_BYTES_MAX],
    long: Vec<u8>,
}

impl OwnedNotification {
    /// Who sent it.
    pub const fn peer(&self) -> &Peer {
        &self.from
    }

    /// What it says.
    pub fn bytes(&self) -> &[u8] {
        self.short.get(..self.length).unwrap_or(&self.long)
    }
}

impl fmt::Debug for OwnedNotification {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("OwnedNotification")
            .field("from", &self.from)
            .field("bytes", &self.bytes())
            .finish()
    }
}

/// Notifications. Each goes to one caller, and peers take turns.
impl Engine {
    /// Takes a notification, if there is one.
    pub fn notification(&self) -> Option<OwnedNotification> {
        self.take_notification(Waiter::Nobody).ok()?
    }

    /// Ends with the next notification. Dropping it loses none.
    pub async fn next_notification(&self) -> Result<OwnedNotification> {
        until(self.workers(), |waiter| self.take_notification(waiter)).await
    }

    /// Blocks until there is a notification.
    pub fn wait_notification(&self, timeout: Duration) -> Result<OwnedNotification> {
        block(self.workers(), timeout, |waiter| self.take_notification(waiter))
    }

    /// Blocks until there is a notification, and copies it to the start of a buffer, so that not even a long one
    /// allocates. Returns its sender and its length. After [`Error::BufferTooSmall`] it is still there.
    pub fn wait_notification_into(
        &self,
        buffer: &mut [u8],
        timeout: Duration,
    ) -> Result<(Peer, usize)> {
        let capacity = buffer.len();
        block(self.workers(), timeout, |waiter| {
            self.take(NOTIFICATION, waiter, |shared, shard| {
                let (from, needed) = peek(shared, shard)?;
                let room =
                    buffer.get_mut(..needed).ok_or(Error::BufferTooSmall { needed, capacity });
                Some(room.map(|room| shard.take_notification(room)).map(|()| (from, needed)))
            })
        })?
    }

    fn take_notification(&self, waiter: Waiter) -> Result<Option<OwnedNotification>> {
        self.take(NOTIFICATION, waiter, |shared, shard| {
            let (from, length) = peek(shared, shard)?;
            let long = vec![0; if length > SHORT_BYTES_MAX { length } else { 0 }];
            let mut owned = OwnedNotification { from, length, short: [0; _], long };
            shard.take_notification(owned.short.get_mut(..length).unwrap_or(&mut owned.long));
            Some(owned)
        })
    }
}

fn peek(shared: &Arc<SharedWorker>, shard: &mut Shard) -> Option<(Peer, usize)> {
    let (endpoint, length) = shard.peek_notification()?;
    Some((Peer { shared: Arc::clone(shared), endpoint }, length))
}

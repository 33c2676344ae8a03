//! Waiting until a worker has room for more of a peer's work.

use super::Peer;
use super::shard::ROOM;
use super::wait::block;
use crate::handoff::Waiter;
use crate::{Error, Refusal, Resource, Result};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// Back-pressure.
impl Peer {
    /// Makes one of this peer's calls, and blocks and makes it again while that is refused as [`Full`](Refusal::Full).
    /// After [`Error::TimedOut`] it has changed nothing.
    ///
    /// It waits only for room that comes by itself, as work ends or as the peer reads its notifications. If only the
    /// caller can make room, by dropping handles, the refusal is returned.
    ///
    /// ```
    /// # let timeout = std::time::Duration::from_secs(60);
    /// # let (server, engine) = (tidewire::Engine::new()?, tidewire::Engine::new()?);
    /// # let peer = engine.connect(server.address())?;
    /// # peer.wait_connected(timeout)?;
    /// for _ in 0..1000 {
    ///     peer.with_room(timeout, |peer| peer.notify(b"beat"))?.detach();
    /// }
    /// # Ok::<(), tidewire::Error>(())
    /// ```
    pub fn with_room<T>(
        &self,
        timeout: Duration,
        mut call: impl FnMut(&Self) -> Result<T>,
    ) -> Result<T> {
        match call(self) {
            Err(error) if error.is_full() => {}
            result => return result,
        }
        let (started, turn) = (Instant::now(), Cell::new(Duration::ZERO));
        let mut ask = |waiter: Waiter| {
            // The waiter is enlisted before the call, so it misses no room that comes after the refusal.
            let had_work = self.has_work(waiter)?;
            let resource = match call(self) {
                Err(Error::Refused(Refusal::Full(resource))) => resource,
                result => return Ok(Some(result)),
            };
            turn.set(timeout);
            let will_come = match resource {
                // Another thread may have taken the room since.
                Resource::Requests | Resource::Batches | Resource::Tasks => {
                    had_work || self.has_work(Waiter::Spinning)?
                }
                Resource::TaskBytes | Resource::BlockLists => true,
                Resource::Notifications => {
                    turn.set(self.await_credit());
                    true
                }
                _ => false,
            };
            Ok((!will_come).then_some(Err(Refusal::Full(resource).into())))
        };
        loop {
            let (left, max_wait) = (timeout.saturating_sub(started.elapsed()), turn.get());
            match block(std::slice::from_ref(&self.shared), left.min(max_wait), &mut ask) {
                Err(Error::TimedOut(_)) if left > max_wait => {}
                Err(Error::TimedOut(_)) => return Err(Error::TimedOut(timeout)),
                result => return result?,
            }
        }
    }

    /// Enlists a waiter for room, and says whether this peer has work that will make some.
    fn has_work(&self, waiter: Waiter) -> Result<bool> {
        let mut has_work = false;
        self.shared.find(ROOM, waiter, |shard| {
            has_work = shard.worker.endpoint_info(self.endpoint).is_ok_and(|info| info.has_work);
            None::<()>
        })?;
        Ok(has_work)
    }

    /// Tells the core that a notification waits for room, so that the peer's timeout applies. Returns how soon to
    /// tell it again. If the endpoint has ended, the next call reports that.
    fn await_credit(&self) -> Duration {
        let renewal_us = self
            .shared
            .update(|shard| shard.worker.core.await_room_for_notification(self.endpoint));
        Duration::from_micros(renewal_us.ok().and_then(Result::ok).unwrap_or(0))
    }
}

//! Shutting a peer out, and asking whether it is there.

use crate::{EndpointId, Error, Object, Refusal, Result, Worker};
use std::time::{Duration, Instant};

/// Revoking and probing.
impl Worker {
    /// Ends an endpoint, so that when this returns nothing more of the peer's lands or is read
    /// through it, even if the peer is frozen or cut off. The peer's pending work fails as
    /// [`Revoked`](crate::Failure::Revoked), and it may connect again.
    ///
    /// A mapping cannot be taken back. If the peer is on shm and may map any region, the endpoint
    /// ends all the same, and [`Error::StillMapped`] says that only the other regions are safe:
    /// those that are [revocable](crate::RegionOptions::revocable), or the caller's own memory.
    ///
    /// It gives the same answer for an endpoint that has ended already.
    pub fn revoke(&mut self, endpoint: EndpointId) -> Result<()> {
        let was_live = self.core.revoke(endpoint).is_ok();
        self.finish_revoking(endpoint, was_live)
    }

    /// Waits until the lanes of an endpoint that has been revoked are closed, and says what is safe.
    pub(crate) fn finish_revoking(&mut self, endpoint: EndpointId, was_live: bool) -> Result<()> {
        // Closing the lanes needs nothing from the peer.
        while self.core.endpoint_info(endpoint).is_ok() {
            self.journal.collect(&mut self.core);
            self.core.progress();
            self.control.finish_chores(&mut self.core);
        }
        self.forget_ended();
        self.reap();
        let history = self.history();
        let may_map = match history.get(endpoint).map(|record| record.may_map) {
            Some(may_map) => may_map,
            None if was_live || history.has_forgotten() => true,
            None => return Err(Refusal::Stale(Object::Endpoint).into()),
        };
        match self.registry.mapped_regions() {
            regions if may_map && regions > 0 => Err(Error::StillMapped { regions }),
            _ => Ok(()),
        }
    }

    /// Makes progress until the peer's worker has answered over the control channel, and returns how
    /// long that took. A peer answers only as it makes progress.
    pub fn ping(&mut self, endpoint: EndpointId, timeout: Duration) -> Result<Duration> {
        let (started, pongs) = (Instant::now(), self.core.ping(endpoint)?);
        self.wait_until(timeout, |worker| worker.has_answered(endpoint, pongs))?;
        Ok(started.elapsed())
    }

    pub(crate) fn has_answered(&self, endpoint: EndpointId, pongs: u64) -> Result<Option<()>> {
        let info = self.endpoint_info(endpoint).map_err(|stale| self.ending(endpoint, stale))?;
        Ok((info.pongs >= pongs).then_some(()))
    }
}

//! Shutting a peer out, and asking whether it is there.

use crate::{Driver, EndpointId, Error, Result, Worker};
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
    pub fn revoke(&mut self, endpoint: EndpointId) -> Result<()> {
        let info = self.endpoint_info(endpoint)?;
        let is_shm = info.lanes > 0 && self.rails[usize::from(info.rail)].driver == Driver::Shm;
        self.core.revoke(endpoint)?;
        // Closing the lanes needs nothing from the peer.
        while self.core.endpoint_info(endpoint).is_ok() {
            self.core.progress();
            self.control.do_chores(&mut self.core);
        }
        self.registry.reap(&mut self.core);
        match self.registry.mapped_regions() {
            regions if is_shm && regions > 0 => Err(Error::StillMapped { regions }),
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

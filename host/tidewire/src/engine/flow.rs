//! Many puts or gets between the same two regions, which take the worker's lock once for each MiB.

use super::Peer;
use super::shard::ROOM;
use super::wait::block;
use crate::{Error, Failure, Flow, Local, Region, RemoteId, Result, Shortfall, Transfer, Worker};
use std::time::{Duration, Instant};
use tidewire_core::TURN_BYTES;

/// Puts from one local region to one of a peer's, or gets between them, in bursts.
///
/// A burst is a slice of transfers. Each becomes a [silent](Peer::submit_silent) operation, so the next
/// flush tells when all have ended and whether any failed. Any thread may submit one.
///
/// It keeps nothing in use. Once either region is gone, it is refused as [`Stale`](crate::Refusal::Stale).
///
/// ```
/// use tidewire::{Rights, Transfer};
///
/// # let timeout = std::time::Duration::from_secs(60);
/// # let (server, engine) = (tidewire::Engine::new()?, tidewire::Engine::new()?);
/// # let target = server.allocate(4, Rights::WRITE)?;
/// # server.publish("target", &target)?;
/// # let peer = engine.connect(server.address())?;
/// # let remote = peer.import_published("target", timeout)?;
/// let source = engine.allocate(4, Rights::empty())?;
/// source.write(0, b"flow")?;
/// let flow = peer.put_flow(&source, remote)?;
/// let reversed = |at| Transfer { local_offset: at, remote_offset: 3 - at, length: 1 };
/// flow.submit(&[0, 1, 2, 3].map(reversed), timeout)?;
/// peer.flush()?.wait(timeout)?;
/// assert_eq!(target.to_vec()?, b"wolf");
/// # Ok::<(), tidewire::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PeerFlow {
    peer: Peer,
    /// The flow with the region ids of the worker that serves this peer.
    flow: Flow,
}

/// Flows.
impl Peer {
    /// Checks once that puts may go from one region to the other.
    pub fn put_flow(&self, from: &Region, to: RemoteId) -> Result<PeerFlow> {
        self.flow(from, to, |worker, from| Ok(worker.core.put_flow(from.region, to)?))
    }

    /// Checks once that gets may fill one region from the other.
    pub fn get_flow(&self, into: &Region, from: RemoteId) -> Result<PeerFlow> {
        self.flow(into, from, |worker, into| Ok(worker.core.get_flow(into.region, from)?))
    }

    fn flow(
        &self,
        region: &Region,
        remote: RemoteId,
        check: impl FnOnce(&Worker, Local) -> Result<Flow>,
    ) -> Result<PeerFlow> {
        self.shared
            .update(|shard| {
                self.check(shard, remote)?;
                let flow = check(&shard.worker, shard.worker.registry.own(region.all()))?;
                Ok(PeerFlow { peer: self.clone(), flow })
            })?
            .map_err(|error| self.blame(error))
    }
}

impl PeerFlow {
    /// The peer that its operations go to.
    pub const fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Takes on all of the transfers, in order. It blocks only while the worker has no room for the next.
    ///
    /// All are checked first, so a refusal has changed nothing. After any other error, such as
    /// [`Error::TimedOut`], the first of them may have been taken on, and the rest never are.
    pub fn submit(&self, transfers: &[Transfer], timeout: Duration) -> Result<()> {
        let bytes = self.flow.check(transfers)?;
        let (shared, mut rest) = (&self.peer.shared, transfers);
        let mut started = None;
        loop {
            let (mut part, left) = rest.split_at(turn_count(rest, bytes));
            // Only a burst of several parts reads the clock.
            let waited = started.map_or(Duration::ZERO, |started: Instant| started.elapsed());
            started = started.or_else(|| (!left.is_empty()).then(Instant::now));
            let result =
                block(std::slice::from_ref(shared), timeout.saturating_sub(waited), |waiter| {
                    Ok(shared.offer(ROOM, waiter, |shard| {
                        let result = self.take_on(&mut shard.worker, &mut part);
                        (!result.as_ref().is_err_and(Error::is_full)).then_some(result)
                    })?)
                });
            match result.flatten() {
                Ok(()) if !left.is_empty() => rest = left,
                // The endpoint or a region has gone meanwhile.
                Err(Error::Refused(_)) if part.len() + left.len() < transfers.len() => {
                    let failure = if self.peer.has_ended() {
                        Failure::Indeterminate
                    } else {
                        Failure::Cancelled
                    };
                    return Err(failure.into());
                }
                Err(Error::TimedOut(_)) => return Err(Error::TimedOut(timeout)),
                result => return result.map_err(|error| self.peer.blame(error)),
            }
        }
    }

    /// Takes on as many of the first transfers as the worker has room for, and returns how many.
    ///
    /// All are checked first, and an error has changed nothing. With room for none, that is
    /// [`Full`](crate::Refusal::Full).
    pub fn try_submit(&self, transfers: &[Transfer]) -> Result<usize> {
        let (bytes, mut taken) = (self.flow.check(transfers)?, 0);
        loop {
            let rest = &transfers[taken..];
            let mut part = &rest[..turn_count(rest, bytes)];
            taken += part.len();
            let result =
                self.peer.shared.update_fairly(|shard| self.take_on(&mut shard.worker, &mut part));
            taken -= part.len();
            match result.map_err(Error::from).flatten() {
                Ok(()) if taken < transfers.len() => {}
                Err(error) if taken == 0 => return Err(self.peer.blame(error)),
                _ => return Ok(taken),
            }
        }
    }

    /// Submits one burst, and leaves in `rest` those that it has not taken on.
    #[inline(never)]
    fn take_on(&self, worker: &mut Worker, rest: &mut &[Transfer]) -> Result<()> {
        let result = worker.burst(&self.flow)?.submit_all_silent(rest);
        *rest = &rest[result.err().map_or(rest.len(), |shortfall| shortfall.taken)..];
        result.map_err(|Shortfall { refusal, .. }| refusal.into())
    }
}

/// How many of the first transfers to take on under one hold of the lock, since a driver may copy their bytes
/// meanwhile. Together, the transfers have at most `bytes_max`.
fn turn_count(transfers: &[Transfer], bytes_max: u64) -> usize {
    if bytes_max <= TURN_BYTES {
        return transfers.len();
    }
    let mut bytes = 0;
    let fills_turn = |transfer: &Transfer| {
        bytes += transfer.length.min(TURN_BYTES);
        bytes >= TURN_BYTES
    };
    transfers.iter().position(fills_turn).map_or(transfers.len(), |last| last + 1)
}

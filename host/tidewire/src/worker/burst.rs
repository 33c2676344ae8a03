//! Many operations between the same two regions.

use super::Worker;
use crate::memory::Bytes;
use crate::rail::Rail;
use crate::{Flow, Region, RemoteId, RequestId, Result, Shortfall, Transfer};

/// Operations of one [`Flow`], for which the regions, the fence and the lane are looked at once.
///
/// Each is an operation like any other. They start when the burst is [rung](Self::ring) or dropped, and
/// perhaps before. Those that cannot be posted at once start at a later [`progress`](Worker::progress)
/// or flush, and so do those of a burst that is forgotten.
///
/// ```
/// # use std::time::Duration;
/// # use tidewire::{Rights, Worker};
/// # let (mut worker, timeout) = (Worker::new()?, Duration::from_secs(10));
/// # let (source, target) = (worker.allocate(4, Rights::empty())?, worker.allocate(4, Rights::WRITE)?);
/// # let endpoint = worker.connect(worker.address())?;
/// # worker.wait_connected(endpoint, timeout)?;
/// # let remote = worker.import(endpoint, target.descriptor())?;
/// source.write(0, b"flow")?;
/// let flow = worker.put_flow(&source, remote)?;
/// let mut burst = worker.burst(&flow)?;
/// for offset in 0..4 {
///     burst.submit_silent(offset, 3 - offset, 1)?;
/// }
/// drop(burst);
/// let flush = worker.flush(endpoint)?;
/// worker.wait(flush, timeout)?;
/// assert_eq!(target.to_vec()?, b"wolf");
/// # Ok::<(), tidewire::Error>(())
/// ```
///
/// It borrows its worker until it is dropped, so nothing can make progress meanwhile,
///
/// ```compile_fail,E0499
/// # fn run(worker: &mut tidewire::Worker, flow: tidewire::Flow) -> tidewire::Result<()> {
/// let burst = worker.burst(&flow)?;
/// worker.progress();
/// # Ok(()) }
/// ```
///
/// or begin another burst,
///
/// ```compile_fail,E0499
/// # fn run(worker: &mut tidewire::Worker, flow: tidewire::Flow) -> tidewire::Result<()> {
/// let bursts = [worker.burst(&flow)?, worker.burst(&flow)?];
/// # Ok(()) }
/// ```
///
/// or drop the worker.
///
/// ```compile_fail,E0505
/// # fn run(mut worker: tidewire::Worker, flow: tidewire::Flow) -> tidewire::Result<()> {
/// let burst = worker.burst(&flow)?;
/// drop(worker);
/// # Ok(()) }
/// ```
pub struct Burst<'w>(tidewire_core::Burst<'w, 'static, Rail, Bytes>);

impl Burst<'_> {
    /// Takes on an operation on the `length` bytes at these offsets of the two regions.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn submit(
        &mut self,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
    ) -> Result<RequestId> {
        Ok(self.0.submit(local_offset, remote_offset, length)?)
    }

    /// Takes on an operation that gets no completion, as [`Worker::submit_silent`] does.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn submit_silent(
        &mut self,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
    ) -> Result<()> {
        Ok(self.0.submit_silent(local_offset, remote_offset, length)?)
    }

    /// Takes on an operation for each transfer, at less cost than [`submit`](Self::submit), and puts its request at
    /// the same place in `requests`, which must be as long.
    #[inline]
    pub fn submit_all(
        &mut self,
        transfers: &[Transfer],
        requests: &mut [RequestId],
    ) -> Result<(), Shortfall> {
        self.0.submit_all(transfers, requests)
    }

    /// Like [`submit_all`](Self::submit_all), for operations that get no completion.
    #[inline]
    pub fn submit_all_silent(&mut self, transfers: &[Transfer]) -> Result<(), Shortfall> {
        self.0.submit_all_silent(transfers)
    }

    /// Starts the operations that have been posted, with one doorbell.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn ring(&mut self) {
        self.0.ring();
    }
}

impl std::fmt::Debug for Burst<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Burst").finish_non_exhaustive()
    }
}

/// Bursts.
impl Worker {
    /// Checks once that puts may go from one region to the other.
    pub fn put_flow(&self, from: &Region, to: RemoteId) -> Result<Flow> {
        Ok(self.core.put_flow(from.id, to)?)
    }

    /// Checks once that gets may fill one region from the other.
    pub fn get_flow(&self, into: &Region, from: RemoteId) -> Result<Flow> {
        Ok(self.core.get_flow(into.id, from)?)
    }

    /// Begins a burst of a flow's operations.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn burst(&mut self, flow: &Flow) -> Result<Burst<'_>> {
        match self.core.burst(flow) {
            Ok(burst) => Ok(Burst(burst)),
            Err(refusal) => Err(refusal.into()),
        }
    }
}

//! Taking on many operations between the same two regions.

use super::Worker;
use super::tables::{EndpointEntry, Tables};
use crate::driver::{Driver, Transfer};
use crate::endpoint::{OperationRecorder, Session, Shared};
use crate::error::Error;
use crate::id::{RegionId, RemoteId, RequestId};
use crate::index::EndpointIndex;
use crate::lane::{self, Lane, PostFlags};
use crate::memory::Memory;
use crate::region::{Binding, Bounce, Bounds, OperationKind, Regions, Remotes, Route};
use crate::request::Requests;

/// Puts from one local region to one remote one, or gets between them, for [`Worker::burst`].
///
/// It keeps nothing in use. Once either region is gone, it is refused as [`Error::Stale`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Flow {
    local: RegionId,
    remote: RemoteId,
    is_put: bool,
    bounds: Bounds,
}

impl Flow {
    /// Its local region.
    pub const fn local(&self) -> RegionId {
        self.local
    }

    /// Its remote region.
    pub const fn remote(&self) -> RemoteId {
        self.remote
    }

    /// Whether its operations are puts, and not gets.
    pub const fn is_put(&self) -> bool {
        self.is_put
    }

    /// The bytes of all of these, or why a burst would refuse any for its ranges.
    pub fn check(&self, transfers: &[Transfer]) -> Result<u64, Error> {
        let (passed, bytes) = self.bounds.count_allowed(transfers, u32::MAX, u64::MAX);
        transfers[passed..].iter().try_fold(bytes, |bytes, &ranges| {
            self.bounds.check(ranges).map(|()| bytes.saturating_add(ranges.length))
        })
    }

    #[inline(always)]
    fn route<'r, 'a, M>(
        &self,
        regions: &'r Regions<'a, M>,
        remotes: &'r Remotes<'a>,
    ) -> Result<Route<'r, 'a, M>, Error> {
        let kind = if self.is_put { OperationKind::Put } else { OperationKind::Get };
        Route::for_transfers(regions, remotes, kind, self.local, self.remote)
    }
}

/// Why a [`Burst`] has not taken on all of some transfers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("transfer {taken} was refused, after those before it were taken on: {refusal}")]
pub struct Shortfall {
    /// How many of the first it has taken on.
    pub taken: usize,
    /// Why it has refused the next.
    pub refusal: Error,
}

/// Operations of one [`Flow`], for which the regions, the fence and the lane are looked at once.
///
/// Each is an operation like any other. They start when the burst is [rung](Self::ring) or dropped, and
/// perhaps before. Those that cannot be posted at once, because of a fence, a full lane, their length or
/// their method, start at a later [`progress`](Worker::progress) or flush. So do those of a burst that
/// is forgotten.
///
/// It borrows its worker, so nothing can deregister, close or make progress meanwhile:
///
/// ```
/// # use tidewire_core::{driver::Driver, memory::Memory, Error, Flow, Worker};
/// # fn run<M: Memory>(worker: &mut Worker<impl Driver<M>, M>, flow: Flow) -> Result<(), Error> {
/// let mut burst = worker.burst(&flow)?;
/// burst.submit_silent(0, 4096, 8)?;
/// drop(burst);
/// worker.deregister(flow.local())?;
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0499
/// # use tidewire_core::{driver::Driver, memory::Memory, Error, Flow, Worker};
/// # fn run<M: Memory>(worker: &mut Worker<impl Driver<M>, M>, flow: Flow) -> Result<(), Error> {
/// let mut burst = worker.burst(&flow)?;
/// burst.submit_silent(0, 4096, 8)?;
/// worker.deregister(flow.local())?;
/// # Ok(()) }
/// ```
pub struct Burst<'w, 'a, D: Driver<M>, M> {
    /// There is none while the operations must wait.
    lane: Option<&'w mut Lane<'a>>,
    rails: &'w mut [D],
    route: Route<'w, 'a, M>,
    binding: Binding,
    post_flags: PostFlags,
    bounds: Bounds,
    connection: &'w mut EndpointEntry<'a>,
    requests: &'w mut Requests<'a>,
    bounce: &'w Bounce,
    /// The worker's note of its endpoint, which stays if it is forgotten or has left anything waiting.
    deferred: &'w mut Option<EndpointIndex>,
    has_enqueued: bool,
}

impl<D: Driver<M>, M> Burst<'_, '_, D, M> {
    /// Takes on an operation on the `length` bytes at these offsets of the two regions, as
    /// [`Worker::submit`] does.
    #[cfg_attr(for_speed, inline(always))]
    pub fn submit(
        &mut self,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
    ) -> Result<RequestId, Error> {
        self.take_on(Transfer { local_offset, remote_offset, length }, false)
    }

    /// Takes on an operation that gets no completion, as [`Worker::submit_silent`] does.
    #[cfg_attr(for_speed, inline(always))]
    pub fn submit_silent(
        &mut self,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
    ) -> Result<(), Error> {
        self.take_on(Transfer { local_offset, remote_offset, length }, true).map(drop)
    }

    /// Takes on an operation for each transfer, for less than [`submit`](Self::submit) would, and puts its
    /// request at the same place in `requests`, which must be as long.
    #[inline(never)]
    pub fn submit_all(
        &mut self,
        transfers: &[Transfer],
        requests: &mut [RequestId],
    ) -> Result<(), Shortfall> {
        if transfers.len() != requests.len() {
            let refusal = Error::Invalid("each transfer needs a place for its request");
            return Err(Shortfall { taken: 0, refusal });
        }
        self.take_on_all(transfers, requests, false)
    }

    /// Like [`submit_all`](Self::submit_all), for operations that get no completion.
    #[inline(never)]
    pub fn submit_all_silent(&mut self, transfers: &[Transfer]) -> Result<(), Shortfall> {
        self.take_on_all(transfers, &mut [], true)
    }

    /// Starts those that have been posted, with one doorbell.
    #[cfg_attr(for_speed, inline(always))]
    pub fn ring(&mut self) {
        if let Some(lane) = &mut self.lane {
            lane.ring(self.rails);
        }
    }

    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn take_on(&mut self, ranges: Transfer, is_silent: bool) -> Result<RequestId, Error> {
        if self.bounds.surely_allow(&ranges)
            && let Some(lane) = &mut self.lane
        {
            let recorder = OperationRecorder {
                endpoint: &mut self.connection.endpoint,
                requests: self.requests,
                is_silent,
            };
            let burst = lane::LaneBurst {
                lane,
                route: self.route,
                binding: &self.binding,
                post_flags: self.post_flags,
            };
            if let Some(id) = recorder.post_apart(burst, self.rails, ranges, false) {
                return Ok(id);
            }
        }
        self.enqueue(ranges.local_offset, ranges.remote_offset, ranges.length, is_silent)
    }

    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn take_on_all(
        &mut self,
        transfers: &[Transfer],
        ids: &mut [RequestId],
        is_silent: bool,
    ) -> Result<(), Shortfall> {
        let mut taken = 0;
        while let rest @ [next, ..] = &transfers[taken..] {
            let (ids, mut count) = (ids.get_mut(taken..).unwrap_or_default(), 0);
            if let Some(lane) = &mut self.lane {
                let recorder = OperationRecorder {
                    endpoint: &mut self.connection.endpoint,
                    requests: self.requests,
                    is_silent,
                };
                count = recorder.post_run(
                    lane::LaneBurst {
                        lane,
                        route: self.route,
                        binding: &self.binding,
                        post_flags: self.post_flags,
                    },
                    self.rails,
                    (&self.bounds, rest),
                    ids,
                );
            }
            if count == 0 {
                let id =
                    self.enqueue(next.local_offset, next.remote_offset, next.length, is_silent);
                let id = id.map_err(|refusal| Shortfall { taken, refusal })?;
                ids.first_mut().into_iter().for_each(|place| *place = id);
            }
            taken += count.max(1);
        }
        Ok(())
    }

    /// The ranges come in registers. Passed whole, they would be stored even when this is not called.
    #[cold]
    #[inline(never)]
    fn enqueue(
        &mut self,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
        is_silent: bool,
    ) -> Result<RequestId, Error> {
        let ranges = Transfer { local_offset, remote_offset, length };
        self.bounds.check(ranges)?;
        self.has_enqueued = true;
        self.connection.enqueue(self.requests, self.bounce, self.route, ranges, is_silent)
    }
}

impl<D: Driver<M>, M> Drop for Burst<'_, '_, D, M> {
    #[inline(never)]
    fn drop(&mut self) {
        self.ring();
        if !self.has_enqueued {
            *self.deferred = None;
        }
    }
}

/// Bursts.
impl<'a, D: Driver<M>, M: Memory> Worker<'a, D, M> {
    /// Checks that puts may go from one region to the other.
    pub fn put_flow(&self, from: RegionId, to: RemoteId) -> Result<Flow, Error> {
        self.flow(OperationKind::Put, from, to)
    }

    /// Checks that gets may fill one region from the other.
    pub fn get_flow(&self, into: RegionId, from: RemoteId) -> Result<Flow, Error> {
        self.flow(OperationKind::Get, into, from)
    }

    fn flow(&self, kind: OperationKind, local: RegionId, remote: RemoteId) -> Result<Flow, Error> {
        let Shared { regions, remotes, .. } = &self.tables.shared;
        let bounds = Route::for_transfers(regions, remotes, kind, local, remote)?.bounds();
        Ok(Flow { local, remote, is_put: kind == OperationKind::Put, bounds })
    }

    /// Begins a burst of a flow's operations.
    #[cfg_attr(for_speed, inline(always))]
    pub fn burst(&mut self, flow: &Flow) -> Result<Burst<'_, 'a, D, M>, Error> {
        self.tables.take_up_deferred();
        let Tables { connections, lanes, requests, shared, bounce, deferred, .. } =
            &mut self.tables;
        let Shared { rails, regions, remotes, slotless_work, .. } = shared;
        let route = flow.route(regions, remotes)?;
        let index = route.import().endpoint;
        let connection = &mut connections[index];
        if connection.endpoint.session() != Session::Open {
            return Err(Error::NotConnected);
        }
        *deferred = Some(index);
        slotless_work.advance();
        let (binding, post_flags) = connection
            .endpoint
            .find_binding(lanes, rails, route)
            .unwrap_or((Binding::NONE, PostFlags::empty()));
        let (lane, bounds) = (lanes.get_mut(binding.lane.index()), route.bounds());
        let has_enqueued = false;
        Ok(Burst {
            lane,
            rails,
            route,
            binding,
            post_flags,
            bounds,
            connection,
            requests,
            bounce,
            deferred,
            has_enqueued,
        })
    }
}

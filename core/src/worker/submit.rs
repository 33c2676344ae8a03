//! Taking on one operation.
//!
//! It is checked by its [route](Route), and posted at once as a burst of one if its endpoint has a binding for it and
//! the lane takes it. Otherwise it becomes a request, and waits for [`serve`](super::serve).

use super::Worker;
use super::tables::{EndpointEntry, Tables};
use crate::driver::{Driver, Transfer};
use crate::endpoint::{OperationRecorder, Session, Shared};
use crate::error::Error;
use crate::id::RequestId;
use crate::index::EndpointIndex;
use crate::lane::LaneBurst;
use crate::memory::Memory;
use crate::operation::Operation;
use crate::region::{Bounce, Extent, OperationKind, Route, RouteKey};
use crate::request::{Body, Flags, Requests, Reserve};

/// Operations.
impl<D: Driver<M>, M: Memory> Worker<'_, D, M> {
    /// Starts an operation. Its local range must be left alone until it has ended.
    ///
    /// A put's completion says only that the peer has acknowledged it. That it is in the peer's
    /// memory takes a [`flush`](Self::flush).
    #[cfg_attr(for_speed, inline(always))]
    pub fn submit(&mut self, operation: Operation) -> Result<RequestId, Error> {
        match self.tables.take_on(&operation, false)? {
            Start::Posted(id) => Ok(id),
            Start::Queued(id, index) => {
                if !self.tables.endpoint(index).is_held_at_fence(&self.tables.requests) {
                    self.tables.serve(index);
                }
                Ok(id)
            }
        }
    }

    /// Takes on an operation that gets no completion: the next flush tells when it has ended, and
    /// whether it failed. A run of these shares doorbells, so it may not start before the next
    /// [`progress`](Self::progress) or flush.
    #[cfg_attr(for_speed, inline(always))]
    pub fn submit_silent(&mut self, operation: Operation) -> Result<(), Error> {
        self.tables.take_on(&operation, true).map(drop)
    }
}

/// How an operation has been taken on.
enum Start {
    Posted(RequestId),
    /// It waits in a queue of this endpoint.
    Queued(RequestId, EndpointIndex),
}

impl<D: Driver<M>, M: Memory> Tables<'_, D, M> {
    #[cfg_attr(for_speed, inline(always))]
    fn take_on(&mut self, operation: &Operation, is_silent: bool) -> Result<Start, Error> {
        let Shared { rails, regions, remotes, .. } = &mut self.shared;
        let (route, ranges) = match *operation {
            Operation::Put(local, remote) | Operation::Get(local, remote) => {
                let kind = if matches!(operation, Operation::Put(..)) {
                    OperationKind::Put
                } else {
                    OperationKind::Get
                };
                let route =
                    Route::for_transfers(regions, remotes, kind, local.region, remote.region)?;
                (route, Transfer::between(local, remote))
            }
            Operation::Atomic(remote, atomic) => {
                let (route, extent) = Route::for_atomic(regions, remotes, remote, atomic)?;
                (route, extent.ranges())
            }
        };
        let (kind, index) = (route.path().kind, route.import().endpoint);
        if (kind.is_atomic() || route.bounds().surely_allow(&ranges))
            && let Some(binding) = route.plain_binding()
            && let Some(lane) = self.lanes.get_mut(binding.lane.index())
            && let endpoint = &mut self.connections[index].endpoint
            && let Some(post_flags) = endpoint.post_flags(lane, kind)
        {
            let recorder = OperationRecorder { endpoint, requests: &mut self.requests, is_silent };
            if let Some(id) = recorder.post(
                LaneBurst { lane, route, binding, post_flags },
                rails,
                ranges,
                !is_silent,
            ) {
                if is_silent {
                    self.defer(index);
                }
                return Ok(Start::Posted(id));
            }
        }
        let (path, Transfer { local_offset, remote_offset, length }) = (route.path(), ranges);
        self.take_on_otherwise(path, local_offset, remote_offset, length, is_silent)
    }

    /// Looks for another binding, and failing that makes the operation a request.
    ///
    /// The ranges come in registers. Passed whole, they would be stored even when this is not called.
    #[cold]
    #[inline(never)]
    fn take_on_otherwise(
        &mut self,
        path: RouteKey,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
        is_silent: bool,
    ) -> Result<Start, Error> {
        let Shared { rails, regions, remotes, .. } = &mut self.shared;
        let (route, ranges) =
            (Route::of(regions, remotes, path), Transfer { local_offset, remote_offset, length });
        if !path.kind.is_atomic() {
            route.bounds().check(ranges)?;
        }
        let index = route.import().endpoint;
        let (connection, requests) = (&mut self.connections[index], &mut self.requests);
        let posted = connection.endpoint.find_binding(&mut self.lanes, rails, route).and_then(
            |(binding, post_flags)| {
                let burst = LaneBurst {
                    lane: &mut self.lanes[binding.lane.index()],
                    route,
                    binding: &binding,
                    post_flags,
                };
                OperationRecorder { endpoint: &mut connection.endpoint, requests, is_silent }
                    .post_apart(burst, rails, ranges, !is_silent)
            },
        );
        let start = match posted {
            Some(id) => Start::Posted(id),
            None => Start::Queued(
                connection.enqueue(requests, &self.bounce, route, ranges, is_silent)?,
                index,
            ),
        };
        if is_silent {
            self.defer(index);
        }
        Ok(start)
    }
}

impl EndpointEntry<'_> {
    /// Makes an operation that has been checked a request.
    #[inline]
    pub fn enqueue<M>(
        &mut self,
        requests: &mut Requests,
        bounce: &Bounce,
        route: Route<M>,
        ranges: Transfer,
        is_silent: bool,
    ) -> Result<RequestId, Error> {
        if self.endpoint.session() != Session::Open {
            return Err(Error::NotConnected);
        }
        let method =
            self.emulated.method(self.endpoint.parameters(), bounce, &route, ranges.length)?;
        requests.make_room(Reserve::Operation, self.endpoint.held())?;
        let body = Body::Operation(Extent::new(RouteKey { method, ..route.path() }, ranges));
        Ok(self.endpoint.enqueue(
            requests,
            body,
            if is_silent { Flags::SILENT } else { Flags::empty() },
        ))
    }
}

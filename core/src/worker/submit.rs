//! Taking on operations: one at a time, or in a burst of one flow.
//!
//! An operation is checked by its [route](Route), and posted at once if its endpoint has a burst for
//! it and the lane takes it. Otherwise it becomes a request, and waits for [`serve`](super::serve).

use super::Worker;
use super::tables::{Connection, Tables};
use crate::driver::Driver;
use crate::endpoint::{self, Session, Shared};
use crate::error::Error;
use crate::id::{RegionId, RemoteId, RequestId};
use crate::memory::Memory;
use crate::operation::Operation;
use crate::region::{Bounce, Extent, Kind, Path, Regions, Remotes, Route};
use crate::request::{Body, Flags, Requests, Reserve};

/// Puts from one local region to one remote one, or gets between them, for [`Worker::burst`].
///
/// It keeps nothing in use. Once either region is gone, it is refused as [`Error::Stale`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Flow {
    local: RegionId,
    remote: RemoteId,
    is_put: bool,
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

    #[inline(always)]
    fn route<'r, 'a, M>(
        &self,
        regions: &'r Regions<'a, M>,
        remotes: &'r Remotes<'a>,
    ) -> Result<Route<'r, 'a, M>, Error> {
        let kind = if self.is_put { Kind::Put } else { Kind::Get };
        Route::for_transfers(regions, remotes, kind, self.local, self.remote)
    }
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
pub struct Burst<'w, 'a, D: Driver<M> + 'w, M> {
    posting: Option<endpoint::Burst<'w, 'a, D::Queue<'w>, M>>,
    route: Route<'w, 'a, M>,
    connection: &'w mut Connection<'a>,
    requests: &'w mut Requests<'a>,
    bounce: &'w Bounce,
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
        self.take_on(self.route.extent(local_offset, remote_offset, length)?, Flags::empty())
    }

    /// The same for one that gets no completion, as [`Worker::submit_silent`] does.
    #[cfg_attr(for_speed, inline(always))]
    pub fn submit_silent(
        &mut self,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
    ) -> Result<(), Error> {
        self.take_on(self.route.extent(local_offset, remote_offset, length)?, Flags::SILENT)
            .map(drop)
    }

    /// Starts those that have been posted, with one doorbell.
    #[cfg_attr(for_speed, inline(always))]
    pub fn ring(&mut self) {
        if let Some(posting) = &mut self.posting {
            posting.ring();
        }
    }

    #[cfg_attr(for_speed, inline(always))]
    fn take_on(&mut self, extent: Extent, flags: Flags) -> Result<RequestId, Error> {
        if let Some(posting) = &mut self.posting
            && let Some(id) =
                posting.post(&mut self.connection.endpoint, self.requests, &extent, flags)
        {
            posting.ring_if_due(extent.length);
            return Ok(id);
        }
        self.connection.enqueue(self.requests, self.bounce, self.route, extent, flags)
    }
}

impl<D: Driver<M>, M> Drop for Burst<'_, '_, D, M> {
    #[cfg_attr(for_speed, inline(always))]
    fn drop(&mut self) {
        self.ring();
    }
}

/// Operations.
impl<'a, D: Driver<M>, M: Memory> Worker<'a, D, M> {
    /// Starts an operation. Its local range must be left alone until it has ended.
    ///
    /// A put's completion says only that the peer has acknowledged it. That it is in the peer's
    /// memory takes a [`flush`](Self::flush).
    #[cfg_attr(for_speed, inline(always))]
    pub fn submit(&mut self, operation: Operation) -> Result<RequestId, Error> {
        self.tables.take_on(&operation, Flags::empty())
    }

    /// Takes on an operation that gets no completion: the next flush tells when it has ended, and
    /// whether it failed. A run of these shares doorbells, so it may not start before the next
    /// [`progress`](Self::progress) or flush.
    #[cfg_attr(for_speed, inline(always))]
    pub fn submit_silent(&mut self, operation: Operation) -> Result<(), Error> {
        self.tables.take_on(&operation, Flags::SILENT).map(drop)
    }

    /// Checks that puts may go from one region to the other.
    pub fn put_flow(&self, from: RegionId, to: RemoteId) -> Result<Flow, Error> {
        self.check_flow(Flow { local: from, remote: to, is_put: true })
    }

    /// Checks that gets may fill one region from the other.
    pub fn get_flow(&self, into: RegionId, from: RemoteId) -> Result<Flow, Error> {
        self.check_flow(Flow { local: into, remote: from, is_put: false })
    }

    fn check_flow(&self, flow: Flow) -> Result<Flow, Error> {
        flow.route(&self.tables.shared.regions, &self.tables.shared.remotes).map(|_| flow)
    }

    /// Begins a burst of a flow's operations.
    #[cfg_attr(for_speed, inline(always))]
    pub fn burst(&mut self, flow: &Flow) -> Result<Burst<'_, 'a, D, M>, Error> {
        let Tables { connections, lanes, requests, shared, bounce, busy, .. } = &mut self.tables;
        let route = flow.route(&shared.regions, &shared.remotes)?;
        let index = route.import().endpoint;
        if connections[index].endpoint.session() != Session::Open {
            return Err(Error::NotConnected);
        }
        if !busy.has(&connections[index]) {
            busy.add(connections, index);
        }
        let connection = &mut connections[index];
        let posting = connection.endpoint.burst(lanes, shared.rails, route);
        Ok(Burst { posting, route, connection, requests, bounce })
    }
}

impl<D: Driver<M>, M: Memory> Tables<'_, D, M> {
    /// A burst of one.
    #[cfg_attr(for_speed, inline(always))]
    fn take_on(&mut self, operation: &Operation, flags: Flags) -> Result<RequestId, Error> {
        let Shared { rails, regions, remotes, .. } = &mut self.shared;
        let (route, extent) = match *operation {
            Operation::Put(local, remote) | Operation::Get(local, remote) => {
                let is_put = matches!(operation, Operation::Put(..));
                let flow = Flow { local: local.region, remote: remote.region, is_put };
                let route = flow.route(regions, remotes)?;
                (route, route.extent(local.offset, remote.offset, local.length)?)
            }
            Operation::Atomic(remote, atomic) => {
                Route::for_atomic(regions, remotes, remote, atomic)?
            }
        };
        let (index, is_silent) = (route.import().endpoint, flags.contains(Flags::SILENT));
        let endpoint = &mut self.connections[index].endpoint;
        let posted = 'post: {
            let Some(mut burst) = endpoint.burst(self.lanes, rails, route) else {
                break 'post None;
            };
            let Some(id) = burst.post(endpoint, &mut self.requests, &extent, flags) else {
                break 'post None;
            };
            if is_silent {
                burst.ring_if_due(extent.length)
            } else {
                burst.ring()
            }
            Some(id)
        };
        let Some(id) = posted else {
            let Extent { local_offset, remote_offset, length, path } = extent;
            return self.take_on_later(path, local_offset, remote_offset, length, flags);
        };
        if is_silent {
            self.defer(index);
        }
        Ok(id)
    }

    /// The extent comes in registers. Passed whole, it would be stored even when this is not called.
    #[cold]
    #[inline(never)]
    fn take_on_later(
        &mut self,
        path: Path,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
        flags: Flags,
    ) -> Result<RequestId, Error> {
        let (route, extent) =
            (self.shared.route(path), Extent { local_offset, remote_offset, length, path });
        let index = route.import().endpoint;
        let id = self.connections[index].enqueue(
            &mut self.requests,
            &self.bounce,
            route,
            extent,
            flags,
        )?;
        match flags.contains(Flags::SILENT) {
            true => self.defer(index),
            false => _ = self.serve(index),
        }
        Ok(id)
    }
}

impl Connection<'_> {
    #[cold]
    #[inline(never)]
    fn enqueue<M>(
        &mut self,
        requests: &mut Requests,
        bounce: &Bounce,
        route: Route<M>,
        extent: Extent,
        flags: Flags,
    ) -> Result<RequestId, Error> {
        if self.endpoint.session() != Session::Open {
            return Err(Error::NotConnected);
        }
        let method = self.emulated.method(self.endpoint.terms(), bounce, &route, extent.length)?;
        requests.room(Reserve::Operation)?;
        let extent = Extent { path: Path { method, ..extent.path }, ..extent };
        Ok(self.endpoint.enqueue(requests, Body::Operation(extent), flags))
    }
}

//! The life of a request: queued, admitted, posted piece by piece, and ended.
//!
//! Each ends exactly once, when it is in no queue and no lane has a unit of it, so nothing touches
//! its buffer afterwards.

use super::queues::ReadyQueues;
use super::{Endpoint, Peer};
use crate::error::Failure;
use crate::id::RequestId;
use crate::index::RequestIndex;
use crate::lane::{Class, Owner, Role, Unit};
use crate::region::{Extent, Method};
use crate::request::{Body, Flags, Probes, Request, RequestState, Requests};

/// What has passed its fence.
pub(crate) enum Admission {
    Request,
    Batch(RequestIndex),
}

impl Endpoint<'_> {
    /// Takes on a request for which there is room, behind all that waits.
    #[inline]
    pub fn enqueue(&mut self, requests: &mut Requests, body: Body, flags: Flags) -> RequestId {
        let id = requests.insert(Request::new(self.index(), self.order.take_stamp(), body, flags));
        self.park(requests, RequestIndex(id.0.index()));
        id
    }

    #[inline]
    fn park(&mut self, requests: &mut Requests, index: RequestIndex) {
        let request = &mut requests[index];
        let stamp = request.stamp();
        match request.body() {
            Body::Flush(_, Some(_)) => self.failure_log.begin_nested(stamp.serial),
            Body::Flush(_, None) => request.report(self.failure_log.begin_flush(stamp.serial)),
            _ if self.order.is_broken(stamp.epoch) => return self.refuse(requests, index),
            _ => self.order.join(),
        }
        self.queues.park(requests, index);
        self.set_open(0);
    }

    /// Whether a fence is known to hold up its oldest parked request, and so all that comes now.
    #[inline]
    pub fn is_held_at_fence(&self, requests: &Requests) -> bool {
        let oldest = self.queues.of(&[], RequestState::Parked).first();
        oldest.is_some_and(|index| requests[index].flags().contains(Flags::WAITED))
    }

    /// Ends an admitted request that is due.
    #[inline]
    pub(super) fn leave(&mut self, requests: &mut Requests, index: RequestIndex) {
        self.order.leave(requests[index].flags());
        self.conclude(requests, index);
    }

    /// Ends a request that is due, whether or not it was admitted.
    #[inline]
    fn conclude(&mut self, requests: &mut Requests, index: RequestIndex) {
        let request = &mut requests[index];
        let serial = request.stamp().serial;
        match request.body() {
            Body::Flush(_, None) => {
                request.report(Failure::first_loss(
                    self.failure_log.end_flush(serial),
                    request.failure(),
                ));
            }
            Body::Flush(_, Some(parent)) => {
                self.failure_log.end_nested(serial);
                requests[parent].release();
            }
            _ => {}
        }
        self.queues.end(requests, index);
    }
}

impl<D, M> Peer<'_, '_, D, M> {
    /// See [`Endpoint::enqueue`].
    #[inline]
    pub fn enqueue(&mut self, body: Body, flags: Flags) -> RequestId {
        self.endpoint.enqueue(self.requests, body, flags)
    }

    /// Enqueues the anchor of a batch, which has a slot of its own.
    pub fn enqueue_anchor(&mut self, anchor: RequestIndex) {
        debug_assert!(self.requests.is_anchor(anchor) && !self.requests[anchor].is_pending());
        let (index, stamp) = (self.endpoint.index(), self.endpoint.order.take_stamp());
        self.requests[anchor] = Request::new(index, stamp, Body::Batch, Flags::empty());
        self.endpoint.park(self.requests, anchor);
    }

    /// Admits the oldest parked request, if its fence allows that. A flush is behind no fence.
    #[inline]
    pub fn admit(&mut self) -> Option<Admission> {
        let index = self.endpoint.queues.of(self.lanes, RequestState::Parked).first()?;
        let (body, epoch) = (self.requests[index].body(), self.requests[index].stamp().epoch);
        let Endpoint { order, riders, visibility, counters, piece_bytes, .. } = &mut *self.endpoint;
        // Other work passes a long operation between its pieces, so that keeps no order either.
        let is_one_unit = |extent: Extent| {
            extent.path.method == Method::Native && extent.bytes() <= (*piece_bytes).into()
        };
        let is_relaxed = |extent: Extent| self.shared.route(extent.path).is_relaxed();
        let can_ride = || match body {
            Body::Operation(extent) => {
                riders.intersects(Class::of(extent.path.kind))
                    && is_one_unit(extent)
                    && !is_relaxed(extent)
            }
            Body::Notify(_) => riders.intersects(Class::WRITE),
            _ => false,
        };
        let request = &mut self.requests[index];
        if !request.is_flush()
            && !order.clears(epoch, can_ride, || visibility.is_complete(self.lanes))
        {
            let is_news = u64::from(!request.flags().contains(Flags::WAITED));
            self.shared.counters.parked += is_news;
            counters.fence_waits += is_news;
            request.mark(Flags::WAITED);
            return None;
        }
        if matches!(body, Body::Operation(extent) if is_relaxed(extent)) {
            order.note_relaxed();
        }
        match body {
            Body::Notify(_) => request.mark(order.enter_fragment()),
            Body::Flush(..) => order.enter_native(1),
            Body::Operation(extent) if is_one_unit(extent) => order.enter_native(1),
            _ => request.mark(order.enter_unordered()),
        }
        if crate::HAS_BATCHES && matches!(body, Body::Parts) {
            self.endpoint.admit_outgoing();
        }
        self.requeue(index);
        Some(if matches!(body, Body::Batch) { Admission::Batch(index) } else { Admission::Request })
    }

    #[inline(always)]
    fn is_long(&self, extent: Extent) -> bool {
        extent.bytes() > self.endpoint.piece_bytes.into()
    }

    /// Moves an admitted request to the queue for what it has left to post.
    #[inline]
    pub(super) fn requeue(&mut self, index: RequestIndex) {
        let request = &self.requests[index];
        let stage = match request.body() {
            Body::Flush(..) | Body::Batch | Body::Parts => RequestState::Running,
            body => match (request.path().and_then(|path| self.home_lane(path)), body) {
                (Some(ordinal), _) => RequestState::ReadyFor(ordinal),
                (None, Body::Operation(extent)) if self.is_long(extent) => RequestState::ReadyLong,
                (None, _) => RequestState::Ready,
            },
        };
        self.endpoint.queues.remove(self.requests, self.lanes, index);
        self.endpoint.queues.add(self.requests, self.lanes, index, stage);
    }

    /// The ready queues that have requests to post.
    #[inline(always)]
    pub const fn ready_queues(&self) -> ReadyQueues {
        self.endpoint.queues.ready_queues()
    }

    /// See [`Queues::take_oldest`](super::Queues::take_oldest).
    #[inline(always)]
    pub fn take_oldest(&self, among: &mut ReadyQueues) -> Option<RequestState> {
        self.endpoint.queues.take_oldest(among, self.requests, self.lanes)
    }

    #[inline(always)]
    pub fn first_in(&self, stage: RequestState) -> Option<RequestIndex> {
        self.endpoint.queues.of(self.lanes, stage).first()
    }

    /// Notes that the first piece of what was left of a ready operation has been posted.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn note_posted(&mut self, index: RequestIndex, piece: &Extent, fills_device: bool) {
        let Body::Operation(whole) = self.requests[index].body() else { return };
        let body = match whole.split(piece.bytes()).1 {
            Some(rest) => Body::Operation(rest),
            None if fills_device && piece.length > 0 => Body::DeviceGet(piece.path, Probes::NONE),
            None => Body::Posted,
        };
        self.requests[index].advance(piece.path.method.units(), body);
        self.requests[index].mark(Flags::POSTED);
        if let Body::Posted = body {
            self.leave_queue(index);
        }
    }

    /// Takes a request out of its queue: it has nothing more to post.
    #[inline]
    pub fn leave_queue(&mut self, index: RequestIndex) {
        let stage = self.requests[index].stage();
        if stage == RequestState::InFlight {
            return;
        }
        self.endpoint.queues.remove(self.requests, self.lanes, index);
        if self.requests[index].is_due() {
            match stage {
                RequestState::Parked => self.endpoint.conclude(self.requests, index),
                _ => self.endpoint.leave(self.requests, index),
            }
        }
    }

    /// Counts more units of a request, of a piece that is posted again.
    pub fn hold(&mut self, index: RequestIndex, units: u16) {
        self.requests[index].hold(units);
    }

    /// Has fences and flushes wait for a software put that has lost its owner, until its unit ends.
    pub fn note_expired_put(&mut self) {
        _ = self.endpoint.order.enter_unordered();
    }

    /// See [`Unit::note_fetched`].
    pub fn note_fetched(&mut self, unit: &Unit, value: u64) {
        unit.note_fetched(self.requests, value);
    }

    /// See [`Endpoint::finish_operations`].
    #[inline(never)]
    pub fn finish_operations(&mut self, ordinal: usize, count: u32) -> u32 {
        self.endpoint.finish_operations(&mut self.lanes[ordinal], self.requests, count)
    }

    /// Forgets a unit that is in no ring any more. If its owner is the endpoint's, that may end.
    #[inline]
    pub fn end_unit(&mut self, unit: &Unit) {
        if self.endpoint.retried.is_some() {
            self.endpoint.reset_retries(core::slice::from_ref(unit));
        }
        match unit.owner {
            Owner::Silent => self.endpoint.order.leave_native(1),
            Owner::Operation(index) | Owner::Request(index) if self.requests[index].release() => {
                self.endpoint.leave(self.requests, index);
            }
            Owner::Expired { is_put: true } if crate::HAS_BATCHES => {
                self.endpoint.order.leave(Flags::UNORDERED);
            }
            Owner::Fence if !matches!(unit.role, Role::Ask) => {
                self.endpoint.visibility.end_fence_probe()
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub fn take_ended_anchor(&mut self) -> Option<RequestIndex> {
        self.endpoint.queues.take_ended_anchor(self.requests)
    }
}

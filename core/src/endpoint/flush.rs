//! Probes: proving that what a lane has carried has landed.
//!
//! A probe is posted behind the work that it covers without waiting for it, so a flush or a fence
//! costs one round trip. A lane is *dirty* from a write until a probe is posted behind it.

use super::{Endpoint, Peer, Session};
use crate::collections::ones;
use crate::driver::{Driver, Native, Posted, Refusal};
use crate::error::Failure;
use crate::id::RequestId;
use crate::index::RequestIndex;
use crate::lane::{Lane, Owner, Unit};
use crate::region::RouteKey;
use crate::request::{Body, Flags, Probes, Request, RequestState, Stamp};

/// What an endpoint has yet to prove, besides the writes of its dirty lanes.
#[derive(Debug)]
pub(super) struct Visibility {
    /// The unfinished probes of fences. Others are units of their requests and batches.
    fence_probes: u32,
    /// Whether a dirty lane was retired, so that every live lane must be probed in its place.
    is_owed_everywhere: bool,
    retirements: u32,
}

impl Visibility {
    pub const NONE: Self = Self { fence_probes: 0, is_owed_everywhere: false, retirements: 0 };

    /// Whether every write that has finished is visible.
    #[inline]
    pub fn is_complete(&self, lanes: &[Lane]) -> bool {
        self.fence_probes == 0 && !self.is_owed_everywhere && !lanes.iter().any(Lane::is_dirty)
    }

    /// Whether no probe of a fence is under way.
    pub const fn is_idle(&self) -> bool {
        self.fence_probes == 0
    }

    pub const fn begin_fence_probe(&mut self) {
        self.fence_probes += 1;
    }

    pub const fn end_fence_probe(&mut self) {
        self.fence_probes -= 1;
    }

    pub const fn note_retirement(&mut self, lane: &Lane) {
        self.is_owed_everywhere |= lane.is_busy() || lane.is_dirty();
        self.note_other_lanes();
    }

    /// From now on, work may take other lanes than it would have.
    pub const fn note_other_lanes(&mut self) {
        self.retirements = self.retirements.wrapping_add(1);
    }
}

/// The work that probes go behind.
#[derive(Clone, Copy)]
pub(crate) enum ProbeScope {
    /// All of it, on every lane.
    Everything,
    /// Native work that was posted on these lanes, from when so many had been retired. If another has
    /// been since, it may be on any.
    Native(u64, u32),
}

impl Endpoint<'_> {
    /// How many lanes it has retired.
    pub const fn retirements(&self) -> u32 {
        self.visibility.retirements
    }
}

impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    /// Takes on a flush for which there is a slot. If no request is queued, it is posted and rung at once.
    /// Returns whether that has been all.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn flush(&mut self) -> (RequestId, bool) {
        let (endpoint, mut probes) = (&mut *self.endpoint, Probes::NONE);
        if endpoint.open == 0 || endpoint.queues.has_ready() || endpoint.queues.has_running() {
            return (self.enqueue(Body::Flush(probes, None), Flags::empty()), false);
        }
        let stamp = endpoint.order.take_stamp();
        let id = self.requests.insert(Request::new(
            endpoint.index(),
            stamp,
            Body::Flush(probes, None),
            Flags::empty(),
        ));
        let index = RequestIndex(id.0.index());
        endpoint.order.enter_native(1);
        let inherited = endpoint.failure_log.begin_flush(stamp.serial);
        let (units, is_done) = self.post_probes(
            &mut probes,
            ProbeScope::Everything,
            &Unit::marker(Owner::Request(index), stamp),
        );
        self.ring_lanes();
        let request = &mut self.requests[index];
        request.enter(RequestState::InFlight);
        request.report(inherited);
        request.advance(units, Body::Flush(probes, None));
        match (is_done, units) {
            (false, _) => self.requeue(index),
            (true, 0) => self.endpoint.leave(self.requests, index),
            (true, _) => {}
        }
        (id, is_done)
    }

    /// Puts the oldest flush behind the work of every lane, once all that was submitted before it is on
    /// the lanes, so that it ends after all of that. Returns whether anything moved.
    #[cfg_attr(for_speed, inline)]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn post_flush(&mut self) -> bool {
        let Some(index) = self.endpoint.queues.due_flush(self.requests, self.lanes) else {
            return false;
        };
        let Body::Flush(mut probes, parent) = self.requests[index].body() else { return false };
        let marker = Unit::marker(Owner::Request(index), self.requests[index].stamp());
        let (units, is_done) = self.post_probes(&mut probes, ProbeScope::Everything, &marker);
        self.requests[index].advance(units, Body::Flush(probes, parent));
        if is_done {
            self.leave_queue(index);
        }
        is_done || units > 0
    }

    /// Ends the posting of a get into device memory, with a probe behind its reads on each lane.
    pub fn post_behind_get(
        &mut self,
        index: RequestIndex,
        path: RouteKey,
        mut probes: Probes,
    ) -> Result<(), Refusal> {
        let marker = Unit::marker(Owner::Request(index), self.requests[index].stamp());
        // While every lane works, its pieces have gone on those that suit it.
        let all = self.all_lanes();
        let lanes = if self.endpoint.live == all { self.suited_lanes(all, path) } else { all };
        let marker = Unit { path: Some(path), ..marker };
        let (units, is_done) = self.post_probes(&mut probes, ProbeScope::Native(lanes, 0), &marker);
        self.requests[index].advance(units, Body::DeviceGet(path, probes));
        is_done.then(|| self.leave_queue(index)).ok_or(Refusal::Full)
    }

    /// Goes on putting a probe on each lane that has work or is dirty. Returns the units that this has
    /// added, and whether every lane has its probe now.
    pub fn post_probes(
        &mut self,
        probes: &mut Probes,
        scope: ProbeScope,
        marker: &Unit,
    ) -> (u16, bool) {
        debug_assert!(!self.endpoint.has_lost_units);
        if !self.inherit_dirtiness() {
            return (0, false);
        }
        let retirements = self.endpoint.visibility.retirements;
        if probes.retirements != retirements {
            *probes = Probes { done: 0, retirements };
        }
        let lanes = match scope {
            ProbeScope::Native(lanes, since) if retirements == since => lanes,
            _ => self.all_lanes(),
        };
        let mut units = 0;
        for ordinal in ones(lanes & !probes.done) {
            let is_due = self.lanes[ordinal].is_dirty() || self.lanes[ordinal].is_busy();
            if !is_due
                || self
                    .mark(ordinal, matches!(scope, ProbeScope::Everything), marker, &mut units)
                    .is_ok()
            {
                probes.done |= 1 << ordinal;
            }
        }
        (units, lanes & !probes.done == 0)
    }

    /// Puts probes behind one lane's software work and its native work, each of which ends in order.
    #[inline]
    fn mark(
        &mut self,
        ordinal: usize,
        covers_software: bool,
        marker: &Unit,
        units: &mut u16,
    ) -> Result<(), Refusal> {
        if self.endpoint.live >> ordinal & 1 == 0
            || self.lanes[ordinal].holds_probe_back(covers_software)
        {
            return Err(Refusal::Full);
        }
        let (lane, parameters) = (&mut self.lanes[ordinal], &self.endpoint.parameters);
        let is_native = parameters.native.contains(Native::TRANSFERS);
        let has_software = covers_software
            && lane.awaited.newest().is_some_and(|newest| newest.owner != marker.owner);
        if D::carries_messages() && (!is_native || has_software) {
            lane.probe_in_software(self.shared.rails, parameters.window, !is_native, marker)?;
            *units += 2;
        }
        if is_native {
            match lane.probe(self.shared.rails, marker)? {
                Posted::Pending => *units += 1,
                Posted::Finished(_) => self.note_answer(ordinal),
            }
        }
        Ok(())
    }

    /// Probes the dirty lanes, and only those, if parked work or a close waits for nothing else that is
    /// queued. While batches run, their seals do the probing. Returns whether it posted any.
    #[cfg_attr(for_speed, inline)]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn probe_for_fence(&mut self) -> bool {
        let (queues, is_closing) =
            (&self.endpoint.queues, self.endpoint.session == Session::Closing);
        let is_due =
            (queues.has_parked() || is_closing) && !queues.has_ready() && !queues.has_running();
        if !is_due || !self.inherit_dirtiness() {
            return false;
        }
        let (marker, mut moved) = (Unit::marker(Owner::Fence, Stamp::NONE), false);
        for ordinal in ones(self.endpoint.live) {
            let mut units = 0;
            if self.lanes[ordinal].is_dirty()
                && self.mark(ordinal, false, &marker, &mut units).is_ok()
            {
                if units > 0 {
                    self.endpoint.visibility.begin_fence_probe();
                }
                self.shared.counters.fence_probes += 1;
                moved = true;
            }
        }
        moved
    }

    /// Makes the live lanes dirty in the place of one that was retired. Returns `false` if that must
    /// wait until one is live.
    #[inline]
    fn inherit_dirtiness(&mut self) -> bool {
        let (visibility, live) = (&mut self.endpoint.visibility, self.endpoint.live);
        if visibility.is_owed_everywhere && live != 0 {
            ones(live).for_each(|ordinal| self.lanes[ordinal].note_write());
            visibility.is_owed_everywhere = false;
        }
        !visibility.is_owed_everywhere
    }
}

/// The endpoint's part in flushes of the whole worker.
impl<D, M> Peer<'_, '_, D, M> {
    /// Gives a new flush of the whole worker its place in the endpoint's order. Returns the failure that it inherits.
    pub fn begin_flush_all(&mut self) -> Option<Failure> {
        let is_settled = self.endpoint.is_settled(self.lanes);
        let serial = self.endpoint.order.take_stamp().serial;
        self.endpoint.failure_log.begin_flush_all(serial, is_settled)
    }

    /// Whether a flush of the whole worker must nest a flush in the endpoint.
    pub fn needs_nested_flush(&mut self) -> bool {
        if self.endpoint.is_settled(self.lanes) {
            self.endpoint.failure_log.end_flush_all();
        }
        self.endpoint.failure_log.is_in_flush_all()
    }

    /// Nests a flush for the request `flush_all`, in a request slot for which there is room.
    pub fn nest_flush(&mut self, flush_all: RequestIndex) {
        self.requests[flush_all].hold(1);
        self.enqueue(Body::Flush(Probes::NONE, Some(flush_all)), Flags::SILENT);
    }
}

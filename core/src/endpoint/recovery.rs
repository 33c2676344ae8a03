//! What becomes of work whose lane is lost.
//!
//! Nothing is decided until this side's end of the lane is closed, so that local buffers are quiet,
//! and nothing is tried again until the peer's is too, so that no late packet overwrites newer data.

use super::{Endpoint, Peer};
use crate::collections::Sequence;
use crate::driver::Cause;
use crate::error::{Failure, Reason};
use crate::lane::{Owner, Role, StopCause, Unit, UnitId};
use crate::region::{OperationKind, RouteKey};
use crate::request::{Body, Flags, RequestState};

/// The oldest unit of a put or a get that lanes have failed under, and how often they have.
#[derive(Clone, Copy, Debug)]
pub(super) struct RetriedUnit {
    unit: UnitId,
    /// How many of the lanes' losses were the transport's fault.
    failures: u32,
    /// When the first of any kind came.
    since_us: u64,
}

/// What is known of the unfinished work on a closed lane.
#[derive(Clone, Copy)]
pub(crate) struct FailureAnalysis {
    /// The unit that broke the lane, its epoch, and its failure.
    refused_unit: Option<(UnitId, Sequence, Failure)>,
    /// The oldest epoch on the lane, if work of a later one rode behind it.
    overtaken: Option<Sequence>,
    /// The unit that is tried no more, and its failure.
    exhausted: Option<(UnitId, Failure)>,
    /// Why the endpoint ends, unless it goes on.
    end: Option<Reason>,
}

impl FailureAnalysis {
    /// The analysis for units that have been through one already, and wait to be posted again.
    pub const fn of_lost_units(end: Option<Reason>) -> Self {
        Self { refused_unit: None, overtaken: None, exhausted: None, end }
    }
}

impl Endpoint<'_> {
    /// Forgets the count of retries if the retried unit is among these, which have ended.
    #[cold]
    pub fn reset_retries(&mut self, units: &[Unit]) {
        let is_among = |retried: &mut RetriedUnit| {
            units.iter().any(|unit| unit.is_transfer() && unit.id() == retried.unit)
        };
        self.retried.take_if(is_among);
    }

    #[inline(always)]
    pub const fn has_retried_unit(&self) -> bool {
        self.retried.is_some()
    }

    pub const fn set_has_lost_units(&mut self, has_any: bool) {
        self.has_lost_units = has_any;
    }
}

impl<D, M> Peer<'_, '_, D, M> {
    /// A probe or a notification has finished. That does not clear a lane of losing other work: a path
    /// may pass what is short and drop what is long.
    #[inline]
    pub fn note_answer(&mut self, ordinal: usize) {
        let endpoint = &*self.endpoint;
        let follows_notifications =
            !endpoint.outbox.has_unread() || endpoint.notification_lane == Some(ordinal as u8);
        self.lanes[ordinal].state.note_finish();
        if endpoint.retried.is_none() && follows_notifications {
            self.lanes[ordinal].state.clear_failures();
        }
    }

    /// Notes that both sides have closed the lane. Call this before its units are analysed.
    pub fn note_retirement(&mut self, ordinal: usize) {
        let (endpoint, lane) = (&mut *self.endpoint, &mut self.lanes[ordinal]);
        endpoint.visibility.note_retirement(lane);
        if endpoint.notification_lane.take_if(|lane| usize::from(*lane) == ordinal).is_some() {
            endpoint.outbox.rewind();
            endpoint.inbox.set_credit_owed(endpoint.parameters.fragments > 0);
        }
        lane.traffic.failovers += u64::from(lane.state.fault().is_some());
        self.shared.counters.lanes_retired += 1;
    }

    /// Looks at the units in flight on a closed lane.
    pub fn analyse(&mut self, ordinal: usize, end: Option<Reason>) -> FailureAnalysis {
        let exhausted = self.count_failure(ordinal).filter(|_| end.is_none());
        let lane = &self.lanes[ordinal];
        let failure = match lane.state.stop_cause() {
            Some(StopCause::Broke(Cause::RemoteAccess)) => Some(Failure::WrongKey),
            Some(StopCause::Broke(cause)) if cause.is_refusal() => Some(Failure::Device(cause)),
            _ => None,
        };
        let oldest = lane.posted.get(0).filter(|unit| unit.is_piece());
        let refused_unit =
            oldest.zip(failure).map(|(unit, failure)| (unit.id(), unit.stamp.epoch, failure));
        let work = lane.posted.iter().filter(|unit| unit.is_piece() || self.is_fragment(unit));
        let mut epochs = work.map(|unit| unit.stamp.epoch);
        let overtaken = epochs.next().filter(|&first| epochs.any(|epoch| epoch != first));
        FailureAnalysis { refused_unit, overtaken, exhausted, end }
    }

    /// Counts the loss of a lane against its oldest put or get, unless an older one is being retried. Returns that unit
    /// and its failure, if it has had all of its retries for faults of the transport, or has been lost again a whole
    /// timeout after the first time.
    fn count_failure(&mut self, ordinal: usize) -> Option<(UnitId, Failure)> {
        let (retries_max, now_us) = (self.retries_max(), self.shared.now_us);
        let (lane, retried) = (&self.lanes[ordinal], &mut self.endpoint.retried);
        let mut is_here = false;
        for unit in lane.posted.iter().chain(lane.awaited.iter()).filter(|unit| unit.is_transfer())
        {
            let unit = unit.id();
            retried.take_if(|retried| unit.serial().is_before(retried.unit.serial()));
            is_here |=
                retried.get_or_insert(RetriedUnit { unit, failures: 0, since_us: now_us }).unit
                    == unit;
        }
        let (retried, fault) = (retried.as_mut().filter(|_| is_here)?, lane.state.fault());
        retried.failures += u32::from(fault.is_some());
        let is_exhausted = fault.is_some() && retried.failures > retries_max
            || now_us - retried.since_us >= self.shared.config.timeout_us;
        is_exhausted.then_some((retried.unit, Failure::Device(fault.unwrap_or(Cause::Stopped))))
    }

    fn is_fragment(&self, unit: &Unit) -> bool {
        matches!(unit.owner, Owner::Request(at) if matches!(self.requests[at].body(), Body::Notify(_)))
    }

    /// How the owner of a lost unit fails, or `None` if that is no failure of anyone's.
    pub fn failure_of(&self, analysis: &FailureAnalysis, unit: &Unit) -> Option<Failure> {
        let (is_fragment, epoch) = (self.is_fragment(unit), unit.stamp.epoch);
        // A flush is posted again even if the endpoint ends: from its queue, it ends after all that is before it. A
        // piece that has been asked for fails through the unit that awaits the answer.
        if matches!(unit.role, Role::Ask) || unit.path.is_none() && !is_fragment {
            return None;
        }
        let is = |other| other == unit.id();
        let failure = match (analysis.refused_unit, analysis.overtaken) {
            (Some((refused_unit, _, failure)), _) if is(refused_unit) => Some(failure),
            // A lane does not go past work that it refuses.
            (Some((_, refused, _)), _) if refused.is_before(epoch) => Some(Failure::FenceBroken),
            _ if analysis.end == Some(Reason::PeerRevoked) => Some(Failure::Revoked),
            // What rode may have landed, and the peer may have reused what came before the fence.
            // A notification from before it is safe to send again: the peer drops duplicates.
            (None, Some(oldest)) if !is_fragment || epoch != oldest => Some(Failure::Indeterminate),
            _ if analysis.end.is_some() => Some(loss(unit.path, true)),
            _ if unit.is_atomic() => Some(Failure::Indeterminate),
            _ if unit.path.is_some_and(|path| self.is_out_of_reach(path)) => {
                Some(loss(unit.path, true))
            }
            _ => analysis
                .exhausted
                .filter(|&(exhausted, _)| is(exhausted))
                .map(|(_, failure)| failure),
        };
        let Some(index) = unit.owner.request() else { return failure };
        let request = &self.requests[index];
        let is_cancelled = !is_fragment && request.flags().contains(Flags::CANCELLED);
        failure.or(request.failure()).or(is_cancelled.then_some(Failure::Cancelled))
    }

    /// Has a request post its lost probes or its notification again, ahead of all that was submitted
    /// after it. Even if the peer has answered, a flush must follow what is posted again before it.
    pub fn repeat(&mut self, unit: &Unit) -> bool {
        let Owner::Request(index) = unit.owner else { return false };
        let is_marker = matches!(unit.role, Role::Marker) || self.requests[index].is_flush();
        if is_marker && self.requests[index].stage() == RequestState::InFlight {
            self.requeue(index);
        }
        is_marker
    }

    /// Notes what the flushes of the worker must report, now that this side has closed all lanes for
    /// good. Returns whether there are writes that no flush covers.
    pub fn begin_abandoning(&mut self) -> bool {
        let endpoint = &mut *self.endpoint;
        let is_cut_short =
            endpoint.failure_log.is_in_flush_all() && !endpoint.is_settled(self.lanes);
        self.shared.flush_all_failure =
            self.shared.flush_all_failure.or(is_cut_short.then_some(Failure::Indeterminate));
        !endpoint.failure_log.covers(endpoint.order.take_stamp().serial)
            && !endpoint.visibility.is_complete(self.lanes)
    }

    /// Ends every request that is left once the lanes have no units.
    pub fn abandon_requests(&mut self, reason: Reason, is_unflushed: bool) {
        for stage in self.ready_queues().chain([RequestState::Running, RequestState::Parked]) {
            while let Some(index) = self.first_in(stage) {
                let request = &self.requests[index];
                let is_posted = request.is_flush() || request.flags().contains(Flags::POSTED);
                let failure = match reason {
                    _ if !is_posted && self.endpoint.order.is_broken(request.stamp().epoch) => {
                        Failure::FenceBroken
                    }
                    Reason::PeerRevoked => Failure::Revoked,
                    _ => loss(request.path(), is_posted),
                };
                self.record_failure(index, failure);
                self.leave_queue(index);
            }
        }
        debug_assert!(self.endpoint.order.is_idle());
        let unflushed = is_unflushed.then_some(Failure::Indeterminate);
        let own = Failure::first_loss(self.endpoint.failure_log.unclaimed(), unflushed);
        self.shared.unreported_failure = Failure::first_loss(self.shared.unreported_failure, own);
    }
}

/// How work fails when its endpoint ends, or no lane is left for it.
pub(crate) fn loss(path: Option<RouteKey>, is_posted: bool) -> Failure {
    let may_have_landed = is_posted && path.is_none_or(|path| path.kind != OperationKind::Get);
    if may_have_landed { Failure::Indeterminate } else { Failure::Disconnected }
}

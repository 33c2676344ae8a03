//! What becomes of work whose lane is lost.
//!
//! Nothing is decided until this side's end of the lane is closed, so that local buffers are quiet,
//! and nothing is tried again until the peer's is too, so that no late packet overwrites newer data.

use super::{Endpoint, Peer};
use crate::collections::Sequence;
use crate::driver::Cause;
use crate::error::{Failure, Reason};
use crate::lane::{Identity, Owner, Role, Trouble, Unit};
use crate::region::{Kind, Path};
use crate::request::{Body, Flags, Stage};

/// The oldest unit of a put or a get that lanes have failed under, and how often they have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Suspect {
    unit: Identity,
    /// Those that were the transport's fault.
    failures: u32,
    /// When the first of any kind came.
    since_us: u64,
}

/// What is known of the unfinished work on a closed lane.
#[derive(Clone, Copy)]
pub(crate) struct Wreck {
    /// The unit that broke the lane, its epoch, and its failure.
    culprit: Option<(Identity, Sequence, Failure)>,
    /// The oldest epoch on the lane, if work of a later one rode behind it.
    overtaken: Option<Sequence>,
    /// The unit that is tried no more, and its failure.
    hopeless: Option<(Identity, Failure)>,
    /// Why the endpoint ends, unless it goes on.
    end: Option<Reason>,
}

impl Wreck {
    /// That of units which have been judged once, and wait to be posted again.
    pub const fn of_lost_units(end: Option<Reason>) -> Self {
        Self { culprit: None, overtaken: None, hopeless: None, end }
    }
}

impl Endpoint<'_> {
    /// Ends the suspicion of a unit that is among these, which have ended.
    #[cold]
    pub fn acquit(&mut self, units: &[Unit]) {
        let is_among = |suspect: &mut Suspect| {
            units.iter().any(|unit| unit.is_transfer() && unit.identity() == suspect.unit)
        };
        self.suspect.take_if(is_among);
    }

    #[inline(always)]
    pub const fn has_suspect(&self) -> bool {
        self.suspect.is_some()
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
        let follows_mail =
            !endpoint.outbox.has_unread() || endpoint.letter_lane == Some(ordinal as u8);
        self.lanes[ordinal].link.note_finish();
        if endpoint.suspect.is_none() && follows_mail {
            self.lanes[ordinal].link.forgive();
        }
    }

    /// Both sides have closed the lane. Call this before its units are judged.
    pub fn note_retirement(&mut self, ordinal: usize) {
        let (endpoint, lane) = (&mut *self.endpoint, &mut self.lanes[ordinal]);
        endpoint.proofs.note_retirement(lane);
        if endpoint.letter_lane.take_if(|lane| usize::from(*lane) == ordinal).is_some() {
            endpoint.outbox.rewind();
            endpoint.inbox.set_credit_owed(endpoint.terms.letters > 0);
        }
        lane.traffic.failovers += u64::from(lane.link.fault().is_some());
        self.shared.counters.lanes_retired += 1;
    }

    /// Looks at the units in flight on a closed lane.
    pub fn survey(&mut self, ordinal: usize, end: Option<Reason>) -> Wreck {
        let hopeless = self.count_failure(ordinal).filter(|_| end.is_none());
        let lane = &self.lanes[ordinal];
        let failure = match lane.link.trouble() {
            Some(Trouble::Broke(Cause::RemoteAccess)) => Some(Failure::WrongKey),
            Some(Trouble::Broke(cause)) if cause.is_refusal() => Some(Failure::Device(cause)),
            _ => None,
        };
        let oldest = lane.posted.get(0).filter(|unit| unit.is_piece());
        let culprit =
            oldest.zip(failure).map(|(unit, failure)| (unit.identity(), unit.stamp.epoch, failure));
        let work = lane.posted.iter().filter(|unit| unit.is_piece() || self.is_letter(unit));
        let mut epochs = work.map(|unit| unit.stamp.epoch);
        let overtaken = epochs.next().filter(|&first| epochs.any(|epoch| epoch != first));
        Wreck { culprit, overtaken, hopeless, end }
    }

    /// Counts the loss of a lane against its oldest put or get, unless an older one is under suspicion.
    /// Returns that unit and its failure, if it has had all of its retries for faults of the transport,
    /// or has been lost again a whole timeout after the first time.
    fn count_failure(&mut self, ordinal: usize) -> Option<(Identity, Failure)> {
        let (retries_max, now_us) = (self.retries_max(), self.shared.now_us);
        let (lane, suspect) = (&self.lanes[ordinal], &mut self.endpoint.suspect);
        let mut is_here = false;
        for unit in lane.posted.iter().chain(lane.awaited.iter()).filter(|unit| unit.is_transfer())
        {
            let unit = unit.identity();
            suspect.take_if(|suspect| unit.serial().is_before(suspect.unit.serial()));
            is_here |=
                suspect.get_or_insert(Suspect { unit, failures: 0, since_us: now_us }).unit == unit;
        }
        let (suspect, fault) = (suspect.as_mut().filter(|_| is_here)?, lane.link.fault());
        suspect.failures += u32::from(fault.is_some());
        let is_hopeless = fault.is_some() && suspect.failures > retries_max
            || now_us - suspect.since_us >= self.shared.config.timeout_us;
        is_hopeless.then_some((suspect.unit, Failure::Device(fault.unwrap_or(Cause::Stopped))))
    }

    fn is_letter(&self, unit: &Unit) -> bool {
        matches!(unit.owner, Owner::Request(at) if matches!(self.requests[at].body(), Body::Notify(_)))
    }

    /// How the owner of a lost unit fails, or `None` if that is no failure of anyone's.
    pub fn verdict(&self, wreck: &Wreck, unit: &Unit) -> Option<Failure> {
        let (is_letter, epoch) = (self.is_letter(unit), unit.stamp.epoch);
        // A flush is posted again even if the endpoint ends: from its queue, it ends after all that is
        // before it. A piece that has been asked for is judged by the unit that awaits the answer.
        if unit.role == Role::Ask || unit.path.is_none() && !is_letter {
            return None;
        }
        let is = |other| other == unit.identity();
        let failure = match (wreck.culprit, wreck.overtaken) {
            (Some((culprit, _, failure)), _) if is(culprit) => Some(failure),
            // A lane does not go past work that it refuses.
            (Some((_, refused, _)), _) if refused.is_before(epoch) => Some(Failure::FenceBroken),
            _ if wreck.end == Some(Reason::PeerRevoked) => Some(Failure::Revoked),
            // What rode may have landed, and the peer may have reused what came before the fence.
            // A notification from before it is safe to send again: the peer drops duplicates.
            (None, Some(oldest)) if !is_letter || epoch != oldest => Some(Failure::Indeterminate),
            _ if wreck.end.is_some() => Some(loss(unit.path, true)),
            _ if unit.is_atomic() => Some(Failure::Indeterminate),
            _ => wreck.hopeless.filter(|&(hopeless, _)| is(hopeless)).map(|(_, failure)| failure),
        };
        let Some(index) = unit.owner.request() else { return failure };
        let request = &self.requests[index];
        let is_cancelled = !is_letter && request.flags().contains(Flags::CANCELLED);
        failure.or(request.failure()).or(is_cancelled.then_some(Failure::Cancelled))
    }

    /// Has a request post its lost probes or its notification again, ahead of all that was submitted
    /// after it. Even if the peer has answered, a flush must follow what is posted again before it.
    pub fn repeat(&mut self, unit: &Unit) -> bool {
        let Owner::Request(index) = unit.owner else { return false };
        let is_marker = unit.role == Role::Marker || self.requests[index].is_flush();
        if is_marker && self.requests[index].stage() == Stage::InFlight {
            self.requeue(index);
        }
        is_marker
    }

    /// Notes what the flushes of the worker must report, now that this side has closed all lanes for
    /// good. Returns whether there are writes that no flush covers.
    pub fn begin_abandoning(&mut self) -> bool {
        let endpoint = &mut *self.endpoint;
        let is_cut_short = endpoint.ledger.is_being_swept() && !endpoint.is_settled(self.lanes);
        self.shared.swept = self.shared.swept.or(is_cut_short.then_some(Failure::Indeterminate));
        !endpoint.ledger.covers(endpoint.order.take_stamp().serial)
            && !endpoint.proofs.is_calm(self.lanes)
    }

    /// Ends every request that is left once the lanes have no units.
    pub fn abandon_requests(&mut self, reason: Reason, is_unflushed: bool) {
        for stage in self.ready_queues().chain([Stage::Running, Stage::Parked]) {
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
        let own = Failure::first_loss(self.endpoint.ledger.unclaimed(), unflushed);
        self.shared.orphaned = Failure::first_loss(self.shared.orphaned, own);
    }
}

/// How work fails when its endpoint ends.
fn loss(path: Option<Path>, is_posted: bool) -> Failure {
    let may_have_landed = is_posted && path.is_none_or(|path| path.kind != Kind::Get);
    if may_have_landed { Failure::Indeterminate } else { Failure::Disconnected }
}

//! What is certain of each endpoint's work, from the calls and replies alone, and what the work may return.
//!
//! Work goes on between calls, so the model never assumes that it has or has not ended. It allows a failure only if
//! some call has given a cause, and from each success it concludes what the guarantees say of earlier work.

use crate::Checked;
use crate::outcome::{Outcome, Reply};

/// The number of the model's events so far, which orders them.
pub type Time = u32;

/// The default of the setting `retries_max`.
const RETRIES_MAX: usize = 4;

pub struct Region {
    pub engine: usize,
    pub rights: u8,
    /// Whether a peer on shm may map it.
    pub is_mappable: bool,
    /// Whether it has been dropped or deregistered.
    pub is_withdrawn: bool,
    pub deregistered: Option<Time>,
}

/// One side of a connection. The two sides have the numbers `2 * n` and `2 * n + 1`.
#[derive(Default)]
pub struct Endpoint {
    pub engine: usize,
    pub fences: u32,
    pub acknowledges: Vec<Time>,
    pub lanes_replaced: usize,
    pub closed: Option<Time>,
    /// Whether this side has aborted, revoked or shut down.
    pub is_forced: bool,
    pub has_revoked: bool,
    /// Whether a call has shown that it has ended, with all of its work.
    pub has_ended: bool,
}

impl Endpoint {
    /// Whether this side has done nothing to end the connection.
    pub fn is_open(&self) -> bool {
        self.closed.is_none() && !self.is_forced
    }
}

/// A range of a region that is only ever moved as a whole, and is filled with one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub region: usize,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    /// Any part of it may happen, or may have.
    #[default]
    Unknown,
    Whole,
    Nothing,
}

/// A put or a get of one cell.
#[derive(Clone)]
pub struct Transfer {
    pub is_put: bool,
    pub local: Cell,
    pub remote: Cell,
    pub effect: Effect,
    /// Whether all that it writes is in memory.
    pub is_visible: bool,
    pub is_quiet_locally: bool,
    pub is_quiet_remotely: bool,
}

impl Transfer {
    pub fn new(is_put: bool, local: Cell, remote: Cell) -> Self {
        let (is_visible, is_quiet_locally, is_quiet_remotely) = (false, false, false);
        Self {
            is_put,
            local,
            remote,
            effect: Effect::Unknown,
            is_visible,
            is_quiet_locally,
            is_quiet_remotely,
        }
    }

    fn settle(&mut self) {
        (self.is_quiet_locally, self.is_quiet_remotely) = (true, true);
        self.is_visible |= self.effect == Effect::Whole;
    }

    fn end(&mut self) {
        self.is_quiet_locally = true;
        if !self.is_put || self.effect == Effect::Nothing {
            self.settle();
        }
    }
}

/// An atomic that adds a bit of its own to the first word of a region.
#[derive(Clone, Copy)]
pub struct Atomic {
    pub region: usize,
    pub bit: u64,
    /// The value without which a compare-and-swap adds nothing.
    pub expected: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Operation,
    Silent,
    Notify,
    Batch,
    Flush,
}

/// A request, a silent operation or a batch that was accepted.
#[derive(Default)]
pub struct Work {
    pub endpoint: usize,
    pub kind: Kind,
    pub transfers: Vec<Transfer>,
    pub atomic: Option<Atomic>,
    /// The byte and the length of its notification.
    pub notification: Option<(u64, u64)>,
    pub submitted: Time,
    /// The number of fences before it.
    pub fences: u32,
    pub has_handle: bool,
    pub cancels: Vec<Time>,
    /// When a reply first showed its result, and that reply.
    pub seen: Option<(Time, Reply)>,
    /// When it became certain that it has ended.
    pub ended: Option<Time>,
    /// A guarantee by which it has taken effect, if one applies.
    pub proof: Option<&'static str>,
    /// Whether a successful flush or close has covered it.
    pub is_flushed: bool,
    /// Whether a successful close has vouched for it, which for a notification means that the peer has it.
    pub is_confirmed: bool,
    pub is_delivered: bool,
}

impl Work {
    pub fn outcome(&self) -> Option<Outcome> {
        self.seen.as_ref().map(|(_, reply)| reply.outcome)
    }

    /// The peer's regions that it uses.
    pub fn targets(&self) -> impl Iterator<Item = usize> {
        let targets = self.transfers.iter().map(|transfer| transfer.remote.region);
        targets.chain(self.atomic.map(|atomic| atomic.region))
    }

    /// Whether it has sent a notification that the peer has yet to read.
    pub fn is_due(&self) -> bool {
        self.notification.is_some() && self.proof.is_some() && !self.is_delivered
    }

    /// Whether its result says that it has changed nothing at the peer.
    pub fn has_done_nothing(&self) -> bool {
        let nothing = Outcome::FENCE_BROKEN | Outcome::DISCONNECTED.when(self.kind != Kind::Batch);
        self.outcome().is_some_and(|outcome| nothing.contains(outcome))
    }
}

#[derive(Default)]
pub struct Model {
    now: Time,
    pub regions: Vec<Region>,
    pub endpoints: Vec<Endpoint>,
    pub work: Vec<Work>,
}

/// What may happen.
impl Model {
    pub fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    /// The numbers of an endpoint's work, oldest first.
    pub fn work_of(&self, endpoint: usize) -> Vec<usize> {
        (0..self.work.len()).filter(|&id| self.work[id].endpoint == endpoint).collect()
    }

    fn before(&self, id: usize) -> Vec<usize> {
        (0..id).filter(|&earlier| self.work[earlier].endpoint == self.work[id].endpoint).collect()
    }

    /// The failures that the loss of a lane or of the connection may have brought to an endpoint's work.
    pub fn losses(&self, endpoint: usize) -> Outcome {
        let (near, far) = (&self.endpoints[endpoint], &self.endpoints[endpoint ^ 1]);
        // Each stale key may cost a lane, which both sides' work shares.
        let shared = self.work.iter().filter(|work| work.endpoint / 2 == endpoint / 2);
        let stale =
            shared.flat_map(Work::targets).filter(|&region| self.regions[region].is_withdrawn);
        let lanes_lost = stale.count() + near.lanes_replaced + far.lanes_replaced;
        Outcome::INDETERMINATE.when(lanes_lost > 0)
            | Outcome::DEVICE.when(lanes_lost > RETRIES_MAX)
            | (Outcome::DISCONNECTED | Outcome::INDETERMINATE)
                .when(near.is_forced || !far.is_open())
            | Outcome::REVOKED.when(far.has_revoked)
    }

    /// The failures for which each piece of an endpoint's work has a cause, by the number of the work.
    fn causes(&self, endpoint: usize) -> Vec<Outcome> {
        let (losses, ids) = (self.losses(endpoint), self.work_of(endpoint));
        let mut causes = vec![Outcome::empty(); self.work.len()];
        for (count, &id) in ids.iter().enumerate() {
            let work = &self.work[id];
            let is_flush = work.kind == Kind::Flush;
            let mut found = losses
                | Outcome::CANCELLED.when(!is_flush && !work.cancels.is_empty())
                | Outcome::WRONG_KEY
                    .when(work.targets().any(|region| self.regions[region].is_withdrawn));
            let mut is_reported = false;
            for &earlier in ids[..count].iter().rev() {
                let other = &self.work[earlier];
                if other.kind == Kind::Flush {
                    let may_overlap = other.ended.is_none_or(|ended| ended > work.submitted);
                    is_reported |= !may_overlap;
                    found |= causes[earlier].when(is_flush && may_overlap);
                    continue;
                }
                let failures = self.unacknowledged(other, causes[earlier], work.submitted);
                found |=
                    Outcome::FENCE_BROKEN.when(other.fences < work.fences && !failures.is_empty());
                found |= failures.when(is_flush && !is_reported);
            }
            causes[id] = found;
        }
        // Flushes that are pending together may share one report, so a flush that fails may name a failure of later work.
        let mut later = Outcome::empty();
        let mut is_flushed_later = false;
        for &id in ids.iter().rev() {
            if self.work[id].kind == Kind::Flush {
                let shared = later.when(!causes[id].is_empty());
                causes[id] |= shared;
                is_flushed_later = true;
            } else {
                later |= causes[id].when(is_flushed_later);
            }
        }
        causes
    }

    /// The failures that work may have, of which no `acknowledge` before `time` is sure to have covered any.
    fn unacknowledged(&self, work: &Work, causes: Outcome, time: Time) -> Outcome {
        let mut failures = match work.outcome() {
            // A batch shows only the gravest failure of its tasks.
            Some(outcome) if work.kind == Kind::Batch => causes.when(outcome != Outcome::OK),
            Some(outcome) => outcome - Outcome::OK,
            None => causes,
        };
        if work.proof.is_some() {
            failures &= Outcome::IN_DOUBT;
        }
        let acknowledges = &self.endpoints[work.endpoint].acknowledges;
        let Some(&last) = acknowledges.iter().rfind(|&&at| at < time) else { return failures };
        let are_cancels_covered =
            work.cancels.last().is_some_and(|&at| at < last) && !self.may_be_awaited(work, last);
        (failures - Outcome::CANCELLED.when(are_cancels_covered))
            .when(work.ended.is_none_or(|at| at > last))
    }

    /// Whether at `time` a flush may be pending, or other work may wait for this behind a fence.
    fn may_be_awaited(&self, work: &Work, time: Time) -> bool {
        let mut earlier = self
            .work
            .iter()
            .filter(|other| other.endpoint == work.endpoint && other.submitted < time);
        earlier.any(|other| {
            other.fences > work.fences
                || other.kind == Kind::Flush && other.ended.is_none_or(|at| at > time)
        })
    }

    /// Whether an `acknowledge` before `time` may have covered a failure of this work.
    fn may_be_acknowledged(&self, work: &Work, time: Time) -> bool {
        let cancelled = work.cancels.first().filter(|_| work.outcome() == Some(Outcome::CANCELLED));
        let earliest = *cancelled.unwrap_or(&work.submitted);
        self.endpoints[work.endpoint].acknowledges.iter().any(|&at| earliest < at && at < time)
    }

    /// The results that work may have, and so each of its tasks.
    pub fn results(&self, id: usize) -> Outcome {
        Outcome::OK | self.causes(self.work[id].endpoint)[id]
    }

    /// The failures that a close may report.
    pub fn close_failures(&self, endpoint: usize) -> Outcome {
        let (causes, closed) =
            (self.causes(endpoint), self.endpoints[endpoint].closed.unwrap_or(Time::MAX));
        let unseen = self.work_of(endpoint).into_iter().map(|id| {
            let is_seen = self.work[id].seen.as_ref().is_some_and(|&(at, _)| at < closed);
            self.unacknowledged(&self.work[id], causes[id], closed).when(!is_seen)
        });
        // Work that has succeeded can still be lost with the connection, before it is visible.
        let losses = self.losses(endpoint);
        unseen.fold(losses.when(losses.contains(Outcome::DISCONNECTED)), Outcome::union)
            - Outcome::CANCELLED
    }

    /// Checks the result of work against all that is known now.
    pub fn check(&self, id: usize) -> Checked {
        let work = &self.work[id];
        let Some(outcome) = work.outcome() else { return Ok(()) };
        let allowed = self.results(id);
        ensure!(
            allowed.contains(outcome),
            "work {id} has ended as {outcome:?}, and may end only as {allowed:?}"
        );
        if let Some(proof) = work.proof {
            let is_possible = (Outcome::OK | Outcome::IN_DOUBT).contains(outcome);
            ensure!(is_possible, "work {id} has ended as {outcome:?}, though {proof}");
        }
        Ok(())
    }
}

/// What replies prove.
impl Model {
    pub fn accept(&mut self, work: Work) {
        let (submitted, fences) = (self.tick(), self.endpoints[work.endpoint].fences);
        self.work.push(Work { submitted, fences, has_handle: work.kind != Kind::Silent, ..work });
    }

    /// Takes note that work has taken effect in whole.
    pub fn prove(&mut self, id: usize, proof: &'static str) -> Checked {
        if self.work[id].proof.is_some() {
            return Ok(());
        }
        // A get that the peer has served may have lost its answer.
        let are_gets_whole = !self.losses(self.work[id].endpoint).intersects(Outcome::IN_DOUBT);
        let work = &mut self.work[id];
        work.proof = Some(proof);
        let whole = work.transfers.iter_mut().filter(|transfer| transfer.is_put || are_gets_whole);
        whole.for_each(|transfer| transfer.effect = Effect::Whole);
        self.check(id)?;
        let targets = Vec::from_iter(self.work[id].targets());
        self.reach(id, &targets)
    }

    /// Takes note that work has passed its fence, and has reached these regions.
    fn reach(&mut self, id: usize, regions: &[usize]) -> Checked {
        let (submitted, fences) = (self.work[id].submitted, self.work[id].fences);
        for &region in regions {
            let was_there = self.regions[region].deregistered.is_none_or(|at| at > submitted);
            ensure!(
                was_there,
                "work {id} has reached region {region}, which was deregistered before it"
            );
        }
        for earlier in self.before(id) {
            let other = &self.work[earlier];
            if other.fences < fences
                && other.kind != Kind::Flush
                && !self.may_be_acknowledged(other, submitted)
            {
                self.prove(earlier, "later work behind a fence has taken effect")?;
            }
        }
        Ok(())
    }

    /// Takes note that work has ended. If it had no cause to fail, it has succeeded.
    fn end(&mut self, id: usize) -> Checked {
        if self.work[id].ended.is_none()
            && self.work[id].kind != Kind::Flush
            && self.results(id) == Outcome::OK
        {
            self.prove(id, "it had ended before anything could make it fail")?;
        }
        let now = self.tick();
        self.work[id].ended.get_or_insert(now);
        self.work[id].transfers.iter_mut().for_each(Transfer::end);
        Ok(())
    }

    /// Takes note that work has ended, and that all it has written is in memory.
    fn flush(&mut self, id: usize) -> Checked {
        self.end(id)?;
        self.work[id].is_flushed = true;
        self.work[id].transfers.iter_mut().for_each(Transfer::settle);
        Ok(())
    }

    /// Takes the result of a request or a batch.
    pub fn see(&mut self, id: usize, reply: Reply) -> Checked {
        if let Some((_, first)) = &self.work[id].seen {
            ensure!(*first == reply, "the result of work {id} has changed from {first:?}");
            return Ok(());
        }
        let (now, is_ok) = (self.tick(), reply.outcome == Outcome::OK);
        self.work[id].seen = Some((now, reply));
        self.check(id)?;
        if self.work[id].kind == Kind::Flush {
            self.see_flush(id, is_ok)?;
        } else if is_ok {
            self.prove(id, "it has succeeded")?;
            self.work[id].transfers.iter_mut().for_each(|transfer| transfer.effect = Effect::Whole);
        } else if self.work[id].has_done_nothing() {
            let is_broken = self.work[id].outcome() == Some(Outcome::FENCE_BROKEN);
            let idle =
                self.work[id].transfers.iter_mut().filter(|transfer| transfer.is_put || is_broken);
            idle.for_each(|transfer| transfer.effect = Effect::Nothing);
        }
        self.end(id)
    }

    fn see_flush(&mut self, flush: usize, is_ok: bool) -> Checked {
        let mut is_covered_earlier = false;
        for id in self.before(flush).into_iter().rev() {
            let work = &self.work[id];
            is_covered_earlier |= work.kind == Kind::Flush;
            if is_ok {
                if !is_covered_earlier
                    && !self.may_be_acknowledged(work, self.work[flush].submitted)
                {
                    ensure!(
                        work.outcome().is_none_or(|it| it == Outcome::OK),
                        "the flush has not reported work {id}"
                    );
                    self.prove(id, "the next flush has succeeded")?;
                }
                self.flush(id)?;
            } else if work.kind == Kind::Silent {
                self.end(id)?;
            }
        }
        Ok(())
    }

    /// Takes the result of one task, and whether any of its bytes have arrived.
    pub fn see_task(
        &mut self,
        id: usize,
        task: usize,
        outcome: Outcome,
        has_bytes: bool,
    ) -> Checked {
        let has_lost_slices = !self.losses(self.work[id].endpoint).is_empty();
        let transfer = &mut self.work[id].transfers[task];
        if outcome == Outcome::OK {
            transfer.effect = Effect::Whole;
        } else if !has_bytes && !has_lost_slices {
            transfer.effect = Effect::Nothing;
        }
        if outcome != Outcome::INDETERMINATE {
            transfer.settle();
        }
        let region = transfer.remote.region;
        if outcome == Outcome::OK { self.reach(id, &[region]) } else { Ok(()) }
    }

    /// Takes note that the peer has read the notification of this work.
    pub fn deliver(&mut self, id: usize) -> Checked {
        ensure!(!self.work[id].is_delivered, "the notification of work {id} has arrived twice");
        self.work[id].is_delivered = true;
        self.prove(id, "its notification has arrived")?;
        let (kind, fences) = (self.work[id].kind, self.work[id].fences);
        for other in self.work_of(self.work[id].endpoint) {
            let work = &mut self.work[other];
            let is_overtaken = other < id && work.is_due() || other > id && work.is_delivered;
            let are_ordered = kind == Kind::Notify && work.kind == Kind::Notify;
            ensure!(
                !(are_ordered && is_overtaken),
                "the notifications of work {id} and {other} are out of order"
            );
            if other == id || work.fences < fences {
                work.transfers
                    .iter_mut()
                    .filter(|it| it.effect == Effect::Whole)
                    .for_each(Transfer::settle);
            }
        }
        Ok(())
    }

    /// Takes note that an endpoint has ended, with all of its work.
    pub fn end_endpoint(&mut self, endpoint: usize) -> Checked {
        self.endpoints[endpoint].has_ended = true;
        self.work_of(endpoint).into_iter().try_for_each(|id| self.end(id))
    }

    /// Takes note that a close has succeeded, so that nothing was lost of which the program has not heard.
    pub fn see_close(&mut self, endpoint: usize) -> Checked {
        let is_connection_lost = self.losses(endpoint).contains(Outcome::DISCONNECTED);
        let mut may_have_heard = self.endpoints[endpoint].is_forced;
        for id in self.work_of(endpoint).into_iter().rev() {
            let work = &self.work[id];
            let has_failed = work.outcome().is_some_and(|outcome| outcome != Outcome::OK);
            if work.kind == Kind::Flush {
                may_have_heard |= has_failed;
            } else if !may_have_heard
                && !has_failed
                && work.cancels.is_empty()
                && !self.may_be_acknowledged(work, Time::MAX)
            {
                self.prove(id, "the close has succeeded")?;
                self.work[id].is_confirmed = true;
            }
            if !is_connection_lost {
                self.flush(id)?;
            }
        }
        Ok(())
    }

    /// Takes note that nothing more of the peer's lands, except perhaps in the regions that it maps.
    pub fn see_revoke(&mut self, endpoint: usize, is_still_mapped: bool) {
        for id in self.work_of(endpoint ^ 1) {
            // A get that has been served may still be filling its buffer with what it has read.
            for transfer in self.work[id].transfers.iter_mut().filter(|transfer| transfer.is_put) {
                transfer.is_quiet_remotely |=
                    !(is_still_mapped && self.regions[transfer.remote.region].is_mappable);
            }
        }
    }
}

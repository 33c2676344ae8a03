//! All that the checkers know: what was submitted, what memory showed and when, what was reported,
//! and which faults were injected.

mod area;
mod memory;
mod work;

use std::cell::RefCell;
use std::fmt;
use std::ops::Index;
use std::rc::Rc;

use tidewire_core::{Failure, Reason};

use crate::rule::{Rule, Violation};
pub use area::AreaId;
pub(crate) use area::{Actor, Area, Claim, User};
pub use memory::TracedMemory;
pub use work::{Accesses, End, Kind, Work, WorkId};
pub(crate) use work::{Place, Role};

/// Numbers the facts of a run, in the order in which they happened.
pub type Tick = u64;

/// One end of a connection. The two ends of one are numbered 2n and 2n + 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SideId(pub(crate) usize);

impl SideId {
    /// The other end.
    pub const fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// What happened to an endpoint.
#[derive(Debug, Default)]
pub struct Side {
    pub(crate) node: usize,
    pub(crate) lanes: u16,
    pub(crate) fences: Vec<Tick>,
    pub(crate) acknowledgements: Vec<Tick>,
    /// The notifications that its peer has read.
    pub(crate) delivered: Vec<WorkId>,
    /// When it was asked to close.
    pub(crate) closed: Option<Tick>,
    /// When it was aborted.
    pub(crate) aborted: Option<Tick>,
    /// When it was asked to revoke its peer's access.
    pub(crate) revoked: Option<Tick>,
    /// When its node stopped, and the time then.
    pub(crate) stopped: Option<(Tick, u64)>,
    /// When its node went on.
    pub(crate) resumed: Option<Tick>,
    /// Its worker's settings.
    pub(crate) timeout_us: u64,
    pub(crate) failover: bool,
    /// When its control channel was cut.
    pub(crate) cut: Option<Tick>,
    /// When one of its lanes was first harmed on purpose.
    pub(crate) harmed: Option<Tick>,
    /// When it was reported connected.
    pub connected: Option<Tick>,
    /// When it was reported disconnected.
    pub disconnected: Option<Tick>,
    /// The failure of work that its worker told of only as it ended.
    pub lost: Option<Failure>,
    /// When it hung up, and why.
    pub ended: Option<(Tick, Reason)>,
}

/// The record of one run.
#[derive(Default)]
pub struct History {
    pub(crate) works: Vec<Work>,
    pub(crate) sides: Vec<Side>,
    pub(crate) areas: Vec<Area>,
    /// Whether timeouts are so short that ordinary delays exceed them.
    pub(crate) has_short_timeouts: bool,
    /// Whether some rails do not reach each other.
    pub(crate) has_planes: bool,
    /// Whether some node lies.
    pub(crate) hostile: bool,
    /// When all faults had been healed, and all their consequences had passed.
    pub(crate) healed: Option<Tick>,
    /// The first violation that was plain when it happened.
    pub(crate) complaint: Option<Violation>,
    /// Whether each fact is printed as it is recorded.
    pub(crate) traced: bool,
    /// The clock, as of the last move.
    pub(crate) now_us: u64,
    /// The time from which no node that runs was kept waiting for a turn.
    pub(crate) fair_since_us: u64,
    /// When each node last posted anything, and the time then.
    pub(crate) posts: Vec<(Tick, u64)>,
    now: Tick,
}

thread_local! {
    static HISTORY: Rc<RefCell<History>> = Rc::default();
}

impl History {
    pub(crate) fn of_this_thread() -> Rc<RefCell<Self>> {
        HISTORY.with(Rc::clone)
    }
    /// Gives a fact its tick.
    pub(crate) fn note(&mut self, fact: fmt::Arguments<'_>) -> Tick {
        self.now += 1;
        if self.traced {
            println!("{:6} {fact}", self.now);
        }
        self.now
    }

    pub(crate) fn complain(&mut self, rule: Rule, what: String) {
        if self.hostile && matches!(rule, Rule::Data | Rule::Honest) {
            return;
        }
        let now = self.note(format_args!("VIOLATION: {what}"));
        self.complaint.get_or_insert(Violation { rule, what: format!("{what}, at {now}") });
    }

    /// Begins the record of a request, whose places and bytes are still to be filled in.
    pub(crate) fn begin(&mut self, side: SideId, kind: Kind) -> WorkId {
        let (id, node) = (WorkId(self.works.len()), self[side].node);
        self.note(format_args!("side {} begins work {}: {kind:x?}", side.0, id.0));
        let side = Some(side).filter(|_| kind != Kind::FlushAll);
        self.works.push(Work {
            id,
            kind,
            role: Role::Request,
            node,
            side,
            silent: false,
            epoch: side.map_or(0, |side| self[side].fences.len()),
            submitted: self.now,
            submitted_us: self.now_us,
            local: None,
            remote: None,
            targets: Vec::new(),
            ids: [None; 2],
            ids_read: None,
            id_corrupted: None,
            cancelled: None,
            expired: None,
            stopped_unposted: false,
            posted: None,
            merged: false,
            counted: 0,
            bytes: Vec::new(),
            garbled: None,
            applied: None,
            at_origin: Accesses::default(),
            at_target: Accesses::default(),
            ended: None,
            ended_us: 0,
            moved_us: 0,
            result: None,
        });
        id
    }

    /// Forgets `first` and all later work, which was refused.
    pub(crate) fn retract(&mut self, first: WorkId) {
        if self.works.drain(first.0..).any(|work| work.at_target.first.is_some()) {
            self.complain(Rule::Once, format!("work {} was refused, but done", first.0));
        }
        self.areas.iter_mut().for_each(|area| area.disown(first));
    }

    pub(crate) fn end(&mut self, work: WorkId, result: Result<u64, Failure>) {
        let now = self.note(format_args!("work {} ends: {result:?}", work.0));
        let work = &mut self.works[work.0];
        (work.ended, work.ended_us, work.result) = (Some(now), self.now_us, Some(result));
        work.moved_us = self.posts[work.node].1;
    }

    /// Notes in the field `cause` that `work`, with any tasks of its own, is stopped from now on.
    pub(crate) fn stop(&mut self, work: WorkId, cause: fn(&mut Work) -> &mut Option<Tick>) {
        let now = self.note(format_args!("work {} is stopped", work.0));
        let last = work.0 + self.tasks_of(&self[work]).len();
        for work in self.works[work.0..=last].iter_mut().filter(|work| work.ended.is_none()) {
            work.stopped_unposted |= self.posts[work.node].0 < work.submitted;
            cause(work).get_or_insert(now);
        }
    }

    /// The tasks of a batch. Other work has none.
    pub fn tasks_of(&self, work: &Work) -> &[Work] {
        let Role::Batch { tasks, .. } = work.role else { return &[] };
        &self.works[work.id.0 + 1..][..tasks]
    }

    /// The tasks with which `work` may share a slice, itself included.
    pub(crate) fn slice_sharers<'h>(&'h self, work: &'h Work) -> &'h [Work] {
        match work.role {
            Role::Task { batch } if self.merges(batch) => {
                let mut runs = self.tasks_of(&self[batch]).chunk_by(|one, next| next.adjoins(one));
                runs.find(|run| run[run.len() - 1].id >= work.id).expect("it is in its batch")
            }
            _ => std::slice::from_ref(work),
        }
    }

    pub(crate) fn merges(&self, batch: WorkId) -> bool {
        matches!(self[batch].role, Role::Batch { merges: true, .. })
    }

    /// Notes that every connection of `node`, or of any node, may have had a lane harmed, and when.
    pub(crate) fn harm(&mut self, node: Option<usize>, fact: fmt::Arguments<'_>) -> Tick {
        let now = self.note(fact);
        for side in self.sides.iter_mut().filter(|side| node.is_none_or(|node| side.node == node)) {
            side.harmed.get_or_insert(now);
        }
        now
    }

    /// Every request that is not a flush.
    pub(crate) fn operations(&self) -> impl Iterator<Item = &Work> {
        self.works.iter().filter(|work| !work.is_flush())
    }

    /// The operations of the same side that a fence separates from `later`.
    pub(crate) fn fenced_before(&self, later: &Work) -> impl Iterator<Item = &Work> {
        self.works[..later.id.0].iter().filter(|earlier| {
            earlier.side == later.side && earlier.epoch < later.epoch && !earlier.is_flush()
        })
    }

    /// Whether work of `side` waits for work before its fence.
    pub(crate) fn has_work_behind_fence(&self, side: SideId) -> bool {
        let is_under_way = |work: &Work| !work.silent && work.ended.is_none();
        let mut waiting = self.operations().filter(|work| work.side == Some(side));
        waiting.any(|work| is_under_way(work) && self.fenced_before(work).any(is_under_way))
    }

    /// The flushes that must wait for `work`, in the order of their submission.
    pub(crate) fn flushes_of(&self, work: &Work) -> impl Iterator<Item = &Work> {
        self.works[work.id.0..].iter().filter(|flush| match flush.kind {
            Kind::Flush => flush.side == work.side,
            Kind::FlushAll => flush.node == work.node,
            _ => false,
        })
    }

    /// Whether the failure of `work` may have been acknowledged before `later`. A cancel is known from
    /// when it is made. Nobody can tell when silent work fails, so any acknowledgement after it may be
    /// meant for it.
    pub(crate) fn may_be_acknowledged(&self, work: &Work, later: &Work) -> bool {
        // A task fails for the rest of the endpoint with its batch.
        let mates = self.slice_sharers(work).iter().chain(self.tasks_of(work)).chain([work]);
        let cancelled = mates.filter_map(|mate| mate.cancelled).min();
        let known = [work.silent.then_some(work.submitted), cancelled, work.ended];
        let acknowledgements = &self.side_of(work).acknowledgements;
        let is_between =
            |known| acknowledgements.iter().any(|&at| known < at && at < later.submitted);
        known.into_iter().flatten().any(is_between)
    }

    /// The side of a request that has one.
    pub(crate) fn side_of(&self, work: &Work) -> &Side {
        &self[work.side.expect("only a flush of a whole worker has no side")]
    }

    /// Both ends of the connection that `side` belongs to.
    pub(crate) fn connection(&self, side: SideId) -> [&Side; 2] {
        [&self[side], &self[side.peer()]]
    }

    /// Whether the side ended other than by its own graceful close, before the faults were healed.
    pub(crate) fn was_forced(&self, side: SideId) -> bool {
        self[side].ended.is_some_and(|(ended, reason)| {
            let has_peer_left = self[side.peer()].ended.is_some_and(|(left, _)| left < ended);
            let is_own = reason == Reason::Closed || reason == Reason::Incomplete && !has_peer_left;
            !is_own && self.healed.is_none_or(|healed| ended < healed)
        })
    }
}

impl Index<WorkId> for History {
    type Output = Work;

    fn index(&self, work: WorkId) -> &Work {
        &self.works[work.0]
    }
}

impl Index<SideId> for History {
    type Output = Side;

    fn index(&self, side: SideId) -> &Side {
        &self.sides[side.0]
    }
}

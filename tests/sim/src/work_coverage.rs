//! Rare situations that show in the record of one piece of work.

use tidewire_core::{Failure, Traits};

use crate::history::{AreaId, History, Kind, Work};

type WorkSituation = (&'static str, fn(&History, &Work) -> bool);

pub(crate) const WORK_SITUATIONS: [WorkSituation; 32] = [
    ("a put landed after its completion", |_, work| {
        work.kind == Kind::Put && work.succeeded() && work.landed() > work.ended
    }),
    ("a put landed twice", |_, work| {
        work.kind == Kind::Put && work.landed().is_some() && work.at_target.last > work.landed()
    }),
    ("a put landed after its endpoint ended", |history, work| {
        let ended = || history.side_of(work).ended.map(|(ended, _)| ended);
        work.kind == Kind::Put && ended().is_some() && work.at_target.last > ended()
    }),
    ("an indeterminate atomic was applied", |_, work| {
        work.applied.is_some() && work.failure() == Some(Failure::Indeterminate)
    }),
    ("silent work failed", |_, work| work.silent && work.failed()),
    ("a flush failed", |_, work| work.kind == Kind::Flush && work.failed()),
    ("a flush of a worker failed", |_, work| work.kind == Kind::FlushAll && work.failed()),
    ("a notification was behind a broken fence", |_, work| {
        work.kind == Kind::Notify && work.failure() == Some(Failure::FenceBroken)
    }),
    ("work ran behind an acknowledged failure", |history, work| {
        work.moves_data() && work.succeeded() && history.fenced_before(work).any(Work::failed)
    }),
    ("work ran on 64 lanes", |history, work| {
        work.moves_data() && work.succeeded() && history.side_of(work).lanes == 64
    }),
    ("work ran on a region that some rails are far from", |history, work| {
        let has_far_rails = |area: &AreaId| history.areas[area.0].plan.far_rails != 0;
        work.succeeded()
            && work.targets.iter().any(has_far_rails)
            && history.side_of(work).lanes > 1
    }),
    ("a node worked on itself", |history, work| {
        work.succeeded() && work.side.is_some_and(|side| history[side.peer()].node == work.node)
    }),
    ("an operation was cancelled in part", |_, work| {
        !work.is_task() && work.was_cut_short() && work.at_sink().bytes > 0
    }),
    ("a notification was cancelled", |_, work| {
        work.kind == Kind::Notify && !work.is_batch() && work.was_cut_short()
    }),
    ("a task was cancelled before it was dispatched", |_, work| {
        work.is_task() && work.stopped_unposted && work.was_cut_short()
    }),
    ("a task was cancelled in part", |_, work| {
        work.is_task() && work.failure() == Some(Failure::Cancelled) && work.counted > 0
    }),
    ("a task timed out in part", |_, work| {
        work.is_task() && work.failure() == Some(Failure::TimedOut) && work.counted > 0
    }),
    ("a cancelled task drained and completed", |_, work| {
        work.is_task() && work.succeeded() && work.cancelled.is_some() && work.moves_data()
    }),
    ("a task was cancelled with one that it merged with", |_, work| {
        work.failure() == Some(Failure::Cancelled) && work.is_task() && work.cancelled.is_none()
    }),
    ("bytes of a task landed after its cancel", |_, work| {
        work.is_task() && work.was_cut_short() && work.stopped() < work.at_sink().last
    }),
    ("a task to a region without keys was cancelled in part", |history, work| {
        let is_unkeyed = work.targets.iter().any(|area| !history.areas[area.0].plan.keyed);
        work.is_task() && work.was_cut_short() && work.counted > 0 && is_unkeyed
    }),
    ("a task to a relaxed region completed", |history, work| {
        let traits = |area: &AreaId| history.areas[area.0].plan.traits;
        let is_relaxed = work.targets.iter().any(|area| traits(area).contains(Traits::RELAXED));
        work.is_task() && work.kind == Kind::Put && work.succeeded() && is_relaxed
    }),
    ("a task completed after bytes of it had landed twice", |_, work| {
        work.is_task() && work.succeeded() && work.at_sink().last > work.landed()
            || work.is_task() && work.succeeded() && work.posted > work.landed()
    }),
    ("an indeterminate task landed after its end", |_, work| {
        work.is_task() && work.at_target.last > work.ended
    }),
    ("tasks merged", |_, work| work.merged && !work.is_block_list()),
    ("blocks merged", |_, work| work.merged && work.is_block_list()),
    ("a block list was cancelled in part", |_, work| {
        work.is_block_list() && work.was_cut_short() && work.counted > 0
    }),
    ("a changed id failed a block list", |_, work| {
        work.id_corrupted.is_some() && work.failure() == Some(Failure::LocalMemory)
    }),
    ("the notification of a batch arrived", |_, work| work.is_batch() && work.landed().is_some()),
    ("the notification of a batch was withheld", |history, work| {
        work.kind == Kind::Notify && history.tasks_of(work).iter().any(Work::failed)
    }),
    ("work waited out the timeout for a peer that had stopped", |history, work| {
        let has_stopped = work.side.is_some_and(|side| history[side.peer()].stopped.is_some());
        has_stopped && !history.has_short_timeouts && work.ended_us > work.submitted_us + 1_000_000
    }),
    ("the work of a stopped peer was cut off by a revocation", |history, work| {
        work.moves_data()
            && work.landed().is_none()
            && work.side.is_some_and(|side| {
                let [own, owner] = history.connection(side);
                own.stopped.is_some_and(|(stopped, _)| Some(stopped) < owner.revoked)
            })
    }),
];

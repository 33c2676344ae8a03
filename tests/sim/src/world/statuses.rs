//! Watching the statuses of a node's batches, after every call that could change them.

use tidewire_core::{BatchId, Error, Failure, Object, Status, Traits};

use super::node::Worker;
use crate::history::{Area, History, Kind, WorkId};
use crate::rule::Rule;

struct Batch {
    id: BatchId,
    work: WorkId,
    deadline_us: Option<u64>,
    is_reported: bool,
}

/// The batches that have not been freed.
#[derive(Default)]
pub(super) struct Batches {
    batches: Vec<Batch>,
    /// Tasks are asked for in either direction by turns, since the worker finds them from the last.
    is_backwards: bool,
}

impl Batches {
    pub fn add(&mut self, id: BatchId, work: WorkId, deadline_us: Option<u64>) {
        self.batches.push(Batch { id, work, deadline_us, is_reported: false });
    }

    pub fn id(&self, work: WorkId) -> Option<BatchId> {
        self.batches.iter().find(|batch| batch.work == work).map(|batch| batch.id)
    }

    /// Notes the deadlines that have passed, just before the worker is told the time.
    pub fn expire(&mut self, history: &mut History) {
        for batch in &mut self.batches {
            if batch.deadline_us.take_if(|at_us| *at_us <= history.now_us).is_some() {
                history.stop(batch.work, |work| &mut work.expired);
            }
        }
    }

    /// Records every status.
    pub fn watch(&mut self, worker: &mut Worker<'_>, history: &mut History) {
        self.is_backwards ^= true;
        for &Batch { id, work, deadline_us, .. } in &self.batches {
            let (count, mut bytes) = (history.tasks_of(&history[work]).len(), 0);
            for turn in 0..count {
                let rank = if self.is_backwards { count - 1 - turn } else { turn };
                let (task, status) = (WorkId(work.0 + 1 + rank), worker.task_status(id, rank));
                record(history, task, status.expect("the batch has not been freed"));
                // A put counts what is acknowledged, which is visible once it has a known result. So
                // does a get where there may be a device.
                let is_on_device = |area: &Area| area.plan.traits.contains(Traits::DEVICE);
                let is_visible = history[task].kind == Kind::Get
                    && !history.areas.iter().any(is_on_device)
                    || history[task].result.is_some_and(|end| end != Err(Failure::Indeterminate));
                if is_visible && history[task].counted > history[task].at_sink().bytes {
                    let what = format!("{} counts bytes that have not arrived", history[task]);
                    history.complain(Rule::Honest, what);
                }
                bytes += history[task].counted;
            }
            record(history, work, worker.batch_status(id).expect("the batch has not been freed"));

            let (batch, timings) = (&history[work], worker.batch_timings(id));
            let is_timed = timings.is_ok_and(|timings| {
                timings.total_us.is_some() == batch.ended.is_some()
                    && timings.queued_us.max(timings.total_us).unwrap_or(0)
                        <= history.now_us - batch.submitted_us
            });
            let deadline_us = deadline_us.filter(|_| batch.ended.or(batch.cancelled).is_none());
            if batch.counted != bytes || !is_timed {
                let what = format!("{batch} has {timings:?}, and tasks that count {bytes} bytes");
                history.complain(Rule::Honest, what);
            } else if deadline_us.is_some_and(|at| worker.deadline_us().is_none_or(|own| own > at))
            {
                history.complain(Rule::Timely, format!("no call is asked for when {batch} is due"));
            }
        }
    }

    /// Takes the batches that have ended, each of which must come once.
    pub fn take_ended(&mut self, worker: &mut Worker<'_>, history: &mut History) {
        while let Some(id) = worker.ended_batch() {
            match self.batches.iter_mut().find(|batch| batch.id == id && !batch.is_reported) {
                Some(batch) => batch.is_reported = true,
                None => history.complain(Rule::Once, format!("{id:?} was reported again")),
            }
        }
        for batch in &self.batches {
            if batch.is_reported != history[batch.work].ended.is_some() {
                let what = format!("{} is reported: {}", history[batch.work], batch.is_reported);
                history.complain(Rule::Once, what);
            }
        }
    }

    /// Asks for every batch to be freed, which those that are pending must refuse.
    pub fn free(&mut self, worker: &mut Worker<'_>, history: &mut History) {
        self.batches.retain(|&Batch { id, work, .. }| {
            let answers = (worker.free_batch(id), worker.batch_status(id).err());
            let expected = match history[work].ended {
                Some(_) => (Ok(()), Some(Error::Stale(Object::Batch))),
                None => (Err(Error::Busy(Object::Batch)), None),
            };
            if answers != expected {
                history.complain(Rule::Once, format!("freeing {} gave {answers:?}", history[work]));
            }
            answers.0.is_err()
        });
    }
}

/// A status only counts upwards, and never changes once it has ended.
fn record(history: &mut History, id: WorkId, status: Status) {
    let (work, result) = (&history[id], status.result.map(|result| result.map(|()| 0)));
    if (work.result, work.counted) == (result, status.bytes) {
        return;
    }
    if work.ended.is_some() || status.bytes < work.counted {
        return history.complain(Rule::Once, format!("the status of {work} became {status:?}"));
    }
    history.works[id.0].counted = status.bytes;
    if let Some(result) = result {
        history.end(id, result);
    }
}

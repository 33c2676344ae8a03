//! A task counts the bytes that arrived, and a batch's result agrees with those of its tasks.

use tidewire_core::Failure;

use super::{Verdict, causes};
use crate::history::{History, Kind, Work};

pub(super) fn check(history: &History) -> Verdict {
    for batch in history.works.iter().filter(|work| work.is_batch()) {
        let tasks = history.tasks_of(batch);
        for task in tasks {
            demand!(task.ended < batch.ended, "{batch} did not wait for {task}");
            demand!(
                !task.merged || history.merges(batch.id),
                "{task} merged though its batch forbids that"
            );
            let arrived = task.at_sink().bytes;
            demand!(
                task.counted == arrived || task.counted < arrived && !is_exact(history, task),
                "{arrived} of {task} arrived"
            );
            if batch.at_target.first.is_some() {
                demand!(task.succeeded(), "the notification of {batch} came without {task}");
            }
        }
        let has = |failure| tasks.iter().any(|task| task.failure() == failure);
        if has(Some(Failure::Indeterminate)) {
            demand!(batch.failure() == Some(Failure::Indeterminate), "{batch} hid a doubt");
        } else if tasks.iter().any(Work::failed) {
            demand!(batch.failed() && has(batch.failure()), "{batch} differs from its tasks");
            let is_cancel = |work: &Work| work.failure() == Some(Failure::Cancelled);
            let hides =
                is_cancel(batch) && tasks.iter().any(|task| task.failed() && !is_cancel(task));
            demand!(!hides, "the cancel of {batch} hid a failure");
        }
    }
    Ok(())
}

/// Whether the task's count must equal the bytes that arrived. Otherwise it need only be no higher.
fn is_exact(history: &History, task: &Work) -> bool {
    match task.failure() {
        None | Some(Failure::FenceBroken) => true,
        Some(Failure::Disconnected) => task.kind == Kind::Put,
        Some(Failure::Cancelled | Failure::TimedOut) => !causes::may_lose_count(history, task),
        Some(_) => false,
    }
}

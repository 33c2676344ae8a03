//! **Visible.** When a flush or a graceful close ends, the data before it is in memory. So is
//! that of a task when it completes, or when the notification of its batch is read.

use tidewire_core::Reason;

use super::Verdict;
use crate::history::{History, Role};

pub(super) fn check(history: &History) -> Verdict {
    for work in history.operations().filter(|work| !work.failed()) {
        if let Role::Task { batch } = work.role {
            for told in work.ended.into_iter().chain(history[batch].at_target.first) {
                demand!(work.landed_before(told), "{work} had not landed by {told}");
            }
        }
        let is_forced = work.side.is_some_and(|side| history.was_forced(side));
        for (rank, flush) in history.flushes_of(work).enumerate() {
            // For an endpoint that is lost, only the next flush promises anything, and only if it
            // succeeds.
            let vouches = !is_forced || rank == 0 && flush.succeeded();
            if let Some(ended) = flush.ended.filter(|_| vouches) {
                demand!(work.landed_before(ended), "{work} had not landed by the end of {flush}");
            }
        }
        if let Some((ended, Reason::Closed)) = history.side_of(work).ended {
            demand!(work.landed_before(ended), "{work} had not landed by the close at {ended}");
        }
    }
    Ok(())
}

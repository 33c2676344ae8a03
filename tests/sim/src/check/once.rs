//! **Once.** Every accepted request ends. A second ending, and a pool that stays short, are
//! reported at the moment when they show.

use super::Verdict;
use crate::history::History;

pub(super) fn check(history: &History) -> Verdict {
    for work in history.works.iter().filter(|work| !work.silent) {
        demand!(work.ended.is_some(), "{work} never ended");
        if let Some((ended, _)) = work.side.and_then(|side| history[side].ended) {
            demand!(
                work.ended_before(ended),
                "{work} outlived its endpoint, which ended at {ended}"
            );
        }
    }
    for work in history.operations().filter(|work| !work.silent) {
        for flush in history.flushes_of(work) {
            demand!(work.ended < flush.ended, "{flush} did not wait for {work}");
        }
    }
    Ok(())
}

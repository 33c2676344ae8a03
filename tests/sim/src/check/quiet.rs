//! **Quiet.** Nothing touches the local buffer of a request that has ended, nor the remote range of
//! one that a flush has covered, nor either range of a task that has ended with a known result.

use tidewire_core::Failure;

use super::Verdict;
use crate::history::{History, Kind, Work};

pub(super) fn check(history: &History) -> Verdict {
    for work in history.operations().filter(|work| work.kind != Kind::Notify) {
        if let Some(last) = work.at_origin.last.max(work.ids_read) {
            let flushed = history.flushes_of(work).filter_map(|flush| flush.ended);
            let hung_up = history.side_of(work).ended.map(|(ended, _)| ended);
            for over in flushed.chain(work.ended).chain(hung_up) {
                demand!(last < over, "{work} was over at {over}, but used its buffer at {last}");
            }
        }
        let Some(last) = work.at_target.last.filter(|_| !work.is_expired_get()) else { continue };
        // The late packets of an endpoint that ended by force may land until the peer has noticed.
        let is_forced = work.side.is_some_and(|side| history.was_forced(side));
        let is_poison = match work.failure() {
            Some(Failure::Indeterminate) => false,
            Some(Failure::Revoked) => true,
            // The peer may still read for a get that has lost its endpoint. Nothing comes of that.
            Some(_) if work.kind == Kind::Get && is_forced => false,
            _ => work.is_task(),
        };
        demand!(!is_poison || !work.ended_before(last), "{work} reached the peer at {last}");
        // Once a flush has failed for an endpoint that ended by force, later flushes promise
        // nothing about that endpoint.
        let is_told = |flush: &Work| {
            history.flushes_of(work).any(|it| it.failed() && it.ended_before(flush.submitted))
        };
        let vouches = |flush: &&Work| !is_forced || flush.succeeded() && !is_told(flush);
        for flush in history.flushes_of(work).filter(vouches) {
            let is_lost = is_forced && !work.succeeded();
            demand!(
                is_lost || !flush.ended_before(last),
                "{work} reached the peer at {last}, after {flush}"
            );
        }
    }
    Ok(())
}

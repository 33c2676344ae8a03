//! A flush fails if something has failed since the flush before and has not been acknowledged, and not
//! without such a reason. A close fails if the application has not seen a failure.

use tidewire_core::{Failure, Reason};

use super::{Verdict, causes};
use crate::history::{History, Kind, SideId, Work};

pub(super) fn check(history: &History) -> Verdict {
    for work in history.operations().filter(|work| work.failed()) {
        if let Some(flush) = history.flushes_of(work).next() {
            demand!(
                !flush.succeeded() || history.may_be_acknowledged(work, flush),
                "{flush} hid the failure of {work}"
            );
        }
    }
    for flush in history.works.iter().filter(|work| work.is_flush() && work.failed()) {
        demand!(has_reason(history, flush), "{flush} had no reason to fail");
    }
    for work in history.operations().filter(|work| !work.is_task()) {
        let is_own = matches!(work.failure(), None | Some(Failure::Cancelled));
        if let (Some((closed, Reason::Closed)), false) = (history.side_of(work).ended, is_own) {
            demand!(work.ended_before(closed), "a close hid the failure of {work}");
        }
    }
    Ok(())
}

fn has_reason(history: &History, flush: &Work) -> bool {
    let is_lost = |side: SideId| {
        flush.ended.is_some_and(|ended| causes::may_lose_endpoint(history, side, ended))
    };
    // Flushes of a worker that overlap share their failures.
    let speaks_for = |covering: &Work| {
        covering.id == flush.id
            || [covering.kind, flush.kind] == [Kind::FlushAll; 2]
                && covering.node == flush.node
                && !flush.ended_before(covering.submitted)
    };
    let mut unreported = history.operations().filter(|work| {
        history.flushes_of(work).any(speaks_for)
            && !history.flushes_of(work).any(|earlier| has_told(earlier, flush))
    });
    let mut sides = (0..history.sides.len()).map(SideId).filter(|&side| match flush.kind {
        Kind::FlushAll => {
            history[side].node == flush.node
                && history[side].ended.is_none_or(|(ended, _)| flush.submitted < ended)
        }
        _ => flush.side == Some(side),
    });
    let is_failed = |work: &Work| {
        causes::may_have_failed(history, work) && !is_acknowledged(history, work, flush)
    };
    unreported.any(|work| is_failed(work) || work.side.is_some_and(is_lost)) || sides.any(is_lost)
}

/// Whether `work` was acknowledged after its end, and before `flush` or any other that it overlaps.
fn is_acknowledged(history: &History, work: &Work, flush: &Work) -> bool {
    let first = history.flushes_of(work).next().unwrap_or(flush);
    let mut acknowledgements = history.side_of(work).acknowledgements.iter();
    acknowledgements.any(|&at| work.ended_before(at) && at < first.submitted)
}

/// Whether `earlier` has already reported what `flush` might. Flushes that overlap may both do so.
fn has_told(earlier: &Work, flush: &Work) -> bool {
    earlier.ended_before(flush.submitted)
}

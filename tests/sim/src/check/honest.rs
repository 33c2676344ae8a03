//! A failure says what is true, and an injected fault explains it.

use tidewire_core::{Failure, Reason};

use super::{Verdict, causes};
use crate::history::{History, Kind, SideId, Tick, Work};

pub(super) fn check(history: &History) -> Verdict {
    for work in history.operations().filter(|work| work.failed()) {
        demand!(
            history.healed.is_none_or(|healed| work.submitted < healed),
            "{work} failed after every fault had been healed"
        );
        // A batch with a failed task is left to the checker of batches.
        if history.tasks_of(work).iter().any(Work::failed) {
            continue;
        }
        let is_explained = match (work.failure(), work.side, work.ended) {
            (Some(failure), Some(side), Some(ended)) => {
                explains(history, work, failure, side, ended)
            }
            _ => causes::has_reason_to_fail(history, work),
        };
        demand!(is_explained, "no fault explains why {work} failed");
        let is_harmless = match work.failure() {
            Some(Failure::FenceBroken) => work.at_target.first.is_none(),
            Some(Failure::Disconnected) if work.is_task() => true,
            Some(Failure::Disconnected) => work.kind == Kind::Get || work.at_target.first.is_none(),
            _ => true,
        };
        demand!(is_harmless, "{work} took effect");
    }
    for side in (0..history.sides.len()).map(SideId) {
        if let Some((ended, reason)) = history[side].ended {
            demand!(
                is_reason(history, side, reason, ended),
                "no fault explains why side {} ended as {reason:?} at {ended}",
                side.0
            );
        }
    }
    Ok(())
}

fn explains(history: &History, work: &Work, failure: Failure, side: SideId, ended: Tick) -> bool {
    let lost_lane = || causes::may_lose_lane(history, side, ended);
    let lost_endpoint = || causes::may_lose_endpoint(history, side, ended);
    let is_atomic = matches!(work.kind, Kind::Atomic(_));
    let any_mate = |has: fn(&Work) -> bool| history.slice_sharers(work).iter().any(has);
    match failure {
        Failure::Cancelled => any_mate(|mate| mate.cancelled.is_some()),
        Failure::TimedOut => work.expired.is_some(),
        Failure::Revoked => causes::is_before(history[side.peer()].revoked, ended),
        Failure::WrongKey => causes::has_wrong_key(history, work, ended),
        Failure::LocalMemory => {
            work.id_corrupted.is_some() || any_mate(|mate| mate.at_origin.faulted)
        }
        Failure::RemoteMemory => any_mate(|mate| mate.at_target.faulted),
        // The checker of fences finds the cause of this failure.
        Failure::FenceBroken => true,
        // Work on a lost lane is replayed, unless it is an atomic, or its only lane also carried
        // work from behind its fence.
        Failure::Indeterminate => {
            let is_late_put = work.kind == Kind::Put && work.expired.is_some();
            is_late_put || lost_endpoint() || lost_lane() && (is_atomic || history[side].lanes == 1)
        }
        Failure::Disconnected => lost_endpoint() || lost_lane() && is_atomic,
        // The work has used up its retries.
        Failure::Device(cause) => !cause.blames_work() && lost_lane(),
        _ => false,
    }
}

fn is_reason(history: &History, side: SideId, reason: Reason, ended: Tick) -> bool {
    let [own, peer] = history.connection(side);
    let has_peer_ended =
        peer.ended.is_some() || peer.closed.or(peer.aborted).or(peer.revoked).is_some();
    match reason {
        Reason::Closed => own.closed.is_some(),
        // The peer may have closed at the same time.
        Reason::Incomplete => {
            let mut works = history.works.iter().filter(|work| work.side == Some(side));
            let may_be_lost = |work: &Work| {
                causes::may_have_failed(history, work)
                    || work.kind == Kind::Notify && causes::may_lose_notification(history, work)
            };
            own.closed.is_some() && works.any(may_be_lost)
        }
        Reason::Aborted => own.aborted.is_some(),
        Reason::Revoked => own.revoked.is_some(),
        Reason::PeerRevoked => peer.revoked.is_some(),
        Reason::PeerClosed => has_peer_ended,
        Reason::ControlLost => own.cut.is_some(),
        Reason::TimedOut => history.has_short_timeouts || causes::has_stopped(history, side, ended),
        // Without failover, the lanes that a peer closes can end it before the goodbye does.
        Reason::NoLane => {
            // The time to connect may run out after a pair of rails has failed its trial.
            let is_unjoined = own.connected.is_none() || peer.connected.is_none();
            causes::may_lose_lane(history, side, ended)
                || history.has_planes
                    && is_unjoined
                    && is_reason(history, side, Reason::TimedOut, ended)
                || !own.failover && peer.ended.is_some_and(|(_, why)| why != Reason::NoLane)
        }
        _ => false,
    }
}

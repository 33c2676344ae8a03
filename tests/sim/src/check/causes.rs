//! Which of the injected faults can excuse what.

use crate::history::{History, SideId, Tick, Work};

pub(super) fn is_before(fact: Option<Tick>, tick: Tick) -> bool {
    fact.is_some_and(|fact| fact < tick)
}

/// Whether a region that `work` names at the peer was deregistered by `tick`.
pub(super) fn has_wrong_key(history: &History, work: &Work, tick: Tick) -> bool {
    work.targets.iter().any(|area| is_before(history.areas[area.0].revoked, tick))
}

/// Whether a lane of the connection may have broken by `tick`. A wrong key breaks both its ends.
pub(super) fn may_lose_lane(history: &History, side: SideId, tick: Tick) -> bool {
    let mut works = history.works.iter().take_while(|work| work.submitted < tick);
    history.connection(side).iter().any(|side| is_before(side.harmed, tick))
        || works.any(|work| {
            [Some(side), Some(side.peer())].contains(&work.side)
                && has_wrong_key(history, work, tick)
        })
}

/// Whether the side ended by force, for a reason that had arisen by `tick`.
pub(super) fn may_lose_endpoint(history: &History, side: SideId, tick: Tick) -> bool {
    let [own, peer] = history.connection(side);
    let causes = [own.aborted, own.revoked, own.cut, peer.aborted, peer.revoked, peer.closed];
    history.was_forced(side)
        && (history.has_short_timeouts
            || causes.into_iter().any(|cause| is_before(cause, tick))
            || has_stopped(history, side, tick)
            || may_lose_lane(history, side, tick))
}

/// Whether either node of the connection had stopped by `tick`.
pub(super) fn has_stopped(history: &History, side: SideId, tick: Tick) -> bool {
    history.connection(side).iter().any(|side| is_before(side.stopped.map(|(at, _)| at), tick))
}

/// Whether bytes of `work` may have arrived without its worker learning of it.
pub(super) fn may_lose_count(history: &History, work: &Work) -> bool {
    let has_faulted = |mate: &Work| {
        mate.at_origin.faulted || mate.at_target.faulted || mate.id_corrupted.is_some()
    };
    history.slice_sharers(work).iter().any(has_faulted)
        || work.is_expired_get()
        || work.side.zip(work.ended).is_some_and(|(side, ended)| {
            may_lose_lane(history, side, ended) || may_lose_endpoint(history, side, ended)
        })
}

/// Whether a notification that reached the peer's rail may never be read.
pub(super) fn may_lose_notification(history: &History, notification: &Work) -> bool {
    notification.side.is_some_and(|side| {
        let peer = &history[side.peer()];
        history.was_forced(side)
            || history.was_forced(side.peer())
                && (history.has_short_timeouts
                    || has_stopped(history, side, Tick::MAX)
                    || peer.aborted.or(peer.revoked).or(peer.cut).or(peer.closed).is_some())
    })
}

/// Whether `work` failed, or is silent and had a reason to.
pub(super) fn may_have_failed(history: &History, work: &Work) -> bool {
    work.failure().is_some() || work.silent && has_reason_to_fail(history, work)
}

/// Whether any fault could have made the silent `work` fail.
pub(super) fn has_reason_to_fail(history: &History, work: &Work) -> bool {
    let over = history.flushes_of(work).filter_map(|flush| flush.ended).min().unwrap_or(Tick::MAX);
    work.at_origin.faulted
        || work.at_target.faulted
        || work.side.is_some_and(|side| {
            may_lose_lane(history, side, over) || may_lose_endpoint(history, side, over)
        })
        || work.at_target.first.is_none() && fence_may_be_broken(history, work)
}

/// Whether something before the fence of `later` may have failed, and was not acknowledged before
/// that fence.
pub(super) fn fence_may_be_broken(history: &History, later: &Work) -> bool {
    let side = history.side_of(later);
    let fence = later.epoch.checked_sub(1).map_or(0, |last| side.fences[last]);
    let acknowledged = side.acknowledgements.iter().rfind(|&&at| at < fence).map_or(0, |&at| at);
    history.fenced_before(later).any(|earlier| {
        let is_over = earlier.ended_before(acknowledged)
            || history.flushes_of(earlier).any(|flush| flush.ended_before(acknowledged));
        !is_over && may_have_failed(history, earlier)
    })
}

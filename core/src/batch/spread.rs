//! Which lane a slice goes on, and the quota that it takes there.
//!
//! A lane takes a slice only while it has fewer bytes posted than its rail's quota has left, so one
//! that stalls leaves half of what it found for the others. However many stall, a lane is sure of a part of
//! the quota, and one with no slice always takes one.

use super::Priority;
use crate::collections::ones;
use crate::endpoint::Peer;

/// Each lane may have the quota divided by this, whatever the others have.
const SURE_DIVISOR: u64 = 8;

/// How long each live lane is expected to take over its slices and `bytes` more. One whose speed is
/// not known is taken to be as fast as the fastest.
fn forecast<D, M>(peer: &Peer<D, M>, bytes: u32) -> impl Fn(usize) -> u64 {
    let pace = |ordinal: usize| peer.lanes[ordinal].meter.pace(peer.shared.now_us);
    let fastest = ones(peer.endpoint.live()).filter_map(pace).min().unwrap_or(1);
    move |ordinal| {
        let load_bytes = peer.lanes[ordinal].meter.load_bytes() + u64::from(bytes);
        load_bytes.saturating_mul(pace(ordinal).unwrap_or(fastest).into())
    }
}

/// Selects the live lanes that have quota for a slice, and leaves out those that would take twice as long over it as
/// waiting for the best lane would. Each priority sees half as much of a quota as the one above it.
#[inline]
pub(super) fn open_among<D, M>(
    peer: &Peer<D, M>,
    live: u64,
    bytes: u32,
    priority: Priority,
) -> u64 {
    let quota = peer.shared.config.rail_bytes_max >> priority as u32;
    let has_quota = |&ordinal: &usize| {
        let lane = &peer.lanes[ordinal];
        let posted_bytes = peer.shared.rail_counters[usize::from(lane.rail())].posted_bytes;
        let load_bytes = lane.meter.load_bytes();
        let wanted_bytes = load_bytes + u64::from(bytes);
        load_bytes == 0
            || wanted_bytes + posted_bytes <= quota
            || wanted_bytes <= quota / SURE_DIVISOR
    };
    let open = ones(live).filter(has_quota);
    if live & live.wrapping_sub(1) == 0 {
        return open.fold(0, |mask, ordinal| mask | 1 << ordinal);
    }
    let time = forecast(peer, bytes);
    let best = ones(live).map(&time).min().unwrap_or(0);
    open.filter(|&ordinal| time(ordinal) / 2 <= best).fold(0, |mask, ordinal| mask | 1 << ordinal)
}

/// The bytes that a lane may add, in slices of any length, before it has no quota for another.
pub(super) fn headroom<D, M>(peer: &Peer<D, M>, ordinal: usize, priority: Priority) -> u64 {
    let lane = &peer.lanes[ordinal];
    let used =
        lane.meter.load_bytes() + peer.shared.rail_counters[usize::from(lane.rail())].posted_bytes;
    let quota = peer.shared.config.rail_bytes_max >> priority as u32;
    (quota.saturating_sub(used) / 2)
        .max((quota / SURE_DIVISOR).saturating_sub(lane.meter.load_bytes()))
}

/// The units in flight on those of `lanes` that have slices.
pub(super) fn units_beside_slices<D, M>(peer: &Peer<D, M>, lanes: u64) -> u32 {
    let loaded = ones(lanes).map(|at| &peer.lanes[at]).filter(|lane| lane.meter.load_bytes() > 0);
    loaded.map(|lane| lane.posted.len() + lane.awaited.len()).sum()
}

/// The lane among `lanes` that is expected to finish a slice first.
#[inline]
pub(super) fn soonest<D, M>(peer: &Peer<D, M>, lanes: u64, bytes: u32) -> Option<usize> {
    if lanes & lanes.wrapping_sub(1) == 0 {
        return ones(lanes).next();
    }
    let time = forecast(peer, bytes);
    ones(lanes).min_by_key(|&ordinal| time(ordinal))
}

/// Counts slices that have been posted against their lane.
pub(super) fn charge<D, M>(peer: &mut Peer<D, M>, ordinal: usize, bytes: u64) {
    let lane = &mut peer.lanes[ordinal];
    lane.meter.load(bytes, peer.shared.now_us);
    peer.shared.rail_counters[usize::from(lane.rail())].charge(bytes);
}

/// Gives that back, when they have finished or were lost.
pub(super) fn discharge<D, M>(peer: &mut Peer<D, M>, ordinal: usize, bytes: u64) {
    let lane = &mut peer.lanes[ordinal];
    lane.meter.unload(bytes, peer.shared.now_us);
    peer.shared.rail_counters[usize::from(lane.rail())].posted_bytes -= bytes;
}

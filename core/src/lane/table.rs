//! Dealing out the worker's lanes. Each endpoint has a run of neighbours.

use super::Lane;
use crate::index::EndpointIndex;
use core::ops::Range;

/// How many lanes must be added to the table for it to have a free run of `wanted`.
pub(crate) fn lack(lanes: &[Lane], wanted: u16) -> usize {
    let mut run = 0;
    let is_found = lanes.iter().any(|lane| {
        run = if lane.owner.is_none() { run + 1 } else { 0 };
        run >= wanted
    });
    if is_found { 0 } else { (wanted - run).into() }
}

/// Gives `owner` the first free run of `wanted` lanes, or else the longest that there is.
pub(crate) fn reserve(lanes: &mut [Lane], owner: EndpointIndex, wanted: u16) -> Range<u16> {
    let runs = lanes
        .chunk_by_mut(|one, next| one.owner == next.owner)
        .filter(|run| run[0].owner.is_none());
    let Some(run) = runs.min_by_key(|run| usize::from(wanted).saturating_sub(run.len())) else {
        return 0..0;
    };
    let count = wanted.min(run.len() as u16);
    run[..count.into()].iter_mut().for_each(|lane| lane.owner = Some(owner));
    run[0].id.0..run[0].id.0 + count
}

/// Frees lanes that are closed and empty.
pub(crate) fn release(lanes: &mut [Lane]) {
    for lane in lanes {
        debug_assert!(
            lane.state.is_closed() && lane.units().next().is_none() && lane.ready.is_empty()
        );
        (lane.owner, lane.state) = (None, super::LaneState::unused());
    }
}

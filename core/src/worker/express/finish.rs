//! Ending work in the log.

use crate::HAS_FAST_PATH;
use crate::collections::Pool;
use crate::driver::LaneId;
use crate::endpoint::{Endpoint, Entry, Log};
use crate::lane::Lane;
use crate::operation::Operation;
use crate::request::Requests;

/// Ends a lane's oldest `count` units if all of them are in a log, or changes nothing. `value`
/// belongs to the last.
#[inline(always)]
pub(in crate::worker) fn finish(
    endpoints: &mut Pool<Endpoint>,
    lanes: &mut [Lane],
    requests: &mut Requests,
    id: LaneId,
    (count, value): (u16, u64),
) -> Option<()> {
    need!(HAS_FAST_PATH);
    let (lane, count) = (need!(Some(lanes.get_mut(id.index()))), u32::from(count));
    let endpoint = need!(Some(endpoints.get_mut(need!(Some(lane.owner)).into())));
    let log = &mut endpoint.log;
    need!(endpoint.lanes.start == id.0 && lane.posted.is_empty());
    need!(count.wrapping_sub(1) < log.entries.len());
    lane.posted.pass_over(count);
    lane.link.forgive();

    let last = need!(Some(log.entries.at(count - 1)));
    let request = last.request;
    let value = if let Some(Operation::Atomic(..)) = last.operation { value } else { 0 };
    let is_signalled = u32::from(request != Entry::SILENT);
    // Silent work before a flush is not even looked at.
    let earlier = match count > 1 && log.signalled > is_signalled {
        true => announce(log, requests, count - 1),
        false => 0,
    };
    if request != Entry::SILENT {
        requests.announce(request, value);
    }
    log.signalled -= earlier + is_signalled;
    log.entries.discard(count);
    requests.redeem(count - earlier - is_signalled);
    Some(())
}

/// Queues the completions of the oldest `count` units, of which none is an atomic. Returns how many
/// those were.
#[inline(never)]
fn announce(log: &Log, requests: &mut Requests, count: u32) -> u32 {
    let mut silent = 0;
    for part in log.entries.oldest(count) {
        let slots = part.iter().map(|entry| entry.request);
        if log.signalled == log.entries.len() {
            requests.announce_all(slots);
        } else {
            silent += slots.clone().filter(|&slot| slot == Entry::SILENT).count() as u32;
            requests.announce_all(slots.filter(|&slot| slot != Entry::SILENT));
        }
    }
    count - silent
}

//! How long a requester keeps sending a request that the responder does not accept.

use std::time::Duration;

use super::{Fault, Stop};
use crate::objects::completion_queue::Syndrome;
use crate::objects::queue_pair::{QueuePair, Stall, Timestamp};
use crate::settings::settings;

/// The `rnr_retry` that never runs out.
const FOR_EVER: u8 = 7;

/// The fault with which a stopped request ends, unless it stays at the head of its queue.
pub fn give_up(qp: &mut QueuePair, stop: Stop, now: Timestamp) -> Option<Fault> {
    match stop {
        Stop::NotReady { timer } => {
            let retries = qp.connection.rnr_retry;
            let has_run_out = has_waited(qp, now, true, rnr_interval(timer), retries);
            (has_run_out && retries != FOR_EVER)
                .then_some(Fault(Syndrome::RnrRetriesExceeded, "no receive is posted"))
        }
        Stop::Unanswered(why) => {
            let (timeout, attempts) = (qp.connection.timeout, qp.connection.retries + 1);
            let interval = Duration::from_nanos(4096 << timeout);
            // A timeout of 0 turns the timer off.
            let has_run_out = !settings().retry_timers
                || (has_waited(qp, now, false, interval, attempts) && timeout != 0);
            has_run_out.then_some(Fault(Syndrome::RetriesExceeded, why))
        }
        Stop::Failed(fault) => Some(fault),
    }
}

/// Whether the request at the head of a lossy device's queue is still waiting to be sent again.
pub fn is_lost(qp: &mut QueuePair, now: Timestamp) -> bool {
    // A request that has stalled for another reason has been through its loss already.
    let delay = settings().resend_delay;
    settings().lossy_device == Some(qp.device)
        && qp.stall.is_none_or(|stall| !stall.is_answered && stall.interval == delay)
        && !has_waited(qp, now, false, delay, 1)
}

/// Notes the stall, and says whether it has lasted for `intervals` intervals.
fn has_waited(
    qp: &mut QueuePair,
    now: Timestamp,
    is_answered: bool,
    interval: Duration,
    intervals: u8,
) -> bool {
    let earlier = qp.stall.filter(|stall| stall.is_answered == is_answered);
    let waited = earlier.and_then(|stall| now.since(stall.since));
    if waited.is_none() {
        qp.stall = Some(Stall { is_answered, since: now, interval });
    }
    waited.unwrap_or_default() >= interval * intervals.into()
}

/// Decodes `min_rnr_timer`: 10, 20, 30, 40, 60, 80, 120 µs and so on, with 0 as the longest.
fn rnr_interval(code: u8) -> Duration {
    Duration::from_micros(match code {
        0 => 655_360,
        1 => 10,
        _ => (10 + 5 * u64::from(code % 2)) << (code / 2),
    })
}

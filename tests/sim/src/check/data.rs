//! Work delivers the right bytes and no others, and a success delivers all of them.

use super::{Verdict, causes};
use crate::history::{History, Kind};

pub(super) fn check(history: &History) -> Verdict {
    for work in &history.works {
        if let Some(garbled) = work.garbled {
            return Err(format!("{work} delivered the wrong bytes at {garbled}"));
        }
        let Some((Ok(value), ended)) = work.result.zip(work.ended) else { continue };
        let is_delivered = match work.kind {
            Kind::Put => !work.moves_data() || work.landed().is_some(),
            Kind::Get | Kind::Atomic(_) => work.landed_before(ended),
            Kind::Notify => work.landed().is_some() || causes::may_lose_notification(history, work),
            Kind::Batch | Kind::Flush | Kind::FlushAll => true,
        };
        demand!(is_delivered, "{work} succeeded without delivering");
        let old = work.applied.map_or(0, |(_, old)| old);
        demand!(value == old, "{work} should have returned {old}");
    }
    Ok(())
}

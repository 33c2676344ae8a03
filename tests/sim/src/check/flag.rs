//! **No flag without data.** Work behind a fence takes no effect if work before it failed, until
//! the application has acknowledged that. Nothing else ends as `FenceBroken`.

use tidewire_core::Failure;

use super::{Verdict, causes};
use crate::history::{History, Kind, Work};

pub(super) fn check(history: &History) -> Verdict {
    for later in history.operations() {
        if later.failure() == Some(Failure::FenceBroken) {
            demand!(causes::fence_may_be_broken(history, later), "nothing failed before {later}");
        }
        if later.at_target.first.is_none() && !later.succeeded() {
            continue;
        }
        for earlier in history.fenced_before(later) {
            demand!(
                is_done(history, earlier, later) || history.may_be_acknowledged(earlier, later),
                "{later} went ahead without {earlier}"
            );
        }
    }
    Ok(())
}

fn is_done(history: &History, earlier: &Work, later: &Work) -> bool {
    let has_arrived = match earlier.kind {
        Kind::Notify => {
            earlier.landed().is_some() || causes::may_lose_notification(history, earlier)
        }
        _ => !earlier.moves_data() || earlier.landed().is_some(),
    };
    // One lane carries the work on both sides of a fence at once. If it fails, neither knows its
    // result.
    let is_unknown = |work: &Work| {
        work.silent || matches!(work.failure(), Some(Failure::Indeterminate | Failure::Revoked))
    };
    has_arrived && (earlier.failure().is_none() || is_unknown(earlier) && is_unknown(later))
}

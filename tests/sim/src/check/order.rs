//! **Order.** When work takes effect, all that is before its fence has had its last effect.
//!
//! Local effects are judged by [`data`](super::data): a put whose source is an earlier get's buffer
//! must deliver what that get fetched.

use super::Verdict;
use crate::history::{History, Kind};

pub(super) fn check(history: &History) -> Verdict {
    for later in history.operations() {
        let Some(first) = later.at_target.first else { continue };
        // A notification has taken effect once it is at the peer's rail, which nobody can see.
        for earlier in history
            .fenced_before(later)
            .filter(|work| work.kind != Kind::Notify && !work.is_expired_get())
        {
            if let Some(last) = earlier.at_target.last {
                demand!(last < first, "{later} took effect at {first}, and {earlier} at {last}");
            }
        }
    }
    Ok(())
}

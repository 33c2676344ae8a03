//! **Never twice.** An atomic is applied at most once. Notifications arrive once and in order.

use super::Verdict;
use crate::history::{History, Kind};

pub(super) fn check(history: &History) -> Verdict {
    for work in history.operations().filter(|work| !matches!(work.kind, Kind::Put | Kind::Get)) {
        demand!(work.at_target.count <= 1, "{work} happened {} times", work.at_target.count);
    }
    for side in &history.sides {
        for (rank, &later) in side.delivered.iter().enumerate() {
            for &earlier in &side.delivered[..rank] {
                let (earlier, later) = (&history[earlier], &history[later]);
                // A batch's notification is sent when its tasks are done, so only fences order it.
                let is_free = earlier.epoch == later.epoch && later.is_batch();
                demand!(earlier.id < later.id || is_free, "{earlier} arrived before {later}");
            }
        }
    }
    Ok(())
}

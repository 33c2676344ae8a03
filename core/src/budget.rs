//! How much one turn of progress may do.

use crate::config::TURN_BYTES;

/// The bounds on each kind of work in one turn.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// The events that are taken from each rail. One with a long payload counts for several.
    pub events: u32,
    /// The endpoints that are served.
    pub endpoints: u32,
    /// About the most requests that each of those admits, and the most pieces that it posts.
    pub steps: u32,
    /// The most answers that it gives on each lane, and the most lost units that it posts again. In a full turn, only
    /// the room on the lanes and [`TURN_BYTES`] bound these.
    pub extras: u32,
}

/// Where the CPU copies bytes, so many count as one more step.
pub(crate) const STEP_BYTES: u64 = TURN_BYTES / Budget::FULL.steps as u64;

impl Budget {
    /// The budget of [`Worker::progress`](crate::Worker::progress).
    pub const FULL: Self = Self { events: 128, endpoints: 16, steps: 128, extras: u32::MAX };

    /// Shares so many `units` between the endpoints that are `busy`.
    pub fn of(units: u32, busy: u32) -> Self {
        let events = units.clamp(1, Self::FULL.events);
        let endpoints = busy.min(events).clamp(1, Self::FULL.endpoints);
        let steps = events / endpoints;
        Self { events, endpoints, steps, extras: steps }
    }
}

#[cfg(test)]
mod tests {
    use super::Budget;

    #[test]
    fn the_endpoints_together_never_get_more_than_the_units_and_each_gets_some() {
        for (units, busy) in (0..300).flat_map(|units| (0..40).map(move |busy| (units, busy))) {
            let Budget { events, endpoints, steps, .. } = Budget::of(units, busy);
            assert!((1..=units.max(1)).contains(&events));
            assert!((1..=events).contains(&(endpoints * steps)));
        }
    }
}

//! Warnings about lanes that cannot be set up, which are tried again and again.

use rustc_hash::FxHashSet;

/// The most causes that are remembered. The bound is needed since a peer can influence their text.
const CAUSES_MAX: usize = 256;

#[derive(Default)]
pub(super) struct LaneWarnings(FxHashSet<(u16, String)>);

impl LaneWarnings {
    /// Warns once for each rail and cause.
    pub fn log(&mut self, rail: u16, error: &str) {
        if self.is_new(rail, error) {
            tracing::warn!(rail, error, "a lane could not be set up; repeats are logged as debug");
        } else {
            tracing::debug!(rail, error, "a lane could not be set up");
        }
    }

    /// Records a cause, and returns whether it is new on this rail. Words with digits are ignored, since numbers and
    /// addresses differ between peers and attempts.
    fn is_new(&mut self, rail: u16, error: &str) -> bool {
        let words = error.split(' ').filter(|word| !word.contains(|it: char| it.is_ascii_digit()));
        self.0.len() < CAUSES_MAX && self.0.insert((rail, words.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_new_once_for_each_rail_whatever_the_peer() {
        let mut lane_warnings = LaneWarnings::default();
        let failures = [
            (0, "no route to 192.0.2.1 (LID 7)"),
            (0, "no route to fe80::2 (LID 8)"),
            (1, "no route to 192.0.2.1 (LID 7)"),
            (0, "the port is down"),
            (0, "the port is down"),
        ];
        let news = failures.map(|(rail, error)| lane_warnings.is_new(rail, error));
        assert_eq!(news, [true, false, true, true, false]);
    }
}

//! Which flush reports which failure.
//!
//! An operation with no completion of its own is heard of only through the next flush. A flush
//! therefore fails if any request failed that was submitted before it and after the one before it.
//! When flushes overlap, a later one may report the failure again.
//!
//! A flush of the whole worker takes its place in the failure log when it is submitted. The flush that it nests in the
//! endpoint comes later, and so only waits: it claims no failure.

use crate::collections::Sequence;
use crate::error::Failure;

/// A failure that the flushes after `first`, up to and including `last`, report.
#[derive(Clone, Copy, Debug)]
struct ClaimedFailure {
    failure: Failure,
    first: Sequence,
    last: Sequence,
}

#[derive(Debug)]
pub(super) struct FailureLog {
    /// The serial number of the newest flush, until it has ended.
    newest_flush: Option<Sequence>,
    /// The serial number of the newest flush of the whole worker, until all that is before it has ended.
    newest_flush_all: Option<Sequence>,
    /// The serial number that follows that of the last flush of either kind.
    uncovered: Sequence,
    claimed: Option<ClaimedFailure>,
    /// A failure that no flush has been submitted after.
    unclaimed: Option<Failure>,
    /// The first of those that has no completion of its own either.
    untold: Option<Failure>,
}

impl FailureLog {
    pub const fn new(start: Sequence) -> Self {
        Self {
            newest_flush: None,
            newest_flush_all: None,
            uncovered: start,
            claimed: None,
            unclaimed: None,
            untold: None,
        }
    }

    pub const fn is_in_flush_all(&self) -> bool {
        self.newest_flush_all.is_some()
    }

    pub const fn is_being_flushed(&self) -> bool {
        self.newest_flush.is_some() || self.is_in_flush_all()
    }

    /// Whether a flush has been submitted after every request before `serial`.
    pub fn covers(&self, serial: Sequence) -> bool {
        self.uncovered == serial
    }

    pub const fn unclaimed(&self) -> Option<Failure> {
        self.unclaimed
    }

    pub const fn untold(&self) -> Option<Failure> {
        self.untold
    }

    /// Takes the failure that the next flush would report.
    pub const fn take_unclaimed(&mut self) -> Option<Failure> {
        self.untold = None;
        self.unclaimed.take()
    }

    /// Which of two failures a flush reports: the earlier, unless that is a cancel, and the later has no
    /// completion of its own.
    pub fn report(earlier: Option<Failure>, later: Failure, is_silent: bool) -> Failure {
        Failure::first_loss(earlier, is_silent.then_some(later)).unwrap_or(later)
    }

    /// Records a failure. Returns whether a flush of the whole worker must report it.
    pub fn note_failure(&mut self, serial: Sequence, failure: Failure, is_silent: bool) -> bool {
        let is_before_flush_all =
            self.newest_flush_all.is_some_and(|flush_all| serial.is_before(flush_all));
        let report = |earlier| Self::report(earlier, failure, is_silent);
        match self.newest_flush.filter(|&flush| serial.is_before(flush)) {
            None if is_before_flush_all => {}
            None => {
                self.unclaimed = Some(report(self.unclaimed));
                self.untold = self.untold.or(is_silent.then_some(failure));
            }
            Some(last) => {
                let earlier = self.claimed.filter(|claim| claim.first.is_before(serial));
                let failure = report(earlier.map(|claim| claim.failure));
                let first = earlier.map_or(serial, |claim| claim.first);
                self.claimed = Some(ClaimedFailure { failure, first, last });
            }
        }
        is_before_flush_all
    }

    /// Returns the failure that a new flush of the whole worker inherits. A settled endpoint gives it nothing to wait
    /// for.
    pub fn begin_flush_all(&mut self, serial: Sequence, is_settled: bool) -> Option<Failure> {
        (self.newest_flush_all, self.uncovered) = ((!is_settled).then_some(serial), serial.next());
        self.take_unclaimed()
    }

    /// Notes that the endpoint has settled, so that no flush of the whole worker needs to nest a flush in it.
    pub const fn end_flush_all(&mut self) {
        self.newest_flush_all = None;
    }

    /// Passes over a nested flush, which is no work that a flush must cover.
    pub fn begin_nested(&mut self, serial: Sequence) {
        if self.covers(serial) {
            self.uncovered = serial.next();
        }
    }

    pub fn end_nested(&mut self, serial: Sequence) {
        self.newest_flush_all.take_if(|flush_all| flush_all.is_before(serial));
    }

    /// Returns the failure that a new flush inherits.
    pub const fn begin_flush(&mut self, serial: Sequence) -> Option<Failure> {
        (self.newest_flush, self.uncovered) = (Some(serial), serial.next());
        self.take_unclaimed()
    }

    /// Returns the failure that an ending flush must report. Flushes end in order.
    #[inline]
    pub fn end_flush(&mut self, serial: Sequence) -> Option<Failure> {
        self.newest_flush.take_if(|flush| *flush == serial);
        let claim = self.claimed.filter(|claim| claim.first.is_before(serial))?;
        self.claimed.take_if(|claim| claim.last == serial);
        Some(claim.failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_reaches_the_flush_after_it_and_none_before() {
        let mut failure_log = FailureLog::new(Sequence(0));
        let [first, failed, second, third] = [u32::MAX, 0, 1, 2].map(Sequence);
        assert_eq!([first, second].map(|flush| failure_log.begin_flush(flush)), [None; 2]);
        failure_log.note_failure(failed, Failure::WrongKey, true);
        assert_eq!(failure_log.begin_flush(third), None);
        let reported = [first, second, third].map(|flush| failure_log.end_flush(flush));
        assert_eq!(reported, [None, Some(Failure::WrongKey), None]);
    }

    #[test]
    fn a_failure_with_no_flush_after_it_waits_for_one() {
        let mut failure_log = FailureLog::new(Sequence(0));
        failure_log.begin_flush(Sequence(0));
        failure_log.note_failure(Sequence(1), Failure::WrongKey, true);
        failure_log.note_failure(Sequence(2), Failure::FenceBroken, true);
        assert_eq!(failure_log.end_flush(Sequence(0)), None);
        assert_eq!(failure_log.begin_flush(Sequence(3)), Some(Failure::WrongKey));
        assert_eq!(failure_log.begin_flush(Sequence(4)), None);
    }

    #[test]
    fn a_failure_that_is_claimed_outlasts_the_flushes_before_the_last_that_claims_it() {
        let mut failure_log = FailureLog::new(Sequence(0));
        let flushes = [1, 3].map(Sequence);
        assert_eq!(flushes.map(|flush| failure_log.begin_flush(flush)), [None; 2]);
        failure_log.note_failure(Sequence(0), Failure::WrongKey, true);
        assert_eq!(failure_log.end_flush(flushes[0]), Some(Failure::WrongKey));
        assert!(failure_log.is_being_flushed());
        assert_eq!(failure_log.end_flush(flushes[1]), Some(Failure::WrongKey));
        assert!(!failure_log.is_being_flushed());
        assert_eq!(
            (failure_log.begin_flush(Sequence(4)), failure_log.end_flush(Sequence(4))),
            (None, None)
        );
    }

    #[test]
    fn a_flush_all_lasts_until_a_flush_that_was_nested_after_it_ends_or_the_endpoint_settles() {
        let mut failure_log = FailureLog::new(Sequence(0));
        failure_log.begin_flush_all(Sequence(1), false);
        failure_log.end_nested(Sequence(0));
        assert!(failure_log.is_in_flush_all());
        failure_log.end_nested(Sequence(2));
        assert!(!failure_log.is_in_flush_all());
        failure_log.begin_flush_all(Sequence(3), false);
        failure_log.end_flush_all();
        assert!(!failure_log.is_in_flush_all());
    }
}

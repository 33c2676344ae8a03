//! What a run measures, for how long, and what it must reach.

use super::case::{Case, Mode};
use super::client::{Client, ROUND_MAX};
use super::measure::Goal;
use super::row::Row;
use crate::ends::Link;
use std::time::Duration;

/// A path that damages one transfer in 100 passes a check of so many once in 870 million times.
pub const CHECKED_ITERS: u64 = 2048;

#[derive(Clone)]
pub struct Plan {
    pub cases: Vec<Case>,
    pub(super) check: Goal,
    pub(super) warm_up: Goal,
    pub(super) goal: Goal,
    /// In rate mode, the goal's count is for each of so many.
    pub(super) queue_pairs: u64,
    pub interval: Option<Duration>,
    pub thresholds: Thresholds,
}

impl Plan {
    /// The cases that each rail can be tested with, after their indices.
    pub fn cases_for_each_rail(&self) -> impl Iterator<Item = (usize, Case)> {
        self.cases.iter().copied().enumerate().filter(|(_, case)| case.takes_any_rail())
    }

    pub fn client<'a>(&self, link: &'a mut Link, case: Case) -> Client<'a> {
        let Self { check, warm_up, mut goal, interval, .. } = *self;
        if case.mode == Mode::Rate {
            goal.count = goal.count.saturating_mul(self.queue_pairs);
        }
        let seeds = fastrand::Rng::with_seed(1);
        Client { link, check, warm_up, goal, interval, round_max: ROUND_MAX, seeds }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Thresholds {
    pub min_gbps: Option<f64>,
    pub max_p99: Option<Duration>,
}

impl Thresholds {
    pub const fn are_set(self) -> bool {
        self.min_gbps.is_some() || self.max_p99.is_some()
    }

    /// Whether a row meets those that apply to it, if any does.
    pub fn judge(self, row: &Row) -> Option<bool> {
        self.judge_at(row, row.gbit_per_s)
    }

    /// The same with another rate in place of the row's.
    pub fn judge_at(self, row: &Row, gbit_per_s: f64) -> Option<bool> {
        let p99 = row.latency.map(|latency| Duration::from_nanos(latency.p99_ns));
        let is_quick = self.max_p99.zip(p99).map(|(most, p99)| p99 <= most);
        let least = self.min_gbps.filter(|_| row.case.has_bandwidth());
        both(is_quick, least.map(|least| gbit_per_s >= least)).filter(|_| row.is_timed())
    }
}

/// Whether both verdicts are good, of which either may be missing.
pub fn both(first: Option<bool>, second: Option<bool>) -> Option<bool> {
    first.into_iter().chain(second).reduce(|first, second| first && second)
}

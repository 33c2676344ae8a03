//! All that a cluster's run has found, before any of it is judged.

use super::schedule::Pair;
use super::topology::Rail;
use crate::bench::{Case, Change, Mode, Row, Thresholds, Whose};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrafficPattern {
    AllPairs,
    Incast { target: usize },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attendance {
    Present,
    /// It has never come to the meeting.
    Absent,
    /// It has gone during the run, for this reason.
    Lost(String),
}

#[derive(Clone)]
pub struct Host {
    pub name: Option<String>,
    pub state: Attendance,
}

pub struct Measurement {
    /// An index of the rails.
    pub rail: usize,
    /// The rank that the bytes leave, and the one that they reach.
    pub from: usize,
    pub to: usize,
    /// Whether the pair was slow before.
    pub is_repeat: bool,
    pub outcome: Result<Box<Row>, String>,
}

/// A counter that tells of trouble, from before its port's first measurement that moved it to after the last.
#[derive(Serialize)]
pub struct Trouble {
    pub rank: usize,
    #[serde(flatten)]
    pub change: Change,
}

pub struct Results {
    pub pattern: TrafficPattern,
    pub case: Case,
    pub thresholds: Thresholds,
    /// The share of the typical figure below which a pair is slow.
    pub slow_below: f64,
    /// By rank.
    pub hosts: Vec<Host>,
    pub rails: Vec<Rail>,
    pub measurements: Vec<Measurement>,
    pub is_complete: bool,
}

impl Results {
    /// A rank as people are told of it.
    pub fn host(&self, rank: usize) -> String {
        let name = self.hosts[rank].name.as_ref();
        name.map_or(format!("rank {rank}"), |name| format!("{name} (rank {rank})"))
    }

    pub fn is_present(&self, rank: usize) -> bool {
        self.hosts[rank].state == Attendance::Present
    }

    pub fn are_present(&self, (from, to): Pair) -> bool {
        self.is_present(from) && self.is_present(to)
    }

    /// The client's rank and the server's. Bytes flow to the client of a get.
    pub fn ends(&self, (from, to): Pair) -> (usize, usize) {
        if self.case.is_get() { (to, from) } else { (from, to) }
    }

    /// What the matrix shows of a row, in the [`unit`](Self::unit).
    pub fn figure(&self, row: &Row) -> f64 {
        match self.case.mode {
            Mode::Rate => row.gbit_per_s,
            Mode::Latency => row.latency.map_or(0.0, |latency| latency.p50_ns as f64 / 1e3),
        }
    }

    pub fn unit(&self) -> &'static str {
        if self.case.mode == Mode::Rate { "Gbit/s" } else { "µs" }
    }

    /// A number that is greater for a better figure. It is its own inverse.
    pub fn speed(&self, figure: f64) -> f64 {
        if self.case.mode == Mode::Rate { figure } else { figure.recip() }
    }

    pub fn title(&self) -> String {
        let pattern = match self.pattern {
            TrafficPattern::AllPairs => format!("all pairs of {} hosts", self.hosts.len()),
            TrafficPattern::Incast { target } => format!("incast to {}", self.host(target)),
        };
        format!("{pattern}, {}", self.case)
    }

    pub fn troubles(&self) -> Vec<Trouble> {
        let mut troubles = BTreeMap::new();
        for Measurement { from, to, outcome, .. } in &self.measurements {
            let (client, server) = self.ends((*from, *to));
            let moved = outcome.iter().flat_map(|row| &row.counters);
            for moved in moved.filter(|moved| moved.change.is_trouble()) {
                let (rank, change) =
                    (if moved.end == Whose::Client { client } else { server }, &moved.change);
                let known = troubles.entry((rank, &change.device, &change.name));
                let known = &mut known.or_insert(Trouble { rank, change: change.clone() }).change;
                // The measurements of an incast overlap, so their changes cannot be added up.
                (known.before, known.after) =
                    (known.before.min(change.before), known.after.max(change.after));
            }
        }
        troubles.into_values().collect()
    }
}

/// A figure to three digits, or to its last whole one.
pub fn show(figure: f64) -> String {
    let decimals = if figure > 0.0 { (2.0 - figure.log10().floor()).clamp(0.0, 9.0) } else { 0.0 };
    format!("{figure:.0$}", decimals as usize)
}

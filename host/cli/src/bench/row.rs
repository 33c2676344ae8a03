//! The result of one measurement, as `--json` prints it.

use super::case::Case;
use super::counters::{Moved, Whose};
use crate::ends::LaneAgreement;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
}

/// The operations or batches whose every byte was compared, and how many were under way at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checked {
    #[serde(rename = "checked_iters")]
    pub iters: u64,
    #[serde(rename = "checked_depth")]
    pub depth: u64,
}

/// Which part of a measurement a row covers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Interval {
    /// Counted from 0.
    pub interval: u64,
    /// The measured time before it.
    pub start_s: f64,
    /// The system's time at its end.
    pub end_unix_s: f64,
}

/// One RDMA rail's part in a measurement.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RailResult {
    pub device: String,
    /// The server's port that its lanes reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_device: Option<String>,
    #[serde(flatten)]
    pub lanes: Option<LaneAgreement>,
    /// How much of the client's timed bytes it has carried, from 0 to 1.
    pub share: f64,
    /// That share of the measurement's rate.
    pub gbit_per_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meets_threshold: Option<bool>,
    /// The same measurement on only this rail,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alone: Option<Box<Row>>,
    /// or why there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A port that is up, and has carried nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdlePort {
    pub end: Whose,
    pub device: String,
    pub reason: String,
    /// Whether the settings have kept it idle.
    pub left_out: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub case: Case,
    #[serde(flatten)]
    pub interval: Option<Interval>,
    pub iters: u64,
    pub seconds: f64,
    pub ops_per_s: f64,
    pub bytes_per_s: f64,
    pub gbit_per_s: f64,
    #[serde(flatten)]
    pub latency: Option<Latency>,
    pub retries: u64,
    pub failovers: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<RailResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub idle_ports: Vec<IdlePort>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Moved>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meets_threshold: Option<bool>,
    #[serde(flatten)]
    pub checked: Checked,
    /// In the timed part, at both ends together.
    pub allocations: u64,
    pub verified: bool,
}

impl Row {
    /// That of a case which has failed its check.
    pub const fn untimed(case: Case, checked: Checked) -> Self {
        Self {
            case,
            interval: None,
            iters: 0,
            seconds: 0.0,
            ops_per_s: 0.0,
            bytes_per_s: 0.0,
            gbit_per_s: 0.0,
            latency: None,
            retries: 0,
            failovers: 0,
            rails: Vec::new(),
            idle_ports: Vec::new(),
            counters: Vec::new(),
            meets_threshold: None,
            checked,
            allocations: 0,
            verified: false,
        }
    }

    /// Its entry for the rail on this port, which is added if it has none.
    pub fn rail(&mut self, device: &str) -> &mut RailResult {
        let index = self.rails.iter().position(|rail| rail.device == device).unwrap_or_else(|| {
            self.rails.push(RailResult { device: device.into(), ..RailResult::default() });
            self.rails.len() - 1
        });
        &mut self.rails[index]
    }

    pub const fn is_timed(&self) -> bool {
        self.iters > 0
    }
}

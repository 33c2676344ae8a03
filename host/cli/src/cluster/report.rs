//! A cluster's results, as text or as JSON: each measurement when it ends, and then the findings.

use super::blame::Finding;
use super::matrix::{Cell, Matrix, RailMatrix};
use super::results::{Attendance, Measurement, Results, TrafficPattern, Trouble, show};
use super::topology::Rail;
use crate::bench::Mode;
use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::io::{self, Write};

/// A matrix of more hosts than this does not fit a terminal.
const PRINTED_HOSTS_MAX: usize = 16;

#[derive(Clone, Copy)]
pub struct Report {
    pub is_json: bool,
}

impl Report {
    pub fn begin(self, results: &Results) -> Result<()> {
        let names = Vec::from_iter(results.hosts.iter().filter_map(|host| host.name.as_ref()));
        if BTreeSet::from_iter(&names).len() < names.len() {
            eprintln!("note: some ranks have the same host name, and each counts as a host");
        }
        let rails = Vec::from_iter(results.rails.iter().map(|rail| &*rail.name)).join(", ");
        let text = format!("{}\nrails: {rails}\n", results.title());
        if self.is_json { Ok(write!(io::stderr(), "{text}")?) } else { write(&text) }
    }

    pub fn print(self, results: &Results, measurement: &Measurement) -> Result<()> {
        let &Measurement { rail, from, to, is_repeat, ref outcome } = measurement;
        let rail = &results.rails[rail].name;
        if self.is_json {
            let mut object = match outcome {
                Ok(row) => serde_json::to_value(row)?,
                Err(error) => json!({ "error": error }),
            };
            object["type"] = "measurement".into();
            (object["rail"], object["is_repeat"]) = (json!(rail), is_repeat.into());
            (object["from_rank"], object["from_host"]) =
                (from.into(), json!(results.hosts[from].name));
            (object["to_rank"], object["to_host"]) = (to.into(), json!(results.hosts[to].name));
            return write(&object.to_string());
        }
        let result = match outcome {
            Ok(row) if !row.verified => "WRONG bytes".into(),
            Ok(row) => {
                let lanes = row.rails.iter().find_map(|rail| rail.lanes.as_ref());
                let path = lanes.map(|it| format!(", GID {}, MTU {}", it.gid_index, it.mtu_bytes));
                format!(
                    "{} {}{}",
                    show(results.figure(row)),
                    results.unit(),
                    path.unwrap_or_default()
                )
            }
            Err(error) => format!("FAILED: {error}"),
        };
        let again = if is_repeat { ", again" } else { "" };
        write(&format!("{rail}  {} to {}{again}: {result}", results.host(from), results.host(to)))
    }

    pub fn conclude(self, results: &Results, matrix: &Matrix, findings: &[Finding]) -> Result<()> {
        let (notes, troubles) = (notes(results, matrix), results.troubles());
        if self.is_json {
            let mut object = summary(results, matrix);
            object["ok"] =
                (findings.is_empty() && results.is_complete && !results.measurements.is_empty())
                    .into();
            (object["findings"], object["counters"], object["notes"]) =
                (json!(findings), json!(troubles), json!(notes));
            return write(&object.to_string());
        }
        let mut lines = Vec::new();
        for (rail, judged) in results.rails.iter().zip(&matrix.rails) {
            lines.push(format!("\n{}", caption(results, rail, judged)));
            if results.pattern == TrafficPattern::AllPairs
                && results.hosts.len() <= PRINTED_HOSTS_MAX
            {
                lines.extend(table(results, judged));
            }
        }
        lines.push(String::new());
        let counter = |Trouble { rank, change }: &Trouble| {
            format!("counter: {} {change}", results.host(*rank))
        };
        lines.extend(troubles.iter().map(counter));
        lines.extend(notes.iter().map(|note| format!("note: {note}")));
        lines.extend(findings.iter().map(|finding| format!("FINDING: {finding}")));
        lines.extend(findings.is_empty().then(|| all_clear(results)));
        write(&lines.join("\n"))
    }
}

/// What is said of a run without findings.
pub fn all_clear(results: &Results) -> String {
    let scope = if results.is_complete { "" } else { ", but the run was stopped early" };
    format!("nothing is slow or failing in {} measurements{scope}", results.measurements.len())
}

pub fn caption(results: &Results, rail: &Rail, judged: &RailMatrix) -> String {
    let mut text = format!("rail {}", rail.name);
    text.extend(judged.typical.map(|it| format!(": typically {} {}", show(it), results.unit())));
    text.extend(sum(results, judged).map(|sum| format!(", {} in all", show(sum))));
    text
}

fn sum(results: &Results, judged: &RailMatrix) -> Option<f64> {
    let has_sum = results.pattern != TrafficPattern::AllPairs && results.case.mode == Mode::Rate;
    judged.typical.filter(|_| has_sum).map(|_| judged.sum())
}

/// A row for each sender and a column for each receiver.
fn table(results: &Results, judged: &RailMatrix) -> Vec<String> {
    let ranks = 0..results.hosts.len();
    let cell = |pair| match judged.cells.get(&pair) {
        Some(Cell::Good(figure)) => format!("{} ", show(*figure)),
        Some(Cell::Slow(figure)) => format!("{}*", show(*figure)),
        Some(Cell::Failed(_)) => "FAILED ".into(),
        None => "- ".into(),
    };
    let mut rows =
        vec![("from \\ to".into(), Vec::from_iter(ranks.clone().map(|to| format!("{to} "))))];
    rows.extend(
        ranks
            .clone()
            .map(|from| (results.host(from), ranks.clone().map(|to| cell((from, to))).collect())),
    );
    let first = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let width = rows.iter().flat_map(|(_, cells)| cells).map(String::len).max().unwrap_or(0);
    let line = |(name, cells): &(String, Vec<String>)| {
        let cells = String::from_iter(cells.iter().map(|cell| format!(" {cell:>width$}")));
        format!("{name:<first$}{}", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

fn notes(results: &Results, matrix: &Matrix) -> Vec<String> {
    let mut notes = Vec::new();
    for (rail, judged) in results.rails.iter().zip(&matrix.rails) {
        let name = &rail.name;
        notes.extend(judged.recovered.iter().map(|&(from, to)| {
            let (from, to) = (results.host(from), results.host(to));
            format!("{from} to {to} on rail {name} was slow at first, and not when it was measured again")
        }));
        let measured =
            results.measurements.iter().filter(|it| results.rails[it.rail].name == *name);
        let busy = BTreeSet::from_iter(measured.flat_map(|it| [it.from, it.to]));
        let idle = rail
            .working_ranks()
            .into_iter()
            .filter(|&it| results.is_present(it) && !busy.contains(&it));
        notes.extend(idle.filter(|_| results.is_complete).map(|rank| {
            format!(
                "the port of {} on rail {name} is up and has carried nothing, for lack of a peer",
                results.host(rank)
            )
        }));
    }
    notes
}

fn summary(results: &Results, matrix: &Matrix) -> Value {
    let hosts = results.hosts.iter().enumerate().map(|(rank, host)| {
        let state = match host.state {
            Attendance::Present => "present",
            Attendance::Absent => "absent",
            Attendance::Lost(_) => "lost",
        };
        json!({ "rank": rank, "host": host.name, "state": state })
    });
    let rails = results.rails.iter().zip(&matrix.rails).map(|(rail, judged)| {
        json!({ "rail": rail.name, "typical": judged.typical, "sum": sum(results, judged) })
    });
    json!({
        "type": "report",
        "complete": results.is_complete,
        "unit": results.unit(),
        "hosts": Vec::from_iter(hosts),
        "rails": Vec::from_iter(rails),
    })
}

/// A run whose reader has gone has not passed, so that is no ordinary broken pipe.
fn write(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(|error| anyhow!("cannot print the results: {error}"))
}

//! The fewest hosts, ports, rails and links that explain all pairs which are slow or have failed.

use super::matrix::{Cell, Matrix, RailMatrix};
use super::results::{Attendance, Results, TrafficPattern, show};
use super::schedule::Pair;
use super::topology::HostPort;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FaultScope {
    /// A host, on all rails.
    Host,
    /// A rail, between all hosts.
    Rail,
    /// One host on one rail.
    Port,
    /// Two hosts on one rail.
    Link,
}

/// From the worst to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FaultKind {
    Absent,
    Lost,
    Failing,
    Slow,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub scope: FaultScope,
    pub fault: FaultKind,
    /// A link that is bad in one direction has its sender first.
    pub ranks: Vec<usize>,
    pub hosts: Vec<Option<String>>,
    pub rail: Option<String>,
    /// What is blamed, in words.
    pub subject: String,
    pub detail: String,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let fault = match self.fault {
            FaultKind::Absent => "has never come",
            FaultKind::Lost => "was lost during the run",
            FaultKind::Failing => "fails",
            FaultKind::Slow => "is slow",
        };
        write!(out, "{} {fault}: {}", self.subject, self.detail)
    }
}

/// What is wrong with something, in words.
type Verdict = (FaultKind, String);

pub fn findings(results: &Results, matrix: &Matrix) -> Vec<Finding> {
    let mut blame = Blame { results, matrix, findings: Vec::new(), ports: BTreeMap::new() };
    for (rank, host) in results.hosts.iter().enumerate() {
        let verdict = match &host.state {
            Attendance::Present => continue,
            Attendance::Absent => {
                (FaultKind::Absent, "it has not started, or cannot reach rank 0".into())
            }
            Attendance::Lost(reason) => (FaultKind::Lost, reason.clone()),
        };
        blame.add(FaultScope::Host, &[rank], None, verdict);
    }
    (0..results.rails.len()).for_each(|rail| blame.examine(rail));
    for (rank, ports) in std::mem::take(&mut blame.ports) {
        if ports.len() < results.rails.len() {
            ports
                .into_iter()
                .for_each(|(rail, it)| blame.add(FaultScope::Port, &[rank], Some(rail), it));
        } else if let Some((rail, (fault, detail))) = ports.into_iter().min_by_key(|(_, it)| it.0) {
            let detail = match &results.rails[..] {
                [_] => detail,
                rails => format!("it is bad on every rail. On {}, {detail}", rails[rail].name),
            };
            blame.add(FaultScope::Host, &[rank], None, (fault, detail));
        }
    }
    blame.findings.sort_by_key(|finding| (finding.fault, finding.scope));
    blame.findings
}

struct Blame<'a> {
    results: &'a Results,
    matrix: &'a Matrix,
    findings: Vec<Finding>,
    /// By rank and by rail. A host whose ports are all here is blamed in their place.
    ports: BTreeMap<usize, BTreeMap<usize, Verdict>>,
}

impl Blame<'_> {
    fn examine(&mut self, rail: usize) {
        let host_ports = &self.results.rails[rail].host_ports;
        let has_any_port =
            host_ports.iter().any(|host_port| matches!(host_port, HostPort::Works(_)));
        for (rank, host_port) in host_ports.iter().enumerate() {
            if let HostPort::Broken(problem) = host_port {
                if !has_any_port
                    && host_ports.iter().filter(|it| **it != HostPort::Empty).count() > 1
                {
                    return self.add(
                        FaultScope::Rail,
                        &[],
                        Some(rail),
                        (FaultKind::Failing, problem.clone()),
                    );
                }
                self.add_port(rank, rail, (FaultKind::Failing, problem.clone()));
            }
        }
        let judged @ RailMatrix { cells, lags, .. } = &self.matrix.rails[rail];
        // Two hosts are a bad link if either direction is bad.
        let mut links: BTreeMap<Pair, bool> = BTreeMap::new();
        for (&(from, to), cell) in cells {
            *links.entry((from.min(to), from.max(to))).or_default() |= !cell.is_good();
        }

        let mut explains_slowness = *lags || links.len() > 1 && !cells.values().any(Cell::is_good);
        if let TrafficPattern::Incast { target } = self.results.pattern {
            let (least, sum) = (self.results.thresholds.min_gbps, judged.sum());
            if let Some(least) = least.filter(|&least| sum > 0.0 && sum < least) {
                let detail = format!("it has received {} Gbit/s in all, of {least}", show(sum));
                self.add_port(target, rail, (FaultKind::Slow, detail));
            }
            // All pairs have the target's port in common, which is a smaller thing to blame.
            explains_slowness = false;
        }
        if explains_slowness {
            let has_figure = cells.values().any(|cell| cell.figure().is_some());
            let is_explained =
                |pair: &Pair| !has_figure || !matches!(cells.get(pair), Some(Cell::Failed(_)));
            if let Some(verdict) = self.verdict(rail, |pair| is_explained(&pair)) {
                self.add(FaultScope::Rail, &[], Some(rail), verdict);
            }
            links
                .iter_mut()
                .for_each(|(&(a, b), is_bad)| *is_bad = ![(a, b), (b, a)].iter().all(is_explained));
        }

        let mut blamed = BTreeSet::new();
        while let Some(rank) = worst_host(&links) {
            let is_its = |(from, to): Pair| {
                (from == rank || to == rank) && !blamed.contains(&from) && !blamed.contains(&to)
            };
            let mut bad = cells.iter().filter(|(pair, cell)| is_its(**pair) && !cell.is_good());
            let way =
                match (bad.clone().all(|(it, _)| it.0 == rank), bad.all(|(it, _)| it.1 == rank)) {
                    (true, _) => "only when it sends, ",
                    (_, true) => "only when it receives, ",
                    _ => "",
                };
            if let Some((fault, detail)) = self.verdict(rail, is_its) {
                self.add_port(rank, rail, (fault, format!("{way}{detail}")));
            }
            blamed.insert(rank);
            links.retain(|&(a, b), _| a != rank && b != rank);
        }
        for ((a, b), _) in links.into_iter().filter(|&(_, is_bad)| is_bad) {
            let Some((fault, detail)) = self.verdict(rail, |it| it == (a, b) || it == (b, a))
            else {
                continue;
            };
            let is_bad = |pair| cells.get(&pair).is_some_and(|cell| !cell.is_good());
            let ranks = if is_bad((a, b)) { [a, b] } else { [b, a] };
            let way =
                if is_bad((a, b)) && is_bad((b, a)) { "both directions" } else { "this direction" };
            self.add(FaultScope::Link, &ranks, Some(rail), (fault, format!("in {way}, {detail}")));
        }
    }

    /// What is wrong with these pairs of a rail, if anything is.
    fn verdict(&self, rail: usize, is_chosen: impl Fn(Pair) -> bool) -> Option<Verdict> {
        let (judged, results) = (&self.matrix.rails[rail], self.results);
        let cells =
            Vec::from_iter(judged.cells.iter().filter(|(it, _)| is_chosen(**it)).map(|it| it.1));
        let some = |count: usize| match cells.len() {
            ..=2 => String::new(),
            all => format!("{count} of {all} measurements: "),
        };
        let (mut errors, mut slow) = (Vec::new(), Vec::new());
        for cell in &cells {
            match cell {
                Cell::Failed(error) => errors.push(error),
                Cell::Slow(figure) => slow.push(*figure),
                Cell::Good(_) => {}
            }
        }
        if let Some(error) = errors.first() {
            return Some((FaultKind::Failing, format!("{}{error}", some(errors.len()))));
        }
        slow.sort_by(f64::total_cmp);
        let (median, unit) = (*slow.get(slow.len() / 2)?, results.unit());
        let typical = if judged.lags { self.matrix.best } else { judged.typical }?;
        let against = match results.speed(median) < results.slow_below * results.speed(typical) {
            true if judged.lags => format!("where the best rail has {}", show(typical)),
            true => format!("where {} is typical", show(typical)),
            false => "which misses the threshold".into(),
        };
        Some((FaultKind::Slow, format!("{}{} {unit}, {against}", some(slow.len()), show(median))))
    }

    fn add_port(&mut self, rank: usize, rail: usize, verdict: Verdict) {
        let known = self.ports.entry(rank).or_default().entry(rail).or_insert(verdict.clone());
        if verdict.0 < known.0 {
            *known = verdict;
        }
    }

    fn add(
        &mut self,
        scope: FaultScope,
        ranks: &[usize],
        rail: Option<usize>,
        (fault, detail): Verdict,
    ) {
        let results = self.results;
        let rail = rail.map(|rail| results.rails[rail].name.clone());
        let names = Vec::from_iter(ranks.iter().map(|&rank| results.host(rank))).join(" to ");
        let subject = match (scope, rail.as_deref().unwrap_or_default()) {
            (FaultScope::Host, _) => format!("host {names}"),
            (FaultScope::Rail, rail) => format!("rail {rail}"),
            (FaultScope::Port, rail) => format!("the port of {names} on rail {rail}"),
            (FaultScope::Link, rail) => format!("the link from {names} on rail {rail}"),
        };
        let hosts = ranks.iter().map(|&rank| results.hosts[rank].name.clone()).collect();
        self.findings.push(Finding {
            scope,
            fault,
            ranks: ranks.into(),
            hosts,
            rail,
            subject,
            detail,
        });
    }
}

/// The host with the most bad links, among those with at least two, and with more bad links than good ones.
fn worst_host(links: &BTreeMap<Pair, bool>) -> Option<usize> {
    let mut counts: BTreeMap<usize, [usize; 2]> = BTreeMap::new();
    for (&(a, b), &is_bad) in links {
        [a, b]
            .into_iter()
            .for_each(|rank| counts.entry(rank).or_default()[usize::from(is_bad)] += 1);
    }
    let suspects = counts.into_iter().filter(|&(_, [good, bad])| bad >= 2 && bad > good);
    suspects.max_by_key(|&(_, [_, bad])| bad).map(|(rank, _)| rank)
}

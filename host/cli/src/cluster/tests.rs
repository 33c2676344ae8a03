//! Who is blamed for results that are made up.

use super::blame::findings;
use super::matrix::Matrix;
use super::plot;
use super::results::{Attendance, Host, Measurement, Results, TrafficPattern};
use super::topology::{HostPort, Rail};
use crate::bench::{Row, Thresholds};
use serde_json::json;

/// A rate that stands for a measurement that fails.
const CUT: f64 = -1.0;

fn outcome(rate: f64) -> Result<Box<Row>, String> {
    let row = json!({
        "op": "put", "mode": "rate", "size": 8, "depth": 1, "bidirectional": false, "iters": 1, "seconds": 1,
        "ops_per_s": 1, "bytes_per_s": 1, "gbit_per_s": rate, "retries": 0, "failovers": 0, "checked_iters": 1,
        "checked_depth": 1, "allocations": 0, "verified": true,
    });
    if rate == CUT { Err("cut".into()) } else { Ok(serde_json::from_value(row).unwrap()) }
}

/// All pairs on the rails `r0` and `r1`. Each has 100 Gbit/s, unless `rate` gives another for its rail and ranks.
fn cluster(size: usize, rate: impl Fn(usize, usize, usize) -> Option<f64>) -> Results {
    let rail =
        |name: &str| Rail { name: name.into(), host_ports: vec![HostPort::Works(None); size] };
    let all =
        (0..2 * size * size).map(|index| (index / size / size, index / size % size, index % size));
    let measurement = |(rail, from, to)| {
        let outcome = outcome(rate(rail, from, to).unwrap_or(100.0));
        Measurement { rail, from, to, is_repeat: false, outcome }
    };
    Results {
        pattern: TrafficPattern::AllPairs,
        case: outcome(1.0).unwrap().case,
        thresholds: Thresholds::default(),
        slow_below: 0.7,
        hosts: (0..size)
            .map(|rank| Host { name: Some(format!("n{rank}")), state: Attendance::Present })
            .collect(),
        rails: vec![rail("r0"), rail("r1")],
        measurements: all.filter(|(_, from, to)| from != to).map(measurement).collect(),
        is_complete: true,
    }
}

fn blamed(results: &Results) -> Vec<String> {
    let findings = findings(results, &Matrix::new(results)).into_iter();
    let brief = findings.map(|it| {
        format!("{:?} {:?} {:?} {}", it.fault, it.scope, it.ranks, it.rail.unwrap_or_default())
    });
    brief.map(|text| text.trim_end().into()).collect()
}

#[test]
fn a_spread_within_the_share_blames_nothing() {
    assert_eq!(blamed(&cluster(8, |_, from, to| Some(100.0 - ((from * to) % 29) as f64))), [""; 0]);
}

#[test]
fn the_smallest_thing_that_explains_the_bad_pairs_is_blamed() {
    for size in [3, 4, 8, 33] {
        let has = |rank, from, to| from == rank || to == rank;
        let link = cluster(size, |rail, from, to| ((rail, from, to) == (1, 2, 0)).then_some(50.0));
        assert_eq!(blamed(&link), ["Slow Link [2, 0] r1"]);
        let port = cluster(size, |rail, from, to| (rail == 0 && has(1, from, to)).then_some(50.0));
        assert_eq!(blamed(&port), ["Slow Port [1] r0"]);
        let host = cluster(size, |rail, from, to| has(2, from, to).then_some([50.0, CUT][rail]));
        assert_eq!(blamed(&host), ["Failing Host [2]"]);
        for (rate, expected) in [(50.0, "Slow Rail [] r1"), (CUT, "Failing Rail [] r1")] {
            assert_eq!(
                blamed(&cluster(size, |rail, _, _| (rail == 1).then_some(rate))),
                [expected]
            );
        }
    }
}

#[test]
fn several_faults_do_not_hide_each_other() {
    let results = cluster(8, |rail, from, to| match (rail, from.min(to), from.max(to)) {
        (0, 2, 5) | (1, 0, 1) => Some(CUT),
        (0, 3, _) | (0, _, 3) | (0, 6, _) | (0, _, 6) => Some(10.0),
        (1, ..) => Some(40.0),
        _ => None,
    });
    assert_eq!(
        blamed(&results),
        [
            "Failing Link [2, 5] r0",
            "Failing Link [0, 1] r1",
            "Slow Rail [] r1",
            "Slow Port [3] r0",
            "Slow Port [6] r0"
        ]
    );
}

#[test]
fn a_host_that_is_slow_one_way_is_said_to_be() {
    let results = cluster(4, |rail, _, to| (rail == 0 && to == 3).then_some(20.0));
    assert_eq!(
        findings(&results, &Matrix::new(&results))[0].to_string(),
        "the port of n3 (rank 3) on rail r0 is slow: only when it receives, 3 of 6 measurements: 20.0 Gbit/s, \
         where 100 is typical"
    );
}

#[test]
fn the_links_of_a_lost_host_are_not_blamed() {
    let mut results = cluster(4, |_, from, to| ((from, to) == (0, 2)).then_some(CUT));
    results.hosts[2].state = Attendance::Lost("gone".into());
    assert_eq!(blamed(&results), ["Lost Host [2]"]);
}

#[test]
fn a_pair_is_slow_only_if_it_is_so_again() {
    for (again, expected) in
        [(99.0, &[][..]), (20.0, &["Slow Link [0, 1] r0"]), (CUT, &["Failing Link [0, 1] r0"])]
    {
        let mut results =
            cluster(4, |rail, from, to| ((rail, from, to) == (0, 0, 1)).then_some(10.0));
        results.measurements.push(Measurement {
            rail: 0,
            from: 0,
            to: 1,
            is_repeat: true,
            outcome: outcome(again),
        });
        assert_eq!(blamed(&results), expected);
        assert_eq!(
            Matrix::new(&results).rails[0].recovered.len(),
            usize::from(expected.is_empty())
        );
    }
}

#[test]
fn a_threshold_judges_each_pair_and_the_sum_of_an_incast() {
    let mut results = cluster(4, |rail, _, _| (rail == 1).then_some(90.0));
    results.thresholds.min_gbps = Some(95.0);
    assert_eq!(blamed(&results), ["Slow Rail [] r1"]);
    results.pattern = TrafficPattern::Incast { target: 2 };
    results.measurements.retain(|measurement| measurement.to == 2);
    assert_eq!(blamed(&results), [""; 0]);
    results.thresholds.min_gbps = Some(280.0);
    assert_eq!(blamed(&results), ["Slow Port [2] r1"]);
}

#[test]
fn names_stay_text_in_the_plot_whatever_the_figures_are() {
    for (size, rate) in [(2, 0.0), (3, f64::MAX), (3, -7.0), (70, 1e-300)] {
        let mut results = cluster(size, |_, from, _| (from == 1).then_some(rate));
        results.hosts[1] =
            Host { name: Some("<script>&".into()), state: Attendance::Lost("</text>".into()) };
        let matrix = Matrix::new(&results);
        let text = plot::svg(&results, &matrix, &findings(&results, &matrix)).unwrap();
        assert!(
            text.contains("&lt;script&gt;&amp; (rank 1)") && !text.contains("<script"),
            "{text}"
        );
        assert_eq!(text.matches("<text").count(), text.matches("</text>").count());
    }
}

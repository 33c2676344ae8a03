//! A cluster's run with all ranks on this machine. The tier `cluster` has hosts and links that fail.

use crate::program::{Background, rows, run};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::io::{BufRead, BufReader};

const BRIEF: &str = "--driver tcp -s 1K -n 3 --warmup 0 --timeout 1min";

fn pairs(rows: &[Value]) -> Vec<[u64; 2]> {
    let pair = |row: &Value| ["from_rank", "to_rank"].map(|field| row[field].as_u64().unwrap());
    let mut pairs = Vec::from_iter(rows.iter().map(pair));
    pairs.sort_unstable();
    pairs
}

#[test]
fn all_pairs_and_an_incast_measure_each_of_their_pairs_once() {
    let every = [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]];
    for (flags, expected) in [
        ("--all-pairs", &every[..]),
        ("--all-pairs --mode lat", &every),
        ("--incast --target 1", &[[0, 1], [2, 1]]),
        ("--incast --op read", &[[1, 0], [2, 0]]),
    ] {
        let mut rows = rows(&format!("bench {flags} --local-ranks 3 --slow-below 0 {BRIEF}"));
        let report = rows.pop().unwrap();
        assert!(report["ok"] == true && report["hosts"][2]["state"] == "present", "{report}");
        assert_eq!(pairs(&rows), expected);
        assert!(
            rows.iter().all(|row| row["verified"] == true && row["allocations"] == 0),
            "{rows:?}"
        );
    }
}

#[test]
fn a_threshold_that_every_pair_misses_twice_blames_the_rail() {
    let (status, out, errors) = run(&format!(
        "bench --all-pairs --local-ranks 3 --slow-below 0 --min-gbps 1000000 {BRIEF}"
    ));
    assert!(status == Some(3) && errors.ends_with("threshold: rail default\n"), "{errors}");
    assert_eq!([", again: ", "*"].map(|mark| out.matches(mark).count()), [6, 6], "{out}");
    assert!(out.contains("FINDING: rail default is slow: 6 of 6 measurements"), "{out}");
}

#[test]
fn an_interface_that_no_host_has_fails_and_the_others_are_measured() {
    let flags = "--all-pairs --local-ranks 2 --slow-below 0 --interfaces lo,no_such";
    let (status, out, _) = run(&format!("bench {flags} {BRIEF}"));
    assert!(status == Some(1) && out.matches("\nlo  ").count() == 2, "{out}");
    assert!(out.contains("FINDING: rail no_such fails: no interface of that name"), "{out}");
}

#[test]
fn a_signal_ends_the_run_with_a_report_of_what_was_measured() {
    let flags = "--all-pairs --local-ranks 6 --driver tcp -s 8 -D 2 --rate 5 --timeout 1min --json";
    let mut job = Background::start(&format!("bench {flags}"));
    let mut lines = BufReader::new(job.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("\"measurement\""));
    kill_process(Pid::from_child(&job.0), Signal::TERM).unwrap();
    let report: Value = serde_json::from_str(&lines.last().unwrap()).unwrap();
    assert!(report["complete"] == false && report["ok"] == false, "{report}");
    assert!(report["rails"][0]["typical"].is_f64(), "{report}");
    assert_eq!(job.status(), Some(1));
}

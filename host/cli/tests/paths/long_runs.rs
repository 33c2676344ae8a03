//! Intervals and paced loads.

use crate::program::{number, rows, run};

#[test]
fn the_intervals_follow_each_other_and_add_up_to_the_measurement() {
    for mode in ["latency", "rate"] {
        // However short an interval is, it has an operation.
        let flags = format!("--op put --mode {mode} -s 8 -n 40 -t 1 --interval 1ns");
        let rows = rows(&format!("bench --driver shm {flags}"));
        let (whole, intervals) = rows.split_last().unwrap();
        let (mut seconds, mut iters) = (0.0, 0.0);
        for (index, row) in intervals.iter().enumerate() {
            assert!(row["interval"] == index && row["allocations"] == 0, "{row}");
            assert!((number(row, "start_s") - seconds).abs() < 1e-6, "{row}");
            (seconds, iters) = (seconds + number(row, "seconds"), iters + number(row, "iters"));
        }
        assert!(intervals.len() >= 20 && iters == 40.0 && whole["interval"].is_null(), "{rows:?}");
        assert!((number(whole, "seconds") - seconds).abs() < 1e-6, "{whole}");
        let most = intervals.iter().filter_map(|row| row["max_ns"].as_u64()).max();
        assert_eq!(whole["max_ns"].as_u64(), most);
    }
}

#[test]
fn a_paced_load_is_never_ahead_of_its_rate_and_allocates_nothing() {
    for (flags, cases) in [
        ("--driver shm -s 1000 --rate 100", 4),
        ("--driver tcp -s 1000 --rate 0.8Mbps --mode lat", 2),
        ("--driver tcp -s 250 --batch 4 --rate 0.8Mbps", 2),
    ] {
        let rows = rows(&format!("bench {flags} -n 10 --warmup 0"));
        assert_eq!(rows.len(), cases);
        for row in rows {
            assert!((number(&row, "paced_per_s") - 100.0).abs() < 1e-6, "{row}");
            assert!(number(&row, "seconds") >= 0.0999 && row["iters"] == 10, "{row}");
            assert!(row["verified"] == true && row["allocations"] == 0, "{row}");
            assert!(number(&row, "max_ns") > 0.0, "{row}");
        }
    }
}

#[test]
fn the_latency_of_a_load_that_falls_behind_counts_from_when_it_was_due() {
    // All 200 are due within 200 ns, and each has a round of its own.
    let command = "bench --driver tcp --op get -s 8 -n 200 --rate 1000Mops --interval 1ns";
    let whole = rows(command).pop().unwrap();
    assert!(number(&whole, "max_ns") > 0.5e9 * number(&whole, "seconds"), "{whole}");
    assert!(run(command).2.contains("has fallen behind --rate"));
}

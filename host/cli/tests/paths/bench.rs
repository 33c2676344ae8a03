//! What `tidewire bench` measures and prints.

use crate::program::{number, rows, run};
use serde_json::Value;
use std::fs;

const DRIVERS: [&str; 3] = ["shm", "tcp", "loopback"];

/// The row is verified, has no allocation, and its figures are those of so many operations.
#[track_caller]
fn assert_sound(row: &Value, driver: &str, operations: f64) {
    assert!(row["driver"] == driver && row["verified"] == true, "{row}");
    // Of compare-swaps, only those that are not overtaken count.
    assert!(row["checked_iters"] == row["iters"] || row["op"] == "cswap", "{row}");
    assert!(row["allocations"] == 0 && row["retries"] == 0, "{row}");
    let [ops, bytes, bits, size, seconds] =
        ["ops_per_s", "bytes_per_s", "gbit_per_s", "size", "seconds"].map(|name| number(row, name));
    for ratio in [ops * seconds / operations, bytes / ops / size, bits * 1e9 / 8.0 / bytes] {
        assert!((ratio - 1.0).abs() < 1e-9, "{row}");
    }
    let latencies = ["p50_ns", "p99_ns", "p999_ns", "max_ns"].map(|name| row[name].as_u64());
    assert!(latencies.is_sorted() && latencies[0].is_some() == (row["mode"] == "latency"), "{row}");
}

#[test]
fn json_has_one_verified_object_for_each_case_and_no_allocations() {
    for driver in DRIVERS {
        let rows = rows(&format!("bench --driver {driver} --iters 40 --size 1,2..4,64k"));
        assert_eq!(rows.len(), 2 * (2 * 4 + 2));
        assert_eq!([0, 1, 2, 3].map(|at| number(&rows[at], "size")), [1.0, 2.0, 4.0, 65_536.0]);
        for row in rows {
            let is_ping_pong = row["op"] == "put" && row["mode"] == "latency";
            assert_sound(&row, driver, if is_ping_pong { 80.0 } else { 40.0 });
        }
    }
}

#[test]
fn batches_count_their_blocks() {
    for driver in DRIVERS {
        let rows = rows(&format!("bench --driver {driver} --batch 300 --size 100 --iters 9"));
        assert_eq!(rows.len(), 4);
        for row in rows {
            assert!(row["batch"] == 300 && row["iters"] == 9, "{row}");
            assert_sound(&row, driver, 2700.0);
        }
    }
}

#[test]
fn both_directions_are_added_up_at_any_depth_and_on_several_lanes() {
    for (driver, depth) in [("shm", 1), ("tcp", 7), ("shm", 1024)] {
        let flags = format!("--driver {driver} --depth {depth} --lanes 3 --iters 20 --warmup 0");
        let rows = rows(&format!("bench --bidirectional --size 8,300K {flags}"));
        assert_eq!(rows.len(), 6);
        for row in rows {
            assert!(row["depth"] == depth && row["lanes"] == 3, "{row}");
            assert_sound(&row, driver, 40.0);
        }
    }
}

#[test]
fn a_duration_is_filled_over_several_rounds() {
    for row in rows("bench --driver shm --op put --size 8 --duration 0.6 --warmup 1MS") {
        assert!(number(&row, "seconds") >= 0.6 && row["verified"] == true, "{row}");
    }
}

#[test]
fn a_report_says_how_many_transfers_were_checked() {
    for (flags, checked, note) in [
        ("--iters 5000", 2048, None),
        ("--iters 1 --check-iters 3001", 3001, None),
        ("--iters 100", 100, Some("checked only 100 times")),
    ] {
        let command = format!("bench --driver shm --op put --mode rate --size 8 {flags}");
        let row = &rows(&command)[0];
        assert!(row["checked_iters"] == checked && row["checked_depth"] == 96, "{row}");
        let (_, out, errors) = run(&command);
        assert!(out.ends_with(&format!(" {checked}  right\n")), "{out}");
        assert!(note.map_or(errors.is_empty(), |note| errors.contains(note)), "{errors}");
    }
}

#[test]
fn a_ping_pong_works_on_both_sides_of_the_length_that_needs_a_fence() {
    for (driver, sizes) in [("shm", "64,65"), ("loopback", "4096,4097"), ("tcp", "65536,65537")] {
        for lanes in [1, 3] {
            let flags = format!("--driver {driver} --lanes {lanes} --slice-size 1K --iters 20");
            let rows = rows(&format!("bench --op put --mode latency --size {sizes} {flags}"));
            assert_eq!(rows.len(), 2);
            rows.iter().for_each(|row| assert_sound(row, driver, 40.0));
        }
    }
}

#[test]
fn the_table_names_the_driver_the_peer_and_failover() {
    for (flags, driver, peer) in [
        ("--driver LoopBack", "loopback (as asked)", "thread, lanes 1, failover off"),
        ("--driver tcp --drivers shm", "tcp (as asked)", "process, lanes 1, failover off"),
        ("--drivers tcp,shm", "shm (for peers on this machine)", "process, lanes 1, failover on"),
    ] {
        let (status, out, _) = run(&format!("bench {flags} --op Fadd --mode rate --iters 1"));
        let lines: Vec<_> = out.lines().collect();
        assert_eq!((status, lines.len()), (Some(0), 5), "{out}");
        assert_eq!(lines[..2], [format!("driver: {driver}"), format!("peer: a second {peer}")]);
        assert!(lines[4].starts_with("fadd  rate") && lines[4].ends_with("right"), "{out}");
    }
}

#[test]
fn a_threshold_sets_the_exit_status() {
    for (thresholds, expected, slow) in [
        ("--min-gbps 0.000000001 --max-p99 1h", 0, ""),
        ("--min-gbps 1000000Gbps --max-p99 1h", 3, "threshold: get rate at 4 KiB\n"),
        ("--max-p99 1ns", 3, "threshold: get latency at 4 KiB\n"),
    ] {
        let (status, out, errors) =
            run(&format!("bench --driver shm --op get --size 4K --iters 5 {thresholds}"));
        assert!(status == Some(expected) && errors.ends_with(slow), "{thresholds}: {errors}");
        assert_eq!(out.matches("TOO SLOW").count(), usize::from(expected == 3), "{out}");
    }
}

#[test]
fn the_plot_has_a_line_for_each_percentile_and_rate() {
    let file = format!("{}/plot-{}.svg", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    rows(&format!("bench --driver shm --op get --size 64..256 --iters 5 --plot {file}"));
    let text = fs::read_to_string(&file).unwrap();
    fs::remove_file(file).unwrap();
    let labels: Vec<_> = text.lines().filter(|line| !line.starts_with('<')).collect();
    for label in
        ["tidewire bench: shm", "get p50", "get p99.9", "get", "128 B", "Bandwidth (Gbit/s)"]
    {
        assert!(labels.contains(&label), "no {label} in {labels:?}");
    }
    assert_eq!(text.matches("<circle").count(), 3 * 4);
}

#[test]
fn bad_arguments_are_named() {
    let cases = [
        ("--size 1.024", "--size"),
        ("--op swap", "put, get, fadd, cswap"),
        ("--iters 0", "--iters"),
        ("--iters 18446744073709551617", "from 1 to 1099511627776"),
        ("--check-iters 0", "--check-iters"),
        ("--size 17179869185G", "from 1 to 1G"),
        ("--depth 4294967297", "from 1 to 1024"),
        ("--batch 4294967297", "from 1 to 32768"),
        ("--warmup 0.1ns", "from 1ns to 720h"),
        ("--lanes 65537", "from 1 to 64"),
        ("--iters 5 --duration 1", "cannot be used with"),
        ("--driver ucx", "shm, mlx5, verbs, tcp and loopback"),
        ("--op cswap --size 64", "8 bytes"),
        ("--batch 2 --op fadd", "no atomics"),
        ("--batch 2048 --size 1M", "1 GiB"),
        ("--batch 2048 --depth 17", "at most 32768"),
        ("--bidirectional --mode latency", "measures rates"),
        ("--min-gbps 1 --op fadd", "none is measured"),
        ("--max-p99 1us --mode rate", "none is measured"),
        ("--driver shm --plot a.png", ".svg"),
        ("--driver shm --plot /dev/null/a.svg", "cannot write the plot"),
        ("--driver shm --cpus 0,1023", "cannot run on CPU"),
        ("--driver tcp --failover on", "forbid failover"),
        ("--device no_such_device", "no_such_device"),
        ("--device mlx5_0 --drivers tcp", "needs the driver mlx5 or verbs"),
        ("--driver loopback --device mlx5_0", "no device"),
        ("--driver loopback --listen 127.0.0.1:0", "only its own process"),
        ("--listen 127.0.0.1 --connect 127.0.0.1", "cannot be used with"),
    ];
    for (arguments, expected) in cases {
        let (status, out, errors) = run(&format!("bench {arguments}"));
        // What depends on the machine is a failure, and all else is the fault of the flags.
        let is_failure = ["cannot write", "cannot run", "no_such", "no device"];
        let wanted = if is_failure.iter().any(|it| expected.starts_with(it)) { 1 } else { 2 };
        assert!(
            status == Some(wanted) && out.is_empty() && errors.contains(expected),
            "{arguments}: {errors}"
        );
    }
}

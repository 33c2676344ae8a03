//! The benchmark fails on a path that damages one transfer in 100.

use super::client::Client;
use super::damage::Damage;
use super::measure::Goal;
use super::row::Checked;
use super::*;
use clap::Parser;
use std::time::Duration;
use tidewire::Driver;

const DRIVERS: [Driver; 3] = [Driver::Loopback, Driver::Shm, Driver::Tcp];

fn arguments(flags: &str) -> Arguments {
    match crate::Command::parse_from(["tidewire", "bench"].into_iter().chain(flags.split(' '))) {
        crate::Command::Bench(command) => command.bench,
        _ => unreachable!(),
    }
}

fn plan(flags: &str) -> Plan {
    arguments(flags).plan(Defaults::Table).unwrap()
}

fn link(driver: Driver) -> Link {
    Link::served_by(driver, |mut link| _ = end::serve(&mut link))
}

/// Each kind of damage to the client's transfers is found, in each case of a one-second run.
fn assert_found(flags: &str) {
    let plan = plan(&format!("--op put,get --duration 1s {flags}"));
    for driver in DRIVERS {
        let mut link = link(driver);
        for &case in &plan.cases {
            let mut client = plan.client(&mut link, case);
            // A busy machine must not cut the check short.
            client.check.time = Duration::MAX;
            for damage in Damage::ALL {
                damage.begin();
                let row = client.measure(case, |_| Ok(())).unwrap();
                assert!(!row.verified && !row.is_timed(), "{damage:?} on {driver}: {case}");
            }
        }
    }
}

#[test]
fn damage_to_small_transfers_is_found() {
    assert_found("--size 1,8,4K");
}

#[test]
fn damage_to_large_transfers_is_found() {
    assert_found("--size 300K");
}

#[test]
fn damage_to_one_block_of_a_batch_is_found() {
    assert_found("--batch 4 --size 8,1K");
}

#[test]
fn damage_to_the_servers_transfers_is_found() {
    for flags in ["--op put --mode latency", "--op put,get --bidirectional"] {
        let plan = plan(&format!("{flags} --size 8 --duration 1s"));
        for driver in DRIVERS {
            let mut link = Link::served_by(driver, |mut link| {
                Damage::WrongByte.begin();
                _ = end::serve(&mut link);
            });
            for &case in &plan.cases {
                let row = plan.client(&mut link, case).measure(case, |_| Ok(())).unwrap();
                assert!(!row.verified, "{driver}: {case}");
            }
        }
    }
}

/// Comparing the last transfer of each round, as the timed phase does, is no substitute for the check.
#[test]
fn the_timed_phase_alone_passes_the_same_damage() {
    for flags in ["--op put,get --mode rate", "--op get --mode latency", "--batch 9"] {
        // More than a depth of sound transfers follows the last damaged one, so it cannot be the last to land.
        let plan = plan(&format!("{flags} --size 8 --iters 299 --warmup 0"));
        for driver in DRIVERS {
            let mut link = link(driver);
            for &case in &plan.cases {
                for damage in Damage::ALL {
                    damage.begin();
                    // On a busy machine, a round that ran out of time could end with a damaged transfer.
                    let mut client =
                        Client { round_max: Duration::MAX, ..plan.client(&mut link, case) };
                    let row = client.time(case, |_| Ok(())).unwrap();
                    let found = (Damage::count(), row.verified, row.checked.iters);
                    assert_eq!(found, (2, true, 0), "{damage:?} on {driver}: {case}");
                }
            }
        }
    }
}

#[test]
fn damage_fails_the_run_as_wrong_bytes_and_not_as_a_missed_threshold() {
    let arguments = arguments("--op put --size 8 --duration 1s --min-gbps 1 --json");
    Damage::Dropped.begin();
    let outcome = lead(
        &arguments,
        &arguments.plan(Defaults::Table).unwrap(),
        &mut link(Driver::Shm),
        &FirstRail::default(),
    );
    assert_eq!(
        outcome.unwrap_err().to_string(),
        "the bytes that arrived are not those that were sent: put latency at 8 B, put rate at 8 B"
    );
}

#[test]
fn a_check_that_runs_out_of_time_counts_only_what_it_has_compared() {
    let (plan, mut link) = (plan("--op get --mode rate --size 1M"), link(Driver::Shm));
    let mut client = plan.client(&mut link, plan.cases[0]);
    client.goal = Goal::count(40);
    client.check.time = Duration::ZERO;
    let row = client.measure(plan.cases[0], |_| Ok(())).unwrap();
    assert_eq!((row.verified, row.checked), (true, Checked { iters: 32, depth: 32 }));
}

#[test]
fn a_check_that_was_short_or_shallow_is_noted() {
    let case = plan("--op get --mode rate --size 1M").cases[0];
    let caveats = |iters, depth| {
        Vec::from_iter(report::caveats(&[Row::untimed(case, Checked { iters, depth })])).concat()
    };
    assert_eq!(caveats(2048, 32), "");
    assert!(caveats(300, 32).contains("only 300 times") && caveats(300, 32).contains("4.9e-2"));
    assert!(caveats(2048, 8).contains("at depth 8, not 32"));
}

#[test]
fn a_guest_that_never_comes_or_stops_halfway_does_not_end_the_run() {
    let (plan, mut main) = (plan("--op get --mode rate --size 8 --iters 5"), link(Driver::Tcp));
    let (case, mut rails) = (plan.cases[0], Rails::default());
    let mut report = Report::begin(&FirstRail::default(), &plan, 1, true).unwrap();
    rails
        .measure_alone(&mut main, ("no_such:1".into(), Driver::Verbs), &plan, &mut report)
        .unwrap();
    assert!(rails.failures().next().unwrap().starts_with("no_such:1 ("));

    main.ask::<()>(&end::BenchRequest::Guest(7)).and_then(|()| main.send(&())).unwrap();
    let opened = main.setup.open().unwrap();
    let mut guest = Link::dial(opened, main.address, &end::guest_service(7)).unwrap();
    assert!(plan.client(&mut guest, case).measure(case, |_| Ok(())).unwrap().verified);

    // The guest neither leaves nor makes progress.
    let row = plan.client(&mut main, case).measure(case, |_| Ok(())).unwrap();
    let row = rails.complete(0, row, plan.thresholds);
    assert!(row.verified && row.rails[0].error.is_some(), "{row:?}");
}

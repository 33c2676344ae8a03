//! Random runs. `TIDEWIRE_SIM_RUNS` sets how many, and `TIDEWIRE_SIM_SEED` replays one.

use tidewire_sim::{campaign, setting};

const RUNS: u64 = 2000;

#[test]
fn every_run_keeps_the_guarantees_and_together_they_reach_every_rare_situation() {
    let replayed = setting("TIDEWIRE_SIM_SEED");
    let runs = setting("TIDEWIRE_SIM_RUNS").unwrap_or(RUNS);
    let seeds = replayed.map_or(0..runs, |seed| seed..seed + 1);
    println!("seeds {seeds:?}");
    let findings = campaign(seeds, replayed.is_some());
    assert!(findings.violations.is_empty(), "a guarantee was broken");
    if replayed.is_none() {
        print!("{}", findings.coverage);
        assert_eq!(findings.coverage.unreached(), [""; 0], "no run reached these");
    }
}

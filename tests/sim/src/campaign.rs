//! Many runs, on every core.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crate::coverage::Coverage;
use crate::rule::{Rule, Violation};
use crate::run::run;
use crate::world::Environment;

/// A campaign stops after this many. Seeing several shows at once whether there is one fault or
/// more.
const VIOLATIONS_MAX: usize = 20;
/// A long campaign says this often how far it has come.
const SEEDS_PER_REPORT: u64 = 50_000;

/// What the runs of a range of seeds have found.
#[derive(Default)]
pub struct Findings {
    /// What the runs reached.
    pub coverage: Coverage,
    /// The seeds that broke a rule, lowest first. The search stops after a few.
    pub violations: Vec<(u64, Violation)>,
}

/// Runs `seeds`, and prints each violation as it is found.
/// With `traced`, every fact is printed, which suits a single seed.
pub fn campaign(seeds: Range<u64>, traced: bool) -> Findings {
    let next = AtomicU64::new(seeds.start);
    let findings = Mutex::new(Findings::default());
    let lock = || findings.lock().expect("panics are caught outside the lock");
    let work = || {
        let (mut env, mut coverage) = (Environment::default(), Coverage::default());
        env.traced = traced;
        while lock().violations.len() < VIOLATIONS_MAX {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                break;
            }
            if seed > 0 && seed.is_multiple_of(SEEDS_PER_REPORT) {
                println!("at seed {seed}, with {} violations", lock().violations.len());
            }
            let verdict = catch_unwind(AssertUnwindSafe(|| run(&mut env, seed, &mut coverage)));
            let panicked = |_| Err(Violation { rule: Rule::Contained, what: "a panic".into() });
            if let Err(violation) = verdict.unwrap_or_else(panicked) {
                println!("TIDEWIRE_SIM_SEED={seed} breaks {violation}");
                lock().violations.push((seed, violation));
            }
        }
        lock().coverage.merge(&coverage);
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let mut findings = std::mem::take(&mut *lock());
    findings.violations.sort_by_key(|&(seed, _)| seed);
    findings
}

/// The number in an environment variable, if that is set.
pub fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

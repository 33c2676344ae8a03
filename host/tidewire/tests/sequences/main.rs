//! Random sequences of calls on several engines, checked against a model of what the manual promises.
//!
//! - `run` chooses each call, and checks its reply.
//! - `model` knows what is certain of all work so far, and so what each piece of it may return.
//! - `memory` derives from that what each cell of a region may hold.
//! - A *player* makes the calls through one API, and knows nothing of the model. `player` has the protocol, and
//!   `rust` the player for Rust. Those for C and Python are programs among their bindings' tests.
//!
//! `docs/testing.md` has the variables that choose the seeds, the driver and the player.

/// Ends a run with a message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

mod memory;
mod model;
mod outcome;
mod player;
mod run;
mod rust;

use player::{Player, Program, Tally};
use rust::RustPlayer;
use std::env;
use std::ops::Range;
use tidewire::Driver;

/// An error says which promise was broken.
type Checked<T = ()> = Result<T, String>;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("TIDEWIRE_TEST_SEEDS") else { return 0..20 };
    let number = |text: &str| text.parse().expect("TIDEWIRE_TEST_SEEDS is SEED or FIRST..END");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn drivers() -> Vec<Driver> {
    let named = env::var("TIDEWIRE_TEST_DRIVER").map(|name| vec![name.parse().unwrap()]);
    named.unwrap_or(vec![Driver::Loopback, Driver::Shm, Driver::Tcp])
}

#[test]
fn every_reply_is_one_that_the_manual_allows() {
    let mut player: Box<dyn Player> = match env::var("TIDEWIRE_TEST_PLAYER") {
        Ok(command) => Box::new(Program::start(&command)),
        Err(_) => Box::new(RustPlayer::default()),
    };
    for driver in drivers() {
        let mut tally = Tally::default();
        for seed in seeds() {
            if let Err(report) = run::run(&mut *player, driver, seed, &mut tally) {
                panic!(
                    "{report}\nReplay it with TIDEWIRE_TEST_DRIVER={driver} TIDEWIRE_TEST_SEEDS={seed}"
                );
            }
        }
        println!("seeds {:?} on {driver}:\n{tally}", seeds());
    }
    player.finish();
}

/// A player that changes one kind of call, or leaves it out, as a faulty library would.
struct Faulty {
    player: RustPlayer,
    verb: &'static str,
    change: Option<fn(u64) -> u64>,
}

impl Player for Faulty {
    fn call(&mut self, line: &str) -> String {
        let Some((start, last)) = line.rsplit_once(' ').filter(|_| line.starts_with(self.verb))
        else {
            return self.player.call(line);
        };
        match self.change {
            Some(change) => self.player.call(&format!("{start} {}", change(last.parse().unwrap()))),
            None => "OK".into(),
        }
    }
}

#[test]
fn the_model_finds_calls_that_are_changed_or_left_out() {
    let finds = |verb, change, complaint: &str| {
        let is_found = (0..1000).any(|seed| {
            let mut player = Faulty { player: RustPlayer::default(), verb, change };
            let report = run::run(&mut player, Driver::Tcp, seed, &mut Tally::default()).err();
            report.is_some_and(|report| report.lines().last().unwrap().contains(complaint))
        });
        assert!(is_found, "no run with a faulty `{verb}` has failed with `{complaint}`");
    };
    finds("put_silent ", Some(|length| length - 1), "may hold only");
    finds("fetch_add ", Some(|addend| 2 * addend), "that no atomic has added");
    finds("notify ", Some(|length| length + 1), "nobody has sent");
    finds("fence ", None, "behind a fence");
    finds("acknowledge ", None, "may end only");
    finds("deregister ", None, "deregistered");
}

//! A long run of verified traffic between processes, in which nothing that the first one holds may grow.
//!
//! That process has two peers on each driver: one lives as long as it does, and one is killed in the
//! middle of work in every cycle. Each side is both a [`Guest`] of the other and its host.

mod guest;
mod holdings;
mod host;
mod warm_up;

use guest::{Guest, Tally};
use holdings::Holdings;
use std::time::{Duration, Instant};
use std::{env, thread};
use tidewire::{Address, Driver, Engine, Peer};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::dial;
use tidewire_test_support::process::{Line, Other, other_plays};
use tidewire_test_support::settings::on;

const DRIVERS: [Driver; 2] = [Driver::Shm, Driver::Tcp];
const THREADS: usize = 2;
const ROUNDS_PER_CYCLE: usize = 40;
/// The pause after each round, which leaves the machine usable.
const REST: Duration = Duration::from_millis(50);

fn connect(engine: &Engine, address: Address, driver: Driver) -> Peer {
    let peer = dial(engine, address);
    assert_eq!(peer.route().unwrap().driver, driver);
    peer
}

/// Visits the first process once for each seed that it is told.
fn play_neighbour(driver: Driver, line: &mut Line) {
    let engine = on(driver).lanes_per_rail(line.hear()).build_engine(1).unwrap();
    host::start(&engine);
    line.say(engine.address());
    let peer = connect(&engine, line.hear(), driver);
    loop {
        let mut guest = Guest::arrive(&engine, &peer, line.hear());
        line.say("arrived");
        for _ in 0..line.hear::<usize>() {
            guest.round(&mut Tally::default());
            thread::sleep(REST);
        }
        guest.leave();
        line.say("left");
    }
}

struct Neighbour {
    process: Other,
    peer: Peer,
}

impl Neighbour {
    fn start(engine: &Engine, driver: Driver, lanes: u16) -> Self {
        let mut process = Other::start(driver);
        process.line.say(format!("{lanes}\n{}", engine.address()));
        let peer = connect(engine, process.line.hear(), driver);
        Self { process, peer }
    }

    /// Has it visit for so many rounds, and visits it.
    fn exchange_visits(&mut self, engine: &Engine, seed: u64, rounds: usize) -> Guest {
        self.process.line.say(format!("{}\n{rounds}", !seed));
        assert_eq!(self.process.line.hear::<String>(), "arrived");
        Guest::arrive(engine, &self.peer, seed)
    }
}

fn run_cycle(engine: &Engine, lasting: &mut [Neighbour; 2], cycle: u64, tally: &mut Tally) {
    let mut rng = fastrand::Rng::with_seed(cycle);
    let mut doomed = DRIVERS.map(|driver| Neighbour::start(engine, driver, rng.u16(1..=2)));
    let mut visit =
        |with: &mut Neighbour, rounds| with.exchange_visits(engine, rng.u64(..), rounds);
    let mut welcome = lasting.each_mut().map(|with| visit(with, ROUNDS_PER_CYCLE));
    let mut stranded = doomed.each_mut().map(|with| visit(with, usize::MAX));
    for _ in 0..ROUNDS_PER_CYCLE {
        welcome.iter_mut().chain(&mut stranded).for_each(|guest| guest.round(tally));
        thread::sleep(REST);
    }
    for (guest, mut neighbour) in stranded.into_iter().zip(doomed) {
        guest.outlive(|| neighbour.process.kill(), tally);
    }
    for (guest, neighbour) in welcome.into_iter().zip(lasting) {
        guest.leave();
        assert_eq!(neighbour.process.line.hear::<String>(), "left");
    }
}

#[test]
#[ignore = "it takes 20 minutes: tests/run soak"]
fn nothing_grows_under_mixed_traffic() {
    other_plays(play_neighbour);
    let seconds = env::var("TIDEWIRE_TEST_SOAK_SECONDS").map_or(Ok(1200), |text| text.parse());
    let length =
        Duration::from_secs(seconds.expect("TIDEWIRE_TEST_SOAK_SECONDS is a whole number"));
    let builder = Engine::builder().drivers(DRIVERS).timeout(PATIENCE).lanes_per_rail(2);
    let engine = builder.build_engine(THREADS).unwrap();
    host::start(&engine);
    warm_up::fill_tables(&engine, THREADS);
    let mut lasting = DRIVERS.map(|driver| Neighbour::start(&engine, driver, 1));

    let (started, mut tally, mut cycles) = (Instant::now(), Tally::default(), 0..);
    let mut run_until = |end: Duration, measure: &dyn Fn(usize) -> Holdings| {
        loop {
            run_cycle(&engine, &mut lasting, cycles.next().unwrap(), &mut tally);
            let holdings = measure((tally.kills as usize).min(THREADS * warm_up::ENDED_PEERS));
            if started.elapsed() >= end {
                println!("{:4} s: {holdings}", started.elapsed().as_secs());
                return holdings;
            }
        }
    };
    let warm = run_until(length / 5, &|_| Holdings::at_rest());
    for tenth in 3..=10 {
        run_until(length * tenth / 10, &|killed| Holdings::back_within(warm, killed));
    }
    println!("{tally:?}");
    assert!(tally.tasks_cancelled > 0 && tally.tasks_completed > 0);
}

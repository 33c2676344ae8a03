//! Runs under every fault at once.

use tidewire_conformance::Posting;
use tidewire_core::driver::{Destination, Driver, Event, Setup, Work};
use tidewire_loopback::{Counters, Faults, Mishap, Pace};

use crate::pair::{LANE, Pair, WORDS, link, message};

/// Each event of a run, with what the target's memory held at the time.
type Trace = Vec<(Event, Vec<u8>)>;

/// Polls each port once, and replaces the lane if it has failed.
fn poll(pair: &mut Pair, trace: &mut Trace) {
    for event in [pair.near.poll(), pair.far.poll()].into_iter().flatten() {
        trace.push((event, pair.remote.to_vec()));
        match event {
            Event::Message { lane } => _ = pair.far.receive(lane, Destination::Discard),
            Event::Failed { lane, .. } => {
                pair.near.close(lane);
                pair.far.close(lane);
                link(&mut pair.near, &mut pair.far);
            }
            Event::Finished { .. } => {}
        }
    }
}

/// Posts a mix of work under every fault, and then heals the network, which must come to rest.
fn run(seed: u64) -> (Trace, Counters) {
    let (mut pair, mut trace) = (Pair::new(Faults::ALL, Pace::Automatic, true), Trace::new());
    pair.network().seed(seed);
    for round in 0..600 {
        let (local, remote) = (round % WORDS, round / 3 % WORDS);
        let work = match round % 7 {
            0 => pair.read(local, remote),
            1 => pair.add(remote),
            2 => message(),
            3 => Work::Probe,
            _ => pair.write(local, remote),
        };
        if pair.near.post(LANE, work, round % 11 == 0).is_err() || round % 4 == 0 {
            pair.near.ring(LANE);
        }
        poll(&mut pair, &mut trace);
    }
    pair.network().set_faults(Faults::NONE);
    for _ in 0..200 {
        poll(&mut pair, &mut trace);
    }
    assert!(pair.network().is_quiescent(), "seed {seed} does not come to rest");
    let counters = pair.network().counters();
    (trace, counters)
}

#[test]
fn a_seed_decides_the_whole_run() {
    for seed in 0..10 {
        assert!(run(seed) == run(seed));
        assert!(run(seed).0 != run(seed + 1).0);
    }
}

#[test]
fn every_mishap_happens() {
    let runs: Vec<_> = (0..10).map(|seed| run(seed).1).collect();
    for mishap in Mishap::ALL {
        assert!(runs.iter().any(|counters| counters.happened(mishap) > 0), "no {mishap:?}");
    }
    assert!(runs.iter().all(|counters| counters.coalesced_events() > 0));
}

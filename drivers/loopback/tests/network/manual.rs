//! Every order in which small cases can run.

use std::collections::BTreeSet;

use tidewire_conformance::Posting;
use tidewire_core::driver::{Cause, Driver, Event, Setup, Work};
use tidewire_core::memory::Memory;
use tidewire_loopback::{Action, Faults, Mishap, Pace, Step};

use crate::pair::{LANE, Pair, Unit, finished, message, word};

const PASSING: Faults = Faults::NONE.with(Mishap::Overtaking, 1000).with(Mishap::Reordering, 1000);
const HOLDING: Faults = PASSING.with(Mishap::LateVisibility, 1000);
const FIRST: Action = Action::Execute { position: 0 };

fn manual(faults: Faults) -> Pair {
    Pair::new(faults, Pace::Manual, false)
}

/// What `observe` sees at the end of every sequence of steps.
fn outcomes(set_up: impl Fn() -> Pair, observe: impl Fn(&Pair) -> u64) -> Vec<u64> {
    let (mut seen, mut paths) = (BTreeSet::new(), vec![Vec::<Step>::new()]);
    while let Some(path) = paths.pop() {
        let pair = set_up();
        assert!(path.iter().all(|&step| pair.network().take(step)));
        let next = pair.steps();
        if next.is_empty() {
            seen.insert(observe(&pair));
        }
        paths.extend(next.into_iter().map(|step| [&path[..], &[step]].concat()));
    }
    seen.into_iter().collect()
}

#[test]
fn nothing_moves_by_itself() {
    let mut pair = manual(Faults::NONE);
    pair.start([pair.write(0, 0)]);
    pair.network().advance();
    assert_eq!((pair.near.poll(), word(&pair.remote, 0)), (None, 0));
    let early = Step { port: pair.near.id(), lane: LANE, action: Action::Acknowledge };
    assert!(!pair.network().take(early));

    pair.local.write(0, &9_u64.to_ne_bytes()).unwrap();
    pair.take(FIRST);
    assert_eq!((pair.near.poll(), word(&pair.remote, 0)), (None, 9), "bytes are fetched late");
    pair.take(Action::Acknowledge);
    assert_eq!(pair.near.poll(), Some(finished(1)));
    assert!(pair.network().is_quiescent());
}

#[test]
fn a_write_overtakes_a_read_unless_it_or_earlier_work_is_fenced() {
    for (fences, seen) in
        [([false, false], &[0, 2][..]), ([false, true], &[0]), ([true, false], &[0])]
    {
        let set_up = || {
            let mut pair = manual(PASSING);
            pair.near.post(LANE, pair.read(0, 0), false).unwrap();
            pair.near.post(LANE, pair.write(1, 1), fences[0]).unwrap();
            pair.near.post(LANE, pair.write(1, 0), fences[1]).unwrap();
            pair.near.ring(LANE);
            pair
        };
        assert_eq!(outcomes(set_up, |pair| word(&pair.local, 0)), seen, "{fences:?}");
    }
}

#[test]
fn only_writes_to_a_relaxed_region_change_places() {
    for faults in [PASSING, HOLDING] {
        for (relaxed, seen) in [(false, &[2][..]), (true, &[1, 2])] {
            let set_up = || {
                let mut pair = Pair::new(faults, Pace::Manual, relaxed);
                pair.start([pair.write(0, 0), pair.write(1, 0)]);
                pair
            };
            assert_eq!(outcomes(set_up, |pair| word(&pair.remote, 0)), seen);
        }
    }
}

#[test]
fn nothing_overtakes_work_that_will_be_refused() {
    let set_up = || {
        let mut pair = manual(PASSING);
        pair.start([pair.read(0, 99), pair.write(0, 0)]);
        pair
    };
    assert_eq!(outcomes(set_up, |pair| word(&pair.remote, 0)), [0]);
}

#[test]
fn an_overtaken_read_that_loses_its_region_is_not_blamed() {
    let mut pair = manual(PASSING);
    pair.start([pair.read(0, 0), pair.write(1, 1)]);
    pair.take(Action::Execute { position: 1 });
    pair.network().deregister(pair.far.id(), pair.remote_keys).unwrap();
    pair.take(FIRST);
    assert!(matches!(pair.near.poll(), Some(Event::Failed { cause: Cause::Stopped, .. })));
}

#[test]
fn an_acknowledged_write_stays_invisible_until_something_lands_it() {
    fn execute(pair: &mut Pair, work: Unit) {
        pair.start([work]);
        pair.take(FIRST);
    }
    let landers: [fn(&mut Pair); 7] = [
        |pair| pair.take(Action::Land { position: 0 }),
        |pair| execute(pair, Work::Probe),
        |pair| execute(pair, pair.read(1, 1)),
        |pair| execute(pair, pair.add(1)),
        |pair| execute(pair, message()),
        |pair| pair.far.close(LANE),
        |pair| drop(pair.network().deregister(pair.far.id(), pair.remote_keys)),
    ];
    for land in landers {
        let mut pair = manual(HOLDING);
        pair.start([pair.write(0, 0)]);
        pair.take(FIRST);
        pair.take(Action::Acknowledge);
        assert_eq!((pair.near.poll(), word(&pair.remote, 0)), (Some(finished(1)), 0));
        land(&mut pair);
        assert_eq!(word(&pair.remote, 0), 1);
    }
}

#[test]
fn late_packets_outlive_the_origin_but_not_the_target() {
    let mut pair = manual(Faults::NONE.with(Mishap::LatePacket, 1000));
    pair.start([pair.write(0, 0), pair.add(1), message(), pair.write(2, 2)]);
    pair.network().fail_lane(pair.near.id(), LANE);
    assert!(matches!(pair.near.poll(), Some(Event::Failed { finished: 0, .. })));
    pair.near.close(LANE);
    pair.local.write(0, &[0xff; 8]).unwrap();

    for _ in 0..3 {
        pair.take(Action::Arrive);
    }
    assert_eq!(pair.far.poll(), Some(Event::Message { lane: LANE }));
    assert_eq!(pair.actions(), [Action::Arrive]);
    pair.far.close(LANE);
    assert_eq!(pair.actions(), []);
    assert_eq!([0, 1, 2].map(|index| word(&pair.remote, index)), [1, 1, 0]);
}

#[test]
fn work_on_a_failed_lane_may_or_may_not_have_taken_effect() {
    let set_up = || {
        let mut pair = manual(Faults::NONE.with(Mishap::LaneFailure, 1));
        pair.start([pair.add(0), pair.add(0)]);
        pair
    };
    assert_eq!(outcomes(set_up, |pair| word(&pair.remote, 0)), [0, 1, 2]);
}

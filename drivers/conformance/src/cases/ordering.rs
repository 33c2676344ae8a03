//! The orders that a driver states.

use tidewire_core::driver::{Native, Ordered, Payload};

use super::Outcome;
use crate::harness::{Harness, LaneEnd};
use crate::region::{Region, Unit};

/// A wrong order may be rare, so each case tries this often.
const ROUNDS: u32 = 60;
/// Long work is easier to pass.
const BLOCK_BYTES: u32 = 8 << 10;

/// The setting of one round: a long block, and short work on its last word.
struct Race {
    end: LaneEnd,
    length: u32,
    /// Local bytes that are new in each round.
    source: Region,
    /// Local zeros.
    copy: Region,
    /// Remote bytes that are new in each round.
    remote: Region,
}

impl Race {
    fn run(
        harness: &mut Harness,
        (native, ordered): (Native, Ordered),
        round: impl Fn(&mut Harness, &Self),
    ) -> Outcome {
        harness.require(native | Native::TRANSFERS)?;
        harness.require_order(ordered)?;
        let longest = harness.abilities().transfer_bytes_max.min(BLOCK_BYTES) & !7;
        let (source, copy) = (harness.local(longest), harness.local(longest));
        let (end, remote) = (harness.connect_pair(0), harness.remote(longest));
        let mut race = Self { end, length: 0, source, copy, remote };
        for seed in 0..ROUNDS {
            race.length = if seed % 2 == 0 { longest } else { longest.min(16) };
            race.source = race.source.filled(seed);
            race.remote = race.remote.filled(!seed);
            race.copy.clear();
            round(harness, &race);
            harness.flush(end);
        }
        Ok(())
    }

    fn last(&self) -> u32 {
        self.length - 8
    }

    fn write_block(&self) -> Unit<'static> {
        self.source.write(0, self.length, self.remote.at(0))
    }

    fn read_block(&self) -> Unit<'static> {
        self.copy.read(0, self.length, self.remote.at(0))
    }

    fn last_value(&self, harness: &Harness) -> u64 {
        *harness.log(self.end).values().last().unwrap()
    }
}

const fn transfers(ordered: Ordered) -> (Native, Ordered) {
    (Native::TRANSFERS, ordered)
}

/// Whichever order of writes the driver states, if any.
fn write_order(harness: &mut Harness) -> Ordered {
    let both = Ordered::WRITE_AFTER_WRITE | Ordered::FENCED_WRITE_AFTER_WRITE;
    match harness.abilities().ordered & both {
        Ordered::FENCED_WRITE_AFTER_WRITE => Ordered::FENCED_WRITE_AFTER_WRITE,
        _ => Ordered::WRITE_AFTER_WRITE,
    }
}

/// Posts a write or a message as that order asks.
fn post_in_order(harness: &mut Harness, end: LaneEnd, unit: Unit) {
    match write_order(harness) {
        Ordered::WRITE_AFTER_WRITE => harness.post(end, unit),
        _ => harness.post_fenced(end, unit),
    }
}

pub fn a_write_lands_after_an_earlier_write(harness: &mut Harness) -> Outcome {
    let order = write_order(harness);
    Race::run(harness, transfers(order), |harness, race| {
        // A read before both must not change that.
        if race.source.word(0) % 3 == 0 {
            harness.post(race.end, race.read_block());
        }
        harness.post(race.end, race.write_block());
        post_in_order(harness, race.end, race.source.write(0, 8, race.remote.at(race.last())));
        harness.flush(race.end);
        assert_eq!(race.remote.word(race.last()), race.source.word(0));
    })
}

pub fn a_flag_is_never_seen_before_its_data(harness: &mut Harness) -> Outcome {
    harness.require(Native::TRANSFERS)?;
    let flag = harness.remote(8);
    let order = write_order(harness);
    Race::run(harness, transfers(order), |harness, race| {
        harness.post(race.end, race.write_block());
        post_in_order(harness, race.end, race.source.write(0, 8, flag.at(0)));
        harness.ring(race.end);
        harness.wait("the flag", |_| flag.word(0) == race.source.word(0));
        assert!(race.remote.bytes(0, race.length) == race.source.bytes(0, race.length));
    })
}

pub fn a_message_arrives_after_an_earlier_write(harness: &mut Harness) -> Outcome {
    let order = write_order(harness);
    Race::run(harness, transfers(order), |harness, race| {
        harness.post(race.end, race.write_block());
        post_in_order(
            harness,
            race.end,
            Unit::Send { header: b"written", payload: Payload::Bytes(&[]) },
        );
        harness.deliveries(race.end, harness.log(race.end).sent());
        assert_eq!(race.remote.word(race.last()), race.source.word(race.last()));
    })
}

pub fn a_read_sees_an_earlier_write(harness: &mut Harness) -> Outcome {
    Race::run(harness, transfers(Ordered::READ_AFTER_WRITE), |harness, race| {
        harness.post(race.end, race.write_block());
        harness.post(race.end, race.copy.read(0, 8, race.remote.at(race.last())));
        harness.finish(race.end);
        assert_eq!(race.copy.word(0), race.source.word(race.last()));
    })
}

pub fn an_atomic_sees_an_earlier_write(harness: &mut Harness) -> Outcome {
    Race::run(harness, (Native::ATOMICS, Ordered::ATOMIC_AFTER_WRITE), |harness, race| {
        harness.post(race.end, race.write_block());
        harness.post(race.end, race.remote.add(race.last(), 1));
        harness.finish(race.end);
        assert_eq!(race.last_value(harness), race.source.word(race.last()));
    })
}

pub fn a_read_sees_nothing_older_than_an_earlier_read_did(harness: &mut Harness) -> Outcome {
    const READS: u32 = 200;
    harness.require(Native::TRANSFERS)?;
    harness.require_order(Ordered::READ_AFTER_READ)?;
    let (end, copies, counter) =
        (harness.connect_pair(0), harness.local(READS * 8), harness.remote(8));
    for index in 0..READS {
        harness.post(end, copies.read(index * 8, 8, counter.at(0)));
    }
    harness.ring(end);
    harness.wait("the reads", |harness| {
        // Only one byte ever changes, so that no read can be torn.
        counter.set_word(0, (counter.word(0) + 1).min(255));
        harness.log(end).unfinished() == 0
    });
    let seen: Vec<_> = (0..READS).map(|index| copies.word(index * 8)).collect();
    assert!(seen.is_sorted(), "a counter ran backwards: {seen:?}");
    Ok(())
}

pub fn a_fenced_write_waits_for_an_earlier_read(harness: &mut Harness) -> Outcome {
    Race::run(harness, transfers(Ordered::FENCE_BIT), |harness, race| {
        let before = race.remote.bytes(0, race.length);
        harness.post(race.end, race.read_block());
        harness.post_fenced(race.end, race.source.write(0, 8, race.remote.at(race.last())));
        harness.finish(race.end);
        race.copy.assert_only(0, &before);
    })
}

pub fn a_fenced_write_sends_what_an_earlier_read_fetched(harness: &mut Harness) -> Outcome {
    Race::run(harness, transfers(Ordered::FENCE_BIT), |harness, race| {
        harness.post(race.end, race.read_block());
        harness.post_fenced(race.end, race.copy.write(race.last(), 8, race.remote.at(0)));
        harness.flush(race.end);
        assert_eq!(race.remote.word(0), race.copy.word(race.last()));
        assert_ne!(race.remote.word(0), 0);
    })
}

pub fn a_fenced_message_waits_for_an_earlier_read(harness: &mut Harness) -> Outcome {
    Race::run(harness, transfers(Ordered::FENCE_BIT), |harness, race| {
        let before = race.remote.bytes(0, race.length);
        harness.post(race.end, race.read_block());
        harness.post_fenced(race.end, Unit::Send { header: b"read", payload: Payload::Bytes(&[]) });
        harness.deliveries(race.end, harness.log(race.end).sent());
        race.remote.clear();
        harness.finish(race.end);
        race.copy.assert_only(0, &before);
    })
}

pub fn fenced_work_keeps_its_order_around_atomics(harness: &mut Harness) -> Outcome {
    Race::run(harness, (Native::ATOMICS, Ordered::FENCE_BIT), |harness, race| {
        let (last, before) = (race.last(), race.remote.word(race.last()));
        harness.post(race.end, race.read_block());
        harness.post_fenced(race.end, race.remote.add(last, 1));
        harness.post_fenced(race.end, race.remote.add(last, 1));
        harness.post_fenced(race.end, race.source.read(0, 8, race.remote.at(last)));
        harness.post_fenced(race.end, race.copy.write(last, 8, race.remote.at(last)));
        harness.flush(race.end);
        assert_eq!(race.copy.word(last), before);
        assert_eq!(race.last_value(harness), before.wrapping_add(1));
        assert_eq!(race.source.word(0), before.wrapping_add(2));
        assert_eq!(race.remote.word(last), before);
    })
}

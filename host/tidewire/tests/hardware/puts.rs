//! A NIC may place one queue pair's writes in any order.

use crate::memory::{Form, HOST, KINDS, Kind, Memory};
use crate::rig::{assert_for_all, await_notification, product};
use tidewire::{Atomic, BatchOptions, Operation, Region, RemoteId, Rights, Task};
use tidewire_test_support::pattern;
use tidewire_test_support::workers::Pair;

/// Inline, one packet, and many slices.
const LENGTHS: [usize; 3] = [8, 1000, 40_000];
const HOST_KINDS: [Kind; 2] = [HOST, Kind::Relaxed(Form::Host)];

/// The model holds back the rest of the packets in one of eight rounds.
const ROUNDS: u64 = 64;

#[derive(Clone, Copy, Debug)]
enum Submission {
    Silent,
    /// Each of these has a doorbell of its own.
    Request,
    Batch,
}

const SUBMISSIONS: [Submission; 3] = [Submission::Silent, Submission::Request, Submission::Batch];

fn put(pair: &mut Pair, submission: Submission, source: &Region, remote: RemoteId) {
    let (from, to) = (source.all(), remote.at(0));
    match submission {
        Submission::Silent => pair.near.submit_silent(Operation::Put(from, to)).unwrap(),
        Submission::Request => drop(pair.near.put(from, to).unwrap()),
        Submission::Batch => drop(pair.submit(&[Task::Put(from, to)], BatchOptions::new())),
    }
}

/// Waits for all work, and frees its slots.
fn settle(pair: &mut Pair) {
    pair.flush().unwrap();
    while pair.near.completion().is_some() {}
    while let Some(batch) = pair.near.ended_batch() {
        pair.near.free_batch(batch).unwrap();
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn of_two_puts_to_the_same_bytes_the_one_behind_the_fence_stays() {
    let settings = product(&product(&KINDS, &LENGTHS), &SUBMISSIONS);
    assert_for_all(&settings, |pair, ((kind, length), submission)| {
        let memory = Memory::holding(&vec![0; length]);
        let (region, remote) = memory.expose(pair, kind, Rights::WRITE);
        let [first, second] = [1, 2].map(|seed| pair.local(&pattern(seed, length)));
        put(pair, submission, &first, remote);
        pair.near.fence(pair.endpoint).unwrap();
        put(pair, submission, &second, remote);
        settle(pair);
        // After this, even a write that the flush has missed has landed.
        pair.far.deregister(&region).unwrap();
        memory.to_vec() == pattern(2, length)
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_fence_holds_for_all_the_puts_behind_it() {
    assert_for_all(&HOST_KINDS, |pair, kind| {
        let (source, memory) = (pair.local(&[1, 2, 3, 4]), Memory::holding(&[0; 2]));
        let (_region, remote) = memory.expose(pair, kind, Rights::WRITE);
        for offsets in [[(0, 0), (1, 1)], [(2, 0), (3, 1)]] {
            for (from, to) in offsets {
                pair.near
                    .submit_silent(Operation::Put(source.slice(from, 1), remote.at(to)))
                    .unwrap();
            }
            pair.near.fence(pair.endpoint).unwrap();
        }
        pair.flush().unwrap();
        memory.to_vec() == [3, 4]
    });
}

/// In each round, `signal` follows a put and a fence, and returns once the far side has seen it.
fn assert_data_precedes(signal: impl Fn(&mut Pair, &Flag, u64)) {
    assert_for_all(&product(&HOST_KINDS, &SUBMISSIONS), |pair, (kind, submission)| {
        let length = 10_000;
        let (source, memory) = (pair.local(&vec![0; length]), Memory::holding(&vec![0; length]));
        let ((_region, remote), flag) = (memory.expose(pair, kind, Rights::WRITE), Flag::new(pair));
        (1..=ROUNDS).all(|round| {
            let data = pattern(round, length);
            source.write(0, &data).unwrap();
            flag.source.write(0, &round.to_ne_bytes()).unwrap();
            put(pair, submission, &source, remote);
            pair.near.fence(pair.endpoint).unwrap();
            signal(pair, &flag, round);
            let has_arrived = memory.to_vec() == data;
            settle(pair);
            has_arrived
        })
    });
}

/// A word in the far worker's host memory.
struct Flag {
    source: Region,
    word: Region,
    remote: RemoteId,
}

impl Flag {
    fn new(pair: &mut Pair) -> Self {
        let (word, remote) = pair.expose(8, Rights::all());
        Self { source: pair.local(&[0; 8]), word, remote }
    }

    fn await_value(&self, pair: &mut Pair, value: u64) {
        pair.until(|_, _| (self.word.to_vec().unwrap() == value.to_ne_bytes()).then_some(()));
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn a_flag_that_is_put_behind_a_fence_follows_its_data() {
    assert_data_precedes(|pair, flag, round| {
        put(pair, Submission::Silent, &flag.source, flag.remote);
        flag.await_value(pair, round);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_counter_that_is_raised_behind_a_fence_follows_its_data() {
    assert_data_precedes(|pair, flag, round| {
        pair.near.submit_silent(Operation::Atomic(flag.remote.at(0), Atomic::FetchAdd(1))).unwrap();
        flag.await_value(pair, round);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_notification_behind_a_fence_follows_its_data() {
    assert_data_precedes(|pair, _, _| {
        pair.near.notify(pair.endpoint, b"sent").unwrap();
        await_notification(pair);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn the_notification_of_a_batch_follows_its_tasks() {
    assert_for_all(&product(&HOST_KINDS, &LENGTHS), |pair, (kind, length)| {
        let (source, memory) = (pair.local(&pattern(1, length)), Memory::holding(&vec![0; length]));
        let (_region, remote) = memory.expose(pair, kind, Rights::WRITE);
        let options = BatchOptions::new().notification(b"sent");
        pair.submit(&[Task::Put(source.all(), remote.at(0))], options);
        await_notification(pair);
        let has_arrived = memory.to_vec() == pattern(1, length);
        settle(pair);
        has_arrived
    });
}

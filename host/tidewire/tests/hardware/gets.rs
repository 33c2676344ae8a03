//! The responses to reads may land in any order.

use crate::memory::{HOST, KINDS, Memory};
use crate::rig::{assert_for_all, product};
use tidewire::{Operation, Rights};
use tidewire_test_support::pattern;

#[test]
#[ignore = "needs the NIC model"]
fn of_two_gets_into_the_same_bytes_the_one_behind_the_fence_stays() {
    assert_for_all(&product(&KINDS, &[8, 1000, 40_000]), |pair, (kind, length)| {
        let sink = Memory::holding(&vec![0; length]);
        let local = sink.register(&mut pair.near, kind, Rights::empty());
        let sources = [1, 2].map(|seed| Memory::holding(&pattern(seed, length)));
        let exposed = sources.each_ref().map(|source| source.expose(pair, HOST, Rights::READ));
        for (_, remote) in &exposed {
            pair.near.submit_silent(Operation::Get(local.all(), remote.at(0))).unwrap();
            pair.near.fence(pair.endpoint).unwrap();
        }
        pair.flush().unwrap();
        sink.to_vec() == pattern(2, length)
    });
}

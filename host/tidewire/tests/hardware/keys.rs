//! A NIC gives the key of a region that has gone to the next one.

use crate::memory::{KINDS, Memory};
use crate::rig::assert_for_all;
use tidewire::{Atomic, Failure, Local, Operation, RemoteId, Rights};
use tidewire_test_support::workers::Pair;

const HELD: [u8; 8] = [1; 8];
const SENT: [u8; 8] = [2; 8];

/// Tries an operation through the descriptor of a region whose memory is now another region.
fn assert_stale_descriptor_fails(operation: fn(Local, RemoteId) -> Operation) {
    assert_for_all(&KINDS, |pair: &mut Pair, kind| {
        let (local, memory) = (pair.local(&SENT), Memory::holding(&HELD));
        let (old, stale) = memory.expose(pair, kind, Rights::all());
        pair.far.deregister(&old).unwrap();
        let (_new, fresh) = memory.expose(pair, kind, Rights::all());

        let result = pair.run(|near| near.submit(operation(local.all(), stale)));
        assert_eq!(pair.flush().is_ok(), result.is_ok());
        pair.near.acknowledge(pair.endpoint).unwrap();
        let is_untouched = memory.to_vec() == HELD && local.to_vec().unwrap() == SENT;

        pair.run(|near| near.submit(operation(local.all(), fresh))).unwrap();
        result == Err(Failure::WrongKey) && is_untouched
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_stale_put_never_writes_the_new_region_at_its_address() {
    assert_stale_descriptor_fails(|local, remote| Operation::Put(local, remote.at(0)));
}

#[test]
#[ignore = "needs the NIC model"]
fn a_stale_get_never_reads_the_new_region_at_its_address() {
    assert_stale_descriptor_fails(|local, remote| Operation::Get(local, remote.at(0)));
}

#[test]
#[ignore = "needs the NIC model"]
fn a_stale_atomic_never_changes_the_new_region_at_its_address() {
    assert_stale_descriptor_fails(|_, remote| Operation::Atomic(remote.at(0), Atomic::FetchAdd(1)));
}

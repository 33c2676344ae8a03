//! Fills an engine's tables of bounded size, which would otherwise grow all through the soak.

use tidewire::{Driver, Engine};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::dial;
use tidewire_test_support::settings::on;
use tidewire_test_support::target::region_of;

/// A shm rail takes the slots of its table in turn, so that keys do not come again soon. The
/// table's pages become resident until each slot has had a region.
const REGION_SLOTS: usize = 1 << 16;
/// A progress thread remembers how so many of its peers have ended.
pub const ENDED_PEERS: usize = 4096;
/// The last pages of that record become resident only as its entries are replaced.
const PASSES: usize = 2;

pub fn fill_tables(engine: &Engine, threads: usize) {
    (0..REGION_SLOTS).for_each(|_| drop(region_of(engine, "own", 8)));
    let other = on(Driver::Tcp).build_engine(1).unwrap();
    for _ in 0..threads * ENDED_PEERS * PASSES {
        let peer = dial(engine, other.address());
        peer.abort().unwrap();
        peer.wait_closed(PATIENCE).unwrap();
    }
}

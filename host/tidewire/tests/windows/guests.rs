//! A small job on two machines.

use crate::fields::{assemble, race};
use crate::locks::count_under_locks;
use crate::rig::{second_driver, sync};
use tidewire::{Engine, Group};
use tidewire_test_support::PATIENCE;

/// Each machine runs this, with the variables of a launcher, `TIDEWIRE_MEETING` and a token.
#[test]
#[ignore = "it needs a second machine"]
fn one_rank_of_two_machines() {
    let engine =
        Engine::builder().drivers([tidewire::Driver::Shm, second_driver()]).timeout(PATIENCE);
    let group = Group::builder().engine(engine).timeout(PATIENCE).join().unwrap();
    assert_eq!(group.route(1 - group.rank()).unwrap().driver, second_driver());
    count_under_locks(&group, 3);
    assemble(&group, 1);
    race(&group, &[1], (1, 8192), 3);
    sync(&group);
}

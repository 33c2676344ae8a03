//! The kernel's own GID table, in a guest of `tests/lib/guest`.

use crate::proof::{apart, outlast, prove};
use std::path::Path;
use std::process::Command;
use tidewire::Worker;
use tidewire::devices::Diagnosis;
use tidewire_test_support::workers::Pair;

fn choice(diagnosis: &Diagnosis) -> Vec<(String, u8)> {
    diagnosis.chosen.iter().map(|choice| (choice.port.device.clone(), choice.gid().index)).collect()
}

/// This machine's choice, having checked that a copy saved to `directory` leads to the same.
pub fn choice_here_and_in(directory: &Path) -> Vec<(String, u8)> {
    let live = Worker::builder().diagnose().unwrap();
    live.snapshot.save(directory).unwrap();
    let copy = Worker::builder().diagnose_copy(directory).unwrap();
    let [here, there] = [&live, &copy].map(|diagnosis| {
        let mut rejected: Vec<_> = diagnosis.rejected.iter().map(ToString::to_string).collect();
        rejected.sort();
        let gids: Vec<_> = diagnosis.snapshot.ports.iter().map(|port| &port.gids).collect();
        (choice(diagnosis), rejected, gids, &diagnosis.warnings)
    });
    assert_eq!(here, there);
    here.0
}

fn ip(arguments: &str) {
    assert!(Command::new("/opt/ip").args(arguments.split(' ')).status().unwrap().success());
}

#[test]
#[ignore = "needs a guest whose only active port is rxe0, and changes its addresses"]
fn a_transfer_needs_no_configuration_even_after_its_address_has_moved_to_another_index() {
    assert!(Path::new("/command1").exists(), "this is no guest");
    let connect = || Pair::of(apart(), apart());
    let before = choice_here_and_in(Path::new("before"));
    assert_eq!(before, [("rxe0".into(), 1)]);
    assert_eq!(choice(&Worker::builder().diagnose_copy(Path::new("/sys")).unwrap()), before);
    let mut pair = connect();
    assert_eq!(pair.near.rails().iter().filter(|rail| rail.gid_index == Some(1)).count(), 1);
    prove(&mut pair);

    outlast(&mut pair, || ip("address del 192.0.2.1/24 dev eth0"));
    // A worse address takes the slot that has come free.
    ip("address add fe80::99/64 dev eth0");
    ip("address add 192.0.2.1/24 dev eth0");
    pair.until(|_, _| {
        let now = Worker::builder().diagnose_copy(Path::new("/sys")).unwrap();
        (!now.chosen[0].gid().is_link_local()).then_some(())
    });
    let after = choice_here_and_in(Path::new("after"));
    assert!(after.len() == 1 && after != before, "{after:?}");
    pair.near.sleep(std::time::Duration::from_millis(1));
    pair.far.sleep(std::time::Duration::from_millis(1));
    prove(&mut pair);
    prove(&mut connect());
    println!("192.0.2.1 moved from {before:?} to {after:?}");
}

//! Which regions a peer on shm is handed.

use crate::origin::Origin;
use tidewire::{Descriptor, Driver, Failure, Rights};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::process::{Line, Other, is_alone, mappings, other_plays};
use tidewire_test_support::settings::on;

/// Where a descriptor has the secret.
const SECRET: usize = 39;

/// Has three regions, and makes progress until it is notified.
fn own(driver: Driver, line: &mut Line) {
    let mut worker = on(driver).build().unwrap();
    let regions = [(); 3].map(|()| worker.allocate(8, Rights::all()).unwrap());
    worker.publish("first", &regions[0]).unwrap();
    line.say(worker.address());
    line.say(regions[1].descriptor());
    worker.wait_until(PATIENCE, |worker| Ok(worker.notification().map(drop))).unwrap();
    line.say("computing");
    line.pause();
}

#[test]
fn a_peer_is_handed_only_what_it_imports_while_the_owner_computes() {
    other_plays(own);
    if !is_alone(&[]) {
        return;
    }
    let mut owner = Other::start(Driver::Shm);
    let (address, second): (_, Descriptor) = (owner.line.hear(), owner.line.hear());
    let mut origin = Origin::new(on(Driver::Shm), address, "first");
    assert_eq!(origin.add(0, 1), Ok(0));
    assert_eq!(mappings("tidewire-region"), 1);

    origin.worker.notify(origin.endpoint, b"compute").unwrap();
    owner.line.pause();
    origin.remote = origin.worker.import(origin.endpoint, &second).unwrap();
    assert_eq!(origin.add(0, 1), Ok(0));
    assert_eq!(mappings("tidewire-region"), 2);
}

#[test]
fn a_secret_serves_a_lanes_replacement_but_not_the_lanes_next_endpoint() {
    other_plays(own);
    let mut owner = Other::start(Driver::Shm);
    let (address, second): (_, Descriptor) = (owner.line.hear(), owner.line.hear());
    let mut origin = Origin::new(on(Driver::Shm), address, "first");
    origin.remote = origin.worker.import(origin.endpoint, &second).unwrap();
    for old in 0..3 {
        assert_eq!(origin.add(0, 1), Ok(old));
        origin.worker.replace_lane(origin.endpoint, 0).unwrap();
    }
    origin.worker.abort(origin.endpoint).unwrap();
    origin.ending();

    origin.reconnect(address, "first");
    let mut guess = second.as_bytes().to_vec();
    guess[SECRET] ^= 1;
    for (descriptor, result) in [(guess[..].into(), Err(Failure::WrongKey)), (second, Ok(3))] {
        origin.remote = origin.worker.import(origin.endpoint, &descriptor).unwrap();
        assert_eq!(origin.add(0, 1), result);
    }
}

//! Regions that peers find by their addresses.

use tidewire::{Error, Failure, Rights};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::{connect, engine};

#[test]
fn only_an_offered_region_is_found_and_only_while_it_is_registered() {
    let (near, far) = (engine(1), engine(2));
    // One for each thread of the far engine.
    let peers = [(); 2].map(|()| connect(&near, &far).0);
    let local = near.allocate(8, Rights::empty()).unwrap();
    for (turn, peer) in peers.iter().cycle().take(40).enumerate() {
        let [offered, published] = [(); 2].map(|()| far.allocate(4096, Rights::READ).unwrap());
        offered.write(4088, b"the last").unwrap();
        far.offer(&offered).unwrap();
        far.offer(&offered).unwrap();
        far.publish("only by name", &published).unwrap();
        let start = offered.address().unwrap();
        let is_missing = |address, length| {
            matches!(peer.import_at(address, length, PATIENCE), Err(Error::NotOffered { .. }))
        };
        assert!(is_missing(published.address().unwrap(), 1));
        assert!(
            is_missing(start + 4088, 9) && is_missing(start, u64::MAX) && is_missing(u64::MAX, 2)
        );

        let remote = peer.import_at(start + 4088, 8, PATIENCE).unwrap();
        assert_eq!(peer.remote_range(remote).unwrap(), start..start + 4096);
        let get = || peer.get(local.all(), remote.at(4088)).and_then(|get| get.wait(PATIENCE));
        get().unwrap();
        assert_eq!(local.to_vec().unwrap(), b"the last");

        if turn % 4 < 2 {
            far.deregister(&offered).unwrap();
        } else {
            drop(offered);
        }
        assert!(is_missing(start, 1));
        assert!(matches!(get(), Err(Error::Failed(Failure::WrongKey))));
    }
}

#[test]
fn a_bare_address_is_registered_only_if_all_of_it_is_mapped() {
    let (engine, memory) = (engine(1), vec![7_u8; 10_000]);
    let start = memory.as_ptr().expose_provenance() as u64;
    let options = tidewire::RegionOptions::new(Rights::READ).read_only();
    // SAFETY: the vector outlasts the one region that is made, and nothing writes it.
    let register =
        |address, length| unsafe { engine.register_address(address, length, (), options) };
    assert_eq!(register(start + 1, 9999).unwrap().to_vec().unwrap(), memory[1..]);
    for (address, length) in [(0, 0), (4096, 1), (start, 1 << 46), (start, u64::MAX)] {
        assert!(
            matches!(register(address, length), Err(Error::BadPointer { .. })),
            "{address} {length}"
        );
    }
}

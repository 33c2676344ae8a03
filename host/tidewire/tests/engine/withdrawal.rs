//! Taking memory back from peers.

use tidewire::{Driver, Error, Event, Failure, RegionOptions, Rights};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::{Stalled, connect, engine};
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::serve;

fn is_wrong_key(result: tidewire::Result<u64>) -> bool {
    matches!(result, Err(Error::Failed(Failure::WrongKey)))
}

#[test]
fn a_region_is_withdrawn_from_the_peers_of_every_thread_when_its_drop_returns() {
    let (near, far) = (engine(1), engine(2));
    let local = near.allocate(8, Rights::empty()).unwrap();
    let region = far.allocate(8, Rights::WRITE).unwrap();
    let peers = [(); 2].map(|()| connect(&near, &far).0);
    let remotes = peers.each_ref().map(|peer| peer.import(region.descriptor()).unwrap());
    let put = |at: usize| peers[at].put(local.all(), remotes[at].at(0)).unwrap().wait(PATIENCE);
    assert!(put(0).is_ok() && put(1).is_ok());
    drop(region);
    assert!(is_wrong_key(put(0)) && is_wrong_key(put(1)));
}

#[test]
fn a_region_that_was_dropped_while_busy_is_gone_before_its_work_is_seen_to_end() {
    let Stalled { engine, peer, mut far, remote, target: _target, .. } = Stalled::new(builder());
    let (other, region) = (self::engine(1), engine.allocate(8, Rights::WRITE).unwrap());
    while engine.event().is_some() {}
    let (writer, _) = connect(&other, &engine);
    let (source, theirs) =
        (other.allocate(8, Rights::empty()).unwrap(), writer.import(region.descriptor()).unwrap());
    let write = || writer.put(source.all(), theirs.at(0)).unwrap().wait(PATIENCE);

    let put = peer.put(region.all(), remote.at(0)).unwrap();
    drop(region);
    write().unwrap();
    serve(&mut far, || put.result()).unwrap();
    assert!(is_wrong_key(write()));
}

#[test]
fn a_worker_withdraws_a_dropped_region_at_its_next_progress() {
    let Stalled { engine: _engine, peer, mut far, local, target, remote } = Stalled::new(builder());
    let put = peer.put(local.all(), remote.at(0)).unwrap();
    drop(target);
    assert!(is_wrong_key(serve(&mut far, || put.result())));
}

#[test]
fn revoke_answers_alike_before_and_after_the_endpoint_has_ended() {
    for is_revocable in [true, false] {
        let (near, far) = (engine(1), engine(1));
        let (peer, theirs) = connect(&near, &far);
        let options = RegionOptions::new(Rights::WRITE);
        let _region =
            far.allocate(8, if is_revocable { options.revocable() } else { options }).unwrap();
        let is_mapped = !is_revocable && theirs.route().unwrap().driver == Driver::Shm;
        let check = || match theirs.revoke() {
            Ok(()) => assert!(!is_mapped),
            Err(error) => {
                assert!(is_mapped && matches!(error, Error::StillMapped { .. }), "{error}")
            }
        };
        peer.abort().unwrap();
        while !matches!(far.wait_event(PATIENCE).unwrap(), Event::Disconnected { .. }) {}
        check();
        far.shutdown();
        check();
        assert!(matches!(builder().build().unwrap().revoke(theirs.id()), Err(Error::Refused(_))));
    }
}

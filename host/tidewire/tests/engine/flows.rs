//! Bursts of a peer's flows.

use crate::refusals::refusal;
use std::time::Duration;
use tidewire::{Error, Failure, Object, Pinning, Refusal, RegionOptions, Rights, Transfer};
use tidewire_test_support::engines::{Stalled, connect, engine};
use tidewire_test_support::settings::{builder, limits};
use tidewire_test_support::workers::serve;
use tidewire_test_support::{PATIENCE, pattern};

/// So many pieces of `length` bytes, each to the same offset on the other side.
fn pieces(count: u64, length: u64) -> Vec<Transfer> {
    let piece = |at| Transfer { local_offset: at * length, remote_offset: at * length, length };
    (0..count).map(piece).collect()
}

/// It has room for 6 operations.
fn cramped() -> Stalled {
    Stalled::new(builder().limits(limits(|limits| limits.requests = 8)))
}

#[test]
fn bursts_beyond_the_workers_room_move_all_bytes_on_every_thread() {
    let near = builder().limits(limits(|limits| limits.requests = 16)).build_engine(2).unwrap();
    let (far, burst) = (engine(1), pieces(512, 8));
    let peers = [(); 2].map(|()| connect(&near, &far).0);
    for pinning in [Pinning::Always, Pinning::Never] {
        let options = RegionOptions::new(Rights::all()).pinning(pinning);
        for (seed, peer) in (0..).zip(&peers) {
            let [source, back] = [(); 2].map(|()| near.allocate(4096, options).unwrap());
            let (target, sent) = (far.allocate(4096, options).unwrap(), pattern(seed, 4096));
            let remote = peer.import(target.descriptor()).unwrap();
            source.write(0, &sent).unwrap();
            let out = peer.put_flow(&source, remote).unwrap();
            std::thread::scope(|scope| {
                for half in burst.chunks(256) {
                    scope.spawn(|| out.submit(half, PATIENCE).unwrap());
                }
            });
            peer.fence().unwrap();
            peer.get_flow(&back, remote).unwrap().submit(&burst, PATIENCE).unwrap();
            out.peer().flush().unwrap().wait(PATIENCE).unwrap();
            assert!(target.to_vec().unwrap() == sent && back.to_vec().unwrap() == sent);
        }
    }
}

#[test]
fn a_burst_that_had_to_wait_ends_with_no_further_call() {
    let Stalled { engine: _engine, peer, mut far, local, target, remote } = cramped();
    let flow = peer.put_flow(&local, remote).unwrap();
    for (value, waits) in [(2, false), (3, true)] {
        local.write(0, &[value; 64]).unwrap();
        peer.put(local.slice(0, 1), remote.at(0)).unwrap().detach();
        peer.fence().unwrap();
        match waits {
            true => flow.submit(&pieces(2, 32), PATIENCE).unwrap(),
            false => assert_eq!(flow.try_submit(&pieces(2, 32)).unwrap(), 2),
        }
        serve(&mut far, || (target.to_vec().unwrap() == [value; 64]).then_some(()));
    }
}

#[test]
fn a_bad_range_anywhere_refuses_the_whole_burst() {
    let (near, far) = (engine(2), engine(2));
    let (peer, _) = connect(&near, &far);
    let (local, target) =
        (near.allocate(64, Rights::empty()).unwrap(), far.allocate(32, Rights::WRITE).unwrap());
    local.write(0, &[1; 64]).unwrap();
    let remote = peer.import(target.descriptor()).unwrap();
    assert_eq!(refusal(peer.get_flow(&local, remote)), Refusal::MissingRight(Rights::READ));
    assert_eq!(refusal(peer.put_flow(&target, remote)), Refusal::Stale(Object::Region));
    let flow = peer.put_flow(&local, remote).unwrap();
    for (local_offset, remote_offset, length) in [(57, 0, 8), (0, 25, 8), (8, 0, u64::MAX)] {
        let mut burst = pieces(4, 8);
        burst[2] = Transfer { local_offset, remote_offset, length };
        let alone = refusal(peer.put(local.slice(local_offset, length), remote.at(remote_offset)));
        assert_eq!(refusal(flow.submit(&burst, PATIENCE)), alone);
        assert_eq!(refusal(flow.try_submit(&burst)), alone);
    }
    assert_eq!(flow.try_submit(&[]).unwrap(), 0);
    peer.flush().unwrap().wait(PATIENCE).unwrap();
    assert_eq!(target.to_vec().unwrap(), [0; 32]);
}

#[test]
fn without_room_a_burst_takes_on_its_first_transfers_and_says_so() {
    let Stalled { engine: _engine, peer, mut far, local, target, remote } = cramped();
    let (flow, burst) = (peer.put_flow(&local, remote).unwrap(), pieces(64, 1));
    assert_eq!(flow.try_submit(&burst).unwrap(), 6);
    assert!(flow.try_submit(&burst[6..]).unwrap_err().is_full());
    let waited = flow.submit(&burst[6..], Duration::from_millis(2));
    assert!(matches!(waited, Err(Error::TimedOut(_))), "{waited:?}");
    let flush = peer.flush().unwrap();
    serve(&mut far, || flush.result()).unwrap();
    assert_eq!(target.to_vec().unwrap(), [&[1; 6][..], &[0; 58]].concat());
}

#[test]
fn a_burst_that_waits_for_room_goes_on_or_says_what_has_stopped_it() {
    for ending in ["room", "close", "abort", "shutdown"] {
        let Stalled { engine, peer, mut far, local, target, remote } = cramped();
        let flow = peer.put_flow(&local, remote).unwrap();
        let submitter = std::thread::spawn(move || flow.submit(&pieces(64, 1), PATIENCE));
        while engine.peaks().any(|peaks| peaks.requests < 6) {
            std::thread::yield_now();
        }
        // By now it most likely sleeps.
        std::thread::sleep(Duration::from_millis(20));
        match ending {
            "close" => peer.close().unwrap(),
            "abort" => peer.abort().unwrap(),
            "shutdown" => engine.shutdown(),
            _ => serve(&mut far, || (target.to_vec().unwrap() == [1; 64]).then_some(())),
        }
        serve(&mut far, || submitter.is_finished().then_some(()));
        match (ending, submitter.join().unwrap()) {
            ("room", Ok(())) | ("shutdown", Err(Error::ShutDown)) => {}
            (
                "close" | "abort",
                Err(Error::Failed(Failure::Cancelled | Failure::Indeterminate)),
            ) => {}
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_flow_keeps_nothing_in_use_and_is_refused_once_any_of_it_is_gone() {
    let (near, far) = (engine(2), engine(1));
    let (target, burst) = (far.allocate(8, Rights::WRITE).unwrap(), pieces(1, 8));
    for (peer, _) in [(); 2].map(|()| connect(&near, &far)) {
        let [kept, dropped] = [(); 2].map(|()| near.allocate(8, Rights::empty()).unwrap());
        let [remote, released] = [(); 2].map(|()| peer.import(target.descriptor()).unwrap());
        let [whole, no_region, no_remote] =
            [(&kept, remote), (&dropped, remote), (&kept, released)]
                .map(|(region, remote)| peer.put_flow(region, remote).unwrap());
        drop(dropped);
        peer.release(released).unwrap();
        let _in_their_slots =
            (near.allocate(8, Rights::empty()).unwrap(), peer.import(target.descriptor()).unwrap());
        assert_eq!(refusal(no_region.try_submit(&burst)), Refusal::Stale(Object::Region));
        assert_eq!(refusal(no_remote.submit(&burst, PATIENCE)), Refusal::Stale(Object::Remote));
        whole.submit(&burst, PATIENCE).unwrap();
        peer.close().unwrap();
        peer.wait_closed(PATIENCE).unwrap();
        assert_eq!(refusal(whole.submit(&burst, PATIENCE)), Refusal::Stale(Object::Remote));
    }
}

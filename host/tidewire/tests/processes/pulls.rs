//! Memory that is not mapped on shm: with one copy where the kernel allows that, and else with two.

use crate::origin::Origin;
use tidewire::{Driver, Failure, Peer, Region};
use tidewire_test_support::process::{Line, Other, other_plays};
use tidewire_test_support::seccomp::forbid_pulls;
use tidewire_test_support::settings::on;
use tidewire_test_support::target::{REGION_BYTES, region, serve};
use tidewire_test_support::{PATIENCE, pattern};

const BYTES: usize = REGION_BYTES as usize;
/// Long enough to be pulled, and short enough to be sent in one turn.
const PIECE: u64 = 256 << 10;

#[test]
fn bytes_arrive_whoever_may_pull_and_the_route_says_who_does() {
    other_plays(|driver, line| {
        line.hear::<bool>().then(forbid_pulls);
        serve(driver, line);
    });
    let cases = [
        (false, false, "can take one copy"),
        (true, false, "can take one copy from the peer, and shared buffers to it"),
        (false, true, "can take one copy to the peer, and shared buffers from it"),
        (true, true, "goes through shared buffers, since process_vm_readv is refused"),
    ];
    for (seed, (is_far_forbidden, is_near_forbidden, way)) in (0..).zip(cases) {
        let mut target = Other::start(Driver::Shm);
        target.line.say(is_far_forbidden);
        let address = target.line.hear();
        let transfer = move || {
            is_near_forbidden.then(forbid_pulls);
            let (mut origin, bytes) =
                (Origin::new(on(Driver::Shm), address, "own"), pattern(seed, BYTES));
            origin.store(&bytes).unwrap();
            assert!(origin.fetch(REGION_BYTES).unwrap() == bytes);
            origin.worker.route(origin.endpoint).unwrap().reason
        };
        let reason = std::thread::spawn(transfer).join().unwrap();
        // Yama may forbid what the filter allows.
        assert!(reason.ends_with(way) || has_yama(), "{reason}");
    }
}

fn has_yama() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|it| it.trim() != "0")
}

#[test]
fn a_source_that_is_reused_after_a_cancel_and_an_abort_never_reaches_a_frozen_target() {
    other_plays(serve);
    let mut target = Other::start(Driver::Shm);
    let address = target.line.hear();
    let mut origin = Origin::new(on(Driver::Shm), address, "own");
    origin.store(&[1; 8]).unwrap();
    origin.local.write(0, &vec![1; BYTES]).unwrap();
    target.freeze();
    let put = origin.worker.put(origin.local.all(), origin.remote.at(0)).unwrap();
    origin.worker.cancel(put).unwrap();
    (0..100).for_each(|_| _ = origin.worker.progress());
    assert_eq!(
        origin.worker.completion_of(put).unwrap(),
        None,
        "the target may yet read its source"
    );
    origin.worker.abort(origin.endpoint).unwrap();
    assert_eq!(origin.wait(put), Err(Failure::Indeterminate));

    origin.local.write(0, &vec![2; BYTES]).unwrap();
    target.thaw();
    origin.reconnect(address, "own");
    assert!(!origin.fetch(REGION_BYTES).unwrap().contains(&2));
}

/// Asks for a piece, and takes it only when it is told to. Says whether it then has any twos.
fn read_late(driver: Driver, line: &mut Line) {
    let mut origin = Origin::new(on(driver), line.hear(), "own");
    origin.fetch(8).unwrap();
    let get = origin.worker.get(origin.local.slice(0, PIECE), origin.remote.at(0)).unwrap();
    // The owner sends the piece in the turn in which it takes this.
    origin.worker.notify(origin.endpoint, b"asked").unwrap();
    line.pause();
    _ = origin.wait(get);
    line.say(origin.local.to_vec().unwrap().contains(&2));
}

#[test]
fn a_reader_that_has_asked_gets_nothing_that_is_written_after_a_revocation_or_a_deregistration() {
    other_plays(read_late);
    let engine = on(Driver::Shm).build_engine(1).unwrap();
    type Withdrawal<'a> = &'a dyn Fn(&Peer, &Region);
    let withdrawals: [Withdrawal; 2] =
        [&|_, data| engine.deregister(data).unwrap(), &|peer, _| peer.revoke().unwrap()];
    for withdraw in withdrawals {
        let (data, mut reader) = (region(&engine, "own", REGION_BYTES), Other::start(Driver::Shm));
        reader.line.say(engine.address());
        let peer = engine.wait_notification(PATIENCE).unwrap().peer().clone();
        withdraw(&peer, &data);
        data.write(0, &vec![2; BYTES]).unwrap();
        reader.line.say("read");
        assert!(!reader.line.hear::<bool>());
    }
}

//! A NIC takes long to pin memory and to set up a queue pair. An engine's other work goes on meanwhile.

use crate::rig::take_nic;
use std::time::{Duration, Instant};
use tidewire::{Atomics, Pinning, RegionOptions, Rights};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::engines::connect;
use tidewire_test_support::nic_model::{held_commands, hold_commands};
use tidewire_test_support::settings::builder;

/// The model's slow commands are held until this is dropped.
struct Hold;

impl Hold {
    fn pass(&self, commands: i32) {
        hold_commands(commands);
    }

    fn is_holding(&self) -> bool {
        held_commands() > 0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.pass(-1);
    }
}

/// Runs `slow`, and lets each of its commands pass only once `other` has run beside it.
fn beside<T: Send>(other: &(impl Fn() + Sync), slow: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let (hold, started, mut commands) = (Hold, Instant::now(), 0);
        hold.pass(0);
        let slow = scope.spawn(slow);
        let wait = |is_done: &dyn Fn() -> bool| {
            while !is_done() {
                assert!(started.elapsed() < PATIENCE, "nothing moves");
                std::thread::sleep(Duration::from_millis(1));
            }
        };
        loop {
            wait(&|| slow.is_finished() || hold.is_holding());
            if slow.is_finished() {
                assert!(commands > 0, "it has needed no command");
                return slow.join().unwrap();
            }
            let other = scope.spawn(other);
            wait(&|| other.is_finished());
            hold.pass(1);
            commands += 1;
        }
    })
}

#[test]
#[ignore = "needs the NIC model"]
fn work_goes_on_while_memory_is_pinned_and_queue_pairs_change() {
    let _turn = take_nic();
    let [near, far] = [(); 2].map(|()| builder().build_engine(1).unwrap());
    let (peer, _) = connect(&near, &far);
    let unpinned = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
    let plain = far.allocate(8, unpinned).unwrap();
    let pinned = far.allocate(8, RegionOptions::new(Rights::all()).atomics(Atomics::Cpu)).unwrap();
    // The far engine does the atomic, so this takes the locks of both.
    let remote = peer.import(pinned.descriptor()).unwrap();
    let add = &|| _ = peer.fetch_add(remote.at(0), 1).unwrap().wait(PATIENCE).unwrap();

    let allocate = || beside(add, || near.allocate(1 << 20, Rights::all()).unwrap());
    let (first, second) = (allocate(), allocate());
    beside(add, || near.deregister(&first).unwrap());
    beside(add, || drop(second));
    let (second_peer, far_end) = beside(add, || connect(&near, &far));
    beside(add, || peer.import(plain.descriptor()).unwrap());
    beside(add, || {
        far_end.revoke().unwrap();
        second_peer.wait_closed(PATIENCE).unwrap();
    });
}

//! A large network in a `static`, shared between threads.

use std::sync::Mutex;
use std::{env, fs, thread};

use tidewire_conformance::{HeapMemory, Posting};
use tidewire_core::driver::{Driver, Target, Work};
use tidewire_core::memory::{Atomic, Rights};
use tidewire_loopback::{Network, Port, Profile, Share};

use crate::pair::{LANE, link, word};

type Large = Network<HeapMemory, 1024, 4096>;

static NETWORK: Mutex<Large> = Mutex::new(Network::new());

struct Global;

impl Share for Global {
    type Network = Large;

    fn with<R>(&self, act: impl FnOnce(&mut Large) -> R) -> R {
        act(&mut NETWORK.lock().unwrap())
    }
}

#[test]
fn a_static_network_is_not_stored_in_the_binary() {
    let binary_bytes = fs::metadata(env::current_exe().unwrap()).unwrap().len();
    assert!(binary_bytes < size_of_val(&NETWORK) as u64, "the binary has {binary_bytes} bytes");
}

#[test]
fn ports_in_two_threads_share_a_network() {
    let [mut near, mut far] = [(); 2].map(|()| Port::new(Global, Profile::RC).unwrap());
    link(&mut near, &mut far);
    let counter = HeapMemory::new(8);
    let [near_at, far_at] = [near.id(), far.id()].map(|port| {
        let keys =
            Global.with(|all| all.register(port, counter.clone(), 0, 8, Rights::all(), false));
        Target { address: 0, key: keys.unwrap().remote }
    });
    thread::scope(|scope| {
        for (port, at) in [(&mut near, far_at), (&mut far, near_at)] {
            scope.spawn(move || {
                for _ in 0..1000 {
                    port.post(LANE, Work::Atomic { at, atomic: Atomic::FetchAdd(1) }, false)
                        .unwrap();
                    port.ring(LANE);
                    assert!(port.poll().is_some());
                }
            });
        }
    });
    assert_eq!(word(&counter, 0), 2000);
}

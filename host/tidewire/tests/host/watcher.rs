//! A peer whose CPU watches a flag, and checks the data behind it each time that it rises.
//!
//! It is asked in a notification, and answers in one with the descriptors of both regions.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tidewire::{Address, Event, Pinning, Region, RegionOptions, Rights, Worker};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::settings::builder;

/// The words of the signal region: the round that the origin has flagged, the last that the watcher
/// has checked, and how many data words it has found to be older than their flag.
pub const FLAG: u64 = 0;
pub const CHECKED: u64 = 8;
pub const LATE_WORDS: u64 = 16;

pub fn word(region: &Region, offset: u64) -> u64 {
    let mut bytes = [0; 8];
    region.read(offset, &mut bytes).unwrap();
    u64::from_ne_bytes(bytes)
}

fn check(data: &Region, signal: &Region) {
    let flag = word(signal, FLAG);
    if flag != word(signal, CHECKED) {
        // From the end, which arrives last.
        let late =
            (0..data.length() / 8).rev().filter(|index| word(data, index * 8) < flag).count();
        signal.write(LATE_WORDS, &(word(signal, LATE_WORDS) + late as u64).to_ne_bytes()).unwrap();
        signal.write(CHECKED, &flag.to_ne_bytes()).unwrap();
    }
}

fn serve(mut worker: Worker, is_dismissed: &AtomicBool) {
    let mut watched = Vec::new();
    while !is_dismissed.load(Relaxed) {
        if let Some(note) = worker.notification() {
            let (from, text) = (note.endpoint, String::from_utf8(note.bytes.to_vec()).unwrap());
            let Some((length, pinning)) = text.split_once(' ') else {
                return is_dismissed.store(true, Relaxed);
            };
            let pinning = if pinning == "Never" { Pinning::Never } else { Pinning::Always };
            let data = worker
                .allocate(
                    length.parse().unwrap(),
                    RegionOptions::new(Rights::all()).pinning(pinning),
                )
                .unwrap();
            let signal = worker.allocate(24, Rights::all()).unwrap();
            worker
                .notify(from, format!("{} {}", data.descriptor(), signal.descriptor()).as_bytes())
                .unwrap();
            watched.push((from, data, signal));
        }
        if let Some(Event::Disconnected { endpoint, .. }) = worker.event() {
            watched.retain(|(from, ..)| *from != endpoint);
        }
        worker.completion();
        watched.iter().for_each(|(_, data, signal)| check(data, signal));
        if watched.is_empty() {
            worker.sleep(std::time::Duration::from_millis(20));
        } else if !worker.progress() {
            std::thread::yield_now();
        }
    }
}

/// Each protocol version has a port of its own.
fn remote_address(version: u8) -> Option<SocketAddr> {
    let mut address: SocketAddr = std::env::var("TIDEWIRE_TEST_PEER").ok()?.parse().unwrap();
    address.set_port(address.port() + u16::from(version));
    Some(address)
}

/// Runs `test` against a watcher: the one on the other machine, or else one in a thread.
pub fn with_watcher(version: u8, test: impl FnOnce(Address)) {
    if let Some(address) = remote_address(version) {
        return test(address.into());
    }
    let (worker, is_dismissed) =
        (builder().version_max(version).build().unwrap(), Arc::new(AtomicBool::new(false)));
    let (address, flag) = (worker.address(), Arc::clone(&is_dismissed));
    let thread = std::thread::spawn(move || serve(worker, &flag));
    test(address);
    is_dismissed.store(true, Relaxed);
    thread.join().unwrap();
}

#[test]
#[ignore = "serves the ordering tests of another machine, at TIDEWIRE_TEST_PEER"]
fn serve_another_machine() {
    let is_dismissed = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for version in [1, 2] {
            // On all of the guest's addresses, so that the control channel can take either link.
            let address = remote_address(version).unwrap();
            let builder = builder().listen(([0; 4], address.port())).advertise(address.ip());
            let worker = builder.open_to_all(true).version_max(version).build().unwrap();
            scope.spawn(|| serve(worker, &is_dismissed));
        }
    });
}

#[test]
#[ignore = "ends serve_another_machine"]
fn dismiss_the_other_machine() {
    let mut worker = builder().build().unwrap();
    let endpoint = worker.connect(remote_address(2).unwrap().into()).unwrap();
    worker.wait_connected(endpoint, PATIENCE).unwrap();
    worker.notify(endpoint, b"dismissed").unwrap();
    worker.wait_until(PATIENCE, |worker| Ok(worker.endpoint_info(endpoint).err())).unwrap();
}

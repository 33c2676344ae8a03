//! The settings of a test's workers and engines.
//!
//! `TIDEWIRE_TEST_DRIVER` names the driver, or is `auto`. `TIDEWIRE_TEST_DEVICES` lists the rails, separated by commas.

use crate::PATIENCE;
use std::io::{Write, stderr};
use tidewire::{Builder, Driver, Worker};

/// The driver that peers get, unless that is left to the library.
pub fn driver() -> Option<Driver> {
    let name = std::env::var("TIDEWIRE_TEST_DRIVER").unwrap_or("loopback".into());
    (name != "auto").then(|| name.parse().unwrap())
}

/// Whether the driver is one of those to which the test does not apply. If so, it says why.
pub fn is_skipped_on(drivers: &[Driver], reason: &str) -> bool {
    let found = driver().filter(|driver| drivers.contains(driver));
    let test = std::thread::current();
    // Past the harness, which shows nothing that a passing test prints.
    let say = |driver| writeln!(stderr(), "SKIPPED {} on {driver}: {reason}", test.name().unwrap());
    found.map(say).is_some()
}

/// Settings with the driver and the devices that the environment names. The default is loopback.
pub fn builder() -> Builder {
    let devices = std::env::var("TIDEWIRE_TEST_DEVICES").unwrap_or_default();
    let builder = Worker::builder().driver(driver()).timeout(PATIENCE);
    devices.split_terminator(',').fold(builder, Builder::device)
}

/// The drivers for a test that runs on each: the one that the environment names, or else shm and tcp.
pub fn drivers() -> Vec<Driver> {
    let named = std::env::var("TIDEWIRE_TEST_DRIVER");
    named.map_or(vec![Driver::Shm, Driver::Tcp], |name| vec![name.parse().unwrap()])
}

/// Settings with this driver alone.
pub fn on(driver: Driver) -> Builder {
    Worker::builder().driver(driver).timeout(PATIENCE)
}

/// The default limits, with a change.
pub fn limits(change: impl FnOnce(&mut tidewire::Limits)) -> tidewire::Limits {
    let mut limits = tidewire::Limits::DEFAULT;
    change(&mut limits);
    limits
}

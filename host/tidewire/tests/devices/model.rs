//! The controls of the NIC model. Its README describes them.

use std::ffi::CStr;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, mem};

/// Runs `test` in a process of its own, on a model with these `NAME=VALUE` variables.
pub fn on_model(variables: &str, test: impl FnOnce()) {
    if let Ok(running) = env::var("TIDEWIRE_TEST_MODEL") {
        return if running == variables {
            test()
        };
    }
    let name = std::thread::current().name().expect("the harness names its threads").to_owned();
    let output =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/lib/with-nic-model"))
            .arg(env::current_exe().unwrap())
            .args(["--ignored", "--exact", &name])
            .envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()))
            .env("TIDEWIRE_TEST_MODEL", variables)
            .output()
            .unwrap();
    let [report, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(report.contains("ok. 1 passed"), "with {variables}: {report}{errors}");
}

/// # Safety
///
/// `F` must be the type that the model's README gives the function.
unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: the name is a C string.
    let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!symbol.is_null(), "the model has no {name:?}");
    // SAFETY: the caller's promise.
    unsafe { mem::transmute_copy(&symbol) }
}

/// Fills a slot with an address for this version of RoCE, or empties it.
pub fn set_gid(device: u32, index: u8, entry: Option<(i32, &str)>) {
    let octets = entry.map(|(_, address)| match address.parse().unwrap() {
        IpAddr::V4(ipv4) => ipv4.to_ipv6_mapped().octets(),
        IpAddr::V6(ipv6) => ipv6.octets(),
    });
    // SAFETY: that is its type.
    let set: extern "C" fn(u32, u8, i32, Option<&[u8; 16]>) =
        unsafe { function(c"nic_model_set_gid") };
    set(device, index, entry.map_or(0, |entry| entry.0), octets.as_ref());
}

pub fn set_link(device: u32, is_up: bool) {
    // SAFETY: that is its type.
    let set: extern "C" fn(u32, i32) = unsafe { function(c"nic_model_set_link") };
    set(device, is_up.into());
}

/// As when a NIC is unplugged, or its module unloaded.
pub fn remove(device: u32) {
    // SAFETY: that is its type.
    let act: extern "C" fn(u32, i32) = unsafe { function(c"nic_model_break") };
    act(device, 2);
}

/// What a connected queue pair of the device was given: its GID index, traffic class, service
/// level, MTU code, timeout, retries and retries for a receiver that is not ready.
pub fn connection(device: u32) -> Option<[u8; 7]> {
    // SAFETY: that is its type.
    let get: extern "C" fn(u32, &mut [u8; 7]) -> i32 = unsafe { function(c"nic_model_connection") };
    let mut attributes = [0; 7];
    (get(device, &mut attributes) != 0).then_some(attributes)
}

/// The GID index that a connected queue pair of the device sends from.
pub fn source(device: u32) -> Option<u8> {
    connection(device).map(|attributes| attributes[0])
}

/// Writes a file of the model's sysfs.
pub fn describe(file: &str, text: &str) {
    fs::write(PathBuf::from(env::var_os("SYSFS_PATH").unwrap()).join(file), text).unwrap();
}

/// Gives a device one IPv4 address in a /24, for RoCE v2 at index 3.
pub fn readdress(device: u32, address: &str) {
    describe(&format!("class/net/eth{device}/tidewire_addresses"), &format!("{address}/24"));
    set_gid(device, 2, None);
    set_gid(device, 3, Some((2, address)));
}

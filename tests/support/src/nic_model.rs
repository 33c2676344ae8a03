//! The controls of the NIC model. `tests/nic-model/README.md` describes them.

use std::ffi::CStr;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs};

/// Calls a function of the model, given its signature.
macro_rules! call {
    ($name:literal, fn($($parameter:ty),*) $(-> $result:ty)? $(, $argument:expr)*) => {{
        type Function = extern "C" fn($($parameter),*) $(-> $result)?;
        // SAFETY: the signature is the one in the model's README.
        let function = unsafe { std::mem::transmute::<*mut libc::c_void, Function>(find($name)) };
        function($($argument),*)
    }};
}

fn symbol(name: &CStr) -> *mut libc::c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

fn find(name: &CStr) -> *mut libc::c_void {
    let symbol = symbol(name);
    assert!(!symbol.is_null(), "run this under tests/lib/with-nic-model");
    symbol
}

/// Whether this process runs on the model.
pub fn has_nic() -> bool {
    !symbol(c"nic_model_step").is_null()
}

/// Runs `test` in a process of its own, on a model with these `NAME=VALUE` variables.
pub fn on_model(variables: &str, test: impl FnOnce()) {
    if let Ok(running) = env::var("TIDEWIRE_TEST_MODEL") {
        return if running == variables {
            test()
        };
    }
    let name = std::thread::current().name().expect("the harness names its threads").to_owned();
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../lib/with-nic-model"))
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", "--show-output", &name])
        .envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()))
        .env("TIDEWIRE_TEST_MODEL", variables)
        .output()
        .unwrap();
    let [report, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(report.contains("ok. 1 passed"), "with {variables}: {report}{errors}");
    print!("{report}");
}

/// Whether this process has `variable` set to `value`. If not, runs the current test in one that
/// has, and asserts that it passes there.
pub fn is_with(variable: &str, value: &str) -> bool {
    if let Ok(found) = std::env::var(variable) {
        return found == value;
    }
    let test = std::thread::current().name().expect("the harness names its threads").to_owned();
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--ignored", "--exact", &test]).env(variable, value).output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "with {variable}={value}: {report}");
    false
}

/// The model, paused and this test's alone: it works only in [`Model::step`].
pub struct Model {
    _turn: MutexGuard<'static, ()>,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Counters {
    pub writes: u64,
    pub reads: u64,
    pub sends: u64,
    pub atomics: u64,
    pub fenced: u64,
    pub signalled: u64,
    pub inlined: u64,
    pub live_objects: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breakage {
    CompletionQueues,
    Device,
    Removal,
}

impl Model {
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        call!(c"nic_model_pause", fn());
        Self { _turn }
    }

    /// Lets it work by itself for the rest of the test.
    pub fn resume(&self) {
        call!(c"nic_model_resume", fn());
    }

    pub fn step(&self) -> u64 {
        call!(c"nic_model_step", fn() -> u64)
    }

    pub fn set_link(&self, is_up: bool) {
        set_link(0, is_up);
    }

    pub fn cause(&self, breakage: Breakage) {
        call!(c"nic_model_break", fn(u32, i32), 0, breakage as i32);
    }

    pub fn counters(&self) -> Counters {
        counters()
    }
}

fn counters() -> Counters {
    let mut counters = Counters::default();
    call!(c"nic_model_counters", fn(&mut Counters), &mut counters);
    counters
}

/// Runs `act` on a thread, while the model works only as its virtual clock advances.
pub fn on_virtual_clock(act: impl FnOnce() + Send) {
    call!(c"nic_model_pause", fn());
    std::thread::scope(|scope| {
        let thread = scope.spawn(act);
        while !thread.is_finished() {
            call!(c"nic_model_advance", fn(u64), 10_000);
        }
    });
    call!(c"nic_model_resume", fn());
}

/// The bytes that a port has received on the virtual clock.
pub fn received(device: u32) -> u64 {
    let mut totals = [0; 4];
    call!(c"nic_model_link_use", fn(u32, &mut [u64; 4]), device, &mut totals);
    totals[3]
}

/// Fills a slot with an address for this version of RoCE, or empties it.
pub fn set_gid(device: u32, index: u8, entry: Option<(i32, &str)>) {
    let octets = entry.map(|(_, address)| match address.parse().unwrap() {
        IpAddr::V4(ipv4) => ipv4.to_ipv6_mapped().octets(),
        IpAddr::V6(ipv6) => ipv6.octets(),
    });
    let version = entry.map_or(0, |entry| entry.0);
    call!(
        c"nic_model_set_gid",
        fn(u32, u8, i32, Option<&[u8; 16]>),
        device,
        index,
        version,
        octets.as_ref()
    );
}

pub fn set_link(device: u32, is_up: bool) {
    call!(c"nic_model_set_link", fn(u32, i32), device, is_up.into());
}

pub fn set_plane(device: u32, plane: u32) {
    call!(c"nic_model_set_plane", fn(u32, u32), device, plane);
}

/// As when a NIC is unplugged, or its module unloaded.
pub fn remove(device: u32) {
    call!(c"nic_model_break", fn(u32, i32), device, Breakage::Removal as i32);
}

/// What a connected queue pair of the device was given: its GID index, traffic class, service
/// level, MTU code, timeout, retries and retries for a receiver that is not ready.
pub fn connection(device: u32) -> Option<[u8; 7]> {
    let mut attributes = [0; 7];
    let found =
        call!(c"nic_model_connection", fn(u32, &mut [u8; 7]) -> i32, device, &mut attributes);
    (found != 0).then_some(attributes)
}

/// The GID index that a connected queue pair of the device sends from.
pub fn source(device: u32) -> Option<u8> {
    connection(device).map(|attributes| attributes[0])
}

pub fn locked_bytes() -> u64 {
    call!(c"nic_model_locked_bytes", fn() -> u64)
}

/// How many writes have succeeded, and how many requests of any kind were signalled.
pub fn writes_and_signals() -> [u64; 2] {
    let counters = counters();
    [counters.writes, counters.signalled]
}

/// Has the model find the bytes at `backing` behind a GPU's addresses. A length of 0 ends that.
///
/// # Safety
///
/// The bytes at `backing` must outlive the mapping.
pub unsafe fn map_device_memory(address: u64, backing: u64, length: usize, gpu: u32) {
    call!(c"nic_model_map_device_memory", fn(u64, u64, usize, u32), address, backing, length, gpu);
}

/// Has a file stand for a dma-buf of this GPU.
pub fn assign_dma_buf(file: RawFd, gpu: u32) {
    call!(c"nic_model_assign_dma_buf", fn(i32, u32), file, gpu);
}

/// Lets so many more slow commands pass, and blocks later ones. A negative number lets all pass.
pub fn hold_commands(passes: i32) {
    call!(c"nic_model_hold_commands", fn(i32), passes);
}

/// How many slow commands are blocked.
pub fn held_commands() -> u32 {
    call!(c"nic_model_held_commands", fn() -> u32)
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

//! The controls of the NIC model.

use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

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

/// Calls a function of the model, given its signature.
macro_rules! call {
    ($name:literal, fn($($parameter:ty),*) $(-> $result:ty)? $(, $argument:expr)*) => {{
        type Function = extern "C" fn($($parameter),*) $(-> $result)?;
        // SAFETY: the signature is the one in the model's README.
        let function = unsafe { std::mem::transmute::<*mut libc::c_void, Function>(find($name)) };
        function($($argument),*)
    }};
}

fn find(name: &CStr) -> *mut libc::c_void {
    // SAFETY: the name is a C string.
    let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!symbol.is_null(), "run this under tests/lib/with-nic-model");
    symbol
}

impl Model {
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        call!(c"nic_model_pause", fn());
        Self { _turn }
    }

    pub fn step(&self) -> u64 {
        call!(c"nic_model_step", fn() -> u64)
    }

    pub fn set_link(&self, up: bool) {
        call!(c"nic_model_set_link", fn(u32, i32), 0, up.into());
    }

    pub fn cause(&self, breakage: Breakage) {
        call!(c"nic_model_break", fn(u32, i32), 0, breakage as i32);
    }

    pub fn counters(&self) -> Counters {
        let mut counters = Counters::default();
        call!(c"nic_model_counters", fn(&mut Counters), &mut counters);
        counters
    }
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

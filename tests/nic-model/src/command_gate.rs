//! Makes slow commands take as long as a test wants, while the NIC and other commands work on.

use std::sync::{Condvar, Mutex, MutexGuard};

struct Gate {
    /// How many more commands may pass, or `None` if all may.
    passes: Option<u32>,
    waiting: u32,
}

static GATE: Mutex<Gate> = Mutex::new(Gate { passes: None, waiting: 0 });
static CHANGED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, Gate> {
    GATE.lock().expect("nothing panics under this lock")
}

pub fn set_passes(passes: Option<u32>) {
    lock().passes = passes;
    CHANGED.notify_all();
}

/// The commands that wait, and will not pass.
pub fn held() -> u32 {
    let gate = lock();
    if gate.passes == Some(0) { gate.waiting } else { 0 }
}

/// Waits until a command may pass.
pub fn pass() {
    let mut gate = lock();
    gate.waiting += 1;
    gate = CHANGED.wait_while(gate, |gate| gate.passes == Some(0)).expect("as in `lock`");
    gate.passes = gate.passes.map(|passes| passes - 1);
    gate.waiting -= 1;
}

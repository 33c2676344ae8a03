//! The one lock around the model, and the thread that plays the NIC.
//!
//! The NIC touches the program's memory only under the lock. So once a command has destroyed an
//! object, or a test has paused the NIC, no access is still on its way.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, Once};
use std::thread;
use std::time::Duration;

use crate::nic::clock::Clock;
use crate::nic::{self, Pace};
use crate::objects::Fabric;
use crate::report::fatal;

/// Idle passes after which the thread sleeps between passes instead of yielding.
const YIELDS_MAX: u32 = 200;
const SLEEP_US_MAX: u32 = 500;

struct Model {
    fabric: Fabric,
    clock: Clock,
    paused: bool,
}

static MODEL: LazyLock<Mutex<Model>> = LazyLock::new(|| {
    Mutex::new(Model { fabric: Fabric::new(), clock: Clock::default(), paused: false })
});
static CHANGED: Condvar = Condvar::new();

/// Threads waiting for the lock. The mutex is not fair, so the NIC stands back for them.
static WAITING: AtomicUsize = AtomicUsize::new(0);

pub fn with_fabric<T>(action: impl FnOnce(&mut Fabric) -> T) -> T {
    with_model(|model| action(&mut model.fabric))
}

pub fn set_paused(paused: bool) {
    with_model(|model| {
        model.paused = paused;
        if !paused {
            model.clock.release(&mut model.fabric);
        }
    });
}

pub fn step() -> u64 {
    with_model(|model| {
        model.clock.release(&mut model.fabric);
        nic::step(&mut model.fabric, Pace::Stepped).executed
    })
}

pub fn advance(nanoseconds: u64) {
    with_model(|model| {
        if !model.paused {
            fatal(format_args!("call nic_model_pause before nic_model_advance"));
        }
        model.clock.advance(&mut model.fabric, nanoseconds);
    });
}

pub fn link_use(device: usize) -> [u64; 4] {
    with_model(|model| model.clock.link_use(device))
}

fn with_model<T>(action: impl FnOnce(&mut Model) -> T) -> T {
    static START: Once = Once::new();

    WAITING.fetch_add(1, Ordering::Relaxed);
    let mut model = lock();
    WAITING.fetch_sub(1, Ordering::Relaxed);
    let result = action(&mut model);
    if model.should_run() {
        START.call_once(|| {
            if let Err(error) = thread::Builder::new().name("nic-model".into()).spawn(|| run()) {
                fatal(format_args!("cannot start the NIC's thread: {error}"));
            }
        });
        CHANGED.notify_one();
    }
    result
}

impl Model {
    fn should_run(&self) -> bool {
        !self.paused && !self.fabric.completion_queues.is_empty()
    }
}

fn lock() -> MutexGuard<'static, Model> {
    MODEL.lock().unwrap_or_else(|_| fatal(format_args!("the model has panicked")))
}

/// Being `extern "C"`, this aborts on a panic, where a dead thread would leave the test hanging.
extern "C" fn run() {
    let mut idle_passes = 0u32;
    loop {
        let mut model = lock();
        while !model.should_run() {
            model = CHANGED.wait(model).expect("the model has not panicked");
        }
        let progress = nic::step(&mut model.fabric, Pace::RealTime);
        drop(model);

        idle_passes = if progress.any() { 0 } else { idle_passes.saturating_add(1) };
        match idle_passes.checked_sub(YIELDS_MAX) {
            None => thread::yield_now(),
            Some(sleeps) => thread::sleep(Duration::from_micros(sleeps.min(SLEEP_US_MAX).into())),
        }
        while WAITING.load(Ordering::Relaxed) != 0 && idle_passes < YIELDS_MAX {
            thread::yield_now();
            idle_passes += 1;
        }
    }
}

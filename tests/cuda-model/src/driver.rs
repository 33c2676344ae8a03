//! The driver's state, the lock around it, and the way of every call into it.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use crate::contexts::Contexts;
use crate::engine;
use crate::handle::Handle;
use crate::memory::Memory;
use crate::report::{fatal, trace};
use crate::settings::settings;
use crate::status::*;
use crate::streams::Streams;
use crate::work::{Queues, WorkNumber};

#[derive(Default)]
pub struct Driver {
    pub contexts: Contexts,
    pub streams: Streams,
    pub queues: Queues,
    pub memory: Memory,
    pub counters: Counters,
}

#[derive(Default)]
pub struct Counters {
    pub host_to_device: u64,
    pub device_to_host: u64,
    pub device_to_device: u64,
    pub pageable_copies: u64,
    pub blocked_calls: u64,
}

static CHANGED: Condvar = Condvar::new();
static INITIALISED: OnceLock<()> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    pub static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

/// Wakes the engine, and the threads that wait for it.
pub fn notify() {
    CHANGED.notify_all();
}

pub struct Locked {
    /// It is `None` only within `sleep`.
    guard: Option<MutexGuard<'static, Driver>>,
    has_blocked: bool,
}

pub fn lock() -> Locked {
    static DRIVER: OnceLock<Mutex<Driver>> = OnceLock::new();
    Locked { guard: Some(DRIVER.get_or_init(Mutex::default).lock().unwrap()), has_blocked: false }
}

impl Locked {
    /// Lets go of the lock until `notify` or the timeout.
    pub fn sleep(&mut self, timeout: Option<Duration>) {
        self.guard = self.guard.take().map(|guard| match timeout {
            Some(timeout) => CHANGED.wait_timeout(guard, timeout).unwrap().0,
            None => CHANGED.wait(guard).unwrap(),
        });
    }

    /// Blocks the call until this work has ended or been dropped.
    pub fn wait_for(&mut self, numbers: &[WorkNumber]) {
        while !self.queues.have_ended(numbers) {
            self.counters.blocked_calls += u64::from(!self.has_blocked);
            self.has_blocked = true;
            self.sleep(None);
        }
    }

    /// Waits for all that is queued so far in one context, or in all.
    pub fn synchronise(&mut self, context: Option<Handle>) {
        let numbers = self.queues.tails(|stream| context.is_none_or(|it| it == stream.context));
        self.wait_for(&numbers);
    }
}

impl Deref for Locked {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.guard.as_ref().unwrap()
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Driver {
        self.guard.as_mut().unwrap()
    }
}

pub fn initialise() -> Result {
    extern "C" fn note_fork() {
        FORKED.store(true, Relaxed);
    }
    require(!is_forked(), NOT_INITIALIZED)?;
    require(!settings().visible.is_empty(), NO_DEVICE)?;
    INITIALISED.get_or_init(|| {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
        engine::start();
    });
    Ok(())
}

/// Whether this is a child of a process that had called `cuInit`. It must not take the lock.
pub fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

/// Runs a function that needs no `cuInit`.
pub fn traced(name: &str, body: impl FnOnce() -> Result) -> Status {
    let status = body().err().unwrap_or(SUCCESS);
    trace(format_args!("{name}: {status}"));
    status
}

/// Runs a function that every modelled version has.
pub fn call(name: &str, body: impl FnOnce(&mut Locked) -> Result) -> Status {
    traced(name, || {
        require(INITIALISED.get().is_some() && !is_forked(), NOT_INITIALIZED)?;
        require(!IN_HOST_FUNCTION.get(), NOT_PERMITTED)?;
        body(&mut lock())
    })
}

/// Runs a function whose symbol the drivers before `version` lack.
pub fn call_since(version: u32, name: &str, body: impl FnOnce(&mut Locked) -> Result) -> Status {
    let actual = settings().version;
    if actual < version {
        fatal(format_args!("undefined symbol {name}: it came with {version}, not {actual}"));
    }
    call(name, body)
}

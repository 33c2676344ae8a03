//! Blocking without the GIL, in turns between which Python's signal handlers run.

use crate::runtime::errors::{InvalidError, OrRaise};
use pyo3::prelude::*;
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use tidewire::{Error, GroupError, Result};

/// The longest that Ctrl-C goes unnoticed.
const TURN: Duration = Duration::from_millis(100);
/// Calls that may copy more than this release the GIL. For less, taking it back would cost more.
const BRIEF_BYTES_MAX: u64 = 64 << 10;

thread_local! {
    /// The exception that has interrupted a group's call, until that call returns.
    static INTERRUPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// A timeout in seconds. `None` and infinity are for ever.
pub fn duration(seconds: Option<f64>) -> PyResult<Duration> {
    match seconds.unwrap_or(f64::INFINITY) {
        seconds if seconds >= 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        seconds => Err(InvalidError::new_err(format!(
            "a timeout is 0 or more seconds, or None, and not {seconds}"
        ))),
    }
}

/// Calls `wait` until it gives anything but [`Error::TimedOut`], or the time is up. The outer error
/// is a signal handler's.
pub fn in_turns<T: Send>(
    py: Python<'_>,
    timeout: Duration,
    wait: impl Fn(Duration) -> Result<T> + Sync,
) -> PyResult<Result<T>> {
    let started = Instant::now();
    loop {
        let left = timeout.saturating_sub(started.elapsed());
        match py.detach(|| wait(left.min(TURN))) {
            Err(Error::TimedOut(_)) if left > TURN => py.check_signals()?,
            Err(Error::TimedOut(_)) => return Ok(Err(Error::TimedOut(timeout))),
            result => return Ok(result),
        }
    }
}

pub fn block<T: Send>(
    py: Python<'_>,
    timeout: Option<f64>,
    wait: impl Fn(Duration) -> Result<T> + Sync,
) -> PyResult<T> {
    in_turns(py, duration(timeout)?, wait)?.or_raise()
}

/// A group's [`WaitHook`](tidewire::WaitHook).
pub fn without_gil(turn: &mut (dyn FnMut() + Send)) -> bool {
    let signals = Python::try_attach(|py| {
        py.detach(&mut *turn);
        py.check_signals()
    });
    // A window may be dropped while the interpreter ends.
    let Some(signals) = signals else {
        turn();
        return true;
    };
    signals.map_err(interrupt).is_ok()
}

/// Has a group's call end with this exception.
pub fn interrupt(exception: PyErr) -> GroupError {
    INTERRUPTION.set(Some(exception));
    GroupError::Interrupted
}

pub fn interruption() -> Option<PyErr> {
    INTERRUPTION.take()
}

/// Makes a call that cannot be split into turns on a thread of its own, which is left behind on Ctrl-C.
pub fn on_own_thread<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = channel();
    std::thread::Builder::new().name("tidewire-wait".into()).spawn(move || {
        _ = sender.send(call());
    })?;
    let receiver = Mutex::new(receiver);
    block(py, None, |turn| {
        crate::runtime::deferred::lock(&receiver).recv_timeout(turn).map_err(|error| match error {
            RecvTimeoutError::Timeout => Error::TimedOut(turn),
            RecvTimeoutError::Disconnected => Error::ShutDown,
        })
    })
}

/// Makes a call that may copy so many bytes on this thread.
pub fn copying<T: Send>(py: Python<'_>, bytes: u64, call: impl FnOnce() -> T + Send) -> T {
    if bytes > BRIEF_BYTES_MAX { py.detach(call) } else { call() }
}

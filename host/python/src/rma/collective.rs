//! What windows and fields have in common: a group makes and closes them together, and a rank's
//! threads take turns at them.

use crate::runtime::errors::{OrRaise, StaleError};
use crate::runtime::fork::ProcessLocal;
use crate::runtime::waiting::duration;
use pyo3::prelude::*;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;

/// How long a thread sleeps while another is in a call.
const NAP: Duration = Duration::from_micros(50);

pub struct Collective<T>(ProcessLocal<(Mutex<Option<T>>, tidewire::Group)>);

impl<T> Collective<T> {
    pub fn new(group: &tidewire::Group, value: T) -> Self {
        Self(ProcessLocal::new((Mutex::new(Some(value)), group.clone())))
    }

    #[inline]
    pub fn with<R>(&self, py: Python<'_>, act: impl FnOnce(&mut T) -> PyResult<R>) -> PyResult<R> {
        act(self.lock(py)?.as_mut().ok_or_else(|| StaleError::new_err("it is closed"))?)
    }

    #[inline]
    pub fn rank(&self) -> PyResult<usize> {
        Ok(self.0.get()?.1.rank())
    }

    /// Runs `finish`, waits for the other ranks, and drops the value. A second call does nothing.
    pub fn close(
        &self,
        py: Python<'_>,
        timeout: Option<f64>,
        finish: impl FnOnce(&mut T) -> PyResult<()>,
    ) -> PyResult<()> {
        let timeout = duration(timeout)?;
        let (Some(mut value), Some((_, group))) = (self.take(py)?, self.0.here()) else {
            return Ok(());
        };
        finish(&mut value)?;
        group.barrier(timeout).or_raise()
    }

    pub fn take(&self, py: Python<'_>) -> PyResult<Option<T>> {
        Ok(self.0.here().map(|_| self.lock(py)).transpose()?.and_then(|mut value| value.take()))
    }

    /// Takes the lock without ever blocking while it has the GIL, which the lock's holder may need back.
    #[inline]
    fn lock(&self, py: Python<'_>) -> PyResult<MutexGuard<'_, Option<T>>> {
        loop {
            match self.0.get()?.0.try_lock() {
                Ok(value) => return Ok(value),
                Err(TryLockError::Poisoned(poisoned)) => return Ok(poisoned.into_inner()),
                Err(TryLockError::WouldBlock) => py.detach(|| std::thread::sleep(NAP)),
            }
            py.check_signals()?;
        }
    }
}

//! Requests and batches.

use crate::convert::records;
use crate::engine::EngineState;
use crate::engine::work::{PendingWork, WorkHandle};
use crate::runtime::awaiting::coroutine;
use crate::runtime::errors::OrRaise;
use crate::runtime::fork::ProcessLocal;
use crate::runtime::number::fit;
use crate::runtime::waiting::{duration, in_turns};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use std::sync::Arc;
use std::time::Duration;
use tidewire::{Error, Failure};

/// Work that is under way. Wait for it, or await it, from any number of threads and tasks.
///
/// Dropping it lets the work run on, and the next flush or the close reports a failure. A wait that
/// runs out or is interrupted does not stop the work either.
///
/// The end of a `with` or `async with` block waits for it. If an exception leaves the block, the
/// work is cancelled first. So after the block its memory may be used again.
#[pyclass(frozen, subclass, module = "tidewire")]
pub struct Request(ProcessLocal<(Arc<PendingWork>, Arc<EngineState>)>);

impl Request {
    pub fn new(engine_state: &Arc<EngineState>, handle: WorkHandle) -> Self {
        Self(ProcessLocal::new((Arc::new(PendingWork::new(handle)), Arc::clone(engine_state))))
    }

    fn work(&self) -> PyResult<&Arc<PendingWork>> {
        Ok(&self.0.get()?.0)
    }
}

/// What the end of a block raises. A cancel was asked for, and an exception that is under way
/// matters more than any failure but one that leaves the memory in doubt.
fn result_of_block(result: tidewire::Result<u64>, is_unwinding: bool) -> tidewire::Result<()> {
    match result {
        Ok(_) | Err(Error::Failed(Failure::Cancelled)) => Ok(()),
        Err(error @ Error::Failed(Failure::Indeterminate)) => Err(error),
        Err(_) if is_unwinding => Ok(()),
        Err(error) => Err(error),
    }
}

#[pymethods]
impl Request {
    /// Block until it has ended, and raise a FailedError if it has failed.
    ///
    /// Return an atomic's old value, a batch's bytes, or else 0.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<u64> {
        let (work, timeout) = (self.work()?, duration(timeout)?);
        match work.result() {
            Some(result) => result,
            None => in_turns(py, timeout, |turn| work.wait(turn))?,
        }
        .or_raise()
    }

    /// Return whether it has ended, in any way.
    fn done(&self) -> PyResult<bool> {
        Ok(self.work()?.is_done())
    }

    /// Drop what is not posted yet. Wait for it to end before using its memory again.
    ///
    /// Cancelled work counts as failed, so it breaks later fences until `Peer.acknowledge`.
    fn cancel(&self) -> PyResult<()> {
        self.work()?.cancel().or_raise()
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (work, engine_state) = self.0.get()?.clone();
        let future = async move { (work.ended().await, engine_state).0 };
        coroutine(py, future, |py, value| value.into_py_any(py))?.call_method0("__await__")
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        kind: Option<Py<PyAny>>,
        _error: Py<PyAny>,
        _traceback: Py<PyAny>,
    ) -> PyResult<()> {
        let Some((work, _)) = self.0.here() else { return Ok(()) };
        let drain = || in_turns(py, Duration::MAX, |turn| work.wait(turn));
        let stop = || work.cancel().or_raise().and_then(|()| drain());
        let result = match kind {
            Some(_) => stop(),
            // Ctrl-C in this wait counts as one in the block.
            None => drain().or_else(|interrupt| stop().and(Err(interrupt))),
        };
        result_of_block(result?, kind.is_some()).or_raise()
    }

    fn __aenter__(this: Py<Self>, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        coroutine(py, async { Ok(()) }, |_, ()| Ok(this.into_any()))
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __aexit__<'py>(
        this: &Bound<'py, Self>,
        kind: Option<Py<PyAny>>,
        _error: Py<PyAny>,
        _traceback: Py<PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tidewire._awaiting")?.call_method1("leave", (this, kind.is_some()))
    }

    /// Return a coroutine that ends with the work, and raises what the end of a block would.
    fn _drained<'py>(&self, py: Python<'py>, is_unwinding: bool) -> PyResult<Bound<'py, PyAny>> {
        let work = Arc::clone(self.work()?);
        let future = async move { result_of_block(work.ended().await, is_unwinding) };
        coroutine(py, future, |py, ()| Ok(py.None()))
    }
}

/// A request for many tasks, each with a status and a cancel of its own.
///
/// Tasks count from 0 in the order of submission, and each element of an array is one.
#[pyclass(frozen, extends = Request, module = "tidewire")]
pub struct Batch;

impl Batch {
    fn look<T>(
        this: &Bound<'_, Self>,
        look: impl FnOnce(&tidewire::Batch) -> tidewire::Result<T>,
    ) -> PyResult<T> {
        this.as_super().get().work()?.with_batch(look).or_raise()
    }
}

#[pymethods]
impl Batch {
    /// Return how far it has come.
    fn status(this: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        records::status(this.py(), Self::look(this, tidewire::Batch::status)?)
    }

    /// Return how far one task has come.
    fn task_status(
        this: &Bound<'_, Self>,
        #[pyo3(from_py_with = fit)] task: usize,
    ) -> PyResult<Py<PyAny>> {
        records::status(this.py(), Self::look(this, |batch| batch.task_status(task))?)
    }

    /// Cancel one task, and those that share a slice with it that is not posted yet.
    fn cancel_task(
        this: &Bound<'_, Self>,
        #[pyo3(from_py_with = fit)] task: usize,
    ) -> PyResult<()> {
        Self::look(this, |batch| batch.cancel_task(task))
    }

    /// Return how long it has waited and taken.
    fn timings(this: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        let timings = Self::look(this, tidewire::Batch::timings)?;
        records::make(this.py(), "Timings", (timings.queued_us, timings.total_us))
    }

    /// Give back the slots of a batch that has ended, as dropping it would. Only its result stays.
    fn free(this: &Bound<'_, Self>) -> PyResult<()> {
        this.as_super().get().work()?.free_batch().or_raise()
    }
}

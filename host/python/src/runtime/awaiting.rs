//! Rust futures under asyncio. A waker makes a file descriptor readable, which the event loop watches.

use crate::runtime::deferred::lock;
use crate::runtime::errors::{OrRaise, StaleError};
use crate::runtime::fork::ProcessLocal;
use pyo3::prelude::*;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

/// Makes a future's value a Python object, once no lock is held.
type Finish = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>>>;
type Boxed = Pin<Box<dyn Future<Output = Finish> + Send>>;

/// A coroutine that ends with what `convert` makes of the future's value.
pub fn coroutine<'py, T: 'static>(
    py: Python<'py>,
    future: impl Future<Output = tidewire::Result<T>> + Send + 'static,
    convert: impl FnOnce(Python<'_>, T) -> PyResult<Py<PyAny>> + Send + 'static,
) -> PyResult<Bound<'py, PyAny>> {
    let future: Boxed = Box::pin(async {
        let result = future.await;
        Box::new(|py: Python<'_>| convert(py, result.or_raise()?)) as Finish
    });
    let pending = EngineFuture(ProcessLocal::new(Mutex::new(Some(future))));
    py.import("tidewire._awaiting")?.call_method1("outcome", (pending,))
}

/// A future of the engine.
#[pyclass(frozen, module = "tidewire._native")]
pub struct EngineFuture(ProcessLocal<Mutex<Option<Boxed>>>);

#[pymethods]
impl EngineFuture {
    /// Return its value in a tuple. If it has none yet, return None and have `wakeup` get the token later.
    fn poll(
        &self,
        py: Python<'_>,
        wakeup: &WakeupFd,
        token: u64,
    ) -> PyResult<Option<(Py<PyAny>,)>> {
        let future = lock(self.0.get()?).take();
        let mut future = future.ok_or_else(|| StaleError::new_err("the wait has ended"))?;
        let waker = Waker::from(Arc::new(TokenWaker { wakeup: Arc::clone(&wakeup.0), token }));
        if let Poll::Ready(finish) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(Some((finish(py)?,)));
        }
        *lock(self.0.get()?) = Some(future);
        Ok(None)
    }

    /// Stop waiting.
    fn close(&self) {
        drop(self.0.here().and_then(|future| lock(future).take()));
    }
}

struct WokenTokens {
    tokens: Mutex<Vec<u64>>,
    /// Holds one byte while there are tokens.
    reader: UnixStream,
    writer: UnixStream,
}

struct TokenWaker {
    wakeup: Arc<WokenTokens>,
    token: u64,
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        let mut tokens = lock(&self.wakeup.tokens);
        if tokens.is_empty() {
            _ = (&self.wakeup.writer).write_all(&[1]);
        }
        tokens.push(self.token);
    }
}

/// A file descriptor that is readable while futures want to be polled.
#[pyclass(frozen, module = "tidewire._native")]
pub struct WakeupFd(Arc<WokenTokens>);

#[pymethods]
impl WakeupFd {
    #[new]
    fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self(Arc::new(WokenTokens { tokens: Mutex::default(), reader, writer })))
    }

    /// Return the file descriptor.
    fn fileno(&self) -> i32 {
        self.0.reader.as_raw_fd()
    }

    /// Take the tokens of the futures that want to be polled.
    fn take(&self) -> Vec<u64> {
        let mut tokens = lock(&self.0.tokens);
        _ = (&self.0.reader).read(&mut [0]);
        std::mem::take(&mut tokens)
    }
}

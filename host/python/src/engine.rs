//! The engine.

use crate::awaiting::coroutine;
use crate::device::{self, Copiers, DeviceWishes};
use crate::errors::{OrRaise, unless_gone};
use crate::fork::Resident;
use crate::handles::Request;
use crate::mail::{Owner, lock};
use crate::number::fit;
use crate::options::{self, Keywords, Wishes, wishes};
use crate::peer::{EndpointId, Peer};
use crate::records::{self, Counts, counts, with_traffic};
use crate::region::Region;
use crate::registering::{Memory, Range, no_such_range, register};
use crate::view::View;
use crate::waiting::{block, in_turns};
use crate::work::Handle;
use pyo3::prelude::*;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tidewire::RemoteId;

/// What all objects of an engine share. Any of them keeps the engine running.
pub struct Home {
    pub engine: tidewire::Engine,
    /// A name keeps its region alive.
    pub names: Mutex<HashMap<String, Arc<tidewire::Region>>>,
    /// Remote regions that were closed while work used them. The next import releases them.
    pub unreleased: Mutex<Vec<(tidewire::Peer, RemoteId)>>,
}

/// Moves bytes between its regions and its peers', on 1 to 16 threads that need no GIL.
///
/// `listen` is the TCP address for peers, by default a free port of 127.0.0.1, and `token` a secret
/// that they must share. Any other setting overrides its `TIDEWIRE_` variable, as in
/// `Engine(devices="mlx5_0", slice_size="1MiB", timeout=2.5)`.
///
/// It runs until `close`, which the end of a `with` block calls, or `shutdown`, which an exception
/// that leaves the block calls. Without those it runs until it and all of its peers, regions
/// and requests are gone.
#[pyclass(frozen, module = "tidewire")]
pub struct Engine(Resident<Arc<Home>>);

impl Engine {
    fn engine(&self) -> PyResult<&tidewire::Engine> {
        Ok(&self.0.get()?.engine)
    }
}

#[pymethods]
impl Engine {
    #[new]
    #[pyo3(signature = (*, threads=1, **settings))]
    fn new(
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] threads: usize,
        settings: Option<&Keywords>,
    ) -> PyResult<Self> {
        py.import("tidewire._courier")?.call_method0("start")?;
        let builder = options::builder(settings)?;
        let engine = py.detach(|| builder.build_engine(threads)).or_raise()?;
        let home = Home { engine, names: Mutex::default(), unreleased: Mutex::default() };
        Ok(Self(Resident::new(Arc::new(home))))
    }

    /// The text with which peers connect.
    #[getter]
    fn address(&self) -> PyResult<String> {
        Ok(self.engine()?.address().to_string())
    }

    /// Its rails, each with the reason for its driver.
    #[getter]
    fn rails(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        let record = |rail: &tidewire::RailInfo| {
            let tidewire::RailInfo { driver, device, gid_index, mtu_bytes, reason, .. } = rail;
            records::make(py, "RailInfo", (driver.name(), device, gid_index, mtu_bytes, reason))
        };
        self.engine()?.rails().iter().map(record).collect()
    }

    /// Close every connection as the end of its `with` block would, and then shut down.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(home) = self.0.here() else { return Ok(()) };
        let wait_for_all = || {
            let mut first = Ok(());
            for peer in py.detach(|| home.engine.begin_close()).or_raise()? {
                let closed = in_turns(py, Duration::MAX, |turn| peer.wait_closed(turn))?;
                first = first.and(unless_gone(closed));
            }
            first.or_raise()
        };
        let closed = wait_for_all();
        self.shutdown(py);
        closed
    }

    /// Close every connection by force, end all work and wake all waiters. `close` loses none.
    fn shutdown(&self, py: Python<'_>) {
        if let Some(home) = self.0.here() {
            py.detach(|| home.engine.shutdown());
        }
    }

    /// Make a region of zeros that starts on a page. Peers on this machine can map it.
    #[pyo3(signature = (length, rights=0, **options))]
    fn allocate(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] length: usize,
        #[pyo3(from_py_with = fit)] rights: u8,
        options: Option<&Keywords>,
    ) -> PyResult<Region> {
        let (home, Wishes { options, device }) = (self.0.get()?, wishes(rights, options)?);
        if device.is_given() {
            return Err(DeviceWishes::misplaced());
        }
        let region = py.detach(|| home.engine.allocate(length, options)).or_raise()?;
        Ok(Region::new(home, region))
    }

    /// Make a C-contiguous buffer or DLPack tensor a region, without a copy, and keep it alive.
    ///
    /// A read-only one can be put, and read by peers. A tensor on a GPU is device memory, and takes
    /// the options of `register_device`.
    #[pyo3(signature = (buffer, rights=0, **options))]
    fn register(
        &self,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = fit)] rights: u8,
        options: Option<&Keywords>,
    ) -> PyResult<Region> {
        let (home, mut wishes, view) = (self.0.get()?, wishes(rights, options)?, View::of(buffer)?);
        let range = Range(view.contiguous()?);
        if view.is_read_only {
            wishes.options = wishes.options.read_only();
        }
        wishes.device.kind = wishes.device.kind.or(view.device);
        // SAFETY: the view keeps the memory in place, and knows whether it can be written.
        unsafe {
            let memory =
                if view.device.is_some() { range.on_device() } else { Memory::Host(range) };
            register(buffer.py(), home, memory, Owner::new(view), wishes)
        }
    }

    /// Make host memory at a raw address a region. A wrong address can crash the process.
    ///
    /// It must stay readable, and writable unless `read_only=True`, until `owner` is released, or
    /// else until `deregister`.
    #[pyo3(signature = (address, length, rights=0, *, owner=None, **options))]
    fn register_pointer(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] address: usize,
        #[pyo3(from_py_with = fit)] length: usize,
        #[pyo3(from_py_with = fit)] rights: u8,
        owner: Option<Py<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<Region> {
        let (wishes, memory) =
            (wishes(rights, options)?, Memory::Host(Range::new(address, length)?));
        // SAFETY: the caller's promise, as with `ctypes`.
        unsafe { register(py, self.0.get()?, memory, Owner::new(owner), wishes) }
    }

    /// Make a region of memory that only `hooks` can copy. It is never pinned or mapped.
    ///
    /// They are as for `register_device`, and know its first byte as `address`.
    #[pyo3(signature = (hooks, length, rights=0, *, address=0, owner=None, **options))]
    #[expect(clippy::too_many_arguments, reason = "most are keywords")]
    fn register_hooks(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] hooks: (usize, usize),
        #[pyo3(from_py_with = fit)] length: u64,
        #[pyo3(from_py_with = fit)] rights: u8,
        #[pyo3(from_py_with = fit)] address: u64,
        owner: Option<Py<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<Region> {
        let (wishes, end) = (wishes(rights, options)?, address.checked_add(length));
        let end = end.ok_or_else(|| no_such_range(address, length))?;
        let memory = Memory::Hooked(Copiers::new(hooks)?, address..end);
        // SAFETY: the caller's promise, as with `ctypes`.
        unsafe { register(py, self.0.get()?, memory, Owner::new(owner), wishes) }
    }

    /// Make the memory at a device pointer a region. It must last as for `register_pointer`.
    ///
    /// `kind` is "cuda", "rocm" or "other", and `locality` the device's PCI address. `hooks` are the
    /// addresses of two C functions `int (to, from, length)`, which copy out of and into the device
    /// where no NIC can, and return 0. They must not run Python code.
    #[pyo3(signature = (address, length, rights=0, *, owner=None, **options))]
    fn register_device(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] address: usize,
        #[pyo3(from_py_with = fit)] length: usize,
        #[pyo3(from_py_with = fit)] rights: u8,
        owner: Option<Py<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<Region> {
        let (wishes, range) = (wishes(rights, options)?, Range::new(address, length)?);
        // SAFETY: the caller's promise, as with `ctypes`.
        unsafe { register(py, self.0.get()?, range.on_device(), Owner::new(owner), wishes) }
    }

    /// Make part of a dma-buf a region, with the options of `register_device`. `fd` is duplicated.
    ///
    /// `address` is the device pointer of the part. Without it, work by address does not find the
    /// region, and hooks get offsets in the dma-buf.
    #[pyo3(signature = (fd, length, rights=0, *, offset=0, address=None, owner=None, **options))]
    #[expect(clippy::too_many_arguments, reason = "most are keywords")]
    fn register_dma_buf(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] fd: i32,
        #[pyo3(from_py_with = fit)] length: u64,
        #[pyo3(from_py_with = fit)] rights: u8,
        #[pyo3(from_py_with = fit)] offset: u64,
        #[pyo3(from_py_with = fit)] address: Option<u64>,
        owner: Option<Py<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<Region> {
        let (wishes, buffer) =
            (wishes(rights, options)?, device::dma_buf(fd, offset, length, address)?);
        let memory = Memory::Device(buffer, address.unwrap_or(offset));
        // SAFETY: the duplicate of the descriptor keeps the memory.
        unsafe { register(py, self.0.get()?, memory, Owner::new(owner), wishes) }
    }

    /// Close a region now, or raise BusyError if this engine's work uses it.
    fn deregister(&self, py: Python<'_>, region: &Region) -> PyResult<()> {
        let (engine, open) = (self.engine()?, region.open()?);
        py.detach(move || engine.deregister(&open)).or_raise()?;
        region.let_go(py);
        Ok(())
    }

    /// Let peers find a region by a name, which keeps the region alive.
    fn publish(&self, name: String, region: &Region) -> PyResult<()> {
        let (home, region) = (self.0.get()?, region.open()?);
        home.engine.publish(&name, &region).or_raise()?;
        lock(&home.names).insert(name, region);
        Ok(())
    }

    /// Take a name back, and return whether it was published.
    fn unpublish(&self, name: &str) -> PyResult<bool> {
        let home = self.0.get()?;
        // Dropping the region would take its name back, so that comes second.
        let _region = lock(&home.names).remove(name);
        Ok(home.engine.unpublish(name))
    }

    /// Connect to an engine's `address`, or to a "HOST:PORT" that has the same token or is open to all.
    ///
    /// Without `wait` it only begins: use `Peer.wait_connected` or await `Peer.connected`.
    #[pyo3(signature = (address, *, wait=true))]
    fn connect(&self, py: Python<'_>, address: String, wait: bool) -> PyResult<Peer> {
        let (home, address) = (self.0.get()?, options::address(py, address)?);
        let peer = Peer::new(home, home.engine.connect(address).or_raise()?);
        if wait {
            peer.wait_connected(py, None).inspect_err(|_| _ = peer.abort())?;
        }
        Ok(peer)
    }

    /// Return the peer that an event names, or raise StaleError if it has gone.
    fn peer(&self, endpoint: &EndpointId) -> PyResult<Peer> {
        Ok(Peer::new(self.0.get()?, self.engine()?.peer(endpoint.0).or_raise()?))
    }

    /// Take news of peers and lanes, if there is any. Each event goes to one caller.
    fn event(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        self.engine()?.event().map(|event| records::event(py, event)).transpose()
    }

    /// Block until there is an event, and take it.
    #[pyo3(signature = (timeout=None))]
    fn wait_event(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let engine = self.engine()?;
        records::event(py, block(py, timeout, |turn| engine.wait_event(turn))?)
    }

    /// Await the next event. Cancelling that loses none.
    fn next_event<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let engine = self.engine()?.clone();
        coroutine(py, async move { engine.next_event().await }, records::event)
    }

    /// Take a peer's notification, if there is one. Each goes to one caller.
    fn notification(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let home = self.0.get()?;
        home.engine.notification().map(|it| records::notification(py, home, &it)).transpose()
    }

    /// Block until there is a notification, and take it.
    #[pyo3(signature = (timeout=None))]
    fn wait_notification(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let home = self.0.get()?;
        let notice = block(py, timeout, |turn| home.engine.wait_notification(turn))?;
        records::notification(py, home, &notice)
    }

    /// Await the next notification. Cancelling that loses none.
    fn next_notification<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let home = Arc::clone(self.0.get()?);
        let future = async move { Ok((home.engine.next_notification().await?, home)) };
        coroutine(py, future, |py, (notice, home)| records::notification(py, &home, &notice))
    }

    /// Start a flush of every peer. It ends when all have, with the first failure.
    fn flush_all(&self) -> PyResult<Request> {
        let flush = Box::new(self.engine()?.flush_all().or_raise()?);
        Ok(Request::new(self.0.get()?, Handle::FlushAll(flush)))
    }

    /// Return, for each thread, how often it has had to do more than post, by cause.
    fn counters(&self) -> PyResult<Vec<Counts>> {
        let named = |all: tidewire::Counters| {
            counts!(all; parked fence_probes software_pieces staged_pieces rendezvous_pieces
                bounce_waits lanes_retired replays duplicates)
        };
        Ok(self.engine()?.counters().map(named).collect())
    }

    /// Return, for each thread, the counters of one of the `rails`.
    fn rail_counters(&self, #[pyo3(from_py_with = fit)] rail: usize) -> PyResult<Vec<Counts>> {
        let named = |all: tidewire::RailCounters| {
            with_traffic(counts!(all; posted_bytes posted_bytes_peak), all.traffic)
        };
        self.engine()?.rail_counters(rail).map(|all| all.map(named).or_raise()).collect()
    }

    /// Return, for each thread, the most that its pools have held.
    fn peaks(&self) -> PyResult<Vec<Counts>> {
        let named = |all: tidewire::Peaks| counts!(all; requests batches tasks slices task_bytes);
        Ok(self.engine()?.peaks().map(named).collect())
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
        if kind.is_none() {
            return self.close(py);
        }
        self.shutdown(py);
        Ok(())
    }

    fn __repr__(&self) -> String {
        match self.0.here() {
            Some(home) => {
                format!("<tidewire.Engine at {}>", home.engine.address().without_secret())
            }
            None => "<tidewire.Engine of the parent process>".into(),
        }
    }
}

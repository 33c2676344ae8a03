//! The class `Engine`, and those of its peers, regions and work.

pub mod descriptor;
pub mod events;
pub mod handles;
pub mod names;
pub mod peer;
#[expect(unsafe_code, reason = "a region shows and copies its memory")]
pub mod region;
#[expect(unsafe_code, reason = "it registers memory that Python or the caller vouches for")]
pub mod registering;
pub mod remote;
pub mod tasks;
pub mod work;

use crate::buffer::layout::View;
use crate::buffer::streams::OnGpu;
use crate::convert::device::{self, Copiers, DeviceKeywords};
use crate::convert::keywords::{self, Keywords, RegionKeywords, region_keywords};
use crate::convert::records::{self, Counts, counts, with_traffic};
use crate::runtime::awaiting::coroutine;
use crate::runtime::deferred::{ObjectGuard, lock};
use crate::runtime::errors::{OrRaise, unless_gone};
use crate::runtime::fork::ProcessLocal;
use crate::runtime::number::fit;
use crate::runtime::waiting::{block, in_turns};
use handles::Request;
use names::RegionNames;
use peer::{EndpointId, Peer};
use pyo3::prelude::*;
use region::Region;
use registering::{BufferAddress, Memory, no_such_range, register};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use tidewire::RemoteId;
use work::WorkHandle;

/// What all objects of an engine share. Any of them keeps the engine running.
pub struct EngineState {
    pub engine: tidewire::Engine,
    pub names: Mutex<RegionNames>,
    /// Remote regions that were closed while work used them. The next import releases them.
    pub unreleased: Mutex<Vec<(tidewire::Peer, RemoteId)>>,
    /// Its regions on GPUs by their slots, for work by address.
    pub on_gpus: Mutex<HashMap<usize, Weak<OnGpu>>>,
}

/// Moves bytes between its regions and its peers', on 1 to 16 threads that need no GIL.
///
/// `listen` is the TCP address for peers, by default a free port of 127.0.0.1, and `token` a secret
/// that they must share. Each setting overrides its `TIDEWIRE_` variable, as in
/// `Engine(devices="mlx5_0", slice_size="1MiB", timeout=2.5)`. Those in the dict `defaults`
/// yield to their variables.
///
/// It runs until `close`, which the end of a `with` block calls, or `shutdown`, which an exception
/// that leaves the block calls. Without those it runs until it and all of its peers, regions
/// and requests are gone.
#[pyclass(frozen, module = "tidewire")]
pub struct Engine(ProcessLocal<Arc<EngineState>>);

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
        crate::runtime::logs::start_delivery(py)?;
        let builder = keywords::builder(settings)?;
        let engine = py.detach(|| builder.build_engine(threads)).or_raise()?;
        let engine_state = EngineState {
            engine,
            names: Mutex::default(),
            unreleased: Mutex::default(),
            on_gpus: Mutex::default(),
        };
        Ok(Self(ProcessLocal::new(Arc::new(engine_state))))
    }

    /// The text with which peers connect.
    #[getter]
    fn address(&self) -> PyResult<String> {
        Ok(self.engine()?.address().to_string())
    }

    /// Whether peers can connect at its bare "HOST:PORT", since it has a token or is open to all.
    #[getter]
    fn takes_bare_addresses(&self) -> PyResult<bool> {
        Ok(self.engine()?.takes_bare_addresses())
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
        let Some(engine_state) = self.0.here() else { return Ok(()) };
        let wait_for_all = || {
            let mut first = Ok(());
            for peer in py.detach(|| engine_state.engine.begin_close()).or_raise()? {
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
        if let Some(engine_state) = self.0.here() {
            py.detach(|| engine_state.engine.shutdown());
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
        let (engine_state, RegionKeywords { options, device }) =
            (self.0.get()?, region_keywords(rights, options)?);
        if device.is_given() {
            return Err(DeviceKeywords::misplaced());
        }
        let region = py.detach(|| engine_state.engine.allocate(length, options)).or_raise()?;
        Ok(Region::new(engine_state, region, None))
    }

    /// Make a C-contiguous buffer, DLPack tensor or CUDA array a region, without a copy, and keep it alive.
    ///
    /// A read-only one can be put, and read by peers. A tensor on a GPU is device memory, and takes
    /// the options of `register_device`. One on a CUDA GPU needs none.
    #[pyo3(signature = (buffer, rights=0, **options))]
    #[expect(unsafe_code, reason = "it registers memory")]
    fn register(
        &self,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = fit)] rights: u8,
        options: Option<&Keywords>,
    ) -> PyResult<Region> {
        let (engine_state, mut region_keywords, view) =
            (self.0.get()?, region_keywords(rights, options)?, View::of(buffer)?);
        let range = BufferAddress(view.contiguous()?);
        if view.is_read_only {
            region_keywords.options = region_keywords.options.read_only();
        }
        region_keywords.device.kind = region_keywords.device.kind.or(view.device);
        // SAFETY: the view keeps the memory in place, and knows whether it can be written.
        unsafe {
            let memory =
                if view.device.is_some() { range.on_device() } else { Memory::Host(range) };
            register(
                buffer.py(),
                engine_state,
                memory,
                (ObjectGuard::new(view), Some(buffer)),
                region_keywords,
            )
        }
    }

    /// Make the memory at a raw address a region, on the host or on a CUDA GPU.
    /// A wrong address can crash the process.
    ///
    /// It must stay readable, and writable unless `read_only=True`, until `owner` is released, or
    /// else until `deregister`.
    #[pyo3(signature = (address, length, rights=0, *, owner=None, **options))]
    #[expect(unsafe_code, reason = "it registers memory")]
    fn register_pointer(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] address: usize,
        #[pyo3(from_py_with = fit)] length: usize,
        #[pyo3(from_py_with = fit)] rights: u8,
        owner: Option<Py<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<Region> {
        let (region_keywords, memory) = (
            region_keywords(rights, options)?,
            Memory::Anywhere(BufferAddress::new(address, length)?),
        );
        // SAFETY: the caller's promise, as with `ctypes`.
        unsafe {
            register(py, self.0.get()?, memory, (ObjectGuard::new(owner), None), region_keywords)
        }
    }

    /// Make a region of memory that only `hooks` can copy. It is never pinned or mapped.
    ///
    /// They are as for `register_device`, and know its first byte as `address`.
    #[pyo3(signature = (hooks, length, rights=0, *, address=0, owner=None, **options))]
    #[expect(clippy::too_many_arguments, reason = "most are keywords")]
    #[expect(unsafe_code, reason = "it registers memory")]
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
        let (region_keywords, end) =
            (region_keywords(rights, options)?, address.checked_add(length));
        let end = end.ok_or_else(|| no_such_range(address, length))?;
        let memory = Memory::Hooked(Copiers::new(hooks)?, address..end);
        // SAFETY: the caller's promise, as with `ctypes`.
        unsafe {
            register(py, self.0.get()?, memory, (ObjectGuard::new(owner), None), region_keywords)
        }
    }

    /// Make the memory at a device pointer a region. It must last as for `register_pointer`.
    ///
    /// `kind` is "cuda", "rocm" or "other", and `locality` the device's PCI address. `hooks` are the
    /// addresses of two C functions `int (to, from, length)`, which copy out of and into the device
    /// where no NIC can, and return 0. They must not run Python code. CUDA memory needs none of these.
    #[pyo3(signature = (address, length, rights=0, *, owner=None, **options))]
    #[expect(unsafe_code, reason = "it registers memory")]
    fn register_device(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] address: usize,
        #[pyo3(from_py_with = fit)] length: usize,
        #[pyo3(from_py_with = fit)] rights: u8,
        owner: Option<Py<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<Region> {
        let (region_keywords, range) =
            (region_keywords(rights, options)?, BufferAddress::new(address, length)?);
        // SAFETY: the caller's promise, as with `ctypes`.
        unsafe {
            register(
                py,
                self.0.get()?,
                range.on_device(),
                (ObjectGuard::new(owner), None),
                region_keywords,
            )
        }
    }

    /// Make part of a dma-buf a region, with the options of `register_device`. `fd` is duplicated.
    ///
    /// `address` is the device pointer of the part. Without it, work by address does not find the
    /// region, and hooks get offsets in the dma-buf.
    #[pyo3(signature = (fd, length, rights=0, *, offset=0, address=None, owner=None, **options))]
    #[expect(clippy::too_many_arguments, reason = "most are keywords")]
    #[expect(unsafe_code, reason = "it registers memory")]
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
        let (region_keywords, buffer) =
            (region_keywords(rights, options)?, device::dma_buf(fd, offset, length, address)?);
        let memory = Memory::Device(buffer, address.unwrap_or(offset));
        // SAFETY: the duplicate of the descriptor keeps the memory.
        unsafe {
            register(py, self.0.get()?, memory, (ObjectGuard::new(owner), None), region_keywords)
        }
    }

    /// Close a region now, or raise BusyError if this engine's work uses it.
    fn deregister(&self, py: Python<'_>, region: &Region) -> PyResult<()> {
        let (engine, open) = (self.engine()?, region.open()?);
        py.detach(move || engine.deregister(&open)).or_raise()?;
        region.release_handle(py);
        Ok(())
    }

    /// Let peers find a region by a name, which keeps the region alive.
    fn publish(&self, name: String, region: &Region) -> PyResult<()> {
        let (engine_state, region) = (self.0.get()?, region.open()?);
        engine_state.engine.publish(&name, &region).or_raise()?;
        let _dropped_unlocked = lock(&engine_state.names).insert(name, region);
        Ok(())
    }

    /// Let peers find a region by its addresses, until it is closed or gone.
    fn offer(&self, region: &Region) -> PyResult<()> {
        self.engine()?.offer(&*region.open()?).or_raise()
    }

    /// Take a name back, and return whether it was published.
    fn unpublish(&self, name: &str) -> PyResult<bool> {
        let engine_state = self.0.get()?;
        // Dropping the region would take its name back, so that comes second.
        let _region = lock(&engine_state.names).remove(name);
        Ok(engine_state.engine.unpublish(name))
    }

    /// Connect to an engine's `address`, or to a "HOST:PORT" that has the same token or is open to all.
    ///
    /// Without `wait` it only begins: use `Peer.wait_connected` or await `Peer.connected`.
    #[pyo3(signature = (address, *, wait=true))]
    fn connect(&self, py: Python<'_>, address: String, wait: bool) -> PyResult<Peer> {
        let (engine_state, address) = (self.0.get()?, keywords::address(py, address)?);
        let peer = Peer::new(engine_state, engine_state.engine.connect(address).or_raise()?);
        if wait {
            peer.wait_connected(py, None).inspect_err(|_| _ = peer.abort())?;
        }
        Ok(peer)
    }

    /// Return the peers whose connections have not ended, whichever side called.
    fn peers(&self) -> PyResult<Vec<Peer>> {
        let engine_state = self.0.get()?;
        Ok(engine_state
            .engine
            .peers()
            .into_iter()
            .map(|peer| Peer::new(engine_state, peer))
            .collect())
    }

    /// Return its metrics as OpenMetrics text. The setting `metrics` serves them over HTTP.
    fn metrics(&self, py: Python<'_>) -> PyResult<String> {
        let engine = self.engine()?;
        Ok(py.detach(|| engine.metrics()))
    }

    /// Return the peer that an event names, or raise StaleError if it has gone long ago.
    fn peer(&self, endpoint: &EndpointId) -> PyResult<Peer> {
        Ok(Peer::new(self.0.get()?, self.engine()?.peer(endpoint.0).or_raise()?))
    }

    /// Take news of peers and lanes, if there is any. Each event goes to one caller.
    fn event(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        self.engine()?.event().map(|event| events::event(py, event)).transpose()
    }

    /// Block until there is an event, and take it.
    #[pyo3(signature = (timeout=None))]
    fn wait_event(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let engine = self.engine()?;
        events::event(py, block(py, timeout, |turn| engine.wait_event(turn))?)
    }

    /// Await the next event. Cancelling that loses none.
    fn next_event<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let engine = self.engine()?.clone();
        coroutine(py, async move { engine.next_event().await }, events::event)
    }

    /// Take a peer's notification, if there is one. Each goes to one caller.
    fn notification(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let engine_state = self.0.get()?;
        engine_state
            .engine
            .notification()
            .map(|it| events::notification(py, engine_state, &it))
            .transpose()
    }

    /// Block until there is a notification, and take it.
    #[pyo3(signature = (timeout=None))]
    fn wait_notification(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let engine_state = self.0.get()?;
        let notification = block(py, timeout, |turn| engine_state.engine.wait_notification(turn))?;
        events::notification(py, engine_state, &notification)
    }

    /// Await the next notification. Cancelling that loses none.
    fn next_notification<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let engine_state = Arc::clone(self.0.get()?);
        let future =
            async move { Ok((engine_state.engine.next_notification().await?, engine_state)) };
        coroutine(py, future, |py, (notification, engine_state)| {
            events::notification(py, &engine_state, &notification)
        })
    }

    /// Start a flush of every peer. It ends when all have, with the first failure.
    fn flush_all(&self) -> PyResult<Request> {
        let flush = Box::new(self.engine()?.flush_all().or_raise()?);
        Ok(Request::new(self.0.get()?, WorkHandle::FlushAll(flush)))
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
            with_traffic(counts!(all; posted_bytes posted_bytes_peak lanes), all.traffic)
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
            Some(engine_state) => {
                format!("<tidewire.Engine at {}>", engine_state.engine.address().without_secret())
            }
            None => "<tidewire.Engine of the parent process>".into(),
        }
    }
}

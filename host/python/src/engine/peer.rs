//! Peers, and the work that goes to them.

use crate::buffer::streams;
use crate::buffer::view::{copied, reading};
use crate::convert::keywords::choice;
use crate::convert::records::{self, Counts, counts, with_traffic};
use crate::engine::EngineState;
use crate::engine::descriptor::Descriptor;
use crate::engine::handles::{Batch, Request};
use crate::engine::region::{Region, part};
use crate::engine::remote::RemoteRegion;
use crate::engine::tasks::BatchPlan;
use crate::engine::work::WorkHandle;
use crate::runtime::awaiting::coroutine;
use crate::runtime::errors::{OrRaise, exception, unless_gone};
use crate::runtime::fork::ProcessLocal;
use crate::runtime::number::{self, fit};
use crate::runtime::waiting::{block, copying, duration, in_turns, on_own_thread};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tidewire::{Answer, BatchOptions, Error, Failure, Priority};

/// A wait for a name that Ctrl-C has left behind goes on for at most this long.
const ASKING_MAX: Duration = Duration::from_secs(5);

/// What events call a peer. It can be compared and hashed, also after the peer has gone.
#[pyclass(frozen, eq, hash, module = "tidewire")]
#[derive(PartialEq, Eq, Hash)]
pub struct EndpointId(pub tidewire::EndpointId);

#[pymethods]
impl EndpointId {
    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

#[derive(Clone)]
pub struct PeerState {
    pub peer: tidewire::Peer,
    pub engine_state: Arc<EngineState>,
}

/// A connection to another engine. Any thread may use it, and dropping it does not close it.
///
/// Work may take effect in any order, unless a fence is between. The end of a `with` block closes
/// it, waits for as long as its work moves, and raises a failure that the program has not seen. If an
/// exception leaves the block, it is aborted instead.
///
/// A call that starts work blocks while there is no room, if earlier work or the peer's reading will make some.
/// With `wait=False` it raises FullError instead.
///
/// A transfer with a CUDA tensor first blocks until the work has ended that is queued on the tensor's stream, or on
/// `stream`: one of PyTorch or CuPy, a handle, or -1 for none.
#[pyclass(frozen, eq, hash, module = "tidewire")]
pub struct Peer {
    peer_state: ProcessLocal<PeerState>,
    id: tidewire::EndpointId,
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Hash for Peer {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

impl Peer {
    pub fn new(engine_state: &Arc<EngineState>, peer: tidewire::Peer) -> Self {
        Self {
            id: peer.id(),
            peer_state: ProcessLocal::new(PeerState {
                peer,
                engine_state: Arc::clone(engine_state),
            }),
        }
    }

    fn peer(&self) -> PyResult<&tidewire::Peer> {
        Ok(&self.peer_state.get()?.peer)
    }

    /// Starts work that may copy so many bytes on this thread.
    fn start(
        &self,
        py: Python<'_>,
        (bytes, waits): (u64, bool),
        submit: impl Fn(&tidewire::Peer) -> tidewire::Result<tidewire::Request> + Sync,
    ) -> PyResult<Request> {
        let PeerState { peer, engine_state } = self.peer_state.get()?;
        Ok(Request::new(
            engine_state,
            WorkHandle::Request(with_room(py, peer, bytes, waits, submit)?),
        ))
    }
}

/// Makes a call that may copy so many bytes. If it finds no room and `waits`, this blocks until it does.
#[inline]
fn with_room<T: Send>(
    py: Python<'_>,
    peer: &tidewire::Peer,
    bytes: u64,
    waits: bool,
    call: impl Fn(&tidewire::Peer) -> tidewire::Result<T> + Sync,
) -> PyResult<T> {
    match copying(py, bytes, || call(peer)) {
        Err(error) if waits && error.is_full() => {
            block(py, None, |turn| peer.with_room(turn, &call))
        }
        result => result.or_raise(),
    }
}

#[pymethods]
impl Peer {
    /// What events call it.
    #[getter]
    fn id(&self) -> EndpointId {
        EndpointId(self.id)
    }

    /// Return the state of the connection, and which driver it has, also after it has ended.
    fn info(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let peer = self.peer()?;
        let (info, paths) = (peer.info().or_raise()?, peer.control_paths().or_raise()?);
        let (driver, reason) = peer.route().ok().map(|it| (it.driver.name(), it.reason)).unzip();
        let tidewire::EndpointInfo { connected, version, lanes, lanes_live, .. } = info;
        let rails = PyTuple::new(
            py,
            Vec::from_iter((0..u32::BITS).filter(|rail| info.rails >> rail & 1 != 0)),
        )?;
        let ending = info.ending.map(|reason| format!("{reason:?}"));
        records::make(
            py,
            "PeerInfo",
            (connected, version, lanes, lanes_live, paths, driver, reason, rails, ending),
        )
    }

    /// Return its counters by name.
    fn counters(&self) -> PyResult<Counts> {
        let all = self.peer()?.counters().or_raise()?;
        Ok(with_traffic(counts!(all; cancellations fence_waits slices_peak), all.traffic))
    }

    /// Block until it is connected, or raise ConnectError.
    #[pyo3(signature = (timeout=None))]
    pub fn wait_connected(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let peer = self.peer()?;
        block(py, timeout, |turn| peer.wait_connected(turn))
    }

    /// Await what `wait_connected` blocks for.
    fn connected<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let peer_state = self.peer_state.get()?.clone();
        coroutine(py, async move { (peer_state.peer.connected().await, peer_state).0 }, |py, ()| {
            Ok(py.None())
        })
    }

    /// Begin to close it, once its work has ended and is visible.
    ///
    /// `wait_closed` raises the FailedError of any work that was not cancelled, seen to fail or
    /// acknowledged. If the connection has ended already, this call does.
    fn close(&self) -> PyResult<()> {
        unless_gone(self.peer()?.close()).or_raise()
    }

    /// Begin to close it now, failing its work.
    pub fn abort(&self) -> PyResult<()> {
        unless_gone(self.peer()?.abort()).or_raise()
    }

    /// Block until the connection has ended, for whatever reason. After `close`, raise as that says.
    #[pyo3(signature = (timeout=None))]
    fn wait_closed(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let peer = self.peer()?;
        block(py, timeout, |turn| peer.wait_closed(turn))
    }

    /// Await what `wait_closed` blocks for.
    fn closed<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let peer_state = self.peer_state.get()?.clone();
        coroutine(py, async move { (peer_state.peer.closed().await, peer_state).0 }, |py, ()| {
            Ok(py.None())
        })
    }

    /// End the connection, so that on return nothing more of the peer's lands or is read.
    ///
    /// StillMappedError means that the peer is on this machine, and may have mapped regions that
    /// were allocated without `revocable=True`. All other regions are safe then too.
    fn revoke(&self, py: Python<'_>) -> PyResult<()> {
        let peer = self.peer()?;
        py.detach(|| peer.revoke()).or_raise()
    }

    /// Block until the peer's engine has answered, and return how many seconds that took.
    #[pyo3(signature = (timeout=10.0))]
    fn ping(&self, py: Python<'_>, timeout: f64) -> PyResult<f64> {
        let (peer, timeout) = (self.peer()?.clone(), duration(Some(timeout))?);
        Ok(on_own_thread(py, move || peer.ping(timeout))?.or_raise()?.as_secs_f64())
    }

    /// Replace one of its lanes, counted from 0, as if it had failed.
    fn replace_lane(&self, #[pyo3(from_py_with = fit)] lane: u16) -> PyResult<()> {
        self.peer()?.replace_lane(lane).or_raise()
    }

    /// Block until the peer has a region of this name, which it may publish meanwhile.
    #[pyo3(signature = (name, timeout=None))]
    fn wait_published(
        &self,
        py: Python<'_>,
        name: &str,
        timeout: Option<f64>,
    ) -> PyResult<Descriptor> {
        let (timeout, started) = (duration(timeout)?, Instant::now());
        loop {
            let (peer, name) = (self.peer()?.clone(), name.to_owned());
            let left = timeout.saturating_sub(started.elapsed());
            match on_own_thread(py, move || peer.wait_published(&name, left.min(ASKING_MAX)))? {
                Err(Error::TimedOut(_) | Error::NotPublished(_)) if left > ASKING_MAX => {}
                Err(Error::TimedOut(_)) => return Err(exception(Error::TimedOut(timeout))),
                result => return result.map(Descriptor).or_raise(),
            }
        }
    }

    /// Ask once for the region of this name. Await its descriptor, or None if there is none.
    fn look_up<'py>(&self, py: Python<'py>, name: String) -> PyResult<Bound<'py, PyAny>> {
        let peer_state = self.peer_state.get()?.clone();
        let future = async move { (peer_state.peer.look_up(&name).await, peer_state).0 };
        coroutine(py, future, |py, answer| match answer {
            Answer::Found(descriptor) => Descriptor(descriptor).into_py_any(py),
            Answer::Missing => Ok(py.None()),
            _ => Err(exception(Failure::Disconnected)),
        })
    }

    /// Make one of the peer's regions usable.
    fn import_region(&self, py: Python<'_>, descriptor: &Descriptor) -> PyResult<RemoteRegion> {
        let peer_state = self.peer_state.get()?;
        RemoteRegion::import(peer_state, || {
            py.detach(|| peer_state.peer.import(&descriptor.0)).or_raise()
        })
    }

    /// Ask the peer for the region that it has offered with a range of its addresses, and import that.
    #[pyo3(signature = (address, length, timeout=None))]
    fn import_at(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] address: u64,
        #[pyo3(from_py_with = fit)] length: u64,
        timeout: Option<f64>,
    ) -> PyResult<RemoteRegion> {
        let (peer_state, timeout) = (self.peer_state.get()?, duration(timeout)?);
        let peer = peer_state.peer.clone();
        RemoteRegion::import(peer_state, || {
            on_own_thread(py, move || peer.import_at(address, length, timeout))?.or_raise()
        })
    }

    /// Block until the peer is connected and has a region of this name, and import that.
    #[pyo3(signature = (name, timeout=None))]
    fn import_published(
        &self,
        py: Python<'_>,
        name: &str,
        timeout: Option<f64>,
    ) -> PyResult<RemoteRegion> {
        let started = Instant::now();
        let descriptor = self.wait_published(py, name, timeout)?;
        self.wait_connected(py, timeout.map(|it| (it - started.elapsed().as_secs_f64()).max(0.0)))?;
        self.import_region(py, &descriptor)
    }

    /// Start to copy a local range to the peer. Without a length, it is the rest of `local`.
    ///
    /// Its end says that the peer has acknowledged the bytes. That they are in the peer's memory
    /// takes a flush, or a fence before whatever tells the peer of them.
    #[pyo3(signature = (local, remote, *, local_offset=0, remote_offset=0, length=None, stream=None, wait=true))]
    #[expect(clippy::too_many_arguments, reason = "most are keywords")]
    fn put(
        &self,
        local: &Bound<'_, Region>,
        remote: &RemoteRegion,
        #[pyo3(from_py_with = fit)] local_offset: u64,
        #[pyo3(from_py_with = fit)] remote_offset: u64,
        #[pyo3(from_py_with = fit)] length: Option<u64>,
        stream: Option<&Bound<'_, PyAny>>,
        wait: bool,
    ) -> PyResult<Request> {
        let from = part(local.get().all()?, local_offset, length);
        let to = remote.id()?.at(remote_offset);
        streams::follow(local.py(), stream, local.get().on_gpu().as_slice())?;
        self.start(local.py(), (from.length, wait), |peer| peer.put(from, to))
    }

    /// Start to fill a local range from the peer. Without a length, it is the rest of `local`.
    #[pyo3(signature = (local, remote, *, local_offset=0, remote_offset=0, length=None, stream=None, wait=true))]
    #[expect(clippy::too_many_arguments, reason = "most are keywords")]
    fn get(
        &self,
        local: &Bound<'_, Region>,
        remote: &RemoteRegion,
        #[pyo3(from_py_with = fit)] local_offset: u64,
        #[pyo3(from_py_with = fit)] remote_offset: u64,
        #[pyo3(from_py_with = fit)] length: Option<u64>,
        stream: Option<&Bound<'_, PyAny>>,
        wait: bool,
    ) -> PyResult<Request> {
        let into = part(local.get().all()?, local_offset, length);
        let from = remote.id()?.at(remote_offset);
        streams::follow(local.py(), stream, local.get().on_gpu().as_slice())?;
        self.start(local.py(), (into.length, wait), |peer| peer.get(into, from))
    }

    /// Start to add to an aligned 64-bit word at the peer, modulo 2**64. It gives the old value.
    ///
    /// The addend is from -2**63 to 2**64 - 1.
    #[pyo3(signature = (remote, offset, addend, *, wait=true))]
    fn fetch_add(
        &self,
        py: Python<'_>,
        remote: &RemoteRegion,
        #[pyo3(from_py_with = fit)] offset: u64,
        #[pyo3(from_py_with = number::addend)] addend: u64,
        wait: bool,
    ) -> PyResult<Request> {
        let word = remote.id()?.at(offset);
        self.start(py, (0, wait), |peer| peer.fetch_add(word, addend))
    }

    /// Start to replace an aligned 64-bit word, if it is as expected. It gives the old value.
    #[pyo3(signature = (remote, offset, expected, desired, *, wait=true))]
    fn compare_swap(
        &self,
        py: Python<'_>,
        remote: &RemoteRegion,
        #[pyo3(from_py_with = fit)] offset: u64,
        #[pyo3(from_py_with = fit)] expected: u64,
        #[pyo3(from_py_with = fit)] desired: u64,
        wait: bool,
    ) -> PyResult<Request> {
        let word = remote.id()?.at(offset);
        self.start(py, (0, wait), |peer| peer.compare_swap(word, expected, desired))
    }

    /// Start all of the tasks, or none. When one has completed, its bytes are in their target.
    ///
    /// `timeout` cancels the batch after so many seconds. `notification` goes to the peer if and
    /// when every task has completed. With `merging`, neighbours may share a transfer.
    #[pyo3(signature = (tasks, *, priority="normal", timeout=None, notification=None, merging=true, stream=None, wait=true))]
    #[expect(clippy::too_many_arguments, reason = "most are keywords")]
    fn submit_batch(
        &self,
        tasks: &Bound<'_, PyAny>,
        priority: &str,
        timeout: Option<f64>,
        notification: Option<&Bound<'_, PyAny>>,
        merging: bool,
        stream: Option<&Bound<'_, PyAny>>,
        wait: bool,
    ) -> PyResult<Py<Batch>> {
        let (py, PeerState { peer, engine_state }) = (tasks.py(), self.peer_state.get()?);
        let all = [("high", Priority::High), ("normal", Priority::Normal), ("low", Priority::Low)];
        let priority = choice("priority", priority, &all)?;
        let mut options = BatchOptions::new().priority(priority).merging(merging);
        match duration(timeout)? {
            Duration::MAX => {}
            timeout => options = options.timeout(timeout),
        }
        let notification = notification.map(copied).transpose()?;
        if let Some(bytes) = &notification {
            options = options.notification(bytes);
        }
        let plan = BatchPlan::new(self.peer_state.get()?, tasks)?;
        streams::follow(py, stream, &plan.on_gpus)?;
        let batch = plan.lend(|tasks| {
            with_room(py, peer, u64::MAX, wait, |peer| peer.submit_batch(tasks, &options))
        })?;
        let request = Request::new(engine_state, WorkHandle::Batch(batch));
        Py::new(py, PyClassInitializer::from(request).add_subclass(Batch))
    }

    /// Start to send up to 1 MiB to the peer's application. They arrive once, and in order.
    #[pyo3(signature = (data, *, wait=true))]
    fn notify(&self, data: &Bound<'_, PyAny>, wait: bool) -> PyResult<Request> {
        let py = data.py();
        reading(data, |bytes| self.start(py, (bytes.len() as u64, wait), |peer| peer.notify(bytes)))
    }

    /// Let no later work take effect before all earlier work has. It never blocks.
    ///
    /// If earlier work fails, later work raises FenceBrokenError until `acknowledge`.
    fn fence(&self) -> PyResult<()> {
        self.peer()?.fence().or_raise()
    }

    /// Accept the failures and cancels so far, so that later fences work again.
    fn acknowledge(&self) -> PyResult<()> {
        self.peer()?.acknowledge().or_raise()
    }

    /// Start a request that ends when all earlier work is in the peer's memory.
    ///
    /// It fails if any work has failed since the flush before it, and has not been acknowledged.
    #[pyo3(signature = (*, wait=true))]
    fn flush(&self, py: Python<'_>, wait: bool) -> PyResult<Request> {
        self.start(py, (0, wait), tidewire::Peer::flush)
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
        let Some(PeerState { peer, .. }) = self.peer_state.here() else { return Ok(()) };
        if kind.is_some() { self.abort() } else { self.close() }?;
        match in_turns(py, Duration::MAX, |turn| peer.wait_closed(turn))? {
            // The exception that is under way matters more.
            Err(Error::Incomplete { .. }) if kind.is_some() => Ok(()),
            result => unless_gone(result).or_raise(),
        }
    }

    fn __repr__(&self) -> String {
        format!("<tidewire.Peer {:?}>", self.id)
    }
}

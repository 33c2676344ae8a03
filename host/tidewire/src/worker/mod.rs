//! The [`Worker`]: the core, joined to its rails, regions and control channels, for use by one thread.

mod addresses;
mod batch;
mod build;
mod burst;
mod history;
mod journal;
mod names;
mod notifications;
#[expect(unsafe_code, reason = "the core borrows tables that are stored beside it")]
mod owned_core;
mod progress;
mod revoke;
mod self_test;

pub use burst::Burst;
pub use notifications::{NOTIFICATION_BYTES_MAX, Notification};

pub(crate) use history::{History, Loss};
pub(crate) use names::ask_until_published;

use crate::base::AddressMap;
use crate::memory::Bytes;
use crate::net::{Control, Ending};
use crate::region::{BounceBuffers, NicPins, Pinned, PlannedBuffers, Registry};
use crate::{
    Address, Atomic, Builder, Completion, CopyHooks, Counters, Descriptor, DeviceMemory,
    EndpointId, EndpointInfo, Error, Event, Local, Object, Operation, Pinning, RailInfo, Reason,
    Refusal, Region, RegionOptions, Remote, RemoteId, RequestId, Result, Route,
};
use journal::Journal;
use notifications::UnreadNotifications;
use owned_core::OwnedCore;
use rustc_hash::FxHashMap;
use std::any::Any;
use std::ptr::NonNull;
use tidewire_channel::names::import_bundled;
use tidewire_fork::OwningProcess;
use tidewire_verbs::LanePath;

/// One thread's engine for one-sided transfers.
///
/// Only calls with a timeout block. Nothing happens between calls:
/// peers can read and write pinned regions at any time, but can connect, replace a failed lane or
/// reach an unpinned region only while this worker makes [`progress`](Self::progress).
///
/// Dropping it closes every endpoint by force. Flush first. A forked child may drop it, which leaves the
/// parent's alone, and must not use it.
///
/// ```
/// use std::time::Duration;
/// use tidewire::{Operation, Rights, Worker};
///
/// let timeout = Duration::from_secs(10);
/// let mut worker = Worker::new()?;
/// let (source, target) = (worker.allocate(5, Rights::empty())?, worker.allocate(5, Rights::WRITE)?);
/// source.write(0, b"hello")?;
/// worker.publish("target", &target)?;
///
/// let endpoint = worker.connect(worker.address())?; // a worker can be its own peer
/// let remote = worker.import_published(endpoint, "target", timeout)?;
/// worker.submit_silent(Operation::Put(source.all(), remote.at(0)))?;
/// let flush = worker.flush(endpoint)?;
/// worker.wait(flush, timeout)?;
/// assert_eq!(target.to_vec()?, b"hello");
/// # Ok::<(), tidewire::Error>(())
/// ```
pub struct Worker {
    pub(crate) core: OwnedCore,
    pub(crate) control: Control,
    pub(crate) registry: Registry,
    pub(crate) journal: Journal,
    pub(crate) unread: UnreadNotifications,
    imports: FxHashMap<EndpointId, AddressMap<RemoteId>>,
    rails: Vec<RailInfo>,
    bounce: BounceBuffers,
    busy_turns_left: u32,
    last_upkeep_us: u64,
    /// Whether a panic has left the core halfway through a step.
    pub(crate) is_poisoned: bool,
    pub(crate) process: OwningProcess,
}

/// Setting up.
impl Worker {
    /// A worker with the default settings.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// The default settings, to be changed.
    pub fn builder() -> Builder {
        Builder::new()
    }

    fn assemble(
        mut core: OwnedCore,
        control: Control,
        rails: Vec<RailInfo>,
        unread: UnreadNotifications,
        regions_max: usize,
        bounce_buffer_bytes: u32,
    ) -> Result<Self> {
        let process =
            OwningProcess::current().map_err(|cause| Error::system("watch for forks", cause))?;
        let mut registry = Registry::new(regions_max)?;
        let bounce = BounceBuffers::new(&mut core, &mut registry, bounce_buffer_bytes)?;
        Ok(Self {
            journal: Journal::new(&core),
            core,
            control,
            registry,
            unread,
            imports: FxHashMap::default(),
            rails,
            bounce,
            busy_turns_left: progress::BUSY_TURNS_MAX,
            last_upkeep_us: 0,
            is_poisoned: false,
            process,
        })
    }

    /// Where peers can connect.
    pub const fn address(&self) -> Address {
        self.control.address()
    }

    /// Its rails, each with the reason for its driver.
    pub fn rails(&self) -> &[RailInfo] {
        &self.rails
    }

    /// How often it has had to do more than post.
    pub fn counters(&self) -> Counters {
        self.core.counters()
    }
}

/// Memory.
impl Worker {
    /// A new region of zeros that starts on a page. Peers on this machine can map it, unless the
    /// options say otherwise.
    pub fn allocate(&mut self, length: usize, options: impl Into<RegionOptions>) -> Result<Region> {
        let options = options.into();
        let bytes = Bytes::allocate_for(RailInfo::has_shm(&self.rails), length, options)?;
        self.registry.register(&mut self.core, bytes, options)
    }

    /// Makes the caller's own memory a region. `owner` is dropped when nothing uses the memory any
    /// more, so it can be what frees it.
    ///
    /// # Safety
    ///
    /// The memory must be readable, and writable unless it is [read-only](RegionOptions::read_only),
    /// until `owner` is dropped, or else until the region has been dropped after a successful
    /// [`deregister`](Self::deregister). Until then it may be so accessed at any time, and nothing may
    /// hold a Rust reference that this would violate.
    #[expect(unsafe_code, reason = "the caller vouches for the memory")]
    pub unsafe fn register(
        &mut self,
        memory: NonNull<[u8]>,
        owner: impl Any + Send + Sync,
        options: impl Into<RegionOptions>,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        let bytes = unsafe { Bytes::borrow(memory.cast(), memory.len(), owner) };
        self.registry.register(&mut self.core, bytes, options.into())
    }

    /// Makes a region of memory that only `hooks` can copy. It is never pinned.
    pub fn register_hooks(
        &mut self,
        hooks: impl CopyHooks,
        length: u64,
        options: impl Into<RegionOptions>,
    ) -> Result<Region> {
        let options = options.into().pinning(Pinning::Never);
        self.registry.register(&mut self.core, Bytes::behind(hooks, length), options)
    }

    /// Makes a region of device memory. CUDA memory works on every driver. The CPU never touches any other, except
    /// through its copy hooks, and work that would need to is refused as [`Refusal::NeedsNic`].
    ///
    /// Register it before connecting, since it bears on the choice of rails.
    pub fn register_device(
        &mut self,
        memory: DeviceMemory,
        options: impl Into<RegionOptions>,
    ) -> Result<Region> {
        let (bytes, options) = Bytes::on_device(memory, options.into())?;
        self.registry.register(&mut self.core, bytes, options)
    }

    /// Withdraws a region now: when this returns, no peer and no device can reach it, except for what a
    /// peer that maps it has under way. It is refused while this worker's work uses the region.
    ///
    /// After [`Error::System`], a device may still reach the memory, and its owner is never dropped.
    pub fn deregister(&mut self, region: &Region) -> Result<()> {
        self.forget(region)?.release()
    }

    /// The quick part of [`deregister`](Self::deregister). The caller unpins the memory by releasing the result.
    pub(crate) fn forget(&mut self, region: &Region) -> Result<NicPins> {
        let pins = self.registry.deregister(&mut self.core, region.id)?;
        self.registry.note_withdrawn(region);
        self.control.directory().withdraw(&region.descriptor);
        Ok(pins)
    }

    /// Makes a region of a connected peer usable, until it is released or the endpoint ends.
    pub fn import(&mut self, endpoint: EndpointId, descriptor: &Descriptor) -> Result<RemoteId> {
        let (remote, wanted) = self.begin_import(endpoint, descriptor)?;
        if let Some(wanted) = wanted {
            self.provide_buffers(endpoint, wanted.pin());
        }
        Ok(remote)
    }

    /// The quick part of [`import`](Self::import). Also returns the bounce buffers that the endpoint then needs,
    /// unpinned.
    pub(crate) fn begin_import(
        &mut self,
        endpoint: EndpointId,
        descriptor: &Descriptor,
    ) -> Result<(RemoteId, Option<PlannedBuffers>)> {
        // An engine's descriptor has a part for each of its workers, of which one is this peer.
        let result = import_bundled(descriptor.as_bytes(), |part| self.core.import(endpoint, part));
        let remote = self.note_import(result?)?;
        Ok((remote, self.bounce.plan(&mut self.core, &mut self.registry, endpoint)))
    }

    pub(crate) fn provide_buffers(&mut self, endpoint: EndpointId, pinned: Result<[Pinned; 2]>) {
        self.bounce.provide(&mut self.core, &mut self.registry, endpoint, pinned);
    }

    /// Forgets a peer's region that no request uses.
    pub fn release(&mut self, remote: RemoteId) -> Result<()> {
        let (endpoint, info) = self.remote_info(remote)?;
        self.core.release(remote)?;
        self.imports.entry(endpoint).and_modify(|imports| imports.remove(remote, info.address));
        Ok(())
    }
}

/// Connections.
impl Worker {
    /// Begins to connect. [`Event::Connected`] or [`Event::Disconnected`] follows. The peer needs to
    /// do nothing but make progress, and gets an endpoint of its own in the same event.
    pub fn connect(&mut self, address: Address) -> Result<EndpointId> {
        self.control.connect(&mut self.core, address)
    }

    /// What is known of an endpoint.
    pub fn endpoint_info(&self, endpoint: EndpointId) -> Result<EndpointInfo> {
        Ok(self.core.endpoint_info(endpoint)?)
    }

    /// Which driver a connected endpoint has, and why.
    pub fn route(&self, endpoint: EndpointId) -> Result<Route> {
        self.endpoint_info(endpoint)?;
        Ok(Route::of(&self.core, endpoint).ok_or(Refusal::NotConnected)?)
    }

    /// The GIDs and the MTU that each RDMA lane of an endpoint has agreed on, after the index of the lane's
    /// [rail](Self::rails). A lane that is being replaced may be missing.
    pub fn lane_paths(&self, endpoint: EndpointId) -> Result<Vec<(usize, LanePath)>> {
        self.endpoint_info(endpoint)?;
        let mut paths = Vec::new();
        for (index, rail) in self.core.drivers().iter().enumerate() {
            let lanes = rail.device().map(|device| device.lane_paths()).unwrap_or_default();
            let own =
                lanes.into_iter().filter(|it| self.core.lane_endpoint(it.0) == Some(endpoint));
            paths.extend(own.map(|(_, path)| (index, path)));
        }
        Ok(paths)
    }

    /// How many TCP paths an endpoint's control channel has that are not known to have stalled. With
    /// one on each of two links, it outlives the failure of either.
    pub fn control_paths(&self, endpoint: EndpointId) -> Result<usize> {
        self.endpoint_info(endpoint).map(|_| self.control.paths(endpoint))
    }

    /// Closes an endpoint once its work has ended and is visible, however long that takes while it
    /// moves. [`Event::Disconnected`] follows, and says [`Closed`](crate::Reason::Closed) only if no
    /// work has failed that was not cancelled, seen or [acknowledged](Self::acknowledge).
    pub fn close(&mut self, endpoint: EndpointId) -> Result<()> {
        Ok(self.core.close(endpoint)?)
    }

    /// Closes an endpoint now, failing its requests. [`Event::Disconnected`] follows.
    pub fn abort(&mut self, endpoint: EndpointId) -> Result<()> {
        Ok(self.core.abort(endpoint)?)
    }

    /// Replaces one of an endpoint's lanes, counted from 0, as if it had failed.
    pub fn replace_lane(&mut self, endpoint: EndpointId, lane: u16) -> Result<()> {
        Ok(self.core.replace_lane(endpoint, lane)?)
    }

    /// Takes the oldest news of peers and lanes.
    pub fn event(&mut self) -> Option<Event> {
        self.journal.collect(&mut self.core);
        self.journal.pop()
    }

    pub(crate) fn has_event(&mut self) -> bool {
        self.journal.collect(&mut self.core);
        !self.journal.is_empty()
    }

    pub(crate) fn history(&mut self) -> &mut History {
        self.journal.history(&mut self.core)
    }

    /// Aborts every endpoint, and waits until all have ended. That needs nothing from the peers, so it ends soon.
    pub(crate) fn abort_all(&mut self) {
        for endpoint in self.control.endpoints() {
            _ = self.core.abort(endpoint);
        }
        while self.control.finish_chores(&mut self.core) | !self.core.progress().idle {}
    }

    /// Whether an endpoint is connected yet, or why it never will be.
    pub(crate) fn connected(&self, endpoint: EndpointId) -> Result<Option<()>> {
        let info = self.endpoint_info(endpoint).map_err(|stale| self.ending(endpoint, stale))?;
        Ok(info.connected.then_some(()))
    }

    /// Why an endpoint has ended, if that is known, and else `error`.
    pub(crate) fn ending(&self, endpoint: EndpointId, error: Error) -> Error {
        self.control.ending(endpoint).map_or(error, Ending::error)
    }

    /// What is known of an endpoint, also after it has ended.
    pub(crate) fn last_info(&mut self, endpoint: EndpointId) -> Result<EndpointInfo> {
        self.endpoint_info(endpoint).or_else(|stale| {
            let mut info = self.control.ending(endpoint).ok_or(stale)?.info;
            let record = self.history().get(endpoint);
            (info.rail, info.rails) = record.map_or((0, 0), |record| (record.rail, record.rails));
            Ok(info)
        })
    }

    /// Turns `error` into [`Error::Disconnected`] if its cause is that the endpoint has ended, or is ending, without
    /// this side's asking.
    #[cold]
    pub(crate) fn blame_peer(&mut self, endpoint: EndpointId, error: Error) -> Error {
        use Reason::{Aborted, Closed, Incomplete, Revoked};
        use Refusal::{NotConnected, Stale};
        let may_be_gone = matches!(
            error,
            Error::Refused(NotConnected | Stale(Object::Endpoint | Object::Remote))
        );
        match self.last_info(endpoint).ok().and_then(|info| info.ending).filter(|_| may_be_gone) {
            None | Some(Closed | Incomplete | Aborted | Revoked) => error,
            Some(reason) => {
                let detail = self.control.ending(endpoint).and_then(|ending| ending.detail.clone());
                Error::Disconnected { reason, detail }
            }
        }
    }

    /// Frees what the endpoints that have ended still hold.
    fn forget_ended(&mut self) {
        while let Some(endpoint) = self.control.take_ended() {
            self.imports.remove(&endpoint);
            self.unread.note_end(endpoint);
            self.bounce.release(endpoint);
        }
    }
}

/// Work. Operations on one endpoint may take effect in any order, unless a fence is between them.
impl Worker {
    /// Starts to copy a local range to the peer. Leave the range alone until the request has ended.
    ///
    /// Its completion says that the peer has acknowledged the bytes. That they are in the peer's
    /// memory takes a [`flush`](Self::flush).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn put(&mut self, from: Local, to: Remote) -> Result<RequestId> {
        self.submit(Operation::Put(from, to))
    }

    /// Starts to fill a local range from the peer.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn get(&mut self, into: Local, from: Remote) -> Result<RequestId> {
        self.submit(Operation::Get(into, from))
    }

    /// Starts to add to an aligned 64-bit word at the peer. The completion has its old value.
    #[inline]
    pub fn fetch_add(&mut self, word: Remote, addend: u64) -> Result<RequestId> {
        self.submit(Operation::Atomic(word, Atomic::FetchAdd(addend)))
    }

    /// Starts to replace an aligned 64-bit word at the peer, if it has the expected value. The
    /// completion has its old value.
    #[inline]
    pub fn compare_swap(&mut self, word: Remote, expected: u64, desired: u64) -> Result<RequestId> {
        self.submit(Operation::Atomic(word, Atomic::CompareSwap { expected, desired }))
    }

    /// Starts any operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn submit(&mut self, operation: Operation) -> Result<RequestId> {
        Ok(self.core.submit(operation)?)
    }

    /// Takes on an operation that gets no completion: the next flush tells when it has ended, and
    /// whether it failed. A run of these shares one doorbell, so it may not start before the next
    /// [`progress`](Self::progress) or flush.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn submit_silent(&mut self, operation: Operation) -> Result<()> {
        Ok(self.core.submit_silent(operation)?)
    }

    /// Sends up to 1 MiB to the peer's application. Notifications arrive once and in order, but
    /// only a fence puts one behind earlier puts.
    pub fn notify(&mut self, endpoint: EndpointId, bytes: &[u8]) -> Result<RequestId> {
        Ok(self.core.notify(endpoint, bytes)?)
    }

    /// Lets nothing that is submitted after this take effect at the peer before all that was
    /// submitted before it has. If any of that fails, later work ends as
    /// [`Failure::FenceBroken`](crate::Failure::FenceBroken) until [`acknowledge`](Self::acknowledge).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn fence(&mut self, endpoint: EndpointId) -> Result<()> {
        Ok(self.core.fence(endpoint)?)
    }

    /// Declares that the endpoint's failures so far are known, and its cancels. Fenced work runs again,
    /// and neither a later [`flush`](Self::flush) nor a [`close`](Self::close) fails for them.
    pub fn acknowledge(&mut self, endpoint: EndpointId) -> Result<()> {
        Ok(self.core.acknowledge(endpoint)?)
    }

    /// Starts a request that ends when all submitted before it on the endpoint has ended and is in
    /// the peer's memory. It fails if anything has failed since the flush before.
    pub fn flush(&mut self, endpoint: EndpointId) -> Result<RequestId> {
        Ok(self.core.flush(endpoint)?)
    }

    /// Like [`flush`](Self::flush), for every endpoint.
    pub fn flush_all(&mut self) -> Result<RequestId> {
        Ok(self.core.flush_all()?)
    }

    /// Takes the completion of the request that ended first. A request holds its slot until then.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn completion(&mut self) -> Option<Completion> {
        self.core.completion()
    }

    /// Takes the completion of one request, if it has ended.
    #[inline]
    pub fn completion_of(&mut self, request: RequestId) -> Result<Option<Completion>> {
        Ok(self.core.completion_of(request)?)
    }

    /// Takes a notification. Peers take turns.
    pub fn notification(&mut self) -> Option<Notification<'_>> {
        self.unread.collect(&mut self.core);
        self.unread.take(&mut self.core)
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Worker")
            .field("address", &self.address())
            .field("rails", &self.rails)
            .finish_non_exhaustive()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !self.process.is_current() {
            self.core.abandon();
            self.registry.abandon();
            self.control.abandon();
        } else if !std::thread::panicking() && !self.is_poisoned {
            self.abort_all();
        }
    }
}

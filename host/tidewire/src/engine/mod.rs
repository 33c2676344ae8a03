//! Workers that any thread can use, each with a thread that makes its progress.

mod block_ids;
mod flow;
mod handles;
mod importers;
mod losses;
#[cfg(feature = "metrics")]
mod metrics;
mod notifications;
mod peer;
mod regions;
mod room;
mod shard;
mod statistics;
mod translation;
mod wait;

pub use block_ids::BlockIds;
pub use flow::PeerFlow;
pub use handles::{Batch, FlushAll, Request};
pub use notifications::OwnedNotification;
pub use peer::Peer;

use crate::base::Spinner;
use crate::handoff::Waiter;
use crate::handoff::{EventFdWakeup, Mutex};
use crate::{
    Address, Builder, Counters, EndpointId, Error, Event, Object, Peaks, RailCounters, RailInfo,
    Refusal, RequestId, Result, Worker,
};
use handles::WorkGuard;
use shard::{EVENT, Shard, SharedWorker, WorkScope, WorkerWork};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use tidewire_fork::SignalsBlocked;
use wait::{block, until};

/// The most progress threads of an engine.
pub const THREADS_MAX: usize = crate::handoff::WORKERS_MAX;

/// A [`Worker`] for programs with threads or futures: it makes progress by itself, and sleeps when
/// there is none to make.
///
/// Clones are the same engine. When the last is dropped, it [shuts down](Self::shutdown).
///
/// ```
/// use std::time::Duration;
/// use tidewire::{Engine, Rights};
///
/// let timeout = Duration::from_secs(10);
/// let (server, client) = (Engine::new()?, Engine::new()?);
/// let counter = server.allocate(8, Rights::ATOMIC)?;
/// server.publish("counter", &counter)?;
///
/// let peer = client.connect(server.address())?;
/// let remote = peer.import_published("counter", timeout)?;
/// std::thread::scope(|scope| {
///     let add = || peer.fetch_add(remote.at(0), 1)?.wait(timeout);
///     let threads = [scope.spawn(add), scope.spawn(add)];
///     threads.into_iter().try_for_each(|thread| thread.join().unwrap().map(drop))
/// })?;
/// assert_eq!(counter.to_vec()?, 2_u64.to_ne_bytes());
/// # Ok::<(), tidewire::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine {
    inner: Arc<Inner>,
}

struct Inner {
    workers: Vec<Arc<SharedWorker>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    address: Address,
    rails: Vec<RailInfo>,
    /// Counts the calls of `connect`, so that the workers get new endpoints in turn.
    calls: AtomicUsize,
    /// Counts the looks for events and notifications, so that each worker is asked first in turn.
    rounds: AtomicUsize,
    /// Held while a name is published or taken back, so that all workers have the same names.
    naming: Mutex<()>,
    /// The last list of block ids. The next one is stored behind it, if its region has room.
    last_ids: Mutex<Option<BlockIds>>,
    #[cfg(feature = "metrics")]
    metrics_source: Arc<metrics::MetricsSource>,
}

impl Builder {
    /// Builds an [`Engine`] with 1 to 16 progress threads. Each has a worker with these settings and
    /// limits, and serves a share of the peers.
    pub fn build_engine(mut self, threads: usize) -> Result<Engine> {
        if !(1..=THREADS_MAX).contains(&threads) {
            return Err(Refusal::Invalid("an engine has 1 to 16 progress threads").into());
        }
        if !cfg!(feature = "metrics") && self.metrics.is_some() {
            return Err(Refusal::Invalid(
                "the setting `metrics` needs the feature `metrics` of tidewire",
            )
            .into());
        }
        self.unread_bytes_max /= threads as u64;
        let mut workers = vec![self.clone().build()?];
        self.config.alias = workers[0].address().0.worker;
        self.net.listen.set_port(0);
        for _ in 1..threads {
            let mut worker = self.clone().build()?;
            let shared = worker.control.share_address(&mut worker.core, &mut workers[0].control);
            shared.map_err(|cause| Error::system("share an address between threads", cause))?;
            workers.push(worker);
        }
        let inner = Inner::start(workers)
            .map_err(|cause| Error::system("start a progress thread", cause))?;
        #[cfg(feature = "metrics")]
        self.metrics.map(|address| metrics::serve(address, &inner.metrics_source)).transpose()?;
        Ok(Engine { inner: Arc::new(inner) })
    }
}

/// Starting and ending.
impl Engine {
    /// An engine with the default settings and one progress thread.
    pub fn new() -> Result<Self> {
        Self::builder().build_engine(1)
    }

    /// The default settings, to be changed and then given to [`Builder::build_engine`].
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// [Closes](Peer::close) every endpoint, waits for as long as their work moves, and shuts down. It
    /// fails with [`Error::Incomplete`] as the close of any peer would, one that has ended included.
    pub fn close(&self) -> Result<()> {
        let mut closed = Ok(());
        for peer in self.begin_close()? {
            closed = closed.and(peer.wait_closed(Duration::MAX));
        }
        self.shutdown();
        closed
    }

    /// The first step of [`close`](Self::close), for a caller that must not block. Returns the peers to
    /// [wait for](Peer::wait_closed).
    pub fn begin_close(&self) -> Result<Vec<Peer>> {
        self.check_process()?;
        let mut peers = Vec::new();
        for shared in self.workers() {
            // After a shutdown there is nothing to close.
            let endpoints = shared.update(Shard::close_all).unwrap_or_default();
            peers.extend(
                endpoints.into_iter().map(|endpoint| Peer { shared: Arc::clone(shared), endpoint }),
            );
        }
        Ok(peers)
    }

    /// Closes every endpoint by force, and ends the progress threads. When this returns, all work
    /// has ended, all waiters are awake and all of its sockets are closed. Later work is refused, and
    /// handles stay safe to use.
    pub fn shutdown(&self) {
        self.inner.shutdown();
    }

    /// Whether this process is a forked child of the one that made the engine. If so, it may only drop the engine.
    pub fn is_inherited(&self) -> bool {
        self.check_process().is_err()
    }

    /// Where peers can connect.
    pub fn address(&self) -> Address {
        self.inner.address
    }

    /// Whether peers can connect at its bare `HOST:PORT`, since it has a token or is open to all.
    pub fn takes_bare_addresses(&self) -> bool {
        self.workers()[0].inspect(|shard| shard.worker.control.takes_bare_addresses())
    }

    /// Its rails, each with the reason for its driver.
    pub fn rails(&self) -> &[RailInfo] {
        &self.inner.rails
    }
}

/// Peers, and what comes from them. Each event goes to one caller.
impl Engine {
    /// Begins to connect.
    pub fn connect(&self, address: Address) -> Result<Peer> {
        let shared = &self.workers()[self.inner.calls.fetch_add(1, Relaxed) % self.workers().len()];
        let endpoint = shared.update(|shard| shard.worker.connect(address))??;
        Ok(Peer { shared: Arc::clone(shared), endpoint })
    }

    /// The peer that an [`Event`] names. Each thread remembers the last 4,096 that have ended.
    pub fn peer(&self, endpoint: EndpointId) -> Result<Peer> {
        let index = self.each(|worker| worker.last_info(endpoint).is_ok()).position(|knows| knows);
        let shared = &self.workers()[index.ok_or(Refusal::Stale(Object::Endpoint))?];
        Ok(Peer { shared: Arc::clone(shared), endpoint })
    }

    /// The peers whose endpoints have not ended, whichever side called.
    pub fn peers(&self) -> Vec<Peer> {
        let of_worker = |shared: &Arc<SharedWorker>| {
            let mut endpoints = shared.inspect(|shard| shard.worker.control.endpoints());
            endpoints.sort_by_key(|endpoint| endpoint.slot());
            Vec::from_iter(
                endpoints.into_iter().map(|endpoint| Peer { shared: Arc::clone(shared), endpoint }),
            )
        };
        self.workers().iter().flat_map(of_worker).collect()
    }

    /// Takes news of peers and lanes, if there is any. Each peer's comes in order.
    pub fn event(&self) -> Option<Event> {
        self.take_event(Waiter::Nobody).ok()?
    }

    /// Ends with the next event. Dropping it loses none.
    pub async fn next_event(&self) -> Result<Event> {
        until(self.workers(), |waiter| self.take_event(waiter)).await
    }

    /// Blocks until there is an event.
    pub fn wait_event(&self, timeout: Duration) -> Result<Event> {
        block(self.workers(), timeout, |waiter| self.take_event(waiter))
    }

    /// As [`Worker::flush_all`].
    pub fn flush_all(&self) -> Result<FlushAll> {
        let work_ids = SharedWorker::start_all(
            self.workers(),
            WorkScope::FlushAll,
            |shard| Ok(shard.worker.core.check_room_for_flush()?),
            |shard| shard.worker.flush_all().map(WorkerWork::Request),
        )?;
        Ok(FlushAll(std::array::from_fn(|index| {
            work_ids[index].map(|work_id| WorkGuard::new(&self.workers()[index], work_id))
        })))
    }
}

/// Counters, for each progress thread in turn. Reading them allocates nothing.
impl Engine {
    /// How often each worker has had to do more than post.
    pub fn counters(&self) -> impl Iterator<Item = Counters> {
        self.each(|worker| worker.counters())
    }

    /// The counters of one of the [`rails`](Self::rails).
    pub fn rail_counters(&self, rail: usize) -> impl Iterator<Item = Result<RailCounters>> {
        self.each(move |worker| worker.rail_counters(rail))
    }

    /// The most that each worker's pools have held.
    pub fn peaks(&self) -> impl Iterator<Item = Peaks> {
        self.each(|worker| worker.peaks())
    }
}

impl Engine {
    /// Fails in a forked child.
    fn check_process(&self) -> Result<()> {
        Ok(self.workers()[0].check_process()?)
    }

    fn workers(&self) -> &[Arc<SharedWorker>] {
        &self.inner.workers
    }

    fn each<T>(&self, look: impl Fn(&mut Worker) -> T) -> impl Iterator<Item = T> {
        self.workers().iter().map(move |shared| shared.inspect(|shard| look(&mut shard.worker)))
    }

    fn take_event(&self, waiter: Waiter) -> Result<Option<Event>> {
        self.take(EVENT, waiter, |_, shard| shard.event())
    }

    /// Asks each worker in turn until one has something. A shutdown is reported only once none has anything left.
    fn take<T>(
        &self,
        news: u8,
        waiter: Waiter,
        mut take: impl FnMut(&Arc<SharedWorker>, &mut Shard) -> Option<T>,
    ) -> Result<Option<T>> {
        let first = self.inner.rounds.fetch_add(1, Relaxed) % self.workers().len();
        let (before, after) = self.workers().split_at(first);
        let mut nothing = None;
        for shared in after.iter().chain(before) {
            match shared.find(news, waiter, |shard| take(shared, shard)) {
                Ok(Some(found)) => return Ok(Some(found)),
                Ok(None) => nothing = Some(Ok(None)),
                Err(closed) => _ = nothing.get_or_insert(Err(closed)),
            }
        }
        Ok(nothing.unwrap_or(Ok(None))?)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Engine")
            .field("address", &self.address())
            .field("rails", &self.rails())
            .field("threads", &self.workers().len())
            .finish_non_exhaustive()
    }
}

impl Inner {
    fn start(workers: Vec<Worker>) -> std::io::Result<Self> {
        let (address, rails) = (workers[0].address(), workers[0].rails().to_vec());
        let shared = |worker: Worker| {
            let wakeup = EventFdWakeup::new(worker.control.wake_fd()?, worker.process)?;
            Ok(Arc::new(SharedWorker::new(Shard::new(worker), wakeup, RequestId::SLOTS)))
        };
        let workers: Vec<_> = workers.into_iter().map(shared).collect::<std::io::Result<_>>()?;
        let inner = Self {
            #[cfg(feature = "metrics")]
            metrics_source: metrics::MetricsSource::new(&workers, &rails),
            workers,
            threads: Mutex::new(Vec::new()),
            address,
            rails,
            calls: AtomicUsize::new(0),
            rounds: AtomicUsize::new(0),
            naming: Mutex::new(()),
            last_ids: Mutex::new(None),
        };
        let _while_spawning = SignalsBlocked::new();
        for (index, shared) in inner.workers.iter().cloned().enumerate() {
            let thread =
                thread::Builder::new().name(format!("tidewire-{index}")).spawn(move || {
                    let mut spinner = Spinner::NEW;
                    shared.serve(|moved| {
                        if moved {
                            spinner.note_work(Instant::now);
                        }
                        moved || spinner.spins(Instant::now())
                    });
                })?;
            inner.threads.lock().push(thread);
        }
        Ok(inner)
    }

    fn shutdown(&self) {
        self.workers.iter().for_each(|shared| shared.stop());
        let threads = std::mem::take(&mut *self.threads.lock());
        if self.workers.iter().any(|shared| shared.check_process().is_err()) {
            // A forked child lacks these threads, and their ids may name new ones, so they must not be joined.
            return std::mem::forget(threads);
        }
        // A waker may run this on a progress thread, which cannot join itself. A thread that has panicked has
        // printed why.
        for thread in threads.into_iter().filter(|it| it.thread().id() != thread::current().id()) {
            _ = thread.join();
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.shutdown();
    }
}

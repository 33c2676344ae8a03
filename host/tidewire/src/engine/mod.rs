//! Workers that any thread can use, each with a thread that makes its progress.

mod flow;
mod handles;
mod importers;
mod lock;
mod losses;
mod peer;
mod regions;
mod shard;
mod station;
mod sync;
mod tickets;
mod translation;
mod wait;

pub use flow::PeerFlow;
pub use handles::{Batch, FlushAll, Request};
pub use peer::{OwnedNotification, Peer};

pub(crate) use regions::Home;

use crate::{
    Address, Builder, Counters, EndpointId, Error, Event, Limits, Object, Peaks, RailCounters,
    RailInfo, Refusal, Result, Worker,
};
use handles::Handle;
use shard::{EVENT, NOTIFICATION, Scope, Shard, Station, Work};
use station::Waiter;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use sync::{EventBell, Mutex};
use tidewire_fork::SignalsBlocked;
use wait::{block, until};

/// The most progress threads of an engine.
pub const THREADS_MAX: usize = station::STATIONS_MAX;
/// A progress thread stays awake for this long after its last work.
const LINGER: Duration = Duration::from_micros(100);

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
    stations: Vec<Arc<Station>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    address: Address,
    rails: Vec<RailInfo>,
    /// Stations take turns at new endpoints,
    calls: AtomicUsize,
    /// and at being asked first for events and notifications.
    rounds: AtomicUsize,
    /// Keeps the workers' names alike.
    naming: Mutex<()>,
}

impl Builder {
    /// Builds an [`Engine`] with 1 to 16 progress threads. Each has a worker with these settings and
    /// limits, and serves a share of the peers.
    pub fn build_engine(mut self, threads: usize) -> Result<Engine> {
        if !(1..=THREADS_MAX).contains(&threads) {
            return Err(Refusal::Invalid("an engine has 1 to 16 progress threads").into());
        }
        let mut workers = vec![self.clone().build()?];
        self.config.alias = workers[0].address().worker;
        self.control.listen.set_port(0);
        for _ in 1..threads {
            let mut worker = self.clone().build()?;
            let shared = worker.control.share_address(&mut workers[0].control);
            shared.map_err(|cause| Error::system("share an address between threads", cause))?;
            workers.push(worker);
        }
        let inner = Inner::start(workers, &self.limits);
        Ok(Engine {
            inner: Arc::new(
                inner.map_err(|cause| Error::system("start a progress thread", cause))?,
            ),
        })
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
        for station in self.stations() {
            // After a shutdown there is nothing to close.
            let endpoints = station.feed(Shard::close_all).unwrap_or_default();
            peers.extend(
                endpoints
                    .into_iter()
                    .map(|endpoint| Peer { station: Arc::clone(station), endpoint }),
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

    /// Where peers can connect.
    pub fn address(&self) -> Address {
        self.inner.address
    }

    /// Its rails, each with the reason for its driver.
    pub fn rails(&self) -> &[RailInfo] {
        &self.inner.rails
    }
}

/// Peers, and what comes from them. Each event and notification goes to one caller.
impl Engine {
    /// Begins to connect.
    pub fn connect(&self, address: Address) -> Result<Peer> {
        let station =
            &self.stations()[self.inner.calls.fetch_add(1, Relaxed) % self.stations().len()];
        let endpoint = station.feed(|shard| shard.worker.connect(address))??;
        Ok(Peer { station: Arc::clone(station), endpoint })
    }

    /// The peer that an [`Event`] names, unless its endpoint has ended.
    pub fn peer(&self, endpoint: EndpointId) -> Result<Peer> {
        let seat =
            self.each(|worker| worker.endpoint_info(endpoint).is_ok()).position(|knows| knows);
        let station = &self.stations()[seat.ok_or(Refusal::Stale(Object::Endpoint))?];
        Ok(Peer { station: Arc::clone(station), endpoint })
    }

    /// Takes news of peers and lanes, if there is any. Each peer's comes in order.
    pub fn event(&self) -> Option<Event> {
        self.take_event(Waiter::Nobody).ok()?
    }

    /// Ends with the next event. Dropping it loses none.
    pub async fn next_event(&self) -> Result<Event> {
        until(self.stations(), |waiter| self.take_event(waiter)).await
    }

    /// Blocks until there is an event.
    pub fn wait_event(&self, timeout: Duration) -> Result<Event> {
        block(self.stations(), timeout, |waiter| self.take_event(waiter))
    }

    /// Takes a notification, if there is one.
    pub fn notification(&self) -> Option<OwnedNotification> {
        self.take_notice(Waiter::Nobody).ok()?
    }

    /// Ends with the next notification. Dropping it loses none.
    pub async fn next_notification(&self) -> Result<OwnedNotification> {
        until(self.stations(), |waiter| self.take_notice(waiter)).await
    }

    /// Blocks until there is a notification.
    pub fn wait_notification(&self, timeout: Duration) -> Result<OwnedNotification> {
        block(self.stations(), timeout, |waiter| self.take_notice(waiter))
    }

    /// As [`Worker::flush_all`].
    pub fn flush_all(&self) -> Result<FlushAll> {
        let tickets = Station::start_all(
            self.stations(),
            Scope::FlushAll,
            |shard| Ok(shard.worker.core.check_room_for_flush()?),
            |shard| shard.worker.flush_all().map(Work::Request),
        )?;
        Ok(FlushAll(std::array::from_fn(|seat| {
            tickets[seat].map(|ticket| Handle::new(&self.stations()[seat], ticket))
        })))
    }
}

/// Counters, for each progress thread in turn. Reading them allocates nothing.
impl Engine {
    /// How often it has had to do more than post.
    pub fn counters(&self) -> impl Iterator<Item = Counters> {
        self.each(|worker| worker.counters())
    }

    /// Those of one of the [`rails`](Self::rails).
    pub fn rail_counters(&self, rail: usize) -> impl Iterator<Item = Result<RailCounters>> {
        self.each(move |worker| worker.rail_counters(rail))
    }

    /// The most that its pools have held.
    pub fn peaks(&self) -> impl Iterator<Item = Peaks> {
        self.each(|worker| worker.peaks())
    }
}

impl Engine {
    /// Fails in a forked child.
    pub(crate) fn check_process(&self) -> Result<()> {
        Ok(self.stations()[0].check_process()?)
    }

    fn stations(&self) -> &[Arc<Station>] {
        &self.inner.stations
    }

    fn each<T>(&self, look: impl Fn(&mut Worker) -> T) -> impl Iterator<Item = T> {
        self.stations().iter().map(move |station| station.inspect(|shard| look(&mut shard.worker)))
    }

    fn take_event(&self, waiter: Waiter) -> Result<Option<Event>> {
        self.take(EVENT, waiter, |_, shard| shard.event())
    }

    fn take_notice(&self, waiter: Waiter) -> Result<Option<OwnedNotification>> {
        self.take(NOTIFICATION, waiter, |station, shard| {
            let (endpoint, bytes) = shard.notification()?;
            Some(OwnedNotification::new(Peer { station: Arc::clone(station), endpoint }, bytes))
        })
    }

    /// A shutdown is reported only once no station has anything left.
    fn take<T>(
        &self,
        news: u8,
        waiter: Waiter,
        take: impl Fn(&Arc<Station>, &mut Shard) -> Option<T>,
    ) -> Result<Option<T>> {
        let first = self.inner.rounds.fetch_add(1, Relaxed) % self.stations().len();
        let (before, after) = self.stations().split_at(first);
        let mut nothing = None;
        for station in after.iter().chain(before) {
            match station.find(news, waiter, |shard| take(station, shard)) {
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
            .field("threads", &self.stations().len())
            .finish_non_exhaustive()
    }
}

impl Inner {
    fn start(workers: Vec<Worker>, limits: &Limits) -> std::io::Result<Self> {
        let mut inner = Self {
            stations: Vec::new(),
            threads: Mutex::new(Vec::new()),
            address: workers[0].address(),
            rails: workers[0].rails().to_vec(),
            calls: AtomicUsize::new(0),
            rounds: AtomicUsize::new(0),
            naming: Mutex::new(()),
        };
        let tickets_max = limits.requests + limits.batches;
        let _while_spawning = SignalsBlocked::new();
        for (seat, worker) in workers.into_iter().enumerate() {
            let bell = EventBell::new(worker.control.wake_fd()?, worker.birthplace)?;
            let station = Arc::new(Station::new(Shard::new(worker, limits), bell, tickets_max));
            inner.stations.push(Arc::clone(&station));
            let thread =
                thread::Builder::new().name(format!("tidewire-{seat}")).spawn(move || {
                    let mut idle_since = None;
                    station.serve(|moved| {
                        idle_since = idle_since.filter(|_| !moved);
                        moved || idle_since.get_or_insert_with(Instant::now).elapsed() < LINGER
                    });
                })?;
            inner.threads.lock().push(thread);
        }
        Ok(inner)
    }

    fn shutdown(&self) {
        self.stations.iter().for_each(|station| station.stop());
        let threads = std::mem::take(&mut *self.threads.lock());
        if self.stations.iter().any(|station| station.check_process().is_err()) {
            // Their ids mean nothing here, or name new threads.
            return std::mem::forget(threads);
        }
        // A waker may bring a progress thread here. One that has panicked has said so.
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

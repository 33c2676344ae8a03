//! An endpoint of an engine, and the work that goes to it.

use super::handles::{Batch, Request, WorkGuard};
use super::shard::{CONTROL, Shard, SharedWorker, WorkScope, WorkerWork};
use super::translation;
use super::wait::{block, until};
use crate::handoff::WorkId;
use crate::handoff::{DrivenWorker, Waiter};
use crate::region::PlannedBuffers;
use crate::worker::ask_until_published;
use crate::{
    Answer, Atomic, BatchOptions, Descriptor, EndpointCounters, EndpointId, EndpointInfo, Error,
    Local, Lookup, Operation, Refusal, Remote, RemoteId, RequestId, Result, Rights, Route, Task,
    Worker,
};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

const REVOKING_TURN: Duration = Duration::from_millis(1);

/// One endpoint of an [`Engine`](crate::Engine). Its calls do what those of [`Worker`] do.
///
/// Clones name the same endpoint, and dropping them does not close it. A fence orders the work of
/// all threads by the moments at which their calls were made.
///
/// No call blocks for room, unless it is made through [`with_room`](Self::with_room). Once the connection has ended
/// without this side's asking, work is refused as [`Error::Disconnected`].
///
/// ```
/// # use tidewire::Rights;
/// # let timeout = std::time::Duration::from_secs(60);
/// # let (server, engine) = (tidewire::Engine::new()?, tidewire::Engine::new()?);
/// # let cache = server.allocate(8192, Rights::WRITE)?;
/// # server.publish("cache", &cache)?;
/// # let address = server.address();
/// let peer = engine.connect(address)?;
/// let remote = peer.import_published("cache", timeout)?;
/// let local = engine.allocate(4096, Rights::empty())?;
///
/// peer.put(local.all(), remote.at(0))?.detach();
/// peer.fence()?; // the notification cannot overtake the put
/// peer.notify(b"block 0")?.wait(timeout)?;
/// assert_eq!(server.wait_notification(timeout)?.bytes(), b"block 0");
/// # Ok::<(), tidewire::Error>(())
/// ```
#[derive(Clone)]
pub struct Peer {
    pub(super) shared: Arc<SharedWorker>,
    pub(super) endpoint: EndpointId,
}

/// The connection.
impl Peer {
    /// What [`Event`](crate::Event)s call it.
    pub const fn id(&self) -> EndpointId {
        self.endpoint
    }

    /// What is known of the endpoint. This, the route and the counters stay readable after it has ended, until 4,096
    /// more peers of its progress thread have ended.
    pub fn info(&self) -> Result<EndpointInfo> {
        self.shared.inspect(|shard| shard.worker.last_info(self.endpoint))
    }

    /// Whether its endpoint has ended, with all of its work.
    pub fn has_ended(&self) -> bool {
        self.shared.inspect(|shard| shard.worker.endpoint_info(self.endpoint).is_err())
    }

    /// Which driver it has, and why.
    pub fn route(&self) -> Result<Route> {
        self.shared.inspect(|Shard { worker, .. }| {
            let last = |worker: &mut Worker| worker.history().get(self.endpoint)?.route.clone();
            worker.route(self.endpoint).or_else(|error| last(worker).ok_or(error))
        })
    }

    /// Its counters.
    pub fn counters(&self) -> Result<EndpointCounters> {
        self.shared.inspect(|Shard { worker, .. }| {
            let last = worker.control.ending(self.endpoint).map(|ending| ending.counters);
            last.map_or_else(|| worker.endpoint_counters(self.endpoint), Ok)
        })
    }

    /// As [`Worker::control_paths`].
    pub fn control_paths(&self) -> Result<usize> {
        self.info().map(|_| self.shared.inspect(|shard| shard.worker.control.paths(self.endpoint)))
    }

    /// Ends when it is connected, or cannot be.
    pub async fn connected(&self) -> Result<()> {
        self.until(|worker| worker.connected(self.endpoint).transpose()).await?
    }

    /// Blocks until it is connected, or cannot be.
    pub fn wait_connected(&self, timeout: Duration) -> Result<()> {
        self.block(timeout, |worker| worker.connected(self.endpoint).transpose())?
    }

    /// Begins to close it, once its work has ended and is visible, however long that takes while it
    /// moves. [`wait_closed`](Self::wait_closed) tells whether all of that has taken effect. If it has
    /// ended already, this call does, with [`Error::Incomplete`] before any other error.
    pub fn close(&self) -> Result<()> {
        let begun = self.update(|worker| {
            worker.close(self.endpoint)?;
            worker.history().entry(self.endpoint).was_closed = true;
            Ok(())
        });
        begun.map_err(|error| self.take_loss().unwrap_or(error))
    }

    /// Begins to close the endpoint now, failing its work. A later close does not report those failures, but one
    /// that has already begun does.
    pub fn abort(&self) -> Result<()> {
        self.update(|worker| worker.abort(self.endpoint))
    }

    /// As [`Worker::revoke`].
    pub fn revoke(&self) -> Result<()> {
        self.shared.check_process()?;
        let was_live = self.update(|worker| Ok(worker.core.revoke(self.endpoint)?)).is_ok();
        // A waker may run this on the progress thread, so this call drives the worker itself and never waits for
        // that thread.
        let has_ended = |worker: &Worker| worker.endpoint_info(self.endpoint).err().map(drop);
        while let Err(Error::TimedOut(_)) = self.block(REVOKING_TURN, has_ended) {}
        self.shared.inspect(|shard| match shard.worker.is_poisoned {
            true => Err(Error::ShutDown),
            false => shard.worker.finish_revoking(self.endpoint, was_live),
        })
    }

    /// Blocks until it has answered over the control channel, and returns how long that took.
    pub fn ping(&self, timeout: Duration) -> Result<Duration> {
        let (started, pongs) =
            (Instant::now(), self.update(|worker| Ok(worker.core.ping(self.endpoint)?))?);
        self.block(timeout, |worker| worker.has_answered(self.endpoint, pongs).transpose())??;
        Ok(started.elapsed())
    }

    /// Ends when the endpoint has, as [`wait_closed`](Self::wait_closed) returns.
    pub async fn closed(&self) -> Result<()> {
        self.until(|worker| worker.endpoint_info(self.endpoint).err().map(drop)).await?;
        self.result_of_close()
    }

    /// Blocks until the endpoint has ended, for whatever reason. After a [`close`](Self::close), it fails
    /// with [`Error::Incomplete`] if work has failed that was not cancelled, seen or acknowledged.
    pub fn wait_closed(&self, timeout: Duration) -> Result<()> {
        self.block(timeout, |worker| worker.endpoint_info(self.endpoint).err().map(drop))?;
        self.result_of_close()
    }

    /// Replaces one of its lanes, counted from 0, as if it had failed.
    pub fn replace_lane(&self, lane: u16) -> Result<()> {
        self.update(|worker| worker.replace_lane(self.endpoint, lane))
            .map_err(|error| self.blame(error))
    }
}

/// The peer's regions.
impl Peer {
    /// Makes one of the peer's regions usable, until it is released or the endpoint ends.
    pub fn import(&self, descriptor: &Descriptor) -> Result<RemoteId> {
        let (remote, wanted) = self
            .shared
            .update(|shard| {
                let imported = shard.worker.begin_import(self.endpoint, descriptor);
                imported.inspect(|&(remote, _)| shard.importers.note(remote, self.endpoint))
            })?
            .map_err(|error| self.blame(error))?;
        if let Some(pinned) = wanted.map(PlannedBuffers::pin) {
            self.shared.update(|shard| shard.worker.provide_buffers(self.endpoint, pinned))?;
        }
        Ok(remote)
    }

    /// Forgets an imported region that no work uses.
    pub fn release(&self, remote: RemoteId) -> Result<()> {
        self.shared
            .update(|shard| self.check(shard, remote).and_then(|()| shard.worker.release(remote)))?
    }

    /// As [`Worker::remote_at`].
    pub fn remote_at(&self, address: u64, length: u64, rights: Rights) -> Result<Remote> {
        self.shared
            .inspect(|shard| shard.worker.remote_at(self.endpoint, address, length, rights))
            .map_err(|error| self.blame(error))
    }

    /// As [`Worker::remote_range`].
    pub fn remote_range(&self, remote: RemoteId) -> Result<Range<u64>> {
        self.shared.inspect(|shard| {
            self.check(shard, remote).and_then(|()| shard.worker.remote_range(remote))
        })
    }

    /// Asks the peer once for the region that it has published under a name, and ends with the answer.
    pub async fn look_up(&self, name: &str) -> Result<Answer> {
        let lookup = self.ask_for(name)?;
        self.until(|_| lookup.answer().cloned()).await
    }

    fn ask_for(&self, name: &str) -> Result<Lookup> {
        self.update(|worker| worker.look_up(self.endpoint, name))
    }

    /// Blocks until the peer has a region of this name, which it may publish meanwhile.
    pub fn wait_published(&self, name: &str, timeout: Duration) -> Result<Descriptor> {
        ask_until_published(name, timeout, |pause, left| {
            std::thread::sleep(pause);
            let lookup = self.ask_for(name)?;
            self.block(left, |_| lookup.answer().cloned())
        })
    }

    /// Blocks until it is connected and has a region of this name, and [imports](Self::import) that.
    pub fn import_published(&self, name: &str, timeout: Duration) -> Result<RemoteId> {
        let started = Instant::now();
        let descriptor = self.wait_published(name, timeout)?;
        self.wait_connected(timeout.saturating_sub(started.elapsed()))?;
        self.import(&descriptor)
    }

    /// Blocks until it is connected, asks it once for the region that it has [offered](crate::Engine::offer) at an
    /// address, and [imports](Self::import) that.
    pub fn import_at(&self, address: u64, length: u64, timeout: Duration) -> Result<RemoteId> {
        let started = Instant::now();
        self.wait_connected(timeout)?;
        let lookup = self.update(|worker| worker.look_up_at(self.endpoint, address, length))?;
        match self.block(timeout.saturating_sub(started.elapsed()), |_| lookup.answer().cloned())? {
            Answer::Found(descriptor) => self.import(&descriptor),
            Answer::Missing => Err(Error::NotOffered { address, length }),
            Answer::Disconnected => Err(self.blame(Refusal::NotConnected.into())),
        }
    }
}

/// Work. It is posted by the calling thread, before the call returns.
impl Peer {
    /// Starts to copy a local range to the peer.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn put(&self, from: Local, to: Remote) -> Result<Request> {
        self.post(Operation::Put(from, to))
    }

    /// Starts to fill a local range from the peer.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn get(&self, into: Local, from: Remote) -> Result<Request> {
        self.post(Operation::Get(into, from))
    }

    /// Starts to add to an aligned 64-bit word at the peer.
    pub fn fetch_add(&self, word: Remote, addend: u64) -> Result<Request> {
        self.submit(Operation::Atomic(word, Atomic::FetchAdd(addend)))
    }

    /// Starts to replace an aligned 64-bit word at the peer, if it has the expected value.
    pub fn compare_swap(&self, word: Remote, expected: u64, desired: u64) -> Result<Request> {
        self.submit(Operation::Atomic(word, Atomic::CompareSwap { expected, desired }))
    }

    /// Starts any operation, on a region that this peer has imported.
    #[inline(never)]
    pub fn submit(&self, operation: Operation) -> Result<Request> {
        self.post(operation)
    }

    /// As [`Worker::submit_silent`]. The progress thread rings the doorbell, unless a flush does.
    pub fn submit_silent(&self, operation: Operation) -> Result<()> {
        self.shared
            .update(|shard| {
                self.check(shard, operation.remote().region)?;
                shard.worker.submit_silent(translation::operation(&shard.worker, operation))
            })?
            .map_err(|error| self.blame(error))
    }

    /// As [`Worker::submit_batch`].
    pub fn submit_batch(&self, tasks: &[Task], options: &BatchOptions) -> Result<Batch> {
        let work_id = self.shared.start(WorkScope::Endpoint(self.endpoint), |shard| {
            let Shard { worker, translation, .. } = shard;
            let batch = translation.submit_batch(worker, self.endpoint, tasks, options)?;
            shard.progress();
            Ok::<_, Error>(WorkerWork::Batch(batch))
        });
        self.handle(work_id).map(Batch)
    }

    /// As [`Worker::notify`].
    pub fn notify(&self, bytes: &[u8]) -> Result<Request> {
        self.start(WorkScope::Endpoint(self.endpoint), |worker| worker.notify(self.endpoint, bytes))
    }

    /// As [`Worker::fence`].
    pub fn fence(&self) -> Result<()> {
        self.update(|worker| worker.fence(self.endpoint)).map_err(|error| self.blame(error))
    }

    /// As [`Worker::acknowledge`]. Work that was cancelled, by a drop too, counts as failed. After
    /// the endpoint has ended, this keeps its failures from a close.
    pub fn acknowledge(&self) -> Result<()> {
        self.shared.collect();
        self.shared.update(|shard| {
            let has_ended =
                shard.worker.history().get(self.endpoint).is_some_and(|it| it.ending.is_some());
            shard
                .worker
                .acknowledge(self.endpoint)
                .or_else(|stale| has_ended.then_some(()).ok_or(stale))?;
            shard.acknowledge_failures(self.endpoint);
            Ok(())
        })?
    }

    /// As [`Worker::flush`].
    pub fn flush(&self) -> Result<Request> {
        self.start(WorkScope::Flush(self.endpoint), |worker| worker.flush(self.endpoint))
    }
}

impl Peer {
    /// Submits an operation. On mapped memory it has then ended, and no other thread has woken.
    ///
    /// The core's posting code is inlined here, and from here into the caller of a put or a get, as it is for a
    /// worker.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post(&self, operation: Operation) -> Result<Request> {
        let work_id = self.shared.perform(
            WorkScope::Endpoint(self.endpoint),
            #[cfg_attr(not(debug_assertions), inline(always))]
            |shard| {
                self.check(shard, operation.remote().region)?;
                let operation = translation::operation(&shard.worker, operation);
                shard.worker.submit(operation).map(WorkerWork::Request)
            },
        );
        self.handle(work_id).map(Request)
    }

    #[inline(always)]
    fn handle(&self, work_id: Result<WorkId>) -> Result<WorkGuard> {
        match work_id {
            Ok(work_id) => Ok(WorkGuard::new(&self.shared, work_id)),
            Err(error) => Err(self.blame(error)),
        }
    }

    /// Turns a refusal into [`Error::Disconnected`], if that is its cause.
    #[cold]
    #[inline(never)]
    pub(super) fn blame(&self, error: Error) -> Error {
        match error {
            Error::Refused(Refusal::Stale(_) | Refusal::NotConnected) => {
                self.shared.inspect(|shard| shard.worker.blame_peer(self.endpoint, error))
            }
            error => error,
        }
    }

    #[inline(always)]
    pub(super) fn check(&self, shard: &Shard, remote: RemoteId) -> Result<()> {
        shard.importers.check(&shard.worker, remote, self.endpoint)
    }

    fn result_of_close(&self) -> Result<()> {
        let was_closed =
            |shard: &mut Shard| Some(shard.worker.history().get(self.endpoint)?.was_closed);
        self.shared
            .inspect(was_closed)
            .filter(|&was| was)
            .and_then(|_| self.take_loss())
            .map_or(Ok(()), Err)
    }

    fn take_loss(&self) -> Option<Error> {
        self.shared.check_process().ok()?;
        self.shared.collect();
        self.shared.inspect(|shard| shard.take_loss(self.endpoint))
    }

    fn update<T>(&self, act: impl FnOnce(&mut Worker) -> Result<T>) -> Result<T> {
        self.shared.update(|shard| act(&mut shard.worker))?
    }

    fn start(
        &self,
        scope: WorkScope,
        submit: impl FnOnce(&mut Worker) -> Result<RequestId>,
    ) -> Result<Request> {
        let work_id =
            self.shared.start(scope, |shard| submit(&mut shard.worker).map(WorkerWork::Request));
        self.handle(work_id).map(Request)
    }

    fn ask<T>(&self, waiter: Waiter, check: impl Fn(&Worker) -> Option<T>) -> Result<Option<T>> {
        Ok(self.shared.find(CONTROL, waiter, |shard| check(&shard.worker))?)
    }

    fn block<T>(&self, timeout: Duration, check: impl Fn(&Worker) -> Option<T>) -> Result<T> {
        block(std::slice::from_ref(&self.shared), timeout, |waiter| self.ask(waiter, &check))
    }

    async fn until<T>(&self, check: impl Fn(&Worker) -> Option<T>) -> Result<T> {
        until(std::slice::from_ref(&self.shared), |waiter| self.ask(waiter, &check)).await
    }
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        self.endpoint == other.endpoint
    }
}

impl Eq for Peer {}

impl fmt::Debug for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Peer").field(&self.endpoint).finish()
    }
}

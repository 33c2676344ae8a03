//! One progress thread's worker, with the state that the engine keeps beside it.

use super::importers::Importers;
use super::losses::Unseen;
use crate::handoff::{Closed, DrivenWorker, Outcome};

use super::statistics::Statistics;
use super::translation::Translation;
use crate::handoff::EventFdWakeup;
use crate::memory::Bytes;
use crate::rail::Rail;
use crate::{
    BatchId, EndpointId, Error, Event, Failure, Reason, Refusal, RequestId, Resource, Result,
    Worker,
};
use rustc_hash::FxHashMap;
use std::time::Duration;
use tidewire_fork::OwningProcess;
use tidewire_tcp::Tcp;

/// The kinds of news for which a caller can wait. This one says that something has happened on a control channel.
pub(super) const CONTROL: u8 = 1;
/// An event can be taken.
pub(super) const EVENT: u8 = 2;
/// A notification can be taken.
pub(super) const NOTIFICATION: u8 = 4;
/// Work may have ended, which makes room for more.
pub(super) const ROOM: u8 = 8;

/// A worker whose driver cannot wake it sleeps this long at first, and a quarter longer each time.
const NAP_MIN: Duration = Duration::from_micros(50);
/// The longest sleep of a worker whose driver cannot wake it.
const NAP_MAX: Duration = Duration::from_millis(20);
/// The longest sleep of a worker whose driver can wake it.
const SLEEP_MAX: Duration = Duration::from_secs(1);

pub(super) type SharedWorker = crate::handoff::SharedWorker<Shard, EventFdWakeup>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum WorkerWork {
    Request(RequestId),
    Batch(BatchId),
}

/// The endpoints to which a piece of work belongs.
#[derive(Clone, Copy)]
pub(super) enum WorkScope {
    Endpoint(EndpointId),
    /// A flush of one endpoint, whose failure stands for the failures of the work before it.
    Flush(EndpointId),
    FlushAll,
}

impl WorkScope {
    pub const fn endpoint(self) -> Option<EndpointId> {
        match self {
            Self::Endpoint(endpoint) | Self::Flush(endpoint) => Some(endpoint),
            Self::FlushAll => None,
        }
    }
}

/// One of an engine's workers, which serves a share of the peers.
pub(super) struct Shard {
    pub worker: Worker,
    pub translation: Translation,
    pub importers: Importers,
    pub unseen: FxHashMap<WorkerWork, Unseen>,
    pub statistics: Statistics,
    /// The control channel's count of changes when news of them was last given.
    changes: u64,
    /// Whether work may have ended since news was last given.
    has_moved: bool,
    nap: Duration,
}

impl Shard {
    pub fn new(mut worker: Worker) -> Self {
        worker.registry.is_retiring = true;
        worker.core.rails().iter_mut().filter_map(Rail::tcp).for_each(Tcp::expect_progress);
        Self {
            statistics: Statistics::new(worker.rails().len()),
            worker,
            translation: Translation::default(),
            importers: Importers::default(),
            unseen: FxHashMap::default(),
            changes: 0,
            has_moved: false,
            nap: NAP_MIN,
        }
    }

    /// The sender and the length of the next notification.
    pub fn peek_notification(&mut self) -> Option<(EndpointId, usize)> {
        self.worker.unread.collect(&mut self.worker.core);
        self.worker.unread.peek()
    }

    /// Moves the next notification into a buffer of exactly its length.
    pub fn take_notification(&mut self, buffer: &mut [u8]) {
        self.worker.unread.take_into(&mut self.worker.core, buffer);
    }

    pub fn event(&mut self) -> Option<Event> {
        Some(match self.worker.event()? {
            Event::Disconnected { endpoint, reason: Reason::Closed }
                if self.loss(endpoint).is_some() =>
            {
                Event::Disconnected { endpoint, reason: Reason::Incomplete }
            }
            event => event,
        })
    }

    pub fn cancel(&mut self, work: WorkerWork) -> Result<()> {
        self.has_moved = true;
        match work {
            WorkerWork::Request(request) => self.worker.cancel(request),
            WorkerWork::Batch(batch) => self.worker.cancel_batch(batch),
        }
    }

    pub fn expire(&mut self, batch: BatchId) -> Result<()> {
        self.has_moved = true;
        self.worker.expire_batch(batch)
    }

    #[inline(always)]
    const fn note_movement(&mut self) {
        (self.has_moved, self.nap) = (true, NAP_MIN);
    }
}

impl DrivenWorker for Shard {
    type Key = WorkerWork;
    type Tag = WorkScope;
    type Failure = Failure;
    /// The memory of dropped regions, whose owners may do anything as they go.
    type DeferredDrops = Vec<Bytes>;

    #[inline(always)]
    fn slot(&self, work: WorkerWork) -> usize {
        match work {
            WorkerWork::Request(request) => request.slot(),
            WorkerWork::Batch(batch) => batch.slot(),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn progress(&mut self) -> bool {
        let moved = self.worker.progress();
        if moved {
            self.note_movement();
        }
        moved
    }

    /// The value of a success is an atomic's old value, and otherwise 0.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn ended_request(&mut self) -> Option<(WorkerWork, Outcome<Self>)> {
        let completion = self.worker.completion()?;
        Some((WorkerWork::Request(completion.request), completion.result))
    }

    /// The value of a success is the number of the batch's bytes.
    #[inline(always)]
    fn ended_batch(&mut self) -> Option<(WorkerWork, Outcome<Self>)> {
        let batch = self.worker.core.ended_batch()?;
        let status = self.worker.batch_status(batch).ok()?;
        Some((WorkerWork::Batch(batch), status.result?.map(|()| status.bytes)))
    }

    fn note_end(&mut self, work: WorkerWork, scope: WorkScope, outcome: Outcome<Self>) {
        if let Err(failure) = outcome {
            self.note_unseen(work, scope, failure);
        }
        self.statistics.count(&mut self.worker, work, scope, outcome.err());
    }

    fn news(&mut self, wanted: u8) -> u8 {
        let has_event = self.worker.has_event();
        // An endpoint also comes further without the control channel, as when its lane's probe returns.
        let changes = self.worker.control.changes() + self.worker.journal.count;
        let is_changed = std::mem::replace(&mut self.changes, changes) != changes;
        let has_moved = std::mem::take(&mut self.has_moved);
        let has_notification = wanted & NOTIFICATION != 0 && self.worker.unread.peek().is_some();
        (u8::from(is_changed) * CONTROL)
            | (u8::from(has_event) * EVENT)
            | (u8::from(has_notification) * NOTIFICATION)
            | (u8::from(is_changed || has_moved) * ROOM)
    }

    fn free(&mut self, work: WorkerWork) {
        if !self.unseen.is_empty() {
            self.note_unwatched(work);
        }
        if let WorkerWork::Batch(batch) = work {
            _ = self.worker.free_batch(batch);
            self.has_moved = true;
        }
    }

    fn arm(&mut self) -> Option<Duration> {
        let is_armed = self.worker.core.arm();
        let progress = self.worker.core.progress();
        if self.worker.upkeep(Duration::ZERO) || !progress.idle || progress.chores {
            self.note_movement();
            return None;
        }
        self.nap = NAP_MAX.min(self.nap + self.nap / 4);
        let timeout = if is_armed { SLEEP_MAX } else { self.nap };
        Some(timeout.min(self.worker.control.max_wait(&self.worker.core)))
    }

    #[inline(always)]
    fn has_deferred_drops(&self) -> bool {
        !self.worker.registry.retired.is_empty()
    }

    fn take_deferred_drops(&mut self) -> Self::DeferredDrops {
        std::mem::take(&mut self.worker.registry.retired)
    }

    fn stop(&mut self) {
        self.worker.control.stop_listening();
        self.worker.abort_all();
        self.worker.control.hang_up_all(&mut self.worker.core);
    }

    fn poison(&mut self) {
        self.worker.is_poisoned = true;
        self.worker.control.hang_up_all(&mut self.worker.core);
    }
}

impl From<Closed> for Error {
    fn from(closed: Closed) -> Self {
        match closed {
            Closed::Stopped => Self::ShutDown,
            Closed::Inherited => Refusal::Invalid(OwningProcess::ADVICE).into(),
            Closed::Full => Refusal::Full(Resource::Requests).into(),
        }
    }
}

//! One progress thread's worker, as a machine that a station can drive.

use super::importers::Importers;
use super::losses::Unseen;
use super::station::{self, Closed, Machine, Outcome};
use super::sync::EventBell;
use super::translation::Translation;
use crate::fork::Birthplace;
use crate::memory::Bytes;
use crate::{
    BatchId, EndpointId, Error, Event, Failure, Limits, NOTIFICATION_BYTES_MAX, Reason, Refusal,
    RequestId, Resource, Result, Worker,
};
use std::ops::Range;
use std::time::Duration;

/// Kinds of news: something has happened on a control channel,
pub(super) const CONTROL: u8 = 1;
/// an event can be taken,
pub(super) const EVENT: u8 = 2;
/// a notification can,
pub(super) const NOTIFICATION: u8 = 4;
/// or work may have ended, which makes room for more.
pub(super) const ROOM: u8 = 8;

/// A worker whose driver cannot wake it sleeps this long at first, and a quarter longer each time,
const NAP_MIN: Duration = Duration::from_micros(50);
/// up to this.
const NAP_MAX: Duration = Duration::from_millis(20);
/// One whose driver can sleeps for at most this.
const SLEEP_MAX: Duration = Duration::from_secs(1);

pub(super) type Station = station::Station<Shard, EventBell>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Request(RequestId),
    Batch(BatchId),
}

/// Whose work it is.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Endpoint(EndpointId),
    /// The failure of a flush stands for those before it.
    Flush(EndpointId),
    FlushAll,
}

pub(super) struct Shard {
    pub worker: Worker,
    pub translation: Translation,
    pub importers: Importers,
    /// In the order in which they ended.
    pub unseen: Vec<Unseen>,
    /// The sender of a notification that was taken to see whether there is one, and its bytes.
    held: (Option<EndpointId>, Vec<u8>),
    /// The control channel's count of changes when news of them was last given.
    changes: u64,
    /// It is [`NAP_MIN`] from any change of the work until the next sleep.
    nap: Duration,
    /// The station's slots are the worker's for requests, and then those for batches.
    batch_slots: Range<usize>,
}

impl Shard {
    pub fn new(mut worker: Worker, limits: &Limits) -> Self {
        worker.registry.is_retiring = true;
        let request_slots = RequestId::slots(limits);
        let held = (None, Vec::with_capacity(NOTIFICATION_BYTES_MAX));
        Self {
            worker,
            translation: Translation::default(),
            importers: Importers::default(),
            unseen: Vec::new(),
            held,
            changes: 0,
            nap: NAP_MIN,
            batch_slots: request_slots..request_slots + limits.batches,
        }
    }

    pub fn notification(&mut self) -> Option<(EndpointId, &[u8])> {
        self.hold_notification();
        Some((self.held.0.take()?, &self.held.1))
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

    pub fn cancel(&mut self, work: Work) -> Result<()> {
        self.nap = NAP_MIN;
        match work {
            Work::Request(request) => self.worker.cancel(request),
            Work::Batch(batch) => self.worker.cancel_batch(batch),
        }
    }

    /// Returns whether one is held.
    fn hold_notification(&mut self) -> bool {
        let (from, bytes) = &mut self.held;
        if from.is_none()
            && let Some(notification) = self.worker.notification()
        {
            *from = Some(notification.endpoint);
            notification.bytes.clone_into(bytes);
        }
        from.is_some()
    }
}

impl Machine for Shard {
    type Key = Work;
    type Tag = Scope;
    type Failure = Failure;
    /// The memory of dropped regions, whose owners may do anything as they go.
    type Litter = Vec<Bytes>;

    fn slots(&self) -> usize {
        self.batch_slots.end
    }

    #[inline(always)]
    fn slot(&self, work: Work) -> usize {
        match work {
            Work::Request(request) => request.slot(),
            Work::Batch(batch) => self.batch_slots.start + batch.slot(),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn progress(&mut self) -> bool {
        let moved = self.worker.progress();
        if moved {
            self.nap = NAP_MIN;
        }
        moved
    }

    /// A success has an atomic's old value,
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn ended_request(&mut self) -> Option<(Work, Outcome<Self>)> {
        let completion = self.worker.completion()?;
        Some((Work::Request(completion.request), completion.result))
    }

    /// or a batch's bytes.
    #[inline(always)]
    fn ended_batch(&mut self) -> Option<(Work, Outcome<Self>)> {
        let batch = self.worker.core.ended_batch()?;
        let status = self.worker.batch_status(batch).ok()?;
        Some((Work::Batch(batch), status.result?.map(|()| status.bytes)))
    }

    #[inline]
    fn note_failure(&mut self, work: Work, scope: Scope, failure: Failure) {
        self.note_unseen(work, scope, failure);
    }

    fn news(&mut self, wanted: u8) -> u8 {
        let changes = self.worker.control.changes();
        let is_changed = std::mem::replace(&mut self.changes, changes) != changes;
        let has_notification = wanted & NOTIFICATION != 0 && self.hold_notification();
        (u8::from(is_changed) * CONTROL)
            | (u8::from(self.worker.has_event()) * EVENT)
            | (u8::from(has_notification) * NOTIFICATION)
            | (u8::from(is_changed || self.nap == NAP_MIN) * ROOM)
    }

    fn free(&mut self, work: Work) {
        if !self.unseen.is_empty() {
            self.note_unwatched(work);
        }
        if let Work::Batch(batch) = work {
            _ = self.worker.free_batch(batch);
        }
    }

    fn arm(&mut self) -> Option<Duration> {
        let is_armed = self.worker.core.arm();
        let progress = self.worker.core.progress();
        if self.worker.upkeep(Duration::ZERO) || !progress.idle || progress.chores {
            self.nap = NAP_MIN;
            return None;
        }
        self.nap = NAP_MAX.min(self.nap + self.nap / 4);
        let timeout = if is_armed { SLEEP_MAX } else { self.nap };
        Some(timeout.min(self.worker.control.patience(&self.worker.core)))
    }

    #[inline(always)]
    fn has_litter(&self) -> bool {
        !self.worker.registry.retired.is_empty()
    }

    fn litter(&mut self) -> Self::Litter {
        std::mem::take(&mut self.worker.registry.retired)
    }

    fn stop(&mut self) {
        self.worker.control.stop_listening();
        self.worker.abort_all();
        self.worker.control.hang_up_all(&mut self.worker.core);
    }

    fn wreck(&mut self) {
        self.worker.is_wrecked = true;
        self.worker.control.hang_up_all(&mut self.worker.core);
    }
}

impl From<Closed> for Error {
    fn from(closed: Closed) -> Self {
        match closed {
            Closed::Stopped => Self::ShutDown,
            Closed::Inherited => Refusal::Invalid(Birthplace::ADVICE).into(),
            Closed::Full => Refusal::Full(Resource::Requests).into(),
        }
    }
}

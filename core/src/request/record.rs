//! The record of one operation, notification, flush or batch, until its completion is taken.

use crate::collections::{Linked, Links, Sequence, Slot};
use crate::error::Failure;
use crate::index::{EndpointIndex, RequestIndex};
use crate::region::{Extent, RouteKey};

/// Where work stands among that of its endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
pub(crate) struct Stamp {
    /// Its place in the order of submission.
    pub serial: Sequence,
    /// The fence that it is behind.
    pub epoch: Sequence,
}

impl Stamp {
    pub const NONE: Self = Self { serial: Sequence(0), epoch: Sequence(0) };
}

/// How far the posting of a probe on each of an endpoint's lanes has come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probes {
    /// The lanes that have their probe, or need none.
    pub done: u64,
    /// How many lanes the endpoint had retired by then. After one more, every lane needs a new probe,
    /// since lost work may have been posted behind the old one.
    pub retirements: u32,
}

impl Probes {
    pub const NONE: Self = Self { done: 0, retirements: 0 };
}

/// What a request has left to post.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    /// The rest of an operation.
    Operation(Extent),
    /// Nothing of an operation.
    Posted,
    /// Nothing is left to post of an atomic, which has found this value.
    Fetched(u64),
    /// The probes behind a get into device memory.
    DeviceGet(RouteKey, Probes),
    /// The notification with this number.
    Notify(Sequence),
    /// The parts of a notification, which its endpoint's outbox takes as it has credit. It becomes that of the last.
    Parts,
    /// The probes of a flush, which may be nested in a flush of the whole worker.
    Flush(Probes, Option<RequestIndex>),
    /// A flush in each endpoint, from this slot on. The request itself belongs to none.
    FlushAll(u32),
    /// The tasks of the batch whose *anchor* it is. It becomes the batch's notification after them.
    Batch,
}

/// Which queue a request is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestState {
    /// None: it is new, or its slot is not in use.
    Idle,
    /// Its endpoint's queue of work that has not been admitted.
    Parked,
    /// The queue of admitted work that any lane may take.
    Ready,
    /// The queue of admitted operations that any lane may take, and that are longer than one piece.
    ReadyLong,
    /// The queue of this lane, which is the first of the only ones that suit it.
    ReadyFor(u8),
    /// The queue of admitted batches, flushes, and notifications that wait for credit.
    Running,
    /// None: it waits for its units.
    InFlight,
    /// The queue of completions, or that of anchors which have ended.
    Ended,
}

flags! {
    pub(crate) struct Flags: u8 {
        /// It gets no completion.
        const SILENT = 1;
        /// Some of it has been posted.
        const POSTED = 1 << 1;
        /// A fence has held it up.
        const WAITED = 1 << 2;
        /// It is not to be tried again.
        const CANCELLED = 1 << 3;
        /// The application has acknowledged its cancel, or the failure with which it has ended.
        const ACKNOWLEDGED = 1 << 4;
        /// It has been admitted, and no lane keeps it in order.
        const UNORDERED = 1 << 5;
        /// It is a notification that has been admitted behind unfinished work of an earlier epoch.
        const RIDING_FRAGMENT = 1 << 6;
    }
}

#[derive(Debug)]
#[repr(C)]
pub(crate) struct Request {
    links: Links,
    stamp: Stamp,
    body: Body,
    /// Its units that lanes have, or have lost and will post again.
    units: u16,
    flags: Flags,
    failure: Option<Failure>,
    stage: RequestState,
    endpoint: EndpointIndex,
}

static_assertions::assert_eq_size!(Slot<Request>, [u8; 64]);

impl Request {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self::new(EndpointIndex(0), Stamp::NONE, Body::Batch, Flags::empty()))
    }

    #[inline(always)]
    pub const fn new(endpoint: EndpointIndex, stamp: Stamp, body: Body, flags: Flags) -> Self {
        let (links, stage) = (Links::NONE, RequestState::Idle);
        Self { links, stamp, body, endpoint, units: 0, stage, flags, failure: None }
    }

    /// Makes a slot the request of an operation that a lane has taken as one unit. Only that has its stamp,
    /// until the request [needs](Self::set_stamp) it.
    #[inline(always)]
    pub(super) const fn begin_in_flight(&mut self, endpoint: EndpointIndex) {
        (self.body, self.endpoint) = (Body::Posted, endpoint);
        (self.units, self.stage) = (1, RequestState::InFlight);
        (self.flags, self.failure) = (Flags::POSTED, None);
    }

    /// Gives it the stamp of its unit, before it fails or its cancel is acknowledged.
    pub const fn set_stamp(&mut self, stamp: Stamp) {
        self.stamp = stamp;
    }

    /// Ends such a request, whose unit has finished.
    #[inline(always)]
    pub(super) fn end_in_flight(&mut self) {
        debug_assert!(self.stage == RequestState::InFlight && self.units == 1);
        debug_assert!(!self.flags.intersects(Flags::SILENT | Flags::UNORDERED));
        self.stage = RequestState::Ended;
    }

    /// Makes a slot the request of an operation that has succeeded already.
    #[inline(always)]
    pub(super) const fn begin_ended(&mut self, value: u64) {
        (self.body, self.stage, self.failure) = (Body::Fetched(value), RequestState::Ended, None);
    }

    #[inline(always)]
    pub const fn endpoint(&self) -> EndpointIndex {
        self.endpoint
    }

    #[inline(always)]
    pub const fn stamp(&self) -> Stamp {
        self.stamp
    }

    #[inline(always)]
    pub const fn body(&self) -> Body {
        self.body
    }

    #[inline(always)]
    pub const fn stage(&self) -> RequestState {
        self.stage
    }

    #[inline(always)]
    pub const fn flags(&self) -> Flags {
        self.flags
    }

    #[inline(always)]
    pub const fn failure(&self) -> Option<Failure> {
        self.failure
    }

    #[inline(always)]
    pub const fn is_flush(&self) -> bool {
        matches!(self.body, Body::Flush(..) | Body::FlushAll(_))
    }

    /// Whether it is in the hands of its endpoint.
    pub const fn is_pending(&self) -> bool {
        !matches!(self.stage, RequestState::Ended | RequestState::Idle)
    }

    /// Whether it has nothing left to post or to wait for.
    #[inline(always)]
    pub const fn is_due(&self) -> bool {
        self.units == 0 && matches!(self.stage, RequestState::InFlight)
    }

    /// The regions that the rest of it needs.
    pub const fn path(&self) -> Option<RouteKey> {
        match self.body {
            Body::Operation(Extent { path, .. }) | Body::DeviceGet(path, _) => Some(path),
            _ => None,
        }
    }

    /// What its completion says.
    #[inline(always)]
    pub(super) const fn result(&self) -> Result<u64, Failure> {
        match (self.failure, &self.body) {
            (Some(failure), _) => Err(failure),
            (None, &Body::Fetched(value)) => Ok(value),
            (None, _) => Ok(0),
        }
    }

    /// Notes that it has moved to another queue, or to none.
    #[inline(always)]
    pub fn enter(&mut self, stage: RequestState) {
        use RequestState::*;
        debug_assert!(
            match stage {
                Idle => self.stage == Ended,
                Parked => self.stage == Idle,
                Ready | ReadyLong | ReadyFor(_) =>
                    matches!(self.stage, Idle | Parked | Running | InFlight),
                Running => matches!(self.stage, Idle | Parked | InFlight),
                InFlight => self.stage != Ended,
                Ended => self.is_due(),
            },
            "{self:?} cannot become {stage:?}"
        );
        self.stage = stage;
    }

    /// Notes that it has posted so many units, and what it has left.
    #[inline(always)]
    pub fn advance(&mut self, units: u16, rest: Body) {
        self.body = rest;
        self.hold(units);
    }

    /// Counts more units that it must wait for.
    #[inline(always)]
    pub fn hold(&mut self, units: u16) {
        debug_assert!(self.is_pending());
        self.units += units;
    }

    /// Counts a unit as ended. Returns whether the request is then [due](Self::is_due).
    #[inline(always)]
    pub const fn release(&mut self) -> bool {
        self.units -= 1;
        self.is_due()
    }

    /// Records the value that an atomic found. It is never posted again.
    pub fn set_fetched(&mut self, value: u64) {
        debug_assert!(matches!(self.body, Body::Posted));
        self.body = Body::Fetched(value);
    }

    #[inline(always)]
    pub fn mark(&mut self, flags: Flags) {
        self.flags |= flags;
    }

    pub fn unmark(&mut self, flags: Flags) {
        self.flags -= flags;
    }

    /// The first failure stands, unless it was only a cancel, and the work is now in doubt.
    pub fn fail(&mut self, failure: Failure) {
        if self.failure.is_none_or(|before| before == Failure::Cancelled) {
            self.failure = Failure::graver(self.failure, Some(failure));
        }
    }

    /// Gives a flush the failure that it reports.
    #[inline(always)]
    pub fn report(&mut self, failure: Option<Failure>) {
        debug_assert!(self.is_flush());
        self.failure = failure;
    }
}

impl Linked<0> for Request {
    #[inline(always)]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

//! An endpoint with what it needs for one step.

use super::{Endpoint, Texts};
use crate::budget::Budget;
use crate::collections::Sequence;
use crate::config::Config;
use crate::counters::{Counters, RailCounters};
use crate::driver::{Destination, Driver, LaneId, Received};
use crate::error::Failure;
use crate::events::EventQueue;
use crate::index::RequestIndex;
use crate::lane::Lane;
use crate::region::{Regions, Remotes, Route, RouteKey};
use crate::request::{Request, Requests};

/// What all endpoints of a worker use.
pub(crate) struct Shared<'a, D, M> {
    pub config: Config,
    pub rails: &'a mut [D],
    pub regions: Regions<'a, M>,
    pub remotes: Remotes<'a>,
    pub events: EventQueue<'a>,
    pub texts: Texts<'a>,
    pub counters: Counters,
    /// For each rail, its quota in use, and the traffic of its lanes that are gone.
    pub rail_counters: &'a mut [RailCounters],
    /// The time that the worker was last told.
    pub now_us: u64,
    /// Counts what has begun without taking a request slot. It must be watched for a stall.
    pub slotless_work: Sequence,
    /// What the turn that is under way may do. Between turns it is the full one.
    pub budget: Budget,
    /// Whether an endpoint has taken all the steps of a turn, so that the others wait for the next.
    pub is_turn_spent: bool,
    /// How often the rails have been polled dry while a lane was draining.
    pub drains: Sequence,
    /// A failure that no flush reported before its endpoint ended.
    pub unreported_failure: Option<Failure>,
    /// A failure that the flushes of the worker which are under way have yet to be given.
    pub flush_all_failure: Option<Failure>,
}

impl<'a, D, M> Shared<'a, D, M> {
    /// The route of work that is pending.
    #[inline(always)]
    pub fn route(&self, path: RouteKey) -> Route<'_, 'a, M> {
        Route::of(&self.regions, &self.remotes, path)
    }
}

/// One endpoint with its lanes, borrowed from the worker. Only its own steps change its requests.
pub(crate) struct Peer<'w, 'a, D, M> {
    pub endpoint: &'w mut Endpoint<'a>,
    /// By ordinal.
    pub lanes: &'w mut [Lane<'a>],
    pub(super) requests: &'w mut Requests<'a>,
    pub shared: &'w mut Shared<'a, D, M>,
}

impl<'w, 'a, D, M> Peer<'w, 'a, D, M> {
    /// `lanes` is the worker's table.
    #[inline(always)]
    pub fn new(
        endpoint: &'w mut Endpoint<'a>,
        lanes: &'w mut [Lane<'a>],
        requests: &'w mut Requests<'a>,
        shared: &'w mut Shared<'a, D, M>,
    ) -> Self {
        Self { lanes: &mut lanes[endpoint.lanes()], endpoint, requests, shared }
    }

    #[inline(always)]
    pub fn request(&self, index: RequestIndex) -> &Request {
        &self.requests[index]
    }

    /// How often the same work is tried again.
    pub fn retries_max(&self) -> u32 {
        u32::from(self.shared.config.retries_max) * u32::from(self.endpoint.lane_count())
    }
}

/// The peer sent something that the protocol forbids.
pub(crate) struct ProtocolViolation;

pub(crate) const fn ensure(condition: bool) -> Result<(), ProtocolViolation> {
    if condition { Ok(()) } else { Err(ProtocolViolation) }
}

/// A message whose header has been read, and whose payload is still the driver's.
pub(crate) struct Incoming {
    pub ordinal: usize,
    pub payload_bytes: u32,
    rail: u16,
    lane: LaneId,
    is_stored: bool,
}

impl Incoming {
    pub const fn new(lane: &Lane, ordinal: usize, payload_bytes: u32) -> Self {
        Self { ordinal, payload_bytes, rail: lane.rail(), lane: lane.id(), is_stored: false }
    }

    /// After [`Received::Partial`] the message comes again, so change nothing until it is whole.
    pub fn store<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        destination: Destination<'_, M>,
    ) -> Received {
        self.is_stored = true;
        rails[usize::from(self.rail)].receive(self.lane, destination)
    }

    /// Lets the message go, unless its payload has been stored.
    pub fn discard<M>(mut self, rails: &mut [impl Driver<M>]) {
        if !self.is_stored {
            self.store(rails, Destination::Discard);
        }
    }
}

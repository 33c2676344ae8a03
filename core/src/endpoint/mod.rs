//! All that a worker knows of one peer.
//!
//! Work that nothing holds up is posted at once, in a [`burst`]. Other work becomes a request, and
//! passes through the endpoint's [`queues`]. Steps that need more than the endpoint's own
//! state are methods of [`Peer`], in the file of their concern.

mod agreement;
mod burst;
mod failure_log;
mod failures;
mod flush;
mod fragments;
mod handshake;
mod imports;
mod lanes;
mod notify;
mod order;
mod pairing;
mod parameters;
mod peer;
mod queues;
mod recovery;
mod requests;
mod routing;
mod session;
mod spare;
mod texts;
mod upkeep;
mod watchdog;

pub(crate) use burst::OperationRecorder;
pub(crate) use flush::ProbeScope;
pub(crate) use fragments::{Fragment, NotificationInbox, NotificationOutbox};
pub(crate) use handshake::{lanes_wanted, offers};
pub(crate) use parameters::Parameters;
pub(crate) use peer::{Incoming, Peer, ProtocolViolation, Shared, ensure};
pub(crate) use recovery::{FailureAnalysis, loss};
pub(crate) use requests::Admission;
pub(crate) use session::Session;
pub(crate) use texts::{Text, TextPage, Texts};
pub(crate) use upkeep::{OtherWork, UpkeepAction, sooner};
pub(crate) use watchdog::TICKS;

use crate::HAS_REROUTING;
use crate::collections::{Handle, List, Sequence, count_ones, ones};
use crate::counters::EndpointCounters;
use crate::driver::Ordered;
use crate::error::Reason;
use crate::id::{EndpointId, WorkerId};
use crate::index::{EndpointIndex, RemoteIndex};
use crate::lane::{Class, Lane, PostFlags};
use crate::region::RailSet;
use core::mem::discriminant;
use core::ops::Range;
use failure_log::FailureLog;
use flush::Visibility;
use notify::Outgoing;
use order::Order;
use queues::Queues;
use recovery::RetriedUnit;
use routing::Routing;
use watchdog::Watchdog;

pub(crate) struct Endpoint<'a> {
    id: EndpointId,
    session: Session,
    /// When the session must have left its state.
    deadline_us: Option<u64>,
    /// Whether the application knows of it.
    is_known: bool,
    /// Whether the peer has been told that a lane is connected here, so that it may be using the endpoint.
    is_reachable: bool,
    /// Whether the application has asked for a graceful close.
    was_closed: bool,
    peer: WorkerId,
    /// The peer's id for this endpoint.
    peer_endpoint: u64,
    parameters: Parameters,

    /// Its lanes in the worker's table.
    lanes: Range<u16>,
    /// Masks of the lanes that this side's work may take, of those that work, and of those that are both.
    usable: u64,
    working: u64,
    live: u64,
    /// The peer's rails that its lanes may face. Imports have a column of keys for each.
    peer_rails: RailSet,
    /// This side's rails that were down when it greeted.
    down_rails: RailSet,
    /// It has none unless it is on RDMA, and both sides can reroute.
    routing: [Option<Routing>; HAS_REROUTING as usize],
    /// The live lanes on which new work would pass nothing that waits.
    open: u64,
    /// Whether the first lane is among them, and no fence stands before new work either.
    is_clear: bool,
    /// How the next operation that needs no closer look is posted there.
    post_flags: PostFlags,
    /// The lanes that wait for their probation to begin.
    unproved: u64,
    /// The lane for the next piece of a long transfer.
    next_lane: u8,
    /// The lane that carries its notifications until it is retired, which keeps them in order.
    notification_lane: Option<u8>,
    /// What its one lane keeps in order, and so what may ride. With more lanes, nothing.
    ordered: Ordered,
    riders: Class,
    /// The longest native piece.
    piece_bytes: u32,

    order: Order,
    failure_log: FailureLog,
    queues: Queues,
    visibility: Visibility,
    /// Whether any of its lanes has lost units, which are posted before all else.
    has_lost_units: bool,
    retried: Option<RetriedUnit>,
    watchdog: Watchdog,
    /// These leave out the traffic of the present lanes, which keep their own.
    counters: EndpointCounters,
    /// The peer's regions that it has imported.
    pub imports: List<RemoteIndex>,
    /// The one notification whose fragments are not all in the outbox yet. Later notifications wait for it.
    outgoing: Option<Outgoing>,
    outbox: NotificationOutbox<'a>,
    inbox: NotificationInbox<'a>,
    /// Its session and its working lanes as [`review`](Self::review) last saw them.
    reviewed: (Session, u64),
}

impl<'a> Endpoint<'a> {
    /// The endpoint of a slot with no peer.
    pub const fn vacant(outbox: NotificationOutbox<'a>, inbox: NotificationInbox<'a>) -> Self {
        Self::new(EndpointId(Handle(0)), Session::Gone, Sequence(0), outbox, inbox)
    }

    const fn new(
        id: EndpointId,
        session: Session,
        start: Sequence,
        outbox: NotificationOutbox<'a>,
        inbox: NotificationInbox<'a>,
    ) -> Self {
        Self {
            id,
            session,
            deadline_us: None,
            is_known: false,
            is_reachable: false,
            was_closed: false,
            peer: WorkerId(0),
            peer_endpoint: 0,
            parameters: Parameters::NONE,
            lanes: 0..0,
            usable: 0,
            working: 0,
            live: 0,
            peer_rails: RailSet::EMPTY,
            down_rails: RailSet::EMPTY,
            routing: [const { None }; HAS_REROUTING as usize],
            open: 0,
            is_clear: false,
            post_flags: PostFlags::empty(),
            unproved: 0,
            next_lane: 0,
            notification_lane: None,
            ordered: Ordered::empty(),
            riders: Class::empty(),
            piece_bytes: 0,
            order: Order::new(start),
            failure_log: FailureLog::new(start),
            queues: Queues::EMPTY,
            visibility: Visibility::NONE,
            has_lost_units: false,
            retried: None,
            watchdog: Watchdog::NEW,
            counters: EndpointCounters::NONE,
            imports: List::EMPTY,
            outgoing: None,
            outbox,
            inbox,
            reviewed: (session, 0),
        }
    }

    pub const fn has_notification_rings(&self) -> bool {
        self.outbox.capacity() > 0
    }

    /// Gives the slot the storage for its notifications.
    pub const fn set_notification_rings(
        &mut self,
        outbox: NotificationOutbox<'a>,
        inbox: NotificationInbox<'a>,
    ) {
        (self.outbox, self.inbox) = (outbox, inbox);
    }

    /// Forgets the slot's last peer, keeps its storage, and waits for a greeting.
    pub fn begin(&mut self, id: EndpointId, start: Sequence, bounce_bytes: u32) {
        let mut outbox = core::mem::replace(&mut self.outbox, NotificationOutbox::new(&mut []));
        let mut inbox = core::mem::replace(&mut self.inbox, NotificationInbox::new(&mut []));
        outbox.start(start, 0);
        inbox.start(start, 0);
        *self = Self::new(id, Session::Listening, start, outbox, inbox);
        self.parameters.rendezvous_bytes = bounce_bytes;
    }

    /// Makes a new endpoint the caller.
    pub fn call(&mut self, callee: WorkerId) {
        debug_assert_eq!(self.session, Session::Listening);
        (self.session, self.peer, self.is_known) = (Session::Calling, callee, true);
    }

    /// Takes the lanes that have been set aside for it, before the parameters are known.
    pub fn set_lanes(&mut self, lanes: Range<u16>) {
        debug_assert!(matches!(self.session, Session::Calling | Session::Listening));
        self.lanes = lanes;
    }

    const fn enter(&mut self, session: Session) {
        (self.session, self.deadline_us) = (session, None);
        self.set_open(0);
    }

    #[inline(always)]
    const fn set_open(&mut self, open: u64) {
        (self.open, self.is_clear) = (open, open & 1 != 0 && self.order.is_clear());
        self.post_flags = PostFlags::empty();
    }

    const fn set_working(&mut self, ordinal: usize, is_working: bool) {
        self.working = self.working & !(1 << ordinal) | (is_working as u64) << ordinal;
        self.live = self.working & self.usable;
    }

    const fn set_usable(&mut self, usable: u64) {
        (self.usable, self.live) = (usable, self.working & usable);
        self.set_open(0);
    }

    /// Call this after every step. Returns whether the session has changed, or the set of lanes that work.
    #[inline]
    pub fn review(&mut self) -> bool {
        let is_held = self.session != Session::Open
            || self.has_lost_units
            || !self.order.is_whole()
            || self.queues.holds_all_lanes();
        self.set_open(if is_held { 0 } else { self.live & !self.queues.backlogged() });
        let (session, working) =
            core::mem::replace(&mut self.reviewed, (self.session, self.working));
        discriminant(&session) != discriminant(&self.session) || working != self.working
    }

    /// Has the next review see a change.
    const fn call_for_action(&mut self) {
        self.reviewed.1 = !self.working;
    }

    #[inline(always)]
    pub const fn fence(&mut self) {
        self.order.fence();
        self.is_clear = false;
    }

    pub const fn note_cancellation(&mut self) {
        self.counters.cancellations += 1;
    }

    pub fn note_slices(&mut self, count: u32) {
        self.counters.slices_peak = self.counters.slices_peak.max(count);
    }
}

/// What others may know of it.
impl Endpoint<'_> {
    pub const fn id(&self) -> EndpointId {
        self.id
    }

    #[inline(always)]
    pub const fn index(&self) -> EndpointIndex {
        EndpointIndex(self.id.0.index() as u16)
    }

    #[inline(always)]
    pub const fn session(&self) -> Session {
        self.session
    }

    pub const fn peer(&self) -> WorkerId {
        self.peer
    }

    pub const fn peer_endpoint(&self) -> u64 {
        self.peer_endpoint
    }

    #[inline(always)]
    pub const fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// Its lanes in the worker's table.
    #[inline(always)]
    pub const fn lanes(&self) -> Range<usize> {
        self.lanes.start as usize..self.lanes.end as usize
    }

    #[inline(always)]
    pub const fn live(&self) -> u64 {
        self.live
    }

    /// The lanes on which the peer is answered. They include the live ones.
    #[inline(always)]
    pub const fn working(&self) -> u64 {
        self.working
    }

    pub const fn down_rails(&self) -> RailSet {
        self.down_rails
    }

    pub const fn peer_rails(&self) -> RailSet {
        self.peer_rails
    }

    /// How many lanes its work may take.
    pub const fn lane_count(&self) -> u16 {
        count_ones(self.usable) as u16
    }

    /// Selects from the endpoint's `lanes` those that its work may take. There are none once it has given them back.
    pub fn usable_lanes<'l, 'u>(
        &self,
        lanes: &'l [Lane<'u>],
    ) -> impl Iterator<Item = &'l Lane<'u>> + use<'l, 'u> {
        ones(self.usable).filter_map(|ordinal| lanes.get(ordinal))
    }

    /// Their local rails.
    pub fn rails_of(&self, lanes: &[Lane]) -> RailSet {
        RailSet::of(self.usable_lanes(lanes).map(Lane::rail))
    }

    /// The longest native piece.
    #[inline(always)]
    pub const fn piece_bytes(&self) -> u32 {
        self.piece_bytes
    }

    /// The epoch that the next work joins.
    pub const fn epoch(&self) -> Sequence {
        self.order.current()
    }

    pub const fn counters(&self) -> EndpointCounters {
        self.counters
    }

    pub const fn pongs(&self) -> u64 {
        self.watchdog.pongs()
    }

    #[inline(always)]
    pub const fn has_lost_units(&self) -> bool {
        self.has_lost_units
    }

    /// Whether any of its work has not ended.
    #[inline]
    pub const fn has_work(&self) -> bool {
        !self.order.is_idle() || self.queues.has_parked()
    }

    /// At least as many as the request slots that its pending work has.
    pub const fn held(&self) -> u32 {
        self.order.active() + self.queues.parked_count()
    }

    /// Why it ends, once it has begun to.
    pub const fn ending(&self) -> Option<Reason> {
        if let Session::Ending(reason) | Session::Leaving(reason) = self.session {
            Some(reason)
        } else {
            None
        }
    }

    /// Whether all of its work has ended, and what that wrote is visible.
    pub fn is_settled(&self, lanes: &[Lane]) -> bool {
        !self.has_work() && self.visibility.is_complete(lanes)
    }

    /// Whether `progress` has anything to do for it besides polling.
    #[inline]
    pub fn needs_service(&self) -> bool {
        let has_work = self.queues.has_parked() || self.has_unparked_work();
        self.session == Session::Closing || self.session.has_lanes() && has_work
    }

    /// Whether only parked work waits, while software work is under way. If that cannot start now,
    /// it cannot before a step that ends the software work.
    pub fn waits_for_peer(&self) -> bool {
        let has_software = !self.order.is_native() && !self.queues.has_running();
        self.session == Session::Open && has_software && !self.has_unparked_work()
    }

    #[inline]
    fn has_unparked_work(&self) -> bool {
        let has_notifications = self.outbox.due().is_some()
            || self.inbox.credit_owed().is_some()
            || self.has_part_to_write();
        self.queues.has_ready() || self.has_lost_units || self.unproved != 0 || has_notifications
    }
}

//! All that a worker knows of one peer.
//!
//! Work that nothing holds up is posted at once, in a [`Burst`]. Other work becomes a request, and
//! passes through the endpoint's [queues](queues). Steps that need more than the endpoint's own
//! state are methods of [`Peer`], in the file of their concern.

mod burst;
mod failures;
mod flush;
mod handshake;
mod lanes;
mod ledger;
mod mailbox;
mod notify;
mod order;
mod peer;
mod queues;
mod recovery;
mod requests;
mod session;
mod terms;
mod upkeep;
mod watch;

pub(crate) use burst::Books;
pub(crate) use flush::Scope;
pub(crate) use handshake::{lanes_wanted, offers};
pub(crate) use mailbox::{Inbox, Letter, Outbox};
pub(crate) use peer::{Incoming, Peer, Shared, Violation, ensure};
pub(crate) use recovery::Wreck;
pub(crate) use requests::Admission;
pub(crate) use session::Session;
pub(crate) use terms::Terms;
pub(crate) use upkeep::{Errand, Others, sooner};
pub(crate) use watch::TICKS;

use crate::collections::{Handle, Sequence};
use crate::counters::EndpointCounters;
use crate::driver::Ordered;
use crate::id::{EndpointId, WorkerId};
use crate::index::EndpointIndex;
use crate::lane::{Class, Lane, Manner};
use core::mem::discriminant;
use core::ops::Range;
use flush::Proofs;
use ledger::Ledger;
use order::Order;
use queues::Queues;
use recovery::Suspect;
use watch::Watch;

pub(crate) struct Endpoint<'a> {
    id: EndpointId,
    session: Session,
    /// When the session must have left its state.
    deadline_us: Option<u64>,
    /// Whether the application knows of it.
    is_known: bool,
    /// Whether the application has asked for a graceful close.
    was_closed: bool,
    peer: WorkerId,
    /// The peer's id for this endpoint.
    peer_endpoint: u64,
    terms: Terms,

    /// Its lanes in the worker's table.
    lanes: Range<u16>,
    live: u64,
    /// The live lanes on which new work would pass nothing that waits.
    open: u64,
    /// Whether the first lane is among them, and no fence stands before new work either.
    is_clear: bool,
    /// How the next operation that needs no closer look is posted there.
    manner: Manner,
    /// The lanes that wait for their probation to begin.
    unproved: u64,
    /// The lane for the next piece of a long transfer.
    next_lane: u8,
    /// The lane that carries its notifications until it is retired, which keeps them in order.
    letter_lane: Option<u8>,
    /// What its one lane keeps in order, and so what may ride. With more lanes, nothing.
    ordered: Ordered,
    riders: Class,
    /// The longest native piece.
    piece_bytes: u32,

    order: Order,
    ledger: Ledger,
    queues: Queues,
    proofs: Proofs,
    /// Whether any of its lanes has lost units, which are posted before all else.
    has_lost_units: bool,
    suspect: Option<Suspect>,
    watch: Watch,
    /// Its lanes keep their own traffic.
    counters: EndpointCounters,
    outbox: Outbox<'a>,
    inbox: Inbox<'a>,
    /// Its session and its live lanes as [`review`](Self::review) last saw them.
    standing: (Session, u64),
}

impl<'a> Endpoint<'a> {
    /// That of a slot with no peer.
    pub const fn vacant(outbox: Outbox<'a>, inbox: Inbox<'a>) -> Self {
        Self::new(EndpointId(Handle(0)), Session::Gone, Sequence(0), outbox, inbox)
    }

    const fn new(
        id: EndpointId,
        session: Session,
        start: Sequence,
        outbox: Outbox<'a>,
        inbox: Inbox<'a>,
    ) -> Self {
        Self {
            id,
            session,
            deadline_us: None,
            is_known: false,
            was_closed: false,
            peer: WorkerId(0),
            peer_endpoint: 0,
            terms: Terms::NONE,
            lanes: 0..0,
            live: 0,
            open: 0,
            is_clear: false,
            manner: Manner::empty(),
            unproved: 0,
            next_lane: 0,
            letter_lane: None,
            ordered: Ordered::empty(),
            riders: Class::empty(),
            piece_bytes: 0,
            order: Order::new(start),
            ledger: Ledger::new(start),
            queues: Queues::EMPTY,
            proofs: Proofs::NONE,
            has_lost_units: false,
            suspect: None,
            watch: Watch::NEW,
            counters: EndpointCounters::NONE,
            outbox,
            inbox,
            standing: (session, 0),
        }
    }

    /// Gives the slot the storage for its notifications.
    pub const fn set_mailboxes(&mut self, outbox: Outbox<'a>, inbox: Inbox<'a>) {
        (self.outbox, self.inbox) = (outbox, inbox);
    }

    /// Forgets the slot's last peer, keeps its storage, and waits for a greeting.
    pub fn begin(&mut self, id: EndpointId, start: Sequence, bounce_bytes: u32) {
        let mut outbox = core::mem::replace(&mut self.outbox, Outbox::new(&mut []));
        let mut inbox = core::mem::replace(&mut self.inbox, Inbox::new(&mut []));
        outbox.start(start, 0);
        inbox.start(start, 0);
        *self = Self::new(id, Session::Listening, start, outbox, inbox);
        self.terms.rendezvous_bytes = bounce_bytes;
    }

    /// Makes a new endpoint the caller.
    pub fn call(&mut self, callee: WorkerId) {
        debug_assert_eq!(self.session, Session::Listening);
        (self.session, self.peer, self.is_known) = (Session::Calling, callee, true);
    }

    /// Takes the lanes that have been set aside for it, before the terms are known.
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
        self.manner = Manner::empty();
    }

    /// Call this after every step. Returns whether its session or its live lanes have changed.
    #[inline]
    pub fn review(&mut self) -> bool {
        let is_held = self.session != Session::Open
            || self.has_lost_units
            || !self.order.is_whole()
            || self.queues.holds_all_lanes();
        self.set_open(if is_held { 0 } else { self.live & !self.queues.backlogged() });
        let (session, live) = core::mem::replace(&mut self.standing, (self.session, self.live));
        discriminant(&session) != discriminant(&self.session) || live != self.live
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
    pub const fn terms(&self) -> &Terms {
        &self.terms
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
        self.watch.pongs()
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

    /// Whether all of its work has ended, and what that wrote is visible.
    pub fn is_settled(&self, lanes: &[Lane]) -> bool {
        !self.has_work() && self.proofs.is_calm(lanes)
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
        let has_mail = self.outbox.due().is_some() || self.inbox.credit_owed().is_some();
        self.queues.has_ready() || self.has_lost_units || self.unproved != 0 || has_mail
    }
}

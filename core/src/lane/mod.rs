//! One ordered queue to a peer, as the core keeps track of it.

mod burst;
mod copies;
mod device_writes;
mod hazards;
mod meter;
mod post;
mod state;
pub(crate) mod table;
mod unit;
mod units;

pub(crate) use burst::{DOORBELL_BYTES, LaneBurst, PieceLimits, PostFlags, Recorder};
pub(crate) use copies::{Copies, Sharing};
pub(crate) use hazards::{Class, Hazard};
pub(crate) use state::{LaneAction, LaneState, PROBE_TIMEOUT_US, StopCause};
pub(crate) use unit::{Owner, Role, Tasks, Unit, UnitId};
pub(crate) use units::Units;

use crate::collections::{List, Sequence};
use crate::counters::Traffic;
use crate::driver::{Cause, LaneId, Ordered};
use crate::index::{EndpointIndex, RequestIndex};
use crate::staging::IfStaging;
use crate::wire::RailPair;
use device_writes::DeviceWrites;
use hazards::Hazards;
use meter::LoadMeter;

/// Its public fields each keep their own invariant.
pub(crate) struct Lane<'a> {
    id: LaneId,
    owner: Option<EndpointIndex>,
    rail: u16,
    peer_rail: u16,
    /// Where imports keep their keys for that rail of the peer's.
    column: u8,
    /// The caller's word on the rails of its next generation.
    pub next_rails: Option<Option<RailPair>>,
    piece_limits: PieceLimits,
    /// The most native units that share a doorbell.
    units_per_doorbell: u32,
    /// The driver's unfinished work, unit for unit.
    pub posted: Units<'a>,
    /// Software work that the peer has not acknowledged.
    pub awaited: Units<'a>,
    /// Its endpoint's admitted requests that only this lane and some later ones suit.
    pub ready: List<RequestIndex>,
    pub state: LaneState,
    pub copies: IfStaging<Copies>,
    pub meter: LoadMeter,
    pub traffic: Traffic,
    /// Why it broke, with the device's code, if the application is told only once it is replaced.
    pub untold_failure: Option<(Cause, u8)>,
    device_writes: DeviceWrites,
    hazards: Hazards,
    /// Whether it has carried writes since its last probe, which the peer may not see yet.
    is_dirty: bool,
    /// How many units wait for a doorbell, or a few more.
    unrung: u32,
    /// Whether the driver has refused work while it had none, so that no event will tell of room.
    waits_for_room: bool,
    /// The oldest unfinished unit at the last tick, and for how many ticks it has been that.
    oldest: Sequence,
    still_ticks: u8,
}

impl<'a> Lane<'a> {
    pub const fn vacant() -> Self {
        Self::new(LaneId(0), &mut [], &mut [], Sequence(0))
    }

    pub const fn new(
        id: LaneId,
        posted: &'a mut [Unit],
        awaited: &'a mut [Unit],
        start: Sequence,
    ) -> Self {
        Self {
            id,
            owner: None,
            rail: 0,
            peer_rail: 0,
            column: 0,
            next_rails: None,
            piece_limits: PieceLimits::NONE,
            units_per_doorbell: (posted.len() as u32).div_ceil(burst::DOORBELLS_PER_RING),
            posted: Units::new(posted, start),
            awaited: Units::new(awaited, start),
            ready: List::EMPTY,
            state: LaneState::unused(),
            copies: IfStaging::new(Copies::NONE),
            meter: LoadMeter::NEW,
            traffic: Traffic::NONE,
            untold_failure: None,
            device_writes: DeviceWrites::new(),
            hazards: Hazards::new(start),
            is_dirty: false,
            unrung: 0,
            waits_for_room: false,
            oldest: start,
            still_ticks: 0,
        }
    }

    #[inline(always)]
    pub const fn id(&self) -> LaneId {
        self.id
    }

    /// The endpoint that it belongs to.
    #[inline(always)]
    pub const fn owner(&self) -> Option<EndpointIndex> {
        self.owner
    }

    #[inline(always)]
    pub const fn rail(&self) -> u16 {
        self.rail
    }

    pub const fn peer_rail(&self) -> u16 {
        self.peer_rail
    }

    #[inline(always)]
    pub const fn column(&self) -> u8 {
        self.column
    }

    #[inline(always)]
    pub const fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    /// Whether any of this side's work, or a probe, is in flight.
    #[inline(always)]
    pub const fn is_busy(&self) -> bool {
        !self.posted.is_empty() || !self.awaited.is_empty()
    }

    /// Its units, lost or in flight.
    pub fn units(&self) -> impl Iterator<Item = Unit> {
        self.posted.all().chain(self.awaited.all())
    }

    /// Its two rings, the one of software work first.
    pub const fn rings(&mut self) -> [&mut Units<'a>; 2] {
        [&mut self.awaited, &mut self.posted]
    }

    /// Has the lane's next generation join these two rails.
    pub const fn join(&mut self, rail: u16, peer_rail: u16, column: u8) {
        (self.rail, self.peer_rail, self.column) = (rail, peer_rail, column);
        (self.untold_failure, self.next_rails) = (None, None);
    }

    pub const fn set_piece_limits(&mut self, piece_limits: PieceLimits) {
        self.piece_limits = piece_limits;
    }

    /// Marks the lane as dirty, for a write outside a burst or in the place of a lane that was retired.
    pub const fn note_write(&mut self) {
        self.is_dirty = true;
    }

    /// The peer is known to have all that it has carried.
    pub const fn note_delivery(&mut self) {
        self.is_dirty = false;
    }

    /// Counts a tick. Returns for how many the driver has had work and has finished none.
    pub fn tick(&mut self) -> u8 {
        let has_moved =
            core::mem::replace(&mut self.oldest, self.posted.head()) != self.posted.head();
        self.still_ticks = if has_moved || self.posted.is_empty() {
            0
        } else {
            self.still_ticks.saturating_add(1)
        };
        self.still_ticks
    }

    /// What riding work of this class and epoch could overtake. Ask just before posting it.
    #[inline(always)]
    pub fn hazard(&mut self, class: Class, epoch: Sequence, ordered: Ordered) -> Hazard {
        self.hazards.find(class, epoch, ordered, &self.posted)
    }

    /// Whether it has refused work that only trying again will get posted, since no completion will come.
    pub const fn waits_for_room(&self) -> bool {
        self.waits_for_room
    }

    /// Call this before all that waits is tried again. What was refused earlier may never have been taken on.
    pub const fn forget_refusal(&mut self) {
        self.waits_for_room = false;
    }

    /// Forgets a generation that has nothing in flight. Closing it has landed its writes, those to
    /// devices too.
    pub fn reset(&mut self) {
        debug_assert!(!self.is_busy() && self.meter.load_bytes() == 0);
        (self.hazards, self.meter) = (Hazards::new(self.posted.tail()), LoadMeter::NEW);
        (self.device_writes, self.is_dirty, self.unrung) = (DeviceWrites::new(), false, 0);
    }
}

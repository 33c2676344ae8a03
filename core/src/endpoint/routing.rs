//! Changing the rails of an endpoint's lanes on RDMA, where addresses do not tell which two reach each other.
//!
//! The *base* lanes join the pairs of the parameters. One that fails its trial is paired anew, with a rail that no working
//! lane has. *Cross* lanes are opened on demand, between the rails that are nearest to two devices. The caller decides all
//! that, and tells the callee before the lane is next opened.
//!
//! A lane that begins late is *adopted* for this side's work once it has passed its trial.

use super::spare::Spare;
use super::{Endpoint, Peer, Session, UpkeepAction};
use crate::collections::ones;
use crate::driver::{Cause, Driver};
use crate::error::Reason;
use crate::lane::{Class, Lane, PROBE_TIMEOUT_US};
use crate::operation::Event;
use crate::region::{RailSet, Route};
use crate::wire::{LaneNews, RailPair};

/// The most cross lanes of an endpoint.
pub(super) const CROSS_LANES_MAX: u16 = 8;
/// A cross lane that has failed its trial this often shows that the fabric keeps rails apart.
const CROSS_STRIKES_MAX: u8 = 2;
/// How often a change that waits for a pause in the work looks for one.
const PAUSE_POLL_US: u64 = 1_000;

pub(super) struct Routing {
    pub is_caller: bool,
    /// This side's rails that its lanes may take.
    pub own_rails: RailSet,
    /// The lanes are these, in this order, and then perhaps a spare.
    base_lanes: u16,
    cross_lanes: u16,
    /// The pairs of rails between which cross lanes have been requested, and how many of those have been dealt with.
    requested: heapless::Vec<RailPair, { CROSS_LANES_MAX as usize }>,
    granted: usize,
    may_cross: bool,
    /// The RDMA lanes that are usable, or will be after the handover.
    pub adopted: u64,
    pub spare: Option<Spare>,
    /// When the endpoint is opened, although some of its lanes have not been tried.
    open_us: Option<u64>,
    probe_failure: Option<Cause>,
}

impl Routing {
    pub const fn new(
        is_caller: bool,
        own_rails: RailSet,
        [base_lanes, cross_lanes]: [u16; 2],
        adopted: u64,
        spare: Option<Spare>,
    ) -> Self {
        Self {
            is_caller,
            own_rails,
            base_lanes,
            cross_lanes,
            requested: heapless::Vec::new(),
            granted: 0,
            may_cross: cross_lanes > 0,
            adopted,
            spare,
            open_us: None,
            probe_failure: None,
        }
    }

    /// How many of the lanes are on RDMA. It is also the ordinal of the spare.
    pub const fn rdma_lanes(&self) -> usize {
        (self.base_lanes + self.cross_lanes) as usize
    }

    pub const fn rdma_mask(&self) -> u64 {
        u64::MAX >> (u64::BITS as usize - self.rdma_lanes())
    }

    /// This side's rail and the peer's.
    pub const fn ends(&self, RailPair { caller, callee }: RailPair) -> [u16; 2] {
        if self.is_caller { [caller, callee] } else { [callee, caller] }
    }

    const fn pair(&self, own: u16, peer: u16) -> RailPair {
        let [caller, callee] = self.ends(RailPair { caller: own, callee: peer });
        RailPair { caller, callee }
    }

    /// Notes a request for a cross lane. Returns whether it is a new one.
    fn request_lane(&mut self, pair: RailPair) -> bool {
        self.may_cross && !self.requested.contains(&pair) && self.requested.push(pair).is_ok()
    }
}

impl Endpoint<'_> {
    #[inline(always)]
    pub(super) fn routing(&self) -> Option<&Routing> {
        self.routing.first()?.as_ref()
    }

    #[inline(always)]
    pub(super) fn routing_mut(&mut self) -> Option<&mut Routing> {
        self.routing.first_mut()?.as_mut()
    }

    pub fn probe_failure(&self) -> Option<Cause> {
        self.routing()?.probe_failure
    }

    pub(super) fn note_probe_failure(&mut self, cause: Cause) {
        if let Some(routing) = self.routing_mut().filter(|_| cause != Cause::Stopped) {
            routing.probe_failure = Some(cause);
        }
    }

    /// Asks for a cross lane if a route has a far end on the lanes that `suit` it best. Returns whether that is news.
    #[inline(always)]
    pub(super) fn request_nearer_lane<M>(
        &mut self,
        lanes: &[Lane],
        suit: u64,
        route: Route<M>,
    ) -> bool {
        let [ours, theirs] = route.far_rails();
        let is_due = !ours.union(theirs).is_empty() && suit != 0;
        is_due && self.routing().is_some_and(|it| it.may_cross) && {
            let lane = &lanes[suit.trailing_zeros() as usize];
            (ours.contains(lane.rail()) || theirs.contains(lane.peer_rail()))
                && self.request_lane(lanes, ours, theirs)
        }
    }

    #[cold]
    fn request_lane(&mut self, lanes: &[Lane], far_here: RailSet, far_there: RailSet) -> bool {
        let (peer_rails, is_on_spare) = (self.peer_rails, self.is_on_spare());
        let Some(routing) = self.routing_mut().filter(|_| !is_on_spare) else { return false };
        let near = [routing.own_rails.without(far_here), peer_rails.without(far_there)];
        // A lane that is down for the moment counts, since it will work again.
        let exists = lanes[..routing.rdma_lanes()].iter().any(|lane| {
            !lane.state.is_unused()
                && near[0].contains(lane.rail())
                && near[1].contains(lane.peer_rail())
        });
        let [Some(own), Some(peer)] = near.map(|rails| rails.iter().next()) else { return false };
        let is_news = !exists && routing.request_lane(routing.pair(own as u16, peer as u16));
        if is_news {
            self.call_for_action();
        }
        is_news
    }

    fn allows(&self, pair: RailPair) -> bool {
        self.routing().is_some_and(|routing| {
            let [own, peer] = routing.ends(pair);
            routing.own_rails.contains(own) && self.peer_rails.contains(peer)
        })
    }

    /// Takes the callee's request for a cross lane.
    pub(super) fn hear_lane_request(&mut self, pair: RailPair) -> Result<(), Reason> {
        let is_allowed = self.allows(pair);
        let routing = self.routing_mut().filter(|it| is_allowed && it.is_caller);
        routing.map(|routing| _ = routing.request_lane(pair)).ok_or(Reason::Protocol)
    }

    /// The working lanes that this side's work does not take yet.
    fn unadopted(&self) -> u64 {
        self.routing().map_or(0, |it| self.working & it.rdma_mask() & !it.adopted)
    }

    /// Whether an endpoint with a live lane has waited long enough for its others.
    pub(super) fn has_waited_for_lanes(&mut self, now_us: u64, timeout_us: u64) -> bool {
        let open_us = now_us.saturating_add(PROBE_TIMEOUT_US.min(timeout_us / 4));
        self.routing_mut().is_some_and(|it| *it.open_us.get_or_insert(open_us) <= now_us)
    }

    /// When its routing must be looked at again.
    pub(super) fn routing_deadline_us(&self, now_us: u64) -> Option<u64> {
        let routing = self.routing()?;
        let is_busy = self.has_work() || !self.visibility.is_idle();
        if is_busy && (self.unadopted() != 0 || self.may_leave_spare()) {
            return Some(now_us.saturating_add(PAUSE_POLL_US));
        }
        let spare_us = routing.spare.as_ref().and_then(Spare::deadline_us);
        let due_us = if self.live == 0 { spare_us } else { routing.open_us };
        due_us.filter(|_| self.session == Session::Joining)
    }
}

impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    /// Makes the changes that are due, and says what the peer must be told.
    pub(super) fn routing_action(&mut self, now_us: u64) -> Option<UpkeepAction> {
        self.endpoint.routing()?;
        self.adopt_lanes();
        self.spare_action(now_us).or_else(|| self.grant_request())
    }

    fn adopt_lanes(&mut self) {
        let (lanes, endpoint) = (self.endpoint.unadopted(), &mut *self.endpoint);
        if lanes == 0 {
            return;
        }
        // Work that rides needs its endpoint to have one lane, for as long as it may be posted.
        endpoint.riders = Class::empty();
        if endpoint.order.is_riding() && !endpoint.order.is_idle() {
            return;
        }
        endpoint.routing_mut().into_iter().for_each(|routing| routing.adopted |= lanes);
        if !endpoint.is_on_spare() {
            self.reroute(self.endpoint.usable | lanes);
        }
    }

    /// Has this side's work take these lanes from now on.
    pub(super) fn reroute(&mut self, usable: u64) {
        self.endpoint.set_usable(usable);
        self.endpoint.visibility.note_other_lanes();
        self.fit_work_to_lanes();
        self.fit_imports();
        if self.endpoint.session == Session::Open {
            self.shared.events.push(Event::Rerouted { endpoint: self.endpoint.id });
        }
    }

    fn grant_request(&mut self) -> Option<UpkeepAction> {
        let routing = self.endpoint.routing_mut()?;
        let pair = *routing.requested.get(routing.granted).filter(|_| routing.may_cross)?;
        routing.granted += 1;
        if !routing.is_caller {
            return Some(UpkeepAction::LaneRequest(pair));
        }
        let mut cross = usize::from(routing.base_lanes)..routing.rdma_lanes();
        let ordinal = cross.find(|&ordinal| self.lanes[ordinal].state.is_unused())?;
        self.start_lane(ordinal, pair);
        Some(UpkeepAction::Tell(ordinal, LaneNews::Rails(Some(pair))))
    }

    /// The caller's choice for a lane that has just failed its trial, unless it is to be tried as it was.
    pub(super) fn pair_anew(&mut self, ordinal: usize) -> Option<LaneNews> {
        let (lane, peer_rails) = (&self.lanes[ordinal], self.endpoint.peer_rails);
        let routing = self.endpoint.routing_mut().filter(|it| it.is_caller)?;
        if !lane.state.is_on_trial() || lane.next_rails.is_some() {
            return None;
        }
        let next = if ordinal < routing.base_lanes.into() {
            let base = &self.lanes[..routing.base_lanes.into()];
            let proved = || base.iter().filter(|lane| !lane.state.is_on_trial());
            let free = |all: RailSet, rail: fn(&Lane) -> u16, own| {
                all.without(RailSet::of(proved().map(rail))).after(own).unwrap_or(own)
            };
            let (mut own, mut peer) = (lane.rail(), lane.peer_rail());
            // The side with fewer rails has a lane on each, so the other side's are gone through.
            match routing.own_rails.len() > peer_rails.len() {
                true => own = free(routing.own_rails, |lane| lane.rail(), own),
                false => peer = free(peer_rails, |lane| lane.peer_rail(), peer),
            }
            let is_other = (own, peer) != (lane.rail(), lane.peer_rail());
            Some(is_other.then(|| routing.pair(own, peer))?)
        } else {
            (lane.state.faults() + 1 >= CROSS_STRIKES_MAX).then(|| routing.may_cross = false)?;
            None
        };
        self.lanes[ordinal].next_rails = Some(next);
        Some(LaneNews::Rails(next))
    }

    /// Takes the caller's word on a lane's rails.
    pub(super) fn hear_rails(
        &mut self,
        ordinal: usize,
        pair: Option<RailPair>,
    ) -> Result<(), Reason> {
        let routing = self.endpoint.routing().filter(|it| !it.is_caller).ok_or(Reason::Protocol)?;
        let is_unused = self.lanes[ordinal].state.is_unused();
        match pair {
            _ if ordinal == routing.rdma_lanes() => self.start_spare(),
            Some(pair) if !self.endpoint.allows(pair) => return Err(Reason::Protocol),
            None if ordinal < routing.base_lanes.into() => return Err(Reason::Protocol),
            Some(pair) if is_unused => self.start_lane(ordinal, pair),
            _ => self.lanes[ordinal].next_rails = Some(pair),
        }
        Ok(())
    }

    /// Moves a lane that has just been renewed to the rails that the caller has named for it.
    pub(super) fn move_lane(&mut self, ordinal: usize) {
        let Some(routing) = self.endpoint.routing_mut() else { return };
        let Some(pair) = self.lanes[ordinal].next_rails.take() else { return };
        let ends = pair.map(|pair| routing.ends(pair));
        routing.adopted &= !(u64::from(pair.is_none()) << ordinal);
        let adopted = routing.adopted;
        self.leave_rail(ordinal);
        match ends {
            Some(ends) => self.join_rails(ordinal, ends),
            None => self.lanes[ordinal].state.shelve(),
        }
        if self.endpoint.usable >> ordinal & 1 != 0 {
            self.endpoint.set_usable(adopted);
            self.fit_imports();
        }
    }

    fn start_lane(&mut self, ordinal: usize, pair: RailPair) {
        let Some(routing) = self.endpoint.routing() else { return };
        self.join_rails(ordinal, routing.ends(pair));
        self.lanes[ordinal].state.start(true, true);
    }

    /// Whether each base lane has failed with every rail that it could have, or waits for one that is down.
    pub(super) fn has_tried_all_pairs(&self) -> bool {
        let Some(routing) = self.endpoint.routing() else { return true };
        let tries = routing.own_rails.len().max(self.endpoint.peer_rails.len());
        ones(routing.adopted)
            .map(|ordinal| &self.lanes[ordinal])
            .all(|lane| usize::from(lane.state.faults()) >= tries || self.waits_for_rail(lane))
    }

    pub(super) fn waits_for_rail(&self, lane: &Lane) -> bool {
        lane.state.is_untried() && !self.shared.rails[usize::from(lane.rail())].is_up()
    }
}

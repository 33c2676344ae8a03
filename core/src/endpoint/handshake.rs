//! The two greetings with which an endpoint begins.

use super::agreement::Agreement;
use super::pairing::Pairs;
use super::routing::CROSS_LANES_MAX;
use super::{Peer, Session, Shared};
use crate::collections::Sequence;
use crate::config::{LANES_PER_ENDPOINT_MAX, Limits, RAIL_CHOICES_MAX, VERSION_MIN};
use crate::driver::{Driver, Native, Ordered, Reach};
use crate::error::Reason;
use crate::lane::{Class, PieceLimits, table};
use crate::region::RailSet;
use crate::wire::{Greeting, GreetingOptions, RailOffer, RailOffers, RailPair, Rails};
use crate::{HAS_BATCHES, HAS_REROUTING};
use core::marker::PhantomData;

/// The cross lanes for device memory that has not been registered yet. A process mostly works one device.
const CROSS_LANES_AHEAD: u16 = 2;
/// A spare is mostly given back at once, so a table with lanes for so many endpoints can afford it.
const SPARE_ROOM_MIN: usize = 16;

/// The lanes to set aside before the parameters are known: those of the widest fabric, and on RDMA the cross lanes and a spare.
/// Those two must not take the room of other endpoints.
pub(crate) fn lanes_wanted<M>(
    shared: &Shared<impl Driver<M>, M>,
    limits: &Limits,
    lanes_per_rail: u16,
) -> u16 {
    let rails = offers(shared.rails, RailSet::EMPTY);
    let widest = rails.all().map(|rail| rails.on(rail.fabric).len()).max().unwrap_or(0);
    let mut wanted = widest * usize::from(lanes_per_rail);
    if HAS_REROUTING && let nics @ 1.. = rails.all().filter(|rail| rail.fabric.is_rdma()).count() {
        let share = limits.lanes / limits.endpoints;
        let has_room = wanted < share || SPARE_ROOM_MIN * wanted <= limits.lanes;
        wanted += usize::from(nics < shared.rails.len() && shared.config.falls_back && has_room);
        let cross = match (shared.regions.has_device_memory(), shared.config.expects_devices) {
            (true, _) => CROSS_LANES_MAX,
            (false, true) => CROSS_LANES_AHEAD,
            (false, false) => 0,
        };
        wanted += share.saturating_sub(wanted).min(cross.into());
    }
    wanted.min(LANES_PER_ENDPOINT_MAX.into()) as u16
}

/// What a greeting says of the rails, of which some are `down`.
pub(crate) const fn offers<D: Driver<M>, M>(rails: &[D], down: RailSet) -> EitherRails<'_, D, M> {
    EitherRails::Ours(rails, down, PhantomData)
}

/// The rails of either side as one type, so that agreeing is compiled once for both roles.
pub(crate) enum EitherRails<'a, D, M> {
    Ours(&'a [D], RailSet, PhantomData<M>),
    Theirs(RailOffers<'a>),
}

impl<D: Driver<M>, M> Rails for EitherRails<'_, D, M> {
    fn count(&self) -> usize {
        match self {
            Self::Ours(rails, ..) => rails.len(),
            Self::Theirs(rails) => rails.count(),
        }
    }

    #[inline(never)]
    fn get(&self, number: usize) -> RailOffer {
        let (rail, down) = match self {
            Self::Ours(rails, down, _) => (&rails[number], down),
            Self::Theirs(rails) => return rails.get(number),
        };
        let mut reach = rail.reach();
        if HAS_REROUTING {
            let is_down = down.contains(number as u16);
            reach.cost = if is_down { Reach::DOWN } else { reach.cost.min(Reach::LATE) };
        }
        RailOffer::new(rail.abilities(), reach)
    }
}

impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    /// This side's greeting. The callee's lanes and bounce buffers have been cut to the parameters by the time
    /// that it sends its own, which leads the caller to the same parameters.
    pub fn greeting(&mut self) -> Greeting {
        let config = &self.shared.config;
        // The parameters must follow from what was sent, whatever has been registered or has come up since.
        if HAS_REROUTING && self.endpoint.parameters.prefers_nic.is_none() {
            let down = (0..).zip(&*self.shared.rails).filter(|(_, rail)| !rail.is_up());
            self.endpoint.down_rails = RailSet::of(down.map(|(number, _)| number));
        }
        let (regions, parameters) = (&self.shared.regions, &mut self.endpoint.parameters);
        if crate::HAS_STAGING && parameters.prefers_nic.is_none() {
            *parameters.wants_all_nics.get_mut() = regions.has_device_memory();
        }
        let prefers_nic =
            *parameters.prefers_nic.get_or_insert(regions.has_unstaged_device_memory());
        let is_wide = config.expects_devices || parameters.wants_all_nics.get();
        let mut options = GreetingOptions::empty();
        options.set(GreetingOptions::NIC, prefers_nic);
        options.set(GreetingOptions::PARTS, HAS_BATCHES && config.joins_notifications);
        options.set(
            GreetingOptions::REROUTING,
            HAS_REROUTING && self.shared.remotes.columns() >= RAIL_CHOICES_MAX,
        );
        options.set(GreetingOptions::SPARE, HAS_REROUTING && config.falls_back);
        options.set(GreetingOptions::WIDE, HAS_REROUTING && is_wide);
        Greeting {
            version_min: VERSION_MIN,
            version_max: config.version_max,
            from: config.id,
            to: self.endpoint.peer,
            endpoint: self.endpoint.id.0.0,
            lanes_per_rail: config.lanes_per_rail,
            lanes: self.lanes.len() as u16,
            window: self.lanes.first().map_or(0, |lane| lane.awaited.capacity() as u16),
            fragments: self.endpoint.outbox.capacity(),
            first_fragment: Sequence(config.id.0 as u32),
            bounce_bytes: self.endpoint.parameters.rendezvous_bytes,
            options,
        }
    }

    /// Takes the peer's greeting, and sets the endpoint and its lanes up by the parameters.
    #[inline(never)]
    pub(super) fn agree(
        &mut self,
        theirs: &Greeting,
        their_rails: RailOffers,
    ) -> Result<(), Reason> {
        let ours = self.greeting();
        // Only the callee knows its alias, so each side checks for itself that it is the one meant.
        if theirs.to.0 != 0 && theirs.to != ours.from && Some(theirs.to) != self.shared.config.alias
        {
            return Err(Reason::WrongPeer);
        }
        let (is_caller, mut pairs) = (self.endpoint.session == Session::Called, Pairs::new());
        let Agreement { parameters, is_probed, lanes: count, usable, peer_rails, routing } = {
            let rails = offers(self.shared.rails, self.endpoint.down_rails);
            let (us, them) = ((&ours, &rails), (theirs, &EitherRails::Theirs(their_rails)));
            let (caller, callee) = if is_caller { (us, them) } else { (them, us) };
            Agreement::reach(caller, callee, is_caller, &mut pairs)?
        };

        let (lanes, unneeded) = core::mem::take(&mut self.lanes).split_at_mut(count.into());
        table::release(unneeded);
        self.lanes = lanes;
        let (endpoint, is_on_trial) = (&mut *self.endpoint, routing.is_some());
        endpoint.lanes.end = endpoint.lanes.start + count;
        (endpoint.peer, endpoint.peer_endpoint) = (theirs.from, theirs.endpoint);
        (endpoint.parameters, endpoint.peer_rails) = (parameters, peer_rails);
        if let Some(slot) = endpoint.routing.first_mut() {
            *slot = routing;
        }
        endpoint.outbox.start(ours.first_fragment, parameters.fragments);
        endpoint.inbox.start(theirs.first_fragment, parameters.fragments);
        endpoint.enter(if is_caller { Session::Joining } else { Session::Answering });
        endpoint.set_usable(usable);
        for (ordinal, pair) in (0..parameters.lanes.into()).zip(pairs.iter().cycle()) {
            let RailPair { caller, callee } = pair.rails;
            self.join_rails(ordinal, if is_caller { [caller, callee] } else { [callee, caller] });
            self.lanes[ordinal].state.start(is_probed, is_on_trial);
        }
        self.fit_work_to_lanes();
        Ok(())
    }

    /// Puts a lane on one of this side's rails, facing one of the peer's.
    pub(super) fn join_rails(&mut self, ordinal: usize, [rail, peer_rail]: [u16; 2]) {
        self.lanes[ordinal].join(rail, peer_rail, self.endpoint.peer_rails.rank(peer_rail));
        self.shared.rail_counters[usize::from(rail)].lanes += 1;
    }

    /// Works out how long its pieces are and what may ride, from the parameters and its usable lanes.
    pub(super) fn fit_work_to_lanes(&mut self) {
        let (endpoint, Shared { rails, config, .. }) = (&mut *self.endpoint, &*self.shared);
        let parameters = &endpoint.parameters;
        let longest = if parameters.native.contains(Native::TRANSFERS) {
            parameters.transfer_bytes_max
        } else {
            parameters.payload_bytes_max
        };
        // The endpoint's lanes may move to any of these rails.
        let own_rails = endpoint.routing().map_or(endpoint.rails_of(self.lanes), |it| it.own_rails);
        let abilities = || own_rails.iter().map(|rail| rails[rail].abilities());
        let (ordered, piece_bytes) = match endpoint.lane_count() {
            1 if endpoint.is_on_spare() => (Ordered::empty(), config.piece_bytes_max()),
            1 => (
                abilities().fold(Ordered::all(), |all, it| all & it.ordered),
                config.piece_bytes_max(),
            ),
            _ => (Ordered::empty(), config.slice_bytes_max),
        };
        let piece_bytes = piece_bytes.min(longest);
        let inline_bytes_max = abilities().map(|rail| rail.inline_bytes_max).min().unwrap_or(0);
        let piece_limits =
            PieceLimits { inline_bytes: inline_bytes_max.min(piece_bytes), piece_bytes };
        self.lanes.iter_mut().for_each(|lane| lane.set_piece_limits(piece_limits));
        endpoint.piece_bytes = piece_bytes;
        (endpoint.ordered, endpoint.riders) = (ordered, Class::following(ordered));
    }
}

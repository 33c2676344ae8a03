//! The two greetings with which an endpoint begins.

use super::terms::{Pairs, Rails};
use super::{Peer, Session, Terms};
use crate::collections::Sequence;
use crate::config::{LANES_PER_ENDPOINT_MAX, VERSION_MIN};
use crate::driver::{Driver, Native, Ordered};
use crate::error::Reason;
use crate::lane::{Class, Cuts, table};
use crate::wire::{Greeting, RailOffer, RailOffers};

/// The lanes to set aside before the terms are known. All of an endpoint's are on one fabric.
pub(crate) fn lanes_wanted<M>(rails: &[impl Driver<M>], lanes_per_rail: u16) -> u16 {
    let widest = offers(rails).map(|rail| offers(rails).on(rail.fabric).count()).max().unwrap_or(0);
    (widest as u16).saturating_mul(lanes_per_rail).min(LANES_PER_ENDPOINT_MAX)
}

pub(crate) fn offers<M>(rails: &[impl Driver<M>]) -> impl Rails {
    rails.iter().map(|rail| RailOffer::new(rail.abilities(), rail.reach()))
}

/// The rails of either side as one type, so that agreeing is compiled once for both roles.
#[derive(Clone)]
enum Side<'a, R> {
    Ours(R),
    Theirs(RailOffers<'a>),
}

impl<R: Rails> Iterator for Side<'_, R> {
    type Item = RailOffer;

    fn next(&mut self) -> Option<RailOffer> {
        match self {
            Self::Ours(rails) => rails.next(),
            Self::Theirs(rails) => rails.next(),
        }
    }
}

impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    /// This side's greeting. The callee's lanes and bounce buffers have been cut to the terms by the time
    /// that it sends its own, which leads the caller to the same terms.
    pub fn greeting(&mut self) -> Greeting {
        let config = &self.shared.config;
        // The terms must follow from what was sent, whatever has been registered since.
        let has_device_memory = self.shared.regions.has_device_memory();
        let prefers_nic = *self.endpoint.terms.prefers_nic.get_or_insert(has_device_memory);
        Greeting {
            version_min: VERSION_MIN,
            version_max: config.version_max,
            from: config.id,
            to: self.endpoint.peer,
            endpoint: self.endpoint.id.0.0,
            lanes_per_rail: config.lanes_per_rail,
            lanes: self.lanes.len() as u16,
            window: self.lanes.first().map_or(0, |lane| lane.awaited.capacity() as u16),
            letters: self.endpoint.outbox.capacity(),
            first_letter: Sequence(config.id.0 as u32),
            bounce_bytes: self.endpoint.terms.rendezvous_bytes,
            wishes: prefers_nic.into(),
        }
    }

    /// Takes the peer's greeting, and sets the endpoint and its lanes up by the terms.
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
        let (endpoint, rails) = (&mut *self.endpoint, &*self.shared.rails);
        let (us, them) = ((&ours, Side::Ours(offers(rails))), (theirs, Side::Theirs(their_rails)));
        let is_caller = endpoint.session == Session::Called;
        let (caller, callee) = if is_caller { (us, them) } else { (them, us) };
        let mut pairs = Pairs::new();
        let terms = Terms::agree(caller, callee, &mut pairs)?;

        let (lanes, spare) = self.lanes.split_at_mut(terms.lanes.into());
        table::release(spare);
        for (lane, pair) in lanes.iter_mut().zip(pairs.iter().cycle()) {
            let (rail, peer_rail) =
                if is_caller { (pair.caller, pair.callee) } else { (pair.callee, pair.caller) };
            lane.begin(rail, peer_rail);
        }
        endpoint.lanes.end = endpoint.lanes.start + terms.lanes;

        let abilities = || lanes.iter().map(|lane| rails[usize::from(lane.rail())].abilities());
        let longest = if terms.native.contains(Native::TRANSFERS) {
            terms.transfer_bytes_max
        } else {
            terms.payload_bytes_max
        };
        let (ordered, piece_bytes) = match abilities().next() {
            Some(only) if lanes.len() == 1 => (only.ordered, longest),
            _ => (Ordered::empty(), longest.min(self.shared.config.slice_bytes_max)),
        };
        let inline_bytes_max = abilities().map(|rail| rail.inline_bytes_max).min().unwrap_or(0);
        let cuts = Cuts { inline_bytes: inline_bytes_max.min(piece_bytes), piece_bytes };
        lanes.iter_mut().for_each(|lane| lane.set_cuts(cuts));
        endpoint.piece_bytes = piece_bytes;
        (endpoint.ordered, endpoint.riders) = (ordered, Class::following(ordered));
        (endpoint.peer, endpoint.peer_endpoint, endpoint.terms) =
            (theirs.from, theirs.endpoint, terms);
        endpoint.outbox.start(ours.first_letter, terms.letters);
        endpoint.inbox.start(theirs.first_letter, terms.letters);
        endpoint.enter(if is_caller { Session::Joining } else { Session::Answering });
        Ok(())
    }
}

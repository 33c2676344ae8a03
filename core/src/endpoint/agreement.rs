//! How an endpoint's lanes are laid out. Each side derives the same from the two greetings.

use super::pairing::Pairs;
use super::parameters::{Parameters, weaker};
use super::routing::{CROSS_LANES_MAX, Routing};
use super::spare::Spare;
use crate::HAS_REROUTING;
use crate::config::RAIL_CHOICES_MAX;
use crate::error::Reason;
use crate::region::RailSet;
use crate::wire::{Greeting, GreetingOptions, RailOffer, RailPair, Rails};

pub(super) struct Agreement {
    /// The parameters that hold at first.
    pub parameters: Parameters,
    /// Whether its first lanes are on RDMA, and so begin on probation.
    pub is_probed: bool,
    /// How many lanes there are in all, and those that this side's work takes at first.
    pub lanes: u16,
    pub usable: u64,
    pub peer_rails: RailSet,
    pub routing: Option<Routing>,
}

impl Agreement {
    /// `pairs`, which is empty, gets the rails of the first lanes.
    #[inline(always)]
    pub fn reach<R: Rails>(
        caller: (&Greeting, &R),
        callee: (&Greeting, &R),
        is_caller: bool,
        pairs: &mut Pairs,
    ) -> Result<Self, Reason> {
        let (mut parameters, weakest) = Parameters::agree(caller, callee, pairs)?;
        let theirs = if is_caller { callee.0 } else { caller.0 };
        parameters.peer_joins_parts = theirs.options.contains(GreetingOptions::PARTS);
        pairs.truncate(parameters.lanes.into());
        let paired = |of_caller: bool| {
            let rail = |RailPair { caller, callee }| if of_caller { caller } else { callee };
            RailSet::of(pairs.iter().map(|pair| rail(pair.rails)))
        };
        let (base, is_probed) = (parameters.lanes, parameters.is_rdma);
        let both = caller.0.options & callee.0.options;
        if !(HAS_REROUTING && parameters.is_rdma && both.contains(GreetingOptions::REROUTING)) {
            let (usable, peer_rails) = (u64::MAX >> (64 - base), paired(!is_caller));
            return Ok(Self {
                parameters,
                is_probed,
                lanes: base,
                usable,
                peer_rails,
                routing: None,
            });
        }

        let spare = spare_parameters(caller, callee, &mut parameters);
        let left = caller.0.lanes.min(callee.0.lanes) - base - u16::from(spare.is_some());
        let has_devices = (caller.0.options | callee.0.options)
            .intersects(GreetingOptions::NIC | GreetingOptions::WIDE);
        let cross = if has_devices { left.min(CROSS_LANES_MAX) } else { 0 };
        let up = pairs.iter().cycle().take(base.into()).map(|pair| !pair.is_down());
        let adopted = (0..).zip(up).fold(0, |mask, (at, is_up)| mask | u64::from(is_up) << at);
        let (lanes, usable) = match spare {
            Some(_) => (base + cross + 1, 1 << (base + cross)),
            None if adopted == 0 => return Err(Reason::NoLane),
            None => (base + cross, adopted),
        };
        let spare =
            spare.map(|(pair, own)| Spare::new(pair, core::mem::replace(&mut parameters, own)));
        let (callers, callees) =
            (choices(caller.1, paired(true), weakest), choices(callee.1, paired(false), weakest));
        let (own_rails, peer_rails) =
            if is_caller { (callers, callees) } else { (callees, callers) };
        let routing = Some(Routing::new(is_caller, own_rails, [base, cross], adopted, spare));
        Ok(Self { parameters, is_probed, lanes, usable, peer_rails, routing })
    }
}

/// The rails and the parameters of a spare lane beside RDMA lanes that have these `parameters`, if both sides want one and have
/// room. Both sets of parameters then allow what the peer may send under the other.
fn spare_parameters(
    (caller, caller_rails): (&Greeting, &impl Rails),
    (callee, callee_rails): (&Greeting, &impl Rails),
    parameters: &mut Parameters,
) -> Option<(RailPair, Parameters)> {
    let is_wanted = (caller.options & callee.options).contains(GreetingOptions::SPARE);
    let plain = (0..).zip(caller_rails.all()).filter(|(_, rail)| rail.native.is_empty());
    let mut candidates =
        plain.filter(|_| is_wanted && caller.lanes.min(callee.lanes) > parameters.lanes);
    let (pair, weakest) = candidates.find_map(|(caller, ours)| {
        let callee = callee_rails.on(ours.fabric).iter().next()?;
        let (callee, theirs) = (callee as u16, callee_rails.get(callee));
        (!ours.fabric.is_rdma()).then(|| (RailPair { caller, callee }, weaker(ours, theirs)))
    })?;
    let spare = parameters.on(weakest, caller, callee).ok()?;
    parameters.fragments = parameters.fragments.min(spare.fragments);
    parameters.peer_window = parameters.window.max(spare.window);
    parameters.peer_payload_bytes_max = parameters.payload_bytes_max.max(spare.payload_bytes_max);
    let Parameters { fragments, peer_window, peer_payload_bytes_max, rendezvous_bytes, .. } =
        *parameters;
    Some((
        pair,
        Parameters { fragments, peer_window, peer_payload_bytes_max, rendezvous_bytes, ..spare },
    ))
}

/// A side's rails that are `paired`, and others that could take their place, up to as many as every import has keys for.
fn choices(rails: &impl Rails, mut paired: RailSet, weakest: RailOffer) -> RailSet {
    let can_serve = |(_, rail): &(u16, RailOffer)| {
        rail.fabric == weakest.fabric && weaker(weakest, *rail) == weakest
    };
    for (number, _) in (0..).zip(rails.all()).filter(can_serve) {
        if paired.len() < RAIL_CHOICES_MAX {
            paired.insert(number);
        }
    }
    paired
}

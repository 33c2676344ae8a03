//! What two workers agree on. Each derives it from the same two greetings.

use crate::HAS_REROUTING;

use crate::driver::{Native, PAYLOAD_BYTES_MIN};
use crate::error::Reason;
use crate::staging::IfStaging;
use crate::wire::{Greeting, GreetingOptions, RailOffer, Rails};

use super::pairing::{self, Pair, PairingRules, Pairs};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameters {
    pub version: u8,
    pub native: Native,
    /// Whether a NIC moves the bytes, so that posting takes no longer for more of them.
    pub is_rdma: bool,
    pub lanes: u16,
    pub transfer_bytes_max: u32,
    pub payload_bytes_max: u32,
    /// The size of a rendezvous piece, or 0 if there is no rendezvous.
    pub rendezvous_bytes: u32,
    /// The software pieces that each side may have unacknowledged on a lane. It is 0 if a side takes no messages.
    pub window: u16,
    /// The most of those that the peer may have, and their longest payload. It may leave a spare lane later than this side.
    pub peer_window: u16,
    pub peer_payload_bytes_max: u32,
    /// The notifications that each side may have unread.
    pub fragments: u16,
    /// Whether the peer takes notifications in parts.
    pub peer_joins_parts: bool,
    /// Whether a NIC's fabric comes first. From this side's greeting on it is this side's option, and once both have
    /// greeted it holds if either has asked for it.
    pub prefers_nic: Option<bool>,
    /// Whether the NICs of other NUMA nodes get lanes too, for the sake of staged memory. It is agreed as `prefers_nic`
    /// is.
    pub wants_all_nics: IfStaging<bool>,
}

impl Parameters {
    pub const NONE: Self = Self {
        version: 0,
        native: Native::empty(),
        is_rdma: false,
        lanes: 0,
        transfer_bytes_max: 0,
        payload_bytes_max: 0,
        rendezvous_bytes: 0,
        window: 0,
        peer_window: 0,
        peer_payload_bytes_max: 0,
        fragments: 0,
        peer_joins_parts: false,
        prefers_nic: None,
        wants_all_nics: IfStaging::new(false),
    };

    /// The parameters, and what all of their rails can do. `pairs`, which is empty, gets the rails over which the lanes are dealt out.
    pub fn agree(
        (caller, caller_rails): (&Greeting, &impl Rails),
        (callee, callee_rails): (&Greeting, &impl Rails),
        pairs: &mut Pairs,
    ) -> Result<(Self, RailOffer), Reason> {
        let version = caller.version_max.min(callee.version_max);
        if version < caller.version_min.max(callee.version_min) {
            return Err(Reason::NoCommonVersion);
        }
        let (either, both) = (caller.options | callee.options, caller.options & callee.options);
        let prefers_nic = either.contains(GreetingOptions::NIC);
        let reroutes = HAS_REROUTING && both.contains(GreetingOptions::REROUTING);
        let is_wide = prefers_nic || reroutes && either.contains(GreetingOptions::WIDE);
        let try_fabric = |fabric, pairs: &mut Pairs| {
            let rules = PairingRules { is_wide, both_reroute: reroutes };
            pairs.clear();
            pairing::pair(caller_rails, callee_rails, fabric, rules, pairs);
            pairs.first().is_some_and(|best| !(reroutes && best.is_down()))
        };
        // Where a NIC is preferred, its fabrics are tried in a round of their own.
        let first = (usize::from(!prefers_nic)..2).find_map(|round| {
            let mut rails = caller_rails.all().filter(|rail| round == 1 || rail.fabric.is_rdma());
            rails.find(|rail| try_fabric(rail.fabric, pairs))
        });
        let first = first.ok_or(Reason::NoCommonFabric)?;
        // With a spare lane on that fabric, the endpoint can wait for RDMA ports that are down.
        if reroutes && both.contains(GreetingOptions::SPARE) && first.native.is_empty() {
            let better = caller_rails.all().take_while(|rail| rail.fabric != first.fabric);
            if !better.filter(|rail| rail.fabric.is_rdma()).any(|rail| {
                try_fabric(rail.fabric, pairs);
                !pairs.is_empty()
            }) {
                try_fabric(first.fabric, pairs);
            }
        }

        let wanted = (pairs.len() as u16).saturating_mul(caller.lanes_per_rail);
        let lanes = wanted.min(caller.lanes).min(callee.lanes);
        let weakest = pairs
            .iter()
            .take(lanes.into())
            .map(|Pair { rails, .. }| {
                weaker(caller_rails.get(rails.caller.into()), callee_rails.get(rails.callee.into()))
            })
            .reduce(weaker);
        let weakest = weakest.ok_or(Reason::NoRoom)?;
        let parameters = Self {
            version,
            lanes,
            prefers_nic: Some(prefers_nic),
            wants_all_nics: IfStaging::new(either.contains(GreetingOptions::WIDE)),
            ..Self::NONE
        };
        Ok((parameters.on(weakest, caller, callee)?, weakest))
    }

    /// These parameters, with all that follows from the weakest of the rails.
    pub fn on(
        self,
        weakest: RailOffer,
        caller: &Greeting,
        callee: &Greeting,
    ) -> Result<Self, Reason> {
        let RailOffer {
            fabric, native, transfer_bytes_max, payload_bytes_max, receive_depth, ..
        } = weakest;
        // All that a side may be sent while it isn't polling must fit its lane: a fragment and a
        // credit for each notification, and an ask, a reply and a completion header for each piece.
        let fragments = caller.fragments.min(callee.fragments).min(receive_depth / 4);
        let window = caller.window.min(callee.window).min((receive_depth - 2 * fragments) / 3);
        let has_transfers = native.contains(Native::TRANSFERS);
        let is_one_sided = has_transfers && receive_depth == 0;
        if window == 0 && !is_one_sided
            || (payload_bytes_max as usize) < PAYLOAD_BYTES_MIN
            || has_transfers && transfer_bytes_max == 0
        {
            return Err(Reason::Protocol);
        }
        let rendezvous_bytes = if self.version >= 2 && has_transfers && !is_one_sided {
            caller.bounce_bytes.min(callee.bounce_bytes).min(transfer_bytes_max)
        } else {
            0
        };
        Ok(Self {
            native,
            is_rdma: fabric.is_rdma(),
            transfer_bytes_max,
            payload_bytes_max,
            rendezvous_bytes,
            window,
            peer_window: window,
            peer_payload_bytes_max: payload_bytes_max,
            fragments,
            ..self
        })
    }
}

/// What two rails can both do.
pub(super) fn weaker(one: RailOffer, other: RailOffer) -> RailOffer {
    RailOffer {
        native: one.native & other.native,
        transfer_bytes_max: one.transfer_bytes_max.min(other.transfer_bytes_max),
        payload_bytes_max: one.payload_bytes_max.min(other.payload_bytes_max),
        receive_depth: one.receive_depth.min(other.receive_depth),
        ..one
    }
}

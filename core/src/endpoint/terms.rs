//! What two workers agree on. Each derives it from the same two greetings.

mod pairing;

use crate::config::RAILS_MAX;
use crate::driver::{Fabric, Native, PAYLOAD_BYTES_MIN, Reach};
use crate::error::Reason;
use crate::wire::{Greeting, RailOffer};
pub(super) use pairing::Pairs;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub version: u8,
    pub native: Native,
    pub lanes: u16,
    pub transfer_bytes_max: u32,
    pub payload_bytes_max: u32,
    /// The size of a rendezvous piece, or 0 if there is no rendezvous.
    pub rendezvous_bytes: u32,
    /// The software pieces that each side may have unacknowledged on a lane.
    pub window: u16,
    /// The notifications that each side may have unread.
    pub letters: u16,
    /// Whether a NIC's fabric comes first. It is this side's wish from its greeting on, and then either's.
    pub prefers_nic: Option<bool>,
}

/// A side's rails, in its order of preference.
pub(crate) trait Rails: Iterator<Item = RailOffer> + Clone {
    /// Those on `fabric`, with their numbers.
    fn on(self, fabric: Fabric) -> impl Iterator<Item = (u16, Reach)> + Clone {
        let numbered = (0..RAILS_MAX as u16).zip(self);
        numbered.filter_map(move |(number, rail)| {
            (rail.fabric == fabric).then_some((number, rail.reach))
        })
    }
}

impl<R: Iterator<Item = RailOffer> + Clone> Rails for R {}

impl Terms {
    pub const NONE: Self = Self {
        version: 0,
        native: Native::empty(),
        lanes: 0,
        transfer_bytes_max: 0,
        payload_bytes_max: 0,
        rendezvous_bytes: 0,
        window: 0,
        letters: 0,
        prefers_nic: None,
    };

    /// The terms. `pairs`, which is empty, gets the rails over which the lanes are dealt out.
    pub fn agree(
        (caller, caller_rails): (&Greeting, impl Rails),
        (callee, callee_rails): (&Greeting, impl Rails),
        pairs: &mut Pairs,
    ) -> Result<Self, Reason> {
        let version = caller.version_max.min(callee.version_max);
        if version < caller.version_min.max(callee.version_min) {
            return Err(Reason::NoCommonVersion);
        }
        let prefers_nic = (caller.wishes | callee.wishes) & 1 != 0;
        let is_wished = |rail: &RailOffer| {
            prefers_nic && matches!(rail.fabric, Fabric::INFINIBAND | Fabric::ROCE)
        };
        let wished = caller_rails.clone().filter(is_wished);
        let mut fabrics = wished.chain(caller_rails.clone()).map(|rail| rail.fabric);
        while pairs.is_empty() {
            let fabric = fabrics.next().ok_or(Reason::NoCommonFabric)?;
            pairing::pair(caller_rails.clone(), callee_rails.clone(), fabric, prefers_nic, pairs);
        }

        let wanted = (pairs.len() as u16).saturating_mul(caller.lanes_per_rail);
        let lanes = wanted.min(caller.lanes).min(callee.lanes);
        let weakest = pairs
            .iter()
            .take(lanes.into())
            .filter_map(|pair| {
                let caller = caller_rails.clone().nth(pair.caller.into())?;
                Some(weaker(caller, callee_rails.clone().nth(pair.callee.into())?))
            })
            .reduce(weaker);
        let RailOffer { native, transfer_bytes_max, payload_bytes_max, receive_depth, .. } =
            weakest.ok_or(Reason::NoRoom)?;

        // All that a side may be sent while it isn't polling must fit its lane: a letter and a
        // credit for each notification, and an ask, a reply and a completion header for each piece.
        let letters = caller.letters.min(callee.letters).min(receive_depth / 4);
        let window = caller.window.min(callee.window).min((receive_depth - 2 * letters) / 3);
        let has_transfers = native.contains(Native::TRANSFERS);
        if window == 0
            || (payload_bytes_max as usize) < PAYLOAD_BYTES_MIN
            || has_transfers && transfer_bytes_max == 0
        {
            return Err(Reason::Protocol);
        }
        let rendezvous_bytes = if version >= 2 && has_transfers {
            caller.bounce_bytes.min(callee.bounce_bytes).min(transfer_bytes_max)
        } else {
            0
        };
        Ok(Self {
            version,
            native,
            lanes,
            transfer_bytes_max,
            payload_bytes_max,
            rendezvous_bytes,
            window,
            letters,
            prefers_nic: Some(prefers_nic),
        })
    }
}

/// What two rails can both do.
fn weaker(one: RailOffer, other: RailOffer) -> RailOffer {
    RailOffer {
        native: one.native & other.native,
        transfer_bytes_max: one.transfer_bytes_max.min(other.transfer_bytes_max),
        payload_bytes_max: one.payload_bytes_max.min(other.payload_bytes_max),
        receive_depth: one.receive_depth.min(other.receive_depth),
        ..one
    }
}

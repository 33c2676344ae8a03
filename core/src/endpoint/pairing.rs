//! Which rail of the caller faces which of the callee.

use crate::HAS_REROUTING;
use crate::config::RAILS_MAX;
use crate::driver::{Fabric, Reach};
use crate::region::RailSet;
use crate::wire::{RailPair, Rails};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pair {
    pub rails: RailPair,
    /// The cost of the dearer rail.
    cost: u8,
    /// Whether the two share no subnet, so that only a router can join them.
    is_routed: bool,
    /// Pairs get lanes in the order of these: those that are down come last, and those with a side's first rail first.
    rank: u8,
}

impl Pair {
    /// Whether one of the two is down.
    pub const fn is_down(&self) -> bool {
        HAS_REROUTING && self.cost == Reach::DOWN
    }
}

pub(crate) type Pairs = heapless::Vec<Pair, RAILS_MAX>;

/// What both sides' greetings say of how rails are paired.
#[derive(Clone, Copy)]
pub(super) struct PairingRules {
    /// Pairs that cost 1 more than the best get lanes too, since they may be the nearest to a device's memory.
    pub is_wide: bool,
    pub both_reroute: bool,
}

impl PairingRules {
    /// Whether a wrong guess can be put right, and a lane can wait for a rail that is down.
    #[inline(always)]
    pub const fn reroutes(self) -> bool {
        HAS_REROUTING && self.both_reroute
    }
}

/// Fills `pairs`, which is empty, with those on `fabric` that get lanes. No rail is in two.
pub(super) fn pair(
    caller: &impl Rails,
    callee: &impl Rails,
    fabric: Fabric,
    rules: PairingRules,
    pairs: &mut Pairs,
) {
    let (callers, callees) = (caller.on(fabric), callee.on(fabric));
    match_up((caller, callers), (callee, callees), rules, pairs);

    let (direct, routed) =
        (cost_max(pairs, false, rules.is_wide), cost_max(pairs, true, rules.is_wide));
    // A shared subnet is the only evidence of a path. Routes are tried as well if they promise more.
    let routed = routed.filter(|&routed| direct.is_none_or(|direct| routed + 1 < direct));
    // The pairs that are kept are sorted into the front. The library's sort would cost firmware 3 KiB of code, and recurses.
    let mut kept = 0;
    for next in 0..pairs.len() {
        let mut pair = pairs[next];
        let RailPair { caller, callee } = pair.rails;
        // A side's first rail does its atomics, so it is kept whatever it costs.
        let is_later = [callers.has_before(caller), callees.has_before(callee)];
        let cost_max = if pair.is_routed { routed } else { direct };
        if rules.reroutes() && pair.cost >= Reach::LATE
            || cost_max.is_some_and(|max| u16::from(pair.cost) <= max || is_later != [true; 2])
        {
            let marks = [rules.reroutes() && pair.is_down(), is_later[0], is_later[1]];
            let class = marks.iter().fold(0, |class, &mark| 2 * class + u8::from(mark));
            pair.rank = class * RAILS_MAX as u8 + caller as u8;
            for other in &mut pairs[..kept] {
                if pair.rank < other.rank {
                    core::mem::swap(&mut pair, other);
                }
            }
            (pairs[kept], kept) = (pair, kept + 1);
        }
    }
    pairs.truncate(kept);
}

/// Gives each rail the likeliest partner that is still free. Each side comes with its rails on the fabric.
fn match_up(
    (caller_rails, mut callers): (&impl Rails, RailSet),
    (callee_rails, mut callees): (&impl Rails, RailSet),
    rules: PairingRules,
    pairs: &mut Pairs,
) {
    let has_twin = |&caller: &usize| {
        let slot = caller_rails.get(caller).reach.slot;
        slot != 0 && callees.iter().any(|callee| callee_rails.get(callee).reach.slot == slot)
    };
    let by_slot = rules.reroutes()
        && 2 * callers.iter().filter(has_twin).count() > callers.len().min(callees.len());
    // Machines of one make are cabled alike. Between others, places are only a guess.
    let are_alike = rules.reroutes() || callers.len() == callees.len();
    for round in 0..4 {
        let (is_routed, by_position) = (round >= 2, are_alike && round % 2 == 0);
        for caller in callers.iter() {
            let ours = caller_rails.get(caller).reach;
            for callee in callees.iter() {
                let theirs = callee_rails.get(callee).reach;
                let cost = ours.cost.max(theirs.cost);
                // A port that was down has no subnet, and only its position tells of its partner.
                let is_down = rules.reroutes() && cost >= Reach::LATE;
                let is_opposite =
                    if by_slot { ours.slot == theirs.slot } else { ours.place == theirs.place };
                if (is_routed || ours.shares_subnet(&theirs) || is_down)
                    && (if by_position { is_opposite } else { is_routed || !is_down })
                {
                    let rails = RailPair { caller: caller as u16, callee: callee as u16 };
                    callers.remove(rails.caller);
                    callees.remove(rails.callee);
                    _ = pairs.push(Pair { rails, cost, is_routed, rank: 0 });
                    break;
                }
            }
        }
    }
}

/// The highest cost at which the routed pairs, or the others, are worth a lane: see [`Reach::cost`].
fn cost_max(pairs: &[Pair], is_routed: bool, is_wide: bool) -> Option<u16> {
    let costs = pairs.iter().filter(|pair| pair.is_routed == is_routed).map(|pair| pair.cost);
    let lowest = costs.clone().min()?;
    Some(
        u16::from(lowest) + u16::from(is_wide || costs.filter(|&cost| cost == lowest).count() == 1),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::Native;
    use crate::wire::RailOffer;

    /// A rail's subnet, its place and its cost. A place above 15 has its slot in the upper bits.
    type Rail = (u32, u8, u8);

    const FIXED: PairingRules = PairingRules { is_wide: false, both_reroute: false };
    const REROUTING: PairingRules = PairingRules { both_reroute: true, ..FIXED };

    #[track_caller]
    fn assert_pairs(caller: &[Rail], callee: &[Rail], expected: &[(u16, u16)]) {
        assert_pairs_if(FIXED, caller, callee, expected);
    }

    #[track_caller]
    fn assert_pairs_if(
        rules: PairingRules,
        caller: &[Rail],
        callee: &[Rail],
        expected: &[(u16, u16)],
    ) {
        let offer = |&(subnet, place, cost): &Rail| RailOffer {
            fabric: Fabric::ROCE,
            native: Native::all(),
            transfer_bytes_max: 1,
            payload_bytes_max: 1,
            receive_depth: 1,
            reach: Reach { subnets: [subnet, 0], place: place & 15, slot: place >> 4, cost },
        };
        let mut pairs = Pairs::new();
        let [caller, callee]: [heapless::Vec<_, 40>; 2] =
            [caller, callee].map(|rails| rails.iter().map(offer).collect());
        pair(&&caller[..], &&callee[..], Fabric::ROCE, rules, &mut pairs);
        let found = pairs.iter().map(|pair| (pair.rails.caller, pair.rails.callee));
        assert!(found.eq(expected.iter().copied()), "{pairs:?}");
    }

    #[test]
    fn rails_that_say_nothing_face_each_other_in_order() {
        assert_pairs(&[(0, 0, 0); 3], &[(0, 0, 0); 2], &[(0, 0), (1, 1)]);
        assert_pairs(&[(0, 0, 0)], &[], &[]);
    }

    #[test]
    fn a_shared_subnet_beats_order_and_place() {
        assert_pairs(&[(7, 0, 0), (8, 1, 0)], &[(8, 0, 0), (7, 1, 0)], &[(0, 1), (1, 0)]);
    }

    #[test]
    fn a_rail_on_a_subnet_that_the_peer_lacks_gets_no_lane() {
        assert_pairs(&[(7, 0, 0), (8, 1, 0)], &[(9, 0, 0), (8, 1, 0)], &[(1, 1)]);
    }

    #[test]
    fn like_machines_pair_by_place_on_one_subnet_and_on_a_routed_fabric() {
        assert_pairs(&[(7, 0, 0), (7, 1, 1)], &[(7, 1, 0), (7, 0, 1)], &[(0, 1), (1, 0)]);
        assert_pairs(&[(1, 0, 0), (2, 1, 0)], &[(3, 1, 0), (4, 0, 0)], &[(0, 1), (1, 0)]);
    }

    #[test]
    fn a_missing_port_or_card_shifts_no_pair() {
        let (all, card_missing) = ([0x10, 0x21, 0x32, 0x43], [0x10, 0x31, 0x42]);
        let rails = |place| (7, place, 0);
        assert_pairs_if(
            REROUTING,
            &all.map(rails),
            &card_missing.map(rails),
            &[(0, 0), (2, 1), (3, 2)],
        );
        assert_pairs_if(REROUTING, &[0, 1, 2].map(rails), &[0, 2].map(rails), &[(0, 0), (2, 1)]);
    }

    #[test]
    fn a_port_that_is_down_keeps_its_partner_and_comes_last() {
        let caller = [(7, 1, 0), (7, 2, 0), (0, 0, Reach::DOWN)];
        let callee = [(7, 0, 0), (7, 1, 0), (0, 2, Reach::DOWN)];
        assert_pairs_if(REROUTING, &caller, &callee, &[(0, 1), (2, 0), (1, 2)]);
    }

    #[test]
    fn a_lone_rail_faces_the_peers_first() {
        assert_pairs(&[(7, 0, 0)], &[(7, 1, 0), (7, 0, 1)], &[(0, 0)]);
    }

    #[test]
    fn dearer_pairs_are_left_out_unless_a_lone_one_needs_a_spare() {
        let two_near = [(1, 0, 0), (2, 1, 0), (3, 2, 1), (4, 3, 1)];
        assert_pairs(&two_near, &two_near, &[(0, 0), (1, 1)]);
        let one_near = [(1, 0, 0), (2, 1, 1), (3, 2, 3)];
        assert_pairs(&one_near, &one_near, &[(0, 0), (1, 1)]);
    }

    #[test]
    fn device_memory_gets_the_rails_of_other_numa_nodes_but_no_worse_ports() {
        let rails = [(1, 0, 0), (2, 1, 0), (3, 2, 1), (4, 3, 3)];
        assert_pairs_if(
            PairingRules { is_wide: true, ..FIXED },
            &rails,
            &rails,
            &[(0, 0), (1, 1), (2, 2)],
        );
    }

    #[test]
    fn each_sides_first_rail_keeps_its_lane() {
        let caller = [(1, 0, 0), (2, 1, 0), (3, 2, 6)];
        assert_pairs(&caller, &[(3, 2, 0), (1, 0, 0), (2, 1, 0)], &[(0, 1), (2, 0), (1, 2)]);
    }

    #[test]
    fn fast_routed_rails_are_tried_beside_a_slow_shared_subnet() {
        let (caller, callee) =
            ([(1, 0, 0), (2, 1, 0), (9, 2, 3)], [(3, 0, 0), (4, 1, 0), (9, 2, 3)]);
        assert_pairs(&caller, &callee, &[(0, 0), (1, 1), (2, 2)]);
    }

    #[test]
    fn too_many_rails_and_the_highest_cost_do_no_harm() {
        let expected: [_; RAILS_MAX] = core::array::from_fn(|rail| (rail as u16, rail as u16));
        assert_pairs(&[(1, 255, 255); 40], &[(1, 255, 255); 40], &expected);
    }
}

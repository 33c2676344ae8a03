//! Runs that lean towards a corner which independent choices would seldom reach together.

use fastrand::Rng;
use tidewire_core::VERSION_MAX;
use tidewire_loopback::{Mishap, Profile};

use crate::dice::Dice;
use crate::plan::{AreaPlan, NodePlan};
use crate::weather::{Accident, Weather};
use crate::workload::Workload;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Theme {
    Anything,
    /// One lane, on which native work rides behind fences.
    Riding,
    /// The same, with rendezvous among it.
    RidingAmongRendezvous,
    /// Lanes break while their packets are on the way, and the peer is slow to hear of it.
    LatePackets,
    /// An owner revokes a peer that may be frozen in the middle of its writes.
    Revocation,
    /// Cancels find slices that wait for a narrow lane, or for a retry.
    Cancelling,
    /// Work fails for its keys and its memory.
    Refusals,
    /// Most work is short, and is posted as it is submitted,
    Short,
    /// or is done at once.
    Instant,
}

impl Theme {
    pub fn random(dice: &mut Rng) -> Self {
        use Theme::*;
        if dice.percent(45) {
            Anything
        } else {
            dice.pick(&[
                Riding,
                RidingAmongRendezvous,
                LatePackets,
                Revocation,
                Cancelling,
                Cancelling,
                Refusals,
                Short,
                Instant,
            ])
        }
    }

    pub fn shape_node(self, node: &mut NodePlan) {
        let (lanes, areas) = match self {
            Self::Anything | Self::Revocation | Self::Refusals => return,
            Self::Cancelling => {
                (node.limits.lane_depth, node.limits.slices, node.cancels) = (1, 32, true);
                (node.limits.batches, node.limits.tasks, node.limits.remotes) = (8, 64, 16);
                node.config.rail_bytes_max = 1 << 24;
                return;
            }
            Self::Riding => (1, vec![AreaPlan::KEYED]),
            Self::RidingAmongRendezvous => (1, vec![AreaPlan::KEYED, AreaPlan::UNKEYED]),
            Self::Short | Self::Instant => {
                (node.config.lanes_per_rail.min(2), vec![AreaPlan::KEYED])
            }
            Self::LatePackets => (2, vec![AreaPlan::KEYED]),
        };
        let is_instant = node.rails[0].is_instant || matches!(self, Self::Instant);
        let rail = Profile { is_instant, ..Profile::RC };
        (node.rails, node.areas, node.bounce) = (vec![rail], areas, Some((6, 2048)));
        (node.config.version_max, node.config.lanes_per_rail) = (VERSION_MAX, lanes);
        (node.config.retries_max, node.config.failover) = (u8::MAX, true);
        (node.limits.requests, node.limits.remotes, node.limits.lane_depth) = (32, 16, 16);
        node.limits.lanes = node.limits.endpoints * usize::from(lanes);
    }

    pub fn shape_run(self, dice: &mut Rng, weather: &mut Weather, workload: &mut Workload) {
        match self {
            Self::Anything => return,
            Self::Revocation => {
                weather.faults = weather.faults.with(Mishap::LatePacket, 1000);
                weather.accidents = vec![Accident::Revoke, Accident::Stop];
                return;
            }
            Self::Refusals => {
                weather.accidents.push(Accident::Deregister);
                workload.faulty_percent = 15;
                return;
            }
            Self::Cancelling => {
                workload.favour_cancels();
                if dice.bool() {
                    return weather.accidents.clear();
                }
            }
            Self::Riding => {}
            Self::Short | Self::Instant => workload.favour_short_work(),
            Self::RidingAmongRendezvous => workload.bytes_max = 2600,
            Self::LatePackets => {
                weather.faults =
                    weather.faults.with(Mishap::LatePacket, 1000).with(Mishap::Lingering, 990);
                weather.deaf_node = Some(1);
            }
        }
        if dice.percent(70) {
            weather.accidents = vec![Accident::FailLane, Accident::ReplaceLane];
        }
    }
}

//! Scenarios, which lean a run towards a corner that independent choices would seldom reach.

use fastrand::Rng;
use tidewire_core::VERSION_MAX;
use tidewire_core::driver::Fabric;
use tidewire_loopback::{Mishap, Profile};

use crate::fault_profile::{FaultProfile, InjectedFault};
use crate::plan::{AreaPlan, NodePlan};
use crate::random::RandomChoices;
use crate::workload::Workload;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scenario {
    Anything,
    /// One lane, on which native work rides behind fences.
    Riding,
    /// One lane, with rendezvous among the work that rides.
    RidingAmongRendezvous,
    /// Lanes break while their packets are on the way, and the peer is slow to hear of it.
    LatePackets,
    /// An owner revokes a peer that may be frozen in the middle of its writes.
    Revocation,
    /// Cancels find slices that wait for a narrow lane, or for a retry.
    Cancelling,
    /// Work fails for its keys and its memory.
    Refusals,
    /// Most work is short, and is posted as it is submitted.
    Short,
    /// Most work is short, and finishes as it is posted.
    Instant,
    /// RDMA rails come up late and are cabled crosswise, and a fabric of messages stands in for them.
    Rerouting,
}

impl Scenario {
    pub fn random(rng: &mut Rng) -> Self {
        use Scenario::*;
        if rng.percent(45) {
            Anything
        } else {
            rng.pick(&[
                Riding,
                RidingAmongRendezvous,
                LatePackets,
                Revocation,
                Cancelling,
                Cancelling,
                Refusals,
                Short,
                Instant,
                Rerouting,
                Rerouting,
            ])
        }
    }

    pub fn shape_node(self, rng: &mut Rng, node: &mut NodePlan) {
        let (lanes, areas) = match self {
            Self::Anything | Self::Revocation | Self::Refusals => return,
            Self::Cancelling => {
                (node.limits.lane_depth, node.limits.slices, node.cancels) = (1, 32, true);
                (node.limits.batches, node.limits.tasks, node.limits.remotes) = (8, 64, 16);
                node.config.rail_bytes_max = 1 << 24;
                return;
            }
            Self::Rerouting => {
                let rail = Profile {
                    fabric: Fabric::ROCE,
                    ..rng.pick(&[Profile::RC, Profile::OUT_OF_ORDER])
                };
                node.rails.fill(rail);
                node.late_rails = rng.u8(..) & rng.pick(&[0, 1, 7]) & ((1 << node.rails.len()) - 1);
                node.planes = vec![0; node.rails.len()];
                if rng.percent(40) {
                    node.planes = Vec::from_iter(0..node.rails.len() as u8);
                    rng.shuffle(&mut node.planes);
                }
                node.rails.push(Profile::MESSAGES_ONLY);
                (node.grows, node.config.expects_devices) = (true, rng.bool());
                node.config.lanes_per_rail = node.config.lanes_per_rail.min(2);
                node.limits.lanes = node.limits.endpoints * 15;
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

    pub fn shape_run(
        self,
        rng: &mut Rng,
        fault_profile: &mut FaultProfile,
        workload: &mut Workload,
    ) {
        match self {
            Self::Anything => return,
            Self::Revocation => {
                fault_profile.faults = fault_profile.faults.with(Mishap::LatePacket, 1000);
                fault_profile.injected = vec![InjectedFault::Revoke, InjectedFault::Stop];
                return;
            }
            Self::Refusals => {
                fault_profile.injected.push(InjectedFault::Deregister);
                workload.faulty_percent = 15;
                return;
            }
            Self::Cancelling => {
                workload.favour_cancels();
                if rng.bool() {
                    return fault_profile.injected.clear();
                }
            }
            Self::Rerouting => {
                return fault_profile.injected.extend([InjectedFault::RaiseRails; 2]);
            }
            Self::Riding => {}
            Self::Short | Self::Instant => workload.favour_short_work(),
            Self::RidingAmongRendezvous => workload.bytes_max = 2600,
            Self::LatePackets => {
                fault_profile.faults = fault_profile
                    .faults
                    .with(Mishap::LatePacket, 1000)
                    .with(Mishap::Lingering, 990);
                fault_profile.slow_control_node = Some(1);
            }
        }
        if rng.percent(70) {
            fault_profile.injected = vec![InjectedFault::FailLane, InjectedFault::ReplaceLane];
        }
    }
}

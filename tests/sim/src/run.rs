//! One run: a random world, random calls and faults, then healing and an audit.

use fastrand::Rng;
use tidewire_core::Error;
use tidewire_loopback::{Action, Mishap, Pace, Step};

use crate::audit;
use crate::coverage::{Coverage, Situation};
use crate::fault_profile::{FaultProfile, InjectedFault};
use crate::history::SideId;
use crate::plan::NodePlan;
use crate::random::RandomChoices;
use crate::rule::{Rule, Violation};
use crate::scenario::Scenario;
use crate::workload::Workload;
use crate::world::{Environment, StopKind, World, network};

/// Who calls whom. A node may call itself.
const TOPOLOGIES: [&[(usize, usize)]; 8] = [
    &[(0, 1)],
    &[(0, 1)],
    &[(0, 1)],
    &[(0, 1)],
    &[(0, 0)],
    &[(0, 1), (1, 0)],
    &[(0, 1), (0, 2)],
    &[(0, 1), (1, 2), (2, 0)],
];
const RECONNECTIONS_MAX: usize = 3;
const REGIONS_MAX: usize = 5;

struct Run<'a, 't> {
    world: World<'a>,
    rng: Rng,
    fault_profile: FaultProfile,
    workload: Workload,
    /// The calling side of each connection that has not been replaced.
    callers: Vec<SideId>,
    reconnections: usize,
    coverage: &'t mut Coverage,
}

/// Runs one seed, and adds what it reached to `coverage`.
pub fn run(env: &mut Environment, seed: u64, coverage: &mut Coverage) -> Result<(), Violation> {
    let mut rng = Rng::with_seed(seed);
    let topology = rng.pick(&TOPOLOGIES);
    let ends = || topology.iter().flat_map(|&(caller, callee)| [caller, callee]);
    let nodes = ends().max().map_or(0, |last| last + 1);
    let endpoints = (0..nodes).map(|node| ends().filter(|&end| end == node).count()).max();
    let mut plans = NodePlan::random(&mut rng, nodes, endpoints.unwrap_or(0), topology.len() == 1);
    let mut fault_profile = FaultProfile::random(&mut rng);
    let mut workload = Workload::random(&mut rng, fault_profile.faulty_memory_percent);
    let scenario = Scenario::random(&mut rng);
    scenario.shape_run(&mut rng, &mut fault_profile, &mut workload);
    for plan in &mut plans {
        scenario.shape_node(&mut rng, plan);
        plan.config.timeout_us = fault_profile.short_timeout_us.unwrap_or(plan.config.timeout_us);
    }

    let mut world = World::new(env, &plans);
    world.record().note(format_args!("{scenario:?} {fault_profile:?} {workload:?}"));
    world.record().has_short_timeouts = fault_profile.short_timeout_us.is_some();
    let callers = topology.iter().map(|&(caller, callee)| world.connect(caller, callee)).collect();
    if rng.percent(85) {
        world.settle();
    }
    network(|network| {
        network.seed(rng.u64(..));
        network.set_faults(fault_profile.faults);
        network.set_pace(fault_profile.pace);
    });

    let mut run = Run { world, rng, fault_profile, workload, callers, reconnections: 0, coverage };
    let call_percent = run.rng.pick(&[5, 12, 30]);
    for _ in 0..run.rng.usize(8..40) * 100 / usize::from(call_percent) {
        run.turn(call_percent);
    }
    run.heal();
    audit::finish(&mut run.world, run.coverage)
}

impl Run<'_, '_> {
    fn turn(&mut self, call_percent: u8) {
        let node = self.rng.usize(..self.world.nodes.len());
        let leaps = self.rng.percent(self.fault_profile.leap_percent);
        self.world.now_us += self.rng.u64(..if leaps { 3000 } else { 4 });
        if self.rng.percent(call_percent) {
            self.call();
            if !self.fault_profile.injected.is_empty() && self.rng.percent(10) {
                self.inject_fault(node);
            }
        } else {
            match self.rng.u8(..10) {
                0..4 => self.world.progress(node),
                4..7 => self.move_network(),
                _ => self.move_control(node),
            }
        }
        for node in self.world.nodes.iter_mut().filter(|node| !node.is_stopped) {
            if self.rng.percent(10) {
                node.free_batches();
            }
            if self.rng.percent(self.fault_profile.completion_percent) {
                node.take_completions();
            } else if self.rng.percent(20) {
                node.take_oldest_completion();
            }
            while self.rng.percent(self.fault_profile.notification_percent)
                && node.read_notification()
            {}
        }
    }

    fn side(&mut self) -> SideId {
        let caller = self.rng.pick(&self.callers);
        if self.rng.percent(70) { caller } else { caller.peer() }
    }

    fn has_stopped(&self, side: SideId) -> bool {
        self.world.nodes[self.world.history()[side].node].is_stopped
    }

    /// Whether a long notification has a peer that joins its parts, and pages to wait in.
    fn carries(&self, side: SideId, length: usize) -> bool {
        let [own, peer] =
            [side, side.peer()].map(|side| &self.world.nodes[self.world.history()[side].node].plan);
        let pages = length.div_ceil(tidewire_core::NOTIFICATION_BYTES_MAX);
        peer.config.joins_notifications && (own.grows || pages <= own.limits.batches)
    }

    fn call(&mut self) {
        let side = self.side();
        if self.has_stopped(side) {
            return;
        }
        let is_connected = self.world.on(side).info().is_ok_and(|info| info.connected);
        match self.workload.call(&mut self.rng, &mut self.world, side) {
            Ok(()) | Err(Error::NoNotifications) => {}
            Err(Error::Full(resource)) => self.coverage.add(Situation::Full(resource)),
            Err(Error::NeverFits { resource, .. }) => {
                self.coverage.add(Situation::NeverFits(resource))
            }
            Err(Error::Unsupported) => self.coverage.add(Situation::Unsupported),
            Err(Error::NotificationTooLong { length }) if !self.carries(side, length) => {}
            Err(Error::AtomicDomain) => self.coverage.add(Situation::AtomicRefused),
            Err(Error::NotConnected | Error::Stale(_)) if !is_connected => self.reconnect(side),
            Err(error) => {
                self.world.record().complain(Rule::Honest, format!("a call got {error:?}"));
            }
        }
    }

    /// Replaces a connection, once both of its ends have made room.
    fn reconnect(&mut self, side: SideId) {
        let (nodes, has_ended) = {
            let history = self.world.history();
            let sides = history.connection(side);
            (sides.map(|side| side.node), sides.iter().all(|side| side.ended.is_some()))
        };
        let needed = if nodes[0] == nodes[1] { 2 } else { 1 };
        let has_room = |&node: &usize| {
            let node = &self.world.nodes[node];
            !node.is_stopped && node.worker.vacancy().endpoints >= needed
        };
        if has_ended && self.reconnections < RECONNECTIONS_MAX && nodes.iter().all(has_room) {
            self.reconnections += 1;
            self.callers.retain(|&caller| caller != side && caller != side.peer());
            self.callers.push(self.world.connect(nodes[0], nodes[1]));
            self.coverage.add(Situation::Reconnected);
        }
    }

    fn move_network(&mut self) {
        if self.fault_profile.pace == Pace::Automatic {
            return network(|network| network.advance());
        }
        for _ in 0..self.rng.u8(1..4) {
            let mut steps: Vec<Step> = Vec::new();
            network(|network| network.steps(&mut steps));
            let Some(&step) = self.rng.choice(&steps) else { return };
            let per_mille = |mishap| self.fault_profile.faults.per_mille(mishap);
            let is_due = match step.action {
                Action::Fail => self.rng.u16(..250) < per_mille(Mishap::LaneFailure),
                Action::Land { .. } | Action::Arrive => {
                    self.rng.u16(..1100) >= per_mille(Mishap::Lingering)
                }
                Action::Execute { .. } | Action::Acknowledge => true,
            };
            if is_due {
                self.world.take(step);
            }
        }
    }

    fn move_control(&mut self, node: usize) {
        if self.fault_profile.slow_control_node == Some(node) && self.rng.percent(95) {
            return;
        }
        for _ in 0..3 {
            if !self.rng.percent(self.fault_profile.control_percent) {
                return;
            }
            if let Some(side) = self.rng.choice(self.world.channels.waiting()) {
                self.world.deliver(side);
            }
            if let Some(rank) = self.rng.choice(0..self.world.nodes[node].pending_steps()) {
                let fails = self.rng.percent(self.fault_profile.failed_step_percent);
                self.world.advance_step(node, rank, fails);
            }
        }
    }

    /// Injects a random fault. One that finds nothing to act on is refused, which does no harm.
    fn inject_fault(&mut self, node: usize) {
        let side = self.side();
        if self.world.nodes[node].is_stopped || self.has_stopped(side) {
            return;
        }
        let lane = self.rng.choice(0..self.world.nodes[node].lanes.len());
        match (self.rng.pick(&self.fault_profile.injected), lane) {
            (InjectedFault::FailLane, Some(lane)) => self.world.fail_lane(node, lane),
            (InjectedFault::StallLane, Some(lane)) => {
                let ((port, lane), stalled) = (self.world.nodes[node].lanes[lane], self.rng.bool());
                self.world.record().note(format_args!("{lane:?} of node {node} stalls: {stalled}"));
                if stalled && self.fault_profile.short_timeout_us.is_some() {
                    self.world.record().harm(Some(node), format_args!("it may count as hung"));
                }
                network(|network| network.set_lane_stalled(port, lane, stalled));
            }
            (InjectedFault::FailLane | InjectedFault::StallLane, None) => {}
            (InjectedFault::ReplaceLane, _) => {
                let mut caller = self.world.on(side);
                let lanes = caller.info().map_or(0, |info| info.lanes);
                if caller.replace_lane(self.rng.u16(..lanes.max(1))).is_ok()
                    && self.world.history().has_work_behind_fence(side)
                {
                    self.coverage.add(Situation::LaneReplacedAtFence);
                }
            }
            (InjectedFault::Deregister, _) => self.renew_region(node),
            (InjectedFault::Close, _) => _ = self.world.on(side).close(),
            (InjectedFault::Abort, _) => _ = self.world.on(side).abort(),
            (InjectedFault::CutChannel, _) => self.world.cut(side),
            (InjectedFault::Revoke, _) => _ = self.world.on(side).revoke(),
            (InjectedFault::SwitchRail, _) => {
                let rail = self.rng.usize(..self.world.nodes[node].ports.len());
                self.world.set_rail_down(node, rail, self.rng.percent(70));
            }
            (InjectedFault::ResetRail, _) => {
                let rail = self.rng.usize(..self.world.nodes[node].ports.len());
                self.world.set_rail_resetting(node, rail, self.rng.pick(&[20, 100, 600]));
            }
            (InjectedFault::RaiseRails, _) => self.world.nodes[node].raise_rails(),
            (InjectedFault::Stop, _) => self.stop(node),
        }
    }

    /// Stops a node, unless one has stopped already. Its channels close or stay silent, and its peers
    /// may revoke it.
    fn stop(&mut self, node: usize) {
        if self.world.nodes.iter().any(|node| node.is_stopped) {
            return;
        }
        let how = self.rng.pick(&[StopKind::Frozen, StopKind::Crashed, StopKind::CutOff]);
        self.world.stop(node, how);
        self.coverage.add(Situation::Stopped(how));
        let is_cut = self.rng.percent(30);
        let is_revoked =
            self.fault_profile.injected.contains(&InjectedFault::Revoke) && self.rng.bool();
        for side in self.callers.clone().into_iter().flat_map(|side| [side, side.peer()]) {
            if self.has_stopped(side) && is_cut {
                self.world.cut(side);
            } else if self.has_stopped(side.peer()) && !self.has_stopped(side) && is_revoked {
                _ = self.world.on(side).revoke();
            }
        }
    }

    fn renew_region(&mut self, node: usize) {
        let regions = &self.world.regions[node];
        let rank = self.rng.usize(..regions.len());
        let plan = self.world.history().areas[regions[rank].area.0].plan;
        if regions.len() < REGIONS_MAX && self.world.deregister(node, rank).is_ok() {
            self.world.register(node, plan);
        }
    }

    /// Ends the faults that break things. Delays and refusals go on, so that a wake-up that is lost
    /// to one of them leaves work undone. A node that has stopped goes on only when the others have
    /// nothing left to wait for, so to them it has stopped for good.
    fn heal(&mut self) {
        self.world.record().note(format_args!("the faults heal"));
        network(|network| {
            network.set_faults(self.fault_profile.faults.with(Mishap::LaneFailure, 0));
            network.set_pace(Pace::Automatic);
        });
        self.world.record().fair_since_us = self.world.now_us;
        let stopped = self.world.nodes.iter().position(|node| node.is_stopped);
        for node in (0..self.world.nodes.len()).filter(|&node| Some(node) != stopped) {
            self.world.mend_rails(node);
        }
        if let Some(node) = stopped {
            self.world.settle();
            self.world.resume(node);
        }
        // All work must also end while lanes are still being reset.
        if self.fault_profile.injected.contains(&InjectedFault::ResetRail) {
            self.world.settle();
            self.world.end_resets();
        }
    }
}

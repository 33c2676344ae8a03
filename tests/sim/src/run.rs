//! One run: a random world, random calls and faults, then healing and an audit.

use fastrand::Rng;
use tidewire_core::Error;
use tidewire_loopback::{Action, Mishap, Pace, Step};

use crate::audit;
use crate::check::{Rule, Violation};
use crate::dice::Dice;
use crate::history::SideId;
use crate::plan::NodePlan;
use crate::tally::{Situation, Tally};
use crate::theme::Theme;
use crate::weather::{Accident, Weather};
use crate::workload::Workload;
use crate::world::{Death, Stage, World, network};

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
    dice: Rng,
    weather: Weather,
    workload: Workload,
    /// The calling side of each connection that has not been replaced.
    callers: Vec<SideId>,
    reconnections: usize,
    tally: &'t mut Tally,
}

/// Runs one seed, and adds what it reached to `tally`.
pub fn run(stage: &mut Stage, seed: u64, tally: &mut Tally) -> Result<(), Violation> {
    let mut dice = Rng::with_seed(seed);
    let topology = dice.pick(&TOPOLOGIES);
    let ends = || topology.iter().flat_map(|&(caller, callee)| [caller, callee]);
    let nodes = ends().max().map_or(0, |last| last + 1);
    let endpoints = (0..nodes).map(|node| ends().filter(|&end| end == node).count()).max();
    let mut plans = NodePlan::random(&mut dice, nodes, endpoints.unwrap_or(0), topology.len() == 1);
    let mut weather = Weather::random(&mut dice);
    let mut workload = Workload::random(&mut dice, weather.faulty_memory_percent);
    let theme = Theme::random(&mut dice);
    theme.shape_run(&mut dice, &mut weather, &mut workload);
    for plan in &mut plans {
        theme.shape_node(plan);
        plan.config.timeout_us = weather.short_timeout_us.unwrap_or(plan.config.timeout_us);
    }

    let mut world = World::new(stage, &plans);
    world.record().note(format_args!("{theme:?} {weather:?} {workload:?}"));
    world.record().impatient = weather.short_timeout_us.is_some();
    let callers = topology.iter().map(|&(caller, callee)| world.connect(caller, callee)).collect();
    if dice.percent(85) {
        world.settle();
    }
    network(|network| {
        network.seed(dice.u64(..));
        network.set_faults(weather.faults);
        network.set_pace(weather.pace);
    });

    let mut run = Run { world, dice, weather, workload, callers, reconnections: 0, tally };
    let call_percent = run.dice.pick(&[5, 12, 30]);
    for _ in 0..run.dice.usize(8..40) * 100 / usize::from(call_percent) {
        run.turn(call_percent);
    }
    run.heal();
    audit::finish(&mut run.world, run.tally)
}

impl Run<'_, '_> {
    fn turn(&mut self, call_percent: u8) {
        let node = self.dice.usize(..self.world.nodes.len());
        let leaps = self.dice.percent(self.weather.leap_percent);
        self.world.now_us += self.dice.u64(..if leaps { 3000 } else { 4 });
        if self.dice.percent(call_percent) {
            self.call();
            if !self.weather.accidents.is_empty() && self.dice.percent(10) {
                self.have_accident(node);
            }
        } else {
            match self.dice.u8(..10) {
                0..4 => self.world.progress(node),
                4..7 => self.move_network(),
                _ => self.move_control(node),
            }
        }
        for node in self.world.nodes.iter_mut().filter(|node| !node.is_stopped) {
            if self.dice.percent(10) {
                node.free_batches();
            }
            if self.dice.percent(self.weather.completion_percent) {
                node.take_completions();
            } else if self.dice.percent(20) {
                node.take_oldest_completion();
            }
            while self.dice.percent(self.weather.notification_percent) && node.read_notification() {
            }
        }
    }

    fn side(&mut self) -> SideId {
        let caller = self.dice.pick(&self.callers);
        if self.dice.percent(70) { caller } else { caller.peer() }
    }

    fn has_stopped(&self, side: SideId) -> bool {
        self.world.nodes[self.world.history()[side].node].is_stopped
    }

    fn call(&mut self) {
        let side = self.side();
        if self.has_stopped(side) {
            return;
        }
        let is_connected = self.world.on(side).info().is_ok_and(|info| info.connected);
        match self.workload.call(&mut self.dice, &mut self.world, side) {
            Ok(()) | Err(Error::NoNotifications) => {}
            Err(Error::Full(resource)) => self.tally.add(Situation::Full(resource)),
            Err(Error::NeverFits { resource, .. }) => {
                self.tally.add(Situation::NeverFits(resource))
            }
            Err(Error::Unsupported) => self.tally.add(Situation::Unsupported),
            Err(Error::AtomicDomain) => self.tally.add(Situation::AtomicRefused),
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
            self.tally.add(Situation::Reconnected);
        }
    }

    fn move_network(&mut self) {
        if self.weather.pace == Pace::Automatic {
            return network(|network| network.advance());
        }
        for _ in 0..self.dice.u8(1..4) {
            let mut steps: Vec<Step> = Vec::new();
            network(|network| network.steps(&mut steps));
            let Some(&step) = self.dice.choice(&steps) else { return };
            let per_mille = |mishap| self.weather.faults.per_mille(mishap);
            let is_due = match step.action {
                Action::Fail => self.dice.u16(..250) < per_mille(Mishap::LaneFailure),
                Action::Land { .. } | Action::Arrive => {
                    self.dice.u16(..1100) >= per_mille(Mishap::Lingering)
                }
                Action::Execute { .. } | Action::Acknowledge => true,
            };
            if is_due {
                self.world.take(step);
            }
        }
    }

    fn move_control(&mut self, node: usize) {
        if self.weather.deaf_node == Some(node) && self.dice.percent(95) {
            return;
        }
        for _ in 0..3 {
            if !self.dice.percent(self.weather.control_percent) {
                return;
            }
            if let Some(side) = self.dice.choice(self.world.channels.waiting()) {
                self.world.deliver(side);
            }
            if let Some(rank) = self.dice.choice(0..self.world.nodes[node].errands()) {
                let fails = self.dice.percent(self.weather.failed_step_percent);
                self.world.run_errand(node, rank, fails);
            }
        }
    }

    /// An accident that finds nothing to befall is refused, and that is as good as any other.
    fn have_accident(&mut self, node: usize) {
        let side = self.side();
        if self.world.nodes[node].is_stopped || self.has_stopped(side) {
            return;
        }
        let lane = self.dice.choice(0..self.world.nodes[node].lanes.len());
        match (self.dice.pick(&self.weather.accidents), lane) {
            (Accident::FailLane, Some(lane)) => self.world.fail_lane(node, lane),
            (Accident::StallLane, Some(lane)) => {
                let ((port, lane), stalled) =
                    (self.world.nodes[node].lanes[lane], self.dice.bool());
                self.world.record().note(format_args!("{lane:?} of node {node} stalls: {stalled}"));
                if stalled && self.weather.short_timeout_us.is_some() {
                    self.world.record().harm(Some(node), format_args!("it may count as hung"));
                }
                network(|network| network.set_lane_stalled(port, lane, stalled));
            }
            (Accident::FailLane | Accident::StallLane, None) => {}
            (Accident::ReplaceLane, _) => {
                let mut caller = self.world.on(side);
                let lanes = caller.info().map_or(0, |info| info.lanes);
                if caller.replace_lane(self.dice.u16(..lanes.max(1))).is_ok()
                    && self.world.history().has_work_behind_fence(side)
                {
                    self.tally.add(Situation::LaneReplacedAtFence);
                }
            }
            (Accident::Deregister, _) => self.renew_region(node),
            (Accident::Close, _) => _ = self.world.on(side).close(),
            (Accident::Abort, _) => _ = self.world.on(side).abort(),
            (Accident::CutChannel, _) => self.world.cut(side),
            (Accident::Revoke, _) => _ = self.world.on(side).revoke(),
            (Accident::SwitchRail, _) => {
                let rail = self.dice.usize(..self.world.nodes[node].ports.len());
                self.world.set_rail_down(node, rail, self.dice.percent(70));
            }
            (Accident::ResetRail, _) => {
                let rail = self.dice.usize(..self.world.nodes[node].ports.len());
                self.world.set_rail_resetting(node, rail, self.dice.pick(&[20, 100, 600]));
            }
            (Accident::Stop, _) => self.stop(node),
        }
    }

    /// Stops a node, unless one has stopped already. Its channels close or stay silent, and its peers
    /// may revoke it.
    fn stop(&mut self, node: usize) {
        if self.world.nodes.iter().any(|node| node.is_stopped) {
            return;
        }
        let death = self.dice.pick(&[Death::Frozen, Death::Crashed, Death::CutOff]);
        self.world.stop(node, death);
        self.tally.add(Situation::Stopped(death));
        let is_cut = self.dice.percent(30);
        let is_revoked = self.weather.accidents.contains(&Accident::Revoke) && self.dice.bool();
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
        let rank = self.dice.usize(..regions.len());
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
            network.set_faults(self.weather.faults.with(Mishap::LaneFailure, 0));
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
        // Likewise, all work must end while lanes are still being reset.
        if self.weather.accidents.contains(&Accident::ResetRail) {
            self.world.settle();
            self.world.end_resets();
        }
    }
}

//! The moves that a scheduler can make.

use tidewire_loopback::{Action, Mishap, Step};

use super::{ControlInput, Node, World, network};
use crate::history::SideId;
use crate::rule::Rule;

/// The rounds after which a world that has not come to rest is taken to spin.
const ROUNDS_MAX: usize = 50_000;
const REST_US_MAX: u64 = 10_000_000;

/// The moves of a scheduler. A worker is asked for chores only when the control seam says so.
impl<'a> World<'a> {
    /// Lets a node make progress once.
    pub fn progress(&mut self, node: usize) {
        if self.nodes[node].is_stopped {
            return;
        }
        self.record().now_us = self.now_us;
        self.note_lane_failures();
        let has_chores = self.nodes[node].progress();
        self.note_lane_failures();
        if has_chores || self.nodes[node].worker.deadline_us().is_some_and(|at| at <= self.now_us) {
            self.do_chores(node);
        }
        self.nodes[node].take_events();
    }

    /// Hands a side the oldest input on its control channel.
    pub fn deliver(&mut self, side: SideId) {
        let (node, endpoint) = (self.history()[side].node, self.endpoints[side.0]);
        if self.nodes[node].is_stopped {
            return;
        }
        let Some(input) = self.channels.take(side) else { return };
        let worker = &mut self.nodes[node].worker;
        let result = match &input {
            ControlInput::Message(message) => worker.control_received(endpoint, message),
            ControlInput::Lost => worker.control_lost(endpoint),
        };
        self.record().note(format_args!("side {} gets {input:x?}: {result:?}", side.0));
        self.do_chores(node);
    }

    /// Moves one of a node's lane steps on.
    pub fn advance_step(&mut self, node: usize, rank: usize, fails: bool) {
        if !self.nodes[node].is_stopped && self.nodes[node].advance_step(rank, fails) {
            self.do_chores(node);
        }
    }

    /// Takes a step of the network.
    pub fn take(&mut self, step: Step) {
        self.record().note(format_args!("  the network takes {step:?}"));
        network(|network| network.take(step));
    }

    /// Gives everything a turn, but reads no notification. Returns whether there is more to do.
    pub fn round(&mut self) -> bool {
        self.channels.waiting().into_iter().for_each(|side| self.deliver(side));
        for node in 0..self.nodes.len() {
            for rank in (0..self.nodes[node].pending_steps()).rev() {
                self.advance_step(node, rank, false);
            }
            self.progress(node);
            self.nodes[node].take_completions();
        }
        // A poll moves the network on, and only rails with lanes are polled.
        if self.running().all(|node| node.worker.vacancy().lanes == node.empty.lanes) {
            network(|network| network.advance());
        }
        let is_heard = |side: SideId| !self.nodes[self.history()[side].node].is_stopped;
        self.channels.waiting().into_iter().any(is_heard)
            || self.running().any(|node| !node.is_asleep || node.pending_steps() > 0)
    }

    /// Runs until only the clock, or reading a notification, could make anything happen.
    pub fn rest(&mut self) {
        self.repeat(|world| world.round() || world.has_traffic());
    }

    /// Runs until nothing is left to happen, reading notifications and jumping to deadlines.
    pub fn settle(&mut self) {
        self.repeat(|world| {
            let has_more = world.round() | world.read_notifications();
            has_more || world.has_traffic() || world.jump_to_deadline()
        });
    }

    /// Whether the network can take a step, or has an event for a node that runs.
    fn has_traffic(&self) -> bool {
        network(|network| {
            let mut ports = self.running().flat_map(|node| &node.ports);
            let mut steps: Vec<Step> = Vec::new();
            ports.any(|&port| network.has_event(port)) || {
                network.steps(&mut steps);
                steps.iter().any(|step| step.action != Action::Fail)
            }
        })
    }

    fn running(&self) -> impl Iterator<Item = &Node<'a>> {
        self.nodes.iter().filter(|node| !node.is_stopped)
    }

    fn repeat(&mut self, has_more: fn(&mut Self) -> bool) {
        if (0..ROUNDS_MAX).all(|_| has_more(self)) {
            self.record().complain(Rule::Idle, "the world does not come to rest".into());
        }
    }

    /// Moves the clock to the next deadline, and says whether there is one. A lane that never works is tried for
    /// ever, so its longest rests count as none.
    pub fn jump_to_deadline(&mut self) -> bool {
        let deadlines = self.running().filter_map(|node| node.worker.deadline_us());
        let timeout_us =
            self.nodes.iter().map(|node| node.plan.config.timeout_us).max().unwrap_or(0);
        let horizon_us = self.now_us.saturating_add(timeout_us.max(REST_US_MAX));
        let Some(deadline_us) = deadlines.min().filter(|&at_us| at_us <= horizon_us) else {
            return false;
        };
        self.record().note(format_args!("the clock jumps to {deadline_us}"));
        self.now_us = self.now_us.max(deadline_us);
        true
    }

    /// Reads every notification, and says whether there was any.
    pub fn read_notifications(&mut self) -> bool {
        let mut any = false;
        for node in self.nodes.iter_mut().filter(|node| !node.is_stopped) {
            while node.read_notification() {
                any = true;
            }
        }
        any
    }

    pub(super) fn do_chores(&mut self, node: usize) {
        self.record().now_us = self.now_us;
        self.nodes[node].do_chores(self.now_us, &mut self.channels);
    }

    /// Counts every connection as harmed when the network has broken a lane, since it does not say
    /// whose.
    fn note_lane_failures(&mut self) {
        let failures = network(|network| network.counters().happened(Mishap::LaneFailure));
        if std::mem::replace(&mut self.lane_failures, failures) != failures {
            self.record().harm(None, format_args!("the network has broken a lane"));
        }
    }
}

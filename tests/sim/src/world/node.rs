//! One worker, with the embedder that does its chores and the application that takes its results.

use std::collections::HashMap;
use tidewire_core::control::{Chore, LaneOutcome, LaneStep, MESSAGE_BYTES_MAX};
use tidewire_core::driver::{LaneId, Reach};
use tidewire_core::{Completion, EndpointId, Error, Event, Object, RequestId, Storage, Vacancy};
use tidewire_loopback::{Port, PortId};

use super::control::{Channels, ControlInput};
use super::rail::{Rail, ThisThread, network};
use super::statuses::Batches;
use super::tables::Tables;
use super::{BurstEvent, Environment, KeptFlow};
use crate::history::{Kind, SideId, Tick, TracedMemory, WorkId};
use crate::plan::NodePlan;
use crate::rule::Rule;

/// A worker on the simulated network.
pub type Worker<'a> = tidewire_core::Worker<'a, Rail<'a>, TracedMemory>;

/// How far a lane's step has come.
#[derive(Debug)]
enum PendingStep {
    Asked { rail: u16, step: LaneStep },
    Done(LaneOutcome),
}

/// A worker and its surroundings.
pub struct Node<'a> {
    /// The worker.
    pub worker: Worker<'a>,
    /// The ports of its rails.
    pub ports: Vec<PortId>,
    /// The lanes that it has opened, by number, each with its port.
    pub lanes: Vec<(PortId, LaneId)>,
    /// What was free before it had any endpoint.
    pub empty: Vacancy,
    /// The unread notifications that its tables and any of its lanes have room for.
    pub(crate) notifications: usize,
    /// Whether it said that it is idle, and nobody has called it since.
    pub is_asleep: bool,
    /// Whether it has stopped, and does nothing at all.
    pub(crate) is_stopped: bool,
    /// Since when one of its rails resets lanes, which harms new connections too.
    pub(crate) resetting_since: Option<Tick>,
    pub(crate) plan: NodePlan,
    /// How often one of its endpoints has been rerouted.
    pub(crate) reroutes: u64,
    /// How often it has been told that a lane has failed.
    pub lane_failures: u64,
    /// Every flow that its application has made, and what their bursts have met.
    pub(crate) flows: Vec<KeptFlow>,
    pub(crate) burst_events: Vec<BurstEvent>,
    pub(super) batches: Batches,
    pub(super) endpoints: Vec<(EndpointId, SideId)>,
    pub(super) requests: Vec<(RequestId, WorkId)>,
    pending_steps: Vec<(LaneId, PendingStep)>,
    /// The parts of each endpoint's latest notification that have arrived.
    parts: HashMap<EndpointId, Vec<u8>>,
    /// The operations that each endpoint had counted after the last turn.
    operations: HashMap<EndpointId, u64>,
    index: usize,
    env: &'a Environment,
}

impl<'a> Node<'a> {
    pub(super) fn new(env: &'a Environment, index: usize, plan: &NodePlan) -> Self {
        let rails =
            env.arena.alloc_slice_fill_iter(plan.rails.iter().enumerate().map(|(at, &profile)| {
                let port = Port::new(ThisThread, profile).expect("the profile is valid");
                let is_up = plan.late_rails >> at & 1 == 0;
                let cost = if is_up { 0 } else { Reach::DOWN };
                let reach = Reach {
                    place: if plan.planes.is_empty() { 0 } else { at as u8 },
                    cost,
                    ..Reach::default()
                };
                Rail { port, cause: None, node: index, cancels: plan.cancels, reach, is_up, env }
            }));
        let ports = rails.iter().map(|rail| rail.port.id()).collect();
        let storage = Storage::new(
            plan.all_limits(),
            rails.len(),
            &mut Tables { arena: &env.arena, grow: plan.grows },
        );
        let worker = Worker::new(plan.config, rails, storage.expect("the limits are valid"));
        let worker = worker.expect("the settings are valid");
        Self {
            empty: worker.vacancy(),
            worker,
            ports,
            lanes: Vec::new(),
            notifications: (plan.rails.iter().map(|rail| usize::from(rail.receive_depth) / 4))
                .fold(plan.limits.notifications, usize::min),
            is_asleep: false,
            is_stopped: false,
            resetting_since: None,
            plan: plan.clone(),
            reroutes: 0,
            lane_failures: 0,
            flows: Vec::new(),
            burst_events: Vec::new(),
            batches: Batches::default(),
            endpoints: Vec::new(),
            requests: Vec::new(),
            pending_steps: Vec::new(),
            parts: HashMap::new(),
            operations: HashMap::new(),
            index,
            env,
        }
    }

    /// Makes progress once. Returns whether there are chores.
    pub(super) fn progress(&mut self) -> bool {
        let posts = || network(|network| network.counters().posts());
        let is_undisturbed = self.is_asleep && network(|network| network.is_quiescent());
        let posts_before = posts();
        let progress = match self.plan.budget {
            Some(budget) => self.worker.progress_within(budget),
            None => self.worker.progress(),
        };
        if is_undisturbed && !progress.idle || progress.idle && posts() != posts_before {
            self.complain(Rule::Idle, "said that it was idle, but had work to do");
        }
        self.is_asleep = progress.idle;
        self.check_counters();
        self.watch();
        progress.chores
    }

    /// An endpoint's counters never fall, whatever becomes of its lanes.
    fn check_counters(&mut self) {
        for &(endpoint, _) in &self.endpoints {
            let Ok(counters) = self.worker.endpoint_counters(endpoint) else { continue };
            let operations = counters.traffic.operations;
            if self.operations.insert(endpoint, operations) > Some(operations) {
                self.complain(Rule::Once, "counts fewer operations than it did before");
            }
        }
    }

    /// Follows a call that may have given the worker something to do, or ended a task.
    pub(super) fn wake(&mut self) {
        self.is_asleep = false;
        self.watch();
    }

    fn watch(&mut self) {
        self.batches.watch(&mut self.worker, &mut self.env.history.borrow_mut());
    }

    /// Tells the worker the time.
    pub(super) fn set_time(&mut self) {
        self.batches.expire(&mut self.env.history.borrow_mut());
        let now_us = self.env.history.borrow().now_us;
        self.worker.set_time(now_us);
        self.wake();
    }

    /// Frees every batch that has ended.
    pub fn free_batches(&mut self) {
        self.batches.free(&mut self.worker, &mut self.env.history.borrow_mut());
    }

    /// Takes every chore. Lane steps wait for [`advance_step`](Self::advance_step).
    pub(super) fn do_chores(&mut self, now_us: u64, channels: &mut Channels) {
        self.batches.expire(&mut self.env.history.borrow_mut());
        let mut buffer = [0; MESSAGE_BYTES_MAX];
        while let Some(chore) = self.worker.chore(now_us, &mut buffer) {
            self.watch();
            self.trace(format_args!("asks for {chore:x?}"));
            match chore {
                Chore::Lane { rail, lane, step } => {
                    self.pending_steps.push((lane, PendingStep::Asked { rail, step }));
                }
                Chore::Send { endpoint, message } => {
                    channels
                        .send(self.side(endpoint).peer(), ControlInput::Message(message.to_vec()));
                }
                Chore::HangUp { endpoint, reason } => {
                    let side = self.side(endpoint);
                    channels.send(side.peer(), ControlInput::Lost);
                    self.take_completions();
                    let now = self.trace(format_args!("has ended side {}: {reason:?}", side.0));
                    self.env.history.borrow_mut().sides[side.0].ended = Some((now, reason));
                }
            }
        }
        self.wake();
        self.take_events();
    }

    pub(crate) fn raise_rails(&mut self) {
        self.trace(format_args!("has all rails up"));
        self.worker.rails().iter_mut().for_each(|rail| rail.is_up = true);
        self.worker.review_rails();
        self.wake();
    }

    /// How many lane steps are under way.
    pub fn pending_steps(&self) -> usize {
        self.pending_steps.len()
    }

    /// Takes a lane's step, or makes it fail, or reports it. Returns whether it was reported.
    pub(super) fn advance_step(&mut self, rank: usize, fails: bool) -> bool {
        let (lane, pending) = self.pending_steps.remove(rank);
        self.trace(format_args!("runs for lane {}: {pending:x?}", lane.0));
        let (rail, mut step) = match pending {
            PendingStep::Asked { rail, step } => (usize::from(rail), step),
            PendingStep::Done(outcome) => {
                self.worker.lane_done(lane, outcome).expect("the step was asked for");
                return true;
            }
        };
        if step == LaneStep::Open {
            self.lanes.retain(|&(_, opened)| opened != lane);
            self.lanes.push((self.ports[rail], lane));
            self.lanes.sort_by_key(|(_, lane)| lane.0);
        }
        if step == LaneStep::Close {
            self.env.queues.borrow_mut().note_closed(self.index, lane);
        }
        // The last byte of an address is its plane, if the node has planes.
        let plane = self.plan.planes.get(rail).copied();
        let is_astray = matches!((&mut step, plane), (LaneStep::Connect(peer), Some(_)) if peer.last() != plane.as_ref());
        if let (LaneStep::Connect(peer), Some(_)) = (&mut step, plane) {
            peer.pop();
        }
        let port = &mut self.worker.rails()[rail].port;
        let mut outcome = (!fails || step == LaneStep::Close).then(|| step.take(port, lane).ok());
        if let Some(Some(LaneOutcome::Opened(address))) = &mut outcome {
            address.extend(plane);
        }
        if is_astray {
            network(|network| network.fail_lane(self.ports[rail], lane));
            // Work meets such a lane only once an endpoint is connected.
            let history = &mut self.env.history.borrow_mut();
            if history.sides.iter().any(|side| side.connected.is_some()) {
                history.harm(Some(self.index), format_args!("lane {} joins two planes", lane.0));
            }
        }
        let outcome = outcome.flatten().unwrap_or_else(|| {
            let history = &mut self.env.history.borrow_mut();
            history.harm(Some(self.index), format_args!("the step fails"));
            LaneOutcome::Failed
        });
        self.pending_steps.insert(rank, (lane, PendingStep::Done(outcome)));
        false
    }

    /// Takes every completion, and every batch that has ended.
    pub fn take_completions(&mut self) {
        self.batches.take_ended(&mut self.worker, &mut self.env.history.borrow_mut());
        while let Some(completion) = self.worker.completion() {
            self.note_completion(completion);
        }
    }

    /// Takes the completion of the oldest request by its name, if it has ended.
    pub(crate) fn take_oldest_completion(&mut self) {
        let Some(&(request, _)) = self.requests.first() else { return };
        match self.worker.completion_of(request) {
            Ok(Some(completion)) => self.note_completion(completion),
            Ok(None) => {}
            Err(_) => self.complain(Rule::Once, "forgot a request"),
        }
    }

    fn note_completion(&mut self, Completion { request, result, .. }: Completion) {
        let Some(rank) = self.requests.iter().position(|&(known, _)| known == request) else {
            return self.complain(Rule::Once, "ended a request that was not under way");
        };
        if self.worker.completion_of(request) != Err(Error::Stale(Object::Request)) {
            self.complain(Rule::Once, "still knows a request whose completion was taken");
        }
        let history = &mut *self.env.history.borrow_mut();
        history.end(self.requests.remove(rank).1, result);
        // A flush of the worker may have been waiting for the slot that this call has freed.
        self.is_asleep &=
            self.requests.iter().all(|(_, work)| history[*work].kind != Kind::FlushAll);
    }

    /// Reads one notification or a part of one, and says whether there was one.
    pub fn read_notification(&mut self) -> bool {
        let Some(part) = self.worker.notification_part(&mut |_, _, _| true) else { return false };
        self.is_asleep = false;
        let (from, joined) = (part.endpoint, self.parts.entry(part.endpoint).or_default());
        joined.resize(part.offset, 0);
        joined.extend(part.bytes);
        if joined.len() < part.total_bytes {
            return true;
        }
        let bytes = std::mem::take(joined);
        let sender = self.side(from).peer();
        let history = &mut *self.env.history.borrow_mut();
        let sent = history.works.iter().position(|work| {
            work.kind == Kind::Notify && work.side == Some(sender) && work.bytes == bytes
        });
        match sent {
            Some(work) => {
                let now = history.note(format_args!("node {} reads work {work}", self.index));
                history.works[work].at_target.add(now, 0..0, 0);
                history.sides[sender.0].delivered.push(WorkId(work));
            }
            None => {
                history.complain(Rule::Data, format!("side {} never sent {bytes:x?}", sender.0))
            }
        }
        true
    }

    pub(super) fn take_events(&mut self) {
        while let Some(event) = self.worker.event() {
            let now = self.trace(format_args!("reports {event:?}"));
            if let Event::Connected { endpoint, .. } = event {
                let lanes = self.worker.endpoint_info(endpoint).map_or(0, |info| info.lanes);
                let side = &mut self.env.history.borrow_mut().sides[self.side(endpoint).0];
                (side.connected, side.lanes) = (Some(now), lanes);
            } else if let Event::LaneFailed { .. } = event {
                self.lane_failures += 1;
            } else if let Event::Rerouted { .. } = event {
                self.reroutes += 1;
            } else if let Event::Disconnected { endpoint, .. } = event {
                self.env.history.borrow_mut().sides[self.side(endpoint).0].disconnected = Some(now);
            } else if let Event::WorkLost { endpoint, failure } = event {
                self.env.history.borrow_mut().sides[self.side(endpoint).0].lost = Some(failure);
            }
        }
    }

    fn side(&self, endpoint: EndpointId) -> SideId {
        let known = self.endpoints.iter().find(|&&(known, _)| known == endpoint);
        known.expect("the worker names only endpoints that it has begun").1
    }

    fn trace(&self, fact: std::fmt::Arguments<'_>) -> u64 {
        self.env.history.borrow_mut().note(format_args!("node {} {fact}", self.index))
    }

    pub(crate) fn complain(&self, rule: Rule, what: &str) {
        self.env.history.borrow_mut().complain(rule, format!("node {} {what}", self.index));
    }
}

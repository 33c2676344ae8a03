//! Several workers on one network, and the moves that a scheduler can make with them.

mod batch;
mod blocks;
mod burst;
mod caller;
mod control;
mod moves;
mod node;
mod queues;
mod rail;
mod regions;
mod spec;
mod statuses;
#[allow(unsafe_code, reason = "the arena is not `Sync`, as a supply must be")]
mod tables;

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use bumpalo::Bump;
use tidewire_core::memory::Rights;
use tidewire_core::{Config, EndpointId, Error, RemoteId, WorkerId};

use crate::check;
use crate::history::{AreaId, History, Side, SideId};
use crate::plan::{AreaPlan, NodePlan};
use crate::rule::Violation;
pub use batch::{BatchSpec, TaskSpec};
pub use blocks::{BlockListSpec, Layout};
pub(crate) use burst::BurstEvent;
pub use burst::{BurstCall, BurstEnd, KeptFlow};
pub use caller::Caller;
pub use control::{Channels, ControlInput};
pub use node::Node;
pub(crate) use queues::QueueEvent;
use queues::Queues;
pub use rail::{Network, Posting, Rail, Tap, network};
pub use regions::Region;
pub use spec::{OperationKind, OperationSpec};

/// What becomes of the rails of a node that stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopKind {
    /// They go on with what was posted, and serve its peers.
    Frozen,
    /// Their lanes break.
    Crashed,
    /// Nothing reaches them or leaves them, and nobody is told.
    CutOff,
}

/// What a [`World`] borrows. One environment serves any number of worlds, one after the other.
#[derive(Default)]
pub struct Environment {
    /// Whether every fact is printed as it happens.
    pub traced: bool,
    arena: Bump,
    history: Rc<RefCell<History>>,
    tap: RefCell<Option<Tap>>,
    queues: RefCell<Queues>,
}

/// Workers, their control channels and a virtual clock. A thread has one at a time.
pub struct World<'a> {
    /// The workers.
    pub nodes: Vec<Node<'a>>,
    /// The regions of each node.
    pub regions: Vec<Vec<Region>>,
    /// The control channels.
    pub channels: Channels,
    /// The clock.
    pub now_us: u64,
    endpoints: Vec<EndpointId>,
    imports: Vec<Vec<(AreaId, RemoteId)>>,
    lane_failures: u64,
    env: &'a Environment,
}

/// Setting a world up, and observing it.
impl<'a> World<'a> {
    /// Nodes that are not connected yet, on a network without faults.
    pub fn new(env: &'a mut Environment, plans: &[NodePlan]) -> Self {
        network(Network::reset);
        env.arena.reset();
        env.tap.take();
        env.queues.take();
        env.history = History::of_this_thread();
        env.history.take();
        env.history.borrow_mut().traced = env.traced;
        env.history.borrow_mut().posts = vec![(0, 0); plans.len()];
        env.history.borrow_mut().has_planes =
            plans.iter().flat_map(|it| &it.planes).any(|&it| it != 0);
        let env = &*env;
        let (nodes, regions) = (plans.iter().enumerate())
            .map(|(index, plan)| {
                env.history.borrow_mut().note(format_args!("node {index} is {plan:?}"));
                let mut node = Node::new(env, index, plan);
                let register =
                    |&area| Region::register(&env.history, &mut node, area, AreaPlan::BYTES);
                let regions = plan.areas.iter().map(register).collect();
                let buffers = Region::of_buffers(&env.history, &mut node, Rights::empty());
                if let Some((region, (_, buffer_bytes))) = buffers.zip(plan.bounce) {
                    node.worker.set_bounce(region.id, buffer_bytes).expect("the plan is valid");
                    node.empty = node.worker.vacancy();
                }

                (node, regions)
            })
            .unzip();
        Self {
            nodes,
            regions,
            channels: Channels::default(),
            now_us: 0,
            endpoints: Vec::new(),
            imports: Vec::new(),
            lane_failures: 0,
            env,
        }
    }

    /// What has happened so far.
    pub fn history(&self) -> Ref<'a, History> {
        self.env.history.borrow()
    }

    pub(crate) fn record(&self) -> std::cell::RefMut<'a, History> {
        self.env.history.borrow_mut()
    }

    pub(crate) fn queue_events(&self) -> Ref<'a, [QueueEvent]> {
        Ref::map(self.env.queues.borrow(), |queues| &queues.seen[..])
    }

    /// Shows `tap` all that is posted from now on.
    pub fn tap(&mut self, tap: impl FnMut(Posting<'_>) + 'static) {
        self.env.tap.replace(Some(Box::new(tap)));
    }

    /// Declares that some node lies. A peer may then access all that is exposed, and nothing is
    /// demanded but that it stays contained and that every request ends.
    pub fn distrust(&mut self) {
        self.record().hostile = true;
    }

    /// Lets the world come to rest, and judges all that has happened in it.
    pub fn verdict(&mut self) -> Result<(), Violation> {
        self.settle();
        check::all(&self.history())
    }
}

/// The calls of applications, and the faults that can be injected.
impl<'a> World<'a> {
    /// Begins a connection, and returns the caller's side.
    pub fn connect(&mut self, caller: usize, callee: usize) -> SideId {
        self.connect_to(caller, callee, self.nodes[callee].worker.id()).expect("both have room")
    }

    /// Begins a connection on which the caller expects the worker `peer`.
    pub fn connect_to(
        &mut self,
        caller: usize,
        callee: usize,
        peer: WorkerId,
    ) -> Result<SideId, Error> {
        let side = SideId(self.endpoints.len());
        let endpoints =
            [self.nodes[caller].worker.connect(Some(peer))?, self.nodes[callee].worker.accept()?];
        self.channels.open();
        for ((node, endpoint), side) in
            [caller, callee].into_iter().zip(endpoints).zip([side, side.peer()])
        {
            self.record().note(format_args!("side {} is {endpoint:x?} of node {node}", side.0));
            let Config { timeout_us, failover, .. } = self.nodes[node].plan.config;
            let harmed = self.nodes[node].resetting_since;
            self.record().sides.push(Side {
                node,
                timeout_us,
                failover,
                harmed,
                ..Side::default()
            });
            self.nodes[node].endpoints.push((endpoint, side));
            self.endpoints.push(endpoint);
            self.imports.push(Vec::new());
        }
        self.do_chores(caller);
        self.do_chores(callee);
        Ok(side)
    }

    /// The calls that the application on `side` can make.
    pub fn on(&mut self, side: SideId) -> Caller<'_, 'a> {
        let [node, peer] = self.history().connection(side).map(|side| side.node);
        self.record().now_us = self.now_us;
        Caller {
            side,
            endpoint: self.endpoints[side.0],
            node: &mut self.nodes[node],
            imports: &mut self.imports[side.0],
            own: &self.regions[node],
            peers: &self.regions[peer],
            history: &self.env.history,
        }
    }

    /// Deregisters one of a node's regions. Peers keep its descriptor.
    pub fn deregister(&mut self, node: usize, region: usize) -> Result<(), Error> {
        self.regions[node][region].deregister(self.env, &mut self.nodes[node])
    }

    /// Gives a node another region.
    pub fn register(&mut self, node: usize, plan: AreaPlan) {
        let region =
            Region::register(&self.env.history, &mut self.nodes[node], plan, AreaPlan::BYTES);
        self.regions[node].push(region);
    }

    /// Cuts a connection's control channel.
    pub fn cut(&mut self, side: SideId) {
        self.channels.cut(side);
        let history = &mut *self.record();
        let now = history.note(format_args!("the channel of side {} is cut", side.0));
        for side in [side, side.peer()] {
            history.sides[side.0].cut.get_or_insert(now);
        }
    }

    /// Stops a node, which takes no turn until it is [resumed](Self::resume). Its peers' work must
    /// end without it.
    pub fn stop(&mut self, node: usize, how: StopKind) {
        self.nodes[node].is_stopped = true;
        let now = self.record().note(format_args!("node {node} stops: {how:?}"));
        for side in self.record().sides.iter_mut().filter(|side| side.node == node) {
            side.stopped = Some((now, self.now_us));
        }
        for rail in 0..self.nodes[node].ports.len() {
            let port = self.nodes[node].ports[rail];
            match how {
                StopKind::Frozen => {}
                StopKind::Crashed => self.set_rail_down(node, rail, true),
                StopKind::CutOff => network(|network| network.set_port_stalled(port, true)),
            }
        }
    }

    /// Lets a node that has stopped go on, with sound rails, as if nothing had happened.
    pub fn resume(&mut self, node: usize) {
        (self.nodes[node].is_stopped, self.nodes[node].is_asleep) = (false, false);
        let now = self.record().note(format_args!("node {node} goes on"));
        for side in self.record().sides.iter_mut().filter(|side| side.node == node) {
            side.resumed = Some(now);
        }
        self.mend_rails(node);
    }

    /// Takes one of a node's rails down, or brings it up again.
    pub fn set_rail_down(&mut self, node: usize, rail: usize, down: bool) {
        if down {
            self.record().harm(Some(node), format_args!("rail {rail} of node {node} goes down"));
        }
        network(|network| network.set_port_down(self.nodes[node].ports[rail], down));
    }

    /// Has the lanes of one of a node's rails connect, and then be reset by any work of `bytes` or more.
    pub fn set_rail_resetting(&mut self, node: usize, rail: usize, bytes: u32) {
        let since = self
            .record()
            .harm(Some(node), format_args!("rail {rail} of node {node} resets at {bytes} bytes"));
        self.nodes[node].resetting_since = Some(since);
        network(|network| network.set_port_resetting(self.nodes[node].ports[rail], Some(bytes)));
    }

    /// Has no rail reset its lanes any more.
    pub fn end_resets(&mut self) {
        for node in &mut self.nodes {
            node.resetting_since = None;
            for &port in &node.ports {
                network(|network| network.set_port_resetting(port, None));
            }
        }
    }

    /// Brings all of a node's rails up, and releases their lanes.
    pub(crate) fn mend_rails(&mut self, node: usize) {
        for &port in &self.nodes[node].ports {
            network(|network| {
                network.set_port_down(port, false);
                network.set_port_stalled(port, false);
            });
        }
    }

    /// Breaks one of the lanes that a node has opened.
    pub fn fail_lane(&mut self, node: usize, rank: usize) {
        let (port, lane) = self.nodes[node].lanes[rank];
        self.record().harm(Some(node), format_args!("lane {} of node {node} breaks", lane.0));
        network(|network| network.fail_lane(port, lane));
    }
}

//! What the directed tests share.

use std::cell::RefCell;
use std::rc::Rc;

use tidewire_core::{Error, Failure, Reason};
use tidewire_loopback::{Action, Kind, Pace, Step};
use tidewire_sim::{
    AreaPlan, BatchSpec, Environment, NodePlan, OperationKind, OperationSpec, SideId, WorkId,
    World, network,
};

/// Plain nodes, each changed in the same way.
pub fn plans<const COUNT: usize>(change: impl Fn(&mut NodePlan)) -> [NodePlan; COUNT] {
    std::array::from_fn(|index| {
        let mut plan = NodePlan::plain(index as u64 + 1);
        change(&mut plan);
        plan
    })
}

pub fn plain(_: &mut NodePlan) {}

/// One unit of work at a time, in slices of 16 bytes.
pub fn narrow(plan: &mut NodePlan) {
    (plan.limits.lane_depth, plan.config.slice_bytes_max) = (1, 16);
}

/// Two lanes, over which a transfer is striped in slices of 8 bytes.
pub fn two_lanes(plan: &mut NodePlan) {
    (plan.config.lanes_per_rail, plan.config.slice_bytes_max) = (2, 8);
}

/// Long transfers go by rendezvous.
pub fn bounced(plan: &mut NodePlan) {
    (plan.bounce, plan.areas) = (Some((8, 512)), vec![AreaPlan::UNKEYED]);
}

/// A world in which the first node has connected to the second, and its side.
pub fn connected<'a>(env: &'a mut Environment, plans: &[NodePlan]) -> (World<'a>, SideId) {
    let mut world = World::new(env, plans);
    let side = world.connect(0, 1);
    world.settle();
    assert!(world.history()[side].connected.is_some());
    (world, side)
}

/// An operation that gets no completion.
pub fn silent(op: OperationKind) -> OperationSpec {
    OperationSpec { silent: true, ..op.into() }
}

/// Submits an operation, or a batch that has it as its one task.
pub fn submit(
    world: &mut World<'_>,
    side: SideId,
    spec: OperationSpec,
    is_batch: bool,
) -> Result<WorkId, Error> {
    match is_batch {
        true => world.on(side).submit_batch(&BatchSpec::of([spec])),
        false => world.on(side).submit(spec),
    }
}

pub fn set_pace(pace: Pace) {
    network(|network| network.set_pace(pace));
}

/// Stalls or releases one of a node's lanes.
pub fn stall(world: &World<'_>, node: usize, lane: u16, stalled: bool) {
    let port = world.nodes[node].ports[0];
    network(|network| network.set_lane_stalled(port, tidewire_core::driver::LaneId(lane), stalled));
}

/// Runs until only a stalled lane, the clock or a reader could make anything happen.
pub fn run(world: &mut World<'_>) {
    while world.round() | world.round() {}
}

/// Gives the first node all the turns that it can use, while the others do nothing.
pub fn run_alone(world: &mut World<'_>) {
    for _ in 0..10 {
        world.progress(0);
        (0..world.nodes[0].pending_steps())
            .rev()
            .for_each(|rank| world.advance_step(0, rank, false));
    }
}

pub fn posted(kind: Kind) -> u64 {
    network(|network| network.counters().posted(kind))
}

pub fn result(world: &World<'_>, work: WorkId) -> Option<Result<u64, Failure>> {
    world.history()[work].result
}

/// The tasks of a batch.
pub fn tasks(world: &World<'_>, batch: WorkId) -> Vec<WorkId> {
    let history = world.history();
    history.tasks_of(&history[batch]).iter().map(|task| task.id).collect()
}

/// What the status of a task or a batch says.
pub fn status(world: &World<'_>, work: WorkId) -> (Option<Result<u64, Failure>>, u64) {
    (result(world, work), world.history()[work].counted)
}

pub fn is_untouched(world: &World<'_>, work: WorkId) -> bool {
    world.history()[work].at_target.first.is_none()
}

/// The steps that the network could take now.
pub fn steps() -> Vec<Step> {
    let mut steps = Vec::new();
    network(|network| network.steps(&mut steps));
    steps
}

/// Takes the fewest steps that give the first rail of the first node an event.
pub fn step_to_event(world: &mut World<'_>) {
    while !network(|network| network.has_event(world.nodes[0].ports[0])) {
        let steps = steps().into_iter().filter(|step| step.action != Action::Fail);
        let step = steps.min_by_key(|step| step.action != Action::Acknowledge);
        world.take(step.expect("the rail has work"));
    }
}

/// The puts and gets that the first node has posted on a rail.
pub fn operations(world: &World<'_>, rail: usize) -> u64 {
    world.nodes[0].worker.rail_counters(rail).expect("it has the rail").traffic.operations
}

/// Why the side and its peer ended.
pub fn reasons(world: &World<'_>, side: SideId) -> [Option<Reason>; 2] {
    [side, side.peer()].map(|side| world.history()[side].ended.map(|(_, reason)| reason))
}

/// The lane and any header of each posting.
type Overheard = RefCell<Vec<(u16, Vec<u8>)>>;

/// Collects all that `node` posts from now on.
pub fn overhear(world: &mut World<'_>, node: usize) -> Rc<Overheard> {
    let heard = Rc::new(RefCell::new(Vec::new()));
    let list = Rc::clone(&heard);
    world.tap(move |posting| {
        if posting.node == node {
            list.borrow_mut().push((posting.lane.0, posting.header.cloned().unwrap_or_default()));
        }
    });
    heard
}

/// The lanes of what was overheard.
pub fn lanes(heard: &Overheard) -> Vec<u16> {
    heard.take().into_iter().map(|(lane, _)| lane).collect()
}

#[track_caller]
pub fn assert_sound(world: &mut World<'_>) {
    assert_eq!(world.verdict(), Ok(()));
}

/// Lets the world settle, and demands that all of `works` have succeeded.
#[track_caller]
pub fn assert_done(world: &mut World<'_>, works: &[WorkId]) {
    assert_sound(world);
    for &work in works {
        assert!(matches!(result(world, work), Some(Ok(_))), "{}", world.history()[work]);
    }
}

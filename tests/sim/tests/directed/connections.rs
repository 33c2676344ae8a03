//! Each way in which a connection fails gives its reason.

use tidewire_core::driver::Fabric;
use tidewire_core::{Error, Failure, Reason, WorkerId};
use tidewire_loopback::{Action, Pace, Step};
use tidewire_sim::{
    AreaPlan, ControlInput, Environment, NodePlan, OperationKind, OperationSpec, SideId, StopKind,
    World, network,
};

use crate::scene::*;

const TIMEOUT_US: u64 = 10_000_000;

/// Why the two sides end, if `meddle` has its way just after the first node has called.
fn refusal(nodes: &[NodePlan], meddle: impl Fn(&mut World<'_>, SideId)) -> [Option<Reason>; 2] {
    let env = &mut Environment::default();
    let mut world = World::new(env, nodes);
    let side = world.connect(0, 1);
    meddle(&mut world, side);
    world.settle();
    assert_eq!(world.history()[side].connected, None);
    assert!(world.nodes.iter().all(|node| node.worker.vacancy() == node.empty));
    reasons(&world, side)
}

fn change_greeting(change: impl Fn(&mut Vec<u8>)) -> [Option<Reason>; 2] {
    refusal(&plans::<2>(plain), |world, side| {
        let ControlInput::Message(greeting) = &mut world.channels.intercept(side.peer())[0] else {
            panic!("the caller greets first");
        };
        change(greeting);
    })
}

#[test]
fn a_caller_that_expects_another_worker_gets_wrong_peer() -> Result<(), Error> {
    let env = &mut Environment::default();
    let mut world = World::new(env, &plans::<2>(plain));
    let side = world.connect_to(0, 1, WorkerId(77))?;
    world.settle();
    assert_eq!(reasons(&world, side), [Some(Reason::WrongPeer); 2]);
    Ok(())
}

#[test]
fn a_caller_from_the_future_gets_no_common_version() {
    let versions = 5..7;
    let reasons = change_greeting(|greeting| greeting[versions.clone()].fill(9));
    assert_eq!(reasons, [Some(Reason::NoCommonVersion); 2]);
}

#[test]
fn a_greeting_that_is_cut_short_breaks_the_protocol() {
    assert_eq!(change_greeting(|greeting| _ = greeting.pop()), [Some(Reason::Protocol); 2]);
}

#[test]
fn rails_on_different_networks_have_no_common_fabric() {
    let nodes = plans::<2>(|plan| plan.rails[0].fabric = Fabric::local(plan.config.id.0));
    assert_eq!(refusal(&nodes, |_, _| ()), [Some(Reason::NoCommonFabric); 2]);
}

#[test]
fn a_callee_whose_lanes_are_taken_has_no_room() {
    let env = &mut Environment::default();
    let (mut world, _) = connected(env, &plans::<3>(|plan| plan.limits.lanes = 1));
    let side = world.connect(2, 1);
    world.settle();
    assert_eq!(reasons(&world, side), [Some(Reason::NoRoom); 2]);
}

#[test]
fn a_port_that_is_down_leaves_no_lane() {
    let reasons = refusal(&plans::<2>(plain), |world, _| {
        network(|network| network.set_port_down(world.nodes[1].ports[0], true));
    });
    assert_eq!(reasons, [Some(Reason::NoLane); 2]);
}

#[test]
fn a_channel_that_breaks_in_the_handshake_is_lost() {
    let reasons = refusal(&plans::<2>(plain), |world, side| world.cut(side));
    assert_eq!(reasons, [Some(Reason::ControlLost); 2]);
}

#[test]
fn a_greeting_that_never_arrives_times_both_sides_out() {
    let reasons = refusal(&plans::<2>(plain), |world, side| _ = world.channels.take(side.peer()));
    assert_eq!(reasons, [Some(Reason::TimedOut); 2]);
}

/// Runs the first node alone, and demands that it ends its side at the timeout and no sooner.
fn assert_times_out(world: &mut World<'_>, side: SideId) {
    let start_us = world.now_us;
    for (after_us, reason) in
        [(0, None), (TIMEOUT_US - 1, None), (TIMEOUT_US, Some(Reason::TimedOut))]
    {
        world.now_us = start_us + after_us;
        run_alone(world);
        assert_eq!(reasons(world, side)[0], reason, "after {after_us} us");
    }
}

#[test]
fn a_peer_that_does_not_retire_a_lane_times_out() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    world.fail_lane(0, 0);
    let get = world.on(side).submit(OperationKind::Get(8))?;
    assert_times_out(&mut world, side);
    assert_eq!(result(&world, get), Some(Err(Failure::Disconnected)));
    Ok(())
}

/// Has the first node call the second, and lets only the probe of `node` come back. Returns that node's side.
fn connect_one_side(world: &mut World<'_>, node: usize) -> SideId {
    set_pace(Pace::Manual);
    let caller = world.connect(0, 1);
    let side = [caller, caller.peer()][node];
    while world.history()[side].connected.is_none() {
        run(world);
        take_step_of(world, node);
    }
    assert!(world.history()[side.peer()].connected.is_none());
    side
}

fn take_step_of(world: &mut World<'_>, node: usize) {
    let is_own = |step: &Step| world.nodes[node].ports.contains(&step.port);
    if let Some(step) = steps().into_iter().find(|it| is_own(it) && it.action != Action::Fail) {
        world.take(step);
    }
}

#[test]
fn a_lane_that_one_side_has_proved_outlives_a_refusal_before_the_other_sides_probe()
-> Result<(), Error> {
    for (node, reroutes, planes) in
        [0, 1].into_iter().flat_map(|it| [(it, false, 1), (it, true, 1), (it, true, 2)])
    {
        let mut nodes = plans::<2>(|plan| {
            (plan.rails[0].fabric, plan.grows, plan.planes) = (Fabric::ROCE, reroutes, vec![0]);
            plan.areas.push(AreaPlan::KEYED);
        });
        let rail = nodes[1].rails[0];
        (nodes[1].rails, nodes[1].planes) = (vec![rail; planes], (0..planes as u8).collect());
        let env = &mut Environment::default();
        let mut world = World::new(env, &nodes);
        let side = connect_one_side(&mut world, node);
        world.deregister(1 - node, 1)?;
        let refused =
            world.on(side).submit(OperationSpec { remote: 1, ..OperationKind::Put(8).into() })?;
        while result(&world, refused).is_none() {
            run(&mut world);
            take_step_of(&mut world, node);
        }
        assert_eq!(result(&world, refused), Some(Err(Failure::WrongKey)));
        set_pace(Pace::Automatic);
        world.on(side).acknowledge()?;
        let put = world.on(side).submit(OperationKind::Put(8))?;
        assert_done(&mut world, &[put]);
        assert_eq!(reasons(&world, side), [None, None]);
        assert!(world.history()[side.peer()].connected.is_some());
    }
    Ok(())
}

#[test]
fn a_callee_hears_of_a_caller_that_has_come_and_gone_before_its_own_probe_came_back()
-> Result<(), Error> {
    let env = &mut Environment::default();
    let mut world = World::new(env, &plans::<2>(|plan| plan.rails[0].fabric = Fabric::ROCE));
    let side = connect_one_side(&mut world, 0);
    world.on(side).close()?;
    run(&mut world);
    set_pace(Pace::Automatic);
    assert_sound(&mut world);
    assert!(world.history()[side.peer()].connected.is_some());
    assert_eq!(reasons(&world, side), [Some(Reason::Closed), Some(Reason::PeerClosed)]);
    Ok(())
}

#[test]
fn a_pair_of_rails_that_failed_its_trial_is_not_blamed_for_a_silent_peer() -> Result<(), Error> {
    let mut nodes = plans::<2>(|plan| {
        (plan.rails[0].fabric, plan.grows) = (Fabric::ROCE, true);
        plan.planes = vec![1];
    });
    let rail = nodes[1].rails[0];
    (nodes[1].rails, nodes[1].planes) = (vec![rail; 2], vec![0, 1]);
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &nodes);
    world.stop(1, StopKind::CutOff);
    world.on(side).submit(OperationKind::Put(8))?;
    assert_sound(&mut world);
    assert_eq!(reasons(&world, side)[0], Some(Reason::TimedOut));
    Ok(())
}

//! What is stuck, or greedy, holds up nothing else.

use tidewire_core::{Error, Resource};
use tidewire_loopback::Profile;
use tidewire_sim::{AreaPlan, Environment, NodePlan, OperationKind, World};

use crate::scene::*;

fn assert_stall_is_isolated(change: fn(&mut NodePlan)) -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, stalled) = connected(env, &plans::<3>(change));
    let other = world.connect(0, 2);
    world.settle();
    stall(&world, 1, 0, true);
    let [stuck, free] = [stalled, other].map(|side| {
        let mut caller = world.on(side);
        caller.submit(OperationKind::Put(9000))?;
        caller.fence()?;
        caller.submit(OperationKind::Get(9000))?;
        caller.flush()
    });
    let (stuck, free) = (stuck?, free?);
    run(&mut world);
    assert_eq!((result(&world, stuck), result(&world, free)), (None, Some(Ok(0))));
    stall(&world, 1, 0, false);
    assert_done(&mut world, &[stuck]);
    Ok(())
}

#[test]
fn a_stalled_endpoint_does_not_delay_another() -> Result<(), Error> {
    assert_stall_is_isolated(plain)
}

#[test]
fn a_stalled_rendezvous_leaves_bounce_buffers_for_another_endpoint() -> Result<(), Error> {
    assert_stall_is_isolated(bounced)
}

#[test]
fn a_stalled_staged_transfer_leaves_bounce_buffers_for_another_endpoint() -> Result<(), Error> {
    assert_stall_is_isolated(|plan| {
        if plan.config.id.0 == 1 {
            bounced(plan);
        }
    })
}

#[test]
fn unread_notifications_do_not_stall_other_traffic() -> Result<(), Error> {
    for profile in [Profile::RC, Profile::MESSAGES_ONLY] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(|plan| plan.rails = vec![profile]));
        let unread = [world.on(side).notify(1024)?, world.on(side).notify(0)?];
        world.on(side).fence()?;
        world.on(side).submit(OperationKind::Put(9000))?;
        world.on(side).submit(OperationKind::Get(9000))?;
        let flush = world.on(side).flush()?;
        run(&mut world);
        assert_eq!(result(&world, flush), Some(Ok(0)));
        assert_eq!(world.on(side).notify(1), Err(Error::Full(Resource::Notifications)));
        assert_done(&mut world, &unread);
        world.on(side).notify(1)?;
    }
    Ok(())
}

#[test]
fn two_peers_with_full_pools_that_flood_each_other_make_progress() {
    for profile in [Profile::RC, Profile::MESSAGES_ONLY] {
        let env = &mut Environment::default();
        let nodes = plans::<2>(|plan| {
            plan.rails = vec![Profile { lane_depth: 1, receive_depth: 8, ..profile }];
            (plan.bounce, plan.areas) = (Some((2, 512)), vec![AreaPlan::UNKEYED]);
            (plan.limits.requests, plan.limits.lane_depth, plan.limits.window) = (5, 1, 1);
        });
        let (mut world, side) = connected(env, &nodes);
        let mut works = Vec::new();
        for side in [side, side.peer()] {
            let mut caller = world.on(side);
            let ops = [OperationKind::Put(5000), OperationKind::Get(5000), OperationKind::FetchAdd];
            works.extend(ops.map(|op| caller.submit(op).unwrap()));
            assert_eq!(caller.submit(OperationKind::Put(1)), Err(Error::Full(Resource::Requests)));
            works.push(caller.flush_all().expect("a slot is kept for flushing"));
        }
        assert_done(&mut world, &works);
    }
}

#[test]
fn endpoints_that_have_answered_all_software_work_cost_nothing() -> Result<(), Error> {
    // More than one turn serves, so a worker that still visited them could not be idle at once.
    const ENDPOINTS: usize = 18;
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        two_lanes(plan);
        plan.areas = vec![AreaPlan::UNKEYED];
        (plan.limits.endpoints, plan.limits.remotes) = (ENDPOINTS, ENDPOINTS);
        plan.limits.lanes = 2 * ENDPOINTS;
    });
    let mut world = World::new(env, &nodes);
    for _ in 0..ENDPOINTS {
        let side = world.connect(0, 1);
        world.settle();
        world.on(side).submit(OperationKind::Put(16))?;
    }
    assert_sound(&mut world);
    world.nodes[1].worker.arm();
    assert!(world.nodes[1].worker.progress().idle);
    Ok(())
}

#[test]
fn no_two_peers_are_given_the_same_key_for_a_rendezvous() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, first) = connected(env, &plans::<3>(bounced));
    let second = world.connect(0, 2);
    world.settle();
    let heard = overhear(&mut world, 0);
    let mut keys = Vec::new();
    for side in [first, second] {
        for op in [OperationKind::Put(2048), OperationKind::Get(2048)] {
            let work = world.on(side).submit(op)?;
            assert_done(&mut world, &[work]);
            let headers = heard.take().into_iter().map(|(_, header)| header);
            let asks = headers.filter(|header| matches!(header.first(), Some(5 | 6)));
            keys.extend(asks.map(|header| header.last_chunk::<4>().copied()));
        }
    }
    keys.dedup();
    let runs = keys.len();
    keys.sort();
    keys.dedup();
    assert_eq!((runs, keys.len()), (4, 4));
    Ok(())
}

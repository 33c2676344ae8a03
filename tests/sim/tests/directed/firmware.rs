//! What an embedder with little time or memory chooses: small budgets, and lanes that take no messages.

use tidewire_core::Error;
use tidewire_loopback::Kind;
use tidewire_sim::{AreaPlan, Environment, OperationKind, OperationSpec};

use crate::scene::*;

#[test]
fn a_turn_posts_no_more_than_its_budget() -> Result<(), Error> {
    for budget in [1, 3] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(|plan| plan.budget = Some(budget)));
        // A lane that is being replaced holds all of them up.
        world.on(side).replace_lane(0)?;
        let puts: Result<Vec<_>, _> =
            (0..12).map(|_| world.on(side).submit(OperationKind::Put(8))).collect();
        let (puts, mut most) = (puts?, 0);
        for _ in 0..100 {
            let before = operations(&world, 0);
            world.round();
            most = most.max(operations(&world, 0) - before);
        }
        assert_eq!(most, budget.into());
        assert_done(&mut world, &puts);
    }
    Ok(())
}

#[test]
fn a_peer_without_messages_gets_native_work_and_the_rest_is_refused() -> Result<(), Error> {
    let mut plans = plans::<2>(|plan| plan.areas = vec![AreaPlan::KEYED, AreaPlan::UNKEYED]);
    (plans[0].bounce, plans[1].rails[0].receive_depth) = (Some((4, 512)), 0);
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans);
    let mut works = Vec::new();
    for side in [side, side.peer()] {
        for op in [OperationKind::Put(3000), OperationKind::Get(3000), OperationKind::FetchAdd] {
            works.push(world.on(side).submit(op)?);
            world.on(side).fence()?;
            let refusal =
                world.on(side).submit(OperationSpec { remote: 1, ..op.into() }).unwrap_err();
            assert!(refusal.to_string().contains("takes no messages"), "{refusal}");
        }
        assert_eq!(world.on(side).notify(8), Err(Error::NoNotifications));
        works.push(world.on(side).flush()?);
    }
    // Bounce buffers need nothing of the peer.
    works.push(
        world.on(side).submit(OperationSpec { local: 1, ..OperationKind::Put(3000).into() })?,
    );
    assert_done(&mut world, &works);
    let replayed = world.on(side).submit(OperationKind::Put(3000))?;
    world.fail_lane(0, 0);
    assert_done(&mut world, &[replayed]);
    assert_eq!(posted(Kind::Send), 0);
    Ok(())
}

#[test]
fn small_turns_come_to_rest_while_a_flush_of_the_worker_waits_for_room() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<3>(|plan| {
        narrow(plan);
        (plan.budget, plan.limits.requests) = (Some(1), 8);
    });
    let (mut world, first) = connected(env, &nodes);
    let second = world.connect(0, 2);
    world.settle();
    (0..2).for_each(|lane| stall(&world, 0, lane, true));
    let sides = [first, second].into_iter().cycle();
    let mut works =
        Vec::from_iter(sides.map_while(|side| world.on(side).submit(OperationKind::Put(8)).ok()));
    works.push(world.on(first).flush_all()?);
    (0..5).for_each(|_| run_alone(&mut world));
    assert!(world.nodes[0].is_asleep);
    (0..2).for_each(|lane| stall(&world, 0, lane, false));
    assert_done(&mut world, &works);
    Ok(())
}

//! A close waits for work that moves, and tells of work that has not taken effect.

use tidewire_core::{Error, Failure, Reason};
use tidewire_loopback::{Pace, Profile};
use tidewire_sim::{
    AreaPlan, BatchSpec, End, Environment, NodePlan, OperationKind, OperationSpec, StopKind, World,
    network,
};

use crate::scene::*;

const TIMEOUT_US: u64 = 10_000_000;

/// Lets a timeout pass in small steps, with `turn` after each.
fn pass_timeout(world: &mut World<'_>, turn: impl Fn(&mut World<'_>)) {
    turn(world);
    for _ in 0..32 {
        world.now_us += TIMEOUT_US / 32;
        turn(world);
    }
}

#[test]
fn a_close_outlasts_the_timeout_while_its_work_moves() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(
        env,
        &plans::<2>(|plan| (plan.rails[0].transfer_bytes_max, plan.limits.lane_depth) = (16, 1)),
    );
    set_pace(Pace::Manual);
    let put = world.on(side).submit(OperationKind::Put(16 * 100))?;
    world.on(side).close()?;
    for _ in 0..3 {
        pass_timeout(&mut world, |world| {
            steps().into_iter().take(1).for_each(|step| _ = network(|network| network.take(step)));
            run_alone(world);
        });
    }
    assert_eq!((result(&world, put), reasons(&world, side)[0]), (None, None));
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[put]);
    assert_eq!(reasons(&world, side)[0], Some(Reason::Closed));
    Ok(())
}

#[test]
fn a_close_whose_work_is_stuck_times_out() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    stall(&world, 1, 0, true);
    let put = world.on(side).submit(OperationKind::Put(8))?;
    world.on(side).close()?;
    pass_timeout(&mut world, run_alone);
    assert_eq!(reasons(&world, side)[0], Some(Reason::TimedOut));
    assert_eq!(result(&world, put), Some(Err(Failure::Indeterminate)));
    Ok(())
}

#[test]
fn a_close_times_out_on_a_peer_that_answers_pings_and_reads_no_notification() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.limits.notifications = 1));
    world.on(side).notify(8)?;
    let batch = BatchSpec { notification: Some(8), ..BatchSpec::of([OperationKind::Put(8)]) };
    let batch = world.on(side).submit_batch(&batch)?;
    world.on(side).close()?;
    run(&mut world);
    (0..2).for_each(|_| pass_timeout(&mut world, run));
    assert_eq!(reasons(&world, side)[0], Some(Reason::TimedOut));
    assert_eq!(result(&world, batch), Some(Err(Failure::Disconnected)));
    Ok(())
}

#[test]
fn a_close_fails_for_silent_work_unless_a_flush_or_an_acknowledgement_has_told() -> Result<(), Error>
{
    for (told_by, reason) in
        [("", Reason::Incomplete), ("flush", Reason::Closed), ("acknowledge", Reason::Closed)]
    {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(plain));
        world.deregister(1, 0)?;
        world.on(side).submit(OperationSpec { silent: true, ..OperationKind::Put(8).into() })?;
        world.settle();
        match told_by {
            "flush" => _ = world.on(side).flush()?,
            "acknowledge" => world.on(side).acknowledge()?,
            _ => {}
        }
        world.settle();
        world.on(side).close()?;
        assert_sound(&mut world);
        assert_eq!(reasons(&world, side), [Some(reason), Some(Reason::PeerClosed)], "{told_by}");
    }
    Ok(())
}

#[test]
fn all_work_ends_within_the_timeout_on_lanes_that_connect_and_are_reset() -> Result<(), Error> {
    let messages = |plan: &mut NodePlan| {
        (plan.rails[0], plan.areas[0]) = (Profile::MESSAGES_ONLY, AreaPlan::UNKEYED)
    };
    for change in [plain, two_lanes, bounced, messages] as [fn(&mut NodePlan); 4] {
        for (resetter, op) in [
            (0, OperationKind::Put(3000)),
            (1, OperationKind::Put(3000)),
            (1, OperationKind::Get(3000)),
        ] {
            let env = &mut Environment::default();
            let wide = |plan: &mut NodePlan| {
                change(plan);
                plan.config.slice_bytes_max = 1000;
            };
            let (mut world, side) = connected(env, &plans::<2>(wide));
            world.set_rail_resetting(resetter, 0, 100);
            let work = world.on(side).submit(op)?;
            assert_sound(&mut world);
            let (work, retired) =
                (&world.history()[work], world.nodes[0].worker.counters().lanes_retired);
            assert!(matches!(work.result, Some(Err(_))), "{work}");
            assert!(work.ended_us - work.submitted_us <= TIMEOUT_US, "{work}");
            assert!((3..100).contains(&retired), "its lanes were replaced {retired} times");
            assert_eq!(reasons(&world, side), [Some(Reason::NoLane); 2]);
        }
    }
    Ok(())
}

#[test]
fn the_peers_goodbye_is_the_receipt_for_a_notification_that_it_has() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    world.on(side).notify(8)?;
    run_alone(&mut world);
    world.on(side).close()?;
    world.on(side.peer()).abort()?;
    assert_sound(&mut world);
    assert_eq!(reasons(&world, side)[0], Some(Reason::PeerClosed));
    Ok(())
}

#[test]
fn a_cancel_does_not_hide_a_silent_failure_from_the_next_flush() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(narrow));
    stall(&world, 0, 0, true);
    world.on(side).submit(OperationKind::Put(8))?;
    let cancelled = world.on(side).submit(OperationKind::Put(8))?;
    world.on(side).cancel(cancelled)?;
    stall(&world, 0, 0, false);
    world.settle();
    assert_eq!(result(&world, cancelled), Some(Err(Failure::Cancelled)));
    world.deregister(1, 0)?;
    world.on(side).submit(OperationSpec { silent: true, ..OperationKind::Put(8).into() })?;
    let flush = world.on(side).flush()?;
    assert_sound(&mut world);
    assert_eq!(result(&world, flush), Some(Err(Failure::WrongKey)));
    Ok(())
}

#[test]
fn a_lane_that_neither_finishes_nor_fails_is_replaced_after_three_timeouts() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    stall(&world, 0, 0, true);
    let put = world.on(side).submit(OperationKind::Put(8))?;
    for _ in 0..2 {
        pass_timeout(&mut world, run);
        assert_eq!(world.nodes[0].worker.counters().lanes_retired, 0);
    }
    (0..2).for_each(|_| pass_timeout(&mut world, run));
    assert_eq!(world.nodes[0].worker.counters().lanes_retired, 1);
    assert_eq!(result(&world, put), Some(Ok(0)));
    Ok(())
}

#[test]
fn a_close_fails_for_a_failure_whose_completion_has_not_been_taken() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    world
        .on(side)
        .submit(OperationSpec { faulty: Some(End::Local), ..OperationKind::Put(8).into() })?;
    world.on(side).close()?;
    while reasons(&world, side)[0].is_none() {
        run_alone(&mut world);
        world.channels.waiting().into_iter().for_each(|side| world.deliver(side));
        world.progress(1);
        (0..world.nodes[1].pending_steps())
            .rev()
            .for_each(|rank| world.advance_step(1, rank, false));
    }
    assert_eq!(reasons(&world, side)[0], Some(Reason::Incomplete));
    assert_sound(&mut world);
    Ok(())
}

#[test]
fn a_notification_that_the_peer_has_not_confirmed_is_told_as_lost_unless_by_an_abort()
-> Result<(), Error> {
    for (is_aborted, lost) in [(false, Some(Failure::Indeterminate)), (true, None)] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(plain));
        world.stop(1, StopKind::Frozen);
        let notification = world.on(side).notify(8)?;
        run(&mut world);
        assert_eq!(result(&world, notification), Some(Ok(0)));
        if is_aborted {
            world.on(side).abort()?
        } else {
            world.on(side).close()?
        }
        assert_sound(&mut world);
        assert_eq!(world.history()[side].lost, lost);
    }
    Ok(())
}

#[test]
fn credit_that_meets_a_closed_lane_is_no_failure_of_the_lane() -> Result<(), Error> {
    for failover in [true, false] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(|plan| plan.config.failover = failover));
        world.on(side).notify(8)?;
        run(&mut world);
        // The device gives up on the credit before the goodbye has come.
        let (port, lane) = world.nodes[1].lanes[0];
        world.on(side).abort()?;
        network(|network| network.fail_lane(port, lane));
        world.progress(1);
        assert_sound(&mut world);
        assert_eq!(reasons(&world, side)[1], Some(Reason::PeerClosed));
        assert_eq!(world.nodes[1].lane_failures, 0);
    }
    Ok(())
}

#[test]
fn an_idle_lane_that_fails_while_the_peer_stays_is_told_of() {
    for failover in [true, false] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(|plan| plan.config.failover = failover));
        world.fail_lane(1, 0);
        assert_sound(&mut world);
        assert_eq!(world.nodes[1].lane_failures, 1);
        assert_eq!(reasons(&world, side)[1], (!failover).then_some(Reason::NoLane));
    }
}

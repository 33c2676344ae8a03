//! Who is told of a failure, and what may follow it.

use tidewire_core::{Error, Failure, Reason};
use tidewire_loopback::{Faults, Kind, Mishap, Pace};
use tidewire_sim::{
    AreaPlan, BurstCall, BurstEnd, End, Environment, OperationKind, OperationSpec, network,
};

use crate::scene::*;

/// It fails as soon as it is posted.
fn doomed() -> OperationSpec {
    OperationSpec { silent: true, faulty: Some(End::Local), ..OperationKind::Put(8).into() }
}

#[test]
fn a_worker_is_not_idle_while_an_empty_lane_refuses_its_work() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    network(|network| network.set_faults(Faults::NONE.with(Mishap::RefusedPost, 1000)));
    let put = world.on(side).submit(OperationKind::Put(8))?;
    assert!((0..3).all(|_| !world.nodes[0].worker.progress().idle));
    network(|network| network.set_faults(Faults::NONE));
    assert_done(&mut world, &[put]);
    Ok(())
}

#[test]
fn a_later_flush_does_not_take_a_failure_from_a_flush_of_the_worker() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    world.on(side).submit(doomed())?;
    world.settle();
    let flushes = [world.on(side).flush_all()?, world.on(side).flush()?];
    assert_sound(&mut world);
    assert_eq!(result(&world, flushes[0]), Some(Err(Failure::LocalMemory)));
    Ok(())
}

#[test]
fn a_flush_of_the_worker_does_not_take_the_failure_of_later_work() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    world.on(side).submit(OperationKind::Put(8))?;
    let early = world.on(side).flush_all()?;
    world.on(side).submit(doomed())?;
    assert_done(&mut world, &[early]);
    let late = world.on(side).flush()?;
    assert_sound(&mut world);
    assert_eq!(result(&world, late), Some(Err(Failure::LocalMemory)));
    Ok(())
}

#[test]
fn a_flush_of_the_worker_succeeds_on_an_endpoint_that_closes_cleanly() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    world.on(side).submit(OperationKind::Put(8))?;
    world.on(side).close()?;
    let flushes = [world.on(side).flush_all()?, world.on(side).flush_all()?];
    assert_done(&mut world, &flushes);
    Ok(())
}

#[test]
fn an_acknowledgement_does_not_cover_a_failure_that_has_not_been_reported() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        two_lanes(plan);
        plan.areas = vec![AreaPlan::UNKEYED];
    });
    let (mut world, side) = connected(env, &nodes);
    stall(&world, 0, 1, true);
    let data = world
        .on(side)
        .submit(OperationSpec { faulty: Some(End::Remote), ..OperationKind::Put(16).into() })?;
    run(&mut world);
    assert_eq!(result(&world, data), None);
    world.on(side).acknowledge()?;
    world.on(side).fence()?;
    let flag = world.on(side).submit(OperationKind::Put(8))?;
    stall(&world, 0, 1, false);
    assert_sound(&mut world);
    assert_eq!(result(&world, flag), Some(Err(Failure::FenceBroken)));

    world.on(side).acknowledge()?;
    let flag = world.on(side).submit(OperationKind::Put(8))?;
    assert_done(&mut world, &[flag]);
    Ok(())
}

#[test]
fn when_an_endpoint_ends_a_flush_ends_after_the_work_before_it() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    stall(&world, 0, 0, true);
    world.on(side).submit(OperationKind::Get(16))?;
    world.on(side).replace_lane(1)?;
    let flush = world.on(side).flush()?;
    world.on(side).abort()?;
    assert_sound(&mut world);
    assert!(matches!(result(&world, flush), Some(Err(_))));
    Ok(())
}

#[test]
fn a_graceful_close_waits_for_a_notification_that_the_peer_has_not_polled() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    let farewell = world.on(side).notify(8)?;
    world.on(side).close()?;
    (0..10).for_each(|_| world.progress(0));
    assert_eq!(world.nodes[0].pending_steps(), 0, "a lane is being closed");
    run(&mut world);
    assert_eq!(reasons(&world, side), [Some(Reason::Closed), Some(Reason::PeerClosed)]);
    assert_done(&mut world, &[farewell]);
    Ok(())
}

#[test]
fn an_endpoint_works_again_after_a_wrong_key_has_broken_its_only_lane() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.areas.push(AreaPlan::KEYED)));
    world.deregister(1, 1)?;
    let data =
        world.on(side).submit(OperationSpec { remote: 1, ..OperationKind::Put(8).into() })?;
    world.on(side).fence()?;
    let flag = world.on(side).submit(OperationKind::Put(8))?;
    assert_sound(&mut world);
    let failures = [data, flag].map(|work| result(&world, work).and_then(Result::err));
    assert_eq!(failures, [Failure::WrongKey, Failure::FenceBroken].map(Some));
    world.on(side).acknowledge()?;
    let again = world.on(side).submit(OperationKind::Put(8))?;
    assert_done(&mut world, &[again]);
    Ok(())
}

#[test]
fn a_refusal_fails_its_culprit_and_what_rode_behind_it_and_spares_the_rest() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.areas.push(AreaPlan::KEYED)));
    world.deregister(1, 1)?;
    set_pace(Pace::Manual);
    let (put, mut caller) = (OperationSpec::from(OperationKind::Put(8)), world.on(side));
    let (culprit, neighbour) =
        (caller.submit(OperationSpec { remote: 1, ..put })?, caller.submit(put)?);
    caller.fence()?;
    let flag = caller.submit(put)?;
    assert_eq!(posted(Kind::WriteInline), 3);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[neighbour]);
    let failures = [culprit, flag].map(|work| result(&world, work).and_then(Result::err));
    assert_eq!(failures, [Failure::WrongKey, Failure::FenceBroken].map(Some));
    assert_eq!(posted(Kind::WriteInline), 4);
    Ok(())
}

#[test]
fn a_flush_of_the_worker_reports_what_an_endpoint_left_untold_when_it_ended() -> Result<(), Error> {
    for (spec, failure) in
        [(doomed(), Failure::LocalMemory), (silent(OperationKind::Put(8)), Failure::Indeterminate)]
    {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(plain));
        world.on(side).submit(spec)?;
        world.settle();
        world.on(side).abort()?;
        world.settle();
        let flush = world.on(side).flush_all()?;
        assert_sound(&mut world);
        assert_eq!(result(&world, flush), Some(Err(failure)));
    }
    Ok(())
}

#[test]
fn a_flush_reports_the_failure_of_a_silent_list_before_it() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    let flow = world.on(side).flow(OperationKind::Put(0))?;
    world.deregister(1, 0)?;
    set_pace(Pace::Manual);
    let list = BurstCall::SubmitAll { lengths: &[8; 3], silent: true, faulty: None, stray: None };
    world.on(side).burst(&flow, &[list], BurstEnd::Drop)?;
    let flush = world.on(side).flush()?;
    set_pace(Pace::Automatic);
    assert_sound(&mut world);
    assert_eq!(result(&world, flush), Some(Err(Failure::WrongKey)));
    Ok(())
}

#[test]
fn work_that_was_never_posted_is_disconnected_unless_its_fence_broke() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(narrow));
    set_pace(Pace::Manual);
    let mut caller = world.on(side);
    let (begun, waiting) =
        (caller.submit(OperationKind::Put(8))?, caller.submit(OperationKind::Put(8))?);
    caller.fence()?;
    let (flag, flush) = (caller.submit(OperationKind::Put(8))?, caller.flush()?);
    caller.abort()?;
    run(&mut world);
    let failures =
        [begun, waiting, flag, flush].map(|work| result(&world, work).and_then(Result::err));
    let expected = [
        Failure::Indeterminate,
        Failure::Disconnected,
        Failure::FenceBroken,
        Failure::Indeterminate,
    ];
    assert_eq!(failures, expected.map(Some));
    Ok(())
}

#[test]
fn a_put_that_was_partly_posted_when_its_endpoint_ended_is_indeterminate() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes =
        plans::<2>(|plan| (plan.limits.lane_depth, plan.rails[0].transfer_bytes_max) = (1, 16));
    let (mut world, side) = connected(env, &nodes);
    set_pace(Pace::Manual);
    let put = world.on(side).submit(OperationKind::Put(32))?;
    step_to_event(&mut world);
    world.on(side).abort()?;
    run(&mut world);
    assert_eq!(
        (result(&world, put), operations(&world, 0)),
        (Some(Err(Failure::Indeterminate)), 1)
    );
    Ok(())
}

#[test]
fn a_flush_of_the_worker_does_not_fail_for_later_work_on_an_endpoint_that_ends() -> Result<(), Error>
{
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    let other = world.connect(0, 1);
    world.settle();
    stall(&world, 0, 0, true);
    world.on(side).submit(OperationKind::Put(8))?;
    let flush = world.on(side).flush_all()?;
    world.on(other).submit(OperationKind::Put(8))?;
    world.on(other).abort()?;
    run(&mut world);
    assert_eq!((reasons(&world, other)[0], result(&world, flush)), (Some(Reason::Aborted), None));
    stall(&world, 0, 0, false);
    assert_done(&mut world, &[flush]);
    Ok(())
}

#[test]
fn a_flush_of_the_worker_does_not_wait_for_an_endpoint_that_ended_owing_a_probe()
-> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    world.on(side).submit(OperationKind::Put(8))?;
    world.settle();
    world.fail_lane(0, 0);
    world.settle();
    world.on(side).abort()?;
    world.settle();
    let flush = world.on(side).flush_all()?;
    assert_sound(&mut world);
    assert_eq!(result(&world, flush), Some(Err(Failure::Indeterminate)));
    Ok(())
}

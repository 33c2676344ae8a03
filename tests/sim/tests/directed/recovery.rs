//! Fences and flushes while lanes are replaced.

use tidewire_core::driver::Cause;
use tidewire_core::{Error, Failure, Traits};
use tidewire_loopback::{Action, Kind, Pace, Profile, Step};
use tidewire_sim::{
    AreaPlan, Environment, OperationKind, OperationSpec, SideId, WorkId, World, network,
};

use crate::scene::*;

#[test]
fn parked_work_survives_the_replacement_of_a_dirty_lane() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    stall(&world, 0, 1, true);
    let data = world.on(side).submit(OperationKind::Put(16))?;
    world.on(side).fence()?;
    let flag = world.on(side).submit(OperationKind::Put(8))?;
    run(&mut world);
    assert_eq!(world.history()[flag].at_target.first, None);
    world.on(side).replace_lane(1)?;
    assert_done(&mut world, &[data, flag]);
    assert_eq!(world.nodes[0].worker.counters().replays, 1);
    Ok(())
}

#[test]
fn a_fence_waits_for_a_rendezvous_through_its_nested_work_and_its_retry() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        plan.bounce = Some((2, 2048));
        plan.areas.push(AreaPlan::UNKEYED);
    });
    let (mut world, side) = connected(env, &nodes);
    let data =
        world.on(side).submit(OperationSpec { remote: 1, ..OperationKind::Put(2048).into() })?;
    world.on(side).fence()?;
    let flag = world.on(side).submit(OperationKind::Put(8))?;
    world.fail_lane(1, 0);
    assert_done(&mut world, &[data, flag]);
    assert_eq!(world.nodes[0].worker.counters().rendezvous_pieces, 2);
    Ok(())
}

#[test]
fn nothing_is_replayed_until_the_peer_has_retired_the_lane() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    stall(&world, 1, 0, true);
    let put = world.on(side).submit(OperationKind::Put(8))?;
    world.fail_lane(0, 0);
    run_alone(&mut world);
    assert_eq!(world.history()[put].at_target.first, None);
    assert_done(&mut world, &[put]);
    Ok(())
}

#[test]
fn a_fence_flushes_every_live_lane_in_place_of_one_that_was_dirty_or_busy() -> Result<(), Error> {
    let (put, get) = (OperationKind::Put(16), OperationKind::Get(16));
    for (op, is_finished, probes) in [(put, true, 3), (get, false, 3), (get, true, 0)] {
        let env = &mut Environment::default();
        let nodes =
            plans::<2>(|plan| (plan.config.lanes_per_rail, plan.config.slice_bytes_max) = (4, 8));
        let (mut world, side) = connected(env, &nodes);
        stall(&world, 0, 1, !is_finished);
        world.on(side).submit(op)?;
        run(&mut world);
        // The lane rests after this, and the clock does not move.
        world.fail_lane(0, 1);
        stall(&world, 0, 1, false);
        run(&mut world);
        world.on(side).fence()?;
        let flag = world.on(side).submit(OperationKind::Put(8))?;
        run(&mut world);
        assert_eq!((result(&world, flag), posted(Kind::Probe)), (Some(Ok(0)), probes), "{op:?}");
        assert_sound(&mut world);
    }
    Ok(())
}

#[test]
fn a_flush_posts_nothing_on_a_lane_that_is_being_closed() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    world.on(side).submit(OperationKind::Put(8))?;
    world.on(side).replace_lane(0)?;
    let flush = world.on(side).flush()?;
    assert_eq!(posted(Kind::Probe), 0);
    assert_done(&mut world, &[flush]);
    Ok(())
}

#[test]
fn a_flush_whose_probe_was_answered_still_waits_for_a_notification_that_is_sent_again()
-> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) =
        connected(env, &plans::<2>(|plan| plan.rails[0] = Profile::MESSAGES_ONLY));
    set_pace(Pace::Manual);
    let works = [world.on(side).notify(8)?, world.on(side).flush()?];
    // The notification, the probe and its answer arrive, and no acknowledgement does.
    for _ in 0..3 {
        let mut steps: Vec<Step> = Vec::new();
        network(|network| network.steps(&mut steps));
        world.take(*steps.iter().find(|step| step.action != Action::Acknowledge).unwrap());
        run(&mut world);
    }
    world.fail_lane(0, 0);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &works);
    Ok(())
}

#[test]
fn silent_puts_are_posted_again_from_the_ring_of_a_dead_lane_even_if_that_is_full()
-> Result<(), Error> {
    const DEPTH: u64 = 16;
    // With one lane they go into the ring that they leave, and with two into the other.
    for (lanes, count) in [(1, 3), (1, DEPTH), (2, 3), (2, DEPTH)] {
        let env = &mut Environment::default();
        let nodes = plans::<2>(|plan| {
            (plan.config.lanes_per_rail, plan.limits.lane_depth) = (lanes, DEPTH as usize);
            plan.limits.requests = 3;
        });
        let (mut world, side) = connected(env, &nodes);
        set_pace(Pace::Manual);
        let puts = (0..count).map(|_| world.on(side).submit(silent(OperationKind::Put(8))));
        let puts = puts.collect::<Result<Vec<_>, _>>()?;
        assert_eq!(world.nodes[0].worker.vacancy().requests, world.nodes[0].empty.requests);
        world.fail_lane(0, 0);
        set_pace(Pace::Automatic);
        let flush = world.on(side).flush()?;
        assert_done(&mut world, &[flush]);
        assert_eq!(posted(Kind::WriteInline), 2 * count);
        assert!(
            puts.iter().all(|&put| world.history()[put].landed() < world.history()[flush].ended
                && !is_untouched(&world, put))
        );
    }
    Ok(())
}

#[test]
fn of_work_that_is_lost_while_some_rides_only_a_leading_notification_is_sent_again()
-> Result<(), Error> {
    let (sent, lost) = (Some(Ok(0)), Some(Err(Failure::Indeterminate)));
    for (are_notifications, expected) in [
        ([false, false], [lost, lost]),
        ([true, false], [sent, lost]),
        ([false, true], [lost, lost]),
    ] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(plain));
        stall(&world, 0, 0, true);
        let mut caller = world.on(side);
        let [first, second] = are_notifications.map(|is_notification| {
            caller.fence()?;
            if is_notification { caller.notify(8) } else { caller.submit(OperationKind::Put(8)) }
        });
        world.fail_lane(0, 0);
        stall(&world, 0, 0, false);
        assert_sound(&mut world);
        assert_eq!([first?, second?].map(|work| result(&world, work)), expected);
    }
    Ok(())
}

#[test]
fn a_credit_that_is_lost_with_its_lane_is_given_again() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.limits.notifications = 1));
    world.on(side).notify(8)?;
    world.rest();
    stall(&world, 1, 0, true);
    assert!(world.read_notifications());
    run(&mut world);
    assert_eq!(posted(Kind::Send), 2);
    world.fail_lane(1, 0);
    stall(&world, 1, 0, false);
    world.settle();
    let next = world.on(side).notify(8)?;
    assert_done(&mut world, &[next]);
    Ok(())
}

#[test]
fn an_answered_probe_or_notification_clears_the_record_of_its_lane() -> Result<(), Error> {
    for is_notified in [false, true] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(plain));
        for _ in 0..4 {
            stall(&world, 0, 0, true);
            let mut caller = world.on(side);
            caller.submit(OperationKind::FetchAdd)?;
            _ = if is_notified { caller.notify(8)? } else { caller.flush()? };
            world.fail_lane(0, 0);
            stall(&world, 0, 0, false);
            world.progress(0);
            world.rest();
            assert_eq!(world.nodes[0].worker.deadline_us(), Some(world.now_us + 1000), "its rest");
            assert_sound(&mut world);
            world.on(side).acknowledge()?;
        }
    }
    Ok(())
}

/// Breaks the only lane, and runs until `work` has ended, or is posted again and has not moved.
fn lose(world: &mut World<'_>, work: WorkId) {
    set_pace(Pace::Manual);
    let before = operations(world, 0);
    world.fail_lane(0, 0);
    run(world);
    while operations(world, 0) == before && result(world, work).is_none() {
        match steps().first() {
            Some(&step) => world.take(step),
            None => assert!(world.jump_to_deadline()),
        }
        run(world);
    }
    set_pace(Pace::Automatic);
}

const EXHAUSTED: Option<Result<u64, Failure>> = Some(Err(Failure::Device(Cause::RetriesExceeded)));

#[test]
fn work_that_arrives_at_its_retry_leaves_later_work_its_own_retries() -> Result<(), Error> {
    for is_batch in [false, true] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(|plan| plan.config.retries_max = 1));
        for (losses, expected) in [(1, Some(Ok(0))), (2, EXHAUSTED)] {
            set_pace(Pace::Manual);
            let work = submit(&mut world, side, OperationKind::Get(8).into(), is_batch)?;
            (0..losses).for_each(|_| lose(&mut world, work));
            assert_sound(&mut world);
            assert_eq!(result(&world, work), expected);
        }
    }
    Ok(())
}

#[test]
fn other_work_that_arrives_earns_a_put_that_is_lost_no_more_retries() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        plan.config.retries_max = 1;
        plan.areas.push(AreaPlan::UNKEYED);
    });
    let (mut world, side) = connected(env, &nodes);
    // This needs the peer's core, which the native put does not.
    let unlucky =
        world.on(side).submit(OperationSpec { remote: 1, ..OperationKind::Put(8).into() })?;
    lose(&mut world, unlucky);
    let native = world.on(side).submit(OperationKind::Put(8))?;
    run_alone(&mut world);
    world.nodes[0].take_completions();
    assert_eq!([unlucky, native].map(|work| result(&world, work)), [None, Some(Ok(0))]);
    lose(&mut world, unlucky);
    assert_sound(&mut world);
    assert_eq!(result(&world, unlucky), EXHAUSTED);
    Ok(())
}

#[test]
fn a_notification_that_is_lost_ends_only_when_it_has_been_sent_again() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    set_pace(Pace::Manual);
    let notification = world.on(side).notify(8)?;
    world.fail_lane(0, 0);
    run(&mut world);
    assert_eq!(
        (world.nodes[0].worker.counters().lanes_retired, result(&world, notification)),
        (1, None)
    );
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[notification]);
    Ok(())
}

/// A lane notes four regions. So these puts fill a ring of 8 with one probe, and a new lane needs two.
fn fill_ring_with_device_writes(world: &mut World<'_>, side: SideId) -> Result<Vec<WorkId>, Error> {
    let put = |remote| OperationSpec { remote, ..OperationKind::Put(8).into() };
    world.on(side).submit(put(4))?;
    world.rest();
    set_pace(Pace::Manual);
    [0, 1, 2, 3, 4, 3, 3].into_iter().map(|remote| world.on(side).submit(put(remote))).collect()
}

#[test]
fn a_probe_of_a_device_does_not_take_the_room_of_a_put_that_is_posted_again() -> Result<(), Error> {
    for rail in [0, 1] {
        let env = &mut Environment::default();
        let nodes = plans::<2>(|plan| {
            plan.rails = vec![Profile::RC; 2];
            plan.areas = vec![AreaPlan { traits: Traits::DEVICE, ..AreaPlan::KEYED }; 5];
            plan.limits.lane_depth = 8;
        });
        let (mut world, side) = connected(env, &nodes);
        world.set_rail_down(0, 1 - rail, true);
        world.rest();
        let puts = fill_ring_with_device_writes(&mut world, side)?;
        assert_eq!(operations(&world, rail), 8);
        world.fail_lane(0, rail);
        set_pace(Pace::Automatic);
        for _ in 0..8 {
            world.rest();
            world.jump_to_deadline();
        }
        assert!(puts.iter().all(|&put| result(&world, put) == Some(Ok(0))));
        world.set_rail_down(0, 1 - rail, false);
        assert_sound(&mut world);
    }
    Ok(())
}

#[test]
fn a_notification_that_arrives_does_not_clear_a_lane_that_keeps_losing_a_put() -> Result<(), Error>
{
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.areas.push(AreaPlan::UNKEYED)));
    let put = world.on(side).submit(OperationSpec { remote: 1, ..OperationKind::Put(8).into() })?;
    (0..2).for_each(|_| lose(&mut world, put));
    let notification = world.on(side).notify(8)?;
    run_alone(&mut world);
    world.nodes[0].take_completions();
    assert_eq!([put, notification].map(|work| result(&world, work)), [None, Some(Ok(0))]);
    world.fail_lane(0, 0);
    world.progress(0);
    world.rest();
    assert_eq!(world.nodes[0].worker.deadline_us(), Some(world.now_us + 2000), "its rest");
    assert_done(&mut world, &[put]);
    Ok(())
}

#[test]
fn work_that_the_device_blames_fails_with_the_cause_and_is_not_posted_again() -> Result<(), Error> {
    for cause in [Cause::RemoteRequest, Cause::RemoteOperation, Cause::LocalLength] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(plain));
        set_pace(Pace::Manual);
        let (culprit, next) = (
            world.on(side).submit(OperationKind::Put(8))?,
            world.on(side).submit(OperationKind::Put(8))?,
        );
        world.nodes[0].worker.rails()[0].cause = Some(cause);
        world.fail_lane(0, 0);
        set_pace(Pace::Automatic);
        world.settle();
        let results = [culprit, next].map(|work| result(&world, work));
        assert_eq!(results, [Some(Err(Failure::Device(cause))), Some(Ok(0))]);
        assert!(is_untouched(&world, culprit));
    }
    Ok(())
}

#[test]
fn a_replay_probes_no_device_on_a_lane_that_is_being_closed() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        plan.areas = vec![AreaPlan { traits: Traits::DEVICE, ..AreaPlan::KEYED }; 5];
        plan.limits.lane_depth = 8;
    });
    let (mut world, side) = connected(env, &nodes);
    let puts = fill_ring_with_device_writes(&mut world, side)?;
    lose(&mut world, puts[0]);
    set_pace(Pace::Manual);
    step_to_event(&mut world);
    let probes = posted(Kind::Probe);
    world.on(side).replace_lane(0)?;
    run_alone(&mut world);
    assert_eq!(posted(Kind::Probe), probes);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &puts);
    Ok(())
}

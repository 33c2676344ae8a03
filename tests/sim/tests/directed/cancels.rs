//! What a cancel or a deadline does, by where it finds the work.

use tidewire_core::{Error, Failure, Traits};
use tidewire_loopback::{Faults, Kind, Mishap, Pace, Profile};
use tidewire_sim::{
    AreaPlan, BatchSpec, Caller, Environment, OperationKind, OperationSpec, SideId, WorkId, World,
    network,
};

use crate::scene::*;

const DONE: Option<Result<u64, Failure>> = Some(Ok(0));
const CANCELLED: Option<Result<u64, Failure>> = Some(Err(Failure::Cancelled));

fn adjoining(length: usize) -> OperationSpec {
    OperationSpec { adjoins: true, ..OperationKind::Put(length).into() }
}

#[test]
fn cancelling_the_last_of_sixteen_tasks_leaves_the_others_complete() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.limits.lane_depth = 1));
    let spec = BatchSpec { merges: false, ..BatchSpec::of([adjoining(64); 16]) };
    let batch = world.on(side).submit_batch(&spec)?;
    let tasks = tasks(&world, batch);
    world.on(side).cancel(tasks[15])?;
    assert_eq!(status(&world, tasks[15]), (CANCELLED, 0));
    assert_done(&mut world, &tasks[..15]);
    assert!(is_untouched(&world, tasks[15]));
    assert_eq!((status(&world, batch), operations(&world, 0)), ((CANCELLED, 15 * 64), 15));
    Ok(())
}

#[test]
fn a_task_with_a_posted_and_a_dropped_slice_is_pending_until_the_drain() -> Result<(), Error> {
    for op in [OperationKind::Put(12 << 10), OperationKind::Get(12 << 10)] {
        let env = &mut Environment::default();
        let nodes =
            plans::<2>(|plan| (plan.limits.lane_depth, plan.config.slice_bytes_max) = (1, 8 << 10));
        let (mut world, side) = connected(env, &nodes);
        stall(&world, 1, 0, true);
        let batch = world.on(side).submit_batch(&BatchSpec::of([op]))?;
        let task = tasks(&world, batch)[0];
        world.on(side).cancel(task)?;
        run(&mut world);
        assert_eq!(status(&world, task), (None, 0));
        stall(&world, 1, 0, false);
        for _ in 0..3 {
            assert_sound(&mut world);
            assert_eq!(status(&world, task), (CANCELLED, 8192));
            assert_eq!(world.history()[task].at_sink().bytes, 8192);
            world.on(side).cancel(task)?;
        }
    }
    Ok(())
}

#[test]
fn work_that_is_fully_posted_drains_and_completes() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    set_pace(Pace::Manual);
    let batch = world
        .on(side)
        .submit_batch(&BatchSpec::of([OperationKind::Put(32), OperationKind::Get(32)]))?;
    let works = [batch, world.on(side).submit(OperationKind::Put(32))?, world.on(side).notify(1)?];
    works.into_iter().try_for_each(|work| world.on(side).cancel(work))?;
    run(&mut world);
    assert_eq!(works.map(|work| result(&world, work)), [None; 3]);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &works);
    Ok(())
}

#[test]
fn parked_work_is_cancelled_at_once_and_breaks_the_fence_after_it() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    stall(&world, 1, 0, true);
    let mut caller = world.on(side);
    let stuck = caller.submit(OperationKind::Put(8))?;
    caller.fence()?;
    let batch = caller.submit_batch(&BatchSpec::of([OperationKind::Put(8)]))?;
    let parked = [batch, caller.submit(OperationKind::FetchAdd)?, caller.notify(1)?];
    caller.fence()?;
    let flag = caller.submit(OperationKind::Put(8))?;
    parked.into_iter().try_for_each(|work| caller.cancel(work))?;
    run(&mut world);
    assert_eq!(parked.map(|work| result(&world, work)), [CANCELLED; 3]);
    assert_eq!(result(&world, flag), Some(Err(Failure::FenceBroken)));
    stall(&world, 1, 0, false);
    assert_done(&mut world, &[stuck]);
    Ok(())
}

#[test]
fn a_task_that_is_cancelled_before_it_is_posted_costs_its_neighbour_nothing() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(narrow));
    let batch = world.on(side).submit_batch(&BatchSpec::of([16, 8, 8, 16].map(adjoining)))?;
    let tasks = tasks(&world, batch);
    world.on(side).cancel(tasks[2])?;
    assert_sound(&mut world);
    let statuses: Vec<_> = tasks.iter().map(|&task| status(&world, task)).collect();
    assert_eq!(statuses, [(DONE, 16), (DONE, 8), (CANCELLED, 0), (DONE, 16)]);
    Ok(())
}

#[test]
fn a_merged_slice_that_is_lost_is_cancelled_for_every_task_that_shares_it() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(narrow));
    stall(&world, 1, 0, true);
    let batch = world.on(side).submit_batch(&BatchSpec::of([8, 8, 16].map(adjoining)))?;
    let tasks = tasks(&world, batch);
    world.on(side).cancel(tasks[1])?;
    world.fail_lane(0, 0);
    assert_sound(&mut world);
    let statuses: Vec<_> = tasks.iter().map(|&task| status(&world, task)).collect();
    assert_eq!(statuses, [(CANCELLED, 0), (CANCELLED, 0), (DONE, 16)]);
    Ok(())
}

#[test]
fn a_notification_that_waits_for_room_on_its_lane_is_cancelled_with_its_batch() -> Result<(), Error>
{
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(narrow));
    let put = world.on(side).submit(OperationKind::Put(8))?;
    let spec = BatchSpec { notification: Some(4), ..BatchSpec::of([OperationKind::Put(0)]) };
    let batch = world.on(side).submit_batch(&spec)?;
    world.on(side).cancel(batch)?;
    let next = world.on(side).notify(4)?;
    assert_done(&mut world, &[put, next]);
    assert_eq!((result(&world, batch), is_untouched(&world, batch)), (CANCELLED, true));
    Ok(())
}

#[test]
fn a_cancelled_rendezvous_ends_only_after_the_last_message_of_the_target() -> Result<(), Error> {
    for op in [OperationKind::Put(9000), OperationKind::Get(9000)] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(bounced));
        let batch = world.on(side).submit_batch(&BatchSpec::of([op]))?;
        world.on(side).cancel(batch)?;
        run_alone(&mut world);
        assert_eq!(result(&world, batch), None);
        assert_sound(&mut world);
        let pieces = world.nodes[0].worker.counters().rendezvous_pieces;
        assert_eq!((pieces, status(&world, batch)), (4, (CANCELLED, 4 * 512)));
        assert_eq!(world.nodes[0].worker.vacancy().bounce_buffers, 8);
    }
    Ok(())
}

#[test]
fn a_cancelled_task_outlasts_its_late_packets_and_never_fails_over() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    set_pace(Pace::Manual);
    network(|network| network.set_faults(Faults::NONE.with(Mishap::LatePacket, 1000)));
    let batch = world.on(side).submit_batch(&BatchSpec::of([OperationKind::Put(8)]))?;
    world.on(side).cancel(batch)?;
    world.fail_lane(0, 0);
    run_alone(&mut world);
    steps().into_iter().for_each(|step| world.take(step));
    assert!(!is_untouched(&world, tasks(&world, batch)[0]));
    assert_eq!(result(&world, batch), None);
    set_pace(Pace::Automatic);
    assert_sound(&mut world);
    assert_eq!((status(&world, batch), operations(&world, 0)), ((CANCELLED, 0), 1));
    Ok(())
}

#[test]
fn a_driver_that_opts_out_refuses_cancels_and_deadlines_and_its_work_goes_on() -> Result<(), Error>
{
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        narrow(plan);
        plan.cancels = false;
    });
    let (mut world, side) = connected(env, &nodes);
    let spec = BatchSpec::of([OperationKind::Put(0), OperationKind::Put(64)]);
    let batch = world.on(side).submit_batch(&spec)?;
    let (tasks, put) = (tasks(&world, batch), world.on(side).submit(OperationKind::Put(64))?);
    let answers = [batch, tasks[1], put].map(|work| world.on(side).cancel(work));
    assert_eq!(answers, [Err(Error::Unsupported); 3]);
    assert_eq!(world.on(side).cancel(tasks[0]), Ok(()), "it has ended");
    let timed = BatchSpec { timeout_us: Some(1), ..spec };
    assert_eq!(world.on(side).submit_batch(&timed), Err(Error::Unsupported));
    assert_done(&mut world, &[batch, put]);
    Ok(())
}

#[test]
fn deadlines_pass_in_the_order_of_their_times_and_no_sooner() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(narrow));
    stall(&world, 1, 0, true);
    let mut submit = |timeout_us| {
        let spec =
            BatchSpec { timeout_us: Some(timeout_us), ..BatchSpec::of([OperationKind::Put(32)]) };
        world.on(side).submit_batch(&spec)
    };
    let (posted, late, early) = (submit(100)?, submit(300)?, submit(200)?);
    let (start_us, timed_out) = (world.now_us, Some(Err(Failure::TimedOut)));
    for (after_us, expected) in
        [(199, [None, None]), (200, [timed_out, None]), (300, [timed_out, timed_out])]
    {
        world.now_us = start_us + after_us;
        run(&mut world);
        assert_eq!([early, late].map(|batch| result(&world, batch)), expected);
    }
    assert_eq!(result(&world, posted), None);
    stall(&world, 1, 0, false);
    assert_sound(&mut world);
    assert_eq!(status(&world, posted), (timed_out, 16));
    Ok(())
}

#[test]
fn work_counts_as_cancelled_once_and_a_flush_or_a_sent_notification_never() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    stall(&world, 0, 0, true);
    let mut caller = world.on(side);
    let (put, notification, flush) =
        (caller.submit(OperationKind::Put(8))?, caller.notify(8)?, caller.flush()?);
    let batch =
        caller.submit_batch(&BatchSpec::of([OperationKind::Put(0), OperationKind::Put(8)]))?;
    let task = tasks(&world, batch)[1];
    for (work, count) in [(flush, 0), (notification, 0), (put, 1), (put, 1), (task, 2), (batch, 2)]
    {
        world.on(side).cancel(work)?;
        let endpoint = world.on(side).endpoint();
        assert_eq!(world.nodes[0].worker.endpoint_counters(endpoint)?.cancellations, count);
    }
    stall(&world, 0, 0, false);
    assert_done(&mut world, &[put, notification, flush]);
    Ok(())
}

/// A put or a batch whose lane is stalled. Once that fails, a cancel makes it end as cancelled.
fn stuck(world: &mut World<'_>, side: SideId, is_batch: bool) -> Result<WorkId, Error> {
    stall(world, 0, 0, true);
    submit(world, side, OperationKind::Put(8).into(), is_batch)
}

fn flag(caller: &mut Caller<'_, '_>) -> Result<WorkId, Error> {
    caller.fence()?;
    caller.submit(OperationKind::Put(8))
}

#[test]
fn an_acknowledgement_excuses_a_draining_cancel_only_to_what_comes_after_it() -> Result<(), Error> {
    type Follower = fn(&mut Caller<'_, '_>) -> Result<WorkId, Error>;
    let followers: [(Follower, Failure); 3] = [
        (flag, Failure::FenceBroken),
        (|caller| caller.flush(), Failure::Cancelled),
        (|caller| caller.flush_all(), Failure::Cancelled),
    ];
    for (follow, failure) in followers {
        for (is_batch, is_excused) in [(false, false), (false, true), (true, false), (true, true)] {
            let env = &mut Environment::default();
            let (mut world, side) = connected(env, &plans::<2>(two_lanes));
            let work = stuck(&mut world, side, is_batch)?;
            let mut caller = world.on(side);
            caller.cancel(work)?;
            if is_excused {
                caller.acknowledge()?;
            }
            let follower = follow(&mut caller)?;
            caller.acknowledge()?;
            world.fail_lane(0, 0);
            stall(&world, 0, 0, false);
            assert_sound(&mut world);
            let expected = if is_excused { DONE } else { Some(Err(failure)) };
            assert_eq!([work, follower].map(|work| result(&world, work)), [CANCELLED, expected]);
        }
    }
    Ok(())
}

#[test]
fn an_acknowledgement_excuses_neither_a_later_cancel_nor_another_endpoints() -> Result<(), Error> {
    for is_batch in [false, true] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(two_lanes));
        let other = world.connect(0, 1);
        world.settle();
        let work = stuck(&mut world, side, is_batch)?;
        world.on(side).acknowledge()?;
        world.on(side).cancel(work)?;
        world.on(other).acknowledge()?;
        let flag = flag(&mut world.on(side))?;
        world.fail_lane(0, 0);
        stall(&world, 0, 0, false);
        assert_sound(&mut world);
        assert_eq!(result(&world, flag), Some(Err(Failure::FenceBroken)));
    }
    Ok(())
}

#[test]
fn a_cancelled_get_is_probed_only_if_it_has_begun_to_fill_device_memory() -> Result<(), Error> {
    for (traits, probes) in [(Traits::empty(), 0), (Traits::DEVICE, 2)] {
        let env = &mut Environment::default();
        let nodes = plans::<2>(|plan| {
            (plan.limits.lane_depth, plan.rails[0].transfer_bytes_max) = (1, 16);
            plan.areas.push(AreaPlan { traits, ..AreaPlan::KEYED });
        });
        let (mut world, side) = connected(env, &nodes);
        stall(&world, 0, 0, true);
        let get = OperationSpec { local: 1, ..OperationKind::Get(32).into() };
        let gets = [world.on(side).submit(get)?, world.on(side).submit(get)?];
        gets.into_iter().try_for_each(|get| world.on(side).cancel(get))?;
        run(&mut world);
        assert_eq!(gets.map(|get| result(&world, get)), [None, CANCELLED]);
        stall(&world, 0, 0, false);
        assert_sound(&mut world);
        assert_eq!(result(&world, gets[0]), CANCELLED);
        assert_eq!([Kind::Read, Kind::Probe].map(posted), [1, probes]);
    }
    Ok(())
}

#[test]
fn cancelling_a_request_that_has_ended_or_a_flush_of_the_worker_changes_nothing()
-> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| (plan.cancels, plan.rails[0]) = (false, Profile::INSTANT));
    let (mut world, side) = connected(env, &nodes);
    let works = [world.on(side).submit(OperationKind::Put(8))?, world.on(side).flush_all()?];
    assert_eq!(works.map(|work| world.on(side).cancel(work)), [Ok(()); 2]);
    assert_done(&mut world, &works);
    Ok(())
}

#[test]
fn a_lost_put_that_waits_for_a_lane_ends_as_it_is_cancelled() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    set_pace(Pace::Manual);
    let put = world.on(side).submit(OperationKind::Put(8))?;
    world.fail_lane(0, 0);
    run(&mut world);
    assert_eq!((world.nodes[0].worker.counters().replays, result(&world, put)), (1, None));
    world.on(side).cancel(put)?;
    world.nodes[0].take_completions();
    assert_eq!(result(&world, put), CANCELLED);
    set_pace(Pace::Automatic);
    assert_sound(&mut world);
    Ok(())
}

#[test]
fn a_cancelled_get_into_device_memory_whose_probe_is_lost_is_not_probed_again() -> Result<(), Error>
{
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        plan.limits.lane_depth = 1;
        plan.areas.push(AreaPlan { traits: Traits::DEVICE, ..AreaPlan::KEYED });
    });
    let (mut world, side) = connected(env, &nodes);
    set_pace(Pace::Manual);
    let get = world.on(side).submit(OperationSpec { local: 1, ..OperationKind::Get(8).into() })?;
    // The read finishes, and then the probe of the device.
    for _ in 0..2 {
        step_to_event(&mut world);
        run(&mut world);
    }
    assert_eq!((result(&world, get), posted(Kind::Probe)), (None, 2));
    world.on(side).cancel(get)?;
    world.fail_lane(0, 0);
    run(&mut world);
    assert_eq!(result(&world, get), CANCELLED);
    set_pace(Pace::Automatic);
    assert_sound(&mut world);
    Ok(())
}

#[test]
fn a_get_that_has_begun_to_fill_device_memory_outlasts_the_lanes_of_an_endpoint_that_ends()
-> Result<(), Error> {
    for (length, is_cancelled_first) in [(16, false), (16, true), (32, false), (32, true)] {
        let env = &mut Environment::default();
        let nodes = plans::<2>(|plan| {
            (plan.limits.lane_depth, plan.rails[0].transfer_bytes_max) = (1, 16);
            plan.areas.push(AreaPlan { traits: Traits::DEVICE, ..AreaPlan::KEYED });
        });
        let (mut world, side) = connected(env, &nodes);
        set_pace(Pace::Manual);
        let get = world
            .on(side)
            .submit(OperationSpec { local: 1, ..OperationKind::Get(length).into() })?;
        step_to_event(&mut world);
        if is_cancelled_first {
            world.on(side).cancel(get)?;
        }
        world.on(side).abort()?;
        world.on(side).cancel(get)?;
        // The read finishes. No probe can follow it, so only the lane's close lands its bytes.
        world.progress(0);
        world.nodes[0].take_completions();
        assert_eq!(result(&world, get), None);
        set_pace(Pace::Automatic);
        assert_sound(&mut world);
        assert!(matches!(result(&world, get), Some(Err(_))));
    }
    Ok(())
}

//! What a cancel or a deadline does, by where it finds the work.

use tidewire_core::{Error, Failure};
use tidewire_loopback::{Faults, Mishap, Pace};
use tidewire_sim::{BatchOrder, Order, Stage, Verb, network};

use crate::scene::*;

const DONE: Option<Result<u64, Failure>> = Some(Ok(0));
const CANCELLED: Option<Result<u64, Failure>> = Some(Err(Failure::Cancelled));

fn adjoining(length: usize) -> Order {
    Order { adjoins: true, ..Verb::Put(length).into() }
}

#[test]
fn cancelling_the_last_of_sixteen_tasks_leaves_the_others_complete() -> Result<(), Error> {
    let stage = &mut Stage::default();
    let (mut world, side) = connected(stage, &plans::<2>(|plan| plan.limits.lane_depth = 1));
    let order = BatchOrder { merges: false, ..BatchOrder::of([adjoining(64); 16]) };
    let batch = world.on(side).submit_batch(&order)?;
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
    for verb in [Verb::Put(12 << 10), Verb::Get(12 << 10)] {
        let stage = &mut Stage::default();
        let nodes =
            plans::<2>(|plan| (plan.limits.lane_depth, plan.config.slice_bytes_max) = (1, 8 << 10));
        let (mut world, side) = connected(stage, &nodes);
        stall(&world, 1, 0, true);
        let batch = world.on(side).submit_batch(&BatchOrder::of([verb]))?;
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
    let stage = &mut Stage::default();
    let (mut world, side) = connected(stage, &plans::<2>(two_lanes));
    set_pace(Pace::Manual);
    let batch = world.on(side).submit_batch(&BatchOrder::of([Verb::Put(32), Verb::Get(32)]))?;
    let works = [batch, world.on(side).submit(Verb::Put(32))?, world.on(side).notify(1)?];
    works.into_iter().try_for_each(|work| world.on(side).cancel(work))?;
    run(&mut world);
    assert_eq!(works.map(|work| result(&world, work)), [None; 3]);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &works);
    Ok(())
}

#[test]
fn parked_work_is_cancelled_at_once_and_breaks_the_fence_after_it() -> Result<(), Error> {
    let stage = &mut Stage::default();
    let (mut world, side) = connected(stage, &plans::<2>(two_lanes));
    stall(&world, 1, 0, true);
    let mut caller = world.on(side);
    let stuck = caller.submit(Verb::Put(8))?;
    caller.fence()?;
    let batch = caller.submit_batch(&BatchOrder::of([Verb::Put(8)]))?;
    let parked = [batch, caller.submit(Verb::FetchAdd)?, caller.notify(1)?];
    caller.fence()?;
    let flag = caller.submit(Verb::Put(8))?;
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
    let stage = &mut Stage::default();
    let (mut world, side) = connected(stage, &plans::<2>(narrow));
    let batch = world.on(side).submit_batch(&BatchOrder::of([16, 8, 8, 16].map(adjoining)))?;
    let tasks = tasks(&world, batch);
    world.on(side).cancel(tasks[2])?;
    assert_sound(&mut world);
    let statuses: Vec<_> = tasks.iter().map(|&task| status(&world, task)).collect();
    assert_eq!(statuses, [(DONE, 16), (DONE, 8), (CANCELLED, 0), (DONE, 16)]);
    Ok(())
}

#[test]
fn a_merged_slice_that_is_lost_is_cancelled_for_every_task_that_shares_it() -> Result<(), Error> {
    let stage = &mut Stage::default();
    let (mut world, side) = connected(stage, &plans::<2>(narrow));
    stall(&world, 1, 0, true);
    let batch = world.on(side).submit_batch(&BatchOrder::of([8, 8, 16].map(adjoining)))?;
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
    let stage = &mut Stage::default();
    let (mut world, side) = connected(stage, &plans::<2>(narrow));
    let put = world.on(side).submit(Verb::Put(8))?;
    let order = BatchOrder { notification: Some(4), ..BatchOrder::of([Verb::Put(0)]) };
    let batch = world.on(side).submit_batch(&order)?;
    world.on(side).cancel(batch)?;
    let next = world.on(side).notify(4)?;
    assert_done(&mut world, &[put, next]);
    assert_eq!((result(&world, batch), is_untouched(&world, batch)), (CANCELLED, true));
    Ok(())
}

#[test]
fn a_cancelled_rendezvous_ends_only_after_the_last_message_of_the_target() -> Result<(), Error> {
    for verb in [Verb::Put(9000), Verb::Get(9000)] {
        let stage = &mut Stage::default();
        let (mut world, side) = connected(stage, &plans::<2>(bounced));
        let batch = world.on(side).submit_batch(&BatchOrder::of([verb]))?;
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
    let stage = &mut Stage::default();
    let (mut world, side) = connected(stage, &plans::<2>(two_lanes));
    set_pace(Pace::Manual);
    network(|network| network.set_faults(Faults::NONE.with(Mishap::LatePacket, 1000)));
    let batch = world.on(side).submit_batch(&BatchOrder::of([Verb::Put(8)]))?;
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
    let stage = &mut Stage::default();
    let nodes = plans::<2>(|plan| {
        narrow(plan);
        plan.cancels = false;
    });
    let (mut world, side) = connected(stage, &nodes);
    let order = BatchOrder::of([Verb::Put(0), Verb::Put(64)]);
    let batch = world.on(side).submit_batch(&order)?;
    let (tasks, put) = (tasks(&world, batch), world.on(side).submit(Verb::Put(64))?);
    let answers = [batch, tasks[1], put].map(|work| world.on(side).cancel(work));
    assert_eq!(answers, [Err(Error::Unsupported); 3]);
    assert_eq!(world.on(side).cancel(tasks[0]), Ok(()), "it has ended");
    let timed = BatchOrder { timeout_us: Some(1), ..order };
    assert_eq!(world.on(side).submit_batch(&timed), Err(Error::Unsupported));
    assert_done(&mut world, &[batch, put]);
    Ok(())
}

#[test]
fn deadlines_pass_in_the_order_of_their_times_and_no_sooner() -> Result<(), Error> {
    let stage = &mut Stage::default();
    let (mut world, side) = connected(stage, &plans::<2>(narrow));
    stall(&world, 1, 0, true);
    let mut submit = |timeout_us| {
        let order = BatchOrder { timeout_us: Some(timeout_us), ..BatchOrder::of([Verb::Put(32)]) };
        world.on(side).submit_batch(&order)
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

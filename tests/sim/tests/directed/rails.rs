//! Spreading slices over rails, their quotas, and rails that fail.

use tidewire_core::driver::Cause;
use tidewire_core::{Error, Failure, Priority, Reason};
use tidewire_loopback::{Pace, Profile};
use tidewire_sim::{
    BatchSpec, Environment, NodePlan, OperationKind, SideId, WorkId, World, network,
};

use crate::scene::*;

/// Slices of 16 bytes, and a quota of 16 of them.
fn rationed(plan: &mut NodePlan) {
    (plan.config.slice_bytes_max, plan.config.rail_bytes_max) = (16, 256);
    (plan.limits.lane_depth, plan.limits.slices) = (64, 128);
}

fn two_rails(plan: &mut NodePlan) {
    rationed(plan);
    plan.rails = vec![Profile::RC; 2];
}

fn put(world: &mut World<'_>, side: SideId, length: usize) -> Result<WorkId, Error> {
    world.nodes[0].free_batches();
    let spec =
        BatchSpec { priority: Priority::High, ..BatchSpec::of([OperationKind::Put(length)]) };
    world.on(side).submit_batch(&spec)
}

fn posted_bytes(world: &World<'_>, rail: usize) -> u64 {
    world.nodes[0].worker.rail_counters(rail).expect("it has the rail").posted_bytes
}

#[test]
fn a_task_larger_than_the_quota_runs_within_it() -> Result<(), Error> {
    use Priority::*;
    for (quota, priority, peak) in
        [(256, High, 128), (256, Normal, 64), (256, Low, 32), (0, High, 16)]
    {
        let env = &mut Environment::default();
        let nodes = plans::<2>(|plan| {
            rationed(plan);
            plan.config.rail_bytes_max = quota;
        });
        let (mut world, side) = connected(env, &nodes);
        let spec = BatchSpec { priority, ..BatchSpec::of([OperationKind::Put(4096)]) };
        let batch = world.on(side).submit_batch(&spec)?;
        assert_done(&mut world, &[batch]);
        assert_eq!(world.nodes[0].worker.rail_counters(0)?.posted_bytes_peak, peak);
    }
    Ok(())
}

#[test]
fn the_slices_of_a_failed_rail_wait_for_the_quota_of_another() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_rails));
    set_pace(Pace::Manual);
    let batch = put(&mut world, side, 4096)?;
    assert_eq!([0, 1].map(|rail| posted_bytes(&world, rail)), [128, 128]);
    world.set_rail_down(0, 1, true);
    run(&mut world);
    assert_eq!([0, 1].map(|rail| posted_bytes(&world, rail)), [128, 0]);
    world.set_rail_down(0, 1, false);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[batch]);
    Ok(())
}

#[test]
fn the_batches_of_a_stalled_endpoint_leave_quota_and_slices_for_another() -> Result<(), Error> {
    for slices in [2, 128] {
        let env = &mut Environment::default();
        let nodes = plans::<3>(|plan| {
            rationed(plan);
            plan.limits.slices = slices;
        });
        let (mut world, stalled) = connected(env, &nodes);
        let other = world.connect(0, 2);
        world.settle();
        stall(&world, 1, 0, true);
        let stuck = [put(&mut world, stalled, 4096)?, put(&mut world, stalled, 4096)?];
        let free = put(&mut world, other, 4096)?;
        run(&mut world);
        assert_eq!((result(&world, stuck[0]), result(&world, free)), (None, Some(Ok(0))));
        assert!(world.nodes[0].worker.rail_counters(0)?.posted_bytes_peak <= 256);
        stall(&world, 1, 0, false);
        assert_done(&mut world, &stuck);
    }
    Ok(())
}

#[test]
fn a_slow_rail_gets_fewer_slices_than_a_fast_one() -> Result<(), Error> {
    for slow in [0, 1] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(two_rails));
        set_pace(Pace::Manual);
        let slow_port = world.nodes[0].ports[slow];
        // Each batch is far below the quota, so that only their speeds tell the rails apart.
        let mut turns = 0..2000;
        while !turns.is_empty() {
            let batch = put(&mut world, side, 64)?;
            while result(&world, batch).is_none() {
                let is_slow_due = turns.next().is_none_or(|turn| turn % 10 == 0);
                let due = steps().into_iter().filter(|step| is_slow_due || step.port != slow_port);
                due.for_each(|step| world.take(step));
                world.now_us += 100;
                world.nodes[0].worker.set_time(world.now_us);
                run(&mut world);
            }
        }
        assert_sound(&mut world);
        let [slow, fast] = [slow, 1 - slow].map(|rail| operations(&world, rail));
        assert!(0 < slow && 10 * slow < fast, "{slow} slices against {fast}");
    }
    Ok(())
}

#[test]
fn a_rail_that_stays_down_delays_nothing_and_returns_to_use() -> Result<(), Error> {
    // Its lanes cannot be set up, or they can and carry nothing.
    for is_silent in [false, true] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(two_rails));
        let port = world.nodes[1].ports[1];
        let set_down = |world: &mut World<'_>, down| match is_silent {
            true => network(|network| network.set_port_stalled(port, down)),
            false => world.set_rail_down(1, 1, down),
        };
        set_down(&mut world, true);
        world.fail_lane(0, 1);
        for _ in 0..40 {
            let batch = put(&mut world, side, 256)?;
            run(&mut world);
            assert_eq!(result(&world, batch), Some(Ok(0)), "it waits for the clock");
            assert_eq!(world.on(side).info()?.lanes_live, 1);
            world.now_us += 700_000;
        }
        set_down(&mut world, false);
        world.settle();
        let before = operations(&world, 1);
        let batch = put(&mut world, side, 256)?;
        assert_done(&mut world, &[batch]);
        assert_eq!((world.on(side).info()?.lanes_live, operations(&world, 1) - before), (2, 8));
    }
    Ok(())
}

#[test]
fn a_task_whose_acknowledgement_is_lost_is_replayed_and_counted_once() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_rails));
    set_pace(Pace::Manual);
    let batch = put(&mut world, side, 16)?;
    world.take(steps()[0]);
    world.fail_lane(0, 0);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[batch]);
    let landings = world.history()[tasks(&world, batch)[0]].at_target.count;
    assert_eq!((landings, status(&world, batch).1, operations(&world, 1)), (2, 16, 1));
    Ok(())
}

#[test]
fn a_slice_under_which_lanes_keep_failing_is_tried_only_so_often() -> Result<(), Error> {
    for retries_max in [0, 3] {
        let env = &mut Environment::default();
        let nodes = plans::<2>(|plan| plan.config.retries_max = retries_max);
        let (mut world, side) = connected(env, &nodes);
        set_pace(Pace::Manual);
        let batch = put(&mut world, side, 16)?;
        for _ in 0..100 {
            if posted_bytes(&world, 0) > 0 {
                world.fail_lane(0, 0);
            } else if let Some(&step) = steps().first() {
                world.take(step);
            } else {
                world.jump_to_deadline();
            }
            run(&mut world);
        }
        assert_eq!(result(&world, batch), Some(Err(Failure::Device(Cause::RetriesExceeded))));
        assert_eq!(operations(&world, 0), 1 + u64::from(retries_max));
        set_pace(Pace::Automatic);
        let next = put(&mut world, side, 16)?;
        assert_done(&mut world, &[next]);
    }
    Ok(())
}

#[test]
fn without_failover_the_first_fault_ends_the_endpoint() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        two_rails(plan);
        plan.config.failover = false;
    });
    let (mut world, side) = connected(env, &nodes);
    stall(&world, 1, 0, true);
    let batch = put(&mut world, side, 16)?;
    world.fail_lane(0, 0);
    assert_sound(&mut world);
    assert_eq!(reasons(&world, side), [Some(Reason::NoLane); 2]);
    assert_eq!(
        (result(&world, batch), operations(&world, 1)),
        (Some(Err(Failure::Indeterminate)), 0)
    );
    Ok(())
}

#[test]
fn work_ends_within_the_timeout_when_no_lane_works_and_the_peer_answers() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_rails));
    (0..2).for_each(|rail| world.set_rail_down(0, rail, true));
    run(&mut world);
    let (start_us, batch) = (world.now_us, put(&mut world, side, 16)?);
    assert_sound(&mut world);
    assert_eq!(reasons(&world, side), [Some(Reason::NoLane); 2]);
    assert_eq!(result(&world, batch), Some(Err(Failure::Disconnected)));
    assert!((8_000_000..=10_000_000).contains(&(world.history()[batch].ended_us - start_us)));
    Ok(())
}

//! Admitting batches, their turns, their fences and their counters.

use tidewire_core::memory::Rights;
use tidewire_core::{Error, Failure, Priority, Resource};
use tidewire_loopback::{Action, Faults, Mishap, Pace};
use tidewire_sim::{
    AreaPlan, BatchSpec, End, Environment, OperationKind, OperationSpec, WorkId, network,
};

use crate::scene::*;

#[test]
fn a_batch_is_taken_whole_or_not_at_all_and_is_told_whether_it_can_ever_fit() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        (plan.limits.batches, plan.limits.tasks, plan.config.task_bytes_max) = (2, 4, 100);
        plan.areas.push(AreaPlan { rights: Rights::READ, ..AreaPlan::KEYED });
    });
    let (mut world, side) = connected(env, &nodes);
    stall(&world, 1, 0, true);
    let puts = |count, length| BatchSpec::of(vec![OperationKind::Put(length); count]);
    let first = world.on(side).submit_batch(&puts(2, 30))?;
    let forbidden = BatchSpec::of(
        [0, 1].map(|remote| OperationSpec { remote, ..OperationKind::Put(8).into() }),
    );
    let never = |resource, needed, limit| Error::NeverFits { resource, needed, limit };
    for (spec, refusal) in [
        (puts(3, 1), Error::Full(Resource::Tasks)),
        (puts(5, 1), never(Resource::Tasks, 5, 4)),
        (puts(1, 41), Error::Full(Resource::TaskBytes)),
        (puts(3, 34), never(Resource::TaskBytes, 102, 100)),
        (forbidden, Error::MissingRight(Rights::WRITE)),
    ] {
        assert_eq!(world.on(side).submit_batch(&spec), Err(refusal));
    }
    let second = world.on(side).submit_batch(&puts(1, 40))?;
    assert_eq!(world.on(side).submit_batch(&puts(0, 0)), Err(Error::Full(Resource::Batches)));
    stall(&world, 1, 0, false);
    assert_done(&mut world, &[first, second]);
    assert_eq!(operations(&world, 0), 3);
    world.nodes[0].free_batches();
    let largest = world.on(side).submit_batch(&puts(4, 25))?;
    assert_done(&mut world, &[largest]);
    Ok(())
}

#[test]
fn each_priority_gets_four_times_the_turns_of_the_next_and_none_starves() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        narrow(plan);
        plan.limits.tasks = 300;
    });
    let (mut world, side) = connected(env, &nodes);
    let mut submit = |priority| {
        world
            .on(side)
            .submit_batch(&BatchSpec { priority, ..BatchSpec::of([OperationKind::Put(16); 96]) })
    };
    let batches = [submit(Priority::High)?, submit(Priority::Normal)?, submit(Priority::Low)?];
    assert_done(&mut world, &batches);
    let landed = |task: WorkId| world.history()[task].landed();
    let high_is_done = landed(tasks(&world, batches[0])[95]);
    let [normal, low] = [batches[1], batches[2]].map(|batch| {
        tasks(&world, batch).into_iter().filter(|&task| landed(task) < high_is_done).count()
    });
    assert_eq!((normal, low), (96 / 4, 96 / 16));
    Ok(())
}

#[test]
fn no_priority_passes_a_fence() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    stall(&world, 1, 1, true);
    let spec = |priority| BatchSpec { priority, ..BatchSpec::of([OperationKind::Put(16)]) };
    let data = world.on(side).submit_batch(&spec(Priority::Low))?;
    world.on(side).fence()?;
    let flag = world.on(side).submit_batch(&spec(Priority::High))?;
    run(&mut world);
    assert!(is_untouched(&world, tasks(&world, flag)[0]));
    stall(&world, 1, 1, false);
    assert_done(&mut world, &[data, flag]);
    Ok(())
}

#[test]
fn adjoining_tasks_share_slices_unless_merging_is_off() -> Result<(), Error> {
    for (merges, slices) in [(true, 3), (false, 8)] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(narrow));
        let spec =
            BatchSpec::of([OperationSpec { adjoins: true, ..OperationKind::Put(6).into() }; 8]);
        let batch = world.on(side).submit_batch(&BatchSpec { merges, ..spec })?;
        assert_done(&mut world, &[batch]);
        assert_eq!(operations(&world, 0), slices);
    }
    Ok(())
}

#[test]
fn a_write_that_is_acknowledged_but_not_visible_holds_up_its_task_and_its_notification()
-> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    set_pace(Pace::Manual);
    network(|network| network.set_faults(Faults::NONE.with(Mishap::LateVisibility, 1000)));
    let spec = BatchSpec { notification: Some(4), ..BatchSpec::of([OperationKind::Put(8)]) };
    let batch = world.on(side).submit_batch(&spec)?;
    let task = tasks(&world, batch)[0];
    for action in [Action::Execute { position: 0 }, Action::Acknowledge] {
        world.take(*steps().iter().find(|step| step.action == action).unwrap());
        run(&mut world);
    }
    assert_eq!((result(&world, task), world.history()[task].landed()), (None, None));
    assert!(!world.read_notifications());
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[batch]);
    Ok(())
}

#[test]
fn a_notification_is_refused_while_it_would_be_fenced_behind_that_of_a_batch() -> Result<(), Error>
{
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.limits.notifications = 4));
    let spec = BatchSpec { notification: Some(4), ..BatchSpec::of([OperationKind::Put(8)]) };
    let batch = world.on(side).submit_batch(&spec)?;
    let beside = world.on(side).notify(4)?;
    world.on(side).fence()?;
    assert_eq!(world.on(side).notify(4), Err(Error::Full(Resource::Notifications)));
    run(&mut world);
    let behind = world.on(side).notify(4)?;
    assert_done(&mut world, &[batch, beside, behind]);
    Ok(())
}

#[test]
fn the_failure_of_a_task_counts_for_fences_when_its_batch_ends() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    stall(&world, 1, 0, true);
    let doomed = OperationSpec { faulty: Some(End::Local), ..OperationKind::Put(8).into() };
    let spec = BatchSpec {
        notification: Some(4),
        ..BatchSpec::of([doomed, OperationKind::Put(8).into()])
    };
    let batch = world.on(side).submit_batch(&spec)?;
    let (tasks, failed) = (tasks(&world, batch), Some(Err(Failure::LocalMemory)));
    assert_eq!((result(&world, tasks[0]), result(&world, batch)), (failed, None));
    world.on(side).acknowledge()?;
    world.on(side).fence()?;
    let (flag, flush) = (world.on(side).submit(OperationKind::Put(8))?, world.on(side).flush()?);
    stall(&world, 1, 0, false);
    assert_done(&mut world, &tasks[1..]);
    let results = [batch, flush, flag].map(|work| result(&world, work));
    assert_eq!(results, [failed, failed, Some(Err(Failure::FenceBroken))]);
    assert!(is_untouched(&world, batch), "its notification arrived");
    Ok(())
}

#[test]
fn counters_and_peaks_have_the_values_of_what_was_done() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.config.slice_bytes_max = 16));
    stall(&world, 1, 0, true);
    let mut caller = world.on(side);
    let endpoint = caller.endpoint();
    let data =
        caller.submit_batch(&BatchSpec::of([OperationKind::Put(40), OperationKind::Get(10)]))?;
    caller.fence()?;
    let parked = caller.submit_batch(&BatchSpec::of([
        OperationKind::Put(7),
        OperationKind::Put(3),
        OperationKind::Put(5),
    ]))?;
    let get = caller.submit(OperationKind::Get(9))?;
    for task in [1, 2, 1].map(|rank| tasks(&world, parked)[rank]) {
        world.on(side).cancel(task)?;
    }
    assert_eq!(world.nodes[0].worker.rail_counters(0)?.posted_bytes, 50);
    world.fail_lane(0, 0);
    assert_done(&mut world, &[data, get]);

    // The first batch has four slices and a seal, and all five are tried again.
    let worker = &world.nodes[0].worker;
    let (counters, rail, peaks) =
        (worker.endpoint_counters(endpoint)?, worker.rail_counters(0)?, worker.peaks());
    let traffic = counters.traffic;
    assert_eq!((traffic.operations, traffic.bytes), (2 * 4 + 2, 2 * 50 + 7 + 9));
    assert_eq!((traffic.retries, traffic.failovers), (5, 1));
    assert_eq!((counters.cancellations, counters.fence_waits, counters.slices_peak), (2, 1, 4));
    assert_eq!((rail.traffic, rail.posted_bytes, rail.posted_bytes_peak), (traffic, 0, 50));
    assert_eq!((peaks.requests, peaks.batches, peaks.tasks), (1, 2, 5));
    assert_eq!((peaks.slices, peaks.task_bytes), (4, 65));
    world.on(side).close()?;
    assert_sound(&mut world);
    let after = world.nodes[0].worker.rail_counters(0)?;
    assert_eq!((after.traffic, after.lanes), (rail.traffic, 0), "a rail outlasts its endpoints");
    Ok(())
}

#[test]
fn a_batch_that_a_flush_has_covered_does_not_fail_a_later_flush_of_the_worker() -> Result<(), Error>
{
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(narrow));
    world.on(side).submit_batch(&BatchSpec::of([OperationKind::Put(1024)]))?;
    let first = world.on(side).flush_all()?;
    world.progress(0);
    world.on(side).abort()?;
    world.settle();
    let second = world.on(side).flush_all()?;
    assert_done(&mut world, &[second]);
    assert_eq!(result(&world, first), Some(Err(Failure::Indeterminate)));
    Ok(())
}

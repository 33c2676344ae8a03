//! When doorbells are rung. Each asks for one completion, and only a completion makes room for more.

use tidewire_core::{Error, Priority};
use tidewire_loopback::{Action, Kind, Pace};
use tidewire_sim::{
    AreaPlan, BatchSpec, BurstCall, BurstEnd, Environment, NodePlan, OperationKind, OperationSpec,
    SideId, World, network,
};

use crate::scene::*;

const SILENT_PUT: BurstCall = BurstCall::Submit { length: 8, silent: true, faulty: None };

fn rings() -> u64 {
    network(|network| network.counters().rings())
}

/// Lets `submit` start more `writes` than the lane takes at once, and demands that the lane still has
/// work whenever a completion comes, for as long as any are left to post.
#[track_caller]
fn assert_refilled_in_time(
    change: impl Fn(&mut NodePlan),
    writes: u64,
    submit: impl FnOnce(&mut World<'_>, SideId) -> Result<(), Error>,
) {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        (plan.limits.requests, plan.limits.tasks, plan.limits.slices) = (128, 128, 128);
        change(plan);
    });
    let (mut world, side) = connected(env, &nodes);
    set_pace(Pace::Manual);
    submit(&mut world, side).expect("there is room");
    world.progress(0);
    let so_far = || posted(Kind::Write) + posted(Kind::WriteInline);
    assert!((2..writes).contains(&so_far()), "{} were posted at once", so_far());
    while so_far() < writes {
        step_to_event(&mut world);
        let has_work = steps().iter().any(|step| matches!(step.action, Action::Execute { .. }));
        assert!(has_work, "the queue drained after {} writes", so_far());
        world.progress(0);
    }
    set_pace(Pace::Automatic);
    assert_sound(&mut world);
    assert_eq!(so_far(), writes);
}

#[test]
fn a_run_of_silent_puts_keeps_the_send_queue_from_draining() {
    assert_refilled_in_time(plain, 64, |world, side| {
        (0..64).try_for_each(|_| world.on(side).submit(silent(OperationKind::Put(8))).map(drop))
    });
}

#[test]
fn a_burst_keeps_the_send_queue_from_draining() {
    assert_refilled_in_time(plain, 64, |world, side| {
        let flow = world.on(side).flow(OperationKind::Put(0))?;
        world.on(side).burst(&flow, &[SILENT_PUT; 64], BurstEnd::Drop).map(drop)
    });
}

#[test]
fn a_list_keeps_the_send_queue_from_draining() {
    let list = BurstCall::SubmitAll { lengths: &[8; 64], silent: true, faulty: None, stray: None };
    assert_refilled_in_time(plain, 64, |world, side| {
        let flow = world.on(side).flow(OperationKind::Put(0))?;
        world.on(side).burst(&flow, &[list], BurstEnd::Drop).map(drop)
    });
}

#[test]
fn a_long_request_keeps_the_send_queue_from_draining() {
    let short_pieces = |plan: &mut NodePlan| plan.rails[0].transfer_bytes_max = 100;
    assert_refilled_in_time(short_pieces, 64, |world, side| {
        world.on(side).submit(OperationKind::Put(6400)).map(drop)
    });
}

#[test]
fn a_long_request_through_bounce_buffers_keeps_the_send_queue_from_draining() {
    let staged = |plan: &mut NodePlan| {
        (plan.bounce, plan.areas) = (Some((64, 100)), vec![AreaPlan::KEYED, AreaPlan::UNKEYED]);
    };
    assert_refilled_in_time(staged, 64, |world, side| {
        world
            .on(side)
            .submit(OperationSpec { local: 1, ..OperationKind::Put(6400).into() })
            .map(drop)
    });
}

#[test]
fn a_batch_of_short_tasks_keeps_the_send_queue_from_draining() {
    assert_refilled_in_time(plain, 64, |world, side| {
        world.on(side).submit_batch(&BatchSpec::of([OperationKind::Put(8); 64])).map(drop)
    });
}

#[test]
fn long_slices_keep_a_send_queue_from_draining_that_their_quota_leaves_almost_empty() {
    const SLICE_BYTES: u32 = 64 << 10;
    let three_slices = |plan: &mut NodePlan| {
        (plan.limits.lane_depth, plan.config.slice_bytes_max) = (64, SLICE_BYTES);
        plan.config.rail_bytes_max = 5 * u64::from(SLICE_BYTES);
    };
    assert_refilled_in_time(three_slices, 6, |world, side| {
        let tasks = BatchSpec::of([OperationKind::Put(6 * SLICE_BYTES as usize)]);
        world.on(side).submit_batch(&BatchSpec { priority: Priority::High, ..tasks }).map(drop)
    });
}

#[test]
fn a_short_burst_has_one_doorbell_when_it_is_rung_or_dropped() -> Result<(), Error> {
    for (calls, end) in [
        (&[SILENT_PUT; 3][..], BurstEnd::Drop),
        (&[SILENT_PUT, SILENT_PUT, SILENT_PUT, BurstCall::Ring], BurstEnd::Forget),
    ] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(|plan| plan.limits.lane_depth = 64));
        let (flow, before) = (world.on(side).flow(OperationKind::Put(0))?, rings());
        world.on(side).burst(&flow, calls, end)?;
        assert_eq!((posted(Kind::WriteInline), rings() - before), (3, 1));
        assert_sound(&mut world);
    }
    Ok(())
}

#[test]
fn a_forgotten_burst_starts_at_the_next_progress_or_flush() -> Result<(), Error> {
    let signalled = BurstCall::Submit { length: 8, silent: false, faulty: None };
    for (call, is_flushed) in
        [SILENT_PUT, signalled].into_iter().flat_map(|call| [(call, false), (call, true)])
    {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(|plan| plan.limits.lane_depth = 64));
        let (flow, before) = (world.on(side).flow(OperationKind::Put(0))?, rings());
        let puts = world.on(side).burst(&flow, &[call; 3], BurstEnd::Forget)?;
        assert_eq!((posted(Kind::WriteInline), rings()), (3, before));
        match is_flushed {
            true => _ = world.on(side).flush()?,
            false => world.progress(0),
        }
        network(|network| network.advance());
        assert!(puts.iter().all(|&put| !is_untouched(&world, put)));
        assert_sound(&mut world);
    }
    Ok(())
}

//! Work that only some rails suit, beside work that others do.

use tidewire_core::{Error, Priority, Resource, Traits};
use tidewire_loopback::{Kind, Pace, Profile};
use tidewire_sim::{
    AreaPlan, BatchSpec, Environment, NodePlan, OperationKind, OperationSpec, SideId, World,
    network,
};

use crate::scene::*;

/// The number of the region that both rails suit.
const EITHER: usize = 2;

/// Two rails with lanes of depth 4. Region 0 is near only rail 0, and region 1 only rail 1.
fn near_and_far(plan: &mut NodePlan) {
    plan.rails = vec![Profile::RC; 2];
    plan.areas = [0b10, 0b01, 0].map(|far_rails| AreaPlan { far_rails, ..AreaPlan::KEYED }).into();
    (plan.limits.lane_depth, plan.limits.slices, plan.config.slice_bytes_max) = (4, 64, 16);
}

fn put(region: usize, length: usize) -> OperationSpec {
    OperationSpec { local: region, remote: region, ..OperationKind::Put(length).into() }
}

fn stall_rail(world: &World<'_>, rail: usize, stalled: bool) {
    network(|network| network.set_port_stalled(world.nodes[0].ports[rail], stalled));
}

/// Fills a rail that stalls, and demands that work for region `other` ends meanwhile.
#[track_caller]
fn assert_passes(
    world: &mut World<'_>,
    side: SideId,
    (full, other): (usize, usize),
    are_batches: [bool; 2],
) -> Result<(), Error> {
    stall_rail(world, full, true);
    let stuck = submit(world, side, put(full, 4096), are_batches[0])?;
    let free = [
        submit(world, side, put(other, 8), are_batches[1])?,
        submit(world, side, put(other, 4096), are_batches[1])?,
    ];
    run(world);
    assert_eq!(
        (result(world, stuck), free.map(|work| result(world, work))),
        (None, [Some(Ok(0)); 2])
    );
    stall_rail(world, full, false);
    assert_done(world, &[stuck]);
    Ok(())
}

#[test]
fn a_full_rail_holds_up_neither_operations_nor_batches_that_suit_another() -> Result<(), Error> {
    for are_batches in [[false, false], [false, true], [true, false], [true, true]] {
        for full in [0, 1] {
            let env = &mut Environment::default();
            let (mut world, side) = connected(env, &plans::<2>(near_and_far));
            assert_passes(&mut world, side, (full, 1 - full), are_batches)?;
            assert_eq!([full, 1 - full].map(|rail| operations(&world, rail)), [256, 257]);
        }
    }
    Ok(())
}

#[test]
fn a_full_rail_does_not_hold_up_operations_that_suit_every_rail() -> Result<(), Error> {
    for full in [0, 1] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(near_and_far));
        assert_passes(&mut world, side, (full, EITHER), [false; 2])?;
    }
    Ok(())
}

#[test]
fn a_stalled_rail_leaves_slices_for_the_batches_of_another() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        near_and_far(plan);
        (plan.limits.lane_depth, plan.limits.slices) = (16, 32);
    });
    let (mut world, side) = connected(env, &nodes);
    assert_passes(&mut world, side, (0, 1), [true; 2])
}

#[test]
fn a_full_rail_holds_up_no_batch_of_another_after_a_lane_has_been_replaced() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(near_and_far));
    world.on(side).replace_lane(1)?;
    world.settle();
    assert_passes(&mut world, side, (0, 1), [true; 2])
}

/// Lets the nodes answer each of so many completions.
fn take_turns(world: &mut World<'_>, turns: usize) {
    for _ in 0..turns {
        step_to_event(world);
        world.round();
    }
}

#[test]
fn later_work_for_one_rail_does_not_keep_a_notification_from_its_lane() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(near_and_far));
    set_pace(Pace::Manual);
    world.on(side).submit(put(0, 8 * 16))?;
    let notification = world.on(side).notify(8)?;
    let later = world.on(side).submit(put(0, 4096))?;
    take_turns(&mut world, 40);
    assert_eq!([notification, later].map(|work| result(&world, work)), [Some(Ok(0)), None]);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[later]);
    Ok(())
}

#[test]
fn later_work_for_one_rail_does_not_starve_that_of_a_rail_that_is_down() -> Result<(), Error> {
    for is_batch in [false, true] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(near_and_far));
        world.set_rail_down(0, 1, true);
        run(&mut world);
        set_pace(Pace::Manual);
        submit(&mut world, side, put(0, 8 * 16), is_batch)?;
        let diverted = submit(&mut world, side, put(1, 16), is_batch)?;
        let later = submit(&mut world, side, put(0, 4096), is_batch)?;
        take_turns(&mut world, 40);
        assert_eq!([diverted, later].map(|work| result(&world, work)), [Some(Ok(0)), None]);
        set_pace(Pace::Automatic);
        world.set_rail_down(0, 1, false);
        assert_done(&mut world, &[later]);
    }
    Ok(())
}

#[test]
fn a_batch_of_low_priority_for_one_rail_does_not_starve_an_urgent_one() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(near_and_far));
    world.set_rail_down(0, 1, true);
    run(&mut world);
    set_pace(Pace::Manual);
    let [low, high] = [(Priority::Low, put(0, 4096)), (Priority::High, put(EITHER, 256))].map(
        |(priority, spec)| {
            world.on(side).submit_batch(&BatchSpec { priority, ..BatchSpec::of([spec]) })
        },
    );
    let (low, high) = (low?, high?);
    take_turns(&mut world, 40);
    assert_eq!([high, low].map(|work| result(&world, work)), [Some(Ok(0)), None]);
    set_pace(Pace::Automatic);
    world.set_rail_down(0, 1, false);
    assert_done(&mut world, &[low]);
    Ok(())
}

#[test]
fn a_short_put_goes_on_the_rail_that_suits_it_as_it_is_submitted() -> Result<(), Error> {
    for rail in [0, 1] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(near_and_far));
        world.on(side).submit(OperationSpec { silent: true, ..put(rail, 8) })?;
        assert_eq!([rail, 1 - rail].map(|rail| operations(&world, rail)), [1, 0]);
        assert_sound(&mut world);
    }
    Ok(())
}

#[test]
fn a_get_into_device_memory_is_probed_only_on_the_rail_that_suits_it() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        near_and_far(plan);
        plan.areas[1].traits = Traits::DEVICE;
    });
    let (mut world, side) = connected(env, &nodes);
    stall_rail(&world, 0, true);
    let stuck = world.on(side).submit(put(0, 8))?;
    let get = world.on(side).submit(OperationSpec { op: OperationKind::Get(8), ..put(1, 0) })?;
    run(&mut world);
    assert_eq!((result(&world, get), posted(Kind::Probe)), (Some(Ok(0)), 2));
    stall_rail(&world, 0, false);
    assert_done(&mut world, &[stuck]);
    Ok(())
}

#[test]
fn a_long_put_that_is_refused_beside_a_full_rail_leaves_its_worker_idle() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        near_and_far(plan);
        (plan.rails[0].transfer_bytes_max, plan.limits.requests) = (16, 8);
    });
    let (mut world, side) = connected(env, &nodes);
    stall_rail(&world, 1, true);
    let stuck = submit(&mut world, side, put(1, 4096), true)?;
    assert!((0..16).any(|_| world.on(side).flush().is_err()));
    run_alone(&mut world);
    assert!(world.nodes[0].is_asleep);
    let refused = world.on(side).submit(OperationSpec { silent: true, ..put(0, 32) });
    assert_eq!(refused, Err(Error::Full(Resource::Requests)));
    assert!(world.nodes[0].worker.progress().idle);
    stall_rail(&world, 1, false);
    assert_done(&mut world, &[stuck]);
    Ok(())
}

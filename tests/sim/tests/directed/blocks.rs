//! Block lists.

use tidewire_core::{Error, Failure};
use tidewire_sim::{AreaPlan, BatchSpec, BlockListSpec, Environment, Kind, Layout, NodePlan};

use crate::scene::*;

fn listed(ids: &[u32]) -> Layout {
    Layout { stride_bytes: 16, ids: Some(ids.to_vec()) }
}

fn strided(stride_bytes: u64) -> Layout {
    Layout { stride_bytes, ids: None }
}

/// Six blocks of 16 bytes in each of two pairs of regions.
fn list(kind: Kind, layouts: [Layout; 2]) -> BatchSpec {
    let pairs = vec![(0, 1), (1, 0)];
    BatchSpec::of([BlockListSpec {
        kind,
        pairs,
        block_bytes: 16,
        count: 6,
        layouts,
        ids_region: 2,
    }])
}

fn nodes(change: fn(&mut NodePlan)) -> [NodePlan; 2] {
    plans(|plan| {
        plan.areas = vec![AreaPlan::KEYED, AreaPlan::KEYED, AreaPlan::UNKEYED];
        change(plan);
    })
}

const SCATTERED: [u32; 6] = [9, 2, 7, 0, 5, 3];

#[test]
fn blocks_share_a_slice_only_where_they_follow_each_other_in_both_memories() -> Result<(), Error> {
    for (layouts, merges, slices) in [
        ([strided(16), strided(16)], true, 1),
        ([strided(16), strided(16)], false, 6),
        ([strided(16), strided(24)], true, 6),
        ([listed(&SCATTERED), strided(16)], true, 6),
        ([listed(&[4, 5, 6, 0, 1, 2]), listed(&[0, 1, 7, 8, 9, 10])], true, 3),
    ] {
        for kind in [Kind::Put, Kind::Get] {
            let env = &mut Environment::default();
            let (mut world, side) = connected(env, &nodes(plain));
            let spec = BatchSpec { merges, ..list(kind, layouts.clone()) };
            let batch = world.on(side).submit_batch(&spec)?;
            assert_done(&mut world, &[batch]);
            assert_eq!((status(&world, batch).1, operations(&world, 0)), (192, 2 * slices));
        }
    }
    Ok(())
}

#[test]
fn an_id_that_is_changed_to_one_past_the_range_fails_the_list_there() -> Result<(), Error> {
    for end in [0, 1] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &nodes(narrow));
        let spec = list(Kind::Put, [listed(&SCATTERED), listed(&SCATTERED)]);
        let batch = world.on(side).submit_batch(&spec)?;
        let task = tasks(&world, batch)[0];
        world.on(side).change_id(task, (end, 4), 10, false);
        assert_sound(&mut world);
        assert_eq!(status(&world, task), (Some(Err(Failure::LocalMemory)), 4 * 16));
    }
    Ok(())
}

#[test]
fn ids_are_read_as_the_list_goes() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &nodes(narrow));
    let spec = list(Kind::Get, [listed(&SCATTERED), listed(&SCATTERED)]);
    let batch = world.on(side).submit_batch(&spec)?;
    let task = tasks(&world, batch)[0];
    // The last block gives way to the first, which then moves twice in each pair.
    for end in [0, 1] {
        world.on(side).change_id(task, (end, 5), SCATTERED[0], true);
    }
    world.settle();
    assert_eq!((result(&world, task), world.history()[task].at_sink().bytes), (Some(Ok(0)), 160));
    Ok(())
}

#[test]
fn a_list_holds_its_regions_until_it_has_been_cancelled_midway() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &nodes(narrow));
    let batch = world.on(side).submit_batch(&list(Kind::Put, [listed(&SCATTERED), strided(16)]))?;
    assert!((0..3).all(|region| matches!(world.deregister(0, region), Err(Error::Busy(_)))));
    world.on(side).cancel(batch)?;
    assert_sound(&mut world);
    assert_eq!(status(&world, batch), (Some(Err(Failure::Cancelled)), 16));
    (0..3).try_for_each(|region| world.deregister(0, region))
}

//! What a fence costs.

use tidewire_core::driver::Ordered;
use tidewire_core::{Error, Traits};
use tidewire_loopback::{Kind, Pace, Profile};
use tidewire_sim::{
    AreaPlan, BatchSpec, BurstCall, BurstEnd, End, Environment, OperationKind, OperationSpec,
    StopKind, World, network,
};

use crate::scene::*;

/// How many units, and how many fence bits, are posted before the network has moved at all.
fn posted_at_once(epochs: &[&[OperationKind]]) -> Result<(u64, u64), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    set_pace(Pace::Manual);
    for &ops in epochs {
        ops.iter().try_for_each(|&op| world.on(side).submit(op).map(drop))?;
        world.on(side).fence()?;
    }
    let at_once = network(|network| network.counters());
    set_pace(Pace::Automatic);
    assert_sound(&mut world);
    assert_eq!(network(|network| network.counters().posts()), at_once.posts());
    Ok((at_once.posts(), at_once.fenced_posts()))
}

#[test]
fn on_one_lane_a_fence_between_puts_costs_no_work_request_and_no_round_trip() {
    assert_eq!(
        posted_at_once(&[&[OperationKind::Put(4000)], &[OperationKind::Put(8)]]),
        Ok((2, 0))
    );
}

#[test]
fn only_work_that_could_overtake_gets_the_fence_bit() {
    let (put, get, add) = (OperationKind::Put(8), OperationKind::Get(8), OperationKind::FetchAdd);
    assert_eq!(posted_at_once(&[&[get, add, put]]), Ok((3, 0)));
    assert_eq!(posted_at_once(&[&[put], &[get, put]]), Ok((3, 0)));
    assert_eq!(posted_at_once(&[&[get], &[get]]), Ok((2, 0)));
    assert_eq!(posted_at_once(&[&[get], &[get, put]]), Ok((3, 1)));
    assert_eq!(posted_at_once(&[&[add], &[get]]), Ok((2, 1)));
}

#[test]
fn a_get_that_has_finished_calls_for_no_fence_bit() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    for ops in [
        &[OperationKind::Get(8)][..],
        &[OperationKind::Put(8), OperationKind::Get(8), OperationKind::Get(8)],
        &[OperationKind::Put(8)],
    ] {
        for &op in ops {
            world.on(side).submit(op)?;
            world.on(side).fence()?;
        }
        assert_sound(&mut world);
    }
    assert_eq!(network(|network| network.counters().fenced_posts()), 0);
    Ok(())
}

#[test]
fn a_fence_flushes_only_the_dirty_lanes() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes =
        plans::<2>(|plan| (plan.config.lanes_per_rail, plan.config.slice_bytes_max) = (4, 8));
    let (mut world, side) = connected(env, &nodes);
    world.on(side).submit(OperationKind::Put(16))?;
    world.on(side).submit(OperationKind::Get(32))?;
    world.settle();
    let heard = overhear(&mut world, 0);
    world.on(side).fence()?;
    let flag = world.on(side).submit(OperationKind::Put(8))?;
    assert_done(&mut world, &[flag]);
    assert_eq!((posted(Kind::Probe), lanes(&heard)), (2, vec![0, 1, 0]));
    let counters = world.nodes[0].worker.counters();
    assert_eq!((counters.parked, counters.fence_probes), (1, 2));
    Ok(())
}

#[test]
fn no_put_after_a_fence_overtakes_on_another_lane() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    stall(&world, 1, 1, true);
    let data = world.on(side).submit(OperationKind::Put(16))?;
    world.on(side).fence()?;
    let flags = [
        world.on(side).submit(OperationKind::Put(8))?,
        world.on(side).submit(OperationKind::Put(8))?,
    ];
    run(&mut world);
    assert!(flags.iter().all(|&flag| is_untouched(&world, flag)));
    stall(&world, 1, 1, false);
    assert_done(&mut world, &[data, flags[0], flags[1]]);
    Ok(())
}

#[test]
fn a_flush_probes_only_the_dirty_lanes_and_only_once() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    world.on(side).submit(OperationKind::Put(8))?;
    for _ in 0..2 {
        let flush = world.on(side).flush()?;
        assert_done(&mut world, &[flush]);
        assert_eq!((posted(Kind::Probe), posted(Kind::Send)), (1, 0));
    }
    Ok(())
}

#[test]
fn a_put_to_a_relaxed_region_is_flushed_even_on_one_lane() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| plan.areas[0].traits = Traits::RELAXED);
    let (mut world, side) = connected(env, &nodes);
    world.on(side).submit(OperationKind::Put(8))?;
    world.on(side).fence()?;
    let flag = world.on(side).submit(OperationKind::FetchAdd)?;
    assert_done(&mut world, &[flag]);
    assert_eq!(posted(Kind::Probe), 1);
    Ok(())
}

#[test]
fn nothing_rides_behind_the_next_fence_of_a_notification_that_rides() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    stall(&world, 0, 0, true);
    let mut caller = world.on(side);
    for _ in 0..2 {
        caller.notify(8)?;
        caller.submit(OperationKind::Put(8))?;
        caller.fence()?;
    }
    let flag = caller.submit(OperationKind::Put(8))?;
    assert_eq!([Kind::Send, Kind::WriteInline].map(posted), [2, 2]);
    stall(&world, 0, 0, false);
    assert_done(&mut world, &[flag]);
    Ok(())
}

#[test]
fn work_that_cannot_ride_waits_even_when_work_of_its_epoch_has_ridden() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.areas.push(AreaPlan::UNKEYED)));
    world.on(side).submit(OperationKind::Get(8))?;
    world.on(side).fence()?;
    world.on(side).submit(OperationKind::Get(8))?;
    let put = world.on(side).submit(OperationSpec { remote: 1, ..OperationKind::Put(8).into() })?;
    assert_eq!([Kind::Read, Kind::Send].map(posted), [2, 0]);
    assert_done(&mut world, &[put]);
    Ok(())
}

#[test]
fn work_rides_behind_a_notification_that_could_be_sent_again() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    // The first shares its epoch with the oldest work, and before the second all has finished.
    world.on(side).submit(OperationKind::Put(8))?;
    for puts in [2, 3] {
        world.on(side).notify(8)?;
        world.on(side).fence()?;
        let put = world.on(side).submit(OperationKind::Put(8))?;
        assert_eq!(posted(Kind::WriteInline), puts);
        assert_done(&mut world, &[put]);
    }
    Ok(())
}

#[test]
fn work_rides_again_once_software_work_and_notifications_have_ended() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.areas.push(AreaPlan::UNKEYED)));
    world.on(side).submit(OperationSpec { remote: 1, ..OperationKind::Put(8).into() })?;
    world.settle();
    for _ in 0..2 {
        let mut caller = world.on(side);
        caller.fence()?;
        caller.submit(OperationKind::Put(8))?;
        caller.fence()?;
        caller.notify(8)?;
        assert_sound(&mut world);
    }
    assert_eq!(world.nodes[0].worker.counters().parked, 0);
    Ok(())
}

#[test]
fn silent_work_with_nothing_in_its_way_is_posted_as_it_is_submitted() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    for _ in 0..2 {
        world.on(side).submit(OperationSpec { silent: true, ..OperationKind::Put(8).into() })?;
    }
    assert_eq!(posted(Kind::WriteInline), 2);
    assert_sound(&mut world);
    Ok(())
}

#[test]
fn a_put_rides_only_on_a_lane_that_keeps_writes_in_order() -> Result<(), Error> {
    let (plain, fenced) = (Ordered::WRITE_AFTER_WRITE, Ordered::FENCED_WRITE_AFTER_WRITE);
    for (lacking, puts, fence_bits) in
        [(plain | fenced, 1, 0), (plain, 2, 1), (fenced, 2, 0), (Ordered::ATOMIC_AFTER_WRITE, 2, 0)]
    {
        let env = &mut Environment::default();
        let (mut world, side) =
            connected(env, &plans::<2>(|plan| plan.rails[0].ordered -= lacking));
        for _ in 0..2 {
            world.on(side).submit(OperationKind::Put(8))?;
            world.on(side).fence()?;
        }
        let fenced_posts = network(|network| network.counters().fenced_posts());
        assert_eq!(
            (posted(Kind::WriteInline), fenced_posts),
            (puts, fence_bits),
            "without {lacking:?}"
        );
    }
    Ok(())
}

#[test]
fn writes_are_fenced_only_while_work_from_before_their_fence_is_unfinished() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) =
        connected(env, &plans::<2>(|plan| plan.rails[0] = Profile::OUT_OF_ORDER));
    world.on(side).submit(OperationKind::Put(8))?;
    world.on(side).fence()?;
    for _ in 0..2 {
        for _ in 0..3 {
            world.on(side).submit(OperationKind::Put(8))?;
        }
        assert_sound(&mut world);
        assert_eq!(network(|network| network.counters().fenced_posts()), 3);
    }
    Ok(())
}

#[test]
fn a_flush_reads_each_region_of_device_memory_once() -> Result<(), Error> {
    let env = &mut Environment::default();
    let device = AreaPlan { traits: Traits::DEVICE, ..AreaPlan::KEYED };
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.areas.extend([device; 2])));
    for remote in [1, 2, 0, 1, 2] {
        world.on(side).submit(OperationSpec { remote, ..OperationKind::Put(8).into() })?;
    }
    for probes in [2 + 1, 2 + 1] {
        let flush = world.on(side).flush()?;
        assert_done(&mut world, &[flush]);
        assert_eq!(posted(Kind::Probe), probes);
    }
    Ok(())
}

#[test]
fn a_flush_that_waits_for_room_on_one_lane_does_not_probe_the_other_again() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        two_lanes(plan);
        plan.rails[0].lane_depth = 3;
    });
    let (mut world, side) = connected(env, &nodes);
    for op in [OperationKind::Put(16), OperationKind::Put(8), OperationKind::Put(8)] {
        world.on(side).submit(op)?;
    }
    let flush = world.on(side).flush()?;
    stall(&world, 0, 1, true);
    run(&mut world);
    stall(&world, 0, 1, false);
    assert_done(&mut world, &[flush]);
    assert_eq!(posted(Kind::Probe), 2);
    Ok(())
}

#[test]
fn a_fence_or_a_flush_behind_a_native_atomic_that_has_ended_probes_its_lane() -> Result<(), Error> {
    for op in [OperationKind::FetchAdd, OperationKind::CompareSwap] {
        for is_flushed in [false, true] {
            let env = &mut Environment::default();
            let (mut world, side) = connected(env, &plans::<2>(two_lanes));
            let atomic = world.on(side).submit(op)?;
            assert_done(&mut world, &[atomic]);
            assert_eq!([Kind::Atomic, Kind::Probe].map(posted), [1, 0]);
            let later = match is_flushed {
                true => world.on(side).flush()?,
                false => world
                    .on(side)
                    .fence()
                    .and_then(|()| world.on(side).submit(OperationKind::Put(8)))?,
            };
            assert_eq!([Kind::Probe, Kind::WriteInline].map(posted), [1, 0]);
            assert_done(&mut world, &[later]);
        }
    }
    Ok(())
}

#[test]
fn a_fence_behind_an_atomic_that_finished_as_it_was_posted_probes_its_lane() -> Result<(), Error> {
    for op in [OperationKind::FetchAdd, OperationKind::CompareSwap] {
        let env = &mut Environment::default();
        let nodes = plans::<2>(|plan| {
            two_lanes(plan);
            plan.rails[0] = Profile::INSTANT;
        });
        let (mut world, side) = connected(env, &nodes);
        let atomic = world.on(side).submit(op)?;
        assert!(!is_untouched(&world, atomic) && posted(Kind::Atomic) == 0);
        world.on(side).fence()?;
        let flag = world.on(side).submit(OperationKind::Put(8))?;
        assert_done(&mut world, &[atomic, flag]);
        assert_eq!(world.nodes[0].worker.counters().fence_probes, 1);
    }
    Ok(())
}

#[test]
fn work_on_plain_memory_does_not_ride_behind_a_put_to_a_relaxed_region() -> Result<(), Error> {
    let env = &mut Environment::default();
    let relaxed = AreaPlan { traits: Traits::RELAXED, ..AreaPlan::KEYED };
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.areas.push(relaxed)));
    set_pace(Pace::Manual);
    world.on(side).submit(OperationSpec { remote: 1, ..silent(OperationKind::Put(8)) })?;
    assert_eq!(posted(Kind::WriteInline), 1);
    world.on(side).fence()?;
    let flag = world.on(side).submit(OperationKind::Put(8))?;
    assert_eq!([Kind::WriteInline, Kind::Probe].map(posted), [1, 1]);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[flag]);
    Ok(())
}

#[test]
fn a_list_rides_behind_a_fence_as_it_is_submitted() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    set_pace(Pace::Manual);
    world.on(side).submit(OperationKind::Put(8))?;
    world.on(side).fence()?;
    let flow = world.on(side).flow(OperationKind::Put(0))?;
    let list = BurstCall::SubmitAll { lengths: &[8; 3], silent: false, faulty: None, stray: None };
    let puts = world.on(side).burst(&flow, &[list], BurstEnd::Drop)?;
    assert_eq!(posted(Kind::WriteInline), 4);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &puts);
    Ok(())
}

#[test]
fn a_put_that_rides_behind_a_get_is_not_inline() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    set_pace(Pace::Manual);
    world.on(side).submit(OperationKind::Put(8))?;
    let get = world.on(side).submit(OperationKind::Get(8))?;
    world.on(side).fence()?;
    let shares = Some((get, End::Local));
    let put = world.on(side).submit(OperationSpec { shares, ..OperationKind::Put(8).into() })?;
    assert_eq!([Kind::WriteInline, Kind::Write].map(posted), [1, 1]);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[get, put]);
    Ok(())
}

#[test]
fn a_dirty_lane_is_not_probed_while_nothing_waits_at_a_fence() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(two_lanes));
    // The credit for the peer's notification gives the endpoint a turn.
    let works = [world.on(side).submit(OperationKind::Put(16))?, world.on(side.peer()).notify(8)?];
    assert_done(&mut world, &works);
    assert_eq!(posted(Kind::Probe), 0);
    Ok(())
}

#[test]
fn a_fence_behind_a_batch_leaves_the_probing_to_its_seals() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        two_lanes(plan);
        plan.limits.slices = 2;
    });
    let (mut world, side) = connected(env, &nodes);
    let batch = world.on(side).submit_batch(&BatchSpec::of([OperationKind::Put(256)]))?;
    world.on(side).fence()?;
    let flag = world.on(side).submit(OperationKind::Put(8))?;
    assert_done(&mut world, &[batch, flag]);
    assert_eq!(world.nodes[0].worker.counters().fence_probes, 0);
    Ok(())
}

#[test]
fn a_worker_is_idle_while_a_flush_waits_for_room_on_its_lane() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(narrow));
    stall(&world, 0, 0, true);
    let mut caller = world.on(side);
    let works = [caller.submit(OperationKind::Put(8))?, caller.flush()?, caller.flush_all()?];
    run_alone(&mut world);
    assert!(world.nodes[0].is_asleep && posted(Kind::Probe) == 0);
    stall(&world, 0, 0, false);
    assert_done(&mut world, &works);
    Ok(())
}

#[test]
fn a_flush_of_the_worker_nests_no_flush_in_an_endpoint_that_has_settled() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    let flush = world.on(side).flush_all()?;
    assert_done(&mut world, &[flush]);
    assert_eq!(world.nodes[0].worker.peaks().requests, 1);
    Ok(())
}

#[test]
fn a_lane_that_writes_more_regions_of_device_memory_than_it_can_note_reads_each()
-> Result<(), Error> {
    const REGIONS: usize = 6;
    let env = &mut Environment::default();
    let device = AreaPlan { traits: Traits::DEVICE, ..AreaPlan::KEYED };
    let (mut world, side) =
        connected(env, &plans::<2>(|plan| plan.areas.extend([device; REGIONS])));
    for remote in 1..=REGIONS {
        world.on(side).submit(OperationSpec { remote, ..OperationKind::Put(8).into() })?;
    }
    let flush = world.on(side).flush()?;
    assert_done(&mut world, &[flush]);
    assert_eq!(posted(Kind::Probe), REGIONS as u64 + 1);
    Ok(())
}

#[test]
fn a_flush_of_the_worker_reaches_an_endpoint_that_takes_it_several_turns_to_find()
-> Result<(), Error> {
    const SLOTS_PER_TURN: usize = 256;
    let env = &mut Environment::default();
    let nodes = plans::<3>(|plan| {
        (plan.limits.endpoints, plan.limits.lanes) = (4 * SLOTS_PER_TURN, 2 * SLOTS_PER_TURN);
    });
    let mut world = World::new(env, &nodes);
    // Calls that nobody answers take the slots of the first turn.
    world.stop(2, StopKind::Frozen);
    let calls: Vec<_> = (0..SLOTS_PER_TURN).map(|_| world.connect(0, 2)).collect();
    let side = world.connect(0, 1);
    calls.into_iter().try_for_each(|call| world.on(call).abort())?;
    world.settle();
    world.on(side).submit(OperationKind::Put(8))?;
    world.settle();
    let flush = world.on(side).flush_all()?;
    assert!(!world.nodes[0].worker.progress().idle);
    assert_done(&mut world, &[flush]);
    assert_eq!(posted(Kind::Probe), 1);
    Ok(())
}

#[test]
fn a_put_that_could_ride_does_not_pass_parked_work() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.areas.push(AreaPlan::UNKEYED)));
    set_pace(Pace::Manual);
    let mut caller = world.on(side);
    caller.submit(OperationKind::Put(8))?;
    caller.fence()?;
    let parked = caller.submit(OperationSpec { remote: 1, ..silent(OperationKind::Put(8)) })?;
    caller.fence()?;
    let flag = caller.submit(OperationKind::Put(8))?;
    assert_eq!(posted(Kind::WriteInline), 1);
    set_pace(Pace::Automatic);
    assert_done(&mut world, &[flag]);
    assert!(!is_untouched(&world, parked));
    Ok(())
}

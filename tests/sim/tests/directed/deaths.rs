//! Peers that stop, and owners that revoke them.

use tidewire_core::{Error, Failure, Reason};
use tidewire_loopback::{Faults, Mishap, Pace, Profile};
use tidewire_sim::{
    AreaPlan, BatchSpec, Environment, NodePlan, OperationKind, OperationSpec, StopKind, network,
};

use crate::scene::*;

fn in_messages(plan: &mut NodePlan) {
    (plan.rails, plan.areas) = (vec![Profile::MESSAGES_ONLY], vec![AreaPlan::UNKEYED]);
}

#[test]
fn all_work_for_a_peer_that_has_stopped_ends_within_the_timeout() -> Result<(), Error> {
    for how in [StopKind::Frozen, StopKind::Crashed, StopKind::CutOff] {
        for (is_cut, reason) in [(false, Reason::TimedOut), (true, Reason::ControlLost)] {
            let env = &mut Environment::default();
            let nodes = plans::<2>(|plan| plan.areas.push(AreaPlan::UNKEYED));
            let (mut world, side) = connected(env, &nodes);
            world.stop(1, how);
            let (start_us, mut caller) = (world.now_us, world.on(side));
            // This takes the peer's core, so rails that go on without it do not help.
            let stuck = OperationSpec { remote: 1, ..OperationKind::Put(64).into() };
            let posted = caller.submit_batch(&BatchSpec::of([stuck]))?;
            caller.fence()?;
            let parked = caller.submit_batch(&BatchSpec::of([OperationKind::Put(64)]))?;
            let flush = caller.flush()?;
            if is_cut {
                world.cut(side);
            }
            assert_sound(&mut world);
            assert_eq!(reasons(&world, side)[0], Some(reason));
            assert!(
                [posted, parked, flush]
                    .iter()
                    .all(|&work| matches!(result(&world, work), Some(Err(_))))
            );
            let waited_us = world.history()[flush].ended_us - start_us;
            let expected_us = if is_cut { 0..=0 } else { 8_000_000..=10_000_000 };
            assert!(expected_us.contains(&waited_us), "{how:?} took {waited_us} us");
        }
    }
    Ok(())
}

#[test]
fn a_frozen_peer_whose_rails_serve_all_work_keeps_its_endpoint() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    world.stop(1, StopKind::Frozen);
    for _ in 0..4 {
        let batch = world
            .on(side)
            .submit_batch(&BatchSpec::of([OperationKind::Put(64), OperationKind::Get(64)]))?;
        assert_done(&mut world, &[batch]);
        world.now_us += 10_000_000;
    }
    assert_eq!(reasons(&world, side), [None; 2]);
    Ok(())
}

#[test]
fn native_traffic_to_a_frozen_peer_does_not_keep_work_for_its_core_waiting() -> Result<(), Error> {
    let in_software = BatchSpec::of([OperationSpec { remote: 1, ..OperationKind::Put(64).into() }]);
    let without_credit =
        BatchSpec { notification: Some(4), ..BatchSpec::of([OperationKind::Put(0)]) };
    for spec in [in_software, without_credit] {
        let env = &mut Environment::default();
        let nodes = plans::<2>(|plan| {
            plan.areas.push(AreaPlan::UNKEYED);
            plan.limits.notifications = 1;
        });
        let (mut world, side) = connected(env, &nodes);
        world.stop(1, StopKind::Frozen);
        world.on(side).notify(4)?;
        let stuck = world.on(side).submit_batch(&spec)?;
        for _ in 0..160 {
            _ = world.on(side).submit(OperationKind::Get(8));
            run(&mut world);
            world.now_us += 62_500;
        }
        assert!(matches!(result(&world, stuck), Some(Err(_))));
        assert_eq!(reasons(&world, side)[0], Some(Reason::TimedOut));
    }
    Ok(())
}

#[test]
fn a_peer_that_answers_pings_is_waited_for_past_the_timeout() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    stall(&world, 1, 0, true);
    let batch = world.on(side).submit_batch(&BatchSpec::of([OperationKind::Put(64)]))?;
    let end_us = world.now_us + 30_000_000;
    while world.now_us < end_us && world.jump_to_deadline() {
        run(&mut world);
    }
    assert!(world.on(side).info()?.pongs > 0);
    stall(&world, 1, 0, false);
    assert_done(&mut world, &[batch]);
    Ok(())
}

#[test]
fn nothing_of_a_frozen_peer_lands_or_is_read_after_its_revocation() -> Result<(), Error> {
    for change in [plain, in_messages, bounced] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(change));
        set_pace(Pace::Manual);
        network(|network| network.set_faults(Faults::NONE.with(Mishap::LatePacket, 1000)));
        let batch = world
            .on(side)
            .submit_batch(&BatchSpec::of([OperationKind::Put(2000), OperationKind::Get(2000)]))?;
        let put = world.on(side).submit(OperationKind::Put(8))?;
        world.stop(0, StopKind::Frozen);
        world.on(side.peer()).revoke()?;
        run(&mut world);
        assert!(world.history()[side.peer()].disconnected.is_some());

        world.resume(0);
        set_pace(Pace::Automatic);
        assert_sound(&mut world);
        assert_eq!(reasons(&world, side), [Some(Reason::PeerRevoked), Some(Reason::Revoked)]);
        for work in tasks(&world, batch).into_iter().chain([put]) {
            assert_eq!(result(&world, work), Some(Err(Failure::Revoked)));
            assert!(is_untouched(&world, work));
        }

        let again = world.connect(0, 1);
        world.settle();
        let batch = world.on(again).submit_batch(&BatchSpec::of([OperationKind::Put(2000)]))?;
        assert_done(&mut world, &[batch]);
    }
    Ok(())
}

#[test]
fn a_batch_in_the_slot_of_one_that_was_just_freed_is_watched() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(plain));
    let spec = BatchSpec::of([OperationKind::Put(64)]);
    let first = world.on(side).submit_batch(&spec)?;
    assert_done(&mut world, &[first]);
    world.stop(1, StopKind::CutOff);
    world.nodes[0].free_batches();
    world.on(side).submit_batch(&spec)?;
    assert_sound(&mut world);
    assert_eq!(reasons(&world, side)[0], Some(Reason::TimedOut));
    Ok(())
}

#[test]
fn the_rendezvous_of_a_peer_that_has_stopped_gives_its_bounce_buffers_back() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(bounced));
    set_pace(Pace::Manual);
    world.on(side).submit(OperationKind::Put(2000))?;
    world.take(steps()[0]);
    world.progress(1);
    world.stop(0, StopKind::CutOff);
    assert_eq!(world.nodes[1].worker.vacancy().bounce_buffers, 7);
    world.settle();
    assert_eq!(world.nodes[1].worker.vacancy(), world.nodes[1].empty);
    Ok(())
}

//! Posting and completions.

use tidewire_core::{Error, Reason, Resource};
use tidewire_loopback::{Kind, Profile};
use tidewire_sim::{Environment, OperationKind};

use crate::scene::*;

#[test]
fn work_on_an_instant_rail_clears_the_record_of_a_lane_that_has_failed() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.rails[0] = Profile::INSTANT));
    for _ in 0..3 {
        world.fail_lane(0, 0);
        world.progress(0);
        world.rest();
        assert_eq!(world.nodes[0].worker.deadline_us(), Some(world.now_us + 1000), "its rest");
        world.settle();
        let first = world.on(side).submit(OperationKind::Put(8))?;
        assert_done(&mut world, &[first]);

        let posts = posted(Kind::WriteInline);
        let instant = world.on(side).submit(OperationKind::Put(8))?;
        assert_done(&mut world, &[instant]);
        assert_eq!(posted(Kind::WriteInline), posts);
    }
    Ok(())
}

#[test]
fn an_endpoint_does_not_inherit_a_doorbell_that_was_left_for_progress() -> Result<(), Error> {
    // So many that the last one's turn has not come when it ends.
    const PEERS: usize = 80;
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        let limits = &mut plan.limits;
        (limits.endpoints, limits.lanes, limits.remotes) = (PEERS, PEERS, PEERS);
        limits.requests = 2 * PEERS;
    });
    let (mut world, first) = connected(env, &nodes);
    let sides: Vec<_> =
        [first].into_iter().chain((1..PEERS).map(|_| world.connect(0, 1))).collect();
    world.settle();
    let (put, last) = (silent(OperationKind::Put(8)), sides[PEERS - 1]);
    for &side in &sides {
        world.on(side).submit(put)?;
    }
    world.on(last).flush()?;
    world.progress(0);
    world.on(last).abort()?;
    while reasons(&world, last)[0] != Some(Reason::Aborted) {
        match world.nodes[0].pending_steps() {
            0 => world.progress(0),
            _ => world.advance_step(0, 0, false),
        }
    }
    world.settle();

    let heir = world.connect(0, 1);
    world.settle();
    let put = world.on(heir).submit(put)?;
    world.rest();
    assert!(!is_untouched(&world, put));
    Ok(())
}

#[test]
fn software_puts_share_a_completion_header_from_version_2() {
    for (version, kinds) in [(1, &[9, 9, 9][..]), (2, &[13])] {
        let env = &mut Environment::default();
        let mut nodes = plans::<2>(|plan| plan.rails[0] = Profile::MESSAGES_ONLY);
        nodes[0].config.version_max = version;
        let (mut world, side) = connected(env, &nodes);
        let heard = overhear(&mut world, 1);
        let puts = [(); 3].map(|()| world.on(side).submit(OperationKind::Put(8)).unwrap());
        assert_done(&mut world, &puts);
        assert_eq!(heard.take().iter().map(|(_, header)| header[0]).collect::<Vec<_>>(), kinds);
    }
}

#[test]
fn a_put_that_is_refused_leaves_nothing_for_a_flush_to_doubt() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(|plan| plan.limits.requests = 3));
    let get = world.on(side).submit(OperationKind::Get(8))?;
    assert_eq!(world.on(side).submit(OperationKind::Put(8)), Err(Error::Full(Resource::Requests)));
    assert_done(&mut world, &[get]);
    world.on(side).abort()?;
    world.settle();
    let flush = world.on(side).flush_all()?;
    assert_done(&mut world, &[flush]);
    Ok(())
}

//! Seeded lies of every kind at once, in the midst of honest work.

use fastrand::Rng;
use tidewire_core::Reason;
use tidewire_core::memory::Rights;
use tidewire_loopback::Faults;
use tidewire_sim::{
    AreaPlan, BatchSpec, ControlInput, Environment, Node, OperationKind, OperationSpec, SideId,
    World, network, setting,
};

use super::{Kind, asking, inject};
use crate::scene::*;

const AREAS: usize = 3;

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let (start, length) = (rng.usize(..=bytes.len()), 1 << rng.u8(..4));
    let field = start..bytes.len().min(start + length);
    match rng.u8(..8) {
        0 => bytes.truncate(start),
        1 => bytes.push(rng.u8(..)),
        2 => bytes[field].fill(0),
        3 => bytes[field].fill(0xff),
        4 => rng.fill(&mut bytes[field]),
        5 => *bytes = (0..rng.u8(..40)).map(|at| rng.u8(..if at == 0 { 14 } else { 3 })).collect(),
        _ => bytes[field].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}

/// Hands the victim its next control message, changed or more than once.
fn garble_mail(rng: &mut Rng, world: &mut World<'_>, victim: SideId) {
    let input = world.channels.intercept(victim);
    if let Some(ControlInput::Message(message)) = rng.choice(&mut *input) {
        let mut changed = message.clone();
        mutate(rng, &mut changed);
        let other = if rng.bool() { std::mem::replace(message, changed) } else { changed };
        if rng.u8(..4) == 0 {
            input.insert(rng.usize(..input.len()), ControlInput::Message(other));
        }
    }
}

fn forge_access(rng: &mut Rng, world: &mut World<'_>) {
    use Kind::*;
    let kind = [Put, Get, FetchAdd, RendezvousPut, RendezvousGet][rng.usize(..5)];
    let offset = [0, AreaPlan::BYTES - 8, u64::MAX - 8][rng.usize(..3)] + rng.u64(..3) * 4;
    let length = [0, 8, 8, 8, 512, 1024, u32::MAX][rng.usize(..7)];
    let header = asking(kind, &world.regions[0][rng.usize(..AREAS)], offset, length);
    if let Some(lane) = rng.choice(0..world.nodes[1].lanes.len()) {
        inject(world, lane, &header, if kind == Put { length.min(1024) as usize } else { 0 });
    }
}

fn call(rng: &mut Rng, world: &mut World<'_>, side: SideId) {
    let (length, mut caller) = ([0, 8, 700, 1500][rng.usize(..4)], world.on(side));
    let op = [OperationKind::Put(length), OperationKind::Get(length), OperationKind::FetchAdd]
        [rng.usize(..3)];
    // A lie may have made any call impossible.
    _ = match rng.u8(..14) {
        0 => caller.notify(length.min(1024)).map(drop),
        1 => caller.flush().map(drop),
        2 => caller.fence(),
        3 => caller.acknowledge(),
        4 => caller.replace_lane(0),
        5 | 6 => {
            let tasks = [OperationKind::Put(length), OperationKind::Get(length)];
            let tasks = tasks.map(|op| OperationSpec { remote: rng.usize(..AREAS), ..op.into() });
            let spec = BatchSpec { notification: rng.bool().then_some(8), ..BatchSpec::of(tasks) };
            caller.submit_batch(&spec).and_then(|batch| match rng.u8(..3) {
                0 => caller.cancel(batch),
                _ => Ok(()),
            })
        }
        _ => caller.submit(OperationSpec { remote: rng.usize(..AREAS), ..op.into() }).map(drop),
    };
}

/// Returns why the victim's endpoint ended.
fn suffer(env: &mut Environment, seed: u64) -> Option<Reason> {
    let mut rng = Rng::with_seed(seed);
    let (lanes, rights) = (rng.u16(1..=2), Rights::from_bits_truncate(rng.u8(..)));
    let nodes = plans::<2>(|plan| {
        bounced(plan);
        plan.config.lanes_per_rail = lanes;
        plan.areas.extend([AreaPlan::KEYED, AreaPlan { rights, ..AreaPlan::UNKEYED }]);
    });
    let mut world = World::new(env, &nodes);
    world.distrust();
    network(|network| {
        network.seed(seed);
        network.set_faults(Faults::NON_FATAL);
    });
    let victim = if rng.bool() { world.connect(0, 1) } else { world.connect(1, 0).peer() };
    let [mail_rate, header_rate, forgery_rate] = [(); 3].map(|()| [0, 0, 5, 30][rng.usize(..4)]);
    if rng.bool() {
        let region = &mut world.regions[1][rng.usize(..AREAS)];
        mutate(&mut rng, &mut region.descriptor);
    }
    let mut tapper = rng.fork();
    world.tap(move |posting| {
        if let Some(header) = posting.header.filter(|_| posting.node == 1)
            && tapper.u8(..100) < header_rate
        {
            mutate(&mut tapper, header);
        }
    });
    for _ in 0..50 {
        if rng.u8(..100) < mail_rate {
            garble_mail(&mut rng, &mut world, victim);
        }
        if rng.u8(..100) < forgery_rate {
            forge_access(&mut rng, &mut world);
        }
        let side = if rng.bool() { victim } else { victim.peer() };
        call(&mut rng, &mut world, side);
        world.round();
        world.nodes.iter_mut().for_each(Node::free_batches);
    }

    // A liar can keep work waiting for ever.
    for side in [victim, victim.peer()] {
        _ = world.on(side).abort();
    }
    assert_eq!(world.verdict(), Ok(()), "seed {seed}");
    world.nodes[0].free_batches();
    assert_eq!(world.nodes[0].worker.vacancy(), world.nodes[0].empty, "seed {seed}");
    reasons(&world, victim)[0]
}

#[test]
fn no_lie_causes_a_panic_a_leak_or_an_access_outside_what_is_exposed() {
    let env = &mut Environment::default();
    let seeds = 0..setting("TIDEWIRE_SIM_RUNS").unwrap_or(600);
    let reasons: Vec<_> = seeds.filter_map(|seed| suffer(env, seed)).collect();
    for reason in [Reason::Protocol, Reason::Aborted] {
        assert!(reasons.contains(&reason), "no run ended as {reason:?}");
    }
}

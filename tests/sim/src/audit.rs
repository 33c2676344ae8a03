//! The end of a run whose faults have been healed: all work ends, what lives works, and every pool
//! and quota is full again.

use tidewire_core::{Error, Resource, Vacancy};

use crate::coverage::Coverage;
use crate::history::SideId;
use crate::rule::{Rule, Violation};
use crate::world::{BatchSpec, OperationKind, OperationSpec, World};

pub(crate) fn finish(world: &mut World<'_>, coverage: &mut Coverage) -> Result<(), Violation> {
    world.verdict()?;
    let sides = (0..world.history().sides.len()).map(SideId);
    let living: Vec<_> = sides.filter(|&side| world.history()[side].ended.is_none()).collect();
    // A lane that broke while it had no work may not have been noticed, and may be the last.
    for &side in &living {
        _ = world.on(side).flush();
        world.settle();
    }
    let living: Vec<_> =
        living.into_iter().filter(|&side| world.history()[side].ended.is_none()).collect();
    let healed = world.record().note(format_args!("all is healed"));
    world.record().healed = Some(healed);
    check_pools(world, |empty, mut now| {
        (now.endpoints, now.lanes) = (empty.endpoints, empty.lanes);
        now == empty
    });

    for &side in &living {
        if let Err(error) = exercise(world, side) {
            world.record().complain(Rule::Once, format!("side {} got {error:?}", side.0));
        }
    }
    for &side in &living {
        _ = world.on(side).close();
    }
    world.settle();
    check_pools(world, |empty, now| empty == now);
    for node in 0..world.nodes.len() {
        for region in 0..world.regions[node].len() {
            if let Err(Error::Busy(_)) = world.deregister(node, region) {
                world.nodes[node].complain(Rule::Once, "still holds a region");
            }
        }
    }
    coverage.observe(world);
    world.verdict()
}

/// Uses all of an endpoint's credit for notifications, and moves data both ways behind a fence.
fn exercise(world: &mut World<'_>, side: SideId) -> Result<(), Error> {
    let [node, peer] = world.history().connection(side).map(|side| side.node);
    let [local, remote] = [node, peer].map(|node| world.regions[node].len() - 1);
    world.on(side).acknowledge()?;
    world.on(side).fence()?;
    let specs = [OperationKind::Put(70), OperationKind::Get(70)].map(|op| OperationSpec {
        local,
        remote,
        ..op.into()
    });
    world.nodes[node].free_batches();
    for spec in specs.map(Some).into_iter().chain([None]) {
        let result = match spec {
            Some(spec) => world.on(side).submit(spec),
            None => world.on(side).submit_batch(&BatchSpec::of(specs)),
        };
        match result {
            Ok(_) | Err(Error::Full(Resource::Remotes)) => world.settle(),
            Err(error) => return Err(error),
        }
    }
    for _ in 0..world.nodes[node].notifications.min(world.nodes[peer].notifications) {
        world.on(side).notify(4)?;
        world.rest();
    }
    world.settle();
    Ok(())
}

fn check_pools(world: &mut World<'_>, is_full: fn(Vacancy, Vacancy) -> bool) {
    for node in &mut world.nodes {
        node.free_batches();
        let (config, lanes) = (node.plan.config, node.plan.limits.lanes as u64);
        for rail in 0..node.ports.len() {
            let counters = node.worker.rail_counters(rail).expect("the node has this rail");
            let bytes_max = config.rail_bytes_max
                + lanes * u64::from(config.slice_bytes_max).max(config.rail_bytes_max / 8);
            if counters.posted_bytes != 0 || counters.posted_bytes_peak > bytes_max {
                node.complain(Rule::Once, &format!("has {counters:?} on rail {rail}"));
            }
        }
        let now = node.worker.vacancy();
        if !is_full(node.empty, now) {
            node.complain(Rule::Once, &format!("has {now:?} left of {:?}", node.empty));
        }
    }
}

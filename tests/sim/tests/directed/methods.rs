//! How bytes travel.

use std::collections::BTreeSet;

use tidewire_core::Error;
use tidewire_sim::{AreaPlan, Environment, NodePlan, OperationKind};

use crate::scene::*;

/// The first byte of a message that carries a completion header.
const COMPLETION: u8 = 9;

/// The software, staged and rendezvous pieces of a put and a get of 2,048 bytes each, and the lengths
/// of their completion headers.
fn pieces(nodes: &[NodePlan; 2]) -> ([u64; 3], BTreeSet<usize>) {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, nodes);
    let heard = overhear(&mut world, 1);
    let works = [OperationKind::Put(2048), OperationKind::Get(2048)]
        .map(|op| world.on(side).submit(op).unwrap());
    assert_done(&mut world, &works);
    let counters = world.nodes[0].worker.counters();
    let headers =
        heard.take().into_iter().filter(|(_, header)| header.first() == Some(&COMPLETION));
    (
        [counters.software_pieces, counters.staged_pieces, counters.rendezvous_pieces],
        headers.map(|(_, header)| header.len() - 1).collect(),
    )
}

#[test]
fn a_region_without_keys_is_reached_by_rendezvous_with_nine_byte_headers() {
    assert_eq!(pieces(&plans(bounced)), ([0, 0, 8], [9].into()));
}

#[test]
fn a_version_1_peer_gets_software_operations_and_eight_byte_headers() {
    for old in [0, 1] {
        let mut nodes = plans(bounced);
        nodes[old].config.version_max = 1;
        assert_eq!(pieces(&nodes), ([4, 0, 0], [8].into()));
    }
}

#[test]
fn a_local_region_without_keys_is_staged_with_no_help_from_the_peer() {
    let mut nodes = plans(bounced);
    nodes[1].areas = vec![AreaPlan::KEYED];
    assert_eq!(pieces(&nodes), ([0, 8, 0], [].into()));
}

#[test]
fn a_long_put_is_striped_over_all_of_64_lanes() -> Result<(), Error> {
    let env = &mut Environment::default();
    let nodes = plans::<2>(|plan| {
        plan.rails = vec![plan.rails[0]; 4];
        (plan.config.lanes_per_rail, plan.config.slice_bytes_max, plan.limits.lanes) = (16, 32, 64);
    });
    let (mut world, side) = connected(env, &nodes);
    let heard = overhear(&mut world, 0);
    let put = world.on(side).submit(OperationKind::Put(2 * 64 * 32))?;
    assert_done(&mut world, &[put]);
    assert_eq!(lanes(&heard), (0..64).chain(0..64).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn the_pieces_of_a_rendezvous_are_pipelined() -> Result<(), Error> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, &plans::<2>(bounced));
    let put = world.on(side).submit(OperationKind::Put(2048))?;
    assert_eq!(world.nodes[0].worker.counters().rendezvous_pieces, 4);
    world.progress(1);
    assert_eq!(world.nodes[1].worker.vacancy().bounce_buffers, 6);
    assert_done(&mut world, &[put]);
    Ok(())
}

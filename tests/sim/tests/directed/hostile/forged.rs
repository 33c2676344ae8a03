//! Each lie by itself, and the answer to it.

use tidewire_core::memory::Rights;
use tidewire_core::{Error, Failure, Reason};
use tidewire_sim::{AreaPlan, Environment, NodePlan, OperationKind, SideId, World};

use super::{Kind, asking, inject};
use crate::scene::*;

const BROKEN: Option<Reason> = Some(Reason::Protocol);
/// Where the fields of a reply start.
const REPLY_REQUEST: usize = 1;
const REPLY_STATUS: usize = 9;
const REPLY_BYTES: usize = 10;

/// Why the victim ends its endpoint after `lie`, if it does.
fn reaction(nodes: &[NodePlan; 2], lie: impl FnOnce(&mut World<'_>, SideId)) -> Option<Reason> {
    let env = &mut Environment::default();
    let (mut world, side) = connected(env, nodes);
    world.distrust();
    lie(&mut world, side);
    assert_sound(&mut world);
    reasons(&world, side)[0]
}

/// The reaction when the liar changes its messages of one kind in answering `op`.
fn answered(op: OperationKind, kind: Kind, change: fn(&mut Vec<u8>)) -> Option<Reason> {
    reaction(&plans(bounced), |world, side| {
        world.tap(move |posting| {
            let header = posting.header.filter(|header| header[0] == kind as u8);
            header.filter(|_| posting.node == 1).map(change);
        });
        world.on(side).submit(op).unwrap();
    })
}

fn unasked(header: &[u8], payload_bytes: usize) -> Option<Reason> {
    reaction(&plans(bounced), |world, _| inject(world, 0, header, payload_bytes))
}

#[test]
fn a_completion_header_of_seven_bytes_is_refused() {
    assert_eq!(
        answered(OperationKind::Put(8), Kind::Completion, |header| header.truncate(8)),
        BROKEN
    );
}

#[test]
fn unknown_flags_in_a_completion_header_are_ignored() {
    assert_eq!(answered(OperationKind::Put(8), Kind::Completion, |header| header.push(0xfe)), None);
    assert_eq!(
        answered(OperationKind::Put(2000), Kind::Completion, |header| header[9] = 0xff),
        None
    );
}

#[test]
fn the_rendezvous_flag_must_fit_the_work() {
    assert_eq!(answered(OperationKind::Put(8), Kind::Completion, |header| header.push(1)), BROKEN);
    assert_eq!(
        answered(OperationKind::Put(2000), Kind::Completion, |header| header.truncate(9)),
        BROKEN
    );
}

#[test]
fn a_completion_header_for_another_endpoint_is_refused() {
    assert_eq!(answered(OperationKind::Put(8), Kind::Completion, |header| header[8] ^= 1), BROKEN);
}

#[test]
fn a_completion_header_may_count_no_more_than_is_awaited() {
    fn counted<const COUNT: u16>(header: &mut Vec<u8>) {
        header.splice(..1, [Kind::Completions as u8].into_iter().chain(COUNT.to_le_bytes()));
    }
    assert_eq!(answered(OperationKind::Put(8), Kind::Completion, counted::<1>), None);
    assert_eq!(answered(OperationKind::Put(8), Kind::Completion, counted::<2>), BROKEN);
    assert_eq!(answered(OperationKind::Put(8), Kind::Completion, counted::<{ u16::MAX }>), BROKEN);
}

#[test]
fn an_answer_that_nothing_awaits_is_refused() {
    for (kind, length) in [(Kind::Completion, 9), (Kind::Completion, 10), (Kind::Reply, 22)] {
        assert_eq!(unasked(&vec![kind as u8; length], 0), BROKEN);
    }
}

#[test]
fn only_a_software_put_may_end_without_a_reply() {
    for op in [OperationKind::FetchAdd, OperationKind::Put(2000), OperationKind::Get(2000)] {
        let swallow = |header: &mut Vec<u8>| *header = vec![Kind::Credit as u8, 1, 0, 0, 0];
        assert_eq!(answered(op, Kind::Reply, swallow), BROKEN, "{op:?}");
    }
}

#[test]
fn a_reply_must_name_the_oldest_request_and_its_length() {
    for op in [OperationKind::Get(8), OperationKind::FetchAdd, OperationKind::Put(2000)] {
        assert_eq!(answered(op, Kind::Reply, |_| ()), None);
        assert_eq!(answered(op, Kind::Reply, |header| header[REPLY_REQUEST] ^= 1), BROKEN);
        assert_eq!(answered(op, Kind::Reply, |header| header[REPLY_BYTES + 3] = 0xff), BROKEN);
    }
}

#[test]
fn a_failure_may_carry_no_data() {
    assert_eq!(
        answered(OperationKind::Get(8), Kind::Reply, |header| header[REPLY_STATUS] = 1),
        BROKEN
    );
}

#[test]
fn a_second_reply_to_one_request_is_refused() {
    let reason = reaction(&plans(bounced), |world, side| {
        let mut reply = None;
        world.tap(move |posting| {
            if let Some(header) = posting.header.filter(|_| posting.node == 1) {
                header.clone_from(reply.get_or_insert_with(|| header.clone()));
            }
        });
        world.on(side).submit(OperationKind::FetchAdd).unwrap();
    });
    assert_eq!(reason, BROKEN);
}

#[test]
fn a_rendezvous_from_a_buffer_that_cannot_be_reached_is_not_retried_for_ever() {
    let reason = reaction(&plans(bounced), |world, side| {
        world.tap(|posting| {
            let header = posting.header.filter(|header| header[0] == Kind::RendezvousPut as u8);
            if let Some(key) = header.and_then(|header| header.last_mut()) {
                *key ^= 1;
            }
        });
        world.on(side.peer()).submit(OperationKind::Put(2000)).unwrap();
    });
    assert_eq!(reason, BROKEN);
}

#[test]
fn credit_for_notifications_that_were_never_sent_is_refused() {
    assert_eq!(unasked(&[Kind::Credit as u8, 2, 0, 0, 0], 0), BROKEN);
}

#[test]
fn a_notification_beyond_the_credit_is_refused() {
    for (count, expected) in [(2, None), (3, BROKEN)] {
        let reason = reaction(&plans(plain), |world, side| {
            (2..2 + count).for_each(|number| {
                inject(world, 0, &[Kind::Notification as u8, number, 0, 0, 0], 4)
            });
            run(world);
            assert_eq!(reasons(world, side)[0], expected);
            _ = world.on(side).abort();
        });
        assert_eq!(reason, expected.or(Some(Reason::Aborted)));
    }
}

#[test]
fn software_work_beyond_the_window_is_refused_before_it_is_done() {
    for kind in [Kind::Probe, Kind::Put, Kind::FetchAdd] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(bounced));
        (0..4).for_each(|_| inject(&mut world, 0, &[Kind::Probe as u8], 0));
        let header = asking(kind, &world.regions[0][0], 0, 8);
        inject(&mut world, 0, &header, if kind == Kind::Put { 8 } else { 0 });
        assert_no_access(&mut world);
        assert_eq!(reasons(&world, side)[0], BROKEN);
    }
}

#[test]
fn absurd_lengths_are_refused() {
    use Kind::*;
    for (kind, length) in [(Put, 9), (Get, 1025), (RendezvousPut, 513), (RendezvousGet, 0)] {
        let env = &mut Environment::default();
        let (mut world, side) = connected(env, &plans::<2>(bounced));
        let (header, heard) =
            (asking(kind, &world.regions[0][0], 0, length), overhear(&mut world, 0));
        inject(&mut world, 0, &header, 0);
        assert_no_access(&mut world);
        assert_eq!((reasons(&world, side)[0], lanes(&heard)), (BROKEN, vec![]), "{kind:?}");
    }
}

#[test]
fn an_access_outside_the_exposed_range_or_rights_is_answered_with_a_refusal() {
    use Kind::*;
    let needs = [(Put, Rights::WRITE), (Get, Rights::READ), (FetchAdd, Rights::ATOMIC)];
    let needs =
        needs.into_iter().chain([(RendezvousPut, Rights::WRITE), (RendezvousGet, Rights::READ)]);
    for (kind, right) in needs {
        let all = Rights::all();
        for (rights, offset) in [(all - right, 0), (all, AreaPlan::BYTES), (all, u64::MAX - 7)] {
            let (env, mut nodes) = (&mut Environment::default(), plans::<2>(bounced));
            nodes[0].areas[0].rights = rights;
            let (mut world, _) = connected(env, &nodes);
            let (header, heard) =
                (asking(kind, &world.regions[0][0], offset, 8), overhear(&mut world, 0));
            inject(&mut world, 0, &header, if kind == Put { 8 } else { 0 });
            assert_no_access(&mut world);
            let (_, reply) = &heard.borrow()[0];
            assert_eq!((reply[0], reply[REPLY_STATUS]), (Reply as u8, 1), "{kind:?} at {offset}");
        }
    }
}

#[test]
fn a_descriptor_that_claims_more_than_its_owner_exposed_gains_nothing() -> Result<(), Error> {
    for area in [AreaPlan::KEYED, AreaPlan::UNKEYED] {
        let (env, rights_at) = (&mut Environment::default(), 35);
        let nodes = plans::<2>(|plan| plan.areas = vec![AreaPlan { rights: Rights::READ, ..area }]);
        let (mut world, side) = connected(env, &nodes);
        world.regions[0][0].descriptor[rights_at] = Rights::all().bits();
        let put = world.on(side.peer()).submit(OperationKind::Put(8))?;
        world.settle();
        assert_eq!(result(&world, put), Some(Err(Failure::WrongKey)));
        assert_eq!(world.history()[put].at_target.first, None);
    }
    Ok(())
}

/// A world that trusts its nodes complains of any access that no operation asked for.
#[track_caller]
fn assert_no_access(world: &mut World<'_>) {
    let rule = world.verdict().err().map(|violation| violation.rule);
    assert_ne!(rule, Some(tidewire_sim::Rule::Contained));
}

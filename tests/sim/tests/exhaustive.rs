//! Small cases in every schedule. The larger ones are ignored unless `tests/run sim` runs them.

use std::ops::RangeInclusive;

use tidewire_core::Traits;
use tidewire_loopback::Profile;
use tidewire_sim::{AreaPlan, Case, Form, Interruption, NodePlan, OperationKind};

const SLICE_BYTES: usize = 8;
const SHORT: [OperationKind; 3] =
    [OperationKind::Put(SLICE_BYTES), OperationKind::Get(SLICE_BYTES), OperationKind::FetchAdd];
/// Each takes a piece on both lanes.
const STRIPED: [OperationKind; 2] =
    [OperationKind::Put(2 * SLICE_BYTES), OperationKind::Get(2 * SLICE_BYTES)];
/// The shortest that go by rendezvous.
const LONG: [OperationKind; 2] = [OperationKind::Put(1025), OperationKind::Get(1025)];

fn case(lanes: u16, change: impl Fn(&mut NodePlan)) -> Case {
    let nodes = [1, 2].map(|id| {
        let mut node = NodePlan::plain(id);
        (node.config.lanes_per_rail, node.config.slice_bytes_max) = (lanes, SLICE_BYTES as u32);
        (node.limits.requests, node.limits.endpoints, node.limits.lanes) = (6, 1, lanes.into());
        node.limits.notifications = 0;
        change(&mut node);
        node
    });
    Case {
        nodes,
        before: vec![],
        after: vec![],
        delays_acknowledgements: true,
        breaks_a_lane: false,
        form: Form::Operations,
        interruption: None,
    }
}

fn native(lanes: u16) -> Case {
    case(lanes, |_| ())
}

fn software() -> Case {
    let case = case(2, |node| {
        (node.rails, node.areas) = (vec![Profile::MESSAGES_ONLY], vec![AreaPlan::UNKEYED]);
    });
    Case { delays_acknowledgements: false, ..case }
}

fn rendezvous(buffer_bytes: u32) -> Case {
    let case = case(2, |node| {
        (node.bounce, node.areas) = (Some((6, buffer_bytes)), vec![AreaPlan::UNKEYED])
    });
    Case { delays_acknowledgements: false, ..case }
}

/// Each task is one slice, which goes by rendezvous.
fn batched_rendezvous() -> Case {
    let mut case = batched(rendezvous(1025));
    case.nodes.iter_mut().for_each(|node| node.config.slice_bytes_max = 1025);
    case
}

/// Explores every sequence of so many `ops`, with the fence in every place.
fn explore(name: &str, case: &Case, ops: &[OperationKind], counts: RangeInclusive<u32>) {
    let (mut cases, mut schedules) = (0, 0);
    for count in counts.clone() {
        for number in 0..ops.len().pow(count) {
            let digit = |place| ops[number / ops.len().pow(place) % ops.len()];
            let program: Vec<_> = (0..count).map(digit).collect();
            for fence in 1..program.len() {
                let (before, after) = program.split_at(fence);
                let case = Case { before: before.to_vec(), after: after.to_vec(), ..case.clone() };
                let found = case.explore();
                schedules +=
                    found.unwrap_or_else(|broken| panic!("{before:?} {after:?}: {broken}"));
                cases += 1;
            }
        }
    }
    println!("{schedules:12}  schedules of {cases} cases: {name}, {counts:?} operations");
    assert!(schedules > cases, "no case had a choice");
}

#[test]
fn two_operations_keep_their_fence_in_every_schedule() {
    explore("one lane", &native(1), &SHORT, 2..=2);
    explore("striped", &Case { delays_acknowledgements: false, ..native(2) }, &STRIPED, 2..=2);
    explore("software", &software(), &STRIPED, 2..=2);
    explore("one lane that breaks", &Case { breaks_a_lane: true, ..native(1) }, &SHORT, 2..=2);
}

#[test]
#[ignore = "slow unless optimised"]
fn native_operations_keep_their_fence_in_every_schedule() {
    explore("one lane", &native(1), &SHORT, 3..=4);
    explore("two lanes", &native(2), &SHORT, 2..=4);
    explore("striped", &native(2), &STRIPED, 2..=2);
}

#[test]
#[ignore = "slow unless optimised"]
fn software_operations_keep_their_fence_in_every_schedule() {
    explore("software", &software(), &SHORT, 2..=4);
}

#[test]
#[ignore = "slow unless optimised"]
fn rendezvous_keep_their_fence_in_every_schedule() {
    explore("striped rendezvous", &rendezvous(1000), &LONG, 2..=2);
    explore("rendezvous", &rendezvous(1025), &LONG, 2..=4);
}

#[test]
#[ignore = "slow unless optimised"]
fn a_fence_holds_whenever_a_lane_breaks() {
    for (name, case, ops, count_max) in [
        ("one lane that breaks", native(1), &SHORT[..], 3),
        ("one of two lanes breaks", native(2), &SHORT, 3),
        ("a lane breaks under software", software(), &SHORT, 3),
        ("a lane breaks under rendezvous", rendezvous(1025), &LONG, 2),
    ] {
        explore(name, &Case { breaks_a_lane: true, ..case }, ops, 2..=count_max);
    }
}

fn batched(case: Case) -> Case {
    Case { form: Form::Batches, ..case }
}

fn interrupted(interruption: Interruption, case: Case) -> Case {
    Case { interruption: Some(interruption), ..case }
}

/// One slice at a time, so that a cancel finds others that are not posted.
fn narrow() -> Case {
    case(1, |node| node.limits.lane_depth = 1)
}

/// Two of these merge into one slice.
const HALVES: [OperationKind; 2] =
    [OperationKind::Put(SLICE_BYTES / 2), OperationKind::Get(SLICE_BYTES / 2)];

#[test]
fn an_interruption_is_safe_at_every_point_of_every_schedule() {
    use Interruption::*;
    explore("cancelled operations", &interrupted(Cancel, narrow()), &SHORT, 2..=2);
    for interruption in [Cancel, Deadline, Revoke] {
        let case = interrupted(interruption, batched(narrow()));
        explore(&format!("batches and {interruption:?}"), &case, &STRIPED, 2..=2);
    }
}

#[test]
#[ignore = "slow unless optimised"]
fn a_cancel_is_safe_at_every_point_of_every_schedule() {
    let prompt = |case| Case { delays_acknowledgements: false, ..case };
    let breaking = |case| Case { breaks_a_lane: true, ..case };
    let relaxed = case(1, |node| node.areas[0].traits = Traits::RELAXED);
    let notifying = case(2, |node| node.limits.notifications = 1);
    let notifying = Case { form: Form::NotifyingBatches, ..notifying };
    for (name, case, ops, count_max) in [
        ("operations that ride", native(1), &SHORT[..], 3),
        ("operations on a relaxed region", relaxed.clone(), &SHORT, 2),
        ("operations in software", software(), &STRIPED, 2),
        ("operations by rendezvous", rendezvous(1025), &LONG, 2),
        ("operations on a lane that breaks", breaking(native(1)), &SHORT, 2),
        ("tasks that merge", batched(narrow()), &HALVES, 4),
        ("tasks to a relaxed region", batched(prompt(relaxed)), &STRIPED, 2),
        ("striped tasks", batched(prompt(native(2))), &STRIPED, 2),
        ("tasks in software", batched(software()), &HALVES, 3),
        ("tasks by rendezvous", batched_rendezvous(), &LONG, 2),
        ("tasks on lanes of which one breaks", batched(breaking(prompt(native(2)))), &HALVES, 2),
        ("tasks with a notification", breaking(prompt(notifying)), &HALVES, 2),
    ] {
        let case = interrupted(Interruption::Cancel, case);
        explore(&format!("cancelled {name}"), &case, ops, 2..=count_max);
    }
}

#[test]
#[ignore = "slow unless optimised"]
fn a_revocation_is_safe_at_every_point_of_every_schedule() {
    for (name, case, ops) in [
        ("operations", native(1), &SHORT[..]),
        ("tasks", batched(native(2)), &HALVES),
        ("tasks in software", batched(software()), &HALVES),
        ("tasks by rendezvous", batched_rendezvous(), &LONG),
    ] {
        explore(&format!("revoked {name}"), &interrupted(Interruption::Revoke, case), ops, 2..=2);
    }
}

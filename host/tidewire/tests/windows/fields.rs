//! Fields between groups of unequal size.

use crate::rig::{bytes, job, sync};
use std::time::Duration;
use tidewire::Outcome::*;
use tidewire::{
    Field, Fields, Group, GroupError, Outcome, Policy, WRITE_ID_MAX, Window, partition,
};
use tidewire_test_support::PATIENCE;

/// Ranks 0 and 1 publish an item each under `ids`, and the others read their own field. Returns for
/// each step how the read has ended and what the buffer then holds.
fn script(group: &Group, read: Field, ids: &[[u64; 2]]) -> (Vec<(Outcome, u64, Vec<u8>)>, Fields) {
    let (rank, length) = (group.rank(), if group.size() == 3 { 16 } else { 8 });
    let field = if rank < 2 { Field::new("x", [1, 1]).writes(rank..rank + 1) } else { read };
    let mut fields = Fields::new(group, &[field], PATIENCE).unwrap();
    let (mut steps, mut buffer, mut last) = (Vec::new(), vec![0; length], 0);
    for ids in ids {
        if let Some(&id) = ids.get(rank).filter(|&&id| id != last) {
            last = fields.publish("x", &bytes(&[id]), Some(id)).unwrap();
        }
        sync(group);
        if rank >= 2 {
            let reading = fields.read("x", &mut buffer, PATIENCE).unwrap();
            steps.push((reading.outcome, reading.write_id, buffer.clone()));
        }
        sync(group);
    }
    (steps, fields)
}

#[test]
fn a_strict_field_is_accepted_only_when_its_sources_agree() {
    let field = Field::new("x", [1, 1]).reads(0..2);
    let (steps, fields) =
        &job(3, |group| script(group, field.clone(), &[[0, 0], [5, 4], [6, 6], [6, 6]]))[2];
    let (empty, full) = (bytes(&[0, 0]), bytes(&[6, 6]));
    assert_eq!(steps[..2], [(NotNew, 0, empty.clone()), (RejectedIncoherent, 0, empty)]);
    assert_eq!(steps[2..], [(NewAccepted, 6, full.clone()), (NotNew, 6, full)]);
    let diagnostics = fields.diagnostics("x").unwrap();
    assert_eq!(Outcome::ALL.map(|outcome| diagnostics.count(outcome)), [1, 0, 2, 1, 0]);
    assert_eq!((diagnostics.total(), diagnostics.lagging_writers()), (4, vec![(1, 1)]));
}

#[test]
fn a_relaxed_field_takes_the_lowest_id() {
    let field = Field::new("x", [1, 1]).reads(0..2).policy(Policy::Relaxed);
    let (steps, _) = &job(3, |group| script(group, field.clone(), &[[7, 5], [7, 5], [8, 5]]))[2];
    let mix = bytes(&[7, 5]);
    assert_eq!(*steps, [AcceptedMixed, NotNew, NotNew].map(|outcome| (outcome, 5, mix.clone())));
}

#[test]
fn a_team_of_equal_size_accepts_together_and_names_the_reader_that_is_behind() {
    let results = job(4, |group| {
        let item = group.rank() % 2;
        script(group, Field::new("x", [1, 1]).reads(item..item + 1).team(0), &[[7, 5], [7, 7]])
    });
    for (steps, fields) in &results[2..] {
        assert_eq!(*steps, [(RejectedCrossReader, 0, bytes(&[0])), (NewAccepted, 7, bytes(&[7]))]);
        assert_eq!(fields.diagnostics("x").unwrap().lagging_readers(), [(3, 1)]);
    }
}

#[test]
fn the_middle_reader_does_not_accept_alone_and_a_late_one_is_named() {
    job(3, |group| {
        let (rank, mut buffer) = (group.rank(), [0; 8]);
        let field = Field::new("x", [1; 3]).writes(rank..rank + 1).reads(rank..rank + 1).team(9);
        let mut fields = Fields::new(group, &[field], PATIENCE).unwrap();
        fields.publish("x", &[1; 8], Some(4 + rank as u64)).unwrap();
        if rank == 0 {
            let errors = std::iter::repeat_with(|| fields.read("x", &mut buffer, Duration::ZERO));
            let mut errors = errors.map(Result::unwrap_err);
            let error = errors.find(|it| !matches!(it, GroupError::Unanswered { .. })).unwrap();
            let text = "ranks 1, 2 did not arrive in time at a read of the field \"x\"";
            assert_eq!(error.to_string(), text);
        }
        sync(group);
        assert_eq!(fields.read("x", &mut buffer, PATIENCE).unwrap().outcome, RejectedCrossReader);
        assert_eq!((buffer, fields.diagnostics("x").unwrap().total()), ([0; 8], 1));
        fields
    });
}

/// The first ranks write uneven items, and the others read them in another partition.
pub fn assemble(group: &Group, writers: usize) {
    let (sizes, rank) = ([1, 2, 3, 0, 1, 2, 700], group.rank());
    let own = match rank.checked_sub(writers) {
        None => partition(7, writers, rank).unwrap(),
        Some(reader) => partition(7, group.size() - writers, reader).unwrap(),
    };
    let values =
        own.clone().flat_map(|item| (0..sizes[item]).map(move |at| (item << 16 | at) as u64));
    let (values, field) = (bytes(&Vec::from_iter(values)), Field::new("x", sizes));
    let field = if rank < writers { field.writes(own) } else { field.reads(own).team(0) };
    let mut fields = Fields::new(group, &[field], PATIENCE).unwrap();
    if rank < writers {
        assert_eq!(fields.publish("x", &values, None).unwrap(), 1);
    } else {
        let mut buffer = vec![0; values.len()];
        while !fields.read("x", &mut buffer, PATIENCE).unwrap().outcome.is_accepted() {}
        assert_eq!(buffer, values);
    }
    sync(group);
}

#[test]
fn reads_are_assembled_from_several_writers() {
    job(5, |group| [3, 2].map(|writers| assemble(group, writers)));
}

#[test]
fn a_layout_that_cannot_be_served_fails_on_every_rank_and_names_the_field() {
    let x = || Field::new("x", [1; 4]);
    let cases = [
        (vec![x().reads(1..4)], "no rank writes item 2, which rank 1 reads"),
        (vec![x().writes(1..4)], "ranks 0 and 1 both write item 1"),
        (vec![x().reads(0..5)], "on rank 1, 0..5 is no range of the 4 items"),
        (vec![x().reads(1..1)], "on rank 1, it reads nothing"),
        (vec![x().team(0)], "on rank 1, it is in a team, but does not read"),
        (vec![x(), x()], "rank 1 declares it twice"),
        (vec![x().element_bytes(4)], "ranks 0 and 1 differ"),
        (vec![Field::new("x", [1, 1, 2, 0])], "ranks 0 and 1 differ"),
        (vec![x().element_bytes(usize::MAX)], "on rank 1, it has more than 2^40 bytes"),
        (vec![Field::new("x", [usize::MAX, 1])], "on rank 1, the items have too many elements"),
    ];
    job(3, |group| {
        for (second, reason) in &cases {
            let all = [&[x().writes(0..2)][..], second, &[Field::new("fine", [1]).writes(0..1)]];
            let text = Fields::new(group, all[group.rank()], PATIENCE).unwrap_err().to_string();
            assert!(
                text.starts_with(&format!("the field \"x\" cannot be served: {reason}")),
                "{text}"
            );
        }
    });
}

#[test]
fn misuse_is_refused_and_publishes_nothing() {
    job(1, |group| {
        let declared =
            [Field::new("x", [1]).writes(0..1).reads(0..1), Field::new("none", []).writes(0..0)];
        let (mut fields, mut buffer) = (Fields::new(group, &declared, PATIENCE).unwrap(), [0; 8]);
        fields.publish("x", &[1; 8], Some(3)).unwrap();
        let mut refusal =
            |name, bytes, id| fields.publish(name, bytes, id).unwrap_err().to_string();
        assert!(refusal("y", &[2; 8], None).contains("write the field \"y\""));
        assert!(refusal("x", &[2; 9], None).contains("have 8 bytes, and the buffer has 9"));
        for id in [0, 3, WRITE_ID_MAX + 1, u64::MAX] {
            assert!(refusal("x", &[2; 8], Some(id)).contains("above the last one, 3"));
        }
        assert!(
            fields.read("x", &mut [0; 7], PATIENCE).is_err() && fields.diagnostics("none").is_err()
        );
        assert_eq!(
            (fields.read("x", &mut buffer, PATIENCE).unwrap().write_id, buffer),
            (3, [1; 8])
        );
        assert_eq!(fields.publish("none", &[], None).unwrap(), 0);
        fields.publish("x", &buffer, Some(WRITE_ID_MAX)).unwrap();
        assert_eq!(fields.read("x", &mut buffer, PATIENCE).unwrap().write_id, WRITE_ID_MAX);
    });
}

/// Rank 0 publishes without pause, until each of `readers` has accepted so many reads. Every byte of a
/// version follows from its id.
pub fn race(group: &Group, readers: &[usize], (count, length): (usize, usize), reads: u64) {
    let names: Vec<_> = (0..count).map(|index| index.to_string()).collect();
    let (is_writer, is_reader) = (group.rank() == 0, readers.contains(&group.rank()));
    let declare = |name| {
        let field = Field::new(name, [length]).element_bytes(1);
        field.writes(is_writer.then_some(0..1)).reads(is_reader.then_some(0..1))
    };
    let mut fields =
        Fields::new(group, &Vec::from_iter(names.iter().map(declare)), PATIENCE).unwrap();
    let mut finished = Window::new(group, 8, PATIENCE).unwrap();
    let versions: Vec<_> = (0..61).map(|byte| vec![byte; length]).collect();
    let version = |id: u64| &versions[id as usize % versions.len()];
    for id in (1..).take_while(|_| is_writer) {
        names.iter().for_each(|name| _ = fields.publish(name, version(id), Some(id)).unwrap());
        if finished.memory().to_vec().unwrap() == bytes(&[readers.len() as u64]) {
            break;
        }
    }
    if is_reader {
        let (mut buffer, mut accepted) = (vec![0; length], 0);
        for name in names.iter().cycle() {
            let reading = fields.read(name, &mut buffer, PATIENCE).unwrap();
            if reading.outcome.is_accepted() {
                assert!(buffer == *version(reading.write_id), "a read is torn");
                accepted += 1;
            }
            if accepted == reads {
                break;
            }
        }
        finished.fetch_add(0, 0, 1).unwrap();
    }
    sync(group);
}

#[test]
fn slow_readers_get_whole_reads_from_a_writer_that_never_pauses() {
    job(3, |group| race(group, &[1, 2], (1, 512 << 10), 100));
}

/// With many fields there is something new to read, also when the two share a core.
#[test]
#[ignore = "it takes a while"]
fn a_million_reads_are_whole() {
    job(3, |group| race(group, &[2], (200, 2048), 1_000_000));
}

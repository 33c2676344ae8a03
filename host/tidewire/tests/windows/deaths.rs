//! Ranks that are killed or stopped. The other process is the last rank.

use crate::locks::obstacles;
use crate::rig::{builder, bytes, each, meeting, sync};
use std::sync::Mutex;
use std::time::Duration;
use tidewire::LockMode::{Exclusive, Shared};
use tidewire::{Driver, Field, Fields, Group, GroupError, Window};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::process::{Line, Other, eventually, other_plays};

/// Runs `ours` on all ranks but the last, and `theirs` on that one, which then waits to be killed.
/// With three ranks it reaches rank 0 through shm, and with two or four through the second driver.
fn with_other<T>(
    sizes: &[usize],
    theirs: impl Fn(&Group) -> T,
    ours: impl Fn(&Group, &Mutex<Option<Other>>) + Sync,
) {
    other_plays(|_, line: &mut Line| {
        let (meeting, size): (String, usize) = (line.hear(), line.hear());
        let group = builder(&meeting, size - 1).join_as(size - 1, size).unwrap();
        let _kept = theirs(&group);
        line.pause();
    });
    for &size in sizes {
        let (meeting, mut other) = (meeting(), Other::start(Driver::Tcp));
        other.line.say(format_args!("{meeting}\n{size}"));
        let other = Mutex::new(Some(other));
        each(size - 1, |rank| ours(&builder(&meeting, rank).join_as(rank, size).unwrap(), &other));
    }
}

fn kill(other: &Mutex<Option<Other>>) {
    drop(other.lock().unwrap().take());
}

#[test]
fn a_dead_holder_is_reported_to_every_waiter_and_can_be_evicted() {
    let set_up = |group: &Group| {
        let mut window = Window::new(group, 8, PATIENCE).unwrap();
        let survivors = group.split(u64::from(group.rank() + 1 == group.size()), PATIENCE).unwrap();
        if group.rank() + 1 == group.size() {
            window
                .lock(0, Exclusive, PATIENCE)
                .and_then(|()| window.lock(1, Shared, PATIENCE))
                .unwrap();
        }
        sync(group);
        (window, survivors)
    };
    with_other(&[3, 4], set_up, |group, other| {
        let ((mut window, survivors), last) = (set_up(group), group.size() - 1);
        kill(other);
        for (target, mode) in [(0, Shared), (0, Exclusive), (1, Exclusive)] {
            let error = window.lock(target, mode, PATIENCE).unwrap_err();
            assert!(
                matches!(error, GroupError::DeadHolder { holder, .. } if holder == last),
                "{error}"
            );
        }
        sync(&survivors);
        for target in [0, 1] {
            window.evict(target, last).unwrap();
            window.lock(target, Exclusive, PATIENCE).and_then(|()| window.unlock(target)).unwrap();
        }
        sync(&survivors);
    });
}

#[test]
fn whatever_needs_a_killed_rank_fails_and_names_it() {
    let set_up = |group: &Group| {
        let (last, window) = (group.size() - 1, Window::new(group, 8, PATIENCE).unwrap());
        let survivors = group.split(u64::from(group.rank() == last), PATIENCE).unwrap();
        let field = |name, writer| {
            Field::new(name, [1]).writes((group.rank() == writer).then_some(0..1)).reads(0..1)
        };
        let fields =
            Fields::new(group, &[field("theirs", last), field("ours", 0).team(0)], PATIENCE);
        sync(group);
        (window, fields.unwrap(), survivors)
    };
    with_other(&[3, 4], set_up, |group, other| {
        let ((mut window, mut fields, survivors), last) = (set_up(group), group.size() - 1);
        let is_lost = |error| matches!(error, GroupError::Lost { rank, .. } if rank == last);
        kill(other);
        assert!(group.barrier(PATIENCE).is_err_and(is_lost));
        eventually(|| window.get(last, 0, &mut [0; 8]).is_err_and(is_lost));
        assert!(window.lock(last, Shared, PATIENCE).is_err_and(is_lost));
        for name in ["theirs", "ours"] {
            assert!(fields.read(name, &mut [0; 8], PATIENCE).is_err_and(is_lost), "{name}");
        }
        sync(&survivors);
    });
}

#[test]
fn a_lock_on_a_stopped_rank_times_out_and_has_left_nothing_when_it_resumes() {
    let set_up = |group: &Group| {
        let window = Window::new(group, 8, PATIENCE).unwrap();
        (window, group.split(u64::from(group.rank() == 3), PATIENCE).unwrap())
    };
    with_other(&[4], set_up, |group, other| {
        let (mut window, awake) = set_up(group);
        if group.rank() == 0 {
            let other = other.lock().unwrap();
            assert_eq!(obstacles(&mut window, 3, Shared), []);
            other.as_ref().unwrap().freeze();
            let error = window.lock(3, Exclusive, Duration::ZERO).unwrap_err();
            assert!(matches!(error, GroupError::Unanswered { rank: 3 }), "{error}");
            other.as_ref().unwrap().thaw();
            // This is behind the attempt, and does not touch the lock.
            window.fetch_add(3, 0, 0).unwrap();
        }
        sync(&awake);
        if group.rank() == 1 {
            assert_eq!(obstacles(&mut window, 3, Exclusive), []);
        }
        sync(&awake);
    });
}

#[test]
fn a_reader_that_is_stopped_anywhere_does_not_hold_the_writer_up() {
    const WORDS: usize = 64 << 10;
    let set_up = |group: &Group| {
        let (field, rank) = (Field::new("x", [WORDS]), group.rank());
        let field = field.writes((rank == 0).then_some(0..1)).reads((rank == 2).then_some(0..1));
        (Fields::new(group, &[field], PATIENCE).unwrap(), Window::new(group, 8, PATIENCE).unwrap())
    };
    fn version(id: u64) -> Vec<u8> {
        bytes(&[id]).repeat(WORDS)
    }
    let read = move |group: &Group| {
        let ((mut fields, mut window), mut buffer) = (set_up(group), version(0));
        while let Ok(reading) = fields.read("x", &mut buffer, PATIENCE) {
            assert!(buffer == version(reading.write_id));
            _ = window.put(0, 0, &buffer[..8]);
        }
    };
    with_other(&[3], read, |group, other| {
        let (mut fields, window) = set_up(group);
        let Some(other) = (group.rank() == 0).then(|| other.lock().unwrap().take().unwrap()) else {
            return;
        };
        let mut id = 0;
        for _ in 0..10 {
            for _ in 0..10 {
                id = fields.publish("x", &version(id + 1), None).unwrap();
                if id % 10 == 3 {
                    other.freeze();
                }
            }
            other.thaw();
            eventually(|| window.memory().to_vec().unwrap() == bytes(&[id]));
        }
    });
}

//! Locks between ranks that reach them through different drivers.

use crate::rig::{bytes, job, sync};
use std::time::Duration;
use tidewire::LockMode::{Exclusive, Shared};
use tidewire::{Group, GroupError, LockMode, Window};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::process::eventually;

/// Those who keep the lock from being taken at once.
pub fn obstacles(window: &mut Window, target: usize, mode: LockMode) -> Vec<usize> {
    loop {
        match window.lock(target, mode, Duration::ZERO) {
            Ok(()) => return window.unlock(target).map(|()| Vec::new()).unwrap(),
            Err(GroupError::LockTimedOut { ranks, .. }) => return ranks,
            Err(GroupError::Unanswered { .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }
}

/// Counts in two words of every rank, with gets and puts that only the locks keep in step.
pub fn count_under_locks(group: &Group, rounds: u64) {
    let mut window = Window::new(group, 16, PATIENCE).unwrap();
    let mut words = [[0; 8]; 2];
    for target in (0..rounds).flat_map(|_| 0..group.size()) {
        window.lock(target, Exclusive, PATIENCE).unwrap();
        window.get(target, 0, &mut words[0]).unwrap();
        let next = bytes(&[u64::from_ne_bytes(words[0]) + 1]);
        window.put(target, 0, &next).and_then(|()| window.put(target, 8, &next)).unwrap();
        window.unlock(target).unwrap();

        window.lock(target, Shared, PATIENCE).unwrap();
        window.get(target, 0, &mut words[0]).unwrap();
        window.get(target, 8, &mut words[1]).unwrap();
        window.unlock(target).unwrap();
        assert_eq!(words[0], words[1]);
    }
    sync(group);
    assert_eq!(window.memory().to_vec().unwrap(), bytes(&[rounds * group.size() as u64; 2]));
}

#[test]
fn no_update_is_lost_and_none_is_seen_in_part() {
    job(4, |group| count_under_locks(group, 25));
}

#[test]
fn readers_share_and_a_timeout_names_them_and_leaves_nothing() {
    job(4, |group| {
        let mut window = Window::new(group, 0, PATIENCE).unwrap();
        if let 1 | 2 = group.rank() {
            window.lock(0, Shared, PATIENCE).unwrap();
        }
        sync(group);
        if group.rank() == 3 {
            assert_eq!(obstacles(&mut window, 0, Exclusive), [1, 2]);
        }
        sync(group);
        if group.rank() == 0 {
            assert_eq!(obstacles(&mut window, 0, Shared), []);
        }
        sync(group);
        // Dropping a window unlocks as well.
        let mut window = (group.rank() != 1).then_some(window);
        if let Some(window) = window.as_mut().filter(|_| group.rank() == 2) {
            window.unlock(0).unwrap();
        }
        sync(group);
        if let Some(window) = window.as_mut().filter(|_| group.rank() == 0) {
            assert_eq!(obstacles(window, 0, Exclusive), []);
        }
        window
    });
}

#[test]
fn a_waiting_writer_holds_new_readers_back() {
    job(3, |group| {
        let mut window = Window::new(group, 8, PATIENCE).unwrap();
        if group.rank() == 0 {
            window.lock(0, Shared, PATIENCE).unwrap();
        }
        sync(group);
        match group.rank() {
            0 => eventually(|| window.fetch_add(0, 0, 0).unwrap() == 1),
            1 => window.lock(0, Exclusive, PATIENCE).unwrap(),
            _ => {
                eventually(|| obstacles(&mut window, 0, Shared) == [1]);
                window.fetch_add(0, 0, 1).unwrap();
                window.lock(0, Shared, PATIENCE).unwrap();
                assert_eq!(window.fetch_add(0, 0, 0).unwrap(), 2);
            }
        }
        if group.rank() == 1 {
            window.fetch_add(0, 0, 1).unwrap();
        }
        window.unlock(0).unwrap();
        window
    });
}

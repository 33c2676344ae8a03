//! Forming groups, and their collective calls.

use crate::pair::{PATIENCE, pattern};
use crate::rig::{builder, each, job, meeting, second_driver, sync};
use std::sync::{Barrier, Mutex};
use std::time::Duration;
use tidewire::{Address, Driver, Engine, Error, Group, GroupError, RANKS_MAX, Window};

/// Tries longer and longer timeouts, until one has been enough for every rank that does come.
fn with_enough_time(is_as_expected: impl Fn(Duration) -> bool) {
    let timeouts = (0..8).map(|doublings| Duration::from_millis(300 << doublings));
    assert!(timeouts.into_iter().any(is_as_expected));
}

fn absent<T>(result: Result<T, GroupError>) -> Vec<usize> {
    if let Err(GroupError::Absent { ranks, .. }) = result { ranks } else { Vec::new() }
}

#[test]
fn ranks_meet_and_gather_bytes_of_any_length_over_either_driver() {
    job(4, |group| {
        let part = |rank: usize| pattern(rank as u64, rank * 9_000);
        let parts = group.all_gather(&part(group.rank()), PATIENCE).unwrap();
        assert!(parts.into_iter().eq((0..4).map(part)));
        let driver = if group.rank() % 2 == 0 { Driver::Shm } else { second_driver() };
        assert_eq!(group.route(2).unwrap().driver, driver);
        assert!(group.route(4).unwrap_err().to_string().contains("no rank 4"));
    });
}

#[test]
fn a_group_forms_through_the_callers_all_gather() {
    let (table, barrier) = (Mutex::new(vec![Vec::new(); 3]), Barrier::new(3));
    each(3, |rank| {
        let group = Group::builder().join_by(|part| {
            table.lock().unwrap()[rank] = part.to_vec();
            barrier.wait();
            let parts = table.lock().unwrap().clone();
            barrier.wait();
            Ok(parts)
        });
        let group = group.unwrap();
        assert_eq!((group.rank(), group.size()), (rank, 3));
        assert_eq!(group.all_gather(&[rank as u8], PATIENCE).unwrap(), [[0], [1], [2]]);
    });
    let careless = Group::builder().join_by(|_| Ok(vec![b"other".into()]));
    assert!(careless.unwrap_err().to_string().contains("own bytes"));
}

#[test]
fn split_groups_have_collectives_of_their_own() {
    job(5, |group| {
        let part = group.split(group.rank() as u64 % 2, PATIENCE).unwrap();
        assert_eq!(part.rank(), group.rank() / 2);
        for _ in 0..part.size() {
            let ranks = part.all_gather(&[group.rank() as u8], PATIENCE).unwrap().concat();
            assert_eq!(ranks, [&[0, 2, 4][..], &[1, 3]][group.rank() % 2]);
        }
    });
}

#[test]
fn a_rank_that_never_arrives_is_named_on_every_other() {
    for (present, missing) in [([0, 1, 3], 2), ([1, 2, 3], 0)] {
        with_enough_time(|timeout| {
            let meeting = meeting();
            let join = |rank| builder(&meeting, rank).timeout(timeout).join_as(rank, 4);
            each(3, |index| absent(join(present[index]))) == [[missing]; 3]
        });
    }
}

#[test]
fn a_late_rank_that_was_never_dialled_finds_the_answer() {
    let first_is_done = Barrier::new(3);
    let named = job(3, |group| {
        let early = (group.rank() == 0).then(|| group.barrier(Duration::ZERO));
        first_is_done.wait();
        absent(early.unwrap_or_else(|| group.barrier(PATIENCE)))
    });
    assert_eq!(named, [[1, 2]; 3]);
}

#[test]
fn one_rank_that_runs_out_of_time_has_the_missing_one_named_to_all() {
    with_enough_time(|timeout| {
        let others_are_done = Barrier::new(4);
        let named = job(4, |group| {
            sync(group);
            let timeout = if group.rank() == 1 { timeout } else { PATIENCE };
            let early = (group.rank() != 3).then(|| group.barrier(timeout));
            others_are_done.wait();
            absent(early.unwrap_or_else(|| group.barrier(timeout)))
        });
        named == [[3]; 4]
    });
}

#[test]
fn strays_are_told_why_they_are_turned_away_and_the_group_still_forms() {
    let meeting = meeting();
    let with_token = |token: &str| Engine::builder().token(token).timeout(PATIENCE);
    let join = |rank, size| builder(&meeting, rank).engine(with_token("ours")).join_as(rank, size);
    let refusal = |rank, size| join(rank, size).unwrap_err().to_string();
    each(3, |index| match join(index.min(1), 3) {
        Ok(group) => sync(&group),
        // The second of the two that claim rank 1 plays the other strays, and then rank 2.
        Err(error) => {
            assert_eq!(error.to_string(), "another process has joined the group as rank 1");
            assert_eq!(refusal(3, 4), "this is rank 3 of 4, but the group has 3 ranks");
            assert!(refusal(0, 3).contains("another program has the port"));
            let foreign = builder(&meeting, 2).engine(with_token("theirs")).join_as(2, 3);
            assert!(matches!(foreign, Err(GroupError::Engine(Error::Token { .. }))));

            let babbler = with_token("ours").build_engine(1).unwrap();
            let peer = babbler.connect(Address::resolve(&meeting).unwrap()).unwrap();
            peer.wait_connected(PATIENCE).unwrap();
            for text in [&[][..], &[3], &[3; 40], &[0; 1024]] {
                peer.notify(text).unwrap().wait(PATIENCE).unwrap();
            }
            sync(&join(2, 3).unwrap());
        }
    });
}

#[test]
fn what_fails_on_one_rank_fails_on_all() {
    job(3, |group| {
        let length = if group.rank() == 1 { usize::MAX / 2 } else { 8 };
        let error = Window::new(group, length, PATIENCE).unwrap_err();
        assert_eq!(matches!(error, GroupError::Elsewhere { rank: 1, .. }), group.rank() != 1);
    });
}

#[test]
fn places_that_cannot_be_are_refused_at_once() {
    let refusal = |meeting, rank, size| builder(meeting, 0).join_as(rank, size).unwrap_err();
    for (rank, size) in [(0, 0), (2, 2), (0, RANKS_MAX + 1), (usize::MAX, usize::MAX)] {
        assert!(refusal("127.0.0.1:1", rank, size).to_string().contains("there is no rank"));
    }
    for meeting in ["127.0.0.1:0", "0.0.0.0:7", "", "127.0.0.1"] {
        assert!(refusal(meeting, 1, 2).to_string().contains(meeting), "{meeting}");
    }
}

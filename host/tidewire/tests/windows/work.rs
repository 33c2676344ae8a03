//! Puts, gets and atomics on windows.

use crate::rig::{bytes, job, sync};
use tidewire::{Error, Field, Fields, GroupError, LockMode, Refusal, Window};
use tidewire_conformance::allocations_during;
use tidewire_test_support::{PATIENCE, pattern};

#[test]
fn bytes_of_any_length_arrive_while_their_target_makes_no_calls() {
    job(3, |group| {
        let (rank, next) = (group.rank(), (group.rank() + 1) % 3);
        let length = |rank: usize| rank * 300_001;
        let mut window = Window::new(group, length(rank), PATIENCE).unwrap();
        assert_eq!(window.length(next).unwrap(), length(next) as u64);
        let (sent, mut back) = (pattern(next as u64, length(next)), vec![0; length(next)]);
        window.put(next, 0, &sent).and_then(|()| window.flush(next)).unwrap();
        window.get(next, 0, &mut back).unwrap();
        assert!(back == sent);
        sync(group);
        assert!(window.memory().to_vec().unwrap() == pattern(rank as u64, length(rank)));
    });
}

#[test]
fn atomics_through_two_drivers_and_from_the_owner_lose_nothing() {
    job(4, |group| {
        let mut window = Window::new(group, 16, PATIENCE).unwrap();
        for _ in 0..200 {
            window.fetch_add(0, 0, 3).unwrap();
            let mut seen = 0;
            loop {
                match window.compare_swap(0, 8, seen, seen + 1).unwrap() {
                    old if old == seen => break,
                    old => seen = old,
                }
            }
        }
        sync(group);
        let expected = if group.rank() == 0 { [2400, 800] } else { [0, 0] };
        assert_eq!(window.memory().to_vec().unwrap(), bytes(&expected));
    });
}

#[test]
fn misuse_is_refused_and_changes_nothing() {
    job(1, |group| {
        let mut window = Window::new(group, 300_000, PATIENCE).unwrap();
        let refusal = |error| match error {
            GroupError::Engine(Error::Refused(refusal)) => refusal,
            other => panic!("{other}"),
        };
        for offset in [1, u64::MAX] {
            let error = window.put(0, offset, &vec![1; 300_000]).unwrap_err();
            assert!(matches!(refusal(error), Refusal::OutOfBounds { .. }));
        }
        assert_eq!(
            refusal(window.fetch_add(0, 4, 1).unwrap_err()),
            Refusal::Misaligned { offset: 4 }
        );
        assert!(window.memory().to_vec().unwrap() == [0; 300_000]);

        let text = |result: Result<(), GroupError>| result.unwrap_err().to_string();
        assert_eq!(text(window.get(1, 0, &mut [0])), "there is no rank 1 in a group of 1");
        assert_eq!(text(window.unlock(0)), "this rank does not hold the lock of rank 0");
        assert_eq!(text(window.evict(0, 0)), "rank 0 is not a lost rank of this group");
        window.lock(0, LockMode::Shared, PATIENCE).unwrap();
        let again = window.lock(0, LockMode::Exclusive, PATIENCE);
        assert_eq!(text(again), "this rank already holds the lock of rank 0");
    });
}

#[test]
fn locks_transfers_and_fields_allocate_nothing() {
    job(1, |group| {
        let mut window = Window::new(group, 64, PATIENCE).unwrap();
        let field = Field::new("x", [8]).writes(0..1).reads(0..1).team(0);
        let (mut fields, mut buffer) = (Fields::new(group, &[field], PATIENCE).unwrap(), [0; 64]);
        let mut round = || -> Result<(), GroupError> {
            for mode in [LockMode::Shared, LockMode::Exclusive] {
                window.lock(0, mode, PATIENCE)?;
                window.get(0, 0, &mut buffer)?;
                window.put(0, 0, &buffer)?;
                window.unlock(0)?;
            }
            fields.publish("x", &buffer, None)?;
            fields.read("x", &mut buffer, PATIENCE).map(drop)
        };
        round().unwrap();
        assert_eq!(allocations_during(|| (0..100).for_each(|_| round().unwrap())).1, 0);
    });
}

//! Who is woken, and who is not.

use crate::support::*;
use std::time::Duration;
use tidewire_core::driver::Event;
use tidewire_core::memory::Rights;
use tidewire_shm::Shm;

#[test]
fn a_message_wakes_its_receiver_only_if_that_is_armed() {
    let (mut near, mut far) = pair();
    for _ in 0..3 {
        far.service();
        send(&mut near, b"awake");
        assert!(!is_readable(&far, Duration::ZERO), "the sender made a system call");
        assert_eq!(driver(&mut far).poll(), Some(Event::Message { lane: LANE }));
        take_message(&mut far, LANE);

        assert!(driver(&mut far).arm());
        send(&mut near, b"asleep");
        assert!(is_readable(&far, Duration::ZERO));
        assert_eq!(receive(&mut far), b"asleep");
    }
}

/// Arms the rail, and takes the messages that came before. Returns how many.
fn fall_asleep(rail: &mut Shm) -> usize {
    assert!(driver(rail).arm());
    std::iter::from_fn(|| driver(rail).poll().map(|_| take_message(rail, LANE))).count()
}

#[test]
fn a_lane_that_joins_during_a_nap_leaves_the_wake_up_in_place() {
    // The side that connects first has yet to take the other's call.
    let (mut first, mut second) = pair();
    assert!(driver(&mut first).arm());
    send(&mut second, b"taken in a poll");
    assert_eq!(fall_asleep(&mut first), 1);
    send(&mut second, b"slept through");
    assert!(is_readable(&first, Duration::ZERO));
}

#[test]
fn a_wake_up_that_an_import_takes_from_the_socket_still_ends_the_sleep() {
    let (mut near, mut far) = pair();
    for _ in 0..3 {
        near.service();
        assert_eq!(fall_asleep(&mut near), 0);
        send(&mut far, b"news");
        // The peer has no such region, so no answer makes the socket readable.
        driver(&mut near).import(LANE, 7, 0);
        assert!(is_readable(&near, Duration::ZERO));
        assert_eq!(receive(&mut near), b"news");
    }
}

#[test]
fn an_ask_does_not_wake_the_owner() {
    let (mut near, mut far) = pair();
    let region = Region::new(&far, Rights::all());
    far.service();
    assert_eq!(fall_asleep(&mut far), 0);
    assert_eq!(import_and_add(&mut near, region.at()), Ok(0));
    assert!(!is_readable(&far, Duration::ZERO));
}

#[test]
fn no_order_of_calls_lets_a_rail_sleep_through_a_message() {
    let mut wake_ups = 0;
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut rails, mut is_asleep) = (<[Shm; 2]>::from(pair()), [false; 2]);
        for _ in 0..12 {
            let (side, choice) = (rng.usize(..2), rng.u8(..8));
            let rail = &mut rails[side];
            is_asleep[side] = false;
            match choice {
                0 => rail.service(),
                1 => {
                    let region = Region::new(rail, Rights::READ);
                    import(&mut rails[1 - side], region.at());
                }
                2 | 3 => assert!(driver(rail).arm()),
                4 | 5 => {
                    fall_asleep(rail);
                    is_asleep[side] = true;
                }
                _ => {
                    send(rail, b"news");
                    if is_asleep[1 - side] {
                        assert!(is_readable(&rails[1 - side], Duration::ZERO), "seed {seed}");
                        wake_ups += 1;
                    }
                }
            }
        }
    }
    assert!(wake_ups > 100, "only {wake_ups} messages found their receiver asleep");
}

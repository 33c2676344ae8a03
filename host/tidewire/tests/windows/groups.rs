//! Forming groups, and their collective calls.

use crate::rig::{builder, each, job, meeting, second_driver, sync};
use socket2::{Domain, SockAddr, Socket, Type};
use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Barrier, Mutex};
use std::time::Duration;
use tidewire::{Address, Driver, Engine, Error, Group, GroupError, RANKS_MAX, Window};
use tidewire_test_support::process::{Other, eventually, is_alone, other_plays};
use tidewire_test_support::{PATIENCE, pattern};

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

#[track_caller]
fn assert_names_the_token(refusal: GroupError, why: &str) {
    let text = refusal.to_string();
    assert!(matches!(refusal, GroupError::Engine(Error::Token { .. })), "{text}");
    assert!(text.contains(why) && text.contains("TIDEWIRE_TOKEN"), "{text}");
}

/// What the handout of a meeting gives to a caller who does not care whose it is, once there is one.
fn handout(meeting: &str) -> String {
    let name = SockAddr::unix(format!("\0tidewire-meeting-{meeting}")).unwrap();
    let mut socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None).unwrap();
    eventually(|| socket.connect(&name).is_ok());
    let mut packet = [0; 128];
    let length = socket.read(&mut packet).unwrap();
    String::from_utf8_lossy(&packet[..length]).into()
}

/// For a user who may have no right to the devices.
fn on_tcp(meeting: &str, rank: usize) -> tidewire::GroupBuilder {
    builder(meeting, rank).engine(Engine::builder().driver(Driver::Tcp).timeout(PATIENCE))
}

#[test]
fn without_a_token_users_can_neither_join_nor_host_each_other() {
    other_plays(|_, line| {
        // SAFETY: this touches no memory.
        assert_eq!(unsafe { libc::setuid(65_534) }, 0);
        let meeting: String = line.hear();
        assert_eq!(handout(&meeting), "");
        assert_names_the_token(on_tcp(&meeting, 1).join_as(1, 2).unwrap_err(), "another user's");
        line.say("refused");
        let shared = Engine::builder().driver(Driver::Tcp).token("of both").timeout(PATIENCE);
        sync(&on_tcp(&line.hear::<String>(), 0).engine(shared).join_as(0, 2).unwrap());
        _ = on_tcp(&line.hear::<String>(), 0).join_as(0, 2);
    });
    // SAFETY: this touches no memory.
    if unsafe { libc::geteuid() } != 0 {
        let note = "SKIPPED: only root can start a process of another user\n";
        return std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    let (other, [ours, shared, theirs]) =
        (Mutex::new(Other::start(Driver::Tcp)), [(); 3].map(|()| meeting()));
    each(2, |rank| {
        if rank == 1 {
            let line = &mut other.lock().unwrap().line;
            line.say(&ours);
            assert_eq!(line.hear::<String>(), "refused");
        }
        sync(&on_tcp(&ours, rank).join_as(rank, 2).unwrap());
    });

    let line = &mut other.lock().unwrap().line;
    line.say(&shared);
    let with_token = Engine::builder().driver(Driver::Tcp).token("of both").timeout(PATIENCE);
    sync(&on_tcp(&shared, 1).engine(with_token).join_as(1, 2).unwrap());
    line.say(&theirs);
    assert_names_the_token(on_tcp(&theirs, 1).join_as(1, 2).unwrap_err(), "another user's");
}

#[test]
fn the_port_of_a_meeting_lets_nobody_in_even_if_the_engines_are_open_to_all() {
    let meeting = meeting();
    let open = Engine::builder().open_to_all(true).timeout(PATIENCE);
    each(2, |rank| {
        if rank == 1 {
            let host: Address = handout(&meeting).parse().unwrap();
            let stranger = open.clone().build_engine(1).unwrap();
            let refusal = stranger.connect(host.socket().into()).unwrap().wait_connected(PATIENCE);
            assert_names_the_token(refusal.unwrap_err().into(), "the address has no secret");
        }
        sync(&builder(&meeting, rank).engine(open.clone()).join_as(rank, 2).unwrap());
    });
}

#[test]
fn a_rank_that_differs_from_its_meeting_in_having_a_token_is_told_so() {
    for (ours, theirs, why) in [("", "one", "the peer has none"), ("one", "", "asks for a token")] {
        let meeting = meeting();
        let join = |rank, token| {
            let engine = Engine::builder().token(token).timeout(PATIENCE);
            builder(&meeting, rank).engine(engine).join_as(rank, 2)
        };
        each(2, |rank| {
            if rank == 1 {
                assert_names_the_token(join(rank, theirs).unwrap_err(), why);
            }
            sync(&join(rank, ours).unwrap());
        });
    }
}

#[test]
fn a_meeting_on_another_machine_needs_a_token() {
    // In a network of its own, the meeting's address leads nowhere.
    let isolated = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        "ip link set lo up && exec \"$@\"",
        "sh",
    ];
    if !Command::new("env").args(isolated).arg("true").status().unwrap().success() {
        let note = "SKIPPED: this needs `ip`, `unshare`, and user and network namespaces\n";
        return std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    if is_alone(&isolated) {
        let engine = Engine::builder().listen(([0; 4], 0));
        let far = builder("192.0.2.2:7470", 1).engine(engine).join_as(1, 2);
        assert_names_the_token(far.unwrap_err(), "on another machine");
    }
}

#[test]
fn a_meeting_without_a_token_names_it_when_ranks_are_missing() {
    let alone =
        builder(&meeting(), 0).timeout(Duration::ZERO).join_as(0, 2).unwrap_err().to_string();
    assert!(
        alone.starts_with("rank 1 did not arrive") && alone.contains("TIDEWIRE_TOKEN"),
        "{alone}"
    );
}

#[test]
fn ranks_can_meet_at_one_address_again_and_again() {
    let meeting = meeting();
    each(3, |rank| (0..4).for_each(|_| sync(&builder(&meeting, rank).join_as(rank, 3).unwrap())));
}

#[test]
fn ranks_with_a_token_exchange_no_secret() {
    for (token, parts) in [("", 5), ("one", 4)] {
        let mut card = Vec::new();
        let group = Group::builder().engine(Engine::builder().token(token)).join_by(|part| {
            card = part.into();
            Ok(vec![part.into()])
        });
        group.unwrap().route(0).unwrap();
        let card = String::from_utf8_lossy(&card);
        assert_eq!(card[card.find("tw1:").unwrap()..].split('/').count(), parts);
    }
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

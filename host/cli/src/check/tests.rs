//! Every check can fail: each meets a server with the fault that it looks for.

use super::server::{CheckRequest, LENGTH, NOTES, Server};
use super::*;
use crate::pattern::pattern;
use tidewire::Driver;

/// Answers a request in the server's place.
type Fault = fn(&mut Server, CheckRequest) -> Result<()>;

fn against(fault: Fault) -> Link {
    Link::served_by(Driver::Tcp, move |mut link| {
        let mut server = Server::new(&mut link);
        while let Ok(Some(request)) = server.link.request() {
            if fault(&mut server, request).is_err() {
                break;
            }
        }
    })
}

#[track_caller]
fn assert_found(name: &str, fault: Fault, expected: &str) {
    let check = CHECKS.iter().find(|check| check.0 == name).unwrap();
    let error = check.run(&mut against(fault)).unwrap_err();
    assert!(error.is::<Violation>() && error.to_string().contains(expected), "{name}: {error:#}");
}

fn flip(server: &Server, range: std::ops::Range<usize>) -> Result<()> {
    let mut bytes = server.region()?.to_vec()?;
    bytes[range].iter_mut().for_each(|byte| *byte ^= 1);
    Ok(server.region()?.write(0, &bytes)?)
}

fn damages_what_arrives(server: &mut Server, request: CheckRequest) -> Result<()> {
    if request == CheckRequest::Digest {
        flip(server, 700_000..700_001)?;
    }
    server.answer(request)
}

#[test]
fn one_wrong_bit_in_the_peers_memory_fails_every_check() {
    for Check(name, ..) in &CHECKS {
        assert_found(name, damages_what_arrives, "wrong within bytes 655360..720896");
    }
}

#[test]
fn a_violation_fails_the_run_and_the_other_checks_go_on() {
    let fault: Fault = |server, request| match request {
        CheckRequest::Expose(RegionKind::Unpinned) => server.answer(request).and_then(|()| {
            let fill = server.link.receive()?;
            assert!(matches!(fill, CheckRequest::Fill(_)));
            server.link.send(&())
        }),
        _ => server.answer(request),
    };
    let error = lead(&mut against(fault), &FirstRail::default(), true).unwrap_err();
    assert_eq!(error.to_string(), "these checks failed: rendezvous");
}

#[test]
fn a_peer_that_leaves_fails_the_checks_that_are_left() {
    let fault: Fault = |server, request| {
        ensure!(request != CheckRequest::Echo);
        server.answer(request)
    };
    let error = lead(&mut against(fault), &FirstRail::default(), true).unwrap_err();
    assert_eq!(error.to_string(), "these checks failed: notifications, block-list, revocation");
}

#[test]
fn wrong_bytes_in_gets_are_found() {
    let fault: Fault = |server, request| match request {
        CheckRequest::Fill(3) => server.answer(CheckRequest::Fill(4)),
        _ => server.answer(request),
    };
    for name in ["integrity", "rendezvous", "block-list"] {
        assert_found(name, fault, "gets, this side's memory is wrong");
    }
}

/// Exposes a region in which one byte is set already.
fn expose_with_a_byte_at(server: &mut Server, request: CheckRequest, offset: u64) -> Result<()> {
    let CheckRequest::Expose(kind) = request else { return server.answer(request) };
    let descriptor = server.expose(kind)?;
    server.region()?.write(offset, &[1])?;
    server.link.send(&descriptor)
}

#[test]
fn an_add_that_nobody_made_is_found() {
    let fault: Fault = |server, request| expose_with_a_byte_at(server, request, 64);
    assert_found("atomics", fault, "a fetch-add was lost, was repeated");
}

#[test]
fn a_flag_that_comes_before_its_data_is_found() {
    let fault: Fault = |server, request| {
        if let CheckRequest::Watch(flag) = request {
            server.region()?.write(server::FLAG, &flag.to_le_bytes())?;
        }
        server.answer(request)
    };
    assert_found("fence-order", fault, "when the flag behind a fence arrived");
}

#[test]
fn notifications_that_change_places_are_found() {
    let fault: Fault = |server, request| {
        if request != CheckRequest::Echo {
            return server.answer(request);
        }
        let mut notes: Vec<_> = (0..NOTES).map(|_| server.link.receive_bytes().unwrap()).collect();
        notes.swap(7, 8);
        notes.iter().try_for_each(|note| server.link.send_bytes(note))?;
        server.link.send(&())
    };
    assert_found("notifications", fault, "notification 7 came back");
}

#[test]
fn bytes_of_a_task_that_was_dropped_are_found() {
    let fault: Fault = |server, request| expose_with_a_byte_at(server, request, LENGTH - 300);
    assert_found("cancellation", fault, "block 4094 should have 0 new bytes, but has 1");
}

#[test]
fn a_revocation_that_does_nothing_is_found() {
    let fault: Fault = |server, request| match request {
        CheckRequest::Revoke(seed) => {
            server.region()?.write(0, &pattern(seed, LENGTH))?;
            server.link.send(&())
        }
        _ => server.answer(request),
    };
    assert_found("revocation", fault, "revoked this side");
}

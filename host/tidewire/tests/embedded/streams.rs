//! Firmware whose lanes are streams, with a host on the driver tcp.

use crate::board::{Machine, Socket};
use crate::{PATIENCE, PATIENCE_US, TOKEN, settings};
use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;
use tidewire::{Driver, Reason, Rights};
use tidewire_embedded::channel::frame::Message;
use tidewire_embedded::channel::names::Question;
use tidewire_embedded::channel::{self, Session, access::Access};
use tidewire_embedded::{Board, Cause, LaneError};
use tidewire_embedded::{
    Bytes, Engine, Error, Event, Memory, Operation, StaticStorage, StreamLane, Streams,
};

type Firmware = Engine<'static, Machine<()>, Streams<'static, Socket>>;

/// An engine with two rails. A leak stands for a static, which the tests of one process could not share.
fn boot() -> Firmware {
    let rail = |()| Streams::new(Box::leak(Box::new([StreamLane::CLOSED; 4])));
    let rails = Box::leak(Box::new([(); 2].map(rail)));
    let storage = Box::leak(Box::new(StaticStorage::<_, 16, 2, 4, 4, 2>::new())).lend().unwrap();
    Engine::new(settings(), Machine::new(()), rails, storage).unwrap()
}

fn host(threads: usize) -> tidewire::Engine {
    let builder = tidewire::Engine::builder().driver(Some(Driver::Tcp)).timeout(PATIENCE);
    builder.listen(([127, 0, 0, 1], 0)).token(TOKEN).build_engine(threads).unwrap()
}

#[test]
fn each_thread_of_a_host_serves_its_own_descriptor_by_name_and_by_address() {
    let (mut firmware, host) = (boot(), host(2));
    let region = host.allocate(8, Rights::READ).unwrap();
    region.write(0, b"the host").unwrap();
    host.publish("word", &region).and(host.offer(&region)).unwrap();
    let memory = Box::leak(Box::new(Bytes::<16>::zeroed())).ram();
    let local = firmware.register(memory, memory.info(Rights::empty()), &[]).unwrap();

    let [first, second] = [(); 2].map(|()| firmware.connect(&host.address().to_string()).unwrap());
    let by_name = firmware.import_published(first, "word", PATIENCE_US).unwrap();
    firmware.wait_connected(second, PATIENCE_US).unwrap();
    firmware
        .look_up(second, Question::Range { address: region.address().unwrap(), length: 8 })
        .unwrap();
    let by_address = firmware.wait_for(PATIENCE_US, |it| it.lookup_result(second)).unwrap();
    for (offset, remote) in [(0, by_name), (8, by_address)] {
        let get = firmware.worker().submit(Operation::Get(local.slice(offset, 8), remote.at(0)));
        assert_eq!(firmware.wait(get.unwrap(), PATIENCE_US), Ok(0));
    }
    let mut bytes = [0; 16];
    memory.read(0, &mut bytes).unwrap();
    assert_eq!(&bytes, b"the hostthe host");
}

#[test]
fn a_peer_that_never_answers_times_out() {
    let (mut firmware, silent) = (boot(), Machine::new(()));
    let endpoint = firmware.connect(&silent.listener.local_addr().unwrap().to_string()).unwrap();
    assert_eq!(firmware.import_published(endpoint, "any", 0), Err(Error::TimedOut));
    firmware.board().skipped = 2 * PATIENCE;
    let ending = Error::Ended { reason: Reason::TimedOut, cause: None };
    assert_eq!(firmware.wait_connected(endpoint, PATIENCE_US), Err(ending));
}

/// Fills the accept queue with callers that say nothing, oldest first.
fn silent_strangers(firmware: &mut Firmware) -> [TcpStream; 2] {
    let listener = firmware.board().listener.local_addr().unwrap();
    [(); 2].map(|()| {
        let stranger = TcpStream::connect(listener).unwrap();
        // A turn is busy only when it has taken one.
        while !firmware.progress(1) {}
        firmware.board().skipped += PATIENCE / 1000;
        stranger
    })
}

#[test]
fn an_idle_engine_with_silent_callers_never_gives_the_same_deadline_twice() {
    let mut firmware = boot();
    let _strangers = silent_strangers(&mut firmware);
    let mut sleeps = 0;
    while let Some(deadline_us) = firmware.deadline_us() {
        let board = firmware.board();
        let sleep = Duration::from_micros(deadline_us.saturating_sub(board.now_us()));
        board.skipped += sleep;
        while firmware.progress(1) {}
        assert_ne!(firmware.deadline_us(), Some(deadline_us));
        sleeps += 1;
    }
    assert!(sleeps >= 2, "one ends the oldest caller's grace, and one its time");
}

#[test]
fn silent_strangers_make_way_for_a_caller() {
    let (mut firmware, host) = (boot(), host(1));
    let listener = firmware.board().listener.local_addr().unwrap();
    let [mut oldest, _second] = silent_strangers(&mut firmware);
    firmware.board().skipped += PATIENCE / 4;
    let peer = host.connect(listener.into()).unwrap();
    let event = firmware.wait_for(PATIENCE_US, |it| Ok(it.worker().event()));
    assert!(matches!(event, Ok(Event::Connected { .. })), "{event:?}");
    firmware.wait_for(PATIENCE_US, |_| Ok(peer.info().unwrap().connected.then_some(()))).unwrap();

    let mut told = [0; 4];
    oldest.set_read_timeout(Some(PATIENCE)).and_then(|()| oldest.read_exact(&mut told)).unwrap();
    assert_eq!(&told, b"\x02\0\x05\x06", "the denial that says to try again");
}

#[test]
fn two_engines_connect_over_both_rails() {
    let [mut caller, mut callee] = [boot(), boot()];
    let [source, target] = [(); 2].map(|()| Box::leak(Box::new(Bytes::<5000>::zeroed())).ram());
    let local = caller.register(source, source.info(Rights::empty()), &[]).unwrap();
    let region = callee.register(target, target.info(Rights::WRITE), &[]).unwrap();
    callee.publish("target", region).unwrap();
    source.write(0, &[7; 5000]).unwrap();

    let listener = callee.board().listener.local_addr().unwrap();
    let endpoint = caller.connect(&callee.address(listener).to_string()).unwrap();
    let mut until = |caller: &mut Firmware, look: &mut dyn FnMut(&mut Firmware) -> bool| {
        let with_callee = |caller: &mut Firmware| {
            callee.progress(1);
            Ok(look(caller).then_some(()))
        };
        caller.wait_for(PATIENCE_US, with_callee).unwrap();
    };
    until(&mut caller, &mut |it| it.worker().endpoint_info(endpoint).unwrap().lanes_live == 2);
    caller.look_up(endpoint, Question::Name(b"target")).unwrap();
    let mut remote = None;
    until(&mut caller, &mut |it| {
        remote = it.lookup_result(endpoint).unwrap();
        remote.is_some()
    });
    let put = Operation::Put(local.slice(0, 5000), remote.unwrap().at(0));
    let put = caller.worker().submit(put).unwrap();
    until(&mut caller, &mut |it| it.worker().completion_of(put).unwrap().is_some());
    let mut bytes = [0; 5000];
    target.read(0, &mut bytes).unwrap();
    assert_eq!(bytes, [7; 5000]);
}

#[test]
fn a_lane_is_replaced_and_an_endpoint_that_gets_no_stream_for_one_ends() {
    let (mut firmware, host) = (boot(), host(1));
    firmware.board().dials_left = 4;
    let endpoint = firmware.connect(&host.address().to_string()).unwrap();
    firmware.wait_connected(endpoint, PATIENCE_US).unwrap();
    firmware.worker().replace_lane(endpoint, 0).unwrap();
    let notification = firmware.worker().notify(endpoint, b"on a new lane").unwrap();
    assert_eq!(firmware.wait(notification, PATIENCE_US), Ok(0));
    assert_eq!(host.wait_notification(PATIENCE).unwrap().bytes(), b"on a new lane");

    let endpoint = firmware.connect(&host.address().to_string()).unwrap();
    let ending = firmware.wait_closed(endpoint, PATIENCE_US).unwrap_err();
    assert!(
        matches!(ending, Error::Ended { cause: Some(Cause::Lane(LaneError::Board(_))), .. }),
        "{ending}"
    );
}

#[test]
fn a_peer_that_has_the_token_and_breaks_the_protocol_is_dropped() {
    let malformed = Some(Cause::Channel(channel::Error::Malformed));
    for (message, reason, cause) in [
        (Message::Answer(b"to no question"), Reason::ControlLost, malformed),
        (Message::Core(b"\xee is no kind"), Reason::Protocol, None),
    ] {
        let (mut firmware, mut peer) = (boot(), Machine::new(()));
        let endpoint = firmware.connect(&peer.listener.local_addr().unwrap().to_string()).unwrap();
        let mut stream = firmware.wait_for(PATIENCE_US, |_| Ok(peer.accept())).unwrap();
        let mut incoming = channel::Incoming::new([1; _]);
        let request =
            firmware.wait_for(PATIENCE_US, |_| Ok(incoming.advance(&mut stream).unwrap()));
        let Ok(channel::Intent::Channel(proof)) = request else { panic!("{request:?}") };
        let access = Access {
            worker: tidewire::WorkerId(1),
            secret: [0; _],
            token: TOKEN,
            is_open_to_all: false,
        };
        let mut session = Session::new();
        session.welcome(&proof.verify(access.demand(proof.claim()).unwrap()).unwrap());
        session.send(message).and_then(|()| session.flush(&mut stream, 0, 1)).unwrap();
        assert_eq!(
            firmware.wait_closed(endpoint, PATIENCE_US),
            Err(Error::Ended { reason, cause })
        );
    }
}

//! The conformance suite, over pairs of Unix sockets, and what the suite does not send.

use std::cell::RefCell;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use tidewire_channel::lane::tcp::Ticket;
use tidewire_channel::{Closed, Stream};
use tidewire_conformance::{CountingAllocator, HeapMemory, LANES, Registration, Rig, Side, suite};
use tidewire_core::driver::*;
use tidewire_core::memory::{Keys, Rights};
use tidewire_stream::{Error, Lane, Streams};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// A socket that moves at most 100 bytes in a call, so that frames come in parts.
struct Socket(UnixStream);

fn sockets() -> [Socket; 2] {
    <[_; 2]>::from(UnixStream::pair().unwrap()).map(|socket| {
        socket.set_nonblocking(true).unwrap();
        Socket(socket)
    })
}

fn moved(result: std::io::Result<usize>) -> Result<usize, Closed> {
    match result {
        Ok(count @ 1..) => Ok(count),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        _ => Err(Closed),
    }
}

impl Stream for Socket {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        moved((&self.0).take(100).read(into))
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, Closed> {
        moved(self.0.write(from))
    }
}

/// The rail, with what an embedder adds: secrets, dialling, and a listener that reads tickets.
struct Rail {
    streams: Streams<'static, Socket>,
    dials: bool,
    backlog: Rc<RefCell<Vec<Socket>>>,
    secrets: u128,
}

impl Setup for Rail {
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        self.secrets += 2;
        self.streams.open(lane, self.secrets.to_le_bytes())
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        let [near, far] = sockets();
        self.streams.connect(lane, peer, self.dials.then_some(near))?;
        self.backlog.borrow_mut().extend(self.dials.then_some(far));
        Ok(())
    }

    fn close(&mut self, lane: LaneId) {
        self.streams.close(lane);
    }
}

impl Driver<HeapMemory> for Rail {
    type Queue<'a> = &'a mut Lane<Socket>;

    fn abilities(&self) -> Abilities {
        Driver::<HeapMemory>::abilities(&self.streams)
    }

    fn queue(&mut self, lane: LaneId) -> Option<Self::Queue<'_>> {
        Driver::<HeapMemory>::queue(&mut self.streams, lane)
    }

    fn poll(&mut self) -> Option<Event> {
        let (mut backlog, mut bytes) = (self.backlog.borrow_mut(), [0; Ticket::BYTES]);
        while !self.dials
            && let Some(at) =
                backlog.iter_mut().position(|it| it.read(&mut bytes) == Ok(Ticket::BYTES))
        {
            _ = self.streams.admit(backlog.remove(at), Ticket::decode(&bytes).unwrap().unwrap());
        }
        Driver::<HeapMemory>::poll(&mut self.streams)
    }

    fn message(&mut self, lane: LaneId) -> Message {
        Driver::<HeapMemory>::message(&mut self.streams, lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, HeapMemory>) -> Received {
        self.streams.receive(lane, destination)
    }

    fn arm(&mut self) -> bool {
        Driver::<HeapMemory>::arm(&mut self.streams)
    }

    fn release_payloads(&mut self, lane: LaneId, memory: &HeapMemory) -> bool {
        self.streams.release_payloads(lane, memory)
    }
}

struct Pair([Rail; 2]);

fn pair(near_dials: bool) -> Pair {
    let backlog = Rc::default();
    Pair([near_dials, !near_dials].map(|dials| Rail {
        streams: Streams::new(Box::leak(Box::new([Lane::CLOSED; LANES as usize]))),
        dials,
        backlog: Rc::clone(&backlog),
        secrets: dials.into(),
    }))
}

impl Rig for Pair {
    type Near = Rail;
    type Far = Rail;
    type Guard = ();

    fn near(&mut self) -> &mut Rail {
        &mut self.0[0]
    }

    fn far(&mut self) -> &mut Rail {
        &mut self.0[1]
    }

    fn register(&mut self, _: Side, memory: &HeapMemory, _: Rights) -> Registration<()> {
        Registration { address: memory.address(), keys: Keys::default(), guard: () }
    }

    /// A lane has no counter that wraps.
    fn long_run_units(&self) -> u32 {
        3000
    }
}

suite!(dialling, pair(true));
suite!(listening, pair(false));

#[test]
fn a_wrong_answer_and_an_overlong_frame_fail_the_lane() {
    let lane = LaneId(0);
    let other = Ticket { worker_index: 0, lane, secret: 99 }.encode();
    for (is_answered, bytes) in [(false, &other[..]), (true, &[64, 0, 0, 0]), (true, &[0, 0, 0, 1])]
    {
        let Pair([mut rail, _]) = pair(true);
        let own = rail.open(lane).unwrap();
        rail.connect(lane, &other).unwrap();
        let mut peer = rail.backlog.borrow_mut().pop().unwrap();
        peer.0.write_all(&[if is_answered { &own[..] } else { &[] }, bytes].concat()).unwrap();
        let failure =
            Event::Failed { lane, finished: 0, cause: Cause::BadResponse, vendor_code: 0 };
        assert_eq!([rail.poll(), rail.poll()], [Some(failure), None]);
    }
}

#[test]
fn a_lane_admits_only_the_first_stream_with_its_own_ticket() {
    let Pair([mut rail, _]) = pair(false);
    let own = Ticket::decode(&rail.open(LaneId(0)).unwrap()).unwrap().unwrap();
    let tickets = [Ticket { secret: 99, ..own }, Ticket { lane: LaneId(LANES), ..own }, own, own];
    let admitted = tickets.map(|ticket| {
        let [socket, _] = sockets();
        rail.streams.admit(socket, ticket).is_ok()
    });
    assert_eq!(admitted, [false, false, true, false]);
}

//! Memory, rails and hand-made peers for the tests.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tidewire_channel::lane::tcp::{Front, Ticket};
use tidewire_conformance::{HeapMemory, Posting};
use tidewire_core::driver::{
    Cause, Destination, Driver, Event, LaneId, Payload, Received, Refusal, Setup, Work,
};
use tidewire_core::memory::{Atomic, Fault, Memory};
use tidewire_tcp::{Error, Tcp};

use crate::listening::Listening;

pub const LANE: LaneId = LaneId(0);
/// The ticket of a peer that is made by hand.
pub const STRANGER: Ticket = Ticket { worker_index: 0, lane: LANE, secret: 0 };
pub const MEBIBYTE: usize = 1 << 20;

/// Heap memory that shows or hides its address, and counts the bytes that are copied through it.
#[derive(Clone)]
pub struct Pages {
    pub heap: HeapMemory,
    is_direct: bool,
    copied: Arc<AtomicUsize>,
}

impl Pages {
    pub fn new(bytes: &[u8], is_direct: bool) -> Self {
        let pages = Self::blank(bytes.len(), is_direct);
        pages.heap.write(0, bytes).unwrap();
        pages
    }

    pub fn blank(length: usize, is_direct: bool) -> Self {
        Self { heap: HeapMemory::new(length), is_direct, copied: Arc::default() }
    }

    pub fn byte(&self, offset: u64) -> u8 {
        let mut byte = [0];
        self.heap.read(offset, &mut byte).unwrap();
        byte[0]
    }

    pub fn copied_bytes(&self) -> usize {
        self.count(0)
    }

    pub fn clones(&self) -> usize {
        Arc::strong_count(&self.copied) - 1
    }

    pub fn all(&self) -> Payload<'_, Self> {
        Payload::Region { memory: self, offset: 0, length: self.heap.length() as u32 }
    }

    fn count(&self, bytes: usize) -> usize {
        self.copied.fetch_add(bytes, Ordering::Relaxed)
    }
}

impl Memory for Pages {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.count(into.len());
        self.heap.read(offset, into)
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.count(from.len());
        self.heap.write(offset, from)
    }

    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault> {
        self.heap.apply(offset, atomic)
    }

    fn cells(&self) -> Option<&[AtomicU8]> {
        self.heap.cells().filter(|_| self.is_direct)
    }
}

pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn until(what: &str, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::yield_now();
    }
}

/// A rail, and what it has reported.
pub struct Rail {
    pub tcp: Listening<Pages>,
    /// Where payloads go.
    pub sink: Pages,
    pub finished: usize,
    /// Each whole message's lane, header and payload.
    pub messages: Vec<(LaneId, Vec<u8>, Vec<u8>)>,
    pub failures: Vec<(LaneId, Cause)>,
}

impl Rail {
    pub fn new() -> Self {
        Self::with_timeout(600_000)
    }

    pub fn with_timeout(timeout_ms: u64) -> Self {
        let sink = Pages::blank(MEBIBYTE, true);
        let tcp = Listening::new(Duration::from_millis(timeout_ms));
        Self { tcp, sink, finished: 0, messages: Vec::new(), failures: Vec::new() }
    }

    pub fn open(&mut self, lane: LaneId) -> Ticket {
        Ticket::decode(&self.tcp.open(lane).unwrap()).unwrap().unwrap()
    }

    /// Has an open lane wait for a peer with this ticket, or dial it at a listener.
    pub fn connect(
        &mut self,
        lane: LaneId,
        peer: Ticket,
        listener: Option<SocketAddr>,
    ) -> Result<(), Error> {
        self.tcp.dial_at(listener);
        Tcp::connect(&mut self.tcp, lane, &peer.encode())
    }

    pub fn link(&mut self, other: &mut Self, lane: LaneId) {
        let (own, theirs) = (self.open(lane), other.open(lane));
        self.connect(lane, theirs, Some(other.tcp.address())).unwrap();
        other.connect(lane, own, None).unwrap();
    }

    pub fn send(&mut self, lane: LaneId, payload: Payload<'_, Pages>) -> Result<(), Refusal> {
        self.tcp.post_and_ring(lane, Work::Send { header: b"test", payload }, false)
    }

    pub fn poll(&mut self) -> &mut Self {
        while let Some(event) = self.tcp.poll() {
            match event {
                Event::Finished { count, .. } => self.finished += usize::from(count),
                Event::Failed { lane, cause, .. } => self.failures.push((lane, cause)),
                Event::Message { lane } => self.receive(lane),
            }
        }
        self
    }

    fn receive(&mut self, lane: LaneId) {
        let message = self.tcp.message(lane);
        match self.tcp.receive(lane, Destination::Region { memory: &self.sink, offset: 0 }) {
            Received::Partial => {}
            received => {
                assert_eq!(received, Received::Whole);
                let mut payload = vec![0; message.payload_bytes as usize];
                self.sink.heap.read(0, &mut payload).unwrap();
                self.messages.push((lane, message.header.to_vec(), payload));
            }
        }
    }

    /// Shows that a message gets through each way, and forgets all messages.
    #[track_caller]
    pub fn prove(&mut self, other: &mut Self, lane: LaneId) {
        for rail in [&mut *self, &mut *other] {
            rail.messages.clear();
            rail.send(lane, Payload::Bytes(b"proof")).unwrap();
        }
        until("proof", || self.poll().messages.len() + other.poll().messages.len() == 2);
        for rail in [self, other] {
            assert_eq!(rail.messages.pop(), Some((lane, b"test".into(), b"proof".into())));
        }
    }

    /// Waits for a lane to fail, and returns the cause and the error's text.
    #[track_caller]
    pub fn failure(&mut self, lane: LaneId) -> (Cause, String) {
        until("a failure", || !self.poll().failures.is_empty());
        let (failed, cause) = self.failures.remove(0);
        assert_eq!((failed, self.failures.len()), (lane, 0));
        (cause, self.tcp.take_error().unwrap().to_string())
    }

    /// Opens a lane that waits for [`STRANGER`] to dial.
    pub fn expect(&mut self, lane: LaneId) -> Ticket {
        let own = self.open(lane);
        self.connect(lane, STRANGER, None).unwrap();
        own
    }

    /// Joins a lane to a plain socket.
    pub fn puppet(&mut self, lane: LaneId) -> TcpStream {
        let own = self.expect(lane);
        let mut stream = self.call(&own.encode());
        until("an answer", || {
            self.poll();
            stream.peek(&mut [0]).is_ok()
        });
        let mut answer = [0; Ticket::BYTES];
        stream.read_exact(&mut answer).unwrap();
        assert_eq!(answer, STRANGER.encode());
        stream
    }

    /// Connects to this rail's listener, and says `bytes`. The stream never blocks.
    pub fn call(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.tcp.address()).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.write_all(bytes).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    }
}

/// Whether the rail has hung up. It must have said nothing.
#[track_caller]
pub fn is_cut(mut stream: &TcpStream) -> bool {
    match stream.read(&mut [0]) {
        Ok(count) => {
            assert_eq!(count, 0, "a stranger got an answer");
            true
        }
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

pub fn frame(header: &[u8], payload: &[u8]) -> Vec<u8> {
    let front = Front::new(header, payload.len()).unwrap();
    let mut bytes = vec![0; front.length()];
    front.encode(&mut bytes);
    [&bytes, payload].concat()
}

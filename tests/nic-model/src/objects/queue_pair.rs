//! A reliably connected queue pair: its two rings and its connection.

use std::time::{Duration, Instant};

use super::ContextId;
use super::completion_queue::{Cqe, Kind};
use super::locked_memory::Charge;
use super::port::Path;
use super::shared_receive_queue::TakenReceive;
use crate::report::fatal;
use crate::span::Span;
use crate::table::Handle;

pub const BLOCK_BYTES: usize = 64;
pub const SEGMENT_BYTES: usize = 16;
pub const PSN_MASK: u32 = 0xff_ffff;

/// Values of `enum ibv_qp_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    Error = 6,
}

/// What `ibv_modify_qp` sets.
#[derive(Clone, Copy, Default)]
pub struct Connection {
    pub path: Path,
    pub dest_qpn: u32,
    pub port: u8,
    pub access: u32,
    pub mtu: u8,
    /// The packet sequence numbers of the next request out and the next request in.
    pub sq_psn: u32,
    pub rq_psn: u32,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
}

impl Connection {
    pub fn packet_bytes(&self) -> usize {
        128 << self.mtu
    }
}

/// The sizes of the queues, in the order in which the kernel's commands list them.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Capacity {
    pub send_requests: u32,
    pub receive_requests: u32,
    pub send_segments: u32,
    pub receive_segments: u32,
    pub inline_bytes: u32,
}

/// A reading of the clock by which the NIC runs.
#[derive(Clone, Copy)]
pub enum Timestamp {
    Real(Instant),
    Virtual(Duration),
}

impl Timestamp {
    /// The time since `earlier`, or `None` if the two are of different clocks.
    pub fn since(self, earlier: Self) -> Option<Duration> {
        match (self, earlier) {
            (Self::Real(now), Self::Real(then)) => Some(now - then),
            (Self::Virtual(now), Self::Virtual(then)) => Some(now - then),
            _ => None,
        }
    }
}

/// Why the request at the head of a send queue has to be sent again, and since when.
#[derive(Clone, Copy)]
pub struct Stall {
    /// Whether the responder answers with RNR NAKs, as opposed to not at all.
    pub is_answered: bool,
    pub since: Timestamp,
    /// The time between two attempts.
    pub interval: Duration,
}

pub struct QueuePair {
    pub context: ContextId,
    pub device: usize,
    pub pd: Handle,
    pub page: Handle,
    pub number: u32,
    /// Changes with each reset, and differs from that of every other QP, past or present.
    pub incarnation: u64,
    /// The names by which completions and asynchronous events refer to the QP.
    pub user_index: u32,
    pub user_handle: u64,
    pub capacity: Capacity,
    pub charge: Charge,
    pub signals_all: bool,
    /// Whether each receive entry starts with a signature segment.
    pub has_signatures: bool,
    pub send: WorkQueue,
    /// Has no slots if the QP has a shared receive queue.
    pub receive: WorkQueue,
    pub srq: Option<Handle>,
    /// The WQE of the shared queue that the next message will fill. A reset loses it.
    pub taken_receive: Option<TakenReceive>,
    pub owes_last_wqe_event: bool,
    pub stall: Option<Stall>,
    pub state: State,
    pub connection: Connection,
    pub events_raised: u32,
}

impl QueuePair {
    pub fn reset(&mut self, incarnation: u64) {
        self.incarnation = incarnation;
        self.state = State::Reset;
        self.connection = Connection::default();
        (self.taken_receive, self.owes_last_wqe_event, self.stall) = (None, false, None);
        for queue in [&mut self.send, &mut self.receive] {
            (queue.posted, queue.consumed) = (0, 0);
        }
    }

    /// A completion that names this QP and one of its entries.
    pub fn completion(&self, kind: Kind, wqe_index: u16) -> Cqe {
        Cqe { kind, wqe_index, user_index: self.user_index, qpn: self.number, ..Cqe::default() }
    }
}

/// A ring that the program fills and the NIC consumes, counted in slots by 16-bit indices.
pub struct WorkQueue {
    pub completions: Handle,
    /// The longest payload that goes into the completion instead of the buffer.
    pub scatter_bytes_max: usize,
    ring: Span,
    slot_bytes: usize,
    record: Span,
    posted: u16,
    consumed: u16,
}

impl WorkQueue {
    pub fn new(ring: Span, slot_bytes: usize, record: Span, completions: Handle) -> Self {
        Self { completions, scatter_bytes_max: 0, ring, slot_bytes, record, posted: 0, consumed: 0 }
    }

    /// Learns from the doorbell record how far the program has posted.
    pub fn read_record(&mut self, qpn: u32) {
        let posted = self.record.record(0) as u16;
        let ahead = usize::from(posted.wrapping_sub(self.consumed));
        if ahead > self.slots() || ahead < self.slots_due() {
            fatal(format_args!(
                "queue pair {qpn:#x}: a doorbell record went from {} to {posted}, with the \
                 NIC at {} in a ring of {} slots: the ring was overrun or the index went back",
                self.posted,
                self.consumed,
                self.slots(),
            ));
        }
        self.posted = posted;
    }

    pub fn next_index(&self) -> u16 {
        self.consumed
    }

    pub fn slots_due(&self) -> usize {
        self.posted.wrapping_sub(self.consumed).into()
    }

    /// The bytes of `count` slots after the next `skipped`, continuing at the start of the ring.
    pub fn peek(&self, skipped: usize, count: usize) -> Vec<u8> {
        let slot = |ahead| (usize::from(self.consumed) + ahead) % self.slots();
        let bytes = |ahead| self.ring.part(slot(ahead) * self.slot_bytes, self.slot_bytes).to_vec();
        (skipped..skipped + count).flat_map(bytes).collect()
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed = self.consumed.wrapping_add(count as u16);
    }

    fn slots(&self) -> usize {
        self.ring.bytes() / self.slot_bytes
    }
}

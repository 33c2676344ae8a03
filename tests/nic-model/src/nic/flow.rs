//! One queue pair's requests on the virtual clock, from their first packet to their completion.

use std::collections::VecDeque;

use super::link::{Packet, overhead_bytes, wire_time};
use super::requester::{self, Stalled};
use super::wqe::{Fence, Operation, SendWqe};
use super::{Pace, responder};
use crate::objects::Fabric;
use crate::objects::completion_queue::Cqe;
use crate::objects::queue_pair::QueuePair;
use crate::settings::settings;
use crate::table::Handle;

/// The two sequences of packets of a flow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Requests,
    Responses,
}

/// What is left to send of a request or a response.
struct Message {
    request: u64,
    payload_bytes: usize,
    /// The bytes of the extended headers, which only the first packet has.
    header_bytes: usize,
}

/// A packet on its way.
#[derive(Clone, Copy)]
pub struct Transit {
    pub packet: Packet,
    pub source: usize,
    /// None if the packet is lost.
    pub destination: Option<usize>,
    /// The request whose message it ends, if it does.
    pub ends: Option<u64>,
}

/// A request that has started and not completed.
struct Outstanding {
    blocks: usize,
    response_bytes: Option<usize>,
    completion: Option<Cqe>,
    is_answered: bool,
}

pub struct Flow {
    qp: Handle,
    pub incarnation: u64,
    /// Counts how often the requester has gone back. Packets of earlier attempts are dropped.
    pub attempt: u64,
    far_device: Option<usize>,
    outstanding: VecDeque<Outstanding>,
    /// How many requests have completed, and how many have been executed. They are numbered from 0.
    completed: u64,
    executed: u64,
    /// The blocks of the WQEs that have started, and are still in the ring.
    blocks_started: usize,
    responses_due: u8,
    messages: [VecDeque<Message>; 2],
    /// Whether each stream will ask for its next packet without being woken.
    is_running: [bool; 2],
}

impl Flow {
    pub fn new(qp: Handle, incarnation: u64) -> Self {
        Self {
            qp,
            incarnation,
            attempt: 0,
            far_device: None,
            outstanding: VecDeque::new(),
            completed: 0,
            executed: 0,
            blocks_started: 0,
            responses_due: 0,
            messages: Default::default(),
            is_running: [false; 2],
        }
    }

    /// Returns whether the stream had stopped, so that the caller has to ask for its next packet.
    pub fn wake(&mut self, stream: Stream) -> bool {
        !std::mem::replace(&mut self.is_running[stream as usize], true)
    }

    /// Cuts the next packet off a stream. Without one, the stream stops.
    pub fn next_packet(&mut self, fabric: &mut Fabric, stream: Stream) -> Option<Transit> {
        if stream == Stream::Requests && self.messages[stream as usize].is_empty() {
            self.start_request(fabric);
        }
        let messages = &mut self.messages[stream as usize];
        self.is_running[stream as usize] = !messages.is_empty();
        let (message, qp) = (messages.front_mut()?, &fabric.queue_pairs[self.qp]);
        let payload_bytes = message.payload_bytes.min(qp.connection.packet_bytes());
        message.payload_bytes -= payload_bytes;
        let headers = overhead_bytes(&qp.connection) + std::mem::take(&mut message.header_bytes);
        let time = wire_time(headers + payload_bytes.next_multiple_of(4));
        let ends = (message.payload_bytes == 0).then_some(message.request);
        if ends.is_some() {
            messages.pop_front();
        }
        let (source, destination) = match stream {
            Stream::Requests => (qp.device, self.far_device),
            Stream::Responses => (self.far_device.unwrap_or(qp.device), Some(qp.device)),
        };
        Some(Transit { packet: Packet { payload_bytes, time }, source, destination, ends })
    }

    /// Starts the next WQE, unless it has to wait for its fence or for the read depth.
    fn start_request(&mut self, fabric: &mut Fabric) {
        let qp = &fabric.queue_pairs[self.qp];
        let Some(entry) = SendWqe::after(qp, self.blocks_started) else { return };
        let Shape { fence, header_bytes, payload_bytes, response_bytes } = Shape::of(&entry, qp);
        let is_fenced = match fence {
            Fence::None => false,
            Fence::Responses => self.responses_due != 0,
            Fence::StrongOrder => !self.outstanding.is_empty(),
        };
        let is_at_depth = self.responses_due >= qp.connection.max_rd_atomic.max(1);
        if is_fenced || (response_bytes.is_some() && is_at_depth) {
            return;
        }
        if self.blocks_started == 0 {
            requester::begin_message(fabric, self.qp);
        }
        self.far_device = responder::peer_device(fabric, self.qp);
        let (request, blocks) = (self.completed + self.outstanding.len() as u64, entry.blocks());
        self.blocks_started += blocks;
        self.responses_due += u8::from(response_bytes.is_some());
        self.outstanding.push_back(Outstanding {
            blocks,
            response_bytes,
            completion: None,
            is_answered: false,
        });
        self.messages[Stream::Requests as usize].push_back(Message {
            request,
            payload_bytes,
            header_bytes,
        });
    }

    /// Executes the oldest request in the ring, whose last packet has arrived. Returns its number
    /// if a bare acknowledgement answers it. If it stalls, it and all after it have to start again.
    pub fn execute(&mut self, fabric: &mut Fabric, pace: Pace) -> Result<Option<u64>, Stalled> {
        let (request, place) = (self.executed, (self.executed - self.completed) as usize);
        let completion = requester::run_one(fabric, self.qp, pace).inspect_err(|_| {
            let dropped = self.outstanding.drain(place..);
            self.responses_due -= dropped.filter(|it| it.response_bytes.is_some()).count() as u8;
            self.messages[Stream::Requests as usize].clear();
            self.is_running[Stream::Requests as usize] = true;
            (self.blocks_started, self.attempt) = (0, self.attempt + 1);
        })?;
        let outstanding = &mut self.outstanding[place];
        outstanding.completion = completion;
        self.blocks_started -= outstanding.blocks;
        self.executed += 1;
        let Some(payload_bytes) = outstanding.response_bytes else { return Ok(Some(request)) };
        self.messages[Stream::Responses as usize].push_back(Message {
            request,
            payload_bytes,
            header_bytes: 0,
        });
        Ok(None)
    }

    /// Takes a request's acknowledgement or the end of its response. Completions stay in order.
    pub fn answer(&mut self, fabric: &mut Fabric, request: u64) {
        let outstanding = &mut self.outstanding[(request - self.completed) as usize];
        outstanding.is_answered = true;
        self.responses_due -= u8::from(outstanding.response_bytes.is_some());
        let answered = self.outstanding.iter().take_while(|it| it.is_answered).count();
        self.complete(fabric, answered);
    }

    /// Completes at once what has been executed. The rest is still in the ring.
    pub fn end(mut self, fabric: &mut Fabric) {
        self.complete(fabric, (self.executed - self.completed) as usize);
    }

    fn complete(&mut self, fabric: &mut Fabric, count: usize) {
        let queue = &mut fabric.completion_queues[fabric.queue_pairs[self.qp].send.completions];
        for completion in self.outstanding.drain(..count).filter_map(|it| it.completion) {
            queue.push(&completion);
        }
        self.completed += count as u64;
    }
}

/// What a WQE waits for, and what it puts on the wire.
struct Shape {
    fence: Fence,
    header_bytes: usize,
    payload_bytes: usize,
    response_bytes: Option<usize>,
}

impl Shape {
    /// A WQE that is malformed or too long travels as an empty packet, and fails when that arrives.
    fn of(entry: &SendWqe, qp: &QueuePair) -> Self {
        const RETH: usize = 16;
        const ATOMIC_ETH: usize = 28;

        let request = entry.parse(qp.number).ok();
        let Some(request) =
            request.filter(|it| it.data.bytes() <= settings().message_bytes_max as usize)
        else {
            return Self {
                fence: Fence::None,
                header_bytes: 0,
                payload_bytes: 0,
                response_bytes: None,
            };
        };
        let bytes = request.data.bytes();
        let (header_bytes, payload_bytes, response_bytes) = match request.operation {
            Operation::Nop | Operation::Send { .. } => (0, bytes, None),
            Operation::Write { .. } => (RETH, bytes, None),
            Operation::Read { .. } => (RETH, 0, Some(bytes)),
            Operation::Atomic { .. } => (ATOMIC_ETH, 0, Some(bytes)),
        };
        Self { fence: request.fence, header_bytes, payload_bytes, response_bytes }
    }
}

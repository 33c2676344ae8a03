//! Executes a send queue, in the least convenient order that the transport allows.
//!
//! A READ fetches its data, and an atomic delivers its result, only when something forces it to:
//! a fence, the read depth, or the end of the posted work. Later requests go ahead meanwhile.
//! The packets of WRITEs arrive only when a request must follow them, or at the end of the work.

use std::collections::VecDeque;

use super::network::InFlight;
use super::responder::Responder;
use super::wqe::{Data, Fence, Operation, Request, SendWqe};
use super::{Fault, Pace, Stop, retry};
use crate::objects::completion_queue::{Cqe, Kind, Syndrome};
use crate::objects::pcie::Buffer;
use crate::objects::queue_pair::State;
use crate::objects::region::{Range, access};
use crate::objects::{Counters, Fabric};
use crate::report::trace;
use crate::settings::settings;
use crate::span::Payload;
use crate::table::Handle;

/// Runs the posted work until it ends, waits or fails, and returns how many entries that took.
pub fn run(fabric: &mut Fabric, qp: Handle, pace: Pace) -> u64 {
    let mut requester = Requester::new(fabric, qp, pace);
    let mut executed = 0;
    while requester.advance() {
        executed += 1;
    }
    requester.finish();
    executed
}

/// Runs one entry to its end. Its completion, if it has one, is left to the caller.
pub fn run_one(fabric: &mut Fabric, qp: Handle, pace: Pace) -> Result<Option<Cqe>, Stalled> {
    let mut requester = Requester::new(fabric, qp, pace);
    requester.advance();
    requester.await_all();
    requester.unfinished.pop().map(|request| request.completion).ok_or(Stalled)
}

/// The entry stays at the head of its queue.
pub struct Stalled;

/// Lets the first packet of the next request go ahead, if it takes a WQE from a shared receive
/// queue. Returns whether the responder now holds one.
pub fn begin_message(fabric: &mut Fabric, handle: Handle) -> bool {
    let qp = &fabric.queue_pairs[handle];
    if fabric.shared_receive_queues.is_empty() || qp.state != State::ReadyToSend {
        return false;
    }
    let Some(Ok(request)) = SendWqe::next(qp).map(|entry| entry.parse(qp.number)) else {
        return false;
    };
    let needs_receive = matches!(
        request.operation,
        Operation::Send { .. } | Operation::Write { immediate: Some(_), .. }
    );
    let is_readable = |&range| fabric.regions.resolve(qp.pd, range, access::LOCAL_READ).is_ok();
    let can_start = match &request.data {
        Data::Inline(_) => true,
        Data::Ranges(ranges) => ranges.first().is_none_or(is_readable),
    };
    needs_receive
        && can_start
        && Responder::reach(fabric, handle)
            .is_ok_and(|mut responder| responder.has_srq() && responder.require_receive().is_ok())
}

/// What comes back for a READ or an atomic, and where it goes.
struct Response {
    payload: Payload,
    targets: Vec<Buffer>,
    /// Whether it lands before the responses to earlier requests.
    overtakes: bool,
}

impl Response {
    fn new(payload: Payload, targets: Vec<Buffer>, is_out_of_order: bool) -> Self {
        let overtakes = is_out_of_order || targets.iter().all(|target| target.is_relaxed);
        Self { payload, targets, overtakes }
    }
}

/// A request that the responder has accepted or refused. Completions wait here to stay in order.
struct Unfinished {
    response: Option<Response>,
    completion: Option<Cqe>,
}

struct Requester<'a> {
    fabric: &'a mut Fabric,
    qp: Handle,
    pace: Pace,
    writes: InFlight,
    unfinished: Vec<Unfinished>,
    responses_due: u8,
}

impl<'a> Requester<'a> {
    fn new(fabric: &'a mut Fabric, qp: Handle, pace: Pace) -> Self {
        let (writes, unfinished) = (InFlight::default(), Vec::new());
        Self { fabric, qp, pace, writes, unfinished, responses_due: 0 }
    }

    /// Takes one entry off the queue, unless there is none that can go now.
    fn advance(&mut self) -> bool {
        let qp = &self.fabric.queue_pairs[self.qp];
        if qp.state != State::ReadyToSend {
            return false;
        }
        let Some(entry) = SendWqe::next(qp) else { return false };
        let (number, completion) = (qp.number, entry.completion(qp, Kind::Request));

        let (device, path) = (qp.device, qp.connection.path);
        if retry::is_lost(&mut self.fabric.queue_pairs[self.qp], self.pace.now()) {
            return false;
        }

        let outcome = entry.parse(number).map_err(Stop::from).and_then(|request| {
            let response = self.execute(&request)?;
            count(&mut self.fabric.counters, &request);
            if let Some(responder) = self.fabric.destination(device, &path) {
                count_on_ports(self.fabric, [device, responder], &request);
            }
            Ok((request, response))
        });
        let unfinished = match outcome {
            Ok((request, response)) => {
                let completion = Cqe { bytes: request.data.bytes() as u32, ..completion };
                Unfinished { response, completion: request.signalled.then_some(completion) }
            }
            Err(stop) => {
                let qp = &mut self.fabric.queue_pairs[self.qp];
                let Some(Fault(syndrome, why)) = retry::give_up(qp, stop, self.pace.now()) else {
                    return false;
                };
                let index = completion.wqe_index;
                trace(format_args!("queue pair {number:#x}, WQE {index}: {syndrome:?}: {why}"));
                self.fabric.fail_queue_pair(self.qp, None);
                let (kind, syndrome) = (Kind::RequestError, Some(syndrome));
                let completion = Some(Cqe { kind, syndrome, ..completion });
                Unfinished { response: None, completion }
            }
        };
        self.unfinished.push(unfinished);
        let qp = &mut self.fabric.queue_pairs[self.qp];
        qp.stall = None;
        qp.send.consume(entry.blocks());
        true
    }

    fn execute(&mut self, request: &Request) -> Result<Option<Response>, Stop> {
        match request.fence {
            Fence::None => {}
            Fence::Responses => self.await_responses(),
            Fence::StrongOrder => self.finish(),
        }
        if request.data.bytes() > settings().message_bytes_max as usize {
            return Err(Fault(Syndrome::LocalLength, "the message exceeds max_msg_sz").into());
        }
        match request.operation {
            Operation::Nop => Ok(None),
            Operation::Write { remote, immediate } => {
                self.write(request, remote, immediate)?;
                Ok(None)
            }
            Operation::Send { immediate } => {
                let payload = self.payload(&request.data)?;
                self.responder_after_writes()?.send(&payload, immediate, request.solicited)?;
                Ok(None)
            }
            Operation::Read { remote } => {
                let targets = self.expect_response(&request.data)?;
                let depth = self.responses_due;
                let payload = self.responder_after_writes()?.read(remote, depth)?;
                let payload = self.fabric.chance.damage(payload);
                Ok(Some(Response::new(payload, targets, settings().out_of_order)))
            }
            Operation::Atomic { remote, atomic } => {
                let targets = self.expect_response(&request.data)?;
                let depth = self.responses_due;
                let payload = self.responder_after_writes()?.atomic(remote, atomic, depth)?;
                Ok(Some(Response::new(payload, targets, false)))
            }
        }
    }

    fn write(
        &mut self,
        request: &Request,
        remote: Range,
        immediate: Option<u32>,
    ) -> Result<(), Stop> {
        let payload = self.payload(&request.data)?;
        let responder = self.responder()?;
        let far_qp = responder.handle();
        if let Some(target) = responder.accept_write(remote, immediate.is_some())? {
            let payload = self.fabric.chance.damage(payload);
            self.writes.send(self.fabric, far_qp, target, payload);
        }
        if let Some(immediate) = immediate {
            self.responder_after_writes()?.deliver_immediate(remote, immediate, request.solicited);
        }
        Ok(())
    }

    /// Everything but the placement of a WRITE waits at the responder for the earlier packets.
    fn responder_after_writes(&mut self) -> Result<Responder<'_>, Stop> {
        self.writes.arrive(self.fabric, self.pace);
        self.responder()
    }

    fn responder(&mut self) -> Result<Responder<'_>, Stop> {
        Responder::reach(self.fabric, self.qp)
    }

    fn payload(&mut self, data: &Data) -> Result<Payload, Fault> {
        match data {
            Data::Inline(bytes) => {
                let is_direct = self.fabric.queue_pairs[self.qp].receive.scatter_bytes_max == 0;
                let damage = u8::from(is_direct && settings().damages_direct);
                Ok(Payload::Bytes(bytes.iter().map(|byte| byte ^ damage).collect()))
            }
            Data::Ranges(ranges) => {
                let sources = self.resolve(ranges, access::LOCAL_READ)?.into_iter();
                Ok(Payload::Memory(sources.map(|source| self.fabric.pcie.reach(source)).collect()))
            }
        }
    }

    /// Makes room for one more outstanding response, and returns the memory that it will fill.
    fn expect_response(&mut self, data: &Data) -> Result<Vec<Buffer>, Fault> {
        let Data::Ranges(ranges) = data else { unreachable!("the parser refuses inline targets") };
        let depth = self.fabric.queue_pairs[self.qp].connection.max_rd_atomic;
        if depth == 0 {
            return Err(Fault(Syndrome::LocalOperation, "max_rd_atomic is 0"));
        }
        if self.responses_due == depth {
            self.finish();
        }
        self.responses_due += 1;
        self.resolve(ranges, access::LOCAL_WRITE)
    }

    fn resolve(&self, ranges: &[Range], needed: u32) -> Result<Vec<Buffer>, Fault> {
        let pd = self.fabric.queue_pairs[self.qp].pd;
        let buffers = ranges.iter().map(|&range| self.fabric.regions.resolve(pd, range, needed));
        buffers.collect::<Result<_, _>>().map_err(|why| Fault(Syndrome::LocalProtection, why))
    }

    /// Writes that follow the last READ or atomic stay in flight.
    fn await_responses(&mut self) {
        let scatter_bytes_max = self.fabric.queue_pairs[self.qp].send.scatter_bytes_max;
        let mut arrivals = VecDeque::new();
        for Unfinished { response, completion } in &mut self.unfinished {
            let Some(mut response) = response.take() else { continue };
            if self.responses_due > 1 {
                // However the responses land, the responder reads its memory in order.
                response.payload = response.payload.fetch();
            }
            match completion {
                Some(completion) if response.payload.bytes() <= scatter_bytes_max => {
                    completion.scattered = response.payload.to_vec();
                }
                _ if response.overtakes => arrivals.push_front(response),
                _ => arrivals.push_back(response),
            }
        }
        for Response { payload, targets, .. } in arrivals {
            let targets = targets.into_iter().map(|target| self.fabric.pcie.reach(target));
            payload.scatter(&targets.collect::<Vec<_>>());
        }
        self.responses_due = 0;
    }

    fn await_all(&mut self) {
        self.writes.arrive(self.fabric, self.pace);
        self.await_responses();
    }

    /// Lets every outstanding packet and response arrive, and writes the completions.
    fn finish(&mut self) {
        self.await_all();
        let queue = self.fabric.queue_pairs[self.qp].send.completions;
        for completion in self.unfinished.drain(..).filter_map(|request| request.completion) {
            self.fabric.completion_queues[queue].push(&completion);
        }
    }
}

fn count_on_ports(fabric: &mut Fabric, [requester, responder]: [usize; 2], request: &Request) {
    let is_read = matches!(request.operation, Operation::Read { .. });
    let (from, to) = if is_read { (responder, requester) } else { (requester, responder) };
    fabric.devices[from].counters.sent_bytes += request.data.bytes() as u64;
    fabric.devices[to].counters.received_bytes += request.data.bytes() as u64;
    let was_lost = settings().lossy_device == Some(requester);
    fabric.devices[requester].counters.timeouts += u64::from(was_lost);
    let served = &mut fabric.devices[responder].counters;
    match request.operation {
        Operation::Write { .. } => served.writes += 1,
        Operation::Read { .. } => served.reads += 1,
        Operation::Atomic { .. } => served.atomics += 1,
        Operation::Nop | Operation::Send { .. } => {}
    }
}

fn count(counters: &mut Counters, request: &Request) {
    match request.operation {
        Operation::Nop => {}
        Operation::Write { .. } => counters.writes += 1,
        Operation::Send { .. } => counters.sends += 1,
        Operation::Read { .. } => counters.reads += 1,
        Operation::Atomic { .. } => counters.atomics += 1,
    }
    counters.fenced += u64::from(request.fence != Fence::None);
    counters.signalled += u64::from(request.signalled);
    counters.inlined += u64::from(matches!(request.data, Data::Inline(_)));
}

//! The far end of a request: finding it, its checks, and its receive queue.

use std::sync::atomic::Ordering::SeqCst;

use super::wqe::{Atomic, next_receive_list};
use super::{Fault, Stop};
use crate::objects::Fabric;
use crate::objects::completion_queue::{Cqe, Kind, Syndrome};
use crate::objects::events::AsyncEvent;
use crate::objects::pcie::{Buffer, Owner, Route};
use crate::objects::queue_pair::{PSN_MASK, State};
use crate::objects::region::{Range, access};
use crate::settings::{LinkLayer, settings};
use crate::span::{Payload, Span};
use crate::table::Handle;

/// A queue pair that is connected to the requester, for the length of one request.
pub struct Responder<'a> {
    fabric: &'a mut Fabric,
    qp: Handle,
    requester: Handle,
}

impl<'a> Responder<'a> {
    /// Finds the responder. Whatever would make a NIC drop the packets, or their acknowledgements,
    /// uses up the retries.
    pub fn reach(fabric: &'a mut Fabric, requester: Handle) -> Result<Self, Stop> {
        let qp = find_peer(fabric, requester).map_err(Stop::Unanswered)?;
        Ok(Self { fabric, qp, requester })
    }

    pub fn handle(&self) -> Handle {
        self.qp
    }

    pub fn has_srq(&self) -> bool {
        self.fabric.queue_pairs[self.qp].srq.is_some()
    }

    /// Returns where the packets go, unless the WRITE is empty.
    pub fn accept_write(
        mut self,
        remote: Range,
        has_immediate: bool,
    ) -> Result<Option<Buffer>, Stop> {
        let target = self.admit(remote, access::REMOTE_WRITE)?;
        if has_immediate {
            self.require_receive()?;
        }
        self.acknowledge(remote.bytes);
        Ok(target)
    }

    /// Reports an accepted WRITE whose packets have all arrived.
    pub fn deliver_immediate(mut self, remote: Range, immediate: u32, solicited: bool) {
        let completion = self.take_receive(Kind::ReceivedWriteImmediate);
        let bytes = remote.bytes as u32;
        self.complete(&Cqe { bytes, immediate, solicited, ..completion });
    }

    pub fn send(
        mut self,
        payload: &Payload,
        immediate: Option<u32>,
        solicited: bool,
    ) -> Result<(), Stop> {
        self.require_receive()?;
        let targets =
            self.receive_targets(payload.bytes()).map_err(|fault| self.fail_receive(fault))?;
        let kind = immediate.map_or(Kind::ReceivedSend, |_| Kind::ReceivedSendImmediate);
        let mut completion = Cqe {
            bytes: payload.bytes() as u32,
            immediate: immediate.unwrap_or(0),
            solicited,
            ..self.take_receive(kind)
        };
        if payload.bytes() <= self.fabric.queue_pairs[self.qp].receive.scatter_bytes_max {
            completion.scattered = payload.to_vec();
        } else {
            payload.scatter(&targets);
        }
        self.complete(&completion);
        self.acknowledge(payload.bytes());
        Ok(())
    }

    /// `depth` counts the requester's outstanding READs and atomics, this one included.
    pub fn read(mut self, remote: Range, depth: u8) -> Result<Payload, Fault> {
        self.require_depth(depth)?;
        let source = self.admit(remote, access::REMOTE_READ)?;
        let source = source.map(|source| self.fabric.pcie.reach(source));
        self.acknowledge(remote.bytes);
        Ok(Payload::Memory(source.into_iter().collect()))
    }

    /// Applies an atomic, and returns the old value. That and the target word are in the host's
    /// byte order.
    pub fn atomic(mut self, remote: Range, atomic: Atomic, depth: u8) -> Result<Payload, Fault> {
        self.require_depth(depth)?;
        if !remote.address.is_multiple_of(8) {
            return Err(self.refuse_request("the atomic's target is not aligned to 8 bytes"));
        }
        let target = self.admit(remote, access::REMOTE_ATOMIC)?.expect("an atomic has 8 bytes");
        let target = self.fabric.pcie.reach(target);
        let word = target.word(0);
        let old = match atomic {
            Atomic::FetchAdd(addend) => word.fetch_add(addend, SeqCst),
            Atomic::CompareSwap { compare, swap } => {
                word.compare_exchange(compare, swap, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
        };
        self.acknowledge(remote.bytes);
        Ok(Payload::Bytes(old.to_ne_bytes().into()))
    }

    /// Checks the QP's rights and then the key. An empty range needs no key, and has no memory.
    fn admit(&mut self, remote: Range, needed: u32) -> Result<Option<Buffer>, Fault> {
        let qp = &self.fabric.queue_pairs[self.qp];
        if qp.connection.access & needed == 0 {
            return Err(self.refuse_request("the responder's qp_access_flags forbid the operation"));
        }
        if remote.bytes == 0 {
            return Ok(None);
        }
        self.fabric.regions.resolve(qp.pd, remote, needed).map(Some).map_err(|why| {
            self.fabric.fail_queue_pair(self.qp, Some(AsyncEvent::AccessError));
            Fault(Syndrome::RemoteAccess, why)
        })
    }

    fn require_depth(&mut self, depth: u8) -> Result<(), Fault> {
        if depth > self.fabric.queue_pairs[self.qp].connection.max_dest_rd_atomic {
            return Err(self.refuse_request("the responder's max_dest_rd_atomic is exceeded"));
        }
        Ok(())
    }

    fn refuse_request(&mut self, why: &'static str) -> Fault {
        self.fabric.fail_queue_pair(self.qp, Some(AsyncEvent::InvalidRequest));
        Fault(Syndrome::RemoteInvalidRequest, why)
    }

    /// Fails unless a receive is posted. A QP with an SRQ takes a WQE from it, and keeps that until
    /// it completes it.
    pub fn require_receive(&mut self) -> Result<(), Stop> {
        let qp = &mut self.fabric.queue_pairs[self.qp];
        let is_ready = if let Some(queue) = qp.srq {
            let queue = &mut self.fabric.shared_receive_queues[queue];
            qp.taken_receive = qp.taken_receive.take().or_else(|| queue.take());
            qp.taken_receive.is_some()
        } else {
            qp.receive.read_record(qp.number);
            qp.receive.slots_due() != 0
        };
        if is_ready { Ok(()) } else { Err(Stop::NotReady { timer: qp.connection.min_rnr_timer }) }
    }

    /// The memory of the next receive that a message fills. The rest of its list goes unchecked.
    fn receive_targets(&mut self, mut bytes: usize) -> Result<Vec<Span>, Fault> {
        let qp = &self.fabric.queue_pairs[self.qp];
        let shared = qp.srq.map(|queue| &self.fabric.shared_receive_queues[queue]);
        let pd = shared.map_or(qp.pd, |queue| queue.pd);
        let mut ranges = next_receive_list(qp).into_iter();
        let mut targets = Vec::new();
        while bytes != 0 {
            let range =
                ranges.next().ok_or(Fault(Syndrome::LocalLength, "the receive is too short"))?;
            let used = Range { bytes: bytes.min(range.bytes), ..range };
            let target = self.fabric.regions.resolve(pd, used, access::LOCAL_WRITE);
            let target = target.map_err(|why| Fault(Syndrome::LocalProtection, why))?;
            targets.push(self.fabric.pcie.reach(target));
            bytes -= used.bytes;
        }
        Ok(targets)
    }

    /// Completes the next receive with its fault, and returns the fault that the requester sees.
    fn fail_receive(&mut self, Fault(syndrome, why): Fault) -> Fault {
        let completion = self.take_receive(Kind::ReceiveError);
        self.complete(&Cqe { syndrome: Some(syndrome), ..completion });
        if syndrome == Syndrome::LocalLength {
            return self.refuse_request(why);
        }
        self.fabric.fail_queue_pair(self.qp, None);
        Fault(Syndrome::RemoteOperation, why)
    }

    fn take_receive(&mut self, kind: Kind) -> Cqe {
        let qp = &mut self.fabric.queue_pairs[self.qp];
        if let Some(taken) = qp.taken_receive.take() {
            return qp.completion(kind, taken.index);
        }
        let completion = qp.completion(kind, qp.receive.next_index());
        qp.receive.consume(1);
        completion
    }

    /// Writes a CQE. That is a strictly ordered write to host memory, so it pushes only the writes
    /// there.
    fn complete(&mut self, completion: &Cqe) {
        let qp = &self.fabric.queue_pairs[self.qp];
        self.fabric.pcie.drain(Route { device: qp.device, owner: Owner::Host });
        self.fabric.completion_queues[qp.receive.completions].push(completion);
    }

    /// Moves both ends past the packets of a message.
    fn acknowledge(self, bytes: usize) {
        let connection = &mut self.fabric.queue_pairs[self.qp].connection;
        let packets = bytes.div_ceil(connection.packet_bytes()).max(1) as u32;
        let next = (connection.rq_psn + packets) & PSN_MASK;
        connection.rq_psn = next;
        self.fabric.queue_pairs[self.requester].connection.sq_psn = next;
    }
}

/// The device that would accept a QP's next request.
pub fn peer_device(fabric: &Fabric, requester: Handle) -> Option<usize> {
    find_peer(fabric, requester).ok().map(|peer| fabric.queue_pairs[peer].device)
}

fn find_peer(fabric: &Fabric, requester: Handle) -> Result<Handle, &'static str> {
    let require = |holds: bool, why| if holds { Ok(()) } else { Err(why) };

    let near_qp = &fabric.queue_pairs[requester];
    let (near, near_port) = (&near_qp.connection, &fabric.devices[near_qp.device].port);
    let far_device = fabric.destination(near_qp.device, &near.path);
    let far_device = &fabric.devices[far_device.ok_or("no port on the plane has the address")?];
    require(near_port.up && far_device.port.up, "a link is down")?;

    let handle = far_device.queue_pair(near.dest_qpn).ok_or("the peer does not exist")?;
    let far_qp = &fabric.queue_pairs[handle];
    let far = &far_qp.connection;
    let receiving = matches!(far_qp.state, State::ReadyToReceive | State::ReadyToSend);
    require(receiving, "the peer is in neither RTR nor RTS")?;
    require(near_port.is_end_of(&far.path), "the peer's path leads to another port")?;
    require(far.dest_qpn == near_qp.number, "the peer names another queue pair")?;
    if settings().link == LinkLayer::Roce {
        let near_gid = near_port.gid(near.path.source_gid_index);
        let far_gid = far_device.port.gid(far.path.source_gid_index);
        let agree = near_gid.zip(far_gid).is_some_and(|(near_gid, far_gid)| {
            near_gid.kind == far_gid.kind
                && near_gid.address == far.path.gid
                && far_gid.address == near.path.gid
        });
        require(agree, "the two ends disagree on their GIDs or the RoCE version")?;
    }
    require(near.mtu == far.mtu, "the path MTUs differ")?;
    require(near.sq_psn == far.rq_psn, "sq_psn is not the peer's rq_psn")?;
    Ok(handle)
}

//! The oracle: a queue pair that libmlx5 itself posts on and polls. The model is paused, so nothing
//! executes the WQEs, and the test writes the CQEs.

use std::ptr;
use tidewire_conformance::HeapMemory;
use tidewire_core::driver::{LaneId, Span, Work, frame};
use tidewire_core::memory::{Atomic, Memory};
use tidewire_mlx5::LaneBuffer;
use tidewire_mlx5::dv::{QueuePairLayout, ThreadDomain, completion_layout, queue_pair_layout};
use tidewire_rc::Outgoing;
use tidewire_test_support::rdma::plain::{Area, DEPTH, PROBE, Producer};
use tidewire_verbs::rail::{Opened, Rail};
use tidewire_verbs::{Options, sys};

pub struct Vendor {
    pub layout: QueuePairLayout,
    pub send: Area,
    pub receive: Area,
    pub record: Area,
    pub doorbell: Area,
    pub arming: Area,
    pub device: Producer,
    queue_pair: *mut sys::ibv_qp,
    operations: sys::ibv_context_ops,
    rail: Rail,
}

/// A work request, with what it points to.
pub struct Request {
    raw: sys::ibv_send_wr,
    data: sys::ibv_sge,
    inline: Option<Vec<u8>>,
    pub holds_frame: bool,
}

impl Vendor {
    pub fn new() -> Self {
        let options = Options { lanes_max: 1, lane_depth: DEPTH, ..Options::default() };
        let (mut rail, _) = Rail::new(&options, ThreadDomain::new).unwrap();
        tidewire_test_support::rdma::announce(rail.device());
        // SAFETY: the rail is kept with all of this, and the paused model touches none of it.
        unsafe {
            let Opened { queue_pair, address, .. } = rail.open(LaneId(0)).unwrap();
            rail.connect(LaneId(0), &address).unwrap();
            let layout = queue_pair_layout(rail.device(), queue_pair).unwrap();
            let (queue, arming) =
                completion_layout(rail.device(), rail.completion_queue()).unwrap();
            let QueuePairLayout { send, receive, doorbell, blue_flame_bytes } = layout;
            Self {
                layout,
                send: Area::at(send.blocks, send.block_count as usize * 64),
                receive: Area::at(
                    receive.entries,
                    (receive.entry_count * receive.entry_bytes) as _,
                ),
                record: Area::at(receive.record, 8),
                doorbell: Area::at(doorbell, (2 * blue_flame_bytes).max(256)),
                arming: Area::at(arming, 8),
                device: Producer::of(queue),
                queue_pair,
                operations: (*rail.device().context()).ops,
                rail,
            }
        }
    }

    /// Posts a chain in one call, with its last request signalled.
    pub fn post(&mut self, chain: &mut [Request]) {
        chain.last_mut().unwrap().raw.send_flags |= sys::IBV_SEND_SIGNALED;
        let mut first = ptr::null_mut();
        for Request { raw, data, inline, .. } in chain.iter_mut().rev() {
            if let Some(bytes) = inline {
                (data.addr, data.length) = (bytes.as_ptr() as u64, bytes.len() as u32);
                raw.send_flags |= sys::IBV_SEND_INLINE;
            }
            (raw.sg_list, raw.num_sge, raw.next) = (data, 1, first);
            first = raw;
        }
        let post = self.operations.post_send.unwrap();
        // SAFETY: the requests and their inline bytes outlive the call.
        assert_eq!(unsafe { post(self.queue_pair, first, &mut ptr::null_mut()) }, 0);
    }

    pub fn post_receive(&mut self, span: Span) {
        let sg_list = &mut element(span);
        let mut request = sys::ibv_recv_wr { sg_list, num_sge: 1, ..Default::default() };
        let post = self.operations.post_recv.unwrap();
        // SAFETY: the request outlives the call, and no CQE will ask for a copy to the span.
        assert_eq!(unsafe { post(self.queue_pair, &mut request, &mut ptr::null_mut()) }, 0);
    }

    pub fn poll(&mut self) -> Option<sys::ibv_wc> {
        let mut completion = sys::ibv_wc::default();
        let poll = self.operations.poll_cq.unwrap();
        // SAFETY: the queue is alive, and there is room for one entry.
        let count = unsafe { poll(self.rail.completion_queue(), 1, &mut completion) };
        assert!(count >= 0, "libmlx5 could not read the entry");
        (count == 1).then_some(completion)
    }

    pub fn arm(&mut self) {
        let notify = self.operations.req_notify_cq.unwrap();
        // SAFETY: the queue is alive.
        assert_eq!(unsafe { notify(self.rail.completion_queue(), 0) }, 0);
    }
}

impl Request {
    /// What `work` means in verbs. `twin` hands out the same places as the driver's own buffer.
    pub fn new(id: u64, work: &Work<'_, HeapMemory>, fenced: bool, twin: &mut LaneBuffer) -> Self {
        let mut raw = sys::ibv_send_wr { wr_id: id, ..Default::default() };
        raw.send_flags = if fenced { sys::IBV_SEND_FENCE } else { 0 };
        let (mut span, mut inline) = (twin.probe_landing(), None);
        let mut transfer = |opcode, at: tidewire_core::driver::Target| {
            (raw.opcode, raw.wr.rdma.remote_addr, raw.wr.rdma.rkey) = (opcode, at.address, at.key);
        };
        match *work {
            Work::Probe | Work::DeviceProbe(_) => transfer(sys::IBV_WR_RDMA_READ, PROBE),
            Work::Read { from, to } => {
                transfer(sys::IBV_WR_RDMA_READ, from);
                span = to;
            }
            Work::Write { from, to } => {
                transfer(sys::IBV_WR_RDMA_WRITE, to);
                span = from;
            }
            Work::WriteInline { memory, offset, length, to } => {
                transfer(sys::IBV_WR_RDMA_WRITE, to);
                memory.read(offset, inline.insert(vec![0; length as usize])).unwrap();
            }
            Work::Atomic { at, atomic } => {
                (raw.wr.atomic.remote_addr, raw.wr.atomic.rkey) = (at.address, at.key);
                (raw.opcode, raw.wr.atomic.compare_add, raw.wr.atomic.swap) = match atomic {
                    Atomic::FetchAdd(addend) => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, addend, 0),
                    Atomic::CompareSwap { expected, desired } => {
                        (sys::IBV_WR_ATOMIC_CMP_AND_SWP, expected, desired)
                    }
                };
                raw.send_flags |= sys::IBV_SEND_SIGNALED;
                span = twin.next_result().unwrap();
            }
            Work::Send { header, ref payload } => {
                raw.opcode = sys::IBV_WR_SEND;
                match twin.frame(header, payload, 220, &mut [0; frame::BYTES]).unwrap() {
                    Outgoing::Inline(bytes) => inline = Some(bytes.to_vec()),
                    Outgoing::Staged(staged) => span = staged,
                }
            }
        }
        let holds_frame = raw.opcode == sys::IBV_WR_SEND && inline.is_none();
        Self { raw, data: element(span), inline, holds_frame }
    }

    /// A number below 16 for its opcode and whether it is inline.
    pub fn kind(&self) -> usize {
        self.raw.opcode as usize * 2 + usize::from(self.inline.is_some())
    }
}

fn element(span: Span) -> sys::ibv_sge {
    sys::ibv_sge { addr: span.address, length: span.length, lkey: span.key }
}

//! The chain of work requests (WRs) that a lane hands to `ibv_post_send`.

use crate::driver::cq_poller::WrId;
use crate::sys::{self, check};
use std::ffi::c_int;
use std::{io, ptr};
use tidewire_core::driver::{LaneId, Span, Target};
use tidewire_core::memory::Atomic;

/// What a work request does.
#[derive(Clone, Copy)]
pub enum WrOperation {
    Write(Target),
    Read(Target),
    Atomic(Target, Atomic),
    Send,
    /// A send that holds a staging frame.
    StagedSend,
}

#[derive(Clone, Copy, Default)]
struct WorkRequest {
    request: sys::ibv_send_wr,
    sge: sys::ibv_sge,
}

/// The work that has been posted on a lane since its doorbell was last rung.
///
/// Its storage never grows or moves. The WRs point at each other only while they are handed over.
pub struct WrChain {
    qp: *mut sys::ibv_qp,
    wrs: Box<[WorkRequest]>,
    /// How many WRs are in use. The others keep their old contents, so that a post writes little.
    count: usize,
    /// Room for the inline bytes of each WR.
    inline: Box<[u8]>,
    inline_bytes_max: usize,
    /// The id of the next WR, which counts what has been posted since the last signalled one.
    unsignalled: WrId,
    /// Whether the provider has rejected a WR, after which no later one may start.
    is_cut: bool,
}

// SAFETY: a queue pair belongs to no thread, and the other pointers lead into the chain itself.
unsafe impl Send for WrChain {}

impl WrChain {
    /// # Safety
    ///
    /// `qp` must stay alive for as long as the chain is used.
    pub unsafe fn new(
        qp: *mut sys::ibv_qp,
        lane: LaneId,
        generation: u16,
        depth: u16,
        inline_bytes_max: u32,
    ) -> Self {
        Self {
            qp,
            wrs: vec![WorkRequest::default(); depth.into()].into(),
            count: 0,
            inline: vec![0; usize::from(depth) * inline_bytes_max as usize].into(),
            inline_bytes_max: inline_bytes_max as usize,
            unsignalled: WrId {
                lane,
                generation,
                units: 0,
                frames: 0,
                is_atomic: false,
                is_rejected: false,
            },
            is_cut: false,
        }
    }

    pub fn generation(&self) -> u16 {
        self.unsignalled.generation
    }

    /// The most work that the send queue holds.
    #[inline(always)]
    pub fn depth(&self) -> u16 {
        self.wrs.len() as u16
    }

    /// Adds work on registered memory. The ledger keeps the chain within its depth.
    #[inline(always)]
    pub fn push(&mut self, operation: WrOperation, span: Span, fenced: bool) {
        self.append(operation, span, if fenced { sys::IBV_SEND_FENCE } else { 0 });
    }

    /// The place for the next work's `length` inline bytes, which are within the limit.
    #[inline(always)]
    pub fn inline_room(&mut self, length: u32) -> Option<&mut [u8]> {
        self.inline.get_mut(self.count * self.inline_bytes_max..)?.get_mut(..length as usize)
    }

    /// Adds work whose bytes have been written to the [`inline_room`](Self::inline_room).
    #[inline(always)]
    pub fn push_inline(&mut self, operation: WrOperation, length: u32, fenced: bool) {
        let flags = sys::IBV_SEND_INLINE | if fenced { sys::IBV_SEND_FENCE } else { 0 };
        // The address is an offset until the chain is handed over.
        let address = (self.count * self.inline_bytes_max) as u64;
        self.append(operation, Span { address, length, key: 0 }, flags);
    }

    #[inline(always)]
    fn append(&mut self, operation: WrOperation, span: Span, mut flags: sys::ibv_send_flags) {
        self.unsignalled.units += 1;
        self.unsignalled.frames += u8::from(matches!(operation, WrOperation::StagedSend));
        let is_atomic = matches!(operation, WrOperation::Atomic(..));
        let wr_id = WrId { is_atomic, is_rejected: false, ..self.unsignalled };
        if is_atomic {
            flags |= sys::IBV_SEND_SIGNALED;
            (self.unsignalled.units, self.unsignalled.frames) = (0, 0);
        }
        let WorkRequest { request, sge } = &mut self.wrs[self.count];
        // Some devices read a length of 0 as 2 GiB.
        (request.wr_id, request.send_flags, request.num_sge) =
            (wr_id.to_bits(), flags, (span.length > 0).into());
        encode(operation, request);
        *sge = sge_of(span);
        self.count += 1;
    }

    /// Hands the chain over in one call. After an error, any first part of it may have been taken.
    #[inline(always)]
    pub fn submit(&mut self) -> io::Result<()> {
        let wrs = &mut self.wrs[..std::mem::take(&mut self.count)];
        let Some(last) = wrs.last_mut().filter(|_| !self.is_cut) else { return Ok(()) };
        last.request.send_flags |= sys::IBV_SEND_SIGNALED;
        (self.unsignalled.units, self.unsignalled.frames) = (0, 0);
        let mut first = ptr::null_mut();
        for WorkRequest { request, sge } in wrs.iter_mut().rev() {
            if request.send_flags & sys::IBV_SEND_INLINE != 0 {
                sge.addr += self.inline.as_ptr() as u64;
            }
            (request.sg_list, request.next) = (sge, first);
            first = request;
        }
        // SAFETY: the links and the inline bytes stay as they are during the call.
        unsafe { self.post(first) }.or_else(|(status, rejected)| self.cut_at(rejected, status))
    }

    /// Handles a WR that the provider has rejected at once, having taken those before it. An empty
    /// write takes its place. Its CQE shows that the earlier WRs have finished, and that the
    /// rejected one is to blame.
    #[cold]
    #[inline(never)]
    fn cut_at(&mut self, rejected: *mut sys::ibv_send_wr, status: c_int) -> io::Result<()> {
        self.is_cut = true;
        let Err(error) = check(status) else { return Ok(()) };
        let wr = self.wrs.iter().find(|wr| ptr::eq(&wr.request, rejected));
        let wr = wr.filter(|_| error.raw_os_error() == Some(libc::EINVAL)).ok_or(error)?;
        let mut substitute = sys::ibv_send_wr {
            wr_id: WrId { is_rejected: true, ..WrId::from_bits(wr.request.wr_id) }.to_bits(),
            opcode: sys::IBV_WR_RDMA_WRITE,
            send_flags: sys::IBV_SEND_SIGNALED,
            ..Default::default()
        };
        // SAFETY: the request points to nothing.
        unsafe { self.post(&mut substitute) }.or_else(|(status, _)| check(status))
    }

    /// Calls `ibv_post_send`. The error has its status, and the first WR that was not taken.
    ///
    /// # Safety
    ///
    /// The requests, their lists and their inline bytes must be valid. That is all that the
    /// provider reads: the device checks every other address against its key.
    #[inline(always)]
    unsafe fn post(
        &self,
        first: *mut sys::ibv_send_wr,
    ) -> Result<(), (c_int, *mut sys::ibv_send_wr)> {
        let mut rejected = ptr::null_mut();
        // SAFETY: the queue pair is alive, and the caller answers for the requests.
        let status = unsafe {
            let post = (*(*self.qp).context).ops.post_send;
            post.map_or(libc::EOPNOTSUPP, |post| post(self.qp, first, &mut rejected))
        };
        if status == 0 { Ok(()) } else { Err((status, rejected)) }
    }

    /// Posts a receive buffer at once.
    ///
    /// # Safety
    ///
    /// The span must stay writable for as long as the queue pair's entries are polled, since a
    /// provider may copy a short message there with the CPU.
    pub unsafe fn post_receive(&mut self, span: Span) -> io::Result<()> {
        let mut sge = sge_of(span);
        let wr_id = WrId { units: 0, frames: 0, ..self.unsignalled }.to_bits();
        let mut request =
            sys::ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: &mut sge, num_sge: 1 };
        // SAFETY: the queue pair is alive, and the provider copies the request during the call.
        check(unsafe {
            let post = (*(*self.qp).context).ops.post_recv;
            post.map_or(libc::EOPNOTSUPP, |post| post(self.qp, &mut request, &mut ptr::null_mut()))
        })
    }
}

pub fn sge_of(span: Span) -> sys::ibv_sge {
    sys::ibv_sge { addr: span.address, length: span.length, lkey: span.key }
}

#[inline(always)]
fn encode(operation: WrOperation, request: &mut sys::ibv_send_wr) {
    let remote = &mut request.wr;
    request.opcode = match operation {
        WrOperation::Send | WrOperation::StagedSend => sys::IBV_WR_SEND,
        WrOperation::Write(at) | WrOperation::Read(at) => {
            (remote.rdma.remote_addr, remote.rdma.rkey) = (at.address, at.key);
            let is_write = matches!(operation, WrOperation::Write(_));
            if is_write { sys::IBV_WR_RDMA_WRITE } else { sys::IBV_WR_RDMA_READ }
        }
        WrOperation::Atomic(at, atomic) => {
            (remote.atomic.remote_addr, remote.atomic.rkey) = (at.address, at.key);
            match atomic {
                Atomic::FetchAdd(addend) => {
                    (remote.atomic.compare_add, remote.atomic.swap) = (addend, 0);
                    sys::IBV_WR_ATOMIC_FETCH_AND_ADD
                }
                Atomic::CompareSwap { expected, desired } => {
                    (remote.atomic.compare_add, remote.atomic.swap) = (expected, desired);
                    sys::IBV_WR_ATOMIC_CMP_AND_SWP
                }
            }
        }
    };
}

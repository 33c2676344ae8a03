//! The data path of a shared receive queue (SRQ), through libibverbs.

use crate::driver::cq_poller::WrId;
use crate::driver::wr_chain::sge_of;
use crate::objects::srq::{Chunk, SrqBuffers};
use crate::sys::{self, check};
use std::collections::HashMap;
use std::{io, ptr};
use tidewire_core::driver::LaneId;

pub struct SrqPoster {
    srq: *mut sys::ibv_srq,
    pub buffers: SrqBuffers,
    /// The lanes by the numbers of their QPs, which is all that an SRQ's CQE says of its lane.
    pub lanes: HashMap<u32, LaneId>,
}

// SAFETY: a shared receive queue belongs to no thread.
unsafe impl Send for SrqPoster {}

impl SrqPoster {
    /// # Safety
    ///
    /// `srq` must stay alive for as long as the result is used.
    pub unsafe fn new(srq: *mut sys::ibv_srq) -> Self {
        Self { srq, buffers: SrqBuffers::default(), lanes: HashMap::new() }
    }

    /// Posts the buffers of a chunk.
    ///
    /// # Safety
    ///
    /// The chunk must belong to the SRQ's own rail.
    pub unsafe fn add(&mut self, chunk: Chunk) -> io::Result<()> {
        // SAFETY: the chunk lasts as long as the queue.
        unsafe { self.buffers.add(chunk) }.try_for_each(|buffer| self.post(buffer))
    }

    /// Posts a buffer that the device does not have.
    pub fn post(&self, buffer: u16) -> io::Result<()> {
        let (mut sge, wr_id) = (sge_of(self.buffers.span(buffer)), WrId::of_srq_buffer(buffer));
        let mut request =
            sys::ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: &mut sge, num_sge: 1 };
        // SAFETY: the queue and the buffer are alive, and the provider copies the request during the call.
        check(unsafe {
            let post = (*(*self.srq).context).ops.post_srq_recv;
            post.map_or(libc::EOPNOTSUPP, |post| post(self.srq, &mut request, &mut ptr::null_mut()))
        })
    }
}

//! The shared receive queue (SRQ) of a rail's lanes, and its buffers.
//!
//! The buffers come in *chunks* of one lane's worth, and stay until the rail goes. Each is posted
//! again as soon as its CQE is read, whatever has become of its lane.

use crate::objects::pinned::PinnedBuffer;
use crate::sys::{self, Owned};
use crate::{Device, Error};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};
use tidewire_core::driver::{Event, LaneId, Span, frame};
use tidewire_rc::{RECEIVE_DEPTH, ReceivedFrame};

/// An SRQ and the memory of its buffers. Its fields are in the order of their teardown.
pub(crate) struct Srq {
    raw: Owned<sys::ibv_srq>,
    chunks: Mutex<Vec<PinnedBuffer>>,
    _device: Arc<Device>,
}

impl Srq {
    pub fn new(device: &Arc<Device>, chunks_max: u16) -> Result<Self, Error> {
        let (library, buffers) = (device.library(), u32::from(chunks_max * RECEIVE_DEPTH));
        let mut attributes = sys::ibv_srq_init_attr::default();
        (attributes.attr.max_wr, attributes.attr.max_sge) = (buffers, 1);
        // SAFETY: the queue keeps the domain alive, and its queue pairs keep the queue.
        let raw = unsafe {
            let srq = library.ibv_create_srq(device.domain(), &mut attributes);
            Owned::new(srq, library.ibv_destroy_srq)
        }
        .map_err(|error| {
            let action = format!("create a shared receive queue of {buffers} entries");
            // Only the provider knows the size, so this estimate is that of mlx5.
            Error::locking(device.name(), action, buffers as usize * 128, error)
                .or_limit("max_srq", device.attributes().max_srq)
        })?;
        Ok(Self { raw, chunks: Mutex::default(), _device: Arc::clone(device) })
    }

    pub fn as_ptr(&self) -> *mut sys::ibv_srq {
        self.raw.as_ptr()
    }

    /// Pins the memory of a chunk.
    pub fn pin_chunk(device: &Arc<Device>) -> Result<PinnedBuffer, Error> {
        let bytes = usize::from(RECEIVE_DEPTH) * frame::BYTES;
        PinnedBuffer::new(device, bytes, sys::IBV_ACCESS_LOCAL_WRITE, None)
    }

    /// Keeps what [`pin_chunk`](Self::pin_chunk) has made for as long as the queue.
    pub fn keep(&self, memory: PinnedBuffer) -> Chunk {
        let chunk = Chunk { start: memory.start(), lkey: memory.keys().local };
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner).push(memory);
        chunk
    }
}

/// A lane's worth of receive buffers, which the device knows by their own address. They last as long as their rail.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    start: NonNull<u8>,
    lkey: u32,
}

// SAFETY: the memory belongs to no thread, and is only read, with volatile loads.
unsafe impl Send for Chunk {}

/// The buffers of a shared receive queue, numbered from 0.
#[derive(Debug, Default)]
pub struct SrqBuffers(Vec<Chunk>);

impl SrqBuffers {
    /// Returns the numbers of the chunk's buffers.
    ///
    /// # Safety
    ///
    /// The chunk's rail must last for as long as this value is used.
    pub unsafe fn add(&mut self, chunk: Chunk) -> Range<u16> {
        let first = self.0.len() as u16 * RECEIVE_DEPTH;
        self.0.push(chunk);
        first..first + RECEIVE_DEPTH
    }

    /// The address, length and lkey to post for a buffer that has been added.
    pub fn span(&self, buffer: u16) -> Span {
        let (start, lkey) = self.find(buffer);
        Span { address: start.addr().get() as u64, length: frame::BYTES as u32, key: lkey }
    }

    /// Moves the message in a buffer to `received`, and returns the event that announces it.
    pub fn deliver(
        &self,
        buffer: u16,
        lane: LaneId,
        length: u32,
        received: &mut ReceivedFrame,
    ) -> Event {
        let start = self.find(buffer).0;
        // SAFETY: the chunk is alive and was zeroed. It starts a page, and the word is within one of its frames.
        let load = |offset| unsafe { start.add(offset).cast::<u64>().read_volatile() };
        received.fill(lane, ReceivedFrame::checked_length(length), load)
    }

    fn find(&self, buffer: u16) -> (NonNull<u8>, u32) {
        let Chunk { start, lkey } = self.0[usize::from(buffer / RECEIVE_DEPTH)];
        // SAFETY: a chunk has that many frames.
        (unsafe { start.add(usize::from(buffer % RECEIVE_DEPTH) * frame::BYTES) }, lkey)
    }
}

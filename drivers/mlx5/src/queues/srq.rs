//! The ring of a shared receive queue (SRQ).
//!
//! It is a linked list. A WQE is a segment with the index of the next, and then one with its buffer. The device
//! takes WQEs from the head, may read the link as it does so, and completes them in any order. So the list
//! ends in a WQE that is not posted, and a link is written before its WQE is counted in the doorbell record.

use crate::wqe::{self, SEGMENT_BYTES, Segment};
use crate::{Misfit, Platform};
use std::collections::VecDeque;
use std::ptr::NonNull;
use tidewire_core::driver::{Event, LaneId};
use tidewire_rc::ReceivedFrame;
use tidewire_verbs::rail::{Chunk, SrqBuffers};

const LINK_AT: usize = 2;

/// Where a new shared receive queue is.
#[derive(Clone, Copy, Debug)]
pub struct SrqLayout {
    pub entries: NonNull<Segment>,
    /// One more than the buffers that it holds.
    pub entry_count: u32,
    pub entry_bytes: u32,
    pub record: NonNull<u32>,
}

#[derive(Debug)]
pub struct SrqRing {
    segments: NonNull<Segment>,
    segments_per_entry: usize,
    record: NonNull<u32>,
    buffers: SrqBuffers,
    /// The buffer of each WQE that the device has.
    posted: Box<[Option<u16>]>,
    /// The WQE that ends the list. `free` has the WQEs that are not in the list.
    tail: u16,
    free: VecDeque<u16>,
    /// How many WQEs have ever been posted.
    count: u16,
}

// SAFETY: the memory is this value's alone among CPUs, and belongs to no thread.
unsafe impl Send for SrqRing {}

impl SrqRing {
    /// Takes charge of an empty ring, whose head is its first WQE.
    ///
    /// # Safety
    ///
    /// The pointers must be valid for as long as the result is used. Nothing else may write through them, and
    /// only the device may read there meanwhile.
    pub unsafe fn new(layout: SrqLayout) -> Result<Self, Misfit> {
        let SrqLayout { entries, entry_count, entry_bytes, record } = layout;
        Misfit::unless(
            (2..=1 << 15).contains(&entry_count),
            "a shared receive ring's length must be from 2 to 32768 entries",
        )?;
        Misfit::unless(
            entry_bytes.is_power_of_two() && entry_bytes as usize >= 2 * SEGMENT_BYTES,
            "a shared receive entry's size must be a power of two, at least 32 bytes",
        )?;
        Ok(Self {
            segments: entries,
            segments_per_entry: entry_bytes as usize / SEGMENT_BYTES,
            record,
            buffers: SrqBuffers::default(),
            posted: vec![None; entry_count as usize].into(),
            tail: 0,
            free: (1..entry_count as u16).collect(),
            count: 0,
        })
    }

    /// Posts the buffers of a chunk.
    ///
    /// # Safety
    ///
    /// The chunk's rail must last for as long as the ring is used.
    pub unsafe fn add(&mut self, chunk: Chunk) {
        // SAFETY: the caller's promise.
        unsafe { self.buffers.add(chunk) }.for_each(|buffer| self.post(buffer));
    }

    /// Moves the message of the WQE at `index` to `received`, unless that WQE was not posted.
    pub fn deliver(
        &self,
        index: u16,
        lane: LaneId,
        length: u32,
        received: &mut ReceivedFrame,
    ) -> Option<Event> {
        let buffer = (*self.posted.get(usize::from(index))?)?;
        Some(self.buffers.deliver(buffer, lane, length, received))
    }

    /// Posts the buffer of the WQE at `index` again.
    pub fn recycle(&mut self, index: u16) {
        if let Some(buffer) = self.posted.get_mut(usize::from(index)).and_then(Option::take) {
            self.free.push_back(index);
            self.post(buffer);
        }
    }

    /// Hands the device what has been posted.
    pub fn publish(&mut self, platform: &impl Platform) {
        platform.publish();
        // SAFETY: promised to `new`.
        unsafe { self.record.write_volatile(u32::from(self.count).to_be()) };
    }

    fn post(&mut self, buffer: u16) {
        // A rail has no more buffers than it asked its queue to hold.
        let Some(next) = self.free.pop_front() else { return };
        let index = usize::from(std::mem::replace(&mut self.tail, next));
        let mut link = Segment::default();
        link[LINK_AT..][..2].copy_from_slice(&next.to_be_bytes());
        // SAFETY: the index is within the ring, the writes stay in its entry, and the device does not have that.
        unsafe {
            let entry = self.segments.add(index * self.segments_per_entry);
            entry.write(link);
            entry.add(1).write(wqe::data(self.buffers.span(buffer)));
            if self.segments_per_entry > 2 {
                entry.add(2).write(wqe::END_OF_LIST);
            }
        }
        self.posted[index] = Some(buffer);
        self.count = self.count.wrapping_add(1);
    }
}

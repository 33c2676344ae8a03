//! The ring of a queue pair's receive queue (RQ).

use crate::wqe::{self, SEGMENT_BYTES, Segment};
use crate::{Misfit, Platform};
use core::ptr::NonNull;
use tidewire_core::driver::Span;

/// Where a queue pair's receive ring is.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveLayout {
    /// The ring.
    pub entries: NonNull<u8>,
    /// Its length: a power of two up to 32768, and at least the lane's receive buffers.
    pub entry_count: u32,
    /// The size of an entry: a power of two from 16 to 512.
    pub entry_bytes: u32,
    /// The receive counter: the first word of the queue pair's doorbell record.
    pub record: NonNull<u32>,
    /// The index of the next entry: 0 on a new queue pair. No earlier one may still be posted.
    pub next_index: u16,
}

/// The receive ring of a queue pair.
#[derive(Debug)]
pub struct ReceiveRing {
    segments: NonNull<Segment>,
    record: NonNull<u32>,
    segments_per_entry: u16,
    mask: u16,
    next: u16,
}

// SAFETY: the memory is this value's alone among CPUs, and belongs to no thread.
unsafe impl Send for ReceiveRing {}

impl ReceiveRing {
    /// Takes charge of a ring.
    ///
    /// # Safety
    ///
    /// The pointers must be aligned, and valid for as long as the result is used. Nothing else may
    /// write through them, and only the device may read there meanwhile.
    pub unsafe fn new(layout: ReceiveLayout) -> Result<Self, Misfit> {
        let ReceiveLayout { entries, entry_count, entry_bytes, record, next_index } = layout;
        Misfit::unless(
            entry_count.is_power_of_two() && entry_count <= 1 << 15,
            "a receive ring's length must be a power of two up to 32768 entries",
        )?;
        Misfit::unless(
            entry_bytes.is_power_of_two() && (16..=512).contains(&entry_bytes),
            "a receive entry's size must be a power of two from 16 to 512 bytes",
        )?;
        Ok(Self {
            segments: entries.cast(),
            record,
            segments_per_entry: (entry_bytes as usize / SEGMENT_BYTES) as u16,
            mask: (entry_count - 1) as u16,
            next: next_index,
        })
    }

    pub(crate) const fn entry_count(&self) -> u32 {
        self.mask as u32 + 1
    }

    /// Posts buffers. A lane has no more of them than the ring has entries.
    pub(crate) fn post(&mut self, buffers: impl Iterator<Item = Span>, platform: &impl Platform) {
        for buffer in buffers {
            let first = usize::from(self.next & self.mask) * usize::from(self.segments_per_entry);
            self.next = self.next.wrapping_add(1);
            // SAFETY: the mask keeps the entry within the ring, and the writes stay in the entry.
            unsafe {
                self.segments.add(first).write(wqe::data(buffer));
                if self.segments_per_entry > 1 {
                    self.segments.add(first + 1).write(wqe::END_OF_LIST);
                }
            }
        }
        platform.publish();
        // SAFETY: promised to `new`.
        unsafe { self.record.write_volatile(u32::from(self.next).to_be()) };
    }
}

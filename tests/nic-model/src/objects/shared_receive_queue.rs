//! A shared receive queue: a linked list of WQEs, and a doorbell record that counts those posted.

use super::ContextId;
use super::locked_memory::Charge;
use super::queue_pair::SEGMENT_BYTES;
use crate::report::fatal;
use crate::span::Span;
use crate::table::Handle;

/// A WQE that a queue pair has taken from the list, and has not completed.
pub struct TakenReceive {
    pub index: u16,
    pub data_segments: Vec<u8>,
}

pub struct SharedReceiveQueue {
    pub context: ContextId,
    /// The keys of its WQEs belong to this domain, whichever queue pair takes them.
    pub pd: Handle,
    /// How many QPs use it.
    pub users: usize,
    pub charge: Charge,
    ring: Span,
    entry_bytes: usize,
    record: Span,
    head: u16,
    taken: u16,
}

impl SharedReceiveQueue {
    pub fn new(
        context: ContextId,
        pd: Handle,
        ring: Span,
        entry_bytes: usize,
        record: Span,
        charge: Charge,
    ) -> Self {
        Self { context, pd, users: 0, charge, ring, entry_bytes, record, head: 0, taken: 0 }
    }

    /// Takes the WQE at the head, and follows its `next_wqe_index` at once.
    pub fn take(&mut self) -> Option<TakenReceive> {
        let (index, entries) = (self.head, self.ring.bytes() / self.entry_bytes);
        let posted = usize::from((self.record.record(0) as u16).wrapping_sub(self.taken));
        if posted == 0 {
            return None;
        }
        if posted > entries || usize::from(index) >= entries {
            fatal(format_args!(
                "a shared receive queue of {entries} entries is corrupt: its doorbell record \
                 announces {posted}, and next_wqe_index leads to {index}"
            ));
        }
        let mut entry =
            self.ring.part(usize::from(index) * self.entry_bytes, self.entry_bytes).to_vec();
        self.head = u16::from_be_bytes([entry[2], entry[3]]);
        self.taken = self.taken.wrapping_add(1);
        Some(TakenReceive { index, data_segments: entry.split_off(SEGMENT_BYTES) })
    }
}

//! The work that has left the peer, and has yet to reach this lane's memory.

use heapless::{Deque, Vec};
use tidewire_core::driver::{Ordered, Target};
use tidewire_core::memory::Atomic;

use crate::regions::MemoryPath;
use crate::unit::{Bytes, Frame, OrderClass};

pub(crate) const HELD_WRITES_MAX: usize = 8;
const LATE_PACKETS_MAX: usize = 4;

/// A write that has been accepted, and is held back from memory.
pub(crate) struct HeldWrite {
    pub bytes: Bytes,
    /// Where it lands. The key is an lkey if this is the response to one of the lane's own reads.
    pub to: Target,
    pub path: MemoryPath,
    pub class: OrderClass,
    /// The orders that its sender states.
    pub ordered: Ordered,
}

/// Work that was on the wire when its lane broke or closed. It has not been checked yet.
#[expect(clippy::large_enum_variant, reason = "there is no heap to box it in")]
pub(crate) enum LatePacket {
    Write { bytes: Bytes, to: Target },
    Atomic { at: Target, atomic: Atomic },
    Message(Frame),
}

pub(crate) struct InboundWork {
    held: Vec<HeldWrite, HELD_WRITES_MAX>,
    late: Deque<LatePacket, LATE_PACKETS_MAX>,
}

impl InboundWork {
    pub const fn new() -> Self {
        Self { held: Vec::new(), late: Deque::new() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.late.is_empty()
    }

    /// The writes that are held back, oldest first.
    #[inline]
    pub fn held(&self) -> &[HeldWrite] {
        &self.held
    }

    #[inline]
    pub fn can_hold(&self) -> bool {
        !self.held.is_full()
    }

    /// Holds a write back. There must [be room](Self::can_hold).
    pub fn hold(&mut self, write: HeldWrite) {
        let pushed = self.held.push(write);
        debug_assert!(pushed.is_ok());
    }

    /// Whether the write at `position` may land before all the older ones.
    pub fn may_land(&self, position: usize) -> bool {
        self.held.get(position).is_some_and(|write| {
            let passes = |older: &HeldWrite| write.class.passing(older.class, write.ordered);
            self.held[..position].iter().all(|older| passes(older).is_some())
        })
    }

    pub fn release(&mut self, position: usize) -> HeldWrite {
        self.held.remove(position)
    }

    pub fn has_late_packets(&self) -> bool {
        !self.late.is_empty()
    }

    pub fn can_expect(&self) -> bool {
        !self.late.is_full()
    }

    /// Adds a late packet. There must [be room](Self::can_expect).
    pub fn expect(&mut self, packet: LatePacket) {
        let pushed = self.late.push_back(packet);
        debug_assert!(pushed.is_ok());
    }

    pub fn take_late_packet(&mut self) -> Option<LatePacket> {
        self.late.pop_front()
    }

    pub fn drop_late_packets(&mut self) {
        self.late.clear();
    }
}

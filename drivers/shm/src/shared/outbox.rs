//! The file in which one end of a lane writes its messages. The other end can only read it.
//!
//! A message takes the next of a ring of slots. A payload that does not fit there takes room in a ring of
//! bytes. One that is *lent* stays in its region, from which the receiver [pulls](crate::sys::pull) it. Its room
//! is then touched only if the sender *recalls* it, by copying it there after all.

use crate::sys::mapping::{Grant, Layout, PaddedWord};
use crate::sys::pull::PullSource;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use tidewire_core::driver::HEADER_BYTES_MAX;

/// The slots of an outbox. They are enough for the core's largest window.
pub(crate) const DEPTH: usize = 1024;
/// The longest payload. It is long enough that a pull's system call costs little beside its copy.
pub(crate) const PAYLOAD_BYTES_MAX: usize = 512 << 10;
/// The size of the ring of payloads. On busy cores the two ends seldom run at the same time, so
/// each needs this much to fill its time slice.
pub(crate) const RING_BYTES: usize = 4 << 20;
/// The shortest payload that is lent. Below it, two copies that run side by side are faster than a
/// system call that pins pages.
pub(crate) const LENT_BYTES_MIN: usize = 32 << 10;
const BODY_BYTES: usize = 88;

#[repr(C, align(128))]
pub(crate) struct MessageSlot {
    pub stamp: AtomicU64,
    /// The header, and the payload if that fits.
    body: [AtomicU8; BODY_BYTES],
    /// Where a payload that does not fit the slot starts, counted in all the bytes that have ever
    /// gone round the ring.
    pub position: AtomicU64,
    source: [AtomicU64; 3],
}

impl MessageSlot {
    pub fn source(&self) -> PullSource {
        let [address, guard, zero] = self.source.each_ref().map(|word| word.load(Relaxed));
        PullSource { address, guard, zero }
    }

    pub fn set_source(&self, PullSource { address, guard, zero }: PullSource) {
        self.source
            .iter()
            .zip([address, guard, zero])
            .for_each(|(word, it)| word.store(it, Relaxed));
    }

    pub fn header(&self, stamp: Stamp) -> &[AtomicU8] {
        &self.body[..stamp.header_bytes()]
    }
}

#[repr(C, align(4096))]
struct Ring([AtomicU8; RING_BYTES]);

/// The layout of the file. Messages are numbered from 1.
#[repr(C)]
pub(crate) struct Outbox {
    /// Not 0 once this side takes nothing more.
    pub closed: PaddedWord,
    /// How many of the peer's messages this side has finished reading.
    pub taken: PaddedWord,
    /// This side waits for room, and wants to be alerted when the peer's `taken` reaches this
    /// number.
    pub awaited: PaddedWord,
    /// This side's messages up to this number have their payloads in the ring, even if they were
    /// lent.
    pub recalled: PaddedWord,
    /// Not 0 while this side can pull the peer's payloads.
    pub can_pull: PaddedWord,
    /// Not 0 while this side prefers the peer to copy its payloads to the ring.
    pub wants_copies: PaddedWord,
    /// The guard address of this side's pull that is under way, or 0.
    pub pulling: PaddedWord,
    slots: [MessageSlot; DEPTH],
    ring: Ring,
}

// SAFETY: it consists of atomics, and the peer's is only read, by `acquire`, relaxed loads and copies.
unsafe impl Layout for Outbox {
    const NAME: &str = "tidewire-outbox";
    const GRANT: Grant = Grant::Read;
}

impl Outbox {
    pub fn slot(&self, number: u64) -> &MessageSlot {
        &self.slots[number.wrapping_sub(1) as usize % DEPTH]
    }

    /// The bytes that hold a message's payload, or `None` if its slot names a range outside the
    /// ring.
    pub fn room<'a>(&'a self, slot: &'a MessageSlot, stamp: Stamp) -> Option<&'a [AtomicU8]> {
        let rest = match stamp.is_inline() {
            true => &slot.body[stamp.header_bytes()..],
            false => &self.ring.0[slot.position.load(Relaxed) as usize % RING_BYTES..],
        };
        rest.get(..stamp.payload_bytes())
    }
}

/// The lengths and the number of a message. It is one word, so that it is read only once.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(pub u64);

impl Stamp {
    const LENT: u64 = 1 << 20;

    pub const fn new(number: u64, header_bytes: usize, payload_bytes: usize) -> Self {
        Self(number << 32 | (header_bytes as u64) << 26 | payload_bytes as u64)
    }

    pub const fn lent(self) -> Self {
        Self(self.0 | Self::LENT)
    }

    pub const fn is_numbered(self, number: u64) -> bool {
        self.0 >> 32 == number & u32::MAX as u64
    }

    pub const fn header_bytes(self) -> usize {
        (self.0 >> 26) as usize % (HEADER_BYTES_MAX + 1)
    }

    pub const fn payload_bytes(self) -> usize {
        (self.0 % Self::LENT) as usize
    }

    pub const fn is_inline(self) -> bool {
        self.header_bytes() + self.payload_bytes() <= BODY_BYTES
    }

    pub const fn is_lent(self) -> bool {
        self.0 & Self::LENT != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outbox_keeps_its_layout() {
        use std::mem::offset_of as at;
        assert_eq!([at!(Outbox, closed), at!(Outbox, taken), at!(Outbox, awaited)], [0, 128, 256]);
        assert_eq!(
            [at!(Outbox, recalled), at!(Outbox, can_pull), at!(Outbox, wants_copies)],
            [384, 512, 640]
        );
        assert_eq!(
            [at!(MessageSlot, body), at!(MessageSlot, position), at!(MessageSlot, source)],
            [8, 96, 104]
        );
        assert_eq!(
            [at!(Outbox, pulling), at!(Outbox, slots), size_of::<MessageSlot>()],
            [768, 896, 128]
        );
        assert_eq!([at!(Outbox, ring), size_of::<Outbox>()], [135_168, 4_329_472]);
    }

    #[test]
    fn a_stamp_keeps_its_layout() {
        let stamp = Stamp(0x0102_0304_a411_0000);
        assert_eq!(Stamp::new(0x0102_0304, 41, 65_536).lent().0, stamp.0);
        assert_eq!([stamp.header_bytes(), stamp.payload_bytes()], [41, 65_536]);
        assert!(stamp.is_numbered(0x0102_0304) && stamp.is_lent());
    }
}

//! The messages that one end of a lane writes to its [outbox](crate::shared::outbox).

use crate::shared::outbox::{DEPTH, LENT_BYTES_MIN, Outbox, PAYLOAD_BYTES_MAX, RING_BYTES, Stamp};
use crate::sys::copy::copy_bytes;
use crate::sys::mapping::acquire;
use crate::sys::pull::GuardPage;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, fence};
use tidewire_core::driver::{HEADER_BYTES_MAX, Payload, Refusal};
use tidewire_core::memory::{Memory, cells_at, overlap};

/// While the peer keeps up, no more of the ring than this is used, so that the rest is not resident.
const WARM_BYTES: u64 = 64 << 10;
const RING: u64 = RING_BYTES as u64;
const CACHE_LINE_BYTES: u64 = 64;

pub(crate) struct Sender {
    sent: u64,
    /// How many of the sent messages the peer is known to have finished reading.
    freed: u64,
    /// The positions between which the ring is in use.
    tail: u64,
    head: u64,
    may_lend: bool,
    /// The guard page of the payloads that have been lent since the last recall.
    guard: Option<GuardPage>,
    /// The number of the last message whose payload was lent.
    last_lent: u64,
}

impl Sender {
    pub const fn new(may_lend: bool) -> Self {
        Self { sent: 0, freed: 0, tail: 0, head: 0, may_lend, guard: None, last_lent: 0 }
    }

    /// Whether the peer can pull long payloads.
    pub fn lends(&self, theirs: &Outbox) -> bool {
        self.may_lend && theirs.can_pull.0.load(Relaxed) != 0
    }

    /// Puts a message where the peer finds it. After [`Refusal::Full`], the peer alerts this side once it has
    /// made room.
    pub fn send<M: Memory>(
        &mut self,
        [ours, theirs]: [&Outbox; 2],
        header: &[u8],
        payload: &Payload<'_, M>,
    ) -> Result<(), Refusal> {
        if header.len() > HEADER_BYTES_MAX || payload.length() > PAYLOAD_BYTES_MAX {
            return Err(Refusal::Fault);
        }
        let (number, slot) = (self.sent + 1, ours.slot(self.sent + 1));
        let mut stamp = Stamp::new(number, header.len(), payload.length());
        let position = self.find_room([ours, theirs], ring_bytes(stamp)).ok_or(Refusal::Full)?;
        if !stamp.is_inline() {
            slot.position.store(position, Relaxed);
        }
        if let Payload::Region { memory, offset, .. } = *payload
            && payload.length() >= LENT_BYTES_MIN
            && self.lends(theirs)
            && theirs.wants_copies.0.load(Relaxed) == 0
            && let Some(cells) = cells_at(memory, offset, payload.length())?
            && let Some(guard) = self.guard()
        {
            slot.set_source(guard.source(cells));
            (stamp, self.last_lent) = (stamp.lent(), number);
        } else {
            // SAFETY: the room is free, and the file's seal lets nobody else write it.
            payload.copy_to(unsafe { plain(ours.room(slot, stamp).ok_or(Refusal::Fault)?) })?;
        }
        // SAFETY: the slot is free, and the file's seal lets nobody else write it.
        unsafe { plain(slot.header(stamp)) }.copy_from_slice(header);
        slot.stamp.store(stamp.0, Release);
        (self.sent, self.head) = (number, position + ring_bytes(stamp));
        Ok(())
    }

    fn guard(&mut self) -> Option<&GuardPage> {
        self.guard = self.guard.take().or_else(GuardPage::new);
        self.guard.as_ref()
    }

    /// The position of `bytes` contiguous free bytes in the ring, if there is a free slot too.
    fn find_room(&mut self, [ours, theirs]: [&Outbox; 2], bytes: u64) -> Option<u64> {
        if bytes > 0 && self.head % WARM_BYTES + bytes >= WARM_BYTES {
            self.reclaim([ours, theirs]);
        }
        loop {
            if self.tail == self.head {
                self.head = self.head.next_multiple_of(RING);
                self.tail = self.head;
            }
            let fits = self.head % RING + bytes <= RING;
            let position = if fits { self.head } else { self.head.next_multiple_of(RING) };
            if self.sent - self.freed < DEPTH as u64 && position + bytes - self.tail <= RING {
                return Some(position);
            }
            if !self.reclaim([ours, theirs]) {
                ours.awaited.0.store(self.freed + (self.sent - self.freed).div_ceil(2), Relaxed);
                // Pairs with the fence of a receiver that has found no more messages.
                fence(SeqCst);
                self.reclaim([ours, theirs]).then_some(())?;
            }
        }
    }

    /// Frees the room of the messages that the peer has read, and returns whether there were any. A
    /// peer that claims more than it has read spoils only its own messages.
    fn reclaim(&mut self, [ours, theirs]: [&Outbox; 2]) -> bool {
        let taken = acquire(&theirs.taken.0).clamp(self.freed, self.sent);
        let freed = std::mem::replace(&mut self.freed, taken);
        let end = |number| {
            let slot = ours.slot(number);
            let bytes = ring_bytes(Stamp(slot.stamp.load(Relaxed)));
            (bytes > 0).then(|| slot.position.load(Relaxed) + bytes)
        };
        if self.tail != self.head {
            self.tail = (freed + 1..=taken).rev().find_map(end).unwrap_or(self.tail);
        }
        taken > freed
    }

    /// Whether the peer has yet to pull any payload.
    pub fn has_loans(&mut self, outboxes: [&Outbox; 2]) -> bool {
        if self.last_lent > self.freed {
            self.reclaim(outboxes);
        }
        self.last_lent > self.freed
    }

    /// Whether a payload that the peer has yet to pull overlaps `cells`.
    pub fn has_lent(&mut self, outboxes: [&Outbox; 2], cells: &[AtomicU8]) -> bool {
        self.has_loans(outboxes) && self.loans(outboxes[0]).any(|(lent, _)| overlap(lent, cells))
    }

    /// Copies each lent payload to its room in the ring. When this returns, the peer no longer
    /// reads their regions, unless its pull has taken too long: then it is lent nothing more.
    /// `lives` says whether the peer's process is still alive.
    pub fn recall(&mut self, [ours, theirs]: [&Outbox; 2], lives: impl Fn() -> bool) {
        let Some(guard) = self.guard.take() else { return };
        self.may_lend &= guard.remove(&theirs.pulling.0, lives);
        self.reclaim([ours, theirs]);
        for (lent, room) in self.loans(ours) {
            // SAFETY: both are cells of one length, and the room is this side's to write.
            unsafe {
                copy_bytes(lent.as_ptr().cast(), room.as_ptr().cast_mut().cast(), lent.len())
            };
        }
        ours.recalled.0.store(self.sent, Release);
        self.last_lent = 0;
    }

    /// The payloads that are lent, each with its room.
    fn loans<'a>(
        &self,
        ours: &'a Outbox,
    ) -> impl Iterator<Item = (&'a [AtomicU8], &'a [AtomicU8])> {
        let first = self.freed.max(ours.recalled.0.load(Relaxed)) + 1;
        (first..=self.last_lent).filter_map(|number| {
            let slot = ours.slot(number);
            let stamp = Some(Stamp(slot.stamp.load(Relaxed))).filter(|stamp| stamp.is_lent())?;
            let start = std::ptr::with_exposed_provenance(slot.source().address as usize);
            // SAFETY: only this side writes its slots, so these are the cells that it has lent. They last
            // until now, as was promised to `Shm::lend_payloads`.
            let lent = unsafe { std::slice::from_raw_parts(start, stamp.payload_bytes()) };
            Some((lent, ours.room(slot, stamp)?))
        })
    }
}

/// How many bytes of the ring a message takes.
const fn ring_bytes(stamp: Stamp) -> u64 {
    if stamp.is_inline() {
        0
    } else {
        (stamp.payload_bytes() as u64).next_multiple_of(CACHE_LINE_BYTES)
    }
}

/// # Safety
///
/// Nothing else in this process may access the cells while the result lasts, and nothing at all write them.
#[expect(clippy::mut_from_ref, reason = "cells may be written through a shared reference")]
unsafe fn plain(cells: &[AtomicU8]) -> &mut [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(cells.as_ptr().cast_mut().cast(), cells.len()) }
}

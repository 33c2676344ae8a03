//! The ring of a completion queue (CQ).
//!
//! The device writes it at any time, so it is read only with volatile loads, and never lent out. A
//! CQE is software's when its owner bit equals the parity of the lap that its index is on.

use crate::cqe::{self, Cqe};
use crate::{Misfit, Platform};
use core::marker::PhantomData;
use core::ptr::NonNull;

/// The device keeps 24 bits of the consumer index.
const INDEX_MASK: u32 = 0xff_ffff;

/// Where a completion queue is.
#[derive(Clone, Copy, Debug)]
pub struct CompletionLayout {
    /// The ring, aligned to 64.
    pub entries: NonNull<u8>,
    /// Its length: a power of two, at most 2²³.
    pub entry_count: u32,
    /// The size of an entry: 64 or 128.
    pub entry_bytes: u32,
    /// The doorbell record: the consumer index, and the arming word.
    pub record: NonNull<[u32; 2]>,
    /// The queue's number (CQN).
    pub number: u32,
    /// The index of the next entry: 0 on a new queue.
    pub next_index: u32,
}

/// The completion ring of a rail.
#[derive(Debug)]
pub struct CompletionRing {
    /// The address of the CQE with the index `next`. Of a 128-byte CQE, this and `first` point to
    /// the second half, which has the fields.
    cursor: NonNull<u8>,
    /// The owner bit that makes entry `next` valid.
    owner: u8,
    next: u32,
    mask: u32,
    entry_bytes: usize,
    first: NonNull<u8>,
    record: NonNull<[u32; 2]>,
    number: u32,
    wake_ups: u32,
}

// SAFETY: the memory is this value's alone among CPUs, and belongs to no thread.
unsafe impl Send for CompletionRing {}

/// A valid CQE that reports finished work on a send queue, and is still in the ring.
pub struct SendCqe<'a>(NonNull<u8>, PhantomData<&'a CompletionRing>);

impl SendCqe<'_> {
    #[inline(always)]
    pub fn place(&self) -> NonNull<u8> {
        self.0
    }

    #[inline(always)]
    pub fn qpn(&self) -> u32 {
        // SAFETY: the field is aligned, and within the entry.
        let word = unsafe { self.0.add(cqe::QPN_AT).cast::<u32>().read_volatile() };
        cqe::qpn(word.to_ne_bytes())
    }

    /// Where the last finished WQE starts.
    #[inline(always)]
    pub fn index(&self) -> u16 {
        // SAFETY: the field is aligned, and within the entry.
        u16::from_be(unsafe { self.0.add(cqe::INDEX_AT).cast::<u16>().read_volatile() })
    }
}

/// The last byte of the next entry, with the owner bit cleared if the entry is valid.
#[derive(Clone, Copy)]
pub struct CqePeek<'a>(u8, &'a CompletionRing);

impl<'a> CqePeek<'a> {
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 & cqe::OWNER != 0
    }

    /// The CQE, if it is valid and reports a send queue's success, which is the commonest kind.
    #[inline(always)]
    pub fn sent(self, platform: &impl Platform) -> Option<SendCqe<'a>> {
        if self.0 != 0 {
            return None;
        }
        let entry = self.1.cursor;
        platform.acquire();
        Some(SendCqe(entry, PhantomData))
    }
}

impl CompletionRing {
    /// Takes charge of an empty ring, and marks every entry as the device's.
    ///
    /// # Safety
    ///
    /// The pointers must be aligned, and valid for as long as the result is used. The ring must be
    /// initialised. Only the device may access either meanwhile, and not yet during this call.
    pub unsafe fn new(layout: CompletionLayout) -> Result<Self, Misfit> {
        let CompletionLayout { entries, entry_count, entry_bytes, record, number, next_index } =
            layout;
        Misfit::unless(
            entry_count.is_power_of_two() && entry_count <= 1 << 23,
            "a completion ring's length must be a power of two, at most 2^23 entries",
        )?;
        Misfit::unless(matches!(entry_bytes, 64 | 128), "a CQE must have 64 or 128 bytes")?;
        let (mask, entry_bytes) = (entry_count - 1, entry_bytes as usize);
        // SAFETY: it is within the first entry.
        let first = unsafe { entries.add(entry_bytes - cqe::BYTES) };
        let (cursor, owner, next, wake_ups) = (first, 0, 0, 0);
        let mut ring =
            Self { cursor, owner, next, mask, entry_bytes, first, record, number, wake_ups };
        // Each CQE gets the wrong owner bit, so that this bit alone tells that the ring is empty,
        // on the first lap too.
        for index in (0..entry_count).map(|ahead| next_index.wrapping_add(ahead)) {
            let kind = cqe::INVALID | ring.owner_at(index) ^ cqe::OWNER;
            // SAFETY: it is within an entry.
            unsafe { ring.entry(index).add(cqe::KIND_AT).write_volatile(kind) };
        }
        ring.move_to(next_index);
        Ok(ring)
    }

    /// How many entries may wait at once. One place stays free, as libmlx5 keeps it.
    pub(crate) fn capacity(&self) -> u32 {
        self.mask
    }

    /// Reads the last byte of the next CQE, and leaves the CQE in the ring.
    #[inline(always)]
    pub(crate) fn peek(&self) -> CqePeek<'_> {
        // SAFETY: it is within the entry.
        CqePeek(unsafe { self.cursor.add(cqe::KIND_AT).read_volatile() } ^ self.owner, self)
    }

    /// Gives the next entry back to the device.
    fn consume(&mut self) {
        // SAFETY: that is the next entry.
        unsafe { self.step_past(self.cursor) };
        self.record_next();
    }

    /// Moves past the next entry, whose place need not be loaded again after a barrier. The device
    /// learns of that from [`Self::record_next`].
    ///
    /// # Safety
    ///
    /// `entry` must be the next entry's [place](SendCqe::place).
    #[inline(always)]
    pub(crate) unsafe fn step_past(&mut self, entry: NonNull<u8>) {
        self.next = self.next.wrapping_add(1);
        if self.next & self.mask == 0 {
            self.begin_lap();
        } else {
            // SAFETY: the entry was not the last.
            self.cursor = unsafe { entry.add(self.entry_bytes) };
        }
    }

    /// Moves past up to `count_max` CQEs that report, one by one, the WQEs of the QP `qpn` that
    /// follow the WQE at `index`. Returns how many there were.
    ///
    /// All that tells such an entry is in its last word, so one load needs no barrier within it.
    #[inline(always)]
    pub(crate) fn step_past_successors(
        &mut self,
        qpn: u32,
        index: u16,
        count_max: u16,
        platform: &impl Platform,
    ) -> u16 {
        if cfg!(not(target_pointer_width = "64")) {
            return 0;
        }
        // Neither index wraps meanwhile, and the lap's last entry is left for `step_past`.
        let count_max =
            u32::from(count_max.min(u16::MAX - index)).min(!self.next & self.mask) as u16;
        let (mut cursor, mut expected, mut count) =
            (self.cursor, cqe::sent(qpn, index, self.owner), 0);
        while count < count_max {
            expected += cqe::NEXT_INDEX;
            // SAFETY: the word is aligned, and within an entry of this lap.
            let word = unsafe { cursor.add(cqe::QPN_AT).cast::<u64>().read_volatile() };
            if u64::from_be(word) & cqe::SENT_MASK != expected {
                break;
            }
            // SAFETY: the entry was not the last.
            (cursor, count) = (unsafe { cursor.add(self.entry_bytes) }, count + 1);
        }
        if count > 0 {
            platform.acquire();
            (self.cursor, self.next) = (cursor, self.next.wrapping_add(count.into()));
        }
        count
    }

    #[cold]
    #[inline(always)]
    fn begin_lap(&mut self) {
        (self.cursor, self.owner) = (self.first, self.owner ^ cqe::OWNER);
    }

    /// Takes the next entry.
    pub(crate) fn pop(&mut self, platform: &impl Platform) -> Option<Cqe> {
        self.is_valid(self.next).then(|| {
            platform.acquire();
            let entry = self.read(self.next);
            self.consume();
            entry
        })
    }

    /// Removes the CQEs of a QP that will get no more, and keeps the others in order. Each removed
    /// CQE is passed to `on_removal`.
    pub(crate) fn purge(
        &mut self,
        qpn: u32,
        platform: &impl Platform,
        mut on_removal: impl FnMut(&Cqe),
    ) {
        let next = self.next;
        let valid = (0..=self.mask).take_while(|&ahead| self.is_valid(next.wrapping_add(ahead)));
        let count = valid.count() as u32;
        platform.acquire();
        // The device appends at the far end, so the survivors move towards it.
        let mut removed = 0;
        for index in (0..count).rev().map(|ahead| next.wrapping_add(ahead)) {
            let entry = self.read(index);
            if entry.qpn() == qpn {
                on_removal(&entry);
                removed += 1;
            } else if removed > 0 {
                self.write(index.wrapping_add(removed), entry);
            }
        }
        platform.publish();
        self.move_to(next.wrapping_add(removed));
    }

    /// Asks for a wake-up at the next entry that has not been consumed.
    pub(crate) fn arm(&mut self, platform: &mut impl Platform) -> bool {
        let request = (self.wake_ups & 3) << 28 | self.next & INDEX_MASK;
        // SAFETY: it is the record's second word.
        unsafe { self.record.cast::<u32>().add(1).write_volatile(request.to_be()) };
        platform.arm((u64::from(request) << 32 | u64::from(self.number)).to_be_bytes())
    }

    pub(crate) fn count_wake_ups(&mut self, count: u32) {
        self.wake_ups = self.wake_ups.wrapping_add(count);
    }

    fn move_to(&mut self, index: u32) {
        (self.next, self.cursor, self.owner) = (index, self.entry(index), self.owner_at(index));
        self.record_next();
    }

    #[inline(always)]
    pub(crate) fn record_next(&mut self) {
        // SAFETY: it is the record's first word.
        unsafe { self.record.cast::<u32>().write_volatile((self.next & INDEX_MASK).to_be()) };
    }

    fn owner_at(&self, index: u32) -> u8 {
        u8::from(index & (self.mask + 1) != 0)
    }

    fn entry(&self, index: u32) -> NonNull<u8> {
        // SAFETY: the mask keeps it within the ring.
        unsafe { self.first.add((index & self.mask) as usize * self.entry_bytes) }
    }

    fn is_valid(&self, index: u32) -> bool {
        // SAFETY: it is within an entry.
        let kind = unsafe { self.entry(index).add(cqe::KIND_AT).read_volatile() };
        kind & cqe::OWNER == self.owner_at(index)
    }

    fn read(&self, index: u32) -> Cqe {
        let (from, mut entry) = (self.entry(index).cast::<u64>(), Cqe([0; cqe::BYTES]));
        for (at, word) in entry.0.as_chunks_mut().0.iter_mut().enumerate() {
            // SAFETY: the word is aligned, and within the entry.
            *word = unsafe { from.add(at).read_volatile() }.to_ne_bytes();
        }
        entry
    }

    /// Overwrites an entry that is software's.
    fn write(&mut self, index: u32, Cqe(mut bytes): Cqe) {
        bytes[cqe::KIND_AT] = bytes[cqe::KIND_AT] & !cqe::OWNER | self.owner_at(index);
        let to = self.entry(index).cast::<u64>();
        for (at, word) in bytes.as_chunks().0.iter().enumerate() {
            // SAFETY: the word is aligned, and within the entry.
            unsafe { to.add(at).write_volatile(u64::from_ne_bytes(*word)) };
        }
    }
}

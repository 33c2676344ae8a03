//! The ring of a queue pair's send queue (SQ).
//!
//! Indices count blocks and wrap at 16 bits: `oldest..next` is unfinished, and `rung..next` waits
//! for the doorbell. The device never writes the ring, so the WQEs there are the only record
//! of unfinished work that is needed.

use crate::wqe::{self, BLOCKS_MAX, ControlFields, Fence, QpnField, SEGMENTS_PER_BLOCK, Segment};
use crate::{Block, Misfit, Platform};
use core::ptr::NonNull;
use core::slice;
use tidewire_core::driver::{LaneId, Target};
use tidewire_core::memory::{Fault, Memory};

/// Where a queue pair's send ring is.
#[derive(Clone, Copy, Debug)]
pub struct SendLayout {
    /// The ring.
    pub blocks: NonNull<Block>,
    /// Its length: a power of two from 4 to 32768.
    pub block_count: u32,
    /// The send counter: the second word of the queue pair's doorbell record.
    pub record: NonNull<u32>,
    /// The queue pair's number (QPN).
    pub queue_pair: u32,
    /// The index of the next WQE: 0 on a new queue pair. No earlier one may be unfinished.
    pub next_index: u16,
}

/// The send ring of a queue pair.
#[derive(Debug)]
pub struct SendRing {
    blocks: NonNull<Block>,
    /// Where the newest WQE starts.
    last: NonNull<Block>,
    record: NonNull<u32>,
    qpn: QpnField,
    mask: u16,
    oldest: u16,
    rung: u16,
    next: u16,
    /// How many unfinished WQEs are longer than a block, or hold part of the lane's buffer. While
    /// there are none, counting blocks is counting work.
    irregular: u16,
    /// Whether a read or an atomic may be unfinished, with no fence for reads behind it. Nothing
    /// needs to wait for a probe.
    may_await_response: bool,
}

// SAFETY: the memory is this value's alone among CPUs, and belongs to no thread.
unsafe impl Send for SendRing {}

/// The oldest unfinished WQEs, up to one that a CQE names.
#[derive(Debug, Default)]
pub struct FinishedWqes {
    pub units: u16,
    pub frames: u8,
    /// Whether the last WQE is an atomic. No earlier one is.
    pub is_atomic: bool,
    irregular: u16,
    blocks: u16,
}

impl SendRing {
    /// Takes charge of a ring.
    ///
    /// # Safety
    ///
    /// The pointers must be aligned, and valid for as long as the result is used. The ring must be
    /// initialised. Nothing else may write either, and only the device may read them meanwhile.
    ///
    /// Posting work is a safe call, and names any key and address. So the queue pair's keys must
    /// reach no memory that a Rust reference covers while work which names it is unfinished.
    pub unsafe fn new(layout: SendLayout) -> Result<Self, Misfit> {
        let SendLayout { blocks, block_count, record, queue_pair: qpn, next_index: next } = layout;
        Misfit::unless(
            block_count.is_power_of_two() && (BLOCKS_MAX as u32..=1 << 15).contains(&block_count),
            "a send ring's length must be a power of two from 4 to 32768 blocks",
        )?;
        Misfit::unless(qpn < 1 << 24, "a queue pair's number must fit 24 bits")?;
        let (qpn, mask) = (QpnField::new(qpn), (block_count - 1) as u16);
        let (oldest, rung, last) = (next, next, blocks);
        Ok(Self {
            blocks,
            record,
            qpn,
            mask,
            oldest,
            rung,
            next,
            last,
            irregular: 0,
            may_await_response: false,
        })
    }

    pub(crate) fn qpn(&self) -> u32 {
        self.qpn.number()
    }

    pub(crate) fn block_count(&self) -> usize {
        usize::from(self.mask) + 1
    }

    /// Whether a WQE of `segments` after its control segment leaves a block for each of `units` more.
    #[cfg(feature = "dv")]
    pub(crate) fn has_room(&self, segments: usize, units: u16) -> bool {
        let used = usize::from(self.next.wrapping_sub(self.oldest));
        used + (1 + segments).div_ceil(SEGMENTS_PER_BLOCK) + usize::from(units)
            <= self.block_count()
    }

    /// Notes that a read or an atomic is about to be pushed.
    #[inline(always)]
    pub(crate) fn expect_response(&mut self) {
        self.may_await_response = true;
    }

    /// The fence that keeps a write behind all unfinished work, unless it would take both kinds.
    #[inline(always)]
    pub(crate) fn fence_for_write(&mut self) -> Option<Fence> {
        if self.may_await_response { self.find_fence_for_write() } else { Some(Fence::Writes) }
    }

    /// Searches the unfinished WQEs for the fence that a write needs. A read follows all writes
    /// before it, so if the newest WQE is a read, waiting for reads is enough.
    #[cold]
    #[inline(never)]
    fn find_fence_for_write(&mut self) -> Option<Fence> {
        let (mut index, mut fence) = (self.oldest, Some(Fence::Writes));
        while index != self.next {
            // SAFETY: it is in the ring, which only `self` writes.
            let block = unsafe { self.pointer(index).as_ref() };
            if block.awaits_response() {
                fence = Some(Fence::Reads);
            } else if block.waits_for_reads() {
                fence = Some(Fence::Writes);
            } else {
                fence = fence.filter(|&fence| fence == Fence::Writes);
            }
            index = index.wrapping_add(block.blocks());
        }
        self.may_await_response = fence != Some(Fence::Writes);
        fence
    }

    /// Writes a WQE of one block, with `body` after its control segment. The ledger has made sure of room.
    #[inline(always)]
    pub(crate) fn push<const N: usize>(&mut self, command: ControlFields, body: [Segment; N]) {
        const { assert!(N < SEGMENTS_PER_BLOCK) };
        let (index, mut block) = (self.next, self.pointer(self.next));
        let control = command.control(index, self.qpn, 1 + N);
        // SAFETY: it is in the ring, which only `self` writes.
        let Block([head, rest @ ..]) = unsafe { block.as_mut() };
        *head = control;
        if let Some(place) = rest.first_chunk_mut() {
            *place = body;
        }
        // These are stored last, so that they are still in registers for a `ring` that follows.
        (self.last, self.next) = (block, index.wrapping_add(1));
    }

    /// Calls [`Self::push`] for each of `bodies`, in effect, and returns how many there were.
    #[inline(always)]
    pub(crate) fn push_all(
        &mut self,
        command: ControlFields,
        bodies: impl Iterator<Item = [Segment; 2]>,
    ) -> u16 {
        let Self { blocks, mask, qpn, next: first, .. } = *self;
        let mut index = first;
        for body in bodies {
            // SAFETY: the mask keeps it within the ring, which only `self` writes.
            let Block(segments) = unsafe { blocks.add(usize::from(index & mask)).as_mut() };
            (segments[0], [segments[1], segments[2]]) = (command.control(index, qpn, 3), body);
            index = index.wrapping_add(1);
        }
        if index != first {
            (self.last, self.next) = (self.pointer(index.wrapping_sub(1)), index);
        }
        index.wrapping_sub(first)
    }

    /// As [`Self::push`], for a WQE of one block that holds a result word or a staging frame.
    #[inline(always)]
    pub(crate) fn push_holding<const N: usize>(
        &mut self,
        command: ControlFields,
        body: [Segment; N],
    ) {
        self.push(command, body);
        self.irregular += 1;
    }

    /// As [`Self::push`], for an inline write of any length. Its bytes are read straight into the free blocks.
    #[inline(never)]
    pub(crate) fn push_inline_write(
        &mut self,
        command: ControlFields,
        to: Target,
        memory: &impl Memory,
        offset: u64,
        length: u32,
    ) -> Result<(), Fault> {
        let (first, count) = (self.pointer(self.next), 2 + wqe::inline_segments(length));
        let (blocks, mut done) = (count.div_ceil(SEGMENTS_PER_BLOCK) as u16, 0);
        for number in 0..blocks {
            // SAFETY: it is in the ring, which only `self` writes.
            let Block(segments) = unsafe { self.pointer(self.next.wrapping_add(number)).as_mut() };
            let end = SEGMENTS_PER_BLOCK.min(count - usize::from(number) * SEGMENTS_PER_BLOCK);
            let room = match (number, &mut segments[..end]) {
                (0, [control, remote, rest @ ..]) => {
                    (*control, *remote) =
                        (command.control(self.next, self.qpn, count), wqe::remote(to));
                    if rest.is_empty() { &mut [] } else { wqe::begin_inline(rest, length) }
                }
                (_, segments) => segments.as_flattened_mut(),
            };
            let (part, padding) = room.split_at_mut(room.len().min(length as usize - done));
            memory.read(offset.checked_add(done as u64).ok_or(Fault)?, part)?;
            padding.fill(0);
            done += part.len();
        }
        self.irregular += u16::from(blocks > 1);
        (self.last, self.next) = (first, self.next.wrapping_add(blocks));
        Ok(())
    }

    /// As [`Self::push`], for a WQE of any length.
    #[inline(never)]
    pub(crate) fn push_any(&mut self, command: ControlFields, body: &[Segment]) {
        let control = command.control(self.next, self.qpn, 1 + body.len());
        let (first, rest) = body.split_at(body.len().min(SEGMENTS_PER_BLOCK - 1));
        self.last = self.pointer(self.next);
        self.irregular += u16::from(!rest.is_empty());
        let Block([head, tail @ ..]) = self.append();
        *head = control;
        tail[..first.len()].copy_from_slice(first);
        for segments in rest.chunks(SEGMENTS_PER_BLOCK) {
            self.append().0[..segments.len()].copy_from_slice(segments);
        }
    }

    fn append(&mut self) -> &mut Block {
        let mut block = self.pointer(self.next);
        self.next = self.next.wrapping_add(1);
        // SAFETY: it is in the ring, which only `self` writes.
        unsafe { block.as_mut() }
    }

    /// Signals the last WQE, and hands the device all that it hasn't seen.
    #[inline(always)]
    pub(crate) fn ring(&mut self, lane: LaneId, platform: &mut impl Platform) {
        if self.rung.wrapping_add(1) != self.next {
            return self.ring_many(lane, platform);
        }
        let block = self.last;
        self.publish(platform);
        // SAFETY: it is in the ring, which only `self` writes.
        platform.ring_with(lane, slice::from_ref(unsafe { block.as_ref() }), &[]);
    }

    #[cold]
    #[inline(never)]
    fn ring_many(&mut self, lane: LaneId, platform: &mut impl Platform) {
        let (first, blocks) = (self.rung, usize::from(self.next.wrapping_sub(self.rung)));
        if blocks == 0 {
            return;
        }
        self.publish(platform);
        if self.pointer(first) != self.last || blocks > BLOCKS_MAX {
            // SAFETY: it is in the ring, which only `self` writes.
            return platform.ring(lane, unsafe { self.last.as_ref() }.control());
        }
        let front = blocks.min(self.block_count() - usize::from(first & self.mask));
        // SAFETY: the front stops at the end of the ring, and no WQE is longer than the ring.
        let (front, back) = unsafe {
            let part = |index, length| slice::from_raw_parts(self.pointer(index).as_ptr(), length);
            (part(first, front), part(0, blocks - front))
        };
        platform.ring_with(lane, front, back);
    }

    #[inline(always)]
    fn publish(&mut self, platform: &impl Platform) {
        let (record, next) = (self.record, self.next);
        self.rung = next;
        // SAFETY: it is in the ring, which only `self` writes.
        unsafe { self.last.as_mut() }.signal();
        platform.publish();
        // SAFETY: promised to `new`.
        unsafe { record.write_volatile(u32::from(next).to_be()) };
    }

    /// Whether counting unfinished blocks is counting work.
    #[inline(always)]
    pub(crate) fn is_regular(&self) -> bool {
        self.irregular == 0
    }

    /// The blocks from the oldest unfinished one up to and including that at `index`.
    #[inline(always)]
    pub(crate) fn count_to(&self, index: u16) -> u16 {
        index.wrapping_sub(self.oldest).wrapping_add(1)
    }

    #[inline(always)]
    pub(crate) fn retire_regular(&mut self, count: u16) {
        self.oldest = self.oldest.wrapping_add(count);
    }

    /// The work up to the WQE at `index`. `None` if the device cannot have got there: no
    /// unfinished WQE starts there, or an atomic before it has had no CQE.
    pub(crate) fn run_to(&self, index: u16) -> Option<FinishedWqes> {
        let mut run = FinishedWqes::default();
        while run.blocks < self.next.wrapping_sub(self.oldest) && !run.is_atomic {
            let start = self.oldest.wrapping_add(run.blocks);
            // SAFETY: it is in the ring, which only `self` writes.
            let block = unsafe { self.pointer(start).as_ref() };
            run.units += 1;
            run.blocks += block.blocks();
            run.frames += u8::from(block.holds_frame());
            run.is_atomic = block.is_atomic();
            run.irregular += u16::from(block.blocks() > 1 || block.holds_frame() || run.is_atomic);
            if start == index {
                return Some(run);
            }
        }
        None
    }

    pub(crate) fn retire(&mut self, run: &FinishedWqes) {
        self.oldest = self.oldest.wrapping_add(run.blocks);
        self.irregular -= run.irregular;
    }

    #[inline(always)]
    fn pointer(&self, index: u16) -> NonNull<Block> {
        // SAFETY: the mask keeps it within the ring.
        unsafe { self.blocks.add(usize::from(index & self.mask)) }
    }
}

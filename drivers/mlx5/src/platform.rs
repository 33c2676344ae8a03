//! The platform seam: all that the rings need besides memory.

use crate::{Block, barrier};
use core::ptr::NonNull;
use tidewire_core::driver::LaneId;

/// Barriers, doorbells and arming.
///
/// Starting work goes: WQEs, [`publish`](Self::publish), the doorbell record, and then
/// [`ring`](Self::ring) or [`ring_with`](Self::ring_with). Byte arrays are in the device's order.
pub trait Platform {
    /// Makes the device see earlier stores to memory before later ones.
    fn publish(&self);

    /// Called when a CQE has been found valid, before the rest of it, or the data that it
    /// announces, is read.
    fn acquire(&self);

    /// Rings the doorbell of `lane` with the first 8 bytes of its last WQE. The device must not see
    /// that before the doorbell record, or after a later doorbell.
    fn ring(&mut self, lane: LaneId, control: [u8; 8]);

    /// As [`ring`](Self::ring), for exactly one WQE, which BlueFlame may hand over whole. That is
    /// `front`, which is never empty, and then `back`, if it wraps around the end of the ring.
    #[inline(always)]
    fn ring_with(&mut self, lane: LaneId, front: &[Block], back: &[Block]) {
        if let Some(first) = front.first().or(back.first()) {
            self.ring(lane, first.control());
        }
    }

    /// Writes `command` to the completion queue's doorbell, after the doorbell record. Returns
    /// `false` if this platform has no wake-ups.
    fn arm(&mut self, command: [u8; 8]) -> bool;
}

/// The widest store that the processor is known to pass to a device in one piece.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
type MmioWord = core::arch::x86_64::__m128i;
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
type MmioWord = core::arch::aarch64::uint64x2_t;
#[cfg(not(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon"),
)))]
type MmioWord = usize;

/// Memory-mapped doorbells, with the barriers of [`barrier`].
///
/// Every lane rings the same register, as the queue pairs of one thread domain do. Its two
/// BlueFlame buffers are used in turn, whichever lane rings.
#[derive(Debug)]
pub struct Mmio {
    /// The buffer for the next doorbell.
    buffer: NonNull<u8>,
    /// The bits in which the two buffers' addresses differ.
    toggle: usize,
    blue_flame_bytes: usize,
    arming: Option<NonNull<u8>>,
}

// SAFETY: registers belong to no thread, and every write is flushed before its call returns.
unsafe impl Send for Mmio {}

impl Mmio {
    /// Where the completion queue's doorbell is in a page of registers (a UAR).
    pub const ARMING_OFFSET: usize = 0x20;

    /// `blue_flame_bytes` is the size of each of the two buffers at `doorbell`, or 0 to do without.
    ///
    /// # Safety
    ///
    /// While the result is used, `doorbell` must be writable for 8 bytes and for twice
    /// `blue_flame_bytes`, and `arming` for 8. With BlueFlame, `doorbell` and its size must be
    /// multiples of 64; otherwise both registers need only be aligned to 8. With BlueFlame or on a
    /// 32-bit processor, nothing else may write to them at the same time.
    pub unsafe fn new(
        doorbell: NonNull<u8>,
        blue_flame_bytes: usize,
        arming: Option<NonNull<u8>>,
    ) -> Self {
        let first = doorbell.addr().get();
        Self {
            buffer: doorbell,
            toggle: first ^ (first + blue_flame_bytes),
            blue_flame_bytes,
            arming,
        }
    }

    #[inline(always)]
    fn take_buffer(&mut self) -> NonNull<u8> {
        let buffer = self.buffer;
        // SAFETY: that is the other buffer.
        self.buffer =
            unsafe { NonNull::new_unchecked(buffer.as_ptr().map_addr(|at| at ^ self.toggle)) };
        buffer
    }
}

/// Copies blocks to a BlueFlame buffer, and returns the address behind them. The stores must ascend
/// and be whole, which `memcpy` doesn't promise.
///
/// # Safety
///
/// `to` must be aligned to 64, and writable for all of them.
#[inline(always)]
unsafe fn write_blocks(mut to: NonNull<MmioWord>, blocks: &[Block]) -> NonNull<MmioWord> {
    for block in blocks {
        let from = NonNull::from(block).cast::<[MmioWord; 4]>();
        for index in 0..size_of::<Block>() / size_of::<[MmioWord; 4]>() {
            // SAFETY: the pieces are within the block, and the caller answers for `to`.
            unsafe {
                let [first, second, third, fourth] = from.add(index).read();
                to.write_volatile(first);
                to.add(1).write_volatile(second);
                to.add(2).write_volatile(third);
                to.add(3).write_volatile(fourth);
                to = to.add(4);
            }
        }
    }
    to
}

impl Platform for Mmio {
    #[inline(always)]
    fn publish(&self) {
        barrier::to_device();
    }

    #[inline(always)]
    fn acquire(&self) {
        barrier::from_device();
    }

    #[inline(always)]
    fn ring(&mut self, _: LaneId, control: [u8; 8]) {
        // SAFETY: promised to `new`.
        unsafe { write_register(self.take_buffer(), control) }
    }

    #[inline(always)]
    fn ring_with(&mut self, lane: LaneId, front: &[Block], back: &[Block]) {
        let Some(first) = front.first() else { return };
        if size_of_val(front) + size_of_val(back) > self.blue_flame_bytes {
            return self.ring(lane, first.control());
        }
        let to = self.take_buffer().cast::<MmioWord>();
        barrier::write_combining();
        // SAFETY: the blocks fit the buffer, which is aligned to 64.
        unsafe { write_blocks(write_blocks(to, front), back) };
        barrier::write_combining();
    }

    #[inline]
    fn arm(&mut self, command: [u8; 8]) -> bool {
        // SAFETY: promised to `new`.
        self.arming.map(|register| unsafe { write_register(register, command) }).is_some()
    }
}

/// Writes in one store, or on a 32-bit processor in two that ascend.
///
/// # Safety
///
/// `register` must be aligned and writable for 8 bytes.
#[inline(always)]
unsafe fn write_register(register: NonNull<u8>, bytes: [u8; 8]) {
    barrier::write_combining();
    let (words, _) = bytes.as_chunks::<{ size_of::<usize>() }>();
    for (index, word) in words.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { register.cast::<usize>().add(index).write_volatile(usize::from_ne_bytes(*word)) }
    }
    barrier::write_combining();
}

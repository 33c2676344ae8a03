//! The format of work queue entries (WQEs). Every field is big-endian.
//!
//! A WQE is a control segment and then others, 16 bytes each, and starts on a 64-byte block.

use static_assertions::const_assert_eq;
use tidewire_core::driver::{Span, Target};
use tidewire_core::memory::{Atomic, Fault, Memory};

pub type Segment = [u8; SEGMENT_BYTES];

pub const SEGMENT_BYTES: usize = 16;
pub const SEGMENTS_PER_BLOCK: usize = 4;
/// The length field that comes before inline data.
pub const INLINE_HEADER_BYTES: usize = 4;
/// The blocks of the longest WQE: an inline write of the longest kind.
pub const BLOCKS_MAX: usize = blocks_for_inline(tidewire_rc::INLINE_BYTES_MAX);

const INLINE: u32 = 1 << 31;
const SIGNALLED: u8 = 0x08;
const OPCODE_AT: usize = 3;
const SEGMENTS_AT: usize = 7;
const FLAGS_AT: usize = 11;

/// The data segment that ends a receive WQE's list of buffers before the WQE is full. It has the
/// invalid lkey.
pub const END_OF_LIST: Segment = data(Span { address: 0, length: 0, key: 0x100 });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Write = 0x08,
    Send = 0x0a,
    Read = 0x10,
    CompareSwap = 0x11,
    FetchAdd = 0x12,
}

/// What a WQE waits for. The values share a field, so a WQE has only one. They are in the
/// device's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Fence {
    None = 0,
    /// The WQE waits for earlier writes, if the device would place them out of order. This is
    /// called strong order.
    Writes = 0x60_u32.to_be(),
    /// The WQE waits for earlier reads and atomics. It is what libmlx5 makes of `IBV_SEND_FENCE`.
    Reads = 0x80_u32.to_be(),
}

/// What the control segment says, apart from the WQE's place and size.
#[derive(Clone, Copy, Debug)]
pub struct ControlFields {
    pub opcode: Opcode,
    pub fence: Fence,
}

impl ControlFields {
    /// The command of a read or an atomic, which follows earlier writes without a fence.
    #[inline(always)]
    pub const fn fetching(opcode: Opcode, fenced: bool) -> Self {
        Self { opcode, fence: if fenced { Fence::Reads } else { Fence::None } }
    }

    #[inline(always)]
    pub fn is_atomic(self) -> bool {
        matches!(self.opcode, Opcode::CompareSwap | Opcode::FetchAdd)
    }

    /// The control segment of a WQE of `segments` in all. Atomics are always signalled.
    #[inline(always)]
    pub fn control(self, index: u16, qpn: QpnField, segments: usize) -> Segment {
        let size = u32::from_ne_bytes([0, 0, 0, segments as u8]);
        let signal = if self.is_atomic() { u32::from(SIGNALLED).to_be() } else { 0 };
        // Each word is in the device's order already, so this only lays them side by side.
        let first = (u32::from(index) << 8 | self.opcode as u32).swap_bytes();
        let (second, third) = ((qpn.0 | size).to_le(), (self.fence as u32 | signal).to_le());
        (u128::from(first) | u128::from(second) << 32 | u128::from(third) << 64).to_le_bytes()
    }
}

/// A queue pair's number as a control segment holds it, converted once.
#[derive(Clone, Copy, Debug)]
pub struct QpnField(u32);

impl QpnField {
    pub fn new(number: u32) -> Self {
        Self((number << 8).to_be())
    }

    pub fn number(self) -> u32 {
        u32::from_be(self.0) >> 8
    }
}

/// 64 bytes of a send ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct Block(pub [[u8; 16]; 4]);

const_assert_eq!(size_of::<Block>(), 64);
const_assert_eq!(BLOCKS_MAX, 4);

/// These read the first block of a WQE.
impl Block {
    /// The 8 bytes with which a doorbell is rung for the WQE that starts here.
    #[inline(always)]
    pub fn control(&self) -> [u8; 8] {
        self.0[0].as_chunks().0[0]
    }

    /// Asks for a CQE.
    #[inline(always)]
    pub(crate) fn signal(&mut self) {
        self.0[0][FLAGS_AT] |= SIGNALLED;
    }

    pub(crate) fn blocks(&self) -> u16 {
        usize::from(self.0[0][SEGMENTS_AT]).div_ceil(SEGMENTS_PER_BLOCK).clamp(1, BLOCKS_MAX) as u16
    }

    pub(crate) fn is_atomic(&self) -> bool {
        [Opcode::CompareSwap as u8, Opcode::FetchAdd as u8].contains(&self.0[0][OPCODE_AT])
    }

    /// Whether it is a read or an atomic.
    pub(crate) fn awaits_response(&self) -> bool {
        self.0[0][OPCODE_AT] >= Opcode::Read as u8
    }

    pub(crate) fn waits_for_reads(&self) -> bool {
        self.0[0][FLAGS_AT] & u32::from_be(Fence::Reads as u32) as u8 != 0
    }

    /// Whether it sends a message that is not inline.
    pub(crate) fn holds_frame(&self) -> bool {
        self.0[0][OPCODE_AT] == Opcode::Send as u8 && self.0[1][0] & INLINE.to_be_bytes()[0] == 0
    }
}

// Makes a segment of two words. It is not inlined on a RISC-V processor with no instruction for
// swapping bytes, where each copy takes over 100 bytes of code.
#[cfg_attr(all(target_arch = "riscv64", not(target_feature = "zbb")), inline(never))]
#[cfg_attr(not(all(target_arch = "riscv64", not(target_feature = "zbb"))), inline(always))]
const fn segment(first: u64, second: u64) -> Segment {
    ((first as u128) << 64 | second as u128).to_be_bytes()
}

#[inline(always)]
pub const fn remote(at: Target) -> Segment {
    segment(at.address, (at.key as u64) << 32)
}

/// The data segment of a span: its length, lkey and address. The span must not be empty, since the
/// device reads a length of 0 as 2 GiB.
#[inline(always)]
pub const fn data(span: Span) -> Segment {
    segment((span.length as u64) << 32 | span.key as u64, span.address)
}

#[inline(always)]
pub const fn atomic(atomic: Atomic) -> (Opcode, Segment) {
    match atomic {
        Atomic::FetchAdd(addend) => (Opcode::FetchAdd, segment(addend, 0)),
        Atomic::CompareSwap { expected, desired } => {
            (Opcode::CompareSwap, segment(desired, expected))
        }
    }
}

/// How many segments `length` inline bytes take. A length of 0 takes none.
#[inline(always)]
pub const fn inline_segments(length: u32) -> usize {
    if length == 0 { 0 } else { (INLINE_HEADER_BYTES + length as usize).div_ceil(SEGMENT_BYTES) }
}

/// The blocks of an inline write. No other WQE is longer, since no message frame is.
pub const fn blocks_for_inline(length: u32) -> usize {
    (2 + inline_segments(length)).div_ceil(SEGMENTS_PER_BLOCK)
}

/// Starts inline data in `segments`, which must have room, and returns all that follows its header.
#[inline(always)]
pub fn begin_inline(segments: &mut [Segment], length: u32) -> &mut [u8] {
    let (header, bytes) = segments.as_flattened_mut().split_at_mut(INLINE_HEADER_BYTES);
    header.copy_from_slice(&(INLINE | length).to_be_bytes());
    bytes
}

/// The 8 bytes at `offset`, as inline data.
#[inline(always)]
pub fn word(memory: &impl Memory, offset: u64) -> Result<Segment, Fault> {
    let mut word = [0; 8];
    memory.read(offset, &mut word)?;
    let ([h0, h1, h2, h3], [a, b, c, d, e, f, g, h]) = ((INLINE | 8).to_be_bytes(), word);
    Ok([h0, h1, h2, h3, a, b, c, d, e, f, g, h, 0, 0, 0, 0])
}

//! Rings over plain memory, for tests that play the device.

use std::ptr::NonNull;
use tidewire_conformance::{HeapMemory, Posting};
use tidewire_core::driver::{Fabric, LaneId, Target};
use tidewire_mlx5::*;

pub const PROBE: Target = Target { address: 0x0123_4567_89ab_cde8, key: 0x5151 };
pub const BUFFER_ADDRESS: u64 = 0x7000_0000_0000;
pub const BUFFER_KEY: u32 = 0xb0ff;
pub const DEPTH: u16 = 8;

/// Memory that both the driver and the test reach through raw pointers, and that is never freed.
#[derive(Clone, Copy)]
pub struct Area {
    start: NonNull<u8>,
    bytes: usize,
}

impl Area {
    pub fn new(bytes: usize) -> Self {
        let blocks = Vec::leak(vec![Block::default(); bytes.div_ceil(64)]);
        Self { start: NonNull::from(blocks).cast(), bytes }
    }

    /// # Safety
    ///
    /// The bytes must stay valid while the result is used, and no other thread may access them.
    pub unsafe fn at<T>(start: NonNull<T>, bytes: usize) -> Self {
        Self { start: start.cast(), bytes }
    }

    pub fn pointer<T>(self, offset: usize) -> NonNull<T> {
        assert!(offset < self.bytes);
        // SAFETY: it is within the area.
        unsafe { self.start.add(offset).cast() }
    }

    pub fn read(self) -> Vec<u8> {
        // SAFETY: the area is valid, and nothing writes it during the copy.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.bytes) }.to_vec()
    }

    /// The big-endian word at `offset`.
    pub fn word(self, offset: usize) -> u32 {
        u32::from_be_bytes(self.read()[offset..][..4].try_into().unwrap())
    }

    pub fn write(self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.bytes);
        // SAFETY: it is within the area, to which no reference is held.
        unsafe { self.start.add(offset).as_ptr().copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub fn fill(self, byte: u8) {
        self.write(0, &vec![byte; self.bytes]);
    }
}

/// A CQE, but for its owner bit.
#[derive(Clone, Copy)]
pub struct Cqe(pub [u8; 64]);

impl Cqe {
    pub fn sent(queue_pair: u32, index: u16) -> Self {
        let mut bytes = [0; 64];
        bytes[56..60].copy_from_slice(&(0x08 << 24 | queue_pair).to_be_bytes());
        bytes[60..62].copy_from_slice(&index.to_be_bytes());
        Self(bytes)
    }

    pub fn received(queue_pair: u32, length: u32) -> Self {
        Self::sent(queue_pair, 0).with(44, &length.to_be_bytes()).with(63, &[2 << 4])
    }

    pub fn send_failed(queue_pair: u32, index: u16, vendor_code: u8, syndrome: u8) -> Self {
        Self::sent(queue_pair, index).with(54, &[vendor_code, syndrome]).with(63, &[13 << 4])
    }

    pub fn receive_flushed(queue_pair: u32) -> Self {
        Self::send_failed(queue_pair, 0, 0xf9, 0x05).with(63, &[14 << 4])
    }

    pub fn with(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }
}

/// The device's end of a completion ring.
pub struct Producer {
    entries: Area,
    pub record: Area,
    pub layout: CompletionLayout,
}

impl Producer {
    pub fn new(entry_count: u32, entry_bytes: u32, number: u32, next_index: u32) -> Self {
        let entries = Area::new((entry_count * entry_bytes) as usize).pointer(0);
        let record = Area::new(8).pointer(0);
        let layout =
            CompletionLayout { entries, entry_count, entry_bytes, record, number, next_index };
        // SAFETY: the memory is never freed.
        unsafe { Self::of(layout) }
    }

    /// # Safety
    ///
    /// As for [`Area::at`], with the memory that `layout` describes.
    pub unsafe fn of(layout: CompletionLayout) -> Self {
        let bytes = (layout.entry_count * layout.entry_bytes) as usize;
        // SAFETY: the caller's promise.
        let (entries, record) =
            unsafe { (Area::at(layout.entries, bytes), Area::at(layout.record, 8)) };
        Self { entries, record, layout }
    }

    pub fn push(&mut self, Cqe(mut bytes): Cqe) {
        let CompletionLayout { entry_count, entry_bytes, next_index, .. } = self.layout;
        bytes[63] = bytes[63] & !1 | u8::from(next_index & entry_count != 0);
        self.entries.write(((next_index % entry_count + 1) * entry_bytes - 64) as usize, &bytes);
        self.layout.next_index = next_index.wrapping_add(1);
    }
}

/// The memory of one lane.
#[derive(Clone, Copy)]
pub struct Queues {
    pub number: u32,
    pub send: Area,
    pub receive: Area,
    pub record: Area,
    pub buffer: Area,
}

impl Queues {
    pub fn new(number: u32, send_blocks: usize, receive_entry_bytes: usize) -> Self {
        let (send, receive) = (Area::new(send_blocks * 64), Area::new(32 * receive_entry_bytes));
        Self { number, send, receive, record: Area::new(8), buffer: Area::new(LaneBuffer::BYTES) }
    }

    pub fn lane_buffer(&self) -> LaneBuffer {
        // SAFETY: the memory is never freed, and tests touch it only between calls.
        unsafe { LaneBuffer::new(self.buffer.pointer(0), BUFFER_ADDRESS, BUFFER_KEY) }
    }
}

/// A rail, and the device's end of its completion ring.
pub struct Plain<P> {
    pub rings: Rings<P, Box<[Slot]>>,
    pub device: Producer,
}

impl<P: Platform> Plain<P> {
    pub fn new(platform: P, device: Producer, lanes: usize) -> Self {
        let (inline_bytes_max, transfer_bytes_max) = (220, u32::MAX);
        let limits =
            Limits { fabric: Fabric::ROCE, atomics: true, inline_bytes_max, transfer_bytes_max };
        // SAFETY: the memory is never freed, and tests touch it only between calls.
        let completions = unsafe { CompletionRing::new(device.layout) }.unwrap();
        let slots = (0..lanes).map(|_| Slot::EMPTY).collect();
        Self { rings: Rings::new(platform, completions, slots, DEPTH, limits).unwrap(), device }
    }

    /// Attaches and connects a lane whose first WQE gets `next_index`.
    pub fn open(&mut self, lane: LaneId, queues: &Queues, next_index: u16) -> Result<(), Misfit> {
        let send = SendLayout {
            blocks: queues.send.pointer(0),
            block_count: queues.send.bytes as u32 / 64,
            record: queues.record.pointer(4),
            queue_pair: queues.number,
            next_index,
        };
        let receive = ReceiveLayout {
            entries: queues.receive.pointer(0),
            entry_count: 32,
            entry_bytes: queues.receive.bytes as u32 / 32,
            record: queues.record.pointer(0),
            next_index: 0,
        };
        // SAFETY: the memory is never freed, and tests touch it only between calls.
        let (send, receive) = unsafe { (SendRing::new(send)?, ReceiveRing::new(receive)?) };
        self.rings.attach(lane, send, receive, queues.lane_buffer())?;
        self.rings.connect(lane, PROBE);
        Ok(())
    }

    pub fn driver(&mut self) -> &mut dyn Posting<HeapMemory> {
        &mut self.rings
    }
}

/// Work of any kind, with the lengths that matter well represented.
pub fn random_work<'a>(
    random: &mut fastrand::Rng,
    memory: &'a HeapMemory,
    bytes: &'a [u8],
) -> tidewire_core::driver::Work<'a, HeapMemory> {
    use tidewire_core::driver::{Payload, Span, Work};
    use tidewire_core::memory::Atomic;

    let lengths = [0, 8, random.u32(..=32), random.u32(..=220), random.u32(..=1024)];
    let (length, offset) = (lengths[random.usize(..5)], random.u64(..1024));
    let at = Target { address: random.u64(..), key: random.u32(..) };
    let span =
        Span { address: random.u64(..), length: length << random.u32(..=20), key: random.u32(..) };
    let (first, second) = (random.u64(..), random.u64(..));
    let header = &bytes[offset as usize..][..random.usize(..=63)];
    match random.u8(..10) {
        0 => Work::Write { from: span, to: at },
        1 => Work::Read { from: at, to: span },
        2 => Work::Atomic { at, atomic: Atomic::FetchAdd(first) },
        3 => Work::Atomic { at, atomic: Atomic::CompareSwap { expected: first, desired: second } },
        4 => Work::Probe,
        5 => Work::Send { header, payload: Payload::Bytes(&bytes[..length as usize]) },
        6 => Work::Send { header, payload: Payload::Region { memory, offset, length } },
        _ => Work::WriteInline { memory, offset, length: length.min(220), to: at },
    }
}

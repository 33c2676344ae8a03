//! The program's memory, as a device reaches it.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering, fence};

pub fn page_bytes() -> u64 {
    // SAFETY: the call takes only an integer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// A range of memory that the program has handed to the kernel or the device.
///
/// The program may use it at the same time, so no Rust reference to its plain bytes is ever made.
#[derive(Clone, Copy)]
pub struct Span {
    address: usize,
    bytes: usize,
}

impl Span {
    /// # Safety
    ///
    /// The range must stay mapped, and writable if it is written, for as long as this span or any
    /// part of it is used.
    pub unsafe fn new(address: u64, bytes: usize) -> Self {
        Self { address: address as usize, bytes }
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// The numbers of the pages that it touches.
    pub fn pages(self) -> Range<u64> {
        let (start, end) = (self.address as u64, (self.address + self.bytes) as u64);
        start / page_bytes()..end.div_ceil(page_bytes())
    }

    pub fn try_part(self, offset: usize, bytes: usize) -> Option<Self> {
        (offset.checked_add(bytes)? <= self.bytes)
            .then(|| Self { address: self.address + offset, bytes })
    }

    pub fn part(self, offset: usize, bytes: usize) -> Self {
        self.try_part(offset, bytes).expect("the part lies inside the span")
    }

    /// Both spans as one, if the other starts where this one ends.
    pub fn join(self, next: Self) -> Option<Self> {
        (self.address + self.bytes == next.address)
            .then_some(Self { bytes: self.bytes + next.bytes, ..self })
    }

    pub fn after(self, offset: usize) -> Self {
        self.part(offset, self.bytes - offset)
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = vec![0; self.bytes];
        // SAFETY: the span is mapped, and the new vector is as long as it and apart from it.
        unsafe { ptr::copy_nonoverlapping(self.pointer(), bytes.as_mut_ptr(), self.bytes) };
        bytes
    }

    /// Writes to the start of the span.
    pub fn write(self, bytes: &[u8]) {
        // SAFETY: the slice outlives the copy, which only reads it.
        let source = unsafe { Self::new(bytes.as_ptr().expose_provenance() as u64, bytes.len()) };
        self.copy_from(source);
    }

    /// Copies to the start of the span. The bytes become visible after those of earlier copies,
    /// and an aligned 8-byte word is stored exactly once and whole, since programs poll such words.
    pub fn copy_from(self, source: Self) {
        let target = self.part(0, source.bytes);
        fence(Ordering::Release);
        if target.bytes == 8 && target.address.is_multiple_of(8) {
            let word = if source.address.is_multiple_of(8) {
                source.word(0).load(Ordering::Acquire)
            } else {
                // SAFETY: the source is mapped and 8 bytes long.
                unsafe { source.pointer().cast::<u64>().read_unaligned() }
            };
            target.word(0).store(word, Ordering::Release);
        } else if target.bytes != 0 {
            // SAFETY: both spans are mapped and equally long, and `copy` lets them overlap.
            unsafe { ptr::copy(source.pointer(), target.pointer(), target.bytes) };
        }
    }

    /// Reads a big-endian doorbell record, before any later read of what it announces.
    pub fn record(self, offset: usize) -> u32 {
        // SAFETY: the field is mapped and aligned, and the reference ends with this statement.
        u32::from_be(unsafe { AtomicU32::from_ptr(self.field(offset)) }.load(Ordering::Acquire))
    }

    /// Stores a byte after every earlier write.
    pub fn publish(self, offset: usize, byte: u8) {
        // SAFETY: the field is mapped, and the reference ends with this statement.
        unsafe { AtomicU8::from_ptr(self.field(offset)) }.store(byte, Ordering::Release);
    }

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the field is aligned, and mapped while the span is in use.
        unsafe { AtomicU64::from_ptr(self.field(offset)) }
    }

    fn field<T>(self, offset: usize) -> *mut T {
        let field = self.part(offset, size_of::<T>()).pointer().cast::<T>();
        assert!(field.is_aligned(), "{field:p} is not aligned to {} bytes", align_of::<T>());
        field
    }

    fn pointer(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

/// The bytes of one message: held by value, or still in the program's memory.
pub enum Payload {
    Bytes(Vec<u8>),
    Memory(Vec<Span>),
}

impl Payload {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Memory(spans) => spans.iter().map(|span| span.bytes).sum(),
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::Memory(spans) => {
                spans.iter().map(|span| span.to_vec()).collect::<Vec<_>>().concat()
            }
        }
    }

    /// The bytes as they are now, whatever the program does to its memory afterwards.
    pub fn fetch(self) -> Self {
        match self {
            Self::Bytes(_) => self,
            Self::Memory(_) => Self::Bytes(self.to_vec()),
        }
    }

    pub fn part(&self, mut offset: usize, mut bytes: usize) -> Self {
        match self {
            Self::Bytes(all) => Self::Bytes(all[offset..][..bytes].into()),
            Self::Memory(spans) => {
                let share = |span: &Span| {
                    let skipped = offset.min(span.bytes);
                    let taken = bytes.min(span.bytes - skipped);
                    (offset, bytes) = (offset - skipped, bytes - taken);
                    span.part(skipped, taken)
                };
                Self::Memory(spans.iter().map(share).collect())
            }
        }
    }

    /// Fills the targets in order. Together they must have room for the whole payload.
    pub fn scatter(&self, targets: &[Span]) {
        let mut targets = targets.iter().copied();
        let mut room = Span { address: 0, bytes: 0 };
        let mut take_room = |bytes_max: usize| {
            while room.bytes == 0 {
                room = targets.next().expect("the targets have room for the payload");
            }
            let taken = room.part(0, bytes_max.min(room.bytes));
            room = room.after(taken.bytes);
            taken
        };
        match self {
            Self::Bytes(bytes) => {
                let mut rest = bytes.as_slice();
                while !rest.is_empty() {
                    let target = take_room(rest.len());
                    target.write(&rest[..target.bytes]);
                    rest = &rest[target.bytes..];
                }
            }
            Self::Memory(spans) => {
                for mut rest in spans.iter().copied() {
                    while rest.bytes != 0 {
                        let target = take_room(rest.bytes);
                        target.copy_from(rest.part(0, target.bytes));
                        rest = rest.after(target.bytes);
                    }
                }
            }
        }
    }
}

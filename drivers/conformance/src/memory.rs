//! Memory that threads and devices can share.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, OnceLock};

use tidewire_core::memory::{Atomic, Fault, Memory};

use crate::far_memory::FarMemory;

const WORD_BYTES: usize = size_of::<u64>();
const PAGE_BYTES: usize = 4096;
const PAGE_WORDS: usize = PAGE_BYTES / WORD_BYTES;

#[repr(C, align(4096))]
struct Page([AtomicU64; PAGE_WORDS]);

/// Page-aligned heap memory. Clones share the bytes.
///
/// Every access is atomic, word by word, so any number of threads may use it at once.
#[derive(Clone)]
pub struct HeapMemory {
    pages: Arc<[Page]>,
    length: usize,
    far: Arc<OnceLock<FarMemory>>,
}

impl HeapMemory {
    /// `length` bytes of zeros.
    pub fn new(length: usize) -> Self {
        let page = |_| Page([const { AtomicU64::new(0) }; PAGE_WORDS]);
        let pages = (0..length.div_ceil(PAGE_BYTES).max(1)).map(page).collect();
        Self { pages, length, far: Arc::default() }
    }

    /// The first byte, for registering with a device. It may be written through, and stays valid
    /// while any clone lives.
    pub fn as_ptr(&self) -> *mut u8 {
        self.pages.as_ptr().cast_mut().cast()
    }

    /// The address of [`as_ptr`](Self::as_ptr).
    pub fn address(&self) -> u64 {
        self.as_ptr().expose_provenance() as u64
    }

    /// The number of bytes.
    pub fn length(&self) -> usize {
        self.length
    }

    /// A copy of all the bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.length];
        self.read(0, &mut bytes).expect("the whole is in bounds");
        bytes
    }

    /// Makes all later accesses go to memory in another process.
    pub(crate) fn stand_for(&self, far: FarMemory) {
        assert!(self.far.set(far).is_ok(), "memory is registered with a far process once");
    }

    pub(crate) fn far(&self) -> Option<&FarMemory> {
        self.far.get()
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.pages[offset / PAGE_BYTES].0[offset % PAGE_BYTES / WORD_BYTES]
    }

    fn checked(&self, offset: u64, length: usize) -> Result<usize, Fault> {
        let start = usize::try_from(offset).map_err(|_| Fault)?;
        start.checked_add(length).filter(|&end| end <= self.length).map(|_| start).ok_or(Fault)
    }

    /// Visits each word of a range, with the bytes concerned within the word and within the range.
    fn for_each_word(
        &self,
        offset: u64,
        length: usize,
        mut visit: impl FnMut(&AtomicU64, Range<usize>, Range<usize>),
    ) -> Result<(), Fault> {
        let start = self.checked(offset, length)?;
        let mut done = 0;
        while done < length {
            let skip = (start + done) % WORD_BYTES;
            let part = (WORD_BYTES - skip).min(length - done);
            visit(self.word(start + done), skip..skip + part, done..done + part);
            done += part;
        }
        Ok(())
    }
}

fn update(word: &AtomicU64, change: impl Fn(u64) -> u64) -> u64 {
    let (Ok(old) | Err(old)) = word.fetch_update(AcqRel, Acquire, |old| Some(change(old)));
    old
}

impl Memory for HeapMemory {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        if let Some(far) = self.far() {
            return far.read(offset, into);
        }
        self.for_each_word(offset, into.len(), |word, in_word, in_range| {
            into[in_range].copy_from_slice(&word.load(Acquire).to_ne_bytes()[in_word]);
        })
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        if let Some(far) = self.far() {
            return far.write(offset, from);
        }
        self.for_each_word(offset, from.len(), |word, in_word, in_range| {
            let part = &from[in_range];
            if let Ok(whole) = part.try_into() {
                return word.store(u64::from_ne_bytes(whole), Release);
            }
            update(word, |old| {
                let mut bytes = old.to_ne_bytes();
                bytes[in_word.clone()].copy_from_slice(part);
                u64::from_ne_bytes(bytes)
            });
        })
    }

    fn cells(&self) -> Option<&[AtomicU8]> {
        // SAFETY: the pages are atomics, and hold `length` bytes.
        self.far()
            .is_none()
            .then(|| unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), self.length) })
    }

    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault> {
        if let Some(far) = self.far() {
            return far.apply(offset, atomic);
        }
        let start = self.checked(offset, WORD_BYTES)?;
        if start % WORD_BYTES != 0 {
            return Err(Fault);
        }
        Ok(update(self.word(start), |old| atomic.applied_to(old)))
    }
}

impl fmt::Debug for HeapMemory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "HeapMemory({} bytes at {:p})", self.length, self.as_ptr())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unaligned_write_across_pages_spares_its_neighbours() {
        let memory = HeapMemory::new(2 * PAGE_BYTES);
        let mut expected = vec![7; 2 * PAGE_BYTES];
        memory.write(0, &expected).unwrap();
        memory.clone().write(4085, &[1; 22]).unwrap();
        expected[4085..4107].fill(1);
        assert_eq!(memory.to_vec(), expected);
        assert_eq!(memory.address() % 4096, 0);
    }

    #[test]
    fn accesses_out_of_bounds_and_misaligned_atomics_fault() {
        let memory = HeapMemory::new(20);
        assert_eq!(memory.write(13, &[0; 8]), Err(Fault));
        assert_eq!(memory.read(u64::MAX, &mut [0; 2]), Err(Fault));
        assert_eq!(memory.apply(4, Atomic::FetchAdd(1)), Err(Fault));
        assert_eq!(memory.apply(16, Atomic::FetchAdd(1)), Err(Fault));
        assert_eq!(memory.apply(8, Atomic::FetchAdd(1)), Ok(0));
    }
}

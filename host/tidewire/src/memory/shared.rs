//! Memory that devices and other threads may write at any time.
//!
//! No Rust reference to it is ever made, except to atomics. Longer copies go through a call
//! that the compiler cannot see into, so it can assume nothing about the bytes: to Rust, that call
//! is a run of relaxed atomic accesses. A copy that races with a write gets some mix of old and new.

use crate::Atomic;
use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use tidewire_core::memory::Fault;
use tidewire_shm::{acquire, copy_bytes};

#[derive(Clone)]
pub(super) struct Shared {
    start: NonNull<u8>,
    length: usize,
    /// The first offset at which 8 bytes no longer fit.
    words_end: u64,
    owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: every access to the bytes is atomic or opaque, and the owner is `Send` and `Sync`.
unsafe impl Send for Shared {}
// SAFETY: every access to the bytes is atomic or opaque, also through a shared reference.
unsafe impl Sync for Shared {}

impl Shared {
    /// # Safety
    ///
    /// The bytes must be readable while any clone is used, and writable unless none of them writes.
    /// Nothing may hold a Rust reference to them that a concurrent read or write would violate.
    pub unsafe fn new(
        start: NonNull<u8>,
        length: usize,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        Self { start, length, words_end: length.saturating_sub(7) as u64, owner }
    }

    pub fn empty() -> Self {
        Self { start: NonNull::dangling(), length: 0, words_end: 0, owner: Arc::new(()) }
    }

    pub const fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub const fn owner(&self) -> &Arc<dyn Any + Send + Sync> {
        &self.owner
    }

    pub const fn length(&self) -> usize {
        self.length
    }

    #[inline(always)]
    fn load(&self, offset: u64) -> Option<u64> {
        self.word(offset).map(acquire)
    }

    /// An aligned word is read in one piece.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        let from = self.range(offset, into.len()).ok_or(Fault)?;
        match (into.len() == 8).then(|| self.load(offset)).flatten() {
            Some(value) => into.copy_from_slice(&value.to_ne_bytes()),
            // SAFETY: `range` checked one side, and the other is a slice.
            None => unsafe { copy_bytes(from, into.as_mut_ptr(), into.len()) },
        }
        Ok(())
    }

    /// An aligned word is written in one piece.
    pub fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        let to = self.range(offset, from.len()).ok_or(Fault)?;
        match (from.try_into(), self.word(offset)) {
            (Ok(bytes), Some(word)) => word.store(u64::from_ne_bytes(bytes), Release),
            // SAFETY: `range` checked one side, and the other is a slice.
            _ => unsafe { copy_bytes(from.as_ptr(), to, from.len()) },
        }
        Ok(())
    }

    pub fn cells(&self) -> &[AtomicU8] {
        // SAFETY: the bytes are readable while `self` is used, and atomics may change at any time.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.length) }
    }

    pub fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault> {
        let word = self.word(offset).ok_or(Fault)?;
        Ok(match atomic {
            Atomic::FetchAdd(addend) => word.fetch_add(addend, AcqRel),
            Atomic::CompareSwap { expected, desired } => {
                word.compare_exchange(expected, desired, AcqRel, Acquire).unwrap_or_else(|old| old)
            }
        })
    }

    pub fn copy_to(
        &self,
        offset: u64,
        other: &Self,
        other_offset: u64,
        length: usize,
    ) -> Result<(), Fault> {
        let (from, to) =
            self.range(offset, length).zip(other.range(other_offset, length)).ok_or(Fault)?;
        match (self.load(offset).filter(|_| length == 8), other.word(other_offset)) {
            (Some(value), Some(word)) => word.store(value, Release),
            // SAFETY: `range` checked both sides.
            _ => unsafe { copy_bytes(from, to, length) },
        }
        Ok(())
    }

    #[inline(always)]
    fn range(&self, offset: u64, length: usize) -> Option<*mut u8> {
        let offset = usize::try_from(offset).ok()?;
        (offset.checked_add(length)? <= self.length)
            .then(|| self.start.as_ptr().wrapping_add(offset))
    }

    /// The word at `offset`, if that is in bounds and aligned.
    #[inline(always)]
    pub fn word(&self, offset: u64) -> Option<&AtomicU64> {
        if offset >= self.words_end {
            return None;
        }
        // SAFETY: the 8 bytes at this offset are in bounds.
        let word = unsafe { self.start.add(offset as usize) }.cast::<AtomicU64>();
        if !word.is_aligned() {
            return None;
        }
        // SAFETY: the word is aligned, and `self` keeps it allocated.
        Some(unsafe { word.as_ref() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Bytes;

    #[test]
    fn accesses_out_of_bounds_and_misaligned_atomics_fault() {
        let memory = Bytes::allocate(20).unwrap().shared;
        assert_eq!(memory.write(13, &[0; 8]), Err(Fault));
        assert_eq!(memory.read(u64::MAX, &mut [0; 2]), Err(Fault));
        assert_eq!(memory.copy_to(0, &memory, 1, 20), Err(Fault));
        assert_eq!(memory.apply(4, Atomic::FetchAdd(1)), Err(Fault));
        assert_eq!(memory.apply(16, Atomic::FetchAdd(1)), Err(Fault));
        assert_eq!(memory.write(20, &[]), Ok(()));
    }

    #[test]
    fn words_and_unaligned_bytes_agree() {
        let (memory, mut read) = (Bytes::allocate(24).unwrap().shared, [0; 8]);
        memory.write(3, b"abcdefgh").unwrap();
        memory.copy_to(3, &memory, 16, 8).unwrap();
        memory.read(16, &mut read).unwrap();
        assert_eq!(&read, b"abcdefgh");
        let swap = Atomic::CompareSwap { expected: u64::from_ne_bytes(read), desired: 7 };
        assert_eq!([(); 2].map(|()| memory.apply(16, swap)), [Ok(u64::from_ne_bytes(read)), Ok(7)]);
    }
}

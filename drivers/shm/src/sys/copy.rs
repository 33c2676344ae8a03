//! Accesses to memory that other processes may write at any time.
//!
//! Each is ordered after the loads and stores before it, except that a load may pass a store. An
//! aligned word moves in one piece. Anything else goes through a call that the compiler cannot see
//! into, which to Rust is a run of relaxed atomic accesses.

use crate::sys::mapping::acquire;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};
use tidewire_core::memory::{Atomic, Fault, Memory};

pub(crate) const WORD_BYTES: usize = size_of::<u64>();
/// The longest transfer. It is short enough that one copy does not keep a worker from its other
/// work for long.
pub(crate) const TRANSFER_BYTES_MAX: u32 = 1 << 20;

/// The slow distances between the page offsets of a copy's source and its target. glibc copies more
/// than 2 KiB with `rep movsb`, which on AMD's Zen 3 has a tenth of its speed at these distances. A
/// copy from a mapping to a buffer from `malloc` has such a distance.
const SLOW_SKEWS: Range<usize> = 1..32;
const PAGE_BYTES: usize = 4096;
/// A copy with one of the [`SLOW_SKEWS`] is made in steps of this length.
const SKEWED_STEP_BYTES: usize = 2 << 10;

static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
    libc::memmove;

#[inline(always)]
pub(crate) fn is_aligned(place: *const u8) -> bool {
    place.cast::<AtomicU64>().is_aligned()
}

/// # Safety
///
/// Both ranges must be mapped, `to` for writing, and no plain reference may cover `to`.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    if length == WORD_BYTES && is_aligned(from) {
        // SAFETY: the word is aligned, and the caller answers for both ranges.
        unsafe { store(acquire(&*from.cast()), to) }
    } else {
        // SAFETY: the caller's promise.
        unsafe { copy_bytes(from, to, length) }
    }
}

/// Makes each copy, given as two offsets and a length, until one is out of bounds or longer than a
/// lane takes. Returns how many it has made.
///
/// # Safety
///
/// Both regions, each given as a start and a length, must meet the conditions of [`copy`].
#[inline(always)]
pub(crate) unsafe fn copy_all(
    (from, from_bytes): (*mut u8, usize),
    (to, to_bytes): (*mut u8, usize),
    copies: impl ExactSizeIterator<Item = (u64, u64, u64)>,
) -> usize {
    let (longest, count) =
        (from_bytes.min(to_bytes).min(TRANSFER_BYTES_MAX as usize) as u64, copies.len());
    let are_aligned = is_aligned(from) && is_aligned(to);
    let [from_words, to_words] = [from_bytes, to_bytes]
        .map(|bytes| if are_aligned { (bytes / WORD_BYTES) as u64 } else { 0 });
    for (done, (source, target, length)) in copies.enumerate() {
        // An offset that is not that of a word becomes a number beyond all of them.
        let number = |offset: u64| offset.rotate_right(WORD_BYTES.ilog2());
        if length == WORD_BYTES as u64 && number(source) < from_words && number(target) < to_words {
            // SAFETY: both words are aligned, and within the ranges that the caller answers for.
            unsafe {
                let word = acquire(&*from.cast::<AtomicU64>().add(number(source) as usize));
                AtomicU64::from_ptr(to.cast::<u64>().add(number(target) as usize))
                    .store(word, Release);
            }
            continue;
        }
        if length > longest
            || source > from_bytes as u64 - length
            || target > to_bytes as u64 - length
        {
            return done;
        }
        // SAFETY: both ranges are within those that the caller answers for.
        unsafe { copy(from.add(source as usize), to.add(target as usize), length as usize) };
    }
    count
}

/// # Safety
///
/// As for [`copy`], with 8 bytes at `to`.
#[inline(always)]
pub(crate) unsafe fn store(word: u64, to: *mut u8) {
    if is_aligned(to) {
        // SAFETY: the word is aligned, and the caller answers for the rest.
        unsafe { AtomicU64::from_ptr(to.cast()) }.store(word, Release);
    } else {
        // SAFETY: the caller's promise.
        unsafe { store_unaligned(word, to) }
    }
}

/// Copies up to a word from a region.
///
/// # Safety
///
/// As for [`copy`], with `length` bytes at `to`.
#[inline(always)]
pub(crate) unsafe fn store_from(
    memory: &impl Memory,
    offset: u64,
    length: u32,
    to: *mut u8,
) -> Result<(), Fault> {
    if length as usize == WORD_BYTES {
        let mut word = [0; WORD_BYTES];
        memory.read(offset, &mut word)?;
        // SAFETY: the caller's promise.
        unsafe { store(u64::from_ne_bytes(word), to) };
    } else {
        let mut word = [0; WORD_BYTES];
        let bytes = word.get_mut(..length as usize).ok_or(Fault)?;
        memory.read(offset, bytes)?;
        // SAFETY: one side is a slice, and the caller answers for the other.
        unsafe { copy_bytes(bytes.as_ptr(), to, bytes.len()) };
    }
    Ok(())
}

/// Takes the word by value, so that the caller can keep it in a register.
#[cold]
#[inline(never)]
unsafe fn store_unaligned(word: u64, to: *mut u8) {
    // SAFETY: the caller answers for `to`.
    unsafe { copy_bytes(word.to_ne_bytes().as_ptr(), to, WORD_BYTES) }
}

/// Copies between ranges that others may write meanwhile. They overlap only if they are the same.
///
/// # Safety
///
/// Both ranges must be mapped, `to` for writing, and no plain reference may cover `to`.
#[inline]
pub unsafe fn copy_bytes(from: *const u8, to: *mut u8, length: usize) {
    let is_skewed = SLOW_SKEWS.contains(&(to.addr().wrapping_sub(from.addr()) % PAGE_BYTES));
    let (step, mut done) = (if is_skewed { SKEWED_STEP_BYTES } else { length }, 0);
    fence(Release);
    while done < length {
        let part = step.min(length - done);
        // SAFETY: the static is a valid function pointer, and the caller answers for the ranges.
        unsafe {
            (&raw const MEMMOVE).read_volatile()(to.add(done).cast(), from.add(done).cast(), part)
        };
        done += part;
    }
    fence(Acquire);
}

/// Like [`copy_bytes`], but on x86_64 whole cache lines go straight to memory, and are not read
/// first.
///
/// # Safety
///
/// The ranges must meet the conditions of [`copy_bytes`].
pub(crate) unsafe fn stream_bytes(from: *const u8, to: *mut u8, length: usize) {
    const LINE_BYTES: usize = 64;
    let head = to.align_offset(LINE_BYTES).min(length);
    let lines = if cfg!(target_arch = "x86_64") { (length - head) / LINE_BYTES } else { 0 };
    let done = head + lines * LINE_BYTES;
    // SAFETY: the three parts make up the caller's ranges. The middle one is aligned, and its fences order it as any
    // other stores are.
    unsafe {
        copy_bytes(from, to, head);
        #[cfg(target_arch = "x86_64")]
        if lines > 0 {
            std::arch::asm!(
                "sfence",
                "2:",
                ".irp at, 0, 16, 32, 48",
                "movdqu xmm0, [{from} + \\at]",
                "movntdq [{to} + \\at], xmm0",
                ".endr",
                "add {from}, 64",
                "add {to}, 64",
                "dec {lines}",
                "jnz 2b",
                "sfence",
                from = inout(reg) from.add(head) => _,
                to = inout(reg) to.add(head) => _,
                lines = inout(reg) lines => _,
                out("xmm0") _,
                options(nostack),
            );
        }
        copy_bytes(from.add(done), to.add(done), length - done);
    }
}

/// Copies as many bytes as the shorter of the two slices has.
pub(crate) fn copy_out(from: &[AtomicU8], into: &mut [u8]) {
    // SAFETY: both are slices of at least this length, and `into` is ours to write.
    unsafe { copy_bytes(from.as_ptr().cast(), into.as_mut_ptr(), from.len().min(into.len())) }
}

/// # Safety
///
/// The word must be aligned, and mapped for writing.
#[inline(always)]
pub(crate) unsafe fn apply(atomic: Atomic, word: *mut u8) -> u64 {
    // SAFETY: the caller's promise.
    let word = unsafe { AtomicU64::from_ptr(word.cast()) };
    match atomic {
        Atomic::FetchAdd(addend) => word.fetch_add(addend, SeqCst),
        Atomic::CompareSwap { expected, desired } => {
            word.compare_exchange(expected, desired, SeqCst, SeqCst).unwrap_or_else(|old| old)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streaming_copies_its_range_and_no_more_at_any_alignment() {
        let mut rng = fastrand::Rng::with_seed(1);
        let source = Vec::from_iter((0..400).map(|_| rng.u8(1..)));
        for _ in 0..2000 {
            let (from, to, length) = (rng.usize(..64), rng.usize(..64), rng.usize(..300));
            let [mut found, mut expected] = [[0; 400]; 2];
            expected[to..][..length].copy_from_slice(&source[from..][..length]);
            // SAFETY: both ranges are within their arrays.
            unsafe { stream_bytes(source.as_ptr().add(from), found.as_mut_ptr().add(to), length) };
            assert_eq!(found, expected);
        }
    }
}

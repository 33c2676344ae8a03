//! The file in which a rail lists its shared regions, and says whether it sleeps.

use crate::sys::mapping::{Grant, Layout, PaddedWord};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

/// How many withdrawn keys the directory keeps. A peer that has missed more than half as many
/// checks all of its imports.
const WITHDRAWN_MAX: usize = 4096;

/// The table that a rail publishes to all of its peers, who can only read it.
#[repr(C)]
pub(crate) struct Directory {
    /// Odd while the owner wants to be woken. Each sleep has a new value.
    pub sleep_epoch: PaddedWord,
    /// How many shared regions have been deregistered.
    pub withdrawals: PaddedWord,
    /// The key of the shared region in each slot, or 0, which is never a key.
    keys: [AtomicU32; 1 << u16::BITS],
    /// The keys of the last regions that have gone, each at its number among the `withdrawals`.
    withdrawn: [AtomicU32; WITHDRAWN_MAX],
}

// SAFETY: it consists of atomics, and a peer's gets only relaxed loads.
unsafe impl Layout for Directory {
    const NAME: &str = "tidewire-directory";
    const GRANT: Grant = Grant::Read;
}

impl Directory {
    /// Lists the shared region with this key in `slot`, or empties the slot if `key` is 0.
    pub fn set_key(&self, slot: usize, key: u32) {
        self.keys[slot].store(key, SeqCst);
    }

    /// Tells peers that the region with this key is gone. Only one thread at a time may call it.
    pub fn note_withdrawal(&self, key: u32) {
        let number = self.withdrawals.0.load(Relaxed);
        self.withdrawn[number as usize % WITHDRAWN_MAX].store(key, SeqCst);
        self.withdrawals.0.store(number + 1, SeqCst);
    }

    /// The keys of the withdrawals with these numbers. They are valid only if the directory still
    /// [remembers](Self::remembers) the first number after they have been read.
    pub fn withdrawn(&self, numbers: Range<u64>) -> impl Iterator<Item = u32> {
        let keys =
            numbers.map(|number| self.withdrawn[number as usize % WITHDRAWN_MAX].load(Relaxed));
        keys.take(WITHDRAWN_MAX)
    }

    pub fn remembers(&self, number: u64) -> bool {
        fence(Acquire);
        self.withdrawals.0.load(Relaxed).wrapping_sub(number) < WITHDRAWN_MAX as u64 / 2
    }

    #[inline(always)]
    pub fn lists(&self, key: u32, slot_mask: u16) -> bool {
        self.lists_at(key, slot(key, slot_mask) as u16)
    }

    /// Whether the directory lists `key`, whose slot the caller knows.
    #[inline(always)]
    pub fn lists_at(&self, key: u32, slot: u16) -> bool {
        self.keys[usize::from(slot)].load(Relaxed) == key
    }
}

#[inline(always)]
pub(crate) const fn slot(key: u32, mask: u16) -> usize {
    (key as u16 & mask) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_keeps_its_layout() {
        use std::mem::offset_of as at;
        let offsets =
            [at!(Directory, sleep_epoch), at!(Directory, withdrawals), at!(Directory, keys)];
        assert_eq!((offsets, size_of::<Directory>()), ([0, 128, 256], 278_784));
        assert_eq!(slot(0x0001_0403, 0x03ff), 3);
    }
}

//! One writer's copies of a field, which readers pin so that it writes elsewhere.
//!
//! The *head* word names the current version, and counts the readers that have arrived. So one atomic
//! both pins a slot and says which. Each slot's word names the version that is in it or being written,
//! and counts those who have left. So one atomic both unpins it and says whether it was overwritten.
//!
//! Only that last check keeps reads whole. The counts just steer the writer, which never waits.

use crate::rma::group::{GroupError, Result};
use crate::rma::window::Words;

pub(super) const SLOTS_MAX: usize = 16;
/// The head, and a word for each slot.
pub(super) const WORDS: usize = 1 + SLOTS_MAX;
const HEAD: usize = 0;

/// The highest write id.
pub const WRITE_ID_MAX: u64 = (1 << 48) - 1;
/// A count is in the top bits of its word, where it wraps without a trace.
const ONE: u64 = (WRITE_ID_MAX + 1) * SLOTS_MAX as u64;

/// A write id, and its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(u64);

impl Version {
    const fn of(word: u64) -> Self {
        Self(word % ONE)
    }

    pub const fn id(self) -> u64 {
        self.0 / SLOTS_MAX as u64
    }

    pub const fn slot(self) -> usize {
        self.0 as usize % SLOTS_MAX
    }
}

const fn count(word: u64) -> u64 {
    word - word % ONE
}

/// With a slot for each reader, the current one and the next, no read is ever overtaken.
pub(super) fn slots_for(readers: usize) -> usize {
    SLOTS_MAX.min(readers + 2)
}

pub(super) fn pin(words: &mut impl Words) -> Result<Version> {
    words.add(HEAD, ONE).map(Version::of)
}

/// Returns whether the slot has held this version since it was pinned.
pub(super) fn unpin(words: &mut impl Words, version: Version) -> Result<bool> {
    Ok(Version::of(words.add(1 + version.slot(), ONE)?) == version)
}

/// A slot that is being written, and the version that it will replace as the current one.
pub(super) struct Draft {
    pub version: Version,
    current: Version,
}

pub(super) struct Slots {
    slots: usize,
    /// How many readers have pinned each slot, up to when it was last current.
    arrivals: [u64; SLOTS_MAX],
    /// The head's count of readers at the last commit.
    counted: u64,
}

impl Slots {
    pub const fn new(slots: usize) -> Self {
        Self { slots, arrivals: [0; SLOTS_MAX], counted: 0 }
    }

    /// Takes a slot for a version with this id, or else the next one.
    ///
    /// If all are pinned it takes the newest, so that the longest reads finish. When `is_time_to_forget`
    /// says so it takes the oldest instead and forgets its readers, which may be dead.
    pub fn draft(
        &mut self,
        words: &mut impl Words,
        id: Option<u64>,
        is_time_to_forget: impl FnOnce() -> bool,
    ) -> Result<Draft> {
        let current = Version::of(words.load(HEAD)?);
        let id = id.unwrap_or(current.id() + 1);
        if id <= current.id() || id > WRITE_ID_MAX {
            return Err(GroupError::Invalid(format!(
                "a write id must be above the last one, {}, and below 2^48, and {id} is not",
                current.id()
            )));
        }
        let (slot, word) = self.choose(words, current, is_time_to_forget)?;
        let version = Version(id * SLOTS_MAX as u64 + slot as u64);
        words.add(1 + slot, version.0.wrapping_sub(Version::of(word).0))?;
        Ok(Draft { version, current })
    }

    /// Makes a draft that has been written the current version.
    pub fn commit(&mut self, words: &mut impl Words, draft: Draft) -> Result<()> {
        let counted = count(words.add(HEAD, draft.version.0 - draft.current.0)?);
        let arrivals = &mut self.arrivals[draft.current.slot()];
        *arrivals = arrivals.wrapping_add(counted.wrapping_sub(self.counted));
        self.counted = counted;
        Ok(())
    }

    /// Chooses the slot for the next version, and returns it with its word.
    fn choose(
        &mut self,
        words: &mut impl Words,
        current: Version,
        is_time_to_forget: impl FnOnce() -> bool,
    ) -> Result<(usize, u64)> {
        let mut seen = [0; SLOTS_MAX];
        let others = (0..self.slots).filter(|&slot| slot != current.slot());
        for slot in others.clone() {
            seen[slot] = words.load(1 + slot)?;
            // A forgotten reader that leaves after all makes this negative.
            if self.arrivals[slot].wrapping_sub(count(seen[slot])).cast_signed() <= 0 {
                self.arrivals[slot] = count(seen[slot]);
                return Ok((slot, seen[slot]));
            }
        }
        let (forgets, age) = (is_time_to_forget(), |&slot: &usize| Version::of(seen[slot]));
        let slot = if forgets { others.min_by_key(age) } else { others.max_by_key(age) };
        let slot = slot.expect("there are at least two slots");
        if forgets {
            self.arrivals[slot] = count(seen[slot]);
        }
        Ok((slot, seen[slot]))
    }
}

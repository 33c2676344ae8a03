//! The memory seam: how the core reaches the bytes of a region without dereferencing them.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

/// The CPU's access to one region.
///
/// Offsets count from the start of the region. A peer may write the bytes at any time, so every
/// method takes `&self` and none lends them out. An implementation answers an access that is out of
/// bounds, or that the CPU cannot make, with [`Fault`].
pub trait Memory {
    /// Copies bytes out of the region.
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault>;

    /// Copies bytes into the region.
    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault>;

    /// Like [`write`](Self::write), from bytes that another process may change meanwhile. The
    /// default declines, and a driver that holds such bytes then takes a private copy first.
    fn write_shared(&self, _offset: u64, _from: SharedBytes<'_>) -> Option<Result<(), Fault>> {
        None
    }

    /// Applies `atomic` to the native-endian word at `offset`, and returns the word's old value.
    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault>;

    /// Copies `length` bytes into another region. Override it to save the copy through the stack.
    fn copy_to(
        &self,
        offset: u64,
        other: &Self,
        other_offset: u64,
        length: u32,
    ) -> Result<(), Fault> {
        let mut buffer = [0; 256];
        for done in (0..length).step_by(buffer.len()) {
            let part = &mut buffer[..(length - done).min(256) as usize];
            self.read(offset + u64::from(done), part)?;
            other.write(other_offset + u64::from(done), part)?;
        }
        Ok(())
    }
}

/// Bytes that another process may change at any time. They can only be read, since a store to them
/// may fault.
#[derive(Clone, Copy)]
pub struct SharedBytes<'a>(&'a [AtomicU8]);

impl<'a> SharedBytes<'a> {
    /// Gives no more than relaxed loads of `bytes`, which read-only memory allows.
    pub const fn new(bytes: &'a [AtomicU8]) -> Self {
        Self(bytes)
    }

    /// How many there are.
    pub const fn length(self) -> usize {
        self.0.len()
    }

    /// The first, for a copy that tolerates concurrent writes.
    pub const fn as_ptr(self) -> *const u8 {
        self.0.as_ptr().cast()
    }

    /// A copy, if there are exactly `N`.
    pub fn to_array<const N: usize>(self) -> Option<[u8; N]> {
        Some(<&[AtomicU8; N]>::try_from(self.0).ok()?.each_ref().map(|byte| byte.load(Relaxed)))
    }
}

/// The CPU could not make an access to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("the CPU cannot access this memory")]
pub struct Fault;

/// An atomic update of a 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Atomic {
    /// Adds to the word, wrapping around.
    FetchAdd(u64),
    /// Replaces the word if it has the expected value.
    CompareSwap {
        /// The value that the word must have.
        expected: u64,
        /// The value that it then gets.
        desired: u64,
    },
}

impl Atomic {
    /// The value that this update leaves in a word that held `old`.
    pub const fn applied_to(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd(addend) => old.wrapping_add(addend),
            Self::CompareSwap { expected, desired } if old == expected => desired,
            Self::CompareSwap { .. } => old,
        }
    }
}

flags! {
    /// What peers may do to a region. Its owner may always use it in its own operations.
    pub struct Rights: u8 {
        /// Peers may get from it.
        const READ = 1;
        /// Peers may put into it.
        const WRITE = 1 << 1;
        /// Peers may apply atomics to it.
        const ATOMIC = 1 << 2;
    }
}

/// The keys under which one rail knows a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Keys {
    /// For work posted on this rail.
    pub local: u32,
    /// For peers' work that arrives on this rail.
    pub remote: u32,
}

/// How one rail reaches a region, on a worker whose rails differ in that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum RailKeys {
    /// Not at all.
    None,
    /// With this local key, in work posted on it. Peers go through the owner's CPU.
    Local(u32),
    /// Through a device, which also serves peers.
    Device(Keys),
    /// Peers map the memory. Their atomics are a CPU's, and so belong to
    /// [`AtomicDomain::Cpu`](crate::AtomicDomain::Cpu).
    Mapped(Keys),
}

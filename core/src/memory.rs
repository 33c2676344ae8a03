//! The memory seam: how the core reaches the bytes of a region without dereferencing them.

use crate::staging::Staging;
use core::sync::atomic::AtomicU8;

/// The CPU's access to one region.
///
/// Offsets count from the start of the region. A peer may write the bytes at any time, so every
/// method takes `&self` and none lends them as plain bytes. An implementation answers an access that is out of
/// bounds, or that the CPU cannot make, with [`Fault`].
pub trait Memory {
    /// Copies bytes out of the region.
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault>;

    /// Copies bytes into the region.
    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault>;

    /// All of its bytes, if the CPU can address them, so that a driver or the kernel can copy them in place.
    /// Nothing is stored there unless the region is writable. Without them, drivers use `read` and `write`.
    fn cells(&self) -> Option<&[AtomicU8]> {
        None
    }

    /// Applies `atomic` to the native-endian word at `offset`, and returns the word's old value.
    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault>;

    /// Whether its copies end late, so that transfers go through [`staging`](Self::staging) and never wait for them.
    /// Register it with [`Traits::STAGED`](crate::Traits::STAGED). This takes the feature `staging`.
    #[inline(always)]
    fn is_staged(&self) -> bool {
        false
    }

    /// What serves the regions that [are](Self::is_staged), if there can be any.
    #[inline(always)]
    fn staging<'s>() -> Option<&'s dyn Staging<Self>>
    where
        Self: Sized + 's,
    {
        None
    }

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

/// The `length` bytes at `offset` of a region, if it has [cells](Memory::cells).
pub fn cells_at(
    memory: &impl Memory,
    offset: u64,
    length: usize,
) -> Result<Option<&[AtomicU8]>, Fault> {
    let Some(cells) = memory.cells() else { return Ok(None) };
    let rest = usize::try_from(offset).ok().and_then(|offset| cells.get(offset..));
    rest.and_then(|rest| rest.get(..length)).map(Some).ok_or(Fault)
}

/// Whether two runs of cells share any.
pub fn overlap(one: &[AtomicU8], other: &[AtomicU8]) -> bool {
    let (one, other) = (one.as_ptr_range(), other.as_ptr_range());
    one.start < other.end && other.start < one.end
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

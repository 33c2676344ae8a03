//! What is known of a region, to its owner and to the peers that have its descriptor.

use crate::collections::Handle;
use crate::error::{Error, Object};
use crate::memory::Rights;

flags! {
    /// What sets a region apart from plain host memory.
    pub struct Traits: u8 {
        /// It is a device's memory, which the CPU does not read when a NIC can.
        const DEVICE = 1;
        /// A NIC's writes to it may land in any order.
        const RELAXED = 1 << 1;
        /// Its owner's CPU cannot copy it at all, so work that needs that is refused. Set `DEVICE` too.
        const NIC_ONLY = 1 << 2;
        /// Its address means nothing to applications, so look-up by address passes it over.
        const UNPLACED = 1 << 3;
        /// Nothing may write it, so a get into it is refused, and so is any right but `READ`.
        const READ_ONLY = 1 << 4;
        /// Its memory [is staged](crate::memory::Memory::is_staged), so peers on its machine need no NIC. Set `DEVICE` too.
        const STAGED = 1 << 5;
    }
}

/// Who carries out a region's atomics. They are atomic only against others in the same domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum AtomicDomain {
    /// The CPU: the owner's as its worker makes progress, and those of peers that
    /// [map](crate::memory::RailKeys::Mapped) the memory. Grant no device the right to do atomics.
    Cpu,
    /// The device of this rail of the owner. Grant no other rail the right.
    Rail(u16),
}

/// Where a region is, and what it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RegionInfo {
    /// The address of its first byte, as NICs name it. They give a freed key to the next registration,
    /// so only an address that no earlier region had makes a stale descriptor fail.
    pub address: u64,
    /// Its length in bytes.
    pub length: u64,
    /// What peers may do to it.
    pub rights: Rights,
    /// What kind of memory it is.
    pub traits: Traits,
    /// Who does its atomics.
    pub atomics: AtomicDomain,
}

impl RegionInfo {
    pub(crate) const NONE: Self = Self {
        address: 0,
        length: 0,
        rights: Rights::empty(),
        traits: Traits::empty(),
        atomics: AtomicDomain::Cpu,
    };

    /// The end of a range, if it lies within the region.
    #[inline(always)]
    pub(crate) fn end_of(&self, object: Object, offset: u64, length: u64) -> Result<u64, Error> {
        end_within(object, self.length, offset, length)
    }

    /// Whether a NIC's writes to it may pass other writes, or be passed by them.
    #[inline(always)]
    pub(crate) const fn is_relaxed(&self) -> bool {
        self.traits.intersects(Traits::RELAXED.union(Traits::DEVICE))
    }

    pub(crate) const fn is_device(&self) -> bool {
        self.traits.contains(Traits::DEVICE)
    }

    /// Whether it is device memory that peers may not read, so that their probes need another key.
    pub(crate) const fn has_probe_keys(&self) -> bool {
        self.traits.contains(Traits::DEVICE) && !self.rights.contains(Rights::READ)
    }

    /// Whether the word at `offset`, which is in bounds, can take an atomic.
    #[inline(always)]
    pub(crate) const fn is_aligned(&self, offset: u64) -> bool {
        (self.address + offset).is_multiple_of(8)
    }
}

/// The end of a range, if it lies within a region of `region_bytes`.
#[inline(always)]
pub(super) const fn end_within(
    object: Object,
    region_bytes: u64,
    offset: u64,
    length: u64,
) -> Result<u64, Error> {
    match offset.checked_add(length) {
        Some(end) if end <= region_bytes => Ok(end),
        _ => {
            rare!();
            Err(Error::OutOfBounds { object, offset, length, region_bytes })
        }
    }
}

/// What a peer presents to have the owner's CPU reach a region. It comes from the descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credential {
    /// The owner's handle for the region, which can be guessed.
    pub handle: Handle,
    /// The region's secret, which cannot.
    pub secret: u64,
}

/// The remote key with which peers' native work reaches a region on one of its owner's rails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rkey {
    /// The region has no key there. Unknown kinds read as this.
    None,
    /// A device, with this key.
    Device(u32),
    /// A device's key, where another of the owner's devices is nearer to the memory.
    FarDevice(u32),
    /// A mapping, with this key.
    Mapped(u32),
}

impl Rkey {
    pub const fn key(self) -> Option<u32> {
        match self {
            Self::None => None,
            Self::Device(key) | Self::FarDevice(key) | Self::Mapped(key) => Some(key),
        }
    }
}

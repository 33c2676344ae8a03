//! The memory seam, over statics.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;
use tidewire_core::memory::{Atomic, Fault, Memory, Rights};
use tidewire_core::{AtomicDomain, RegionInfo, Traits};

/// Bytes for a `static`, which a device may change at any time.
#[repr(C, align(64))]
pub struct Bytes<const LENGTH: usize>([AtomicU8; LENGTH]);

impl<const LENGTH: usize> Bytes<LENGTH> {
    /// Zeros.
    pub const fn zeroed() -> Self {
        Self([const { AtomicU8::new(0) }; LENGTH])
    }

    /// All of them.
    pub const fn ram(&'static self) -> Ram {
        Ram(&self.0)
    }
}

/// A region's memory, on a machine where only the engine's own thread applies atomics to it.
#[derive(Clone, Copy)]
pub struct Ram(&'static [AtomicU8]);

impl Ram {
    /// The memory that these cells are.
    pub const fn new(cells: &'static [AtomicU8]) -> Self {
        Self(cells)
    }

    /// What to register it with, if it is plain memory whose atomics the CPU does. For memory that has keys, set the
    /// address by which the NIC knows it, and that NIC's rail as the domain of atomics.
    pub fn info(self, rights: Rights) -> RegionInfo {
        let (address, length) = (self.address(), self.length());
        RegionInfo { address, length, rights, traits: Traits::empty(), atomics: AtomicDomain::Cpu }
    }

    /// The CPU's address for it.
    pub fn address(self) -> u64 {
        self.0.as_ptr().addr() as u64
    }

    /// The number of bytes.
    pub const fn length(self) -> u64 {
        self.0.len() as u64
    }

    /// The `length` bytes at `offset`.
    pub fn part(self, offset: u64, length: usize) -> Result<Self, Fault> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.0.get(offset..));
        rest.and_then(|rest| rest.get(..length)).map(Self).ok_or(Fault)
    }

    /// Its first byte, for describing it to a device.
    pub fn pointer<T>(self) -> NonNull<T> {
        NonNull::from(self.0).cast()
    }
}

impl Memory for Ram {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        let part = self.part(offset, into.len())?;
        into.iter_mut().zip(part.0).for_each(|(to, from)| *to = from.load(Relaxed));
        Ok(())
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        let part = self.part(offset, from.len())?;
        part.0.iter().zip(from).for_each(|(to, from)| to.store(*from, Relaxed));
        Ok(())
    }

    /// This is a read and then a write, so it needs no 64-bit atomics, which a Cortex-M lacks. It is not
    /// atomic against another processor or an interrupt handler.
    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault> {
        let mut word = [0; 8];
        self.read(offset, &mut word)?;
        let old = u64::from_ne_bytes(word);
        self.write(offset, &atomic.applied_to(old).to_ne_bytes()).map(|()| old)
    }

    /// The default would take 256 bytes of stack.
    fn copy_to(&self, offset: u64, other: &Self, at: u64, length: u32) -> Result<(), Fault> {
        let (from, to) = (self.part(offset, length as usize)?, other.part(at, length as usize)?);
        to.0.iter().zip(from.0).for_each(|(to, from)| to.store(from.load(Relaxed), Relaxed));
        Ok(())
    }
}

//! The bytes of a region, as the core and the application reach them.

use super::hooks::{self, Hooked};
use super::shared::Shared;
use super::{CopyHooks, DeviceMemory, Pinning, Placement, RegionOptions};
use crate::gpu::{Allocation, StagedMemory, Stages};
use crate::{Atomic, Error, Refusal, Result};
use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU8;
use std::sync::{Arc, Once, OnceLock};
use tidewire_core::memory::{Fault, Memory};
use tidewire_core::staging::Staging;
use tidewire_shm::{Pages, acquire};

/// A region's memory. Clones share it, and keep it alive.
#[derive(Clone)]
pub(crate) struct Bytes {
    /// Empty for memory behind hooks or on a device, so that an inline write needs no second test.
    pub(super) shared: Shared,
    hooked: Option<Arc<Hooked>>,
}

/// Tells allocated pages from those that a caller gives as the owner of its own memory.
struct Mappable(Pages);

impl Bytes {
    /// Fresh pages of zeros.
    pub fn allocate(length: usize) -> Result<Self> {
        let pages =
            memmap2::MmapOptions::new().len(length.max(1)).map_anon().map(memmap2::MmapRaw::from);
        let pages =
            pages.map_err(|cause| Error::system(format!("allocate {length} bytes"), cause))?;
        let start = NonNull::new(pages.as_mut_ptr()).expect("a mapping is not at address 0");
        // SAFETY: the mapping lasts as long as `pages`, which makes no references to it.
        Ok(unsafe { Self::borrow(start, length, pages) })
    }

    /// Fresh pages of zeros, which peers on this machine can map if the options allow that and the worker `has_shm`.
    pub fn allocate_for(has_shm: bool, length: usize, options: RegionOptions) -> Result<Self> {
        if !options.is_mappable() || !has_shm {
            return Self::allocate(length);
        }
        match Pages::new(length, options.rights) {
            // SAFETY: the mapping lasts as long as `pages`, which makes no references to it.
            Ok(pages) => Ok(unsafe { Self::borrow(pages.start(), length, Mappable(pages)) }),
            Err(error) if error.is_file_limit() => {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| tracing::warn!(%error, "peers on this machine reach further regions through messages"));
                Self::allocate(length)
            }
            Err(error) => Err(Error::Driver(error.to_string())),
        }
    }

    /// # Safety
    ///
    /// As for [`Shared::new`].
    pub unsafe fn borrow(start: NonNull<u8>, length: usize, owner: impl Any + Send + Sync) -> Self {
        // SAFETY: the caller's promise.
        Self { shared: unsafe { Shared::new(start, length, Arc::new(owner)) }, hooked: None }
    }

    pub fn behind(hooks: impl CopyHooks, length: u64) -> Self {
        Self {
            shared: Shared::empty(),
            hooked: Some(Arc::new(Hooked::new(Some(Box::new(hooks)), length, false))),
        }
    }

    /// Wraps device memory, and returns it with the options adjusted to suit it.
    pub fn on_device(
        mut memory: DeviceMemory,
        mut options: RegionOptions,
    ) -> Result<(Self, RegionOptions)> {
        if memory.placement.start().checked_add(memory.length).is_none() {
            return Err(
                Refusal::Invalid("the region runs past the end of the address space").into()
            );
        }
        let on_host = memory.consult_cuda()?;
        let DeviceMemory { placement, length, hooks } = memory;
        if let Some(start) = on_host {
            // SAFETY: the driver has said where the CPU sees the memory that was promised to `DeviceMemory::pointer`.
            // In a tuple, the placement keeps the owner and does not make this a device's memory.
            return Ok((unsafe { Self::borrow(start, length as usize, (placement,)) }, options));
        }
        if placement.cuda.as_ref().is_some_and(|allocation| allocation.is_managed) {
            if options.pinning == Pinning::Always {
                return Err(Refusal::Invalid("managed memory moves, so no NIC can pin it").into());
            }
            options.pinning = Pinning::Never;
        }
        let hooked = Some(Arc::new(Hooked::new(hooks, length, placement.cuda.is_some())));
        // SAFETY: the range is empty.
        let shared = unsafe { Shared::new(NonNull::dangling(), 0, Arc::new(placement)) };
        Ok((Self { shared, hooked }, options))
    }

    /// What the CUDA driver knows of it, if it is a GPU's.
    pub fn cuda(&self) -> Option<&Allocation> {
        self.placement()?.cuda.as_ref()
    }

    /// Where it is, if it is a device's.
    pub fn placement(&self) -> Option<&Placement> {
        self.shared.owner().downcast_ref()
    }

    /// Whether the CPU has no way to copy it.
    #[inline]
    pub fn is_nic_only(&self) -> bool {
        self.hooked.as_ref().is_some_and(|hooked| !hooked.can_copy())
    }

    /// The address by which the application knows its first byte.
    pub fn address(&self) -> Option<u64> {
        let start = self.start().map(|start| start.as_ptr().expose_provenance() as u64);
        start.or_else(|| self.placement()?.address)
    }

    /// A number for the address space of [`address`](Self::address), which is this process's. Memory
    /// with no address is a space of its own.
    pub fn space(&self) -> u64 {
        static KEYS: OnceLock<RandomState> = OnceLock::new();
        let own = self.hooked.as_ref().filter(|_| self.address().is_none()).map(Arc::as_ptr);
        // A forked child has the same keys and addresses, and memory of its own.
        KEYS.get_or_init(RandomState::new).hash_one((std::process::id(), own))
    }

    /// A weak pointer that stays alive for as long as any clone of these bytes does.
    pub fn watch(&self) -> std::sync::Weak<dyn Any + Send + Sync> {
        Arc::downgrade(self.shared.owner())
    }

    /// Its pages, if peers can map it.
    pub fn pages(&self) -> Option<&Pages> {
        self.shared.owner().downcast_ref().map(|Mappable(pages)| pages)
    }

    /// The first byte, if the CPU can address it.
    pub fn start(&self) -> Option<NonNull<u8>> {
        self.hooked.is_none().then(|| self.shared.start())
    }

    pub fn length(&self) -> u64 {
        self.hooked.as_ref().map_or(self.shared.length() as u64, |hooked| hooked.length())
    }

    pub fn try_read(&self, offset: u64, into: &mut [u8]) -> std::io::Result<()> {
        match &self.hooked {
            Some(hooked) => hooked.read(offset, into),
            None => self.shared.read(offset, into).map_err(std::io::Error::other),
        }
    }

    pub fn try_write(&self, offset: u64, from: &[u8]) -> std::io::Result<()> {
        match &self.hooked {
            Some(hooked) => hooked.write(offset, from),
            None => self.shared.write(offset, from).map_err(std::io::Error::other),
        }
    }

    fn read_any(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        match &self.hooked {
            Some(hooked) => hooked.read(offset, into).map_err(hooks::fault),
            None => self.shared.read(offset, into),
        }
    }

    /// Reads a word that is misaligned or behind hooks. It is returned by value, so that the caller's word can stay
    /// in a register.
    #[cold]
    #[inline(never)]
    fn read_odd_word(&self, offset: u64) -> Result<u64, Fault> {
        let mut word = [0; 8];
        self.read_any(offset, &mut word).map(|()| u64::from_ne_bytes(word))
    }
}

impl StagedMemory for Bytes {
    fn allocation(&self) -> &Allocation {
        self.cuda().expect("only a GPU's memory is staged")
    }
}

impl Memory for Bytes {
    #[inline(always)]
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        let Ok(word) = <&mut [u8; 8]>::try_from(&mut *into) else {
            return self.read_any(offset, into);
        };
        match self.shared.word(offset) {
            Some(place) => *word = acquire(place).to_ne_bytes(),
            None => *word = self.read_odd_word(offset)?.to_ne_bytes(),
        }
        Ok(())
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        match &self.hooked {
            Some(hooked) => hooked.write(offset, from).map_err(hooks::fault),
            None => self.shared.write(offset, from),
        }
    }

    fn cells(&self) -> Option<&[AtomicU8]> {
        self.hooked.is_none().then(|| self.shared.cells())
    }

    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault> {
        match &self.hooked {
            Some(hooked) => hooked.apply(offset, atomic).map_err(hooks::fault),
            None => self.shared.apply(offset, atomic),
        }
    }

    #[inline]
    fn is_staged(&self) -> bool {
        self.hooked.as_ref().is_some_and(|hooked| hooked.is_staged)
    }

    fn staging<'s>() -> Option<&'s dyn Staging<Self>> {
        Some(&Stages)
    }

    fn copy_to(
        &self,
        offset: u64,
        other: &Self,
        other_offset: u64,
        length: u32,
    ) -> Result<(), Fault> {
        let Some(hooked) = self.hooked.as_ref().or(other.hooked.as_ref()) else {
            return self.shared.copy_to(offset, &other.shared, other_offset, length as usize);
        };
        hooked.relay(length, |done, part| {
            self.read(offset + done, part)?;
            other.write(other_offset + done, part)
        })
    }
}

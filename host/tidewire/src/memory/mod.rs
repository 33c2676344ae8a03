//! The bytes of a region, as the core and the application reach them.

mod device;
mod hooks;
mod iova;
mod locality;
mod shared;

pub use device::{DeviceKind, DeviceMemory};
pub use hooks::CopyHooks;
pub use locality::PciAddress;

pub(crate) use device::Placement;
pub(crate) use iova::Iovas;
pub(crate) use locality::far_nics;

use crate::{Atomic, Error, Refusal, Result, Rights};
use hooks::Hooked;
use shared::Shared;
use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use tidewire_core::memory::{Fault, Memory, SharedBytes};
use tidewire_shm::Pages;

/// A region's memory. Clones share it, and keep it alive.
#[derive(Clone)]
pub(crate) struct Bytes {
    /// Empty for memory behind hooks or on a device, so that an inline write needs no second test.
    shared: Shared,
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

    /// Fresh pages of zeros, which peers on this machine can map with these rights.
    pub fn allocate_shared(length: usize, rights: Rights) -> Result<Self> {
        match Pages::new(length, rights) {
            // SAFETY: the mapping lasts as long as `pages`, which makes no references to it.
            Ok(pages) => Ok(unsafe { Self::borrow(pages.start(), length, Mappable(pages)) }),
            Err(error) if error.is_file_limit() => {
                tracing::warn!(%error, "peers on this machine reach a region through messages");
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
            hooked: Some(Arc::new(Hooked::new(Some(Box::new(hooks)), length))),
        }
    }

    pub fn on_device(DeviceMemory { placement, length, hooks }: DeviceMemory) -> Result<Self> {
        if placement.start().checked_add(length).is_none() {
            return Err(
                Refusal::Invalid("the region runs past the end of the address space").into()
            );
        }
        // SAFETY: the range is empty.
        let shared = unsafe { Shared::new(NonNull::dangling(), 0, Arc::new(placement)) };
        Ok(Self { shared, hooked: Some(Arc::new(Hooked::new(hooks, length))) })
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

    /// Tells whether any clone is left.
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

    /// By value, so that the caller's word can stay in a register.
    #[cold]
    #[inline(never)]
    fn read_odd_word(&self, offset: u64) -> Result<u64, Fault> {
        let mut word = [0; 8];
        self.read_any(offset, &mut word).map(|()| u64::from_ne_bytes(word))
    }
}

// SAFETY: the range is that of `shared`, which every clone keeps allocated, and to which no reference
// is made that the kernel's accesses would violate. The core makes no read-only region a destination.
unsafe impl tidewire_tcp::Direct for Bytes {
    fn raw(&self) -> Option<NonNull<[u8]>> {
        Some(NonNull::slice_from_raw_parts(self.start()?, self.shared.length()))
    }
}

impl Memory for Bytes {
    #[inline(always)]
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        let Ok(word) = <&mut [u8; 8]>::try_from(&mut *into) else {
            return self.read_any(offset, into);
        };
        match self.shared.word(offset) {
            Some(place) => *word = shared::acquire(place).to_ne_bytes(),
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

    fn write_shared(&self, offset: u64, from: SharedBytes) -> Option<Result<(), Fault>> {
        self.hooked.is_none().then(|| self.shared.write_shared(offset, from))
    }

    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault> {
        match &self.hooked {
            Some(hooked) => hooked.apply(offset, atomic).map_err(hooks::fault),
            None => self.shared.apply(offset, atomic),
        }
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

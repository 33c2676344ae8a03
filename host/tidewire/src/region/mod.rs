//! Registered memory: the [`Region`] that the application holds, and the worker's side of it.

mod bounce;
mod pinning;
mod registry;

pub(crate) use bounce::{BounceBuffers, PlannedBuffers};
pub(crate) use pinning::{Pinned, RegionOwner};
pub(crate) use registry::{DropSender, NicPins, Registry};

use crate::memory::Bytes;
use crate::{Descriptor, Error, Local, Object, Refusal, Result};
use std::fmt;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};
use tidewire_core::{AtomicDomain, RegionId};

/// Memory that one worker or engine knows.
///
/// Peers and transfers may write it at any time, so its bytes are copied in and out, never lent. It
/// can be shared between threads. When it is dropped, it is withdrawn from peers and its memory is
/// freed: by an engine at once, and by a worker as it next makes progress. If work uses it, that happens
/// at the moment when the last has ended.
///
/// ```
/// use tidewire::{Engine, RegionOptions, Rights};
///
/// let engine = Engine::new()?;
/// let region = engine.allocate(4096, RegionOptions::new(Rights::READ).revocable())?;
/// region.write(8, b"hello")?;
/// engine.publish("greeting", &region)?; // until the region is dropped
///
/// let mut word = [0; 5];
/// region.read(8, &mut word)?;
/// assert_eq!(&word, b"hello");
/// # Ok::<(), tidewire::Error>(())
/// ```
pub struct Region {
    pub(crate) id: RegionId,
    pub(crate) bytes: Bytes,
    pub(crate) descriptor: Arc<Descriptor>,
    pub(crate) is_pinned: bool,
    pub(crate) atomics: AtomicDomain,
    pub(crate) is_read_only: bool,
    pub(crate) drops: DropSender,
    /// An engine's worker can be reached from any thread, so its regions are deregistered as they are dropped.
    pub(crate) shared_registry: Option<Weak<dyn SharedRegistry>>,
    /// The same memory, as an engine's other workers know it.
    pub(crate) replicas: Vec<Region>,
}

impl Region {
    /// Its length in bytes.
    pub fn length(&self) -> u64 {
        self.bytes.length()
    }

    /// The `length` bytes at `offset`, for an operation.
    #[inline(always)]
    pub const fn slice(&self, offset: u64, length: u64) -> Local {
        self.id.slice(offset, length)
    }

    /// All of it, for an operation.
    pub fn all(&self) -> Local {
        self.slice(0, self.length())
    }

    /// What a peer needs to reach it.
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// Whether a NIC reaches it directly.
    pub const fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    /// Whether it was registered as [read-only](crate::RegionOptions::read_only).
    pub const fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// The address of its first byte, by which it can be [looked up](crate::Worker::local_at). Memory
    /// that has only copy hooks has none, nor has a dma-buf that was given none.
    pub fn address(&self) -> Option<u64> {
        self.bytes.address()
    }

    /// The ordinal of its GPU, if the CUDA driver has been asked about it and it is on one.
    pub fn gpu(&self) -> Option<u32> {
        self.bytes.cuda().map(|allocation| allocation.ordinal())
    }

    /// Its first byte, unless it is behind copy hooks or on a device.
    pub fn as_ptr(&self) -> Option<NonNull<u8>> {
        self.bytes.start()
    }

    /// Keeps the memory at [`as_ptr`](Self::as_ptr) allocated for as long as the result lasts. Unlike
    /// the region itself, it does not keep that memory registered.
    pub fn keep_memory(&self) -> Box<dyn Send + Sync> {
        Box::new(self.bytes.clone())
    }

    /// Copies bytes out. An aligned 8 bytes are read in one piece.
    #[inline]
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.check(offset, into.len())?;
        self.bytes.try_read(offset, into).map_err(|cause| Error::system("read the region", cause))
    }

    /// Copies bytes in. An aligned 8 bytes are written in one piece.
    #[inline]
    pub fn write(&self, offset: u64, from: &[u8]) -> Result<()> {
        if self.is_read_only {
            return Err(Refusal::ReadOnly.into());
        }
        self.check(offset, from.len())?;
        self.bytes.try_write(offset, from).map_err(|cause| Error::system("write the region", cause))
    }

    /// A copy of all of it.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        self.check(0, 0)?;
        let mut bytes = vec![0; self.length() as usize];
        self.read(0, &mut bytes).map(|()| bytes)
    }

    fn check(&self, offset: u64, length: usize) -> Result<(), Refusal> {
        if self.bytes.is_nic_only() {
            return Err(Refusal::NeedsNic(Object::Region));
        }
        let (length, region_bytes) = (length as u64, self.length());
        let is_inside = offset.checked_add(length).is_some_and(|end| end <= region_bytes);
        is_inside.then_some(()).ok_or(Refusal::OutOfBounds {
            object: Object::Region,
            offset,
            length,
            region_bytes,
        })
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Region")
            .field("length", &self.length())
            .field("is_pinned", &self.is_pinned)
            .finish_non_exhaustive()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        match self.shared_registry.as_ref().and_then(Weak::upgrade) {
            Some(registry) => registry.withdraw(self.id, &self.drops),
            None => self.drops.tell(self.id),
        }
    }
}

/// A worker's registry that any thread can reach.
pub(crate) trait SharedRegistry: Send + Sync {
    /// Deregisters a region that has been dropped. If that is not possible now, it tells `drops` instead.
    fn withdraw(&self, id: RegionId, drops: &DropSender);
}

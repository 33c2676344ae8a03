//! A rail's own regions: their keys, and which of them peers can ask for.

use crate::error::{Error, during};
use crate::mapping::{Grant, Layout, Lone, Mapped};
use crate::pages::Pages;
use crate::responder::{Responder, Shared};
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use tidewire_core::driver::{Span, Target};
use tidewire_core::memory::{Keys, RailKeys};

/// What a rail tells all of its peers.
#[repr(C)]
pub(crate) struct Directory {
    /// Odd while the owner wants to be woken, and new for each sleep.
    pub nap: Lone,
    /// Rises when a shared region goes.
    pub withdrawals: Lone,
    /// The key of the shared region in each slot, or 0, which is never a key.
    keys: [AtomicU32; 1 << u16::BITS],
}

// SAFETY: it consists of atomics, and a peer's gets only relaxed loads.
unsafe impl Layout for Directory {
    const NAME: &str = "tidewire-directory";
    const GRANT: Grant = Grant::Read;
}

impl Directory {
    #[inline(always)]
    pub fn lists(&self, key: u32, slot_mask: u16) -> bool {
        self.lists_at(key, slot(key, slot_mask) as u16)
    }

    /// The same, for a key whose slot is known.
    #[inline(always)]
    pub fn lists_at(&self, key: u32, slot: u16) -> bool {
        self.keys[usize::from(slot)].load(Relaxed) == key
    }
}

#[inline(always)]
pub(crate) const fn slot(key: u32, mask: u16) -> usize {
    (key as u16 & mask) as usize
}

/// Where the byte at `address` is, if `length` bytes from there lie in a range that starts at `first`.
#[inline(always)]
pub(crate) fn offset_of(address: u64, length: u32, first: u64, bytes: usize) -> Option<usize> {
    let offset = address.wrapping_sub(first);
    (offset <= (bytes as u64).checked_sub(length.into())?).then_some(offset as usize)
}

/// A region as local work finds it, without a lock.
struct Local {
    /// Wider than a key, so that none matches [`Local::FREE`].
    key: AtomicU64,
    /// The address by which work names the first byte.
    address: AtomicU64,
    start: AtomicPtr<u8>,
    length: AtomicUsize,
}

impl Local {
    const FREE: u64 = u64::MAX;
}

/// The part of a rail that its registrations share.
pub(crate) struct Exports {
    pub directory: Mapped<Directory>,
    pub directory_file: OwnedFd,
    pub slot_mask: u16,
    locals: Box<[Local]>,
    /// Keys count up and skip the slots in use, so one comes again only after 2³² others.
    last_key: Mutex<u32>,
    pub responder: Arc<Responder>,
}

impl Exports {
    /// `slots` is a power of two, at most 65,536.
    pub fn new(slots: usize) -> Result<Self, Error> {
        let (directory, directory_file) = Mapped::create().map_err(during("make its directory"))?;
        let free = |_| Local {
            key: Local::FREE.into(),
            address: AtomicU64::default(),
            start: AtomicPtr::default(),
            length: AtomicUsize::default(),
        };
        let (slot_mask, locals) = ((slots - 1) as u16, (0..slots).map(free).collect());
        let (last_key, responder) = Default::default();
        Ok(Self { directory, directory_file, slot_mask, locals, last_key, responder })
    }

    /// The first byte of a span that lies in the region of its key.
    #[inline(always)]
    pub fn find(&self, span: Span) -> Option<*mut u8> {
        let (start, bytes) = self.find_rest(Target { address: span.address, key: span.key })?;
        (span.length as usize <= bytes).then_some(start)
    }

    /// A place in the region of its key, and how many bytes that has from there.
    #[inline(always)]
    pub fn find_rest(&self, place: Target) -> Option<(*mut u8, usize)> {
        let local = self.locals.get(slot(place.key, self.slot_mask))?;
        if local.key.load(Acquire) != place.key.into() {
            return None;
        }
        let (start, bytes) = (local.start.load(Relaxed), local.length.load(Relaxed));
        offset_of(place.address, 0, local.address.load(Relaxed), bytes)
            .map(|offset| (start.wrapping_add(offset), bytes - offset))
    }

    /// Gives a range a key for local work, which names its first byte by `address`.
    pub fn register(
        self: &Arc<Self>,
        start: NonNull<u8>,
        length: usize,
        address: u64,
    ) -> Result<Registration, Error> {
        let mut last_key = self.last_key.lock().unwrap_or_else(PoisonError::into_inner);
        let (key, local) = (1..=2 * self.locals.len() as u32)
            .map(|step| last_key.wrapping_add(step))
            .map(|key| (key, &self.locals[slot(key, self.slot_mask)]))
            .find(|(key, local)| *key != 0 && local.key.load(Acquire) == Local::FREE)
            .ok_or(Error::RegionsFull(self.locals.len()))?;
        *last_key = key;
        local.address.store(address, Relaxed);
        local.start.store(start.as_ptr(), Relaxed);
        local.length.store(length, Relaxed);
        local.key.store(key.into(), Release);
        Ok(Registration { exports: self.clone(), key, is_shared: false, pages: None })
    }

    /// The same for pages. If they have any rights, peers that show `secret` get them too.
    pub fn share(
        self: &Arc<Self>,
        pages: &Pages,
        address: u64,
        secret: u64,
    ) -> Result<Registration, Error> {
        let mut registration = self.register(pages.start(), pages.length(), address)?;
        registration.pages = Some(pages.clone());
        if pages.file().is_some() {
            let key = registration.key;
            self.responder.insert(key, Shared { pages: pages.clone(), address, secret })?;
            self.directory.keys[slot(key, self.slot_mask)].store(key, SeqCst);
            registration.is_shared = true;
        }
        Ok(registration)
    }

    fn remove(&self, key: u32, is_shared: bool) {
        let slot = slot(key, self.slot_mask);
        if is_shared && !self.responder.is_inherited() {
            self.directory.keys[slot].store(0, SeqCst);
            self.directory.withdrawals.0.fetch_add(1, SeqCst);
            self.responder.remove(key);
        }
        // Last, since another thread may take the slot at once.
        self.locals[slot].key.store(Local::FREE, Release);
    }
}

/// A region that a rail knows. Once this is dropped its key is refused, and peers unmap it when they
/// next make progress. It may outlive the rail.
#[must_use = "dropping it deregisters the region"]
pub struct Registration {
    exports: Arc<Exports>,
    key: u32,
    is_shared: bool,
    pages: Option<Pages>,
}

impl Registration {
    /// Its key in local work and, if it is shared, in peers'.
    pub const fn key(&self) -> u32 {
        self.key
    }

    /// The rail's entry for [`Worker::register_with`](tidewire_core::Worker::register_with).
    pub const fn keys(&self) -> RailKeys {
        let key = self.key;
        if self.is_shared {
            RailKeys::Mapped(Keys { local: key, remote: key })
        } else {
            RailKeys::Local(key)
        }
    }
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Registration").field(&self.keys()).finish()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.exports.remove(self.key, self.is_shared);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_keeps_its_layout() {
        use std::mem::offset_of as at;
        let offsets = [at!(Directory, nap), at!(Directory, withdrawals), at!(Directory, keys)];
        assert_eq!((offsets, size_of::<Directory>()), ([0, 128, 256], 262_400));
        assert_eq!(slot(0x0001_0403, 0x03ff), 3);
    }
}

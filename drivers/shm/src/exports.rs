//! A rail's own regions: their keys, and which of them peers can request.

use crate::error::{Error, during};
use crate::pages::Pages;
use crate::responder::{Responder, SharedRegion};
use crate::shared::directory::{Directory, slot};
use crate::sys::mapping::Mapped;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use tidewire_core::driver::{Span, Target};
use tidewire_core::memory::{Keys, RailKeys};

/// The offset of `address` in a region of `bytes` bytes that starts at the address `first`, if the
/// `length` bytes from there all lie in the region.
#[inline(always)]
pub(crate) fn offset_of(address: u64, length: u32, first: u64, bytes: usize) -> Option<usize> {
    let offset = address.wrapping_sub(first);
    (offset <= (bytes as u64).checked_sub(length.into())?).then_some(offset as usize)
}

/// A region as local work finds it, without a lock.
struct LocalRegion {
    /// The key with a bit set above it, so that none matches [`LocalRegion::FREE`].
    key: AtomicU64,
    /// The address by which work names the first byte.
    address: AtomicU64,
    start: AtomicPtr<u8>,
    length: AtomicUsize,
}

impl LocalRegion {
    const FREE: u64 = 0;

    #[inline(always)]
    const fn taken(key: u32) -> u64 {
        1 << u32::BITS | key as u64
    }

    /// A table of `length` free entries, whose pages take no memory until they are used.
    fn table(length: usize) -> Box<[Self]> {
        let layout =
            std::alloc::Layout::array::<Self>(length.max(1)).expect("there are few enough");
        // SAFETY: the layout is that of the slice and is not empty, and zeros are a free entry.
        unsafe {
            let start = NonNull::new(std::alloc::alloc_zeroed(layout));
            let start = start.unwrap_or_else(|| std::alloc::handle_alloc_error(layout));
            Box::from_raw(NonNull::slice_from_raw_parts(start.cast(), length.max(1)).as_ptr())
        }
    }
}

/// A rail's table of regions. Its registrations share it, since they may outlive the rail.
pub(crate) struct Exports {
    pub directory: Mapped<Directory>,
    pub directory_file: OwnedFd,
    pub slot_mask: u16,
    locals: Box<[LocalRegion]>,
    /// Keys count up and skip the slots in use, so one comes again only after 2³² others.
    last_key: Mutex<u32>,
    pub responder: Arc<Responder>,
}

impl Exports {
    /// `slots` is a power of two, at most 65,536.
    pub fn new(slots: usize) -> Result<Self, Error> {
        let (directory, directory_file) = Mapped::create().map_err(during("make its directory"))?;
        let (slot_mask, locals) = ((slots - 1) as u16, LocalRegion::table(slots));
        let (last_key, responder) = Default::default();
        Ok(Self { directory, directory_file, slot_mask, locals, last_key, responder })
    }

    /// The first byte of a span that lies in the region of its key.
    #[inline(always)]
    pub fn find(&self, span: Span) -> Option<*mut u8> {
        let (start, bytes) = self.find_rest(Target { address: span.address, key: span.key })?;
        (span.length as usize <= bytes).then_some(start)
    }

    /// Where `place` is in the region of its key, and how many bytes the region has from there.
    #[inline(always)]
    pub fn find_rest(&self, place: Target) -> Option<(*mut u8, usize)> {
        let local = self.locals.get(slot(place.key, self.slot_mask))?;
        if local.key.load(Acquire) != LocalRegion::taken(place.key) {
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
            .find(|(key, local)| *key != 0 && local.key.load(Acquire) == LocalRegion::FREE)
            .ok_or(Error::RegionsFull(self.locals.len()))?;
        *last_key = key;
        local.address.store(address, Relaxed);
        local.start.store(start.as_ptr(), Relaxed);
        local.length.store(length, Relaxed);
        local.key.store(LocalRegion::taken(key), Release);
        Ok(Registration { exports: self.clone(), key, is_shared: false, pages: None })
    }

    /// Registers pages for local work. If they have any rights, peers that present `secret` can
    /// also map them.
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
            self.responder.insert(key, SharedRegion { pages: pages.clone(), address, secret })?;
            self.directory.set_key(slot(key, self.slot_mask), key);
            registration.is_shared = true;
        }
        Ok(registration)
    }

    fn remove(&self, key: u32, is_shared: bool) {
        let slot = slot(key, self.slot_mask);
        if is_shared && !self.responder.is_inherited() {
            self.directory.set_key(slot, 0);
            let _alone = self.last_key.lock().unwrap_or_else(PoisonError::into_inner);
            self.directory.note_withdrawal(key);
            self.responder.remove(key);
        }
        // The slot is freed last, since another thread may take it at once.
        self.locals[slot].key.store(LocalRegion::FREE, Release);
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
    /// The region's key, in local work and, if the region is shared, in the work of peers.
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

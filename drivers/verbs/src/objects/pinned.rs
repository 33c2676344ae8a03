//! Memory regions (MRs) that the driver allocates for itself.

use crate::{Device, Error, Registration, sys};
use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;
use tidewire_core::memory::Keys;

/// Zeroed, registered memory on pages of its own, so that pinning it affects nothing else.
pub struct PinnedBuffer {
    registration: Registration,
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its memory, which belongs to no thread.
unsafe impl Send for PinnedBuffer {}

impl PinnedBuffer {
    /// Allocates and registers `bytes`. Work names the memory by `iova`, which must start a page,
    /// or else by its own address.
    pub fn new(
        device: &Arc<Device>,
        bytes: usize,
        access: sys::ibv_access_flags,
        iova: Option<u64>,
    ) -> Result<Self, Error> {
        let layout = Layout::from_size_align(bytes.max(1), rustix::param::page_size())
            .expect("the driver's buffers are small, and a page is a power of two")
            .pad_to_align();
        // SAFETY: the size is not 0.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        let iova = iova.unwrap_or(start.as_ptr() as u64);
        // Relaxed ordering is safe here, since the memory is read only after a CQE, which passes no
        // earlier write.
        let access = access | device.order(false);
        // SAFETY: the memory is never lent out, and is freed only once it is deregistered.
        let registration = unsafe { device.register_with(start.as_ptr(), bytes, iova, access) }
            // SAFETY: it was allocated above, and the device doesn't know it.
            .inspect_err(|_| unsafe { alloc::dealloc(start.as_ptr(), layout) })?;
        Ok(Self { registration, start, layout })
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    pub fn keys(&self) -> Keys {
        self.registration.keys()
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        if self.registration.deregister().is_ok() {
            // SAFETY: it was allocated with this layout, and the device can no longer reach it.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
        }
    }
}

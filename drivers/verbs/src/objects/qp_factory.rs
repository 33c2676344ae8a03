//! How queue pairs (QPs) are created, which a driver that works its own rings chooses.

use crate::{Device, sys};

/// Creates the queue pairs of a rail.
///
/// # Safety
///
/// `create` must return null, with `errno` set, or a new queue pair with the given attributes in
/// the device's protection domain, which `ibv_destroy_qp` frees while the factory is alive.
pub unsafe trait Factory: Send + Sync + 'static {
    /// Creates one queue pair.
    ///
    /// # Safety
    ///
    /// The attributes must be valid for `device`. That may be another than the factory was made for.
    unsafe fn create(&self, device: &Device, attributes: sys::ibv_qp_init_attr)
    -> *mut sys::ibv_qp;
}

/// Creates ordinary queue pairs.
#[derive(Debug)]
pub struct Plain;

// SAFETY: that is what `ibv_create_qp` does.
unsafe impl Factory for Plain {
    unsafe fn create(
        &self,
        device: &Device,
        mut wanted: sys::ibv_qp_init_attr,
    ) -> *mut sys::ibv_qp {
        // SAFETY: the domain is alive, and the caller answers for the attributes.
        unsafe { device.library().ibv_create_qp(device.domain(), &mut wanted) }
    }
}

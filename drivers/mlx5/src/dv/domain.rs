//! Queue pairs whose rings can be worked directly.

use super::bindings::{self as dv, Mlx5dv, verbs_context};
use super::{library, unusable};
use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::Arc;
use tidewire_verbs::rail::Factory;
use tidewire_verbs::sys::{self, Owned};
use tidewire_verbs::{Device, Error};

/// Makes queue pairs with scatter-to-CQE off, and with a doorbell register that they share with
/// each other and with nobody else. libmlx5's own registers are under a private lock.
#[derive(Debug)]
pub struct ThreadDomain {
    /// The device's protection domain, bound to the thread domain.
    parent: Owned<sys::ibv_pd>,
    _thread: Owned<dv::ibv_td>,
    device: Arc<Device>,
}

impl ThreadDomain {
    /// Fails unless `device` is driven by libmlx5.
    pub fn new(device: &Arc<Device>) -> Result<Self, Error> {
        // libibverbs has opened the device, which it cannot do to an mlx5 one without that library.
        let absent = |_| unusable(device, "libmlx5 cannot be loaded, so it is not an mlx5 device");
        let (library, context) = (library().map_err(absent)?, device.context());
        // SAFETY: the context is open, and keeps its device alive.
        if !unsafe { library.mlx5dv_is_supported((*context).device) } {
            return Err(unusable(device, "it is not an mlx5 device"));
        }
        // SAFETY: the context is open.
        let calls = unsafe { ProviderCalls::of(context) }
            .ok_or_else(|| unusable(device, "its libmlx5 has no thread domains"))?;
        let failed = |error| Error::call(device.name(), "reserve a doorbell register", error);
        // SAFETY: the context outlives the thread domain.
        let thread = unsafe {
            Owned::new((calls.allocate)(context, &mut Default::default()), calls.deallocate)
        }
        .map_err(failed)?;
        let mut members = dv::ibv_parent_domain_init_attr {
            pd: device.domain(),
            td: thread.as_ptr(),
            ..Default::default()
        };
        let deallocate = sys::library()?.ibv_dealloc_pd;
        // SAFETY: both members outlive the parent domain.
        let parent = unsafe { Owned::new((calls.bind)(context, &mut members), deallocate) }
            .map_err(failed)?;
        Ok(Self { parent, _thread: thread, device: Arc::clone(device) })
    }
}

// SAFETY: a parent domain stands for its protection domain, which is checked to be the device's,
// and the attributes are passed on.
unsafe impl Factory for ThreadDomain {
    unsafe fn create(&self, device: &Device, wanted: sys::ibv_qp_init_attr) -> *mut sys::ibv_qp {
        assert!(std::ptr::eq(device, &*self.device), "the thread domain is another rail's");
        let mut attributes = dv::ibv_qp_init_attr_ex {
            send_cq: wanted.send_cq,
            recv_cq: wanted.recv_cq,
            srq: wanted.srq,
            cap: wanted.cap,
            qp_type: wanted.qp_type,
            comp_mask: dv::IBV_QP_INIT_ATTR_PD,
            pd: self.parent.as_ptr(),
            ..Default::default()
        };
        let mut direct = dv::mlx5dv_qp_init_attr {
            comp_mask: dv::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS.into(),
            create_flags: dv::MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
            ..Default::default()
        };
        let library: &Mlx5dv = library().expect("`new` has loaded it");
        // SAFETY: `new` found the device to be an mlx5 one, and the caller answers for the attributes.
        unsafe { library.mlx5dv_create_qp(device.context(), &mut attributes, &mut direct) }
    }
}

/// The provider's functions that libibverbs' header calls inline, and so doesn't export.
struct ProviderCalls {
    allocate: Constructor<dv::ibv_td_init_attr, dv::ibv_td>,
    deallocate: unsafe extern "C" fn(*mut dv::ibv_td) -> c_int,
    bind: Constructor<dv::ibv_parent_domain_init_attr, sys::ibv_pd>,
}

type Constructor<A, T> = unsafe extern "C" fn(*mut sys::ibv_context, *mut A) -> *mut T;

impl ProviderCalls {
    /// # Safety
    ///
    /// `context` must be open.
    unsafe fn of(context: *mut sys::ibv_context) -> Option<Self> {
        // The extended context grows downwards from the plain one, and this is its lowest field
        // that is needed.
        let needed = size_of::<verbs_context>() - offset_of!(verbs_context, alloc_parent_domain);
        let extended: *mut verbs_context =
            context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast();
        // SAFETY: the marker says that there is a size, and the size that the fields are there.
        unsafe {
            if (*context).abi_compat.addr() != usize::MAX || (*extended).sz < needed {
                return None;
            }
            Some(Self {
                allocate: (*extended).alloc_td?,
                deallocate: (*extended).dealloc_td?,
                bind: (*extended).alloc_parent_domain?,
            })
        }
    }
}

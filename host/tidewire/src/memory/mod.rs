//! The memory behind a region, before any rail knows of it: on the host, on a device, or behind copy hooks.

#[expect(unsafe_code, reason = "it wraps memory that a mapping or the caller keeps alive")]
mod bytes;
mod device;
mod hooks;
mod iova;
#[expect(unsafe_code, reason = "it asks the kernel about a bare address")]
mod mapped;
mod options;
#[expect(unsafe_code, reason = "it copies memory that devices and peers write at any time")]
mod shared;

pub use device::{DeviceKind, DeviceMemory, allocate as allocate_on_gpu};
pub use hooks::CopyHooks;
pub use options::{Atomics, Pinning, RegionOptions};

pub(crate) use bytes::Bytes;
pub(crate) use device::Placement;
pub(crate) use iova::Iovas;
pub(crate) use mapped::mapped;

//! An open port, its protection domain (PD), and the memory regions (MRs) that are registered with
//! it.

use crate::context::{Context, DeviceList, live_interfaces};
use crate::lane_paths::{LanePath, LanePaths};
use crate::sys::{self, Ibverbs, Owned};
use crate::{Error, Gid, Options, PortInfo, select};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};
use tidewire_core::driver::LaneId;
use tidewire_core::memory::{Keys, Rights};

const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;

/// What a device may do with registered memory. Plain [`Rights`] convert into this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// What peers may do. Devices refuse any but `READ` for read-only memory.
    pub rights: Rights,
    /// Whether the device may not write it at all, so that pages which cannot be written will do.
    pub is_read_only: bool,
    /// Whether writes to it may land out of order, which some machines need for full bandwidth.
    pub is_relaxed: bool,
}

impl From<Rights> for Access {
    fn from(rights: Rights) -> Self {
        Self { rights, ..Self::default() }
    }
}

/// One port of an open device, with its protection domain and its best source address.
pub struct Device {
    pd: Owned<sys::ibv_pd>,
    context: Context,
    attributes: sys::ibv_device_attr,
    port: PortInfo,
    gid: Option<Gid>,
    relaxed_ordering: Option<bool>,
    is_relaxed_only: AtomicBool,
    pub(crate) lane_paths: LanePaths,
}

impl Device {
    pub(crate) fn open(options: &Options) -> Result<Arc<Self>, Error> {
        let context = DeviceList::new()?.open(&options.device)?;
        let attributes = context.attributes()?;
        crate::options::within("port", options.port, 1..=attributes.phys_port_cnt)?;
        let port = context.port(options.port, &live_interfaces())?;
        let gid = match select::sources(&port, options.gid_index) {
            Err(_) if options.waits => None,
            sources => sources?.into_iter().next(),
        };
        let library = context.library();
        // SAFETY: the context is open, and outlives the domain.
        let pd =
            unsafe { Owned::new(library.ibv_alloc_pd(context.as_ptr()), library.ibv_dealloc_pd) }
                .map_err(|error| Error::call(context.name(), "make a protection domain", error))?;
        Ok(Arc::new(Self {
            pd,
            context,
            attributes,
            port,
            gid,
            relaxed_ordering: options.relaxed_ordering,
            is_relaxed_only: false.into(),
            lane_paths: LanePaths::default(),
        }))
    }

    /// The device's name, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        self.context.name()
    }

    /// The port's number.
    pub fn port(&self) -> u8 {
        self.port.port
    }

    /// The lanes of its rail, from the start of their connection to the start of their close.
    pub fn lane_paths(&self) -> Vec<(LaneId, LanePath)> {
        self.lane_paths.all()
    }

    /// The best source address when the device was opened, if the port was usable then. Each lane agrees on its
    /// own with its peer.
    pub fn gid(&self) -> Option<&Gid> {
        self.gid.as_ref()
    }

    /// Whether both devices are the same product with the same firmware.
    pub fn is_like(&self, other: &Self) -> bool {
        let model = |it: &sys::ibv_device_attr| (it.vendor_id, it.vendor_part_id, it.fw_ver);
        model(&self.attributes) == model(&other.attributes)
    }

    /// The [`Options::relaxed_ordering`] with which it was opened.
    pub fn relaxed_ordering(&self) -> Option<bool> {
        self.relaxed_ordering
    }

    /// Whether it refuses strictly ordered memory. All of its registrations are relaxed then, whatever they ask.
    pub fn is_relaxed_only(&self) -> bool {
        self.is_relaxed_only.load(Ordering::Relaxed)
    }

    /// Makes all later registrations relaxed. The rail calls this before anybody else has the
    /// device.
    pub(crate) fn make_relaxed_only(&self) {
        self.is_relaxed_only.store(true, Ordering::Relaxed);
    }

    /// The port's active MTU.
    pub fn mtu_bytes(&self) -> u16 {
        self.port.mtu_bytes
    }

    /// The port as it was when the device was opened.
    pub fn port_info(&self) -> &PortInfo {
        &self.port
    }

    /// The longest registration. Some devices take a longer one, and silently cover only this much.
    pub fn region_bytes_max(&self) -> u64 {
        self.attributes.max_mr_size
    }

    /// Whether the device has 64-bit atomics.
    pub fn has_atomics(&self) -> bool {
        self.attributes.atomic_cap != sys::IBV_ATOMIC_NONE
    }

    /// Registers `length` bytes at `address` as an MR. Work names the first byte by `iova`, which
    /// must have the same offset in its page as `address`. The lkey and rkey may be those of an MR
    /// that was deregistered, so only `iova` tells the two apart.
    ///
    /// # Safety
    ///
    /// Until the registration is dropped, the memory must stay allocated, and the device may
    /// access it at any time: nothing may hold a Rust reference to it that this would violate.
    pub unsafe fn register(
        self: &Arc<Self>,
        address: *mut u8,
        length: usize,
        iova: u64,
        access: impl Into<Access>,
    ) -> Result<Registration, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.register_with(address, length, iova, self.flags(access.into())) }
    }

    /// Like [`register`](Self::register), for the `length` bytes at `offset` in a dma-buf, which
    /// the kernel keeps alive. Work names the first byte by `iova`, which must have the same offset
    /// in its page as `offset`.
    pub fn register_dma_buf(
        self: &Arc<Self>,
        buffer: BorrowedFd<'_>,
        offset: u64,
        length: usize,
        iova: u64,
        access: impl Into<Access>,
    ) -> Result<Registration, Error> {
        let missing = |lacking| Error::NoDmaBuf { device: self.name().into(), lacking };
        let register = sys::register_dma_buf().ok_or_else(|| missing("libibverbs"))?;
        let (buffer, access) = (buffer.as_raw_fd(), self.flags(access.into()) as _);
        // SAFETY: the domain and the descriptor are open, and the call returns a new region or null.
        unsafe {
            self.adopt(length, || register(self.domain(), offset, length, iova, buffer, access))
        }
        .map_err(|error| match error.raw_os_error() {
            Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT) => missing("the device or the kernel"),
            _ => {
                let action = format!("register {length} bytes at offset {offset} of a dma-buf");
                Error::locking(self.name(), action, length, error)
                    .or_limit("max_mr", self.attributes.max_mr)
            }
        })
    }

    /// # Safety
    ///
    /// As for [`Self::register`].
    pub(crate) unsafe fn register_with(
        self: &Arc<Self>,
        address: *mut u8,
        length: usize,
        iova: u64,
        access: sys::ibv_access_flags,
    ) -> Result<Registration, Error> {
        let (library, pd) = (self.library(), self.domain());
        // SAFETY: the call returns a new region or null, and the caller answers for the memory.
        unsafe {
            self.adopt(length, || {
                library.ibv_reg_mr_iova2(pd, address.cast(), length, iova, access)
            })
        }
        .map_err(|error| {
            Error::locking(self.name(), "register memory".into(), length, error)
                .or_limit("max_mr", self.attributes.max_mr)
        })
    }

    /// # Safety
    ///
    /// `register` must return a new region of this device's domain, or null with `errno` set.
    unsafe fn adopt(
        self: &Arc<Self>,
        length: usize,
        register: impl FnOnce() -> *mut sys::ibv_mr,
    ) -> io::Result<Registration> {
        let device = Arc::clone(self);
        if length == 0 {
            // Devices refuse empty regions, and don't check the keys of empty work.
            return Ok(Registration { mr: None, keys: Keys::default(), _device: device });
        }
        // SAFETY: the caller's promise, and the registration keeps the domain alive.
        let mr = unsafe { Owned::new(register(), self.library().ibv_dereg_mr) }?;
        // SAFETY: the region is alive, and nothing changes these fields.
        let sys::ibv_mr { lkey, rkey, .. } = unsafe { *mr.as_ptr() };
        let keys = Keys { local: lkey, remote: rkey };
        Ok(Registration { mr: Some(mr), keys, _device: device })
    }

    /// The raw context, valid for as long as this device.
    pub fn context(&self) -> *mut sys::ibv_context {
        self.context.as_ptr()
    }

    /// The raw protection domain, valid for as long as this device.
    pub fn domain(&self) -> *mut sys::ibv_pd {
        self.pd.as_ptr()
    }

    /// The port as it is now.
    pub(crate) fn query_port(&self) -> Result<PortInfo, Error> {
        self.context.port(self.port(), &live_interfaces())
    }

    pub(crate) fn library(&self) -> &'static Ibverbs {
        self.context.library()
    }

    pub(crate) fn is_soft_roce(&self) -> bool {
        self.attributes.vendor_id == SOFT_ROCE_VENDOR
    }

    pub(crate) fn attributes(&self) -> &sys::ibv_device_attr {
        &self.attributes
    }

    fn flags(&self, access: Access) -> sys::ibv_access_flags {
        let local = if access.is_read_only { 0 } else { sys::IBV_ACCESS_LOCAL_WRITE };
        local | self.remote_access(access.rights) | self.order(access.is_relaxed)
    }

    pub(crate) fn order(&self, is_relaxed: bool) -> sys::ibv_access_flags {
        if is_relaxed || self.is_relaxed_only() { sys::IBV_ACCESS_RELAXED_ORDERING } else { 0 }
    }

    pub(crate) fn remote_access(&self, rights: Rights) -> sys::ibv_access_flags {
        let flag = |right, flag| if rights.contains(right) { flag } else { 0 };
        let atomic = if self.has_atomics() { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        flag(Rights::READ, sys::IBV_ACCESS_REMOTE_READ)
            | flag(Rights::WRITE, sys::IBV_ACCESS_REMOTE_WRITE)
            | flag(Rights::ATOMIC, atomic)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.name(), self.port())?;
        self.gid.iter().try_for_each(|gid| write!(out, " (GID {}, {})", gid.index, gid.address))
    }
}

/// A memory region (MR): memory that a [`Device`] can reach, until this is dropped.
#[derive(Debug)]
pub struct Registration {
    mr: Option<Owned<sys::ibv_mr>>,
    keys: Keys,
    _device: Arc<Device>,
}

impl Registration {
    /// The lkey and the rkey, for work that names this memory.
    pub fn keys(&self) -> Keys {
        self.keys
    }

    /// Ends the registration as dropping it does, but tells whether the kernel agreed. If it
    /// didn't, the memory is best never used again.
    pub fn deregister(&mut self) -> io::Result<()> {
        self.mr.take().map_or(Ok(()), Owned::destroy)
    }
}

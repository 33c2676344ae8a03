//! Finding, opening and querying devices.

use crate::interfaces::Interfaces;
use crate::sys::{self, Ibverbs, Owned, check};
use crate::{Error, Gid, GidKind, LinkLayer, PortInfo, PortState, port, sysfs};
use std::ffi::CStr;
use std::{io, ptr, slice};

/// The interfaces of the calling thread's namespace, unless `SYSFS_PATH` stands in for the machine.
pub fn live_interfaces() -> Interfaces {
    let copied = sysfs::substitute().and_then(|root| sysfs::read_interfaces(&root));
    // A sandbox may forbid the netlink socket that the listing needs.
    let listed = || sys::ifaddrs::list().or_else(|| sysfs::read_interfaces(&sysfs::root()));
    copied.or_else(listed).unwrap_or_default()
}

/// The devices that libibverbs knows.
pub struct DeviceList {
    library: &'static Ibverbs,
    devices: *mut *mut sys::ibv_device,
    count: usize,
}

impl DeviceList {
    pub fn new() -> Result<Self, Error> {
        let library = sys::library()?;
        let mut count = 0;
        // SAFETY: it writes only `count`.
        let devices = unsafe { library.ibv_get_device_list(&mut count) };
        if !devices.is_null() {
            return Ok(Self { library, devices, count: count.try_into().unwrap_or(0) });
        }
        match io::Error::last_os_error() {
            error if error.raw_os_error() == Some(libc::ENOSYS) => {
                Ok(Self { library, devices: ptr::null_mut(), count: 0 })
            }
            error => Err(Error::call("this machine", "list the RDMA devices", error)),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.entries().map(|(name, _)| name).collect()
    }

    /// Opens the device of that name, or the first if the name is empty.
    pub fn open(&self, wanted: &str) -> Result<Context, Error> {
        let (name, device) =
            self.entries()
                .find(|(name, _)| wanted.is_empty() || name == wanted)
                .ok_or_else(|| Error::NoDevice { wanted: wanted.into(), present: self.names() })?;
        let library = self.library;
        // SAFETY: the list keeps the device alive, and from here on the context does.
        let raw = unsafe { Owned::new(library.ibv_open_device(device), library.ibv_close_device) }
            .map_err(|error| Error::call(&name, "open a context", error))?;
        Ok(Context { raw, library, name })
    }

    fn entries(&self) -> impl Iterator<Item = (String, *mut sys::ibv_device)> {
        let devices = match self.count {
            0 => &[][..],
            // SAFETY: the library returned that many, and they last until `drop`.
            count => unsafe { slice::from_raw_parts(self.devices, count) },
        };
        devices.iter().map(|&device| {
            // SAFETY: every listed device has a name.
            let name = unsafe { CStr::from_ptr(self.library.ibv_get_device_name(device)) };
            (name.to_string_lossy().into_owned(), device)
        })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        if !self.devices.is_null() {
            // SAFETY: the list came from the library, and nothing borrows from it any more.
            unsafe { self.library.ibv_free_device_list(self.devices) }
        }
    }
}

/// An open device.
pub struct Context {
    raw: Owned<sys::ibv_context>,
    library: &'static Ibverbs,
    name: String,
}

impl Context {
    pub fn as_ptr(&self) -> *mut sys::ibv_context {
        self.raw.as_ptr()
    }

    pub fn library(&self) -> &'static Ibverbs {
        self.library
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn attributes(&self) -> Result<sys::ibv_device_attr, Error> {
        let mut attributes = sys::ibv_device_attr::default();
        // SAFETY: the context is open, and the call writes only `attributes`.
        check(unsafe { self.library.ibv_query_device(self.as_ptr(), &mut attributes) })
            .map_err(|error| Error::call(&self.name, "query the limits", error))?;
        Ok(attributes)
    }

    /// The port as it is now.
    pub fn port(&self, port: u8, interfaces: &Interfaces) -> Result<PortInfo, Error> {
        let mut raw = sys::ibv_port_attr::default();
        // SAFETY: the context is open. The exported call writes a prefix of today's structure.
        check(unsafe { self.library.ibv_query_port(self.as_ptr(), port, (&raw mut raw).cast()) })
            .map_err(|error| Error::call(&self.name, format!("query port {port}"), error))?;
        let slots = (0..=u8::MAX).take(raw.gid_tbl_len.try_into().unwrap_or(0));
        Ok(PortInfo {
            state: match raw.state {
                sys::IBV_PORT_DOWN => PortState::Down,
                sys::IBV_PORT_INIT => PortState::Initializing,
                sys::IBV_PORT_ARMED => PortState::Armed,
                sys::IBV_PORT_ACTIVE | sys::IBV_PORT_ACTIVE_DEFER => PortState::Active,
                _ => PortState::Unknown,
            },
            link_layer: match raw.link_layer.into() {
                sys::IBV_LINK_LAYER_INFINIBAND => LinkLayer::InfiniBand,
                sys::IBV_LINK_LAYER_ETHERNET => LinkLayer::Ethernet,
                _ => LinkLayer::Unspecified,
            },
            lid: raw.lid,
            mtu_bytes: 128 << raw.active_mtu.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096),
            message_bytes_max: raw.max_msg_sz,
            needs_global_route: u32::from(raw.flags) & sys::IB_UVERBS_QPF_GRH_REQUIRED != 0,
            gids: slots.filter_map(|index| self.gid(port, index, interfaces)).collect(),
            ..sysfs::read_placement(&sysfs::root(), &self.name, port)
        })
    }

    /// The GID in slot `index` of the port's table, unless that is empty or unreadable.
    fn gid(&self, port: u8, index: u8, interfaces: &Interfaces) -> Option<Gid> {
        let mut entry = sys::ibv_gid_entry::default();
        let (context, bytes) = (self.as_ptr(), size_of_val(&entry));
        // SAFETY: the context is open, and the call writes only `bytes` of `entry`.
        let status = unsafe {
            self.library._ibv_query_gid_ex(context, port.into(), index.into(), &mut entry, 0, bytes)
        };
        // SAFETY: both views of a GID are plain bytes.
        let address = unsafe { entry.gid.raw }.into();
        let kind = GidKind::from_code(entry.gid_type)
            .filter(|&kind| status == 0 && port::is_filled(address, kind))?;
        Some(Gid { index, address, kind, netdev: interfaces.by_index(entry.ndev_ifindex, address) })
    }
}

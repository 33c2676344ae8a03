//! A device's one port and its addresses.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use crate::cabling::Cabling;
use crate::settings::{LinkLayer, settings};

pub const PORT_NUMBER: u8 = 1;
pub const GID_TABLE_ENTRIES: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GidKind {
    InfiniBand = 0,
    RoceV1 = 1,
    RoceV2 = 2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Gid {
    pub address: [u8; 16],
    pub kind: GidKind,
}

pub struct Port {
    pub up: bool,
    /// Only ports of one plane reach each other.
    pub plane: u32,
    pub guid: u64,
    /// Zero on Ethernet.
    pub lid: u16,
    /// The slots of the table that are in use.
    pub gids: BTreeMap<u8, Gid>,
    /// The index that with-nic-model gives its network interface, or 0 on InfiniBand.
    pub interface: u32,
    /// As `enum ibv_mtu` counts: 1 is 256 bytes, 5 is 4096.
    pub active_mtu: u8,
}

impl Port {
    pub fn new(device: usize) -> Self {
        let ordinal = device as u8 + 1;
        // with-nic-model writes the same GUID to sysfs.
        let guid = 0x0200_00ff_fe00_0000 | u64::from(ordinal);
        let link_local = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(guid)).octets();
        let Cabling { plane, lid, address } = Cabling::of(device);
        let mapped = address.to_ipv6_mapped().octets();
        match settings().link {
            LinkLayer::InfiniBand => {
                let gids = [(0, Gid { address: link_local, kind: GidKind::InfiniBand })].into();
                Self { up: true, guid, plane, lid, gids, interface: 0, active_mtu: 5 }
            }
            LinkLayer::Roce => {
                let both_versions =
                    |address| [GidKind::RoceV1, GidKind::RoceV2].map(|kind| Gid { address, kind });
                let gids =
                    (0..).zip([link_local, mapped].into_iter().flat_map(both_versions)).collect();
                Self {
                    up: true,
                    guid,
                    plane,
                    lid: 0,
                    gids,
                    interface: 100 + device as u32,
                    active_mtu: 3,
                }
            }
        }
    }

    pub fn gid(&self, index: u8) -> Option<Gid> {
        self.gids.get(&index).copied()
    }

    /// Whether packets sent along the path, on this plane, arrive here.
    pub fn is_end_of(&self, path: &Path) -> bool {
        let has_gid = self.gids.values().any(|gid| gid.address == path.gid);
        match settings().link {
            LinkLayer::InfiniBand => path.lid == self.lid && (path.is_global == 0 || has_gid),
            LinkLayer::Roce => has_gid,
        }
    }
}

/// Where a queue pair sends, laid out as `struct ib_uverbs_qp_dest`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Path {
    pub gid: [u8; 16],
    pub flow_label: u32,
    pub lid: u16,
    pub reserved: u16,
    pub source_gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub service_level: u8,
    pub source_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port: u8,
}

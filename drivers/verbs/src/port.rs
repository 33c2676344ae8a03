//! Plain facts about a port.

use crate::PciAddress;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use tidewire_channel::lane::gid::{GidKind, is_link_local};

/// One port of one device, as it was at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortInfo {
    /// The device's name, such as `mlx5_0`.
    pub device: String,
    /// The port, counted from 1. It is 0 for a device whose ports could not be counted.
    pub port: u8,
    /// Why the port could not be opened, queried or made to work. Other fields may then be empty.
    pub problem: Option<String>,
    /// The logical state.
    pub state: PortState,
    /// InfiniBand or Ethernet.
    pub link_layer: LinkLayer,
    /// Whether the device speaks iWARP, not RoCE.
    pub is_iwarp: bool,
    /// Where the device is on the PCI bus.
    pub pci_function: Option<PciAddress>,
    /// The NUMA node that the device is attached to.
    pub numa_node: Option<u16>,
    /// The link's speed in Mbit/s, or 0 if that is not known.
    pub rate_mbit: u32,
    /// The local identifier, on InfiniBand.
    pub lid: u16,
    /// The active MTU, or 0 if the device was not opened.
    pub mtu_bytes: u16,
    /// The longest message.
    pub message_bytes_max: u32,
    /// Whether packets need a global route even within the subnet, as on virtual functions.
    pub needs_global_route: bool,
    /// The slots of the GID table that are in use.
    pub gids: Vec<Gid>,
}

/// The logical state of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortState {
    /// It could not be read.
    #[default]
    Unknown,
    /// There is no link.
    Down,
    /// There is a link, but no subnet manager has configured it.
    Initializing,
    /// It is configured, but not yet active.
    Armed,
    /// It carries traffic.
    Active,
}

/// What a port is plugged into.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// The device doesn't say. Old InfiniBand drivers do that, and so does EFA.
    #[default]
    Unspecified,
    /// InfiniBand.
    InfiniBand,
    /// Ethernet.
    Ethernet,
}

/// One entry of a port's table of addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gid {
    /// Its slot.
    pub index: u8,
    /// The address. IPv4 addresses are mapped: `::ffff:192.0.2.1`.
    pub address: Ipv6Addr,
    /// The protocol that goes with it.
    pub kind: GidKind,
    /// Its network interface, if that is in this network namespace.
    pub netdev: Option<Netdev>,
}

/// The network interface of a GID.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Netdev {
    /// Its name, such as `eth0`.
    pub name: String,
    /// Whether it is known to be down.
    pub is_down: bool,
    /// How many leading bits of the GID name its subnet, if that is known. IPv4's /24 is 120.
    pub prefix_bits: Option<u8>,
}

impl Gid {
    /// Whether the address is in `fe80::/10` or `169.254.0.0/16`.
    pub fn is_link_local(&self) -> bool {
        is_link_local(self.address)
    }

    /// How many leading bits name its subnet, if that tells one network from another.
    pub(crate) fn prefix_bits(&self) -> Option<u8> {
        match self.kind {
            GidKind::InfiniBand => Some(64),
            _ => self.netdev.as_ref()?.prefix_bits.filter(|_| !self.is_link_local()),
        }
    }

    /// Whether both are the same address of the same kind in the same slot.
    pub(crate) fn is_entry(&self, other: &Self) -> bool {
        (self.index, self.kind, self.address) == (other.index, other.kind, other.address)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind, self.address.to_canonical())?;
        let Some(Netdev { name, is_down, prefix_bits }) = &self.netdev else { return Ok(()) };
        if let Some(bits) = prefix_bits {
            write!(out, "/{}", bits.saturating_sub(mapping_bits(self.address.to_canonical())))?;
        }
        write!(out, " on {name}{}", if *is_down { ", which is down" } else { "" })
    }
}

/// Whether a slot of the GID table with this address is in use. Unused InfiniBand slots keep the
/// subnet's prefix.
pub(crate) fn is_filled(address: Ipv6Addr, kind: GidKind) -> bool {
    let is_prefix_alone = address.to_bits() as u64 == 0;
    !address.is_unspecified()
        && !address.is_multicast()
        && !(is_prefix_alone && (kind == GidKind::InfiniBand || address.is_unicast_link_local()))
}

/// An IP address as a GID.
pub(crate) fn mapped(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(ipv4) => ipv4.to_ipv6_mapped(),
        IpAddr::V6(ipv6) => ipv6,
    }
}

/// The bits that [`mapped`] puts in front of an address.
pub(crate) fn mapping_bits(address: IpAddr) -> u8 {
    if address.is_ipv4() { 96 } else { 0 }
}

//! Address resolution: on RoCE, the kernel needs the next hop's MAC address to set a path.

use std::net::{IpAddr, Ipv6Addr};
use std::{env, fs};

use crate::objects::Fabric;
use crate::objects::port::{GidKind, Path};
use crate::settings::{LinkLayer, settings};

/// Whether the kernel would ask on the link for a port that is on another plane. For an address
/// outside the interface's subnets it asks the gateway, which answers.
pub fn goes_unanswered(fabric: &Fabric, device: usize, path: &Path) -> bool {
    if settings().link != LinkLayer::Roce
        || fabric.destination(device, path).is_some()
        || !fabric.devices.iter().any(|far| far.port.is_end_of(path))
    {
        return false;
    }
    let address = Ipv6Addr::from(path.gid);
    if address.is_unicast_link_local() {
        // RoCE v1 takes the MAC address from the GID.
        let source = fabric.devices[device].port.gid(path.source_gid_index);
        return source.is_some_and(|gid| gid.kind == GidKind::RoceV2);
    }
    // The file is read each time, because tests write their own.
    let sysfs = env::var("SYSFS_PATH").unwrap_or_default();
    let subnets = fs::read_to_string(format!("{sysfs}/class/net/eth{device}/tidewire_addresses"));
    subnets.unwrap_or_default().lines().any(|subnet| contains(subnet, address) == Some(true))
}

/// Whether a subnet such as `192.0.2.1/24` holds the address, unless it is malformed.
fn contains(subnet: &str, address: Ipv6Addr) -> Option<bool> {
    let (own, prefix_bits) = subnet.trim().split_once('/')?;
    let prefix_bits: u32 = prefix_bits.parse().ok()?;
    let (own, prefix_bits) = match own.parse().ok()? {
        IpAddr::V4(own) => (own.to_ipv6_mapped(), prefix_bits.checked_add(96)?),
        IpAddr::V6(own) => (own, prefix_bits),
    };
    Some((own.to_bits() ^ address.to_bits()).leading_zeros() >= prefix_bits)
}

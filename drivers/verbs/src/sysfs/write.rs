//! Writing a snapshot out as a copy.

use super::*;
use crate::port::mapping_bits;
use crate::{GidKind, LinkLayer, Netdev, PortInfo};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};

pub fn write(ports: &[PortInfo], numa_node: Option<u16>, root: &Path) -> io::Result<()> {
    fs::create_dir_all(root)?;
    // What an earlier copy has and this one lacks would be read as part of it.
    fs::create_dir(root.join("class")).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            io::Error::new(error.kind(), "it holds a copy already; name a new directory")
        }
        _ => error,
    })?;
    [DEVICES, INTERFACES].iter().try_for_each(|class| fs::create_dir(root.join(class)))?;
    if let Some(node) = numa_node {
        put(&root.join(THREAD_NODE), node)?;
    }
    ports.iter().try_for_each(|port| write_port(root, port))
}

fn write_port(root: &Path, port: &PortInfo) -> io::Result<()> {
    let [device, directory] =
        [0, port.port].map(|number| port_directory(root, &port.device, number));
    put(&device.join("node_type"), if port.is_iwarp { "4: RNIC" } else { "1: CA" })?;
    put(&device.join("device/numa_node"), port.numa_node.map_or(-1, i32::from))?;
    if let Some(function) = port.pci_function {
        put(&device.join("device/uevent"), format_args!("{PCI_FIELD}{function}"))?;
    }
    if let Some(problem) = &port.problem {
        put(&directory.join(PROBLEM), problem)?;
    }
    if let Some((_, number, name)) = STATES.iter().find(|known| known.0 == port.state) {
        put(&directory.join("state"), format_args!("{number}: {name}"))?;
    }
    let link_layer = match port.link_layer {
        LinkLayer::InfiniBand => "InfiniBand",
        LinkLayer::Ethernet => "Ethernet",
        LinkLayer::Unspecified => "Unknown",
    };
    put(&directory.join("link_layer"), link_layer)?;
    put(&directory.join("lid"), format_args!("{:#x}", port.lid))?;
    put(&directory.join("rate"), format_args!("{} Gb/sec", f64::from(port.rate_mbit) / 1000.0))?;

    for gid in &port.gids {
        let slot = |kind| directory.join(format!("{kind}/{}", gid.index));
        put(&slot("gids"), gid.address.segments().map(|part| format!("{part:04x}")).join(":"))?;
        let kind = if gid.kind == GidKind::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" };
        put(&slot("gid_attrs/types"), kind)?;
        let Some(Netdev { name, is_down, prefix_bits }) = &gid.netdev else { continue };
        put(&slot("gid_attrs/ndevs"), name)?;
        let (interface, address) = (root.join(INTERFACES).join(name), gid.address.to_canonical());
        put(&interface.join("operstate"), if *is_down { "down" } else { "up" })?;
        let bits =
            prefix_bits.map(|bits| format!("/{}", bits.saturating_sub(mapping_bits(address))));
        let mut addresses =
            File::options().create(true).append(true).open(interface.join(ADDRESSES))?;
        writeln!(addresses, "{address}{}", bits.unwrap_or_default())?;
    }
    Ok(())
}

fn put(path: &Path, line: impl Display) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, format!("{line}\n"))
}

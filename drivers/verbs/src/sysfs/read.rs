//! Reading sysfs or a copy of it. Any file may be missing, and a copy may have been changed by a
//! mail program or an editor.

use super::*;
use crate::interfaces::{Interface, Interfaces};
use crate::port::{is_filled, mapped, mapping_bits};
use crate::{Gid, GidKind, LinkLayer, Netdev, PciAddress, PortInfo};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

const FILE_BYTES_MAX: u64 = 64 << 10;
/// The states in which the kernel clears `IFF_RUNNING`: all but `up` and `unknown`.
const DOWN_STATES: [&str; 5] = ["down", "lowerlayerdown", "notpresent", "dormant", "testing"];

/// The top of the tree in a copy. People pack it with or without the directory `sys`.
pub fn root_of_copy(directory: &Path) -> io::Result<PathBuf> {
    fs::read_dir(directory)?;
    let packed = directory.join("sys");
    Ok(if packed.join("class").is_dir() { packed } else { directory.into() })
}

/// The NUMA node of the thread that made a copy.
pub fn read_thread_node(root: &Path) -> Option<u16> {
    value(&root.join(THREAD_NODE))
}

pub fn why_no_device(root: &Path) -> String {
    let devices = root.join(DEVICES);
    let (state, remedy) = if devices.is_dir() {
        ("is empty", "load the NIC's RDMA driver (such as mlx5_ib), or give the container a device")
    } else {
        (
            "does not exist",
            "if there is an RDMA NIC, load its driver (such as mlx5_ib) and ib_uverbs",
        )
    };
    format!("there is no RDMA device, since {} {state}; {remedy}", devices.display())
}

pub fn device_names(root: &Path) -> Vec<String> {
    let devices = root.join(DEVICES);
    let mut names = entries(&devices);
    names.retain(|name| !devices.join(name).is_file());
    names
}

/// The network interfaces, or `None` if there is no directory of them.
pub fn read_interfaces(root: &Path) -> Option<Interfaces> {
    let all = Some(root.join(INTERFACES)).filter(|all| all.is_dir())?;
    let describe = |name: String| {
        let file = |file| all.join(&name).join(file);
        let interface = Interface {
            index: value(&file("ifindex")),
            is_down: word(&file("operstate")).is_some_and(|state| DOWN_STATES.contains(&&*state)),
            addresses: text(&file(ADDRESSES))
                .map(|lines| lines.split_whitespace().filter_map(held_address).collect()),
        };
        (name, interface)
    };
    Some(Interfaces(entries(&all).into_iter().map(describe).collect()))
}

fn held_address(text: &str) -> Option<(Ipv6Addr, Option<u8>)> {
    let (address, bits) = text.split_once('/').unwrap_or((text, ""));
    let address: IpAddr = address.parse().ok()?;
    let bits = bits.parse::<u8>().ok().and_then(|bits| bits.checked_add(mapping_bits(address)));
    Some((mapped(address), bits.filter(|&bits| bits <= 128)))
}

/// The ports of a device, of which it returns at least one. Without `interfaces`, the interfaces
/// that GIDs name are assumed to be in the namespace.
pub fn read_device(root: &Path, device: &str, interfaces: Option<&Interfaces>) -> Vec<PortInfo> {
    let directory = port_directory(root, device, 0);
    let numbers = numbered(&directory.join("ports")).filter(|&port| port > 0);
    let ports: Vec<_> = numbers.map(|port| read_port(root, device, port, interfaces)).collect();
    if !ports.is_empty() {
        return ports;
    }
    let problem = text(&directory.join(PROBLEM)).unwrap_or_else(|| {
        "sysfs shows no port of it; if this is a copy, make one with `tidewire devices --save`"
            .into()
    });
    vec![PortInfo { problem: Some(problem), ..read_placement(root, device, 0) }]
}

/// A port with only the facts that libibverbs is not asked for.
pub fn read_placement(root: &Path, device: &str, port: u8) -> PortInfo {
    let directory = port_directory(root, device, 0);
    let rate = word(&port_directory(root, device, port).join("rate"));
    let gbit = rate.and_then(|rate| rate.split('g').next()?.trim().parse::<f32>().ok());
    PortInfo {
        device: device.into(),
        port,
        is_iwarp: word(&directory.join("node_type")).is_some_and(|kind| kind.ends_with("rnic")),
        pci_function: read_pci_function(&directory.join("device")),
        numa_node: value(&directory.join("device/numa_node")),
        rate_mbit: gbit.map_or(0, |gbit| (gbit * 1000.0).round() as u32),
        ..PortInfo::default()
    }
}

/// The device's PCI address. A copy may have kept the link to the function's directory, or only its
/// files.
fn read_pci_function(link: &Path) -> Option<PciAddress> {
    let linked = || fs::read_link(link).ok()?.file_name()?.to_str()?.parse().ok();
    linked().or_else(|| field(&link.join("uevent"), PCI_FIELD)?.parse().ok())
}

/// The traffic class that the administrator has given all of a port's packets. Only NVIDIA's own driver has the file.
pub fn read_traffic_class(root: &Path, device: &str, port: u8) -> Option<u8> {
    let file = port_directory(root, device, 0).join(format!("tc/{port}/traffic_class"));
    field(&file, "Global tclass=")?.parse().ok()
}

/// The rest of the first line that begins with `name`.
fn field(path: &Path, name: &str) -> Option<String> {
    text(path)?.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

fn read_port(root: &Path, device: &str, port: u8, interfaces: Option<&Interfaces>) -> PortInfo {
    let directory = port_directory(root, device, port);
    let of_slot = |kind: &str, index: u8| directory.join(format!("{kind}/{index}"));
    let slots: Vec<u8> = numbered(&directory.join("gids")).collect();
    let is_v2 =
        |index| word(&of_slot("gid_attrs/types", index)).is_some_and(|kind| kind.ends_with('2'));
    let netdev_name = |index| {
        let is_name = |name: &String| !name.starts_with('.') && !name.contains(['/', ' ', '\n']);
        text(&of_slot("gid_attrs/ndevs", index)).filter(is_name).or_else(|| {
            // Without attributes, the device's own interfaces are all that there is to go by.
            let own = entries(&port_directory(root, device, 0).join("device/net"));
            own.into_iter().nth((port - 1).into()).filter(|_| !directory.join("gid_attrs").exists())
        })
    };
    let lid = number(&directory.join("lid")).unwrap_or(0);
    let link_layer = match word(&directory.join("link_layer")).as_deref() {
        Some("infiniband") => LinkLayer::InfiniBand,
        Some("ethernet") => LinkLayer::Ethernet,
        None if lid == 0
            && slots.iter().any(|&index| is_v2(index) || netdev_name(index).is_some()) =>
        {
            LinkLayer::Ethernet
        }
        _ => LinkLayer::Unspecified,
    };
    let gid = |&index: &u8| {
        let kind = match link_layer {
            LinkLayer::Ethernet if is_v2(index) => GidKind::RoceV2,
            LinkLayer::Ethernet => GidKind::RoceV1,
            _ => GidKind::InfiniBand,
        };
        let address =
            value(&of_slot("gids", index)).map(mapped).filter(|&gid| is_filled(gid, kind))?;
        let netdev = netdev_name(index).and_then(|name| match interfaces {
            Some(interfaces) => interfaces.by_name(&name, address),
            None => Some(Netdev { name, is_down: false, prefix_bits: None }),
        });
        Some(Gid { index, address, kind, netdev })
    };
    PortInfo {
        problem: text(&directory.join(PROBLEM)),
        state: read_state(&directory),
        link_layer,
        lid,
        gids: slots.iter().filter_map(gid).collect(),
        ..read_placement(root, device, port)
    }
}

fn read_state(directory: &Path) -> PortState {
    let state = word(&directory.join("state")).unwrap_or_default();
    let name = state.rsplit([':', ' ']).next().unwrap_or("").trim_start_matches("port_");
    let known = STATES.iter().find(|known| name == known.1 || name.eq_ignore_ascii_case(known.2));
    known.map(|known| known.0).unwrap_or_else(|| match word(&directory.join("phys_state")) {
        Some(link) if link.ends_with("disabled") || link.ends_with("polling") => PortState::Down,
        _ => PortState::Unknown,
    })
}

/// What the files in a port's `counters` and `hw_counters` say now, by name. Each device has its own set, and counts
/// the traffic of all processes. Linux gives the same `hw_counters` again for 10 ms after it has read them.
pub fn port_counters(device: &str, port: u8) -> BTreeMap<String, u64> {
    let port = port_directory(&root(), device, port);
    let mut counters = BTreeMap::new();
    for folder in ["counters", "hw_counters"].map(|name| port.join(name)) {
        // `lifespan` is the setting of that time.
        let names = entries(&folder).into_iter().filter(|name| name != "lifespan");
        counters.extend(names.filter_map(|name| value(&folder.join(&name)).map(|it| (name, it))));
    }
    counters
}

/// The slots of a port's partition table that are in use, with their keys.
pub fn read_partition_keys(root: &Path, device: &str, port: u8) -> Vec<(u16, u16)> {
    let table = port_directory(root, device, port).join("pkeys");
    let entry = |index: u16| Some((index, number(&table.join(index.to_string()))?));
    numbered(&table).filter_map(entry).filter(|(_, key)| key << 1 != 0).collect()
}

/// The names in a directory, in order and without hidden ones.
fn entries(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names = names.filter(|name| !name.starts_with('.')).collect();
    sort_names(&mut names);
    names
}

fn numbered<T: FromStr>(directory: &Path) -> impl Iterator<Item = T> + use<T> {
    entries(directory).into_iter().filter_map(|name| name.parse().ok())
}

/// What a file says, unless it is missing, unreadable or blank.
fn text(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    // Opening a pipe would wait for ever.
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    file.take(FILE_BYTES_MAX).read_to_end(&mut bytes).ok()?;
    // The kernel writes ASCII. A file that was saved as UTF-16 is ASCII again without its zeros and
    // its byte-order mark.
    bytes.retain(|&byte| byte != 0);
    let text = String::from_utf8_lossy(&bytes);
    let is_noise = |next: char| next.is_whitespace() || "\u{feff}\u{fffd}\u{1a}".contains(next);
    Some(text.trim_matches(is_noise).to_owned()).filter(|text| !text.is_empty())
}

fn word(path: &Path) -> Option<String> {
    text(path).map(|text| text.to_ascii_lowercase())
}

fn value<T: FromStr>(path: &Path) -> Option<T> {
    text(path)?.parse().ok()
}

fn number(path: &Path) -> Option<u16> {
    let text = word(path)?;
    text.strip_prefix("0x").map_or(text.parse(), |digits| u16::from_str_radix(digits, 16)).ok()
}

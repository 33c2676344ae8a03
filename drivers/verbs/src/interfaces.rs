//! The network interfaces of a namespace, and which GIDs are theirs.
//!
//! The kernel gives a GID's interface by name and by index, but not its namespace, and every pod
//! has an `eth0` with a low index. So a GID counts as an interface's only if that has its address.

use crate::Netdev;
use std::collections::BTreeMap;
use std::net::Ipv6Addr;

#[derive(Default)]
pub struct Interface {
    pub index: Option<u32>,
    pub is_down: bool,
    /// Its addresses as GIDs, each with the bits of its prefix. `None` if they are not known.
    pub addresses: Option<Vec<(Ipv6Addr, Option<u8>)>>,
}

/// Interfaces by name.
#[derive(Default)]
pub struct Interfaces(pub BTreeMap<String, Interface>);

impl Interfaces {
    pub fn by_index(&self, index: u32, gid: Ipv6Addr) -> Option<Netdev> {
        self.by_name(self.0.iter().find(|(_, interface)| interface.index == Some(index))?.0, gid)
    }

    pub fn by_name(&self, name: &str, gid: Ipv6Addr) -> Option<Netdev> {
        let Interface { is_down, addresses, .. } = self.0.get(name)?;
        let prefix_bits = match addresses {
            Some(addresses) => addresses.iter().find(|held| held.0 == gid)?.1,
            None => None,
        };
        Some(Netdev { name: name.into(), is_down: *is_down, prefix_bits })
    }
}

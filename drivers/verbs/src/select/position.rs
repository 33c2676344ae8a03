//! Where a port is in its machine, whatever its state and the settings.

use crate::sysfs::name_order;
use crate::{LinkLayer, PciAddress, PortInfo};
use tidewire_core::driver::Reach;

/// The place and the slot of `port` among those of `ports` that have its link layer.
pub fn position(port: &PortInfo, ports: &[PortInfo]) -> Reach {
    let order = |it: &PortInfo| {
        let function = it.pci_function;
        (function.is_none(), function, name_order(&it.device), it.port)
    };
    let mut earlier: Vec<_> = (ports.iter())
        .filter(|other| link_layer(other) == link_layer(port) && order(other) < order(port))
        .collect();
    earlier.sort_by_cached_key(|other| order(other));

    // Where two digests are equal, the later port takes the next that is free.
    let mut is_taken = [false; 256];
    let mut claim = |it: &PortInfo| {
        let first = digest(it.pci_function?, it.port);
        let slot = (first..=u8::MAX).chain(1..first).find(|&slot| !is_taken[usize::from(slot)])?;
        is_taken[usize::from(slot)] = true;
        Some(slot)
    };
    earlier.iter().for_each(|other| _ = claim(other));
    let place = earlier.len().try_into().unwrap_or(u8::MAX);
    Reach { place, slot: claim(port).unwrap_or(0), ..Reach::default() }
}

/// A port's link layer. Old InfiniBand drivers give none, but their ports have a LID.
fn link_layer(port: &PortInfo) -> LinkLayer {
    match port.link_layer {
        LinkLayer::Unspecified if port.lid != 0 => LinkLayer::InfiniBand,
        given => given,
    }
}

/// A hash of a port's PCI address, from 1 to 255. Peers compare it, so it must never change. No
/// weight shares a factor with 255, so ports that differ in one field get different digests.
fn digest(PciAddress { domain, bus, device, function }: PciAddress, port: u8) -> u8 {
    let weighted = [(bus, 1), (device, 97), (function, 59), (port, 131)];
    let sum: u32 = weighted.into_iter().map(|(field, weight)| u32::from(field) * weight).sum();
    (1 + (domain % 255 * 37 + sum) % 255) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    fn positions(rows: &[(&str, &str, LinkLayer)]) -> Vec<(u8, u8)> {
        let port = |&(device, address, link_layer): &(&str, &str, _)| PortInfo {
            device: device.into(),
            port: 1,
            pci_function: address.parse().ok(),
            link_layer,
            ..PortInfo::default()
        };
        let ports: Vec<_> = rows.iter().map(port).collect();
        ports.iter().map(|port| position(port, &ports)).map(|it| (it.place, it.slot)).collect()
    }

    #[test]
    fn places_follow_the_bus_within_a_link_layer_and_slots_outlast_a_missing_card() {
        use LinkLayer::{Ethernet, InfiniBand};
        let rows = [
            ("mlx5_0", "0000:9a:00.0", InfiniBand),
            ("mlx5_10", "", InfiniBand),
            ("mlx5_2", "", InfiniBand),
            ("mlx5_3", "0000:18:00.1", Ethernet),
            ("mlx5_4", "0000:18:00.0", InfiniBand),
        ];
        assert_eq!(positions(&rows), [(1, 31), (3, 0), (2, 0), (0, 215), (0, 156)]);
        assert_eq!(positions(&rows[..4])[0], (0, 31));
    }

    #[test]
    fn equal_digests_get_different_slots() {
        let rows = ["0000:25:00.0", "0001:00:00.0"].map(|it| (it, it, LinkLayer::Ethernet));
        assert_eq!(positions(&rows), [(0, 169), (1, 170)]);
    }
}

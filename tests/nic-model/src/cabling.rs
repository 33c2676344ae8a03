//! Where each device is plugged in at the start, and the addresses that it gets there.
//!
//! with-nic-model writes the same to sysfs.

use std::net::Ipv4Addr;

use crate::settings::{Subnets, settings};

pub const FIRST_LID: u16 = 0x101;

pub struct Cabling {
    pub plane: u32,
    pub lid: u16,
    pub address: Ipv4Addr,
}

impl Cabling {
    pub fn of(device: usize) -> Self {
        let (devices, planes) = (settings().devices, settings().planes);
        let position = pci_position(device);
        let (plane, rank) = (position % planes, position / planes);
        let address = match settings().subnets {
            Subnets::One => address(0, devices, device),
            Subnets::PerPlane => address(plane, devices.div_ceil(planes), rank),
            Subnets::PerNic => address(position, 1, 0),
        };
        // Each plane's subnet manager counts from the same LID.
        Self { plane: plane as u32, lid: FIRST_LID + rank as u16, address }
    }
}

/// A device's position on the PCI bus. If names are shuffled, the odd ones come first, and then the
/// even ones backwards.
fn pci_position(device: usize) -> usize {
    match (settings().shuffles_names, device % 2) {
        (false, _) => device,
        (true, 1) => device / 2,
        (true, _) => settings().devices - 1 - device / 2,
    }
}

/// A host's address. The documentation ranges are cut into the smallest subnets that hold `hosts`
/// hosts.
fn address(subnet: usize, hosts: usize, host: usize) -> Ipv4Addr {
    const RANGES: [[u8; 3]; 3] = [[192, 0, 2], [198, 51, 100], [203, 0, 113]];

    let offset = subnet * (hosts + 2).next_power_of_two() + host + 1;
    let [first, second, third] = RANGES[offset / 256];
    Ipv4Addr::new(first, second, third, offset as u8)
}

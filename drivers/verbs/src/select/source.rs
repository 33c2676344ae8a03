//! The addresses that a port can send from.

use super::{Objection, Rejection};
use crate::{Gid, GidKind, LinkLayer, PortInfo, PortState};
use std::cmp::Reverse;
use tidewire_channel::lane::gid::{is_ipv4, network};

/// What speaks for a GID, most telling first: its interface is in this namespace, and is up; it is
/// not RoCE v1; it is routable. Native InfiniBand lacks nothing.
pub fn merits(gid: &Gid) -> [bool; 4] {
    if gid.kind == GidKind::InfiniBand {
        return [true; 4];
    }
    let is_up = gid.netdev.as_ref().is_some_and(|netdev| !netdev.is_down);
    [gid.netdev.is_some(), is_up, gid.kind == GidKind::RoceV2, !gid.is_link_local()]
}

/// The GIDs that lanes on `port` may send from, best first, or why there is none.
pub fn sources(port: &PortInfo, pinned: Option<u8>) -> Result<Vec<Gid>, Rejection> {
    let reject = |(reason, remedy)| Rejection::new(port, Objection::Unusable, reason, remedy);
    link_fault(port).map_or_else(|| addresses(port, pinned), |fault| Err(reject(fault)))
}

/// Like [`sources`], but ignores the state of the port's link.
pub fn addresses(port: &PortInfo, pinned: Option<u8>) -> Result<Vec<Gid>, Rejection> {
    let reject = |(reason, remedy)| Rejection::new(port, Objection::Unusable, reason, remedy);
    let mut gids = port.gids.clone();
    if let Some(index) = pinned {
        gids.retain(|gid| gid.index == index);
        if gids.is_empty() {
            let present: Vec<_> = port.gids.iter().map(|gid| gid.index).collect();
            let reason = format!(
                "it has no GID at index {index}, and the indices that exist are {present:?}"
            );
            let remedy = "choose one of those, or set TIDEWIRE_GID_INDEX to auto";
            return Err(Rejection::new(port, Objection::MissingGid, reason, remedy));
        }
    } else if port.link_layer == LinkLayer::Ethernet {
        gids.retain(|gid| gid.netdev.is_some());
        gids.sort_by_key(|gid| (Reverse((merits(gid), is_ipv4(gid.address))), gid.index));
        // An address on an interface that is down must not win by matching the peer's subnet.
        let is_any_up = gids.first().is_some_and(|best| merits(best)[1]);
        gids.retain(|gid| merits(gid)[1] == is_any_up);
    } else {
        // The first entry is the port's own, and the others are aliases.
        gids = Vec::from_iter(gids.into_iter().min_by_key(|gid| gid.index));
    }
    match (gids.is_empty(), port.gids.is_empty()) {
        (false, _) => Ok(gids),
        (true, true) => Err(reject((
            "its GID table is empty",
            "bring its network interface up and give it an address; in a bond, use the active member",
        ))),
        (true, false) => Err(reject((
            "none of its GIDs has a network interface (netdev) in this network namespace",
            "give this namespace an interface of the device, or use the host's network; \
             TIDEWIRE_GID_INDEX forces an entry",
        ))),
    }
}

/// What is wrong with a port whatever its addresses, and the remedy.
fn link_fault(port: &PortInfo) -> Option<(&'static str, &'static str)> {
    const NO_MANAGER: &str = "check that a subnet manager, such as opensm, runs on its fabric";
    Some(match (port.state, port.link_layer) {
        (PortState::Down, LinkLayer::Ethernet) => {
            ("the port is down", "check the cable, and that its network interface is up")
        }
        (PortState::Down, _) => ("the port is down", "check the cable and the switch's port"),
        (PortState::Initializing, _) => ("the port is in the state INIT, not active", NO_MANAGER),
        (PortState::Armed, _) => ("the port is in the state ARMED, not active", NO_MANAGER),
        // Old InfiniBand drivers give no link layer either, but their ports have a LID.
        (_, LinkLayer::Unspecified) if port.lid == 0 => (
            "its link layer is unspecified, neither InfiniBand nor Ethernet, so it has no reliably \
             connected (RC) queue pairs",
            "devices such as AWS EFA are not supported, so use another device or driver",
        ),
        _ => return None,
    })
}

/// Digests of the first two subnets among `sources`, the same on every machine, or 0.
pub fn subnets(sources: &[Gid]) -> [u32; 2] {
    let mut digests = sources.iter().filter_map(|gid| {
        let bits = gid.prefix_bits()?;
        let bytes = network(gid.address, bits).to_be_bytes().into_iter().chain([bits]);
        // FNV-1a.
        let mix = |digest: u32, byte| (digest ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        Some(bytes.fold(0x811c_9dc5, mix).max(1))
    });
    let first = digests.next().unwrap_or(0);
    [first, digests.find(|&digest| digest != first).unwrap_or(0)]
}

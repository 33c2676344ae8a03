//! The addresses of RDMA ports. A GID is an IPv6 address, in which an IPv4 one is mapped: `::ffff:192.0.2.1`.

use core::fmt;
use core::net::Ipv6Addr;

/// The protocol of a GID. The numbers are those of libibverbs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum GidKind {
    /// Native InfiniBand.
    InfiniBand = 0,
    /// RoCE in bare Ethernet frames, which routers don't carry.
    RoceV1 = 1,
    /// RoCE in UDP.
    RoceV2 = 2,
}

impl GidKind {
    pub(super) const ALL: [Self; 3] = [Self::InfiniBand, Self::RoceV1, Self::RoceV2];

    /// The kind that libibverbs gives this number.
    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&kind| kind as u32 == code)
    }
}

impl fmt::Display for GidKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

/// Whether the address is in `fe80::/10` or `169.254.0.0/16`.
pub fn is_link_local(address: Ipv6Addr) -> bool {
    address.to_ipv4_mapped().map_or(address.is_unicast_link_local(), |ipv4| ipv4.is_link_local())
}

/// Whether it is a mapped IPv4 address.
pub fn is_ipv4(address: Ipv6Addr) -> bool {
    address.to_ipv4_mapped().is_some()
}

/// The leading bits of an address.
pub fn network(address: Ipv6Addr, prefix_bits: u8) -> u128 {
    address.to_bits() & !u128::MAX.checked_shr(prefix_bits.into()).unwrap_or(0)
}

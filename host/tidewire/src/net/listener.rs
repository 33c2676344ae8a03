//! The socket on which a worker is called, and the addresses that lead to it.

use super::candidate::subnets;
use crate::base::source_ip;
use crate::config::NetSettings;
use crate::{Error, Refusal, Result};
use mio::net::TcpListener;
use socket2::{Domain, SockRef, Socket, Type};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use tidewire_channel::frame::{OFFERS_MAX, Offer};
use tidewire_fork::Uninherited;

/// Callers wait in the kernel while the application makes no progress. The system may allow fewer.
const BACKLOG: i32 = 4096;

/// Addresses that are kept for documentation, so that only a default route leads to them.
const DISTANT_ADDRESSES: [IpAddr; 2] = [
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0xffff, 0, 0, 0, 1)),
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 254)),
];
/// How the names of interfaces begin that lead only to this machine's containers and guests.
const BRIDGES: [&str; 10] =
    ["docker", "br-", "virbr", "podman", "cni", "lxcbr", "lxdbr", "veth", "flannel", "cali"];

/// Where a listener can be reached.
#[derive(Clone)]
pub(super) struct ListenAddresses {
    /// The address to give to peers.
    pub public: SocketAddr,
    bound: SocketAddr,
    named: Vec<SocketAddr>,
}

impl ListenAddresses {
    /// The further addresses to offer a peer. A peer on this machine needs no second link, so it gets only those
    /// that the settings name.
    pub fn offers(&self, is_local: bool) -> Vec<Offer> {
        let is_everywhere = self.bound.ip().is_unspecified() && !is_local;
        let mut found = if is_everywhere { subnets() } else { Vec::new() };
        found.retain(|(ip, _)| ip.is_ipv4() || self.bound.is_ipv6());
        let found = found
            .into_iter()
            .map(|(ip, _)| Offer { address: (ip, self.bound.port()).into(), is_named: false });
        let named = self.named.iter().map(|&address| Offer { address, is_named: true });
        named.chain(found).take(OFFERS_MAX).collect()
    }
}

pub(super) fn listen(
    settings: &NetSettings,
) -> Result<(Uninherited<TcpListener>, ListenAddresses)> {
    if settings.alternatives.len() > OFFERS_MAX {
        return Err(Refusal::Invalid("a worker has at most 32 alternative addresses").into());
    }
    let bind = || {
        let listener = Uninherited::open(|| {
            let domain = Domain::for_address(settings.listen);
            let socket = Socket::new(domain, Type::STREAM.nonblocking(), None);
            socket.map(|socket| TcpListener::from_std(socket.into()))
        })?;
        let socket = SockRef::from(&listener);
        socket.set_reuse_address(true)?;
        // The machine's IPv4 addresses are offered to peers, so the socket must take them whatever
        // `net.ipv6.bindv6only` says.
        if settings.listen.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&settings.listen.into())?;
        socket.listen(BACKLOG)?;
        Ok((listener.local_addr()?, listener))
    };
    let (bound, listener) = bind().map_err(|cause: io::Error| {
        let advice = match cause.kind() {
            ErrorKind::AddrInUse => " (another program has the port; 0 picks a free one)",
            ErrorKind::AddrNotAvailable => " (no interface of this machine has that address)",
            _ => "",
        };
        Error::system(format!("listen on {}{advice}", settings.listen), cause)
    })?;
    let with_port = |mut address: SocketAddr| {
        address.set_port(if address.port() == 0 { bound.port() } else { address.port() });
        address
    };
    let own = || {
        if bound.ip().is_unspecified() { (outward_ip(bound.is_ipv6()), 0).into() } else { bound }
    };
    let public = with_port(settings.advertise.unwrap_or_else(own));
    let named = settings.alternatives.iter().copied().map(with_port).collect();
    Ok((listener, ListenAddresses { public, bound, named }))
}

/// The address of this machine that peers are most likely to reach. A listener on IPv6 takes IPv4 too.
fn outward_ip(has_ipv6: bool) -> IpAddr {
    let distant = &DISTANT_ADDRESSES[usize::from(!has_ipv6)..];
    let routed = distant.iter().filter_map(|&ip| source_ip((ip, 9).into()).ok());
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces
        .retain(|it| !it.is_loopback() && !it.is_link_local() && (has_ipv6 || it.ip().is_ipv4()));
    let routed = Vec::from_iter(routed);
    let best = interfaces.iter().min_by_key(|it| {
        let is_bridge = BRIDGES.iter().any(|prefix| it.name.starts_with(prefix));
        (!routed.contains(&it.ip()), is_bridge, !it.is_oper_up(), it.ip().is_ipv6() != has_ipv6)
    });
    let own = if has_ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    best.map_or(own, if_addrs::Interface::ip)
}

/// Whether this error of `accept` concerns only one caller, so that the next can be taken at once.
/// Linux reports a new connection's network errors there.
pub(super) const fn concerns_one_caller(errno: i32) -> bool {
    use libc::*;
    matches!(
        errno,
        ECONNABORTED
            | EINTR
            | EPERM
            | ENETDOWN
            | EPROTO
            | ENOPROTOOPT
            | EHOSTDOWN
            | ENONET
            | EHOSTUNREACH
            | EOPNOTSUPP
            | ENETUNREACH
    )
}

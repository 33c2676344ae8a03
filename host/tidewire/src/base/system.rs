//! Small services of the operating system that several folders need.

use crate::{Error, Result};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tidewire_fork::Uninherited;

/// Locks a mutex even if its last holder has panicked, for data that no panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Random bytes that are fit for a nonce or a secret.
pub(crate) fn random_bytes<const COUNT: usize>() -> io::Result<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn random() -> Result<u64> {
    random_bytes()
        .map(u64::from_ne_bytes)
        .map_err(|cause| Error::system("get a random number", cause))
}

/// The address from which this machine would send to another. It only looks up a route.
pub(crate) fn source_ip(to: SocketAddr) -> io::Result<IpAddr> {
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = Uninherited::open(|| UdpSocket::bind((any, 0)))?;
    socket.connect(to).and_then(|()| socket.local_addr()).map(|own| own.ip())
}

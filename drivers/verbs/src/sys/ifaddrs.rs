//! Listing network interfaces with `getifaddrs`.

use crate::interfaces::Interfaces;
use crate::port::{mapped, mapping_bits};
use std::ffi::CStr;
use std::net::{IpAddr, Ipv6Addr};
use std::{iter, ptr};

/// The interfaces of the calling thread's namespace, unless a sandbox forbids the listing.
pub fn list() -> Option<Interfaces> {
    let (mut first, mut all) = (ptr::null_mut(), Interfaces::default());
    // SAFETY: it writes only `first`.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return None;
    }
    // SAFETY: the list and all that it points to last until it is freed, after its last use.
    unsafe {
        iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref())
            .for_each(|entry| note(&mut all, entry));
        libc::freeifaddrs(first);
    }
    Some(all)
}

/// # Safety
///
/// `entry` must be in a live list from `getifaddrs`.
unsafe fn note(all: &mut Interfaces, entry: &libc::ifaddrs) {
    // SAFETY: every entry has a name.
    let label = unsafe { CStr::from_ptr(entry.ifa_name) }.to_string_lossy();
    // An IPv4 alias is labelled `eth0:1`.
    let interface = all.0.entry(label.split(':').next().unwrap_or(&label).into()).or_default();
    interface.is_down = entry.ifa_flags & libc::IFF_RUNNING as u32 == 0;
    let addresses = interface.addresses.get_or_insert_default();
    // SAFETY: both pointers are null, or lead to the structure that their family names.
    unsafe {
        if let Some(address) = ip_address(entry.ifa_addr) {
            let ones = |mask| (mapped(mask).to_bits() << mapping_bits(mask)).leading_ones() as u8;
            let bits = ip_address(entry.ifa_netmask).map(|mask| mapping_bits(mask) + ones(mask));
            addresses.push((mapped(address), bits));
        } else if family(entry.ifa_addr) == Some(libc::AF_PACKET) {
            let link = entry.ifa_addr.cast::<libc::sockaddr_ll>().read_unaligned();
            interface.index = link.sll_ifindex.try_into().ok();
            addresses.push((default_gid(link.sll_addr), None));
        }
    }
}

/// # Safety
///
/// `address` must be null, or lead to a socket address.
unsafe fn family(address: *const libc::sockaddr) -> Option<i32> {
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { (*address).sa_family }.into())
}

/// # Safety
///
/// `address` must be null, or lead to the structure that its family names.
unsafe fn ip_address(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match family(address)? {
            libc::AF_INET => {
                let ipv4 = address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
                Some(ipv4.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}

/// The GID that the kernel derives from a MAC address, even where IPv6 is off.
fn default_gid([a, b, c, d, e, f, ..]: [u8; 8]) -> Ipv6Addr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_has_only_the_gids_whose_addresses_it_holds() {
        let interfaces = list().unwrap();
        let bits =
            |gid: &str| interfaces.by_index(1, gid.parse().unwrap()).map(|lo| lo.prefix_bits);
        assert_eq!(bits("::ffff:127.0.0.1"), Some(Some(96 + 8)));
        assert_eq!(bits("fe80::200:ff:fe00:0"), Some(None));
        assert_eq!(bits("::ffff:192.0.2.250"), None);
    }
}

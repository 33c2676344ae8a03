//! Which processes can be peers, and how the kernel vouches for one.

use crate::error::{Error, during};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::{fs, process};

/// Rises with any change to what rails share, so that builds which differ choose another driver.
const LAYOUT_VERSION: u64 = 3;

/// The machine, namespaces, user and process that a rail belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProcessIdentity {
    /// A hash that is equal for rails that can connect. Abstract sockets are found within one boot
    /// and one network namespace, and are trusted if they belong to the same user.
    pub scope: u64,
    /// The PID namespace in which `process` is valid.
    pub process_namespace: u64,
    pub process: u32,
}

impl ProcessIdentity {
    pub fn here() -> Result<Self, Error> {
        let boot =
            fs::read("/proc/sys/kernel/random/boot_id").map_err(during("read the boot id"))?;
        let user = rustix::process::geteuid().as_raw().into();
        let scope = scope(&boot, [namespace("net")?, namespace("user")?, user]);
        Ok(Self { scope, process_namespace: namespace("pid")?, process: process::id() })
    }

    /// Whether the kernel vouches that the other end of `socket` is at `peer`. Across process
    /// namespaces it can vouch only for the user.
    pub fn is_peer_at(&self, peer: &Self, socket: BorrowedFd) -> bool {
        credentials(socket).is_some_and(|found| {
            found.uid == rustix::process::geteuid().as_raw()
                && (peer.process_namespace != self.process_namespace
                    || found.pid as u32 == peer.process)
        })
    }
}

/// The id that the process at the other end of `socket` has in this namespace, if it has one.
pub(crate) fn process_at(socket: BorrowedFd) -> Option<libc::pid_t> {
    credentials(socket).map(|found| found.pid).filter(|&id| id != 0)
}

/// The inode of one of this thread's namespaces, or 0 if the kernel lacks that kind.
fn namespace(kind: &str) -> Result<u64, Error> {
    match fs::metadata(format!("/proc/thread-self/ns/{kind}")) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(0),
        found => found.map(|file| file.ino()).map_err(during("identify its namespaces")),
    }
}

/// FNV-1a, which unlike the standard library's hash is the same in every build.
fn scope(boot: &[u8], ids: [u64; 3]) -> u64 {
    let words = [LAYOUT_VERSION].into_iter().chain(ids).flat_map(u64::to_le_bytes);
    boot.iter().copied().chain(words).fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// The credentials of a socket's other end. This uses libc because the process id is 0 for a peer
/// in another namespace, which rustix cannot represent.
fn credentials(socket: BorrowedFd) -> Option<libc::ucred> {
    let mut found = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (socket, mut length) = (socket.as_raw_fd(), size_of_val(&found) as libc::socklen_t);
    let value = (&raw mut found).cast();
    // SAFETY: the kernel writes at most `length` bytes at `value`.
    let status = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length)
    };
    (status == 0).then_some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_keeps_its_value() {
        assert_eq!(scope(b"boot\n", [2, 3, 4]), 0x6c00_32d7_6ebb_e9eb);
    }
}

//! System calls and raw memory.
//!
//! - [`mapping`] makes and maps sealed memfds, and [`copy`] accesses memory that other processes
//!   may write.
//! - [`pull`] reads a payload straight from another process.
//! - [`socket`] passes packets and descriptors, and [`poller`] sleeps on sockets.
//! - [`identity`] says which process is at the other end of a socket.

pub(crate) mod copy;
pub(crate) mod identity;
pub(crate) mod mapping;
pub(crate) mod poller;
pub(crate) mod pull;
pub(crate) mod socket;

use rustix::io::Result;
use rustix::rand::{GetRandomFlags, getrandom};

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(bytes)
}

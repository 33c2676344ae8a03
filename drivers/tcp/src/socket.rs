//! Sockets that never block.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use libc::iovec;
use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use tidewire_fork::Uninherited;

use crate::poller::{PollKey, Poller, Watched};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The longest pause between keep-alive probes that the kernel takes.
const PROBE_SECONDS_MAX: u64 = 32_767;

fn create(address: SocketAddr) -> Result<Uninherited<OwnedFd>> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Uninherited::open(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))
}

/// A connection. Calls that would block move 0 bytes, and the end of the stream is an error.
pub(crate) struct Socket(Watched);

impl Socket {
    /// Begins to connect. The socket is watched for room, which it has once it is connected.
    pub fn dial(address: SocketAddr, poller: &Poller, key: PollKey) -> Result<Self> {
        let fd = create(address)?;
        match net::connect(&fd, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Self::adopt(fd, poller, key, EventFlags::OUT),
            Err(errno) => Err(errno),
        }
    }

    /// Takes a connection that is made, or is being made.
    pub fn adopt(
        fd: Uninherited<OwnedFd>,
        poller: &Poller,
        key: PollKey,
        interest: EventFlags,
    ) -> Result<Self> {
        let timeout = poller.timeout();
        let pause = |parts: u64| {
            std::time::Duration::from_secs((timeout.as_secs() / parts).clamp(1, PROBE_SECONDS_MAX))
        };
        sockopt::set_tcp_nodelay(&fd, true)?;
        sockopt::set_tcp_user_timeout(&fd, timeout.as_millis() as u32)?;
        sockopt::set_tcp_keepidle(&fd, pause(2))?;
        sockopt::set_tcp_keepintvl(&fd, pause(10))?;
        sockopt::set_socket_keepalive(&fd, true)?;
        poller.add(fd, key, interest).map(Self)
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        net::getpeername(&self.0).ok()??.try_into().ok()
    }

    /// Watches for input, and with `wants_room` for room too.
    pub fn watch(&mut self, key: PollKey, wants_room: bool) -> Result<()> {
        let room = if wants_room { EventFlags::OUT } else { EventFlags::empty() };
        self.0.watch(key, EventFlags::IN | room)
    }

    pub fn unwatch(&mut self) {
        self.0.unwatch();
    }

    /// Sends bytes. With `is_held`, the kernel keeps them for a while, so that more can join their
    /// packet.
    pub fn write(&self, bytes: &[u8], is_held: bool) -> Result<usize> {
        let more = if is_held { SendFlags::MORE } else { SendFlags::empty() };
        zero_if_blocked(net::send(&self.0, bytes, SendFlags::NOSIGNAL | more))
    }

    /// Sends the bytes that the kernel is holding back.
    pub fn push(&self) {
        _ = sockopt::set_tcp_nodelay(&self.0, true);
    }

    /// # Safety
    ///
    /// The kernel must be free to read the parts.
    pub unsafe fn write_parts(&self, parts: &mut [iovec]) -> Result<usize> {
        let fd = self.0.as_fd().as_raw_fd();
        // SAFETY: the caller's promise.
        zero_if_blocked(count(unsafe { libc::sendmsg(fd, &message(parts), libc::MSG_NOSIGNAL) }))
    }

    /// Reads into `into`, which must not be empty.
    pub fn read(&self, into: &mut [u8]) -> Result<usize> {
        check_received(net::recv(&self.0, into, RecvFlags::empty()).map(|(count, _)| count))
    }

    /// Reads into `parts`, which must not all be empty.
    ///
    /// # Safety
    ///
    /// The kernel must be free to write them.
    pub unsafe fn read_parts(&self, parts: &mut [iovec]) -> Result<usize> {
        let fd = self.0.as_fd().as_raw_fd();
        // SAFETY: the caller's promise.
        check_received(count(unsafe { libc::recvmsg(fd, &mut message(parts), 0) }))
    }
}

impl Drop for Socket {
    /// Resets the connection. After a plain close, the kernel would go on sending what it holds.
    fn drop(&mut self) {
        _ = net::connect_unspec(&self.0);
    }
}

pub(crate) const fn part(start: *const u8, length: usize) -> iovec {
    iovec { iov_base: start.cast_mut().cast(), iov_len: length }
}

fn message(parts: &mut [iovec]) -> libc::msghdr {
    // SAFETY: its fields are pointers and numbers, for which zero means none.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
    message
}

fn count(result: isize) -> Result<usize> {
    let errno = |_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
    usize::try_from(result).map_err(errno)
}

const fn zero_if_blocked(result: Result<usize>) -> Result<usize> {
    if let Err(Errno::AGAIN | Errno::INTR) = result { Ok(0) } else { result }
}

const fn check_received(result: Result<usize>) -> Result<usize> {
    if let Ok(0) = result { Err(Errno::CONNRESET) } else { zero_if_blocked(result) }
}

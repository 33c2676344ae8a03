//! How a rank without a token learns the secret of its meeting.
//!
//! Rank 0 hands its whole address out on an abstract Unix socket that is named after the meeting. Only
//! this machine reaches that, and the kernel tells each side which user the other is.

use crate::{Address, Error, Result};
use socket2::{Domain, SockAddr, Socket, Type};
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use tidewire_fork::SignalsBlocked;
use tidewire_fork::Uninherited;

const BACKLOG: i32 = 4096;
/// How often rank 0 looks for callers.
const LOOK_INTERVAL: Duration = Duration::from_millis(5);
/// How long a caller waits to be connected, and then for the address, before it tries again.
const ASK_TIMEOUT: Duration = Duration::from_millis(50);
const ADDRESS_BYTES_MAX: usize = 128;

/// Hands an address to this user's processes, until it is dropped.
pub(super) struct SecretServer {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl SecretServer {
    pub fn start(meeting: SocketAddr, address: Address) -> Result<Self> {
        let start = || {
            let listener = open(Type::SEQPACKET.nonblocking())?;
            listener.bind(&name(meeting)?)?;
            listener.listen(BACKLOG)?;
            let (stop, stopped) = mpsc::channel();
            let _while_spawning = SignalsBlocked::new();
            let thread = thread::Builder::new().name("tidewire-meet".into()).spawn(move || {
                while stopped.recv_timeout(LOOK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    (0..BACKLOG).try_for_each(|_| answer(&listener, address).ok());
                }
            })?;
            Ok(Self { stop, thread: Some(thread) })
        };
        start().map_err(|cause| {
            Error::system(format!("open the meeting on {meeting} to this user's processes"), cause)
        })
    }
}

impl Drop for SecretServer {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn answer(listener: &Socket, address: Address) -> io::Result<()> {
    let (caller, _) = Uninherited::open_with(|| listener.accept())?;
    if is_this_user(&caller)? {
        // A caller that has given up asks again.
        _ = caller.send_with_flags(address.to_string().as_bytes(), libc::MSG_NOSIGNAL);
    } else {
        tracing::warn!("a process of another user was turned away from the meeting");
    }
    Ok(())
}

/// What a rank finds at its meeting.
pub(super) enum Reply {
    Address(Address),
    Nobody,
    OtherUser,
}

pub(super) fn ask(meeting: SocketAddr) -> Result<Reply> {
    let ask = || {
        let socket = open(Type::SEQPACKET)?;
        socket.set_write_timeout(Some(ASK_TIMEOUT))?;
        socket.set_read_timeout(Some(ASK_TIMEOUT))?;
        socket.connect(&name(meeting)?)?;
        if !is_this_user(&socket)? {
            return Ok(Reply::OtherUser);
        }
        let mut bytes = [0; ADDRESS_BYTES_MAX];
        let length = (&*socket).read(&mut bytes)?;
        let address = String::from_utf8_lossy(&bytes[..length]).parse();
        Ok(address.map_or(Reply::Nobody, Reply::Address))
    };
    ask().or_else(|cause: io::Error| match cause.kind() {
        ErrorKind::ConnectionRefused
        | ErrorKind::ConnectionReset
        | ErrorKind::WouldBlock
        | ErrorKind::Interrupted => Ok(Reply::Nobody),
        _ => Err(Error::system(format!("look for the meeting on {meeting}"), cause)),
    })
}

fn open(kind: Type) -> io::Result<Uninherited<Socket>> {
    Uninherited::open(|| Socket::new(Domain::UNIX, kind, None))
}

fn name(meeting: SocketAddr) -> io::Result<SockAddr> {
    let meeting = SocketAddr::new(meeting.ip().to_canonical(), meeting.port());
    SockAddr::unix(format!("\0tidewire-meeting-{meeting}"))
}

#[expect(unsafe_code, reason = "it asks the kernel for a peer's credentials")]
fn is_this_user(socket: &Socket) -> io::Result<bool> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (socket, mut length) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    let value = (&raw mut peer).cast();
    // SAFETY: the kernel writes at most `length` bytes at `value`, and `geteuid` touches no memory.
    let (status, own) = unsafe {
        let status =
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length);
        (status, libc::geteuid())
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(peer.uid == own && !is_shared(own))
}

/// Whether a user id stands for many users: a user namespace shows all that it does not map as one.
fn is_shared(user: libc::uid_t) -> bool {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let maps_everyone = || read("/proc/self/uid_map").contains(&u32::MAX.to_string());
    read("/proc/sys/kernel/overflowuid").trim().parse() == Ok(user) && !maps_everyone()
}

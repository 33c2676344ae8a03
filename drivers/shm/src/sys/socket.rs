//! Abstract sockets that carry packets with file descriptors. No call blocks or allocates.

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use tidewire_core::driver::LaneId;
use tidewire_fork::Uninherited;

/// The most descriptors in a packet.
pub(crate) const FILES_MAX: usize = 16;
/// The most connections that wait at a listener.
pub(crate) const BACKLOG: usize = 128;
/// Room for about ten packets. A correct peer leaves at most one reply and a few wake-ups unread,
/// and a hostile one cannot keep many files in flight.
const SEND_BUFFER_BYTES: usize = 4096;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(FILES_MAX));
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

pub(crate) type Socket = Uninherited<OwnedFd>;
pub(crate) type Files = heapless::Vec<OwnedFd, FILES_MAX>;

fn socket_for(name: u64) -> Result<(Socket, SocketAddrUnix)> {
    let address = SocketAddrUnix::new_abstract_name(format!("tidewire-{name:016x}").as_bytes())?;
    let create = || net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None);
    Ok((Socket::open(create)?, address))
}

pub(crate) fn listen(name: u64) -> Result<Socket> {
    let (socket, address) = socket_for(name)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG as i32)?;
    Ok(socket)
}

/// Connects to a listener. The socket takes packets at once, whether or not it is ever accepted.
pub(crate) fn dial(name: u64) -> Result<Socket> {
    let (socket, address) = socket_for(name)?;
    sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER_BYTES)?;
    net::connect(&socket, &address)?;
    Ok(socket)
}

pub(crate) fn accept(listener: BorrowedFd) -> Result<Socket> {
    Socket::open(|| net::accept_with(listener, FLAGS))
}

/// Sends one packet. `bytes` must not be empty, since an empty packet reads as the end.
pub(crate) fn send(socket: BorrowedFd, bytes: &[u8], files: &[BorrowedFd]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(Errno::MSGSIZE);
    }
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// The packet that a [`wake`] sends.
pub(crate) const WAKE_UP: &[u8] = &[0];

/// Makes the other end readable. If that fails, it is readable already, or gone.
pub(crate) fn wake(socket: BorrowedFd) {
    _ = send(socket, WAKE_UP, &[]);
}

/// Whether the other end is known to have a packet waiting.
pub(crate) fn has_unread(socket: BorrowedFd) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`. While the kernel frees a packet that was read, it is 1.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) == 0 && bytes > 1 }
}

/// Ends the connection, and leaves the descriptor open.
pub(crate) fn hang_up(socket: BorrowedFd) {
    _ = net::shutdown(socket, Shutdown::Both);
}

/// Whether the other end is closed. The packets that wait are left there.
pub(crate) fn has_hung_up(socket: BorrowedFd) -> bool {
    let check = || poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], Some(&Timespec::default()));
    rustix::io::retry_on_intr(check).is_ok_and(|ready| ready > 0)
}

/// The other end of a socket is closed.
pub(crate) struct HungUp;

/// The next packet, if one waits. It lacks the descriptors for which the process had no room.
pub(crate) fn receive<'a>(
    socket: BorrowedFd,
    buffer: &'a mut [u8],
) -> std::result::Result<Option<(&'a [u8], Files)>, HungUp> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(buffer)];
    let length = match net::recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
        Ok(packet) if packet.bytes > 0 => packet.bytes,
        Err(Errno::AGAIN) => return Ok(None),
        _ => return Err(HungUp),
    };
    let mut files = Files::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = message {
            passed.for_each(|file| _ = files.push(file));
        }
    }
    Ok(Some((&buffer[..length], files)))
}

/// The next packet, if one waits, where no descriptors are expected. The kernel drops any that
/// came.
pub(crate) fn receive_bytes<'a>(
    socket: BorrowedFd,
    buffer: &'a mut [u8],
) -> std::result::Result<Option<&'a [u8]>, HungUp> {
    match net::recv(socket, &mut *buffer, RecvFlags::empty()) {
        Ok((length @ 1.., _)) => Ok(Some(&buffer[..length])),
        Err(Errno::AGAIN) => Ok(None),
        _ => Err(HungUp),
    }
}

/// An epoll set of all the sockets of a rail, which gives the rail one descriptor to sleep on.
pub(crate) struct SocketSet {
    epoll: OwnedFd,
    raised: OwnedFd,
}

impl SocketSet {
    pub const BATCH: usize = 64;

    pub fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let raised = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (no_lane, flags) = (u64::MAX, epoll::EventFlags::IN | epoll::EventFlags::ET);
        epoll::add(&epoll, &raised, epoll::EventData::new_u64(no_lane), flags)?;
        Ok(Self { epoll, raised })
    }

    /// Reports `lane` once for each change of `socket`, until that is closed.
    pub fn add(&self, socket: BorrowedFd, lane: LaneId) -> Result<()> {
        self.add_for(epoll::EventFlags::IN, socket, lane)
    }

    /// Reports `lane` only when the other end of `socket` is closed.
    pub fn add_for_hang_up(&self, socket: BorrowedFd, lane: LaneId) -> Result<()> {
        self.add_for(epoll::EventFlags::empty(), socket, lane)
    }

    fn add_for(&self, flags: epoll::EventFlags, socket: BorrowedFd, lane: LaneId) -> Result<()> {
        let flags = flags | epoll::EventFlags::RDHUP | epoll::EventFlags::ET;
        epoll::add(&self.epoll, socket, epoll::EventData::new_u64(lane.0.into()), flags)
    }

    /// Makes the descriptor readable until the next [`take`](Self::take).
    pub fn raise(&self) {
        _ = rustix::io::write(&self.raised, &1_u64.to_ne_bytes());
    }

    /// Up to [`Self::BATCH`] of the lanes whose sockets have changed.
    pub fn take(&self) -> heapless::Vec<LaneId, { Self::BATCH }> {
        let mut events = [MaybeUninit::uninit(); Self::BATCH];
        let found = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
        let events = found.map(|(events, _)| &*events).unwrap_or_default();
        events.iter().filter_map(|event| event.data.u64().try_into().ok().map(LaneId)).collect()
    }
}

impl AsFd for SocketSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

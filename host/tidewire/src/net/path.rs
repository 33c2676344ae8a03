//! Whole frames over one TCP connection that never blocks.

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use socket2::{SockRef, TcpKeepalive};
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use tidewire_channel::Malformed;
use tidewire_channel::frame::{
    FRAME_BYTES_MAX, Frame, FrameReader, HANDSHAKE_BYTES_MAX, LENGTH_BYTES,
};
use tidewire_channel::lane::tcp::Ticket;
use tidewire_fork::Uninherited;

/// A peer that lets this much pile up has stopped reading. It is more than a channel's whole log.
const UNSENT_BYTES_MAX: usize = 512 << 10;

pub(super) struct Path {
    stream: Uninherited<TcpStream>,
    peer: SocketAddr,
    incoming: FrameBuffer,
    unsent: Vec<u8>,
    written_bytes: u64,
    /// What had been written at the last [`Self::check_delivery`].
    checked_bytes: u64,
    is_stalled: bool,
    /// Why nothing more can be written. It is reported only after the frames that have arrived, since a goodbye
    /// among them says more.
    error: Option<io::Error>,
}

impl Path {
    /// Wraps a stream. The kernel ends the connection when the other machine has been silent for `timeout`, which
    /// needs no progress by the application there.
    pub fn new(
        stream: Uninherited<TcpStream>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> io::Result<Self> {
        let (socket, second) = (SockRef::from(&*stream), Duration::from_secs(1));
        let interval = (timeout / 8).clamp(second, 60 * second);
        socket.set_tcp_nodelay(true)?;
        socket
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
        let timeout = timeout.clamp(second, Duration::from_millis(i32::MAX as u64));
        socket.set_tcp_user_timeout(Some(timeout))?;
        Ok(Self {
            stream,
            peer: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
            incoming: FrameBuffer::new(),
            unsent: Vec::new(),
            written_bytes: 0,
            checked_bytes: 0,
            is_stalled: false,
            error: None,
        })
    }

    pub fn watch(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut *self.stream, token, Interest::READABLE | Interest::WRITABLE)
    }

    pub fn unwatch(&mut self, registry: &Registry) -> io::Result<()> {
        registry.deregister(&mut *self.stream)
    }

    pub const fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Whether both ends are on this machine.
    pub fn is_local(&self) -> bool {
        let ip = self.peer.ip();
        ip.is_loopback() || self.stream.local_addr().is_ok_and(|own| own.ip().to_canonical() == ip)
    }

    pub const fn is_connected(&self) -> bool {
        self.written_bytes > 0
    }

    /// Looks whether a new connection is a tcp lane's. If its whole ticket has come, this reads the ticket.
    pub fn take_ticket(&mut self) -> io::Result<Result<Option<Ticket>, Malformed>> {
        let mut bytes = [0; Ticket::BYTES];
        let ticket = match without_blocking(|| self.stream.peek(&mut bytes))? {
            None => Ok(None),
            Some(0) => Err(Malformed),
            Some(count) => Ticket::decode(&bytes[..count]),
        };
        if let Ok(Some(_)) = ticket {
            self.stream.read_exact(&mut bytes)?;
        }
        Ok(ticket)
    }

    pub fn into_fd(self) -> Uninherited<OwnedFd> {
        self.stream.into_fd()
    }

    /// Takes frames of any length from now on.
    pub fn trust(&mut self) {
        self.incoming.trust();
    }

    pub fn send(&mut self, frame: &Frame) {
        frame.encode(&mut |bytes| self.unsent.extend(bytes));
        self.flush();
    }

    pub fn send_encoded(&mut self, frame: &[u8]) {
        self.unsent.extend(frame);
        self.flush();
    }

    /// Writes as much as the stream takes.
    pub fn flush(&mut self) {
        while !self.unsent.is_empty() && self.error.is_none() {
            match without_blocking(|| self.stream.write(&self.unsent)) {
                Ok(Some(written)) => {
                    self.unsent.drain(..written);
                    self.written_bytes += written as u64;
                }
                Ok(None) if self.unsent.len() <= UNSENT_BYTES_MAX => return,
                Ok(None) => {
                    self.error = Some(io::Error::other(tidewire_channel::Error::Stalled));
                    // This also makes the socket readable, so that the error is found.
                    _ = self.stream.shutdown(std::net::Shutdown::Both);
                }
                Err(error) => self.error = Some(error),
            }
        }
        self.unsent.clear();
    }

    /// The next frame, if all of it has arrived.
    pub fn receive(&mut self) -> io::Result<Option<Frame<'_>>> {
        match self.incoming.read(&mut *self.stream) {
            Ok(Some(frame)) => Ok(Some(frame)),
            other => self.error.take().map_or(other, Err),
        }
    }

    /// Whether the other machine had left old bytes unacknowledged at the last check.
    pub const fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Finds out whether all that was written before the last check has been acknowledged. Returns
    /// whether anything is still on its way.
    #[expect(unsafe_code, reason = "no library wraps this ioctl")]
    pub fn check_delivery(&mut self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: this request writes one `int`, and the descriptor is open.
        unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
        self.is_stalled = self.written_bytes.saturating_sub(queued as u64) < self.checked_bytes;
        self.checked_bytes = self.written_bytes;
        queued > 0
    }
}

/// The part of the next frame that has arrived. It reads nothing beyond that frame.
pub(super) struct FrameBuffer {
    bytes: Vec<u8>,
    reader: FrameReader,
}

impl FrameBuffer {
    pub fn new() -> Self {
        Self { bytes: vec![0; LENGTH_BYTES + HANDSHAKE_BYTES_MAX], reader: FrameReader::new() }
    }

    pub fn trust(&mut self) {
        self.bytes.resize(LENGTH_BYTES + FRAME_BYTES_MAX, 0);
    }

    pub fn read(&mut self, stream: &mut impl Read) -> io::Result<Option<Frame<'_>>> {
        let frame = self.reader.next(&mut self.bytes, |room| {
            match without_blocking(|| stream.read(room))? {
                Some(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the other side hung up")),
                count => Ok(count.unwrap_or(0)),
            }
        });
        frame?.map_err(|Malformed| malformed())
    }
}

/// The error for bytes that are no frame, and for a frame that is out of place.
pub(super) fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, Malformed)
}

/// Makes a call on a socket, and gives `None` if it would block or is still connecting.
pub(super) fn without_blocking<T>(
    mut call: impl FnMut() -> io::Result<T>,
) -> io::Result<Option<T>> {
    loop {
        return match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            result => result.map(Some),
        };
    }
}

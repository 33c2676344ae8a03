//! A board whose streams are sockets on loopback.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use tidewire_embedded::{Board, Closed, Stream};

pub struct Socket(TcpStream);

impl Socket {
    fn new(stream: io::Result<TcpStream>) -> Option<Self> {
        let stream = stream.ok()?;
        stream.set_nonblocking(true).and(stream.set_nodelay(true)).unwrap();
        Some(Self(stream))
    }
}

fn moved(result: io::Result<usize>) -> Result<usize, Closed> {
    match result.map_err(|error| error.kind()) {
        Err(ErrorKind::WouldBlock) => Ok(0),
        result => result.ok().filter(|&count| count > 0).ok_or(Closed),
    }
}

impl Stream for Socket {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        moved(self.0.read(into))
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, Closed> {
        moved(self.0.write(from))
    }
}

/// `D` makes the queue pairs, if there are any.
pub struct Machine<D> {
    pub listener: TcpListener,
    /// How far a test has put the clock forward.
    pub skipped: Duration,
    /// How many more streams it can dial.
    pub dials_left: u32,
    pub device: D,
    booted: Instant,
}

impl<D> Machine<D> {
    pub fn new(device: D) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self {
            listener,
            skipped: Duration::ZERO,
            dials_left: u32::MAX,
            device,
            booted: Instant::now(),
        }
    }
}

impl<D> Board for Machine<D> {
    type Stream = Socket;

    fn now_us(&mut self) -> u64 {
        (self.booted.elapsed() + self.skipped).as_micros() as u64
    }

    fn fill_random(&mut self, bytes: &mut [u8]) {
        getrandom::fill(bytes).unwrap();
    }

    fn dial(&mut self, listener: SocketAddr) -> Option<Socket> {
        self.dials_left = self.dials_left.checked_sub(1)?;
        Socket::new(TcpStream::connect(listener))
    }

    fn accept(&mut self) -> Option<Socket> {
        Socket::new(self.listener.accept().map(|(stream, _)| stream))
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_micros(100));
    }
}

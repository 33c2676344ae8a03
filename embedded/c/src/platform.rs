//! The callbacks through which an engine reaches its machine.

use crate::code::CallError;
use crate::code::tw_code_t::TW_ERROR_NULL;
use core::ffi::c_void;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};
use tidewire_embedded::Closed;

/// The IP address and port of a listener.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_socket_t {
    /// An IPv6 address in network order. An IPv4 address is its last 4 bytes, behind `::ffff:`.
    pub ip: [u8; 16],
    /// The port, as a plain number.
    pub port: u16,
}

impl From<SocketAddr> for tw_socket_t {
    fn from(socket: SocketAddr) -> Self {
        let ip = match socket.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { ip: ip.octets(), port: socket.port() }
    }
}

impl From<tw_socket_t> for SocketAddr {
    fn from(socket: tw_socket_t) -> Self {
        Self::new(Ipv6Addr::from(socket.ip).to_canonical(), socket.port)
    }
}

/// The clock, random bytes, and reliable byte streams to peers. No callback may wait.
///
/// The platform names each stream by a number that is not negative. An endpoint has one stream for its control
/// channel, and without mlx5 rings one more for each lane.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_platform_t {
    /// The first argument of every callback, those of `tw_mlx5_t` too.
    pub context: *mut c_void,
    /// Microseconds on any clock that does not go back.
    pub now_us: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Fills `bytes` from a source that peers cannot predict.
    pub fill_random:
        Option<unsafe extern "C" fn(context: *mut c_void, bytes: *mut u8, length: usize)>,
    /// Begins a stream to a peer's listener, and returns its number, or -1 if there is none to be had. The stream moves
    /// no bytes until it is connected. It is optional for an engine that is only called.
    pub dial:
        Option<unsafe extern "C" fn(context: *mut c_void, listener: *const tw_socket_t) -> i32>,
    /// Returns the number of a stream that a peer has begun, or -1 if there is none now. It is optional for an engine that
    /// only calls.
    pub accept: Option<unsafe extern "C" fn(context: *mut c_void) -> i32>,
    /// Takes up to `capacity` bytes that have arrived. Returns how many, which may be 0, or -1 once the stream has ended.
    pub read: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            stream: i32,
            bytes: *mut u8,
            capacity: usize,
        ) -> isize,
    >,
    /// Sends up to `length` bytes. Returns how many, which may be 0, or -1 once the stream has ended.
    pub write: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            stream: i32,
            bytes: *const u8,
            length: usize,
        ) -> isize,
    >,
    /// Closes a stream, whose number is then free. It is optional.
    pub close: Option<unsafe extern "C" fn(context: *mut c_void, stream: i32)>,
    /// Called between two idle turns of a call that waits. It may yield the processor for a moment, and is optional.
    pub pause: Option<unsafe extern "C" fn(context: *mut c_void)>,
}

impl tw_platform_t {
    pub(crate) const fn check(&self) -> Result<(), CallError> {
        Err(CallError::Argument(
            TW_ERROR_NULL,
            match self {
                Self { now_us: None, .. } => "the platform has no callback `now_us`",
                Self { fill_random: None, .. } => "the platform has no callback `fill_random`",
                Self { read: None, .. } => "the platform has no callback `read`",
                Self { write: None, .. } => "the platform has no callback `write`",
                Self { dial: None, accept: None, .. } => {
                    "the platform needs the callback `dial` or `accept`"
                }
                _ => return Ok(()),
            },
        ))
    }
}

/// The platform as the engine's board. `Q` is what makes its queue pairs.
pub(crate) struct Board<Q> {
    pub platform: &'static tw_platform_t,
    pub queue_pairs: Q,
}

impl<Q> Board<Q> {
    fn stream(&self, number: i32) -> Option<PlatformStream> {
        (number >= 0).then(|| PlatformStream { platform: self.platform, number })
    }
}

impl<Q> tidewire_embedded::Board for Board<Q> {
    type Stream = PlatformStream;

    fn now_us(&mut self) -> u64 {
        // SAFETY: the callback is the caller's, for this context.
        self.platform.now_us.map_or(0, |now_us| unsafe { now_us(self.platform.context) })
    }

    fn fill_random(&mut self, bytes: &mut [u8]) {
        if let Some(fill) = self.platform.fill_random {
            // SAFETY: as above, and the bytes outlive the call.
            unsafe { fill(self.platform.context, bytes.as_mut_ptr(), bytes.len()) }
        }
    }

    fn dial(&mut self, listener: SocketAddr) -> Option<PlatformStream> {
        // SAFETY: as above, and the address outlives the call.
        self.stream(unsafe { self.platform.dial?(self.platform.context, &listener.into()) })
    }

    fn accept(&mut self) -> Option<PlatformStream> {
        // SAFETY: the callback is the caller's, for this context.
        self.stream(unsafe { self.platform.accept?(self.platform.context) })
    }

    fn pause(&mut self) {
        if let Some(pause) = self.platform.pause {
            // SAFETY: the callback is the caller's, for this context.
            unsafe { pause(self.platform.context) }
        }
    }
}

/// One of the platform's streams, which is open until this is dropped.
pub(crate) struct PlatformStream {
    platform: &'static tw_platform_t,
    number: i32,
}

impl tidewire_embedded::Stream for PlatformStream {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        let read = self.platform.read.ok_or(Closed)?;
        // SAFETY: the callback is the caller's, the stream is open, and the bytes outlive the call.
        let count =
            unsafe { read(self.platform.context, self.number, into.as_mut_ptr(), into.len()) };
        count.try_into().or(Err(Closed))
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, Closed> {
        let write = self.platform.write.ok_or(Closed)?;
        // SAFETY: as in `read`.
        let count = unsafe { write(self.platform.context, self.number, from.as_ptr(), from.len()) };
        count.try_into().or(Err(Closed))
    }
}

impl Drop for PlatformStream {
    fn drop(&mut self) {
        if let Some(close) = self.platform.close {
            // SAFETY: the callback is the caller's, and the stream is not used again.
            unsafe { close(self.platform.context, self.number) }
        }
    }
}

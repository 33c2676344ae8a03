//! The formats. Numbers are little-endian.
//!
//! # A lane's address
//!
//! It travels over the control channel. Readers ignore further bytes.
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 1 | Version: 1 |
//! | 1 | 16 | The listener's IPv6 address, or its IPv4 address mapped to one, in network order |
//! | 17 | 2 | The listener's port |
//! | 19 | 2 | The lane |
//! | 21 | 16 | The lane's secret: random, and good for one connection |
//!
//! # Hello
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 5 | `TWTCP` |
//! | 5 | 1 | Version: 1 |
//! | 6 | 2 | The recipient's lane |
//! | 8 | 16 | The recipient's secret |
//!
//! One side *leads*: the one whose address is not loopback, or else the one with the greater secret.
//! The follower always dials. The leader dials too unless the follower's address is loopback, so one
//! way through is enough. Whoever dials says hello first, and a follower answers a hello with its
//! own. The leader keeps the first connection on which it hears a hello, and answers there. Frames
//! follow that answer, both ways.
//!
//! # Frame
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 1 | The header's length, at most 63 |
//! | 1 | 3 | The payload's length, at most 1 MiB |
//! | 4 | | The header, and then the payload |

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use tidewire_core::driver::{HEADER_BYTES_MAX, LaneId};

/// The longest payload of a frame.
pub const PAYLOAD_BYTES_MAX: u32 = 1 << 20;

const VERSION: u8 = 1;
const MAGIC: [u8; 6] = [b'T', b'W', b'T', b'C', b'P', VERSION];

/// Bytes that are not in the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// What opens one lane to a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    /// The lane.
    pub lane: LaneId,
    /// Its secret, as one number so that comparing it does not stop at the first wrong byte.
    pub secret: u128,
}

impl Ticket {
    /// The length of a hello.
    pub const HELLO_BYTES: usize = 24;

    /// The hello that shows this ticket.
    pub fn hello(self) -> [u8; Self::HELLO_BYTES] {
        join(&[&MAGIC, &self.lane.0.to_le_bytes(), &self.secret.to_le_bytes()])
    }

    /// The ticket in the hello that `bytes` begin with, or `None` if that takes more of them.
    pub fn from_hello(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let (magic, rest) = bytes.split_at(bytes.len().min(MAGIC.len()));
        if MAGIC.starts_with(magic) { Ok(Self::decode(rest)) } else { Err(Malformed) }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (&lane, rest) = bytes.split_first_chunk()?;
        let secret = u128::from_le_bytes(*rest.first_chunk()?);
        Some(Self { lane: LaneId(u16::from_le_bytes(lane)), secret })
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Ticket").field("lane", &self.lane).finish_non_exhaustive()
    }
}

/// A lane's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Where its rail listens.
    pub socket: SocketAddr,
    /// What to show there.
    pub ticket: Ticket,
}

impl Address {
    /// Its length.
    pub const BYTES: usize = 37;

    /// Its bytes.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let ip = match self.socket.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let (port, hello) = (self.socket.port().to_le_bytes(), self.ticket.hello());
        join(&[&[VERSION], &ip.octets(), &port, &hello[MAGIC.len()..]])
    }

    /// Reads an address, which must be one that can be dialled.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let [VERSION, rest @ ..] = bytes else {
            return Err(Malformed);
        };
        let (&ip, rest) = rest.split_first_chunk::<16>().ok_or(Malformed)?;
        let (&port, rest) = rest.split_first_chunk().ok_or(Malformed)?;
        let socket = SocketAddr::new(Ipv6Addr::from(ip).to_canonical(), u16::from_le_bytes(port));
        let ticket = Ticket::decode(rest).ok_or(Malformed)?;
        if is_host(socket.ip()) && socket.port() != 0 {
            Ok(Self { socket, ticket })
        } else {
            Err(Malformed)
        }
    }

    /// Whether this side chooses the connection that joins it to `peer`.
    pub fn leads(&self, peer: &Self) -> bool {
        let rank = |side: &Self| (!side.socket.ip().is_loopback(), side.ticket.secret);
        rank(self) > rank(peer)
    }

    /// Whether this side dials `peer`.
    pub fn dials(&self, peer: &Self) -> bool {
        !self.leads(peer) || !peer.socket.ip().is_loopback()
    }
}

/// Whether `ip` can name one machine.
pub(crate) const fn is_host(ip: IpAddr) -> bool {
    !ip.is_unspecified() && !ip.is_multicast()
}

/// The part of a frame before its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Front<'a> {
    /// The message's header.
    pub header: &'a [u8],
    /// The length of its payload.
    pub payload_bytes: u32,
}

impl<'a> Front<'a> {
    const LENGTHS_BYTES: usize = 4;
    /// The length of the longest.
    pub const BYTES_MAX: usize = Self::LENGTHS_BYTES + HEADER_BYTES_MAX;

    /// The front of a frame, if the lengths are within the limits.
    pub fn new(header: &'a [u8], payload_bytes: usize) -> Result<Self, Malformed> {
        check(header.len(), payload_bytes)?;
        Ok(Self { header, payload_bytes: payload_bytes as u32 })
    }

    /// Its length.
    pub const fn length(&self) -> usize {
        Self::LENGTHS_BYTES + self.header.len()
    }

    /// Writes it to `buffer`, which is as long.
    pub fn encode(&self, buffer: &mut [u8]) {
        let (lengths, header) = buffer.split_at_mut(Self::LENGTHS_BYTES);
        let word = self.payload_bytes << 8 | self.header.len() as u32;
        lengths.copy_from_slice(&word.to_le_bytes());
        header.copy_from_slice(self.header);
    }

    /// The front that `bytes` begin with, or `None` if that takes more of them.
    pub fn decode(bytes: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let Some((&lengths, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let (header_bytes, payload_bytes) = (lengths[0].into(), u32::from_le_bytes(lengths) >> 8);
        check(header_bytes, payload_bytes as usize)?;
        Ok(rest.get(..header_bytes).map(|header| Self { header, payload_bytes }))
    }
}

const fn check(header_bytes: usize, payload_bytes: usize) -> Result<(), Malformed> {
    let fits = header_bytes <= HEADER_BYTES_MAX && payload_bytes <= PAYLOAD_BYTES_MAX as usize;
    if fits { Ok(()) } else { Err(Malformed) }
}

fn join<const BYTES: usize>(fields: &[&[u8]]) -> [u8; BYTES] {
    let mut bytes = fields.iter().copied().flatten();
    std::array::from_fn(|_| *bytes.next().expect("the fields fill the format"))
}

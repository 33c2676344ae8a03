//! What travels on a connection, as bytes. `docs/wire-format.md` has the layouts.

use crate::{Denial, Malformed};
use core::net::{IpAddr, SocketAddr};
use tidewire_core::Reader;

/// The size of the length that stands before each frame.
pub const LENGTH_BYTES: usize = size_of::<u16>();
/// The longest frame, without its length.
pub const FRAME_BYTES_MAX: usize = 4096;
/// The longest frame that is taken before the handshake has ended.
pub const HANDSHAKE_BYTES_MAX: usize = 128;
/// What a message's frame has before its body: the kind, the number and the topic.
pub const MESSAGE_HEADER_BYTES: usize = 10;
/// The most addresses that a worker tells of.
pub const OFFERS_MAX: usize = 32;

const HAS_TOKEN: u8 = 1;
const HAS_SECRET: u8 = 2;
const MAGIC: [u8; 4] = *b"TWC2";

/// Random bytes that are used for one handshake.
pub type Nonce = [u8; 16];

/// One frame, which borrows the body of its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// The dialler's first frame.
    Hello(Hello),
    /// The listener's answer to that.
    Challenge(Nonce),
    /// The dialler's proof.
    Proof(Proof),
    /// The listener's proof, which ends the handshake.
    Welcome(Proof),
    /// What the listener may send in place of either of its frames.
    Denial(Denial),
    /// The sender has had this many messages.
    Receipt(u64),
    /// A message, and its number.
    Message(u64, Message<'a>),
}

/// How a dialler begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// What it wants.
    pub claim: Claim,
    /// Its share of what both proofs cover.
    pub nonce: Nonce,
}

/// Whom a dialler wants, and what it is going to prove. A connection that joins a channel gives only `channel`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// Whether it has a token.
    pub has_token: bool,
    /// Whether the address that it dials has a secret.
    pub has_secret: bool,
    /// The id in that address, or 0 if it has none.
    pub worker: u64,
    /// The listener's number for the channel that the connection is to join, or 0 for a new one.
    pub channel: u64,
}

/// Shows that its sender has a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proof {
    /// The sender's number for the channel.
    pub channel: u64,
    /// The HMAC.
    pub tag: [u8; 32],
}

/// What an open channel carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// A control message of the core.
    Core(&'a [u8]),
    /// Further addresses of the sender.
    Offers(Offers<'a>),
    /// An encoded [`Question`](crate::names::Question).
    Question(&'a [u8]),
    /// The descriptor for the oldest open question, or nothing.
    Answer(&'a [u8]),
    /// A message of a later release. It is counted and passed over.
    Unknown,
}

/// Another address of the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// Where its listener can be reached.
    pub address: SocketAddr,
    /// Whether the application named it, so that it is worth dialling through a router.
    pub is_named: bool,
}

impl Offer {
    /// The length of an encoded one.
    pub const BYTES: usize = 19;

    /// Its bytes.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let ip = match self.address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let mut bytes = [self.is_named.into(); Self::BYTES];
        bytes[..16].copy_from_slice(&ip.octets());
        bytes[16..18].copy_from_slice(&self.address.port().to_le_bytes());
        bytes
    }

    fn decode(&[ip @ .., low, high, flags]: &[u8; Self::BYTES]) -> Self {
        let (ip, port) = (IpAddr::from(ip).to_canonical(), u16::from_le_bytes([low, high]));
        Self { address: SocketAddr::new(ip, port), is_named: flags & 1 != 0 }
    }
}

/// At most [`OFFERS_MAX`] encoded offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offers<'a>(&'a [[u8; Offer::BYTES]]);

impl<'a> Offers<'a> {
    /// Wraps encoded offers, unless they are too many.
    pub fn new(encoded: &'a [[u8; Offer::BYTES]]) -> Option<Self> {
        (encoded.len() <= OFFERS_MAX).then_some(Self(encoded))
    }

    /// Decodes each in turn.
    pub fn iter(self) -> impl Iterator<Item = Offer> {
        self.0.iter().map(Offer::decode)
    }
}

impl<'a> Frame<'a> {
    /// Reads a frame, without its length, that may have come from anywhere.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let reader = &mut Reader(bytes);
        Some(match reader.get::<u8>()? {
            1 if reader.get() == Some(MAGIC) => {
                let flags = reader.get::<u8>()?;
                let claim = Claim {
                    has_token: flags & HAS_TOKEN != 0,
                    has_secret: flags & HAS_SECRET != 0,
                    worker: reader.get()?,
                    channel: reader.get()?,
                };
                Self::Hello(Hello { claim, nonce: reader.get()? })
            }
            2 => Self::Challenge(reader.get()?),
            kind @ (3 | 4) => {
                let proof = Proof { channel: reader.get()?, tag: reader.get()? };
                if kind == 3 { Self::Proof(proof) } else { Self::Welcome(proof) }
            }
            5 => Self::Denial(Denial::from_code(reader.get()?)),
            6 => Self::Receipt(reader.get()?),
            7 => Self::Message(reader.get()?, Message::decode(reader.0)?),
            _ => return None,
        })
    }

    /// The number of bytes that [`encode`](Self::encode) gives.
    pub fn encoded_bytes(&self) -> usize {
        let mut length = LENGTH_BYTES;
        self.encode_fields(&mut |bytes| length += bytes.len());
        length
    }

    /// Gives the frame's length and then its fields to `put`, piece by piece. A message's body must leave the frame
    /// within [`FRAME_BYTES_MAX`], or the receiver refuses it.
    pub fn encode(&self, put: &mut dyn FnMut(&[u8])) {
        put(&((self.encoded_bytes() - LENGTH_BYTES) as u16).to_le_bytes());
        self.encode_fields(put);
    }

    fn encode_fields(&self, put: &mut dyn FnMut(&[u8])) {
        let mut put = |fields: &[&[u8]]| fields.iter().for_each(|field| put(field));
        match self {
            Self::Hello(Hello { claim, nonce }) => {
                let Claim { has_token, has_secret, worker, channel } = *claim;
                let flags = (u8::from(has_token) * HAS_TOKEN) | (u8::from(has_secret) * HAS_SECRET);
                put(&[&[1], &MAGIC, &[flags], &worker.to_le_bytes()]);
                put(&[&channel.to_le_bytes(), nonce]);
            }
            Self::Challenge(nonce) => put(&[&[2], nonce]),
            Self::Proof(Proof { channel, tag }) => put(&[&[3], &channel.to_le_bytes(), tag]),
            Self::Welcome(Proof { channel, tag }) => put(&[&[4], &channel.to_le_bytes(), tag]),
            Self::Denial(denial) => put(&[&[5, *denial as u8]]),
            Self::Receipt(count) => put(&[&[6], &count.to_le_bytes()]),
            Self::Message(number, message) => {
                put(&[&[7], &number.to_le_bytes()]);
                match message {
                    Message::Unknown => put(&[&[0]]),
                    Message::Core(bytes) => put(&[&[1], bytes]),
                    Message::Offers(Offers(all)) => {
                        put(&[&[2, all.len() as u8], all.as_flattened()])
                    }
                    Message::Question(question) => put(&[&[3], question]),
                    Message::Answer(descriptor) => put(&[&[4], descriptor]),
                }
            }
        }
    }
}

impl<'a> Message<'a> {
    fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (topic, body) = bytes.split_first()?;
        Some(match topic {
            1 => Self::Core(body),
            2 => {
                let (&count, offers) = body.split_first()?;
                Self::Offers(Offers::new(offers.as_chunks().0.get(..count.into())?)?)
            }
            3 => Self::Question(body),
            4 => Self::Answer(body),
            _ => Self::Unknown,
        })
    }
}

/// Cuts a stream into frames. It asks for no byte beyond the frame that it is reading.
#[derive(Debug, Default)]
pub struct FrameReader {
    filled: usize,
}

impl FrameReader {
    /// A reader at the start of a stream.
    pub const fn new() -> Self {
        Self { filled: 0 }
    }

    /// Reads on, and returns the next frame once it is whole.
    ///
    /// `buffer` keeps the part that has come, so every call must get the same contents. A frame that does not fit it,
    /// with its length, is malformed. `read` fills the start of its argument and returns how much, or 0 if nothing
    /// has arrived.
    pub fn next<'b, E>(
        &mut self,
        buffer: &'b mut [u8],
        mut read: impl FnMut(&mut [u8]) -> Result<usize, E>,
    ) -> Result<Result<Option<Frame<'b>>, Malformed>, E> {
        loop {
            let length = buffer.first_chunk().filter(|_| self.filled >= LENGTH_BYTES);
            let end = LENGTH_BYTES + usize::from(length.copied().map_or(0, u16::from_le_bytes));
            if self.filled == end {
                self.filled = 0;
                let frame = buffer.get(LENGTH_BYTES..end).and_then(Frame::decode);
                return Ok(frame.map(Some).ok_or(Malformed));
            }
            let Some(room) = buffer.get_mut(self.filled..end) else { return Ok(Err(Malformed)) };
            match read(room)? {
                0 => return Ok(Ok(None)),
                count => self.filled += count.min(room.len()),
            }
        }
    }
}

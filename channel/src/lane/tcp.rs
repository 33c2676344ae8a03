//! The formats of a lane that is one byte stream, as the drivers tcp and stream speak them. Numbers are little-endian.
//!
//! # Ticket
//!
//! A lane's address is its ticket, which travels over the control channel. Readers ignore further bytes.
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 5 | `TWTCP` |
//! | 5 | 1 | Version: 2 |
//! | 6 | 1 | The worker index: which of the workers behind one listener has the lane |
//! | 7 | 2 | The lane |
//! | 9 | 16 | The lane's secret: random, and good for one connection |
//!
//! The side that dials begins its connection with the other's ticket, as a *hello*. The other side answers
//! with the dialler's ticket. Frames follow that answer, both ways.
//!
//! # Frame
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 1 | The header's length, at most 63 |
//! | 1 | 3 | The payload's length, at most 1 MiB |
//! | 4 | | The header, and then the payload |

use crate::Malformed;
use core::fmt;
use tidewire_core::driver::{Abilities, Fabric, HEADER_BYTES_MAX, LaneId, Native, Ordered};

/// The fabric of every rail whose lanes are byte streams.
pub const FABRIC: Fabric = Fabric(3);
/// The longest payload of a frame.
pub const PAYLOAD_BYTES_MAX: u32 = 1 << 20;

const VERSION: u8 = 2;
const MAGIC: [u8; 6] = [b'T', b'W', b'T', b'C', b'P', VERSION];

/// The abilities of a rail that carries only messages, with payloads of up to `payload_bytes_max`.
pub const fn abilities(payload_bytes_max: u32) -> Abilities {
    Abilities {
        fabric: FABRIC,
        native: Native::empty(),
        ordered: Ordered::empty(),
        inline_bytes_max: 0,
        transfer_bytes_max: 0,
        payload_bytes_max,
        // A stream holds up nothing but later messages, so this only has to allow the core's largest window.
        receive_depth: 2048,
    }
}

/// What opens one lane to a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    /// Which of the rails behind one listener has the lane.
    pub worker_index: u8,
    /// The lane.
    pub lane: LaneId,
    /// Its secret, as one number so that comparing it does not stop at the first wrong byte.
    pub secret: u128,
}

impl Ticket {
    /// Its length.
    pub const BYTES: usize = 25;

    /// Its bytes.
    pub fn encode(self) -> [u8; Self::BYTES] {
        join(&[
            &MAGIC,
            &[self.worker_index],
            &self.lane.0.to_le_bytes(),
            &self.secret.to_le_bytes(),
        ])
    }

    /// The ticket that `bytes` begin with, or `None` if that takes more of them.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let (magic, rest) = bytes.split_at(bytes.len().min(MAGIC.len()));
        let fields = rest.first_chunk::<{ Self::BYTES - MAGIC.len() }>();
        let read = |&[worker_index, low, high, secret @ ..]: &[u8; 19]| {
            let lane = LaneId(u16::from_le_bytes([low, high]));
            Self { worker_index, lane, secret: u128::from_le_bytes(secret) }
        };
        if MAGIC.starts_with(magic) { Ok(fields.map(read)) } else { Err(Malformed) }
    }
}

/// What a full accept queue answers in place of a ticket, to a caller that has been slow with its own. It is the
/// control frame of [`Denial::TryAgain`](crate::Denial::TryAgain), since the queue cannot yet tell that this is a lane.
pub const TRY_AGAIN: [u8; 4] = [2, 0, 5, crate::Denial::TryAgain as u8];

impl fmt::Debug for Ticket {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Ticket").field("lane", &self.lane).finish_non_exhaustive()
    }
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
        let Some((header_bytes, payload_bytes)) = Self::lengths(bytes)? else { return Ok(None) };
        let header = bytes.get(Self::LENGTHS_BYTES..Self::LENGTHS_BYTES + header_bytes);
        Ok(header.map(|header| Self { header, payload_bytes }))
    }

    /// The length of the whole frame that `bytes` begin with, or else how many of them it takes to know that.
    pub fn frame_bytes(bytes: &[u8]) -> Result<usize, Malformed> {
        let (header_bytes, payload_bytes) = Self::lengths(bytes)?.unwrap_or_default();
        Ok(Self::LENGTHS_BYTES + header_bytes + payload_bytes as usize)
    }

    #[inline]
    fn lengths(bytes: &[u8]) -> Result<Option<(usize, u32)>, Malformed> {
        let Some(&lengths) = bytes.first_chunk() else { return Ok(None) };
        let (header_bytes, payload_bytes) = (lengths[0].into(), u32::from_le_bytes(lengths) >> 8);
        check(header_bytes, payload_bytes as usize).map(|()| Some((header_bytes, payload_bytes)))
    }
}

const fn check(header_bytes: usize, payload_bytes: usize) -> Result<(), Malformed> {
    let fits = header_bytes <= HEADER_BYTES_MAX && payload_bytes <= PAYLOAD_BYTES_MAX as usize;
    if fits { Ok(()) } else { Err(Malformed) }
}

fn join<const BYTES: usize>(fields: &[&[u8]]) -> [u8; BYTES] {
    let mut bytes = fields.iter().copied().flatten();
    core::array::from_fn(|_| *bytes.next().expect("the fields fill the format"))
}

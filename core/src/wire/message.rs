//! The headers of the messages that travel on lanes. Each starts with a byte for its kind.

use super::CompletionHeader;
use super::fields::{Reader, WireField, Writer, record};
use crate::collections::{Handle, Sequence};
use crate::driver::{HEADER_BYTES_MAX, Target};
use crate::memory::Atomic;
use crate::region::Credential;
use crate::{HAS_BATCHES, HAS_STAGING};

record!(Credential { handle, secret });

/// The part of a region that software work is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessedRange {
    /// The origin's number for it, which a reply names.
    pub request: Handle,
    /// The target's region.
    pub region: Credential,
    /// Where the part starts.
    pub offset: u64,
    /// Its length.
    pub length: u32,
}

record!(AccessedRange { request, region, offset, length });

/// Which way the data of a rendezvous goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the target.
    Put,
    /// To the origin.
    Get,
}

/// How software work went at the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyStatus {
    /// It is done.
    Done = 0,
    /// The region is unknown, or does not allow it.
    Refused = 1,
    /// The target could not access its memory. Unknown codes read as this.
    Fault = 2,
}

/// A message about a [share](crate::staging). Only a peer that has a staged region is sent one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareHeader {
    /// Open the share whose handle is the payload, for the device of this region.
    Offer(Credential),
    /// Whether it has been opened.
    Opened(bool),
    /// Move these bytes from or to this offset in the origin's share.
    Move(AccessedRange, Direction, u32),
}

/// A message's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// Store the payload.
    Put(AccessedRange),
    /// Reply with these bytes.
    Get(AccessedRange),
    /// Update the word, and reply with its old value.
    Atomic(AccessedRange, Atomic),
    /// Move these bytes from or to the origin's bounce buffer.
    Rendezvous(AccessedRange, Direction, Target),
    /// Do nothing, and acknowledge that.
    Probe,
    /// The result of the oldest software work on the lane, ahead of its completion header.
    Reply {
        /// The origin's number for it.
        request: Handle,
        /// How it went.
        status: ReplyStatus,
        /// How many bytes were moved.
        bytes: u32,
        /// An atomic's old value.
        value: u64,
    },
    /// This many of the oldest pieces of software work on the lane have ended. More than one takes protocol version 2.
    Completion(CompletionHeader, u16),
    /// The payload is a notification.
    Fragment(Sequence),
    /// The payload is one of the fragments of a long notification.
    Part {
        /// The fragment's number.
        number: Sequence,
        /// Where it lies in the notification.
        offset: u32,
        /// The length of the whole notification.
        total_bytes: u32,
    },
    /// This notification was withdrawn, and only its number is sent.
    VoidFragment(Sequence),
    /// The application has read every notification before this one.
    Credit(Sequence),
    /// It concerns a share.
    Share(ShareHeader),
}

impl Header {
    /// Reads a header that came from a peer.
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Some(match reader.get::<u8>()? {
            kind @ 1..=6 => {
                let access = reader.get()?;
                match kind {
                    1 => Self::Put(access),
                    2 => Self::Get(access),
                    3 => Self::Atomic(access, Atomic::FetchAdd(reader.get()?)),
                    4 => Self::Atomic(
                        access,
                        Atomic::CompareSwap { expected: reader.get()?, desired: reader.get()? },
                    ),
                    5 => Self::Rendezvous(access, Direction::Put, reader.get()?),
                    _ => Self::Rendezvous(access, Direction::Get, reader.get()?),
                }
            }
            7 => Self::Probe,
            8 => Self::Reply {
                request: reader.get()?,
                status: match reader.get::<u8>()? {
                    0 => ReplyStatus::Done,
                    1 => ReplyStatus::Refused,
                    _ => ReplyStatus::Fault,
                },
                bytes: reader.get()?,
                value: reader.get()?,
            },
            kind @ (9 | 13) => {
                let count = if kind == 9 { 1 } else { reader.get()? };
                Self::Completion(CompletionHeader::decode(reader.0)?, count)
            }
            10 => Self::Fragment(reader.get()?),
            11 => Self::VoidFragment(reader.get()?),
            12 => Self::Credit(reader.get()?),
            14 if HAS_BATCHES => Self::Part {
                number: reader.get()?,
                offset: reader.get()?,
                total_bytes: reader.get()?,
            },
            kind @ 32..=35 if HAS_STAGING => Self::Share(match kind {
                32 => ShareHeader::Offer(reader.get()?),
                33 => ShareHeader::Opened(reader.get::<u8>()? != 0),
                34 => ShareHeader::Move(reader.get()?, Direction::Put, reader.get()?),
                _ => ShareHeader::Move(reader.get()?, Direction::Get, reader.get()?),
            }),
            _ => return None,
        })
    }

    /// Writes the header into `buffer`, and returns the part that it takes.
    pub fn encode<'b>(&self, buffer: &'b mut [u8; HEADER_BYTES_MAX]) -> &'b [u8] {
        let mut out = Writer::new(buffer);
        match *self {
            Self::Put(access) => out.put(1u8).put(access),
            Self::Get(access) => out.put(2u8).put(access),
            Self::Atomic(access, Atomic::FetchAdd(addend)) => out.put(3u8).put(access).put(addend),
            Self::Atomic(access, Atomic::CompareSwap { expected, desired }) => {
                out.put(4u8).put(access).put(expected).put(desired)
            }
            Self::Rendezvous(access, Direction::Put, far) => out.put(5u8).put(access).put(far),
            Self::Rendezvous(access, Direction::Get, far) => out.put(6u8).put(access).put(far),
            Self::Probe => out.put(7u8),
            Self::Reply { request, status, bytes, value } => {
                out.put(8u8).put(request).put(status as u8).put(bytes).put(value)
            }
            Self::Completion(header, count) => {
                header.encode(if count == 1 { out.put(9u8) } else { out.put(13u8).put(count) });
                &mut out
            }
            Self::Fragment(number) => out.put(10u8).put(number),
            Self::VoidFragment(number) => out.put(11u8).put(number),
            Self::Credit(number) => out.put(12u8).put(number),
            Self::Part { number, offset, total_bytes } => {
                out.put(14u8).put(number).put(offset).put(total_bytes)
            }
            Self::Share(_) if !HAS_STAGING => &mut out,
            Self::Share(ShareHeader::Offer(region)) => out.put(32u8).put(region),
            Self::Share(ShareHeader::Opened(is_open)) => out.put(33u8).put(u8::from(is_open)),
            Self::Share(ShareHeader::Move(access, direction, offset)) => {
                out.put(34 + direction as u8).put(access).put(offset)
            }
        };
        out.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::CompletionFlags;

    const TICKET: Credential =
        Credential { handle: Handle(2), secret: u64::from_le_bytes(*b"secret..") };
    const ACCESS: AccessedRange =
        AccessedRange { request: Handle(1), region: TICKET, offset: 3, length: 4 };
    const ACCESS_BYTES: &[u8] =
        b"\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0secret..\x03\0\0\0\0\0\0\0\x04\0\0\0";
    const WORD: u64 = u64::from_le_bytes(*b"word....");

    /// Also demands that no shorter prefix is read, and that further bytes are ignored.
    fn assert_layout(header: Header, parts: &[&[u8]]) {
        let mut buffer = [0; HEADER_BYTES_MAX];
        let bytes = header.encode(&mut buffer);
        assert!(bytes.iter().eq(parts.iter().copied().flatten()), "{header:?} is {bytes:?}");
        assert_eq!(Header::decode(bytes), Some(header));
        assert!((0..bytes.len()).all(|length| Header::decode(&bytes[..length]).is_none()));
        assert_eq!(Header::decode(&buffer), Some(header));
    }

    #[test]
    fn requests_keep_their_layout() {
        let swap = Atomic::CompareSwap { expected: WORD, desired: u64::MAX };
        let (far, far_bytes) = (Target { address: WORD, key: 5 }, b"word....\x05\0\0\0");
        assert_layout(Header::Put(ACCESS), &[&[1], ACCESS_BYTES]);
        assert_layout(Header::Get(ACCESS), &[&[2], ACCESS_BYTES]);
        assert_layout(
            Header::Atomic(ACCESS, Atomic::FetchAdd(WORD)),
            &[&[3], ACCESS_BYTES, b"word...."],
        );
        assert_layout(Header::Atomic(ACCESS, swap), &[&[4], ACCESS_BYTES, b"word....", &[0xff; 8]]);
        for (kind, direction) in [(5, Direction::Put), (6, Direction::Get)] {
            assert_layout(
                Header::Rendezvous(ACCESS, direction, far),
                &[&[kind], ACCESS_BYTES, far_bytes],
            );
        }
        assert_layout(Header::Probe, &[&[7]]);
    }

    #[test]
    fn answers_keep_their_layout() {
        for (code, status) in
            [(0, ReplyStatus::Done), (1, ReplyStatus::Refused), (2, ReplyStatus::Fault)]
        {
            let reply = Header::Reply { request: Handle(WORD), status, bytes: 4, value: u64::MAX };
            assert_layout(reply, &[b"\x08word....", &[code, 4, 0, 0, 0], &[0xff; 8]]);
        }
        let completion = CompletionHeader { endpoint: WORD, flags: CompletionFlags::empty() };
        assert_layout(Header::Completion(completion, 1), &[b"\x09word...."]);
        assert_layout(Header::Completion(completion, 0x0102), &[&[13, 2, 1], b"word...."]);
    }

    #[test]
    fn the_end_of_a_rendezvous_keeps_its_layout() {
        let completion = CompletionHeader { endpoint: WORD, flags: CompletionFlags::RENDEZVOUS };
        let (header, bytes) = (Header::Completion(completion, 1), b"\x09word....\x01");
        assert_eq!(header.encode(&mut [0; HEADER_BYTES_MAX]), bytes);
        assert_eq!(Header::decode(bytes), Some(header));
    }

    #[test]
    fn an_unknown_status_is_a_fault() {
        let reply = Header::decode(b"\x08word....\x03sizevalue...");
        assert!(matches!(reply, Some(Header::Reply { status: ReplyStatus::Fault, .. })));
    }

    #[test]
    fn fragments_keep_their_layout() {
        let number = Sequence(0x0403_0201);
        assert_layout(Header::Fragment(number), &[&[10, 1, 2, 3, 4]]);
        assert_layout(Header::VoidFragment(number), &[&[11, 1, 2, 3, 4]]);
        assert_layout(Header::Credit(number), &[&[12, 1, 2, 3, 4]]);
        let part = Header::Part { number, offset: 5, total_bytes: 6 };
        assert_layout(part, &[&[14, 1, 2, 3, 4, 5, 0, 0, 0, 6, 0, 0, 0]]);
    }

    #[test]
    fn the_messages_about_shares_keep_their_layout() {
        assert_layout(Header::Share(ShareHeader::Offer(TICKET)), &[&[32], &ACCESS_BYTES[8..24]]);
        assert_layout(Header::Share(ShareHeader::Opened(true)), &[&[33, 1]]);
        for (kind, direction) in [(34, Direction::Put), (35, Direction::Get)] {
            let header = Header::Share(ShareHeader::Move(ACCESS, direction, 5));
            assert_layout(header, &[&[kind], ACCESS_BYTES, &[5, 0, 0, 0]]);
        }
    }

    #[test]
    fn unknown_kinds_are_refused_and_further_bytes_ignored() {
        assert_eq!([0, 15].map(|kind| Header::decode(&[kind; HEADER_BYTES_MAX])), [None; 2]);
        assert_eq!(Header::decode(&[7; HEADER_BYTES_MAX]), Some(Header::Probe));
    }
}

//! A message in one buffer: the header's length in a byte, the header, the payload.
//!
//! Drivers that must understand each other, such as verbs and mlx5, share this layout.

use super::{HEADER_BYTES_MAX, Message, PAYLOAD_BYTES_MIN, Payload};
use crate::memory::{Fault, Memory};

/// The buffer that holds any header and a payload of [`PAYLOAD_BYTES_MIN`].
pub const BYTES: usize = 1 + HEADER_BYTES_MAX + PAYLOAD_BYTES_MIN;

/// The length of the frame for `header` and `payload`.
pub const fn length<M: Memory>(header: &[u8], payload: &Payload<'_, M>) -> usize {
    1 + header.len() + payload.length()
}

/// Writes a frame at the start of `buffer`, and returns its length.
pub fn write<M: Memory>(
    buffer: &mut [u8],
    header: &[u8],
    payload: &Payload<'_, M>,
) -> Result<usize, Fault> {
    if header.len() > HEADER_BYTES_MAX {
        return Err(Fault);
    }
    let (front, rest) = buffer.split_at_mut_checked(1 + header.len()).ok_or(Fault)?;
    front[0] = header.len() as u8;
    front[1..].copy_from_slice(header);
    payload.copy_to(rest)?;
    Ok(length(header, payload))
}

/// The header and payload of a frame. Both are empty if it is malformed.
pub fn split(frame: &[u8]) -> (&[u8], &[u8]) {
    frame
        .split_first()
        .filter(|&(&length, _)| usize::from(length) <= HEADER_BYTES_MAX)
        .and_then(|(&length, rest)| rest.split_at_checked(length.into()))
        .unwrap_or_default()
}

/// A frame as [`Driver::message`](super::Driver::message) shows it.
pub fn message(frame: &[u8]) -> Message {
    let (header, payload) = split(frame);
    Message {
        header: heapless::Vec::from_slice(header).unwrap_or_default(),
        payload_bytes: payload.len() as u32,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Absent;

    impl Memory for Absent {
        fn read(&self, _: u64, _: &mut [u8]) -> Result<(), Fault> {
            Err(Fault)
        }

        fn write(&self, _: u64, _: &[u8]) -> Result<(), Fault> {
            Err(Fault)
        }

        fn apply(&self, _: u64, _: crate::memory::Atomic) -> Result<u64, Fault> {
            Err(Fault)
        }
    }

    #[test]
    fn a_frame_keeps_its_layout() {
        let (bytes, mut buffer) = (b"\x04headpayload", [0; BYTES]);
        let payload = Payload::<Absent>::Bytes(b"payload");
        let length = write(&mut buffer, b"head", &payload).unwrap();
        assert_eq!(buffer[..length], *bytes);
        assert_eq!(split(bytes), (&b"head"[..], &b"payload"[..]));
        assert_eq!(BYTES, 1088);
    }
}

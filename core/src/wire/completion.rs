//! The completion header, with which a target acknowledges software work.

use super::fields::{Reader, Writer};

flags! {
    /// The optional ninth byte of a [`CompletionHeader`].
    pub struct CompletionFlags: u8 {
        /// The work was a rendezvous.
        const RENDEZVOUS = 1;
    }
}

/// Acknowledges the oldest software work on its lane. It only counts: any result travels ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompletionHeader {
    /// The origin's id for the endpoint.
    pub endpoint: u64,
    /// Sent only if any is set, which takes protocol version 2.
    pub flags: CompletionFlags,
}

impl CompletionHeader {
    /// Reads 8 bytes or more. Unknown flags are ignored.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Some(Self { endpoint: reader.get()?, flags: reader.get().unwrap_or_default() })
    }

    pub(super) fn encode(self, writer: &mut Writer) {
        writer.put(self.endpoint);
        if !self.flags.is_empty() {
            writer.put(self.flags);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: u64 = 0x0807_0605_0403_0201;
    const BYTES: [u8; 9] = [1, 2, 3, 4, 5, 6, 7, 8, 1];

    fn header(flags: CompletionFlags) -> CompletionHeader {
        CompletionHeader { endpoint: ENDPOINT, flags }
    }

    fn assert_layout(header: CompletionHeader, bytes: &[u8]) {
        let mut buffer = [0; 16];
        let mut writer = Writer::new(&mut buffer);
        header.encode(&mut writer);
        assert_eq!(writer.finish(), bytes);
        assert_eq!(CompletionHeader::decode(bytes), Some(header));
    }

    #[test]
    fn seven_bytes_are_refused() {
        assert_eq!(CompletionHeader::decode(&BYTES[..7]), None);
    }

    #[test]
    fn eight_bytes_have_no_flags() {
        assert_layout(header(CompletionFlags::empty()), &BYTES[..8]);
    }

    #[test]
    fn nine_bytes_mark_a_rendezvous() {
        assert_layout(header(CompletionFlags::RENDEZVOUS), &BYTES);
    }

    #[test]
    fn unknown_flags_are_ignored() {
        for (byte, flags) in [(0xfe, CompletionFlags::empty()), (0xff, CompletionFlags::RENDEZVOUS)]
        {
            let bytes = [1, 2, 3, 4, 5, 6, 7, 8, byte];
            assert_eq!(CompletionHeader::decode(&bytes), Some(header(flags)));
        }
    }
}

//! The packets with which a peer requests the memfds of regions, and the owner replies.
//!
//! A lane has at most one unanswered packet of requests. The answer has a [`FileReply`] for each
//! request, in order, and a file for each reply that is not a refusal.

use crate::sys::socket::FILES_MAX;
use tidewire_core::Reader;
use tidewire_core::memory::Rights;

/// The requests of one packet.
pub(crate) type FileRequests = heapless::Vec<FileRequest, FILES_MAX>;

/// A request for a region's file: its key, and what the peer believes to be its secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileRequest {
    pub key: u32,
    pub secret: u64,
}

impl FileRequest {
    pub const BYTES: usize = 12;

    pub fn encode(&self) -> impl Iterator<Item = u8> + use<> {
        self.key.to_le_bytes().into_iter().chain(self.secret.to_le_bytes())
    }

    pub fn decode(bytes: &mut Reader) -> Option<Self> {
        let key = bytes.get()?;
        Some(Self { key, secret: bytes.get()? })
    }
}

/// The description of a region, which is sent along with its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileReply {
    pub key: u32,
    pub rights: Rights,
    /// The address by which work names the first byte.
    pub address: u64,
    pub length: u64,
}

impl FileReply {
    pub const BYTES: usize = 21;
    /// The answer to a wrong secret, and to an unknown key.
    pub const REFUSAL: Self = Self { key: 0, rights: Rights::empty(), address: 0, length: 0 };

    pub fn encode(&self) -> impl Iterator<Item = u8> + use<> {
        let range = [self.address, self.length].into_iter().flat_map(u64::to_le_bytes);
        self.key.to_le_bytes().into_iter().chain([self.rights.bits()]).chain(range)
    }

    pub fn decode(bytes: &mut Reader) -> Option<Self> {
        Some(Self {
            key: bytes.get()?,
            rights: Rights::from_bits_truncate(bytes.get()?),
            address: bytes.get()?,
            length: bytes.get()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_keeps_its_layout() {
        let bytes: &[u8; FileRequest::BYTES] = b"\x01\x02\0\0secret..";
        let request = FileRequest::decode(&mut Reader(bytes)).unwrap();
        assert_eq!((request.key, &request.secret.to_le_bytes()), (0x0201, b"secret.."));
        assert!(request.encode().eq(*bytes));
    }

    #[test]
    fn a_reply_keeps_its_layout() {
        let bytes: &[u8; FileReply::BYTES] = b"\x01\x02\0\0\x05address.\x09\0\0\0\0\0\0\0";
        let reply = FileReply::decode(&mut Reader(bytes)).unwrap();
        assert_eq!((reply.key, reply.rights), (0x0201, Rights::READ | Rights::ATOMIC));
        assert_eq!((&reply.address.to_le_bytes(), reply.length), (b"address.", 9));
        assert!(reply.encode().eq(*bytes));
        assert!(FileReply::REFUSAL.encode().eq([0; FileReply::BYTES]));
    }
}

//! A lane's address, which travels over the control channel.

use crate::sys::identity::ProcessIdentity;
use tidewire_core::Reader;
use tidewire_core::driver::{LaneAddress, LaneId};

pub(crate) type LaneToken = [u8; 16];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address {
    pub identity: ProcessIdentity,
    /// The name of the lane's abstract socket. It is no secret: anybody on the machine can list it.
    pub name: u64,
    /// The secret that the peer presents at that socket. Nobody else learns it.
    pub token: LaneToken,
    pub lane: LaneId,
    /// The bits of a key that number its slot in the rail's directory.
    pub slot_mask: u16,
}

impl Address {
    pub fn encode(&self) -> LaneAddress {
        let fields: [&[u8]; 7] = [
            &self.identity.scope.to_le_bytes(),
            &self.identity.process_namespace.to_le_bytes(),
            &self.identity.process.to_le_bytes(),
            &self.name.to_le_bytes(),
            &self.token,
            &self.lane.0.to_le_bytes(),
            &self.slot_mask.to_le_bytes(),
        ];
        fields.into_iter().flatten().copied().collect()
    }

    /// Parses an address from untrusted bytes. Bytes after the last field are ignored.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Reader(bytes);
        Some(Self {
            identity: ProcessIdentity {
                scope: bytes.get()?,
                process_namespace: bytes.get()?,
                process: bytes.get()?,
            },
            name: bytes.get()?,
            token: bytes.get()?,
            lane: LaneId(bytes.get()?),
            slot_mask: bytes.get()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_its_layout_and_one_cut_short_is_refused() {
        let bytes = b"scope...space...\x07\0\0\0name....token...........\x02\0\xff\x03";
        let address = Address::decode(bytes).unwrap();
        assert_eq!(
            (address.identity.process, address.lane, address.slot_mask),
            (7, LaneId(2), 1023)
        );
        let words = [address.identity.scope, address.identity.process_namespace, address.name];
        assert_eq!(words.map(u64::to_le_bytes), [*b"scope...", *b"space...", *b"name...."]);
        assert!(Address::decode(&[&bytes[..], b"later"].concat()) == Some(address));
        assert_eq!(&address.token, b"token...........");
        assert_eq!(address.encode(), bytes[..]);
        assert!((0..bytes.len()).all(|length| Address::decode(&bytes[..length]).is_none()));
    }
}

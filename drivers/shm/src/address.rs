//! A lane's address, which travels over the control channel.

use crate::scope::Place;
use tidewire_core::driver::{LaneAddress, LaneId};

pub(crate) type Token = [u8; 16];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address {
    pub place: Place,
    /// Names the lane's socket. Anybody on the machine can list it.
    pub name: u64,
    /// What the peer presents at that socket. Nobody else learns it.
    pub token: Token,
    pub lane: LaneId,
    /// The bits of a key that number its slot in the rail's directory.
    pub slot_mask: u16,
}

impl Address {
    pub fn encode(&self) -> LaneAddress {
        let fields: [&[u8]; 7] = [
            &self.place.scope.to_le_bytes(),
            &self.place.process_namespace.to_le_bytes(),
            &self.place.process.to_le_bytes(),
            &self.name.to_le_bytes(),
            &self.token,
            &self.lane.0.to_le_bytes(),
            &self.slot_mask.to_le_bytes(),
        ];
        fields.into_iter().flatten().copied().collect()
    }

    /// Reads bytes that may hold anything.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        Some(Self {
            place: Place {
                scope: u64::from_le_bytes(take(bytes)?),
                process_namespace: u64::from_le_bytes(take(bytes)?),
                process: u32::from_le_bytes(take(bytes)?),
            },
            name: u64::from_le_bytes(take(bytes)?),
            token: take(bytes)?,
            lane: LaneId(u16::from_le_bytes(take(bytes)?)),
            slot_mask: u16::from_le_bytes(take(bytes)?),
        })
    }
}

/// Cuts a field off the front.
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_its_layout_and_one_cut_short_is_refused() {
        let bytes = b"scope...space...\x07\0\0\0name....token...........\x02\0\xff\x03";
        let address = Address::decode(bytes).unwrap();
        assert_eq!((address.place.process, address.lane, address.slot_mask), (7, LaneId(2), 1023));
        let words = [address.place.scope, address.place.process_namespace, address.name];
        assert_eq!(words.map(u64::to_le_bytes), [*b"scope...", *b"space...", *b"name...."]);
        assert!(Address::decode(&[&bytes[..], b"later"].concat()) == Some(address));
        assert_eq!(&address.token, b"token...........");
        assert_eq!(address.encode(), bytes[..]);
        assert!((0..bytes.len()).all(|length| Address::decode(&bytes[..length]).is_none()));
    }
}

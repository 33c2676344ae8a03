//! A lane's address: its fabric, its generation and its index, all little-endian.

use tidewire_core::driver::{Fabric, LaneAddress};

use crate::slab::SlabKey;

pub(crate) fn encode(fabric: Fabric, lane: SlabKey) -> LaneAddress {
    let handle = lane.generation.to_le_bytes().into_iter().chain(lane.index.to_le_bytes());
    fabric.0.to_le_bytes().into_iter().chain(handle).collect()
}

/// The lane that `address` names, if it is well formed and on `fabric`.
pub(crate) fn decode(fabric: Fabric, address: &[u8]) -> Option<SlabKey> {
    let (generation, index) = address.strip_prefix(&fabric.0.to_le_bytes())?.split_first_chunk()?;
    let index = u16::from_le_bytes(index.try_into().ok()?);
    Some(SlabKey { index, generation: u32::from_le_bytes(*generation) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_its_layout() {
        let (fabric, lane) = (Fabric::ROCE, SlabKey { index: 0x0605, generation: 0x0403_0201 });
        let bytes = b"\x02\0\0\0\0\0\0\0\x01\x02\x03\x04\x05\x06";
        assert_eq!(encode(fabric, lane), bytes[..]);
        assert_eq!(decode(fabric, bytes), Some(lane));
    }
}

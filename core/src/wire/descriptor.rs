//! A region as its owner describes it to peers.

use super::cursor::{Field, Reader, Writer};
use crate::id::WorkerId;
use crate::region::{AtomicDomain, Entrance, RegionInfo, Ticket};

const MAGIC: u16 = u16::from_le_bytes(*b"Tr");
/// Rises only for a change that an older reader must not ignore.
const FORMAT: u8 = 1;
const FIXED_BYTES: usize = 49;
const RAIL_BYTES: usize = 5;
const CPU_DOMAIN: u16 = u16::MAX;

impl Entrance {
    const fn decode([kind, key @ ..]: [u8; RAIL_BYTES]) -> Self {
        match kind {
            1 => Self::Device(u32::from_le_bytes(key)),
            2 => Self::Mapped(u32::from_le_bytes(key)),
            3 => Self::FarDevice(u32::from_le_bytes(key)),
            _ => Self::Shut,
        }
    }

    const fn kind(self) -> u8 {
        match self {
            Self::Shut => 0,
            Self::Device(_) => 1,
            Self::Mapped(_) => 2,
            Self::FarDevice(_) => 3,
        }
    }
}

/// A region's descriptor. `K` yields its entrance on each of the owner's rails, and may leave out
/// the last ones if they are shut.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor<K> {
    /// The region's owner.
    pub owner: WorkerId,
    /// What software operations present.
    pub region: Ticket,
    /// Where it is and what it allows.
    pub info: RegionInfo,
    /// Its entrances.
    pub entrances: K,
}

impl Descriptor<()> {
    /// The length of a descriptor with a key for each of `rails`.
    pub const fn length(rails: usize) -> usize {
        FIXED_BYTES + rails * RAIL_BYTES
    }

    /// Reads a descriptor that may have come from anywhere.
    pub fn decode(
        bytes: &[u8],
    ) -> Option<Descriptor<impl ExactSizeIterator<Item = Entrance> + Clone>> {
        let mut reader = Reader(bytes);
        if (reader.get()?, reader.get()?) != (MAGIC, FORMAT) {
            return None;
        }
        let (owner, handle, info) = (reader.get()?, reader.get()?, reader.get()?);
        let region = Ticket { handle, secret: reader.get()? };
        let count = usize::from(reader.get::<u16>()?);
        let (rails, _) = reader.bytes(count * RAIL_BYTES)?.as_chunks();
        let entrances = rails.iter().copied().map(Entrance::decode);
        Some(Descriptor { owner, region, info, entrances })
    }
}

impl<K: ExactSizeIterator<Item = Entrance>> Descriptor<K> {
    /// Writes the descriptor and returns the part of `buffer` that it takes, unless that is too short.
    pub fn encode(self, buffer: &mut [u8]) -> Option<&[u8]> {
        let mut out = Writer::new(buffer.get_mut(..Descriptor::length(self.entrances.len()))?);
        out.put(MAGIC).put(FORMAT).put(self.owner).put(self.region.handle).put(self.info);
        out.put(self.region.secret).put(self.entrances.len() as u16);
        for entrance in self.entrances {
            out.put(entrance.kind()).put(entrance.key().unwrap_or(0));
        }
        Some(out.finish())
    }
}

impl Field for RegionInfo {
    fn read(reader: &mut Reader) -> Option<Self> {
        let info = Self {
            address: reader.get()?,
            length: reader.get()?,
            rights: reader.get()?,
            traits: reader.get()?,
            atomics: match reader.get()? {
                CPU_DOMAIN => AtomicDomain::Cpu,
                rail => AtomicDomain::Rail(rail),
            },
        };
        info.address.checked_add(info.length).map(|_| info)
    }

    fn write(self, writer: &mut Writer) {
        writer.put(self.address).put(self.length).put(self.rights).put(self.traits);
        writer.put(match self.atomics {
            AtomicDomain::Cpu => CPU_DOMAIN,
            AtomicDomain::Rail(rail) => rail,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Rights;
    use crate::region::Traits;

    const BYTES: [u8; 64] = *b"Tr\x01owner...region..address.\x09\0\0\0\0\0\0\0\x03\x02\xff\xff\
        secret..\x03\0\x02map.\0\0\0\0\0\x01key.";
    const INFO: RegionInfo = RegionInfo {
        address: u64::from_le_bytes(*b"address."),
        length: 9,
        rights: Rights::READ.union(Rights::WRITE),
        traits: Traits::RELAXED,
        atomics: AtomicDomain::Cpu,
    };

    #[test]
    fn a_descriptor_keeps_its_layout() {
        let descriptor = Descriptor::decode(&BYTES).unwrap();
        let Descriptor { owner, region, info, entrances } = descriptor.clone();
        assert_eq!(
            [owner.0, region.handle.0, region.secret].map(u64::to_le_bytes),
            [*b"owner...", *b"region..", *b"secret.."]
        );
        assert_eq!(info, INFO);
        let [map, key] = [*b"map.", *b"key."].map(u32::from_le_bytes);
        assert!(entrances.eq([Entrance::Mapped(map), Entrance::Shut, Entrance::Device(key)]));
        assert_eq!(descriptor.clone().encode(&mut [0; 80]), Some(&BYTES[..]));
        assert_eq!(descriptor.encode(&mut [0; 63]), None);
    }

    #[test]
    fn rights_traits_and_domains_keep_their_codes() {
        use Traits as T;
        assert_eq!([Rights::READ, Rights::WRITE, Rights::ATOMIC].map(|it| it.bits()), [1, 2, 4]);
        let traits = [T::DEVICE, T::RELAXED, T::NIC_ONLY, T::UNPLACED, T::READ_ONLY];
        assert_eq!(traits.map(|it| it.bits()), [1, 2, 4, 8, 16]);
        let mut bytes = BYTES;
        bytes[37..39].copy_from_slice(&[2, 1]);
        let descriptor = Descriptor::decode(&bytes).unwrap();
        assert_eq!(descriptor.info.atomics, AtomicDomain::Rail(0x0102));
        assert_eq!(descriptor.encode(&mut [0; 64]), Some(&bytes[..]));
    }

    #[test]
    fn further_bytes_and_unknown_flags_are_ignored() {
        let mut bytes = [0xff; 80];
        bytes[..64].copy_from_slice(&BYTES);
        (bytes[35], bytes[36]) = (0xfb, 0xe2);
        assert_eq!(Descriptor::decode(&bytes).unwrap().encode(&mut [0; 80]), Some(&BYTES[..]));
    }

    #[test]
    fn a_far_device_keeps_its_code_and_an_unknown_kind_of_entrance_is_shut() {
        assert_eq!(Entrance::decode(*b"\x03\x07\0\0\0"), Entrance::FarDevice(7));
        assert_eq!(Entrance::FarDevice(7).kind(), 3);
        assert_eq!(Entrance::decode(*b"\x04key."), Entrance::Shut);
    }

    #[test]
    fn one_that_is_cut_short_of_another_format_or_past_the_last_address_is_refused() {
        assert!((0..BYTES.len()).all(|length| Descriptor::decode(&BYTES[..length]).is_none()));
        for field in [0..2, 2..3, 19..27] {
            let mut bytes = BYTES;
            bytes[field].fill(0xff);
            assert!(Descriptor::decode(&bytes).is_none());
        }
    }
}

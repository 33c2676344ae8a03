//! A region as its owner describes it to peers.

use super::fields::{Reader, WireField, Writer, record};
use crate::id::WorkerId;
use crate::memory::Keys;
use crate::region::{AtomicDomain, Credential, Place, RegionInfo, Rkey};

const MAGIC: u16 = u16::from_le_bytes(*b"Tr");
/// Rises only for a change that an older reader must not ignore.
const FORMAT: u8 = 2;
/// The format of a descriptor that is followed by the keys of further parts.
const FORMAT_WITH_PARTS: u8 = 3;
const FORMAT_AT: usize = 2;
const FIXED_BYTES: usize = 65;
const RAIL_BYTES: usize = 9;
const CPU_DOMAIN: u16 = u16::MAX;

record!(Place { address, position });

impl Rkey {
    /// Reads one rail's entry in a descriptor: the rkey, and the key for probes.
    const fn decode([kind, k0, k1, k2, k3, probe @ ..]: [u8; RAIL_BYTES]) -> (Self, u32) {
        let key = u32::from_le_bytes([k0, k1, k2, k3]);
        let rkey = match kind {
            1 => Self::Device(key),
            2 => Self::Mapped(key),
            3 => Self::FarDevice(key),
            _ => Self::None,
        };
        (rkey, u32::from_le_bytes(probe))
    }

    const fn kind(self) -> u8 {
        match self {
            Self::None => 0,
            Self::Device(_) => 1,
            Self::Mapped(_) => 2,
            Self::FarDevice(_) => 3,
        }
    }
}

/// A region's descriptor. `K` yields its rkey and its probe key on each of the owner's rails, and may leave out the
/// last rails if it has no key there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor<K> {
    /// The region's owner.
    pub owner: WorkerId,
    /// What software operations present.
    pub region: Credential,
    /// Where it is and what it allows.
    pub info: RegionInfo,
    /// Where its owner's programs see it.
    pub place: Place,
    /// Its rkeys.
    pub rkeys: K,
}

impl Descriptor<()> {
    /// The length of a descriptor with a key for each of `rails`.
    pub const fn length(rails: usize) -> usize {
        FIXED_BYTES + rails * RAIL_BYTES
    }

    /// Reads a descriptor that may have come from anywhere.
    pub fn decode(
        bytes: &[u8],
    ) -> Option<Descriptor<impl ExactSizeIterator<Item = (Rkey, u32)> + Clone>> {
        let mut reader = Reader(bytes);
        if !matches!((reader.get()?, reader.get()?), (MAGIC, FORMAT | FORMAT_WITH_PARTS)) {
            return None;
        }
        let (owner, handle, info) = (reader.get()?, reader.get()?, reader.get::<RegionInfo>()?);
        let region = Credential { handle, secret: reader.get()? };
        let place: Place = reader.get()?;
        place.address.checked_add(info.length)?;
        let count = usize::from(reader.get::<u16>()?);
        let (rails, _) = reader.bytes(count * RAIL_BYTES)?.as_chunks();
        let rkeys = rails.iter().copied().map(Rkey::decode);
        Some(Descriptor { owner, region, info, place, rkeys })
    }
}

impl<K: ExactSizeIterator<Item = (Rkey, u32)>> Descriptor<K> {
    /// Writes the descriptor and returns the part of `buffer` that it takes, unless that is too short.
    pub fn encode(self, buffer: &mut [u8]) -> Option<&[u8]> {
        let mut out = Writer::new(buffer.get_mut(..Descriptor::length(self.rkeys.len()))?);
        out.put(MAGIC).put(FORMAT).put(self.owner).put(self.region.handle).put(self.info);
        out.put(self.region.secret).put(self.place).put(self.rkeys.len() as u16);
        for (rkey, probe) in self.rkeys {
            out.put(rkey.kind()).put(rkey.key().unwrap_or(0)).put(probe);
        }
        Some(out.finish())
    }
}

/// What follows the descriptor of a region that is registered in parts.
pub(crate) struct PartKeys<'a> {
    pub stride_bytes: u64,
    /// The parts after the first.
    pub count: usize,
    /// A row for each of them, with a key for each rkey.
    keys: &'a [[u8; 4]],
}

impl<'a> PartKeys<'a> {
    pub const fn length(rails: usize, count: usize) -> usize {
        if count == 0 { 0 } else { 10 + 4 * rails * count }
    }

    /// Whether the keys of further parts follow a descriptor that has been decoded.
    pub fn follow(descriptor: &[u8]) -> bool {
        descriptor[FORMAT_AT] == FORMAT_WITH_PARTS
    }

    /// Reads those of a descriptor with so many rkeys.
    pub fn decode(descriptor: &'a [u8], rails: usize) -> Option<Self> {
        let mut reader = Reader(descriptor.get(Descriptor::length(rails)..)?);
        let (stride_bytes, count) = (reader.get()?, usize::from(reader.get::<u16>()?));
        let (keys, _) = reader.bytes((4 * rails).checked_mul(count)?)?.as_chunks();
        Some(Self { stride_bytes, count, keys })
    }

    pub fn key(&self, part: usize, rail: usize) -> u32 {
        let row = self.keys.chunks((self.keys.len() / self.count).max(1)).nth(part);
        row.and_then(|row| row.get(rail)).map_or(0, |&key| u32::from_le_bytes(key))
    }

    /// Adds them to the descriptor at the start of `buffer`, and returns all of that, unless the buffer is too short.
    pub fn append<'b, 'k>(
        buffer: &'b mut [u8],
        rails: usize,
        stride_bytes: u64,
        parts: impl Iterator<Item = &'k [Keys]> + Clone,
    ) -> Option<&'b [u8]> {
        let (start, count) = (Descriptor::length(rails), parts.clone().count());
        let whole = buffer.get_mut(..start + Self::length(rails, count))?;
        whole[FORMAT_AT] = FORMAT_WITH_PARTS;
        let mut out = Writer::new(&mut whole[start..]);
        out.put(stride_bytes).put(count as u16);
        parts.flat_map(|keys| &keys[..rails]).fold(&mut out, |out, keys| out.put(keys.remote));
        Some(whole)
    }
}

impl WireField for RegionInfo {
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

    const BYTES: [u8; 92] = *b"Tr\x02owner...region..address.\x09\0\0\0\0\0\0\0\x03\x02\xff\xff\
        secret..virtual.position\x03\0\x02map.map.\0\0\0\0\0\0\0\0\0\x01key.byte";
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
        let Descriptor { owner, region, info, place, rkeys } = descriptor.clone();
        assert_eq!(
            [owner.0, region.handle.0, region.secret].map(u64::to_le_bytes),
            [*b"owner...", *b"region..", *b"secret.."]
        );
        assert_eq!(info, INFO);
        assert_eq!(
            [place.address, place.position].map(u64::to_le_bytes),
            [*b"virtual.", *b"position"]
        );
        let [map, key, byte] = [*b"map.", *b"key.", *b"byte"].map(u32::from_le_bytes);
        assert!(rkeys.eq([(Rkey::Mapped(map), map), (Rkey::None, 0), (Rkey::Device(key), byte)]));
        assert_eq!(descriptor.clone().encode(&mut [0; 99]), Some(&BYTES[..]));
        assert_eq!(descriptor.encode(&mut [0; 91]), None);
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
        assert_eq!(descriptor.encode(&mut [0; 92]), Some(&bytes[..]));
    }

    #[test]
    fn further_bytes_and_unknown_flags_are_ignored() {
        let mut bytes = [0xff; 99];
        bytes[..92].copy_from_slice(&BYTES);
        (bytes[35], bytes[36]) = (0xfb, 0xc2);
        assert_eq!(Descriptor::decode(&bytes).unwrap().encode(&mut [0; 99]), Some(&BYTES[..]));
    }

    #[test]
    fn a_far_device_keeps_its_code_and_an_unknown_kind_of_entrance_is_shut() {
        assert_eq!(Rkey::decode(*b"\x03\x07\0\0\0\0\0\0\0"), (Rkey::FarDevice(7), 0));
        assert_eq!(Rkey::FarDevice(7).kind(), 3);
        assert_eq!(Rkey::decode(*b"\x04key.byte").0, Rkey::None);
    }

    #[test]
    fn one_that_is_cut_short_of_another_format_or_past_the_last_address_is_refused() {
        assert!((0..BYTES.len()).all(|length| Descriptor::decode(&BYTES[..length]).is_none()));
        for field in [0..2, 2..3, 19..27, 47..55] {
            let mut bytes = BYTES;
            bytes[field].fill(0xff);
            assert!(Descriptor::decode(&bytes).is_none());
        }
    }
}

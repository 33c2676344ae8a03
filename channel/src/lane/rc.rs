//! The address of a lane that is a reliably connected (RC) queue pair, and what two such lanes agree on.
//!
//! | Bytes | Field, little-endian |
//! | --- | --- |
//! | 0, 1 | the tag `RC` |
//! | 2 | the version, 1; later fields may follow these without changing it |
//! | 3 | how many GIDs are on offer: 1 to 5 |
//! | 4 | flags: bit 0 asks for a global route |
//! | 5, 6 | how many reads and atomics it can have under way as requester, and as responder |
//! | 7, 8 | the largest MTU, in bytes |
//! | 9, 10 | the LID |
//! | 11 to 14 | the queue pair's number |
//! | 15 to 18 | its first packet sequence number |
//! | 19 to 26, 27 to 30 | the probe word's address and key |
//! | 18 for each GID, best first | its kinds (1 InfiniBand, 2 RoCE v1, 4 RoCE v2), the bits of its subnet's prefix or 0, and the address in network order |
//! | 4, if there are any more | the key of a word at the probe word's address that can only be written |

use super::gid::{GidKind, is_ipv4, is_link_local, network};
use core::net::Ipv6Addr;
use tidewire_core::Reader;
use tidewire_core::driver::{LANE_ADDRESS_BYTES_MAX, LaneAddress, Target};

const TAG: [u8; 2] = *b"RC";
const VERSION: u8 = 1;
const HEAD_BYTES: usize = 31;
const OFFER_BYTES: usize = 18;
/// The most GIDs that an address holds.
pub const OFFERS_MAX: usize =
    (LANE_ADDRESS_BYTES_MAX - HEAD_BYTES - size_of::<u32>()) / OFFER_BYTES;
/// Queue pair numbers and packet sequence numbers have 24 bits.
pub const NUMBER_MAX: u32 = 0xff_ffff;

/// The GIDs of an address, best first.
pub type Offers = heapless::Vec<Offer, OFFERS_MAX>;

/// One end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Whether packets need a global route even within an InfiniBand subnet, as on virtual functions.
    pub needs_global_route: bool,
    /// How many reads and atomics it can have under way. Devices round this to a power of two.
    pub requester_depth: u8,
    /// How many of the peer's it can serve at once, also a power of two.
    pub responder_depth: u8,
    /// The port's largest MTU.
    pub mtu_bytes: u16,
    /// The port's local identifier on InfiniBand, and else 0.
    pub lid: u16,
    /// The queue pair's number.
    pub queue_pair: u32,
    /// Its first packet sequence number. Draw it at random, so that late packets for an earlier queue pair do not fit.
    pub first_packet: u32,
    /// A word of 8 bytes that the peer may read, to flush its writes.
    pub probe: Target,
    /// The key under which the peer may write a word at the same address, to flush its gets into device memory.
    pub sink_key: Option<u32>,
    /// The GIDs that it could send from.
    pub offers: Offers,
}

/// A GID that a lane could send from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The bit `1 << kind` for each [`GidKind`] that the port has it as.
    pub kinds: u8,
    /// How many leading bits name its subnet, or 0 if that is not known. IPv4's /24 is 120, and InfiniBand has 64.
    pub prefix_bits: u8,
    /// The GID.
    pub address: Ipv6Addr,
}

impl Offer {
    /// The kinds that the port has it as.
    pub fn kinds(&self) -> impl Iterator<Item = GidKind> + use<> {
        let kinds = self.kinds;
        GidKind::ALL.into_iter().filter(move |&kind| kinds & 1 << kind as u8 != 0)
    }

    fn has_in_subnet(&self, other: &Self) -> bool {
        let bits = self.prefix_bits;
        bits != 0 && network(self.address, bits) == network(other.address, bits)
    }
}

/// What one end configures, having seen both addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpSettings {
    /// The kind of both GIDs.
    pub kind: GidKind,
    /// This side's GID.
    pub source: Ipv6Addr,
    /// The peer's GID.
    pub destination: Ipv6Addr,
    /// Whether packets have a global route header.
    pub global_route: bool,
    /// The path's MTU.
    pub mtu_bytes: u16,
    /// The most reads and atomics that this side has under way.
    pub requester_depth: u8,
    /// The most that the peer has.
    pub responder_depth: u8,
}

/// Why bytes or fields are no usable address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unusable {
    /// It ends within a field.
    #[error("it is cut short, at {0} bytes")]
    CutShort(usize),
    /// It belongs to another kind of driver.
    #[error("it is not that of an RC queue pair")]
    OtherDriver,
    /// It has another version.
    #[error("it has version {0}, and this side {VERSION}; upgrade the older side")]
    Version(u8),
    /// A field breaks this rule.
    #[error("a field is out of range: {0}")]
    OutOfRange(&'static str),
}

/// Whether a path can have this MTU.
pub fn is_mtu(bytes: u16) -> bool {
    bytes.is_power_of_two() && (256..=4096).contains(&bytes)
}

impl Address {
    /// Its bytes.
    pub fn encode(&self) -> LaneAddress {
        let mut bytes = LaneAddress::new();
        // `OFFERS_MAX` makes every field fit.
        let mut put =
            |fields: &[&[u8]]| fields.iter().for_each(|it| _ = bytes.extend_from_slice(it));
        put(&[
            &TAG,
            &[VERSION, self.offers.len() as u8, self.needs_global_route.into()],
            &[self.requester_depth, self.responder_depth],
            &self.mtu_bytes.to_le_bytes(),
            &self.lid.to_le_bytes(),
            &self.queue_pair.to_le_bytes(),
            &self.first_packet.to_le_bytes(),
            &self.probe.address.to_le_bytes(),
            &self.probe.key.to_le_bytes(),
        ]);
        for offer in &self.offers {
            put(&[&[offer.kinds, offer.prefix_bits], &offer.address.octets()]);
        }
        if let Some(key) = self.sink_key {
            put(&[&key.to_le_bytes()]);
        }
        bytes
    }

    /// Reads and [checks](Self::check) an address that may have come from anywhere.
    pub fn decode(bytes: &[u8]) -> Result<Self, Unusable> {
        let (reader, cut_short) = (&mut Reader(bytes), Unusable::CutShort(bytes.len()));
        match reader.get::<[u8; 4]>().ok_or(cut_short)? {
            [tag @ .., _, _] if tag != TAG => Err(Unusable::OtherDriver),
            [_, _, VERSION, count] if usize::from(count) > OFFERS_MAX => {
                Err(Unusable::OutOfRange(GID_COUNT))
            }
            [_, _, VERSION, count] => {
                let address = Self::read_fields(reader, count).ok_or(cut_short)?;
                address.check().map(|()| address)
            }
            [_, _, version, _] => Err(Unusable::Version(version)),
        }
    }

    fn read_fields(reader: &mut Reader, offers: u8) -> Option<Self> {
        let mut address = Self {
            needs_global_route: reader.get::<u8>()? & 1 != 0,
            requester_depth: reader.get()?,
            responder_depth: reader.get()?,
            mtu_bytes: reader.get()?,
            lid: reader.get()?,
            queue_pair: reader.get()?,
            first_packet: reader.get()?,
            probe: Target { address: reader.get()?, key: reader.get()? },
            sink_key: None,
            offers: Offers::new(),
        };
        for _ in 0..offers {
            let [kinds, prefix_bits, gid @ ..] = reader.get::<[u8; OFFER_BYTES]>()?;
            address.offers.push(Offer { kinds, prefix_bits, address: gid.into() }).ok()?;
        }
        address.sink_key = reader.get();
        Some(address)
    }

    /// Names a field that is out of range, if there is one.
    pub fn check(&self) -> Result<(), Unusable> {
        let is_sound = |Offer { prefix_bits, address, .. }: &Offer| {
            *prefix_bits <= 128 && !address.is_unspecified() && !address.is_multicast()
        };
        // Queue pairs 0 and 1 are the management ones.
        Err(Unusable::OutOfRange(if !(2..=NUMBER_MAX).contains(&self.queue_pair) {
            "a queue pair's number is at least 2, and has 24 bits"
        } else if self.first_packet > NUMBER_MAX {
            "a packet sequence number has 24 bits"
        } else if !is_mtu(self.mtu_bytes) {
            "an MTU is a power of two from 256 to 4096"
        } else if self.requester_depth.min(self.responder_depth) == 0 {
            "both read depths are at least 1"
        } else if self.offers.is_empty() {
            GID_COUNT
        } else if !self.offers.iter().all(is_sound) {
            "a GID is a unicast address, with a prefix of at most 128 bits"
        } else {
            return Ok(());
        }))
    }

    /// The path from here to `peer`, which finds the same one the other way round. There is none if the two have no
    /// GIDs of one kind and address family.
    pub fn path_to(&self, peer: &Self) -> Option<QpSettings> {
        let (kind, own, theirs) = self.best_match(peer)?;
        Some(QpSettings {
            kind,
            source: own.address,
            destination: theirs.address,
            global_route: kind != GidKind::InfiniBand
                || self.needs_global_route
                || peer.needs_global_route
                || !own.has_in_subnet(theirs),
            mtu_bytes: self.mtu_bytes.min(peer.mtu_bytes),
            requester_depth: self.requester_depth.min(peer.responder_depth),
            responder_depth: self.responder_depth.min(peer.requester_depth),
        })
    }

    /// The best two offers of one kind and address family. No merit depends on which side asks.
    fn best_match<'a>(&'a self, peer: &'a Self) -> Option<(GidKind, &'a Offer, &'a Offer)> {
        let mut best = None;
        for (own_rank, own) in self.offers.iter().enumerate() {
            for (rank, theirs) in peer.offers.iter().enumerate() {
                let common = Offer { kinds: own.kinds & theirs.kinds, ..*own }.kinds().max();
                let (here, there) = (own.address, theirs.address);
                let Some(kind) = common.filter(|_| is_ipv4(here) == is_ipv4(there)) else {
                    continue;
                };
                let (local, peer_local) = (is_link_local(here), is_link_local(there));
                let is_routable = !local && !peer_local;
                let is_direct = own.has_in_subnet(theirs) || theirs.has_in_subnet(own);
                let preference = u8::MAX - (own_rank + rank) as u8;
                let merits = [
                    kind as u8,
                    is_routable.into(),
                    (local == peer_local).into(),
                    is_direct.into(),
                    preference,
                ];
                let (here, there) = (here.octets(), there.octets());
                // The GIDs themselves break a tie.
                let score = (merits, if here < there { [here, there] } else { [there, here] });
                if best.as_ref().is_none_or(|(best, _)| score.cmp(best).is_ge()) {
                    best = Some((score, (kind, own, theirs)));
                }
            }
        }
        best.map(|(_, found)| found)
    }
}

const GID_COUNT: &str = "an address has 1 to 5 GIDs";

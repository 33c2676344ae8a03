//! The messages of the control channel. Each starts with a byte for its kind.

use super::fields::{Reader, WireField, Writer, record};
use crate::HAS_REROUTING;
use crate::collections::Sequence;
use crate::config::RAILS_MAX;
use crate::control::MESSAGE_BYTES_MAX;
use crate::driver::{Abilities, Fabric, LaneAddress, Native, Reach};
use crate::error::Reason;
use crate::id::WorkerId;
use crate::region::RailSet;

const MAGIC: u32 = u32::from_le_bytes(*b"TDWR");

/// The reasons that a goodbye can give, each at the index that is its code.
const REASONS: [Reason; 9] = [
    Reason::PeerClosed,
    Reason::TimedOut,
    Reason::WrongPeer,
    Reason::NoCommonVersion,
    Reason::NoCommonFabric,
    Reason::NoRoom,
    Reason::NoLane,
    Reason::Protocol,
    Reason::PeerRevoked,
];

/// What each side says of itself, the caller first. Both derive the same parameters from the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// The oldest protocol version that the sender speaks.
    pub version_min: u8,
    /// The newest.
    pub version_max: u8,
    /// The sender.
    pub from: WorkerId,
    /// The worker that it means to reach, or 0 for any.
    pub to: WorkerId,
    /// The sender's id for the endpoint.
    pub endpoint: u64,
    /// The lanes that the caller wants on each pair of rails.
    pub lanes_per_rail: u16,
    /// The lanes that the sender has set aside.
    pub lanes: u16,
    /// The software work that it takes on a lane at a time.
    pub window: u16,
    /// The unread notifications that it holds.
    pub fragments: u16,
    /// The number of its first notification.
    pub first_fragment: Sequence,
    /// The size of its bounce buffers, or 0 if it has none.
    pub bounce_bytes: u32,
    /// What it asks for, and what it can do.
    pub options: GreetingOptions,
}

flags! {
    /// What a [`Greeting`] asks for. Unknown bits are ignored.
    pub struct GreetingOptions: u8 {
        /// A NIC's fabric before any other, for the sake of device memory.
        const NIC = 1;
        /// The sender takes notifications in parts.
        const PARTS = 1 << 1;
        /// It can change the rails of its lanes, and the slots of its rails follow the greeting.
        const REROUTING = 1 << 2;
        /// A spare lane on another fabric, beside RDMA lanes.
        const SPARE = 1 << 3;
        /// Lanes on the rails of every NUMA node, since any may be the nearest to a device.
        const WIDE = 1 << 4;
    }
}

impl WireField for GreetingOptions {
    fn read(reader: &mut Reader) -> Option<Self> {
        reader.get().map(Self::from_bits_truncate)
    }

    fn write(self, writer: &mut Writer) {
        writer.put(self.bits());
    }
}

/// Two rails that face each other, each by its number on its own side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RailPair {
    /// The caller's.
    pub caller: u16,
    /// The callee's.
    pub callee: u16,
}

record!(RailPair { caller, callee });

record!(Greeting {
    version_min,
    version_max,
    from,
    to,
    endpoint,
    lanes_per_rail,
    lanes,
    window,
    fragments,
    first_fragment,
    bounce_bytes,
    options
});

/// What the peer must know of a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RailOffer {
    pub fabric: Fabric,
    pub native: Native,
    pub transfer_bytes_max: u32,
    pub payload_bytes_max: u32,
    pub receive_depth: u16,
    pub reach: Reach,
}

record!(RailOffer { fabric, native, transfer_bytes_max, payload_bytes_max, receive_depth, reach });

impl RailOffer {
    const BYTES: usize = 29;

    pub const fn new(abilities: Abilities, reach: Reach) -> Self {
        let Abilities {
            fabric, native, transfer_bytes_max, payload_bytes_max, receive_depth, ..
        } = abilities;
        Self { fabric, native, transfer_bytes_max, payload_bytes_max, receive_depth, reach }
    }
}

impl WireField for Reach {
    fn read(reader: &mut Reader) -> Option<Self> {
        let subnets = [reader.get()?, reader.get()?];
        Some(Self { subnets, place: reader.get()?, slot: 0, cost: reader.get()? })
    }

    fn write(self, writer: &mut Writer) {
        writer.put(self.subnets[0]).put(self.subnets[1]).put(self.place).put(self.cost);
    }
}

/// The rails that follow a greeting, in the sender's order of preference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RailOffers<'a> {
    rails: &'a [[u8; RailOffer::BYTES]],
    slots: &'a [u8],
}

/// A side's rails, in its order of preference.
pub trait Rails {
    /// How many rails there are, up to [`RAILS_MAX`].
    fn count(&self) -> usize;

    /// The rail with this number, which is below the count.
    fn get(&self, number: usize) -> RailOffer;

    /// All of the rails, in order.
    fn all(&self) -> impl Iterator<Item = RailOffer> + Clone {
        (0..self.count()).map(|number| self.get(number))
    }

    /// The numbers of those on `fabric`.
    #[inline(never)]
    fn on(&self, fabric: Fabric) -> RailSet {
        RailSet::of((0..self.count() as u16).filter(|&it| self.get(it.into()).fabric == fabric))
    }
}

impl Rails for RailOffers<'_> {
    fn count(&self) -> usize {
        self.rails.len().min(RAILS_MAX)
    }

    fn get(&self, number: usize) -> RailOffer {
        let mut rail: RailOffer = Reader(&self.rails[number]).get().expect("it has all its bytes");
        if HAS_REROUTING {
            rail.reach.slot = self.slots.get(number).copied().unwrap_or(0);
        }
        rail
    }
}

#[cfg(test)]
impl Rails for &[RailOffer] {
    fn count(&self) -> usize {
        self.len().min(RAILS_MAX)
    }

    fn get(&self, number: usize) -> RailOffer {
        self[number]
    }
}

/// A step that the sender has taken in the life of one lane generation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LaneNews {
    /// Its side is open, at this address.
    Opened(LaneAddress),
    /// Its side is connected.
    Connected,
    /// Its side is closed, and nothing more lands through it. The receiver does the same.
    Closed {
        /// Whether its probe has come back in this generation.
        is_proved: bool,
    },
    /// The caller's word on the rails that the lane joins when it is next opened, if it is to be.
    Rails(Option<RailPair>),
}

/// A message of the control channel. `R` has a greeting's rails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControlMessage<R> {
    /// Each side's first message.
    Greeting(Greeting, R),
    /// News of a lane.
    Lane {
        /// The lane's place among the endpoint's.
        ordinal: u16,
        /// Its generation.
        generation: Sequence,
        /// The news.
        news: LaneNews,
    },
    /// The sender's last message: all of its lanes are closed. It has had every notification before
    /// this number, and no other.
    Goodbye(Reason, Sequence),
    /// The sender's work has stalled, and it asks for a sign of life.
    Ping,
    /// The answer to a ping.
    Pong,
    /// The callee would like a lane between these rails.
    LaneRequest(RailPair),
    /// The sender has nothing on the spare lane, and will post nothing there but answers.
    Handover,
}

impl<'a> ControlMessage<RailOffers<'a>> {
    /// Reads a message that came from a peer.
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Some(match reader.get::<u8>()? {
            1 => {
                reader.get().filter(|&magic: &u32| magic == MAGIC)?;
                let (greeting, count) = (reader.get::<Greeting>()?, reader.get::<u16>()?);
                let rails = reader.bytes(usize::from(count) * RailOffer::BYTES)?;
                let has_slots =
                    HAS_REROUTING && greeting.options.contains(GreetingOptions::REROUTING);
                let slots = reader.bytes(if has_slots { count.into() } else { 0 })?;
                Self::Greeting(greeting, RailOffers { rails: rails.as_chunks().0, slots })
            }
            kind @ 2..=4 => Self::Lane {
                ordinal: reader.get()?,
                generation: reader.get()?,
                news: match kind {
                    2 => {
                        let length = reader.get::<u16>()?;
                        LaneNews::Opened(reader.bytes(length.into())?.try_into().ok()?)
                    }
                    3 => LaneNews::Connected,
                    _ => LaneNews::Closed { is_proved: reader.get::<u8>()? != 0 },
                },
            },
            5 => Self::Goodbye(
                *REASONS.get(usize::from(reader.get::<u8>()?)).unwrap_or(&REASONS[0]),
                reader.get()?,
            ),
            6 => Self::Ping,
            7 => Self::Pong,
            kind @ 8..=9 if HAS_REROUTING => Self::Lane {
                ordinal: reader.get()?,
                generation: reader.get()?,
                news: LaneNews::Rails(if kind == 8 { Some(reader.get()?) } else { None }),
            },
            10 if HAS_REROUTING => Self::LaneRequest(reader.get()?),
            11 if HAS_REROUTING => Self::Handover,
            _ => return None,
        })
    }
}

impl<R: Rails> ControlMessage<R> {
    /// Writes the message into `buffer`, and returns the part that it takes.
    pub fn encode(self, buffer: &mut [u8; MESSAGE_BYTES_MAX]) -> &[u8] {
        let mut out = Writer::new(buffer);
        match self {
            Self::Greeting(greeting, rails) => {
                out.put(1u8).put(MAGIC).put(greeting).put(rails.count() as u16);
                rails.all().fold(&mut out, Writer::put);
                let has_slots =
                    HAS_REROUTING && greeting.options.contains(GreetingOptions::REROUTING);
                rails
                    .all()
                    .filter(|_| has_slots)
                    .fold(&mut out, |out, rail| out.put(rail.reach.slot))
            }
            Self::Lane { ordinal, generation, news: LaneNews::Opened(address) } => {
                out.put(2u8).put(ordinal).put(generation).put(address.len() as u16).bytes(&address)
            }
            Self::Lane { ordinal, generation, news: LaneNews::Rails(pair) } if HAS_REROUTING => {
                out.put(if pair.is_some() { 8u8 } else { 9 }).put(ordinal).put(generation);
                pair.into_iter().fold(&mut out, Writer::put)
            }
            Self::Lane { ordinal, generation, news: LaneNews::Closed { is_proved } } => {
                out.put(4u8).put(ordinal).put(generation).put(u8::from(is_proved))
            }
            Self::Lane { ordinal, generation, .. } => out.put(3u8).put(ordinal).put(generation),
            Self::Goodbye(reason, expected) => out
                .put(5u8)
                .put(REASONS.iter().position(|&known| known == reason).unwrap_or(0) as u8)
                .put(expected),
            Self::Ping => out.put(6u8),
            Self::Pong => out.put(7u8),
            Self::LaneRequest(pair) => out.put(10u8).put(pair),
            Self::Handover => out.put(11u8),
        };
        out.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RAIL_BYTES: &[u8] = b"fabric..\x01\x0b\0\0\0\x0c\0\0\0\x0d\0\x0e\0\0\0\x0f\0\0\0\x10\x11";

    fn offers(slots: &[u8]) -> RailOffers<'_> {
        RailOffers { rails: RAIL_BYTES.as_chunks().0, slots }
    }

    /// Also demands that no shorter prefix is read, and that further bytes are ignored.
    fn assert_layout(message: ControlMessage<RailOffers>, parts: &[&[u8]]) {
        let mut buffer = [0; MESSAGE_BYTES_MAX];
        let bytes = message.clone().encode(&mut buffer);
        assert!(bytes.iter().eq(parts.iter().copied().flatten()), "{message:?} is {bytes:?}");
        assert!((0..bytes.len()).all(|length| ControlMessage::decode(&bytes[..length]).is_none()));
        assert_eq!(ControlMessage::decode(bytes), Some(message.clone()));
        assert_eq!(ControlMessage::decode(&buffer), Some(message));
    }

    #[test]
    fn a_greeting_keeps_its_layout() {
        let [from, to, endpoint] =
            [*b"from....", *b"to......", *b"endpoint"].map(u64::from_le_bytes);
        let greeting = Greeting {
            version_min: 1,
            version_max: 2,
            from: WorkerId(from),
            to: WorkerId(to),
            endpoint,
            lanes_per_rail: 3,
            lanes: 4,
            window: 5,
            fragments: 6,
            first_fragment: Sequence(7),
            bounce_bytes: 8,
            options: GreetingOptions::NIC | GreetingOptions::SPARE,
        };
        let numbers = [3, 0, 4, 0, 5, 0, 6, 0, 7, 0, 0, 0, 8, 0, 0, 0, 9];
        assert_layout(
            ControlMessage::Greeting(greeting, offers(b"")),
            &[b"\x01TDWR\x01\x02from....to......endpoint", &numbers, &[1, 0], RAIL_BYTES],
        );
        let greeting = Greeting { options: GreetingOptions::REROUTING, ..greeting };
        assert_layout(
            ControlMessage::Greeting(greeting, offers(b"s")),
            &[
                b"\x01TDWR\x01\x02from....to......endpoint",
                &numbers[..16],
                &[4, 1, 0],
                RAIL_BYTES,
                b"s",
            ],
        );
        let most = &[offers(b"").get(0); RAILS_MAX][..];
        let mut buffer = [0; MESSAGE_BYTES_MAX];
        assert_eq!(ControlMessage::Greeting(greeting, most).encode(&mut buffer).len(), 1010);
    }

    #[test]
    fn a_rail_keeps_its_layout() {
        let rail = RailOffer {
            fabric: Fabric(u64::from_le_bytes(*b"fabric..")),
            native: Native::TRANSFERS,
            transfer_bytes_max: 11,
            payload_bytes_max: 12,
            receive_depth: 13,
            reach: Reach { subnets: [14, 15], place: 16, slot: 0, cost: 17 },
        };
        assert!(offers(b"").all().eq([rail]));
        let fabrics = [Fabric::INFINIBAND, Fabric::ROCE, Fabric::local(5)];
        assert_eq!(fabrics.map(|fabric| fabric.0), [1, 2, 0x8000_0000_0000_0005]);
        assert_eq!(Native::ATOMICS.bits(), 2);
    }

    #[test]
    fn news_of_a_lane_keeps_its_layout() {
        let lane = |news| ControlMessage::Lane { ordinal: 1, generation: Sequence(2), news };
        let (names, address) = ([1, 0, 2, 0, 0, 0], LaneAddress::from_slice(b"here").unwrap());
        assert_layout(lane(LaneNews::Opened(address)), &[&[2], &names, b"\x04\0here"]);
        assert_layout(lane(LaneNews::Connected), &[&[3], &names]);
        assert_layout(lane(LaneNews::Closed { is_proved: false }), &[&[4], &names, &[0]]);
        assert_layout(lane(LaneNews::Closed { is_proved: true }), &[&[4], &names, &[1]]);
        let pair = RailPair { caller: 5, callee: 6 };
        assert_layout(lane(LaneNews::Rails(Some(pair))), &[&[8], &names, &[5, 0, 6, 0]]);
        assert_layout(lane(LaneNews::Rails(None)), &[&[9], &names]);
        assert_layout(ControlMessage::LaneRequest(pair), &[&[10, 5, 0, 6, 0]]);
        assert_layout(ControlMessage::Handover, &[&[11]]);
    }

    #[test]
    fn a_ping_and_its_answer_keep_their_layout() {
        assert_layout(ControlMessage::Ping, &[&[6]]);
        assert_layout(ControlMessage::Pong, &[&[7]]);
    }

    #[test]
    fn a_goodbye_keeps_its_codes_and_an_unknown_one_is_a_close() {
        use Reason::*;
        let reasons = [PeerClosed, TimedOut, WrongPeer, NoCommonVersion, NoCommonFabric, NoRoom];
        for (code, reason) in (0..).zip(reasons.into_iter().chain([NoLane, Protocol, PeerRevoked]))
        {
            assert_layout(ControlMessage::Goodbye(reason, Sequence(9)), &[&[5, code, 9, 0, 0, 0]]);
        }
        assert_eq!(
            ControlMessage::decode(&[5, 200, 9, 0, 0, 0]),
            Some(ControlMessage::Goodbye(PeerClosed, Sequence(9)))
        );
    }
}

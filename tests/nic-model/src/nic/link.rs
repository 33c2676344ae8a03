//! The time that packets take on a port's link.

use std::collections::VecDeque;

use crate::objects::queue_pair::Connection;
use crate::settings::{LinkLayer, settings};

pub type Picoseconds = u64;

/// The time that `bytes` take on the wire.
pub fn wire_time(bytes: usize) -> Picoseconds {
    bytes as u64 * 8000 / settings().gigabits_per_second
}

/// What each packet of a connection carries beside its payload and its extended headers.
pub fn overhead_bytes(connection: &Connection) -> usize {
    const BTH_AND_ICRC: usize = 12 + 4;
    const LRH_AND_VCRC: usize = 8 + 2;
    const GRH: usize = 40;
    /// The preamble, the header, the FCS and the gap between frames.
    const ETHERNET: usize = 8 + 14 + 4 + 12;
    const IPV4_AND_UDP: usize = 20 + 8;

    BTH_AND_ICRC
        + match settings().link {
            LinkLayer::InfiniBand if connection.path.is_global == 0 => LRH_AND_VCRC,
            LinkLayer::InfiniBand => LRH_AND_VCRC + GRH,
            LinkLayer::Roce => ETHERNET + IPV4_AND_UDP,
        }
}

#[derive(Clone, Copy)]
pub struct Packet {
    pub payload_bytes: usize,
    pub time: Picoseconds,
}

/// One direction of a link. It carries one packet at a time, in the order in which they ask.
#[derive(Default)]
pub struct Direction {
    free_at: Picoseconds,
    /// Includes the time that is booked and still to come.
    busy: Picoseconds,
    /// The end and the payload of each packet that `payload_bytes` does not count yet.
    booked: VecDeque<(Picoseconds, u64)>,
    payload_bytes: u64,
}

impl Direction {
    /// Books the earliest turn for a packet, and returns when that starts.
    pub fn book(&mut self, now: Picoseconds, packet: Packet) -> Picoseconds {
        self.count_until(now);
        let start = self.free_at.max(now);
        self.free_at = start + packet.time;
        self.busy += packet.time;
        self.booked.push_back((self.free_at, packet.payload_bytes as u64));
        start
    }

    /// The nanoseconds for which it has been busy, and the payload of the packets that have passed.
    pub fn usage(&mut self, now: Picoseconds) -> (u64, u64) {
        self.count_until(now);
        ((self.busy - self.free_at.saturating_sub(now)) / 1000, self.payload_bytes)
    }

    fn count_until(&mut self, now: Picoseconds) {
        while let Some(&(_, bytes)) = self.booked.front().filter(|&&(end, _)| end <= now) {
            self.payload_bytes += bytes;
            self.booked.pop_front();
        }
    }
}

//! Just enough of an mlx5 device to carry out sound work: it reads WQEs, moves their bytes and
//! writes CQEs. It shares no code with the driver, and panics at whatever a device would refuse.

use defmt::{assert, assert_eq, unwrap};
use tidewire_core::driver::LaneId;
use tidewire_core::memory::{Atomic, Memory};
use tidewire_firmware::{LANES, LaneQueues, Queues, Ram};

const WRITE: u8 = 0x08;
const SEND: u8 = 0x0a;
const READ: u8 = 0x10;
const COMPARE_SWAP: u8 = 0x11;
const FETCH_ADD: u8 = 0x12;
const SIGNALLED: u8 = 0x08;
const INLINE: u32 = 1 << 31;
const CQE_SENT: u8 = 0x00;
const CQE_RECEIVED: u8 = 0x20;

#[derive(Clone, Copy, Default)]
struct QueuePair {
    peer: Option<u8>,
    sent: u16,
    received: u16,
}

pub struct Device {
    ports: &'static [Queues; 2],
    /// How many CQEs each port has had.
    completed: [u32; 2],
    queue_pairs: [QueuePair; 2 * LANES],
    /// By key.
    regions: heapless::Vec<Ram, 32>,
}

/// Bytes of a ring, from some place on.
#[derive(Clone, Copy)]
struct Cursor(Ram, u64);

impl Cursor {
    fn skip(self, bytes: u64) -> Self {
        Self(self.0, self.1 + bytes)
    }

    fn byte(self, offset: u64) -> u8 {
        let mut byte = [0];
        unwrap!(self.0.read((self.1 + offset) % self.0.length(), &mut byte));
        byte[0]
    }

    /// A big-endian field.
    fn field(self, offset: u64, bytes: u64) -> u64 {
        (offset..offset + bytes).fold(0, |value, at| value << 8 | u64::from(self.byte(at)))
    }

    fn copy_to(self, to: Ram, length: u32) {
        (0..length.into()).for_each(|at| unwrap!(to.write(at, &[self.byte(at)])));
    }
}

impl Device {
    pub fn new(ports: &'static [Queues; 2]) -> Self {
        let (queue_pairs, regions) = Default::default();
        Self { ports, completed: [0; 2], queue_pairs, regions }
    }

    /// The number of the queue pair that serves a lane of a port.
    pub fn number(port: usize, lane: LaneId) -> u8 {
        (port * LANES + lane.index()) as u8
    }

    pub fn create_key(&mut self, memory: Ram) -> u8 {
        assert!(self.regions.push(memory).is_ok(), "the device is out of keys");
        self.regions.len() as u8 - 1
    }

    pub fn connect(&mut self, number: u8, peer: u8) {
        self.queue_pairs[usize::from(number)].peer = Some(peer);
    }

    pub fn reset(&mut self, number: u8) {
        self.queue_pairs[usize::from(number)] = QueuePair::default();
        unwrap!(self.queues(number).record.ram().write(0, &[0; 8]));
    }

    /// Carries out all that the doorbell records announce.
    pub fn run(&mut self) {
        for number in 0..2 * LANES as u8 {
            let record = Cursor(self.queues(number).record.ram(), 0);
            while let QueuePair { peer: Some(peer), sent, .. } =
                self.queue_pairs[usize::from(number)]
                && u64::from(sent) != record.field(4, 4)
            {
                let blocks = self.execute(number, peer, sent);
                self.queue_pairs[usize::from(number)].sent = sent.wrapping_add(blocks);
            }
        }
    }

    fn queues(&self, number: u8) -> &'static LaneQueues {
        &self.ports[usize::from(number) / LANES].lanes[usize::from(number) % LANES]
    }

    /// Carries out the WQE at `index`, and returns how many blocks it has.
    fn execute(&mut self, number: u8, peer: u8, index: u16) -> u16 {
        let wqe = Cursor(self.queues(number).send.ram(), u64::from(index) * 64);
        assert_eq!((wqe.field(1, 2), wqe.field(4, 3)), (index.into(), number.into()));
        let [first, second, third] = [16, 32, 48].map(|offset| wqe.skip(offset));
        let remote = |length| self.find(first.field(8, 4), first.field(0, 8), length);
        match wqe.byte(3) {
            WRITE => {
                let (from, length) = self.source(second);
                from.copy_to(remote(length), length);
            }
            READ => {
                let to = self.local(second);
                Cursor(remote(to.length() as u32), 0).copy_to(to, to.length() as u32);
            }
            opcode @ (FETCH_ADD | COMPARE_SWAP) => {
                let (operand, expected) = (second.field(0, 8), second.field(8, 8));
                let atomic = match opcode {
                    FETCH_ADD => Atomic::FetchAdd(operand),
                    _ => Atomic::CompareSwap { expected, desired: operand },
                };
                let old = unwrap!(remote(8).apply(0, atomic));
                unwrap!(self.local(third).write(0, &old.to_ne_bytes()));
            }
            SEND => self.deliver(peer, self.source(first)),
            opcode => defmt::panic!("a WQE has the opcode {=u8:#x}", opcode),
        }
        if wqe.byte(11) & SIGNALLED != 0 {
            self.complete(number, CQE_SENT, index, 0);
        }
        wqe.byte(7).div_ceil(4).into()
    }

    fn deliver(&mut self, number: u8, (from, length): (Cursor, u32)) {
        let (queues, index) = (self.queues(number), self.queue_pairs[usize::from(number)].received);
        assert!(Cursor(queues.record.ram(), 0).field(0, 4) != index.into(), "no buffer is posted");
        from.copy_to(self.local(Cursor(queues.receive.ram(), u64::from(index) * 16)), length);
        self.queue_pairs[usize::from(number)].received = index.wrapping_add(1);
        self.complete(number, CQE_RECEIVED, index, length);
    }

    fn complete(&mut self, number: u8, kind: u8, index: u16, length: u32) {
        let port = usize::from(number) / LANES;
        let (ring, next) = (self.ports[port].completions.ram(), u64::from(self.completed[port]));
        let (entries, taken) = (ring.length() / 64, Cursor(self.ports[port].record.ram(), 0));
        assert!(next - taken.field(0, 4) < entries, "the completion ring has overrun");
        let entry = unwrap!(ring.part(next % entries * 64, 64));
        unwrap!(entry.write(44, &length.to_be_bytes()));
        unwrap!(entry.write(56, &u32::from(number).to_be_bytes()));
        unwrap!(entry.write(60, &index.to_be_bytes()));
        unwrap!(entry.write(63, &[kind | u8::from(next & entries != 0)]));
        self.completed[port] += 1;
    }

    /// The bytes of a data segment or an inline one.
    fn source(&self, segment: Cursor) -> (Cursor, u32) {
        match segment.field(0, 4) as u32 {
            length if length & INLINE != 0 => (segment.skip(4), length & !INLINE),
            length => (Cursor(self.local(segment), 0), length),
        }
    }

    fn local(&self, segment: Cursor) -> Ram {
        self.find(segment.field(4, 4), segment.field(8, 8), segment.field(0, 4) as u32)
    }

    fn find(&self, key: u64, address: u64, length: u32) -> Ram {
        let region = *unwrap!(self.regions.get(key as usize), "a WQE has an unknown key");
        let part = region.part(address.wrapping_sub(region.address()), length as usize);
        unwrap!(part, "a WQE reaches outside its region")
    }
}

//! The ring code, with the test as the device.

use std::cell::RefCell;
use std::iter;
use tidewire_conformance::HeapMemory;
use tidewire_core::driver::{
    Cause, Destination, Event, LaneId, Received, Refusal, Span, Target, Work,
};
use tidewire_core::memory::{Atomic, Memory};
use tidewire_mlx5::{Block, Mmio, Platform};
use tidewire_test_support::rdma::plain::{
    self, Area, Cqe, DEPTH, Plain, Producer, Queues, random_work,
};

const LANE: LaneId = LaneId(0);
const NUMBER: u32 = 0xabcdef;
const TO: Target = Target { address: 0x1122_3344_5566_7788, key: 0x99aa_bbcc };

#[derive(Debug, PartialEq)]
enum Call {
    /// With the flags of the ring's first WQE, and the send counter, at that moment.
    Publish(u8, u32),
    Acquire,
    /// With the send counter at that moment.
    Ring([u8; 8], u32),
    Arm([u8; 8]),
}

/// A platform that notes each call, and what the device would see then.
struct Witness(Queues, RefCell<Vec<Call>>);

impl Platform for Witness {
    fn publish(&self) {
        self.1.borrow_mut().push(Call::Publish(self.0.send.read()[11], self.0.record.word(4)));
    }

    fn acquire(&self) {
        self.1.borrow_mut().push(Call::Acquire);
    }

    fn ring(&mut self, _: LaneId, control: [u8; 8]) {
        self.1.get_mut().push(Call::Ring(control, self.0.record.word(4)));
    }

    fn arm(&mut self, command: [u8; 8]) -> bool {
        self.1.get_mut().push(Call::Arm(command));
        true
    }
}

/// What these tests do with rings whose platform is a [`Witness`].
trait Witnessed: Sized {
    /// A rail with room for three lanes, of which [`LANE`] is open.
    fn witnessed(entry_bytes: u32, next_entry: u32) -> (Self, Queues);
    fn calls(&self) -> Vec<Call>;
    fn start_probes(&mut self, lane: LaneId, count: u16);
    fn events(&mut self) -> Vec<Event>;
}

impl Witnessed for Plain<Witness> {
    fn witnessed(entry_bytes: u32, next_entry: u32) -> (Self, Queues) {
        let queues = Queues::new(NUMBER, 32, 32);
        let device = Producer::new(128, entry_bytes, 0x77, next_entry);
        let mut rail = Self::new(Witness(queues, RefCell::default()), device, 3);
        rail.open(LANE, &queues, 0).unwrap();
        rail.calls();
        (rail, queues)
    }

    fn calls(&self) -> Vec<Call> {
        self.rings.platform().1.take()
    }

    fn start_probes(&mut self, lane: LaneId, count: u16) {
        (0..count).for_each(|_| self.driver().post(lane, Work::Probe, false).unwrap());
        self.driver().ring(lane);
    }

    fn events(&mut self) -> Vec<Event> {
        iter::from_fn(|| self.driver().poll()).collect()
    }
}

fn finished(lane: LaneId, count: u16) -> Event {
    Event::Finished { lane, count, value: 0 }
}

fn failed(finished: u16, cause: Cause, vendor_code: u8) -> Event {
    Event::Failed { lane: LANE, finished, cause, vendor_code }
}

#[test]
fn a_fenced_write_gets_the_one_fence_that_covers_all_before_it_or_waits() {
    // Reads, writes, and fenced writes. The last is the one in question.
    for (units, fence) in [
        ("wW", Ok(0x60)),
        ("rW", Ok(0x80)),
        ("wrW", Ok(0x80)),
        ("rWW", Ok(0x60)),
        ("rwW", Err(Refusal::Full)),
    ] {
        let (mut rail, queues) = Plain::witnessed(64, 0);
        let near = Span { address: 8, length: 8, key: 1 };
        let posted = units.chars().try_for_each(|unit| match unit {
            'r' => rail.driver().post(LANE, Work::Read { from: TO, to: near }, false),
            _ => rail.driver().post(LANE, Work::Write { from: near, to: TO }, unit == 'W'),
        });
        let flags = || queues.send.read()[64 * (units.len() - 1) + 11];
        assert_eq!(posted.map(|()| flags()), fence, "{units}");
        if posted.is_err() {
            rail.driver().ring(LANE);
            rail.device.push(Cqe::sent(NUMBER, 1));
            assert_eq!(rail.events(), [finished(LANE, 2)]);
            rail.driver().post(LANE, Work::Write { from: near, to: TO }, true).unwrap();
            assert_eq!(flags(), 0x60);
        }
    }
}

#[test]
fn a_small_write_is_published_then_recorded_then_rung() {
    let (mut rail, queues) = Plain::witnessed(64, 0);
    let memory = HeapMemory::new(8);
    memory.write(0, b"tidewire").unwrap();
    let work = Work::WriteInline { memory: &memory, offset: 0, length: 8, to: TO };
    rail.driver().post(LANE, work, true).unwrap();
    rail.driver().ring(LANE);
    rail.driver().ring(LANE);
    let segments: [u128; 3] = [
        0x00000008_abcdef03_00000068_00000000,
        0x11223344_55667788_99aabbcc_00000000,
        0x80000008_74696465_77697265_00000000,
    ];
    assert_eq!(&queues.send.read()[..48], segments.map(u128::to_be_bytes).as_flattened());
    let control = [0, 0, 0, 0x08, 0xab, 0xcd, 0xef, 3];
    assert_eq!(rail.calls(), [Call::Publish(0x68, 0), Call::Ring(control, 1)]);

    assert_eq!((rail.events(), rail.calls()), (vec![], vec![]));
    rail.device.push(Cqe::sent(NUMBER, 0));
    assert_eq!((rail.events(), rail.calls()), (vec![finished(LANE, 1)], vec![Call::Acquire]));
}

#[test]
fn a_chain_is_rung_once_with_its_last_wqe() {
    let (mut rail, _) = Plain::witnessed(64, 0);
    rail.start_probes(LANE, DEPTH);
    let control = [0, 0, 7, 0x10, 0xab, 0xcd, 0xef, 3];
    assert_eq!(rail.calls(), [Call::Publish(0, 0), Call::Ring(control, 8)]);
    assert_eq!(rail.driver().post(LANE, Work::Probe, false), Err(Refusal::Full));
    rail.device.push(Cqe::sent(NUMBER, 7));
    assert_eq!(rail.events(), [finished(LANE, DEPTH)]);
}

#[test]
fn blue_flame_follows_a_wqe_round_the_ring_and_alternates_between_lanes() {
    let register = Area::new(512);
    // SAFETY: the memory is never freed.
    let platform = unsafe { Mmio::new(register.pointer(0), 256, None) };
    let mut rail = Plain::new(platform, Producer::new(128, 64, 0, 0), 2);
    let (first, second) = (Queues::new(2, 32, 16), Queues::new(3, 32, 16));
    rail.open(LaneId(0), &first, u16::MAX).unwrap();
    rail.open(LaneId(1), &second, 0).unwrap();
    let memory = HeapMemory::new(220);
    memory.write(0, &Vec::from_iter(1..=220)).unwrap();
    for (lane, length) in [(LaneId(0), 220), (LaneId(1), 28)] {
        let work = Work::WriteInline { memory: &memory, offset: 0, length, to: TO };
        rail.driver().post(lane, work, false).unwrap();
        rail.driver().ring(lane);
    }
    let (ring, register) = (first.send.read(), register.read());
    assert_eq!(register[..256], [&ring[31 * 64..], &ring[..3 * 64]].concat());
    assert_eq!(register[36..256], memory.to_vec());
    assert_eq!(register[256..], second.send.read()[..256]);
    assert_eq!(first.record.word(4), 3);
    assert!(!rail.driver().arm(), "this platform has no wake-ups");
}

#[test]
fn entries_of_both_sizes_are_read_across_laps_and_the_wrap_of_the_index() {
    for (entry_bytes, start) in [(64, 0), (128, 0), (64, 0xff_ff00), (128, u32::MAX - 200)] {
        let (mut rail, _) = Plain::witnessed(entry_bytes, start);
        for index in 0..500 {
            rail.start_probes(LANE, 1);
            rail.device.push(Cqe::sent(NUMBER, index));
            assert_eq!(rail.events(), [finished(LANE, 1)]);
            assert_eq!(rail.device.record.word(0), rail.device.layout.next_index & 0xff_ffff);
        }
    }
}

#[test]
fn a_message_is_copied_out_and_its_buffer_posted_again() {
    let (mut rail, queues) = Plain::witnessed(64, 0);
    let entry = queues.receive.read()[..32].to_vec();
    assert_eq!(entry[..4], 1088u32.to_be_bytes());
    assert_eq!(entry[16..], (0x100u128 << 64).to_be_bytes(), "the list ends");
    let address = u64::from_be_bytes(entry[8..16].try_into().unwrap());
    queues.buffer.write((address - plain::BUFFER_ADDRESS) as usize, b"\x02hibody");
    rail.device.push(Cqe::received(NUMBER, 7));
    assert_eq!(rail.driver().poll(), Some(Event::Message { lane: LANE }));
    assert_eq!(queues.record.word(0), 33);

    queues.buffer.fill(0xff);
    let mut body = [0; 4];
    assert_eq!(rail.driver().message(LANE).header, *b"hi");
    assert_eq!(rail.driver().receive(LANE, Destination::Bytes(&mut body)), Received::Whole);
    assert_eq!(&body, b"body");
    assert_eq!(rail.driver().receive(LANE, Destination::Discard), Received::Fault);
}

#[test]
fn closing_a_lane_compacts_the_ring_and_frees_its_number_among_colliding_ones() {
    for (entry_bytes, closed) in [(64, 0), (128, 1), (64, 2)] {
        let (mut rail, _) = Plain::witnessed(entry_bytes, 124);
        let number = |lane: u16| NUMBER + u32::from(lane) * 4096;
        let open = |rail: &mut Plain<_>, lane| {
            rail.open(LaneId(lane), &Queues::new(number(lane), 32, 16), 0).unwrap();
        };
        (1..3).for_each(|lane| open(&mut rail, lane));
        let mut due = Vec::new();
        for (index, lane) in (0..3).flat_map(|index| (0..3).map(move |lane| (index, lane))) {
            rail.start_probes(LaneId(lane), 1);
            rail.device.push(Cqe::sent(number(lane), index));
            due.extend((lane != closed).then(|| finished(LaneId(lane), 1)));
        }
        rail.rings.detach(LaneId(closed));
        assert_eq!(rail.device.record.word(0), 127, "three entries are free again");
        open(&mut rail, closed);
        rail.start_probes(LaneId(closed), 2);
        rail.device.push(Cqe::sent(number(closed), 1));
        due.push(finished(LaneId(closed), 2));
        assert_eq!(rail.events(), due);
    }
}

#[test]
fn a_blamed_unit_wins_over_the_receive_flushes_before_it() {
    let (mut rail, _) = Plain::witnessed(64, 0);
    rail.start_probes(LANE, 4);
    (0..32).for_each(|_| rail.device.push(Cqe::receive_flushed(NUMBER)));
    assert_eq!(rail.events(), []);
    rail.device.push(Cqe::send_failed(NUMBER, 2, 0x88, 0x13));
    rail.device.push(Cqe::send_failed(NUMBER, 3, 0xf9, 0x05));
    assert_eq!(rail.events(), [failed(2, Cause::RemoteAccess, 0x88)]);
}

#[test]
fn a_dead_device_fails_a_lane_after_what_had_finished() {
    let (mut rail, _) = Plain::witnessed(64, 0);
    rail.start_probes(LANE, 1);
    rail.start_probes(LANE, 1);
    rail.device.push(Cqe::sent(NUMBER, 0));
    rail.rings.report_broken(LANE, Cause::Device);
    assert!(!rail.driver().arm());
    assert_eq!(rail.events(), [finished(LANE, 1), failed(0, Cause::Device, 0)]);
}

#[test]
fn an_entry_for_work_that_cannot_have_ended_blames_the_device() {
    let memory = HeapMemory::new(100);
    // The WQEs start at 0, 3 and 4.
    for (entry, vendor_code) in [
        (Cqe::sent(NUMBER, 1), 0),
        (Cqe::sent(NUMBER, 4), 0),
        (Cqe::sent(NUMBER, u16::MAX), 0),
        (Cqe::send_failed(NUMBER, 9, 0x88, 0x13), 0x88),
    ] {
        let (mut rail, _) = Plain::witnessed(64, 0);
        let long = Work::WriteInline { memory: &memory, offset: 0, length: 100, to: TO };
        for work in [long, Work::Atomic { at: TO, atomic: Atomic::FetchAdd(1) }] {
            rail.driver().post(LANE, work, false).unwrap();
        }
        rail.start_probes(LANE, 1);
        rail.device.push(entry);
        assert_eq!(rail.events(), [failed(0, Cause::Device, vendor_code)]);
    }
}

#[test]
fn arming_carries_the_index_and_counts_wake_ups() {
    let (mut rail, _) = Plain::witnessed(64, 0x0112_3456);
    for sequence in [0x00, 0x10, 0x20, 0x30, 0x00] {
        assert!(rail.driver().arm());
        assert_eq!(rail.calls(), [Call::Arm([sequence, 0x12, 0x34, 0x56, 0, 0, 0, 0x77])]);
        assert_eq!(rail.device.record.read()[4..], [sequence, 0x12, 0x34, 0x56]);
        rail.rings.report_wake_ups(1);
    }
}

#[test]
fn rings_that_do_not_fit_are_refused() {
    let (mut rail, _) = Plain::witnessed(64, 0);
    let blocks = rail.rings.send_blocks_needed();
    assert_eq!(blocks * size_of::<Block>(), 8 * 256);
    for (lane, queues, rule) in [
        (0, Queues::new(5, blocks, 16), "not open"),
        (3, Queues::new(5, blocks, 16), "in the table"),
        (1, Queues::new(NUMBER, blocks, 16), "serves one lane"),
        (1, Queues::new(1 << 24, blocks, 16), "24 bits"),
        (1, Queues::new(5, blocks / 2, 16), "full depth"),
        (1, Queues::new(5, blocks + 1, 16), "power of two"),
        (1, Queues::new(5, blocks, 8), "from 16"),
    ] {
        assert!(rail.open(LaneId(lane), &queues, 0).unwrap_err().0.contains(rule), "{rule}");
    }
}

#[test]
fn no_entry_however_wrong_finishes_more_than_was_posted() {
    let (memory, bytes) = (HeapMemory::new(2048), [7; 2048]);
    let mut random = fastrand::Rng::with_seed(1);
    let (mut rail, queues) = Plain::witnessed(64, 0);
    let (mut unfinished, mut has_failed, mut seen) = (0u16, false, [0; 3]);
    for _ in 0..100_000 {
        let work = random_work(&mut random, &memory, &bytes);
        unfinished += u16::from(rail.driver().post(LANE, work, false).is_ok());
        if random.bool() {
            rail.driver().ring(LANE);
        }
        let nearby = (queues.record.word(4) as u16).wrapping_add_signed(random.i16(-4..2));
        let noise = Cqe(std::array::from_fn(|_| random.u8(..)));
        rail.device.push(match random.u8(..8) {
            0 => noise,
            1 => noise.with(57, &NUMBER.to_be_bytes()[1..]),
            2..5 => Cqe::received(NUMBER, random.u32(..) >> random.u32(..32)),
            _ => Cqe::sent(NUMBER, nearby),
        });
        while let Some(event) = rail.driver().poll() {
            assert!(!has_failed, "{event:?} came after the failure");
            let (kind, count) = match event {
                Event::Finished { count, .. } => (0, count),
                Event::Failed { finished, .. } => (1, finished),
                Event::Message { .. } => (2, 0),
            };
            assert!(rail.driver().message(LANE).payload_bytes < 1088);
            unfinished = unfinished.checked_sub(count).expect("more finished than was posted");
            (has_failed, seen[kind]) = (kind == 1, seen[kind] + 1);
        }
        if random.u8(..if has_failed { 2 } else { 50 }) == 0 {
            rail.rings.detach(LANE);
            rail.open(LANE, &queues, queues.record.word(4) as u16).unwrap();
            (unfinished, has_failed) = (0, false);
        }
        rail.calls();
    }
    assert!(seen.iter().all(|&count| count > 1000), "{seen:?}");
}

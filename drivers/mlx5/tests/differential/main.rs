//! The ring code against libmlx5: the same work must give the same WQEs, doorbell records and
//! doorbell writes, byte for byte, and the same CQEs must mean the same.
//!
//! `SEED` picks another sequence of work.

mod vendor;

use std::collections::BTreeSet;
use std::io::Write;
use tidewire_conformance::HeapMemory;
use tidewire_core::driver::{Cause, Event, LaneId, Work};
use tidewire_core::memory::Memory;
use tidewire_mlx5::{CompletionLayout, LaneBuffer, Mmio};
use tidewire_rc::ReceivedFrame;
use tidewire_test_support::nic_model::Model;
use tidewire_test_support::rdma::plain::{Area, Cqe, DEPTH, Plain, Producer, Queues, random_work};
use tidewire_verbs::sys;
use vendor::{Request, Vendor};

const LANE: LaneId = LaneId(0);
const WQES: u64 = 200_000;

/// What the run has reached.
#[derive(Debug, Default)]
struct Reached {
    wqes: u64,
    kinds: BTreeSet<usize>,
    fenced: u64,
    chains: u64,
    blue_flames: u64,
    wrapped_wqes: u64,
    wrapped_blue_flames: u64,
    counter_wraps: u64,
    cqes: u64,
}

/// Both implementations, side by side.
struct Bench {
    vendor: Vendor,
    ours: Plain<Mmio>,
    queues: Queues,
    doorbell: Area,
    arming: Area,
    twin: LaneBuffer,
    reached: Reached,
    _model: Model,
}

impl Bench {
    fn new() -> Self {
        let (_model, mut vendor) = (Model::take(), Vendor::new());
        let (layout, doorbell) = (vendor.layout, Area::new(vendor.doorbell.read().len()));
        let CompletionLayout { entry_count, entry_bytes, number, .. } = vendor.device.layout;
        let (arming, device) = (Area::new(8), Producer::new(entry_count, entry_bytes, number, 0));
        // SAFETY: the memory is never freed.
        let platform = unsafe {
            Mmio::new(doorbell.pointer(0), layout.blue_flame_bytes, Some(arming.pointer(0)))
        };
        let (blocks, stride) = (layout.send.block_count as _, layout.receive.entry_bytes as _);
        let queues = Queues::new(layout.send.queue_pair, blocks, stride);
        let mut ours = Plain::new(platform, device, 1);
        ours.open(LANE, &queues, 0).unwrap();
        let mut twin = Queues::new(0, blocks, stride).lane_buffer();
        std::iter::from_fn(|| twin.next_receive()).for_each(|span| vendor.post_receive(span));
        let reached = Reached::default();
        let mut bench = Self { vendor, ours, queues, doorbell, arming, twin, reached, _model };
        // This also overwrites a mark that the model leaves in a new queue's record.
        bench.arm();
        bench
    }

    #[track_caller]
    fn assert_same_memory(&self) {
        let (vendor, queues) = (&self.vendor, &self.queues);
        for (name, theirs, ours) in [
            ("send ring", vendor.send, queues.send),
            ("receive ring", vendor.receive, queues.receive),
            ("doorbell record", vendor.record, queues.record),
            ("doorbell register", vendor.doorbell, self.doorbell),
            ("completion record", vendor.device.record, self.ours.device.record),
        ] {
            let (theirs, ours, wqes) = (theirs.read(), ours.read(), self.reached.wqes);
            assert!(theirs == ours, "the {name} after {wqes} WQEs:\n{theirs:02x?}\n{ours:02x?}");
        }
    }

    fn next_index(&self) -> u16 {
        self.vendor.record.word(4) as u16
    }

    /// Posts and rings a chain on both sides. Returns the index and the id of each signalled WQE,
    /// as libmlx5's ring has them.
    fn start(&mut self, chain: Vec<(Work<'_, HeapMemory>, bool)>) -> Vec<(u16, u64)> {
        let (mut index, first_id) = (self.next_index(), self.reached.wqes);
        let mut requests = Vec::new();
        [self.vendor.doorbell, self.doorbell].iter().for_each(|register| register.fill(0xee));
        // Every other chain is rung by the call that posts its last unit.
        let rung_by = first_id.is_multiple_of(2).then_some(first_id + chain.len() as u64 - 1);
        for (work, fenced) in chain {
            // Verbs have no way to ask for the strong order that a fenced write may get.
            let fenced =
                fenced && matches!(work, Work::Read { .. } | Work::Atomic { .. } | Work::Probe);
            requests.push(Request::new(self.reached.wqes, &work, fenced, &mut self.twin));
            if rung_by == Some(self.reached.wqes) {
                self.ours.driver().post_and_ring(LANE, work, fenced).unwrap();
            } else {
                self.ours.driver().post(LANE, work, fenced).unwrap();
            }
            self.reached.wqes += 1;
            self.reached.fenced += u64::from(fenced);
        }
        self.vendor.post(&mut requests);
        if rung_by.is_none() {
            self.ours.driver().ring(LANE);
        }
        self.assert_same_memory();

        let written = self.doorbell.read().iter().filter(|&&byte| byte != 0xee).count();
        let (ring, reached, mut signalled) = (self.vendor.send.read(), &mut self.reached, vec![]);
        reached.blue_flames += u64::from(written > 8);
        reached.chains += u64::from(requests.len() > 1);
        for (request, id) in requests.iter().zip(first_id..) {
            let at = usize::from(index) * 64 % ring.len();
            let blocks = ring[at + 7].div_ceil(4);
            let wraps = at + usize::from(blocks) * 64 > ring.len();
            signalled.extend((ring[at + 11] & 0x08 != 0).then_some((index, id)));
            let (next, counter_wraps) = index.overflowing_add(blocks.into());
            index = next;
            reached.kinds.insert(request.kind());
            reached.wrapped_wqes += u64::from(wraps);
            reached.wrapped_blue_flames += u64::from(wraps && written > 8);
            reached.counter_wraps += u64::from(counter_wraps);
            self.twin.release_frames(request.holds_frame.into());
        }
        signalled
    }

    /// Gives both sides an entry, and returns how each reads it.
    fn complete(&mut self, entry: Cqe) -> (sys::ibv_wc, Event) {
        self.vendor.device.push(entry);
        self.ours.device.push(entry);
        self.reached.cqes += 1;
        let both = (self.vendor.poll().unwrap(), self.ours.driver().poll().unwrap());
        assert!(self.vendor.poll().is_none() && self.ours.driver().poll().is_none());
        both
    }

    /// Finishes the signalled WQEs, the first unit before which has the id `oldest`.
    fn finish(&mut self, mut oldest: u64, signalled: Vec<(u16, u64)>) {
        for (index, id) in signalled {
            let (theirs, ours) = self.complete(Cqe::sent(self.queues.number, index));
            assert_eq!((theirs.status, theirs.wr_id), (sys::IBV_WC_SUCCESS, id));
            let count = (id + 1 - oldest) as u16;
            assert_eq!(ours, Event::Finished { lane: LANE, count, value: 0 });
            self.twin.take_result();
            oldest = id + 1;
        }
        // libmlx5 leaves stale bytes in padding, so both sides start each round from zeros.
        [self.vendor.send, self.queues.send].iter().for_each(|ring| ring.fill(0));
    }

    fn receive(&mut self, length: u32) {
        self.queues.buffer.fill(0);
        let (theirs, ours) = self.complete(Cqe::received(self.queues.number, length));
        assert_eq!((theirs.opcode, ours), (sys::IBV_WC_RECV, Event::Message { lane: LANE }));
        assert_eq!(theirs.byte_len, 1 + self.ours.driver().message(LANE).payload_bytes);
        self.twin.deliver(LANE, length, &mut { ReceivedFrame::EMPTY });
        self.vendor.post_receive(self.twin.next_receive().unwrap());
    }

    fn arm(&mut self) {
        self.vendor.arm();
        assert!(self.ours.driver().arm());
        assert_eq!(self.vendor.arming.read(), self.arming.read());
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn random_work_gives_the_same_bytes_as_libmlx5() {
    let seed = std::env::var("SEED").map_or(2026, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let (memory, bytes) = (HeapMemory::new(2048), Vec::from_iter((0..2048).map(|_| random.u8(..))));
    memory.write(0, &bytes).unwrap();
    let mut bench = Bench::new();
    while bench.reached.wqes < WQES {
        let (oldest, mut signalled) = (bench.reached.wqes, Vec::new());
        let mut left = random.u16(1..=DEPTH);
        while left > 0 {
            let length = if random.bool() { 1 } else { random.u16(1..=left) };
            let unit = |_| (random_work(&mut random, &memory, &bytes), random.u8(..4) == 0);
            signalled.extend(bench.start((0..length).map(unit).collect()));
            left -= length;
        }
        bench.finish(oldest, signalled);
        if random.u8(..8) == 0 {
            bench.receive(random.u32(1..=1088));
            bench.arm();
        }
        bench.assert_same_memory();
    }

    let (reached, entry_bytes) = (&bench.reached, bench.vendor.device.layout.entry_bytes);
    writeln!(std::io::stderr(), "seed {seed}, {entry_bytes}-byte CQEs: {reached:?}").unwrap();
    let is = |variable, value| std::env::var(variable).is_ok_and(|found| found == value);
    assert_eq!(entry_bytes == 128, is("MLX5_CQE_SIZE", "128"));
    assert_eq!(reached.kinds.len(), 7, "two writes, two sends, the read and two atomics");
    assert!(
        [reached.fenced, reached.chains, reached.wrapped_wqes].iter().all(|&count| count > 500)
    );
    assert!(reached.counter_wraps >= 2);
    if is("NIC_MODEL_BLUEFLAME", "0") {
        assert_eq!(reached.blue_flames, 0);
    } else {
        assert!(reached.blue_flames > 10_000 && reached.wrapped_blue_flames > 100);
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn error_entries_mean_what_they_mean_to_libmlx5() {
    let mut known = 0;
    for syndrome in 0..=0x30 {
        let mut bench = Bench::new();
        bench.start((0..3).map(|_| (Work::Probe, false)).collect());
        let entry = Cqe::send_failed(bench.queues.number, 1, !syndrome, syndrome);
        let (theirs, ours) = bench.complete(entry);
        let cause = match theirs.status {
            sys::IBV_WC_GENERAL_ERR => Cause::Device,
            status => {
                known += 1;
                sys::cause_of(status)
            }
        };
        let finished = if cause == Cause::Stopped { 0 } else { theirs.wr_id as u16 };
        let vendor_code = theirs.vendor_err as u8;
        assert_eq!(ours, Event::Failed { lane: LANE, finished, cause, vendor_code });
    }
    assert_eq!(known, 13);
}

//! The memory that an mlx5 device shares with its driver, and the rail over it.

use crate::{Bytes, LANES, Ram};
use static_cell::{ConstStaticCell, StaticCell};
use tidewire_core::driver::{Cause, Driver, Fabric, LaneId, Target};
use tidewire_mlx5::{
    CompletionLayout, CompletionRing, LaneBuffer, Ledger, Limits, MessageRoom, Misfit, Mmio,
    OneSidedRings, ReceiveLayout, ReceiveRing, Rings, SendLayout, SendRing, Slot,
};

const LANE_DEPTH: u16 = 16;
/// With this much inline data, a WQE has at most two blocks.
const INLINE_BYTES_MAX: u32 = 92;
const SEND_BLOCKS: usize = 2 * LANE_DEPTH as usize;
/// This is enough for one notification and two software pieces at a time.
const ROOM: MessageRoom = MessageRoom::new(8, 2).unwrap();
const RECEIVE_ENTRIES: usize = ROOM.receives() as usize;
/// Each lane may use its whole depth at once.
const COMPLETION_ENTRIES: usize = (Ledger::entries_needed_with(LANES as u16, ROOM) as usize
    + LANES * (LANE_DEPTH - Ledger::LANE_DEPTH_MIN) as usize
    + 1)
.next_power_of_two();
const BLUE_FLAME_BYTES: usize = 256;
const LIMITS: Limits = Limits {
    fabric: Fabric::ROCE,
    atomics: true,
    inline_bytes_max: INLINE_BYTES_MAX,
    transfer_bytes_max: 1 << 30,
};

/// The driver.
pub type Mlx5 = Rings<Mmio, &'static mut [Slot], LANES>;
/// The driver without messages.
pub type OneSidedMlx5 = OneSidedRings<Mmio, &'static mut [Slot], LANES>;

/// The memory of one queue pair.
pub struct LaneQueues {
    /// The send ring.
    pub send: Bytes<{ SEND_BLOCKS * 64 }>,
    /// The receive ring.
    pub receive: Bytes<{ RECEIVE_ENTRIES * 16 }>,
    /// The doorbell record: the receive counter, and the send counter.
    pub record: Bytes<8>,
    /// Where messages and the results of atomics land.
    pub buffer: Bytes<{ ROOM.buffer_bytes() }>,
}

/// The memory of one rail.
pub struct Queues {
    /// The completion ring.
    pub completions: Bytes<{ COMPLETION_ENTRIES * 64 }>,
    /// Its doorbell record.
    pub record: Bytes<8>,
    /// Stands in for the device's two BlueFlame buffers.
    pub doorbell: Bytes<{ 2 * BLUE_FLAME_BYTES }>,
    /// The word that peers read to flush their writes.
    pub probe: Bytes<8>,
    /// The queue pairs.
    pub lanes: [LaneQueues; LANES],
}

impl Queues {
    /// Zeros.
    pub const fn zeroed() -> Self {
        const fn lane() -> LaneQueues {
            LaneQueues {
                send: Bytes::zeroed(),
                receive: Bytes::zeroed(),
                record: Bytes::zeroed(),
                buffer: Bytes::zeroed(),
            }
        }
        Self {
            completions: Bytes::zeroed(),
            record: Bytes::zeroed(),
            doorbell: Bytes::zeroed(),
            probe: Bytes::zeroed(),
            lanes: [const { lane() }; LANES],
        }
    }
}

/// One of the two drivers.
pub trait Rail: Driver<Ram> + Sized + 'static {
    /// A rail with no lanes.
    fn on(
        platform: Mmio,
        completions: CompletionRing,
        slots: &'static mut [Slot],
    ) -> Result<Self, Misfit>;

    /// Makes a new queue pair into `lane`. The device knows its buffer under `key`.
    ///
    /// # Safety
    ///
    /// Until the lane is detached, only the rail and the device may use these queues.
    unsafe fn open(
        &mut self,
        lane: LaneId,
        queues: &'static LaneQueues,
        queue_pair: u32,
        key: u32,
    ) -> Result<(), Misfit>;

    /// See [`Rings::connect`].
    fn connect(&mut self, lane: LaneId, probe: Target);

    /// See [`Rings::detach`].
    fn close(&mut self, lane: LaneId);

    /// Says that the device has reported a fault of a lane's.
    fn report_broken(&mut self, lane: LaneId);
}

/// What the two do alike.
macro_rules! common_steps {
    () => {
        fn connect(&mut self, lane: LaneId, probe: Target) {
            Rings::connect(self, lane, probe);
        }

        fn close(&mut self, lane: LaneId) {
            self.detach(lane);
        }

        fn report_broken(&mut self, lane: LaneId) {
            Rings::report_broken(self, lane, Cause::Device);
        }
    };
}

impl Rail for Mlx5 {
    common_steps!();

    #[inline(always)]
    fn on(
        platform: Mmio,
        completions: CompletionRing,
        slots: &'static mut [Slot],
    ) -> Result<Self, Misfit> {
        Self::with_room(platform, completions, slots, LANE_DEPTH, LIMITS, ROOM)
    }

    unsafe fn open(
        &mut self,
        lane: LaneId,
        queues: &'static LaneQueues,
        queue_pair: u32,
        key: u32,
    ) -> Result<(), Misfit> {
        let receive = ReceiveLayout {
            entries: queues.receive.ram().pointer(),
            entry_count: RECEIVE_ENTRIES as u32,
            entry_bytes: 16,
            record: queues.record.ram().pointer(),
            next_index: 0,
        };
        // SAFETY: the memory is static, aligned and of these sizes. The rest is the caller's promise.
        unsafe {
            let (send, receive) = (queues.send_ring(queue_pair)?, ReceiveRing::new(receive)?);
            self.attach(lane, send, receive, queues.buffer(key, ROOM))
        }
    }
}

impl Rail for OneSidedMlx5 {
    common_steps!();

    #[inline(always)]
    fn on(
        platform: Mmio,
        completions: CompletionRing,
        slots: &'static mut [Slot],
    ) -> Result<Self, Misfit> {
        Self::one_sided(platform, completions, slots, LANE_DEPTH, LIMITS)
    }

    unsafe fn open(
        &mut self,
        lane: LaneId,
        queues: &'static LaneQueues,
        queue_pair: u32,
        key: u32,
    ) -> Result<(), Misfit> {
        // SAFETY: the caller's promise.
        unsafe {
            self.attach_one_sided(
                lane,
                queues.send_ring(queue_pair)?,
                queues.buffer(key, MessageRoom::NONE),
            )
        }
    }
}

impl LaneQueues {
    /// # Safety
    ///
    /// As for [`Rail::open`].
    unsafe fn send_ring(&'static self, queue_pair: u32) -> Result<SendRing, Misfit> {
        // SAFETY: the memory is static, aligned and of these sizes, and the record has two words. The rest is the
        // caller's promise.
        unsafe {
            SendRing::new(SendLayout {
                blocks: self.send.ram().pointer(),
                block_count: SEND_BLOCKS as u32,
                record: self.record.ram().pointer::<u32>().add(1),
                queue_pair,
                next_index: 0,
            })
        }
    }

    /// # Safety
    ///
    /// As for [`Rail::open`], and `room` is at most [`ROOM`].
    unsafe fn buffer(&'static self, key: u32, room: MessageRoom) -> LaneBuffer {
        let buffer: Ram = self.buffer.ram();
        // SAFETY: the memory is static and aligned. The rest is the caller's promise.
        unsafe { LaneBuffer::with_room(buffer.pointer(), buffer.address(), key, room) }
    }
}

/// Room for the driver's own state.
pub struct RailHome<R> {
    slots: ConstStaticCell<[Slot; LANES]>,
    rail: StaticCell<R>,
}

impl<R: Rail> RailHome<R> {
    /// Room with no driver in it.
    pub const fn vacant() -> Self {
        Self { slots: ConstStaticCell::new([Slot::EMPTY; LANES]), rail: StaticCell::new() }
    }

    /// Starts a rail with no lanes.
    ///
    /// # Safety
    ///
    /// Only this rail and the device may use the completion ring, its record and the doorbell.
    ///
    /// # Panics
    ///
    /// If it is called again.
    #[expect(clippy::mut_from_ref, reason = "the cell gives its value out once")]
    pub unsafe fn start(&'static self, queues: &'static Queues) -> Result<&'static mut R, Misfit> {
        let layout = CompletionLayout {
            entries: queues.completions.ram().pointer(),
            entry_count: COMPLETION_ENTRIES as u32,
            entry_bytes: 64,
            record: queues.record.ram().pointer(),
            number: 1,
            next_index: 0,
        };
        // SAFETY: the memory is static, aligned and of these sizes. The rest is the caller's promise.
        let (platform, completions) = unsafe {
            let doorbell = queues.doorbell.ram().pointer();
            (Mmio::new(doorbell, BLUE_FLAME_BYTES, None), CompletionRing::new(layout)?)
        };
        Ok(self.rail.init(R::on(platform, completions, &mut self.slots.take()[..])?))
    }
}

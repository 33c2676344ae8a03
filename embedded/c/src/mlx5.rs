//! The description of an mlx5 device's rings, and the callbacks that make its queue pairs.

use crate::arguments::pointer;
use crate::code::CallError;
use crate::code::tw_code_t::{TW_ERROR_NULL, TW_OK, TW_PENDING};
use crate::platform::Board;
use core::ffi::c_void;
use core::ptr::NonNull;
use core::task::Poll;
use tidewire_channel::lane::rc::{self, Address, Offer, QpSettings};
use tidewire_core::driver::{Fabric, LaneId, Target};
use tidewire_embedded::mlx5::{
    Block, CompletionLayout, CompletionRing, LaneBuffer, Limits, MessageRoom, Misfit, Mmio,
    Platform, ReceiveLayout, ReceiveRing, Rings, SendLayout, SendRing, Slot, barrier,
};
use tidewire_embedded::{Board as _, LaneError, QueuePair, QueuePairs};

/// The most GIDs that a queue pair offers.
pub const TW_GIDS_MAX: usize = 5;
/// The GID is InfiniBand's.
pub const TW_GID_INFINIBAND: u8 = 1;
/// The GID is one of RoCE v1.
pub const TW_GID_ROCE_V1: u8 = 2;
/// The GID is one of RoCE v2.
pub const TW_GID_ROCE_V2: u8 = 4;
/// The most, and the default, of `receives`.
pub const TW_RECEIVES_MAX: u8 = 32;
/// The most, and the default, of `sends`.
pub const TW_SENDS_MAX: u8 = 8;
/// What a lane's buffer takes for each message.
pub const TW_MESSAGE_BYTES: usize = 1088;
/// What it takes besides.
pub const TW_LANE_BUFFER_BASE_BYTES: usize = 520;

const _: () = {
    const fn bytes(messages: u8) -> usize {
        TW_LANE_BUFFER_BASE_BYTES + TW_MESSAGE_BYTES * messages as usize
    }
    assert!(TW_GIDS_MAX == rc::OFFERS_MAX);
    assert!(MessageRoom::FULL.buffer_bytes() == bytes(TW_RECEIVES_MAX + TW_SENDS_MAX));
    assert!(MessageRoom::NONE.buffer_bytes() == bytes(0));
};

/// An address of the port.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tw_gid_t {
    /// The GID, in network order.
    pub address: [u8; 16],
    /// The `TW_GID_` kinds that the port has it as.
    pub kinds: u8,
    /// How many leading bits name its subnet, or 0 if that is not known. InfiniBand has 64, and IPv4's /24 is 120.
    pub prefix_bits: u8,
}

/// A new reliably connected queue pair in the INIT state, with scatter-to-CQE and WQE signatures off. Both of its rings
/// report to the engine's completion ring. Only the engine and the device use its memory until it is destroyed.
#[repr(C)]
#[derive(Default)]
pub struct tw_queue_pair_t {
    /// Its number.
    pub number: u32,
    /// Its doorbell record: the receive counter, and then the send counter.
    pub record: *mut c_void,
    /// The send ring, aligned to 64.
    pub send_blocks: *mut c_void,
    /// Its length in blocks of 64 bytes: a power of two that holds `lane_depth` of the longest WQEs.
    pub send_block_count: u32,
    /// The receive ring, aligned to 16.
    pub receive_entries: *mut c_void,
    /// Its length: a power of two, and at least `receives`.
    pub receive_entry_count: u32,
    /// The size of an entry: a power of two from 16 to 512.
    pub receive_entry_bytes: u32,
    /// Memory for its messages and for the results of its atomics, aligned to 8, which the device may write.
    pub buffer: *mut c_void,
    /// Its size: at least `TW_LANE_BUFFER_BYTES`.
    pub buffer_bytes: usize,
    /// The address by which the device knows it.
    pub buffer_address: u64,
    /// Its local key.
    pub buffer_key: u32,
    /// The address of a word of 8 bytes that the peer may read, to flush its writes.
    pub probe_address: u64,
    /// That word's remote key.
    pub probe_key: u32,
    /// The port's largest MTU.
    pub mtu_bytes: u16,
    /// The port's LID on InfiniBand.
    pub lid: u16,
    /// How many reads and atomics it can have under way, and can serve: a power of two.
    pub read_depth: u8,
    /// Whether packets need a global route even within an InfiniBand subnet, as on virtual functions.
    pub needs_global_route: bool,
    /// How many `gids` it has: 1 to `TW_GIDS_MAX`.
    pub gid_count: u8,
    /// The GIDs that it could send from, best first.
    pub gids: [tw_gid_t; TW_GIDS_MAX],
}

/// What to move a queue pair to RTR and RTS with. The peer has come to the same path from its side.
#[repr(C)]
pub struct tw_path_t {
    /// This side's GID, which is one of the queue pair's `gids`.
    pub source_gid: [u8; 16],
    /// The peer's GID.
    pub destination_gid: [u8; 16],
    /// The one `TW_GID_` kind of both.
    pub gid_kind: u8,
    /// Whether packets have a global route header.
    pub is_global: bool,
    /// The path's MTU.
    pub mtu_bytes: u16,
    /// The peer's LID.
    pub destination_lid: u16,
    /// The number of the peer's queue pair.
    pub destination_queue_pair: u32,
    /// The first packet sequence number to send.
    pub send_psn: u32,
    /// The first one to expect.
    pub receive_psn: u32,
    /// The most reads and atomics that this side has under way: `max_rd_atomic`.
    pub requester_depth: u8,
    /// The most that the peer has: `max_dest_rd_atomic`.
    pub responder_depth: u8,
}

/// One port of an mlx5 device, whose queues the firmware has made itself.
///
/// The callbacks `create`, `connect` and `destroy` return `TW_OK`, or any error code. They may also return `TW_PENDING`
/// while another processor does the work, and are then called again in every turn.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_mlx5_t {
    /// The ring of a new completion queue with compression off, aligned to 64.
    pub completion_entries: *mut c_void,
    /// Its length: a power of two that is more than `receives` + 8 for each lane.
    pub completion_entry_count: u32,
    /// The size of an entry: 64 or 128.
    pub completion_entry_bytes: u32,
    /// The completion queue's doorbell record.
    pub completion_record: *mut c_void,
    /// The completion queue's number.
    pub completion_queue: u32,
    /// Whether the port is on Ethernet, and not on InfiniBand.
    pub is_roce: bool,
    /// Whether the device has 64-bit atomics in the processor's byte order.
    pub has_atomics: bool,
    /// The longest inline data that the queue pairs take. A WQE has 1 block with up to 28, 2 with 92 and 4 with 220.
    pub inline_bytes_max: u32,
    /// The longest message that the port takes. The default is 1 GiB.
    pub transfer_bytes_max: u32,
    /// How many messages a lane can have received: 8 to 32.
    pub receives: u8,
    /// How many messages that are too long to be inline it can be sending: 1 to 8.
    pub sends: u8,
    /// The doorbell register that all queue pairs share. It is optional if there is a callback `ring`.
    pub doorbell: *mut c_void,
    /// The size of each of its two BlueFlame buffers, or 0 to do without.
    pub blue_flame_bytes: usize,
    /// The register that arms the completion queue. It is optional, and needs `doorbell`.
    pub arming: *mut c_void,
    /// Rings a lane's doorbell with the 8 bytes at `control`, in place of a write to `doorbell`. The device must not
    /// see that before earlier stores.
    pub ring: Option<unsafe extern "C" fn(context: *mut c_void, lane: u16, control: *const u8)>,
    /// Makes the device see earlier stores before later ones. It is optional where the processor's barriers do that.
    pub publish: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Makes later loads see what the device wrote before a completion. It is optional in the same way.
    pub acquire: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Creates a lane's queue pair, and fills in `made`, which is zeroed. Lanes are numbered from 0.
    pub create: Option<
        unsafe extern "C" fn(context: *mut c_void, lane: u16, made: *mut tw_queue_pair_t) -> i32,
    >,
    /// Moves it to RTR and RTS.
    pub connect: Option<
        unsafe extern "C" fn(context: *mut c_void, lane: u16, path: *const tw_path_t) -> i32,
    >,
    /// Destroys or resets it, without touching the completion ring. This follows every `create`, also one that has failed.
    /// Whatever it returns but `TW_PENDING`, the device must no longer touch the lane's memory.
    pub destroy: Option<unsafe extern "C" fn(context: *mut c_void, lane: u16) -> i32>,
}

/// Completions find their lanes through 16 chains.
/// cbindgen:ignore
pub(crate) type Mlx5Rings = Rings<Doorbells, &'static mut [Slot], 16>;

impl tw_mlx5_t {
    fn room(&self) -> Option<MessageRoom> {
        let or = |count, default| if count == 0 { default } else { count };
        MessageRoom::new(or(self.receives, TW_RECEIVES_MAX), or(self.sends, TW_SENDS_MAX))
    }

    /// # Safety
    ///
    /// The pointers must be what the header says, for as long as the rings are used.
    pub(crate) unsafe fn rings(
        &'static self,
        context: *mut c_void,
        slots: &'static mut [Slot],
        lane_depth: usize,
    ) -> Result<Mlx5Rings, CallError> {
        if self.create.is_none() || self.connect.is_none() || self.destroy.is_none() {
            return Err(CallError::Argument(
                TW_ERROR_NULL,
                "mlx5 needs the callbacks `create`, `connect` and `destroy`",
            ));
        }
        let room = self
            .room()
            .ok_or(CallError::invalid("a lane has 8 to 32 `receives` and 1 to 8 `sends`"))?;
        let entries = self.completion_entries.cast::<Block>();
        let layout = CompletionLayout {
            entries: pointer(entries, "`completion_entries` is null, or not aligned to 64")?.cast(),
            entry_count: self.completion_entry_count,
            entry_bytes: self.completion_entry_bytes,
            record: pointer(
                self.completion_record.cast(),
                "`completion_record` is null or misaligned",
            )?,
            number: self.completion_queue,
            next_index: 0,
        };
        let limits = Limits {
            fabric: if self.is_roce { Fabric::ROCE } else { Fabric::INFINIBAND },
            atomics: self.has_atomics,
            inline_bytes_max: self.inline_bytes_max,
            transfer_bytes_max: if self.transfer_bytes_max == 0 {
                1 << 30
            } else {
                self.transfer_bytes_max
            },
        };
        // SAFETY: the pointers are aligned, and the rest is the caller's promise.
        let (registers, completions) = unsafe { (self.registers()?, CompletionRing::new(layout)) };
        let doorbells = Doorbells { device: self, context, registers };
        completions
            .and_then(|ring| {
                Rings::with_room(doorbells, ring, slots, lane_depth as u16, limits, room)
            })
            .map_err(CallError::misfit)
    }

    unsafe fn registers(&self) -> Result<Option<Mmio>, CallError> {
        if self.doorbell.is_null() && self.ring.is_some() {
            return Ok(None);
        }
        let register = |at: *mut c_void, complaint| {
            pointer(at.cast::<u64>(), complaint).map(NonNull::cast::<u8>)
        };
        let doorbell =
            register(self.doorbell, "`doorbell` is misaligned, or null with no callback `ring`")?;
        let arming =
            (!self.arming.is_null()).then(|| register(self.arming, "`arming` is not aligned to 8"));
        let end =
            self.blue_flame_bytes.checked_mul(2).and_then(|both| doorbell.addr().checked_add(both));
        if self.blue_flame_bytes != 0
            && (end.is_none()
                || !(doorbell.addr().get() | self.blue_flame_bytes).is_multiple_of(64))
        {
            return Err(CallError::invalid(
                "with BlueFlame, `doorbell` and `blue_flame_bytes` are multiples of 64",
            ));
        }
        // SAFETY: the alignments have been checked, and the rest is the caller's promise.
        Ok(Some(unsafe { Mmio::new(doorbell, self.blue_flame_bytes, arming.transpose()?) }))
    }
}

/// The device's registers and the processor's barriers, or the callbacks that stand in for them.
pub(crate) struct Doorbells {
    device: &'static tw_mlx5_t,
    context: *mut c_void,
    registers: Option<Mmio>,
}

impl Platform for Doorbells {
    fn publish(&self) {
        // SAFETY: the callback is the caller's, for this context.
        self.device
            .publish
            .map_or_else(barrier::to_device, |publish| unsafe { publish(self.context) });
    }

    fn acquire(&self) {
        // SAFETY: as above.
        self.device
            .acquire
            .map_or_else(barrier::from_device, |acquire| unsafe { acquire(self.context) });
    }

    fn ring(&mut self, lane: LaneId, control: [u8; 8]) {
        match (self.device.ring, &mut self.registers) {
            // SAFETY: as above, and the bytes outlive the call.
            (Some(ring), _) => unsafe { ring(self.context, lane.0, control.as_ptr()) },
            (None, Some(registers)) => registers.ring(lane, control),
            (None, None) => {}
        }
    }

    fn ring_with(&mut self, lane: LaneId, front: &[Block], back: &[Block]) {
        match (self.device.ring, &mut self.registers, front.first()) {
            (None, Some(registers), _) => registers.ring_with(lane, front, back),
            (_, _, Some(first)) => self.ring(lane, first.control()),
            (_, _, None) => {}
        }
    }

    fn arm(&mut self, command: [u8; 8]) -> bool {
        self.registers.as_mut().is_some_and(|registers| registers.arm(command))
    }
}

/// The board of every engine. One whose lanes are streams has no device.
/// cbindgen:ignore
pub(crate) type DeviceBoard = Board<Option<&'static tw_mlx5_t>>;

/// What a callback's return value means.
fn outcome(code: Option<i32>, failure: &'static str) -> Poll<Result<(), LaneError>> {
    match code {
        Some(code) if code == TW_OK as i32 => Poll::Ready(Ok(())),
        Some(code) if code == TW_PENDING as i32 => Poll::Pending,
        _ => Poll::Ready(Err(LaneError::Board(failure))),
    }
}

impl QueuePairs for DeviceBoard {
    fn create(&mut self, _: u16, lane: LaneId) -> Poll<Result<QueuePair, LaneError>> {
        let (mut made, create) =
            (tw_queue_pair_t::default(), self.queue_pairs.and_then(|it| it.create));
        // SAFETY: the callback is the caller's, and `made` outlives the call.
        let code =
            create.map(|create| unsafe { create(self.platform.context, lane.0, &raw mut made) });
        outcome(code, "the callback `create` has failed").map(|result| {
            result?;
            let mut random = [0; 4];
            self.fill_random(&mut random);
            let room = self.queue_pairs.and_then(tw_mlx5_t::room).unwrap_or(MessageRoom::FULL);
            // SAFETY: the callback has promised what the header says of these fields.
            Ok(unsafe { made.adopt(room, u32::from_ne_bytes(random) & rc::NUMBER_MAX) }?)
        })
    }

    fn connect(
        &mut self,
        _: u16,
        lane: LaneId,
        own: &Address,
        peer: &Address,
        path: &QpSettings,
    ) -> Poll<Result<(), LaneError>> {
        let path = tw_path_t {
            source_gid: path.source.octets(),
            destination_gid: path.destination.octets(),
            gid_kind: 1 << path.kind as u8,
            is_global: path.global_route,
            mtu_bytes: path.mtu_bytes,
            destination_lid: peer.lid,
            destination_queue_pair: peer.queue_pair,
            send_psn: own.first_packet,
            receive_psn: peer.first_packet,
            requester_depth: path.requester_depth,
            responder_depth: path.responder_depth,
        };
        let connect = self.queue_pairs.and_then(|it| it.connect);
        // SAFETY: the callback is the caller's, and the path outlives the call.
        let code = connect
            .map(|connect| unsafe { connect(self.platform.context, lane.0, &raw const path) });
        outcome(code, "the callback `connect` has failed")
    }

    fn destroy(&mut self, _: u16, lane: LaneId) -> Poll<()> {
        let destroy = self.queue_pairs.and_then(|it| it.destroy);
        // SAFETY: the callback is the caller's, for this context.
        outcome(destroy.map(|destroy| unsafe { destroy(self.platform.context, lane.0) }), "")
            .map(drop)
    }
}

impl tw_queue_pair_t {
    /// # Safety
    ///
    /// The pointers must be what the header says, until the queue pair is destroyed.
    unsafe fn adopt(&self, room: MessageRoom, first_packet: u32) -> Result<QueuePair, Misfit> {
        fn checked<T>(at: *mut c_void, rule: &'static str) -> Result<NonNull<T>, Misfit> {
            pointer(at.cast(), rule).or(Err(Misfit(rule)))
        }
        let record =
            checked::<u32>(self.record, "the queue pair's `record` is null or misaligned")?;
        let send = SendLayout {
            blocks: checked(self.send_blocks, "`send_blocks` is null, or not aligned to 64")?,
            block_count: self.send_block_count,
            // SAFETY: the record has two words.
            record: unsafe { record.add(1) },
            queue_pair: self.number,
            next_index: 0,
        };
        let entries = checked::<u8>(self.receive_entries, RECEIVE_ENTRIES)?;
        let receive = ReceiveLayout {
            entries: Some(entries)
                .filter(|it| it.addr().get().is_multiple_of(16))
                .ok_or(Misfit(RECEIVE_ENTRIES))?,
            entry_count: self.receive_entry_count,
            entry_bytes: self.receive_entry_bytes,
            record,
            next_index: 0,
        };
        let buffer =
            checked(self.buffer, "the queue pair's `buffer` is null, or not aligned to 8")?;
        if self.buffer_bytes < room.buffer_bytes() {
            return Err(Misfit("the queue pair's buffer is smaller than TW_LANE_BUFFER_BYTES"));
        }
        let gids = self
            .gids
            .get(..self.gid_count.into())
            .ok_or(Misfit("`gid_count` is at most TW_GIDS_MAX"))?;
        let offer = |&tw_gid_t { address, kinds, prefix_bits }| Offer {
            kinds,
            prefix_bits,
            address: address.into(),
        };
        let address = Address {
            needs_global_route: self.needs_global_route,
            requester_depth: self.read_depth,
            responder_depth: self.read_depth,
            mtu_bytes: self.mtu_bytes,
            lid: self.lid,
            queue_pair: self.number,
            first_packet,
            probe: Target { address: self.probe_address, key: self.probe_key },
            sink_key: None,
            offers: gids.iter().map(offer).collect(),
        };
        // SAFETY: the pointers are aligned, the buffer is long enough, and the rest is the caller's promise.
        unsafe {
            let buffer = LaneBuffer::with_room(buffer, self.buffer_address, self.buffer_key, room);
            Ok(QueuePair {
                send: SendRing::new(send)?,
                receive: ReceiveRing::new(receive)?,
                buffer,
                address,
            })
        }
    }
}

const RECEIVE_ENTRIES: &str = "`receive_entries` is null, or not aligned to 16";

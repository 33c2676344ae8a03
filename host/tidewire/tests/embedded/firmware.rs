//! An engine on the mlx5 rings, put together as firmware would.
//!
//! The device's objects are made by a *control processor*, which libibverbs plays here. The engine
//! gets only the layouts of rings, a doorbell's address and raw keys from it.

use crate::board::Machine;
use std::ptr::NonNull;
use std::task::Poll;
use tidewire_conformance::HeapMemory;
use tidewire_core::driver::LaneId;
use tidewire_core::memory::Rights;
use tidewire_core::{AtomicDomain, EndpointId, RegionId, RegionInfo, Traits, Worker};
use tidewire_embedded::channel::lane::rc::{Address, QpSettings};
use tidewire_embedded::{Engine, LaneError, QueuePair, QueuePairs, StaticStorage};
use tidewire_mlx5::dv::{ThreadDomain, completion_layout, queue_pair_layout};
use tidewire_mlx5::{CompletionRing, Platform, ReceiveRing, Rings, SendRing, Slot, barrier};
use tidewire_verbs::rail::Rail;
use tidewire_verbs::{Options, Registration};

const LANES: usize = 4;
const LANE_DEPTH: u16 = 16;
const BOUNCE_BUFFER_BYTES: u32 = 4096;

type Mlx5 = Rings<Doorbell, &'static mut [Slot]>;

/// A platform with a plain doorbell: no BlueFlame, and no wake-ups.
pub struct Doorbell {
    register: NonNull<u64>,
    pub rings: u64,
}

impl Platform for Doorbell {
    fn publish(&self) {
        barrier::to_device();
    }

    fn acquire(&self) {
        barrier::from_device();
    }

    fn ring(&mut self, _: LaneId, control: [u8; 8]) {
        barrier::write_combining();
        // SAFETY: the register is aligned, and mapped for as long as the control processor lasts.
        unsafe { self.register.write_volatile(u64::from_ne_bytes(control)) };
        barrier::write_combining();
        self.rings += 1;
    }

    fn arm(&mut self, _: [u8; 8]) -> bool {
        false
    }
}

impl QueuePairs for Machine<Rail> {
    fn create(&mut self, _: u16, lane: LaneId) -> Poll<Result<QueuePair, LaneError>> {
        // SAFETY: the queue pair is new, and nothing else posts on it. The rail lets go of its
        // rings and its buffer when it is destroyed.
        let (opened, send, receive) = unsafe {
            let opened = self.device.open(lane).unwrap();
            let layout = queue_pair_layout(self.device.device(), opened.queue_pair).unwrap();
            (opened, SendRing::new(layout.send)?, ReceiveRing::new(layout.receive)?)
        };
        let address = Address::decode(&opened.address).unwrap();
        Poll::Ready(Ok(QueuePair { send, receive, buffer: opened.buffer, address }))
    }

    fn connect(
        &mut self,
        _: u16,
        lane: LaneId,
        _: &Address,
        peer: &Address,
        _: &QpSettings,
    ) -> Poll<Result<(), LaneError>> {
        self.device.connect(lane, &peer.encode()).unwrap();
        Poll::Ready(Ok(()))
    }

    fn destroy(&mut self, _: u16, lane: LaneId) -> Poll<()> {
        self.device.close(lane);
        Poll::Ready(())
    }
}

pub struct Firmware {
    pub engine: Engine<'static, Machine<Rail>, Mlx5, HeapMemory>,
    pub endpoint: EndpointId,
    registrations: Vec<(Registration, HeapMemory)>,
}

impl Firmware {
    /// Starts the engine, and has it call a host.
    pub fn boot(host: &str) -> Self {
        let options =
            Options { lanes_max: LANES as u16, lane_depth: LANE_DEPTH, ..Options::default() };
        let (mut control_processor, _) = Rail::new(&options, ThreadDomain::new).unwrap();
        let device = control_processor.device().clone();
        // SAFETY: only a queue pair tells where the doorbell is, and this one is closed unused. The
        // completion queue is new, and lasts as long as the engine is used.
        let (doorbell, completions) = unsafe {
            let trial = control_processor.open(LaneId(0)).unwrap();
            let doorbell = queue_pair_layout(&device, trial.queue_pair).unwrap().doorbell;
            control_processor.close(LaneId(0));
            let queue = completion_layout(&device, control_processor.completion_queue());
            (doorbell, CompletionRing::new(queue.unwrap().0).unwrap())
        };

        // A leak stands for a static, which the tests of one process could not share.
        let platform = Doorbell { register: doorbell.cast(), rings: 0 };
        let slots = &mut Box::leak(Box::new([Slot::EMPTY; LANES]))[..];
        let rail = Mlx5::new(platform, completions, slots, LANE_DEPTH, control_processor.limits());
        let rails = Box::leak(Box::new([rail.unwrap()]));
        let storage = StaticStorage::<_, 64, 4, LANES, 8, 1, 16, 2, 1, HeapMemory>::new();
        let (board, storage) = (Machine::new(control_processor), Box::leak(Box::new(storage)));
        let engine = Engine::new(crate::settings(), board, rails, storage.lend().unwrap()).unwrap();
        let mut firmware =
            Self { engine, endpoint: EndpointId::from_bits(0), registrations: Vec::new() };

        let bounce = HeapMemory::new(8 * BOUNCE_BUFFER_BYTES as usize);
        let bounce = firmware.pin_with(&bounce, Rights::empty());
        firmware.worker().set_bounce(bounce, BOUNCE_BUFFER_BYTES).unwrap();
        firmware.endpoint = firmware.engine.connect(host).unwrap();
        firmware
    }

    pub const fn worker(&mut self) -> &mut Worker<'static, Mlx5, HeapMemory> {
        self.engine.worker()
    }

    /// Registers memory with the device, and gives the engine its keys.
    pub fn pin(&mut self, memory: &HeapMemory) -> RegionId {
        self.pin_with(memory, Rights::all())
    }

    fn pin_with(&mut self, memory: &HeapMemory, rights: Rights) -> RegionId {
        let device = self.engine.board().device.device();
        let info = RegionInfo { rights, ..info(memory, AtomicDomain::Rail(0)) };
        // SAFETY: the memory is kept beside its registration, and is dropped after it.
        let registration =
            unsafe { device.register(memory.as_ptr(), memory.length(), info.address, rights) }
                .unwrap();
        let keys = registration.keys();
        self.registrations.push((registration, memory.clone()));
        self.engine.register(memory.clone(), info, &[keys]).unwrap()
    }

    /// Gives the endpoint, which is connected, buffers that only its peer has keys to.
    pub fn provide_rendezvous_buffers(&mut self) {
        let [outgoing, incoming] = [Rights::READ, Rights::WRITE]
            .map(|right| self.pin_with(&HeapMemory::new(4 * BOUNCE_BUFFER_BYTES as usize), right));
        self.engine.worker().set_rendezvous_buffers(self.endpoint, outgoing, incoming).unwrap();
    }

    /// Registers memory that the device cannot reach.
    pub fn expose(&mut self, memory: &HeapMemory) -> RegionId {
        self.engine.register(memory.clone(), info(memory, AtomicDomain::Cpu), &[]).unwrap()
    }
}

fn info(memory: &HeapMemory, atomics: AtomicDomain) -> RegionInfo {
    let (address, length) = (memory.address(), memory.length() as u64);
    RegionInfo { address, length, rights: Rights::all(), traits: Traits::empty(), atomics }
}

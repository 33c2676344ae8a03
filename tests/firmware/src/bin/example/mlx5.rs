//! Two engines on the mlx5 rings, in plain memory. The embedder makes the queue pairs.

use crate::device::Device;
use crate::pair::{Pair, Wire};
use core::marker::PhantomData;
use defmt::unwrap;
use static_cell::StaticCell;
use tidewire_core::WorkerId;
use tidewire_core::control::{LaneOutcome, LaneStep};
use tidewire_core::driver::{LaneAddress, LaneId, Target};
use tidewire_core::memory::{Keys, Rights};
use tidewire_firmware::{Home, Queues, Rail, RailHome, Ram};

/// Room for both engines, whose rails are `R`, and for the device between them.
pub struct Board<R: Rail> {
    queues: [Queues; 2],
    rails: [RailHome<R>; 2],
    engines: [Home<R>; 2],
    device: StaticCell<Device>,
}

impl<R: Rail> Board<R> {
    pub const fn vacant() -> Self {
        Self {
            queues: [const { Queues::zeroed() }; 2],
            rails: [const { RailHome::vacant() }; 2],
            engines: [const { Home::vacant() }; 2],
            device: StaticCell::new(),
        }
    }

    pub fn pair(&'static self) -> Pair<Port<R>> {
        let engines = [0, 1].map(|side| {
            // SAFETY: each rail has queues of its own.
            let rail = unsafe { self.rails[side].start(&self.queues[side]) }.unwrap();
            unwrap!(self.engines[side].start(WorkerId(3 + side as u64), rail))
        });
        let device = self.device.init_with(|| Device::new(&self.queues));
        Pair::new(Port { device, queues: &self.queues, rail: PhantomData }, engines)
    }
}

pub struct Port<R> {
    device: &'static mut Device,
    queues: &'static [Queues; 2],
    rail: PhantomData<R>,
}

impl<R> Port<R> {
    /// Has the device do no more of a lane's work, until the lane is connected again.
    pub fn cut(&mut self, side: usize, lane: LaneId) {
        self.device.reset(Device::number(side, lane));
    }
}

/// Both ends are this program, so a lane's address is just two bytes: its queue pair's number, and
/// the key of its probe word.
impl<R: Rail> Wire for Port<R> {
    type Rail = R;

    fn register(&mut self, _: usize, memory: Ram, _: Rights) -> Keys {
        let key = self.device.create_key(memory).into();
        Keys { local: key, remote: key }
    }

    fn step(&mut self, side: usize, rail: &mut R, lane: LaneId, step: LaneStep) -> LaneOutcome {
        let Self { device, queues: ports, .. } = self;
        let (queues, number) = (&ports[side].lanes[lane.index()], Device::number(side, lane));
        match step {
            LaneStep::Open => {
                let key = device.create_key(queues.buffer.ram());
                // SAFETY: these queues serve this lane alone.
                unsafe { rail.open(lane, queues, number.into(), key.into()) }.unwrap();
                let probe_key = device.create_key(ports[side].probe.ram());
                LaneOutcome::Opened(LaneAddress::from_array([number, probe_key]))
            }
            LaneStep::Connect(peer) => {
                let [peer, probe_key] = peer[..] else { return LaneOutcome::Failed };
                device.connect(number, peer);
                let address = ports[1 - side].probe.ram().address();
                rail.connect(lane, Target { address, key: probe_key.into() });
                LaneOutcome::Connected
            }
            LaneStep::Close => {
                device.reset(number);
                rail.close(lane);
                LaneOutcome::Closed
            }
        }
    }

    fn advance(&mut self) {
        self.device.run();
    }
}

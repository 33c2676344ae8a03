//! Two workers over TCP rails, with their control messages carried by hand.

use std::time::Duration;

use tidewire_core::control::{Chore, LaneOutcome, MESSAGE_BYTES_MAX};
use tidewire_core::memory::Rights;
use tidewire_core::{
    Arena, AtomicDomain, Config, EndpointId, Failure, Limits, RegionId, RegionInfo, RemoteId,
    RequestId, Storage, Traits, Worker, WorkerId, descriptor_bytes,
};

use crate::listening::Listening;
use crate::rails::{Pages, until};

struct Leak;

impl Arena<'static> for Leak {
    fn slice<T: 'static>(&mut self, length: usize, fill: fn() -> T) -> &'static mut [T] {
        std::iter::repeat_with(fill).take(length).collect::<Vec<_>>().leak()
    }
}

pub struct Team {
    pub workers: [Worker<'static, Listening<Pages>, Pages>; 2],
    pub endpoints: [EndpointId; 2],
}

impl Team {
    pub fn new(lanes: u16) -> Self {
        let mut workers = [1, 2].map(|id| {
            let (mut config, mut limits) = (Config::new(WorkerId(id)), Limits::DEFAULT);
            config.lanes_per_rail = lanes;
            (limits.endpoints, limits.lanes, limits.window) = (1, lanes.into(), 64);
            (limits.regions, limits.remotes, limits.batches, limits.tasks) = (16, 16, 0, 0);
            let rails = vec![Listening::new(Duration::from_secs(30))].leak();
            Worker::new(config, rails, Storage::new(limits, 1, &mut Leak).unwrap()).unwrap()
        });
        let endpoints = [workers[0].connect(None).unwrap(), workers[1].accept().unwrap()];
        let mut team = Self { workers, endpoints };
        until("the lanes", || {
            team.turn();
            let info = |side: usize| team.workers[side].endpoint_info(endpoints[side]).unwrap();
            [0, 1].map(info).iter().all(|info| info.connected && info.lanes_live == lanes)
        });
        team
    }

    /// Lets each side make progress and do its chores. Its clock stands still.
    pub fn turn(&mut self) {
        let mut buffer = [0; MESSAGE_BYTES_MAX];
        for side in [0, 1] {
            let [own, other] = self.workers.get_disjoint_mut([side, 1 - side]).unwrap();
            own.progress();
            while let Some(chore) = own.chore(0, &mut buffer) {
                match chore {
                    Chore::Lane { lane, step, .. } => {
                        let outcome = step.take(&mut own.rails()[0], lane);
                        own.lane_done(lane, outcome.unwrap_or(LaneOutcome::Failed)).unwrap();
                    }
                    Chore::Send { message, .. } => {
                        other.control_received(self.endpoints[1 - side], message).unwrap();
                    }
                    Chore::HangUp { reason, .. } => panic!("the endpoint has ended: {reason}"),
                }
            }
        }
    }

    /// Registers `memory` on one side, and imports it on the other.
    pub fn share(&mut self, side: usize, memory: &Pages) -> (RegionId, RemoteId) {
        let info = RegionInfo {
            address: memory.heap.address(),
            length: memory.heap.length() as u64,
            rights: Rights::all(),
            traits: Traits::empty(),
            atomics: AtomicDomain::Cpu,
        };
        let region = self.workers[side].register(memory.clone(), info, &[], 7).unwrap();
        let mut buffer = [0; descriptor_bytes(1)];
        let descriptor = self.workers[side].describe(region, &mut buffer).unwrap();
        (region, self.workers[1 - side].import(self.endpoints[1 - side], descriptor).unwrap())
    }

    pub fn wait(&mut self, side: usize, request: RequestId) -> Result<u64, Failure> {
        let mut completion = None;
        until("a completion", || {
            self.turn();
            completion = self.workers[side].completion_of(request).unwrap();
            completion.is_some()
        });
        completion.unwrap().result
    }

    /// Flushes both sides at once.
    pub fn flush(&mut self) {
        let flushes = [0, 1].map(|side| self.workers[side].flush(self.endpoints[side]).unwrap());
        assert_eq!([0, 1].map(|side| self.wait(side, flushes[side])), [Ok(0); 2]);
    }
}

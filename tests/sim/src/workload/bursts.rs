//! Random flows and bursts.

use fastrand::Rng;
use tidewire_core::{Error, Object};

use super::Workload;
use crate::history::{End, SideId};
use crate::plan::AreaPlan;
use crate::random::RandomChoices;
use crate::world::{BurstCall, BurstEnd, KeptFlow, OperationKind, World};

/// The lengths of operations that are submitted in one call.
const LISTS: [&[usize]; 6] =
    [&[], &[8], &[8; 3], &[8; 12], &[8, 8, 0, 100, 100, 8], &[300, 1, 2500, 16, 16]];

impl Workload {
    /// A burst of a new flow, or of one that the node has kept from any of its connections.
    pub(super) fn burst(
        &self,
        rng: &mut Rng,
        world: &mut World<'_>,
        side: SideId,
    ) -> Result<(), Error> {
        let flow = match kept_flow(rng, world, side).filter(|_| rng.percent(60)) {
            Some(flow) => flow,
            None => {
                let op = rng.pick(&[
                    OperationKind::Put(0),
                    OperationKind::Put(0),
                    OperationKind::Get(0),
                ]);
                let spec = self.spec(rng, world, side, op);
                world.on(side).flow(spec)?
            }
        };
        let count = rng.pick(&[0, 1, 2, 2, 3, 3, 5, 8, 20]);
        let calls: Vec<_> = (0..count).map(|_| self.burst_call(rng)).collect();
        let end = rng.pick(&[BurstEnd::Drop, BurstEnd::Forget]);
        world.on(flow.side).burst(&flow, &calls, end).map(drop)
    }

    fn burst_call(&self, rng: &mut Rng) -> BurstCall {
        let end = rng.pick(&[End::Local, End::Remote]);
        match rng.u8(..100) {
            0..12 => BurstCall::Ring,
            12..17 => {
                let offsets = [AreaPlan::BYTES - 1, 1 << 32, u64::MAX - 1, u64::MAX];
                BurstCall::OutOfBounds(end, rng.pick(&offsets))
            }
            17..35 => {
                let lengths = rng.pick(&LISTS);
                let (faulty, stray) = (rng.usize(..=lengths.len()), rng.usize(..=lengths.len()));
                BurstCall::SubmitAll {
                    lengths,
                    silent: rng.percent(self.silent_percent),
                    faulty: rng.percent(self.faulty_percent).then_some((faulty, end)),
                    stray: rng.percent(20).then_some(stray),
                }
            }
            _ => BurstCall::Submit {
                length: self.length(rng).min(rng.pick(&[16, usize::MAX])),
                silent: rng.percent(self.silent_percent),
                faulty: rng.percent(self.faulty_percent).then_some(end),
            },
        }
    }
}

/// Releases the remote region of a flow that the node has kept, unless that is in use or gone.
pub(super) fn release(rng: &mut Rng, world: &mut World<'_>, side: SideId) -> Result<(), Error> {
    let Some(flow) = kept_flow(rng, world, side) else { return Ok(()) };
    match world.on(flow.side).release(&flow) {
        Err(Error::Busy(Object::Remote) | Error::Stale(Object::Remote)) => Ok(()),
        result => result,
    }
}

fn kept_flow(rng: &mut Rng, world: &World<'_>, side: SideId) -> Option<KeptFlow> {
    rng.choice(&world.nodes[world.history()[side].node].flows).copied()
}

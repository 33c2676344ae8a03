//! Random flows and bursts.

use fastrand::Rng;
use tidewire_core::{Error, Object};

use super::Workload;
use crate::dice::Dice;
use crate::history::{End, SideId};
use crate::plan::AreaPlan;
use crate::world::{BurstCall, BurstEnd, KeptFlow, Verb, World};

/// The lengths of operations that are submitted in one call.
const LISTS: [&[usize]; 6] =
    [&[], &[8], &[8; 3], &[8; 12], &[8, 8, 0, 100, 100, 8], &[300, 1, 2500, 16, 16]];

impl Workload {
    /// A burst of a new flow, or of one that the node has kept from any of its connections.
    pub(super) fn burst(
        &self,
        dice: &mut Rng,
        world: &mut World<'_>,
        side: SideId,
    ) -> Result<(), Error> {
        let flow = match kept_flow(dice, world, side).filter(|_| dice.percent(60)) {
            Some(flow) => flow,
            None => {
                let verb = dice.pick(&[Verb::Put(0), Verb::Put(0), Verb::Get(0)]);
                let order = self.order(dice, world, side, verb);
                world.on(side).flow(order)?
            }
        };
        let count = dice.pick(&[0, 1, 2, 2, 3, 3, 5, 8, 20]);
        let calls: Vec<_> = (0..count).map(|_| self.burst_call(dice)).collect();
        let end = dice.pick(&[BurstEnd::Drop, BurstEnd::Forget]);
        world.on(flow.side).burst(&flow, &calls, end).map(drop)
    }

    fn burst_call(&self, dice: &mut Rng) -> BurstCall {
        let end = dice.pick(&[End::Local, End::Remote]);
        match dice.u8(..100) {
            0..12 => BurstCall::Ring,
            12..17 => {
                let offsets = [AreaPlan::BYTES - 1, 1 << 32, u64::MAX - 1, u64::MAX];
                BurstCall::OutOfBounds(end, dice.pick(&offsets))
            }
            17..35 => {
                let lengths = dice.pick(&LISTS);
                let (faulty, stray) = (dice.usize(..=lengths.len()), dice.usize(..=lengths.len()));
                BurstCall::SubmitAll {
                    lengths,
                    silent: dice.percent(self.silent_percent),
                    faulty: dice.percent(self.faulty_percent).then_some((faulty, end)),
                    stray: dice.percent(20).then_some(stray),
                }
            }
            _ => BurstCall::Submit {
                length: self.length(dice).min(dice.pick(&[16, usize::MAX])),
                silent: dice.percent(self.silent_percent),
                faulty: dice.percent(self.faulty_percent).then_some(end),
            },
        }
    }
}

/// Releases the remote region of a flow that the node has kept, unless that is in use or gone.
pub(super) fn release(dice: &mut Rng, world: &mut World<'_>, side: SideId) -> Result<(), Error> {
    let Some(flow) = kept_flow(dice, world, side) else { return Ok(()) };
    match world.on(flow.side).release(&flow) {
        Err(Error::Busy(Object::Remote) | Error::Stale(Object::Remote)) => Ok(()),
        result => result,
    }
}

fn kept_flow(dice: &mut Rng, world: &World<'_>, side: SideId) -> Option<KeptFlow> {
    dice.choice(&world.nodes[world.history()[side].node].flows).copied()
}

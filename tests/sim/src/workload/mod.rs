//! An application that makes random calls.

mod batches;
mod bursts;

use fastrand::Rng;
use tidewire_core::{AtomicDomain, Error, NOTIFICATION_BYTES_MAX};

use crate::check::Rule;
use crate::dice::Dice;
use crate::history::{End, SideId, Work, WorkId};
use crate::world::{Order, Verb, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    Put,
    Get,
    Atomic,
    /// A transfer, a fence, and a transfer the other way that shares one of its ranges.
    Chain,
    Burst,
    /// Releases the remote region of a flow.
    Release,
    Notify,
    Fence,
    Flush,
    FlushAll,
    Acknowledge,
    Batch,
    Cancel,
    /// Changes an id of a pending block list to one that is out of range.
    SpoilId,
}

/// The habits of one run's applications.
#[derive(Debug)]
pub(crate) struct Workload {
    /// Each call as often as it is likely.
    calls: Vec<Call>,
    pub bytes_max: usize,
    silent_percent: u8,
    pub faulty_percent: u8,
    /// How many tasks are block lists.
    blocks_percent: u8,
    deadline_percent: u8,
}

impl Workload {
    pub fn random(dice: &mut Rng, faulty_percent: u8) -> Self {
        use Call::*;
        let weights = [
            (Put, dice.pick(&[1, 6, 12])),
            (Get, dice.pick(&[0, 3, 8])),
            (Atomic, dice.pick(&[0, 2, 5])),
            (Chain, dice.pick(&[0, 1, 3])),
            (Burst, dice.pick(&[0, 3, 10])),
            (Release, dice.pick(&[0, 1, 4])),
            (Notify, dice.pick(&[0, 2, 6])),
            (Fence, dice.pick(&[1, 4, 10])),
            (Flush, dice.pick(&[0, 1, 3])),
            (FlushAll, dice.pick(&[0, 0, 1])),
            (Acknowledge, dice.pick(&[0, 1, 3, 6])),
            (Batch, dice.pick(&[0, 3, 10, 25])),
            (Cancel, dice.pick(&[0, 0, 2, 8])),
            (SpoilId, dice.pick(&[0, 0, 0, 2])),
        ];
        Self {
            calls: weights.into_iter().flat_map(|(call, times)| vec![call; times]).collect(),
            bytes_max: dice.pick(&[16, 200, 600, 2600]),
            silent_percent: dice.pick(&[0, 0, 30, 90]),
            faulty_percent,
            blocks_percent: dice.pick(&[0, 15, 60]),
            deadline_percent: dice.pick(&[0, 0, 30]),
        }
    }

    /// Makes most calls batches, cancels, and the acknowledgements that let work go on after them.
    pub fn favour_cancels(&mut self) {
        let often = [Call::Batch, Call::Cancel, Call::Batch, Call::Cancel, Call::Acknowledge];
        self.calls.extend(often.repeat(self.calls.len() / 2));
    }

    /// Makes most calls short operations, bursts and flushes.
    pub fn favour_short_work(&mut self) {
        use Call::*;
        let often = [Put, Put, Get, Atomic, Burst, Flush, Fence];
        self.calls.extend(often.repeat(self.calls.len() / 2));
        self.bytes_max = self.bytes_max.min(200);
    }

    /// Makes one call, and complains if it is refused without reason.
    pub fn call(&self, dice: &mut Rng, world: &mut World<'_>, side: SideId) -> Result<(), Error> {
        let length = self.length(dice);
        let verb = match dice.pick(&self.calls) {
            Call::Put => Verb::Put(length),
            Call::Get => Verb::Get(length),
            Call::Atomic => dice.pick(&[Verb::FetchAdd, Verb::CompareSwap]),
            Call::Chain => return self.chain(dice, world, side, length.max(1)),
            Call::Burst => return self.burst(dice, world, side),
            Call::Release => return bursts::release(dice, world, side),
            Call::Notify => {
                return world.on(side).notify(length.min(NOTIFICATION_BYTES_MAX)).map(drop);
            }
            Call::Fence => return world.on(side).fence(),
            Call::Flush => return world.on(side).flush().map(drop),
            Call::FlushAll => return world.on(side).flush_all().map(drop),
            Call::Acknowledge => return world.on(side).acknowledge(),
            Call::Batch => {
                let tasks = self.tasks(dice, world, side);
                return world.on(side).submit_batch(&self.batch(dice, tasks)).map(drop);
            }
            Call::Cancel => {
                let is_any = dice.percent(10);
                let work = choose(dice, world, side, |work| is_any || work.ended.is_none());
                return work.map_or(Ok(()), |work| world.on(side).cancel(work));
            }
            Call::SpoilId => {
                let end = dice.usize(..2);
                let has_ids = |work: &Work| work.ended.is_none() && work.ids[end].is_some();
                if let Some(task) = choose(dice, world, side, has_ids) {
                    world.on(side).change_id(task, (end, dice.usize(..)), u32::MAX, false);
                }
                return Ok(());
            }
        };
        let order = self.order(dice, world, side, verb);
        let result = world.on(side).submit(order).map(drop);
        let history = &mut *world.record();
        let area = world.regions[history[side.peer()].node][order.remote].area;
        if result == Err(Error::AtomicDomain)
            && history.areas[area.0].plan.atomics == AtomicDomain::Cpu
        {
            history.complain(Rule::Atomic, "an atomic for a CPU was refused".into());
        }
        result
    }

    fn chain(
        &self,
        dice: &mut Rng,
        world: &mut World<'_>,
        side: SideId,
        length: usize,
    ) -> Result<(), Error> {
        let mut verbs = [Verb::Put(length), Verb::Get(length)];
        dice.shuffle(&mut verbs);
        let [first, mut second] = verbs.map(|verb| self.order(dice, world, side, verb));
        let end = dice.pick(&[End::Local, End::Remote]);
        match end {
            End::Local => second.local = first.local,
            End::Remote => second.remote = first.remote,
        }
        second.shares = Some((self.submit_either_way(dice, world, side, first)?, end));
        world.on(side).fence()?;
        self.submit_either_way(dice, world, side, second).map(drop)
    }

    /// Submits a transfer as an operation, or as the only task of a batch.
    fn submit_either_way(
        &self,
        dice: &mut Rng,
        world: &mut World<'_>,
        side: SideId,
        order: Order,
    ) -> Result<WorkId, Error> {
        if dice.pick(&self.calls) != Call::Batch {
            return world.on(side).submit(order);
        }
        let batch = world.on(side).submit_batch(&self.batch(dice, vec![order.into()]))?;
        Ok(WorkId(batch.0 + 1))
    }

    fn length(&self, dice: &mut Rng) -> usize {
        if dice.percent(5) { 0 } else { dice.usize(1..=self.bytes_max) }
    }

    /// An order from a region that is registered, to one that mostly is.
    fn order(&self, dice: &mut Rng, world: &World<'_>, side: SideId, verb: Verb) -> Order {
        let history = world.history();
        let may_be_gone = [false, dice.percent(30)];
        let [local, remote] = [0, 1].map(|end| {
            let regions = &world.regions[history.connection(side)[end].node];
            let is_live = |rank: usize| history.areas[regions[rank].area.0].revoked.is_none();
            let usable: Vec<_> =
                (0..regions.len()).filter(|&rank| may_be_gone[end] || is_live(rank)).collect();
            dice.pick(&usable)
        });
        let faulty =
            dice.percent(self.faulty_percent).then(|| dice.pick(&[End::Local, End::Remote]));
        Order { local, remote, silent: dice.percent(self.silent_percent), faulty, ..verb.into() }
    }
}

/// Some work of `side` that has a handle and `fits`.
fn choose(
    dice: &mut Rng,
    world: &World<'_>,
    side: SideId,
    fits: impl Fn(&Work) -> bool,
) -> Option<WorkId> {
    let history = world.history();
    let works = history.works.iter().filter(|work| work.side == Some(side) && !work.silent);
    dice.choice(works.filter(|work| fits(work)).map(|work| work.id).collect::<Vec<_>>())
}

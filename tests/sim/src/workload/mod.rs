//! An application that makes random calls.

mod batches;
mod bursts;

use fastrand::Rng;
use tidewire_core::{AtomicDomain, Error, NOTIFICATION_BYTES_MAX};

use crate::history::{End, SideId, Work, WorkId};
use crate::random::RandomChoices;
use crate::rule::Rule;
use crate::world::{OperationKind, OperationSpec, World};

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
    CorruptId,
}

/// The mix of calls that one run's applications make.
#[derive(Debug)]
pub(crate) struct Workload {
    /// The calls to pick from. Each is repeated according to its weight.
    calls: Vec<Call>,
    pub bytes_max: usize,
    silent_percent: u8,
    pub faulty_percent: u8,
    /// How many tasks are block lists.
    blocks_percent: u8,
    deadline_percent: u8,
}

impl Workload {
    pub fn random(rng: &mut Rng, faulty_percent: u8) -> Self {
        use Call::*;
        let weights = [
            (Put, rng.pick(&[1, 6, 12])),
            (Get, rng.pick(&[0, 3, 8])),
            (Atomic, rng.pick(&[0, 2, 5])),
            (Chain, rng.pick(&[0, 1, 3])),
            (Burst, rng.pick(&[0, 3, 10])),
            (Release, rng.pick(&[0, 1, 4])),
            (Notify, rng.pick(&[0, 2, 6])),
            (Fence, rng.pick(&[1, 4, 10])),
            (Flush, rng.pick(&[0, 1, 3])),
            (FlushAll, rng.pick(&[0, 0, 1])),
            (Acknowledge, rng.pick(&[0, 1, 3, 6])),
            (Batch, rng.pick(&[0, 3, 10, 25])),
            (Cancel, rng.pick(&[0, 0, 2, 8])),
            (CorruptId, rng.pick(&[0, 0, 0, 2])),
        ];
        Self {
            calls: weights.into_iter().flat_map(|(call, times)| vec![call; times]).collect(),
            bytes_max: rng.pick(&[16, 200, 600, 2600]),
            silent_percent: rng.pick(&[0, 0, 30, 90]),
            faulty_percent,
            blocks_percent: rng.pick(&[0, 15, 60]),
            deadline_percent: rng.pick(&[0, 0, 30]),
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

    /// The length of a notification: mostly `short`, and sometimes up to five parts.
    fn sometimes_long(rng: &mut Rng, short: usize) -> usize {
        if rng.percent(20) { short + rng.usize(1..=4) * NOTIFICATION_BYTES_MAX } else { short }
    }

    /// Makes one call, and complains if it is refused without reason.
    pub fn call(&self, rng: &mut Rng, world: &mut World<'_>, side: SideId) -> Result<(), Error> {
        let length = self.length(rng);
        let op = match rng.pick(&self.calls) {
            Call::Put => OperationKind::Put(length),
            Call::Get => OperationKind::Get(length),
            Call::Atomic => rng.pick(&[OperationKind::FetchAdd, OperationKind::CompareSwap]),
            Call::Chain => return self.chain(rng, world, side, length.max(1)),
            Call::Burst => return self.burst(rng, world, side),
            Call::Release => return bursts::release(rng, world, side),
            Call::Notify => {
                let short = length.min(NOTIFICATION_BYTES_MAX);
                return world.on(side).notify(Self::sometimes_long(rng, short)).map(drop);
            }
            Call::Fence => return world.on(side).fence(),
            Call::Flush => return world.on(side).flush().map(drop),
            Call::FlushAll => return world.on(side).flush_all().map(drop),
            Call::Acknowledge => return world.on(side).acknowledge(),
            Call::Batch => {
                let tasks = self.tasks(rng, world, side);
                return world.on(side).submit_batch(&self.batch(rng, tasks)).map(drop);
            }
            Call::Cancel => {
                let is_any = rng.percent(10);
                let work = choose(rng, world, side, |work| is_any || work.ended.is_none());
                return work.map_or(Ok(()), |work| world.on(side).cancel(work));
            }
            Call::CorruptId => {
                let end = rng.usize(..2);
                let has_ids = |work: &Work| work.ended.is_none() && work.ids[end].is_some();
                if let Some(task) = choose(rng, world, side, has_ids) {
                    world.on(side).change_id(task, (end, rng.usize(..)), u32::MAX, false);
                }
                return Ok(());
            }
        };
        let spec = self.spec(rng, world, side, op);
        let result = world.on(side).submit(spec).map(drop);
        let history = &mut *world.record();
        let area = world.regions[history[side.peer()].node][spec.remote].area;
        if result == Err(Error::AtomicDomain)
            && history.areas[area.0].plan.atomics == AtomicDomain::Cpu
        {
            history.complain(Rule::Atomic, "an atomic for a CPU was refused".into());
        }
        result
    }

    fn chain(
        &self,
        rng: &mut Rng,
        world: &mut World<'_>,
        side: SideId,
        length: usize,
    ) -> Result<(), Error> {
        let mut ops = [OperationKind::Put(length), OperationKind::Get(length)];
        rng.shuffle(&mut ops);
        let [first, mut second] = ops.map(|op| self.spec(rng, world, side, op));
        let end = rng.pick(&[End::Local, End::Remote]);
        match end {
            End::Local => second.local = first.local,
            End::Remote => second.remote = first.remote,
        }
        second.shares = Some((self.submit_either_way(rng, world, side, first)?, end));
        world.on(side).fence()?;
        self.submit_either_way(rng, world, side, second).map(drop)
    }

    /// Submits a transfer as an operation, or as the only task of a batch.
    fn submit_either_way(
        &self,
        rng: &mut Rng,
        world: &mut World<'_>,
        side: SideId,
        spec: OperationSpec,
    ) -> Result<WorkId, Error> {
        if rng.pick(&self.calls) != Call::Batch {
            return world.on(side).submit(spec);
        }
        let batch = world.on(side).submit_batch(&self.batch(rng, vec![spec.into()]))?;
        Ok(WorkId(batch.0 + 1))
    }

    fn length(&self, rng: &mut Rng) -> usize {
        if rng.percent(5) { 0 } else { rng.usize(1..=self.bytes_max) }
    }

    /// An order from a region that is registered, to one that mostly is.
    fn spec(
        &self,
        rng: &mut Rng,
        world: &World<'_>,
        side: SideId,
        op: OperationKind,
    ) -> OperationSpec {
        let history = world.history();
        let may_be_gone = [false, rng.percent(30)];
        let [local, remote] = [0, 1].map(|end| {
            let regions = &world.regions[history.connection(side)[end].node];
            let is_live = |rank: usize| history.areas[regions[rank].area.0].revoked.is_none();
            let usable: Vec<_> =
                (0..regions.len()).filter(|&rank| may_be_gone[end] || is_live(rank)).collect();
            rng.pick(&usable)
        });
        let faulty = rng.percent(self.faulty_percent).then(|| rng.pick(&[End::Local, End::Remote]));
        OperationSpec {
            local,
            remote,
            silent: rng.percent(self.silent_percent),
            faulty,
            ..op.into()
        }
    }
}

/// Some work of `side` that has a handle and `fits`.
fn choose(
    rng: &mut Rng,
    world: &World<'_>,
    side: SideId,
    fits: impl Fn(&Work) -> bool,
) -> Option<WorkId> {
    let history = world.history();
    let works = history.works.iter().filter(|work| work.side == Some(side) && !work.silent);
    rng.choice(works.filter(|work| fits(work)).map(|work| work.id).collect::<Vec<_>>())
}

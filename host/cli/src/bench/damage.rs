//! For tests: a worker of any driver that damages one of its transfers in 100, and reports no error.

use crate::ends::Link;
use std::cell::Cell;
use tidewire::{
    BatchId, BatchOptions, EndpointId, Flow, Local, Operation, Remote, RequestId, Result,
    Shortfall, Task, Transfer, Worker,
};

const ONE_IN: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    /// The middle byte is another one of the source.
    WrongByte,
    /// The first byte keeps its old value.
    StaleByte,
    /// The bytes are those of the transfer before.
    Repeated,
    /// Nothing is moved.
    Dropped,
}

thread_local! {
    static DAMAGE: Cell<Option<Damage>> = const { Cell::new(None) };
    static SUBMITTED: Cell<u64> = const { Cell::new(0) };
    static DAMAGED: Cell<u64> = const { Cell::new(0) };
    static LAST_SOURCE: Cell<u64> = const { Cell::new(0) };
}

impl Damage {
    pub const ALL: [Self; 4] = [Self::WrongByte, Self::StaleByte, Self::Repeated, Self::Dropped];

    /// Damages every hundredth put, get or batch that this thread submits from now on.
    pub fn begin(self) {
        DAMAGE.set(Some(self));
        SUBMITTED.set(0);
        DAMAGED.set(0);
    }

    /// How many it has damaged.
    pub fn count() -> u64 {
        DAMAGED.get()
    }
}

pub struct Path<'a>(&'a mut Worker);

pub const fn path(link: &mut Link) -> Path<'_> {
    Path(&mut link.worker)
}

pub struct Burst<'a> {
    path: Path<'a>,
    flow: Flow,
}

impl Burst<'_> {
    pub fn submit_all_silent(&mut self, transfers: &[Transfer]) -> Result<(), Shortfall> {
        let Self { path, flow } = self;
        transfers.iter().try_for_each(|&Transfer { local_offset, remote_offset, length }| {
            let whole = (flow.local().slice(local_offset, length), flow.remote().at(remote_offset));
            let (local, remote) = path.damage_range(!flow.is_put(), whole.0, whole.1).unwrap();
            let left = Transfer::between(local, remote);
            path.0.burst(flow).unwrap().submit_all_silent(&[left])
        })
    }
}

impl<'a> Path<'a> {
    pub fn submit(&mut self, operation: Operation) -> Result<RequestId> {
        let operation = self.damage(operation)?;
        self.0.submit(operation)
    }

    pub const fn burst(self, flow: &Flow) -> Result<Burst<'a>> {
        Ok(Burst { path: self, flow: *flow })
    }

    /// Only one block of a batch is damaged.
    pub fn submit_batch(
        &mut self,
        endpoint: EndpointId,
        tasks: &[Task],
        options: &BatchOptions,
    ) -> Result<BatchId> {
        let (middle, mut tasks) = (tasks.len() / 2, tasks.to_vec());
        let is_get = matches!(tasks[middle], Task::Get(..));
        let (Task::Put(local, remote) | Task::Get(local, remote)) = &mut tasks[middle] else {
            unreachable!("the benchmark has no block lists")
        };
        (*local, *remote) = self.damage_range(is_get, *local, *remote)?;
        self.0.submit_batch(endpoint, &tasks, options)
    }

    fn damage(&mut self, mut operation: Operation) -> Result<Operation> {
        let is_get = matches!(operation, Operation::Get(..));
        if let Operation::Put(local, remote) | Operation::Get(local, remote) = &mut operation {
            (*local, *remote) = self.damage_range(is_get, *local, *remote)?;
        }
        Ok(operation)
    }

    /// Returns what is left to submit of a transfer.
    fn damage_range(
        &mut self,
        is_get: bool,
        local: Local,
        remote: Remote,
    ) -> Result<(Local, Remote)> {
        let (source, target) =
            if is_get { (remote.offset, local.offset) } else { (local.offset, remote.offset) };
        let piece = |from, to, length| {
            let (here, there) = if is_get { (to, from) } else { (from, to) };
            (local.region.slice(here, length), remote.region.at(there))
        };
        let (last_source, length) = (LAST_SOURCE.replace(source), local.length);
        SUBMITTED.set(SUBMITTED.get() + 1);
        let Some(damage) = DAMAGE.get().filter(|_| SUBMITTED.get().is_multiple_of(ONE_IN)) else {
            return Ok((local, remote));
        };
        DAMAGED.set(DAMAGED.get() + 1);
        Ok(match damage {
            Damage::WrongByte => {
                let (middle, rest) = (length / 2, length / 2 + 1);
                let operation = if is_get { Operation::Get } else { Operation::Put };
                let other = if middle > 0 { source } else { last_source };
                for (local, remote) in
                    [piece(source, target, middle), piece(other, target + middle, 1)]
                {
                    self.0.submit_silent(operation(local, remote))?;
                }
                piece(source + rest, target + rest, length - rest)
            }
            Damage::StaleByte => piece(source + 1, target + 1, length - 1),
            Damage::Repeated => piece(last_source, target, length),
            Damage::Dropped => piece(source, target, 0),
        })
    }
}

//! Submitting a batch, and judging whether it was rightly taken or refused.

use std::time::Duration;

use tidewire_core::{BatchOptions, BlockList, Error, Priority, RemoteId, Resource, Task, Vacancy};

use super::blocks::{BlockListSpec, Placed};
use super::{Caller, OperationKind, OperationSpec};
use crate::history::{Kind, Role, WorkId};
use crate::rule::Rule;

/// One task of a [`BatchSpec`].
#[derive(Clone, Debug)]
pub enum TaskSpec {
    /// A put or a get.
    Range(OperationSpec),
    /// A block list.
    Blocks(BlockListSpec),
}

impl From<OperationSpec> for TaskSpec {
    fn from(spec: OperationSpec) -> Self {
        Self::Range(spec)
    }
}

impl From<OperationKind> for TaskSpec {
    fn from(op: OperationKind) -> Self {
        Self::Range(op.into())
    }
}

impl From<BlockListSpec> for TaskSpec {
    fn from(spec: BlockListSpec) -> Self {
        Self::Blocks(spec)
    }
}

/// A batch to submit.
#[derive(Clone, Debug)]
pub struct BatchSpec {
    /// Its tasks.
    pub tasks: Vec<TaskSpec>,
    /// Its priority.
    pub priority: Priority,
    /// Its deadline, from now.
    pub timeout_us: Option<u64>,
    /// The length of its notification.
    pub notification: Option<usize>,
    /// Whether its tasks and blocks may merge.
    pub merges: bool,
}

impl BatchSpec {
    /// A batch with the default options.
    pub fn of(tasks: impl IntoIterator<Item = impl Into<TaskSpec>>) -> Self {
        let tasks = tasks.into_iter().map(Into::into).collect();
        Self {
            tasks,
            priority: Priority::Normal,
            timeout_us: None,
            notification: None,
            merges: true,
        }
    }

    fn lists(&self) -> impl Iterator<Item = &BlockListSpec> {
        self.tasks.iter().filter_map(|task| match task {
            TaskSpec::Blocks(list) => Some(list),
            TaskSpec::Range(_) => None,
        })
    }

    /// The resources of which it needs more than `vacancy` has.
    fn lacks(&self, bytes: u64, vacancy: Vacancy) -> Vec<Resource> {
        let slots = self.tasks.len() + self.lists().map(|list| list.pairs.len()).sum::<usize>();
        let lacks = [
            (Resource::Batches, vacancy.batches == 0),
            (Resource::Tasks, slots > vacancy.tasks as usize),
            (Resource::BlockLists, self.lists().count() > vacancy.block_lists as usize),
            (Resource::TaskBytes, bytes > vacancy.task_bytes),
        ];
        lacks.into_iter().filter_map(|(resource, lacks)| lacks.then_some(resource)).collect()
    }
}

/// A task whose memory is ready.
enum Ready<'o> {
    Range(Task<'static>),
    Blocks(&'o BlockListSpec, Placed),
}

/// Batches.
impl Caller<'_, '_> {
    /// Submits a batch on ranges of its own. [`History::tasks_of`](crate::History::tasks_of) has its
    /// tasks.
    pub fn submit_batch(&mut self, spec: &BatchSpec) -> Result<WorkId, Error> {
        let imports = spec.tasks.iter().map(|task| self.import_for(task));
        let imports: Vec<_> = imports.collect::<Result<_, _>>()?;
        self.node.set_time();
        let batch = match spec.notification {
            Some(length) => self.begin_notification(length),
            None => self.begin(Kind::Batch),
        };
        let role = Role::Batch { tasks: spec.tasks.len(), merges: spec.merges };
        self.history.borrow_mut().works[batch.0].role = role;
        self.history.borrow_mut().note(format_args!("submit work {}: {spec:?}", batch.0));
        let ready = spec.tasks.iter().zip(&imports);
        let ready: Vec<_> = ready.map(|(task, remotes)| self.ready(batch, task, remotes)).collect();

        let before = self.node.worker.vacancy();
        let result = self.hand_in(spec, batch, &ready);
        self.judge(spec, batch, before, result.err());
        self.conclude(batch, result.map(|_| None))?;
        let deadline_us = spec.timeout_us.map(|after| self.history.borrow().now_us + after);
        self.node.batches.add(result?, batch, deadline_us);
        self.node.set_time();
        Ok(batch)
    }

    /// Changes the id of the block number `rank` at the end number `end` of a block list. Unless it
    /// `is_valid`, the task may fail.
    pub fn change_id(
        &mut self,
        task: WorkId,
        (end, rank): (usize, usize),
        id: u32,
        is_valid: bool,
    ) {
        // A task that waits reads its next id in every turn, and fails if that is no longer valid.
        self.node.wake();
        let history = &mut *self.history.borrow_mut();
        let now = history.note(format_args!("id {rank} at end {end} of work {} is {id}", task.0));
        let place = history[task].ids[end].expect("the task has ids at this end");
        if let Some([claim]) = history.areas[place.area.0].find(place.offset, 1) {
            let rank = rank % (claim.bytes.len() / 4);
            claim.bytes[4 * rank..][..4].copy_from_slice(&id.to_ne_bytes());
        }
        if !is_valid {
            history.works[task.0].id_corrupted.get_or_insert(now);
        }
    }

    fn import_for(&mut self, task: &TaskSpec) -> Result<Vec<RemoteId>, Error> {
        let peers = self.peers;
        match task {
            TaskSpec::Range(spec) => Ok(vec![self.import(&peers[spec.remote])?]),
            TaskSpec::Blocks(list) => {
                list.pairs.iter().map(|pair| self.import(&peers[pair.1])).collect()
            }
        }
    }

    fn ready<'o>(&mut self, batch: WorkId, task: &'o TaskSpec, remotes: &[RemoteId]) -> Ready<'o> {
        let (id, ready) = match task {
            TaskSpec::Range(spec) => {
                let (id, local, remote) = self.begin_operation(spec, remotes[0]);
                let task = match spec.op {
                    OperationKind::Put(_) => Task::Put(local, remote),
                    OperationKind::Get(_) => Task::Get(local, remote),
                    op => panic!("{op:?} cannot be a task"),
                };
                (id, Ready::Range(task))
            }
            TaskSpec::Blocks(list) => {
                let (id, regions) = (self.begin(list.kind), [self.own, self.peers]);
                let placed = list.place(&mut self.history.borrow_mut(), id, regions, remotes);
                (id, Ready::Blocks(list, placed))
            }
        };
        self.history.borrow_mut().works[id.0].role = Role::Task { batch };
        ready
    }

    fn hand_in(
        &mut self,
        spec: &BatchSpec,
        batch: WorkId,
        ready: &[Ready<'_>],
    ) -> Result<tidewire_core::BatchId, Error> {
        let list = |ready| match ready {
            &Ready::Blocks(spec, Placed { ref regions, blocks: [local, remote] }) => {
                let (block_bytes, count) = (spec.block_bytes as u64, spec.count as u32);
                Some(BlockList { regions, block_bytes, count, local, remote })
            }
            Ready::Range(_) => None,
        };
        let lists: Vec<_> = ready.iter().map(list).collect();
        let tasks = ready.iter().zip(&lists).filter_map(|(ready, list)| match ready {
            Ready::Range(task) => Some(*task),
            Ready::Blocks(spec, _) if spec.kind == Kind::Put => list.as_ref().map(Task::PutBlocks),
            Ready::Blocks(..) => list.as_ref().map(Task::GetBlocks),
        });
        let text = self.history.borrow()[batch].bytes.clone();
        let mut options = BatchOptions::new().priority(spec.priority).merging(spec.merges);
        if let Some(timeout_us) = spec.timeout_us {
            options = options.timeout(Duration::from_micros(timeout_us));
        }
        if spec.notification.is_some() {
            options = options.notification(&text);
        }
        self.node.worker.submit_batch(self.endpoint, &tasks.collect::<Vec<_>>(), &options)
    }

    /// A batch is taken whole if it fits, and a refusal says truly whether it ever will.
    fn judge(&self, spec: &BatchSpec, batch: WorkId, before: Vacancy, refusal: Option<Error>) {
        let bytes = {
            let history = self.history.borrow();
            history.tasks_of(&history[batch]).iter().map(|task| task.bytes.len() as u64).sum()
        };
        let (now, ever) = (spec.lacks(bytes, before), spec.lacks(bytes, self.node.empty));
        let is_unsupported = spec.timeout_us.is_some() && !self.node.plan.cancels;
        let is_right = match refusal {
            // Tables that grow hold more than one endpoint may have.
            Some(
                Error::NeverFits { resource: Resource::Tasks, .. }
                | Error::Full(Resource::Tasks | Resource::Batches),
            ) if self.node.plan.grows => true,
            None => now.is_empty() && !is_unsupported,
            Some(Error::NeverFits { resource, .. }) => ever.contains(&resource),
            Some(Error::Full(Resource::Notifications)) => spec.notification.is_some(),
            Some(Error::Full(resource)) => now.contains(&resource) && ever.is_empty(),
            Some(Error::Unsupported) => is_unsupported,
            Some(_) => true,
        };
        if !is_right {
            let what =
                format!("answered {refusal:?} to a batch that lacks {now:?}, and ever {ever:?}");
            self.node.complain(Rule::Honest, &what);
        }
        if refusal.is_some() && self.node.worker.vacancy() != before {
            self.node.complain(Rule::Once, "kept a part of a batch that it refused");
        }
    }
}

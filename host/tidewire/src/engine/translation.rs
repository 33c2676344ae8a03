//! Translating region ids. The application names a region as the engine's first worker knows it, and each other
//! worker has an id of its own for that region.

use crate::{
    BatchId, BatchOptions, BlockList, Blocks, EndpointId, Local, Operation, Remote, Result, Task,
    Worker,
};
use std::mem::take;

/// Scratch space for a batch with translated ids. It grows to fit the largest batch, and is then used again.
#[derive(Default)]
pub(super) struct Translation {
    pairs: Vec<(Local, Remote)>,
    lists: Vec<BlockList<'static>>,
    tasks: Vec<Task<'static>>,
}

#[inline(always)]
pub(super) fn operation(worker: &Worker, operation: Operation) -> Operation {
    match operation {
        Operation::Put(local, remote) => Operation::Put(worker.registry.own(local), remote),
        Operation::Get(local, remote) => Operation::Get(worker.registry.own(local), remote),
        other => other,
    }
}

impl Translation {
    pub fn submit_batch(
        &mut self,
        worker: &mut Worker,
        endpoint: EndpointId,
        tasks: &[Task],
        options: &BatchOptions,
    ) -> Result<BatchId> {
        if !worker.registry.has_aliases() {
            return worker.submit_batch(endpoint, tasks, options);
        }
        let own = |local| worker.registry.own(local);
        let given_lists = tasks.iter().filter_map(|task| match task {
            Task::PutBlocks(list) | Task::GetBlocks(list) => Some(*list),
            _ => None,
        });

        self.pairs.clear();
        let pairs = given_lists.clone().flat_map(|list| list.regions);
        self.pairs.extend(pairs.map(|&(local, remote)| (own(local), remote)));

        let (mut lists, mut pairs): (Vec<BlockList>, _) = (take(&mut self.lists), &self.pairs[..]);
        let blocks = |blocks: Blocks| Blocks { ids: blocks.ids.map(own), ..blocks };
        lists.extend(given_lists.map(|list| BlockList {
            regions: pairs.split_off(..list.regions.len()).expect("each list has left its pairs"),
            local: blocks(list.local),
            remote: blocks(list.remote),
            ..*list
        }));

        let (mut own_tasks, mut unused): (Vec<Task>, _) = (take(&mut self.tasks), lists.iter());
        let mut next_list = || unused.next().expect("each such task has left a list");
        own_tasks.extend(tasks.iter().map(|task| match *task {
            Task::Put(local, remote) => Task::Put(own(local), remote),
            Task::Get(local, remote) => Task::Get(own(local), remote),
            Task::PutBlocks(_) => Task::PutBlocks(next_list()),
            Task::GetBlocks(_) => Task::GetBlocks(next_list()),
            other => other,
        }));

        let batch = worker.submit_batch(endpoint, &own_tasks, options);
        self.tasks = recycle(own_tasks);
        self.lists = recycle(lists);
        batch
    }
}

/// Empties a vector for items of another lifetime. Collecting in place keeps its memory.
fn recycle<T, U>(mut items: Vec<T>) -> Vec<U> {
    items.clear();
    items.into_iter().map(|_| unreachable!("it is empty")).collect()
}

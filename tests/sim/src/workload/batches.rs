//! Random batches.

use fastrand::Rng;
use tidewire_core::Priority;

use super::Workload;
use crate::history::{Kind, SideId};
use crate::random::RandomChoices;
use crate::world::{
    BatchSpec, BlockListSpec, Layout, OperationKind, OperationSpec, TaskSpec, World,
};

impl Workload {
    pub(super) fn batch(&self, rng: &mut Rng, tasks: Vec<TaskSpec>) -> BatchSpec {
        BatchSpec {
            tasks,
            priority: rng.pick(&[Priority::High, Priority::Normal, Priority::Low]),
            timeout_us: rng.percent(self.deadline_percent).then(|| rng.u64(..150)),
            notification: rng
                .percent(25)
                .then(|| rng.usize(..40))
                .map(|it| Self::sometimes_long(rng, it)),
            merges: rng.percent(80),
        }
    }

    /// Tasks of which many follow the one before in both memories.
    pub(super) fn tasks(&self, rng: &mut Rng, world: &World<'_>, side: SideId) -> Vec<TaskSpec> {
        let mut tasks = Vec::new();
        for _ in 0..rng.pick(&[0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 8]) {
            let length = self.length(rng);
            let op = rng.pick(&[
                OperationKind::Put(length),
                OperationKind::Put(length),
                OperationKind::Get(length),
            ]);
            let spec = self.spec(rng, world, side, op);
            tasks.push(match tasks.last() {
                _ if rng.percent(self.blocks_percent) => self.blocks(rng, world, side).into(),
                Some(&TaskSpec::Range(last)) if rng.percent(60) => {
                    let op = match last.op {
                        OperationKind::Put(_) if rng.percent(90) => OperationKind::Put(length),
                        _ => OperationKind::Get(length),
                    };
                    OperationSpec { op, adjoins: true, faulty: spec.faulty, ..last }.into()
                }
                _ => spec.into(),
            });
        }
        tasks
    }

    fn blocks(&self, rng: &mut Rng, world: &World<'_>, side: SideId) -> BlockListSpec {
        let count = rng.pick(&[0, 1, 2, 3, 5, 5, 9, 9, 20]);
        let block_bytes = rng.usize(1..=self.bytes_max / count.max(2) + 1);
        let pairs = rng.pick(&[0, 1, 1, 1, 1, 1, 2, 2, 2, 3]);
        let mut regions = || self.spec(rng, world, side, OperationKind::Put(0));
        let ids_region = regions().local;
        let pairs = (0..pairs).map(|_| regions()).map(|spec| (spec.local, spec.remote)).collect();
        let layouts = [(); 2].map(|()| Layout {
            stride_bytes: block_bytes as u64 + rng.pick(&[0, 0, 0, 5]),
            ids: rng.percent(60).then(|| {
                let mut ids: Vec<_> = (0..count as u32 + 3).collect();
                for _ in 0..rng.usize(..=count / 2 + 1) {
                    ids.swap(rng.usize(..count + 3), rng.usize(..count + 3));
                }
                ids[..count].to_vec()
            }),
        });
        let kind = rng.pick(&[Kind::Put, Kind::Get]);
        BlockListSpec { kind, pairs, block_bytes, count, layouts, ids_region }
    }
}

//! What a progress thread counts of the work that has ended, beyond what its core does.

use super::shard::{WorkScope, WorkerWork};
use crate::{Failure, Worker};

/// The upper bounds of the buckets of batch times: from 16 µs to 17 s, each four times the last.
pub(super) const BUCKETS_US: [u64; 11] = [
    1 << 4,
    1 << 6,
    1 << 8,
    1 << 10,
    1 << 12,
    1 << 14,
    1 << 16,
    1 << 18,
    1 << 20,
    1 << 22,
    1 << 24,
];

/// The statistics of each rail. Work counts for the first rail of its peer.
pub(super) struct Statistics(pub Vec<RailStatistics>);

#[derive(Clone, Default)]
pub(super) struct RailStatistics {
    pub failures: Vec<(Failure, u64)>,
    /// The batches in each bucket, and those above the last.
    pub batches: [u64; BUCKETS_US.len() + 1],
    pub batches_us: u64,
}

impl Statistics {
    pub fn new(rails: usize) -> Self {
        // Room for every kind of failure, so that a cancel allocates nothing.
        let rail =
            |_| RailStatistics { failures: Vec::with_capacity(32), ..RailStatistics::default() };
        Self((0..rails).map(rail).collect())
    }

    pub fn count(
        &mut self,
        worker: &mut Worker,
        work: WorkerWork,
        scope: WorkScope,
        failure: Option<Failure>,
    ) {
        let batch = if let WorkerWork::Batch(batch) = work { Some(batch) } else { None };
        let endpoint = scope.endpoint().filter(|_| batch.is_some() || failure.is_some());
        let Some(info) = endpoint.and_then(|endpoint| worker.last_info(endpoint).ok()) else {
            return;
        };
        let rail = &mut self.0[usize::from(info.rail)];
        if let Some(total_us) = batch.and_then(|batch| worker.batch_timings(batch).ok()?.total_us) {
            rail.batches[BUCKETS_US.partition_point(|&bound_us| bound_us < total_us)] += 1;
            rail.batches_us += total_us;
        }
        match rail.failures.iter_mut().find(|(known, _)| Some(*known) == failure) {
            Some((_, count)) => *count += 1,
            None => rail.failures.extend(failure.map(|failure| (failure, 1))),
        }
    }
}

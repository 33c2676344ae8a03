//! Cutting a batch's tasks into slices. A slice is looked at first, and taken only if a lane has
//! accepted it.

use super::blocks::Position;
use super::record::Mark;
use super::task::{Job, Jobs, State};
use super::{Batch, Batches, Pattern};
use crate::collections::Pool;
use crate::index::{BatchIndex, PatternIndex};
use crate::lane::Owner;
use crate::memory::Memory;
use crate::region::{Extent, Path, Route};

/// The most tasks or blocks that share one slice.
const MERGED_MAX: u16 = 256;

pub(super) struct Slice {
    pub extent: Extent,
    /// The tasks that share it, and how many bytes of the last are then cut, unless that is all.
    tasks: u16,
    cut_bytes: u64,
    /// Where a block list goes on.
    position: Option<(PatternIndex, Position)>,
}

/// What slices may still be cut for one lane in one go.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub slices: u32,
    /// The first may have more, up to the longest piece.
    pub bytes: u64,
}

/// The place that a batch has been cut up to, while slices of one route are cut from it.
pub(super) struct Cutter<'c, 'a> {
    batch: &'c mut Batch,
    jobs: &'c mut Jobs<'a>,
    patterns: &'c mut Pool<'a, Pattern, PatternIndex>,
    next: Mark,
    cut_bytes: u64,
    path: Path,
    longest: u64,
    /// What a task's state gains by a slice, and what the states of those that are cut have.
    gain: State,
    passed: State,
}

impl<'a> Batches<'a> {
    /// The route of a batch's next slice, unless it is all cut, or its next task has stopped.
    #[inline]
    pub(super) fn next_path(&self, batch: BatchIndex) -> Option<Path> {
        let job =
            Some(&self.jobs[self.pool[batch].next_job()?]).filter(|job| job.wants_slices())?;
        let job = job.pattern.map_or(job, |pattern| &self.jobs[self.patterns[pattern].next.pair]);
        Some(job.extent.path)
    }

    #[inline(always)]
    pub(super) fn cutter<M>(
        &mut self,
        batch: BatchIndex,
        route: &Route<M>,
        longest: u32,
    ) -> Cutter<'_, 'a> {
        let batch = &mut self.pool[batch];
        Cutter {
            next: batch.next,
            cut_bytes: batch.cut_bytes,
            batch,
            jobs: &mut self.jobs,
            patterns: &mut self.patterns,
            path: route.path(),
            longest: longest.into(),
            gain: if route.needs_probe() { State::DIRTY } else { State::empty() },
            passed: State::empty(),
        }
    }
}

impl Cutter<'_, '_> {
    /// The next slice and its owner, unless that is of another route, or its task has stopped or has
    /// block ids that cannot be used.
    #[inline(always)]
    pub fn peek<M: Memory>(&self, route: &Route<M>) -> Option<(Slice, Owner)> {
        let tasks_left = self.batch.jobs.count - self.next.number;
        if tasks_left == 0 {
            return None;
        }
        let job = &self.jobs[self.next.job];
        let slice = match job.pattern {
            _ if !job.wants_slices() => return None,
            Some(pattern) => self.peek_blocks(*route, job, pattern)?,
            None if job.extent.path != self.path => return None,
            None => {
                let extent = job.extent.after(self.cut_bytes);
                let may_merge = self.batch.merges && tasks_left > 1;
                if extent.length > self.longest {
                    let (extent, cut_bytes) =
                        (Extent { length: self.longest, ..extent }, self.cut_bytes + self.longest);
                    Slice { extent, tasks: 1, cut_bytes, position: None }
                } else if may_merge && extent.leads_to(&self.jobs[job.next()].extent) {
                    merge_tasks(self.jobs, *route, (job, tasks_left), extent, self.longest)
                } else {
                    Slice { extent, tasks: 1, cut_bytes: 0, position: None }
                }
            }
        };
        let owner = Owner::Tasks(slice.tasks, self.next.job);
        Some((slice, owner))
    }

    #[inline(always)]
    fn peek_blocks<M: Memory>(
        &self,
        route: Route<M>,
        job: &Job,
        index: PatternIndex,
    ) -> Option<Slice> {
        let (left_bytes, count_max) =
            (job.extent.length - self.cut_bytes, if self.batch.merges { MERGED_MAX } else { 1 });
        let (extent, position) = merge_blocks(
            self.jobs,
            route,
            &self.patterns[index],
            count_max,
            self.longest.min(left_bytes),
        )?;
        let cut_bytes =
            if extent.length == left_bytes { 0 } else { self.cut_bytes + extent.length };
        Some(Slice { extent, tasks: 1, cut_bytes, position: Some((index, position)) })
    }

    /// Moves on past the slice that [`peek`](Self::peek) gave, which has been posted as so many units.
    #[inline(always)]
    pub fn take(&mut self, slice: &Slice, units: u16) {
        if let Some((pattern, position)) = slice.position {
            self.patterns[pattern].next = position;
        }
        let mut left = slice.tasks;
        loop {
            let job = &mut self.jobs[self.next.job];
            (job.units, left) = (job.units + units, left - 1);
            if left == 0 && slice.cut_bytes > 0 {
                job.state |= self.gain;
                break;
            }
            job.state |= self.gain | State::CUT;
            self.passed |= job.state;
            self.next = Mark { job: job.next(), number: self.next.number + 1 };
            if left == 0 {
                break;
            }
        }
        self.cut_bytes = slice.cut_bytes;
    }

    /// Tells the batch how far it has been cut.
    #[inline(always)]
    pub fn finish(self) {
        (self.batch.next, self.batch.cut_bytes) = (self.next, self.cut_bytes);
        self.batch.owes_seal |= self.passed.contains(State::DIRTY);
    }
}

/// Adds as much of `next` to `slice` as fits, if that follows it in both memories, and the two ranges
/// would not then overlap. Returns the bytes that it has added.
#[inline(always)]
fn grow<M>(route: &Route<M>, slice: &mut Extent, next: &Extent, longest: u64) -> Option<u64> {
    let bytes = next.length.min(longest - slice.length);
    let grown = Extent { length: slice.length + bytes, ..*slice };
    (bytes > 0 && slice.leads_to(next) && !route.overlaps(&grown)).then(|| {
        *slice = grown;
        bytes
    })
}

/// The slice that begins with all that is left of `first`, which is one of `tasks_left`.
#[inline(never)]
fn merge_tasks<M>(
    jobs: &Jobs,
    route: Route<M>,
    (first, tasks_left): (&Job, u32),
    extent: Extent,
    longest: u64,
) -> Slice {
    let mut slice = Slice { extent, tasks: 1, cut_bytes: 0, position: None };
    for next in jobs.row(first.next(), tasks_left.min(MERGED_MAX.into()) - 1).map(|at| &jobs[at]) {
        let is_plain = next.pattern.is_none() && next.wants_slices();
        let Some(bytes) =
            is_plain.then(|| grow(&route, &mut slice.extent, &next.extent, longest)).flatten()
        else {
            break;
        };
        slice.tasks += 1;
        slice.cut_bytes = if bytes < next.extent.length { bytes } else { 0 };
    }
    slice
}

/// The next slice of a block list, of up to `count_max` blocks, and the position after it. The list
/// has at least `longest` bytes left.
#[inline(never)]
fn merge_blocks<M: Memory>(
    jobs: &Jobs,
    route: Route<M>,
    pattern: &Pattern,
    count_max: u16,
    longest: u64,
) -> Option<(Extent, Position)> {
    let block = |position| pattern.block(route.regions(), jobs, position).ok();
    let (mut extent, _) = block(pattern.next).filter(|it| it.path == route.path())?.split(longest);
    let mut position = pattern.after(jobs, pattern.next, extent.length);
    for _ in 1..count_max {
        let next = (extent.length < longest).then(|| block(position)).flatten();
        let Some(bytes) = next.and_then(|next| grow(&route, &mut extent, &next, longest)) else {
            break;
        };
        position = pattern.after(jobs, position, bytes);
    }
    Some((extent, position))
}

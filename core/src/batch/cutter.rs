//! Cutting a batch's tasks into slices. Cutting changes nothing, and a slice is taken only once a lane has
//! accepted it.

use super::record::Mark;
use super::task::{State, TaskSlot};
use super::{Batch, Batches, BlockPattern};
use crate::collections::{Pool, SlotIndex};
use crate::driver::Transfer;
use crate::index::{BatchIndex, PatternIndex, TaskIndex};
use crate::lane::{Owner, Tasks};
use crate::memory::Memory;
use crate::region::{Bounds, Route, RouteKey};
use core::mem::take;

/// The most tasks or blocks that share one slice.
const MERGED_MAX: u16 = 256;

/// Makes slices of the ranges that it is given in turn: it joins those that follow each other in both
/// memories, and divides those that are too long.
pub(super) struct Cutter<'c> {
    slices: &'c mut [Transfer],
    count: usize,
    bytes: u64,
    /// The most bytes that the slices may have together. A single slice may have more if it `is_first` of its round.
    bytes_max: u64,
    is_first: bool,
    longest: u64,
    /// Where the last slice ends in the remote region, if another range may join it.
    end: Option<u64>,
    /// How many ranges share the last slice.
    shares: u16,
    merges: bool,
}

impl<'c> Cutter<'c> {
    #[inline(always)]
    pub fn new(slices: &'c mut [Transfer], longest: u32, bytes_max: u64, is_first: bool) -> Self {
        let longest = longest.into();
        Self {
            slices,
            count: 0,
            bytes: 0,
            bytes_max,
            is_first,
            longest,
            end: None,
            shares: 0,
            merges: false,
        }
    }

    /// Returns whether it has taken all of the range, and may take another.
    #[inline(always)]
    fn add(&mut self, bounds: &Bounds, mut ranges: Transfer) -> bool {
        if self.end == Some(ranges.remote_offset) && self.merges {
            let Some(bytes) = self.join(bounds, &ranges) else { return false };
            if bytes == ranges.length {
                return true;
            }
            ranges = after(ranges, bytes);
        }
        loop {
            let length = ranges.length.min(self.longest);
            let Some(slice) = self.slices.get_mut(self.count) else { return false };
            if self.bytes + length > self.bytes_max && !(self.is_first && self.count == 0) {
                return false;
            }
            *slice = Transfer { length, ..ranges };
            (self.count, self.bytes, self.shares) = (self.count + 1, self.bytes + length, 1);
            if length == ranges.length {
                self.end = Some(ranges.remote_offset + length);
                return true;
            }
            ranges = after(ranges, length);
        }
    }

    /// Makes a slice of each of up to `count_max` tasks that follow `last`, for as long as they are
    /// [apart](State::APART) and fit. Returns how many those are, and the last task that it has taken.
    #[inline(always)]
    fn add_apart<'j>(
        &mut self,
        jobs: &'j [TaskSlot],
        mut last: &'j TaskSlot,
        count_max: u32,
    ) -> (u32, &'j TaskSlot) {
        let room_bytes = self.bytes_max.saturating_sub(self.bytes).min(self.longest);
        let places = &mut self.slices[self.count..];
        let (count_max, mut count, mut left_bytes) =
            (places.len().min(count_max as usize), 0, room_bytes);
        for slice in &mut places[..count_max] {
            let job = &jobs[last.next().place()];
            if job.state != State::APART || job.extent.length > left_bytes {
                break;
            }
            (*slice, last) = (job.extent.ranges(), job);
            (count, left_bytes) = (count + 1, left_bytes - job.extent.length);
        }
        if count > 0 {
            (self.count, self.bytes, self.shares) =
                (self.count + count, self.bytes + room_bytes - left_bytes, 1);
            self.end = Some(last.extent.remote_offset + last.extent.length);
        }
        (count as u32, last)
    }

    /// Adds as much of `next` to the last slice as fits, if it follows that in local memory too, and the two
    /// ranges would not then overlap. Returns the bytes that it has added. A slice that outgrows the round
    /// is left for the next one.
    #[inline(always)]
    fn join(&mut self, bounds: &Bounds, next: &Transfer) -> Option<u64> {
        let last = &mut self.slices[self.count - 1];
        if last.local_offset + last.length != next.local_offset || self.shares == MERGED_MAX {
            return Some(0);
        }
        let bytes = next.length.min(self.longest - last.length);
        let grown = Transfer { length: last.length + bytes, ..*last };
        if bytes == 0 || bounds.overlap(&grown) {
            return Some(0);
        }
        if self.bytes + bytes > self.bytes_max && !(self.is_first && self.count == 1) {
            (self.count, self.bytes) = (self.count - 1, self.bytes - last.length);
            return None;
        }
        (*last, self.bytes, self.shares) = (grown, self.bytes + bytes, self.shares + 1);
        self.end = Some(grown.remote_offset + grown.length);
        Some(bytes)
    }
}

#[inline(always)]
const fn after(Transfer { local_offset, remote_offset, length }: Transfer, bytes: u64) -> Transfer {
    Transfer {
        local_offset: local_offset + bytes,
        remote_offset: remote_offset + bytes,
        length: length - bytes,
    }
}

impl<'a> Batches<'a> {
    /// The route of a batch's next slice, unless it is all cut, or its next task has stopped.
    #[inline]
    pub(super) fn next_path(&self, batch: BatchIndex) -> Option<RouteKey> {
        let job =
            Some(&self.jobs[self.pool[batch].next_job()?]).filter(|job| job.wants_slices())?;
        let job = job.pattern.map_or(job, |pattern| &self.jobs[self.patterns[pattern].next.pair]);
        Some(job.extent.path)
    }

    /// The next slices of a batch, and their bytes. They end before a task that has stopped or is of another
    /// route, before or with a block list, and before a block whose id cannot be used.
    #[inline(never)]
    pub(super) fn cut<'c, M: Memory>(
        &self,
        batch: BatchIndex,
        route: &Route<M>,
        cutter: Cutter<'c>,
    ) -> (&'c [Transfer], u64) {
        let Batch { next, jobs, mut cut_bytes, merges, .. } = self.pool[batch];
        let (mut cutter, bounds, path) =
            (Cutter { merges, ..cutter }, route.bounds(), route.path());
        let (slots, mut left) = (self.jobs.as_slice(), jobs.count - next.number);
        if left == 0 {
            return (&[], 0);
        }
        let mut job = &slots[next.job.place()];
        if let (Some(pattern), true) = (job.pattern, job.wants_slices()) {
            self.cut_blocks(pattern, job.extent.length - cut_bytes, route, &mut cutter);
        }
        while left > 0
            && job.extent.path == path
            && job.pattern.is_none()
            && job.wants_slices()
            && cutter.add(&bounds, after(job.extent.ranges(), take(&mut cut_bytes)))
        {
            let (count, last) = cutter.add_apart(slots, job, left - 1);
            left -= 1 + count;
            job = if left > 0 { &slots[last.next().place()] } else { last };
        }
        (&cutter.slices[..cutter.count], cutter.bytes)
    }

    #[inline(always)]
    fn cut_blocks<M: Memory>(
        &self,
        index: PatternIndex,
        mut left_bytes: u64,
        route: &Route<M>,
        cutter: &mut Cutter,
    ) {
        let (pattern, bounds) = (&self.patterns[index], route.bounds());
        let mut position = pattern.next;
        while left_bytes > 0
            && let Ok(block) = pattern.block(route.regions(), &self.jobs, position)
            && block.path == route.path()
            && cutter.add(&bounds, block.ranges())
        {
            (position, left_bytes) = (
                pattern.after(self.jobs.as_slice(), position, block.length),
                left_bytes - block.length,
            );
        }
    }

    /// Whose unit the next slice is, if it has so many bytes.
    pub(super) fn owner(&self, batch: BatchIndex, bytes: u64) -> Owner {
        let Batch { next, jobs, cut_bytes, .. } = self.pool[batch];
        let mut left = bytes + cut_bytes;
        let is_reached = |&at: &TaskIndex| {
            let before = left;
            left = left.saturating_sub(self.jobs[at].extent.length);
            before > 0
        };
        Owner::Tasks(Tasks::new(
            next.job,
            self.jobs.row(next.job, jobs.count - next.number).take_while(is_reached).count() as u16,
        ))
    }

    /// For moving a batch on past slices of `route` that have been posted, each as so many units.
    #[inline(always)]
    pub(super) fn taker<M>(
        &mut self,
        batch: BatchIndex,
        route: &Route<M>,
        units: u16,
    ) -> BatchCursor<'_, 'a> {
        let batch = &mut self.pool[batch];
        let gain = if route.needs_probe() { State::DIRTY } else { State::empty() };
        let (next, cut_bytes, passed) = (batch.next, batch.cut_bytes, State::empty());
        BatchCursor {
            batch,
            jobs: self.jobs.slots(),
            patterns: &mut self.patterns,
            next,
            cut_bytes,
            units,
            gain,
            passed,
        }
    }
}

/// The place that a batch has been cut up to, while its slices are taken.
pub(super) struct BatchCursor<'t, 'a> {
    batch: &'t mut Batch,
    jobs: &'t mut [TaskSlot],
    patterns: &'t mut Pool<'a, BlockPattern, PatternIndex>,
    next: Mark,
    cut_bytes: u64,
    units: u16,
    /// What a task's state gains by a slice, and what the states of those that are passed have.
    gain: State,
    passed: State,
}

impl BatchCursor<'_, '_> {
    /// Takes the next slice, and says whose unit it is.
    #[inline(always)]
    pub fn take(&mut self, bytes: u64) -> Owner {
        let first = self.next.job;
        let job = &mut self.jobs[first.place()];
        if job.state != State::APART || job.extent.length != bytes {
            return self.take_any(bytes);
        }
        (job.units, job.state) = (self.units, self.gain | State::CUT);
        self.next = Mark { job: job.next(), number: self.next.number + 1 };
        Owner::Tasks(Tasks::new(first, 1))
    }

    #[inline(never)]
    fn take_any(&mut self, mut bytes: u64) -> Owner {
        let (first, mut tasks) = (self.next.job, 1);
        if let Some(pattern) = self.jobs[first.place()].pattern {
            self.patterns[pattern].advance(self.jobs, bytes);
        }
        bytes += self.cut_bytes;
        loop {
            let job = &mut self.jobs[self.next.job.place()];
            (job.units, job.state) = (job.units + self.units, job.state - State::APART);
            if bytes < job.extent.length {
                job.state |= self.gain;
                break;
            }
            job.state |= self.gain | State::CUT;
            (self.passed, bytes) = (self.passed | job.state, bytes - job.extent.length);
            self.next = Mark { job: job.next(), number: self.next.number + 1 };
            if bytes == 0 {
                break;
            }
            tasks += 1;
        }
        self.cut_bytes = bytes;
        Owner::Tasks(Tasks::new(first, tasks))
    }

    /// Tells the batch how far it has been cut.
    #[inline(always)]
    pub fn finish(self) {
        let has_passed = self.next.number > self.batch.next.number;
        (self.batch.next, self.batch.cut_bytes) = (self.next, self.cut_bytes);
        self.batch.owes_seal |= has_passed && (self.passed | self.gain).contains(State::DIRTY);
    }
}
